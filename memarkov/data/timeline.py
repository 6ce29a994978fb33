"""All that is known of each unit's state at each step, as a set of states.

A censored label gives a set. So does exact entry: until a unit is recorded to enter such a state, it is in none.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.follow_up import LAST_VISIT, ExactEntry
from memarkov.data.marks import Marks
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.numerics.arrays import bounds_of, ranges

# The step of an entry that is not recorded.
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Timeline:
    """A panel with the possible states at each position.

    Attributes
    ----------
    panel : Panel
        The same units, but each sequence runs to the last step of which anything is known, so it may end in `GAP`.
        In continuous time, the end of follow-up is one more position.
        The codes are `GAP` wherever the table has no state. It is the original panel if nothing extends it.
    symbols : int16 array (positions,)
        A state's code, `n_states + k` for set k, or `GAP` for any state. Without sets, it is the panel's codes.
    sets : bool array (states + sets + 1, states)
        `sets[symbol]` is the mask of the possible states. The last row, which `GAP` picks, has them all.
    is_visit : bool array (positions,) or None
        Whether the table had a state or a censored label there. None if that is just `codes != GAP`.
    """

    panel: Panel
    symbols: Array
    sets: Array
    is_visit: Array | None

    @property
    def has_sets(self) -> bool:
        """Whether it says more than the panel's sequences do."""
        return len(self.sets) > len(self.panel.states) + 1

    def ends_of_moves(self) -> Array:
        """A mask of the positions at which a move ends: each later known state, and the end of a unit's timeline."""
        sequences = self.panel.sequences
        is_end = np.asarray(sequences.codes != GAP)
        is_end[sequences.bounds[1:] - 1] = True
        is_end[sequences.starts] = False
        return is_end

    def visits(self) -> Array:
        """`is_visit`, spelt out."""
        if self.is_visit is None:
            return np.asarray(self.panel.sequences.codes != GAP)
        return self.is_visit

    def as_sequences(self) -> Sequences:
        """The symbols as sequences, in which each set counts as one more state."""
        if not self.has_sets:
            return self.panel.sequences
        return Sequences(self.symbols, self.panel.sequences.bounds, len(self.sets) - 1)

    def last_sets(self) -> Array:
        """The states in which each unit may end, (units, states)."""
        return self.sets[self.as_sequences().last]

    def take(self, units: Array) -> "Timeline":
        """The timeline of some of the units."""
        panel = self.panel.take(units)
        positions = ranges(self.panel.sequences.starts[units], panel.sequences.lengths)
        is_visit = None if self.is_visit is None else self.is_visit[positions]
        return Timeline(panel, self.symbols[positions], self.sets, is_visit)

    def extended(self, steps: int, state: int) -> "Timeline":
        """Each unit with `state` seen `steps` after its end, or with 0 steps at its end. It has no covariates there."""
        panel = replace(self.panel, sequences=self.panel.sequences.extended(steps, state), move_weights=None)
        if not self.has_sets:
            return build_timeline(panel)
        symbols = self.as_sequences().extended(steps, state).codes
        is_visit = panel.sequences.codes != GAP
        is_visit[ranges(panel.sequences.starts, self.panel.sequences.lengths)] |= self.visits()
        return Timeline(panel, symbols, self.sets, is_visit)


class FollowUp(NamedTuple):
    """Steps since each unit's first state. All are int arrays (units,).

    Attributes
    ----------
    entry
        The step at which it enters a state of `exact_entry`, or `NEVER`.
    last_outside
        The last step at which it is known to be in none of those.
    lengths
        The number of steps of which anything is known.
    """

    entry: Array
    last_outside: Array
    lengths: Array


def build_timeline(panel: Panel, exact: ExactEntry | None = None, follow_up: bool = True) -> Timeline:
    """The timeline of a panel.

    Parameters
    ----------
    panel : Panel
    exact : ExactEntry, optional
    follow_up : bool
        Whether a unit's timeline goes on after its last visit, up to `followed_until`.
    """
    n = len(panel.states)
    if panel.censored is None and exact is None:
        return Timeline(panel, panel.sequences.codes, _with_plain_rows(np.zeros((0, n), dtype=bool)), None)
    as_read = panel
    if exact is not None and panel.timetable is not None:
        panel = _with_ends_of_follow_up(panel, exact)
    lengths = panel.reach
    followed = None
    if exact is not None:
        followed = follow(panel, exact, follow_up)
        lengths = followed.lengths
        _check_last_weights(panel, lengths)
    longer = lengthened(panel, lengths)
    sequences = longer.sequences
    symbols = sequences.codes.copy()
    sets = np.zeros((0, n), dtype=bool)
    is_visit = None
    if panel.censored is not None:
        marks = panel.censored.marks
        symbols[sequences.starts[marks.units] + marks.elapsed] = n + marks.values
        sets = panel.censored.sets
        is_visit = symbols != GAP
    unseen = np.flatnonzero(sequences.codes == GAP)
    if exact is not None and followed is not None:
        owners = sequences.owner(unseen)
        outside = unseen[unseen - sequences.starts[owners] <= followed.last_outside[owners]]
        # Each set gets a twin without those states, and so does "any state". None is empty, or it would be an entry.
        n_labels = len(sets)
        twins = np.vstack([sets, np.ones(n, dtype=bool)]) & ~exact.states
        symbols[outside] = np.where(symbols[outside] == GAP, n + 2 * n_labels, symbols[outside] + n_labels)
        sets = np.vstack([sets, twins])
    with_set = unseen[symbols[unseen] != GAP]
    if not len(with_set):
        return build_timeline(as_read)
    # Equal sets get one symbol, and unused ones none.
    used, which = np.unique(symbols[with_set], return_inverse=True)
    distinct_sets, renumbered = np.unique(sets[used - n], axis=0, return_inverse=True)
    symbols[with_set] = n + renumbered.ravel()[which]
    return Timeline(longer, symbols, _with_plain_rows(distinct_sets), is_visit)


