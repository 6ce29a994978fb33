"""The search for a mixture of chains: EM explores, on a subsample if the data are large, and Newton finishes."""

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.em import BatchedEM, ClassObjective
from memarkov.estimation.explorer import Explorer
from memarkov.estimation.search import Search
from memarkov.likelihood.chain import Chain
from memarkov.likelihood.mixture import Mixture
from memarkov.likelihood.rows import Weighted

# Enough patterns to tell the basins apart: this many, or this many for each coordinate if that is more.
_SAMPLE = 2_500
_SAMPLE_PER_COORDINATE = 12


def explore_classes(search: Search, estimate: Array | None = None) -> None:
    """Give a search its starts, if its objective is a mixture of chains of any order.

    Parameters
    ----------
    search : Search
    estimate : array, optional
        The estimate on the data of which these are a resample. The search is then shorter.
    """
    objective = _with_weight(search)
    sample = _subsample(objective, len(search.layout), search.effort.rng)
    explorer = Explorer(BatchedEM(sample, search.layout), search.effort.rng)
    if estimate is None:
        explorer.explore(search.effort.n_starts)
    else:
        explorer.explore_again(estimate)
    points, values = explorer.elite()
    if sample is not objective:
        points, values = _confirm(BatchedEM(objective, search.layout), points, values)
    _finish(search, points, values)
    search.report = {"starts": explorer.starts, "moves": explorer.moves, "best_found": explorer.hits()}


def _with_weight(search: Search) -> ClassObjective:
    """The search's objective without the patterns of weight zero, of which a resample has many."""
    objective = search.objective
    if not (
        isinstance(objective, Weighted)
        and isinstance(objective.component, Mixture)
        and isinstance(objective.component.component, Chain)
    ):
        raise TypeError("EM explores a Mixture of a Chain. For another likelihood, call search.climb on some starts.")
    if objective.weights.all():
        return objective
    kept = np.flatnonzero(objective.weights)
    return _take(objective.component, kept, objective.weights[kept])


def _take(mixture: Mixture[Chain], rows: Array, weights: Array) -> ClassObjective:
    return Weighted(Mixture(mixture.component.take(rows), mixture.slots, mixture.prior.take(rows)), weights)


def _subsample(objective: ClassObjective, n_coordinates: int, rng: np.random.Generator) -> ClassObjective:
    """Some patterns, kept with probability in proportion to their weight, and reweighted to match."""
    size = max(_SAMPLE, _SAMPLE_PER_COORDINATE * n_coordinates)
    weights = objective.weights
    if len(weights) < 1.5 * size:
        return objective
    chance = weights / weights.sum() * size
    # Heavy patterns are kept for certain, and leave the rest of their chance to the others.
    for _ in range(3):
        chance = np.minimum(chance * size / chance.clip(max=1).sum(), 1)
    kept = np.flatnonzero(rng.random(len(weights)) < chance)
    reweighted = weights[kept] / chance[kept]
    # EM's smoothing is in moves, so the lightest pattern of the sample must count as one unit.
    return _take(objective.component, kept, reweighted / reweighted.min())


def _confirm(em: BatchedEM, points: Array, values: Array) -> tuple[Array, Array]:
    """Rank on all the data the solutions that the subsample could not tell apart."""
    points = points[values > values[0] - len(em.layout)]
    points, values = em.accelerate(points, 2 if len(points) == 1 else 6)
    order = np.argsort(-values)
    return points[order], values[order]


def _finish(search: Search, points: Array, values: Array) -> None:
    """Climb from the leader, and from those so close behind that EM may have ranked them wrongly."""
    leader_value = search.objective.value(points[0])
    _polish(search, points[0])
    unfinished = search.best.value - leader_value
    within_reach = values[0] - min(3 * unfinished + 0.05, 2.0)
    for point, value in zip(points[1:], values[1:], strict=True):
        if value > within_reach or not search.best.converged:
            _polish(search, point)


def _polish(search: Search, point: Array) -> None:
    """Climb from an EM solution, whose vanishing probabilities are first put on the boundary if that costs little."""
    space = search.layout.space
    trimmed = space.normalise(np.where(space.bounded & (point < 1e-5), 0, point))
    least = search.objective.value(point) - 0.01
    search.climb(trimmed if search.objective.value(trimmed) > least else point)
