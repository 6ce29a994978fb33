"""The length of one step, found from the intervals between a unit's successive times."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label
from memarkov.data.clock import Clock
from memarkov.data.frames import plain
from memarkov.report.text import listing

RECORDS_OF_CHANGES = "If each row records a change of state, use Panel.from_spells."
_IRREGULAR_VISITS = (
    "For visits at irregular times, pass continuous=True to Panel.from_long and fit ContinuousTimeChain."
)
# Intervals off the grid of all the others are taken for mistakes if their share is at most this.
_RARE = 0.1
# Numbers are taken for dates only if their years lie between these.
_FIRST_YEAR = 1800
_LAST_YEAR = 2200


class _DateCode(NamedTuple):
    """A way to write a date as a number: `scale * number = width * year + part`, with a part from 1 to `last_part`."""

    scale: int
    width: int
    last_part: int


_WITH_DAYS = _DateCode(scale=1, width=10_000, last_part=1231)  # 20201231
_DATE_CODES = (
    _DateCode(scale=1, width=100, last_part=53),  # 202012, for a month or a week
    _DateCode(scale=1, width=10, last_part=4),  # 20204
    _DateCode(scale=100, width=100, last_part=12),  # 2020.12
    _DateCode(scale=10, width=10, last_part=4),  # 2020.4
    _WITH_DAYS,
)


class StepError(ValueError):
    """The times lie on no grid, or not on the one that was given."""


@dataclass(frozen=True)
class Intervals:
    """Intervals between successive times.

    Attributes
    ----------
    lengths, ends : array (intervals,)
        In ticks. The lengths are positive.
    unit : callable or None
        Gives the id of the unit that has the interval at a position. None for the waves of a wide table.
    counts : array (intervals,) or None
        How many intervals each stands for, or None if one.
    """

    lengths: Array
    ends: Array
    unit: Callable[[int], Label] | None = None
    counts: Array | None = None

    def share(self, mask: Array) -> float:
        """The share of the intervals for which `mask` holds."""
        if self.counts is None:
            return np.count_nonzero(mask) / len(mask)
        return self.counts[mask].sum() / self.counts.sum()

    def tally(self, values: Array, mask: Array | slice = slice(None)) -> pd.Series:
        """How many intervals, of those in `mask`, have each of `values` (intervals,). The most common is first."""
        counts = np.ones(len(values)) if self.counts is None else self.counts
        totals = pd.Series(counts[mask]).groupby(values[mask]).sum()
        return totals.sort_values(ascending=False, kind="stable")

    def examples(self, mask: Array, clock: Clock) -> str:
        """The first few of the intervals in `mask`, in words."""
        texts = []
        for position in np.flatnonzero(mask)[:3]:
            ticks = self.ends[position] - np.array([self.lengths[position], 0])
            start, end = pd.Index(clock.times(ticks))
            text = f"from {plain(start)} to {plain(end)}"
            if self.unit is not None:
                text = f"unit {plain(self.unit(position))!r} {text}"
            texts.append(text)
        return listing(texts)


def fit_clock(intervals: Intervals, clock: Clock, name: Hashable) -> Clock:
    """Find the step, or check the one that was given.

    Parameters
    ----------
    intervals : Intervals
    clock : Clock
        The clock of their ticks.
    name : hashable
        What errors call the times.

    Returns
    -------
    Clock
        With its own step or, if it had none, the longest that fits. If it has lost `utc`, the times are regular in
        local time, and the caller must convert its ticks with `clock.local_ticks`.
    """
    if not len(intervals.lengths):
        return clock
    sizes = pd.unique(intervals.lengths)
    if clock.utc:
        local = _in_local_time(intervals, clock)
        # Across a change of the clocks, the reading with the coarser grid is the one that was used.
        given = int(clock.step or 0)
        local_grid = np.gcd(_divisor(pd.unique(local.lengths)), given)
        utc_grid = np.gcd(_divisor(sizes), given)
        if local.lengths.min() > 0 and local_grid > utc_grid:
            return fit_clock(local, replace(clock, utc=False), name)
    if clock.step is None:
        return _with_longest_step(intervals, sizes, clock, name)
    if not _fits(sizes, clock.step).all():
        is_off_grid = ~_fits(intervals.lengths, clock.step)
        raise StepError(
            f"The times in {name!r} are not whole multiples of the step {clock.describe()} apart: "
            f"{intervals.examples(is_off_grid, clock)}. Correct them, or give another step=. {_IRREGULAR_VISITS}"
        )
    return clock


def _in_local_time(intervals: Intervals, clock: Clock) -> Intervals:
    starts = clock.local_ticks(intervals.ends - intervals.lengths)
    ends = clock.local_ticks(intervals.ends)
    return replace(intervals, lengths=ends - starts, ends=ends)


def _with_longest_step(intervals: Intervals, sizes: Array, clock: Clock, name: Hashable) -> Clock:
    """The clock with the longest step that fits `sizes`, the distinct lengths, unless it looks like a mistake."""
    lengths = intervals.lengths
    step = _divisor(sizes)
    clock = replace(clock, step=step)
    is_regular = bool(_fits(sizes, step).all())
    # The user lists a wide table's few times, so only those of a long table are searched for mistakes.
    if intervals.unit is not None and len(sizes) > 1:
        check_not_date_codes(intervals, clock, name)
        share_of_single_steps = intervals.share(lengths < 1.5 * step)
        if share_of_single_steps <= _RARE or not is_regular:
            _check_no_odd_rows(intervals, clock, name)
        # A grid that would be nearly all gaps is no grid.
        if share_of_single_steps < 0.25 and np.average(lengths, weights=intervals.counts) > 5 * step:
            is_regular = False
    if not is_regular:
        is_rarest = lengths == intervals.tally(lengths).index[-1]
        raise StepError(
            f"The times in {name!r} are irregular ({intervals.examples(is_rarest, clock)}), so one step has no fixed "
            f"length. {_IRREGULAR_VISITS} {RECORDS_OF_CHANGES} If the times lie on a grid, give step= (such as 1, or "
            "'M' for calendar months). Only if the time between rows does not matter, sort them by time, oldest "
            "first, and pass time=None, which takes each row as one step."
        )
    return clock


def _divisor(sizes: Array) -> float:
    """The greatest common divisor of integers. Fractions have none that survives rounding, so it is their least."""
    if sizes.dtype.kind == "i":
        return plain(np.gcd.reduce(sizes))
    return plain(max(sizes.min().round(10), 1e-10))


def _fits(lengths: Array, step: float) -> Array:
    """Whether each length is a whole number of steps."""
    if lengths.dtype.kind == "i" and isinstance(step, int):
        return lengths % step == 0
    ratio = lengths / step
    return (np.abs(ratio - np.rint(ratio)) < 1e-4) & (ratio > 0.5)


def _check_no_odd_rows(intervals: Intervals, clock: Clock, name: Hashable) -> None:
    """Refuse a few times that would shorten the step for everyone."""
    tally = intervals.tally(intervals.lengths)
    nearly_all = (1 - _RARE) * tally.sum() - 1e-6
    n_common = np.searchsorted(tally.cumsum(), nearly_all) + 1
    usual_step = _divisor(tally.index[:n_common].to_numpy())
    is_odd = ~_fits(intervals.lengths, usual_step)
    if not 0 < intervals.share(is_odd) <= _RARE:
        return
    # A wave that most units share is part of the design, unless a change of the clocks could have moved it.
    largest_odd_wave = intervals.tally(intervals.ends, is_odd).max()
    largest_wave = intervals.tally(intervals.ends).max()
    if clock.kind != "instant" and largest_odd_wave > max(1, largest_wave / 2):
        return
    message = (
        f"Nearly all the times in {name!r} are whole steps of {replace(clock, step=usual_step).describe()} apart, but "
        f"not these: {intervals.examples(is_odd, clock)}. Correct them or, if they are right, give step=."
    )
    if clock.kind == "instant":
        message += " If the clocks changed there, give the times their zone."
    raise StepError(f"{message} {_IRREGULAR_VISITS}")


def check_not_date_codes(intervals: Intervals, clock: Clock, name: Hashable) -> None:
    """Refuse numbers such as 202012, 202101, which would read as a gap at each new year."""
    if clock.kind != "number" or not len(intervals.ends) or intervals.ends[0] < _FIRST_YEAR:
        return
    codes = list(_DATE_CODES)
    remedy = "give step="
    if clock.is_continuous:
        # The shorter codes are also what years with a fraction, or counts of days, may look like.
        codes = [code for code in codes if code.scale == 1 and code.width >= 100]
        remedy = "subtract the earliest"
    times = np.union1d(pd.unique(intervals.ends), pd.unique(intervals.ends - intervals.lengths))
    for code in codes:
        year, part = np.divmod(np.round(times * code.scale, 6), code.width)
        is_year = (year >= _FIRST_YEAR) & (year <= _LAST_YEAR)
        is_part = (part >= 1) & (part <= code.last_part) & (part % 1 == 0)
        # The numbers jump at a new year or, if they have days, at a new month.
        period = times // 100 if code is _WITH_DAYS else year
        if is_year.all() and is_part.all() and np.ptp(period) > 0:
            raise StepError(
                f"The times in {name!r}, such as {plain(times[0])}, look like dates written as numbers. Convert them, "
                f"as in pandas.to_datetime(column.astype(str), format='%Y%m'), or {remedy} if they are plain numbers."
            )
