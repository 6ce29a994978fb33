"""The search over sets of terms, for one part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.models.additive.climb import climb
from memarkov.models.additive.problem import PartData, Problem, moment_positions
from memarkov.models.additive.terms import Term
from memarkov.numerics.newton import Optimum

# How many of the best sets a search reports.
KEPT = 10
# With more terms than this, there are too many sets even for branch and bound.
_EXHAUSTIVE_UP_TO = 12
# Descents begin from all the terms up to each of these orders.
_STARTING_ORDERS = (0, 2, 3, 4, np.inf)
# Neighbours are fitted unless a quadratic model puts them this far behind the best so far.
_MARGIN = 1.0
# A search that is not exhaustive descends again this many times, from the best set with this many terms flipped.
_KICKS = 6
_FLIPPED = 5
# Keeps the information invertible where the likelihood is flat.
_RIDGE = 1e-9

# The positions of some of the search's terms.
Subset = frozenset[int]


class _Neighbour(NamedTuple):
    """A set of terms, and the best criterion that a quadratic model allows it."""

    hope: float
    subset: Subset


class TermSearch:
    """Minimises -2 llf + penalty x terms over the subsets of a part's terms.

    Parameters
    ----------
    data : PartData
    penalty : float
    on_fit : callable
        Called after each new fit.

    Attributes
    ----------
    fits : dict
        Every fit so far, by subset. Its moments have a place for every term, with zero for those left out.
    """

    def __init__(self, data: PartData, penalty: float, on_fit: Callable[[], object]) -> None:
        self.fits: dict[Subset, Optimum] = {}
        self._penalty = penalty
        self._on_fit = on_fit
        self._whole = Problem.of(data).with_terms(np.flatnonzero(data.usable_terms).tolist())
        self._n_terms = len(self._whole.orders)

    def run(self, rng: np.random.Generator) -> bool:
        """Search, and say whether the search was exhaustive."""
        orders = self._whole.orders.total
        starts = [frozenset(np.flatnonzero(orders <= top).tolist()) for top in _STARTING_ORDERS]
        for start in dict.fromkeys(starts):
            self._descend(start)
        if self._n_terms <= _EXHAUSTIVE_UP_TO:
            every_term = list(range(self._n_terms))
            self._branch(frozenset(every_term), every_term)
            return True
        for _ in range(_KICKS):
            flipped = rng.choice(self._n_terms, _FLIPPED, replace=False)
            self._descend(self.leaders()[0] ^ frozenset(flipped.tolist()))
        return False

    def leaders(self) -> list[Subset]:
        """The best subsets so far, best first."""
        return sorted(self.fits, key=self.criterion)[:KEPT]

    def criterion(self, subset: Subset) -> float:
        """The criterion of a subset that has been fitted."""
        return -2 * self.fits[subset].value + self._penalty * len(subset)

    def terms(self, subset: Subset) -> list[Term]:
        """A subset as terms of the model."""
        orders = self._whole.orders.take(sorted(subset))
        prefix = self._whole.data.part.prefix
        return [(*prefix, k, r) for k, r in zip(orders.k.tolist(), orders.r.tolist(), strict=True)]

    def moments(self, subset: Subset) -> Array:
        """The estimate for a subset that has been fitted: the means, and the Cov of its own terms."""
        return self.fits[subset].x[moment_positions(sorted(subset))]

    def _fit(self, subset: Subset, near: Subset | None = None) -> float:
        """The criterion of a subset, climbing from the fit of `near` or else from the chain."""
        if subset not in self.fits:
            terms = sorted(subset)
            positions = moment_positions(terms)
            start = self._whole.origin if near is None else self.fits[near].x
            optimum = climb(self._whole.with_terms(terms), start[positions])
            moments = np.zeros(len(start))
            moments[positions] = optimum.x
            self.fits[subset] = Optimum(moments, optimum.value, optimum.converged)
            self._on_fit()
        return self.criterion(subset)

    def _branch(self, subset: Subset, droppable: list[int]) -> None:
        """Branch and bound: dropping terms cannot raise the likelihood, so whole branches can be ruled out."""
        leaders = self.leaders()
        bound = -2 * self.fits[subset].value + self._penalty * (len(subset) - len(droppable))
        if len(leaders) == KEPT and bound > self.criterion(leaders[-1]):
            return
        # The largest branches go to the terms that matter most, where the bound bites soonest.
        without = {term: self._fit(subset - {term}, subset) for term in droppable}
        droppable = sorted(droppable, key=lambda term: -without[term])
        for position in reversed(range(len(droppable))):
            self._branch(subset - {droppable[position]}, droppable[position + 1 :])

    def _descend(self, start: Subset) -> None:
        """Add, drop or swap one term for as long as that helps."""
        subset: Subset | None = start
        while subset is not None:
            subset = self._better_neighbour(subset)

    def _better_neighbour(self, subset: Subset) -> Subset | None:
        criterion = self._fit(subset)
        for hope, neighbour in self._neighbours(subset):
            if hope > criterion + _MARGIN:
                break
            if self._fit(neighbour, subset) < criterion - 1e-6:
                return neighbour
        return None

    def _neighbours(self, subset: Subset) -> list[_Neighbour]:
        """The sets that drop one term, add one or do both, the most hopeful first."""
        fit = self.fits[subset]
        quadratic = _Quadratic(self._whole, fit.x, subset)
        absent = [term for term in range(self._n_terms) if term not in subset]
        found = []
        for dropped in [None, *subset]:
            rest = frozenset(term for term in subset if term != dropped)
            gain, gain_by_added = quadratic.gains(dropped)
            hope = -2 * fit.value - gain + self._penalty * len(rest)
            if dropped is not None:
                found.append(_Neighbour(hope, rest))
            for added in absent:
                found.append(_Neighbour(hope - gain_by_added[added] + self._penalty, rest | {added}))
        return sorted(found, key=lambda neighbour: neighbour.hope)


class _Quadratic:
    """The quadratic model of the Lagrangian in every term, around the fit `moments` of one subset."""

    def __init__(self, whole: Problem, moments: Array, subset: Subset) -> None:
        self._variable_of_term = np.flatnonzero(~whole.is_mean)
        self._fitted = np.append(np.flatnonzero(whole.is_mean), self._variable_of_term[sorted(subset)])
        self._scaled = whole.to_scaled(moments)
        lagrangian = whole.lagrangian(moments, self._fitted)
        self._gradient = lagrangian.gradient
        self._information = -lagrangian.hessian + _RIDGE * np.eye(len(self._scaled))

    def gains(self, dropped: int | None) -> tuple[float, list[float]]:
        """The rise in 2 llf if one term is set to zero and the rest refitted, and the further rise from adding each."""
        information = self._information
        kept = self._fitted
        step = np.zeros(len(self._scaled))
        if dropped is not None:
            variable = self._variable_of_term[dropped]
            kept = kept[kept != variable]
            step[variable] = -self._scaled[variable]
        slope = self._gradient - information @ step

        # One solve gives the step that refits the kept variables, and the regression of each variable on them.
        kept_rows = information[kept]
        solved = np.linalg.solve(kept_rows[:, kept], np.column_stack([slope[kept], kept_rows]))
        refit = solved[:, 0]
        regressions = solved[:, 1:]
        gain = (self._gradient + slope) @ step + slope[kept] @ refit

        # Adding a term then gains its score statistic.
        slope_left = slope - refit @ kept_rows
        information_left = information.diagonal() - (kept_rows * regressions).sum(axis=0)
        statistics = slope_left**2 / np.maximum(np.abs(information_left), _RIDGE)
        return float(gain), statistics[self._variable_of_term].tolist()
