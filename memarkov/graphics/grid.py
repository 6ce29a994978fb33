"""The even steps on which a panel is drawn, whether or not it has steps of its own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.covariates import Covariates
from memarkov.data.follow_up import ExactEntry
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.numerics.arrays import bounds_of

# The longest history in continuous time is drawn in this many steps.
_STEPS = 120


class Grid(NamedTuple):
    """The length of a step, and what the axis is called."""

    width: float
    label: str

    @classmethod
    def of(cls, panel: Panel) -> "Grid":
        """A panel's own steps, or else steps that suit its longest history."""
        if not panel.is_continuous:
            return cls(1, "Steps since the first observation")
        longest = float(_elapsed(panel).max())
        return cls((longest or 1) / _STEPS, "Time since the first observation")

    def _step_of(self, elapsed: Array) -> Array:
        # Rounding must not push a visit that lies on a step into the next.
        return np.ceil(elapsed / self.width - 1e-9)

    def last_steps(self, panel: Panel, exact: ExactEntry) -> Array:
        """`ExactEntry.last_steps`, in these steps."""
        if not panel.is_continuous:
            return exact.last_steps(panel)
        ticks, is_blank = exact.last_ticks(panel)
        elapsed = panel.in_time_units(ticks) - panel.visit_times[panel.sequences.starts]
        return np.where(is_blank, np.nan, self._step_of(elapsed))

    def laid_over(self, panel: Panel) -> Panel:
        """The panel itself, or in continuous time each unit's latest state at each step, up to its last visit."""
        if not panel.is_continuous:
            return panel
        sequences = panel.sequences
        step = self._step_of(_elapsed(panel)).astype(np.int64)
        is_last = np.zeros(len(step), dtype=bool)
        is_last[sequences.bounds[1:] - 1] = True
        n_held = np.where(is_last, 1, np.diff(step, append=0))
        even = Sequences(np.repeat(sequences.codes, n_held), bounds_of(step[is_last] + 1), sequences.n_states)
        entry = np.zeros(len(even), dtype=np.int64)
        covariates = Covariates.none(len(even))
        return replace(
            panel, sequences=even, entry=entry, covariates=covariates, clock=None, timetable=None, censored=None
        )


def _elapsed(panel: Panel) -> Array:
    times = panel.visit_times
    return times - np.repeat(times[panel.sequences.starts], panel.sequences.lengths)
