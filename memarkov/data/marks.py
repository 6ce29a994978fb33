"""Values at a few steps of some units, kept beside the sequences."""

from dataclasses import dataclass, replace

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import ranges, scramble


@dataclass(frozen=True, eq=False)
class Marks:
    """Whole numbers at some steps, in order of unit and step. There is at least one.

    Attributes
    ----------
    units : int array (marks,)
        Positions among the panel's units.
    elapsed : int array (marks,)
        The steps since the unit's first state. They may lie before or after its sequence.
    values : int array (marks,)
    """

    units: Array
    elapsed: Array
    values: Array

    def where(self, is_kept: Array) -> "Marks | None":
        """The marks in a mask (marks,), or None if it has none."""
        if not is_kept.any():
            return None
        return Marks(self.units[is_kept], self.elapsed[is_kept], self.values[is_kept])

    def take(self, units: Array, lengths: Array | None = None) -> "Marks | None":
        """The marks of some units, which may repeat, or only those in their first `lengths` steps."""
        first = np.searchsorted(self.units, units)
        counts = np.searchsorted(self.units, units, side="right") - first
        chosen = ranges(first, counts)
        if not len(chosen):
            return None
        taken = Marks(np.repeat(np.arange(len(units)), counts), self.elapsed[chosen], self.values[chosen])
        if lengths is None:
            return taken
        return taken.where(taken.elapsed < lengths[taken.units])

    def moved_on(self, from_steps: Array) -> "Marks":
        """The marks with those from each unit's entry in `from_steps` (units,) on one step later."""
        return replace(self, elapsed=np.where(self.elapsed < from_steps[self.units], self.elapsed, self.elapsed + 1))

    @classmethod
    def joined(cls, parts: list["Marks"]) -> "Marks":
        """The marks of several parts, of which no two share a step."""
        units = np.concatenate([part.units for part in parts])
        elapsed = np.concatenate([part.elapsed for part in parts])
        values = np.concatenate([part.values for part in parts])
        order = np.lexsort((elapsed, units))
        return cls(units[order], elapsed[order], values[order])

    def at(self, units: Array, elapsed: Array) -> Array:
        """The value at each of some steps, or -1 where there is no mark."""
        places = self.last_up_to(units, elapsed)
        return np.where((self.units[places] == units) & (self.elapsed[places] == elapsed), self.values[places], -1)

    def last_up_to(self, units: Array, elapsed: Array) -> Array:
        """The place of the last mark up to each of some steps, which may be an earlier unit's, or -1 if none is."""
        span = max(self.elapsed.max(), elapsed.max(initial=0)) - min(self.elapsed.min(), elapsed.min(initial=0)) + 1
        keys = self.units.astype(np.int64) * span + self.elapsed
        return np.searchsorted(keys, units.astype(np.int64) * span + elapsed, side="right") - 1

    def reach(self, lengths: Array) -> Array:
        """The units' `lengths`, raised to take in their last marks."""
        reach = lengths.copy()
        np.maximum.at(reach, self.units, self.elapsed + 1)
        return reach

    def keys(self, n_units: int) -> Array:
        """A 64-bit hash of each unit's marks."""
        keys = np.zeros(n_units, dtype=np.uint64)
        np.add.at(keys, self.units, scramble(scramble(self.elapsed) + self.values.astype(np.uint64)))
        return keys
