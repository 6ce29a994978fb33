"""The rows of a long table, put in order of unit and time.

Most tables are in that order already, with integer ids and evenly spaced times. They are recognised in one pass over
each column, and nothing is hashed or sorted.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.clock import Clock
from memarkov.data.frames import EmptyDataError, factorize, is_plain_integer, is_text, plain
from memarkov.data.read.times import read_moments, read_times
from memarkov.data.sequences import distinct
from memarkov.data.states import GAP
from memarkov.numerics.arrays import blocks, bounds_of
from memarkov.report.text import listing


class EvenSpacing(NamedTuple):
    """The one interval between all successive rows of a unit, and each unit's first tick."""

    interval: float
    entry: Array


@dataclass(frozen=True)
class OrderedRows:
    """The rows that are not empty, in order of unit and time.

    Attributes
    ----------
    units : pandas.Index (units,)
        The ids, in order of appearance.
    bounds : array (units + 1,)
        Where each unit's rows start in this order, and where the last ends.
    rows : array (rows,) or None
        Their places in the table, or None if the table is in this order.
    ticks : array (rows,) or None
    clock : Clock or None
        Both are None without a time column.
    spacing : EvenSpacing or None
        None unless the times are evenly spaced.
    empty_rows : int
        The rows that were left out.
    interleaved : bool
        As in `Covariates`.
    """

    units: pd.Index
    bounds: Array
    rows: Array | None
    ticks: Array | None
    clock: Clock | None
    spacing: EvenSpacing | None
    empty_rows: int
    interleaved: bool


class _Units(NamedTuple):
    """The ids. With them come `bounds` if each unit's rows are together, or else each row's `owner`, -1 for none."""

    ids: pd.Index
    bounds: Array | None = None
    owner: Array | None = None

    def owners(self) -> Array:
        if self.bounds is not None:
            return np.repeat(np.arange(len(self.ids)), np.diff(self.bounds))
        assert self.owner is not None
        return self.owner


def order_rows(
    keys: list[pd.Series], time: pd.Series | None, codes: Array, step: UserValue, continuous: bool = False
) -> OrderedRows:
    """Put the rows of a long table in order.

    Parameters
    ----------
    keys : list of Series (rows,)
        The columns that identify a unit. With none, the table is one unit.
    time : Series (rows,) or None
        With None, each unit's rows keep their order.
    codes : array (rows,)
        The states. A row without a unit or a time must have none.
    step
        As in `read_times`.
    continuous : bool
        Whether the times lie on no grid. `step` is then None or a clock.
    """
    ticks = None
    is_timeless = None
    clock = None
    if time is not None and continuous:
        ticks, is_timeless, clock = read_moments(time, time.name, "visits", step)
    elif time is not None:
        ticks, is_timeless, clock = read_times(time, time.name, step)
    elif step is not None:
        raise ValueError("step= needs a time column. Give time=, or leave step= out.")
    units = _read_units(keys, len(codes))
    rows = None
    empty_rows = 0
    if units.bounds is None or is_timeless is not None:
        rows = _usable_rows(keys, time, is_timeless, codes, units)
    if rows is not None:
        empty_rows = len(codes) - len(rows)
        present, owner = np.unique(units.owners()[rows], return_inverse=True)
        units = _grouped(owner, units.ids[present])
        if ticks is not None:
            ticks = ticks[rows]
    if empty_rows == len(codes):
        raise EmptyDataError("The data have no observed state.", 0, empty_rows)
    bounds = units.bounds
    spacing = None
    if bounds is None:
        bounds = bounds_of(np.bincount(units.owners()))
    elif ticks is not None:
        spacing = _even_spacing(ticks, bounds)
    are_mixed = units.bounds is None
    order = None
    if are_mixed or (ticks is not None and spacing is None):
        order = _sorting_order(units.owners(), ticks)
    if order is not None:
        rows = order if rows is None else rows[order]
        if ticks is not None:
            ticks = ticks[order]
            spacing = _even_spacing(ticks, bounds)
    interleaved = are_mixed and not units.ids.is_monotonic_increasing
    return OrderedRows(units.ids, bounds, rows, ticks, clock, spacing, empty_rows, interleaved)


def _read_units(keys: list[pd.Series], n_rows: int) -> _Units:
    if not keys:
        return _Units(pd.Index([0], name="unit"), bounds=np.array([0, n_rows]))
    if len(keys) > 1:
        return _grouped(*_combine([_read_ids(key) for key in keys]))
    if is_plain_integer(keys[0]) and n_rows:
        runs = _runs_of_ids(keys[0])
        # If the runs' ids rise, no unit has two runs.
        if runs.ids.is_monotonic_increasing:
            return runs
    return _grouped(*_read_ids(keys[0]))


def _runs_of_ids(key: pd.Series) -> _Units:
    """Each run of equal ids as a unit."""
    ids = key.to_numpy()
    starts = [np.zeros(1, dtype=np.int64)]
    firsts = [ids[:1]]
    for block in blocks(len(ids) - 1):
        # The ids are picked out while their block is still in the cache.
        later = ids[1:][block]
        changes = np.flatnonzero(later != ids[block])
        starts.append(changes + (block.start + 1))
        firsts.append(later.take(changes))
    units = pd.Index(np.concatenate(firsts), copy=False, name=key.name)
    return _Units(units, bounds=np.concatenate([*starts, [len(ids)]]))


def _grouped(owner: Array, ids: pd.Index) -> _Units:
    """The units of rows whose owners are numbered in order of appearance."""
    if len(owner) and owner[0] == 0 and not (owner[1:] < owner[:-1]).any():
        return _Units(ids, bounds=bounds_of(np.bincount(owner)))
    return _Units(ids, owner=owner)


