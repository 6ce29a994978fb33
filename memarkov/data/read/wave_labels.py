"""The times that the labels of a wide table's columns spell out. docs/data.md lists the rules."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.read.time_text import calendar_endings, read_calendar
from memarkov.report.text import listing

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {spelling: i for i, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3], name[:4])}
_MONTH = f"(?i:(?<![a-z])(?:{'|'.join(_MONTH_NUMBERS)})(?![a-z]))"
# A hyphen that follows a letter or digit joins words, as in wave-1. Any other is a minus sign.
_NUMBER = r"(?:(?<![A-Za-z\d])[-+])?\d+(?:\.\d+)?"
# Labels that need a guess at their year must be this close. Months 11 apart are more likely to run backwards.
_HALF_YEAR = 6


def label_form(label: Hashable) -> str:
    """A label with # for its numbers and month names. The waves of a table have one form."""
    form = re.sub(f"{_NUMBER}(st|nd|rd|th)?|{_MONTH}", "#", str(label).strip().casefold())
    # "1 month" and "2 months" are alike.
    return form.removesuffix("s")


def times_in_labels(labels: list[Hashable]) -> pd.Series | None:
    """The times that column labels spell out. None means that they spell out none, and are one step each."""
    index = pd.Index(labels, tupleize_cols=False)
    if index.inferred_type not in ("string", "mixed", "mixed-integer"):
        return pd.Series(index)
    text = pd.Index([str(label).strip() for label in labels], dtype=object)
    months = _months_named(text)
    dates = _dates_at_end(text, months)
    if dates is None and months is not None:
        dates = _months_with_years(text, months)
    if dates is not None:
        return pd.Series(dates)
    # A row for each label that has numbers. The counters are the columns in which they change.
    numbers = list(filter(None, text.str.findall(_NUMBER)))
    if len(set(map(len, numbers))) > 1:
        raise uneven_labels(labels)
    counters = [column for column in np.array(numbers, dtype=float).T if np.ptp(column)]
    if months is None or np.ptp(months) == 0:
        return _times_in_counters(labels, text, counters)
    if not numbers:
        # Months run on past December, if that is the shorter way round.
        is_new_year = np.diff(months, prepend=months[0]) < -_HALF_YEAR
        return pd.Series(months + 12 * is_new_year.cumsum())
    # A number beside the months may be a day or a year, so it gives no time.
    if not _months_count_up(months, counters):
        raise uneven_labels(labels)
    return None


def _months_named(text: pd.Index) -> Array | None:
    """Each label's month, from 1 to 12, or None unless all name one."""
    names = text.str.extract(f"({_MONTH})")[0]
    if names.isna().any():
        return None
    # A constant month in lower case is more likely a variable's name, as in mar-1990.
    if names.nunique() == 1 and not names[0].istitle():
        return None
    return names.str.lower().map(_MONTH_NUMBERS).to_numpy(np.int64)


def _dates_at_end(text: pd.Index, months: Array | None) -> pd.Index | None:
    """The dates of labels such as y_2020-03 or 2020Q1. Any month in words must be among the `months`."""
    endings = calendar_endings(text)
    if endings.isna().any() or (months is None and endings.str.contains(_MONTH).any()):
        return None
    return read_calendar(pd.Index(endings), None)


def _months_with_years(text: pd.Index, months: Array) -> Array | None:
    """The dates of labels such as Sep.1993, 1993_Sep and Jan-24, unless the digits could be days or of any century."""
    year_last = text.str.replace(rf"(?<!\d)(\d{{4}})[ ._/-]?({_MONTH})$", r"\2 \1", regex=True)
    parts = year_last.str.extract(rf"(?<!\d)(?<!\d[ -]){_MONTH}(?P<separator>[ ._/'-]?)(?P<year>\d{{4}}|\d\d)$")
    if parts.isna().any(axis=None):
        return None
    years = parts["year"].astype(np.int64).to_numpy()
    if years[0] >= 100:
        return _month_starts(12 * years + months)
    running = 12 * np.unwrap(years, period=100) + months
    if years[0] >= 69:
        return _month_starts(12 * 1900 + running)
    # Low digits are years if they move on with the months, or are joined to them as spreadsheets write years.
    are_years = np.ptp(years) > 0 or parts["separator"].isin(["-", ".", "'"]).all()
    is_close = np.ptp(months) > 0 and np.diff(running).max() <= _HALF_YEAR
    if years[0] < 30 and are_years and is_close:
        return _month_starts(12 * 2000 + running)
    return None


def _months_count_up(months: Array, counters: list[Array]) -> bool:
    """Whether the months count up evenly, with each counter that every label has taken as their year."""
    readings = [months + 12 * years for years in counters if len(years) == len(months)]
    if not readings:
        readings = [months]
    runs_back = (np.diff(months) < 0).any() and np.diff(readings).max() > _HALF_YEAR
    return not runs_back and all(map(counts_up_evenly, readings))


def _times_in_counters(labels: list[Hashable], text: pd.Index, counters: list[Array]) -> pd.Series | None:
    """The times of labels in which no month changes: the first counter, if every label has one."""
    is_numbered = bool(counters) and len(counters[0]) == len(labels)
    if is_numbered and len(counters) == 1:
        # The caller checks a single counter, whose gaps step= may explain.
        return pd.Series(counters[0])
    if is_numbered and len(counters) == 2:
        dates = _years_with_parts(text, counters)
        if dates is not None:
            return pd.Series(dates)
    if not all(map(counts_up_evenly, counters)):
        raise uneven_labels(labels)
    if is_numbered:
        return pd.Series(counters[0])
    return None


def _years_with_parts(text: pd.Index, counters: list[Array]) -> Array | None:
    """The dates of labels such as 2020_12, 2021_01 or 2020_q4, 2021_q1, whose new year shows what the part is."""
    parts, years = sorted(counters, key=np.max)
    are_quarters = parts.max() <= 4 and text.str.contains("q", case=False).all()
    months = 3 * parts - 2 if are_quarters else parts
    running = 12 * years + months
    is_calendar = years.min() >= 1800 and years.max() <= 2200 and np.isin(months, range(1, 13)).all()
    if is_calendar and np.diff(running).max() <= _HALF_YEAR:
        return _month_starts(running)
    return None


def _month_starts(running: Array) -> Array:
    """The dates for 12 * year + month."""
    since_1970 = (running - (12 * 1970 + 1)).astype(np.int64)
    return since_1970.astype("datetime64[M]").astype("datetime64[s]")


def counts_up_evenly(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() and np.allclose(steps, steps[:1]))


def uneven_labels(labels: list[Hashable]) -> ValueError:
    """The error for labels whose times do not count up evenly."""
    return ValueError(
        f"The columns {listing(map(repr, labels), 30)} do not count up evenly. If they are newest first, list them "
        "oldest first in columns=. Otherwise pass times= with the time of each (the unseen waves become gaps), or "
        "times=range(n) if each column is one step after the one before."
    )
