"""One part of an additive fit as a constrained problem: no cell of the full length may be negative."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from memarkov.models.additive.likelihood import Part, Ratios
from memarkov.numerics.arrays import Array, weighted_sum
from memarkov.numerics.constrained import active_set, maximize_constrained, restore
from memarkov.numerics.covariance import Covariance, under_constraints
from memarkov.numerics.newton import Optimum


@dataclass(frozen=True)
class PartData:
    """A part with its weights, the plain chain's two means, and the cells that those leave possible.

    A mean of 0 or 1 is held there. Its moves then never vary, so every Cov that involves them is zero.
    """

    part: Part
    weights: Array
    means: Array
    limits: Ratios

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

    def climb(self, u: Array, maxiter: int = 200) -> Optimum:
        """The local maximum from `u`, which is first made feasible."""
        v = restore(self, self.v(u))
        if not len(v):
            return Optimum(self.origin, self.value(v))
        if self.slack(v).min() < 1e-6:
            v = 0.95 * v + 0.05 * self.interior(v)
        optimum = maximize_constrained(self, self, v, maxiter)
        return replace(optimum, x=self.u(optimum.x))

    def maximize(self, maxiter: int = 200) -> Optimum:
        """The best of several starts. Given the two means the problem is concave, so only they are varied."""
        best = self.climb(self.origin, maxiter)
        if (self.moving >= 2).any():
            means = self.data.means
            # The chain weighs units by their time in a state, and the additive means weigh them equally.
            for shift in np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]):
                start = self.origin.copy()
                start[:2] = means / (means + (1 - means) * np.exp(-shift * np.where(shift < 0, 1.2, 0.6)))
                best = max(
                    best,
                    self.climb(start, maxiter),
                    key=lambda o: o.value + 1e-6 * o.converged - 1e-7 * (o is not best),
                )
        return best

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
