"""What the readers of all layouts share: from coded states and their arrangement to a panel."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.covariates import Covariates
from memarkov.data.frames import EmptyDataError, left_out_counts, plain
from memarkov.data.panel_data import PanelData
from memarkov.data.read.grid import Arrangement
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP, Coded
from memarkov.numerics.arrays import bounds_of, ranges

# What spreadsheets call a row of sums, in lower case.
TOTALS = {"total", "totals", "grand total"}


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
    """

    sequences: Sequences
    entry: Array
    rows: Array | None
    kept: Array | None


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
    placed = _place(codes, len(coded.states), arranged)
    units = arranged.units
    n_supplied = len(units)
    if placed.kept is not None:
        units = units[placed.kept]
    if str(units[-1]).strip().casefold() in TOTALS:
        raise ValueError(f"The last unit is called {units[-1]!r}, as a row of totals is. Drop it, or rename it.")
    rows = placed.kept if per_unit else placed.rows
    unit_name = "unit" if units.name is None else units.name
    return PanelData(
        sequences=placed.sequences,
        states=coded.states,
        ordered_states=coded.ordered,
        units=units,
        entry=placed.entry,
        covariates=Covariates(frame, rows, per_unit, n_supplied, placed.kept, arranged.interleaved),
        clock=arranged.clock,
        state_name=unused_name("state", frame),
        unit_name=unused_name(unit_name, frame),
        time_name=unused_name("time", frame),
        left_out=left_out_counts(n_supplied - len(units), arranged.empty_rows),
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
    return _Placed(sequences, entry, placed_rows, kept if len(kept) < len(arranged.units) else None)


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
