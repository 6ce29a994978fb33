"""The rows of several columns side by side: the complete ones, and the distinct ones."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.sequences import distinct
from memarkov.numerics.arrays import blocks, scramble

# Rows are hashed this many at a time, so that the keys stay in the processor's cache from column to column.
_HASHED_ROWS = 1 << 14


def complete_rows(columns: Columns, size: int) -> Array:
    """Whether each of the `size` rows has a value in every column."""
    complete = np.ones(size, dtype=bool)
    for column in columns.values():
        complete &= column.notna().to_numpy()
    return complete


def select_rows(columns: Columns, rows: Array) -> dict[Variable, pd.Series]:
    """Some rows of each column, numbered again from zero."""
    return {variable: column.iloc[rows].reset_index(drop=True) for variable, column in columns.items()}


def row_keys(values: Sequence[Array], size: int) -> Array:
    """A 64-bit hash of each row of several numeric arrays.

    Parameters
    ----------
    values : list of arrays (rows,) or (rows, width)
    size : int
        The number of rows, which an empty list could not tell.

    Returns
    -------
    array (rows,)
    """
    keys = np.zeros(size, dtype=np.uint64)
    for rows in blocks(size, budget=_HASHED_ROWS):
        for value in values:
            for column in np.atleast_2d(value[rows].T):
                keys[rows] = scramble(keys[rows] + _bits(column))
    return keys


def _bits(column: Array) -> Array:
    """Numbers as 64-bit integers that are equal where the numbers are."""
    if column.dtype.kind == "f":
        # Adding zero turns -0.0 into 0.0.
        return (column.astype(float) + 0.0).view(np.uint64)
    return column.astype(np.uint64)


def distinct_rows(values: Sequence[Array], size: int) -> tuple[Array, Array]:
    """The distinct rows of several numeric arrays side by side.

    Parameters
    ----------
    values : list of arrays (rows,) or (rows, width)
    size : int
        The number of rows, which an empty list could not tell.

    Returns
    -------
    example : array (distinct rows,)
        The position of one row of each kind.
    index : array (rows,)
        Each row's place in `example`.
    """
    if size and all(_holds_codes(value) for value in values):
        radices = [int(value.max()) + 1 for value in values]
        if math.prod(radices) < 2**31:
            # Level codes pack exactly into one small integer, which is quicker than hashing.
            keys = np.zeros(size, dtype=np.int32)
            for value, radix in zip(values, radices, strict=True):
                keys *= radix
                keys += value
            return distinct(keys)
    return distinct(row_keys(values, size))


def _holds_codes(value: Array) -> bool:
    return value.ndim == 1 and value.dtype == np.int16 and value.min() >= 0


def distinct_columns(columns: Columns, size: int, beside: Sequence[Array] = ()) -> tuple[Array, Array]:
    """`distinct_rows` for columns of any type, and for any numeric arrays `beside` them."""
    values = list(beside)
    for column in columns.values():
        if column.dtype.kind in "if":
            values.append(column.to_numpy())
        else:
            codes, _ = pd.factorize(column)
            values.append(codes)
    return distinct_rows(values, size)
