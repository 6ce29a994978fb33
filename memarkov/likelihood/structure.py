"""Which moves are possible, and which rows of the transition matrix the data can inform."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from memarkov.aliases import Array
from memarkov.data.audit import unused_states_note
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.data.read.partitions import Source
from memarkov.likelihood.layout import LayoutBuilder, label_names
from memarkov.report.text import listing


@dataclass(frozen=True, eq=False)
class Structure:
    """`allowed` marks the possible moves, and `known` the rows that are estimated or fixed by declaration.

    `occurs` marks the states in which some unit with weight is observed.
    """

    states: list[Any]
    allowed: Array
    known: Array
    occurs: Array

    @cached_property
    def names(self) -> list[str]:
        return label_names(self.states)

    @cached_property
    def moves(self) -> Array:
        """The moves that the likelihood sums over. Inside a gap, a state with no known row stays put."""
        return np.where(self.known[:, None], self.allowed, np.eye(len(self.states), dtype=bool))

    def code(self, state: Any, role: str) -> int:
        return state_code(self.states, state, role)

    def initial_slots(self, builder: LayoutBuilder, prefix: str = "", allowed: Array | None = None) -> Array:
        return builder.simplex([f"initial[{prefix}{name}]" for name in self.names], allowed)

    def matrix_slots(self, builder: LayoutBuilder, prefix: str = "", moves: Array | None = None) -> Array:
        """Slots for a transition matrix, whose dependent entries are the probabilities of staying."""
        moves = self.moves if moves is None else moves
        rows = [
            builder.simplex([f"p[{prefix}{origin},{destination}]" for destination in self.names], moves[a], a)
            for a, origin in enumerate(self.names)
        ]
        return np.array(rows)

    def masked(self, matrices: Array) -> Array:
        """Matrices with NaN in the rows that are not known."""
        return np.where(self.known[:, None], matrices, np.nan)

    def notes(self, has_gaps: bool) -> list[str]:
        notes = []
        absorbing = self.allowed.diagonal() & (self.allowed.sum(axis=1) == 1)
        if absorbing.any() and len(self.states) > 1:
            notes.append(f"Absorbing by declaration: {listing(np.array(self.names)[absorbing])}.")
        if forbidden := [
            f"{self.names[a]} -> {self.names[b]}" for a, b in np.argwhere(~self.allowed) if not absorbing[a]
        ]:
            notes.append(f"Forbidden by declaration: {listing(forbidden, 12)}.")
        if not self.occurs.all():
            notes.append(unused_states_note(np.array(self.names)[~self.occurs].tolist()))
        if (never_left := self.occurs & ~self.known).any():
            notes.append(
                f"Nobody was at risk of leaving {listing(np.array(self.names)[never_left])}, so no row is estimated "
                "there. If nobody can leave, declare it with absorbing=."
                + " Inside a gap, such a state is taken to stay put."
                * has_gaps
            )
        return notes


def state_code(states: list[Any], state: Any, role: str) -> int:
    if state not in states:
        raise ValueError(f"{role} names {state!r}, which is not among the states {listing(map(repr, states), 20)}.")
    return states.index(state)


def read_structure(panel: Panel, absorbing: Sequence[Any], forbidden: Sequence[Any]) -> Structure:
    """The declared structure, checked against the data."""
    states, n = panel.states, len(panel.states)
    allowed = np.ones((n, n), dtype=bool)
    for state in absorbing:
        code = state_code(states, state, "absorbing=")
        allowed[code] = np.arange(n) == code
    for pair in forbidden:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"forbidden= takes a list of (origin, destination) pairs, and {pair!r} is not one.")
        allowed[state_code(states, pair[0], "forbidden="), state_code(states, pair[1], "forbidden=")] = False
    if not allowed.any(axis=1).all():
        raise ValueError(f"Every move from {states[allowed.any(axis=1).argmin()]!r} is forbidden, staying too.")
    departures = panel.totals[n : n + n * n].reshape(n, n).sum(axis=1)
    departures = departures + np.bincount(panel.sequences.events.gaps[:, 1], panel.totals[n + n * n :], minlength=n)
    structure = Structure(states, allowed, (departures > 0) | (allowed.sum(axis=1) == 1), panel.occurs(panel.weights))
    if not allowed.all():
        _check_moves(panel, structure)
    return structure


def _check_moves(panel: Panel, structure: Structure) -> None:
    n, events = len(panel.states), panel.sequences.events
    origin, destination = np.divmod(np.arange(n * n), n)
    moves = np.vstack([np.column_stack([np.ones(n * n, dtype=np.int64), origin, destination]), events.gaps])
    possible, reach = np.zeros(len(moves), dtype=bool), np.eye(n)
    for steps in range(1, moves[:, 0].max() + 1):
        reach = np.minimum(reach @ structure.moves, 1)
        here = moves[:, 0] == steps
        possible[here] = reach[moves[here, 1], moves[here, 2]] > 0
    if len(broken := np.flatnonzero(~possible & (panel.totals[n:] > 0))):
        if isinstance(panel.source, Source):
            # Only the partitions still know the unit's id.
            panel.source.map(partial(_check_moves, structure=structure), [])
        units = panel.sequences.owner(np.flatnonzero(events.ids == n + broken[0]))
        unit = plain(panel.units[units[panel.unit_weights[units] > 0][0]])
        steps, a, b = moves[broken[0]]
        absorbing = structure.allowed[a, a] and structure.allowed[a].sum() == 1
        raise ValueError(
            f"{'Row' if panel.is_count_table else 'Unit'} {unit!r} goes from {panel.states[a]!r} to {panel.states[b]!r}"
            f"{f' in {steps} steps' * int(steps > 1)}, which {'absorbing=' if absorbing else 'forbidden='} rules out. "
            "Correct the data, or drop the declaration."
        )
