"""One part of an additive fit as a constrained problem: no cell of the full length may be negative."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.models.additive.likelihood import PartLikelihood
from memarkov.models.additive.parts import Part
from memarkov.models.additive.ratios import COVS, MEANS, N_MEANS, Orders, Ratios, is_inside
from memarkov.numerics.arrays import weighted_sum
from memarkov.numerics.constrained import active_set
from memarkov.numerics.covariance import Covariance, significant, under_constraints

# A mean has run to 0 or 1 if its distance from there, times the number of units, is less than this.
_NO_MOVES = 1e-3
# How far from a binding constraint, in the scaled variables, a search along the barrier may end.
_BARRIER_SHORTFALL = 1e-5


@dataclass(frozen=True)
class PartData:
    """A part with its data, and two means to start from.

    Attributes
    ----------
    part : Part
    likelihood : PartLikelihood
    weights : array (patterns,)
    means : array (origins,)
        A mean of 0 or 1 is held there, with zero for every Cov that involves it. The others are *open*.
    free : mask (origins,)
        The means that the declared structure does not fix.
    """

    part: Part
    likelihood: PartLikelihood
    weights: Array
    means: Array
    free: Array

    @cached_property
    def full_cells(self) -> Ratios:
        """The cells that must not be negative."""
        return self.part.full_cells(self.means).ratios

    @cached_property
    def open_means(self) -> Array:
        """The mask of the means that are not held."""
        return is_inside(self.means)

    @property
    def usable_terms(self) -> Array:
        """The mask of the part's terms that involve no mean that is held."""
        return self.part.orders.within(self.open_means)

    def opened(self) -> "PartData":
        """The same, with no free mean held at 0 or 1."""
        return self._moved_inward(self.free & ~self.open_means)

    def off_the_poles(self) -> "PartData":
        """The same, with no open mean all but at 0 or 1, where the chain's scores are no guide to scale."""
        is_at_pole = self.is_negligible(np.minimum(self.means, 1 - self.means))
        return self._moved_inward(self.open_means & is_at_pole)

    def _moved_inward(self, origins: Array) -> "PartData":
        return replace(self, means=np.where(origins, self.means.clip(0.1, 0.9), self.means))

    def is_negligible(self, chances: Array) -> Array:
        """Whether moves with these probabilities are far too rare to be estimates from so many units."""
        return chances * max(self.weights.sum(), 1) < _NO_MOVES


class Lagrangian(NamedTuple):
    """The Lagrangian's derivatives at an optimum, in the scaled variables, and what holds that optimum in place.

    Attributes
    ----------
    gradient : array (variables,)
    hessian : array (variables, variables)
    cells : int array
        Which of the full cells bind.
    normals : array (constraints, variables)
        Of those cells, and of any bound of 0 or 1 that an open mean has run to.
    """

    gradient: Array
    hessian: Array
    cells: Array
    normals: Array


