"""What some units may be: a few *members*, which are classes or values of the effects, with their chances."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.models.latent.terms import FlooredUnseen
from memarkov.models.regression.rows import Rows
from memarkov.models.regression.starters import LastGaps
from memarkov.numerics.arrays import Sparse, blocks, bounds_of, draw_categories, ranges

ALL_MEMBERS = slice(None)


@dataclass(frozen=True, eq=False)
class Mix(ABC):
    """Units of one *kind* have the same chances, and their members the same coefficients.

    Attributes
    ----------
    kind : int array (units,)
    shares : array (members, kinds)
        They sum to 1, or to 0 for a kind that the model rules out.
    source : int array (kinds,)
        Kinds with the same number have the same coefficients.
    """

    kind: Array
    shares: Array
    source: Array

    @abstractmethod
    def rows(self, kinds: Array, members: slice | int = ALL_MEMBERS) -> Rows:
        """The stack of the members, for designs whose last axis has these kinds, or any length for just one kind."""

    @abstractmethod
    def drawn(self, rng: np.random.Generator) -> Rows:
        """Rows under which each unit has a member of its own."""

    def _draw_members(self, rng: np.random.Generator) -> Array:
        runs = blocks(len(self.kind), len(self.shares), budget=1 << 20)
        return np.concatenate([draw_categories(self.shares[:, self.kind[run]].T, rng) for run in runs])

    def of_units(self, units: Array) -> Self:
        """That of some of the units, which may repeat."""
        return replace(self, kind=self.kind[units])

    def by_kind(self, by_unit: Sparse) -> Sparse:
        """A matrix (rows, units) as one (rows, kinds)."""
        size = len(self.kind)
        return by_unit @ sparse.csr_array((np.ones(size), self.kind, np.arange(size + 1)), (size, len(self.source)))

    def sums(self, origin: int, design: Array, weights: Sparse) -> Array:
        """Each member's sum (members, states) of an origin's rows at a design, under `weights` (rows, kinds)."""
        weights = sparse.csc_array(weights)
        sums = np.zeros((len(self.shares), 1))
        for kind in np.flatnonzero(np.diff(weights.indptr)):
            own = slice(*weights.indptr[kind : kind + 2])
            rows = self.rows(np.array([kind]))
            total = row_sums_of(rows, origin, design[:, weights.indices[own]], weights.data[None, own])
            sums = sums + total * self.shares[:, [kind]]
        return sums

    def after(self, last_gaps: LastGaps) -> tuple[Self, Array]:
        """With a further unit for each node that some units may be in, and the chances (nodes,) of those.

        Where a unit is says something of what it is, so each of those has shares of its own.
        """
        likelihood, stretches, units, n_nodes = last_gaps
        unseen = likelihood.unseen
        assert unseen is not None
        order = np.argsort(stretches, kind="stable")
        paths, site, stretch = unseen.paths.apart(stretches[order])
        probabilities = {}
        for equation in unseen.block.equations:
            origin = equation.origin
            own = paths.sites_from(origin)
            if own.start < own.stop:
                design = unseen.designs[origin][:, site[own] - unseen.paths.sites_from(origin).start]
                rows = self.rows(self.kind[units[order[stretch[own]]]])
                probabilities[origin] = rows.at(origin, design)[:, equation.destinations]
        endings = paths.endings(FlooredUnseen(paths, unseen.block, {}).table(probabilities, (len(self.shares),)))
        kinds = self.kind[np.repeat(units, n_nodes)]
        joint = endings[ranges(bounds_of(n_nodes[order])[np.argsort(order)], n_nodes)].T * self.shares[:, kinds]
        chances = joint.sum(axis=0)
        more = replace(
            self,
            kind=np.append(self.kind, len(self.source) + np.arange(len(kinds))),
            shares=np.hstack([self.shares, joint / np.where(chances > 0, chances, 1)]),
            source=np.append(self.source, self.source[kinds]),
        )
        return more, chances


def row_sums_of(rows: Rows, origin: int, design: Array, weights: Array) -> Array:
    """The sums (members, states) of a stack of rows under `weights` (members or 1, rows). Zero silences a NaN."""
    n_states = len(rows.model.structure.states)
    sums = np.zeros((len(rows.x), n_states, 1))
    for run in blocks(design.shape[1], sums.size, budget=1 << 17):
        table = rows.at(origin, design[:, run])
        own = weights[:, run, None]
        if np.isnan(table[0, 0]).any():
            table = np.where(own.swapaxes(1, 2) > 0, table, 0)
        sums += table @ own
    return sums[..., 0]
