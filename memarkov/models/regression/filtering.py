"""The distribution of each step's state given the steps before it, in a model that remembers a finite history."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.transitions import Gaps
from memarkov.likelihood.trellis import Trellis
from memarkov.models.regression.paths import Paths
from memarkov.numerics.arrays import ranges, sum_by

# A distribution that falls short of 1 by more than this has passed through a row that is not known.
_ROUNDING = 1e-6


def moves_to_follow(moves: Array) -> Array:
    """The moves (origins, destinations) along which to find the paths for a `GapFilter`.

    A prediction needs the row of every node, even of one that the next observation rules out, and a node's site is
    known only by its edges. So an origin with a choice keeps an edge to every state, of probability zero if need be.
    """
    return np.asarray(moves | (moves.sum(axis=1, keepdims=True) > 1))


@dataclass(frozen=True, eq=False)
class GapFilter:
    """The forward pass through some stretches, which keeps each step's prediction.

    Attributes
    ----------
    gaps : Gaps
    paths : Paths
        Theirs, along `moves_to_follow(moves)`.
    moves : bool array (origins, destinations)
    """

    gaps: Gaps
    paths: Paths
    moves: Array

    @property
    def n_rows(self) -> int:
        """The number of steps in the distinct stretches."""
        return len(self.paths.gaps.symbols)

    def places(self) -> tuple[Array, Array]:
        """The position of every step of the stretches, and its row in `predictions`. Both are (steps,)."""
        assert self.gaps.positions is not None
        lengths = self.gaps.lengths
        return ranges(self.gaps.positions, lengths), ranges(self.paths.gaps.bounds[self.paths.index], lengths)

    @cached_property
    def _rows_of_nodes(self) -> list[list[Array]]:
        """For each trellis and layer, the row of each node that it leaves: a site, or past those a state."""
        pairs = zip(self.paths.trellises, self.paths.runs, strict=True)
        return [self._rows_along(trellis, run) for trellis, run in pairs]

    def _rows_along(self, trellis: Trellis, run: slice) -> list[Array]:
        n_sites = self.paths.n_sites
        state = self.paths.gaps.past[run, -1]
        by_layer = []
        for layer in trellis.layers:
            site, destination = np.divmod(layer.factor, self.paths.n_states)
            rows = n_sites + state
            has_site = site < n_sites
            rows[layer.source[has_site]] = site[has_site]
            by_layer.append(rows)
            state = np.empty(len(layer.owner), dtype=np.int64)
            state[layer.target] = destination
        return by_layer

    def predictions(self, at_sites: Array) -> Array:
        """The distributions (rows, states), given those of the next state at the sites (sites, states).

        A step that may depend on a row of NaN is NaN, and so is the rest of its stretch.
        """
        paths = self.paths
        known = np.nan_to_num(at_sites)
        # Only an origin without a choice is read from `moves`.
        by_row = np.vstack([known, self.moves])
        factors = np.append(known.ravel(), np.ones(paths.n_states))
        table = np.empty((self.n_rows, paths.n_states))
        for trellis, run, rows_of_nodes in zip(paths.trellises, paths.runs, self._rows_of_nodes, strict=True):
            starts = paths.gaps.bounds[run]
            owner = np.arange(len(trellis))
            alpha: Array = np.ones(len(trellis))
            is_lost = np.zeros(len(trellis), dtype=bool)
            for step, (layer, rows) in enumerate(zip(trellis.layers, rows_of_nodes, strict=True)):
                size = layer.n_stretches
                # The nodes of the stretches that have ended come last.
                going = slice(np.searchsorted(owner, size))
                shares = np.asarray(sum_by(by_row[rows[going]], owner[going], size, alpha[going]))
                is_lost[:size] |= shares.sum(axis=1) < 1 - _ROUNDING
                shares[is_lost[:size]] = np.nan
                table[starts[:size] + step] = shares
                alpha, _ = layer.advance(alpha, factors)
                owner = layer.owner
        return table
