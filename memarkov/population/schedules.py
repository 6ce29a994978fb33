"""When simulated units are looked at, under censored states, exact entry, or rows that stop at absorption.

The schedule must not depend on the simulated states. But a unit's real visits stop when it is absorbed, so from there
on it borrows those of a unit that was still followed, as in the conditional bootstrap for censored lifetimes.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.absorption import entries, longest_follow_up
from memarkov.data.follow_up import ExactEntry
from memarkov.data.marks import Marks
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.data.timeline import NEVER, first_step_within, lengthened, shortened
from memarkov.numerics.arrays import ranges
from memarkov.population.later_rows import unlikeness_in, with_later_rows
from memarkov.population.loans import borrow
from memarkov.population.walks import require_drawn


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
    stops : bool array (states,)
        The states after whose first record a unit has no rows.
    exact_entry : bool array (states,)
    repeats_entry : bool
        Whether a unit's rows go on after such an entry.
    """

    units: Panel
    visits: Marks
    horizon: Array
    stops: Array
    exact_entry: Array
    repeats_entry: bool = False

    @classmethod
    def of(
        cls,
        panel: Panel,
        exact: ExactEntry | None,
        until: Array,
        stops: Array,
        names: Sequence[Hashable],
        advance: Mapping[Hashable, float],
        rng: np.random.Generator,
    ) -> "Schedule":
        """The schedule of a panel's units.

        `until` is as in `ExactEntry.last_steps`, `stops` as in `stopping_states`, and the `names` of the
        covariates and `advance` are the model's.
        """
        if exact is None and not stops.any():
            return cls(lengthened(panel, panel.reach), panel.visits(), panel.reach, stops, stops)
        has_time = ~np.isnan(until)
        horizon = np.where(has_time, np.maximum(until, 0) + 1, panel.reach).astype(np.int64)
        absorbed_at = first_step_within(panel, stops if exact is None else stops | exact.absorbing)
        is_absorbed = absorbed_at != NEVER
        # Before this step, a unit's visits are those of its schedule.
        shows_until = np.where(is_absorbed, absorbed_at, horizon)
        lead = 0
        if exact is None:
            # The visit that found a unit absorbed was scheduled too. It may have been the last, so a unit whose
            # visits end at the same step can lend its lack of later ones.
            lead = 1
        lends_before = shows_until + lead
        shows_until = np.where(is_absorbed, lends_before, shows_until)
        limit = np.where(has_time, horizon, longest_follow_up(panel, horizon))
        unlikeness = unlikeness_in(panel, names, advance)
        loans = borrow(panel.entry, lends_before, is_absorbed, shows_until, limit, unlikeness, rng)
        borrowed_horizon = shows_until.copy()
        np.maximum.at(borrowed_horizon, loans.units, loans.stop)
        horizon = np.where(has_time, horizon, borrowed_horizon)

        own = panel.visits()
        parts = loans.visits(own, int(panel.reach.max() + limit.max()))
        is_scheduled = own.elapsed < shows_until[own.units]
        visits = Marks.joined([*parts, *filter(None, [own.where(is_scheduled)])])
        within = visits.where(visits.elapsed < horizon[visits.units])
        assert within is not None
        units = lengthened(panel, np.maximum(horizon, panel.reach))
        donors = loans.by_step(lead, units.sequences.lengths)
        if donors is not None:
            units = with_later_rows(panel, units, donors, advance)
        if exact is None:
            return cls(units, within, horizon, stops, np.zeros_like(stops))
        repeats_entry = bool((first_step_within(panel, exact.states) < panel.reach - 1).any())
        return cls(units, within, horizon, stops, exact.states, repeats_entry)

    def recorded(self, drawn: Panel) -> Panel:
        """What would be known of `drawn`, which has the codes of `Population.draw` at every position of `units`."""
        sequences = _held_in(drawn, self.stops)
        require_drawn(sequences.codes)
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
        seen = replace(drawn, sequences=replace(sequences, codes=codes), censored=censored)
        return _ended_in(shortened(seen), self.stops)


def _held_in(drawn: Panel, stops: Array) -> Sequences:
    """The sequences, in which nobody leaves one of `stops`. Unless it was declared absorbing, its row is unknown."""
    sequences = drawn.sequences
    if not stops.any():
        return sequences
    units, step, state = entries(drawn, stops)
    counts = sequences.lengths[units] - step
    codes = sequences.codes.copy()
    codes[ranges(sequences.starts[units] + step, counts)] = np.repeat(state, counts)
    return replace(sequences, codes=codes)


def _ended_in(panel: Panel, stops: Array) -> Panel:
    """The panel without the visits and rows that follow a unit's first record in one of `stops`."""
    if not stops.any():
        return panel
    units, step, _ = entries(panel, stops)
    lengths = panel.sequences.lengths.copy()
    lengths[units] = step + 1
    reach = np.full(len(lengths), NEVER)
    reach[units] = step + 1
    everyone = np.arange(len(lengths))
    cut = panel.take(everyone, lengths)
    # The other units keep the censored visits and the rows that follow their last state.
    censored = None if panel.censored is None else panel.censored.take(everyone, reach)
    outside = None if panel.covariates.outside is None else panel.covariates.outside.take(everyone, reach)
    return replace(cut, censored=censored, covariates=replace(cut.covariates, outside=outside))
