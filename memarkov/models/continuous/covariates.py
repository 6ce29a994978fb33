"""The covariates that hold from each row of a panel until the next, and how they move with time."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.covariates import take_rows
from memarkov.data.design.lookup import ELAPSED, is_time, read_columns
from memarkov.data.design.motion import Motion, Moving, learn_motion
from memarkov.data.design.variables import Variable
from memarkov.data.elapsed import elapsed_times
from memarkov.data.panel import Panel
from memarkov.numerics.arrays import last_marked

# A clock may be off by this share of its rise in an average interval, which covers rounding to a few digits.
_CLOCK_SLACK = 0.02


def recorded(panel: Panel, name: Hashable) -> pd.Series:
    """A variable at every position, as the table has it."""
    if name == ELAPSED and name != panel.time_name and is_time(panel, name):
        return pd.Series(elapsed_times(panel))
    variable = Variable(name)
    return read_columns(panel, [variable], np.arange(len(panel.sequences.codes)))[variable]


def motion_in_time(panel: Panel, name: Hashable, can_leave: Array) -> Motion:
    """How a variable moves. `rate` is the mean rise in one unit of time, of a clock or of a covariate that `rises`.

    Only the rows in the states that one `can_leave`, a mask, count. That of a death often has stale values.
    """
    if is_time(panel, name):
        is_number = name != panel.time_name or panel.clock is None or panel.clock.kind == "number"
        return Motion(Moving.CLOCK, 1.0) if is_number else Motion(Moving.FREE, rises=True)
    if name not in panel.covariates.frame.columns or panel.covariates.per_unit:
        return Motion(Moving.CONSTANT)
    column = recorded(panel, name)
    units = panel.sequences.owners()
    # `GAP` picks the last entry.
    counts = np.append(can_leave, True)[panel.sequences.codes] & (panel.copies[units] > 0)
    known = np.flatnonzero(column.notna().to_numpy() & counts)
    follows = np.diff(units[known]) == 0
    is_number = column.dtype.kind in "iuf"
    values = column.to_numpy(dtype=float) if is_number else pd.factorize(column)[0]
    rises = np.diff(values[known])[follows]
    if not rises.any():
        return Motion(Moving.CONSTANT)
    if not is_number or not np.isfinite(rises).all():
        return Motion(Moving.FREE)
    lengths = np.diff(panel.visit_times[known])[follows]
    rate = float(rises.sum() / lengths.sum())
    if np.abs(rises - rate * lengths).max() <= _CLOCK_SLACK * abs(rate) * lengths.mean():
        return Motion(Moving.CLOCK, rate)
    by_row = learn_motion(panel, name)
    if by_row.rises or by_row.rate or (by_row.by_time is not None and rises.min() > 0):
        return Motion(Moving.FREE, rate, rises=True)
    return Motion(Moving.FREE)


def held_values(panel: Panel, name: Hashable, motion: Motion, may_carry: Array) -> pd.Series:
    """The value (positions,) that holds from each position on. It is missing where it stays unknown.

    Parameters
    ----------
    panel : Panel
    name : hashable
    motion : Motion
        A constant or a clock fills its own blanks.
    may_carry : bool array (positions,)
        Where a blank of any other covariate takes the unit's last value.
    """
    column = recorded(panel, name)
    sequences = panel.sequences
    if not column.hasnans and not sequences.has_gaps:
        return column
    positions = np.arange(len(column))
    first = np.repeat(sequences.starts, sequences.lengths)
    is_known = column.notna().to_numpy()
    source = last_marked(is_known)
    source[source < first] = -1
    if motion.kind is Moving.FREE:
        column = take_rows(column, np.where(is_known | may_carry, source, -1))
    else:
        following = len(column) - 1 - last_marked(is_known[::-1])[::-1]
        has_later = following < np.repeat(sequences.bounds[1:], sequences.lengths)
        source = np.where((source < 0) & has_later, following, source)
        column = moved_on(take_rows(column, source), motion.rate, panel.visit_times - panel.visit_times[source])
    if panel.covariates.per_unit:
        return column
    # A step without a row changes nothing, not even a clock.
    has_row = (panel.covariates.rows_at(positions) >= 0) | (sequences.codes >= 0)
    return take_rows(column, last_marked(has_row))


def moved_on(values: pd.Series, rate: float, times: Array | float) -> pd.Series:
    """The values of a covariate that rises at this rate, so much later."""
    if not rate or values.isna().all():
        return values
    if values.dtype.kind not in "iuf":
        raise ValueError(f"A covariate that moves on by {rate:g} in a unit of time must hold numbers.")
    return values + rate * times
