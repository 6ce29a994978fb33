"""Tables of spells, or of dated changes: a row for each stay in a state."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserData, UserValue
from memarkov.data.censoring import Meanings
from memarkov.data.clock import DATED, DAY, Clock
from memarkov.data.frames import EmptyDataError, get_column
from memarkov.data.panel_data import PanelData, Reading
from memarkov.data.read.build import build_panel
from memarkov.data.read.grid import Arrangement
from memarkov.data.read.long import read_rows
from memarkov.data.read.rows import OrderedRows, order_rows
from memarkov.data.read.spell_records import Spells, checked_spells, following
from memarkov.data.read.spell_steps import arrange_in_steps
from memarkov.data.read.step_option import read_step
from memarkov.data.read.steps import Intervals, check_not_date_codes
from memarkov.data.read.times import read_moments, read_times
from memarkov.data.states import GAP, Coded
from memarkov.numerics.arrays import bounds_of, ranges

# The last of the three positions that a spell with exact times may have.
_IN_A_HOLE = 2


def read_spells(
    data: UserData,
    state: Hashable,
    reading: Reading,
    step: UserValue,
    states: Sequence[Label] | None,
    censored: Meanings,
    continuous: bool,
) -> PanelData:
    """A panel without weights. The arguments are those of `Panel.from_spells`, of which `reading` holds the columns."""
    start = reading["start"]
    end = reading["end"]
    if end is None and reading["until"] is None:
        raise ValueError(
            "Without end=, a unit's last state holds until the end of its follow-up, so give until=: a time, or a "
            "column of times. Stopping at the last record would drop the time without a change, and overstate risks."
        )
    if continuous and not isinstance(step, Clock | None):
        raise ValueError("Give step= for a grid, or continuous=True for exact times, but not both.")
    table = read_rows(data, state, reading["unit"], [start, end], states, censored)
    (codes,) = table.coded.columns
    column = get_column(table.frame, start, "start=")
    clock, grid = _clocks(column, step, continuous)
    ordered = order_rows(table.keys, column, codes, clock)
    spells = checked_spells(table.frame, ordered, codes, end, reading["until"])
    if step is None:
        if spells.are_whole_numbers and not continuous:
            grid = replace(clock, step=1)
        intervals = Intervals(spells.ends - spells.starts, spells.ends)
        check_not_date_codes(intervals, grid or replace(clock, timing="changes"), start)
    reading = reading | {"unit": table.key_names or None}
    left_out = spells.left_out
    if grid is None:
        panel = _with_exact_times(spells, table.coded, table.covariates, ordered)
        reading["names_steps"] = False
    else:
        stepped = arrange_in_steps(spells, grid, reading.get("names_steps"))
        panel = build_panel(codes, table.coded, _of_table(stepped.arranged, ordered), table.covariates, per_unit=False)
        reading["names_steps"] = stepped.names_steps
        left_out = left_out | stepped.left_out
    return replace(panel, state_name=state, reading=reading, left_out=left_out | panel.left_out)


def _clocks(starts: pd.Series, step: UserValue, continuous: bool) -> tuple[Clock, Clock | None]:
    """The clock that keeps the times as they are, and that of the steps if `step` gives any."""
    wanted = read_step(step)
    if wanted is not None and wanted.is_continuous:
        return wanted, None
    if wanted is None:
        clock = read_times(starts, starts.name, None).clock
        if continuous or clock.kind in DATED:
            clock = read_moments(starts, starts.name, "changes").clock
        return clock, None
    if wanted.kind == "business":
        # Unlike a visit, a change may fall on a weekend.
        grid = replace(wanted, zone=wanted.zone or read_times(starts, starts.name, "D").clock.zone)
    else:
        grid = read_times(starts, starts.name, step).clock
    if grid.kind not in DATED:
        return replace(grid, step=None), grid
    if not isinstance(step, Clock):
        # The dates that stand for the periods are found again from the ends too. Only hours are counted in UTC.
        in_hours = grid.kind == "instant" and (wanted.step or 0) % DAY != 0
        grid = replace(wanted, zone=grid.zone, utc=in_hours and grid.zone is not None)
    return Clock("instant", zone=grid.zone, utc=grid.utc), grid


def _of_table(arranged: Arrangement, ordered: OrderedRows) -> Arrangement:
    return replace(arranged, empty_rows=ordered.empty_rows, interleaved=ordered.interleaved)


def _with_exact_times(spells: Spells, coded: Coded, covariates: pd.DataFrame, ordered: OrderedRows) -> PanelData:
    """The panel that `has_exact_times` describes. A spell without a state is a hole."""
    (codes,) = coded.columns
    own_codes = codes[spells.rows]
    if own_codes.max() >= len(coded.states):
        raise ValueError(
            "Spells with exact times cannot have a label of censored=, since the changes within such a spell were not "
            "seen. Give step=, or make those states missing."
        )
    has_state = own_codes != GAP
    if not has_state.any():
        raise EmptyDataError("The data have no observed state.")
    goes_on = (_meets_next(spells) & following(has_state))[has_state]
    owners = spells.owners[has_state]
    starts = spells.starts[has_state]
    ends = spells.ends[has_state]
    # Each spell has up to three positions: its start, its end, and the middle of the hole that follows it.
    holes = following(starts) - ends
    middles = ends + (holes / 2 if spells.clock.kind == "number" else holes // 2)
    has_hole = ~goes_on & np.append(owners[1:] == owners[:-1], False)
    is_position = np.column_stack([np.ones(len(starts), dtype=bool), ~goes_on & (ends > starts), has_hole])
    of_spells, kinds = np.nonzero(is_position)
    n_positions = np.bincount(owners[of_spells], minlength=len(spells.units))
    arranged = Arrangement(
        spells.units,
        bounds_of(n_positions),
        entry=np.zeros(len(spells.units)),
        rows=spells.rows[has_state][of_spells],
        offsets=ranges(0, n_positions),
        clock=replace(spells.clock, timing="changes"),
        ticks=np.column_stack([starts, ends, middles])[is_position],
    )
    panel = build_panel(codes, coded, _of_table(arranged, ordered), covariates, per_unit=False)
    # A hole keeps the covariates of the spell before it, but not its state.
    with_holes = np.where(kinds == _IN_A_HOLE, np.int16(GAP), panel.sequences.codes)
    return replace(panel, sequences=replace(panel.sequences, codes=with_holes))


def _meets_next(spells: Spells) -> Array:
    """Whether each spell lasts until the next. One that holds through a date meets one that starts the day after."""
    ends = spells.ends
    next_starts = following(spells.starts)
    grain = spells.grain
    if spells.clock.utc and grain == DAY:
        ends = spells.clock.local_ticks(ends)
        next_starts = spells.clock.local_ticks(next_starts)
    return np.asarray(~spells.is_last & (ends + grain >= next_starts))
