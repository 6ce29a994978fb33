"""The units of an additive model."""

import numpy as np

from memarkov.aliases import Array
from memarkov.base.model import Predicts
from memarkov.exchangeable.cells import binary_cells
from memarkov.likelihood.layout import read
from memarkov.models.additive.base import AdditiveModel
from memarkov.models.additive.ratios import MEANS
from memarkov.numerics.arrays import divide
from memarkov.population.law import LawPopulation


class AdditivePopulation(LawPopulation):
    """The plain chain's law, times each cell's ratio."""

    model: AdditiveModel[Predicts]

    def initial(self) -> Array:
        if self.model.conditional:
            return self.model.panel.first_shares
        return read(self.x, self.model.initial_slots)

    def _first_state_slots(self) -> Array:
        return self.model.initial_slots

    def matrix(self, steps: int) -> Array:
        """For one step, each row is averaged over the parts that have an estimate of it, by their shares of units."""
        if steps > 1:
            return super().matrix(steps)
        initial = self.initial()
        total = np.zeros((self.n_states, self.n_states))
        total_weight = np.zeros((self.n_states, 1))
        for part in self.model.parts:
            weight = np.full((self.n_states, 1), initial[part.starts].sum())
            if self.undetermined is not None:
                weight[part.rows_in(self.undetermined)] = 0
            total += weight * read(self.x, part.matrix)
            total_weight += weight
        return self.model.structure.masked(divide(total, total_weight, np.nan))

    def cell_law(self) -> tuple[Array, Array]:
        cells = binary_cells(self.model.length)
        by_sequence = np.zeros(len(cells))
        for part in self.model.parts:
            moments = part.read(self.x)
            rows, ratios = part.full_cells(moments[MEANS])
            # Rounding can leave a cell that binds just below zero.
            values = np.maximum(ratios.values(moments, part.orders), 0)
            by_sequence[rows] = np.exp(ratios.chain_logs(moments)) * values
        return cells.table, by_sequence * cells.whittle

    def central_moments(self, k: Array, r: Array) -> Array:
        """The fitted Cov, zero for a term that is not in the model, and NaN past the order that its length defines."""
        table = np.full((len(k), self.n_states), np.nan)
        is_defined = k + r < self.model.length
        for part in self.model.parts:
            is_term = (k[:, None] == part.orders.k) & (r[:, None] == part.orders.r)
            covs = is_term @ read(self.x, part.covs)
            table[:, part.starts] = np.where(is_defined, covs, np.nan)[:, None]
        return table
