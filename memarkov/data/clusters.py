"""Groups that change within a unit, such as the time, so that they hold single moves and not whole units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.columns import SAVED_ROWS, first_varying_unit, names_columns, unit_groups
from memarkov.data.design.lookup import ELAPSED, is_time
from memarkov.data.frames import factorize
from memarkov.data.panel import Panel
from memarkov.data.states import GAP, check_labels
from memarkov.numerics.arrays import last_marked

# As for the groups of units, more labels than this are ids, and are not searched for look-alikes.
_CHECKED_FOR_SPELLING = 1_000


class MoveGroups(NamedTuple):
    """The group (positions,) of whatever ends at each position, counted from 0, and what a summary calls the groups."""

    codes: Array
    name: str


def varies_within_units(panel: Panel, given: UserValue) -> bool:
    """Whether some `groups` of `cov_kwds` put one unit's rows in several groups."""
    if _is_list_of_names(panel, given):
        return any(varies_within_units(panel, name) for name in given)
    if isinstance(given, str | int) and is_time(panel, given):
        return True
    column = _by_row(panel, given)
    return column is not None and first_varying_unit(panel, column, missing_differs=False) is not None


def move_groups(panel: Panel, given: UserValue) -> MoveGroups:
    """The groups of a panel's steps.

    Parameters
    ----------
    panel : Panel
        That of a timeline.
    given
        A column or the time, a list of those for their combinations, or a value for each row of the table.
    """
    panel.require_units("Clustering by time")
    if _is_list_of_names(panel, given):
        codes = np.zeros(len(panel.sequences.codes), dtype=np.int64)
        for name in given:
            own = _codes(panel, name)
            codes, _ = pd.factorize(codes * (own.max() + 1) + own)
        return MoveGroups(codes, " and ".join(given))
    name = given if isinstance(given, str | int) else getattr(given, "name", None)
    return MoveGroups(_codes(panel, given), str(name or "group"))


def _is_list_of_names(panel: Panel, given: UserValue) -> bool:
    if not isinstance(given, list | tuple) or len(given) > len(panel.covariates.frame.columns) + 2:
        return False
    return names_columns(panel, given) or any(isinstance(name, str) and is_time(panel, name) for name in given)


def _by_row(panel: Panel, given: UserValue) -> pd.Series | None:
    """The value in each row of a long table, or None if that is not what was given."""
    covariates = panel.covariates
    frame = covariates.frame
    if covariates.per_unit or isinstance(given, dict):
        return None
    if isinstance(given, str | int):
        return frame.get(given)
    if np.ndim(given) != 1 or len(given) < len(frame) or len(given) == covariates.n_supplied:
        return None
    if not isinstance(given, pd.Series):
        return pd.Series(given) if len(given) == len(frame) else None
    index = given.index
    is_by_unit = index.is_unique and set(index.names) in ({panel.unit_name}, set(panel.units.names) - {None})
    # A longer Series may list the units of a larger table, unless it is named after one of the columns.
    may_be_by_unit = len(given) > len(frame) and given.name not in frame.columns
    if is_by_unit or may_be_by_unit or frame.index.name == SAVED_ROWS:
        return None
    if index.equals(frame.index):
        return given
    if index.is_unique and frame.index.is_unique and frame.index.isin(index).all():
        return given.reindex(frame.index)
    return None


def _codes(panel: Panel, given: UserValue) -> Array:
    sequences = panel.sequences
    if isinstance(given, str | int) and is_time(panel, given):
        steps = sequences.elapsed()
        if given != ELAPSED:
            steps = panel.calendar_steps(sequences.owners(), steps)
        return pd.factorize(steps)[0]
    column = _by_row(panel, given)
    if column is None:
        return unit_groups(panel, given, "groups")[0][sequences.owners()]

    positions = np.arange(len(sequences.codes))
    codes, labels = factorize(panel.covariates.lookup(column, positions))
    blank = np.flatnonzero((codes < 0) & (sequences.codes != GAP))
    if len(blank):
        unit = int(sequences.owner(blank[0]))
        time = panel.time_at(unit, blank[0] - sequences.starts[unit])
        raise ValueError(f"{panel.name_unit(unit)} has no value of groups at {time}. Fill it in, or drop the row.")
    if len(labels) <= _CHECKED_FOR_SPELLING and not pd.api.types.is_numeric_dtype(labels.dtype):
        check_labels(list(labels), "groups", "pass numeric codes instead")
    # A step without a value keeps the one before it. Every unit's first position has one.
    return codes[last_marked(codes >= 0)]
