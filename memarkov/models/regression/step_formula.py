"""A formula's design at any step: from covariates that are known beforehand, and from the path of states so far."""

from collections.abc import Collection, Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.factors import Factor
from memarkov.data.design.formulas import Design
from memarkov.data.design.lookup import follows_the_states, is_duration
from memarkov.data.design.rows import distinct_rows, select_rows
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.panel import Panel


class StepFormula:
    """A learned design, and what it remembers of the states.

    Parameters
    ----------
    design : Design
    panel : Panel
        Only its names and states are used.
    fitted : dict of Series
        The values to which the design was fitted. Only their ranges and levels are used.
    order : int

    Attributes
    ----------
    states : Index
    past : list of Variable
        The lags of the state.
    covariates : list of Variable
        Those that do not follow from the states.
    duration : Variable or None
    of_duration_alone : list of int
        The factors that read nothing else.
    histories : int array
        Those that have a design of their own: all, or just one if the formula has no lag of the state.
    """

    def __init__(self, design: Design, panel: Panel, fitted: Columns, order: int) -> None:
        self.design = design
        self.order = order
        self.states = panel.state_index()
        self._fitted = fitted
        self.duration = next((v for v in design.variables if is_duration(panel, v.name)), None)
        past = [v for v in design.variables if v.name == panel.state_name]
        self.past = past
        self.covariates = [v for v in design.variables if v not in past and not follows_the_states(panel, v.name)]
        reads = [set(factor.variables.values()) for factor in design.factors]
        self.of_duration_alone = [number for number, own in enumerate(reads) if own == {self.duration}]
        self.histories = np.arange(len(self.states) ** order if past else 1)

        self._is_seen = np.ones(len(self.histories), dtype=bool)
        self._past: dict[Variable, pd.Series] = {}
        for variable in past:
            is_level = self.states.isin(list(fitted[variable].unique()))
            codes = self.histories // len(self.states) ** (variable.lag - 1) % len(self.states)
            self._is_seen &= is_level[codes]
            # A state that the fit never saw at this lag cannot be evaluated. Another stands in, and `at` blanks it.
            codes = np.where(is_level[codes], codes, is_level.argmax())
            self._past[variable] = pd.Series(pd.Categorical(self.states[codes]))

    @cached_property
    def ranges(self) -> dict[Hashable, tuple[float, float]]:
        """The least and greatest value of each numeric variable in the moves that were fitted."""
        ranges: dict[Hashable, tuple[float, float]] = {}
        for (name, _), column in self._fitted.items():
            if column.dtype.kind in "iuf":
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = (min(low, column.min()), max(high, column.max()))
        return ranges

    def telling_durations(self, longest: int) -> int:
        """The length from which spells of up to `longest` steps are all alike to the formula, and at least 1."""
        if self.duration is None or longest <= 1:
            return 1
        lengths = {self.duration: pd.Series(np.arange(1, longest + 1))}
        differs = np.zeros(longest, dtype=bool)
        for factor in self.design.factors:
            variables = set(factor.variables.values())
            if variables == {self.duration}:
                values = factor.evaluate(lengths).reshape(longest, -1)
                differs[1:] |= (values[1:] != values[:-1]).any(axis=1)
            elif self.duration in variables:
                return longest
        return int(np.flatnonzero(differs).max(initial=0)) + 1

    def table(self, factor: Factor, columns: Columns) -> Array | Columns:
        """What `at` needs of one factor on some rows of covariates: its values, or else those covariates."""
        own = {variable: columns[variable] for variable in factor.variables.values() if variable in columns}
        if len(own) == len(set(factor.variables.values())):
            return factor.evaluate(own)
        return own

    def tables(self, columns: Columns) -> list[Array | Columns]:
        """`table` for every factor, on the same rows."""
        return [self.table(factor, columns) for factor in self.design.factors]

    def at(
        self,
        tables: list[Array | Columns],
        rows: list[Array],
        nodes: tuple[Array, Array],
        design: Array,
        factors: Collection[int] | None = None,
    ) -> Array:
        """Write the design at some nodes, and return it. It is NaN after a history that the fit never saw.

        Parameters
        ----------
        tables : list
            From `table`, for each factor.
        rows : list of int arrays
            For each factor, the row of its table.
        nodes : pair of int arrays
            One of the `histories`, and the length of the spell. Like the rows, they broadcast against the design's.
        design : array (columns, ...)
        factors : collection of int, optional
            The only ones that have changed since this design was last written.
        """
        values = []
        for factor, table, own in zip(self.design.factors, tables, rows, strict=True):
            if isinstance(table, np.ndarray):
                values.append(table.take(own, axis=0))
            else:
                values.append(self._along_states(factor, table, own, *nodes))
        self.design.fill(design, values, factors)
        if not self._is_seen.all():
            np.copyto(design, np.nan, where=~self._is_seen[nodes[0]])
        return design

    def _along_states(self, factor: Factor, covariates: Columns, rows: Array, history: Array, duration: Array) -> Array:
        """The values of a factor that reads the path of states. Each distinct combination is evaluated once."""
        variables = set(factor.variables.values())
        nothing = np.zeros((1,) * history.ndim, dtype=np.int64)
        parts = np.broadcast_arrays(
            rows if covariates else nothing,
            history if variables & self._past.keys() else nothing,
            duration if self.duration in variables else nothing,
        )
        rows, history, duration = (part.ravel() for part in parts)
        keys = (rows * len(self.histories) + history) * (duration.max() + 1) + duration
        example, index = distinct_rows([keys], len(keys))
        columns = select_rows(covariates, rows[example])
        columns |= select_rows({v: self._past[v] for v in variables & self._past.keys()}, history[example])
        if self.duration is not None:
            columns.setdefault(self.duration, pd.Series(duration[example]))
        return factor.evaluate(columns)[index.reshape(parts[0].shape)]

    def by_history(self, columns: Columns, size: int) -> Array:
        """The design (columns, histories, rows) of some rows that have all the variables but the lags of the state."""
        rows = [np.arange(size)[None]] * len(self.design.factors)
        design = np.empty((len(self.design.names), len(self.histories), size))
        return self.at(self.tables(columns), rows, (self.histories[:, None], np.ones((1, 1), dtype=np.int64)), design)
