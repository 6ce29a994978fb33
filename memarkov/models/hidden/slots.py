"""Where a hidden chain's tables lie among its coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.emissions import emission_slots
from memarkov.likelihood.kernels import Kernel, LinkKernel, TableKernel
from memarkov.likelihood.layout import ONE, ZERO, LayoutBuilder, read, write
from memarkov.likelihood.links import LINKS
from memarkov.likelihood.structure import Structure


class Tables(NamedTuple):
    """The parameters of a hidden chain, or their slots or masks. All three may have leading axes for a stack.

    Attributes
    ----------
    opening : array (openings, hidden)
        The distribution of the first hidden state. A conditional fit has one for each first seen state.
    moves : array (hidden, hidden) or (hidden, hidden, columns)
        The probabilities, or with covariates the coefficients of their log-odds.
    emissions : array (hidden, seen)
    """

    opening: Array
    moves: Array
    emissions: Array

    def renumbered(self, source: Array) -> "Tables":
        """One set of tables in which hidden state k is what `source[k]` was."""
        return Tables(self.opening[:, source], self.moves[source][:, source], self.emissions[source])


@dataclass(frozen=True, eq=False)
class HiddenSlots:
    """The slots of a hidden chain.

    Attributes
    ----------
    tables : Tables
    chain : Structure
        That of the hidden states.
    """

    tables: Tables
    chain: Structure

    @classmethod
    def lay_out(
        cls,
        builder: LayoutBuilder,
        chain: Structure,
        seen: list[str],
        can_show: Array,
        can_open: Array | None,
        columns: list[str] | None,
    ) -> "HiddenSlots":
        """New slots.

        Parameters
        ----------
        builder : LayoutBuilder
        chain : Structure
        seen : list of str
            The names of the seen states.
        can_show : bool array (hidden, seen)
        can_open : bool array (seen, hidden) or None
            For a conditional fit, the hidden states that may lie behind each first state.
        columns : list of str or None
            Those of the formula for the transitions, if there is one.
        """
        if can_open is None:
            opening = chain.initial_slots(builder)[None]
        else:
            rows = zip(seen, can_open, strict=True)
            opening = np.array([chain.initial_slots(builder, f"{name},", allowed) for name, allowed in rows])
        moves = chain.matrix_slots(builder) if columns is None else _coefficient_slots(builder, chain, columns)
        return cls(Tables(opening, moves, emission_slots(builder, chain.names, seen, can_show)), chain)

    @property
    def n_hidden(self) -> int:
        return len(self.chain.states)

    @property
    def has_covariates(self) -> bool:
        return self.tables.moves.ndim == 3

    @cached_property
    def allowed(self) -> Tables:
        """The masks of the probabilities that are not fixed at zero."""
        return Tables(self.tables.opening != ZERO, self.chain.moves, self.tables.emissions != ZERO)

    def kernel(self, design: Array | None) -> Kernel:
        """The kernel of the moves, whose contexts are the rows of a design (columns, rows) if there are covariates."""
        if design is None:
            return TableKernel(self.n_hidden, self.n_hidden)
        return LinkKernel(LINKS["logit"], design, _destinations(self.chain), self.n_hidden)

    @cached_property
    def of_moves(self) -> Array:
        """The slots (hidden, width) of that kernel's parameters."""
        moves = self.tables.moves
        if not self.has_covariates:
            return moves
        rows = np.full((self.n_hidden, self.n_hidden - 1, moves.shape[2]), ZERO)
        for origin, destinations in enumerate(_destinations(self.chain)):
            rows[origin, : len(destinations) - 1] = moves[origin, destinations[:-1]]
        return rows.reshape(self.n_hidden, -1)

    @cached_property
    def of_forward(self) -> Array:
        """The slots of the parameters of `Forward`, with an `EmittingKernel` around that kernel."""
        return packed(self.tables._replace(moves=self.of_moves))

    def read(self, x: Array) -> Tables:
        """The tables at some coordinates."""
        return Tables(*(read(x, slots) for slots in self.tables))

    def point(self, tables: Tables) -> Array:
        """The coordinates of some tables. Log-odds may be against any reference."""
        if self.has_covariates:
            references = [destinations[-1] for destinations in _destinations(self.chain)]
            of_reference = tables.moves[np.arange(self.n_hidden), references]
            tables = tables._replace(moves=tables.moves - of_reference[:, None])
        x = np.zeros(max(slots.max(initial=ONE) for slots in self.tables) + 1)
        for slots, values in zip(self.tables, tables, strict=True):
            write(x, slots, values)
        return x

    def can_renumber(self, source: Array) -> bool:
        """Whether the declarations stay the same if hidden state k becomes what `source[k]` was."""
        return all(map(np.array_equal, self.allowed, self.allowed.renumbered(source)))

    def renumbered(self, x: Array, source: Array) -> Array:
        """The point at which it has, or `x` if they do not."""
        if not self.can_renumber(source):
            return x
        return self.point(self.read(x).renumbered(source))


def packed(tables: Tables) -> Array:
    """Tables, or a stack of them, in the order of the parameters of `Forward`."""
    rows = np.concatenate([tables.moves, tables.emissions], axis=-1)
    stack = rows.shape[:-2]
    return np.concatenate([tables.opening.reshape(*stack, -1), rows.reshape(*stack, -1)], axis=-1)


def unpacked(theta: Array, like: Tables) -> Tables:
    """The reverse of `packed` for a stack (members, parameters), whose members have the shapes of some tables."""
    opening, rows = np.split(theta, [like.opening.size], axis=1)
    moves, emissions = np.split(rows.reshape(len(theta), len(like.moves), -1), [like.moves.shape[1]], axis=2)
    return Tables(opening.reshape(len(theta), *like.opening.shape), moves, emissions)


def _destinations(chain: Structure) -> list[Array]:
    """The states that can follow each, with the reference last. That is staying, or else the first of them."""
    found = []
    for origin, allowed in enumerate(chain.moves):
        states = np.flatnonzero(allowed)
        reference = origin if allowed[origin] else states[0]
        found.append(np.append(states[states != reference], reference))
    return found


def _coefficient_slots(builder: LayoutBuilder, chain: Structure, columns: list[str]) -> Array:
    names = chain.names
    slots = np.full((len(names), len(names), len(columns)), ZERO)
    for origin, destinations in enumerate(_destinations(chain)):
        for destination in destinations[:-1]:
            slots[origin, destination] = builder.real([f"b[{names[origin]},{names[destination]},{c}]" for c in columns])
    return slots
