"""Factors of a likelihood that are sums over unseen states, at any length."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.products import floored
from memarkov.models.long_stretches import LongStretches
from memarkov.numerics.arrays import safe_log

# A sum below this is taken again in logarithms, well before its derivatives lose digits.
TINY = 1e-200
# No possible path of this many steps or fewer is that unlikely, so such a sum is a true zero.
SAFE_STEPS = 14


@dataclass(frozen=True)
class HiddenDerivatives:
    """Each sum is `values * exp(log_scale)`. The Jacobian and the weighted sum of Hessians are those of `values`."""

    values: Array
    log_scale: Array
    jacobian: Array
    curvature: Callable[[Array], Array]


class HiddenSums:
    """Polynomials in a table of probabilities.

    A subclass computes them in plain arithmetic, which is fast. This class replaces those that underflow.
    """

    def __len__(self) -> int:
        raise NotImplementedError

    def values(self, table: Array) -> Array:
        raise NotImplementedError

    def jacobian(self, table: Array) -> Array:
        """Sums by entries of the table."""
        raise NotImplementedError

    def curvature(self, table: Array, weights: Array) -> Array:
        """The weighted sum of the Hessians."""
        raise NotImplementedError

    def underflows(self, table: Array, values: Array) -> Array:
        """The numbers of the sums whose `values` cannot be trusted."""
        raise NotImplementedError

    def in_logs(self, rows: Array, table: Array) -> LongStretches:
        raise NotImplementedError

    def logs(self, table: Array) -> Array:
        values = self.values(table)
        logs = safe_log(values)
        if len(rows := self.underflows(table, values)):
            logs[rows] = self.in_logs(rows, table).logs
        return logs

    def derivatives(self, table: Array, free: Array | bool = False) -> HiddenDerivatives:
        """`free` marks the entries whose derivatives are needed even where they are zero."""
        values = self.values(table)
        jacobian = self.jacobian(table)
        log_scale = np.zeros(len(values))
        rows = self.underflows(table, values)
        if not len(rows):
            return HiddenDerivatives(values, log_scale, jacobian, lambda weights: self.curvature(table, weights))
        long = self.in_logs(rows, np.where(free, floored(table), table))
        possible = np.isfinite(long.logs)
        values[rows] = possible
        log_scale[rows] = np.where(possible, long.logs, 0)
        jacobian[rows] = long.scores()

        def curvature(weights: Array) -> Array:
            others = weights.copy()
            others[rows] = 0
            return self.curvature(table, others) + long.curvature(weights[rows])

        return HiddenDerivatives(values, log_scale, jacobian, curvature)
