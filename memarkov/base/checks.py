"""Checks of the arguments that many calls share."""

from typing import Any

import numpy as np

from memarkov.data.panel import Panel

# Models whose Hessian is dense refuse more coordinates than this.
MAX_DENSE_PARAMETERS = 6_000


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_size(coordinates: int, remedy: str) -> None:
    if coordinates > MAX_DENSE_PARAMETERS:
        raise ValueError(
            f"This model would have about {coordinates:,} parameters, and the limit is {MAX_DENSE_PARAMETERS:,}. "
            f"{remedy}"
        )


def require_panel(panel: Any, units: str | None = None) -> None:
    """Check that this is a panel, and one of sequences if the named method needs `units`."""
    if not isinstance(panel, Panel):
        raise TypeError(
            f"Expected a Panel, not a {type(panel).__name__}. Build one with Panel.from_long or Panel.from_wide."
        )
    if units and panel.is_count_table:
        raise ValueError(
            f"{units} needs each unit's sequence, and a count table has none. Use MarkovChain or RegressionTPM."
        )


def check_alpha(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, as in 0.05 for a 95% interval, not {alpha!r}.")
    return alpha
