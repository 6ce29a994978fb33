"""The search over sets of terms, for one part."""

from itertools import product
from typing import Any

import numpy as np

from memarkov.aliases import Array
from memarkov.models.additive.problem import PartData, Problem
from memarkov.numerics.newton import Optimum

MAX_EXHAUSTIVE = 12
KEPT = 10
# Neighbours are fitted unless a quadratic model puts them this far behind the best so far.
_MARGIN = 1.0
_KICKS = 6

Subset = frozenset[int]


class TermSearch:
    """Minimises -2 llf + penalty x terms over subsets of the columns of `terms`. Every fit is remembered."""

    def __init__(self, data: PartData, terms: Array, penalty: float, bar: Any) -> None:
        self.data, self.terms, self.penalty, self.bar = data, terms[:, data.usable(terms)], penalty, bar
        self.size = self.terms.shape[1]
        self.whole = Problem(data, self.terms)
        self.fits: dict[Subset, Optimum] = {}

    def _entries(self, subset: Subset) -> Array:
        return np.array([0, 1, *(2 + i for i in sorted(subset))])

    def _fit(self, subset: Subset, near: Subset | None = None) -> float:
        """The criterion of a subset, climbing from the fit of `near`. Fits keep u for all the terms."""
        if subset not in self.fits:
            entries, problem = self._entries(subset), self.whole.restricted(sorted(subset))
            optimum = problem.climb((self.whole.origin if near is None else self.fits[near].x)[entries])
            u = np.zeros(2 + self.size)
            u[entries] = optimum.x
            self.fits[subset] = Optimum(u, optimum.value, optimum.converged)
            self.bar.update()
        return self.criterion(subset)

    def criterion(self, subset: Subset) -> float:
        return -2 * self.fits[subset].value + self.penalty * len(subset)

    def estimate(self, subset: Subset) -> Array:
        return self.fits[subset].x[self._entries(subset)]

    def leaders(self) -> list[Subset]:
        return sorted(self.fits, key=self.criterion)[:KEPT]

    def run(self, rng: np.random.Generator) -> bool:
        """Search, and say whether the search was exhaustive."""
        orders = self.terms.sum(axis=0)
        for start in dict.fromkeys(frozenset(np.flatnonzero(orders <= top).tolist()) for top in (0, 2, 3, 4, 99)):
            self._descend(start)
        if self.size <= MAX_EXHAUSTIVE:
            self._branch(frozenset(range(self.size)), list(range(self.size)))
            return True
        for _ in range(_KICKS):
            self._descend(self.leaders()[0] ^ frozenset(rng.choice(self.size, 5, replace=False).tolist()))
        return False

    def _branch(self, subset: Subset, droppable: list[int]) -> None:
        """Branch and bound: dropping terms cannot raise the likelihood, so whole branches can be ruled out."""
        leaders = self.leaders()
        bound = -2 * self.fits[subset].value + self.penalty * (len(subset) - len(droppable))
        if len(leaders) == KEPT and bound > self.criterion(leaders[-1]):
            return
        # The largest branches go to the terms that matter most, where the bound bites soonest.
        droppable = sorted(droppable, key=lambda term: -self._fit(subset - {term}, subset))
        for position, term in reversed(list(enumerate(droppable))):
            self._branch(subset - {term}, droppable[position + 1 :])

    def _descend(self, subset: Subset) -> None:
        """Add, drop or swap one term for as long as that helps."""
        value = self._fit(subset)
        while True:
            for hope, neighbour in self._neighbours(subset):
                if hope > value + _MARGIN:
                    return
                if self._fit(neighbour, subset) < value - 1e-6:
                    subset, value = neighbour, self.criterion(neighbour)
                    break
            else:
                return

    def _neighbours(self, subset: Subset) -> list[tuple[float, Subset]]:
        """Each neighbour with the best criterion that it could have under the quadratic Lagrangian, best first."""
        u, n_means = self.fits[subset].x, int(self.data.open_means.sum())
        inside = np.array([*range(n_means), *(n_means + i for i in sorted(subset))], dtype=np.int64)
        gradient, hessian, _, _ = self.whole.lagrangian(u, inside)
        information, v, found = -hessian + 1e-9 * np.eye(len(hessian)), self.whole.v(u), []
        for dropped in [None, *subset]:
            kept = inside if dropped is None else inside[inside != n_means + dropped]
            step = np.zeros(len(v))
            if dropped is not None:
                step[n_means + dropped] = -v[n_means + dropped]
            slope = gradient - information @ step
            solved = np.linalg.solve(information[np.ix_(kept, kept)], np.column_stack([slope[kept], information[kept]]))
            gain = (gradient + slope) @ step + slope[kept] @ solved[:, 0]
            left, spread = (
                slope - solved[:, 0] @ information[kept],
                information.diagonal() - (information[kept] * solved[:, 1:]).sum(axis=0),
            )
            extra = left**2 / np.maximum(np.abs(spread), 1e-9)
            rest = subset - {dropped}
            base = -2 * self.fits[subset].value - gain + self.penalty * len(rest)
            found += [(base, rest)] * (dropped is not None)
            found += [
                (base - extra[n_means + i] + self.penalty, rest | {i}) for i in range(self.size) if i not in subset
            ]
        return sorted(((float(hope), frozenset(option)) for hope, option in found), key=lambda pair: pair[0])


def best_combinations(searches: list[TermSearch]) -> list[tuple[Subset, ...]]:
    """The leading choices of one subset for each part, whose criteria add."""
    choices = product(*(search.leaders() for search in searches))
    return sorted(choices, key=lambda choice: sum(map(TermSearch.criterion, searches, choice)))[:KEPT]
