"""The one-step predictions of a regression whose units' pasts say what they are."""

from collections.abc import Callable

import numpy as np

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.timeline import Timeline
from memarkov.models.latent.mix import Mix
from memarkov.models.regression.predictive import RegressionPredictive
from memarkov.numerics.arrays import blocks, ranges
from memarkov.population.predictive import NO_ROW, Predictive, mixed_by_posterior

# A group of units has about this many steps for all its members together.
_GROUP_STEPS = 1 << 22


class MemberPredictive(Predictive):
    """The members' predictions, weighed at each step by their posterior so far. Each position has a row of its own.

    Parameters
    ----------
    mix_at : callable
        From coordinates to what the timeline's units may be, given their first states.
    x : array
        The estimate.
    timeline : Timeline
    """

    def __init__(self, mix_at: Callable[[Array], Mix], x: Array, timeline: Timeline) -> None:
        self._mix_at = mix_at
        sequences = timeline.panel.sequences
        mix = mix_at(x)
        size = len(mix.shares) * len(sequences.codes)
        if size > limits.PREDICTED_MEMBER_STEPS:
            raise ValueError(
                f"This needs {size:,} predictions, one for each step and each value of the unit effects, and the limit "
                f"is {limits.PREDICTED_MEMBER_STEPS:,}. Pass a sample of the units, or use fewer factors."
            )
        self.row = np.full(len(sequences.codes), NO_ROW)
        self._groups = []
        source = mix.source[mix.kind]
        for number in np.unique(source):
            alike = np.flatnonzero(source == number)
            for run in blocks(len(alike), size // len(sequences), _GROUP_STEPS):
                units = alike[run]
                part = timeline.take(units)
                positions = ranges(sequences.starts[units], sequences.lengths[units])
                predictive = RegressionPredictive(mix.rows(mix.kind[units[:1]], 0), part)
                self.longest_lag = predictive.longest_lag
                self.row[positions] = np.where(predictive.row == NO_ROW, NO_ROW, positions)
                self._groups.append((units, positions, part, predictive))
        self._n_states = sequences.n_states

    def table(self, x: Array) -> Array:
        mix = self._mix_at(x)
        table = np.empty((len(self.row), self._n_states))
        for units, positions, part, predictive in self._groups:
            kinds = mix.kind[units]
            tables = np.array([predictive.of_rows(mix.rows(kinds[:1], member)) for member in range(len(mix.shares))])
            table[positions] = mixed_by_posterior(tables, predictive.row, mix.shares[:, kinds], part)
        return table
