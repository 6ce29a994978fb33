"""The log-likelihood of one block, from each equation's counts of outcomes at its design rows."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import Link
from memarkov.numerics.arrays import blocks
from memarkov.numerics.constrained import RADIUS

# From this many columns on, matrix products dominate the work, and they are faster on longer chunks.
_WIDE_DESIGN = 20
# With more rows than this, nearly every trial point is accepted, so its derivatives would come next anyway.
_EAGER_DERIVATIVES_ABOVE = 5_000
_FEW_ROWS = 2_000


@dataclass(frozen=True)
class EquationCounts:
    """One equation's data, and how its coefficients depend on the point at which a likelihood is evaluated.

    Attributes
    ----------
    design : array (columns, rows)
    counts : array (destinations, rows)
        Weighted counts, or booleans, as from `Observed.counts`.
    mapping : array (predictors * columns, variables)
        As in `Equation`, if the variables are the block's parameters. A solver substitutes its own.
    link : Link
    """

    design: Array
    counts: Array
    mapping: Array
    link: Link

    @property
    def n_rows(self) -> int:
        return self.design.shape[1]

    @property
    def n_predictors(self) -> int:
        return len(self.counts) - 1

    @property
    def mapping_by_predictor(self) -> Array:
        """The mapping as an array (predictors, columns, variables)."""
        return self.mapping.reshape(self.n_predictors, len(self.design), -1)

    def chunks(self) -> list[slice]:
        """Runs of rows that are short enough for their temporaries to stay in the processor's cache."""
        n_columns = len(self.design)
        n_pairs = self.n_predictors * (self.n_predictors + 1) // 2
        budget = 1 << 16 if n_columns < _WIDE_DESIGN else 1 << 18
        return list(blocks(self.n_rows, n_pairs + n_columns, budget))

    def predictors(self, point: Array, rows: slice = slice(None)) -> Array:
        """The linear predictors (..., predictors, rows) at a point or a stack of them (..., variables)."""
        coefficients = (point @ self.mapping.T).reshape(-1, len(self.design))
        eta = coefficients @ self.design[:, rows]
        return eta.reshape(*point.shape[:-1], self.n_predictors, eta.shape[-1])

    def spaced_design(self, at_most: int) -> Array:
        """The design at a few evenly spaced rows."""
        return self.design[:, :: self.n_rows // at_most + 1]

    def thinned(self, step: int) -> "EquationCounts":
        """One row in every `step`, with its counts scaled up to stand for the others."""
        design = np.ascontiguousarray(self.design[:, ::step])
        return replace(self, design=design, counts=self.counts[:, ::step] * float(step))

    def with_extremes(self, size: int) -> "EquationCounts":
        """The `size` rows of most leverage as they are, and as many evenly spaced ones that stand for the rest."""
        if self.n_rows <= 2 * size:
            return self
        inverse = np.linalg.pinv(self.design @ self.design.T, hermitian=True)
        leverage = (self.design * (inverse @ self.design)).sum(axis=0)
        is_extreme = leverage > np.partition(leverage, -size)[-size]
        others = np.flatnonzero(~is_extreme)
        spaced = others[:: len(others) // size]
        rows = np.append(np.flatnonzero(is_extreme), spaced)
        counts = self.counts[:, rows] * np.where(is_extreme[rows], 1, len(others) / len(spaced))
        return replace(self, design=self.design[:, rows], counts=counts)


class Derivatives(NamedTuple):
    """A log-likelihood, its gradient (variables,) and its Hessian (variables, variables)."""

    value: float
    gradient: Array
    hessian: Array


class BlockObjective:
    """The sum over equations, rows and destinations of counts * log(probability).

    It remembers its last derivatives, which are often asked for again.
    """

    # The longest step that a search may take in a whitened direction.
    radius = RADIUS

    def __init__(self, equations: list[EquationCounts]) -> None:
        self.equations = equations
        self.n_rows = sum(equation.n_rows for equation in equations)
        self._last: tuple[Array, Derivatives] | None = None

    def value(self, point: Array) -> float:
        if self.n_rows > _EAGER_DERIVATIVES_ABOVE:
            return self.derivatives(point).value
        return self.lone_value(point)

    def on_few_rows(self) -> Self:
        """An objective that loses about as much when a move that was never seen gets a chance, at far less cost.

        That chance rises first at the most unusual covariates, so those rows are all kept.
        """
        other = copy.copy(self)
        BlockObjective.__init__(other, [data.with_extremes(_FEW_ROWS) for data in self.equations])
        return other

    def lone_value(self, point: Array) -> float:
        """The value at a point whose derivatives will not be asked for."""
        return sum(float(data.link.values(data.predictors(point), data.counts)) for data in self.equations)

    def derivatives(self, point: Array) -> Derivatives:
        if self._last is not None:
            last_point, derivatives = self._last
            # A point that went to the coefficients and back differs by rounding alone.
            if np.abs(last_point - point).sum() <= 1e-14 * np.abs(point).sum():
                return derivatives
        derivatives = self._compute(point)
        self._last = (point.copy(), derivatives)
        return derivatives

    def _compute(self, point: Array) -> Derivatives:
        value = 0.0
        gradient = np.zeros(len(point))
        hessian = np.zeros((len(point), len(point)))
        for data in self.equations:
            # The rows are summed in the equation's coefficients, so that the mapping is applied only once.
            coefficients = (data.mapping @ point).reshape(-1, len(data.design))
            slopes = np.zeros(coefficients.shape)
            information = np.zeros((coefficients.size, coefficients.size))
            for rows in data.chunks():
                design = data.design[:, rows]
                counts = data.counts[:, rows].astype(float, copy=False)
                chunk_value, eta_slopes, eta_information = data.link.derivatives(coefficients @ design, counts)
                value += chunk_value
                slopes += eta_slopes @ design.T
                information += kron_gram(design, eta_information, data.n_predictors)
            gradient += slopes.ravel() @ data.mapping
            hessian -= data.mapping.T @ information @ data.mapping
        return Derivatives(value, gradient, hessian)


def outcome_gradients(link: Link, eta: Array, outcome: Array) -> Array:
    """The gradient (predictors, rows) of the log-probability of one `outcome` (rows,) at each row of `eta`."""
    destinations = np.arange(len(eta) + 1)
    one_move_each = (outcome == destinations[:, None]).astype(float)
    _, gradient, _ = link.derivatives(eta, one_move_each)
    return gradient
