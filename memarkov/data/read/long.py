"""Long tables: a row for each unit and time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from memarkov.aliases import Label, UserData, UserValue
from memarkov.data.censoring import Meanings
from memarkov.data.clock import Clock
from memarkov.data.frames import as_frame, get_column, snapshot, unit_keys
from memarkov.data.panel_data import PanelData, Reading
from memarkov.data.read.build import build_panel, check_no_header
from memarkov.data.read.grid import arrange_long
from memarkov.data.read.rows import order_rows
from memarkov.data.states import Coded, encode_states


class Rows(NamedTuple):
    """A table with its coded states, the names and values of the columns that identify a unit, and its covariates."""

    frame: pd.DataFrame
    coded: Coded
    key_names: list[Hashable]
    keys: list[pd.Series]
    covariates: pd.DataFrame


def read_long(
    data: UserData,
    state: Hashable,
    unit: UserValue,
    time: Hashable,
    step: UserValue,
    states: Sequence[Label] | None,
    censored: Meanings | None = None,
    continuous: bool = False,
) -> PanelData:
    """A panel without weights. The arguments are those of `Panel.from_long`."""
    if continuous and time is None:
        raise ValueError("continuous=True needs the time of each visit. Give time=, a column of numbers or dates.")
    if continuous and not isinstance(step, Clock | None):
        raise ValueError(
            "Visits in continuous time have no step, so leave out step=. Time is measured in the unit of its column, "
            "or in years for dates. For another unit, convert the column to numbers."
        )
    table = read_rows(data, state, unit, [time], states, censored)
    times = None
    if time is not None:
        times = get_column(table.frame, time, "time=")
    (codes,) = table.coded.columns
    arranged = arrange_long(order_rows(table.keys, times, codes, step, continuous), time)
    panel = build_panel(codes, table.coded, arranged, table.covariates, per_unit=False)
    if time is not None:
        panel = replace(panel, time_name=time)
    return replace(panel, state_name=state, reading=Reading(layout="long", unit=table.key_names or None, time=time))


def read_rows(
    data: UserData,
    state: Hashable,
    unit: UserValue,
    times: list[Hashable],
    states: Sequence[Label] | None,
    censored: Meanings | None,
) -> Rows:
    """A table with a state and a unit in each row, whose columns in `times` are left to the caller to read."""
    frame = as_frame(data)
    column = get_column(frame, state, "the state")
    key_names = unit_keys(frame, unit)
    keys = [get_column(frame, name, "unit=") for name in key_names]
    if state in (*key_names, *times):
        raise ValueError(
            f"Column {state!r} cannot be both the state and the unit or time: each value would be a state."
        )
    coded = encode_states({state: column}, states, censored=censored)
    check_no_header(frame, state, coded)
    used = [state, *times]
    # Each of several keys is also a covariate, such as the household of a person.
    if len(key_names) == 1:
        used += key_names
    return Rows(frame, coded, key_names, keys, snapshot(frame, used))
