"""Weights of single moves, such as a loan's balance."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.numerics.arrays import scramble


@dataclass(frozen=True, eq=False)
class MoveWeights:
    """The weight of each move, as the user gave it.

    Attributes
    ----------
    column : hashable
        The column that they came from.
    is_lagged : bool
        Whether a move took the value in the row where it starts, and not in the row where it ends.
    values : array (positions,)
        The weight of the move that each step is part of, so all the steps of a gap have the same. No step ends at a
        unit's first position, which holds its last weight instead: that of any step after its last row, or NaN.
    """

    column: Hashable
    is_lagged: bool
    values: Array

    def take(self, positions: Array) -> "MoveWeights":
        """The weights at some positions."""
        return replace(self, values=self.values[positions])

    def describe(self) -> str:
        """The option as it is written."""
        if self.is_lagged:
            return f"lag({self.column})"
        return str(self.column)

    def as_column(self, sequences: Sequences) -> Array:
        """For each position, the value that its row had, or NaN if no move can take it."""
        weighing, ends = weighing_positions(sequences, self.is_lagged)
        column = np.full(len(self.values), np.nan)
        column[sequences.bounds[1:] - 1] = self.last(sequences)
        column[weighing] = self.values[ends]
        return column

    def last(self, sequences: Sequences) -> Array:
        """Each unit's weight (units,) for the steps after its last row, or NaN if it has none."""
        return self.values[sequences.starts]

    def scaled(self, sequences: Sequences, unit_weights: Array) -> Array:
        """The weights (positions,) with a mean of 1 over the moves of these weighted units, and 1 at a first state."""
        values = self.values.copy()
        values[sequences.starts] = 0
        # Dividing by the largest first keeps the sum from overflowing.
        values /= values.max() or 1
        _, ends = weighing_positions(sequences, self.is_lagged)
        of_moves = unit_weights[sequences.owners()[ends]]
        total = of_moves @ values[ends]
        if total > 0:
            values *= of_moves.sum() / total
        values[sequences.starts] = 1
        return values

    def keys(self, sequences: Sequences) -> Array:
        """A 64-bit hash of each unit's weights."""
        terms = scramble(scramble(sequences.elapsed()) + self.values.view(np.uint64))
        return np.add.reduceat(terms, sequences.starts)


def weighing_positions(sequences: Sequences, is_lagged: bool) -> tuple[Array, Array]:
    """For each move, the position whose row holds its weight, and the position where it ends. Both are (moves,)."""
    observed = np.flatnonzero(sequences.codes != GAP)
    is_first = np.zeros(len(sequences.codes), dtype=bool)
    is_first[sequences.starts] = True
    closing = np.flatnonzero(~is_first[observed])
    ends = observed[closing]
    if is_lagged:
        return observed[closing - 1], ends
    return ends, ends
