"""The other columns of the user's table, tied to a panel's positions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array


@dataclass(frozen=True, eq=False)
class Covariates:
    """A frame, and which of its rows each position has.

    If `per_unit`, `rows` has one entry per unit; otherwise one per position, with -1 for an absent row.
    None means that the rows are already in that order. `rank` is each unit's place among the `n_supplied`
    units of the input, of which some may have been left out; it is None if none was.
    """

    frame: pd.DataFrame
    rows: Array | None
    per_unit: bool
    n_supplied: int
    rank: Array | None = None
    interleaved: bool = False

    @classmethod
    def none(cls, n_units: int) -> "Covariates":
        return cls(pd.DataFrame(index=range(n_units)), None, True, n_units)

    def take(self, units: Array, positions: Array) -> "Covariates":
        """The covariates of some units, which occupy `positions`."""
        chosen = units if self.per_unit else positions
        rows = chosen if self.rows is None else np.where(chosen < 0, -1, self.rows[chosen])
        return replace(self, rows=rows, rank=units if self.rank is None else self.rank[units])

    def lookup(self, column: pd.Series, index: Array) -> pd.Series:
        """A column of the frame at some units (if `per_unit`) or positions, missing where `index` is -1."""
        absent = index.min(initial=0) < 0
        rows = index if self.rows is None else self.rows[index]
        if self.rows is not None:
            rows = np.where(index < 0, -1, rows) if absent else rows
            absent = rows.min(initial=0) < 0
        values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        taken = pd.api.extensions.take(values, rows, allow_fill=True) if absent else values.take(rows)
        return pd.Series(taken, copy=False, dtype=taken.dtype)
