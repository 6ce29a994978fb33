"""Covariates at steps that may not have been observed: a scenario, laid over what is known of each unit."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserValue
from memarkov.data.design.lookup import is_time, read_columns, tidy, time_values, unit_columns, varies
from memarkov.data.design.variables import Variable
from memarkov.data.frames import get_column, plain
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences


def is_path(value: UserValue) -> bool:
    """Whether a value in `at` gives one entry for each step."""
    return isinstance(value, list | tuple | range | np.ndarray | pd.Index | pd.DataFrame) and np.ndim(value) > 0


def is_single(value: UserValue) -> bool:
    """Whether a value in `at` is one value for every unit and step."""
    if is_path(value) or isinstance(value, pd.Series | dict) or callable(value):
        return False
    return not pd.isna(value)


def transformed(function: Callable[[pd.Series], UserValue], values: pd.Series) -> pd.Series:
    """What a function in `at` makes of a covariate's own values. Missing ones stay missing."""
    changed = pd.Series(np.asarray(function(values)))
    was_known = values.notna().to_numpy()
    return tidy(changed.where(was_known))


def scenario_columns(
    panel: Panel,
    variables: Sequence[Variable],
    units: Array,
    elapsed: Array,
    step: Array,
    at: Mapping[Hashable, UserValue],
    keep_past: bool,
) -> dict[Variable, pd.Series]:
    """The variables at some steps of some units, from the scenario if it names them and otherwise from the data.

    Parameters
    ----------
    panel : Panel
    variables : list of Variable
    units : array (rows,)
        Each row's unit, as a position in `panel.units`.
    elapsed : array (rows,)
        Each row's steps since its unit's first observation.
    step : array (rows,)
        Each row's place in the scenario, the first step ahead being 1.
    at : dict
        The scenario.
    keep_past : bool
        Whether a lag that reaches back before the first step ahead reads the data, not the scenario.

    Returns
    -------
    dict of Series (rows,)
        Missing where neither the scenario nor the data has a value.
    """
    columns = {}
    for variable in variables:
        name, lag = variable
        if name not in at:
            values = _known_values(panel, name, units, elapsed - lag)
        elif callable(at[name]):
            own = _known_values(panel, name, units, elapsed - lag)
            values = transformed(at[name], own)
        elif is_time(panel, name) and is_single(at[name]):
            values = _moving_time(panel, name, at[name], step - lag - 1)
        else:
            horizon = int(step.max(initial=0))
            values = _given_values(panel, name, at[name], units, step - lag, horizon)
            if keep_past and lag:
                past = _known_values(panel, name, units, elapsed - lag)
                # As objects, the two can be mixed whatever their dtypes.
                mixed = values.astype(object).where(step > lag, past.astype(object))
                values = tidy(mixed)
        columns[variable] = values
    return columns


def scenario_frame(
    panel: Panel, names: Sequence[Hashable], layout: Sequences, at: Mapping[Hashable, UserValue]
) -> pd.DataFrame:
    """The covariates that a simulation used.

    Parameters
    ----------
    panel : Panel
        The units that were simulated.
    names : list
        The columns that the model reads. Those that are not in the panel's table, such as the time, are left out.
    layout : Sequences
        The simulated sequences, of which only the lengths matter.
    at : dict
        The scenario.

    Returns
    -------
    DataFrame
        A row for each position of `layout`.
    """
    units = layout.owners()
    elapsed = layout.elapsed()
    variables = [Variable(name) for name in names if name in panel.covariates.frame.columns]
    columns = scenario_columns(panel, variables, units, elapsed, step=elapsed, at=at, keep_past=False)
    by_name = {variable.name: values for variable, values in columns.items()}
    return pd.DataFrame(by_name, index=range(len(units)))


def unit_scenario(
    panel: Panel, variables: Sequence[Variable], at: Mapping[Hashable, UserValue], role: str, constant: bool
) -> dict[Variable, pd.Series]:
    """Each variable at every unit's first observation, unless `at` gives it.

    Parameters
    ----------
    panel : Panel
    variables : list of Variable
    at : dict
        The scenario. Of a path, the first step is used.
    role : str
        What uses the variables, for error messages.
    constant : bool
        Whether to refuse a variable that changes over time, in the data or in the scenario.

    Returns
    -------
    dict of Series (units,)
    """
    units = np.arange(len(panel.units))
    first_step = np.ones_like(units)
    horizon = 1 if constant else None
    columns = {}
    for variable in variables:
        name = variable.name
        if name in at and not callable(at[name]):
            columns[variable] = _given_values(panel, name, at[name], units, first_step, horizon)
    from_data = [variable for variable in variables if variable not in columns]
    for variable, own in unit_columns(panel, from_data, role, constant).items():
        if variable.name in at:
            columns[variable] = transformed(at[variable.name], own)
        else:
            columns[variable] = own
    return columns


