"""What it costs to leave moves out, where units differ in ways that are not observed.

The state that a unit reached by a lost move says something of its class or effects. The next move that is fitted takes
that state as given, so what it says is put down to state dependence. This is the problem of the first state over again.
"""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.report.alerts import warn
from memarkov.report.text import listing

# Where this share of the moves follow a lost one, state dependence is overstated by about a tenth of itself.
MATERIAL_SHARE = 0.1
# The bias grows with that share, and the error falls with the root of the number of moves. In simulation, the bias is
# nearly two standard errors where the share times the number of those moves has this value.
_BEYOND_CHANCE = 100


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


def resumed_moves(regression: AnyRegression, counts_first: bool) -> tuple[float, float]:
    """The number of the fitted moves that follow a lost one, and their share of all.

    Unless `counts_first`, no unit's first is taken to follow one.
    """
    likelihood = regression.likelihood
    if not likelihood.transitions.left_out:
        return 0.0, 0.0
    moves = FittedMoves.of(likelihood)
    copies = regression.panel.copies[moves.unit] * ~regression.structure.absorbing[moves.origin]
    is_resumed = moves.follows_loss & (counts_first | ~moves.is_first)
    number = float(copies @ is_resumed)
    return number, number / copies.sum()


def check_resumed(regression: AnyRegression, note: str) -> None:
    """Refuse a loss of moves whose bias is material and beyond chance, and warn of a lesser one.

    First moves that most units lose, as to a lag, are never refused.
    """
    likelihood = regression.likelihood
    counts_first = not starts_late(likelihood, regression.panel)
    number, share = resumed_moves(regression, counts_first)
    unknown = likelihood.transitions.losses.unknown
    sentences = [note]
    if unknown:
        sentences.append(f"The lost moves lack {listing(map(repr, unknown))}, in a blank cell or inside a gap.")
    if unknown and regression.options["missing"] != "previous":
        sentences.append("missing='previous' carries the last value forward, which suits a covariate with no trend.")
    sentences.append(
        "You can cut each unit's rows to one unbroken run that has the covariates, as gaps='truncate' does for missed "
        "visits. missing='drop' leaves the moves out all the same."
    )
    message = " ".join(sentences)
    if share > MATERIAL_SHARE and share * number > _BEYOND_CHANCE:
        raise ValueError(message)
    warn(message)
