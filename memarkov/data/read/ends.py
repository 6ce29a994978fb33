"""Times up to which something lasts. One that names a period, such as a month, takes in the whole of it."""

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.clock import DATED, Clock
from memarkov.data.frames import plain
from memarkov.data.read.times import read_times

_PERIOD = re.compile(r"\d{4}(Q\d|-\d\d|-\d\d-\d\d)?")


def read_last_ticks(times: pd.Series, name: Hashable, clock: Clock, in_days: bool = False) -> tuple[Array, Array]:
    """Times, which need not lie on the grid, as the last ticks that are not after them.

    Parameters
    ----------
    times : Series (rows,)
    name : hashable
        What errors call them.
    clock : Clock
    in_days : bool
        Whether a period ends at the start of its last day, as it must beside plain dates, and not at its last second.

    Returns
    -------
    ticks, is_blank : array (rows,)
    """
    if clock.kind == "period":
        times = _as_periods(times, clock.detail)
    elif clock.kind in DATED:
        times = _to_ends(times, "D" if in_days else "s")
    has_coarse_ticks = clock.kind == "business" or (clock.kind == "month" and clock.periods is None)
    # A date between two such ticks must be rounded down, which the reader of observed times does not do.
    reading_clock = clock
    if has_coarse_ticks:
        reading_clock = Clock("instant", zone=clock.zone)
    ticks, is_blank, _ = read_times(times, name, reading_clock)
    if is_blank is None:
        is_blank = np.zeros(len(ticks), dtype=bool)
    if not has_coarse_ticks:
        return ticks, is_blank
    days = ticks.astype("datetime64[us]").astype("datetime64[D]")
    if clock.kind == "business":
        weekdays = pd.Series(np.busday_offset(days, 0, roll="backward"))
        return read_times(weekdays, name, replace(clock, zone=None)).ticks, is_blank
    months = days.astype("datetime64[M]").astype(np.int64)
    return np.where(clock.times(months) > days, months - 1, months), is_blank


def _names_a_period(time: UserValue) -> bool:
    return isinstance(time, pd.Period) or (isinstance(time, str) and _PERIOD.fullmatch(time) is not None)


def _to_ends(times: pd.Series, precision: str) -> pd.Series:
    """A period, or text such as "2020-05" or "2020-05-31" that names one, is followed to its last moment."""
    codes, distinct = pd.factorize(times)
    if not len(distinct) or not all(map(_names_a_period, distinct)):
        return times
    ends = pd.DatetimeIndex([pd.Period(time).end_time.floor(precision) for time in distinct])
    return pd.Series(ends.array.take(codes, allow_fill=True))


def _as_periods(times: pd.Series, frequency: str) -> pd.Series:
    """Dates and text as the periods that hold them."""
    codes, distinct = pd.factorize(times)
    periods = pd.PeriodIndex([_as_period(time, frequency) for time in distinct], freq=frequency)
    return pd.Series(periods.array.take(codes, allow_fill=True))


def _as_period(time: UserValue, frequency: str) -> pd.Period:
    time = plain(time)
    if isinstance(time, int | float):
        # Only a year can be written as a number.
        time = str(time)
    if isinstance(time, str):
        time = pd.Period(time)
    if isinstance(time, pd.Period):
        return time.asfreq(frequency, how="end")
    return pd.Period(time, frequency)
