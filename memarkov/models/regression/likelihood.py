"""The likelihood of a regression: that of the first state, times that of each block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.transitions import Transitions
from memarkov.likelihood.layout import add_up, read, selection
from memarkov.likelihood.links import Link, Ordinal
from memarkov.models.regression.counts import BlockObjective, EquationCounts, outcome_gradients
from memarkov.models.regression.equations import Block, Equation
from memarkov.models.regression.observations import CovariateRows, Observed
from memarkov.numerics.arrays import Matrix, blocks, dense, divide, safe_log, sum_by, weighted_sum

# From the coordinates, a block, one of its equations and a design (columns, rows), to an array (predictors, rows).
Predictors: TypeAlias = Callable[[Array, Block, Equation, Array], Array]


def plain_predictors(x: Array, block: Block, equation: Equation, design: Array) -> Array:
    """The predictors (..., predictors, rows) when all rows have the same coefficients, for `x` (..., coordinates)."""
    return equation.coefficients(x[..., block.entries]) @ design


@dataclass(frozen=True, eq=False)
class RegressionLikelihood:
    """A unit's log-likelihood is the log-probability of its first state, plus that of each of its usable moves.

    Attributes
    ----------
    blocks : list of Block
    observed : dict
        The observations of each equation, by its origin.
    rows : CovariateRows
        Those of all the transitions, from whatever origin.
    transitions : Transitions
    initial : int array (states,)
        The slots of the first state's probabilities. All are `ONE` if it is taken as given, or if a block models it.
    first : int array (units,)
        Each unit's first state.
    impossible : int array
        The units that make a forbidden move.
    """

    blocks: list[Block]
    observed: dict[int, Observed]
    rows: CovariateRows
    transitions: Transitions
    initial: Array
    first: Array
    impossible: Array

    def counts(self, block: Block, weights: Array | None) -> list[EquationCounts]:
        """The data of each of a block's equations, under the units' `weights`."""
        counted = []
        for equation in block.equations:
            seen = self.observed[equation.origin]
            counts = seen.counts(len(equation.destinations), weights)
            counted.append(EquationCounts(seen.rows.design, counts, equation.mapping))
        return counted

    def first_counts(self, weights: Array | None) -> Array:
        """The weighted number (states,) of units that start in each state."""
        return np.bincount(self.first, weights, minlength=len(self.initial)).astype(float)

    def objective(self, weights: Array | None) -> "RegressionObjective":
        return RegressionObjective(self, weights)

    def value_under(self, x: Array, predictors: Predictors, weights: Array | None) -> float:
        """The total log-likelihood when `predictors` reads the coordinates, as for coefficients that differ by group.

        Parameters
        ----------
        x : array (coordinates,)
        predictors : callable
            With the arguments of `plain_predictors`.
        weights : array (units,) or None
        """
        value = self.objective(weights).first_value(x)
        for block in self.blocks:
            for equation, data in zip(block.equations, self.counts(block, weights), strict=True):
                eta = predictors(x, block, equation, data.design)
                value += float(block.link.values(eta, data.counts))
        return value

    def logpmf(self, x: Array, predictors: Predictors = plain_predictors) -> Array:
        """Each unit's log-likelihood (units,). The arguments are as in `value_under`."""
        logs = safe_log(read(x, self.initial))[self.first]
        for block in self.blocks:
            for equation in block.equations:
                seen = self.observed[equation.origin]
                eta = predictors(x, block, equation, seen.rows.design)
                check_valid(block.link.probabilities(eta), block.link)
                ruled_out = np.full(seen.rows.n_rows, -np.inf)
                by_outcome = np.vstack([block.link.log_probabilities(eta), ruled_out])
                by_observation = by_outcome[seen.outcome, seen.rows.row_of_each()]
                logs += np.bincount(_units_of(seen), by_observation, minlength=len(logs))
        logs[self.impossible] = -np.inf
        return logs

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        """The gradients (units, coordinates) of the units' log-likelihoods, and each unit's row there: its own."""
        by_first_state = dense(selection(self.initial, len(x)) * divide(np.ones(1), x))
        scores = by_first_state[self.first]
        for block in self.blocks:
            for equation in block.equations:
                self._add_scores(scores, x, block, equation)
        return scores, np.arange(len(scores))

    def _add_scores(self, scores: Array, x: Array, block: Block, equation: Equation) -> None:
        """Add those of one equation's observations to their units' rows of `scores`."""
        seen = self.observed[equation.origin]
        all_units = _units_of(seen)
        row_of_each = seen.rows.row_of_each()
        coefficients = equation.coefficients(x[block.entries])
        is_used = equation.mapping.any(axis=0)
        for chunk in blocks(len(all_units), coefficients.size, budget=1 << 19):
            units = all_units[chunk]
            design = seen.rows.design[:, row_of_each[chunk]]
            by_predictor = outcome_gradients(block.link, coefficients @ design, seen.outcome[chunk])
            by_coefficient = (by_predictor.T[:, :, None] * design.T[:, None]).reshape(len(units), -1)
            # A chunk holds a narrow range of units, so only that range is summed into.
            start = units.min()
            stop = units.max() + 1
            by_unit = sum_by(by_coefficient, units - start, stop - start, np.ones(len(units)))
            scores[start:stop, block.entries[is_used]] += by_unit @ equation.mapping[:, is_used]


