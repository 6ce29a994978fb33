"""The probabilities of a regression's moves at one value of its coordinates, or at a stack of values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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
        """The matrices (histories, states, ...) at a design (columns, histories or 1, ...), after any stack's axes."""
        n = len(self.model.structure.states)
        n_histories = n**self.model.order
        flat = design.reshape(*design.shape[:2], -1)
        matrices = np.empty((*self.x.shape[:-1], n_histories, n, flat.shape[2]))
        for history in range(n_histories):
            self._write(matrices[..., history, :, :], history % n, flat[:, history % flat.shape[1]])
        return matrices.reshape(*matrices.shape[:-1], *design.shape[2:])

    def after_opening(self, shares: Array, length: int) -> Array:
        """From the shares (..., runs, members) of each possible run of a unit's first states, to those of one more."""
        n = len(self.model.structure.states)
        intercept = np.ones((1, shares.shape[-1]))
        origins = opening_origin(np.arange(n**length), length, n)
        rows = np.stack([self.at(origin, intercept) for origin in origins.tolist()], axis=-3)
        shares = shares[..., None, :]
        flows = np.where(shares > 0, shares * rows, 0)
        return flows.reshape(*flows.shape[:-3], -1, flows.shape[-1])

    def at_each(self, origins: Array, units: Array, design_of: Callable[[Array], Array]) -> Array:
        """The rows (entries, states) of some `units` (entries,), each from its own origin.

        `design_of` gives the design of some entries that share an origin which has an equation.
        """
        rows = np.empty((len(units), len(self.model.structure.states)))
        for origin in np.unique(origins).tolist():
            own = np.flatnonzero(origins == origin)
            design = design_of(own) if origin in self.model.equations else np.zeros((1, len(own)))
            rows[own] = replace(self, coefficients=self.coefficients.of_units(units[own])).at(origin, design).T
        return rows

    def predictors(self, x: Array, block: Block, equation: Equation, design: Array) -> Array:
        """`Coefficients.predictors`, with NaN for the rows that the fit does not determine."""
        is_lost = self.coefficients.undetermined(block, equation, design)
        return np.where(is_lost, np.nan, self.coefficients.predictors(x, block, equation, design))
