"""The global maximum of one part. Given the two means the problem is concave, so only they need a search."""

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.optimize import minimize

from memarkov.aliases import Array
from memarkov.estimation.search import better
from memarkov.models.additive.problem import PartData, Problem
from memarkov.numerics.newton import Optimum

_GRID = np.array([0.02, 0.15, 0.32, 0.5, 0.68, 0.85, 0.98])
_CLIMBS = 6
_FEW = 10
_LARGE_SAMPLE = 250


def best_fit(data: PartData, terms: Array, start: Array | None, maxiter: int) -> Optimum:
    """The maximum over u: the one nearest to `start` if that is given."""
    problem = Problem(data, terms)
    best = problem.climb(problem.origin if start is None else start, maxiter)
    opened = data.opened()
    if not opened.usable(terms).any():
        return best
    if (opened.means != data.means).any():
        # The chain never makes some move, yet allowing it can leave the other cells more room.
        problem = Problem(opened, terms)
        best = better(best, problem.climb(problem.origin if start is None else start, maxiter))
    if start is not None or _is_regular(problem, best):
        return best
    axes = [
        _GRID if is_open else [mean] for mean, is_open in zip(problem.data.means, problem.data.open_means, strict=True)
    ]
    profile = [problem.given_means(np.array([a, b])) for a in axes[0] for b in axes[1]]
    heights = np.array([optimum.value for optimum in profile]).reshape(len(axes[0]), -1)
    is_peak = heights >= maximum_filter(heights, footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]])
    for point in np.lexsort((-heights.ravel(), ~is_peak.ravel()))[:_CLIMBS]:
        best = better(best, problem.climb(profile[point].x, maxiter))
    if np.count_nonzero(data.weights) <= _FEW and len(problem.moving) <= _FEW:
        for point in np.argsort(-heights.ravel())[:_CLIMBS]:
            best = better(best, problem.climb(_across_constraints(problem, profile[point].x[:2]), maxiter, 1e-7))
    return best


def _across_constraints(problem: Problem, means: Array) -> Array:
    """A start from a path that may leave the constraints: it finds peaks too narrow for the grid."""
    total, moving, limits = problem.data.weights.sum(), problem.moving, problem.data.limits

    def full(x: Array) -> Array:
        u = problem.origin.copy()
        u[moving] = x
        return u

    def cells(x: Array) -> Array:
        return 100 * limits.values(u := full(x), problem.terms) * np.exp(limits.chain_logs(u))

    found = minimize(
        lambda x: min(-problem.value(problem.v(full(x))) / total, 1e3),
        np.append(means, problem.origin[2:])[moving],
        method="SLSQP",
        bounds=[(1e-3, 1 - 1e-3) if i < 2 else (-1, 1) for i in moving],
        constraints={"type": "ineq", "fun": cells},
        options={"maxiter": 40, "ftol": 1e-10},
    )
    return full(found.x)


def _is_regular(problem: Problem, found: Optimum) -> bool:
    """Rival peaks come from the shape of the constraints, which matters in small samples or with gaps in the terms."""
    size, n_patterns = problem.data.weights.sum(), np.count_nonzero(problem.data.weights)
    # However large the weights, a few patterns among many cells are a small sample.
    if not found.converged or size < _LARGE_SAMPLE / 10 or n_patterns <= min(_FEW, len(problem.data.limits.counts) / 2):
        return False
    if problem.slack(problem.v(found.x)).min() > 1e-6:
        return True
    order = problem.terms.sum(axis=0).max()
    is_complete = problem.terms.shape[1] == (order + 1) * (order + 2) // 2 - 3
    return bool(is_complete and size >= _LARGE_SAMPLE and n_patterns > _FEW)
