"""The length of one step, found from the intervals between a unit's successive times."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.clock import Clock
from memarkov.data.frames import plain
from memarkov.report.text import listing

# Intervals off the grid of all the others are taken for mistakes if their share is at most this.
_RARE = 0.1
OTHER_LAYOUTS = (
    "For records of changes use Panel.from_spells, and for visits at irregular times use ContinuousTimeChain."
)


class StepError(ValueError):
    """The times lie on no grid, or not on the one that was given."""


@dataclass(frozen=True)
class Intervals:
    """Positive `lengths` of time, and the ticks at their `ends`. Each stands for `counts` of its kind, or for one.

    `unit` gives the unit of the interval at a position. It is None for the waves of a wide table.
    """

    lengths: Array
    ends: Array
    unit: Callable[[int], Any] | None = None
    counts: Array | None = None

    def share(self, mask: Array) -> float:
        if self.counts is None:
            return np.count_nonzero(mask) / len(mask)
        return self.counts[mask].sum() / self.counts.sum()

    def tally(self, values: Array) -> pd.Series:
        """How many intervals have each of some values, the most common first."""
        counts = pd.Series(np.ones(len(values)) if self.counts is None else self.counts)
        return counts.groupby(values).sum().sort_values(ascending=False, kind="stable")

    def examples(self, mask: Array, clock: Clock) -> str:
        texts = []
        for position in np.flatnonzero(mask)[:3]:
            start, end = pd.Index(clock.times(self.ends[position] - np.array([self.lengths[position], 0])))
            whose = "" if self.unit is None else f"unit {plain(self.unit(position))!r} "
            texts.append(f"{whose}from {plain(start)} to {plain(end)}")
        return listing(texts)


def fit_clock(intervals: Intervals, clock: Clock, name: Hashable) -> Clock:
    """The clock with the longest step that fits the intervals, or with its own step if that does.

    If the clock comes back without `utc`, the times are regular in local time: convert the ticks with `local_ticks`.
    """
    lengths = intervals.lengths
    if not len(lengths):
        return clock
    sizes = pd.unique(lengths)
    if clock.utc:
        # Across a change of the clocks, the reading with the coarser grid is the one that was used.
        ends = clock.local_ticks(intervals.ends)
        local = ends - clock.local_ticks(intervals.ends - lengths)
        given = int(clock.step or 0)
        if local.min() > 0 and np.gcd(_divisor(pd.unique(local)), given) > np.gcd(_divisor(sizes), given):
            return fit_clock(replace(intervals, lengths=local, ends=ends), replace(clock, utc=False), name)
    if clock.step is not None:
        if not _fits(sizes, clock.step).all():
            raise StepError(
                f"The times in {name!r} are not whole multiples of the step {clock.describe()} apart: "
                f"{intervals.examples(~_fits(lengths, clock.step), clock)}. Correct them, or give another step=."
            )
        return clock
    step = _divisor(sizes)
    clock = replace(clock, step=step)
    on_grid = bool(_fits(sizes, step).all())
    if intervals.unit is not None and len(sizes) > 1:
        if clock.kind == "number":
            _check_not_calendar_codes(intervals, name)
        single_steps = intervals.share(lengths < 1.5 * step)
        if single_steps <= _RARE or not on_grid:
            _check_no_odd_rows(intervals, clock, name)
        # A grid that would be nearly all gaps is no grid.
        if single_steps < 0.25 and np.average(lengths, weights=intervals.counts) > 5 * step:
            on_grid = False
    if not on_grid:
        rarest = lengths == intervals.tally(lengths).index[-1]
        raise StepError(
            f"The times in {name!r} are irregular ({intervals.examples(rarest, clock)}), so one step has no fixed "
            f"length. {OTHER_LAYOUTS} To take each row as one step, sort the rows by time, oldest first, and pass "
            "time=None. If the times are visits on a grid, give step= (such as 1, or 'M' for calendar months)."
        )
    return clock


def _divisor(sizes: Array) -> Any:
    return plain(np.gcd.reduce(sizes) if sizes.dtype.kind == "i" else max(sizes.min().round(10), 1e-10))


def _fits(lengths: Array, step: float) -> Array:
    if lengths.dtype.kind == "i" and isinstance(step, int):
        return lengths % step == 0
    ratio = lengths / step
    return (np.abs(ratio - np.rint(ratio)) < 1e-4) & (ratio > 0.5)


def _check_no_odd_rows(intervals: Intervals, clock: Clock, name: Hashable) -> None:
    """Refuse a few times that would shorten the step for everyone."""
    tally = intervals.tally(intervals.lengths)
    n_common = np.searchsorted(tally.cumsum(), (1 - _RARE) * tally.sum() - 1e-6) + 1
    usual = _divisor(tally.index[:n_common].to_numpy())
    odd = ~_fits(intervals.lengths, usual)
    if not 0 < intervals.share(odd) <= _RARE:
        return
    # A wave that most units share is part of the design, unless a change of the clocks could have moved it.
    shared = replace(intervals, counts=odd if intervals.counts is None else odd * intervals.counts)
    n_sharing = shared.tally(intervals.ends).iloc[0]
    if clock.kind != "instant" and n_sharing > max(1, intervals.tally(intervals.ends).iloc[0] / 2):
        return
    raise StepError(
        f"Nearly all the times in {name!r} are whole steps of {replace(clock, step=usual).describe()} apart, but "
        f"not these: {intervals.examples(odd, clock)}. Correct them or, if they are right, give step=."
        + (" If the clocks changed there, give the times their zone." if clock.kind == "instant" else "")
    )


def _check_not_calendar_codes(intervals: Intervals, name: Hashable) -> None:
    """Refuse numbers such as 202012, 202101, which would read as a gap at each new year."""
    if intervals.ends[0] < 1800:
        return
    times = np.union1d(pd.unique(intervals.ends), pd.unique(intervals.ends - intervals.lengths))
    for scale, width, most in ((1, 100, 53), (1, 10, 4), (1, 10_000, 1231), (100, 100, 12), (10, 10, 4)):
        year, part = np.divmod(np.round(times * scale, 6), width)
        dated = ((year >= 1800) & (year <= 2200) & (part >= 1) & (part <= most) & (part % 1 == 0)).all()
        if dated and np.ptp(times // 100 if width == 10_000 else year):
            raise StepError(
                f"The times in {name!r}, such as {plain(times[0])}, look like dates written as numbers. Convert them, "
                "as in pandas.to_datetime(column.astype(str), format='%Y%m'), or give step= if they are plain numbers."
            )
