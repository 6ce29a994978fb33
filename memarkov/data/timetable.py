"""The times of a panel in continuous time, which no step can give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import bounds_of, ranges, scramble


@dataclass(frozen=True, eq=False)
class Timetable:
    """The rising times of each unit's rows, from its first state on. They may go on after its last state.

    Attributes
    ----------
    ticks : array (rows,)
        In the ticks of the panel's clock.
    bounds : array (units + 1,)
        Unit `i` has `ticks[bounds[i]:bounds[i + 1]]`.
    """

    ticks: Array
    bounds: Array

    @cached_property
    def lengths(self) -> Array:
        """Each unit's number of rows."""
        return np.diff(self.bounds)

    def at(self, units: Array, elapsed: Array, step: float) -> Array:
        """The ticks at some rows of some units. Past a unit's last row, each further one is `step` later."""
        within = np.clip(elapsed, 0, self.lengths[units] - 1)
        return self.ticks[self.bounds[units] + within] + (elapsed - within) * step

    def take(self, units: Array, lengths: Array | None = None) -> "Timetable":
        """The times of some units, which may repeat, or at most the first `lengths` of each."""
        kept = self.lengths[units]
        if lengths is not None:
            kept = np.minimum(kept, lengths)
        return Timetable(self.ticks[ranges(self.bounds[units], kept)], bounds_of(kept))

    def count_up_to(self, ticks: Array) -> Array:
        """How many of each unit's rows are not after its entry in `ticks` (units,)."""
        is_reached = self.ticks <= np.repeat(ticks, self.lengths)
        return np.add.reduceat(is_reached, self.bounds[:-1], dtype=np.int64)

    def with_rows(self, units: Array, elapsed: Array, ticks: Array) -> "Timetable":
        """The timetable with one more row for each of some units, which is then at `elapsed`."""
        lengths = self.lengths.copy()
        lengths[units] += 1
        own = self.ticks.astype(np.result_type(self.ticks, ticks))
        return Timetable(np.insert(own, self.bounds[units] + elapsed, ticks), bounds_of(lengths))

    def keys(self) -> Array:
        """A 64-bit hash of each unit's times."""
        # Adding zero turns -0.0 into 0.0.
        bits = (self.ticks.astype(float) + 0.0).view(np.uint64)
        return np.add.reduceat(scramble(bits), self.bounds[:-1])
