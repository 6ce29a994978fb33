"""The maximum of the likelihood, with no starting values. All of this is in the working coordinates."""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.search import Effort, Search, best_of
from memarkov.likelihood.layout import write
from memarkov.likelihood.rates import RateObjective
from memarkov.models.continuous.base import AnyRateModel
from memarkov.models.continuous.boundaries import Levels
from memarkov.numerics.arrays import Matrix
from memarkov.numerics.newton import Objective, Optimum, maximize_on_simplices, tolerance

# No step changes a coordinate by more than this, and half of its distance from the start.
_LONGEST_STEP = 3.0
# With fewer passages than this, the search has several starts.
_FEW_PASSAGES = 3_000
# With over this many passages, the first steps are taken on samples: one unit in so many, for so many steps.
_MANY_PASSAGES = 20_000
_SAMPLES = ((16, 4), (4, 1))
# Then at most so many are taken on all the units, with the sample's Hessian.
_ROUGH_STEPS = 25
# A rate at which all the units together would make fewer moves than this is tried at zero.
_HARDLY_ANY = 1e-2
# Each start's factor on the crude rates, and its chance of an error in a state that can have one.
_FIRST_START = (1.0, 0.1)
_OTHER_STARTS = ((0.25, 0.3), (3.0, 0.02))


class _Cautious:
    """An objective that refuses long steps.

    The likelihood levels off as a rate goes to zero or to infinity, and a search that leaps out there never returns.
    """

    def __init__(self, objective: Objective, centre: Array) -> None:
        self._objective = objective
        self._centre = centre
        self._last: Array | None = None

    def value(self, x: Array) -> float:
        last = self._last
        if last is not None and (np.abs(x - last) > _LONGEST_STEP + np.abs(last - self._centre) / 2).any():
            return -np.inf
        return self._objective.value(x)

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        self._last = x
        return self._objective.derivatives(x)

    def release(self) -> None:
        """Let the next climb begin anywhere."""
        self._last = None


class _Rough:
    """An objective with its exact gradient, and a Hessian that each step corrects by the rule of BFGS."""

    def __init__(self, objective: RateObjective, hessian: Array, start: Array) -> None:
        self._objective = objective
        self._hessian = hessian
        self._last: tuple[Array, Array] | None = None
        # The optimiser's tolerance shrinks with the value, so these cheap steps go further than it needs.
        self._offset = np.nan_to_num(objective.value(start), neginf=0)

    def value(self, x: Array) -> float:
        return float(self._objective.value(x) - self._offset)

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        gradient = self._objective.gradient(x)
        if self._last is not None:
            step = x - self._last[0]
            change = gradient - self._last[1]
            expected = self._hessian @ step
            if step @ change < 0 and step @ expected < 0:
                self._hessian = self._hessian + np.outer(change, change) / (step @ change)
                self._hessian -= np.outer(expected, expected) / (step @ expected)
        self._last = (x, gradient)
        return self.value(x), gradient, self._hessian


def crude_start(model: AnyRateModel, weights: Array | None, speed: float = 1.0, error: float = 0.1) -> Array:
    """A start without effects, whose rates are the changes between rows over the time in each state, times `speed`."""
    likelihood = model.likelihood
    intervals = likelihood.intervals
    slots = model.slots
    graph = slots.graph
    n = graph.n_states
    if weights is None:
        weights = np.ones(intervals.n_units)
    weight = weights[intervals.units]
    # The states come first among the symbols. A row without one is taken to keep the last that was seen.
    is_state = intervals.symbol < n
    seen = intervals.symbol[is_state][np.cumsum(is_state) - 1]
    before = np.roll(seen, 1)
    counts = np.bincount(before * n + seen, weight * ~intervals.is_first, minlength=n * n).reshape(n, n)
    at_risk = np.bincount(before, weight * intervals.length, minlength=n) + model.typical_interval
    # A change that no one move makes is shared among the ways out.
    indirect = (counts * (graph.number < 0)).sum(axis=1) - counts.diagonal()
    moves = counts[graph.origin, graph.destination] + 0.5
    moves += indirect[graph.origin] / graph.leaves.sum(axis=1)[graph.origin]
    log_rates = np.log(speed * moves / at_risk[graph.origin])

    x = np.zeros(slots.size)
    # The working design is orthonormal, so the means of its columns are the coefficients nearest to a constant.
    totals = np.bincount(slots.coefficients.ravel(), np.outer(log_rates, model.column_means).ravel(), slots.size)
    x[slots.coefficients] = totals[slots.coefficients] / np.bincount(slots.coefficients.ravel())[slots.coefficients]
    first = np.bincount(seen, weight * intervals.is_first, minlength=n) + 0.5
    write(x, slots.initial, first / first.sum())
    is_error = model.rules.can_show & ~np.eye(n, dtype=bool)
    write(x, slots.emissions, np.where(is_error, error / np.maximum(is_error.sum(axis=1), 1)[:, None], 1 - error))
    return x


