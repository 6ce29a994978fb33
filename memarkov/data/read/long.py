"""Long tables: a row for each unit and time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from memarkov.aliases import Label, UserData, UserValue
from memarkov.data.censoring import Meanings
from memarkov.data.clock import Clock
from memarkov.data.frames import as_frame, get_column, snapshot, unit_keys
from memarkov.data.panel_data import PanelData, Reading
from memarkov.data.read.build import build_panel, check_no_header
from memarkov.data.read.grid import arrange_long
from memarkov.data.read.rows import order_rows
from memarkov.data.states import encode_states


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
    frame = as_frame(data)
    column = get_column(frame, state, "the state")
    key_names = unit_keys(frame, unit)
    keys = [get_column(frame, name, "unit=") for name in key_names]
    times = None
    if time is not None:
        times = get_column(frame, time, "time=")
    if state in (*key_names, time):
        raise ValueError(
            f"Column {state!r} cannot be both the state and the unit or time: each value would be a state."
        )
    coded = encode_states({state: column}, states, censored=censored)
    check_no_header(frame, state, coded)
    (codes,) = coded.columns
    arranged = arrange_long(order_rows(keys, times, codes, step, continuous), time)
    used = [state, time]
    # Each of several keys is also a covariate, such as the household of a person.
    if len(key_names) == 1:
        used += key_names
    panel = build_panel(codes, coded, arranged, snapshot(frame, used), per_unit=False)
    if time is not None:
        panel = replace(panel, time_name=time)
    return replace(panel, state_name=state, reading=Reading(layout="long", unit=key_names or None, time=time))