def _with_ends_of_follow_up(panel: Panel, exact: ExactEntry) -> Panel:
    """A panel in continuous time with a row at each unit's `followed_until`, if that is after its last state.

    Such a row has no state, and the covariates of the row before it.
    """
    assert panel.timetable is not None
    ticks, is_blank = exact.last_ticks(panel)
    n_rows = panel.timetable.count_up_to(ticks)
    is_new = panel.ticks(np.arange(len(ticks)), n_rows - 1) < ticks
    units = np.flatnonzero(~is_blank & is_new & (n_rows >= panel.sequences.lengths))
    if not len(units):
        return panel
    elapsed = n_rows[units]
    from_steps = np.full(len(ticks), NEVER)
    from_steps[units] = elapsed
    censored = panel.censored
    if censored is not None:
        censored = censored.with_marks(censored.marks.moved_on(from_steps))
    covariates = panel.covariates
    if not covariates.per_unit:
        parts = [Marks(units, elapsed, panel.rows_at(units, elapsed - 1))]
        if covariates.outside is not None:
            parts.append(covariates.outside.moved_on(from_steps))
        covariates = replace(covariates, outside=Marks.joined(parts))
    timetable = panel.timetable.with_rows(units, elapsed, ticks[units])
    return replace(panel, timetable=timetable, censored=censored, covariates=covariates)


def _with_plain_rows(sets: Array) -> Array:
    n = sets.shape[1]
    return np.vstack([np.eye(n, dtype=bool), sets, np.ones(n, dtype=bool)])


def first_step_within(panel: Panel, states: Array) -> Array:
    """For each unit, the first step at which the table puts it in one of some states (a mask), or `NEVER`."""
    sequences = panel.sequences
    steps = np.full(len(sequences), NEVER)
    # `GAP` picks the last entry.
    positions = np.flatnonzero(np.append(states, False)[sequences.codes])
    owners = sequences.owner(positions)
    np.minimum.at(steps, owners, positions - sequences.starts[owners])
    if panel.censored is not None:
        marks = panel.censored.marks
        lies_within = np.asarray((panel.censored.sets <= states).all(axis=1))
        chosen = lies_within[marks.values]
        np.minimum.at(steps, marks.units[chosen], marks.elapsed[chosen])
    return steps


def follow(panel: Panel, exact: ExactEntry, follow_up: bool = True) -> FollowUp:
    """What exact entry says of each unit. The arguments are those of `build_timeline`."""
    entry = first_step_within(panel, exact.states)
    has_entered = entry != NEVER
    last_visit = panel.reach - 1
    # Up to the last visit, the end of follow-up matters only to a label that leaves the entry open.
    may_matter = panel.censored is not None and (panel.censored.possible_states() & exact.states).any()
    if exact.ends_at_last_visit or not (follow_up or may_matter):
        return FollowUp(entry, np.where(has_entered, entry - 1, last_visit), panel.reach)
    until = exact.last_steps(panel)
    is_absorbed = first_step_within(panel, exact.absorbing) != NEVER
    if follow_up:
        _check_follow_up(panel, until, entry, is_absorbed)
    until = np.where(np.isnan(until), last_visit, until)
    has_no_tail = is_absorbed | (not follow_up)
    until = np.where(has_no_tail, np.minimum(until, last_visit), until)
    _check_size(panel, np.maximum(until, last_visit) + 1, "followed_until=")
    last_followed = np.maximum(until, 0).astype(np.int64)
    # A unit that is seen outside an absorbing state has not been in it before, however short its follow-up was.
    last_followed = np.maximum(last_followed, panel.sequences.lengths - 1)
    lengths = np.maximum(last_followed, last_visit) + 1
    return FollowUp(entry, np.where(has_entered, entry - 1, last_followed), lengths)


