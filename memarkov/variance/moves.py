"""A panel's one-step moves, and their tallies over its draws."""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.likelihood.events import Terms
from memarkov.numerics.arrays import bounds_of
from memarkov.variance.draws import Draws
from memarkov.variance.evidence import Tallies, tally_cells, tally_terms


class Moves(NamedTuple):
    """The moves between adjacent observed states, in order of unit.

    Attributes
    ----------
    positions : array (moves,)
        Where each destination is in the panel's sequences.
    kinds : array (moves,)
        `origin * n_states + destination`.
    units : array (moves,)
    frequencies : array (moves,) or None
        Those of the units, if the panel has any.
    """

    positions: Array
    kinds: Array
    units: Array
    frequencies: Array | None

    @classmethod
    def of(cls, panel: Panel) -> "Moves":
        positions, kinds = panel.sequences.windows(2)
        units = panel.sequences.owners()[positions]
        if panel.frequencies is None:
            return cls(positions, kinds, units, None)
        return cls(positions, kinds, units, panel.frequencies[units])

    def tally(self, group: Array, n_groups: int, draws: Draws) -> Tallies:
        """The tallies of the cells of a table of origins by groups by destinations.

        Parameters
        ----------
        group : array (units,)
            Each unit's group.
        n_groups : int
        draws : Draws
        """
        n_states = len(draws.panel.states)
        origin, destination = np.divmod(self.kinds, n_states)
        cells = np.ravel_multi_index((origin, group[self.units], destination), (n_states, n_groups, n_states))
        size = n_states * n_groups * n_states
        if draws.splits_units:
            return tally_terms(Terms(cells, self.units, self.positions, np.ones(len(cells))), size, draws)
        bounds = bounds_of(np.bincount(self.units, minlength=len(group)))
        return tally_cells(cells, bounds, size, draws)