class Problem:
    """The objective and the constraints for `maximize_constrained`. The slack of a full cell is its ratio.

    The Cov differ by orders of magnitude, so the optimiser works in `scaled = (moments - origin)[moving] * spread`.

    Parameters
    ----------
    data : PartData
    orders : Orders
    origin : array (moments,)
    moving : int array (variables,)
        The positions of the moments that can change.
    spread : array (variables,)
    """

    def __init__(self, data: PartData, orders: Orders, origin: Array, moving: Array, spread: Array) -> None:
        self.data = data
        self.orders = orders
        self.origin = origin
        self.moving = moving
        self.spread = spread
        self.is_mean = moving < N_MEANS
        # The derivative of the moments in the scaled variables.
        self._transform = np.eye(len(origin))[:, moving] / spread

    @classmethod
    def of(cls, data: PartData) -> "Problem":
        """The problem with all the part's terms, scaled so that each score has a mean square of 1 under the chain."""
        orders = data.part.orders
        origin = orders.chain_moments(data.means)
        moving = np.flatnonzero(np.append(data.open_means, data.usable_terms))
        scores = data.likelihood.derivatives(origin, orders, data.weights).scores[moving]
        spread = np.sqrt(scores**2 @ data.weights / max(data.weights.sum(), 1e-300))
        if not spread.all():
            # A moment on which no observed cell depends takes its scale from the constraints.
            steepest = np.abs(data.full_cells.slopes(origin, orders)[moving]).max(axis=1)
            spread = np.where(spread > 0, spread, steepest + 1)
        return cls(data, orders, origin, moving, spread)

    def with_terms(self, kept: list[int]) -> "Problem":
        """The problem with only the terms at these positions, which ascend."""
        positions = moment_positions(kept)
        stays = np.isin(self.moving, positions)
        moving = np.searchsorted(positions, self.moving[stays])
        return Problem(self.data, self.orders.take(kept), self.origin[positions], moving, self.spread[stays])

    def with_means_at(self, means: Array) -> "Problem":
        """The problem in the Cov alone, which is concave and has linear constraints."""
        is_cov = ~self.is_mean
        origin = self.orders.chain_moments(means)
        return Problem(self.data, self.orders, origin, self.moving[is_cov], self.spread[is_cov])

    def with_data(self, data: PartData) -> "Problem":
        """The problem for other observations, in the same variables."""
        return Problem(data, self.orders, self.origin, self.moving, self.spread)

    def to_moments(self, scaled: Array) -> Array:
        """The moments that the scaled variables stand for."""
        return self.origin + self._transform @ scaled

    def to_scaled(self, moments: Array) -> Array:
        """The scaled variables of some moments."""
        return (moments - self.origin)[self.moving] * self.spread

    # The objective.

    def value(self, scaled: Array) -> float:
        """The log-likelihood."""
        moments = self.to_moments(scaled)
        stay_in_0, stay_in_1 = moments[MEANS].tolist()
        if not (0 <= stay_in_0 <= 1 and 0 <= stay_in_1 <= 1):
            return -np.inf
        return weighted_sum(self.data.weights, self.data.likelihood.logs(moments, self.orders))

    def derivatives(self, scaled: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient and its Hessian."""
        weights = self.data.weights
        value, scores, hessian = self.data.likelihood.derivatives(self.to_moments(scaled), self.orders, weights)
        return value, scores @ weights @ self._transform, self._scaled_hessian(hessian)

    def _scaled_hessian(self, hessian: Array) -> Array:
        return self._transform.T @ hessian @ self._transform

    # The constraints.

    def slack(self, scaled: Array) -> Array:
        """The ratio of each full cell."""
        return self.data.full_cells.values(self.to_moments(scaled), self.orders)

    def _ratio_slopes(self, moments: Array) -> Array:
        """The gradient of each full cell's ratio, (moments, cells), by the quotient rule."""
        cells = self.data.full_cells
        slopes = cells.slopes(moments, self.orders)
        ratios = 1 + moments[COVS] @ slopes[COVS]
        slopes[MEANS] -= cells.chain_slopes(moments) * ratios
        return slopes

    def normals(self, scaled: Array) -> Array:
        """The gradient of each slack, (cells, variables)."""
        return self._ratio_slopes(self.to_moments(scaled)).T @ self._transform

    def curvature(self, scaled: Array, rows: Array, multipliers: Array) -> Array:
        """The weighted Hessians of some slacks. It is exact where they are zero, as they are when they bind."""
        moments = self.to_moments(scaled)
        cells = self.data.full_cells
        hessian = cells.curvature(moments, self.orders, multipliers, rows)
        cross = (cells.chain_slopes(moments)[:, rows] * multipliers) @ self._ratio_slopes(moments)[:, rows].T
        hessian[MEANS] -= cross
        hessian[:, MEANS] -= cross.T
        return self._scaled_hessian(hessian)

    def interior(self, scaled: Array) -> Array:
        """The plain chain with the same means, where every ratio is 1."""
        return np.where(self.is_mean, scaled, 0.0)

    # At an optimum.

    def lagrangian(self, moments: Array, movable: Array | slice = slice(None)) -> Lagrangian:
        """The Lagrangian at an optimum over the variables in `movable`.

        Its constraints are the cells' probabilities, since a ratio has a pole where a mean reaches 0 or 1.
        """
        cells = self.data.full_cells
        _, gradient, hessian = self.derivatives(self.to_scaled(moments))
        slack, normals = self._all_constraints(moments)
        rows, multipliers = active_set(slack, normals[:, movable], gradient[movable])

        is_cell = rows < len(cells)
        curvature = cells.curvature(moments, self.orders, multipliers[is_cell], rows[is_cell])
        return Lagrangian(
            gradient=gradient + multipliers @ normals[rows],
            hessian=hessian + self._scaled_hessian(curvature),
            cells=rows[is_cell],
            normals=normals[rows],
        )

    def _all_constraints(self, moments: Array) -> tuple[Array, Array]:
        """The slacks and normals of the full cells' probabilities, then of the means' bounds at 0, then at 1."""
        cells = self.data.full_cells
        slack = cells.values(moments, self.orders)
        normals = cells.slopes(moments, self.orders).T @ self._transform
        to_bounds = np.append(moments[MEANS], 1 - moments[MEANS])
        is_reached = self.data.is_negligible(to_bounds) & np.tile(self.data.open_means, 2)
        if is_reached.any():
            # Such an optimum comes from the barrier, which stops just short of every constraint. That also tilts
            # the normals, and two opposite ones could then bear any force between them.
            sizes = np.linalg.norm(normals, axis=1)
            to_bounds[is_reached] = 0
            slack[slack < _BARRIER_SHORTFALL * sizes] = 0
            normals = significant(normals, sizes)
        mean_normals = self._transform[MEANS]
        return np.append(slack, to_bounds), np.vstack([normals, mean_normals, -mean_normals])

    def covariance(self, moments: Array, jacobian: Array) -> Covariance:
        """The covariance of `jacobian @ moments`, given the constraints that bind."""
        lagrangian = self.lagrangian(moments)
        known_flat = np.zeros((len(self.moving), 0))
        return under_constraints(jacobian @ self._transform, -lagrangian.hessian, lagrangian.normals, known_flat)


def moment_positions(terms: list[int]) -> Array:
    """The positions among the moments of the means and of some terms."""
    return np.array([*range(N_MEANS), *(N_MEANS + term for term in terms)])
