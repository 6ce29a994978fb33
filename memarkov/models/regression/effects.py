"""Average marginal effects as a function of the parameters. The designs are built once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_columns, select_rows
from memarkov.data.design.variables import Columns
from memarkov.data.frames import product_index
from memarkov.models.regression.drivers import Driver, Drivers
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.likelihood import check_valid
from memarkov.models.regression.population import RegressionPopulation
from memarkov.numerics.arrays import blocks, bounds_of
from memarkov.report.alerts import warn
from memarkov.report.text import listing


class MarginalEffects:
    """The table of effects at any parameters. The population is that of the estimate, under the scenario."""

    def __init__(self, population: RegressionPopulation, by_origin: bool) -> None:
        model = population.model
        at = population.at or {}
        predictor = model.designs
        transitions = model.likelihood.transitions
        origins = [origin for origin in model.equations if origin != FIRST_STATE]
        if not predictor.covariates or not origins:
            raise ValueError("The formula has no covariates, so there are no marginal effects.")
        drivers = Drivers(model.design, transitions.columns, predictor.covariates, population.coefficients.by_group)
        weights = transitions.weigh(model.panel.weights)
        weights = np.ones(len(transitions.origin)) if weights is None else weights

        self.by_origin = by_origin
        self.origins = []
        for origin in origins:
            rows = np.flatnonzero((transitions.origin == origin) & (weights > 0))
            columns = predictor.under(at, select_rows(transitions.columns, rows), len(rows))
            example, index = distinct_columns(columns, len(rows))
            totals = np.bincount(index, weights[rows]).astype(float)
            self.origins.append(_OriginEffects(population, origin, drivers, select_rows(columns, example), totals))
            if at and self.origins[-1].slopes is not None:
                population.row(origin, self.origins[-1].design)

        states = model.panel.states
        labels = [label for driver in drivers.drivers for label in driver.labels]
        if by_origin:
            self.index = product_index([labels, [states[a] for a in origins], states], ["covariate", "from", "to"])
        else:
            self.index = product_index([labels, states], ["covariate", "to"])
        if undefined := dict.fromkeys(name for own in self.origins for name in own.undefined):
            warn(
                f"The marginal effect of {listing(undefined)} is NaN: at some of the rows the formula has no finite "
                "slope or value for it, as with np.sqrt(x) at 0. Give at= a value where it has, or compare two "
                "values with effect_curve()."
            )

    def __call__(self, x: Array) -> pd.Series:
        sums = np.stack([own.sums(x) for own in self.origins], axis=1)
        sizes = np.array([own.weights.sum() for own in self.origins])
        table = sums / sizes[:, None] if self.by_origin else sums.sum(axis=1) / sizes.sum()
        return pd.Series(table.ravel(), self.index, name="effect")


@dataclass(frozen=True)
class _Slopes:
    """Pieces of the design's derivatives. Piece i is `scales[i] * shapes[shape[i]]`, in design column `positions[i]`.

    The first shape is all ones, and serves every linear term. `effects` gives each piece's row of the table.
    """

    effects: Array
    positions: Array
    scales: Array
    shape: Array
    shapes: Array

    @classmethod
    def of(cls, derivatives: dict[int, tuple[Array, Array]], weights: Array) -> "_Slopes":
        """The shapes come out multiplied by the rows' weights."""
        effects = np.concatenate([np.full(len(positions), effect) for effect, (positions, _) in derivatives.items()])
        positions = np.concatenate([positions for positions, _ in derivatives.values()])
        pieces = np.vstack([piece for _, piece in derivatives.values()])
        varies = np.ptp(pieces, axis=1) > 0
        scales = np.where(varies, 1.0, pieces[:, 0])
        shape = np.where(varies, np.cumsum(varies), 0)
        return cls(effects, positions, scales, shape, np.vstack([weights, pieces[varies] * weights]))


@dataclass(frozen=True)
class _Levels:
    """The design's columns that a driver enters, and at each level those that are not zero, with their values."""

    effects: slice
    positions: Array
    nonzero: list[tuple[Array, Array]]


