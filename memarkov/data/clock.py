"""Times as numbers on a regular grid."""

import datetime
import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.frames import factorize, is_plain_integer, is_text, plain
from memarkov.data.time_text import has_one_time_of_day, read_text
from memarkov.report.text import listing

DAY = 86_400_000_000
_MONTH_END = 31
_DATED = {"month", "instant", "business"}
_MONDAY = np.datetime64("1970-01-05")
# The calendar steps, by their pandas aliases and in words: a multiple, a period, S or E for an edge, and an anchor.
_CALENDAR_STEP = r"(\d*) ?(?:B?([MQYA])([SE]?)|([BDW])|(day|week|month|quarter|year)s?)(?:-([A-Z]{3}))?"
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_MONTH_ANCHORS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# The first of January 1970, where the ticks start, was a Thursday.
_DAY_ANCHORS = ("THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED")


@dataclass(frozen=True)
class Clock:
    """How ticks stand for times. `step` is in ticks, and None until two times of one unit show it.

    The kinds and their ticks: "number" (itself), "month" (months since 1970, on the day in `detail`),
    "instant" and "duration" (microseconds), "business" (weekdays), "period" (ordinals of the frequency in `detail`)
    and "category" (positions in the list in `detail`).

    Instants are in the local time of `zone`, unless `utc`. With `utc` and no zone they are also shown in UTC. With
    `periods`, each time is put in its calendar period: they are the period's length, a tick at which one starts, and
    the tick within each that stands for it.
    """

    kind: str = "number"
    step: float | None = None
    detail: Any = None
    zone: str | None = None
    utc: bool = False
    periods: tuple[int, int, int | None] | None = None

    def local_ticks(self, ticks: Array) -> Array:
        """Ticks in UTC as ticks in local time."""
        return self.times(ticks).tz_localize(None).asi8

    def in_step_with(self, fitted: "Clock") -> "Clock":
        """This clock with the zone and step of a fit. The step must be its own if it shows one."""
        if self.utc and fitted.utc and self.zone != fitted.zone:
            return replace(self, zone=fitted.zone).in_step_with(fitted)
        if fitted.step is None or (self.kind != fitted.kind and not {self.kind, fitted.kind} <= _DATED):
            return self
        if self.step is None:
            return replace(self, step=fitted.step) if self.kind == fitted.kind else self
        if self.kind != fitted.kind or not np.isclose(self.step, fitted.step):
            raise ValueError(
                f"The fit has steps of {fitted.describe()} and this panel of {self.describe()}. Build it with step=, "
                "or pass the table itself."
            )
        return self

    def times(self, ticks: Array) -> Any:
        """The times that ticks stand for."""
        match self.kind:
            case "month":
                first = ticks.astype("datetime64[M]")
                last = (first + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
                days = np.minimum(first.astype("datetime64[D]") + np.timedelta64(self.detail - 1, "D"), last)
                return days.astype("datetime64[us]")
            case "instant":
                dates = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
                if self.utc:
                    return dates.tz_localize("UTC").tz_convert(self.zone)
                if self.zone is None or (self.step or DAY) % DAY == 0:
                    return dates
                return dates.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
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
                if step % DAY:
                    return str(pd.Timedelta(microseconds=step)).removeprefix("0 days ")
                return f"{step // DAY} day{'s' * (step != DAY)}"
            case "period":
                return f"{step} x {self.detail}"
            case "business":
                return f"{step} business day{'s' * (step != 1)}"
            case "category":
                return f"{step} category"
        return f"{step:g}"


def read_times(values: pd.Series, name: Hashable, step: Any) -> tuple[Array, Array | None, Clock]:
    """Ticks, the mask of missing times if there are any, and the clock.

    `step` is the user's option, or the clock of other data, which these times must then share.
    """
    if is_plain_integer(values):
        return values.to_numpy().astype(np.int64, copy=False), None, _counting(Clock(), _read_step(step), name)
    codes, distinct = factorize(values)
    if not len(distinct):
        ticks, clock = np.zeros(0, dtype=np.int64), Clock()
    elif (waves := _named_waves(values, name, step)) is not None:
        ticks = pd.Index(waves, tupleize_cols=False).get_indexer(distinct)
        if ticks.min() < 0:
            raise ValueError(
                f"The time {distinct[ticks.argmin()]!r} in {name!r} is not among the fitted waves {listing(waves)}. "
                "Make the column an ordered categorical that lists those first."
            )
        clock = _counting(Clock("category", 1, waves), _read_step(step), name)
    else:
        ticks, clock = _read_distinct(distinct, name, step)
    missing = codes < 0
    return np.append(ticks, 0)[codes], missing if missing.any() else None, clock


def _named_waves(values: pd.Series, name: Hashable, step: Any) -> list[Any] | None:
    """The ordered categories that are one step each. Those that spell out times have their own spacing."""
    is_ordered = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered
    waves = [plain(label) for label in values.cat.categories] if is_ordered else []
    if isinstance(step, Clock) and step.kind == "category":
        return waves if waves[: len(step.detail)] == step.detail else step.detail
    if not is_ordered:
        return None
    times = _as_times(values.cat.categories, None)
    if times is None or not times.is_unique:
        return waves
    if not times.is_monotonic_increasing:
        raise ValueError(
            f"The categories of {name!r} are out of order: {listing(waves)}. Reorder them, or pass the plain values."
        )
    return None


def _as_times(values: pd.Index, wanted: Clock | None) -> pd.Index | None:
    """Numbers, dates, periods or durations, or None if the values are none of those."""
    if is_text(values) or isinstance(values.dtype, pd.ArrowDtype):
        values = pd.Index(values.tolist(), tupleize_cols=False)
    if is_text(values):
        return read_text(values, wanted)
    return values if values.dtype.kind in "biufmM" or isinstance(values, pd.PeriodIndex) else None


def _read_distinct(values: pd.Index, name: Hashable, step: Any) -> tuple[Array, Clock]:
    wanted = _read_step(step)
    times = _as_times(values, wanted)
    if times is None:
        odd = values[~np.asarray(values.astype(str).str.isdigit(), dtype=bool)]
        raise ValueError(
            f"Time column {name!r} holds values such as {listing(map(repr, odd), 3)}, whose order cannot be known. "
            "Convert it: pandas.to_datetime(column, format='%d/%m/%Y') or your own format for dates, pandas.to_numeric "
            "for numbers, or pandas.Categorical(column, categories=[...], ordered=True) for named waves."
        )
    if isinstance(times, pd.PeriodIndex):
        own = Clock("period", detail=times.freqstr)
        if isinstance(step, str) and times.freqstr.startswith(step):
            return times.asi8, replace(own, step=1)
        if wanted is None or wanted.kind in ("number", "period"):
            return times.asi8, _counting(own, wanted, name)
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        return _read_dates(times, wanted, name)
    if isinstance(times, pd.TimedeltaIndex):
        if wanted is not None and wanted.kind not in ("instant", "duration"):
            raise _unsuited(wanted, name, "durations", "'7D'")
        return times.as_unit("us").asi8, Clock("duration", None if wanted is None else wanted.step)
    numbers = times.to_numpy(dtype=float)
    if not np.isfinite(numbers).all():
        raise ValueError(f"Time column {name!r} has an infinite value. Correct it, or drop its row.")
    ticks = times.to_numpy(dtype=np.int64) if (numbers % 1 == 0).all() else numbers
    return ticks, _counting(Clock(), wanted, name)


def _counting(own: Clock, wanted: Clock | None, name: Hashable) -> Clock:
    """A clock of numbers, periods or categories, with the step that is wanted."""
    if wanted is None:
        return own
    if wanted.kind not in ("number", own.kind) or (wanted.kind == "period" and wanted.detail != own.detail):
        raise _unsuited(wanted, name, f"of the kind {own.kind!r}", "1")
    return replace(own, step=wanted.step)


def _unsuited(wanted: Clock, name: Hashable, found: str, example: str) -> ValueError:
    return ValueError(
        f"A step of {wanted.describe()} does not suit the times in {name!r}, which are {found}. Give a step= such as "
        f"{example}. For a fitted model, give times of the kind that it was fitted to."
    )


def _read_dates(dates: pd.DatetimeIndex, wanted: Clock | None, name: Hashable) -> tuple[Array, Clock]:
    if wanted is not None and wanted.kind not in _DATED:
        raise _unsuited(wanted, name, "dates", "'7D' or 'M'")
    if wanted is not None and (wanted.zone or wanted.utc):
        dates = _in_zone(dates, wanted, name)
    local = dates.tz_localize(None)
    daily = has_one_time_of_day(local)
    day = _MONTH_END if local.is_month_end.all() else int(local.day.max())
    same_day = (local.day == np.minimum(day, local.days_in_month)).all()
    clock = wanted or Clock("month" if daily and same_day else "instant")
    if clock.zone is None and dates.tz is not None:
        # Local time keeps days equal across a change of the clocks, and UTC keeps hours equal.
        in_hours = clock.kind == "instant" and not daily and clock.periods is None
        clock = replace(clock, zone=_zone_name(dates.tz), utc=in_hours)
    if clock.kind == "business":
        days = local.to_numpy().astype("datetime64[D]")
        if not (is_weekday := np.is_busday(days)).all():
            raise ValueError(f"step='B' is for Monday to Friday, and {days[~is_weekday][0]} is not. Use step='D'.")
        return np.busday_count(_MONDAY, days), clock
    if clock.kind == "month":
        ticks = np.asarray((local.year - 1970) * 12 + local.month - 1, dtype=np.int64)
        clock = replace(clock, detail=clock.detail or (day if same_day else 1))
    else:
        ticks = (dates if clock.utc else local).as_unit("us").asi8
    if clock.periods is None:
        return ticks, clock
    length, start, place = clock.periods
    within = (ticks - start) % length
    if place is None:
        # Dates that are already regular stay as they are. Others move to the start of their period.
        place = 0 if np.ptp(within) else int(within[0])
    return ticks - within + place, replace(clock, periods=(length, start, place))


def _in_zone(dates: pd.DatetimeIndex, clock: Clock, name: Hashable) -> pd.DatetimeIndex:
    """Dates in the zone of a clock. Those without a zone are its local times."""
    if dates.tz is not None:
        return dates.tz_convert(clock.zone)
    if not clock.utc:
        return dates
    zoned = dates.tz_localize(clock.zone, ambiguous="NaT", nonexistent="NaT")
    if zoned.hasnans:
        raise ValueError(
            f"The time {dates[zoned.isna()][0]} in {name!r} is skipped or repeated when the clocks change in "
            f"{clock.zone}, the zone of the fitted times. Give the times their zone with Series.dt.tz_localize."
        )
    return zoned


def _zone_name(zone: datetime.tzinfo) -> str:
    """The text from which pandas makes this zone again."""
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    return re.sub(r"tzfile\('(.*)'\)", r"dateutil/\1", str(zone))


def _read_step(step: Any) -> Clock | None:
    """The clock that `step=` asks for."""
    if step is None or isinstance(step, Clock):
        return step
    text = getattr(step, "freqstr", step)
    if type(step) is pd.DateOffset:
        parts = {unit: size * step.n for unit, size in (step.kwds or {"days": 1}).items() if size}
        if parts.keys() == {"years", "months"}:
            parts = {"months": 12 * parts["years"] + parts["months"]}
        text = " ".join(f"{size} {unit}" for unit, size in parts.items())
    try:
        if isinstance(step, int | float | np.integer | np.floating) and not isinstance(step, np.timedelta64):
            clock = Clock("number", plain(step))
        elif isinstance(text, str) and (found := re.fullmatch(_CALENDAR_STEP, text)):
            clock = _calendar_clock(*found.groups())
        else:
            duration = pd.Timedelta(f"1{text}" if isinstance(text, str) and text.isalpha() else text)
            clock = Clock("instant", duration // pd.Timedelta(microseconds=1))
    except ValueError:
        clock = Clock()
    if clock.step is None or not 0 < clock.step < np.inf:
        raise ValueError(
            f"step= must be a positive number, a duration such as '4h', or a calendar period ('D', 'B', 'W', 'M', "
            f"'Q' or 'Y'), not {step!r}."
        )
    return clock


def _calendar_clock(multiple: str, months: str, edge: str, days: str, word: str, anchor: str | None) -> Clock:
    size = int(multiple or 1)
    letter = months or days or word[0].upper()
    if letter == "B":
        return Clock("business", size)
    # An anchor names the last month or day of a period, or with S its first month.
    if letter in _MONTHS_IN:
        length = _MONTHS_IN[letter]
        start = 0 if anchor is None else _MONTH_ANCHORS.index(anchor) + (0 if edge == "S" else 1)
        return Clock("month", size * length, periods=(length, start, None))
    length = 7 * DAY if letter == "W" else DAY
    start = (_DAY_ANCHORS.index(anchor or "SUN") + 1) * DAY
    return Clock("instant", size * length, periods=(length, start, None))
