"""The local maximum of one part, from a given start."""

from dataclasses import dataclass, replace

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.search import better
from memarkov.models.additive.likelihood import PartLikelihood
from memarkov.models.additive.problem import PartData, Problem
from memarkov.models.additive.ratios import COVS, MEANS, Ratios
from memarkov.numerics.constrained import maximize_constrained, restore
from memarkov.numerics.newton import Optimum

# A start keeps its open means this far from 0 and 1.
MEAN_MARGIN = 1e-3
# A ratio this near to 0, or a mean this near to 0 or 1, is on its boundary.
ON_BOUNDARY = 1e-6
# Newton's method gets this many steps, and a few more with many cells, before the barrier takes over.
_PATIENCE = 40
_BARRIER_ROUNDS = 8


def climb(problem: Problem, moments: Array, maxiter: int = 200, inset: float = 0.05) -> Optimum:
    """The local maximum over the moments.

    Parameters
    ----------
    problem : Problem
    moments : array (moments,)
        The start, which need not meet the constraints.
    maxiter : int
    inset : float
        A start on or past a constraint is moved inside, by this share of the way to the plain chain.
    """
    start = _start_inside(problem, moments, inset)
    if not len(start):
        return Optimum(problem.origin, problem.value(start))
    # The more cells there are, the more steps it takes to find those that bind.
    patience = _PATIENCE + len(problem.data.full_cells) // 50
    optimum = maximize_constrained(problem, problem, start, min(maxiter, patience))

    means = problem.to_moments(optimum.x)[MEANS][problem.data.open_means]
    # The ratios have a pole there, which stops the steps short and passes for convergence.
    reached_pole = np.minimum(means, 1 - means).min(initial=1) < ON_BOUNDARY
    is_stuck = not optimum.converged and maxiter > _PATIENCE
    if reached_pole or is_stuck:
        optimum = better(_along_barrier(problem, start, maxiter), replace(optimum, converged=False))
    return replace(optimum, x=problem.to_moments(optimum.x))


def _start_inside(problem: Problem, moments: Array, inset: float) -> Array:
    """The scaled variables of a strictly feasible point near the moments."""
    means = moments[MEANS].clip(MEAN_MARGIN, 1 - MEAN_MARGIN)
    start = restore(problem, problem.to_scaled(np.append(means, moments[COVS])))
    if len(start) and problem.slack(start).min() < ON_BOUNDARY:
        return (1 - inset) * start + inset * problem.interior(start)
    return start


def _along_barrier(problem: Problem, scaled: Array, maxiter: int) -> Optimum:
    """Slower, but it copes where the constraints degenerate, as when a mean runs to 0 or 1.

    Every cell that must stay positive gets a small pseudo-count, which then shrinks. The loss is at most their sum.
    """
    data = problem.data
    cells = _barrier_cells(data)
    total = data.weights.sum()
    steps = 0
    for mass in np.geomspace(0.01 * total, 1e-7 + 1e-11 * total, _BARRIER_ROUNDS):
        pseudo_data = replace(data, likelihood=PartLikelihood(cells), weights=np.full(len(cells), mass / len(cells)))
        optimum = maximize_constrained(_Sum(problem, problem.with_data(pseudo_data)), None, scaled, maxiter)
        scaled = optimum.x
        steps += optimum.iterations
    return Optimum(scaled, problem.value(scaled), optimum.converged, steps, optimum.residual + mass)


def _barrier_cells(data: PartData) -> Ratios:
    """The full cells, and each single move from a state with an open mean, whose probability is m or 1 - m.

    With one first state, the full cells alone can all be positive at a mean beyond 0 or 1.
    """
    single_moves = np.eye(4, dtype=np.int64).reshape(2, 2, 2, 2)[data.open_means].reshape(-1, 2, 2)
    return Ratios(np.concatenate([data.full_cells.moves, single_moves]), data.full_cells.order)


@dataclass(frozen=True)
class _Sum:
    """The log-likelihood plus the barrier."""

    likelihood: Problem
    barrier: Problem

    def value(self, scaled: Array) -> float:
        return self.likelihood.value(scaled) + self.barrier.value(scaled)

    def derivatives(self, scaled: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = self.likelihood.derivatives(scaled)
        more_value, more_gradient, more_hessian = self.barrier.derivatives(scaled)
        return value + more_value, gradient + more_gradient, hessian + more_hessian
