"""Times as numbers on a regular grid, and the size of one step."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov.data.frames import factorize, is_plain_integer, is_text, plain
from memarkov.data.time_text import read_counter, read_text
from memarkov.numerics.arrays import Array
from memarkov.report import listing

_MONTHS = {"m": 1, "me": 1, "ms": 1, "month": 1, "q": 3, "qe": 3, "qs": 3, "quarter": 3}
_MONTHS |= {"y": 12, "ye": 12, "ys": 12, "year": 12}
_DAY = 86_400_000_000
_MONTH_END = 31
_MONDAY = np.datetime64("1970-01-05")


@dataclass(frozen=True)
class Clock:
    """How ticks stand for times. `step` is in ticks, and None until two times of one unit show it.

    The kinds and their ticks: "number" (itself), "month" (months since 1970, on the day in `detail`),
    "instant" and "duration" (microseconds), "business" (weekdays), "period" (ordinals of the frequency in `detail`)
    and "category" (positions in the list in `detail`).
    """

    kind: str = "number"
    step: float | None = None
    detail: Any = None

    def times(self, ticks: Array) -> Any:
        """The times that ticks stand for."""
        match self.kind:
            case "month":
                first = ticks.astype("datetime64[M]")
                last = (first + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
                days = np.minimum(first.astype("datetime64[D]") + np.timedelta64(self.detail - 1, "D"), last)
                return days.astype("datetime64[us]")
            case "instant":
                return ticks.astype("datetime64[us]")
            case "business":
                return np.busday_offset(_MONDAY, ticks).astype("datetime64[us]")
            case "duration":
                return ticks.astype("timedelta64[us]")
            case "period":
                return pd.arrays.PeriodArray(ticks.astype(np.int64), dtype=pd.PeriodDtype(self.detail))
            case "category":
                codes = np.where(ticks < len(self.detail), ticks, -1)
                return pd.Categorical.from_codes(codes, self.detail, ordered=True)
        return ticks if ticks.dtype.kind != "f" else ticks.round(10)

    def describe(self) -> str:
        step = self.step or 1
        match self.kind:
            case "month":
                size, word = (step // 12, "year") if step % 12 == 0 else (step, "month")
                return f"{size} {word}{'s' * (size != 1)}"
            case "instant" | "duration":
                if step % _DAY:
                    return str(pd.Timedelta(microseconds=step)).removeprefix("0 days ")
                return f"{step // _DAY} day{'s' * (step != _DAY)}"
            case "period":
                return f"{step} x {self.detail}"
            case "business":
                return "1 business day"
            case "category":
                return f"{step} category"
        return f"{step:g}"


def read_times(values: pd.Series, name: Hashable, step: Any) -> tuple[Array, Array | None, Clock]:
    """Ticks, the mask of missing times if there are any, and the clock with the step that was given."""
    if is_plain_integer(values):
        return values.to_numpy().astype(np.int64, copy=False), None, _with_step(Clock(), step, name)
    if (
        isinstance(values.dtype, pd.CategoricalDtype)
        and values.cat.ordered
        and _are_named_waves(values.cat.categories, name)
    ):
        codes = values.cat.codes.to_numpy().astype(np.int64)
        ticks, clock = codes, Clock("category", 1, [plain(label) for label in values.cat.categories])
    else:
        codes, distinct = factorize(values)
        distinct_ticks, clock = _read_distinct(distinct, name, step)
        ticks = np.append(distinct_ticks, 0)[codes]
    return ticks, (codes < 0) if (codes < 0).any() else None, _with_step(clock, step, name)


def _are_named_waves(categories: pd.Index, name: Hashable) -> bool:
    """Whether ordered categories are one step each. Numbers and dates have their own spacing."""
    counter = read_counter(categories.astype(str)) if is_text(categories) else categories
    if counter is not None and not counter.is_monotonic_increasing:
        raise ValueError(
            f"The categories of {name!r} are out of order: {listing(categories)}. "
            "Reorder them, or pass the plain values."
        )
    return is_text(categories) or isinstance(categories, pd.IntervalIndex)


def _read_distinct(times: pd.Index, name: Hashable, step: Any) -> tuple[Array, Clock]:
    if not len(times):
        return np.zeros(0, dtype=np.int64), Clock()
    if is_text(times) or isinstance(times.dtype, pd.ArrowDtype):
        times = pd.Index(times.tolist(), tupleize_cols=False)
        if times.inferred_type in ("date", "datetime"):
            times = pd.to_datetime(times)
        elif is_text(times):
            times = read_text(times, name)
    if isinstance(times, pd.PeriodIndex):
        return times.asi8, Clock("period", detail=times.freqstr)
    if isinstance(times, pd.TimedeltaIndex):
        return times.as_unit("us").asi8, Clock("duration")
    if isinstance(times, pd.DatetimeIndex):
        return _read_dates(times, step)
    if not pd.api.types.is_numeric_dtype(times.dtype):
        raise ValueError(f"Time column {name!r} has type {times.dtype}. Use numbers, dates or ordered categories.")
    numbers = times.to_numpy(dtype=float)
    if not np.isfinite(numbers).all():
        raise ValueError(f"Time column {name!r} has an infinite value.")
    return (times.to_numpy(dtype=np.int64) if (numbers % 1 == 0).all() else numbers), Clock()


def _read_dates(dates: pd.DatetimeIndex, step: Any) -> tuple[Array, Clock]:
    local = dates.tz_localize(None)
    daily = (local - local.normalize()).nunique() == 1
    # Local time keeps days equal across a change of the clocks, and UTC keeps hours equal.
    dates = local if daily or dates.tz is None else dates.tz_convert(None)
    day = _MONTH_END if local.is_month_end.all() else int(local.day.max())
    monthly = daily and (local.day == np.minimum(day, local.days_in_month)).all()
    if step == "B":
        days = local.to_numpy().astype("datetime64[D]")
        if not np.is_busday(days).all():
            raise ValueError(f"step='B' is for Monday to Friday, and {days[~np.is_busday(days)][0]} is not.")
        return np.busday_count(_MONDAY, days), Clock("business", 1)
    if _months_in(step) or (step is None and monthly):
        return np.asarray((local.year - 1970) * 12 + local.month - 1, dtype=np.int64), Clock("month", detail=day)
    return dates.as_unit("us").asi8, Clock("instant")


def _months_in(step: Any) -> int:
    if isinstance(step, pd.DateOffset) and step.kwds.keys() & {"months", "years"}:
        return step.n * (step.kwds.get("months", 0) + 12 * step.kwds.get("years", 0))
    text = getattr(step, "freqstr", step)
    found = isinstance(text, str) and re.fullmatch(r"(\d*)\s*(M[ES]?|[QY][ES]?|month|quarter|year)s?(-\w+)?", text)
    return int(found[1] or 1) * _MONTHS[found[2].lower()] if found else 0


def _with_step(clock: Clock, step: Any, name: Hashable) -> Clock:
    if step is None or clock.kind == "business":
        return clock
    if clock.kind == "period" and isinstance(step, str) and clock.detail.startswith(step):
        step = 1
    numeric = isinstance(step, int | float | np.integer | np.floating) and not isinstance(step, np.timedelta64)
    if numeric == (clock.kind in ("month", "instant", "duration")):
        example = "'7D' or '1M'" if numeric else "1"
        raise ValueError(f"step={step!r} does not suit the times in {name!r}. Give one such as {example}.")
    if clock.kind == "month":
        step = _months_in(step)
    elif not numeric:
        step = f"1{step}" if isinstance(step, str) and step.isalpha() else step
        step = pd.Timedelta(step) // pd.Timedelta(microseconds=1)
    if not step > 0:
        raise ValueError("step= must be positive.")
    return replace(clock, step=plain(step))


def count_steps(intervals: Array, clock: Clock, name: Hashable, scheduled: bool = False) -> tuple[Array, Clock]:
    """Intervals between successive times as whole steps, the step being inferred unless the clock has one.

    Unless the times are a `scheduled` list of waves, a grid that would be nearly all gaps is refused.
    """
    if not len(intervals):
        return intervals.astype(np.int64), clock
    given, exact = clock.step is not None, intervals.dtype.kind == "i"
    if clock.step is None:
        clock = replace(clock, step=plain(np.gcd.reduce(pd.unique(intervals)) if exact else intervals.min().round(10)))
    assert clock.step is not None
    ratio = intervals / clock.step
    steps = np.rint(ratio).astype(np.int64)
    on_grid = np.abs(ratio - steps).max() < 1e-4 and steps.min() > 0
    if given and not on_grid:
        raise ValueError(f"The times in {name!r} are not whole multiples of the step {clock.describe()} apart.")
    if not given and (not on_grid or (not scheduled and steps.mean() > 5 and (steps == 1).mean() < 0.25)):
        raise ValueError(
            f"The times in {name!r} are irregular, so one step has no fixed length. Use time=None to take each row "
            "as one step, or a column of visit numbers. If there is a grid, give step= (such as 1, or 'M' for "
            "calendar months)."
        )
    return steps, clock


def check_not_calendar_codes(ticks: Array, name: Hashable) -> None:
    """Refuse numbers such as 202012, 202101, which would read as a gap at each new year."""
    times = pd.unique(ticks)
    for scale, width, most in ((1, 100, 53), (1, 10, 4), (1, 10_000, 1231), (100, 100, 12), (10, 10, 4)):
        year, part = np.divmod(np.round(times * scale, 6), width)
        dated = ((year >= 1800) & (year <= 2200) & (part >= 1) & (part <= most) & (part % 1 == 0)).all()
        if dated and np.ptp(times // 100 if width == 10_000 else year):
            raise ValueError(
                f"The times in {name!r}, such as {plain(times[0])}, look like dates written as numbers. Convert them, "
                "as in pandas.to_datetime(column.astype(str), format='%Y%m'), or give step= if they are plain numbers."
            )
