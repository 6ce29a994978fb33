"""What the readers of all layouts share: from coded states and their arrangement to a panel."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.censoring import Censored
from memarkov.data.covariates import Covariates
from memarkov.data.frames import EmptyDataError, left_out_counts, plain
from memarkov.data.marks import Marks
from memarkov.data.panel_data import PanelData
from memarkov.data.read.grid import Arrangement
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP, Coded
from memarkov.data.timetable import Timetable
from memarkov.numerics.arrays import bounds_of, ranges

# What spreadsheets call a row of sums, in lower case.
TOTALS = {"total", "totals", "grand total"}
ONLY_CENSORED = "units with only censored states"
_CENSORED_FIRST = "censored states before a unit's first known state"


class _Placed(NamedTuple):
    """Sequences that run from each unit's first observed state to its last.

    Attributes
    ----------
    sequences : Sequences
    entry : array (units,)
        The ticks of their first observations.
    rows : array (positions,) or None
        The row of each position, or -1. None if positions and rows are the same.
    kept : array (units,) or None
        The units that have an observed state, or None if all do.
    first, last : array (kept units,) or None
        The places of each one's first and last row with a state, among the rows in order. None if all rows have one.
    """

    sequences: Sequences
    entry: Array
    rows: Array | None
    kept: Array | None
    first: Array | None = None
    last: Array | None = None


def build_panel(codes: Array, coded: Coded, arranged: Arrangement, frame: pd.DataFrame, per_unit: bool) -> PanelData:
    """A panel without weights, and with default names for the state and the time.

    Parameters
    ----------
    codes : array (rows,)
        The state in each row of the arrangement, before the rows are put in order.
    coded : Coded
        The states that the codes stand for.
    arranged : Arrangement
    frame : DataFrame
        The covariates.
    per_unit : bool
        Whether `frame` has a row for each unit. Otherwise it has one for each code.
    """
    n_states = len(coded.states)
    exact_codes = np.where(codes < n_states, codes, GAP) if coded.censored else codes
    placed = _place(exact_codes, n_states, arranged)
    units = arranged.units
    n_supplied = len(units)
    if placed.kept is not None:
        units = units[placed.kept]
    if str(units[-1]).strip().casefold() in TOTALS:
        raise ValueError(f"The last unit is called {units[-1]!r}, as a row of totals is. Drop it, or rename it.")
    rows = placed.kept if per_unit else placed.rows
    outside = None if per_unit else _outside_rows(placed, arranged)
    censored, lost = _censored(codes, coded, placed, arranged)
    n_empty = n_supplied - len(units) - lost.get(ONLY_CENSORED, 0)
    unit_name = "unit" if units.name is None else units.name
    timetable = _timetable(placed, arranged)
    return PanelData(
        sequences=placed.sequences,
        states=coded.states,
        ordered_states=coded.ordered,
        units=units,
        entry=placed.entry if timetable is None else timetable.ticks[timetable.bounds[:-1]],
        timetable=timetable,
        covariates=Covariates(frame, rows, per_unit, n_supplied, placed.kept, arranged.interleaved, outside),
        censored=censored,
        clock=arranged.clock,
        state_name=unused_name("state", frame),
        unit_name=unused_name(unit_name, frame),
        time_name=unused_name("time", frame),
        left_out=left_out_counts(n_empty, arranged.empty_rows) | lost,
    )


def _place(codes: Array, n_states: int, arranged: Arrangement) -> _Placed:
    """Cut the missing states off each unit's ends, and fill its absent steps with gaps."""
    rows = arranged.rows
    offsets = arranged.offsets
    if rows is not None:
        codes = codes[rows]
    if not len(codes) or codes.max() == GAP:
        raise EmptyDataError("The data have no observed state.", len(arranged.units), arranged.empty_rows)
    if offsets is None:
        if codes.min() != GAP:
            return _Placed(Sequences(codes, arranged.bounds, n_states), arranged.entry, rows, kept=None)
        offsets = ranges(0, np.diff(arranged.bounds))
    # Each unit's first and last row with a state.
    seen = np.flatnonzero(codes != GAP)
    seen_bounds = np.searchsorted(seen, arranged.bounds)
    kept = np.flatnonzero(np.diff(seen_bounds))
    first = seen[seen_bounds[kept]]
    last = seen[seen_bounds[kept + 1] - 1]
    lengths = offsets[last] - offsets[first] + 1
    n_unobserved = lengths.sum(dtype=float) - len(seen)
    if n_unobserved > max(limits.UNOBSERVED_STEPS, limits.UNOBSERVED_STEPS_PER_ROW * len(seen)):
        longest = arranged.units[kept[lengths.argmax()]]
        raise ValueError(
            f"The time grid would have {n_unobserved:,.0f} unobserved steps for {len(seen):,} observations; "
            f"the longest span is that of unit {plain(longest)!r}. Check the times, or use a longer step."
        )
    # A row between those two keeps its position even without a state, since a lag may read its covariates.
    bounds = bounds_of(lengths)
    n_rows = last - first + 1
    inside = ranges(first, n_rows)
    positions = offsets[inside] + np.repeat(bounds[:-1] - offsets[first], n_rows)
    placed_codes = np.full(bounds[-1], GAP, dtype=np.int16)
    placed_codes[positions] = codes[inside]
    placed_rows = np.full(bounds[-1], -1)
    placed_rows[positions] = inside if rows is None else rows[inside]
    step: float = 1
    if arranged.clock is not None:
        step = arranged.clock.step or 1
    entry = arranged.entry[kept] + offsets[first] * step
    sequences = Sequences(placed_codes, bounds, n_states)
    return _Placed(sequences, entry, placed_rows, kept if len(kept) < len(arranged.units) else None, first, last)


