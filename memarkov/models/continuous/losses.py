"""Whether the intervals that lack a covariate are like the rest, by the check that regressions make of their moves."""

from collections.abc import Hashable

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.motion import Moving
from memarkov.data.design.rows import select_rows
from memarkov.data.design.transitions import MISSING_COVARIATE
from memarkov.models.continuous.base import AnyRateModel
from memarkov.models.regression.mean_moves import subsets_of
from memarkov.models.regression.selective import Estimates, known_terms, worst_bias
from memarkov.numerics.arrays import divide
from memarkov.numerics.chains import reachable
from memarkov.numerics.exponential import exponentials
from memarkov.report.text import listing

# Slopes are taken over this share of a standard error.
_NUDGE = 1e-4
# Exact times show the rates themselves, to which the probabilities over this share of a mean spell are proportional.
_MOMENT = 0.01


def check_losses(model: AnyRateModel) -> None:
    """Refuse a model whose rates would be biased by the intervals that it leaves out for want of a covariate."""
    n_lost = model.coverage().left_out.get(MISSING_COVARIATE)
    if not n_lost:
        return
    unknown = model.blank_covariates()
    whole = _known_model(model, unknown)
    kept = whole.lacking(model.columns)
    means = _MeanMoves(whole)
    exposure = means.exposure_in(kept)
    if model.options["misclassified"]:
        # True moves are not counted, so a rate may reach zero by chance however much time is kept.
        exposure[:] = 0
    bias = worst_bias(whole, kept, Estimates.of(whole, kept), means, exposure)
    if bias:
        raise ValueError(
            f"{n_lost:,} intervals are left out for a blank in {listing(map(repr, unknown))}, and they are not like "
            f"the rest: without them, over a time of {means.length:.3g} {bias}. {_remedies(model, unknown)}"
        )


def _known_model(model: AnyRateModel, unknown: list[Hashable]) -> AnyRateModel:
    """The model of the other terms, which uses every interval."""
    options = known_terms(model.design, unknown, model.options)
    if not options["pooled"]:
        options["pooled_over"] = "origins"
    if "Intercept" not in model.design.names and options["formula"] != "1":
        # Its terms may already add up to one.
        options["formula"] += " - 1"
    return type(model)(model.panel, **options)


def _remedies(model: AnyRateModel, unknown: list[Hashable]) -> str:
    varies = any(model.motions[name].kind is Moving.FREE for name in unknown)
    if varies and model.options["missing"] != "previous":
        return (
            "missing='previous' carries the last value forward, and advance= moves on a covariate such as an age. "
            "missing='drop' leaves the intervals out all the same."
        )
    return "Some units have no value to carry. Fill it in, or pass missing='drop' to leave them out all the same."


class _MeanMoves:
    """The probability of each move over a time of `length`, at the mean rates of each subset.

    That time is the mean interval between visits. The other attributes are those of `MeanMoves`, and the exposure
    counts such times.
    """

    def __init__(self, model: AnyRateModel) -> None:
        self._model = model
        graph = model.slots.graph
        used = model.used_positions(model.timeline, model.columns)
        columns = select_rows(model.columns, used)
        subsets = subsets_of(model.design, columns)
        is_change = graph.number >= 0
        if not model.panel.has_exact_times:
            is_change = reachable(is_change) & ~np.eye(graph.n_states, dtype=bool)
        self._origin, self._destination = np.nonzero(is_change)
        moves = list(zip(self._origin.tolist(), self._destination.tolist(), strict=True))
        self.cells = [(subset, origin, destination) for subset in subsets for origin, destination in moves]
        self._members = np.zeros((len(subsets), len(model.timeline.symbols)), dtype=bool)
        for members, subset in zip(self._members, subsets, strict=True):
            members[used] = subset.among(columns, slice(None))

        intervals = model.likelihood.intervals
        copies = _copies_at_risk(model).sum(axis=1)
        self.length = float(np.average(intervals.length, weights=copies))
        if model.panel.has_exact_times:
            self.length *= _MOMENT
        self.exposure = self.exposure_in(model)
        # Each subset's share (subsets, covariate rows) of time at each row.
        by_row = np.array([np.bincount(intervals.row, time * copies) for time in self._time_in_subsets(model)])
        self._shares = divide(by_row, by_row.sum(axis=1, keepdims=True))

    def _time_in_subsets(self, model: AnyRateModel) -> Array:
        """The length (subsets, intervals) of each interval that starts in a subset, and otherwise zero."""
        intervals = model.likelihood.intervals
        return self._members[:, np.roll(intervals.positions, 1)] * intervals.length

    def exposure_in(self, model: AnyRateModel) -> Array:
        """The exposure (cells,) in the intervals that a model of the same timeline uses."""
        time = self._time_in_subsets(model) @ _copies_at_risk(model)
        return time[:, self._origin].ravel() / self.length

    def values(self, x: Array) -> Array:
        model = self._model
        rates = model.slots.rates(model.to_working @ x, model.likelihood.design) @ self._shares.T
        matrices = exponentials(model.slots.graph, rates * self.length)
        return matrices[self._origin, self._destination].T.ravel()

    def slopes(self, x: Array, directions: Array) -> Array:
        centre = self.values(x)
        slopes = np.empty((len(centre), directions.shape[1]))
        for column, direction in enumerate(directions.T):
            slopes[:, column] = (self.values(x + _NUDGE * direction) - centre) / _NUDGE
        return slopes


def _copies_at_risk(model: AnyRateModel) -> Array:
    """The units (intervals, states) that begin each interval in each state. A vague state is shared evenly."""
    intervals = model.likelihood.intervals
    possible = np.roll(intervals.masks[intervals.mask], 1, axis=0)
    copies = model.panel.copies[intervals.units] * ~intervals.is_first * ~intervals.is_lost
    shares = divide(possible, possible.sum(axis=1, keepdims=True))
    return shares * copies[:, None] * model.slots.graph.leaves.any(axis=1)
