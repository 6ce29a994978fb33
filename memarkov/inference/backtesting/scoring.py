"""A fit's predictions for some trials, summed by cell, with the error that the fit adds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.data.timeline import Timeline
from memarkov.inference.backtesting.fit_error import Estimate
from memarkov.inference.backtesting.predictive import predictive_of
from memarkov.inference.backtesting.tally import Tally
from memarkov.inference.backtesting.trials import Trials
from memarkov.numerics.arrays import divide
from memarkov.population.predictive import NO_ROW, Predictive
from memarkov.variance.flat import blanked

# The fit's error takes a pass for each parameter. Past this many predictions in all, it comes from a sample of units.
_PREDICTIONS = 2_000_000
# That sample has at least this many, and about this many from the smallest cell.
_LEAST_SAMPLE = 20_000
_LEAST_OF_CELL = 10


def with_totals(by_cell: Array, n_states: int) -> Array:
    """An array (cells, destinations), followed by its sums over the groups, (origins, destinations)."""
    return np.vstack([by_cell, by_cell.reshape(-1, n_states, n_states).sum(axis=0)])


@dataclass(frozen=True, eq=False)
class Scoring:
    """Some trials under a fit.

    Attributes
    ----------
    estimate : Estimate
    timeline : Timeline
    trials : Trials
    cell : int array (trials,)
        The group times the number of states, plus the origin.
    n_cells : int
    """

    estimate: Estimate
    timeline: Timeline
    trials: Trials
    cell: Array
    n_cells: int

    @cached_property
    def _predictive(self) -> Predictive:
        return predictive_of(self.estimate.results.population(), self.timeline)

    @property
    def longest_lag(self) -> int:
        """As in `Predictive`."""
        return self._predictive.longest_lag

    @cached_property
    def table(self) -> Array:
        """The predictions (rows, states) at the estimate, with NaN for those that the fit does not determine."""
        results = self.estimate.results
        return blanked(self._predictive.table, results.point, self.estimate.flat_direction, results.layout.space)

    @cached_property
    def _row(self) -> Array:
        return self._predictive.row[self.trials.positions]

    @property
    def has_row(self) -> Array:
        """A mask (trials,) of those that have all that a prediction needs of the data."""
        return np.asarray(self._row != NO_ROW)

    @cached_property
    def is_scored(self) -> Array:
        """A mask (trials,) of those that have a prediction."""
        # `NO_ROW` picks the last entry.
        is_known = np.append(~np.isnan(self.table @ np.ones(self.table.shape[1])), False)
        return np.asarray(is_known[self._row] & self.estimate.results.model.structure.known[self.trials.origin])

    @cached_property
    def tally(self) -> Tally:
        """That of the trials that have a prediction."""
        chosen = np.flatnonzero(self.is_scored)
        return self._tally(chosen, self._row[chosen], self.trials.copies[chosen])

    def _tally(self, chosen: Array, row: Array, copies: Array) -> Tally:
        return Tally.of(self.trials, chosen, row, self.cell[chosen], self.n_cells, copies)

    def expected_at(self, expected: Array) -> Callable[[Array], Array]:
        """A function from coordinates to the expected counts `with_totals`, given those of the cells at the estimate.

        On large data it follows only a sample of the units, scaled to the whole in each cell.
        """
        n = self.table.shape[1]
        predictive = self._predictive
        tally = self.tally
        scale: Array = np.ones(1)
        size = max(_PREDICTIONS // self.estimate.n_passes, _LEAST_SAMPLE)
        if len(self.table) > size:
            predictive, tally = self._sample(size / len(self.table))
            # The count of a move that is nearly certain says little, so its cell is scaled by the number at risk.
            sampled = tally.expected(predictive.table(self.estimate.results.point))
            by_cell = divide(expected.sum(axis=1, keepdims=True), sampled.sum(axis=1, keepdims=True), 1.0)
            is_rare = (sampled > 0) & (expected < expected.sum(axis=1, keepdims=True) / 2)
            scale = np.where(is_rare, divide(expected, sampled), by_cell)
        return lambda x: with_totals(scale * tally.expected(predictive.table(x)), n)

    def _sample(self, share: float) -> tuple[Predictive, Tally]:
        """About this share of the units, and more of those in small cells, weighted to stand for all."""
        trials = self.trials
        scored = np.flatnonzero(self.is_scored)
        cell = self.cell[scored]
        n_units = len(self.timeline.panel.units)
        chance = np.zeros(n_units)
        of_cell = np.clip(_LEAST_OF_CELL / np.maximum(np.bincount(cell), 1), share, 1)
        np.maximum.at(chance, trials.units[scored], of_cell[cell])
        is_drawn = reproducible(None).random(n_units) < chance
        is_drawn[trials.units[scored[0]]] |= not is_drawn.any()

        sample = self.timeline.take(np.flatnonzero(is_drawn))
        predictive = predictive_of(self.estimate.results.population(), sample)
        chosen = scored[is_drawn[trials.units[scored]]]
        units = trials.units[chosen]
        elapsed = trials.positions[chosen] - self.timeline.panel.sequences.starts[units]
        row = predictive.row[sample.panel.sequences.starts[np.cumsum(is_drawn)[units] - 1] + elapsed]
        # A covariate that all units share may have been known only from a unit that is not in the sample.
        has_row = row != NO_ROW
        copies = trials.copies[chosen] / chance[units]
        return predictive, self._tally(chosen[has_row], row[has_row], copies[has_row])
