"""Numbers and lists as they are printed."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def number(value: Any, digits: int = 4) -> str:
    """A table entry: blank for NaN, and scientific where fixed decimals would hide the value."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value := float(value)):
        return ""
    if value != 0 and not 10.0 ** (1 - digits) <= abs(value) < 1e9:
        return f"{value:.2e}"
    return f"{value + 0.0:.{digits}f}"


def count(value: Any) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.1f}"


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
