"""Rows of a table put in order and placed on the time grid."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.clock import Clock, read_times
from memarkov.data.frames import EmptyDataError, factorize, is_plain_integer, is_text, plain
from memarkov.data.read.steps import OTHER_LAYOUTS, Intervals, fit_clock
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP
from memarkov.data.time_text import counts_up_evenly, times_in_labels, uneven_labels
from memarkov.numerics.arrays import blocks, bounds_of, ranges
from memarkov.report.text import listing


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


def arrange_long(keys: list[pd.Series], time: pd.Series | None, observed: Array, step: Any) -> Arrangement:
    """Order the rows of a long table, and count their steps. `keys` identify the units; `observed` are the states."""
    base, ticks, even = order_rows(keys, time, observed, step)
    return base if time is None or ticks is None else _on_grid(base, ticks, even, time.name)


def order_rows(
    keys: list[pd.Series], time: pd.Series | None, observed: Array, step: Any
) -> tuple[Arrangement, Array | None, tuple[Any, Array] | None]:
    """The rows in order, not yet on a grid; their ticks in that order; and what `_even_spacing` finds."""
    if time is None and step is not None:
        raise ValueError("step= needs a time column. Give time=, or leave step= out.")
    ticks, timeless, clock = (None, None, None) if time is None else read_times(time, time.name, step)
    bounds, owner, units = _read_units(keys, len(observed))
    rows = None
    empty_rows = 0
    if bounds is None or timeless is not None:
        owner = np.repeat(np.arange(len(units)), np.diff(bounds)) if bounds is not None else owner
        unusable = owner < 0 if timeless is None else timeless | (owner < 0)
        _check_rows_are_empty(keys if time is None else [*keys, time], unusable & (observed != GAP), owner, units)
        rows = np.flatnonzero(~unusable)
        empty_rows = len(observed) - len(rows)
        if empty_rows:
            present, owner = np.unique(owner[rows], return_inverse=True)
            units = units[present]
            ticks = None if ticks is None else ticks[rows]
        bounds = bounds_of(np.bincount(owner, minlength=len(units)))
    if not bounds[-1]:
        raise EmptyDataError("The data have no observed state.", 0, empty_rows)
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
    return Arrangement(units, bounds, rows, None, np.zeros(len(units), int), clock, empty_rows, ambiguous), ticks, even


def _read_units(keys: list[pd.Series], n_rows: int) -> tuple[Array | None, Array, pd.Index]:
    """The bounds of the units if their rows are together, or else each row's unit; and their ids."""
    if not keys:
        return np.array([0, n_rows]), np.zeros(0, dtype=np.int64), pd.Index([0], name="unit")
    if len(keys) == 1 and is_plain_integer(keys[0]):
        ids = keys[0].to_numpy()
        starts, firsts = [np.zeros(len(ids[:1]), dtype=np.int64)], [ids[:1]]
        for block in blocks(len(ids) - 1):
            # The ids are picked out while their block is still in the cache.
            changes = np.flatnonzero(ids[1:][block] != ids[block])
            starts.append(changes + (block.start + 1))
            firsts.append(ids[1:][block].take(changes))
        if (units := pd.Index(np.concatenate(firsts), copy=False, name=keys[0].name)).is_monotonic_increasing:
            return np.concatenate([*starts, [len(ids)]]), starts[0][:0], units
    owner, units = _read_ids(keys[0]) if len(keys) == 1 else _combine([_read_ids(key) for key in keys])
    if len(owner) and owner[0] == 0 and not (owner[1:] < owner[:-1]).any():
        return bounds_of(np.bincount(owner)), owner, units
    return None, owner, units


def _read_ids(key: pd.Series) -> tuple[Array, pd.Index]:
    codes, ids = factorize(key)
    if is_text(ids):
        stripped = ids.astype(str).str.strip()
        if stripped.str.startswith("0").any():
            stripped = stripped.str.replace(r"^0+(\d+)$", r"\1", regex=True)
        if (ids.inferred_type != "string" or (stripped != ids).any()) and stripped.has_duplicates:
            alike = ids[stripped == stripped[stripped.duplicated()][0]]
            raise ValueError(
                f"Unit column {key.name!r} has look-alike ids: {listing(map(repr, alike))}. Spell them one way."
            )
    elif ids.dtype.kind == "f" and len(ids):
        if np.abs(ids).max() > 2.0**53:
            raise ValueError(f"Unit column {key.name!r} has ids too long for floating point. Read it with dtype=str.")
        ids = ids.astype(np.int64) if (ids.to_numpy(float) % 1 == 0).all() else ids
    return codes, ids.rename(key.name)


def _combine(parts: list[tuple[Array, pd.Index]]) -> tuple[Array, pd.Index]:
    """The codes and ids of the combinations that occur, in order of appearance. An incomplete one gets -1."""
    rows = np.flatnonzero(np.logical_and.reduce([codes >= 0 for codes, _ in parts]))
    combined = parts[0][0][rows]
    for codes, ids in parts[1:]:
        combined = pd.factorize(combined * len(ids) + codes[rows])[0]
    owner = np.full(len(parts[0][0]), -1)
    owner[rows] = combined
    firsts = rows[distinct(combined)[0]]
    return owner, pd.MultiIndex.from_arrays([ids[codes[firsts]] for codes, ids in parts])


