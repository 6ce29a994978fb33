"""Newton's method under smooth inequality constraints, by sequential quadratic programming."""

from typing import Protocol

import numpy as np
from scipy.optimize import nnls

from memarkov.aliases import Array
from memarkov.numerics.newton import Objective, Optimum, tolerance

# The longest first step along any one direction. Callers scale their variables to make this large.
_RADIUS = 8.0
_ACTIVE_SLACK = 1e-7


class Constraints(Protocol):
    """The feasible set is where every slack is at least zero."""

    def slack(self, x: Array) -> Array: ...

    def normals(self, x: Array) -> Array:
        """The gradient of each slack, one to a row."""

    def curvature(self, x: Array, rows: Array, multipliers: Array) -> Array:
        """The weighted sum of the Hessians of the slacks in `rows`."""

    def interior(self, x: Array) -> Array:
        """A strictly feasible point such that the slacks are concave on the way from it to `x`."""


def restore(constraints: Constraints, x: Array, slack: Array | None = None) -> Array:
    """The feasible point nearest to `x` on the way to the interior."""
    slack = constraints.slack(x) if slack is None else slack
    if slack.min(initial=0) >= 0:
        return x
    inside = constraints.interior(x)
    broken = slack < 0
    room = constraints.slack(inside)[broken]
    return inside + (x - inside) * (room / (room - slack[broken])).min()


def active_set(slack: Array, normals: Array, gradient: Array) -> tuple[Array, Array]:
    """The rows of the constraints that hold an optimum in place, and their Lagrange multipliers."""
    sizes = np.linalg.norm(normals, axis=1)
    rows = np.flatnonzero((slack < _ACTIVE_SLACK * sizes) & (sizes > 0))
    if not len(rows):
        return rows, np.zeros(0)
    forces = nnls(normals[rows].T / sizes[rows], -gradient, maxiter=50 * len(rows) + 100)[0]
    binding = forces > 1e-6
    return rows[binding], forces[binding] / sizes[rows[binding]]


def maximize_constrained(
    objective: Objective, constraints: Constraints | None, start: Array, maxiter: int = 200
) -> Optimum:
    """Maximise from a feasible start through feasible points.

    Convergence means that the quadratic model, under the linearised constraints, predicts no gain: the
    KKT conditions in the metric of the Hessian.
    """
    x, rows, multipliers = start, np.zeros(0, dtype=np.int64), np.zeros(0)
    slack, normals = np.zeros(0), np.zeros((0, len(x)))
    gain, iteration, previous, stiffness = np.inf, 0, start, np.inf
    for iteration in range(1, maxiter + 1):
        value, gradient, hessian = objective.derivatives(x)
        if constraints is not None and np.abs(hessian).max() > 1e7 * stiffness:
            # The step ended on a constraint that the objective itself repels, where Newton would crawl.
            x = restore(constraints, previous + 0.9 * (x - previous))
            value, gradient, hessian = objective.derivatives(x)
        previous, stiffness = x, np.abs(hessian).max(initial=1)
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            return Optimum(x, value, False, iteration, np.inf)
        if constraints is not None:
            slack, normals = constraints.slack(x), constraints.normals(x)
            if len(rows):
                hessian = hessian + constraints.curvature(x, rows, multipliers)
        pull, bound = gradient + multipliers @ normals[rows], rows
        for floor in (1e-14, 1e-9, 1e-5):
            # The programme loses accuracy if some direction has almost no curvature. That shows as a loss, or as
            # no gain from a step that misses the constraints which it should follow.
            root = _inverse_root(-hessian, pull, normals[bound], slack[bound], floor)
            step, rows, multipliers = _solve_model(root, gradient, slack, normals, bound)
            gain, missed = float(gradient @ step), multipliers @ np.abs(slack[rows] + normals[rows] @ step)
            if gain > tolerance(value) or (gain > -tolerance(value) and missed < 1e3 * tolerance(value)):
                break
        done = abs(gain) < tolerance(value)
        for length in 0.4 ** np.arange(1 if done else 30):
            trial = x + length * step
            if constraints is not None:
                trial = _correct(constraints, trial, normals, rows, (1 - length) * slack[rows], root)
            reached = objective.value(trial)
            if reached >= value + (-tolerance(value) if done else 1e-4 * length * abs(gain)):
                x, value = trial, reached
                break
        else:
            return Optimum(x, value, abs(gain) < 1e4 * tolerance(value), iteration, abs(gain))
        if done:
            return Optimum(x, value, True, iteration, abs(gain))
    return Optimum(x, objective.value(x), False, iteration, gain)


def _inverse_root(information: Array, slope: Array, normals: Array, slack: Array, floor: float) -> Array:
    """R such that R R' inverts a positive definite stand-in for the information."""
    if len(normals):
        # Curvature added across the binding constraints leaves the step along them unchanged.
        sizes = np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        unit = (normals / sizes[:, None])[slack < 1e-4 * sizes]
        information = information + (np.abs(information.diagonal()).mean() + 1) * unit.T @ unit
    values, vectors = np.linalg.eigh(information)
    least = np.abs(slope @ vectors) / _RADIUS + floor * (np.abs(values).max(initial=0) + 1)
    return vectors / np.sqrt(np.maximum(np.abs(values), least))


def _solve_model(root: Array, gradient: Array, slack: Array, normals: Array, rows: Array) -> tuple[Array, ...]:
    """The best step of the quadratic model, with the rows and multipliers of the constraints that bind.

    Few constraints of many bind, so the programme is solved on a working set that grows by the worst
    violations. Each is a least-distance problem, which non-negative least squares solves.
    """
    free_step = step = root @ (gradient @ root)
    multipliers = np.zeros(len(rows))
    sizes = np.sqrt(np.einsum("ij,ij->i", normals, normals)) + 1e-300
    for _ in range(100):
        if len(rows):
            facing = normals[rows] @ root
            lengths = np.linalg.norm(facing, axis=1) + 1e-300
            shortfall = -(slack[rows] + normals[rows] @ free_step) / lengths
            reach = max(shortfall.max(), 1e-12)
            system = np.vstack([facing.T / lengths, shortfall / reach])
            dual = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(rows) + 100)[0]
            multipliers = dual * reach / max(1 - system[-1] @ dual, 1e-14) / lengths
            step = free_step + root @ (multipliers @ facing)
        violation = (slack + normals @ step) / sizes
        violation[rows] = 0
        broken = np.flatnonzero(violation < -1e-12)
        if not len(broken):
            break
        if len(broken) > (most := 4 * len(step) + 32):
            broken = broken[np.argpartition(violation[broken], most)[:most]]
        rows = np.concatenate([rows, broken])
        multipliers = np.concatenate([multipliers, np.zeros(len(broken))])
    return step, rows[multipliers > 0], multipliers[multipliers > 0]


def _correct(constraints: Constraints, x: Array, normals: Array, rows: Array, aim: Array, root: Array) -> Array:
    """Pull a step back onto the curved constraints that it was meant to follow, then make it feasible."""
    slack = constraints.slack(x)
    if len(rows) and np.abs(slack[rows] - aim).max() > 1e-13:
        facing = normals[rows] @ root
        lengths = np.linalg.norm(facing, axis=1) + 1e-300
        inverse = root @ np.linalg.pinv(facing / lengths[:, None], 1e-10) / lengths
        for _ in range(3):
            pulled = x + inverse @ (aim - slack[rows])
            new_slack = constraints.slack(pulled)
            if not new_slack.min() >= min(slack.min(), -1e-13):
                break
            x, slack = pulled, new_slack
    return restore(constraints, x, slack)
