"""Newton's method for a vector whose entries are probabilities in groups, or unrestricted.

The largest probability of each group is its pivot, which takes up the changes of the others. That leaves only simple
bounds on each entry, so a step can be clipped to them.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, assemble, dense, divide

# A ridge is added to the diagonal of the scaled information to damp a step. This one only keeps it invertible.
_LEAST_RIDGE = 1e-11
# A model that needs more ridge than this to be concave curves upward, and is not merely flat.
_SADDLE_RIDGE = 1e-5
# A smaller probability is taken to be zero.
_NEGLIGIBLE = 1e-12
# Below the probability of a move that only the lightest unit allowed makes.
_LEAST_NEGLIGIBLE = 1e-22
# A step is accepted if it gains this share of what its slope promises (Armijo's rule).
SUFFICIENT_GAIN = 1e-4
# The shares of a step that are tried before it is damped further, which costs a new factorisation.
_STEP_LENGTHS = (1.0, 0.5, 0.15)
# How often a step is solved again after entries have hit their bounds.
_CLIPPING_ROUNDS = 8


class Objective(Protocol):
    """A function to maximise, which is minus infinity outside its domain."""

    def value(self, x: Array) -> float: ...

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        """The value, the gradient (entries,) and the Hessian (entries, entries)."""


@dataclass(frozen=True)
class Optimum:
    """Where an optimiser ended.

    Attributes
    ----------
    x : array (entries,)
    value : float
    converged : bool
    iterations : int
    residual : float
        The gain that the optimiser's local model still predicts.
    details : dict
        Figures about the search, such as the number of starts.
    undetermined : mask (entries,) or None
        The coordinates that the data leave open.
    """

    x: Array
    value: float
    converged: bool = True
    iterations: int = 0
    residual: float = 0.0
    details: dict[str, float] = field(default_factory=dict)
    undetermined: Array | None = None


def tolerance(value: float) -> float:
    """The predicted gain below which a log-likelihood counts as maximised."""
    return 1e-9 + 1e-12 * abs(value)


@dataclass(frozen=True, eq=False)
class Simplices:
    """The space of vectors whose entries within a group are non-negative and sum to 1.

    Attributes
    ----------
    group : array (entries,)
        Each entry's group, from 0, or -1 for an unrestricted entry.
    negligible : float
        A smaller probability is taken to be zero.
    """

    group: Array
    negligible: float = _NEGLIGIBLE

    @cached_property
    def bounded(self) -> Array:
        """A mask of the entries that are probabilities."""
        return self.group >= 0

    def sums(self, x: Array) -> Array:
        """For each entry, the sum of its group."""
        bins = self.group + 1
        return np.bincount(bins, x)[bins]

    def normalise(self, x: Array) -> Array:
        """The nearby valid point: negligible probabilities become zero, and groups are rescaled."""
        x = np.where(self.bounded & (x < self.negligible), 0.0, x)
        return np.where(self.bounded, divide(x, self.sums(x)), x)

    def pivots(self, x: Array) -> Array:
        """For each entry, the index of the largest in its group; `len(x)` for an unrestricted one."""
        # Sorted by group and then by size, each group ends with its largest. No group is -2, so the last one ends too.
        order = np.lexsort((x, self.group))
        ends = np.flatnonzero(np.diff(self.group[order], append=-2))
        largest = order[ends]
        n_groups = self.group.max(initial=-1) + 1
        # The extra place at the end is the one that group -1 indexes.
        by_group = np.empty(n_groups + 1, dtype=np.int64)
        by_group[self.group[largest]] = largest
        by_group[-1] = len(x)
        return by_group[self.group]

    def directions(self, x: Array, moving: Array) -> Matrix:
        """A basis of the changes that keep every group's sum.

        Parameters
        ----------
        x : array (entries,)
        moving : mask (entries,)
            The entries that may change.

        Returns
        -------
        matrix (entries, directions)
            A column for each moving entry but the pivots, with 1 at the entry and -1 at its pivot, if it has one.
        """
        pivots = self.pivots(x)
        is_pivot = pivots == np.arange(len(x))
        entries = np.flatnonzero(moving & ~is_pivot)
        with_pivot = np.flatnonzero(self.bounded[entries])
        values = np.concatenate([np.ones(len(entries)), -np.ones(len(with_pivot))])
        rows = np.concatenate([entries, pivots[entries[with_pivot]]])
        columns = np.concatenate([np.arange(len(entries)), with_pivot])
        return assemble(values, rows, columns, (len(x), len(entries)))

    def follow(self, x: Array, step: Array) -> Array:
        """Move along `step` on the log-ratio scale, which keeps probabilities valid at any distance.

        A probability becomes proportional to x exp(step / x), which is x + step to first order.
        """
        grown = x * np.exp(np.clip(divide(step, x), -300, 300))
        totals = self.sums(np.where(self.bounded, grown, 0.0))
        return np.where(self.bounded, divide(grown, totals), x + step)


class _LocalModel:
    """The quadratic model at `x` in the entries that can move, scaled to unit curvature.

    A step s between `lower` and `upper` is predicted to gain `slope @ s - s @ information @ s / 2`. It changes
    `x[entries]` by `s / scale`, and their pivots by the opposite.
    """

    def __init__(self, space: Simplices, x: Array, gradient: Array, hessian: Array) -> None:
        self.space = space
        self.x = x
        pivots = space.pivots(x)
        # The appended zero stands for the pivot that an unrestricted entry does not have.
        slope = gradient - np.append(gradient, 0)[pivots]
        is_pivot = pivots == np.arange(len(x))
        stays_at_zero = space.bounded & (x == 0) & (slope <= 0)
        self.entries = np.flatnonzero(~(is_pivot | stays_at_zero))
        self.has_pivot = space.bounded[self.entries]
        # Entry 0 stands in where there is no pivot, and `has_pivot` zeroes whatever it contributes.
        self.pivots = np.where(self.has_pivot, pivots[self.entries], 0)
        slope = slope[self.entries]

        # This is -D' H D for the basis D of `Simplices.directions`, without a product of matrices.
        rows = hessian[self.entries] - hessian[self.pivots] * self.has_pivot[:, None]
        information = rows[:, self.pivots] * self.has_pivot - rows[:, self.entries]
        # A probability with slope but no curvature must still take a step of order 1.
        least_curvature = np.where(self.has_pivot, np.abs(slope), 0) + 1e-10
        self.scale = np.sqrt(np.maximum(np.abs(information.diagonal()), least_curvature))
        self.information = information / self.scale / self.scale[:, None]
        self.slope = slope / self.scale
        self.lower = np.where(self.has_pivot, -x[self.entries] * self.scale, -np.inf)
        self.upper = np.where(self.has_pivot, x[self.pivots] * self.scale, np.inf)

    def first_order_gain(self) -> float:
        """The most that moving one entry would gain: zero exactly when the KKT conditions hold."""
        step = np.clip(self.slope, self.lower, self.upper)
        gains = self.slope * step - step**2 / 2
        return float(gains.max(initial=0))

    def step(self, ridge: float) -> Array | None:
        """The damped Newton step within the bounds, or None if the damped model is not concave.

        It solves (information + ridge I) s = slope, fixes the entries that pass a bound there, and solves again.
        """
        # Entries that are about to reach zero go there, so that their curvature cannot spoil the rest.
        fixed = (self.lower > -0.01) & (self.slope < self.lower * (1 + ridge))
        step = np.where(fixed, self.lower, 0.0)
        for _ in range(_CLIPPING_ROUNDS):
            free = np.flatnonzero(~fixed)
            if not len(free):
                break
            rows = self.information[free]
            system = rows[:, free]
            diagonal = slice(None, None, len(free) + 1)
            system.flat[diagonal] += ridge
            step[free] = 0
            slope_after_fixed = self.slope[free] - rows @ step
            # Cholesky's method solves the system and tests it for concavity at once.
            _, solution, failed = lapack.dposv(system.T, slope_after_fixed, overwrite_a=True)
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
        """The valid point that a step leads to."""
        change = step / self.scale
        taken_from_pivots = np.bincount(self.pivots, change * self.has_pivot, minlength=len(self.x))
        x = self.x - taken_from_pivots
        x[self.entries] += change
        return self.space.normalise(x)


def maximize_on_simplices(objective: Objective, space: Simplices, start: Array, maxiter: int = 300) -> Optimum:
    """Maximise by projected Newton steps with damping. Bounds are reached exactly, and many can change in one step.

    Parameters
    ----------
    objective : Objective
        Its derivatives treat all entries as free: the sums are imposed here.
    space : Simplices
    start : array (entries,)
        It is normalised first. If the objective is not finite there, the search ends at once, unconverged.
    maxiter : int

    Returns
    -------
    Optimum
        Convergence means that the KKT conditions hold, that a full Newton step predicts no gain, and that no
        direction of upward curvature leads higher.
    """
    x = space.normalise(start)
    if not np.isfinite(objective.value(x)):
        if space.negligible > _LEAST_NEGLIGIBLE:
            # A move that only a very light unit makes has a tiny probability, which must not become zero.
            return maximize_on_simplices(objective, replace(space, negligible=_LEAST_NEGLIGIBLE), start, maxiter)
        return Optimum(x, -np.inf, converged=False, iterations=0, residual=np.inf)

    ridge = _LEAST_RIDGE
    residual = np.inf
    iteration = 0
    for iteration in range(1, maxiter + 1):
        value, gradient, hessian = objective.derivatives(x)
        local = _LocalModel(space, x, gradient, dense(hessian))
        residual = local.first_order_gain()
        if residual < tolerance(value):
            # No entry gains alone, but several may gain together. Leftover damping would hide that.
            step, ridge = _least_damped(local, _LEAST_RIDGE)
            residual = max(residual, float(local.slope @ step) / 2)
        else:
            step, ridge = _least_damped(local, ridge)

        better = None
        if residual >= tolerance(value):
            better, ridge = _climb(objective, local, value, step, ridge)
        elif ridge > _SADDLE_RIDGE:
            better = _escape_saddle(objective, local, value)
        if better is None:
            # Where no step rises at all, rounding decides, and the first-order conditions are the test.
            converged = local.first_order_gain() < 100 * tolerance(value)
            x, value = _last_step(objective, local, step, value)
            return Optimum(x, value, converged, iteration, residual)
        x = better
    return Optimum(x, objective.value(x), converged=False, iterations=iteration, residual=residual)


def _least_damped(local: _LocalModel, ridge: float) -> tuple[Array, float]:
    """The step at the first ridge from `ridge` upward that makes the model concave, and that ridge."""
    while ridge < 1e12:
        step = local.step(ridge)
        if step is not None:
            return step, ridge
        # Ridges too small to shorten the step are passed quickly.
        if ridge < _SADDLE_RIDGE:
            ridge = max(ridge * 100, 1e-7)
        else:
            ridge *= 5
    return np.zeros(len(local.slope)), ridge


def _climb(
    objective: Objective, local: _LocalModel, value: float, step: Array, ridge: float
) -> tuple[Array | None, float]:
    """A higher point, by shortening the step and then damping it, and the ridge for the next step."""
    while ridge < 1e8:
        slope = float(local.slope @ step)
        # Clipping to the bounds can turn a step downhill. Only more damping cures that.
        if slope > 0:
            for length in _STEP_LENGTHS:
                trial = local.moved(length * step)
                if objective.value(trial) > value + SUFFICIENT_GAIN * length * slope:
                    if length == 1:
                        ridge = max(ridge / 10, _LEAST_RIDGE)
                    return trial, ridge
        step, ridge = _least_damped(local, max(ridge * 10, 1e-4))
    return None, ridge


def _escape_saddle(objective: Objective, local: _LocalModel, value: float) -> Array | None:
    """A higher point along the direction of most upward curvature, if there is one."""
    _, vectors = np.linalg.eigh(local.information)
    direction = vectors[:, 0]
    for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
        trial = local.moved(np.clip(length * direction, local.lower, local.upper))
        if objective.value(trial) > value + tolerance(value):
            return trial
    return None


def _last_step(objective: Objective, local: _LocalModel, step: Array, value: float) -> tuple[Array, float]:
    """Take the final small step, which doubles the correct digits, and land on bounds all but reached."""
    onto_bounds = np.where(step - local.lower < 1e-6, local.lower, step)
    for last in (onto_bounds, step):
        trial = local.moved(last)
        reached = objective.value(trial)
        if reached >= value - tolerance(value):
            return trial, reached
    return local.x, value
