"""The one search: climb from some starts, and keep the best optimum by one rule."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.likelihood.layout import Layout
from memarkov.numerics.newton import Objective, Optimum, maximize_on_simplices

MAXITER = 300
# Log-likelihoods this close are one value, reached twice.
_TIE = 1e-6
# A point that was not verified must be higher by this much to displace one that was.
_BENEFIT_OF_PROOF = 1e-5


def better(held: Optimum, found: Optimum) -> Optimum:
    """The higher of two optima. A tie goes to one that converged, and then to the one already held."""
    return found if _merit(found) > _merit(held) + _TIE else held


def _merit(optimum: Optimum) -> float:
    return optimum.value + _BENEFIT_OF_PROOF if optimum.converged else optimum.value


def best_of(optima: Iterable[Optimum]) -> Optimum:
    """The best of some optima, by the rule of `better`."""
    return reduce(better, optima)


def joined(x: Array, value: float, parts: list[Optimum]) -> Optimum:
    """The optimum `x` of a likelihood whose independent parts were maximised apart."""
    converged = all(part.converged for part in parts)
    iterations = max((part.iterations for part in parts), default=0)
    return Optimum(x, value, converged, iterations, sum(part.residual for part in parts))


@dataclass(frozen=True)
class Effort:
    """How hard to search.

    Attributes
    ----------
    rng : Generator
    maxiter : int
        The limit on Newton steps from any one start.
    n_starts : int, optional
        The size of the first batch of random starts, where there is one.
    floors : tuple of arrays
        Points whose likelihood the result must not fall below.
    """

    rng: np.random.Generator = field(default_factory=lambda: reproducible(None))
    maxiter: int = MAXITER
    n_starts: int | None = None
    floors: tuple[Array, ...] = ()


class Search:
    """Takes starts from whatever proposes them, which may look at the best so far.

    Attributes
    ----------
    report : dict
        What the proposer wants `mle_retvals` to say.
    """

    def __init__(self, objective: Objective, layout: Layout, effort: Effort) -> None:
        self.objective = objective
        self.layout = layout
        self.effort = effort
        self.report: dict[str, float] = {}
        self._best: Optimum | None = None

    @property
    def best(self) -> Optimum:
        """The best optimum so far."""
        if self._best is None:
            raise RuntimeError("The search was given no start.")
        return self._best

    def climb(self, start: Array) -> None:
        """Run Newton's method from a start."""
        found = self._maximum_from(start)
        self._best = found if self._best is None else better(self._best, found)

    def _maximum_from(self, start: Array) -> Optimum:
        return maximize_on_simplices(self.objective, self.layout.space, start, self.effort.maxiter)

    def climb_if_higher(self, start: Array) -> None:
        """The same, but only from a start that already beats the best optimum."""
        if self.objective.value(start) > self.best.value + _TIE:
            self.climb(start)

    def finish(self) -> Optimum:
        """The best optimum, which is no lower than any of the effort's floors, with the report."""
        for floor in self.effort.floors:
            self.climb_if_higher(floor)
        return replace(self.best, details=self.report)
