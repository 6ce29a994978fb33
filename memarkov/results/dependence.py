"""State dependence: how much being in a state, as such, raises the chance of being there at the next step."""

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.numerics.arrays import divide
from memarkov.population.base import Population
from memarkov.population.remarks import Remark
from memarkov.report.noted import noted
from memarkov.results.asking import Asking, ModelT


class Dependence(Asking[ModelT]):
    """The method `state_dependence`."""

    def _origin_shares(self) -> Array:
        """The share (states,) of the observed moves that start from each state."""
        model = self.model
        if model.recalled is None:
            totals = model.panel.counts.all_moves.sum(axis=1)
            return np.asarray(totals / totals.sum())
        if "origin shares" not in model.recalled.arrays:
            raise ValueError(
                "This weighs the origins by how often they were observed, and a matrix alone does not say. Fit a "
                "MarkovChain to the counts, or take the contrasts that you want from transition_matrix()."
            )
        return model.recalled.arrays["origin shares"]

    def state_dependence(self, at: Scenario = None) -> pd.Series:
        """For each state j, P(j to j) less P(k to j), where k is another origin, drawn as often as it was observed.

        The same units are placed in every origin, each with its own covariates and whatever else the model lets
        differ between them. So this is the effect of the state itself, as far as the model has all those differences.
        A model that cannot tell the two apart refuses. An absorbing state is no origin, and its own value is NaN.
        For intervals, use `derive(lambda r: r.state_dependence())`.

        Parameters
        ----------
        at : dict, optional
            Covariate values. The others are averaged over all the moves that were fitted.
        """
        structure = self.model.structure
        is_origin = structure.known & ~structure.absorbing

        def question(population: Population) -> Array:
            rows = population.placed_rows()
            if is_origin.sum() < 2:
                population.remarks.append(
                    Remark("Only one state is ever left, so there is no other origin to compare.")
                )
            # The weight of each origin (columns) for each state (rows).
            weights = (1 - np.eye(len(rows))) * is_origin
            if is_origin.sum() > 2:
                weights *= self._origin_shares()
            from_others = (weights * np.where(weights > 0, rows.T, 0)).sum(axis=1)
            return np.where(is_origin, rows.diagonal() - divide(from_others, weights.sum(axis=1), np.nan), np.nan)

        values, notes = self._answer(at, None, question)
        return noted(pd.Series(values, self.model.panel.state_index("state"), name="state dependence"), notes)
