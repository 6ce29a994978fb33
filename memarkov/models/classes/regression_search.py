"""The search for a mixture of regressions.

With many states most moves are never made, and a class that makes one only at some ages has infinite coefficients. So
the search leaves out the first kind, which is most of the work, and damps Newton's steps direction by direction.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.estimation.class_search import explore_with
from memarkov.estimation.search import Effort, Search
from memarkov.likelihood.chain import count_chain
from memarkov.likelihood.layout import ONE, Layout, mask_of
from memarkov.likelihood.mixture import Mixture
from memarkov.likelihood.rows import Weighted
from memarkov.models.classes.regression_em import Counted, RegressionEM, count_cells
from memarkov.models.classes.regression_solver import ClassSolver
from memarkov.models.classes.slots import ClassSlots
from memarkov.models.latent.terms import Opened, PlainTerms
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.numerics.arrays import dense
from memarkov.numerics.constrained import maximize_constrained
from memarkov.numerics.newton import Objective, Optimum, Simplices

# The search explores on enough units for this many cells, or for this many to each coordinate if that is more.
_SAMPLED_CELLS = 40_000
_UNITS_PER_COORDINATE = 12
# A move that the regression without classes expects less often than this is never made.
_NEVER = 1e-6
# Coefficients of a spline that are on their way to infinity may need steps this long.
_RADIUS = 1_000.0
# They can creep on for ever, for gains that no longer show. So after each run of this many steps, every direction is
# given more curvature. With the last, a point is a maximum if no whitened slope is above about 3e-6.
_STEPS_OF_A_RUN = 40
_LEAST_CURVATURES = (0.0, 1e-7, 1e-3)


def _made_moves(moves: UnitMoves, weights: Array, pooled: Array) -> UnitMoves:
    """The moves without the destinations that nobody goes to. Each origin keeps one beside its reference."""
    origins = []
    for own, cells in zip(moves.origins, count_cells(moves, pooled), strict=True):
        totals = cells.totals(weights).sum(axis=1)
        is_kept = totals > _NEVER
        is_kept[[totals[:-1].argmax(), -1]] = True
        origins.append(own.only(is_kept))
    return replace(moves, origins=origins)


@dataclass(frozen=True, eq=False)
class _Changes:
    """An objective and its simplices, as a function of the changes from `origin` along a `basis` that keeps the sums.

    It is also the `Constraints` that no probability is negative.
    """

    objective: Objective
    space: Simplices
    origin: Array
    basis: Array
    least_curvature: float = 0.0

    def point(self, change: Array) -> Array:
        return self.space.normalise(self.origin + self.basis @ change)

    def value(self, x: Array) -> float:
        return self.objective.value(self.point(x))

    def derivatives(self, x: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = self.objective.derivatives(self.point(x))
        along = self.basis.T @ (hessian @ self.basis)
        return value, gradient @ self.basis, along - self.least_curvature * np.eye(len(x))

    def slack(self, x: Array) -> Array:
        return (self.origin + self.basis @ x)[self.space.bounded]

    def normals(self, x: Array) -> Array:
        return dense(self.basis)[self.space.bounded]

    def curvature(self, x: Array, rows: Array, multipliers: Array) -> Array:
        return np.zeros((len(x), len(x)))

    def interior(self, x: Array) -> Array:
        even = self.space.normalise(np.ones(len(self.origin)))
        normals = self.normals(x)
        return x + np.linalg.lstsq(normals, even[self.space.bounded] - self.slack(x), rcond=None)[0]


class RegressionSearch(Search):
    """A search whose points have the shares and first states, and then the coefficients of the moves that are made.

    Parameters
    ----------
    solver : ClassSolver
    slots : ClassSlots
    weights : array (distinct units,)
    pooled : array
        The regression's own estimate, which also gives the coefficients of the moves that are never made.
    effort : Effort
    """

    def __init__(self, solver: ClassSolver, slots: ClassSlots, weights: Array, pooled: Array, effort: Effort) -> None:
        self._solver = solver
        self._weights = weights
        self._opening = slots.chains.opening
        variables = solver.of_class @ pooled
        moves = _made_moves(solver.moves, weights, variables)
        mapping = np.vstack([own.equation.mapping for own in moves.origins])
        parts = [np.isin(np.arange(len(pooled)), block.entries) for block in solver.blocks]
        of_own, of_common = (
            np.hstack([linalg.orth((mapping * (part & mask)).T, 1e-9) for part in parts])
            for mask in (~solver.is_common, solver.is_common)
        )
        basis = np.hstack([of_own, of_common])
        self._moves = moves.in_terms_of(basis)
        self._pooled = variables @ basis
        self._is_common = np.arange(basis.shape[1]) >= of_own.shape[1]

        # The coefficients come last among the model's coordinates, so the others keep their slots.
        n_others = int((~mask_of(solver.coefficients, len(solver.layout))).sum())
        n_classes = len(solver.coefficients)
        own = n_others + np.arange(n_classes * of_own.shape[1]).reshape(n_classes, -1)
        common = n_others + own.size + np.arange(of_common.shape[1])
        self._coefficients = np.hstack([own, np.tile(common, (n_classes, 1))])
        size = n_others + own.size + len(common)
        self._to_whitened = np.zeros((len(solver.layout), size))
        self._to_whitened[:n_others, :n_others] = np.eye(n_others)
        self._rest = np.zeros(len(solver.layout))
        for entries, reduced in zip(solver.coefficients, self._coefficients, strict=True):
            self._to_whitened[np.ix_(entries, reduced)] = basis
            self._rest[entries] = variables - basis @ self._pooled

        group = np.append(solver.layout.group[:n_others], np.full(size - n_others, -1))
        layout = Layout([""] * size, group, np.zeros(size, dtype=bool))
        component = Opened(PlainTerms(self._moves), solver.first, self._opening.shape[1])
        mixture = Mixture(component, np.hstack([self._opening, self._coefficients]), solver.mixture.prior)
        floors = tuple(map(self._reduced, effort.floors))
        super().__init__(Weighted(mixture, weights), layout, replace(effort, floors=floors))

    def _reduced(self, x: Array) -> Array:
        return self._solver.inverse @ x @ self._to_whitened

    def maximum(self, start: Array | None = None, estimate: Array | None = None) -> Optimum:
        """The optimum in the model's coordinates: that nearest to `start`, or else the best that EM leads to.

        `estimate` is as in `explore_classes`.
        """
        if start is None:
            self._explore(None if estimate is None else self._reduced(estimate))
        else:
            self.climb(self._reduced(start))
        optimum = self.finish()
        return replace(optimum, x=self._solver.transform @ (self._rest + self._to_whitened @ optimum.x))

    def _maximum_from(self, start: Array) -> Optimum:
        space = self.layout.space
        start = space.normalise(start)
        changes = _Changes(self.objective, space, start, space.directions(start, np.ones(len(start), dtype=bool)))
        constraints = changes if space.bounded.any() else None
        optimum = Optimum(np.zeros(changes.basis.shape[1]), -np.inf, converged=False)
        iterations = 0
        for curvature in _LEAST_CURVATURES:
            allowed = self.effort.maxiter - iterations
            if curvature != _LEAST_CURVATURES[-1]:
                allowed = min(allowed, _STEPS_OF_A_RUN)
            objective = replace(changes, least_curvature=curvature)
            optimum = maximize_constrained(objective, constraints, optimum.x, allowed, _RADIUS)
            iterations += optimum.iterations
            if optimum.converged or iterations == self.effort.maxiter:
                break
        return replace(optimum, x=changes.point(optimum.x), iterations=iterations)

    def _explore(self, estimate: Array | None) -> None:
        origins = [own.equation.origin for own in self._moves.origins]
        cells = dict(zip(origins, count_cells(self._moves, self._pooled), strict=True))
        by_block = [[cells[equation.origin] for equation in block.equations] for block in self._solver.blocks]
        counted = Counted(by_block, self._coefficients, self._is_common, self._pooled)
        n_classes, n_states = self._opening.shape
        without_moves = np.hstack([self._opening, np.full((n_classes, n_states**2), ONE)])

        def build(units: Array, weights: Array) -> RegressionEM:
            firsts, index = count_chain(Sequences(self._solver.first[units], np.arange(len(units) + 1), n_states))
            mixture = Mixture(firsts.take(index), without_moves, self._solver.mixture.prior.take(units))
            return RegressionEM(Weighted(mixture, weights), self.layout, counted.take(units))

        size = max(int(_SAMPLED_CELLS / self._moves.sizes.mean()), _UNITS_PER_COORDINATE * len(self.layout))
        explore_with(self, build, self._weights, size, estimate, confirms=False)
