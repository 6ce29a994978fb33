"""Reading a regression's moves from a timeline that is in memory.

A position is *settled* if all that the formula remembers of the states is known there: the last `order` of them, and
the length of the spell if it uses `duration`. A step from a settled position to a known state is a plain pair. Every
other step lies in a stretch that the likelihood sums over.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.filling import Motions
from memarkov.data.design.lookup import follows_the_states, is_duration, read_columns, spell_lengths
from memarkov.data.design.rows import select_rows
from memarkov.data.design.transitions import (
    ACROSS_GAP,
    AFTER_GAP,
    BEFORE_ENTRY,
    MISSING_COVARIATE,
    Gaps,
    Losses,
    Transitions,
    opening_origin,
)
from memarkov.data.design.variables import Variable
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.numerics.arrays import bounds_of

# Why a step cannot be used. Of several reasons, the highest counts.
_USABLE = 0
_REASONS = {1: BEFORE_ENTRY, 2: AFTER_GAP, 3: MISSING_COVARIATE}
_EARLY, _HIDDEN, _BLANK = _REASONS


@dataclass(frozen=True)
class MoveRules:
    """What a regression reads at each step, and what it does where the table has nothing.

    Attributes
    ----------
    variables : list of Variable
    order : int
        The longest lag of the state.
    absorbing : bool array (states,)
        A step from one of these needs no covariates.
    sums_gaps : bool
        Whether unseen states are summed over. Otherwise only the pairs are used.
    motions : Motions or None
        None fills nothing in.
    first_step : int
        Each unit's steps before this one are left out, as they are under a lag that precedes entry.
    """

    variables: Sequence[Variable]
    order: int
    absorbing: Array
    sums_gaps: bool
    motions: Motions | None
    first_step: int = 1


class _Steps(NamedTuple):
    """The variables at some steps, and for each step 0 or the reason why it cannot be used."""

    columns: dict[Variable, pd.Series]
    reason: Array


def read_moves(timeline: Timeline, rules: MoveRules) -> Transitions:
    """The moves of the units of any frequency. The pairs are in order of origin."""
    if rules.variables:
        timeline.panel.require_units("A regression on covariates")
    return _Reader(timeline, rules).read()


class _Reader:
    """Reads one timeline, and keeps count of what it fills in and leaves out."""

    def __init__(self, timeline: Timeline, rules: MoveRules) -> None:
        self._timeline = timeline
        self._rules = rules
        self._panel = timeline.panel
        self._sequences = timeline.panel.sequences
        self._codes = self._sequences.codes
        self._owners = self._sequences.owners()
        self._left_out: Counter[str] = Counter()
        self._lost = [np.zeros(0, dtype=np.int64)]
        self._filled: Counter[Hashable] = Counter()
        self._unknown: list[Hashable] = []

    @cached_property
    def _elapsed(self) -> Array:
        return self._sequences.elapsed()

    @cached_property
    def _ends_move(self) -> Array:
        return self._timeline.ends_of_moves()

    @cached_property
    def _durations(self) -> Array | None:
        if any(is_duration(self._panel, variable.name) for variable in self._rules.variables):
            return spell_lengths(self._sequences)
        return None

    @cached_property
    def _is_settled(self) -> Array:
        is_exact = self._codes != GAP
        if not self._rules.sums_gaps:
            # A pair whose history is unknown then shows it by a missing variable.
            return np.asarray(is_exact)
        settled = is_exact.copy()
        for back in range(1, self._rules.order):
            settled[back:] &= is_exact[:-back] | (self._elapsed[back:] < back)
        if self._durations is not None:
            settled &= self._durations > 0
        # Nothing that follows an absorbing state depends on how it was reached.
        return np.asarray(settled | (is_exact & self._rules.absorbing[self._codes]))

    def read(self) -> Transitions:
        rules = self._rules
        is_step = np.ones(len(self._codes), dtype=bool)
        is_step[self._sequences.starts] = False
        if self._panel.frequencies is not None:
            is_step &= np.repeat(self._panel.frequencies > 0, self._sequences.lengths)

        is_seen = is_step
        gaps = None
        if self._sequences.has_gaps:
            is_seen = is_step & (self._codes != GAP)
            is_seen[1:] &= self._is_settled[:-1]
            is_unseen = is_step & ~is_seen
            if rules.sums_gaps:
                gaps = self._gaps(is_unseen)
            else:
                self._lose(np.flatnonzero(is_unseen & self._ends_move), ACROSS_GAP)

        openings = None
        if rules.sums_gaps and rules.order > 1:
            is_opening = self._elapsed < rules.order
            openings = self._openings(np.flatnonzero(is_seen & is_opening))
            is_seen = is_seen & ~is_opening
        pairs = self._pairs(np.flatnonzero(is_seen))
        losses = Losses(dict(+self._filled), list(dict.fromkeys(self._unknown)), np.concatenate(self._lost))
        return replace(pairs, left_out=dict(+self._left_out), openings=openings, gaps=gaps, losses=losses)

    def _count(self, positions: Array) -> int:
        return round(self._panel.copies[self._owners[positions]].sum())

    def _lose(self, positions: Array, reason: str) -> None:
        self._left_out[reason] += self._count(positions)
        self._lost.append(positions)

    def _lose_for(self, positions: Array, reasons: Array) -> None:
        for code, reason in _REASONS.items():
            self._lose(positions[reasons == code], reason)

    def _read_steps(self, variables: Sequence[Variable], positions: Array, is_needed: Array) -> _Steps:
        """The variables at some positions. A step that `is_needed` marks cannot do without them."""
        columns = read_columns(self._panel, variables, positions)
        reason = np.zeros(len(positions), dtype=np.int8)
        if self._rules.first_step > 1:
            reason[self._elapsed[positions] < self._rules.first_step] = _EARLY
        for variable, column in columns.items():
            if not column.hasnans:
                continue
            is_past = follows_the_states(self._panel, variable.name)
            if not is_past:
                column = self._fill(variable, column, positions, is_needed)
                columns[variable] = column
            missing = np.flatnonzero(column.isna().to_numpy() & is_needed)
            is_early = self._elapsed[positions[missing]] < variable.lag
            own = np.where(is_early, _EARLY, _HIDDEN if is_past else _BLANK)
            reason[missing] = np.maximum(reason[missing], own)
            if not is_past and not is_early.all():
                self._unknown.append(variable.name)
        reason[~is_needed] = _USABLE
        return _Steps(columns, reason)

    def _fill(self, variable: Variable, column: pd.Series, positions: Array, is_needed: Array) -> pd.Series:
        motions = self._rules.motions
        covariates = self._panel.covariates
        # A table with a row for each unit has nowhere else to look.
        if motions is None or covariates.per_unit or variable.name not in covariates.frame.columns:
            return column
        elapsed = self._elapsed[positions] - variable.lag
        filled = motions.values(self._panel, variable.name, self._owners[positions], elapsed)
        was_filled = column.isna().to_numpy() & filled.notna().to_numpy() & is_needed
        self._filled[variable.name] += self._count(positions[was_filled])
        return filled

    def _move_weights(self, positions: Array) -> Array | None:
        if self._panel.step_weights is None:
            return None
        return self._panel.step_weights[positions]

    def _seen(self, origin: Array, columns: dict[Variable, pd.Series], positions: Array) -> Transitions:
        units = self._owners[positions]
        weights = self._move_weights(positions)
        return Transitions(origin, self._codes[positions], columns, {}, units, positions, move_weights=weights)

    def _pairs(self, positions: Array) -> Transitions:
        # Every state fits in a byte, and numpy sorts bytes in one pass.
        positions = positions[np.argsort(self._codes[positions - 1].astype(np.uint8), kind="stable")]
        origin = self._codes[positions - 1]
        is_absorbed = self._rules.absorbing[origin]
        columns, reason = self._read_steps(self._rules.variables, positions, ~is_absorbed)
        pairs = self._seen(origin, columns, positions)

        is_kept = reason == _USABLE
        if not is_kept.all():
            self._lose_for(positions, reason)
        if is_absorbed.any():
            # Such a step is certain, so one without covariates is not lost. It is only of no use to the formula.
            for column in columns.values():
                is_kept &= column.notna().to_numpy()
            if self._rules.sums_gaps and any(follows_the_states(self._panel, name) for name, _ in columns):
                # Nor is its history, which would give the formula levels and durations that no other step has.
                is_kept &= ~is_absorbed | (pairs.destination != origin)
        if is_kept.all():
            return pairs
        return pairs.take(np.flatnonzero(is_kept))

    def _past(self, ends: Array) -> Array:
        """The `order` states up to some positions, (positions, order), with `GAP` before the unit's entry."""
        back = np.arange(self._rules.order)[::-1]
        is_inside = self._elapsed[ends][:, None] >= back
        # Behind an absorbing state the history may be unseen, and any will do.
        states = np.maximum(self._codes[np.maximum(ends[:, None] - back, 0)], 0)
        return np.where(is_inside, states, GAP).astype(np.int64)

    def _openings(self, positions: Array) -> Transitions:
        n = len(self._panel.states)
        digits = np.maximum(self._past(positions - 1), 0)
        history = np.ravel_multi_index(tuple(digits.T), (n,) * self._rules.order)
        origin = opening_origin(np.asarray(history), self._elapsed[positions], n)
        openings = self._seen(origin, {}, positions)
        return openings.take(np.argsort(origin, kind="stable"))

    def _gaps(self, is_unseen: Array) -> Gaps | None:
        positions = np.flatnonzero(is_unseen)
        if not len(positions):
            return None
        begins = self._is_settled[positions - 1] | ~is_unseen[positions - 1]
        stretch = np.cumsum(begins) - 1
        is_absorbed = self._rules.absorbing[self._codes[positions[begins] - 1]]
        is_needed = ~is_absorbed[stretch] & (self._elapsed[positions] >= self._rules.order)
        covariates = [v for v in self._rules.variables if not follows_the_states(self._panel, v.name)]
        columns, reason = self._read_steps(covariates, positions, is_needed)
        if reason.any():
            kept = self._usable_steps(positions, begins, reason)
            if not len(kept):
                return None
            positions = positions[kept]
            begins = begins[kept]
            columns = select_rows(columns, kept)

        firsts = positions[begins]
        duration = np.zeros(len(firsts), dtype=np.int64)
        if self._durations is not None:
            duration = self._durations[firsts - 1]
        return Gaps(
            past=self._past(firsts - 1),
            duration=duration,
            bounds=bounds_of(np.bincount(np.cumsum(begins) - 1)),
            symbols=self._timeline.symbols[positions],
            sets=self._timeline.sets,
            columns=columns,
            units=self._owners[firsts],
            positions=firsts,
            move_weights=self._move_weights(firsts),
        )

    def _usable_steps(self, positions: Array, begins: Array, reason: Array) -> Array:
        """The steps of each stretch up to its last known state before one that cannot be used.

        Dropping the whole stretch would let what happened later decide whether its earlier moves count.
        """
        ends_move = self._ends_move[positions]
        move = np.cumsum(ends_move) - ends_move
        move_starts = np.flatnonzero(np.diff(move, prepend=-1))
        own_reason = np.maximum.reduceat(reason, move_starts)
        # The offset keeps a running maximum from passing from one stretch to the next.
        offset = np.cumsum(begins[move_starts]) * (len(_REASONS) + 1)
        move_reason = np.maximum.accumulate(own_reason + offset) - offset
        self._lose_for(positions[ends_move], move_reason)
        return np.flatnonzero(move_reason[move] == _USABLE)