def _given_values(
    panel: Panel, name: Hashable, value: UserValue, units: Array, step: Array, horizon: int | None
) -> pd.Series:
    """What `at[name]` says for some units and steps, the first step ahead being 1 and the last `horizon`."""
    if isinstance(value, dict):
        value = pd.Series(value).reindex(panel.units)
    if isinstance(value, pd.Series | pd.DataFrame):
        _require_unit_index(panel, name, value.index)
        value = value.reindex(panel.units)

    if is_path(value):
        values = _along_path(name, value, units, step, horizon)
    elif isinstance(value, pd.Series):
        values = value.iloc[units]
    else:
        values = pd.Series([value]).repeat(len(units))

    missing = np.flatnonzero(values.isna())
    if len(missing):
        unit = plain(panel.units[units[missing[0]]])
        raise ValueError(f"at[{name!r}] has no value for unit {unit!r}.")
    return tidy(values.reset_index(drop=True))


def _require_unit_index(panel: Panel, name: Hashable, index: pd.Index) -> None:
    """Refuse a column of the long table, whose row numbers would be mistaken for the ids of units."""
    covariates = panel.covariates
    has_row_labels = index.equals(covariates.frame.index) or isinstance(index, pd.RangeIndex)
    is_by_row = has_row_labels and len(index) > covariates.n_supplied and index.name != panel.unit_name
    if index.has_duplicates or is_by_row:
        raise ValueError(
            f"at[{name!r}] must be indexed by unit, not by row. To change each row's own value, give a function, "
            "such as lambda v: v + 1."
        )


def _along_path(name: Hashable, path: UserValue, units: Array, step: Array, horizon: int | None) -> pd.Series:
    """The entries of a list of steps, or of a frame of units by steps. Without a `horizon` any length will do."""
    shape = np.shape(path)
    is_by_unit = isinstance(path, pd.DataFrame)
    is_nested = len(shape) > 1 and not is_by_unit
    if is_nested or (horizon and shape[-1] != horizon):
        raise ValueError(
            f"at[{name!r}] has shape {shape}, and a list needs one value for each of the {horizon} "
            "step(s) ahead. For each unit's own, give a Series indexed by unit, or a frame of units by steps."
        )
    # The first value also stands for the steps before the path.
    entry = np.maximum(step, 1) - 1
    if is_by_unit:
        return pd.Series(path.to_numpy()[units, entry])
    return pd.Series(list(path)).iloc[entry]


def _known_values(panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series:
    """A variable at some steps after each unit's first observation, missing where it is not known."""
    if is_time(panel, name):
        return time_values(panel, name, units, elapsed)
    sequences = panel.sequences
    covariates = panel.covariates
    if covariates.per_unit or name == panel.unit_name:
        variable = Variable(name)
        return read_columns(panel, [variable], sequences.starts[units])[variable]

    column = tidy(get_column(covariates.frame, name, "a covariate"))
    if varies(panel, name):
        is_inside = (elapsed >= 0) & (elapsed < sequences.lengths[units])
        positions = np.where(is_inside, sequences.starts[units] + elapsed, -1)
        return covariates.lookup(column, positions)

    # A covariate that never changes is known at every step, from any row of the unit that has it.
    positions = np.arange(len(sequences.codes))
    is_known = covariates.lookup(column, positions).notna()
    last_known = np.maximum.reduceat(np.where(is_known, positions, -1), sequences.starts)
    return covariates.lookup(column, last_known[units])


def _moving_time(panel: Panel, name: Hashable, first: Label, steps_later: Array) -> pd.Series:
    """A time given for the first step ahead moves along the horizon."""
    if name != panel.time_name or panel.clock is None:
        return pd.Series(first + steps_later)
    if panel.clock.kind == "number":
        return pd.Series(first + steps_later * panel.step)
    if steps_later.any():
        raise ValueError(f"Give at[{name!r}] as a list with the time of each step.")
    return tidy(pd.Series([first] * len(steps_later)))