def _check_follow_up(panel: Panel, until: Array, entry: Array, is_absorbed: Array) -> None:
    """Refuse times of follow-up that are absent, or that the data contradict."""
    counts = panel.unit_weights > 0
    blank = np.flatnonzero(np.isnan(until) & ~is_absorbed & counts)
    if len(blank):
        raise ValueError(
            f"{panel.name_unit(blank[0])} has no entry to an absorbing state, and followed_until= has no time for it. "
            "Give one for every such unit, in a column on its rows that have a state."
        )
    if (until[counts] < 0).all():
        raise ValueError(
            "followed_until= is before the first observation of every unit. It is a time on the scale of the "
            f"time column, such as {panel.time_at(0, 0)}, and not a length of follow-up."
        )
    late = np.flatnonzero((entry != NEVER) & (entry > 0) & (entry > until) & counts)
    if len(late):
        unit = late[0]
        raise ValueError(
            f"{panel.name_unit(unit)} enters a state of exact_entry= at {panel.time_at(unit, entry[unit])}, after its "
            "followed_until=. Counting such entries, but not the survivors beside them, would overstate the risk. "
            f"Correct followed_until=, drop the rows that come after it, or pass {LAST_VISIT!r}."
        )


def _check_last_weights(panel: Panel, lengths: Array) -> None:
    """Refuse a unit that is followed past its last row, and has no move weight for those steps."""
    if panel.move_weights is None:
        return
    is_followed = (lengths > panel.sequences.lengths) & (panel.unit_weights > 0)
    lacking = np.flatnonzero(is_followed & np.isnan(panel.move_weights.last(panel.sequences)))
    if len(lacking):
        raise ValueError(
            f"{panel.name_unit(lacking[0])} is followed past its last row, so move_weights= "
            f"({panel.move_weights.column!r}) needs a finite number there that is not negative."
        )


def _check_size(panel: Panel, lengths: Array, cause: str) -> None:
    added = lengths - panel.sequences.lengths
    n_added = added.sum(dtype=float)
    if n_added > max(limits.UNOBSERVED_STEPS, limits.UNOBSERVED_STEPS_PER_ROW * len(panel.sequences.codes)):
        raise ValueError(
            f"{cause} would add {n_added:,.0f} unobserved steps after the units' last states. "
            f"{panel.name_unit(added.argmax())} alone would get {added.max():,.0f}. Check the times, or use a longer "
            "step."
        )


def lengthened(panel: Panel, lengths: Array) -> Panel:
    """The panel with `GAP` after each sequence up to `lengths` (units,), and with the table's rows at those steps."""
    sequences = panel.sequences
    if np.array_equal(lengths, sequences.lengths):
        return panel
    _check_size(panel, lengths, "The censored states")
    bounds = bounds_of(lengths)
    old = ranges(bounds[:-1], sequences.lengths)
    codes = np.full(bounds[-1], GAP, dtype=np.int16)
    codes[old] = sequences.codes
    longer = Sequences(codes, bounds, sequences.n_states)
    covariates = panel.covariates
    if not covariates.per_unit:
        rows = panel.rows_at(longer.owners(), longer.elapsed())
        covariates = replace(covariates, rows=rows, outside=covariates.earlier)
    move_weights = panel.move_weights
    if move_weights is not None:
        values = np.repeat(np.nan_to_num(move_weights.last(sequences)), lengths)
        values[old] = move_weights.values
        move_weights = replace(move_weights, values=values)
    return replace(panel, sequences=longer, covariates=covariates, move_weights=move_weights)


def shortened(panel: Panel) -> Panel:
    """The reverse of `lengthened`: each sequence ends at its last state, and keeps the rows that follow it."""
    sequences = panel.sequences
    owners = sequences.owners()
    elapsed = sequences.elapsed()
    lengths = np.maximum.reduceat(np.where(sequences.codes == GAP, 0, elapsed), sequences.starts) + 1
    cut = panel.take(np.arange(len(sequences)), lengths)
    covariates = cut.covariates
    if not covariates.per_unit:
        rows = Marks(owners, elapsed, panel.rows_at(owners, elapsed))
        covariates = covariates.with_later(rows.where((elapsed >= lengths[owners]) & (rows.values >= 0)))
    return replace(cut, covariates=covariates, censored=panel.censored)


def spelt_out(panel: Panel) -> Sequences:
    """Each unit from its first visit to its last, with the censored labels as further states."""
    if panel.censored is None:
        return panel.sequences
    visits = panel.visits()
    bounds = bounds_of(panel.reach)
    codes = np.full(bounds[-1], GAP, dtype=np.int16)
    codes[bounds[visits.units] + visits.elapsed] = visits.values
    return Sequences(codes, bounds, len(panel.states) + len(panel.censored.labels))