class _OriginEffects:
    """The effects on the moves from one origin, summed over its distinct rows of covariates.

    With predictors eta = B z, the slope of the probabilities is (dp / d eta) B (dz / dx), of which only
    the first two parts depend on the parameters.
    """

    def __init__(
        self, population: RegressionPopulation, origin: int, drivers: Drivers, columns: Columns, weights: Array
    ) -> None:
        model = population.model
        self.model = model
        self.coefficients = population.coefficients
        self.weights = weights
        self.block, self.equation = model.equations[origin]
        values = model.design.evaluate(columns)
        self.design = model.design.matrix(values, len(weights))
        self._has_null = self.coefficients.undetermined(self.block, self.equation, np.eye(len(self.design))).any()
        self.undefined: list[str] = []

        bounds = bounds_of(np.array([len(driver.labels) for driver in drivers.drivers]))
        self.unknown = np.zeros(bounds[-1], dtype=bool)
        self.levels: list[_Levels] = []
        derivatives: dict[int, tuple[Array, Array]] = {}
        columns = drivers.with_steps(columns)
        for driver, start, stop in zip(drivers.drivers, bounds[:-1], bounds[1:], strict=True):
            if driver.levels is not None:
                self._add_levels(drivers, driver, slice(start, stop), columns, values)
                continue
            positions, pieces = drivers.derivative(driver, columns, values)
            if np.isnan(pieces).any():
                self.undefined.append(driver.name)
                self.unknown[start] = True
            else:
                derivatives[start] = positions, pieces
                self.unknown[start] = self._slope_is_undetermined(positions, pieces)
        self.slopes = _Slopes.of(derivatives, weights) if derivatives else None
        self._remembered: dict[bytes, Array] = {}

    def _add_levels(
        self, drivers: Drivers, driver: Driver, effects: slice, columns: Columns, values: list[Array]
    ) -> None:
        nonzero = []
        undetermined = []
        for level in range(len(driver.labels) + 1):
            try:
                positions, part = drivers.at_level(driver, level, columns, values)
            except ValueError:
                self.undefined.append(driver.name)
                self.unknown[effects] = True
                return
            used = part.any(axis=1)
            nonzero.append((positions[used], part[used]))
            undetermined.append(self._has_null and self._is_undetermined(self._design_with(positions, *nonzero[-1])))
        self.unknown[effects] = np.array(undetermined[1:], dtype=bool) | undetermined[0]
        self.levels.append(_Levels(effects, positions, nonzero))

    def _design_with(self, cleared: Array, positions: Array, part: Array) -> Array:
        design = self.design.copy()
        design[cleared] = 0
        design[positions] = part
        return design

    def _is_undetermined(self, design: Array) -> bool:
        return bool(self.coefficients.undetermined(self.block, self.equation, design).any())

    def _slope_is_undetermined(self, positions: Array, pieces: Array) -> bool:
        if not self._has_null:
            return False
        derivative = np.zeros_like(self.design)
        np.add.at(derivative, positions, pieces)
        return self._is_undetermined(derivative) or self._is_undetermined(self.design)

    def sums(self, x: Array) -> Array:
        """Effects by destinations. The delta method often moves only other origins' parameters, so it remembers."""
        key = (x[self.block.entries] if not self.coefficients.by_group else x).tobytes()
        # The dict is kept in order of last use.
        table = self._remembered.pop(key, None)
        self._remembered[key] = table = self._compute(x) if table is None else table
        if len(self._remembered) > 4:
            del self._remembered[next(iter(self._remembered))]
        return table

    def _compute(self, x: Array) -> Array:
        own = np.zeros((len(self.unknown), len(self.equation.destinations)))
        if not self.coefficients.by_group:
            self._accumulate(own, self.equation.coefficients(x[self.block.entries]))
        else:
            for levels in self.levels:
                designs = (self._design_with(levels.positions, *level) for level in levels.nonzero)
                etas = [self.coefficients.predictors(x, self.block, self.equation, design) for design in designs]
                own[levels.effects] = self._changes(levels, etas, slice(None))
        table = np.zeros((len(own), len(self.model.panel.states)))
        table[:, self.equation.destinations] = own
        table[self.unknown] = np.nan
        return table

    def _accumulate(self, own: Array, coefficients: Array) -> None:
        slopes = self.slopes
        m = len(coefficients)
        # The weighted sums of dp / d eta against each shape: destinations by predictors by shapes.
        moments = np.zeros((m + 1, m, 0 if slopes is None else len(slopes.shapes)))
        for rows in blocks(len(self.weights), (m + 1) * m, budget=1 << 16):
            eta = coefficients @ self.design[:, rows]
            if slopes is not None:
                moments += self.block.link.weighted_jacobian(eta, slopes.shapes[:, rows])
            for levels in self.levels:
                rest = eta - coefficients[:, levels.positions] @ self.design[levels.positions, rows]
                etas = [rest + coefficients[:, positions] @ part[:, rows] for positions, part in levels.nonzero]
                own[levels.effects] += self._changes(levels, etas, rows)
        if slopes is not None:
            by_piece = (moments[:, :, slopes.shape] * coefficients[:, slopes.positions]).sum(axis=1) * slopes.scales
            np.add.at(own, slopes.effects, by_piece.T)

    def _changes(self, levels: _Levels, etas: list[Array], rows: slice) -> Array:
        """The change from the first level to each other one, by destination."""
        unknown = self.unknown[levels.effects]
        sums = np.zeros((len(etas), len(self.equation.destinations)))
        # An undetermined level has arbitrary predictors, which need not be valid.
        for level in np.flatnonzero(~np.append(unknown.all(), unknown)):
            sums[level] = check_valid(self.block.link.probabilities(etas[level])) @ self.weights[rows]
        return sums[1:] - sums[0]
