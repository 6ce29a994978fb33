"""From coordinates to linear predictors. A fit and a posterior differ in this, and share the rest of a regression."""

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.layout import Layout
from memarkov.models.regression.equations import Block, Equation
from memarkov.models.regression.likelihood import plain_predictors


class Coefficients:
    """One set of coefficients for all covariate rows, every one of them determined, as under a prior.

    Attributes
    ----------
    layout : Layout
        That of the coordinates that it reads.
    by_group : bool
        Whether each distinct covariate row has coefficients of its own.
    by_unit : bool
        Whether each unit has, as in a simulation that has drawn its class or its effects.
    """

    by_group = False
    by_unit = False

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def of_units(self, units: Array) -> "Coefficients":
        """Those for a design that has a row for each of these units."""
        return self

    def predictors(self, x: Array, block: Block, equation: Equation, design: Array) -> Array:
        """(..., predictors, rows), for one `x` or a stack, and a design (columns, rows)."""
        return plain_predictors(x, block, equation, design)

    def undetermined(self, block: Block, equation: Equation, design: Array) -> Array:
        """The mask of the rows whose prediction rests on a coefficient that is not determined."""
        return np.zeros(design.shape[1], dtype=bool)


class FittedCoefficients(Coefficients):
    """Coefficients that only the data determine.

    Parameters
    ----------
    layout : Layout
    null : array (coordinates, directions)
        The directions that move no predictor in the data.
    """

    def __init__(self, layout: Layout, null: Array) -> None:
        super().__init__(layout)
        self._null = null

    def undetermined(self, block: Block, equation: Equation, design: Array) -> Array:
        null = self._null[block.entries]
        if not null.any():
            return super().undetermined(block, equation, design)
        along = equation.coefficients(null.T)
        # In the fitted rows the terms cancel, up to rounding on the scale of their sizes.
        return np.asarray((np.abs(along @ design) > 1e-5 * (np.abs(along) @ np.abs(design))).any(axis=(0, 1)))
