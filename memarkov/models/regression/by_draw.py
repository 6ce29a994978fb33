"""A regression's observations in order of draw, so that its robust errors can take a run of draws at a time."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.transitions import Gaps
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.models.regression.observations import CovariateRows, Observed
from memarkov.models.regression.unseen import Visits
from memarkov.numerics.arrays import ranges
from memarkov.variance.draws import Draws


class Batch(NamedTuple):
    """Some of one equation's observations.

    Attributes
    ----------
    draw, unit, row : int arrays (observations,)
    design : array (columns, rows)
        The distinct rows that they use.
    chance : float or array (observations,)
        1 for a move that was seen. Inside a gap, the expected number of steps from the site.
    outcome : int array (observations,) or None
        For seen moves, as in `Observed`.
    gradient : array (predictors, observations) or None
        For the sites of gaps, as in `Visits`.
    move_weight : float or array (observations,)
    """

    draw: Array
    unit: Array
    row: Array
    design: Array
    chance: Array | float = 1.0
    outcome: Array | None = None
    gradient: Array | None = None
    move_weight: Array | float = 1.0


class ByDraw(Protocol):
    """One kind of observations of one equation."""

    def __len__(self) -> int: ...

    def during(self, run: slice) -> Batch:
        """Those of a run of draws."""


class _Sorted(NamedTuple):
    """Arrays (terms,) in order of draw, and the `order` that sorted the terms, if they needed one."""

    draw: Array
    unit: Array
    move_weight: Array | None
    order: Array | None


def _in_order_of_draw(terms: Observed | Gaps, draws: Draws) -> _Sorted:
    """The terms come in order of unit."""
    assert terms.units is not None
    if draws.clusters is None:
        return _Sorted(terms.units, terms.units, terms.move_weights, None)
    draw = draws.of_terms(terms.units, terms.positions)
    order = np.argsort(draw, kind="stable")
    move_weights = None if terms.move_weights is None else terms.move_weights[order]
    return _Sorted(draw[order], terms.units[order], move_weights, order)


class _Seen:
    def __init__(self, seen: Observed, draws: Draws) -> None:
        self._design = seen.rows.design
        self._draw, self._unit, self._move_weight, order = _in_order_of_draw(seen, draws)
        self._outcome = seen.outcome
        # None if the observations follow the design's rows one for one.
        self._row = seen.rows.index
        if order is not None:
            self._outcome = seen.outcome[order]
            self._row = seen.rows.row_of_each()[order]

    def __len__(self) -> int:
        return len(self._draw)

    def during(self, run: slice) -> Batch:
        own = slice(*np.searchsorted(self._draw, [run.start, run.stop]))
        if self._row is None:
            row = np.arange(own.stop - own.start)
            design = self._design[:, own]
        else:
            row, used = pd.factorize(self._row[own])
            design = self._design[:, used]
        weight = 1.0 if self._move_weight is None else self._move_weight[own]
        return Batch(self._draw[own], self._unit[own], row, design, outcome=self._outcome[own], move_weight=weight)


class _Unseen:
    """Each unit's copy of a distinct stretch is spelt out only when its run comes, as there may be very many."""

    def __init__(self, visits: Visits, design: Array, gaps: Gaps, stretches: Array, draws: Draws) -> None:
        self._visits = visits
        self._design = design
        self._draw, self._unit, self._move_weight, order = _in_order_of_draw(gaps, draws)
        if order is not None:
            stretches = stretches[order]
        self._first = visits.bounds[stretches]
        self._n_visits = np.diff(visits.bounds)[stretches]

    def __len__(self) -> int:
        return int(self._n_visits.sum())

    def during(self, run: slice) -> Batch:
        own = slice(*np.searchsorted(self._draw, [run.start, run.stop]))
        n_visits = self._n_visits[own]
        chosen = ranges(self._first[own], n_visits)
        row, used = pd.factorize(self._visits.site[chosen])
        return Batch(
            draw=np.repeat(self._draw[own], n_visits),
            unit=np.repeat(self._unit[own], n_visits),
            row=row,
            design=self._design[:, used],
            chance=self._visits.chance[chosen],
            gradient=self._visits.gradient[:, chosen],
            move_weight=1.0 if self._move_weight is None else np.repeat(self._move_weight[own], n_visits),
        )


def seen_by_draw(observed: dict[int, Observed], draws: Draws) -> dict[int, list[ByDraw]]:
    """By origin, the moves that were seen."""
    return {origin: [_Seen(seen, draws)] for origin, seen in observed.items()}


def moves_by_draw(likelihood: RegressionLikelihood, x: Array, draws: Draws) -> dict[int, list[ByDraw]]:
    """By origin, the observations of its equation, at the coordinates `x`."""
    moves = seen_by_draw(likelihood.observed, draws)
    unseen = likelihood.unseen
    gaps = likelihood.transitions.gaps
    if unseen is None or gaps is None:
        return moves
    posterior = likelihood.unseen_objective(None).at(x[unseen.block.entries])
    for origin, visits in posterior.visits().items():
        if len(visits.site):
            moves[origin].append(_Unseen(visits, unseen.designs[origin], gaps, unseen.paths.index, draws))
    return moves


def first_states_by_draw(states: Array, draws: Draws) -> ByDraw:
    """Each unit's first state, which is among `states`, as an observation on an intercept."""
    first = draws.panel.sequences.first
    seen = Observed(CovariateRows.constant(len(first)), np.searchsorted(states, first), units=np.arange(len(first)))
    return _Seen(seen, draws)
