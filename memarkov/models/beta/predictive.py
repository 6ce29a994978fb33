"""The one-step predictions of a beta mixture."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_rows
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.models.beta.dirichlet import concentrations
from memarkov.models.beta.likelihood import BetaSlots
from memarkov.population.base import Population
from memarkov.population.predictive import NO_ROW, LikelihoodRatios, Predictive, sums_before


class UrnPredictive(Predictive):
    """A beta mixture. Up to a unit's first gap, each row is an urn to which the unit's own moves are added."""

    def __init__(self, population: Population, slots: BetaSlots, timeline: Timeline) -> None:
        sequences = timeline.panel.sequences
        codes = sequences.codes
        n = population.n_states
        self._slots = slots
        is_move = (sequences.elapsed() > 0) & (codes != GAP)
        follows_gap = sums_before((codes == GAP).astype(np.int64), sequences) > 0
        self._after_gaps = LikelihoodRatios(population, timeline, follows_gap)

        positions = np.flatnonzero(is_move & ~follows_gap)
        positions = positions[np.argsort(codes[positions - 1].astype(np.uint8), kind="stable")]
        origin = codes[positions - 1].astype(np.int64)
        # Each unit's moves from one origin are now a run.
        run = origin * len(sequences) + sequences.owners()[positions]
        bounds = np.append(np.flatnonzero(np.diff(run, prepend=-1)), len(run))
        runs = Sequences(codes[positions], bounds, n)
        counts = sums_before((runs.codes == np.arange(n)[:, None]).astype(np.int32), runs).T
        example, index = distinct_rows([origin, counts], len(origin))
        self._origin = origin[example]
        self._counts = counts[example]
        self.row = np.where(self._after_gaps.row == NO_ROW, NO_ROW, self._after_gaps.row + len(example))
        self.row[positions] = index

    def table(self, x: Array) -> Array:
        alpha = concentrations(*self._slots.rows(x))[self._origin]
        # A move that the fit rules out stays so, even for a unit that has made it.
        urns = alpha + self._counts * (alpha > 0)
        return np.vstack([urns / urns.sum(axis=1, keepdims=True), self._after_gaps.table(x)])
