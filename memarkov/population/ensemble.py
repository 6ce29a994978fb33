"""A population as a weighted set of chains. Its quantities average those of the chains."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics import chains
from memarkov.numerics.arrays import blocks, divide, draw_categories

MAX_HISTORIES = 1_024


class UnknownRowError(ValueError):
    """A quantity needs a row of the transition matrix that the data do not give."""

    def __init__(self) -> None:
        super().__init__(
            "This depends on a row of transition_matrix() that is NaN: "
            "nobody was at risk of leaving that state, or nobody with these covariates. "
            "If nobody can leave it, declare it with absorbing=."
        )


@dataclass(frozen=True)
class Ensemble:
    """Members' weights, their distributions of the opening history, and their matrices of histories by states.

    `informed` marks the members' rows that count in a table by origin, if not all do.
    """

    weights: Array
    initial: Array
    matrices: Array
    informed: Array | None = None

    @property
    def n_states(self) -> int:
        return self.matrices.shape[-1]

    def member(self, index: int) -> "Ensemble":
        informed = None if self.informed is None else self.informed[[index]]
        return Ensemble(np.ones(1), self.initial[[index]], self.matrices[[index]], informed)

    def placed_in(self, history: int) -> "Ensemble":
        """Every member, made to open with one history."""
        return replace(
            self, initial=np.broadcast_to(1.0 * (np.arange(self.initial.shape[1]) == history), self.initial.shape)
        )

    def starting_in(self, history: int) -> "Ensemble":
        """The members who open with one history. If none does, everyone is placed there."""
        weights = self.weights * self.initial[:, history]
        return replace(self.placed_in(history), weights=weights / weights.sum() if weights.any() else self.weights)

    def by_origin(self, table: Callable[[Array], Array]) -> Array:
        """The average of a table (members, origins, columns) that is computed from the members' matrices."""
        n_members, n_histories = self.matrices.shape[:2]
        weights = self.weights[:, None] * (np.ones(n_histories) if self.informed is None else self.informed)
        total = 0.0
        for members in blocks(n_members, n_histories**2, budget=1 << 18):
            share = weights[members, :, None]
            total = total + (share * np.where(share > 0, table(self.matrices[members]), 0)).sum(axis=0)
        return divide(np.asarray(total), weights.sum(axis=0, keepdims=True).T, np.nan)

    def matrix(self, steps: int) -> Array:
        """The distribution of the state some steps after each history."""
        return self.by_origin(lambda matrices: matrices if steps == 1 else power(matrices, steps))

    def long_run(self, table: Callable[[Array], Array]) -> Array:
        """`by_origin` for a table of square matrices on histories, NaN from wherever an unknown row is reached."""

        def guarded(matrices: Array) -> Array:
            square, unknown = _square(matrices)
            lost: Any = (chains.reachable(square) & unknown[:, None, :]).any(axis=-1) if unknown.any() else unknown
            return np.where(lost[..., None], np.nan, table(square))

        return self.by_origin(guarded)

    def union(self) -> tuple[Array, Array]:
        """The moves between histories that any member makes, and the histories whose row is unknown."""
        square, unknown = _square(np.tensordot(self.weights, self.matrices, 1)[None])
        return square[0], unknown[0]

    def limit(self) -> Array:
        """The long-run share of each state, each member starting from its own opening."""
        total = np.zeros(self.matrices.shape[1])
        for members in blocks(len(self.weights), len(total) ** 2, budget=1 << 18):
            square, unknown = _square(self.matrices[members])
            shares = (self.initial[members, None] @ chains.limit(square))[:, 0] * self.weights[members, None]
            if shares[unknown].any():
                raise UnknownRowError
            total += shares.sum(axis=0)
        return chains.current_state(total, self.n_states)

    def opening_shares(self) -> list[Array]:
        """State shares at each step of the opening history but its last."""
        joint, n = self.weights @ self.initial, self.n_states
        steps = round(np.log(len(joint)) / np.log(n)) - 1 if n > 1 else 0
        return [joint.reshape(n**step, n, -1).sum(axis=(0, 2)) for step in range(steps)]

    def occupancy(self, steps: int, path: Iterable[Array] | None = None) -> Array:
        """State shares at the end of the opening history and each step after. `path` gives matrices that change."""
        opening = (self.weights[:, None] * self.initial)[:, None]
        course = accumulate(repeat(self.matrices, steps) if path is None else path, chains.advance, initial=opening)
        table = chains.current_state(np.array([shares.sum(axis=0)[0] for shares in course]), self.n_states)
        if np.isnan(table).any():
            raise UnknownRowError
        return table


def power(matrices: Array, steps: int) -> Array:
    """The distribution of the state `steps` after each history, NaN where an unknown row is passed."""
    n_histories, n_states = matrices.shape[-2:]
    if n_histories == n_states and not np.isnan(matrices).any():
        return np.linalg.matrix_power(matrices, steps)
    successor = (np.arange(n_histories)[:, None] * n_states + np.arange(n_states)) % n_histories
    ahead = matrices
    for _ in range(steps - 1):
        ahead = (matrices[..., None] * np.where(matrices[..., None] > 0, ahead[:, successor], 0)).sum(axis=-2)
    return ahead


def _square(matrices: Array) -> tuple[Array, Array]:
    """Square matrices on histories in which unknown rows stay put, and the mask of those rows."""
    if (n := matrices.shape[-2]) > MAX_HISTORIES:
        raise ValueError(f"Long-run quantities are limited to {MAX_HISTORIES:,} histories, and this chain has {n:,}.")
    unknown = np.isnan(matrices[..., 0])
    return np.where(unknown[..., None], np.eye(n), chains.lift(matrices)), unknown


def rows_of(matrices: Array, member: Array) -> Callable[[Array, int, Array], Array]:
    """For `walk`, where each unit keeps to one member's matrix."""
    return lambda units, _, history: matrices[member[units], history]


def walk(
    bounds: Array, opening: Array, n_states: int, rows: Callable[[Array, int, Array], Array], rng: np.random.Generator
) -> Array:
    """Simulate the codes of units with these bounds, all units at once and one step at a time.

    `opening` holds each unit's first states (units, order). `rows(units, step, history)` gives the
    probabilities of the next state.
    """
    lengths, order = np.diff(bounds), opening.shape[1]
    codes = np.empty(bounds[-1], dtype=np.int16)
    for block in blocks(len(lengths), budget=1 << 15):
        units = block.start + np.argsort(-lengths[block], kind="stable")
        remaining, starts, history = -lengths[units], bounds[units], np.zeros(len(units), dtype=np.int64)
        for step in range(-remaining[0]):
            active = np.searchsorted(remaining, -step)
            if step < order:
                state = opening[units[:active], step]
            else:
                probabilities = rows(units[:active], step, history[:active])
                if np.isnan(probabilities[:, 0]).any():
                    raise UnknownRowError
                state = draw_categories(probabilities, rng)
            codes[starts[:active] + step] = state
            history = state if order == 1 else (history[:active] * n_states + state) % n_states**order
    return codes


def draw_within(table: Array, rows: Array, rng: np.random.Generator) -> Array:
    """For each entry of `rows`, a column drawn in proportion to that row of a table of weights."""
    drawn = np.zeros(len(rows), dtype=np.int64)
    for row in np.flatnonzero(np.bincount(rows)):
        if not table[row].sum() > 0:
            raise ValueError("The fitted model has nobody who starts in that state, so it cannot simulate from there.")
        chosen = rows == row
        drawn[chosen] = rng.choice(table.shape[1], chosen.sum(), p=table[row] / table[row].sum())
    return drawn
