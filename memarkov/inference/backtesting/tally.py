"""Sums of trials by cell and destination. A cell is a group and an origin."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import distinct
from memarkov.inference.backtesting.trials import Stage, Trials
from memarkov.numerics.arrays import divide, sum_by


class Moments(NamedTuple):
    """Arrays (cells, destinations), which add up over cells. With w a trial's weight and p its probability:

    Attributes
    ----------
    at_risk, squared_weight
        The sums of w and of w ** 2.
    actual, expected
    variance, third
        The second and third cumulants of the actual count, if the probabilities are right.
    """

    at_risk: Array
    squared_weight: Array
    actual: Array
    expected: Array
    variance: Array
    third: Array


class _Merged(NamedTuple):
    """One stage's trials, merged by cell and row. `weights` has the sums of w, w ** 2 and w ** 3, (3, merged)."""

    stage: Stage
    cell: Array
    row: Array
    weights: Array

    def probabilities(self, table: Array) -> Array:
        """The chance (merged, states) of each state that the stage compares, given that the unit is in the stage."""
        chances = table.take(self.row, axis=0)
        if not self.stage.states.all():
            chances = divide(chances, (chances @ self.stage.states)[:, None])
        if not self.stage.compared.all():
            chances *= self.stage.compared
        return chances


@dataclass(frozen=True, eq=False)
class Tally:
    """Some trials, ready to be summed under any table of predictions."""

    parts: list[_Merged]
    actual: Array

    @classmethod
    def of(cls, trials: Trials, chosen: Array, row: Array, cell: Array, n_cells: int, copies: Array) -> "Tally":
        """The tally of the `chosen` trials. `row`, `cell` and `copies` are (chosen,), the first as in `Predictive`."""
        n = len(trials.stages[0].states)
        symbol = trials.symbol[chosen]
        weight = trials.weight[chosen]
        destination = trials.destination[chosen]
        is_known = destination >= 0
        actual = np.bincount((cell * n + destination)[is_known], (copies * weight)[is_known], minlength=n_cells * n)
        powers = np.empty((3, len(weight)))
        powers[0] = copies * weight
        powers[1] = powers[0] * weight
        powers[2] = powers[1] * weight
        parts = []
        for stage in trials.stages:
            decides = stage.decides[symbol]
            own = slice(None) if decides.all() else np.flatnonzero(decides)
            parts.append(_merged(_Merged(stage, cell[own], row[own], powers[:, own]), n_cells))
        return cls(parts, actual.reshape(n_cells, n).astype(float))

    def _sum(self, part: _Merged, values: Array, power: int) -> Array:
        return np.asarray(sum_by(values, part.cell, len(self.actual), part.weights[power - 1]))

    def expected(self, table: Array) -> Array:
        """The expected counts (cells, destinations) under a table of predictions (rows, states)."""
        return np.sum([self._sum(part, part.probabilities(table), 1) for part in self.parts], axis=0)

    def moments(self, table: Array) -> Moments:
        """The moments under a table of predictions (rows, states)."""
        sums = Moments(*np.zeros((len(Moments._fields), *self.actual.shape)))
        sums.actual[:] = self.actual
        for part in self.parts:
            chances = part.probabilities(table)
            spread = chances * (1 - chances)
            ones = np.ones((len(chances), 1))
            sums.at_risk[:] += self._sum(part, ones, 1) * part.stage.compared
            sums.squared_weight[:] += self._sum(part, ones, 2) * part.stage.compared
            sums.expected[:] += self._sum(part, chances, 1)
            sums.variance[:] += self._sum(part, spread, 2)
            sums.third[:] += self._sum(part, spread * (1 - 2 * chances), 3)
        return sums

    def covariances(self, table: Array) -> Array:
        """Those of each cell's actual counts, (cells, destinations, destinations). Stages are uncorrelated."""
        n_cells, n = self.actual.shape
        covariances = np.zeros((n_cells, n, n))
        for part in self.parts:
            chances = part.probabilities(table)
            covariances[:, np.arange(n), np.arange(n)] += self._sum(part, chances, 2)
            for state in np.flatnonzero(part.stage.compared):
                covariances[:, state] -= sum_by(chances, part.cell, n_cells, part.weights[1] * chances[:, state])
        return covariances


def _merged(part: _Merged, n_cells: int) -> _Merged:
    # Merging repays its cost only if the rows repeat.
    if not len(part.row) or part.row.max() > len(part.row) / 4:
        return part
    example, index = distinct(part.row * n_cells + part.cell)
    weights = np.array([np.bincount(index, power) for power in part.weights])
    return _Merged(part.stage, part.cell[example], part.row[example], weights)
