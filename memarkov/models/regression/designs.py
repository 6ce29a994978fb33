"""A regression's design rows under a scenario: over the fitted moves, or along each unit's horizon."""

import pickle
from collections.abc import Callable, Hashable, Mapping
from itertools import product
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario, UserValue
from memarkov.data.design.formulas import Design
from memarkov.data.design.lookup import tidy, varies
from memarkov.data.design.moves import MoveRules
from memarkov.data.design.rows import distinct_columns, distinct_rows, select_rows
from memarkov.data.design.scenarios import is_path, is_single, scenario_columns, transformed
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.models.regression.cases import Cases

T = TypeVar("T")

_REMEMBERED = 64


class Rows(NamedTuple):
    """Distinct design rows.

    Attributes
    ----------
    designs : list of arrays (columns, rows)
        One for all histories, or one for each if the formula uses lags of the state.
    of_observation : int array
    """

    designs: list[Array]
    of_observation: Array


class AtRisk(NamedTuple):
    """The distinct design rows of the moves from one origin, as in `Rows`, and the share of the moves at each."""

    designs: list[Array]
    shares: Array


class Courses(NamedTuple):
    """The distinct ways in which units pass through design rows.

    Attributes
    ----------
    designs : list of arrays
        As in `Rows`.
    rows : int array (courses, steps)
    of_unit : int array (units,)
    """

    designs: list[Array]
    rows: Array
    of_unit: Array


def of_history(designs: list[Array], history: int) -> Array:
    """The design that applies after one history."""
    return designs[history % len(designs)]


