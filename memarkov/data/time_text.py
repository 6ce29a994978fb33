"""Times that are written as text: in a column, or in the labels of a wide table."""

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from memarkov.report.text import listing

if TYPE_CHECKING:
    from memarkov.data.clock import Clock

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {spelling: i for i, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3], name[:4])}
_MONTH = f"(?i:(?<![a-z])(?:{'|'.join(_MONTH_NUMBERS)})(?![a-z]))"
# A hyphen that follows a letter or digit joins words, as in wave-1. Any other is a minus sign.
_NUMBER = r"(?:(?<![A-Za-z\d])[-+])?\d+(?:\.\d+)?"
# A counter in a fixed frame. A minus sign or a word such as "before" would reverse the order, and does not match.
_COUNTER = (
    r"^([^\W\d]{2,}-|(?:[^\W\d]|[ .#])*)(\d+)(?:\.0)?((?:st|nd|rd|th)? ?(?:days?|weeks?|months?|years?|[dwmy])?)$"
)
_QUARTER = r"\d{4}-?[Qq][1-4]"
# A month alone needs two digits, because 2020-1 may be a semester.
_DATE = r"\d{4}[-/](?:\d\d?[-/]\d\d?(?:[ T].*)?|\d\d)|(?:\d\d?[ -])?[A-Za-z]{3,9}[ -](?:\d\d?,? )?\d{4}"
_OFFSET = r"(?<=:\d\d)(?:\.\d+)? ?(Z|[+-]\d\d:?\d\d)$"
# Labels that need a guess at their year must be this close. Months 11 apart are more likely to run backwards.
_HALF_YEAR = 6
# Other spellings of a month or quarter: 2020m3, 03/2020 and Q1 2020.
_RESPELT = {
    r"(\d{4})[Mm](\d)$": r"\1-0\2",
    r"(\d{4})[Mm](\d\d)$": r"\1-\2",
    r"^(\d\d)/(\d{4})$": r"\2-\1",
    r"[Qq]([1-4])[ _-](\d{4})$": r"\2Q\1",
}


def read_text(times: pd.Index, wanted: "Clock | None") -> pd.Index | None:
    """Numbers, dates or quarters, or None unless the text has only one reading. A `wanted` clock may settle that."""
    text = times.astype(str).str.strip()
    # 1.500 could be thousands, and 1.10 could come after 1.9.
    if text.str.fullmatch(r"-?\d+(\.\d)?").all() or text.str.fullmatch(r"-?\d+\.\d\d").all():
        return pd.to_numeric(text)
    counter = _read_counter(text)
    return _read_calendar(_respelt(text), wanted) if counter is None else counter


def _read_counter(text: pd.Index) -> pd.Index | None:
    """The numbers in labels such as wave1, wave2, wave10."""
    parts = text.str.lower().str.extract(_COUNTER)
    if parts.isna().any(axis=None) or parts[0].nunique() > 1:
        return None
    numbers = parts[1].astype(np.int64)
    units = parts[2].str.replace(r"^(st|nd|rd|th)|s$", "", regex=True)
    wraps = numbers.max() == 99 and numbers.min() == 0 and numbers.nunique() < 50
    return None if wraps or units.nunique() > 1 else pd.Index(numbers)


def _respelt(text: pd.Index) -> pd.Index:
    return pd.Index(pd.Series(text, dtype=object).replace(_RESPELT, regex=True))


def _read_calendar(text: pd.Index, wanted: "Clock | None") -> pd.Index | None:
    if text.str.fullmatch(_QUARTER).all():
        return pd.PeriodIndex(text, freq="Q")
    if not text.str.fullmatch(_DATE).all():
        return None
    if text.str.fullmatch(r"\d{4}[-/]\d\d").all():
        # 2001-02, 2002-03 are school or fiscal years, not February and March. One such label alone could be either.
        years = text.str[:4].astype(np.int64)
        may_be_years = (len(text) > 1 or text[0][5:] > "12") if wanted is None else wanted.kind == "number"
        if may_be_years and ((years + 1) % 100 == text.str[5:].astype(np.int64)).all():
            return years
    wall = pd.to_datetime(text.str.replace(_OFFSET, "", regex=True), format="mixed", errors="coerce", utc=True)
    if wall.hasnans:
        return None
    offsets = text.str.extract(_OFFSET)[0]
    is_daily = has_one_time_of_day(wall) and not (wanted and wanted.utc)
    by_calendar = wanted is not None and (wanted.periods is not None or wanted.kind != "instant")
    if offsets.isna().all() or is_daily or by_calendar:
        return wall.tz_localize(None)
    # Offsets that differ name no zone, and only UTC keeps the hours equal.
    return pd.to_datetime(text, format="mixed", utc=offsets.nunique(dropna=False) > 1)


def has_one_time_of_day(dates: pd.DatetimeIndex) -> bool:
    return (dates - dates.normalize()).nunique() == 1


def label_form(label: Hashable) -> str:
    """A label with # for its numbers and month names. The waves of a table have one form."""
    form = re.sub(f"{_NUMBER}(st|nd|rd|th)?|{_MONTH}", "#", str(label).strip().casefold())
    return form.removesuffix("s")