def _check_rows_are_empty(columns: list[pd.Series], is_lost: Array, owner: Array, units: pd.Index) -> None:
    """A row without a unit or a time must be empty, or its state would be lost."""
    if len(lost := np.flatnonzero(is_lost)):
        row = lost[0]
        column = next(column for column in columns if factorize(column.iloc[[row]])[0][0] < 0)
        whose = f" (unit {plain(units[owner[row]])!r})" if owner[row] >= 0 else ""
        raise ValueError(
            f"Column {column.name!r} is missing in {len(lost):,} row(s) that have a state, first in row "
            f"{plain(column.index[row])!r}{whose}. Fill it in (Series.ffill for merged cells) or drop those rows."
        )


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


def _on_grid(base: Arrangement, ticks: Array, even: tuple[Any, Array] | None, name: Hashable) -> Arrangement:
    clock = base.clock or Clock()
    if even is not None and clock.step in (None, even[0]):
        return replace(base, entry=even[1], clock=replace(clock, step=plain(np.round(even[0], 10))))
    starts = base.bounds[:-1]
    later = np.ones(len(ticks), dtype=bool)
    later[starts] = False
    lengths = np.diff(ticks)[later[1:]]

    def unit(interval: Any) -> Any:
        return base.units[np.searchsorted(base.bounds, np.flatnonzero(later)[interval], side="right") - 1]

    intervals = Intervals(lengths, ticks[later], unit)
    if len(repeats := np.flatnonzero(lengths == 0)):
        times = pd.Index(clock.times(intervals.ends[repeats[:4]]))
        examples = listing(f"unit {plain(unit(i))!r} at {plain(t)}" for i, t in zip(repeats, times, strict=False))
        raise ValueError(
            f"{len(repeats):,} row(s) repeat a unit and time ({listing(map(repr, [*base.units.names, name]))}): "
            f"{examples}. Keep one row for each, or name more columns in unit=. {OTHER_LAYOUTS}"
        )
    fitted = fit_clock(intervals, clock, name)
    if clock.utc and not fitted.utc:
        ticks = clock.local_ticks(ticks)
        lengths = np.diff(ticks)[later[1:]]
    offsets = np.zeros(len(ticks), dtype=np.int64)
    offsets[later] = np.rint(lengths / (fitted.step or 1))
    np.cumsum(offsets, out=offsets)
    offsets -= np.repeat(offsets[starts], np.diff(base.bounds))
    return replace(base, offsets=offsets, entry=ticks[starts], clock=fitted)


def arrange_wide(
    units: pd.Index, labels: list[Hashable], times: pd.Series | None, step: Any
) -> tuple[Arrangement, Array]:
    """The arrangement of a wide table read row by row, and the order in which to read its columns."""
    values = times_in_labels(labels) if times is None else times
    # The labels of a bare array only count its columns.
    timed = values is not None and (times is not None or step is not None or labels != list(range(len(labels))))
    ticks, missing, clock = read_times(values if timed else pd.Series(range(len(labels))), "times", step)
    order = np.argsort(ticks, kind="stable")
    if times is None and not (counts_up_evenly(ticks) or (step is not None and (np.diff(ticks) > 0).all())):
        raise uneven_labels(labels)
    ticks = ticks[order]
    if missing is not None or not np.diff(ticks).all():
        raise ValueError("times= must give each column its own time, with none missing.")
    fitted = fit_clock(Intervals(np.diff(ticks), ticks[1:]), clock, "times")
    if clock.utc and not fitted.utc:
        ticks = clock.local_ticks(ticks)
    steps = np.rint(np.diff(ticks) / (fitted.step or 1)).astype(np.int64)
    offsets = None if (steps == 1).all() else np.tile(bounds_of(steps), len(units))
    bounds = np.arange(len(units) + 1) * len(labels)
    return Arrangement(units, bounds, None, offsets, np.full(len(units), ticks[0]), fitted if timed else None), order


def place(codes: Array, n_states: int, arranged: Arrangement) -> tuple[Sequences, Array | None, Array | None, Array]:
    """Sequences that run from each unit's first observed state to its last.

    Also returns the source row of each position and the units kept (each None if unchanged), and the
    ticks of their first observations.
    """
    rows, offsets, bounds = arranged.rows, arranged.offsets, arranged.bounds
    codes = codes if rows is None else codes[rows]
    if not len(codes) or codes.max() == GAP:
        raise EmptyDataError("The data have no observed state.", len(arranged.units), arranged.empty_rows)
    if offsets is None and codes.min() != GAP:
        return Sequences(codes, bounds, n_states), rows, None, arranged.entry
    offsets = ranges(0, np.diff(bounds)) if offsets is None else offsets
    seen = np.flatnonzero(codes != GAP)
    cuts = np.searchsorted(seen, bounds)
    kept = np.flatnonzero(np.diff(cuts))
    first, last = seen[cuts[kept]], seen[cuts[kept + 1] - 1]
    lengths = offsets[last] - offsets[first] + 1
    if (fill := lengths.sum(dtype=float) - len(seen)) > max(
        limits.UNOBSERVED_STEPS, limits.UNOBSERVED_STEPS_PER_ROW * len(seen)
    ):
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
