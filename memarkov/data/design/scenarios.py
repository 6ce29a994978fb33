"""Covariates at steps that may not have been observed: a scenario, laid over what is known of each unit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.transitions import is_time, read_columns, tidy, time_values, unit_columns, varies
from memarkov.data.design.variables import Variable
from memarkov.data.frames import get_column, plain
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences


def is_path(value: Any) -> bool:
    """Whether a value in `at` gives one entry for each step."""
    return isinstance(value, list | tuple | range | np.ndarray | pd.Index | pd.DataFrame) and np.ndim(value) > 0


def is_single(value: Any) -> bool:
    return not (is_path(value) or isinstance(value, pd.Series | dict) or callable(value) or pd.isna(value))


def given_values(panel: Panel, name: Hashable, value: Any, units: Array, step: Array, horizon: int | None) -> pd.Series:
    """What `at[name]` says for some units and steps, the first step ahead being 1 and the last `horizon`."""
    value = pd.Series(value).reindex(panel.units) if isinstance(value, dict) else value
    if isinstance(value, pd.Series | pd.DataFrame):
        index, rows = value.index, panel.covariates.frame.index
        like_rows = (index.equals(rows) or isinstance(index, pd.RangeIndex)) and len(
            index
        ) > panel.covariates.n_supplied
        if index.has_duplicates or (like_rows and index.name != panel.unit_name):
            raise ValueError(
                f"at[{name!r}] must be indexed by unit, not by row. To change each row's own value, give a function, "
                "such as lambda v: v + 1."
            )
        value = value.reindex(panel.units)
    if is_path(value):
        size = np.shape(value)[-1]
        if (np.ndim(value) > 1 and not isinstance(value, pd.DataFrame)) or size != (horizon or size):
            raise ValueError(
                f"at[{name!r}] has shape {np.shape(value)}, and a list needs one value for each of the {horizon} "
                "step(s) ahead. For each unit's own, give a Series indexed by unit, or a frame of units by steps."
            )
        values = (
            pd.Series(value.to_numpy()[units, np.maximum(step, 1) - 1])
            if isinstance(value, pd.DataFrame)
            else pd.Series(list(value)).iloc[np.maximum(step, 1) - 1]
        )
    else:
        values = value.iloc[units] if isinstance(value, pd.Series) else pd.Series([value]).repeat(len(units))
    if len(missing := np.flatnonzero(values.isna())):
        raise ValueError(f"at[{name!r}] has no value for unit {plain(panel.units[units[missing[0]]])!r}.")
    return tidy(values.reset_index(drop=True))


def transformed(function: Callable[[pd.Series], Any], values: pd.Series) -> pd.Series:
    """What a function in `at` makes of a covariate's own values. Missing ones stay missing."""
    return tidy(pd.Series(np.asarray(function(values))).where(values.notna().to_numpy()))


def known_values(panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series:
    """A variable at some steps after each unit's first observation, missing where it is not known."""
    if is_time(panel, name):
        return time_values(panel, name, units, elapsed)
    sequences, covariates = panel.sequences, panel.covariates
    if covariates.per_unit or name == panel.unit_name:
        return read_columns(panel, [Variable(name)], sequences.starts[units])[Variable(name)]
    column = tidy(get_column(covariates.frame, name, "a covariate"))
    if varies(panel, name):
        inside = (elapsed >= 0) & (elapsed < sequences.lengths[units])
        return covariates.lookup(column, np.where(inside, sequences.starts[units] + elapsed, -1))
    everywhere = np.arange(len(sequences.codes))
    filled = np.where(covariates.lookup(column, everywhere).notna(), everywhere, -1)
    return covariates.lookup(column, np.maximum.reduceat(filled, sequences.starts)[units])


def scenario_columns(
    panel: Panel,
    variables: Sequence[Variable],
    units: Array,
    elapsed: Array,
    step: Array,
    at: Mapping[Hashable, Any],
    keep_past: bool,
) -> dict[Variable, pd.Series]:
    """The variables `step` steps ahead, which is `elapsed` after each unit's first observation.

    With `keep_past`, a lag that reaches back before the first step ahead reads the data, not the scenario.
    """
    columns = {}
    for variable in variables:
        name, lag = variable
        if name not in at:
            columns[variable] = known_values(panel, name, units, elapsed - lag)
        elif callable(at[name]):
            columns[variable] = transformed(at[name], known_values(panel, name, units, elapsed - lag))
        elif is_time(panel, name) and is_single(at[name]):
            columns[variable] = _moving_time(panel, name, at[name], step - lag - 1)
        else:
            values = given_values(panel, name, at[name], units, step - lag, int(step.max(initial=0)))
            if keep_past and lag:
                past = known_values(panel, name, units, elapsed - lag)
                values = tidy(values.astype(object).where(step > lag, past.astype(object)))
            columns[variable] = values
    return columns


def _moving_time(panel: Panel, name: Hashable, first: Any, later: Array) -> pd.Series:
    """A time given for the first step ahead moves along the horizon."""
    clock = panel.clock if name == panel.time_name else None
    if clock and clock.kind != "number":
        if later.any():
            raise ValueError(f"Give at[{name!r}] as a list with the time of each step.")
        return tidy(pd.Series([first] * len(later)))
    return pd.Series(first + later * (panel.step if clock else 1))


def scenario_frame(
    panel: Panel, names: Sequence[Hashable], layout: Sequences, at: Mapping[Hashable, Any]
) -> pd.DataFrame:
    """The columns that a simulation with the positions of `layout` used."""
    units, elapsed = layout.owners(), layout.elapsed()
    variables = [Variable(name) for name in names if name in panel.covariates.frame.columns]
    columns = scenario_columns(panel, variables, units, elapsed, elapsed, at, keep_past=False)
    return pd.DataFrame({name: values for (name, _), values in columns.items()}, index=range(len(units)))


def unit_scenario(
    panel: Panel, variables: Sequence[Variable], at: Mapping[Hashable, Any], role: str, constant: bool
) -> dict[Variable, pd.Series]:
    """Each variable at every unit's first observation, unless `at` gives it."""
    units = np.arange(len(panel.units))
    given = {
        v: given_values(panel, v.name, at[v.name], units, np.ones_like(units), 1 if constant else None)
        for v in variables
        if v.name in at and not callable(at[v.name])
    }
    own = unit_columns(panel, [v for v in variables if v not in given], role, constant)
    return given | {v: transformed(at[v.name], column) if v.name in at else column for v, column in own.items()}
