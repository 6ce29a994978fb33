"""Where the parameters of a mixture of first-order chains lie."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from memarkov.aliases import Array, Label
from memarkov.likelihood.chain import ChainSlots
from memarkov.likelihood.layout import ONE, LayoutBuilder, read, write
from memarkov.likelihood.mixture import LogitShares, Prior, Shares
from memarkov.likelihood.structure import Structure


@dataclass(frozen=True)
class ClassRules:
    """One class's label, and what it is restricted to: the `moves` that it makes, and the states where it `starts`."""

    label: Label
    moves: Array | None = None
    starts: Array | None = None


@dataclass(frozen=True, eq=False)
class ClassSlots:
    """The slots of all the classes.

    Attributes
    ----------
    shares : slots (classes,)
        `ONE` where the shares depend on covariates, or on the first state.
    chains : ChainSlots
        If `shares_follow_first`, the openings hold each class's share of those who start in each state.
    odds : slots (classes - 1, columns)
        The log-odds against class 0 on a membership design.
    shares_follow_first : bool
    """

    shares: Array
    chains: ChainSlots
    odds: Array
    shares_follow_first: bool

    @classmethod
    def lay_out(
        cls,
        builder: LayoutBuilder,
        structure: Structure,
        classes: Sequence[ClassRules],
        *,
        first_shares: Array | None,
        shared_initial: bool = False,
        columns: Sequence[str] = (),
        coefficients: Callable[[LayoutBuilder], Array] | None = None,
    ) -> "ClassSlots":
        """Slots for some classes.

        Parameters
        ----------
        builder : LayoutBuilder
        structure : Structure
        classes : list of ClassRules
        first_shares : array (states,), optional
            For a conditional fit, the observed shares of the first state.
        shared_initial : bool
            Whether the first state is independent of the class.
        columns : list of str
            Those of the membership design, if there is one.
        coefficients : callable, optional
            For classes of regressions, it lays out what stands in place of the matrices: slots (classes, 1, any).
        """
        n = len(structure.states)
        labels = [rules.label for rules in classes]
        odds = np.zeros((len(labels) - 1, len(columns)), dtype=np.int64)
        for row, label in enumerate(labels[1:]):
            odds[row] = builder.real([f"membership[{label},{column}]" for column in columns])

        shares = np.full(len(labels), ONE)
        openings = np.full((len(labels), n), ONE)
        follow_first = first_shares is not None and not shared_initial and not columns
        if first_shares is not None and follow_first:
            for first in np.flatnonzero(first_shares):
                names = [f"share[{label},{structure.names[first]}]" for label in labels]
                may_start = np.array([rules.starts is None or rules.starts[first] for rules in classes])
                openings[:, first] = builder.simplex(names, may_start)
        elif not columns:
            shares = builder.simplex([f"share[{label}]" for label in labels])

        if first_shares is None and shared_initial:
            openings[:] = structure.initial_slots(builder)
        matrices = []
        for row, rules in enumerate(classes):
            if first_shares is None and not shared_initial:
                openings[row] = structure.initial_slots(builder, f"{rules.label},", rules.starts)
            if coefficients is None:
                matrices.append(structure.matrix_slots(builder, f"{rules.label},", rules.moves))
        of_moves = np.array(matrices) if coefficients is None else coefficients(builder)
        return cls(shares, ChainSlots(openings, of_moves, structure.known), odds, follow_first)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.shares)

    def prior(self, design: Array | None) -> Prior:
        """The classes' prior, given a membership design, (rows, columns), if the model has one."""
        if design is None:
            return Shares(self.shares)
        return LogitShares(self.odds, np.ascontiguousarray(design.T))

    def split(self, x: Array, source: int, empty: int) -> Array:
        """`x` with an empty class made a copy of class `source`, from which it takes half of the members."""
        result = x.copy()
        write(result, self.chains.table[empty], read(x, self.chains.table[source]))
        shares = self.chains.opening if self.shares_follow_first else self.shares
        half = read(x, shares[[source]]) / 2
        write(result, shares[[source]], half)
        write(result, shares[[empty]], half)
        return result

    def permuted(self, x: Array, order: Array) -> Array:
        """`x` with class `order[h]` renamed h."""
        result = x.copy()
        for slots in (self.shares, self.chains.table):
            write(result, slots, read(x, slots[order]))
        odds = np.vstack([np.zeros(self.odds.shape[1]), x[self.odds]])[order]
        result[self.odds] = odds[1:] - odds[0]
        return result
