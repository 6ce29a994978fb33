"""The maximum for one chain: the observed proportions, or with gaps a short search around them."""

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.search import Effort, Search
from memarkov.likelihood.chain import ChainLikelihood
from memarkov.likelihood.layout import Layout, add_up
from memarkov.numerics.arrays import divide
from memarkov.numerics.newton import Optimum

# Only gaps make the likelihood multimodal, and only where a row has few moves that were seen directly.
_FEW_MOVES = 30
_EXTRA_STARTS = 5
# With more coordinates than this, the extra starts would cost many times the fit.
_FEW_COORDINATES = 200


def seen_counts(likelihood: ChainLikelihood, layout: Layout, totals: Array) -> Array:
    """How often each coordinate was seen to be used, from the totals of the events."""
    return add_up(likelihood.slots, totals[: likelihood.events.width], len(layout))


def smoothed_proportions(layout: Layout, counts: Array) -> Array:
    """The proportions of some counts, kept off zero so that every path through a gap is possible."""
    return layout.space.normalise(counts + 0.1)


def _stays(likelihood: ChainLikelihood, layout: Layout) -> Array:
    """1 at each probability of staying. A matrix has several roots, and the natural one mostly stays put."""
    n = likelihood.events.sequences.n_states
    n_histories = likelihood.events.width // (n + 1)
    is_stay = np.arange(n_histories)[:, None] % n == np.arange(n)
    return add_up(likelihood.slots, np.append(np.zeros(n_histories), is_stay), len(layout))


def best_chain(
    likelihood: ChainLikelihood, layout: Layout, weights: Array | None, effort: Effort, start: Array | None = None
) -> Optimum:
    """The maximum under some unit weights. A `start` matters only if there are gaps."""
    totals = likelihood.totals(weights)
    counts = seen_counts(likelihood, layout, totals)
    objective = likelihood.objective_of(totals)
    n_unseen = np.abs(totals[likelihood.events.width :]).sum()
    if not n_unseen:
        # A row without counts has no proportions, and any will do.
        filled = np.where(layout.space.sums(counts) == 0, 1.0, counts)
        x = divide(filled, layout.space.sums(filled))
        return Optimum(x, objective.value(x))

    search = Search(objective, layout, effort)
    if start is not None:
        search.climb(start)
        return search.finish()
    search.climb(smoothed_proportions(layout, counts))
    is_thin = (layout.space.sums(counts) < _FEW_MOVES).any() or n_unseen > counts.sum() / 4
    if is_thin:
        search.climb(
            smoothed_proportions(layout, counts + _stays(likelihood, layout) * (layout.space.sums(counts) + 1))
        )
    if is_thin and len(counts) < _FEW_COORDINATES:
        for _ in range(_EXTRA_STARTS):
            search.climb(smoothed_proportions(layout, counts + effort.rng.exponential(3, len(counts))))
    return search.finish()
