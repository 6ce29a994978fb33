"""The global maximum of one part. Given the two means the problem is concave, so only they need a search."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.optimize import minimize

from memarkov.aliases import Array
from memarkov.estimation.search import best_of, better
from memarkov.models.additive.climb import MEAN_MARGIN, ON_BOUNDARY, climb
from memarkov.models.additive.problem import PartData, Problem
from memarkov.models.additive.ratios import MEANS
from memarkov.numerics.constrained import maximize_constrained
from memarkov.numerics.newton import Optimum

# The values of each mean at which the likelihood is profiled, and the Newton steps that a rough profile needs.
_GRID = [0.02, 0.15, 0.32, 0.5, 0.68, 0.85, 0.98]
_PROFILE_STEPS = 8
# How many points of the grid are climbed from.
_CLIMBS = 6
# Up to this many patterns, or variables, a problem is tiny, and its peaks can be narrow.
_FEW = 10
# Below the first number of units, any fit may have a rival peak. From the second, a complete set of terms has none.
_SMALL_SAMPLE = 25
_LARGE_SAMPLE = 250


def best_fit(data: PartData, start: Array | None, maxiter: int) -> Optimum:
    """The maximum over a part's moments: the one nearest to the moments `start`, or else the best that is found."""

    def first_climb(problem: Problem) -> Optimum:
        return climb(problem, problem.origin if start is None else start, maxiter)

    problem = Problem.of(data)
    best = first_climb(problem)
    opened = data.opened()
    if not opened.usable_terms.any():
        return best
    if (opened.means != data.means).any():
        # The chain never makes some move, yet allowing it can leave the other cells more room.
        problem = Problem.of(opened)
        best = better(best, first_climb(problem))
    if start is not None or _is_regular(problem, best):
        return best
    return best_of([best, *_climbs_from_grid(problem, maxiter)])


def _is_regular(problem: Problem, found: Optimum) -> bool:
    """Rival peaks come from the shape of the constraints, which matters in small samples or with gaps in the terms."""
    data = problem.data
    n_units = data.weights.sum()
    n_patterns = np.count_nonzero(data.weights)
    # However large the weights, a few patterns among many cells are a small sample.
    has_few_patterns = n_patterns <= min(_FEW, len(data.full_cells) / 2)
    if not found.converged or n_units < _SMALL_SAMPLE or has_few_patterns:
        return False
    if problem.slack(problem.to_scaled(found.x)).min() > ON_BOUNDARY:
        return True
    top = problem.orders.total.max()
    # There are order + 1 terms of each order.
    is_complete = len(problem.orders) == sum(order + 1 for order in range(2, top + 1))
    return bool(is_complete and n_units >= _LARGE_SAMPLE and n_patterns > _FEW)


def _climbs_from_grid(problem: Problem, maxiter: int) -> Iterator[Optimum]:
    """The maxima reached from the best points of the profile likelihood of the means."""
    data = problem.data
    axes = [_GRID if is_open else [mean] for mean, is_open in zip(data.means, data.open_means, strict=True)]
    profile = [_given_means(problem, np.array(means)) for means in product(*axes)]
    heights = np.array([optimum.value for optimum in profile])
    grid = heights.reshape([len(axis) for axis in axes])
    is_peak = grid >= maximum_filter(grid, footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]])

    peaks_first = np.lexsort((-heights, ~is_peak.ravel()))
    for point in peaks_first[:_CLIMBS]:
        yield climb(problem, profile[point].x, maxiter)
    if np.count_nonzero(data.weights) <= _FEW and len(problem.moving) <= _FEW:
        for point in np.argsort(-heights)[:_CLIMBS]:
            yield climb(problem, _across_constraints(problem, profile[point].x[MEANS]), maxiter, inset=1e-7)


def _given_means(problem: Problem, means: Array) -> Optimum:
    """The best moments, roughly, with the means held fixed."""
    in_covs = problem.with_means_at(means)
    optimum = maximize_constrained(in_covs, in_covs, np.zeros(len(in_covs.moving)), _PROFILE_STEPS)
    return replace(optimum, x=in_covs.to_moments(optimum.x))


def _across_constraints(problem: Problem, means: Array) -> Array:
    """A start from a path that may leave the constraints: it finds peaks too narrow for the grid."""
    n_units = problem.data.weights.sum()
    cells = problem.data.full_cells

    def all_moments(moving: Array) -> Array:
        moments = problem.origin.copy()
        moments[problem.moving] = moving
        return moments

    def loss(moving: Array) -> float:
        # SLSQP needs a finite value even where an observed cell is negative.
        return min(-problem.value(problem.to_scaled(all_moments(moving))) / n_units, 1e3)

    def percentages(moving: Array) -> Array:
        moments = all_moments(moving)
        return 100 * cells.values(moments, problem.orders) * np.exp(cells.chain_logs(moments))

    found = minimize(
        loss,
        problem.orders.chain_moments(means)[problem.moving],
        method="SLSQP",
        bounds=[(MEAN_MARGIN, 1 - MEAN_MARGIN) if is_mean else (-1, 1) for is_mean in problem.is_mean],
        constraints={"type": "ineq", "fun": percentages},
        options={"maxiter": 40, "ftol": 1e-10},
    )
    return all_moments(found.x)
