"""Likelihoods in which a complete sequence's probability is a product of factors raised to counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.sequences import Patterns
from memarkov.likelihood.completions import share_out
from memarkov.numerics.arrays import Matrix, blocks, dense, gram, safe_log, scale_rows, weighted_sum
from memarkov.numerics.newton import Objective

# Derivatives at a probability of zero are taken here instead, where log-space formulas still give them.
FLOOR = 1e-13


def sum_logs(counts: Matrix, logs: Array) -> Array:
    """`counts @ logs`, in which minus infinity matters only where it is counted."""
    zero = logs == -np.inf
    if not zero.any():
        return counts @ logs
    return np.where(counts @ zero.astype(float) > 0, -np.inf, counts @ np.where(zero, 0, logs))


def log_products(counts: Matrix, factors: Array) -> Array:
    """`counts @ log(factors)`, in which a factor of zero matters only where it is counted."""
    return sum_logs(counts, safe_log(factors))


def floored(factors: Array) -> Array:
    return np.where(factors > 0, factors, FLOOR)


@dataclass(frozen=True)
class FactorDerivatives:
    """The factors, their Jacobian, and the function from weights to the weighted sum of their Hessians.

    A factor is its value times the constant `exp(log_scale)`, which keeps tiny factors in range and off the floor.
    """

    values: Array
    jacobian: Matrix
    curvature: Callable[[Array], Matrix] | None = None
    log_scale: Array | float = 0.0

    @property
    def floored_logs(self) -> Array:
        return np.log(floored(self.values)) + self.log_scale

    @cached_property
    def log_jacobian(self) -> Matrix:
        return scale_rows(self.jacobian, 1 / floored(self.values))

    def of_log_product(self, totals: Array) -> tuple[Array, Matrix]:
        """The gradient and Hessian of `totals @ log(values)`."""
        hessian = -gram(self.log_jacobian, totals)
        if self.curvature is not None:
            hessian = dense(hessian) + self.curvature(totals / floored(self.values))
        return totals @ self.log_jacobian, hessian


class ProductLikelihood:
    """A subclass gives the factors' logarithms, and the counts of each in every pattern or completion."""

    def log_factors(self, x: Array) -> Array:
        raise NotImplementedError

    def factor_derivatives(self, x: Array) -> FactorDerivatives:
        raise NotImplementedError

    @property
    def patterns(self) -> Patterns:
        """With `paths`, the counts are those of the completions, while the index is still by pattern."""
        raise NotImplementedError

    @property
    def paths(self) -> Matrix | None:
        """Patterns by completions, if a pattern's probability is a sum of products."""
        return None

    def totals(self, weights: Array | None) -> Array:
        """The weighted count of each factor, if there are no `paths`."""
        return self.patterns.weigh(weights) @ self.patterns.counts

    def expected_totals(self, x: Array, weights: Array | None) -> Array:
        """The weighted count of each factor, with each pattern shared out among its completions."""
        if self.paths is None:
            return self.totals(weights)
        shares = share_out(self.paths, sum_logs(self.patterns.counts, self.log_factors(x)))[1]
        return np.bincount(self.patterns.index, weights) @ shares @ self.patterns.counts

    def objective(self, weights: Array | None) -> Objective:
        if self.paths is None:
            return _Product(self, self.totals(weights))
        return _SumOfProducts(self, np.bincount(self.patterns.index, weights).astype(float))

    def pattern_logs(self, x: Array) -> Array:
        logs = sum_logs(self.patterns.counts, self.log_factors(x))
        return logs if self.paths is None else share_out(self.paths, logs)[0]

    def logpmf(self, x: Array) -> Array:
        return self.pattern_logs(x)[self.patterns.index]

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        local, counts = self.factor_derivatives(x), self.patterns.counts
        rows = counts @ local.log_jacobian
        if self.paths is not None:
            rows = share_out(self.paths, counts @ local.floored_logs)[1] @ rows
        return rows, self.patterns.index


@dataclass(frozen=True)
class _Product:
    likelihood: ProductLikelihood
    totals: Array

    def value(self, x: Array) -> float:
        return weighted_sum(self.totals, self.likelihood.log_factors(x))

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        local = self.likelihood.factor_derivatives(x)
        logs = safe_log(local.values) + local.log_scale
        return weighted_sum(self.totals, logs), *local.of_log_product(self.totals)


@dataclass(frozen=True)
class _SumOfProducts:
    likelihood: ProductLikelihood
    weights: Array

    def value(self, x: Array) -> float:
        return weighted_sum(self.weights, self.likelihood.pattern_logs(x))

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        """Louis's identity: the expected complete-data Hessian, plus the variance of the complete-data score."""
        local, counts = self.likelihood.factor_derivatives(x), self.likelihood.patterns.counts
        shares = share_out(self.likelihood.paths, counts @ local.floored_logs)[1]
        expected = self.weights @ shares
        gradient, hessian = local.of_log_product(expected @ counts)
        rows = counts @ local.log_jacobian
        if sparse.issparse(rows) and rows.nnz > rows.shape[0] * rows.shape[1] / 10:
            rows = rows.toarray()
        hessian = dense(hessian) + dense(gram(rows, expected))
        for block in blocks(len(self.weights), len(x), budget=1 << 22):
            hessian -= gram(dense(shares[block] @ rows), self.weights[block])
        return self.value(x), gradient, hessian
