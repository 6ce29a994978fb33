"""Array helpers, with one spelling for dense and sparse matrices."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse

from memarkov.aliases import Array

Sparse: TypeAlias = sparse.sparray
Matrix: TypeAlias = Array | Sparse
Seed: TypeAlias = np.random.Generator | int | None

# Temporaries of this many elements stay in the processor's cache.
BLOCK = 1 << 16
# Below this many entries, scipy.sparse costs more in overhead than it saves.
_DENSE_ENTRIES = 1 << 17


def blocks(count: int, width: int = 1, budget: int = BLOCK) -> Iterator[slice]:
    """Slices that cover `count` rows, each with about `budget` elements at `width` elements a row."""
    size = max(budget // max(width, 1), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def bounds_of(lengths: Array) -> Array:
    """Where each of several consecutive runs starts, followed by their total length."""
    bounds = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def ranges(starts: Array | int, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` over the pairs."""
    bounds = bounds_of(lengths)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)


def tally(values: Array, size: int) -> Array:
    """`numpy.bincount` without its copy of the whole input to 64 bits."""
    total = np.zeros(size, dtype=np.int64)
    if size <= 128 and len(values) > BLOCK:
        # Two neighbouring bytes read as one number halve the counting.
        values, paired = values[len(values) // 2 * 2 :], values[: len(values) // 2 * 2]
        both = np.zeros(256 * size, dtype=np.int64)
        for block in blocks(len(paired), budget=2 * BLOCK):
            both += np.bincount(np.ascontiguousarray(paired[block], np.uint8).view(np.uint16), minlength=len(both))
        total += both.reshape(size, 256).sum(axis=1) + both.reshape(size, 256).sum(axis=0)[:size]
    for block in blocks(len(values), budget=max(BLOCK, 8 * size)):
        total += np.bincount(values[block], minlength=size)
    return total


def scramble(values: Array) -> Array:
    """Map integers one-to-one onto well-spread 64-bit keys, whose sums identify multisets."""
    keys = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def assemble(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """A matrix from entries, repeats summed: dense when small or full, otherwise sparse."""
    size = shape[0] * shape[1]
    if size <= max(_DENSE_ENTRIES, 4 * len(values)):
        flat = np.bincount(rows.astype(np.int64) * shape[1] + columns, values, minlength=size)
        return flat.reshape(shape).astype(float, copy=False)
    return sparse.csr_array((values, (rows, columns)), shape=shape, dtype=float)


def diagonal(values: Array) -> Matrix:
    """A diagonal matrix, dense when small."""
    places = np.arange(len(values))
    return assemble(values, places, places, (len(values), len(values)))


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if sparse.issparse(matrix):
        return sparse.diags_array(factors) @ matrix
    return matrix * factors[:, None]


def gram(matrix: Matrix, weights: Array) -> Matrix:
    """The sum over rows of weight * outer(row, row)."""
    return matrix.T @ scale_rows(matrix, weights)


def row_sums(matrix: Matrix) -> Array:
    return matrix @ np.ones(matrix.shape[1])


def sum_by(matrix: Matrix, groups: Array, n_groups: int, weights: Array) -> Matrix:
    """Weighted sums of the rows of `matrix` within groups."""
    adder = sparse.csc_array((weights, groups, np.arange(len(groups) + 1)), shape=(n_groups, len(groups)))
    return adder @ matrix


def safe_log(values: Array) -> Array:
    """The logarithm, with minus infinity at zero and below, and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0))


def divide(top: Array, bottom: Array, otherwise: float = 0.0) -> Array:
    """`top / bottom`, with `otherwise` where the divisor is zero."""
    out = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), otherwise)
    return np.divide(top, bottom, out=out, where=bottom != 0)


def weighted_sum(weights: Array, values: Array) -> float:
    """A dot product in which a zero weight silences an infinite value."""
    return float(weights @ np.where(weights != 0, values, 0.0))


def softmax(logs: Array, axis: int) -> tuple[Array, Array]:
    """Normalised exponentials along an axis, and the log of their sum. All minus infinity gives zeros."""
    top = logs.max(axis=axis, keepdims=True)
    top[top == -np.inf] = 0
    shares = np.exp(logs - top)
    total = shares.sum(axis=axis, keepdims=True)
    shares /= np.maximum(total, 1)
    return shares, (safe_log(total) + top).squeeze(axis)


def draw_categories(probabilities: Array, rng: np.random.Generator) -> Array:
    """One index for each row of weights, which need not sum to 1. A zero weight is never drawn."""
    cumulative = np.ascontiguousarray(probabilities.T, dtype=float).cumsum(axis=0)
    threshold = rng.random(len(probabilities)) * cumulative[-1]
    return (cumulative[:-1] <= threshold).sum(axis=0)
