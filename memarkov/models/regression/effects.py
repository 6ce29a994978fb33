"""Average marginal effects as a function of the parameters. The designs are built once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, Scenario
from memarkov.data.design.rows import distinct_columns, select_rows
from memarkov.data.design.variables import Columns
from memarkov.data.frames import product_index
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.effect_variables import DesignColumns, EffectVariable, EffectVariables
from memarkov.models.regression.likelihood import check_valid
from memarkov.models.regression.population import RegressionPopulation
from memarkov.numerics.arrays import blocks
from memarkov.report.alerts import warn
from memarkov.report.text import listing

# The delta method often moves only other origins' parameters, so each origin keeps this many of its latest tables.
_REMEMBERED = 4


class MarginalEffects:
    """The table of average marginal effects, at any coordinates that it is called with.

    Parameters
    ----------
    population : RegressionPopulation
        That of the estimate, under the scenario.
    by_origin : bool
        Whether to average over each origin's moves, or over all moves.

    Attributes
    ----------
    index : MultiIndex
        The labels of the effects.
    """

    def __init__(self, population: RegressionPopulation, by_origin: bool) -> None:
        model = population.model
        covariates = model.designs.covariates
        cases = model.likelihood.cases
        origins = [origin for origin in model.equations if origin >= 0]
        if not covariates or not origins:
            raise ValueError("The formula has no covariates, so there are no marginal effects.")
        variables = EffectVariables(model.design, cases.columns, covariates, population.coefficients.by_group)

        self._by_origin = by_origin
        self._origins = []
        for origin in origins:
            columns, row_weights, _, _ = distinct_moves(model, population.at, origin)
            effects = _OriginEffects(population, origin, variables, columns, row_weights)
            if population.at and effects.has_slopes:
                # This refuses a scenario outside the valid region, which a slope alone would not notice.
                population.rows.at(origin, effects.design)
            self._origins.append(effects)

        labels = [label for variable in variables.variables for label in variable.labels]
        self.index = effect_index(labels, origins, model.panel.states, by_origin)
        warn_of_undefined([name for effects in self._origins for name in effects.undefined])

    def __call__(self, x: Array) -> Array:
        # Effects by origins by destinations.
        sums = np.stack([effects.sums(x) for effects in self._origins], axis=1)
        n_moves = np.array([effects.weights.sum() for effects in self._origins])
        if not self._by_origin:
            sums = sums.sum(axis=1, keepdims=True)
            n_moves = n_moves.sum(keepdims=True)
        return np.ravel(sums / n_moves[:, None])


def effect_index(labels: list[str], origins: list[int], states: list[Label], by_origin: bool) -> pd.Index:
    """The labels of a table of effects."""
    if by_origin:
        return product_index([labels, [states[origin] for origin in origins], states], ["covariate", "from", "to"])
    return product_index([labels, states], ["covariate", "to"])


def warn_of_undefined(names: list[str]) -> None:
    """Say which effects have no value, if any. The names may repeat."""
    if names:
        warn(
            f"The marginal effect of {listing(dict.fromkeys(names))} is NaN: at some of the rows the formula has no "
            "finite slope or value for it, as with np.sqrt(x) at 0. Give at= a value where it has, or compare two "
            "values with effect_curve()."
        )


def distinct_moves(model: AnyRegression, at: Scenario, origin: int) -> tuple[Columns, Array, Array, Array]:
    """The distinct covariate rows of one origin's moves under a scenario.

    Returns
    -------
    columns : dict of Series (rows,)
    weights : array (rows,)
    moves, rows : int arrays (moves,)
        The cases that have any weight, and each one's row.
    """
    cases = model.likelihood.cases
    weights = np.ones(len(cases)) if model.exposure is None else model.exposure
    moves = np.flatnonzero((cases.origin == origin) & (weights > 0))
    columns = model.designs.under(at or {}, select_rows(cases.columns, moves), len(moves))
    example, index = distinct_columns(columns, len(moves))
    return select_rows(columns, example), np.bincount(index, weights[moves]).astype(float), moves, index


@dataclass(frozen=True)
class _Slopes:
    """The pieces of the design's derivatives. Piece i is `scales[i] * shapes[shape_of[i]]`.

    Attributes
    ----------
    effects : int array (pieces,)
        Each piece's row in the table of effects.
    positions : int array (pieces,)
        Its column of the design.
    scales : array (pieces,)
    shape_of : int array (pieces,)
    shapes : array (shapes, rows)
        Multiplied by the rows' weights. The first is constant but for those, and serves every linear term.
    """

    effects: Array
    positions: Array
    scales: Array
    shape_of: Array
    shapes: Array

    @classmethod
    def of(cls, derivatives: dict[int, DesignColumns], weights: Array) -> "_Slopes":
        """From the derivative behind each row of the table."""
        effects = np.concatenate([np.full(len(own.positions), effect) for effect, own in derivatives.items()])
        positions = np.concatenate([own.positions for own in derivatives.values()])
        pieces = np.vstack([own.values for own in derivatives.values()])
        varies = np.ptp(pieces, axis=1) > 0
        scales = np.where(varies, 1.0, pieces[:, 0])
        shape_of = np.where(varies, np.cumsum(varies), 0)
        shapes = np.vstack([weights, pieces[varies] * weights])
        return cls(effects, positions, scales, shape_of, shapes)


@dataclass(frozen=True)
class _Levels:
    """The design at each level of one variable.

    Attributes
    ----------
    effects : slice
        The variable's rows in the table of effects, one for each level but the first.
    positions : int array
        The columns of the design that it enters.
    nonzero : list of DesignColumns
        At each level, those of them that are not zero.
    """

    effects: slice
    positions: Array
    nonzero: list[DesignColumns]


class _OriginEffects:
    """The effects on the moves from one origin, summed over its distinct rows of covariates.

    With predictors eta = B z, the slope of the probabilities is (dp / d eta) B (dz / dx), of which only
    the first two parts depend on the parameters.

    Attributes
    ----------
    design : array (columns, rows)
    weights : array (rows,)
    undefined : list of str
        The variables for which the formula has no slope or value at some row.
    """

    def __init__(
        self,
        population: RegressionPopulation,
        origin: int,
        variables: EffectVariables,
        columns: Columns,
        weights: Array,
    ) -> None:
        model = population.model
        values = model.design.evaluate(columns)
        self.design = model.design.matrix(values, len(weights))
        self.weights = weights
        self.undefined: list[str] = []
        self._n_states = len(model.panel.states)
        self._coefficients = population.coefficients
        self._block, self._equation = model.equations[origin]
        self._variables = variables
        self._has_undetermined_coefficients = self._is_undetermined(np.eye(len(self.design)))
        self._remembered: dict[bytes, Array] = {}

        n_effects = sum(len(variable.labels) for variable in variables.variables)
        # The effects that are undefined, or that rest on a coefficient which the data do not determine.
        self._is_unknown = np.zeros(n_effects, dtype=bool)
        self._levels: list[_Levels] = []
        derivatives: dict[int, DesignColumns] = {}
        columns = variables.with_steps(columns)
        start = 0
        for variable in variables.variables:
            stop = start + len(variable.labels)
            if variable.levels is not None:
                self._add_levels(variable, slice(start, stop), columns, values)
            else:
                derivative = variables.derivative(variable, columns, values)
                if np.isnan(derivative.values).any():
                    self._give_up(variable, slice(start, stop))
                else:
                    derivatives[start] = derivative
                    self._is_unknown[start] = self._slope_is_undetermined(derivative)
            start = stop
        self._slopes = _Slopes.of(derivatives, weights) if derivatives else None

    @property
    def has_slopes(self) -> bool:
        return self._slopes is not None

    def _give_up(self, variable: EffectVariable, effects: slice) -> None:
        self.undefined.append(variable.name)
        self._is_unknown[effects] = True

    def _add_levels(self, variable: EffectVariable, effects: slice, columns: Columns, values: list[Array]) -> None:
        n_levels = len(variable.labels) + 1
        nonzero = []
        is_undetermined = np.zeros(n_levels, dtype=bool)
        for level in range(n_levels):
            try:
                entered = self._variables.at_level(variable, level, columns, values)
            except ValueError:
                self._give_up(variable, effects)
                return
            is_used = entered.values.any(axis=1)
            used = DesignColumns(entered.positions[is_used], entered.values[is_used])
            nonzero.append(used)
            if self._has_undetermined_coefficients:
                is_undetermined[level] = self._is_undetermined(self._design_with(entered.positions, used))
        # Each effect compares a level with the first, so it needs both.
        self._is_unknown[effects] = is_undetermined[1:] | is_undetermined[0]
        self._levels.append(_Levels(effects, entered.positions, nonzero))

    def _design_with(self, cleared: Array, replacement: DesignColumns) -> Array:
        """The design with the columns at `cleared` set to zero, and then some of them replaced."""
        design = self.design.copy()
        design[cleared] = 0
        design[replacement.positions] = replacement.values
        return design

    def _is_undetermined(self, design: Array) -> bool:
        return bool(self._coefficients.undetermined(self._block, self._equation, design).any())

    def _slope_is_undetermined(self, pieces: DesignColumns) -> bool:
        if not self._has_undetermined_coefficients:
            return False
        derivative = np.zeros_like(self.design)
        np.add.at(derivative, pieces.positions, pieces.values)
        return self._is_undetermined(derivative) or self._is_undetermined(self.design)

    def sums(self, x: Array) -> Array:
        """The weighted sums over the rows, as an array (effects, states)."""
        relevant = x if self._coefficients.by_group else x[self._block.entries]
        key = relevant.tobytes()
        # Taking a table out and putting it back keeps the dict in order of last use.
        table = self._remembered.pop(key, None)
        if table is None:
            table = self._compute(x)
        self._remembered[key] = table
        if len(self._remembered) > _REMEMBERED:
            oldest = next(iter(self._remembered))
            del self._remembered[oldest]
        return table

    def _compute(self, x: Array) -> Array:
        destinations = self._equation.destinations
        by_destination = np.zeros((len(self._is_unknown), len(destinations)))
        if self._coefficients.by_group:
            self._add_effects_by_group(by_destination, x)
        else:
            self._add_effects(by_destination, self._equation.coefficients(x[self._block.entries]))
        table = np.zeros((len(by_destination), self._n_states))
        table[:, destinations] = by_destination
        table[self._is_unknown] = np.nan
        return table

    def _add_effects_by_group(self, sums: Array, x: Array) -> None:
        """A change of level moves a row to another group, with other coefficients. No variable has a slope."""
        for levels in self._levels:
            etas = []
            for level in levels.nonzero:
                design = self._design_with(levels.positions, level)
                etas.append(self._coefficients.predictors(x, self._block, self._equation, design))
            sums[levels.effects] += self._changes(levels, etas, slice(None))

    def _add_effects(self, sums: Array, coefficients: Array) -> None:
        """Add to `sums` (effects, destinations), under one set of `coefficients` (predictors, columns)."""
        slopes = self._slopes
        n_predictors = len(coefficients)
        n_destinations = n_predictors + 1
        n_shapes = 0 if slopes is None else len(slopes.shapes)
        # The weighted sums of dp / d eta against each shape.
        jacobians = np.zeros((n_destinations, n_predictors, n_shapes))
        for rows in blocks(len(self.weights), n_destinations * n_predictors):
            eta = coefficients @ self.design[:, rows]
            if slopes is not None:
                self._check_order(eta, rows)
                jacobians += self._block.link.weighted_jacobian(eta, slopes.shapes[:, rows])
            for levels in self._levels:
                rest = eta - coefficients[:, levels.positions] @ self.design[levels.positions, rows]
                etas = [rest + coefficients[:, level.positions] @ level.values[:, rows] for level in levels.nonzero]
                sums[levels.effects] += self._changes(levels, etas, rows)
        if slopes is not None:
            by_predictor = jacobians[:, :, slopes.shape_of] * coefficients[:, slopes.positions]
            by_piece = by_predictor.sum(axis=1) * slopes.scales
            np.add.at(sums, slopes.effects, by_piece.T)

    def _check_order(self, eta: Array, rows: slice) -> None:
        """Where thresholds cross there are no probabilities, and so no slopes. Undetermined rows have no effects."""
        block = self._block
        if block.can_cross and not self._is_undetermined(self.design[:, rows]):
            check_valid(block.link.probabilities(eta), block.link)

    def _changes(self, levels: _Levels, etas: list[Array], rows: slice) -> Array:
        """The change (levels - 1, destinations) from the first level to each other one, from their predictors."""
        # An undetermined level has arbitrary predictors, which need not be valid, so it is skipped.
        is_known = ~self._is_unknown[levels.effects]
        is_needed = np.append(is_known.any(), is_known)
        sums = np.zeros((len(etas), len(self._equation.destinations)))
        for level in np.flatnonzero(is_needed):
            probabilities = check_valid(self._block.link.probabilities(etas[level]), self._block.link)
            sums[level] = probabilities @ self.weights[rows]
        return sums[1:] - sums[0]
