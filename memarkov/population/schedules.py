"""When simulated units are looked at, if the panel has censored states or the model has exact entry.

The schedule must not depend on the simulated states. But a unit's real visits stop when it is absorbed, so from there
on it borrows those of a unit that was still followed, as in the conditional bootstrap for censored lifetimes.
"""

from dataclasses import dataclass, replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.follow_up import ExactEntry
from memarkov.data.marks import Marks
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.data.timeline import NEVER, first_step_within, lengthened, shortened
from memarkov.numerics.arrays import ranges


@dataclass(frozen=True)
class Schedule:
    """The visits of the units to simulate.

    Attributes
    ----------
    units : Panel
        Each sequence runs to the last step that must be simulated.
    visits : Marks
        A value below the number of states is a visit that shows the state. At any other, the states of that censored
        label cannot be told apart.
    horizon : int array (units,)
        The number of steps in which an exact entry is recorded.
    exact_entry : bool array (states,)
    repeats_entry : bool
        Whether a unit's rows go on after such an entry.
    """

    units: Panel
    visits: Marks
    horizon: Array
    exact_entry: Array
    repeats_entry: bool = False

    @classmethod
    def of(cls, panel: Panel, exact: ExactEntry | None, until: Array, rng: np.random.Generator) -> "Schedule":
        """The schedule of a panel's units. `until` is as in `ExactEntry.last_steps`."""
        if exact is None:
            no_states = np.zeros(len(panel.states), dtype=bool)
            return cls(lengthened(panel, panel.reach), panel.visits(), panel.reach, no_states)
        has_time = ~np.isnan(until)
        horizon = np.where(has_time, np.maximum(until, 0) + 1, panel.reach).astype(np.int64)
        absorbed_at = first_step_within(panel, exact.absorbing)
        visits, borrowed_horizon = _with_borrowed_visits(panel, absorbed_at, horizon, rng)
        horizon = np.where(has_time, horizon, borrowed_horizon)
        within = visits.where(visits.elapsed < horizon[visits.units])
        assert within is not None
        repeats_entry = bool((first_step_within(panel, exact.states) < panel.reach - 1).any())
        return cls(lengthened(panel, np.maximum(horizon, panel.reach)), within, horizon, exact.states, repeats_entry)

    def recorded(self, drawn: Panel) -> Panel:
        """What would be known of `drawn`, which has a state at every position of `units`."""
        sequences = drawn.sequences
        visits = self.visits
        n = len(drawn.states)
        positions = sequences.starts[visits.units] + visits.elapsed
        # After an exact entry, the visits no longer decide what is recorded.
        has_entered = self.exact_entry[sequences.codes]
        is_visit = ~has_entered[positions]
        is_hidden = np.zeros(len(positions), dtype=bool)
        censored = self.units.censored
        if censored is not None:
            could_hide = np.flatnonzero(is_visit & (visits.values >= n))
            is_hidden[could_hide] = censored.sets[visits.values[could_hide] - n, sequences.codes[positions[could_hide]]]
            censored = censored.with_marks(replace(visits, values=visits.values - n).where(is_hidden))

        elapsed = sequences.elapsed()
        is_shown = has_entered & (elapsed < np.repeat(self.horizon, sequences.lengths))
        if not self.repeats_entry:
            is_shown &= (elapsed == 0) | ~np.roll(has_entered, 1)
        is_shown[positions[is_visit & ~is_hidden]] = True
        codes = np.where(is_shown, sequences.codes, GAP).astype(np.int16)
        return shortened(replace(drawn, sequences=replace(sequences, codes=codes), censored=censored))


def _with_borrowed_visits(
    panel: Panel, absorbed_at: Array, horizon: Array, rng: np.random.Generator
) -> tuple[Marks, Array]:
    """The visits, with those from each unit's absorption on drawn from other units; and the horizon that they give."""
    own = panel.visits()
    is_absorbed = absorbed_at != NEVER
    # Before this step, a unit's visits are those of its schedule.
    shows_until = np.where(is_absorbed, absorbed_at, horizon)
    is_scheduled = own.elapsed < shows_until[own.units]
    parts = [own.where(is_scheduled)]
    donors = np.argsort(-shows_until, kind="stable")
    span = panel.reach.max() + horizon.max()
    keys = own.units.astype(np.int64) * span + own.elapsed

    borrowed_horizon = horizon.copy()
    units = np.flatnonzero(is_absorbed)
    step = absorbed_at[units]
    # A donor that is itself absorbed later hands on to another.
    while len(units):
        n_donors = np.searchsorted(-shows_until[donors], -step)
        is_alone = n_donors == 0
        if is_alone.any():
            # Nobody shows the schedule from here on, so each step gets a visit.
            counts = np.maximum(horizon[units[is_alone]] - step[is_alone], 1)
            elapsed = ranges(step[is_alone], counts)
            parts.append(Marks(np.repeat(units[is_alone], counts), elapsed, np.zeros_like(elapsed)))
            borrowed_horizon[units[is_alone]] = step[is_alone] + counts
        units = units[~is_alone]
        donor = donors[rng.integers(n_donors[~is_alone])]
        first = np.searchsorted(keys, donor * span + step[~is_alone])
        counts = np.searchsorted(keys, donor * span + shows_until[donor]) - first
        lent = ranges(first, counts)
        parts.append(Marks(np.repeat(units, counts), own.elapsed[lent], own.values[lent]))
        borrowed_horizon[units] = shows_until[donor]
        units = units[is_absorbed[donor]]
        step = shows_until[donor[is_absorbed[donor]]]
    return Marks.joined([part for part in parts if part is not None]), borrowed_horizon
