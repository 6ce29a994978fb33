"""How far a covariate is from being constant or a clock, for the messages that say why it is neither."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.data.design.lookup import read_columns
from memarkov.data.design.variables import Variable
from memarkov.data.panel import Panel
from memarkov.report.alerts import warn

# A stated rate that misses the observed one by more than this share of itself, beyond chance, is a mistake.
_WRONG_RATE = 0.25


class Drift(NamedTuple):
    """The changes of a covariate from each of a unit's values to its next.

    Attributes
    ----------
    n_units, n_changing : int
        The units that have two values, and those in which it changes.
    rate, error : float
        The mean rise in one step, and its standard error. They are NaN unless it is a number.
    """

    n_units: int
    n_changing: int
    rate: float
    error: float


def drift_of(panel: Panel, name: Hashable) -> Drift:
    """The drift of a column, for a panel whose table is in memory."""
    sequences = panel.sequences
    (column,) = read_columns(panel, [Variable(name)], np.arange(len(sequences.codes))).values()
    positions = np.flatnonzero(column.notna())
    values = column.iloc[positions]
    units = sequences.owners()[positions]
    follows = units[1:] == units[:-1]
    codes, _ = values.factorize()
    n_changing = len(np.unique(units[1:][follows & (codes[1:] != codes[:-1])]))
    n_units = len(np.unique(units[1:][follows]))
    if values.dtype.kind not in "iuf" or not n_units:
        return Drift(n_units, n_changing, np.nan, np.nan)
    rises = np.diff(values.to_numpy(dtype=float))[follows]
    steps = np.diff(positions)[follows]
    rate = rises.sum() / steps.sum()
    by_unit = np.bincount(units[1:][follows], rises - rate * steps)
    return Drift(n_units, n_changing, float(rate), float(np.linalg.norm(by_unit) / steps.sum()))


def power_of(panel: Panel, name: Hashable, other: Hashable) -> int | None:
    """2 or 3 if a column is a multiple of that power of another variable, as a ready-made square of age is."""
    variables = [Variable(name), Variable(other)]
    columns = read_columns(panel, variables, np.arange(len(panel.sequences.codes)))
    if any(column.dtype.kind not in "iuf" for column in columns.values()):
        return None
    values, base = pd.DataFrame(columns).dropna().to_numpy(dtype=float).T
    for power in (2, 3):
        powers = base**power
        if powers.any() and np.allclose(values, powers * (values @ powers) / (powers @ powers), rtol=1e-3):
            return power
    return None


def check_rate(panel: Panel, name: Hashable, rate: float) -> None:
    """Object to a rate in `advance=` that the table's own values contradict, since those come first."""
    drift = drift_of(panel, name)
    if drift.n_units and not drift.n_changing:
        raise ValueError(
            f"advance= says that {name!r} moves on, but in the table it never changes within a unit. If it is the "
            f"value at each unit's first observation, write I({name} + {rate:g} * elapsed) in the formula instead."
        )
    if abs(drift.rate - rate) > _WRONG_RATE * abs(rate) + 3 * drift.error:
        warn(
            f"advance= says that {name!r} moves on by {rate:g} a step, but in the table it does so by {drift.rate:.3g} "
            "on average. Give the rise in one step of the panel."
        )
