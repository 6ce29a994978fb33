"""One part of an additive fit as a constrained problem: no cell of the full length may be negative."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.models.additive.likelihood import Part, Ratios
from memarkov.numerics.arrays import weighted_sum
from memarkov.numerics.constrained import active_set, maximize_constrained, restore
from memarkov.numerics.covariance import Covariance, under_constraints
from memarkov.numerics.newton import Optimum


@dataclass(frozen=True)
class PartData:
    """A part with its weights, two means to start from, and the limit cells that any two means leave possible.

    A mean of 0 or 1 is held there, with zero for every Cov that involves it. `free` marks the means that the
    declared structure does not fix.
    """

    part: Part
    weights: Array
    means: Array
    free: Array
    limits_for: Callable[[Array], Ratios]

    @cached_property
    def limits(self) -> Ratios:
        return self.limits_for(self.means)

    def opened(self) -> "PartData":
        """The same, with no free mean held at 0 or 1."""
        return replace(self, means=np.where(self.free & ~self.open_means, self.means.clip(0.1, 0.9), self.means))

    @property
    def open_means(self) -> Array:
        return (self.means > 0) & (self.means < 1)

    def usable(self, terms: Array) -> Array:
        return ((terms == 0) | self.open_means[:, None]).all(axis=0)


class Problem:
    """The objective and constraints in v, where u = origin + transform @ v puts the Cov on a common scale."""

    def __init__(self, data: PartData, terms: Array) -> None:
        self.data, self.terms = data, terms
        self.origin = np.append(data.means, np.zeros(terms.shape[1]))
        self.moving = np.flatnonzero(np.append(data.open_means, data.usable(terms)))
        slopes = data.part.derivatives(self.origin, terms, data.weights)[1][self.moving]
        spread = np.sqrt(slopes**2 @ data.weights / max(data.weights.sum(), 1e-300))
        if not spread.all():
            spread = np.where(
                spread > 0, spread, np.abs(data.limits.slopes(self.origin, terms)[self.moving]).max(axis=1) + 1
            )
        self.transform = np.eye(len(self.origin))[:, self.moving] / spread
        self._spread = spread

    def restricted(self, kept: list[int]) -> "Problem":
        """The problem with only some of the terms, all of which are usable."""
        other, entries = copy.copy(self), np.array([0, 1, *(2 + i for i in kept)])
        columns = np.flatnonzero(np.isin(self.moving, entries))
        other.terms, other.origin, other._spread = (self.terms[:, kept], self.origin[entries], self._spread[columns])
        other.moving, other.transform = (
            np.searchsorted(entries, self.moving[columns]),
            self.transform[entries][:, columns],
        )
        return other

    def u(self, v: Array) -> Array:
        return self.origin + self.transform @ v

    def v(self, u: Array) -> Array:
        return (u - self.origin)[self.moving] * self._spread

    def value(self, v: Array) -> float:
        u = self.u(v)
        if not (0 <= u[0] <= 1 and 0 <= u[1] <= 1):
            return -np.inf
        return weighted_sum(self.data.weights, self.data.part.logs(u, self.terms))

    def derivatives(self, v: Array) -> tuple[float, Array, Array]:
        value, scores, hessian = self.data.part.derivatives(self.u(v), self.terms, self.data.weights)
        return value, scores @ self.data.weights @ self.transform, self.transform.T @ hessian @ self.transform

    def slack(self, v: Array) -> Array:
        return self.data.limits.values(self.u(v), self.terms)

    def _ratio_slopes(self, u: Array) -> tuple[Array, Array]:
        """The gradient of each limit cell's ratio, and that of its log-probability under the chain."""
        slopes, (a, b) = self.data.limits.slopes(u, self.terms), self.data.limits.coefficients(u)
        chain = np.array([a[1], b[1]])
        slopes[:2] -= chain * (1 + u[2:] @ slopes[2:])
        return slopes, chain

    def normals(self, v: Array) -> Array:
        return self._ratio_slopes(self.u(v))[0].T @ self.transform

    def curvature(self, v: Array, rows: Array, multipliers: Array) -> Array:
        """Exact where the ratios of `rows` are zero, as they are when these constraints bind."""
        u = self.u(v)
        slopes, chain = self._ratio_slopes(u)
        hessian, cross = (
            self.data.limits.curvature(u, self.terms, multipliers, rows),
            (chain[:, rows] * multipliers) @ slopes[:, rows].T,
        )
        hessian[:2] -= cross
        hessian[:, :2] -= cross.T
        return self.transform.T @ hessian @ self.transform

    def interior(self, v: Array) -> Array:
        return np.where(self.moving < 2, v, 0.0)

    def given_means(self, means: Array) -> Optimum:
        """The best Cov, roughly, with the means held fixed."""
        other, kept = copy.copy(self), self.moving >= 2
        other.origin = np.append(means, self.origin[2:])
        other.moving, other.transform, other._spread = self.moving[kept], self.transform[:, kept], self._spread[kept]
        optimum = maximize_constrained(other, other, np.zeros(kept.sum()), 8)
        return replace(optimum, x=other.u(optimum.x))

    def climb(self, u: Array, maxiter: int = 200, inset: float = 0.05) -> Optimum:
        """The local maximum from `u`, which is first moved inside the constraints by the share `inset`."""
        start = restore(self, self.v(np.append(np.where(self.data.open_means, u[:2].clip(1e-3, 1 - 1e-3), 0), u[2:])))
        if not len(start):
            return Optimum(self.origin, self.value(start))
        if self.slack(start).min() < 1e-6:
            start = (1 - inset) * start + inset * self.interior(start)
        # The more cells there are, the more steps it takes to find those that bind.
        patience = 40 + len(self.data.limits.counts) // 50
        optimum = maximize_constrained(self, self, start, min(maxiter, patience))
        means = self.u(optimum.x)[:2][self.data.open_means]
        if (not optimum.converged and maxiter > 40) or np.minimum(means, 1 - means).min(initial=1) < 1e-6:
            optimum = max(
                self._along_barrier(start, maxiter),
                replace(optimum, converged=False),
                key=lambda o: o.value + 1e-4 * o.converged,
            )
        return replace(optimum, x=self.u(optimum.x))

    def _along_barrier(self, v: Array, maxiter: int) -> Optimum:
        """Slower, but it copes where the constraints degenerate, as when a mean runs to 0 or 1.

        Every limit cell gets a small pseudo-count, which then shrinks. The loss is at most their sum.
        """
        size, total, steps = len(self.data.limits.counts), self.data.weights.sum(), 0
        barrier = copy.copy(self)
        barrier.data = replace(self.data, part=Part(np.zeros(0), self.data.limits, None))
        for mass in np.geomspace(0.01 * total, 1e-7 + 1e-11 * total, 8):
            barrier.data = replace(barrier.data, weights=np.full(size, mass / size))
            optimum = maximize_constrained(_Sum(self, barrier), None, v, maxiter)
            v, steps = optimum.x, steps + optimum.iterations
        return Optimum(v, self.value(v), optimum.converged, steps, optimum.residual + mass)

    def lagrangian(self, u: Array, movable: Array | slice = slice(None)) -> tuple[Array, Array, Array, Array]:
        """Its gradient and Hessian in v, and the rows and normals of the constraints that bind `movable`."""
        v = self.v(u)
        _, gradient, hessian = self.derivatives(v)
        normals = self.normals(v)
        rows, multipliers = active_set(self.slack(v), normals[:, movable], gradient[movable])
        return (
            gradient + multipliers @ normals[rows],
            hessian + self.curvature(v, rows, multipliers),
            rows,
            normals[rows],
        )

    def covariance(self, u: Array, spread: Array) -> Covariance:
        """The covariance of `spread @ u`."""
        _, hessian, _, normals = self.lagrangian(u)
        return under_constraints(spread @ self.transform, -hessian, normals, np.zeros((len(hessian), 0)))


@dataclass(frozen=True)
class _Sum:
    one: Problem
    other: Problem

    def value(self, v: Array) -> float:
        return self.one.value(v) + self.other.value(v)

    def derivatives(self, v: Array) -> tuple[float, Array, Array]:
        one, other = self.one.derivatives(v), self.other.derivatives(v)
        return one[0] + other[0], one[1] + other[1], one[2] + other[2]
