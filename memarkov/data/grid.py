"""Rows of a table put in order and placed on the time grid."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov.data.clock import Clock, check_not_calendar_codes, count_steps, read_times
from memarkov.data.frames import EmptyDataError, factorize, is_plain_integer, is_text, plain
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.data.time_text import times_in_labels, uneven_labels
from memarkov.numerics.arrays import Array, blocks, bounds_of, ranges
from memarkov.report import listing

# The grid may hold this many unobserved steps, or this many for each row if that is more.
_MAX_FILL, _MAX_FILL_PER_ROW = 20_000_000, 10


@dataclass(frozen=True)
class Arrangement:
    """Rows in unit and time order: `rows` lists them, or is None if they already are.

    `offsets` counts the steps since each unit's first row, or is None if each row is one step on.
    """

    units: pd.Index
    bounds: Array
    rows: Array | None
    offsets: Array | None
    entry: Array
    clock: Clock | None
    empty_rows: int = 0
    interleaved: bool = False


def arrange_long(
    unit: pd.Series, time: pd.Series | None, observed: Array, names: tuple[Any, Any], step: Any
) -> Arrangement:
    """Order the rows of a long table. `observed` holds the state codes, and `names` the two column names."""
    unit_name, time_name = names
    if time is None and step is not None:
        raise ValueError("step= needs a time column.")
    ticks, timeless, clock = (None, None, None) if time is None else read_times(time, time_name, step)
    bounds, owner, units = _read_units(unit, unit_name)
    rows, empty_rows = None, 0
    if bounds is None or timeless is not None:
        owner = np.repeat(np.arange(len(units)), np.diff(bounds)) if bounds is not None else owner
        rows = _usable_rows(unit, owner, timeless, observed, names)
        empty_rows = len(unit) - len(rows)
        if empty_rows:
            present, owner = np.unique(owner[rows], return_inverse=True)
            units, ticks = units[present], None if ticks is None else ticks[rows]
        bounds = bounds_of(np.bincount(owner, minlength=len(units)))
    interleaved = rows is not None and bool((owner[1:] < owner[:-1]).any())
    even = None if interleaved or ticks is None else _even_spacing(ticks, bounds)
    if interleaved or (ticks is not None and even is None):
        owner = np.repeat(np.arange(len(units)), np.diff(bounds)) if rows is None else owner
        if (order := _sorting_order(owner, ticks)) is not None:
            rows = order if rows is None or not empty_rows else rows[order]
            if ticks is not None:
                ticks = ticks[order]
                even = _even_spacing(ticks, bounds)
    ambiguous = interleaved and not units.is_monotonic_increasing
    base = Arrangement(
        units.rename(unit_name), bounds, rows, None, np.zeros(len(units), int), None, empty_rows, ambiguous
    )
    return base if ticks is None or clock is None else _on_grid(base, ticks, even, clock, time_name)


def _read_units(unit: pd.Series, name: Hashable) -> tuple[Array | None, Array, pd.Index]:
    """The bounds of the units if their rows are together, or else each row's unit; and their ids."""
    if is_plain_integer(unit):
        ids = unit.to_numpy()
        starts, firsts = [np.zeros(len(ids[:1]), dtype=np.int64)], [ids[:1]]
        for block in blocks(len(ids) - 1):
            # The ids are picked out while their block is still in the cache.
            changes = np.flatnonzero(ids[1:][block] != ids[block])
            starts.append(changes + (block.start + 1))
            firsts.append(ids[1:][block].take(changes))
        if (units := pd.Index(np.concatenate(firsts), copy=False)).is_monotonic_increasing:
            return np.concatenate([*starts, [len(ids)]]), starts[0][:0], units
    owner, units = factorize(unit)
    if is_text(units):
        stripped = units.astype(str).str.strip()
        if stripped.str.startswith("0").any():
            stripped = stripped.str.replace(r"^0+(\d+)$", r"\1", regex=True)
        if (units.inferred_type != "string" or (stripped != units).any()) and stripped.has_duplicates:
            alike = units[stripped == stripped[stripped.duplicated()][0]]
            raise ValueError(
                f"Unit column {name!r} has look-alike ids: {listing(map(repr, alike))}. Spell them one way."
            )
    elif units.dtype.kind == "f" and len(units):
        if np.abs(units).max() > 2.0**53:
            raise ValueError(f"Unit column {name!r} has ids too long for floating point. Read it with dtype=str.")
        units = units.astype(np.int64) if (units.to_numpy(float) % 1 == 0).all() else units
    if len(owner) and owner[0] == 0 and not (owner[1:] < owner[:-1]).any():
        return bounds_of(np.bincount(owner)), owner, units
    return None, owner, units


