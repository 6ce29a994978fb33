"""The records of a table of spells, put in order and checked. Their times are still on no grid."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.clock import DAY, Clock
from memarkov.data.frames import EmptyDataError, describe_columns, get_column, plain
from memarkov.data.read.ends import read_last_ticks
from memarkov.data.read.rows import OrderedRows
from memarkov.data.read.times import read_times
from memarkov.data.states import GAP

SAME_START = "records replaced by a later row with the same start"
AFTER_UNTIL = "records that start after until="
_SECOND = 1_000_000
# Databases write this year for a spell that has not ended.
_YEAR_OF_NO_END = np.datetime64("9999-01-01", "us").astype(np.int64)
# Fractions that differ by this share of the largest are one time, as are a start and a sum of lengths.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Spells:
    """Spells in order of unit and start, none of which overlap. All the arrays are (spells,).

    Attributes
    ----------
    units : pandas.Index
        The ids, among which `owners` are positions.
    rows
        The rows of the table.
    starts, ends
        In the ticks of `clock`. A spell without an end of its own has the next start, or `until`.
    has_end
        Whether the table gave the end.
    reaches_until
        Whether follow-up ended during the spell.
    left_out : dict
        The records that are not here, by reason.
    """

    units: pd.Index
    clock: Clock
    owners: Array
    rows: Array
    starts: Array
    ends: Array
    has_end: Array
    reaches_until: Array
    left_out: dict[str, int]

    @cached_property
    def is_last(self) -> Array:
        """Whether each is its unit's last."""
        return _is_last(self.owners)

    @property
    def touches_next(self) -> Array:
        """Whether the next spell starts just as each one ends."""
        return np.asarray(~self.is_last & (self.ends == following(self.starts)))

    @property
    def are_whole_numbers(self) -> bool:
        """Whether the times are numbers without a fraction, periods or categories."""
        if self.clock.kind in ("instant", "duration"):
            return False
        return not ((self.starts % 1).any() or (self.ends % 1).any())

    @property
    def grain(self) -> int:
        """For how many ticks a time stands: a plain date is a whole day. It is 0 for a number."""
        if self.clock.kind == "number":
            return 0
        if self.clock.kind not in ("instant", "duration"):
            return 1
        times = np.append(self.starts, self.ends[self.has_end])
        if self.clock.are_midnights(times):
            return DAY
        return 0 if (times % _SECOND).any() else _SECOND


class _Ends(NamedTuple):
    """A column of ends (records,), as the first and the last tick of what each names, such as a month."""

    first: Array
    last: Array
    is_given: Array


def following(values: Array) -> Array:
    """Each value's successor. The last gets the first, which callers mask."""
    return np.roll(values, -1)


def _is_last(owners: Array) -> Array:
    return np.append(owners[1:] != owners[:-1], True)


def checked_spells(frame: pd.DataFrame, ordered: OrderedRows, codes: Array, end: Hashable, until: UserValue) -> Spells:
    """The spells of a table.

    Parameters
    ----------
    frame : DataFrame
    ordered : OrderedRows
        Its rows by unit and start, with those of one start in the table's order.
    codes : array (rows,)
        The states, in the table's order.
    end, until
        As in `Panel.from_spells`.
    """
    starts = ordered.ticks
    clock = ordered.clock
    assert starts is not None and clock is not None
    rows = np.arange(len(frame)) if ordered.rows is None else ordered.rows
    owners = np.repeat(np.arange(len(ordered.units)), np.diff(ordered.bounds))
    in_days = clock.kind == "instant" and clock.are_midnights(starts)
    limits, has_limit = _read_until(frame, until, ordered, rows, in_days)
    ends = _read_ends(frame, end, ordered, rows, in_days)
    unchecked = Spells(ordered.units, clock, owners, rows, starts, ends.first, ends.is_given, has_limit, {})
    _check_order(unchecked)

    is_replaced = ~unchecked.is_last & (starts == following(starts))
    _check_no_overlap(_only(unchecked, ~is_replaced))
    is_late = has_limit & (starts > limits)
    is_kept = ~is_replaced & ~is_late
    if not is_kept.any():
        raise EmptyDataError("Every record starts after until=. It is a time like the starts, and not a length.")
    counts = {SAME_START: np.count_nonzero(is_replaced & ~is_late), AFTER_UNTIL: np.count_nonzero(is_late)}
    left_out = {reason: int(number) for reason, number in counts.items() if number}
    spells = _only(replace(unchecked, ends=ends.last, left_out=left_out), is_kept)
    return _closed(spells, limits[is_kept], has_limit[is_kept], codes[spells.rows] != GAP)


def _only(spells: Spells, is_kept: Array) -> Spells:
    if is_kept.all():
        return spells
    names = ("owners", "rows", "starts", "ends", "has_end", "reaches_until")
    return replace(spells, **{name: getattr(spells, name)[is_kept] for name in names})


