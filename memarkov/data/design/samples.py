"""The rows from which a formula learned, and which of their values belong to one unit alone."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.rows import complete_rows, select_rows
from memarkov.data.design.transitions import stacked_columns
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.panel import Panel

# A value that so many units hold describes none of them.
ENOUGH_UNITS = 2


@dataclass(frozen=True, eq=False)
class Sample:
    """A formula's variables in the fitted data.

    Attributes
    ----------
    columns : dict of Series (rows,)
        What the formula learned from.
    tables : list of (columns, units)
        The same rows, or most of them, with the unit of each. It is empty if the units were merged.
    copies : array (units,)
    """

    columns: Columns
    tables: list[tuple[Columns, Array]]
    copies: Array

    @classmethod
    def by_unit(cls, panel: Panel, columns: Columns) -> "Sample":
        """A sample that has a row for each unit."""
        return cls(columns, [(columns, np.arange(len(panel.units)))], panel.copies)

    def with_units(self, variables: Collection[Variable]) -> tuple[Columns, Array]:
        """The rows that are known to be some unit's and have all these variables, and their units (rows,)."""
        parts: list[Columns] = [{variable: self.columns[variable].iloc[:0] for variable in variables}]
        owners = [np.zeros(0, dtype=np.int64)]
        for columns, units in self.tables:
            if not all(variable in columns for variable in variables):
                continue
            own = {variable: columns[variable] for variable in variables}
            rows = np.flatnonzero(complete_rows(own, len(units)) & (self.copies[units] > 0))
            parts.append(select_rows(own, rows))
            owners.append(units[rows])
        return stacked_columns(parts), np.concatenate(owners)

    def n_holders(self, units: Array) -> float:
        """The number of different units among the owners of some rows, with frequency weights counted."""
        return float(self.copies @ (np.bincount(units, minlength=len(self.copies)) > 0))

    def lone_values(self, values: pd.Series, units: Array) -> pd.Index:
        """Those of some values (rows,) that occur in one unit only."""
        codes, labels = pd.factorize(values)
        lowest = np.full(len(labels), len(self.copies))
        highest = np.full(len(labels), -1)
        np.minimum.at(lowest, codes, units.astype(np.int64))
        np.maximum.at(highest, codes, units.astype(np.int64))
        return pd.Index(labels)[(lowest == highest) & (self.copies[lowest] < ENOUGH_UNITS)]

    def extent(self, variable: Variable) -> tuple[float, float]:
        """The range of a number. An end that may be one unit's own is moved outward to a round value."""
        least = float(self.columns[variable].min())
        most = float(self.columns[variable].max())
        span = (most - least) or abs(most) or 1
        if not np.isfinite(span):
            return -np.inf, np.inf
        # The range is then between 2 and 20 of these.
        grain = 10 ** np.floor(np.log10(span / 2))
        columns, units = self.with_units([variable])
        values = columns[variable].to_numpy()
        if self.n_holders(units[values == least]) < ENOUGH_UNITS:
            least = float((np.ceil(least / grain) - 1) * grain)
        if self.n_holders(units[values == most]) < ENOUGH_UNITS:
            most = float((np.floor(most / grain) + 1) * grain)
        return least, most
