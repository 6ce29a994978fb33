"""From derivatives in linear predictors to derivatives in their coefficients."""

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.links import pairs


def kron_gram(design: Array, information: Array, m: int) -> Array:
    """The sum over rows of (the row's m x m information) kron (the outer product of its covariates).

    Parameters
    ----------
    design : array (columns, rows)
    information : array (m (m + 1) / 2, rows)
        The upper triangle of each row's matrix, in the order of `pairs(m)`.
    m : int
        The number of predictors.

    Returns
    -------
    array (m * columns, m * columns)
        By predictor, and within that by column.
    """
    k, _ = pairs(m)
    width, n_rows = design.shape
    # Of the three factors, first multiply the two that give the smaller array.
    if 2 * len(k) < width:
        weighted = information[:, None] * design
        sums = weighted.reshape(len(k) * width, n_rows) @ design.T
    else:
        a, b = pairs(width)
        products = np.empty((len(a), n_rows))
        for column, start in enumerate(np.flatnonzero(a == b)):
            np.multiply(design[column], design[column:], out=products[start : start + width - column])
        upper = information @ products.T
        sums = np.empty((len(k), width, width))
        sums[:, a, b] = upper
        sums[:, b, a] = upper
    return from_pairs(sums.reshape(-1, width, width), m)


def from_pairs(by_pair: Array, m: int) -> Array:
    """The matrix (m * columns, m * columns) that has a symmetric block (columns, columns) for each of `pairs(m)`."""
    k, j = pairs(m)
    width = by_pair.shape[-1]
    whole = np.empty((m, width, m, width))
    whole[k, :, j] = by_pair
    whole[j, :, k] = by_pair
    return whole.reshape(m * width, m * width)
