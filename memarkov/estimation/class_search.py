"""The search for a mixture of chains: EM explores, on a subsample if the data are large, and Newton finishes."""

from collections.abc import Callable

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.em import BatchedEM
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
    objective = search.objective
    if not (
        isinstance(objective, Weighted)
        and isinstance(objective.component, Mixture)
        and isinstance(objective.component.component, Chain)
    ):
        raise TypeError("EM explores a Mixture of a Chain. For another likelihood, call search.climb on some starts.")
    mixture = objective.component

    def build(rows: Array, weights: Array) -> BatchedEM:
        taken = Mixture(mixture.component.take(rows), mixture.slots, mixture.prior.take(rows))
        return BatchedEM(Weighted(taken, weights), search.layout)

    explore_with(search, build, objective.weights, max(_SAMPLE, _SAMPLE_PER_COORDINATE * len(search.layout)), estimate)


def explore_with(
    search: Search,
    build: Callable[[Array, Array], BatchedEM],
    weights: Array,
    sample_size: int,
    estimate: Array | None = None,
    confirms: bool = True,
) -> None:
    """Give a search its starts from any EM.

    Parameters
    ----------
    search : Search
    build : callable
        From some of the patterns and their weights to the EM on those.
    weights : array (patterns,)
    sample_size : int
        The patterns that suffice to tell the basins apart.
    estimate : array, optional
        As in `explore_classes`.
    confirms : bool
        Whether EM ranks the sample's solutions on all the data. Otherwise the objective does.
    """
    # A resample has many patterns of weight zero.
    rows = np.flatnonzero(weights)
    weights = weights[rows]
    kept, sample_weights = _subsample(weights, sample_size, search.effort.rng)
    explorer = Explorer(build(rows[kept], sample_weights), search.effort.rng)
    if estimate is None:
        explorer.explore(search.effort.n_starts)
    else:
        explorer.explore_again(estimate)
    points, values = explorer.elite()
    if not confirms:
        values = np.array([search.objective.value(point) for point in points])
        order = np.argsort(-values)
        points, values = points[order], values[order]
    elif len(kept) < len(rows):
        points, values = _confirm(build(rows, weights), points, values)
    n_finished = explorer.em.most_climbs
    _finish(search, points[:n_finished], values[:n_finished])
    search.report = {"starts": explorer.starts, "moves": explorer.moves, "best_found": explorer.hits()}


def _subsample(weights: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Some patterns, kept with probability in proportion to their weight, and weights for them that make up for it."""
    if len(weights) < 1.5 * size:
        return np.arange(len(weights)), weights
    chance = weights / weights.sum() * size
    # Heavy patterns are kept for certain, and leave the rest of their chance to the others.
    for _ in range(3):
        chance = np.minimum(chance * size / chance.clip(max=1).sum(), 1)
    kept = np.flatnonzero(rng.random(len(weights)) < chance)
    reweighted = weights[kept] / chance[kept]
    # EM's smoothing is in moves, so the lightest pattern of the sample must count as one unit.
    return kept, reweighted / reweighted.min()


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
