"""Newton's method for a vector whose entries are probabilities in groups, or unrestricted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, assemble, dense, divide

_LEAST_RIDGE = 1e-11
_SADDLE_RIDGE = 1e-5
_NEGLIGIBLE = 1e-12
# Below the probability of a move that only the lightest unit allowed makes.
_LEAST_NEGLIGIBLE = 1e-22


class Objective(Protocol):
    """A function to maximise, which is minus infinity outside its domain."""

    def value(self, x: Array) -> float: ...

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        """Value, gradient and Hessian."""


@dataclass(frozen=True)
class Optimum:
    """Where an optimiser ended. `residual` is the gain that its local model still predicts."""

    x: Array
    value: float
    converged: bool = True
    iterations: int = 0
    residual: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)


def tolerance(value: float) -> float:
    """The predicted gain below which a log-likelihood counts as maximised."""
    return 1e-9 + 1e-12 * abs(value)


@dataclass(frozen=True, eq=False)
class Simplices:
    """Entries that share a `group` are non-negative and sum to 1. Group -1 is unrestricted."""

    group: Array
    negligible: float = _NEGLIGIBLE

    @cached_property
    def bounded(self) -> Array:
        return self.group >= 0

    def sums(self, x: Array) -> Array:
        """For each entry, the sum of its group."""
        return np.bincount(self.group + 1, x)[self.group + 1]

    def normalise(self, x: Array) -> Array:
        """The nearby valid point: negligible probabilities become zero, and groups are rescaled."""
        x = np.where(self.bounded & (x < self.negligible), 0.0, x)
        return np.where(self.bounded, divide(x, self.sums(x)), x)

    def pivots(self, x: Array) -> Array:
        """For each entry, the index of the largest in its group; `len(x)` for an unrestricted one."""
        order = np.lexsort((x, self.group))
        largest = np.empty(self.group.max(initial=-1) + 2, dtype=np.int64)
        ends = np.flatnonzero(np.diff(self.group[order], append=-2))
        largest[self.group[order[ends]]] = order[ends]
        largest[-1] = len(x)
        return largest[self.group]

    def directions(self, x: Array, moving: Array) -> Matrix:
        """A column for each entry in the mask `moving` but the pivots: it rises and its pivot falls."""
        pivots = self.pivots(x)
        entries = np.flatnonzero(moving & (pivots != np.arange(len(x))))
        paired = np.flatnonzero(self.bounded[entries])
        return assemble(
            np.concatenate([np.ones(len(entries)), -np.ones(len(paired))]),
            np.concatenate([entries, pivots[entries[paired]]]),
            np.concatenate([np.arange(len(entries)), paired]),
            (len(x), len(entries)),
        )

    def follow(self, x: Array, step: Array) -> Array:
        """Move along `step` on the log-ratio scale, which keeps probabilities valid at any distance."""
        growth = np.exp(np.clip(divide(step, x), -300, 300))
        return np.where(self.bounded, divide(x * growth, self.sums(x * growth * self.bounded)), x + step)


class _LocalModel:
    """The quadratic model in the entries that can move, scaled to unit curvature."""

    def __init__(self, space: Simplices, x: Array, gradient: Array, hessian: Array) -> None:
        pivots = space.pivots(x)
        slope = gradient - np.append(gradient, 0)[pivots]
        held = (pivots == np.arange(len(x))) | (space.bounded & (x == 0) & (slope <= 0))
        self.space, self.x = space, x
        self.entries = entries = np.flatnonzero(~held)
        bounded = space.bounded[entries]
        self.pivots = np.where(bounded, pivots[entries], 0)
        self.paired = bounded
        rows = hessian[entries] - hessian[self.pivots] * bounded[:, None]
        information = rows[:, self.pivots] * bounded - rows[:, entries]
        # A probability with slope but no curvature must still take a step of order 1.
        least = np.where(bounded, np.abs(slope[entries]), 0) + 1e-10
        self.scale = np.sqrt(np.maximum(np.abs(information.diagonal()), least))
        self.information = information / self.scale / self.scale[:, None]
        self.slope = slope[entries] / self.scale
        self.lower = np.where(bounded, -x[entries] * self.scale, -np.inf)
        self.upper = np.where(bounded, x[self.pivots] * self.scale, np.inf)

    def first_order_gain(self) -> float:
        """The most that moving one entry would gain: zero exactly when the KKT conditions hold."""
        step = np.clip(self.slope, self.lower, self.upper)
        return float((self.slope * step - step**2 / 2).max(initial=0))

    def step(self, ridge: float) -> Array | None:
        """The damped Newton step within the bounds, or None if the damped model is not concave."""
        # Entries that are about to reach zero go there, so that their curvature cannot spoil the rest.
        fixed = (self.lower > -0.01) & (self.slope < self.lower * (1 + ridge))
        step = np.where(fixed, self.lower, 0.0)
        for _ in range(8):
            free = np.flatnonzero(~fixed)
            if not len(free):
                break
            rows = self.information[free]
            system = rows[:, free]
            system.flat[:: len(free) + 1] += ridge
            step[free] = 0
            _, solution, failed = lapack.dposv(system.T, self.slope[free] - rows @ step, overwrite_a=True)
            if failed:
                return None
            step[free] = solution
            outside = (step < self.lower) | (step > self.upper)
            step = np.clip(step, self.lower, self.upper)
            if not outside.any():
                break
            fixed |= outside
        return step

    def moved(self, step: Array) -> Array:
        change = step / self.scale
        x = self.x - np.bincount(self.pivots, change * self.paired, minlength=len(self.x))
        x[self.entries] += change
        return self.space.normalise(x)

    def escapes(self) -> list[Array]:
        """Points along the direction of most upward curvature."""
        direction = np.linalg.eigh(self.information)[1][:, 0]
        sizes = (1.0, -1.0, 0.1, -0.1, 0.01, -0.01)
        return [self.moved(np.clip(size * direction, self.lower, self.upper)) for size in sizes]


def maximize_on_simplices(objective: Objective, space: Simplices, start: Array, maxiter: int = 300) -> Optimum:
    """Projected Newton with damping. Bounds are reached exactly, and many can change in one step.

    Convergence means that the KKT conditions hold, that a full Newton step predicts no gain, and that no
    direction of upward curvature leads higher.
    """
    x = space.normalise(start)
    if not np.isfinite(objective.value(x)):
        if space.negligible > _LEAST_NEGLIGIBLE:
            # A move that only a very light unit makes has a tiny probability, which must not become zero.
            return maximize_on_simplices(objective, replace(space, negligible=_LEAST_NEGLIGIBLE), start, maxiter)
        return Optimum(x, -np.inf, False, 0, np.inf)
    ridge, residual, iteration = _LEAST_RIDGE, np.inf, 0
    for iteration in range(1, maxiter + 1):
        value, gradient, hessian = objective.derivatives(x)
        local = _LocalModel(space, x, gradient, dense(hessian))
        residual = local.first_order_gain()
        if residual < tolerance(value):
            step, ridge = _least_damped(local, _LEAST_RIDGE)
            residual = max(residual, float(local.slope @ step) / 2)
        else:
            step, ridge = _least_damped(local, ridge)
        better = None
        if residual >= tolerance(value):
            better, ridge = _climb(objective, local, value, step, ridge)
        elif ridge > _SADDLE_RIDGE:
            better = next((y for y in local.escapes() if objective.value(y) > value + tolerance(value)), None)
        if better is None:
            # Where no step rises at all, rounding decides, and the first-order conditions are the test.
            converged = local.first_order_gain() < 100 * tolerance(value)
            x, value = _last_step(objective, local, step, value)
            return Optimum(x, value, converged, iteration, residual)
        x = better
    return Optimum(x, objective.value(x), False, iteration, residual)


def _least_damped(local: _LocalModel, ridge: float) -> tuple[Array, float]:
    while ridge < 1e12:
        if (step := local.step(ridge)) is not None:
            return step, ridge
        ridge = max(ridge * 100, 1e-7) if ridge < 1e-5 else ridge * 5
    return np.zeros(len(local.slope)), ridge


def _climb(
    objective: Objective, local: _LocalModel, value: float, step: Array, ridge: float
) -> tuple[Array | None, float]:
    """A higher point, by shortening the step and then damping it, and the ridge for the next step."""
    while ridge < 1e8:
        slope = float(local.slope @ step)
        for length in (1.0, 0.5, 0.15) if slope > 0 else ():
            trial = local.moved(length * step)
            if objective.value(trial) > value + 1e-4 * length * slope:
                return trial, max(ridge / 10, _LEAST_RIDGE) if length == 1 else ridge
        step, ridge = _least_damped(local, max(ridge * 10, 1e-4))
    return None, ridge


def _last_step(objective: Objective, local: _LocalModel, step: Array, value: float) -> tuple[Array, float]:
    """Take the final small step, which doubles the correct digits, and land on bounds all but reached."""
    for last in (np.where(step - local.lower < 1e-6, local.lower, step), step):
        trial = local.moved(last)
        if (reached := objective.value(trial)) >= value - tolerance(value):
            return trial, reached
    return local.x, value