def _closed(spells: Spells, limits: Array, has_limit: Array, has_state: Array) -> Spells:
    """The spells with an end for each, which is neither after the next start nor after its unit's `until`."""
    starts = spells.starts
    is_last = spells.is_last
    is_open = is_last & ~spells.has_end & ~has_limit
    endless = np.flatnonzero(is_open & has_state)
    if len(endless):
        raise ValueError(
            f"The last spell of {_describe(spells, endless[0])} has no end, and until= has no time for it. Give "
            "until=, the time or the column of times up to which the units were followed."
        )
    ends = np.where(spells.has_end, np.maximum(spells.ends, starts), starts)
    next_starts = following(starts)
    meets_next = ~is_last & (~spells.has_end | (ends >= next_starts - _slack(spells)))
    reaches_until = is_last & has_limit & (~spells.has_end | (ends >= limits - _slack(spells)))
    ends = np.select([meets_next, reaches_until], [next_starts, limits], ends)
    if spells.clock.kind == "instant" and ends.max() >= _YEAR_OF_NO_END:
        raise ValueError(
            f"The spell of {_describe(spells, ends.argmax())} ends in the year 9999, which looks like a code for no "
            "end. Give until=, the time up to which the units were followed."
        )
    return replace(spells, ends=ends, reaches_until=reaches_until)


def _slack(spells: Spells) -> float:
    if spells.starts.dtype.kind == "f" or spells.ends.dtype.kind == "f":
        return float(_ROUNDING * np.abs(spells.starts).max())
    return 0


def _read_ends(frame: pd.DataFrame, end: Hashable, ordered: OrderedRows, rows: Array, in_days: bool) -> _Ends:
    assert ordered.clock is not None
    if end is None:
        nothing = np.zeros(len(rows), dtype=np.int64)
        return _Ends(nothing, nothing, np.zeros(len(rows), dtype=bool))
    column = get_column(frame, end, "end=")
    first = read_times(column, end, ordered.clock).ticks
    last, is_blank = read_last_ticks(column, end, ordered.clock, in_days)
    return _Ends(first[rows], last[rows], ~is_blank[rows])


def _read_until(
    frame: pd.DataFrame, until: UserValue, ordered: OrderedRows, rows: Array, in_days: bool
) -> tuple[Array, Array]:
    """For each of the `rows`, the end of its unit's follow-up, and whether it has one."""
    clock = ordered.clock
    assert clock is not None and ordered.ticks is not None
    if until is None:
        return np.zeros(len(rows), dtype=np.int64), np.zeros(len(rows), dtype=bool)
    if isinstance(until, str) and until in [*frame.columns, *frame.index.names]:
        ticks, is_blank = read_last_ticks(get_column(frame, until, "until="), until, clock, in_days)
        return _one_for_each_unit(ticks[rows], ~is_blank[rows], ordered, until)
    message = f"until= takes one time like the starts, such as {_time(clock, ordered.ticks[0])}, or a column's name"
    if pd.api.types.is_list_like(until) or isinstance(until, bool | np.bool_):
        raise ValueError(f"{message}, not a {type(until).__name__}. Put each unit's own time in a column.")
    try:
        ticks, is_blank = read_last_ticks(pd.Series([until]), "until=", clock, in_days)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{message}, not {until!r}. {describe_columns(frame, until)}") from error
    return ticks.repeat(len(rows)), ~is_blank.repeat(len(rows))


def _one_for_each_unit(ticks: Array, is_given: Array, ordered: OrderedRows, name: str) -> tuple[Array, Array]:
    """The one time that each unit's rows give, in all its rows, and whether any gives it."""
    firsts = ordered.bounds[:-1]
    lengths = np.diff(ordered.bounds)
    latest = np.maximum.reduceat(np.where(is_given, ticks, ticks.min()), firsts).repeat(lengths)
    differing = np.flatnonzero(is_given & (ticks != latest))
    if len(differing):
        unit = ordered.units[np.searchsorted(firsts, differing[0], side="right") - 1]
        raise ValueError(
            f"until= ({name!r}) varies within unit {plain(unit)!r}, but is the end of a unit's whole follow-up. If the "
            "column holds the end of each spell, pass it as end=."
        )
    return latest, np.logical_or.reduceat(is_given, firsts).repeat(lengths)


def _check_order(spells: Spells) -> None:
    backwards = np.flatnonzero(spells.has_end & (spells.ends < spells.starts - _slack(spells)))
    if len(backwards):
        raise ValueError(
            f"{len(backwards):,} spell(s) end before they start, first that of {_describe(spells, backwards[0])}. "
            "Correct them. end= takes times like the starts, not lengths, and a blank for a spell that goes on."
        )


def _check_no_overlap(spells: Spells) -> None:
    runs_over = spells.ends > following(spells.starts) + _slack(spells)
    overlaps = np.flatnonzero(spells.has_end & ~spells.is_last & runs_over)
    if len(overlaps):
        first = overlaps[0]
        raise ValueError(
            f"{len(overlaps):,} spell(s) overlap the next, first that of {_describe(spells, first)}, whose next starts "
            f"at {_time(spells.clock, spells.starts[first + 1])}. A unit is in one state at a time, so shorten one "
            "of them, or leave out end= to let each hold until the next starts."
        )


def _describe(spells: Spells, spell: int | np.integer) -> str:
    text = f"unit {plain(spells.units[spells.owners[spell]])!r} from {_time(spells.clock, spells.starts[spell])}"
    if spells.has_end[spell]:
        text += f" to {_time(spells.clock, spells.ends[spell])}"
    return text


def _time(clock: Clock, tick: UserValue) -> str:
    return str(plain(pd.Index(clock.times(np.array([tick])))[0]))
