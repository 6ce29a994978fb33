"""Coded sequences, and their reduction to distinct patterns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.states import GAP
from memarkov.numerics.arrays import BLOCK, Matrix, assemble, blocks, bounds_of, ranges, scramble, tally


def distinct(keys: Array) -> tuple[Array, Array]:
    """Group rows by their keys. The groups are in order of key, so that they do not depend on the order of the rows.

    Returns
    -------
    example : array (groups,)
        The first row of each group.
    index : array (rows,)
        The group of each row.
    """
    index, values = pd.factorize(keys, sort=len(keys) > 0)
    example = np.empty(len(values), dtype=np.int64)
    # The last write wins, so writing backwards leaves the first row.
    example[index[::-1]] = np.arange(len(keys) - 1, -1, -1)
    return example, index


@dataclass(frozen=True)
class Patterns:
    """Distinct rows of event counts, and the row that each unit has.

    Attributes
    ----------
    counts : matrix (patterns, events)
    index : array (units,)
    """

    counts: Matrix
    index: Array

    def weigh(self, weights: Array | None) -> Array:
        """The total weight of each pattern."""
        return np.bincount(self.index, weights, minlength=self.counts.shape[0]).astype(float)


class EventCounts(NamedTuple):
    """How often each event occurs, by kind.

    Attributes
    ----------
    first : array (states,)
    moves : array (origins, destinations)
        The moves that took one step.
    across_gaps : array (origins, destinations)
        The moves that took more.
    """

    first: Array
    moves: Array
    across_gaps: Array

    @property
    def all_moves(self) -> Array:
        """Origins by destinations, a move across a gap counted once."""
        return self.moves + self.across_gaps

    @property
    def observations(self) -> Array:
        """How often each state is observed: as a first state, or at the end of a move."""
        return self.first + self.all_moves.sum(axis=0)


@dataclass(frozen=True)
class Events:
    """What happens at each position of some sequences.

    The events are numbered in this order: the first states, the one-step moves by origin and then destination, and the
    rows of `gaps`.

    Attributes
    ----------
    ids : array (positions,)
        The event that ends at each position, or `size` if the position is unobserved.
    gaps : array (kinds of gap, 3)
        The distinct (steps, origin, destination) of the moves that took more than one step.
    size : int
        The number of events.
    """

    ids: Array
    gaps: Array
    size: int


@dataclass(frozen=True, eq=False)
class Sequences:
    """State codes end to end, unit `i` in `codes[bounds[i]:bounds[i + 1]]`, one position to a time step.

    Each unit starts and ends with an observed state. `GAP` marks the unobserved steps between.
    """

    codes: Array
    bounds: Array
    n_states: int

    @classmethod
    def from_rows(cls, rows: Array, n_states: int) -> "Sequences":
        """Sequences of one length, from an array (units, steps) of codes."""
        n_units, length = rows.shape
        return cls(rows.astype(np.int16).ravel(), np.arange(n_units + 1) * length, n_states)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def starts(self) -> Array:
        """Each unit's first position."""
        return self.bounds[:-1]

    @cached_property
    def lengths(self) -> Array:
        """Each unit's number of positions, gaps included."""
        return np.diff(self.bounds)

    @cached_property
    def first(self) -> Array:
        """Each unit's first state."""
        return self.codes[self.starts].astype(np.int64)

    @property
    def last(self) -> Array:
        """Each unit's last state."""
        return self.codes[self.bounds[1:] - 1].astype(np.int64)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.codes.min() == GAP)

    def n_observed(self) -> Array:
        """Each unit's number of observed states."""
        return np.add.reduceat(self.codes != GAP, self.starts, dtype=np.int64)

    def elapsed(self) -> Array:
        """For each position, the steps since its unit's first observation."""
        return ranges(0, self.lengths)

    def owners(self) -> Array:
        """For each position, its unit."""
        dtype = np.int32 if len(self) < 2**31 else np.int64
        return np.repeat(np.arange(len(self), dtype=dtype), self.lengths)

    def owner(self, positions: Array | int) -> Array:
        """The units of a few positions."""
        return np.searchsorted(self.bounds, positions, side="right") - 1

    def first_steps(self) -> Array:
        """For each move, the position at which its first step ends."""
        is_origin = self.codes != GAP
        is_origin[self.bounds[1:] - 1] = False
        return np.flatnonzero(is_origin) + 1

    def take(self, units: Array, lengths: Array | None = None) -> "Sequences":
        """Some of the units, or only their first `lengths` positions."""
        if lengths is None:
            lengths = self.lengths[units]
        positions = ranges(self.starts[units], lengths)
        return Sequences(self.codes[positions], bounds_of(lengths), self.n_states)

    def extended(self, steps: int, state: int) -> "Sequences":
        """Each unit with `state` observed `steps` after its end."""
        bounds = bounds_of(self.lengths + steps)
        codes = np.full(bounds[-1], GAP, dtype=np.int16)
        codes[ranges(bounds[:-1], self.lengths)] = self.codes
        codes[bounds[1:] - 1] = state
        return Sequences(codes, bounds, self.n_states)

    def chunks(self, width: int = 0) -> Iterator[tuple[slice, slice]]:
        """Runs of whole units that fit in the processor's cache.

        Parameters
        ----------
        width : int
            The elements of scratch space that the caller needs for each unit.

        Yields
        ------
        units, positions : slice
        """
        n_elements = max(self.bounds[-1], len(self) * width)
        n_chunks = int(n_elements // BLOCK) + 1
        cuts = np.unique(np.linspace(0, len(self), n_chunks + 1).astype(np.int64))
        for start, stop in pairwise(cuts):
            yield slice(start, stop), slice(self.bounds[start], self.bounds[stop])

    def histories_at(self, units: Array, elapsed: Array, order: int) -> Array:
        """The number of the `order` states that end at some steps of some units, or -1 if any of them was not seen."""
        is_whole = (elapsed >= order - 1) & (elapsed < self.lengths[units])
        ends = self.starts[units] + elapsed
        history = np.zeros(len(units), dtype=np.int64)
        for back in range(order - 1, -1, -1):
            state = self.codes[np.where(is_whole, ends - back, 0)]
            is_whole &= state != GAP
            history = history * self.n_states + state
        return np.where(is_whole, history, -1)

    def windows(self, width: int) -> tuple[Array, Array]:
        """Every run of `width` observed steps within a unit.

        Returns
        -------
        positions : array (runs,)
            The last position of each run.
        values : array (runs,)
            Its states as the digits of one number in base `n_states`, with the latest state as the last digit.
        """
        is_complete = self.codes != GAP
        values = self.codes.astype(np.int64)
        for back in range(1, width):
            is_complete[back:] &= self.codes[:-back] != GAP
            # Looking this far back from these positions would reach into the unit before.
            too_early = self.starts[self.lengths >= back] + back - 1
            is_complete[too_early] = False
            values[back:] += self.codes[:-back].astype(np.int64) * self.n_states**back
        positions = np.flatnonzero(is_complete)
        return positions, values[positions]

    @cached_property
    def keys(self) -> Array:
        """A 64-bit hash of each unit's whole sequence."""
        keys = np.empty(len(self), dtype=np.uint64)
        # A code, counted from `GAP`, is less than this, so each (step, code) has a number of its own.
        stride = max(256, self.n_states + 1)
        for units, positions in self.chunks():
            elapsed = ranges(0, self.lengths[units])
            terms = scramble(elapsed * stride + self.codes[positions] - GAP)
            keys[units] = np.add.reduceat(terms, self.starts[units] - positions.start)
        return keys

    @cached_property
    def events(self) -> Events:
        """The first state or the move that ends at each position."""
        n = self.n_states
        size = n + n * n
        # Narrow ids are quicker to count. With gaps, the number of events is not known yet.
        dtype = np.int32 if self.has_gaps else np.min_scalar_type(size)
        ids: Array = np.empty(len(self.codes), dtype=dtype)
        # Every position is first taken as a move from the one before: n + n * origin + destination, in place.
        for block in blocks(len(self.codes) - 1):
            states = self.codes[block.start : block.stop + 1].astype(ids.dtype)
            moves = np.multiply(states[:-1], n, out=ids[1:][block])
            moves += states[1:]
            moves += n
        gaps = np.zeros((0, 3), dtype=np.int64)
        if self.has_gaps:
            is_missing = self.codes == GAP
            gaps, ends, kinds = self._moves_across_gaps(is_missing)
            ids[ends] = size + kinds
            size += len(gaps)
            ids[is_missing] = size
        ids[self.starts] = self.codes.take(self.starts).astype(ids.dtype)
        return Events(ids, gaps, size)

    def _moves_across_gaps(self, is_missing: Array) -> tuple[Array, Array, Array]:
        """The distinct rows of (steps, origin, destination); and for each gap, the position after it and its row."""
        n = self.n_states
        # Units start and end with a state, so the edges into and out of gaps alternate.
        edges = np.flatnonzero(is_missing[1:] != is_missing[:-1])
        before = edges[::2]
        after = edges[1::2] + 1
        packed = ((after - before) * n + self.codes[before]) * n + self.codes[after]
        distinct_moves, kinds = np.unique(packed, return_inverse=True)
        steps, move = np.divmod(distinct_moves, n * n)
        origin, destination = np.divmod(move, n)
        return np.column_stack([steps, origin, destination]), after, kinds

    @cached_property
    def patterns(self) -> Patterns:
        """Units reduced to their first state and their counts of each move: all that a mixture needs."""
        return self.count_events(self.events.ids, self.events.size)

    def count_events(self, ids: Array, size: int) -> Patterns:
        """Group the units by how often each event occurs among their positions.

        Parameters
        ----------
        ids : array (positions,)
            The event at each position, or `size` for none.
        size : int
            The number of events.
        """
        # A sum of hashes does not depend on the order of its terms, so units with equal counts get equal keys.
        hashes = scramble(np.arange(size + 1))
        hashes[size] = 0
        keys = np.empty(len(self), dtype=np.uint64)
        for units, positions in self.chunks():
            keys[units] = np.add.reduceat(hashes.take(ids[positions]), self.starts[units] - positions.start)
        example, index = distinct(keys)
        columns = ids[ranges(self.starts[example], self.lengths[example])]
        rows = np.repeat(np.arange(len(example), dtype=np.int32), self.lengths[example])
        is_event = columns < size
        if not is_event.all():
            rows = rows[is_event]
            columns = columns[is_event]
        return Patterns(assemble(np.ones(len(rows)), rows, columns, (len(example), size)), index)

    @cached_property
    def _unweighted_totals(self) -> Array:
        size = self.events.size
        return tally(self.events.ids, size + 1)[:size].astype(float)

    def totals(self, weights: Array | None) -> Array:
        """The count of each of `events`, with a weight for each unit, or None if all are 1."""
        if weights is None:
            return self._unweighted_totals
        return self.patterns.weigh(weights) @ self.patterns.counts

    def counts(self, weights: Array | None) -> EventCounts:
        """`totals`, by kind of event."""
        return self.by_kind(self.totals(weights))

    def by_kind(self, totals: Array) -> EventCounts:
        """Any totals (events,) of `events`, by kind."""
        n = self.n_states
        first, moves, gaps = np.split(totals, [n, n + n * n])
        _, origin, destination = self.events.gaps.T
        across_gaps = np.bincount(origin * n + destination, gaps, minlength=n * n)
        return EventCounts(first, moves.reshape(n, n), across_gaps.reshape(n, n))
