"""What `step=` means: a number, a duration or a calendar period."""

import re

import numpy as np
import pandas as pd

from memarkov.aliases import UserValue
from memarkov.data.clock import DAY, Clock
from memarkov.data.frames import plain

# The calendar steps, by their pandas aliases and in words. The edge is S for a period's start and E for its end.
_CALENDAR_STEP = (
    r"(?P<multiple>\d*) ?"
    r"(?:B?(?P<months>[MQYA])(?P<edge>[SE]?)|(?P<days>[BDW])|(?P<word>day|week|month|quarter|year)s?)"
    r"(?:-(?P<anchor>[A-Z]{3}))?"
)
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_DAYS_IN = {"D": 1, "W": 7}
_MONTH_ANCHORS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# The first of January 1970, where the ticks start, was a Thursday.
_DAY_ANCHORS = ("THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED")


def read_step(step: UserValue) -> Clock | None:
    """The clock that `step=` asks for. A clock stands for itself."""
    if step is None or isinstance(step, Clock):
        return step
    try:
        clock = _clock_of(step)
    except ValueError:
        raise _not_a_step(step) from None
    if clock.step is None or not 0 < clock.step < np.inf:
        raise _not_a_step(step)
    return clock


def _not_a_step(step: UserValue) -> ValueError:
    return ValueError(
        "step= must be a positive number, a duration such as '4h', or a calendar period ('D', 'B', 'W', 'M', "
        f"'Q' or 'Y'), not {step!r}."
    )


def _clock_of(step: UserValue) -> Clock:
    # To numpy, a timedelta64 is an integer.
    if isinstance(step, int | float | np.integer | np.floating) and not isinstance(step, np.timedelta64):
        return Clock("number", plain(step))
    if type(step) is pd.DateOffset:
        step = _in_words(step)
    elif isinstance(step, pd.offsets.BaseOffset):
        # Any other offset has an alias, such as "W-SAT".
        step = step.freqstr
    if isinstance(step, str):
        calendar = re.fullmatch(_CALENDAR_STEP, step)
        if calendar:
            return _calendar_clock(calendar)
        if step.isalpha():
            step = f"1{step}"
    return Clock("instant", pd.Timedelta(step) // pd.Timedelta(microseconds=1))


def _in_words(offset: pd.DateOffset) -> str:
    """An offset as text such as "18 months"."""
    given = offset.kwds or {"days": 1}
    sizes = {unit: size * offset.n for unit, size in given.items() if size}
    if sizes.keys() == {"years", "months"}:
        sizes = {"months": 12 * sizes["years"] + sizes["months"]}
    return " ".join(f"{size} {unit}" for unit, size in sizes.items())


def _calendar_clock(parts: re.Match[str]) -> Clock:
    multiple = int(parts["multiple"] or 1)
    letter = parts["months"] or parts["days"] or parts["word"][0].upper()
    anchor = parts["anchor"]
    if letter == "B":
        return Clock("business", multiple)
    # An anchor names the last day or month of a period, or with the edge S its first month.
    if letter in _DAYS_IN:
        length = _DAYS_IN[letter] * DAY
        start = (_DAY_ANCHORS.index(anchor or "SUN") + 1) * DAY
        return Clock("instant", multiple * length, periods=(length, start, None))
    length = _MONTHS_IN[letter]
    if anchor is None:
        start = 0
    elif parts["edge"] == "S":
        start = _MONTH_ANCHORS.index(anchor)
    else:
        start = _MONTH_ANCHORS.index(anchor) + 1
    return Clock("month", multiple * length, periods=(length, start, None))
