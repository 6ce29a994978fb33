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
    """One row for each distinct key, and each row's place among them. Neither depends on row order."""
    index, values = pd.factorize(keys, sort=len(keys) > 0)
    example = np.empty(len(values), dtype=np.int64)
    example[index[::-1]] = np.arange(len(keys) - 1, -1, -1)
    return example, index


@dataclass(frozen=True)
class Patterns:
    """Distinct rows of event counts, and the row that each unit has."""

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


@dataclass(frozen=True)
class Events:
    """What happens at each position, as a column number below `size`; `size` itself where nothing does.

    The columns are the first states, then the moves by origin and destination, then the rows of `gaps`:
    the distinct (steps, origin, destination) of moves that took more than one step.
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
        return cls(rows.astype(np.int16).ravel(), np.arange(len(rows) + 1) * rows.shape[1], n_states)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def starts(self) -> Array:
        return self.bounds[:-1]

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def first(self) -> Array:
        return self.codes[self.starts].astype(np.int64)

    @property
    def last(self) -> Array:
        return self.codes[self.bounds[1:] - 1].astype(np.int64)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.codes.min() == GAP)

    def elapsed(self) -> Array:
        """For each position, the steps since its unit's first observation."""
        return ranges(0, self.lengths)

    def owners(self) -> Array:
        """For each position, its unit."""
        return np.repeat(np.arange(len(self), dtype=np.int32 if len(self) < 2**31 else np.int64), self.lengths)

    def owner(self, positions: Array | int) -> Array:
        """The units of a few positions."""
        return np.searchsorted(self.bounds, positions, side="right") - 1

    def take(self, units: Array, lengths: Array | None = None) -> "Sequences":
        """Some of the units, or only their first `lengths` positions."""
        lengths = self.lengths[units] if lengths is None else lengths
        return Sequences(self.codes[ranges(self.starts[units], lengths)], bounds_of(lengths), self.n_states)

    def extended(self, steps: int, state: int) -> "Sequences":
        """Each unit with `state` observed `steps` after its end."""
        bounds = bounds_of(self.lengths + steps)
        codes = np.full(bounds[-1], GAP, dtype=np.int16)
        codes[ranges(bounds[:-1], self.lengths)] = self.codes
        codes[bounds[1:] - 1] = state
        return Sequences(codes, bounds, self.n_states)

    def chunks(self, width: int = 0) -> Iterator[tuple[slice, slice]]:
        """Cache-sized runs of units, each with its positions. `width` is scratch space needed per unit."""
        count = int(max(self.bounds[-1], len(self) * width) // BLOCK) + 1
        cuts = np.unique(np.linspace(0, len(self), count + 1).astype(np.int64))
        for start, stop in pairwise(cuts):
            yield slice(start, stop), slice(self.bounds[start], self.bounds[stop])

    def windows(self, width: int) -> tuple[Array, Array]:
        """The last position of each run of `width` observed steps, and its states as one base-S number."""
        complete = self.codes != GAP
        values = self.codes.astype(np.int64)
        for back in range(1, width):
            complete[back:] &= self.codes[:-back] != GAP
            complete[self.starts[self.lengths >= back] + back - 1] = False
            values[back:] += self.codes[:-back].astype(np.int64) * self.n_states**back
        positions = np.flatnonzero(complete)
        return positions, values[positions]

    @cached_property
    def keys(self) -> Array:
        """A 64-bit hash of each unit's whole sequence."""
        keys = np.empty(len(self), dtype=np.uint64)
        for units, positions in self.chunks():
            terms = scramble(ranges(0, self.lengths[units]) * 256 + self.codes[positions] + 1)
            keys[units] = np.add.reduceat(terms, self.starts[units] - positions.start)
        return keys

    @cached_property
    def events(self) -> Events:
        n, codes = self.n_states, self.codes
        size = n + n * n
        ids: Array = np.empty(len(codes), dtype=np.int32 if self.has_gaps else np.min_scalar_type(size))
        for block in blocks(len(codes) - 1):
            states = codes[block.start : block.stop + 1].astype(ids.dtype)
            moves = np.multiply(states[:-1], n, out=ids[1:][block])
            moves += states[1:]
            moves += n
        gaps = np.zeros((0, 3), dtype=np.int64)
        if self.has_gaps:
            missing = codes == GAP
            edges = np.flatnonzero(missing[1:] != missing[:-1])
            before, after = edges[::2], edges[1::2] + 1
            kinds, which = np.unique(((after - before) * n + codes[before]) * n + codes[after], return_inverse=True)
            gaps = np.column_stack([kinds // (n * n), kinds // n % n, kinds % n])
            ids[after] = size + which
            size += len(gaps)
            ids[missing] = size
        ids[self.starts] = codes.take(self.starts).astype(ids.dtype)
        return Events(ids, gaps, size)

    @cached_property
    def patterns(self) -> Patterns:
        """Units reduced to their first state and their counts of each move: all that a mixture needs."""
        return self.count_events(self.events.ids, self.events.size)

    def count_events(self, ids: Array, size: int) -> Patterns:
        """Group the units by how often each event id below `size` occurs among their positions."""
        table = scramble(np.arange(size + 1))
        table[size] = 0
        keys = np.empty(len(self), dtype=np.uint64)
        for units, positions in self.chunks():
            keys[units] = np.add.reduceat(table.take(ids[positions]), self.starts[units] - positions.start)
        example, index = distinct(keys)
        columns = ids[ranges(self.starts[example], self.lengths[example])]
        rows = np.repeat(np.arange(len(example), dtype=np.int32), self.lengths[example])
        if not (counted := columns < size).all():
            rows, columns = rows[counted], columns[counted]
        return Patterns(assemble(np.ones(len(rows)), rows, columns, (len(example), size)), index)

    @cached_property
    def _unweighted_totals(self) -> Array:
        return tally(self.events.ids, self.events.size + 1)[:-1].astype(float)

    def totals(self, weights: Array | None) -> Array:
        """The weighted count of each event."""
        if weights is None:
            return self._unweighted_totals
        return self.patterns.weigh(weights) @ self.patterns.counts

    def counts(self, weights: Array | None) -> EventCounts:
        """`totals`, by kind of event."""
        n = self.n_states
        first, moves, gaps = np.split(self.totals(weights), [n, n + n * n])
        _, origin, destination = self.events.gaps.T
        across_gaps = np.bincount(origin * n + destination, gaps, minlength=n * n)
        return EventCounts(first, moves.reshape(n, n), across_gaps.reshape(n, n))
