"""Times as numbers on a regular grid."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserData, UserValue

# In microseconds, the ticks of instants and durations.
DAY = 86_400_000_000
# The kinds of clock whose times are dates.
DATED = {"month", "instant", "business"}
# Business days are counted from this one.
FIRST_MONDAY = np.datetime64("1970-01-05")


@dataclass(frozen=True)
class Clock:
    """How ticks, the numbers that a panel holds, stand for times.

    Attributes
    ----------
    kind : str
        What a tick is:

        - "number": the time itself.
        - "month": months since 1970. `detail` is the day of the month, with 31 for the last of any month.
        - "instant", "duration": microseconds.
        - "business": weekdays since `FIRST_MONDAY`.
        - "period": the ordinal of a pandas period. `detail` is its frequency.
        - "category": a position in `detail`, the list of categories.
    step : number or None
        One step, in ticks. It is None until two times of one unit show it.
    zone : str or None
        The time zone. Instants are in its local time, unless `utc`.
    utc : bool
        Whether the ticks are in UTC. Without a zone, the times are also shown in UTC.
    periods : (length, start, place) or None
        Given if each time is put in its calendar period: the period's length, a tick at which one starts, and the tick
        within each period that stands for it. The place is None until times have been read.
    """

    kind: str = "number"
    step: float | None = None
    detail: UserValue = None
    zone: str | None = None
    utc: bool = False
    periods: tuple[int, int, int | None] | None = None

    def local_ticks(self, ticks: Array) -> Array:
        """Ticks in UTC as ticks in local time."""
        return self.times(ticks).tz_localize(None).asi8

    def in_step_with(self, fitted: "Clock") -> "Clock":
        """This clock with the zone and step of a fit. The step must be its own if it shows one."""
        clock = self
        if clock.utc and fitted.utc:
            clock = replace(clock, zone=fitted.zone)
        same_kind = clock.kind == fitted.kind
        both_dated = clock.kind in DATED and fitted.kind in DATED
        if fitted.step is None or not (same_kind or both_dated):
            return clock
        if clock.step is None:
            if same_kind:
                return replace(clock, step=fitted.step)
            return clock
        if not same_kind or not np.isclose(clock.step, fitted.step):
            raise ValueError(
                f"The fit has steps of {fitted.describe()} and this panel of {clock.describe()}. Build it with step=, "
                "or pass the table itself."
            )
        return clock

    def times(self, ticks: Array) -> UserData:
        """The times that ticks stand for, as a numpy or pandas array of the type that the user gave."""
        match self.kind:
            case "month":
                return self._days_in_months(ticks)
            case "instant":
                return self._instants(ticks)
            case "business":
                return np.busday_offset(FIRST_MONDAY, ticks).astype("datetime64[us]")
            case "duration":
                return ticks.astype("timedelta64[us]")
            case "period":
                return pd.arrays.PeriodArray(ticks.astype(np.int64), dtype=pd.PeriodDtype(self.detail))
            case "category":
                # A forecast may run past the last category, and its time is then missing.
                codes = np.where(ticks < len(self.detail), ticks, -1)
                return pd.Categorical.from_codes(codes, self.detail, ordered=True)
        if ticks.dtype.kind == "f":
            # Three steps of 0.1 should show as 0.3.
            return ticks.round(10)
        return ticks

    def _days_in_months(self, ticks: Array) -> Array:
        months = ticks.astype("datetime64[M]")
        next_months = months + np.timedelta64(1, "M")
        last_days = next_months.astype("datetime64[D]") - np.timedelta64(1, "D")
        days = months.astype("datetime64[D]") + np.timedelta64(self.detail - 1, "D")
        return np.minimum(days, last_days).astype("datetime64[us]")

    def _instants(self, ticks: Array) -> pd.DatetimeIndex:
        dates = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
        if self.utc:
            return dates.tz_localize("UTC").tz_convert(self.zone)
        in_whole_days = self.step is None or self.step % DAY == 0
        if self.zone is None or in_whole_days:
            return dates
        return dates.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")

    def describe(self) -> str:
        """The step in words."""
        step = self.step or 1
        match self.kind:
            case "month" if step % 12 == 0:
                return _counted(step // 12, "year")
            case "month":
                return _counted(step, "month")
            case "instant" | "duration" if step % DAY == 0:
                return _counted(step // DAY, "day")
            case "instant" | "duration":
                return str(pd.Timedelta(microseconds=step)).removeprefix("0 days ")
            case "period":
                return f"{step} x {self.detail}"
            case "business":
                return _counted(step, "business day")
            case "category":
                return f"{step} category"
        return f"{step:g}"


def _counted(number: float, noun: str) -> str:
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"