def _read_ids(key: pd.Series) -> tuple[Array, pd.Index]:
    """Each row's code, or -1, and the checked ids."""
    codes, ids = factorize(key)
    if is_text(ids):
        _check_no_look_alikes(ids, key)
    elif ids.dtype.kind == "f" and len(ids):
        if np.abs(ids).max() > 2.0**53:
            raise ValueError(f"Unit column {key.name!r} has ids too long for floating point. Read it with dtype=str.")
        # One empty row makes floats of a column of integers.
        if (ids.to_numpy(float) % 1 == 0).all():
            ids = ids.astype(np.int64)
    return codes, ids.rename(key.name)


def _check_no_look_alikes(ids: pd.Index, key: pd.Series) -> None:
    """Refuse ids that differ only in spaces, leading zeros or type, as 7, "7" and " 007" do."""
    stripped = ids.astype(str).str.strip()
    # There may be millions of ids, so each slow step is taken only if it can find something.
    if stripped.str.startswith("0").any():
        stripped = stripped.str.replace(r"^0+(\d+)$", r"\1", regex=True)
    has_changed = ids.inferred_type != "string" or (stripped != ids).any()
    if has_changed and stripped.has_duplicates:
        repeated = stripped[stripped.duplicated()][0]
        alike = ids[stripped == repeated]
        raise ValueError(
            f"Unit column {key.name!r} has look-alike ids: {listing(map(repr, alike))}. Spell them one way."
        )


def _combine(parts: list[tuple[Array, pd.Index]]) -> tuple[Array, pd.Index]:
    """The codes and ids of the combinations that occur, in order of appearance. An incomplete one gets -1."""
    is_complete = np.logical_and.reduce([codes >= 0 for codes, _ in parts])
    rows = np.flatnonzero(is_complete)
    first_codes, _ = parts[0]
    combined = first_codes[rows]
    for codes, ids in parts[1:]:
        # Numbering them anew after each column keeps the products from overflowing.
        combined, _ = pd.factorize(combined * len(ids) + codes[rows])
    owner = np.full(len(is_complete), -1)
    owner[rows] = combined
    example, _ = distinct(combined)
    first_rows = rows[example]
    return owner, pd.MultiIndex.from_arrays([ids[codes[first_rows]] for codes, ids in parts])


def _usable_rows(
    keys: list[pd.Series], time: pd.Series | None, is_timeless: Array | None, codes: Array, units: _Units
) -> Array | None:
    """The rows that have a unit and a time, or None if all do. Any other must be empty, or its state would be lost."""
    owner = units.owners()
    is_unusable = owner < 0
    if is_timeless is not None:
        is_unusable |= is_timeless
    if not is_unusable.any():
        return None
    lost = np.flatnonzero(is_unusable & (codes != GAP))
    if not len(lost):
        return np.flatnonzero(~is_unusable)
    row = lost[0]
    column = next(column for column in [*keys, time] if column is not None and _is_missing(column, row))
    where = f"row {plain(column.index[row])!r}"
    if owner[row] >= 0:
        where += f" (unit {plain(units.ids[owner[row]])!r})"
    raise ValueError(
        f"Column {column.name!r} is missing in {len(lost):,} row(s) that have a state, first in {where}. "
        "Fill it in (Series.ffill for merged cells) or drop those rows."
    )


def _is_missing(column: pd.Series, row: int) -> bool:
    _, values = factorize(column.iloc[[row]])
    return values.empty


def _even_spacing(ticks: Array, bounds: Array) -> EvenSpacing | None:
    """The spacing of the rows, if all units have the same positive one."""
    n_units = len(bounds) - 1
    if len(ticks) == n_units:
        return None
    # The first unit with two rows shows the interval. It is nearly always the first of all, which saves a search.
    start = 0
    if bounds[1] == 1:
        start = bounds[np.argmax(np.diff(bounds) > 1)]
    interval = ticks[start + 1] - ticks[start]
    if interval <= 0:
        return None
    entry = np.empty(n_units, dtype=ticks.dtype)
    entry[0] = ticks[0]
    for block in blocks(len(ticks) - 1):
        later = ticks[1:][block]
        differs = later - ticks[block] != interval
        # A unit's first row may be any time after the row before it.
        entering = slice(*np.searchsorted(bounds, [block.start + 1, block.stop + 1]))
        first_rows = bounds[entering] - (block.start + 1)
        differs[first_rows] = False
        if differs.any():
            return None
        entry[entering] = later.take(first_rows)
    return EvenSpacing(interval, entry)


def _sorting_order(owner: Array, ticks: Array | None) -> Array | None:
    """The order of the rows by unit and then time, or None if they are in it."""
    if ticks is None:
        return np.argsort(owner, kind="stable")
    is_next_unit = owner[1:] > owner[:-1]
    is_next_time = (owner[1:] == owner[:-1]) & (ticks[1:] >= ticks[:-1])
    if (is_next_unit | is_next_time).all():
        return None
    keys, times = pd.factorize(ticks, sort=True)
    keys += owner * len(times)
    n_slots = (int(owner.max()) + 1) * len(times)
    if n_slots <= 3 * len(keys):
        # Most unit-times occur, so dropping each row into its slot beats a comparison sort.
        slots: Array = np.full(n_slots, -1, dtype=np.int32 if n_slots < 2**31 else np.int64)
        slots[keys] = np.arange(len(keys), dtype=slots.dtype)
        order = slots[slots >= 0]
        # Two rows with one unit and time share a slot, and the error about them needs both.
        if len(order) == len(keys):
            return order
    # Of two spells with one start, the later row wins.
    return np.argsort(keys, kind="stable")