def _timetable(placed: _Placed, arranged: Arrangement) -> Timetable | None:
    """In continuous time, the times of each unit's rows from its first state on."""
    if arranged.ticks is None:
        return None
    if placed.first is None:
        return Timetable(arranged.ticks, arranged.bounds)
    stops = arranged.bounds[1:] if placed.kept is None else arranged.bounds[placed.kept + 1]
    lengths = stops - placed.first
    return Timetable(arranged.ticks[ranges(placed.first, lengths)], bounds_of(lengths))


def _as_marks(places: Array, units: Array, values: Array, placed: _Placed, arranged: Arrangement) -> Marks:
    """Marks at some places among the rows in order, which belong to these of the kept units."""
    assert placed.first is not None
    first = placed.first[units]
    if arranged.offsets is None:
        return Marks(units, places - first, values)
    return Marks(units, arranged.offsets[places] - arranged.offsets[first], values)


def _outside_rows(placed: _Placed, arranged: Arrangement) -> Marks | None:
    """The rows before each unit's first state and after its last. A model may need their covariates."""
    if placed.first is None or placed.last is None:
        return None
    kept = np.arange(len(placed.first)) if placed.kept is None else placed.kept
    starts = np.column_stack([arranged.bounds[kept], placed.last + 1]).ravel()
    stops = np.column_stack([placed.first, arranged.bounds[kept + 1]]).ravel()
    counts = stops - starts
    if not counts.any():
        return None
    places = ranges(starts, counts)
    rows = places if arranged.rows is None else arranged.rows[places]
    return _as_marks(places, np.repeat(np.arange(len(counts)) // 2, counts), rows, placed, arranged)


def _censored(
    codes: Array, coded: Coded, placed: _Placed, arranged: Arrangement
) -> tuple[Censored | None, dict[str, int]]:
    """The censored observations that follow a unit's first state, and counts of what is left out with the others."""
    if not coded.censored or placed.first is None:
        return None, {}
    if arranged.rows is not None:
        codes = codes[arranged.rows]
    n_states = len(coded.states)
    places = np.flatnonzero(codes >= n_states)
    supplied = np.searchsorted(arranged.bounds, places, side="right") - 1
    rank = np.full(len(arranged.units), -1)
    rank[slice(None) if placed.kept is None else placed.kept] = np.arange(len(placed.sequences))
    units = rank[supplied]
    has_a_state = units >= 0
    is_usable = has_a_state & (places > placed.first[units])
    counts = {
        ONLY_CENSORED: len(np.unique(supplied[~has_a_state])),
        _CENSORED_FIRST: int(np.count_nonzero(has_a_state & ~is_usable)),
    }
    lost = {reason: number for reason, number in counts.items() if number}
    if not is_usable.any():
        return None, lost
    places = places[is_usable]
    marks = _as_marks(places, units[is_usable], codes[places] - n_states, placed, arranged)
    sets = np.array([[state in members for state in coded.states] for members in coded.censored.values()])
    return Censored(list(coded.censored), sets, marks), lost


def unused_name(name: Hashable, frame: pd.DataFrame) -> Hashable:
    """The name, with as many underscores as it takes to hide none of the user's columns."""
    while name in frame.columns:
        name = f"{name}_"
    return name


def check_no_header(frame: pd.DataFrame, name: Hashable, coded: Coded) -> None:
    """Refuse a row that repeats the header, as files that were joined have. `name` is the first coded column."""
    if not isinstance(name, str) or name not in coded.states:
        return
    suspects = frame[coded.columns[0] == coded.states.index(name)]
    holds_own_name = suspects.astype(str).to_numpy() == frame.columns.astype(str).to_numpy()
    # A state may well be called as its column is, so a second cell must match.
    if (holds_own_name.sum(axis=1) > 1).any():
        raise ValueError(f"Column {name!r} holds its own name in a repeated header row. Drop that row.")
