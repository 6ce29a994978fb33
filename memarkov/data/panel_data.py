"""What a panel holds, and the plain operations on it.

The readers return a `PanelData`, and the audit and the weights take one. `Panel` adds what needs those modules.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal, Required, Self, TypedDict

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserValue
from memarkov.data.censoring import Censored, Meanings
from memarkov.data.clock import Clock
from memarkov.data.covariates import Covariates
from memarkov.data.frames import plain
from memarkov.data.marks import Marks
from memarkov.data.move_weights import MoveWeights
from memarkov.data.removed import DataRemovedError
from memarkov.data.sequences import EventCounts, Sequences, distinct
from memarkov.data.states import GAP, recode
from memarkov.data.timetable import Timetable
from memarkov.numerics.arrays import ranges, scramble
from memarkov.report.text import listing


class Reading(TypedDict, total=False):
    """How a table was read, so that `new_data.read_alike` can read others in the same way."""

    layout: Required[Literal["long", "wide", "spells", "sequences", "counts"]]
    # The user's `censored=`, if it was given.
    censored: Meanings
    # Long and wide tables, and spells: the columns that identify a unit.
    unit: UserValue
    # Long tables: the column of times.
    time: Hashable
    # Wide tables: `times=`, and the labels of the waves as text, which any file can hold.
    times: pd.Series | None
    columns: list[str]
    # Wide tables whose waves and times were found from the labels: the columns that are no waves.
    all_but: list[str] | None
    # Spells: the options of those names, and on a grid whether each time stood for a whole step.
    start: Hashable
    end: Hashable
    until: UserValue
    names_steps: bool
    # Count tables.
    origin: Hashable
    destination: Hashable
    is_square: bool


@dataclass(frozen=True, eq=False, repr=False)
class PanelData:
    """Sequences of states, with their labels, times, weights and covariates.

    Attributes
    ----------
    sequences : Sequences
        The states, as positions in `states`.
    states : list
        The state labels.
    units : pandas.Index (units,)
        The unit ids.
    entry : array (units,)
        The time of each unit's first observation, in the ticks of `clock`.
    covariates : Covariates
        The other columns of the table.
    clock : Clock or None
        None if the data have no times, so that each position is one step.
    state_name, unit_name, time_name : hashable
        What formulas and outputs call the state, the unit and the time.
    frequencies, sampling_weights : array (units,) or None
        The weights as they were given.
    is_count_table : bool
        Whether each "unit" is a row of a count table: one move, with the count as its frequency.
    left_out : dict
        How many rows, units or observations of the input are not here, by reason.
    has_units : bool
        False if identical units were merged while a Dask frame was read.
    ordered_states : bool
        Whether the order of `states` means something.
    reading : Reading or None
        None if the data came from no table, or from an older file.
    censored : Censored or None
        The observations that give only a set of states, or None if there are none.
    move_weights : MoveWeights or None
    timetable : Timetable or None
        The times in continuous time, where a "step" is only the way from one row to the next. Otherwise None.
    """

    sequences: Sequences
    states: list[Label]
    units: pd.Index
    entry: Array
    covariates: Covariates
    clock: Clock | None = None
    state_name: Hashable = "state"
    unit_name: Hashable = "unit"
    time_name: Hashable = "time"
    frequencies: Array | None = None
    sampling_weights: Array | None = None
    is_count_table: bool = False
    left_out: dict[str, int] = field(default_factory=dict)
    has_units: bool = True
    ordered_states: bool = True
    reading: Reading | None = None
    censored: Censored | None = None
    move_weights: MoveWeights | None = None
    timetable: Timetable | None = None

    # False for what takes a panel's place in a fit whose data were removed.
    has_data: ClassVar[bool] = True

    @cached_property
    def weights(self) -> Array | None:
        """Each unit's weight in the likelihood, or None if all are 1. Sampling weights average 1."""
        if self.sampling_weights is None:
            return self.frequencies
        counted = np.where(self.sampling_weights > 0, self.copies, 0.0)
        # Dividing by the largest first keeps the sum from overflowing.
        weights = counted * (self.sampling_weights / self.sampling_weights.max())
        return weights * (counted.sum() / weights.sum())

    @cached_property
    def step_weights(self) -> Array | None:
        """The move weights by position, with a mean of 1 over the moves and 1 at a first state. None without them."""
        if self.move_weights is None:
            return None
        return self.move_weights.scaled(self.sequences, self.unit_weights)

    @property
    def is_weighted(self) -> bool:
        """Whether there are sampling or move weights, either of which makes the likelihood a pseudo-likelihood."""
        return self.sampling_weights is not None or self.move_weights is not None

    @property
    def copies(self) -> Array:
        """How many units each stands for."""
        if self.frequencies is None:
            return np.ones(len(self.sequences))
        return self.frequencies

    @property
    def unit_weights(self) -> Array:
        """`weights`, spelt out even when all are 1."""
        if self.weights is None:
            return self.copies
        return self.weights

    @cached_property
    def n_sequences(self) -> int:
        """The number of sequences, frequency weights counted."""
        if self.frequencies is None:
            return len(self.sequences)
        return round(self.frequencies.sum())

    @property
    def counts_transitions(self) -> bool:
        """Whether `nobs` counts transitions: for a count table or one single sequence."""
        return self.is_count_table or self.n_sequences == 1

    @property
    def nobs(self) -> int:
        """The number of sequences; for a count table or one single sequence, the number of transitions."""
        if self.counts_transitions:
            return round(self.n_moves)
        return self.n_sequences

    @property
    def n_moves(self) -> float:
        """The weighted number of moves. One across a gap counts once, and so does one to a censored state."""
        n_moves = float(self.counts.all_moves.sum())
        if self.censored is not None:
            n_moves += self.unit_weights[self.censored.marks.units].sum()
        return n_moves

    @cached_property
    def totals(self) -> Array:
        """The count of each of `sequences.events`, under the weights of the units alone."""
        return self.sequences.totals(self.weights)

    @cached_property
    def counts(self) -> EventCounts:
        """The weighted counts of first states and moves."""
        sequences = self.sequences
        if self.step_weights is None:
            return sequences.counts(self.weights)
        events = sequences.events
        weights = self.step_weights * np.repeat(self.unit_weights, sequences.lengths)
        return sequences.by_kind(np.bincount(events.ids, weights, minlength=events.size)[: events.size])

    @cached_property
    def first_shares(self) -> Array:
        """The sample's distribution of first states, which a conditional fit takes as given."""
        return self.counts.first / self.counts.first.sum()

    @cached_property
    def sequence_keys(self) -> Array:
        """A 64-bit hash of each unit's states, and in continuous time also of their times."""
        if self.timetable is None:
            return self.sequences.keys
        timetable = self.timetable.take(np.arange(len(self.sequences)), self.reach)
        return scramble(self.sequences.keys) + timetable.keys() + np.uint64(self.has_exact_times)

    @cached_property
    def checksum(self) -> int:
        """A number that is equal for the same sequences in any order."""
        return int((scramble(self.sequence_keys) * self.copies.astype(np.uint64)).sum())

    @cached_property
    def max_length(self) -> int:
        """The steps from first to last observation, both counted, of the longest sequence with any weight."""
        lengths = self.sequences.lengths
        if self.weights is not None:
            lengths = lengths[self.weights > 0]
        return int(lengths.max())

    @cached_property
    def reach(self) -> Array:
        """Each unit's steps from its first state to its last visit, which may be censored, both counted."""
        if self.censored is None:
            return self.sequences.lengths
        return self.censored.marks.reach(self.sequences.lengths)

    def visits(self) -> Marks:
        """Every observation. Its value is a state's code, or the number of states plus that of a censored label."""
        sequences = self.sequences
        positions = np.flatnonzero(sequences.codes != GAP)
        units = sequences.owners()[positions]
        exact = Marks(units, positions - sequences.starts[units], sequences.codes[positions])
        if self.censored is None:
            return exact
        marks = self.censored.marks
        return Marks.joined([exact, replace(marks, values=marks.values + len(self.states))])

    def n_visits(self) -> Array:
        """Each unit's number of observations, censored or not."""
        n_observed = self.sequences.n_observed()
        if self.censored is None:
            return n_observed
        return n_observed + np.bincount(self.censored.marks.units, minlength=len(n_observed))

    @property
    def has_unobserved_steps(self) -> bool:
        """Whether some unit has a step between two visits at which nothing was recorded."""
        if self.censored is None:
            return self.sequences.has_gaps
        return bool((self.n_visits() < self.reach).any())

    def occurs(self, weights: Array | None = None) -> Array:
        """For each state, whether any unit is observed in it. With `weights`, those of weight zero do not count."""
        return self.sequences.counts(weights).observations > 0

    def transition_counts(self) -> pd.DataFrame:
        """The weighted counts of one-step moves, origins by destinations. Moves across gaps are not in it.

        In continuous time they are the counts of states at successive visits or, with exact times, of the changes.
        """
        moves = self.counts.moves
        if self.has_exact_times:
            moves = moves - np.diag(moves.diagonal())
        if not self.is_weighted:
            moves = moves.round().astype(np.int64)
        return pd.DataFrame(moves, self.state_index("from"), self.state_index("to"), copy=True)

    def state_index(self, name: Hashable = None) -> pd.Index:
        """The states as a pandas index."""
        return self._state_index.rename(name)

    @cached_property
    def _state_index(self) -> pd.Index:
        return pd.Index(self.states, tupleize_cols=False)

    @property
    def is_continuous(self) -> bool:
        """Whether each position is a visit at a time of its own, and not one step after the position before."""
        return self.clock is not None and self.clock.is_continuous

    @property
    def has_exact_times(self) -> bool:
        """Whether the state at each position held until the next, as in spells with exact times.

        A unit's last position repeats its state at the end of follow-up, unless it changed just then. A hole begins
        with such a repeat, and has a `GAP` position in its middle.
        """
        return self.clock is not None and self.clock.timing == "changes"

    @cached_property
    def visit_times(self) -> Array:
        """The time of each position, in the time column's unit, or in years for dates. Only differences matter."""
        sequences = self.sequences
        return self.in_time_units(self.ticks(sequences.owners(), sequences.elapsed()))

    def in_time_units(self, ticks: Array) -> Array:
        """Ticks, or differences of ticks, on the scale of `visit_times`."""
        return ticks / (self.clock or Clock()).unit

    def require_steps(self, purpose: str) -> None:
        """Refuse `purpose` in continuous time."""
        if self.is_continuous:
            raise ValueError(
                f"{purpose} needs steps of one length, and this panel is in continuous time. Fit it with "
                "ContinuousTimeChain, or read spells with step= to put them on a grid."
            )

    @property
    def step(self) -> float:
        """One step, in the units of `entry`. In continuous time it is one unit of time."""
        if self.clock is None:
            return 1
        if self.clock.is_continuous:
            return self.clock.unit
        return self.clock.step or 1

    def ticks(self, units: Array, elapsed: Array) -> Array:
        """The times, as numbers, at some steps after each unit's first observation."""
        if self.timetable is not None:
            return self.timetable.at(units, elapsed, self.step)
        return self.entry[units] + elapsed * self.step

    def calendar_steps(self, units: Array, elapsed: Array) -> Array:
        """The steps since the first entry of all. They are rounded, so that fractions do not split one time in two."""
        if self.timetable is not None:
            return np.round((self.ticks(units, elapsed) - self.entry.min()) / self.step, 10)
        offsets = np.round((self.entry - self.entry.min()) / self.step, 6)
        return np.round(offsets[units] + elapsed, 6)

    def time_at(self, unit: int, elapsed: int) -> Label:
        """The time at some steps after one unit's first observation, for a message."""
        ticks = self.ticks(np.array([unit]), np.array([elapsed]))
        return plain(pd.Index((self.clock or Clock()).times(ticks))[0])

    def name_unit(self, unit: int | np.integer) -> str:
        """The words that open a message about one unit."""
        if not self.has_units:
            return "A unit"
        return f"Unit {plain(self.units[unit])!r}"

    def rows_at(self, units: Array, elapsed: Array) -> Array:
        """The row of `covariates.frame` at some steps of some units, even past their last states, or -1 for none."""
        covariates = self.covariates
        if covariates.per_unit:
            return covariates.rows_at(units)
        is_later = elapsed >= self.sequences.lengths[units]
        rows = covariates.rows_at(np.where(is_later, -1, self.sequences.starts[units] + elapsed))
        if covariates.outside is not None:
            rows[is_later] = covariates.outside.at(units[is_later], elapsed[is_later])
        return rows

    def require_units(self, purpose: str) -> None:
        """Refuse `purpose` if the units have been merged away."""
        if not self.has_units:
            raise ValueError(
                f"{purpose} needs per-unit data, and a panel from a Dask frame keeps only pattern counts. "
                "Build a panel from a pandas frame of the units that you need."
            )

    def require_data(self, purpose: str, remedy: str) -> None:
        """Refuse `purpose` if the units have been removed."""
        if not self.has_data:
            raise DataRemovedError(f"{purpose} needs the fitted units. {remedy}")

    def take(self, units: Array, lengths: Array | None = None) -> Self:
        """Some of the units.

        Parameters
        ----------
        units : array (taken,)
            Their positions in `self.units`. Repeats are allowed.
        lengths : array (taken,), optional
            The steps to keep of each. The last of them must be observed.
        """
        sequences = self.sequences.take(units, lengths)
        positions = ranges(self.sequences.starts[units], sequences.lengths)
        return replace(
            self,
            sequences=sequences,
            units=self.units[units],
            entry=self.entry[units],
            covariates=self.covariates.take(units, positions, lengths),
            censored=None if self.censored is None else self.censored.take(units, lengths),
            move_weights=None if self.move_weights is None else self.move_weights.take(positions),
            timetable=None if self.timetable is None else self.timetable.take(units),
            frequencies=None if self.frequencies is None else self.frequencies[units],
            sampling_weights=None if self.sampling_weights is None else self.sampling_weights[units],
        )

    def collapsed(self) -> Self:
        """One unit for each distinct set of observations, entry time and weights, with its frequency."""
        # The bits are inverted so that a time cannot hash as one of the terms in the sequence's own key does.
        entry_bits = ~self.entry.astype(float).view(np.uint64)
        keys = self.sequence_keys + scramble(entry_bits)
        if self.sampling_weights is not None:
            keys = scramble(keys) + self.sampling_weights.view(np.uint64)
        if self.censored is not None:
            keys = scramble(keys) + self.censored.marks.keys(len(keys))
        if self.move_weights is not None:
            keys = scramble(keys) + self.move_weights.keys(self.sequences)
        example, index = distinct(keys)
        frequencies = np.bincount(index, self.frequencies).astype(float)
        return replace(self.take(example), frequencies=frequencies, covariates=Covariates.none(len(example)))

    def with_states(self, states: Sequence[Label]) -> Self:
        """The same sequences over another list of states, which must include all that occur."""
        states = list(states)
        if states == self.states:
            return self
        code_of = {label: code for code, label in enumerate(states)}
        is_needed = self.occurs()
        censored = self.censored
        if censored is not None:
            is_needed = is_needed | censored.possible_states()
            censored = censored.with_states(self.states, states)
        seen = [self.states[code] for code in np.flatnonzero(is_needed)]
        unknown = [label for label in seen if label not in code_of]
        if unknown:
            raise ValueError(f"The states {listing(map(repr, unknown))} are not among {listing(map(repr, states))}.")
        codes = recode(self.sequences.codes, [code_of.get(label, GAP) for label in self.states])
        sequences = Sequences(codes, self.sequences.bounds, len(states))
        return replace(self, states=states, sequences=sequences, censored=censored)
