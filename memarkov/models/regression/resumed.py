"""The likelihood of new data that hold only the later rows of fitted units, where the formula counts steps."""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.transitions import MISSING_COVARIATE
from memarkov.data.earlier_states import Joined, with_earlier_states
from memarkov.data.panel import Panel
from memarkov.models.regression.base import AnyRegression, warn_of_lost
from memarkov.models.regression.likelihood import Predictors, RegressionLikelihood


class ResumedLikelihood:
    """A unit's first row opens it as usual. Its moves are those of its whole history, given the ones before that row.

    Attributes
    ----------
    transitions : Transitions
        Those of the whole histories.
    """

    def __init__(self, model: AnyRegression, panel: Panel, joined: Joined) -> None:
        longer = replace(joined.panel, frequencies=None)
        everyone = np.arange(len(panel.units))

        def up_to(whole: Panel, lengths: Array) -> RegressionLikelihood:
            timeline = model.timeline_of(whole.take(everyone, lengths), follow_up=False)
            return model.likelihood_of(timeline, model.rules, opening=panel)

        self._whole = model.likelihood_of(model.timeline_of(longer), model.rules, opening=panel)
        self._earlier = up_to(longer, joined.n_earlier + 1)
        self._first = up_to(replace(panel, frequencies=None), np.ones_like(everyone))
        self.transitions = self._whole.transitions
        lost_earlier = self._earlier.transitions.left_out.get(MISSING_COVARIATE, 0)
        warn_of_lost(self.transitions.left_out.get(MISSING_COVARIATE, 0) - lost_earlier)

    def logpmf(self, x: Array, predictors: Predictors) -> Array:
        """Each unit's log-probability (units,)."""
        first = self._first.logpmf(x, predictors)
        moves = self._whole.logpmf(x, predictors) - self._earlier.logpmf(x, predictors)
        return np.where(np.isfinite(first), first + moves, first)


def likelihood_to_score(model: AnyRegression, panel: Panel) -> RegressionLikelihood | ResumedLikelihood:
    """What gives the log-probability of each of a panel's units."""
    if panel is model.panel:
        # The model's own likelihood has left out the units of frequency zero.
        return model.likelihood if panel.copies.all() else model.likelihood_on(panel)
    joined = with_earlier_states(model.panel, panel, model.structure.absorbing, model.covariate_names)
    joined.warn_if_cut()
    if joined.n_earlier.any():
        return ResumedLikelihood(model, panel, joined)
    return model.likelihood_on(panel)
