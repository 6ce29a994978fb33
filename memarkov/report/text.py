"""Numbers and lists as they are printed."""

from collections.abc import Iterable
from typing import SupportsFloat

import numpy as np


def number(value: object, digits: int = 4) -> str:
    """A table entry: blank for NaN, and scientific where fixed decimals would hide the value."""
    if not isinstance(value, float | np.floating):
        return str(value)
    # Adding zero turns -0.0 into 0.0.
    real = float(value) + 0.0
    if np.isnan(real):
        return ""
    smallest_with_two_digits = 10.0 ** (1 - digits)
    if real == 0 or smallest_with_two_digits <= abs(real) < 1e9:
        return f"{real:.{digits}f}"
    return f"{real:.2e}"


def count(value: SupportsFloat) -> str:
    """A count with separators for thousands, and one decimal if weights have made it fractional."""
    if float(value).is_integer():
        return f"{value:,.0f}"
    return f"{value:,.1f}"


def label_text(label: object) -> str:
    """The label of a row or a column. A tuple, such as a history of states, loses its brackets."""
    if isinstance(label, tuple):
        return ", ".join(map(str, label))
    return str(label)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:most])
    if len(texts) <= most:
        return shown
    return f"{shown} and {len(texts) - most:,} more"