def _units_of(seen: Observed) -> Array:
    if seen.units is None:
        raise ValueError("This needs per-unit data, and a regression on a Dask frame keeps only transition counts.")
    return seen.units


def check_valid(probabilities: Array, link: Link) -> Array:
    """A link's probabilities, clipped of rounding errors, and refused if any is clearly negative."""
    least = np.nanmin(probabilities, initial=0)
    if least >= -1e-7:
        return np.clip(probabilities, 0, 1)
    if isinstance(link, Ordinal):
        raise ValueError(
            "At these covariate values the cumulative probabilities cross, so a state would have a negative "
            "probability. Stay within the range of the fitted data, put fewer terms in nonproportional=, or use "
            "link='logit'."
        )
    raise ValueError(
        f"At these covariate values the fitted probabilities sum to {1 - least:.4g}, which is outside the valid "
        "region of this link. Stay within the range of the fitted data, or use link='logit'."
    )


@dataclass(frozen=True)
class RegressionObjective:
    """The total log-likelihood under some `weights` of the units, as a function of all the coordinates."""

    likelihood: RegressionLikelihood
    weights: Array | None

    @cached_property
    def _by_block(self) -> dict[Block, BlockObjective]:
        likelihood = self.likelihood
        return {
            block: BlockObjective(likelihood.counts(block, self.weights), block.link) for block in likelihood.blocks
        }

    @cached_property
    def _first_counts(self) -> Array:
        return self.likelihood.first_counts(self.weights)

    def first_value(self, x: Array) -> float:
        """The part that belongs to no block: that of a first state without covariates."""
        return weighted_sum(self._first_counts, safe_log(read(x, self.likelihood.initial)))

    def value(self, x: Array) -> float:
        of_blocks = sum(objective.value(x[block.entries]) for block, objective in self._by_block.items())
        return self.first_value(x) + of_blocks

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        """The value, the gradient (coordinates,) and the Hessian (coordinates, coordinates)."""
        # A first state's term n log(p) has the derivatives n / p and -n / p ** 2.
        value = self.first_value(x)
        gradient = divide(add_up(self.likelihood.initial, self._first_counts, len(x)), x)
        hessian = np.diag(-divide(gradient, x))
        for block, objective in self._by_block.items():
            entries = block.entries
            own = objective.derivatives(x[entries])
            value += own.value
            gradient[entries] = own.gradient
            hessian[np.ix_(entries, entries)] = own.hessian
        return value, gradient, hessian
