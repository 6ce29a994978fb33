"""The observations of a long or wide table, placed on the time grid."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserValue
from memarkov.data.clock import Clock
from memarkov.data.frames import plain
from memarkov.data.read.rows import OrderedRows
from memarkov.data.read.steps import RECORDS_OF_CHANGES, Intervals, check_not_date_codes, fit_clock
from memarkov.data.read.times import read_times
from memarkov.data.read.wave_labels import counts_up_evenly, times_in_labels, uneven_labels
from memarkov.numerics.arrays import bounds_of
from memarkov.report.text import listing


@dataclass(frozen=True)
class Arrangement:
    """The unit and the step of each row of states. In a wide table, each cell counts as a row.

    Attributes
    ----------
    units, bounds, rows, empty_rows, interleaved
        As in `OrderedRows`.
    entry : array (units,)
        The tick of each unit's first row.
    offsets : array (rows,) or None
        For the rows in order, the steps since the unit's first. None if each is one step after the one before.
    clock : Clock or None
        With its step, if any unit has two rows.
    ticks : array (rows,) or None
        In continuous time, the times of the rows in order.
    """

    units: pd.Index
    bounds: Array
    entry: Array
    rows: Array | None = None
    offsets: Array | None = None
    clock: Clock | None = None
    empty_rows: int = 0
    interleaved: bool = False
    ticks: Array | None = None

    @classmethod
    def untimed(cls, units: pd.Index, bounds: Array) -> "Arrangement":
        """Rows that are in order, and one step each."""
        return cls(units, bounds, entry=np.zeros(len(units), dtype=np.int64))


def arrange_long(ordered: OrderedRows, name: Hashable) -> Arrangement:
    """Count the steps between the rows of a long table, whose time column errors call `name`."""
    bounds = ordered.bounds
    ticks = ordered.ticks
    clock = ordered.clock
    spacing = ordered.spacing
    untimed = Arrangement.untimed(ordered.units, bounds)
    arranged = replace(untimed, rows=ordered.rows, empty_rows=ordered.empty_rows, interleaved=ordered.interleaved)
    if ticks is None or clock is None:
        return arranged
    if spacing is not None and clock.step in (None, spacing.interval) and not clock.is_continuous:
        step = plain(np.round(spacing.interval, 10))
        return replace(arranged, entry=spacing.entry, clock=replace(clock, step=step))
    # An interval ends at each row but the first of a unit.
    starts = bounds[:-1]
    is_later = np.ones(len(ticks), dtype=bool)
    is_later[starts] = False
    lengths = np.diff(ticks)[is_later[1:]]

    def unit_of(interval: int) -> Label:
        row = np.flatnonzero(is_later)[interval]
        return ordered.units[np.searchsorted(bounds, row, side="right") - 1]

    intervals = Intervals(lengths, ticks[is_later], unit_of)
    repeats = np.flatnonzero(lengths == 0)
    if len(repeats):
        shown = repeats[:4]
        times = pd.Index(clock.times(intervals.ends[shown]))
        examples = [f"unit {plain(unit_of(i))!r} at {plain(time)}" for i, time in zip(shown, times, strict=True)]
        raise ValueError(
            f"{len(repeats):,} row(s) repeat a unit and time ({listing(map(repr, [*ordered.units.names, name]))}): "
            f"{listing(examples)}. Keep one row for each, or name more columns in unit=. {RECORDS_OF_CHANGES}"
        )
    if clock.is_continuous:
        check_not_date_codes(intervals, clock, name)
        # Integer ticks may still be the user's own array.
        return replace(arranged, entry=ticks[starts], clock=clock, ticks=ticks.copy())
    fitted = fit_clock(intervals, clock, name)
    if clock.utc and not fitted.utc:
        ticks = clock.local_ticks(ticks)
        lengths = np.diff(ticks)[is_later[1:]]
    # The steps are summed over the whole table, and each unit's start is then taken off.
    offsets = np.zeros(len(ticks), dtype=np.int64)
    offsets[is_later] = np.rint(lengths / (fitted.step or 1))
    np.cumsum(offsets, out=offsets)
    offsets -= np.repeat(offsets[starts], np.diff(bounds))
    return replace(arranged, offsets=offsets, entry=ticks[starts], clock=fitted)


def arrange_wide(
    units: pd.Index, labels: list[Hashable], times: pd.Series | None, step: UserValue
) -> tuple[Arrangement, Array]:
    """Count the steps between the columns of a wide table.

    Parameters
    ----------
    units : pandas.Index (units,)
    labels : list (waves,)
    times : Series (waves,) or None
        With None, the times are those that the labels spell out.
    step
        As in `read_times`.

    Returns
    -------
    arrangement : Arrangement
        For the cells, read unit by unit with the waves in order of time.
    order : array (waves,)
        The waves in that order.
    """
    numbering = list(range(len(labels)))
    values = times
    # The labels of a bare array only count its columns.
    if times is None and (step is not None or labels != numbering):
        values = times_in_labels(labels)
    is_timed = values is not None
    if values is None:
        values = pd.Series(numbering)
    ticks, is_missing, clock = read_times(values, "times", step)
    if times is None:
        # With step=, uneven labels mean that waves are absent.
        has_known_gaps = step is not None and (np.diff(ticks) > 0).all()
        if not (has_known_gaps or counts_up_evenly(ticks)):
            raise uneven_labels(labels)
    order = np.argsort(ticks, kind="stable")
    ticks = ticks[order]
    if is_missing is not None or not np.diff(ticks).all():
        raise ValueError("times= must give each column its own time, with none missing.")
    fitted = fit_clock(Intervals(np.diff(ticks), ticks[1:]), clock, "times")
    if clock.utc and not fitted.utc:
        ticks = clock.local_ticks(ticks)
    steps = np.rint(np.diff(ticks) / (fitted.step or 1)).astype(np.int64)
    offsets = None
    if (steps != 1).any():
        offsets = np.tile(bounds_of(steps), len(units))
    bounds = np.arange(len(units) + 1) * len(labels)
    entry = np.full(len(units), ticks[0])
    return Arrangement(units, bounds, entry, offsets=offsets, clock=fitted if is_timed else None), order