class ScenarioDesigns:
    """Designs do not depend on the parameters, and `derive` asks for them at many, so they are remembered.

    Attributes
    ----------
    covariates : list of Variable
        The formula's variables other than lags of the state.
    """

    def __init__(self, panel: Panel, formula: Design, cases: Cases, exposure: Array | None, rules: MoveRules) -> None:
        self._panel = panel
        self._formula = formula
        self._cases = cases
        self._exposure = exposure
        self._order = rules.order
        self._motions = rules.motions
        self._past = [variable for variable in formula.variables if variable.name == panel.state_name]
        self._past_levels = {variable: set(cases.columns[variable].unique()) for variable in self._past}
        self.covariates = [variable for variable in formula.variables if variable not in self._past]
        self._remembered: dict[bytes, object] = {}

    def remember(self, key: Hashable, at: Scenario, build: Callable[[], T]) -> T:
        """What `build` gives, once for each key and scenario. A function in one may change, so that is never kept."""
        if at and any(map(callable, at.values())):
            return build()
        name = pickle.dumps((key, at))
        if name not in self._remembered:
            if len(self._remembered) > _REMEMBERED:
                self._remembered.clear()
            self._remembered[name] = build()
        return cast(T, self._remembered[name])

    def _rows(self, columns: Columns, size: int) -> Rows:
        example, index = distinct_columns(columns, size)
        columns = select_rows(columns, example)
        histories = product(range(len(self._panel.states)), repeat=self._order if self._past else 0)
        return Rows([self._after(history, columns, len(example)) for history in histories], index)

    def _after(self, history: tuple[int, ...], columns: Columns, size: int) -> Array:
        """The design after one history. One that the fit never saw is given NaN, and so rows of NaN."""
        columns = dict(columns)
        for variable in self._past:
            states = self._panel.state_index()[[history[-variable.lag]] * size]
            if states[0] not in self._past_levels[variable]:
                return np.full((len(self._formula.names), size), np.nan)
            columns[variable] = pd.Series(pd.Categorical(states))
        return self._formula.matrix(self._formula.evaluate(columns), size)

    def under(self, at: Mapping[Hashable, UserValue], columns: Columns, size: int) -> dict[Variable, pd.Series]:
        """Observed columns under a scenario that is the same at every step."""
        changed = dict(columns)
        for variable in self.covariates:
            if variable.name not in at:
                continue
            value = at[variable.name]
            if callable(value):
                changed[variable] = transformed(value, columns[variable])
            elif is_single(value):
                changed[variable] = tidy(pd.Series([value]).repeat(size).reset_index(drop=True))
            else:
                raise ValueError(f"Here at[{variable.name!r}] must be one value, or a function of its own values.")
        return changed

    def at_risk(self, origin: int, at: Scenario) -> AtRisk:
        """The moves that were observed from an origin, under a scenario."""
        given = at or {}
        cases = self._cases
        sets_all = all(v.name in given and not callable(given[v.name]) for v in self.covariates)

        def build() -> AtRisk:
            moves = np.flatnonzero(cases.origin == origin)
            weights = self._exposure
            if sets_all:
                # Every move from every origin is then alike, so one will do.
                moves = moves[:1]
                weights = None
            weights = np.ones(len(moves)) if weights is None else weights[moves]
            columns = select_rows({variable: cases.columns[variable] for variable in self.covariates}, moves)
            designs, index = self._rows(self.under(given, columns, len(moves)), len(moves))
            return AtRisk(designs, np.bincount(index, weights) / weights.sum())

        return self.remember(("at risk", None if sets_all else origin), at, build)

    def along(self, panel: Panel, units: Array, elapsed: Array, step: Array, at: Scenario, keep_past: bool) -> Rows:
        """The rows of some units at some steps. The arguments are those of `scenario_columns`."""
        given = at or {}
        if any(variable.name not in given for variable in self.covariates):
            panel.require_units("Averaging over covariates that at= leaves out")
        columns = scenario_columns(panel, self.covariates, units, elapsed, step, given, keep_past)
        for (name, _), column in columns.items():
            missing = np.flatnonzero(column.isna())
            if not len(missing):
                continue
            cause = "is missing"
            if varies(panel, name):
                cause = "varies in time, and is never carried forward unasked: it is unknown"
            raise ValueError(
                f"{name!r} {cause} for unit {plain(panel.units[units[missing[0]]])!r} at step {step[missing[0]]}. "
                f"Give at={{{name!r}: ...}} with a value, a list by step, a Series by unit, "
                "or a frame of units by steps."
            )
        return self._rows(columns, len(units))

    def _courses(self, panel: Panel, offset: Array, steps: int, at: Scenario, keep_past: bool) -> Courses:
        """Each unit's rows for some steps after `offset`, which counts from its first observation."""
        size = len(panel.units)
        given = at or {}
        is_moving = any(varies(panel, v.name) or is_path(given.get(v.name)) for v in self.covariates)
        step = np.arange(1, (steps if is_moving else 1) + 1)
        units = np.repeat(np.arange(size), len(step))
        designs, index = self.along(panel, units, (offset[:, None] + step).ravel(), np.tile(step, size), at, keep_past)
        by_unit = index.reshape(size, len(step))
        example, of_unit = distinct_rows([by_unit], size)
        return Courses(designs, np.broadcast_to(by_unit[example], (len(example), steps)), of_unit)

    def from_opening(self, steps: int, at: Scenario) -> Courses:
        """The fitted units' courses from the end of their opening history."""
        offset = np.full(len(self._panel.units), self._order - 1)
        return self.remember(("opening", steps), at, lambda: self._courses(self._panel, offset, steps, at, False))

    def from_last(self, panel: Panel, steps: int, at: Scenario) -> Courses:
        """The courses of a panel's units from their last observation."""

        def build() -> Courses:
            return self._courses(panel, panel.sequences.lengths - 1, steps, at, True)

        return self.remember(("last", steps), at, build) if panel is self._panel else build()

    def require_fixed(self, at: Scenario) -> None:
        """Refuse a scenario under which some covariate still varies in time."""
        panel = self._panel

        def moving() -> list[Hashable]:
            return [v.name for v in self.covariates if not panel.has_units or varies(panel, v.name)]

        for name in self.remember("moving", None, moving):
            if not at or name not in at or callable(at[name]):
                raise ValueError(
                    f"{name!r} varies in time, so the chain has no long run unless it is held fixed. "
                    f"Give at={{{name!r}: ...}}."
                )
