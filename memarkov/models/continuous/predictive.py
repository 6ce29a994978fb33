"""What a backtest needs: the distribution of each visit's state, given all the unit's earlier ones."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_rows
from memarkov.data.timeline import Timeline
from memarkov.likelihood.intervals import UNKNOWN
from memarkov.likelihood.layout import read
from memarkov.models.continuous.base import AnyRateModel
from memarkov.numerics.arrays import divide, last_marked
from memarkov.numerics.exponential import exponentials
from memarkov.population.predictive import NO_ROW, Predictive


class VisitPredictive(Predictive):
    """Each position has a row of its own."""

    def __init__(self, model: AnyRateModel, timeline: Timeline) -> None:
        panel = timeline.panel
        if model.exact_entry is not None or panel.has_exact_times:
            raise ValueError(
                "A backtest compares the states at visits with their probabilities, and the exact time of a move is no "
                "visit. To check this fit, use plot_state_shares or cross_validate."
            )
        self._model = model
        self._sequences = panel.sequences
        self._fits = timeline.sets[timeline.symbols]
        covariates, design = model.covariate_rows(timeline)
        lengths = np.diff(panel.visit_times, append=0)
        lengths[self._sequences.bounds[1:] - 1] = 0
        example, self._interval = distinct_rows([covariates, lengths], len(lengths))
        self._design = design[:, covariates[example]]
        self._lengths = lengths[example]
        # An interval without covariates hides what follows, up to the next state that is known.
        is_known = (self._fits @ model.rules.can_show.T).sum(axis=1) == 1
        is_known[self._sequences.starts] = True
        is_hidden = np.roll(last_marked(covariates == UNKNOWN) >= last_marked(is_known), 1)
        is_hidden[self._sequences.starts] = True
        self.row = np.where(is_hidden, NO_ROW, np.arange(len(lengths)))

    def table(self, x: Array) -> Array:
        slots = self._model.slots
        sequences = self._sequences
        matrices = np.moveaxis(exponentials(slots.graph, slots.rates(x, self._design) * self._lengths), -1, 0)
        emissions = read(x, slots.emissions)
        evidence = self._fits @ emissions.T
        table = np.zeros(evidence.shape)
        now = sequences.starts
        chances = self._fits[now] if self._model.conditional else read(x, slots.initial) * evidence[now]
        remaining = sequences.lengths
        for step in range(1, remaining.max()):
            goes_on = remaining > step
            # After a state that the fit rules out, the unit starts afresh from what was seen.
            chances = np.where(chances.any(axis=1, keepdims=True), chances, evidence[now])[goes_on]
            now = now[goes_on]
            remaining = remaining[goes_on]
            chances = divide(chances, chances.sum(axis=1, keepdims=True))
            chances = np.einsum("ua,uab->ub", chances, matrices[self._interval[now]])
            now = now + 1
            table[now] = chances @ emissions
            chances *= evidence[now]
        return table
