"""The maximum of the likelihood with unit effects, and its covariance.

As in a plain regression, the search works on whitened points. The effects' parameters are on the scale of the
predictors already, and the shares of the first state have a closed form, so those are left as they are.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.search import Effort, best_of
from memarkov.likelihood.layout import mask_of, read
from memarkov.likelihood.rows import Weighted
from memarkov.models.latent.base import whitened_covariance
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.models.mixed.integral import LADDERS, Centres, FixedNodes, Integral, find_centres
from memarkov.models.mixed.slots import EffectSlots
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.region import Region
from memarkov.numerics.arrays import dense, weighted_sum
from memarkov.numerics.constrained import active_set, maximize_constrained, restore
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum, tolerance

# The first steps take this many nodes along each axis, by the number of factors, until one gains less than this.
_ROUGH_ORDER = {1: 5, 2: 5, 3: 4}
_ROUGH_GAIN = 1.0
# After a gain of less than this for each distinct unit, the next step is short enough to be worth more nodes.
_NEAR_GAIN = 0.005
# Nodes that were placed at one point serve for a step of this length, and for all that are left after a small gain.
_RADIUS = 1.0
_SMALL_GAIN = 0.01
# With more distinct units than this, the rough steps begin on one unit in `_THINNING`.
_THINNED_ABOVE = 4_000
_THINNING = 8
# With fewer factors than effects there may be several maxima, so this many random loadings are tried too.
_EXTRA_STARTS = 4
# A factor that moves the effects by less than this may be on its way to zero.
_FAINT = 0.02
# The units whose values have not settled may leave this much doubt about the log-likelihood.
_MOST_DOUBT = 0.01


class MixedSolver:
    """Finds and describes the maximum for the fitted units.

    Parameters
    ----------
    regression : RegressionModel
    slots : EffectSlots
    moves : UnitMoves
        The distinct units, in terms of the coordinates.
    size : int
        The number of coordinates.

    Attributes
    ----------
    transform, inverse : arrays (coordinates, variables) and (variables, coordinates)
    integral : Integral
        A function of the whitened point.
    """

    def __init__(self, regression: AnyRegression, slots: EffectSlots, moves: UnitMoves, size: int) -> None:
        self._regression = regression
        self._slots = slots
        transform = np.eye(size)
        inverse = np.eye(size)
        for solver in regression.solvers:
            block = np.ix_(solver.block.entries, solver.block.entries)
            transform[block] = solver.transform
            inverse[block] = solver.to_whitened(np.eye(len(solver.transform)))
        is_variable = ~mask_of(regression.initial_slots, size)
        self.transform = transform[:, is_variable]
        self.inverse = inverse[is_variable]
        self.integral = Integral(moves.well_conditioned().in_terms_of(self.transform), slots.n_factors)

    def whitened(self, pooled: Array) -> Array:
        """The point without effects that has some coordinates of the regression."""
        return self.inverse[:, : len(pooled)] @ pooled

    @cached_property
    def _region(self) -> Region | None:
        """Where the thresholds of the ordinal link are in order. An effect moves all of them alike."""
        regression = self._regression
        region = Region.of(regression.moves_block, regression.likelihood.rows.design)
        if region is None:
            return None
        return region.in_terms_of(self.transform[regression.moves_block.entries], self.whitened(regression.start()))

    def _loadings(self, point: Array) -> Array:
        return read(self.transform @ point, self._slots.loadings)

    def _with_loadings(self, point: Array, loadings: Array) -> Array:
        x = self.transform @ point
        return point + self.inverse @ (self._slots.with_loadings(x, loadings) - x)

    def nearest_valid(self, x: Array) -> Array:
        """Coordinates near `x` whose thresholds are in order."""
        if self._region is None:
            return x
        point = self.inverse @ x
        return x + self.transform @ (restore(self._region, point) - point)

    def search(self, pooled: Array, weights: Array, effort: Effort) -> Optimum:
        """The best maximum under `weights` (distinct units,), from the regression's estimate without effects."""
        point = self.whitened(pooled)
        n_effects, n_factors = self._slots.loadings.shape
        loadings = [np.eye(n_effects, n_factors) + 0.2]
        if n_factors < n_effects:
            loadings += list(effort.rng.standard_normal((_EXTRA_STARTS, n_effects, n_factors)))
        starts = [self._with_loadings(point, 0.7 * own) for own in loadings]
        rough = best_of(self._rough(self.integral.moves, start, weights, effort.maxiter) for start in starts)
        best = self.finish(rough.x, weights, effort.maxiter - rough.iterations)
        best = replace(best, iterations=best.iterations + rough.iterations)
        # The regression itself lies on the boundary, where the integrals are exact.
        moves = self.integral.moves
        without = FixedNodes(moves, Centres.of_prior(len(moves), n_factors), np.ones(len(moves), dtype=np.int64))
        if weighted_sum(weights, without.logs(point)) > best.value:
            best = best_of([best, self.finish(point, weights, effort.maxiter)])
        return best

    def climb(self, point: Array, weights: Array, maxiter: int) -> Optimum:
        """The nearest maximum. A factor at zero has no slope, so it is given a nudge."""
        loadings = self._loadings(point)
        is_zero = ~loadings.any(axis=0)
        loadings[:, is_zero] = 0.2 * np.eye(*loadings.shape)[:, is_zero]
        rough = self._rough(self.integral.moves, self._with_loadings(point, loadings), weights, maxiter)
        return self.finish(rough.x, weights, maxiter - rough.iterations)

    def _step(self, nodes: FixedNodes, point: Array, weights: Array, maxiter: int) -> tuple[Optimum, float]:
        """Some of Newton's steps with fixed nodes, and what they gained."""
        objective = Weighted(nodes, weights)
        before, _, _ = objective.derivatives(point)
        optimum = maximize_constrained(objective, self._region, point, maxiter, _RADIUS)
        return optimum, optimum.value - before

    def _rough(self, moves: UnitMoves, point: Array, weights: Array, maxiter: int) -> Optimum:
        """Steps with few nodes, which follow the parameters. The last have more."""
        n_factors = self._slots.n_factors
        if len(moves) > _THINNED_ABOVE:
            few = np.arange(0, len(moves), _THINNING)
            point = self._rough(moves.take(few), point, weights[few], maxiter).x
        centres = Centres.of_prior(len(moves), n_factors)
        order = _ROUGH_ORDER[n_factors]
        optimum = Optimum(point, -np.inf, converged=False)
        for iteration in range(1, maxiter // 4 + 1):
            centres = find_centres(moves, optimum.x, centres)
            optimum, gain = self._step(FixedNodes(moves, centres, order * (weights > 0)), optimum.x, weights, 1)
            optimum = replace(optimum, converged=False, iterations=iteration)
            if not gain > _ROUGH_GAIN:
                break
            if gain < _NEAR_GAIN * len(moves):
                order = LADDERS[n_factors][1]
        return optimum

    def finish(self, point: Array, weights: Array, maxiter: int) -> Optimum:
        """Steps with nodes that have settled, until those that settle at the end point find it a maximum too.

        The optimum is in coordinates. Its nodes are exactly those that a model which is built again would find there.
        """
        x = self.transform @ point
        point = self.inverse @ x
        iterations = 0
        gain = np.inf
        optimum = Optimum(point, -np.inf, converged=False, residual=np.inf)
        while iterations < maxiter:
            nodes = self.integral.settled(point).nodes
            allowed = min(2 if gain > _SMALL_GAIN else 30, maxiter - iterations)
            optimum, gain = self._step(nodes, point, weights, allowed)
            iterations += optimum.iterations
            # With many units, the last digits are not worth placing the nodes again.
            is_at_rest = optimum.converged and optimum.iterations == 1 and len(weights) > _THINNED_ABOVE
            reached = self._tidied(point if is_at_rest else optimum.x, weights)
            if reached is not point:
                x = self.transform @ reached
                point = self.inverse @ x
            if not gain > 100 * tolerance(optimum.value) or (optimum.converged and gain < _SMALL_GAIN):
                break
        settled = self.integral.settled(point)
        value = weighted_sum(weights, settled.nodes.logs(point))
        is_used = weights > 0
        doubt = weights @ (np.abs(settled.change) * settled.is_short)
        details = {
            "nodes": int(settled.nodes.orders[is_used].max()),
            "quadrature_change": abs(float(weights @ settled.change)),
            "quadrature_settled": bool(doubt < _MOST_DOUBT),
        }
        converged = optimum.converged and gain < _SMALL_GAIN and doubt < _MOST_DOUBT
        return Optimum(x, value, bool(converged), iterations, optimum.residual, details)

    def _tidied(self, point: Array, weights: Array) -> Array:
        """The point with exact zeros for any factors that it is as well without, and no negative diagonal."""
        loadings = self._loadings(point)
        left, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
        for n_kept in np.flatnonzero(sizes < _FAINT).tolist():
            trial = self._with_loadings(point, left[:, :n_kept] * sizes[:n_kept])
            if sizes[n_kept] < 1e-5 or self._is_no_worse(trial, point, weights):
                return trial
        if (loadings.diagonal() >= 0).all():
            return point
        return self._with_loadings(point, loadings)

    def _is_no_worse(self, trial: Array, point: Array, weights: Array) -> bool:
        value = weighted_sum(weights, self.integral.logs(point))
        return weighted_sum(weights, self.integral.logs(trial)) > value - tolerance(value)

    def rough_value(self, x: Array, weights: Array) -> float:
        """The log-likelihood of the moves, with the fewest nodes."""
        point = self.inverse @ x
        orders = LADDERS[self._slots.n_factors][0] * (weights > 0)
        return weighted_sum(weights, FixedNodes(self.integral.moves, self.integral.centres(point), orders).logs(point))

    def covariance(self, x: Array, weights: Array) -> Covariance:
        """That of all but the shares of the first state, given any factors at zero and any equal thresholds."""
        point = self.inverse @ x
        _, gradient, hessian = Weighted(self.integral, weights).derivatives(point)
        slots = self._slots.loadings
        unused = slots[:, ~read(x, slots).any(axis=0)]
        normals = self.transform[unused[unused >= 0]]
        if self._region is not None:
            of_region = self._region.normals(point)
            active, _ = active_set(self._region.slack(point), of_region, gradient)
            normals = np.vstack([normals, of_region[active]])
        ways = self.integral.moves.raising_each_predictor()
        return whitened_covariance(self.transform, point, -dense(hessian), normals, ways)

    def n_null(self) -> int:
        """The number of directions that move no predictor, among the coefficients and the first state's terms."""
        sizes = np.linalg.svd(self.integral.moves.root(), compute_uv=False)
        rank = np.count_nonzero(sizes > 1e-6)
        return len(self.inverse) - int(rank) - int((self._slots.loadings >= 0).sum())