def _usable_rows(
    unit: pd.Series, owner: Array, timeless: Array | None, observed: Array, names: tuple[Any, Any]
) -> Array:
    """Rows with a unit and a time. Any other row must be empty, or a state would be lost."""
    lacking = {names[0]: owner < 0} | ({} if timeless is None else {names[1]: timeless})
    for name, mask in lacking.items():
        if len(lost := np.flatnonzero(mask & (observed != GAP))):
            whose = f" (unit {plain(unit.iloc[lost[0]])!r})" if owner[lost[0]] >= 0 else ""
            raise ValueError(
                f"Column {name!r} is missing in {len(lost):,} row(s) that have a state, first in row "
                f"{plain(unit.index[lost[0]])!r}{whose}. Fill it in (Series.ffill for merged cells) or drop those rows."
            )
    return np.flatnonzero(~np.logical_or.reduce(list(lacking.values())))


def _even_spacing(ticks: Array, bounds: Array) -> tuple[Any, Array] | None:
    """The interval between successive rows, if all units have the same positive one, and each unit's first tick."""
    start = 0 if bounds[1] > 1 else bounds[np.argmax(np.diff(bounds) > 1)]
    if len(ticks) < len(bounds) or not (interval := ticks[start + 1] - ticks[start]) > 0:
        return None
    entry = np.empty(len(bounds) - 1, dtype=ticks.dtype)
    entry[0] = ticks[0]
    for block in blocks(len(ticks) - 1):
        later, entering = ticks[1:][block], slice(*np.searchsorted(bounds, [block.start + 1, block.stop + 1]))
        differs, firsts = later - ticks[block] != interval, bounds[entering] - (block.start + 1)
        differs[firsts], entry[entering] = False, later.take(firsts)
        if differs.any():
            return None
    return interval, entry


def _sorting_order(owner: Array, ticks: Array | None) -> Array | None:
    """The order of the rows by unit and then time, or None if they are in it."""
    if ticks is None:
        return np.argsort(owner, kind="stable")
    if ((owner[1:] > owner[:-1]) | ((owner[1:] == owner[:-1]) & (ticks[1:] >= ticks[:-1]))).all():
        return None
    keys, times = pd.factorize(ticks, sort=True)
    keys += owner * len(times)
    if (size := (int(owner.max()) + 1) * len(times)) <= 3 * len(keys):
        # Most unit-times occur, so dropping each row into its slot beats a comparison sort.
        slots: Array = np.full(size, -1, dtype=np.int32 if size < 2**31 else np.int64)
        slots[keys] = np.arange(len(keys), dtype=slots.dtype)
        if len(order := slots[slots >= 0]) == len(keys):
            return order
    return np.argsort(keys)


def _on_grid(
    base: Arrangement, ticks: Array, even: tuple[Any, Array] | None, clock: Clock, name: Hashable
) -> Arrangement:
    starts = base.bounds[:-1]
    interval, entry = even or (None, ticks[starts])
    base = replace(base, entry=entry)
    if interval is not None and clock.step in (None, interval):
        return replace(base, clock=count_steps(np.array([interval]), clock, name)[1])
    later = np.ones(len(ticks), dtype=bool)
    later[starts] = False
    intervals = np.diff(ticks)[later[1:]]
    if not intervals.all():
        repeats = np.flatnonzero(later)[intervals == 0]
        units = base.units[np.searchsorted(base.bounds, repeats[:4], side="right") - 1]
        times = pd.Index(clock.times(ticks[repeats[:4]]))
        examples = listing(f"unit {plain(u)!r} at {plain(t)}" for u, t in zip(units, times, strict=True))
        raise ValueError(
            f"{len(repeats):,} row(s) repeat a unit and time ({base.units.name!r}, {name!r}): {examples}. "
            "Keep one row for each."
        )
    if clock.kind == "number" and clock.step is None:
        check_not_calendar_codes(ticks, name)
    offsets = np.zeros(len(ticks), dtype=np.int64)
    offsets[later], clock = count_steps(intervals, clock, name)
    np.cumsum(offsets, out=offsets)
    offsets -= np.repeat(offsets[starts], np.diff(base.bounds))
    return replace(base, offsets=offsets, clock=clock)


