"""Times as numbers, on a regular grid or in continuous time."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserData, UserValue

# In microseconds, the ticks of instants and durations.
DAY = 86_400_000_000
YEAR = 1461 * DAY // 4
# The kinds of clock whose times are dates.
DATED = {"month", "instant", "business"}
# Business days are counted from this one.
FIRST_MONDAY = np.datetime64("1970-01-05")
# So many months, quarters or years hold a whole number of cycles of leap years.
_PERIODS_TO_AVERAGE = 48

Timing: TypeAlias = Literal["steps", "visits", "changes"]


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
    timing : {"steps", "visits", "changes"}
        Whether successive positions are one step apart, visits at any times, or the exact times of changes. In the last
        two cases time is continuous, and `step` is None.
    """

    kind: str = "number"
    step: float | None = None
    detail: UserValue = None
    zone: str | None = None
    utc: bool = False
    periods: tuple[int, int, int | None] | None = None
    timing: Timing = "steps"

    @property
    def is_continuous(self) -> bool:
        """Whether the times lie on no grid."""
        return self.timing != "steps"

    @property
    def in_years(self) -> bool:
        """Whether lengths of time are given in years. Otherwise they are in the unit of the user's numbers."""
        return self.kind not in ("number", "category")

    @property
    def unit(self) -> float:
        """The ticks in one unit of time, which for dates, periods and durations is a year of 365.25 days."""
        match self.kind:
            case "month":
                return 12
            case "instant" | "duration":
                return YEAR
            case "business":
                return YEAR / DAY * 5 / 7
            case "period":
                first = pd.Period(ordinal=0, freq=self.detail)
                length = (first + _PERIODS_TO_AVERAGE).start_time - first.start_time
                return _PERIODS_TO_AVERAGE * YEAR / (length / pd.Timedelta(microseconds=1))
        return 1

    def local_ticks(self, ticks: Array) -> Array:
        """Ticks in UTC as ticks in local time."""
        return self.times(ticks).tz_localize(None).asi8

    def are_midnights(self, ticks: Array) -> bool:
        """Whether some instants are plain dates, or some durations whole days."""
        local = self.local_ticks(ticks) if self.utc else ticks
        return not (local % DAY).any()

    def in_step_with(self, fitted: "Clock") -> "Clock":
        """This clock with the zone and step of a fit. The step must be its own if it shows one."""
        clock = self
        if clock.utc and fitted.utc:
            clock = replace(clock, zone=fitted.zone)
        if clock.is_continuous or fitted.is_continuous:
            if clock.in_years != fitted.in_years:
                raise ValueError(
                    f"The fit measures time in {fitted.describe_unit()} and this panel in {clock.describe_unit()}. "
                    "Give it times of the kind that the model was fitted to."
                )
            return clock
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
        if ticks.dtype.kind == "f" and not self.is_continuous:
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

    def describe_unit(self) -> str:
        """The unit of time in words."""
        if self.in_years:
            return "years"
        return "the time column's unit"

    def describe(self) -> str:
        """The step in words."""
        if self.is_continuous:
            return f"continuous, in {self.describe_unit()}"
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
