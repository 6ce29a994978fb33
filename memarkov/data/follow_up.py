"""The options `exact_entry` and `followed_until`: which entries are recorded when they happen, and for how long."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.clock import DATED, Clock
from memarkov.data.columns import per_unit
from memarkov.data.frames import describe_columns, plain
from memarkov.data.panel_data import PanelData
from memarkov.data.read.ends import read_last_ticks
from memarkov.data.timetable import Timetable
from memarkov.report.text import listing

LAST_VISIT = "last_visit"
_ROLE = "followed_until="
# A time that rounding has put this share of a step short of the grid is on it.
_SLACK = 1e-6
# In continuous time, times that differ by this share of the largest are one.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class ExactEntry:
    """A model's checked `exact_entry` and `followed_until`.

    Attributes
    ----------
    states : bool array (states,)
        The states to which entry is recorded when it happens.
    absorbing : bool array (states,)
        Those, and the other absorbing states.
    followed_until : time, column name, Series by unit, or `LAST_VISIT`
    """

    states: Array
    absorbing: Array
    followed_until: UserValue

    @property
    def ends_at_last_visit(self) -> bool:
        """Whether nothing is known of a unit after its last row with a state or a censored label."""
        return isinstance(self.followed_until, str) and self.followed_until == LAST_VISIT

    def column_in(self, panel: PanelData) -> Hashable:
        """The panel's column that `followed_until` names, or None."""
        given = self.followed_until
        if isinstance(given, str) and not self.ends_at_last_visit and given in panel.covariates.frame.columns:
            return given
        return None

    def differs_by_unit(self, panel: PanelData) -> bool:
        """Whether `followed_until` gives each unit a time of its own."""
        return isinstance(self.followed_until, pd.Series) or self.column_in(panel) is not None

    def last_steps(self, panel: PanelData) -> Array:
        """For each unit, the steps from its first state to the time in `followed_until`, rounded down.

        The result (units,) is in floating point, with NaN where the time is blank, and for `LAST_VISIT`.
        """
        ticks, is_blank = self.last_ticks(panel)
        if panel.timetable is not None:
            steps = panel.timetable.count_up_to(ticks) - 1
        else:
            slack = 0 if panel.clock is not None and panel.clock.kind in DATED else _SLACK
            steps = np.floor((ticks - panel.entry) / panel.step + slack)
        return np.where(is_blank, np.nan, steps)

    def last_ticks(self, panel: PanelData) -> tuple[Array, Array]:
        """Each unit's time in `followed_until` as a tick, and whether it is blank, as all are for `LAST_VISIT`."""
        given = self.followed_until
        n_units = len(panel.units)
        if self.ends_at_last_visit:
            return panel.entry, np.ones(n_units, dtype=bool)
        if isinstance(given, pd.Series):
            times = given if given.index.equals(panel.units) else given.reindex(panel.units)
        elif self.column_in(panel) is not None:
            times = per_unit(panel, given, _ROLE, allows_blanks=True)
        else:
            times = pd.Series([given])
        clock = panel.clock or Clock()
        timetable = panel.timetable
        in_days = timetable is not None and clock.kind == "instant" and clock.are_midnights(timetable.ticks)
        try:
            ticks, is_blank = read_last_ticks(times.reset_index(drop=True), _ROLE, clock, in_days)
        except (ValueError, TypeError, OverflowError) as error:
            raise self._unreadable(panel, times) from error
        ticks = np.broadcast_to(ticks, n_units)
        if timetable is not None and clock.kind == "number":
            ticks = _onto_visits(ticks, timetable)
        return ticks, np.broadcast_to(is_blank, n_units)

    def _unreadable(self, panel: PanelData, times: pd.Series) -> ValueError:
        example = panel.time_at(0, 0)
        shown = listing(repr(plain(time)) for time in times.dropna().unique()[:3])
        if times.isin([np.inf, -np.inf]).any():
            shown = "an infinite time"
        message = f"{_ROLE} has {shown}, but takes a time like the panel's own, such as {example}"
        message += f", a column of such times, or {LAST_VISIT!r}."
        if isinstance(self.followed_until, str) and self.column_in(panel) is None:
            panel.require_units(f"A column in {_ROLE}")
            message += f" {describe_columns(panel.covariates.frame, self.followed_until)}"
        return ValueError(message)


def read_followed_until(panel: PanelData, given: UserValue) -> UserValue:
    """`followed_until` as a model keeps it. Values for each unit or row become a Series by unit, of its own."""
    if given is None:
        raise ValueError(
            f"exact_entry= needs {_ROLE}, the time up to which an entry would have been recorded, or a column of such "
            "times. Otherwise survivors who miss their last visits would not count, and the risk would come out too "
            f"high. If nothing is known of a unit after its last row, pass {_ROLE}{LAST_VISIT!r}."
        )
    if isinstance(given, str) and given == LAST_VISIT:
        return given
    if panel.is_count_table:
        raise ValueError(f"A count table has no times, so {_ROLE} has no meaning. Leave out exact_entry= too.")
    if pd.api.types.is_list_like(given):
        return per_unit(panel, given, _ROLE, allows_blanks=True).set_axis(panel.units).copy()
    if isinstance(given, bool | np.bool_):
        raise ValueError(f"{_ROLE} takes a time, a column of times or {LAST_VISIT!r}, not {given!r}.")
    return given


def _onto_visits(ticks: Array, timetable: Timetable) -> Array:
    """Numbers (units,), each moved onto a visit of its unit from which it differs only by rounding."""
    slack = _ROUNDING * np.abs(timetable.ticks).max()
    last_rows = timetable.count_up_to(ticks + slack) - 1
    nearest = timetable.at(np.arange(len(ticks)), last_rows, 0)
    return np.where(np.abs(nearest - ticks) <= slack, nearest, ticks)