def find_maximum(model: AnyRateModel, weights: Array | None, effort: Effort, start: Array | None) -> Optimum:
    """The maximum nearest to `start`, or else the best from a few crude ones. Rates reach zero exactly."""
    likelihood = model.likelihood
    levels = Levels(model, weights)
    centre = crude_start(model, weights, *_FIRST_START)
    objective = likelihood.working_objective(weights)
    cautious = _Cautious(objective, centre)
    search = Search(cautious, model.layout, effort)

    def climb(x: Array) -> None:
        search.climb(x)
        cautious.release()

    if start is not None:
        climb(levels.revived(start))
    else:
        n_passages = len(likelihood.paths.origin)
        starts = [centre]
        # Without passages the likelihood is concave, and many without errors leave little room for a second peak.
        if model.options["misclassified"] or 0 < n_passages < _FEW_PASSAGES:
            starts += [crude_start(model, weights, *other) for other in _OTHER_STARTS]
        if n_passages > _MANY_PASSAGES:
            starts = [_close_start(model, weights, [_made_possible(objective, levels, x) for x in starts])]
        for x in starts:
            climb(_made_possible(objective, levels, x))
    best = _at_zeros(objective, levels, search.finish())
    # A rate that is nearly zero has no slope in its log, so whether it would rise again needs a look of its own.
    rising = levels.rising(objective, best.x)
    if len(rising):
        climb(levels.revived(best.x, rising))
        best = _at_zeros(objective, levels, search.finish())
    return best


def _made_possible(objective: Objective, levels: Levels, x: Array) -> Array:
    """The start, slowed down until no long stay has a probability too small to hold."""
    for _ in range(10):
        if np.isfinite(objective.value(x)):
            break
        x = x - 2 * levels.directions.sum(axis=0)
    return x


def _close_start(model: AnyRateModel, weights: Array | None, starts: list[Array]) -> Array:
    """A start that is all but the maximum of many passages, found without their exact Hessian."""
    space = model.layout.space
    unit_weights = np.ones(len(model.panel.units)) if weights is None else weights
    centre = starts[0]
    for stride, n_steps in _SAMPLES:
        units = np.arange(0, len(unit_weights), stride)
        scaled = unit_weights[units] * len(unit_weights) / len(units)
        sample = model.likelihood_along(model.timeline.take(units)).working_objective(scaled)
        x = best_of(maximize_on_simplices(_Cautious(sample, x), space, x, n_steps) for x in starts).x
        # A probability that the sample puts at zero may be needed by another unit.
        starts = [np.where(space.bounded, 0.99 * x + 0.01 * centre, x)]
    rough = _Rough(model.likelihood.working_objective(weights), sample.hessian(starts[0]), starts[0])
    return maximize_on_simplices(_Cautious(rough, centre), space, starts[0], _ROUGH_STEPS).x


def _at_zeros(objective: Objective, levels: Levels, optimum: Optimum) -> Optimum:
    """The optimum, with each rate that has all but reached zero put there."""
    floor = optimum.value - tolerance(optimum.value)
    for move in np.flatnonzero(levels.expected_moves(optimum.x) < _HARDLY_ANY).tolist():
        x = levels.at_zero(optimum.x, move)
        value = objective.value(x)
        if optimum.converged and value >= floor:
            optimum = replace(optimum, x=x, value=value)
    return optimum
