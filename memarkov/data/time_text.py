"""Times that are written as text: in a column, or in the labels of a wide table."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from memarkov.report import listing

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = {spelling: i for i, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3], name[:4])}
# A counter in a fixed frame. A minus sign or a word such as "before" would reverse the order, and does not match.
_COUNTER = (
    r"^([^\W\d]{2,}-|(?:[^\W\d]|[ .#])*)(\d+)(?:\.0)?((?:st|nd|rd|th)? ?(?:days?|weeks?|months?|years?|[dwmy])?)$"
)
_ISO_DATE = r"\d{4}[-/]\d\d([-/]\d\d([ T].*)?)?"
_NAMED_DATE = r"(\d{1,2}[ -])?[A-Za-z]{3,9}[ -](\d{1,2},? )?\d{4}"
_QUARTER = r"\d{4}-?[Qq][1-4]"


def read_counter(text: pd.Index) -> pd.Index | None:
    """The numbers in labels such as wave1, wave2, wave10."""
    parts = text.str.lower().str.extract(_COUNTER)
    if parts.isna().any(axis=None) or parts[0].nunique() > 1:
        return None
    numbers, units = parts[1].astype(np.int64), parts[2].str.replace(r"^(st|nd|rd|th)|s$", "", regex=True)
    wraps = numbers.max() == 99 and numbers.min() == 0 and numbers.nunique() < 50
    return None if wraps or units.nunique() > 1 else pd.Index(numbers)


def read_text(times: pd.Index, name: Hashable) -> pd.Index:
    """Numbers, dates or quarters, from text that has only one reading."""
    text = times.astype(str).str.strip()
    if text.str.fullmatch(r"-?\d+").all():
        return text.astype(np.int64)
    if (counter := read_counter(text)) is not None:
        return counter
    if text.str.fullmatch(_QUARTER).all():
        return pd.PeriodIndex(text, freq="Q")
    if text.str.fullmatch(f"{_ISO_DATE}|{_NAMED_DATE}").all():
        local = pd.to_datetime(
            text.str.replace(r"(?<=:\d\d)(Z|[+-]\d\d:?\d\d)$", "", regex=True),
            format="mixed",
            errors="coerce",
            utc=True,
        )
        if local.notna().all():
            # Local time keeps days equal across a change of the clocks, and UTC keeps hours equal.
            return (
                local if (local - local.normalize()).nunique() == 1 else pd.to_datetime(text, format="mixed", utc=True)
            )
    odd = text[~np.asarray(text.str.fullmatch(r"\d+"), dtype=bool)]
    raise ValueError(
        f"Time column {name!r} holds text such as {listing(map(repr, odd), 3)}, whose order cannot be known. Convert "
        "it: pandas.to_datetime(column, format='%d/%m/%Y') or your own format for dates, pandas.to_numeric for "
        "numbers, or pandas.Categorical(column, categories=[...], ordered=True) for named waves."
    )


def times_in_labels(labels: list[Hashable]) -> pd.Series | None:
    """The times that column labels spell out, or None if they spell out none."""
    index = pd.Index(labels, tupleize_cols=False)
    if index.inferred_type not in ("string", "mixed", "mixed-integer"):
        return pd.Series(index)
    text = index.astype(str).str.strip()
    if text.str.contains(rf"\d{{4}}-\d\d(?:-\d\d)?$|{_QUARTER}$").all():
        return pd.Series(text.str.extract(rf"(\d{{4}}-\d\d(?:-\d\d)?|{_QUARTER})$")[0])
    numbers = [[float(number) for number in re.findall(r"\d+(?:\.\d+)?", label)] for label in text]
    months = [
        [_MONTH_NAMES[word] for word in re.findall("[a-z]+", label.lower()) if word in _MONTH_NAMES] for label in text
    ]
    if all(len(found) == 1 for found in months):
        return _named_months(np.array(months)[:, 0], numbers, labels)
    numbered = [found for found in numbers if found]
    if len(numbered) < max(2, len(labels) / 2):
        return None
    if len({len(found) for found in numbered}) > 1:
        raise uneven_labels(labels)
    times = _calendar_or_counter(np.array(numbered).T, text, labels)
    if len(numbered) == len(labels) or times is None:
        return times
    # Some waves have no number, as in baseline, m3, m6. The others must still be even, and give no times.
    if (steps := np.diff(times.to_numpy().astype(float))).min() <= 0 or np.ptp(steps) > 1e-9:
        raise uneven_labels(labels)
    return None


def _named_months(months: np.ndarray, numbers: list[list[float]], labels: list[Hashable]) -> pd.Series:
    if not any(numbers):
        if len(set(steps := np.diff(months) % 12)) > 1:
            raise uneven_labels(labels)
        return pd.Series(np.append(months[0], steps).cumsum())
    if any(len(found) != 1 for found in numbers):
        raise uneven_labels(labels)
    years = np.array(numbers, dtype=np.int64)[:, 0]
    years = np.where(years < 100, years + np.where(years < 69, 2000, 1900), years)
    return pd.Series(((years - 1970) * 12 + months - 1).astype("datetime64[M]").astype("datetime64[s]"))


def _calendar_or_counter(fields: np.ndarray, text: pd.Index, labels: list[Hashable]) -> pd.Series | None:
    """One time for each label, from its several numbers."""
    varying = [field for field in fields if np.ptp(field)]
    if len(varying) < 2:
        return pd.Series(varying[0]) if varying else None
    if all((np.diff(field) > 0).all() for field in varying):
        # Of several counters, as in w1_1994, w2_1996, w3_2006, the least even is the calendar.
        return pd.Series(max(varying, key=lambda field: np.ptp(np.diff(field))))
    part, year, *others = sorted(varying, key=np.max)
    per_year = 4 if text.str.contains("q", case=False).all() else 12
    if others or not (year.min() >= 1800 and part.min() >= 1 and part.max() <= per_year):
        raise uneven_labels(labels)
    return pd.Series(
        ((year - 1970) * 12 + (part - 1) * 12 // per_year)
        .astype(np.int64)
        .astype("datetime64[M]")
        .astype("datetime64[s]")
    )


def uneven_labels(labels: list[Hashable]) -> ValueError:
    return ValueError(
        f"The columns {listing(map(repr, labels), 30)} do not count up evenly. Pass times= with the time of each "
        "(the unseen waves become gaps), or times=range(n) if each column is one step after the one before."
    )


def skeleton(label: Hashable) -> str:
    """A label without its numbers."""
    return re.sub(r"\d+", "#", str(label).strip().casefold())
