"""Probabilities that are products of factors raised to counts, or sums of such products."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.completions import share_out
from memarkov.likelihood.component import ALL_ROWS, Component, Derivatives, dense_if_full
from memarkov.numerics.arrays import Matrix, Sparse, diagonal, gram, safe_log, scale_rows


def sum_logs(counts: Matrix, logs: Array) -> Array:
    """`counts @ logs`, in which minus infinity matters only where it is counted."""
    is_impossible = logs == -np.inf
    if not is_impossible.any():
        return counts @ logs
    counts_one = counts @ is_impossible.astype(float) > 0
    return np.where(counts_one, -np.inf, counts @ np.where(is_impossible, 0, logs))


def inverse(values: Array) -> Array:
    """1 / values, and 0 for a value of 0."""
    return 1 / np.where(values == 0, np.inf, values)


def _some(matrix: Matrix, rows: slice) -> Matrix:
    """Some rows. Slicing a sparse matrix copies it, so all of them are passed as they are."""
    is_whole = rows.indices(matrix.shape[0]) == (0, matrix.shape[0], 1)
    return matrix if is_whole else matrix[rows]


class FactorDerivatives(Derivatives):
    """The derivatives of factors that are given as plain values, not as logarithms.

    Parameters
    ----------
    values : array (factors,)
    jacobian : matrix (factors, parameters)
    second : callable, optional
        From a weight for each factor to the weighted sum of the values' Hessians. None means that they are linear.
    """

    def __init__(self, values: Array, jacobian: Matrix, second: Callable[[Array], Array] | None = None) -> None:
        self.size = jacobian.shape[1]
        self._inverse = inverse(values)
        self._scores = scale_rows(jacobian, self._inverse)
        self._second = second

    def scores(self, rows: slice = ALL_ROWS) -> Matrix:
        return _some(self._scores, rows)

    def curvature(self, weights: Array) -> Matrix:
        if self._second is None:
            return diagonal(np.zeros(self.size))
        return self._second(weights * self._inverse)

    def spread(self, weights: Array) -> Matrix:
        # This keeps a sparse result sparse, and takes the negative counts of factors in a denominator.
        return gram(self._scores, weights)


class Entries(Component):
    """Each parameter is itself one factor."""

    def logs(self, theta: Array) -> Array:
        return safe_log(theta)

    def derivatives(self, theta: Array) -> Derivatives:
        return FactorDerivatives(theta, diagonal(np.ones(len(theta))))


class Products(Component):
    """Rows whose log-probability is `counts @` the logs of some factors.

    Parameters
    ----------
    counts : matrix (rows, factors)
    factors : Component
    """

    def __init__(self, counts: Matrix, factors: Component) -> None:
        self.counts = counts
        self.factors = factors

    def logs(self, theta: Array) -> Array:
        return sum_logs(self.counts, self.factors.logs(theta))

    def derivatives(self, theta: Array) -> Derivatives:
        return _ProductDerivatives(self.counts, self.factors.derivatives(theta))


class _ProductDerivatives(Derivatives):
    def __init__(self, counts: Matrix, factors: Derivatives) -> None:
        self.size = factors.size
        self._counts = counts
        self._factors = factors

    def scores(self, rows: slice = ALL_ROWS) -> Matrix:
        return _some(self._counts, rows) @ self._factors.scores()

    def gradient(self, weights: Array) -> Array:
        return self._factors.gradient(weights @ self._counts)

    def hessian(self, weights: Array) -> Matrix:
        return self._factors.hessian(weights @ self._counts)


class Completed(Component):
    """Rows with gaps, whose probability is `paths @` the probabilities of complete cells.

    This is how models that are not Markov sum over unseen states.

    Parameters
    ----------
    paths : sparse matrix (rows, cells)
        The number of ways to fill a row's gaps that lead to each cell.
    cells : Component
    """

    def __init__(self, paths: Sparse, cells: Component) -> None:
        self.paths = paths
        self.cells = cells

    def logs(self, theta: Array) -> Array:
        return share_out(self.paths, self.cells.logs(theta))[0]

    def posterior(self, theta: Array) -> Sparse:
        """The probability of each cell given each row, (rows, cells)."""
        return share_out(self.paths, self.cells.logs(theta))[1]

    def derivatives(self, theta: Array) -> Derivatives:
        return _CompletedDerivatives(self.posterior(theta), self.cells.derivatives(theta))


class _CompletedDerivatives(Derivatives):
    def __init__(self, posterior: Sparse, cells: Derivatives) -> None:
        self.size = cells.size
        self._posterior = posterior
        self._cells = cells

    @cached_property
    def _cell_scores(self) -> Matrix:
        return dense_if_full(self._cells.scores())

    def scores(self, rows: slice = ALL_ROWS) -> Matrix:
        return _some(self._posterior, rows) @ self._cell_scores

    def gradient(self, weights: Array) -> Array:
        return self._cells.gradient(weights @ self._posterior)

    def curvature(self, weights: Array) -> Matrix:
        return self._cells.curvature(weights @ self._posterior)
