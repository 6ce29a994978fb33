"""The probabilities of a regression's moves at one value of its coordinates, or at a stack of values."""

from dataclasses import dataclass

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.transitions import opening_origin
from memarkov.likelihood.links import Logit
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.coefficients import Coefficients
from memarkov.models.regression.equations import Block, Equation
from memarkov.models.regression.likelihood import check_valid


@dataclass(frozen=True, eq=False)
class Rows:
    """From designs to rows of the transition matrix. Whatever the fit does not determine is NaN."""

    model: AnyRegression
    x: Array
    coefficients: Coefficients

    def at(self, origin: int, design: Array) -> Array:
        """The row (..., destinations, rows) of one origin, at a design (columns, rows)."""
        table = np.empty((*self.x.shape[:-1], len(self.model.structure.states), design.shape[1]))
        self._write(table, origin, design)
        return table

    def _write(self, table: Array, origin: int, design: Array) -> None:
        structure = self.model.structure
        if origin not in self.model.equations:
            # The last digit of an opening origin is its last state.
            state = abs(origin) % len(structure.states)
            has_no_choice = structure.allowed[state].sum() == 1
            table[...] = structure.allowed[state, :, None] if has_no_choice else np.nan
            return
        block, equation = self.model.equations[origin]
        is_lost = np.isnan(design[0]) | self.coefficients.undetermined(block, equation, design)
        has_lost = is_lost.any()
        if has_lost:
            design = np.where(is_lost, 0, design)
        probabilities = equation.link.probabilities(self.coefficients.predictors(self.x, block, equation, design))
        if has_lost:
            probabilities[..., is_lost] = np.nan
        # A logit's are valid whatever its predictors are, and the check costs as much as they do.
        if not isinstance(equation.link, Logit):
            probabilities = check_valid(probabilities, equation.link)
        if len(equation.destinations) < table.shape[-2]:
            table[...] = 0
        table[..., equation.destinations, :] = probabilities
        if has_lost:
            table[..., is_lost] = np.nan

    def matrices(self, design: Array) -> Array:
        """The matrices (histories, states, ...) at a design (columns, histories or 1, ...)."""
        n = len(self.model.structure.states)
        n_histories = n**self.model.order
        flat = design.reshape(*design.shape[:2], -1)
        matrices = np.empty((n_histories, n, flat.shape[2]))
        for history in range(n_histories):
            self._write(matrices[history], history % n, flat[:, history % flat.shape[1]])
        return matrices.reshape(n_histories, n, *design.shape[2:])

    def openings(self, length: int) -> Array:
        """The distribution (openings, states) of the state that follows each possible run of a unit's first states."""
        n = len(self.model.structure.states)
        origins = opening_origin(np.arange(n**length), length, n)
        return np.array([self.at(origin, np.ones((1, 1)))[:, 0] for origin in origins.tolist()])

    def predictors(self, x: Array, block: Block, equation: Equation, design: Array) -> Array:
        """`Coefficients.predictors`, with NaN for the rows that the fit does not determine."""
        is_lost = self.coefficients.undetermined(block, equation, design)
        return np.where(is_lost, np.nan, self.coefficients.predictors(x, block, equation, design))
