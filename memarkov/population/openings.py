"""The histories in which some members were observed, where those are their start."""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import draw_categories


class Openings(NamedTuple):
    """Each member is of a `kind` (members,), whose row of `table` (kinds, histories) has the chance of each history."""

    table: Array
    kind: Array

    def take(self, members: Array) -> "Openings":
        """Those of some of the members."""
        return Openings(self.table, self.kind[members])

    def draw(self, rng: np.random.Generator) -> Array:
        """A history (members,) for each."""
        return draw_categories(self.table[self.kind], rng)
