"""What it costs to leave moves out, where units differ in ways that are not observed.

The state that a unit reached by a lost move says something of its class or effects. The next move that is fitted takes
that state as given, so what it says is put down to state dependence. This is the problem of the first state over again.
"""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.models.regression.likelihood import RegressionLikelihood


class FittedMoves(NamedTuple):
    """Arrays (moves,) in the order of the panel's steps. A stretch of unseen steps is one move.

    Attributes
    ----------
    unit, origin : int arrays
    follows_loss : bool array
        Whether the move before it was left out.
    is_first : bool array
        Whether it is the first of its unit.
    """

    unit: Array
    origin: Array
    follows_loss: Array
    is_first: Array

    @classmethod
    def of(cls, likelihood: RegressionLikelihood) -> "FittedMoves":
        pairs = likelihood.transitions
        parts = [(pairs.positions, pairs.units, pairs.origin)]
        if pairs.openings is not None:
            # The last digit of an opening origin is its last state.
            last_state = -pairs.openings.origin % len(likelihood.initial)
            parts.append((pairs.openings.positions, pairs.openings.units, last_state))
        if pairs.gaps is not None:
            parts.append((pairs.gaps.positions, pairs.gaps.units, pairs.gaps.past[:, -1]))
        position, unit, origin = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(position)
        assert pairs.losses.positions is not None
        follows_loss = np.isin(position[order] - 1, pairs.losses.positions)
        return cls(unit[order], origin[order], follows_loss, np.diff(unit[order], prepend=-1) > 0)


def starts_late(likelihood: RegressionLikelihood, panel: Panel) -> bool:
    """Whether most units lose their first move, as they do to `lag(x, 2)` or to a covariate of change."""
    if not likelihood.transitions.left_out:
        return False
    moves = FittedMoves.of(likelihood)
    copies = panel.copies[moves.unit] * moves.is_first
    return bool(copies @ moves.follows_loss > copies.sum() / 2)


def states_before_fitted_moves(likelihood: RegressionLikelihood, panel: Panel) -> Array:
    """The state (units,) from which each unit's first fitted move starts, or would if the unit went on."""
    last = panel.sequences.last
    states = np.where(last == GAP, panel.sequences.first, last)
    moves = FittedMoves.of(likelihood)
    states[moves.unit[moves.is_first]] = moves.origin[moves.is_first]
    return states


def resumed_share(likelihood: RegressionLikelihood, panel: Panel, absorbing: Array, counts_first: bool) -> float:
    """The share of the fitted moves that follow a lost one. Unless `counts_first`, no unit's first is taken to."""
    if not likelihood.transitions.left_out:
        return 0.0
    moves = FittedMoves.of(likelihood)
    copies = panel.copies[moves.unit] * ~absorbing[moves.origin]
    is_resumed = moves.follows_loss & (counts_first | ~moves.is_first)
    return float(copies @ is_resumed / copies.sum())
