"""The likelihood of a panel under a regression with unit effects."""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.component import Component, Placed, Transformed
from memarkov.likelihood.rows import RowLikelihood
from memarkov.models.latent.terms import Opened
from memarkov.models.mixed.integral import Centres, FixedNodes, Integral
from memarkov.numerics.quadrature import gauss_hermite

# By the number of factors: the nodes along each axis that stand for the law of a unit's effects, given its moves.
_POSTERIOR_ORDER = {1: 27, 2: 13, 3: 8}


class DistinctUnits(NamedTuple):
    """The `first` states and `baselines` (distinct units,), and each unit's place among those, `place` (units,)."""

    first: Array
    baselines: Array
    place: Array


class MixedLikelihood(RowLikelihood[Component]):
    """The probability of the first state, times the integral over the unit's effects.

    Parameters
    ----------
    integral : Integral
        That of the distinct units, as a function of `to_variables @ x`.
    to_variables : array (variables, coordinates)
    initial : slots (states,)
    units : DistinctUnits
    """

    def __init__(self, integral: Integral, to_variables: Array, initial: Array, units: DistinctUnits) -> None:
        opened = Opened(Transformed(integral, to_variables), units.first, len(initial))
        super().__init__(Placed(opened, np.append(initial, np.arange(to_variables.shape[1]))), units.place)
        self.integral = integral
        self.baselines = units.baselines
        self._to_variables = to_variables

    def posterior(self, x: Array) -> tuple[Centres, Array, Array]:
        """The law of each distinct unit's factors, given its moves.

        Returns
        -------
        centres : Centres
        standard : array (factors, nodes)
            The nodes are `centres.nodes(standard)`.
        shares : array (nodes, distinct units)
            They are zero for a unit that the model rules out.
        """
        theta = self._to_variables @ x
        integral = self.integral
        centres = integral.centres(theta)
        order = _POSTERIOR_ORDER[integral.n_factors]
        standard, _ = gauss_hermite(order, integral.n_factors)
        shares = np.empty((standard.shape[1], len(self.baselines)))
        for units, own in FixedNodes(integral.moves, centres, np.full(len(self.baselines), order)).posteriors(theta):
            shares[:, units] = np.nan_to_num(own).T
        return centres, standard, shares
