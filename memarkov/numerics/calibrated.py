"""A few rows with weights that stand in for many in a sum."""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import divide

# The ridge, beside a mean square of 1 in each product. It keeps the weights from chasing what the sample hardly shows.
_RIDGE = 1e-3
# An axis that holds less than this share of the largest is too faint in the sample to be matched without wild weights.
_LEAST_AXIS = 1e-4
# The calibration has at most this share of constraints for each row of the sample.
_MOST_CONSTRAINTS = 0.4


def calibrated_sample(weights: Array, left: Array, right: Array, size: int) -> tuple[Array, Array]:
    """A sample that reproduces the weighted sum of every product of a column of `left` with a column of `right`.

    A row's chance grows with its share of those sums, so that large and unusual rows are sure to be taken. The inverse
    chances are then changed as little as possible to meet the sums, as in a survey's regression estimator. The same
    input always gives the same sample.

    Parameters
    ----------
    weights : array (rows,)
    left, right : arrays (rows, any)
    size : int

    Returns
    -------
    chosen : int array (about `size`,)
    weights : array (about `size`,)
    """
    importance = np.abs(weights) * _prominence(weights, left) * _prominence(weights, right)
    candidates = np.flatnonzero(importance > 0)
    if len(candidates) <= size:
        return candidates, weights[candidates]
    chances = _chances(importance, size)
    # A systematic sample in order of importance takes its due from every level of it.
    order = candidates[np.argsort(importance[candidates], kind="stable")]
    passed = np.floor(np.cumsum(chances[order]) + 0.5)
    chosen = np.sort(order[np.diff(passed, prepend=0) > 0])
    expanded = weights[chosen] / chances[chosen]

    n_kept = max(int(_MOST_CONSTRAINTS * size) // left.shape[1], 1)
    right = right @ _main_axes(right[chosen], np.abs(expanded))[:, :n_kept]
    products = (left[chosen, :, None] * right[chosen, None, :]).reshape(len(chosen), -1)
    shortfall = ((left.T * weights) @ right).ravel() - expanded @ products
    # A row that was sure to be taken stands only for itself, and keeps its weight.
    freedom = np.abs(expanded) * np.sqrt(1 - chances[chosen])
    scaled = products * freedom[:, None]
    norms = np.linalg.norm(scaled, axis=0)
    scaled = divide(scaled, norms)
    multipliers = np.linalg.solve(scaled.T @ scaled + _RIDGE * np.eye(len(norms)), divide(shortfall, norms))
    return chosen, expanded + freedom * (scaled @ multipliers)


def _prominence(weights: Array, columns: Array) -> Array:
    """The length (rows,) of each row, where each column is in units of its root mean square."""
    squares = columns**2
    return np.sqrt(squares @ divide(np.ones(columns.shape[1]), np.abs(weights) @ squares))


def _chances(importance: Array, size: int) -> Array:
    """Chances that sum to `size`, in proportion to the importance but for those that would exceed 1."""
    largest = np.sort(importance)[::-1]
    rest = np.cumsum(largest[::-1])[::-1][:size]
    scales = (size - np.arange(size)) / rest
    n_sure = np.argmax(scales * largest[:size] <= 1)
    return np.minimum(importance * scales[n_sure], 1)


def _main_axes(columns: Array, weights: Array) -> Array:
    """The combinations (columns, axes) of the columns that are not redundant, the one that holds most first."""
    scales = divide(np.ones(columns.shape[1]), np.sqrt(weights @ columns**2))
    scaled = columns * scales
    values, vectors = np.linalg.eigh((scaled.T * weights) @ scaled)
    return (scales[:, None] * vectors[:, values > _LEAST_AXIS * values[-1]])[:, ::-1]