def times_in_labels(labels: list[Hashable]) -> pd.Series | None:
    """The times that column labels spell out. None means that they spell out none, and are one step each."""
    index = pd.Index(labels, tupleize_cols=False)
    if index.inferred_type not in ("string", "mixed", "mixed-integer"):
        return pd.Series(index)
    text = pd.Index([str(label).strip() for label in labels], dtype=object)
    months = _months_named(text)
    endings = _respelt(text).str.extract(rf"(?<!\d)({_QUARTER}|{_DATE})$")[0]
    # A constant month in lower case is more likely a variable's name, as in mar-1990.
    is_dated = endings.notna().all() and (months is not None or not endings.str.contains(_MONTH).any())
    if is_dated and (dates := _read_calendar(pd.Index(endings), None)) is not None:
        return pd.Series(dates)
    if months is not None and (dates := _months_with_years(text, months)) is not None:
        return pd.Series(dates)
    numbers = [found for label in text if (found := re.findall(_NUMBER, label))]
    if len({len(found) for found in numbers}) > 1:
        raise uneven_labels(labels)
    counters = [field for field in np.array(numbers, dtype=float).T if np.ptp(field)]
    if months is not None and np.ptp(months):
        if not numbers:
            # Months run on past December, if that is the shorter way round.
            new_years = np.diff(months, prepend=months[0]) < -_HALF_YEAR
            return pd.Series(months + 12 * new_years.cumsum())
        # A number beside the months may be a day or a year, so it gives no time.
        counters = [months + 12 * counter for counter in counters if len(counter) == len(months)] or [months]
        runs_back = (np.diff(months) < 0).any() and np.diff(counters).max() > _HALF_YEAR
        if runs_back or not all(map(counts_up_evenly, counters)):
            raise uneven_labels(labels)
        return None
    is_numbered = bool(counters) and len(numbers) == len(labels)
    if is_numbered and len(counters) == 2 and (dates := _years_with_parts(text, counters)) is not None:
        return pd.Series(dates)
    # The caller checks a single counter, whose gaps step= may explain.
    if not (is_numbered and len(counters) == 1) and not all(map(counts_up_evenly, counters)):
        raise uneven_labels(labels)
    return pd.Series(counters[0]) if is_numbered else None


def _months_named(text: pd.Index) -> np.ndarray | None:
    """Each label's month, from 1 to 12."""
    names = text.str.extract(f"({_MONTH})")[0]
    if names.isna().any() or not (names.nunique() > 1 or names[0].istitle()):
        return None
    return names.str.lower().map(_MONTH_NUMBERS).to_numpy(np.int64)


def _months_with_years(text: pd.Index, months: np.ndarray) -> np.ndarray | None:
    """The dates of labels such as Sep.1993, 1993_Sep and Jan-24, unless the digits could be days or of any century."""
    year_last = text.str.replace(rf"(?<!\d)(\d{{4}})[ ._/-]?({_MONTH})$", r"\2 \1", regex=True)
    parts = year_last.str.extract(rf"(?<!\d)(?<!\d[ -]){_MONTH}([ ._/'-]?)(\d{{4}}|\d\d)$")
    if parts.isna().any(axis=None):
        return None
    years = parts[1].astype(np.int64).to_numpy()
    if years[0] >= 100:
        return _month_starts(12 * years + months)
    running = 12 * np.unwrap(years, period=100) + months
    if years[0] >= 69:
        return _month_starts(12 * 1900 + running)
    # Low digits are years if they move on with the months, or are joined to them as spreadsheets write years.
    are_years = np.ptp(years) > 0 or parts[0].isin(["-", ".", "'"]).all()
    is_close = np.ptp(months) > 0 and np.diff(running).max() <= _HALF_YEAR
    return _month_starts(12 * 2000 + running) if years[0] < 30 and are_years and is_close else None


def _years_with_parts(text: pd.Index, counters: list[np.ndarray]) -> np.ndarray | None:
    """The dates of labels such as 2020_12, 2021_01 or 2020_q4, 2021_q1, whose new year shows what the part is."""
    parts, years = sorted(counters, key=np.max)
    are_quarters = parts.max() <= 4 and text.str.contains("q", case=False).all()
    months = 3 * parts - 2 if are_quarters else parts
    running = 12 * years + months
    is_calendar = years.min() >= 1800 and years.max() <= 2200 and np.isin(months, range(1, 13)).all()
    return _month_starts(running) if is_calendar and np.diff(running).max() <= _HALF_YEAR else None


def _month_starts(running: np.ndarray) -> np.ndarray:
    """The dates for 12 * year + month."""
    return (running - (12 * 1970 + 1)).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]")


def counts_up_evenly(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() and np.allclose(steps, steps[:1]))


def uneven_labels(labels: list[Hashable]) -> ValueError:
    return ValueError(
        f"The columns {listing(map(repr, labels), 30)} do not count up evenly. If they are newest first, list them "
        "oldest first in columns=. Otherwise pass times= with the time of each (the unseen waves become gaps), or "
        "times=range(n) if each column is one step after the one before."
    )
