"""A model's distribution of every step's state, given all that was known of the unit before that step."""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.numerics.arrays import scramble, softmax
from memarkov.population.base import Population

# The row of a position that has no prediction.
NO_ROW = -1


class Predictive(ABC):
    """The predictions along one timeline. What does not depend on the parameters is worked out once.

    Attributes
    ----------
    row : int array (positions,)
        Each position's row of `table`, or `NO_ROW`.
    longest_lag : int
        That of the model's formula. A unit's steps before this one may have no prediction, whatever their outcome.
    """

    row: Array
    longest_lag = 0

    @abstractmethod
    def table(self, x: Array) -> Array:
        """The distinct predictions (rows, states) at coordinates `x`, with NaN where the model has none."""


@runtime_checkable
class Predicting(Protocol):
    """A population that has its own way to predict each step, which a backtest then takes."""

    def predictive(self, timeline: Timeline) -> Predictive:
        """The predictions along a timeline, or a ValueError that says why the model has none."""


def sums_before(values: Array, sequences: Sequences) -> Array:
    """For values (..., positions), the sums over each unit's earlier positions."""
    before = np.cumsum(values, axis=-1) - values
    return np.asarray(before - np.repeat(before[..., sequences.starts], sequences.lengths, axis=-1))


def keep_absorbed(row: Array, timeline: Timeline, absorbing: Array, first_row: int) -> None:
    """Send the steps from a state that is `absorbing` to an identity matrix, which begins at `first_row`."""
    sequences = timeline.panel.sequences
    # `GAP` picks the last entry.
    is_absorbed = np.append(absorbing, False)[sequences.codes]
    is_absorbed[sequences.bounds[1:] - 1] = False
    absorbed = np.flatnonzero(is_absorbed)
    row[absorbed + 1] = first_row + sequences.codes[absorbed].astype(np.int64)


def mixed_by_posterior(tables: Array, row: Array, prior: Array, timeline: Timeline) -> Array:
    """The predictions (positions, states) of classes, weighed at each step by their posterior so far.

    Parameters
    ----------
    tables : array (classes, rows, states)
    row : int array (positions,)
        As in `Predictive`, for every class.
    prior : array (classes, units)
        In proportion to the class probabilities given the first state.
    timeline : Timeline
    """
    sequences = timeline.panel.sequences
    has_row = row != NO_ROW
    # The chance of each symbol from each row. A step without a prediction says nothing of the class.
    chances = np.nan_to_num(tables @ timeline.sets.T, nan=1.0).reshape(len(prior), -1)
    n_symbols = len(timeline.sets)
    outcome = row * n_symbols + timeline.symbols % n_symbols
    is_zero = chances <= 0
    logs = np.log(np.where(is_zero, 1, chances)).take(outcome, axis=1) * has_row
    logs = sums_before(logs, sequences)
    logs += np.repeat(np.log(np.where(prior > 0, prior, 1)), sequences.lengths, axis=1)
    if is_zero.any() or not prior.all():
        # The classes that rule out the fewest of a unit's moves remain, so that one such move does not end it.
        n_zeros = sums_before((is_zero.take(outcome, axis=1) & has_row).astype(np.int32), sequences)
        n_zeros[np.repeat(prior <= 0, sequences.lengths, axis=1)] = len(row)
        logs[n_zeros > n_zeros.min(axis=0)] = -np.inf
    posterior, _ = softmax(logs, axis=0)
    mixed = np.zeros((len(row), tables.shape[-1]))
    for share, table in zip(posterior, tables, strict=True):
        part = table.take(row, axis=0)
        if np.isnan(table).any():
            part[share == 0] = 0
        part *= share[:, None]
        mixed += part
    return mixed


class LikelihoodRatios(Predictive):
    """Any model without covariates or sets: the likelihoods of each distinct past, followed by each state.

    `among` is a mask of the positions that are wanted, if not all are.
    """

    def __init__(self, population: Population, timeline: Timeline, among: Array | bool = True) -> None:
        sequences = timeline.panel.sequences
        elapsed = sequences.elapsed()
        positions = np.flatnonzero((elapsed > 0) & (sequences.codes != GAP) & among)
        n = population.n_states
        self._n = n
        self.row = np.full(len(sequences.codes), NO_ROW)
        self._likelihood = None
        if not len(positions):
            return
        pasts = sums_before(scramble(elapsed * (n + 1) + sequences.codes - GAP), sequences)
        example, self.row[positions] = distinct(pasts[positions])
        ends = np.repeat(positions[example], n)
        followed = sequences.take(sequences.owner(ends), elapsed[ends] + 1)
        followed.codes[followed.bounds[1:] - 1] = np.tile(np.arange(n), len(example))
        self._likelihood = population.model.likelihood_on(Panel.from_codes(followed, timeline.panel.states))

    def table(self, x: Array) -> Array:
        if self._likelihood is None:
            return np.zeros((0, self._n))
        shares, total = softmax(self._likelihood.logpmf(x).reshape(-1, self._n), axis=1)
        shares[~np.isfinite(total)] = np.nan
        return shares
