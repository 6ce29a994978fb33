"""The arguments that many calls share: their checks and their defaults."""

import numpy as np

from memarkov import limits
from memarkov.data.panel import Panel
from memarkov.numerics.arrays import Seed


def reproducible(rng: Seed) -> np.random.Generator:
    """The generator of a fit or a test, which gives the same answer every time unless the user passes `rng`."""
    return np.random.default_rng(0 if rng is None else rng)


def whole_number(value: object, name: str, least: int = 1) -> int:
    """The argument `name` as an int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_size(coordinates: int, remedy: str) -> None:
    """Refuse a model whose dense Hessian would be too large."""
    if coordinates > limits.DENSE_PARAMETERS:
        raise ValueError(
            f"This model would have about {coordinates:,} parameters, and the limit is {limits.DENSE_PARAMETERS:,}. "
            f"{remedy}"
        )


def require_panel(panel: object, units: str | None = None) -> None:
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
    """The level of an interval."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, as in 0.05 for a 95% interval, not {alpha!r}.")
    return alpha