def arrange_wide(units: pd.Index, labels: list[Hashable], times: Any, step: Any) -> tuple[Arrangement, Array]:
    """The arrangement of a wide table read row by row, and the order in which to read its columns."""
    given = times is not None
    if isinstance(times, dict | pd.Series) and set(times.keys()) >= set(labels):
        times = [times[label] for label in labels]
    elif isinstance(times, dict | set):
        raise ValueError("times= must be a list in the order of the columns, or be keyed by them all.")
    if given and len(times) != len(labels):
        raise ValueError(f"times= has {len(times)} entries for {len(labels)} columns of states.")
    values = pd.Series(times) if given else times_in_labels(labels)
    timed = values is not None and (given or step is not None or labels != list(range(len(labels))))
    ticks, missing, clock = read_times(values if timed else pd.Series(range(len(labels))), "times", step)
    order = np.argsort(ticks, kind="stable")
    intervals = np.diff(ticks[order] if given else ticks)
    if given and (missing is not None or not intervals.all()):
        raise ValueError("times= must give each column its own time, with none missing.")
    if not given and ((intervals <= 0).any() or not (step or np.allclose(intervals, intervals[:1]))):
        raise uneven_labels(labels)
    steps, clock = count_steps(intervals, clock, "times", scheduled=True)
    offsets = None if (steps == 1).all() else np.tile(bounds_of(steps), len(units))
    bounds = np.arange(len(units) + 1) * len(labels)
    return Arrangement(units, bounds, None, offsets, np.full(len(units), ticks.min()), clock if timed else None), order


def place(codes: Array, n_states: int, arranged: Arrangement) -> tuple[Sequences, Array | None, Array | None, Array]:
    """Sequences that run from each unit's first observed state to its last.

    Also returns the source row of each position and the units kept (each None if unchanged), and the
    ticks of their first observations.
    """
    rows, offsets, bounds = arranged.rows, arranged.offsets, arranged.bounds
    codes = codes if rows is None else codes[rows]
    if not len(codes) or codes.max() == GAP:
        raise EmptyDataError("The data have no observed state.")
    if offsets is None and codes.min() != GAP:
        return Sequences(codes, bounds, n_states), rows, None, arranged.entry
    offsets = ranges(0, np.diff(bounds)) if offsets is None else offsets
    seen = np.flatnonzero(codes != GAP)
    cuts = np.searchsorted(seen, bounds)
    kept = np.flatnonzero(np.diff(cuts))
    first, last = seen[cuts[kept]], seen[cuts[kept + 1] - 1]
    lengths = offsets[last] - offsets[first] + 1
    if (fill := lengths.sum(dtype=float) - len(seen)) > max(_MAX_FILL, _MAX_FILL_PER_ROW * len(seen)):
        raise ValueError(
            f"The time grid would have {fill:,.0f} unobserved steps for {len(seen):,} observations; "
            f"the longest span is that of unit {plain(arranged.units[kept[lengths.argmax()]])!r}. "
            "Check the times, or use a longer step."
        )
    new_bounds = bounds_of(lengths)
    inside = ranges(first, last - first + 1)
    positions = offsets[inside] + np.repeat(new_bounds[:-1] - offsets[first], last - first + 1)
    placed, source = np.full(new_bounds[-1], GAP, dtype=np.int16), np.full(new_bounds[-1], -1)
    placed[positions] = codes[inside]
    source[positions] = inside if rows is None else rows[inside]
    entry = arranged.entry[kept] + offsets[first] * ((arranged.clock and arranged.clock.step) or 1)
    return (Sequences(placed, new_bounds, n_states), source, kept if len(kept) < len(bounds) - 1 else None, entry)
