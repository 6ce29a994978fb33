"""From a component on distinct rows to the likelihood of a panel's units."""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Patterns
from memarkov.likelihood.component import Component
from memarkov.numerics.arrays import Matrix, weighted_sum
from memarkov.numerics.newton import Objective, Simplices

FLOOR = 1e-13
# An expected number of uses that counts as none.
_NEVER = 1e-7

C = TypeVar("C", bound=Component, covariant=True)


def floored(values: Array) -> Array:
    """The values with each zero raised a little, which is where derivatives are taken.

    The optimiser needs the slope at a probability of zero, to know whether to leave the boundary. Formulas that divide
    by probabilities still give it just beside zero. Constants are not among the coordinates, so they stay exact.
    """
    return np.where(values == 0, FLOOR, values)


def weighted_logs(logs: Array, weights: Array | None) -> Array:
    """Log-probabilities (terms,) times their weights, if they have any. A weight of zero silences an infinite one."""
    if weights is None:
        return logs
    return weights * np.where(weights > 0, logs, 0)


class Likelihood(Protocol):
    """A model's likelihood on one set of sequences, as a function of its coordinates `x`.

    It knows no weights of units, so a bootstrap or a fold only passes new weights to the same likelihood. Move weights
    are part of its data: the objective and the scores have them, and `logpmf` has not.
    """

    def objective(self, weights: Array | None) -> Objective:
        """The log-likelihood with these unit weights, or with weights of 1."""

    def logpmf(self, x: Array) -> Array:
        """Each unit's log-probability."""

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        """The gradients of the distinct log-probabilities, (rows, coordinates), and the row that each unit has."""


class Weighted(Generic[C]):
    """The weighted sum of a component's log-probabilities: an objective to maximise."""

    def __init__(self, component: C, weights: Array) -> None:
        self.component = component
        self.weights = weights
        self._last: tuple[bytes, float] | None = None

    def value(self, x: Array) -> float:
        """The log-likelihood. A line search ends at the point whose derivatives come next, so the last is kept."""
        key = x.tobytes()
        last = self._last
        if last is None or last[0] != key:
            last = (key, weighted_sum(self.weights, self.component.logs(x)))
            self._last = last
        return last[1]

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        """The value, gradient and Hessian."""
        local = self.component.derivatives(floored(x))
        # Some components find their values on the way to the Hessian.
        gradient = local.gradient(self.weights)
        return self.value(x), gradient, local.hessian(self.weights)

    def uses(self, x: Array) -> Array:
        """How often each probability is expected to have been used, if every path's chance is a product of them."""
        return x * self.component.derivatives(x).gradient(self.weights)

    def unused(self, x: Array, space: Simplices) -> Array:
        """The mask of the probabilities whose whole group nobody is expected to have used, even inside a gap."""
        return space.bounded & (space.sums(self.uses(x)) <= _NEVER)


class RowLikelihood(Generic[C]):
    """The likelihood of units that each have one row of a component.

    Parameters
    ----------
    component : Component
        A function of the model's coordinates.
    index : int array (units,)
        Each unit's row. Every row is some unit's.
    """

    def __init__(self, component: C, index: Array) -> None:
        self.component = component
        self.index = index

    def objective(self, weights: Array | None) -> Weighted[C]:
        return Weighted(self.component, np.bincount(self.index, weights).astype(float))

    def logpmf(self, x: Array) -> Array:
        return self.component.logs(x)[self.index]

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        return self.component.derivatives(floored(x)).scores(), self.index


class CountedLikelihood(ABC):
    """The fast path, for a log-likelihood that is linear in each unit's counts of some events.

    The objective needs only the totals, as one row. Units are merged into patterns only when their own terms are asked
    for, which on a large panel takes longer than the fit.
    """

    @property
    @abstractmethod
    def patterns(self) -> Patterns:
        """The distinct rows of counts."""

    @abstractmethod
    def totals(self, weights: Array | None) -> Array:
        """The weighted count of each event."""

    @abstractmethod
    def component(self, counts: Matrix) -> Component:
        """The component, in the model's coordinates, of any rows of counts."""

    def objective(self, weights: Array | None) -> Weighted[Component]:
        return self.objective_of(self.totals(weights))

    def objective_of(self, totals: Array) -> Weighted[Component]:
        """The log-likelihood of units whose events have these totals."""
        return Weighted(self.component(totals[None]), np.ones(1))

    def by_pattern(self) -> RowLikelihood[Component]:
        """The same likelihood, on the distinct patterns."""
        return RowLikelihood(self.component(self.patterns.counts), self.patterns.index)

    def logpmf(self, x: Array) -> Array:
        return self.by_pattern().logpmf(x)

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        return self.by_pattern().scores(x)
