"""The other columns of the user's table, tied to a panel's positions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.marks import Marks


@dataclass(frozen=True, eq=False)
class Covariates:
    """A frame, and which of its rows each position or unit has.

    Attributes
    ----------
    frame : DataFrame
        The columns, with their rows in the order of the user's table.
    rows : array (units,) or (positions,), or None
        The row of each unit if `per_unit`, and otherwise of each position, with -1 for an absent row. None means that
        the rows are already in that order.
    per_unit : bool
        Whether the table had a row for each unit.
    n_supplied : int
        The number of units in the input, of which some may have been left out.
    rank : array (units,) or None
        Each unit's place among those. None if none was left out.
    interleaved : bool
        Whether the units' rows were mixed, and the ids not in ascending order. An array with a value for each unit
        could then be in either of two orders.
    outside : Marks or None
        The rows of a long table that come before their unit's first state, or after its last.
    """

    frame: pd.DataFrame
    rows: Array | None
    per_unit: bool
    n_supplied: int
    rank: Array | None = None
    interleaved: bool = False
    outside: Marks | None = None

    @classmethod
    def none(cls, n_units: int) -> "Covariates":
        """No columns."""
        return cls(pd.DataFrame(index=range(n_units)), rows=None, per_unit=True, n_supplied=n_units)

    def take(self, units: Array, positions: Array, lengths: Array | None = None) -> "Covariates":
        """The covariates of some units, which occupy `positions`. With `lengths`, they end after so many steps."""
        rows = self.rows_at(units if self.per_unit else positions)
        rank = units if self.rank is None else self.rank[units]
        outside = None if self.outside is None else self.outside.take(units, lengths)
        return replace(self, rows=rows, rank=rank, outside=outside)

    @property
    def earlier(self) -> Marks | None:
        """The rows that come before their unit's first state."""
        if self.outside is None:
            return None
        return self.outside.where(self.outside.elapsed < 0)

    def with_later(self, later: Marks | None) -> "Covariates":
        """The same, with other rows after the units' last states."""
        found = [part for part in (self.earlier, later) if part is not None]
        return replace(self, outside=Marks.joined(found) if found else None)

    def lookup(self, column: pd.Series, index: Array) -> pd.Series:
        """A column's values at some units or positions.

        Parameters
        ----------
        column : Series (rows of the frame,)
        index : array (n,)
            Units if `per_unit`, and otherwise positions. -1 gives a missing value, as an absent row does.

        Returns
        -------
        Series (n,)
        """
        return take_rows(column, self.rows_at(index))

    def rows_at(self, index: Array) -> Array:
        """The frame's rows for some units or positions, as in `lookup`."""
        if self.rows is None:
            return index
        rows = self.rows[index]
        if index.min(initial=0) < 0:
            rows[index < 0] = -1
        return rows


def take_rows(column: pd.Series, rows: Array) -> pd.Series:
    """Some rows of a column, numbered from zero. Row -1 gives a missing value."""
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    if rows.min(initial=0) >= 0:
        return pd.Series(values.take(rows), copy=False, dtype=values.dtype)
    # Filling may change the dtype, as from integers to floats.
    taken = pd.api.extensions.take(values, rows, allow_fill=True)
    return pd.Series(taken, copy=False, dtype=taken.dtype)
