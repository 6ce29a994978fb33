"""The units of a regression: each follows the matrices of its own covariates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from memarkov.aliases import Array, Scenario
from memarkov.data.design.rows import complete_rows, distinct_rows
from memarkov.data.design.scenarios import scenario_columns
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.exchangeable.cells import BinaryCells
from memarkov.likelihood.layout import read
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.coefficients import Coefficients
from memarkov.models.regression.designs import of_history
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.likelihood import check_valid
from memarkov.numerics import chains
from memarkov.numerics.arrays import blocks, draw_categories, ranges, sum_by
from memarkov.population.base import Population
from memarkov.population.ensemble import Ensemble
from memarkov.population.walks import Cast, walk

# A mean over draws and covariate rows uses only as many of the draws as keep it within this many terms.
_AVERAGED_TERMS = 20_000_000


class RegressionPopulation(Population):
    """The sample's units under a scenario. For `matrix(1)`, `row` and `logpmf`, `x` may be a stack of draws."""

    model: AnyRegression

    def __init__(self, model: AnyRegression, x: Array, at: Scenario, coefficients: Coefficients) -> None:
        super().__init__(model, x)
        self.at = at
        self.coefficients = coefficients
        self.n_histories = self.n_states**model.order

    def row(self, origin: int, design: Array, x: Array | None = None) -> Array:
        """(..., destinations, covariate rows), with NaN for what the fit does not determine.

        `x` may give some of a stack of draws in place of all.
        """
        x = self.x if x is None else x
        structure = self.model.structure
        table = np.zeros((*x.shape[:-1], self.n_states, design.shape[1]))
        if origin not in self.model.equations:
            return table + (structure.moves[origin, :, None] if structure.known[origin] else np.nan)
        block, equation = self.model.equations[origin]
        is_lost = np.isnan(design[0]) | self.coefficients.undetermined(block, equation, design)
        if is_lost.any():
            design = np.where(is_lost, 0, design)
        predictors = self.coefficients.predictors(x, block, equation, design)
        table[..., equation.destinations, :] = block.link.probabilities(predictors)
        table[..., is_lost] = np.nan
        return check_valid(table, block.link)

    def _matrices(self, designs: list[Array], rows: Array | slice = slice(None)) -> Array:
        """(covariate rows, histories, destinations)."""
        by_history = [self.row(h % self.n_states, of_history(designs, h)[:, rows]).T for h in range(self.n_histories)]
        return np.stack(by_history, axis=1)

    def _path(self, designs: list[Array], courses: Array) -> Iterator[Array]:
        """The matrices of some courses, (courses, steps), one step at a time."""
        if designs[0].shape[1] > 2 * len(courses):
            return (self._matrices(designs, rows) for rows in courses.T)
        # There are few enough distinct rows to compute each once.
        everywhere = self._matrices(designs)
        return (everywhere[rows] for rows in courses.T)

    def _mean_row(self, history: int) -> Array:
        """One row of the matrix, averaged over the moves observed from its origin, and over a stack of `x`."""
        origin = history % self.n_states
        design = np.zeros((1, 1))
        shares = np.ones(1)
        if origin in self.model.equations:
            designs, shares = self.model.designs.at_risk(origin, self.at)
            design = of_history(designs, history)[:, shares > 0]
        stack = np.atleast_2d(self.x)
        draws = stack[:: len(stack) * len(shares) // _AVERAGED_TERMS + 1]
        total = np.zeros(self.n_states)
        for part in blocks(len(draws), len(shares) * self.n_states, budget=1 << 20):
            total += (self.row(origin, design, draws[part]) @ shares[shares > 0]).sum(axis=0)
        return total / len(draws)

    def matrix(self, steps: int) -> Array:
        if steps == 1:
            return np.array([self._mean_row(history) for history in range(self.n_histories)])
        ensemble, path = self._sample(steps, self._placed_in(0))
        shares = ensemble.weights[:, None, None] * np.eye(self.n_histories)
        return chains.current_state(reduce(chains.advance, path, shares).sum(axis=0), self.n_states)

    def _first_states(self, panel: Panel) -> Array:
        """Each unit's distribution of the first state under the model, or its own if the fit is conditional."""
        model = self.model
        if model.conditional:
            return np.eye(self.n_states)[panel.sequences.first]
        if model.initial_design is None:
            return np.broadcast_to(read(self.x, model.initial_slots), (len(panel.units), self.n_states))
        if panel is model.panel:
            rows = model.designs.remember("first", self.at, lambda: model.first_rows(panel, self.at))
        else:
            rows = model.first_rows(panel, self.at)
        return rows.spread(self.row(FIRST_STATE, rows.design)).T

    def _observed_states(self, panel: Panel, ends: Array, needed: Array) -> Array:
        """The states of each unit's history that ends at step `ends`, (units, order), which the `needed` must have."""
        sequences = panel.sequences
        order = self.model.order
        steps = np.minimum(ends[:, None] - np.arange(order)[::-1], sequences.lengths[:, None] - 1)
        states = np.where(steps < 0, GAP, sequences.codes[sequences.starts[:, None] + np.maximum(steps, 0)])
        is_incomplete = (states == GAP).any(axis=1) | (ends >= sequences.lengths)
        lacking = np.flatnonzero(needed & is_incomplete)
        if len(lacking):
            raise ValueError(
                f"The formula needs {order} successive states to go on from, and unit "
                f"{plain(panel.units[lacking[0]])!r} lacks them. Leave it out, or give start= where that is offered."
            )
        return np.maximum(states, 0).astype(np.int64)

    def _numbered(self, states: Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(states.T), (self.n_states,) * self.model.order))

    def _certain(self, histories: Array) -> Array:
        """The distributions that are certain of these histories."""
        return (histories[:, None] == np.arange(self.n_histories)).astype(float)

    def _placed_in(self, history: int) -> Array:
        """A scenario places everyone in a history, rather than picking out those who were there."""
        return self._certain(np.full(len(self.model.panel.units), history))

    def _sample(self, steps: int, opening: Array) -> tuple[Ensemble, Iterator[Array]]:
        """The units as an ensemble, and its matrices at each step, given their openings, (units, histories)."""
        designs, courses, of_unit = self.model.designs.from_opening(steps, self.at)
        weights = self.model.panel.unit_weights
        joint = sum_by(opening, of_unit, len(courses), weights / weights.sum())
        shares = joint.sum(axis=1)
        used = shares > 0
        ensemble = Ensemble(shares[used], joint[used] / shares[used, None], np.zeros((0, 0, self.n_states)))
        return ensemble, self._path(designs, courses[used])

    def ensemble(self) -> Ensemble:
        self.model.designs.require_fixed(self.at)
        panel = self.model.panel
        if self.model.order == 1:
            opening = self._first_states(panel)
        else:
            # Not every unit has a whole history, and the long run hardly depends on it.
            always_there = np.repeat(panel.sequences.first[:, None], self.model.order, axis=1)
            opening = self._certain(self._numbered(always_there))
        ensemble, path = self._sample(1, opening)
        return replace(ensemble, matrices=next(path))

    def occupancy(self, steps: int, start: int | None) -> Array:
        panel = self.model.panel
        lead = self._lead(start)
        if start is not None:
            opening = self._placed_in(start)
        elif self.model.order == 1:
            opening = self._first_states(panel)
        else:
            states = self._observed_states(panel, np.full(len(panel.units), lead), panel.unit_weights > 0)
            opening = self._certain(self._numbered(states))
        ensemble, path = self._sample(max(steps - lead, 1), opening)
        return np.vstack([*ensemble.opening_shares(lead), ensemble.occupancy(steps, path)])[: steps + 1]

    def forecast(self, panel: Panel, steps: int) -> Array:
        designs, courses, of_unit = self.model.designs.from_last(panel, steps, self.at)
        ends = panel.sequences.lengths - 1
        history = self._numbered(self._observed_states(panel, ends, ends >= 0))
        example, index = distinct_rows([of_unit, history], len(history))
        path = self._path(designs, courses[of_unit[example]])
        shares = reduce(chains.advance, path, self._certain(history[example])[:, None])
        return chains.current_state(shares[index, 0], self.n_states)

    def logpmf(self, panel: Panel) -> Array:
        """For a stack of `x`, the log of the mean probability."""
        model = self.model
        # The model's own likelihood has left out the units of frequency zero.
        likelihood = model.likelihood if panel is model.panel and panel.copies.all() else model.likelihood_on(panel)
        stack = np.atleast_2d(self.x)
        each = (likelihood.logpmf(x, self.coefficients.predictors) for x in stack)
        logs = reduce(np.logaddexp, each) - np.log(len(stack))

        transitions = likelihood.transitions
        is_unknown = np.broadcast_to(~model.structure.known[:, None], model.structure.allowed.shape)
        logs[transitions.units_that_make(is_unknown)] = np.nan
        for origin, (block, equation) in model.equations.items():
            seen = likelihood.observed[origin]
            is_lost = seen.rows.spread(self.coefficients.undetermined(block, equation, seen.rows.design))
            logs[np.asarray(seen.units)[is_lost]] = np.nan
        return logs

    def sequence_probabilities(self, cells: BinaryCells) -> Array:
        ensemble = self.ensemble()
        tables = np.hstack([ensemble.initial, ensemble.matrices.reshape(len(ensemble.weights), -1)])
        return np.exp(cells.table @ np.log(np.maximum(tables, 1e-300)).T) @ ensemble.weights

    def _opening_to_draw_from(self, cast: Cast, rng: np.random.Generator) -> Array:
        """(units, order)."""
        order = self.model.order
        if order == 1 and cast.first is None:
            return draw_categories(self._first_states(cast.units), rng)[:, None]
        if order == 1 and cast.first is not None:
            return cast.first[:, None]
        if cast.first is not None and (cast.first != cast.units.sequences.first).any():
            raise ValueError(
                "With lags of the state, a simulation keeps each unit's observed opening, so start= has no place."
            )
        lengths = cast.positions.lengths
        return self._observed_states(cast.units, np.full(len(lengths), order - 1), lengths > order)

    def _forced_matrices(self) -> Array:
        """Matrix b sends every history to state b, if that is allowed. The last keeps each where it is."""
        n = self.n_states
        origin = np.arange(self.n_histories) % n
        stay = np.eye(n)[origin]
        allowed = self.model.structure.allowed[origin]
        jumps = [np.where(allowed[:, [b]], np.eye(n)[b], stay) for b in range(n)]
        return np.array([*jumps, stay])

    def draw(self, cast: Cast, rng: np.random.Generator) -> Array:
        opening = self._opening_to_draw_from(cast, rng)
        designs = self.model.designs
        order = self.model.order
        bounds = cast.positions.bounds
        n_moves = np.maximum(cast.positions.lengths - order, 0)
        units = np.repeat(np.arange(len(n_moves)), n_moves)
        elapsed = ranges(order, n_moves)

        is_modelled = np.ones(len(units), dtype=bool)
        observed = np.full(len(units), GAP)
        if cast.keeps_positions:
            # Where a covariate is missing the likelihood takes the next observed state as given, and so does this.
            observed = cast.positions.codes[bounds[units] + elapsed]
            columns = scenario_columns(cast.units, designs.covariates, units, elapsed, elapsed, self.at or {}, False)
            is_modelled = complete_rows(columns, len(units))
            has_no_origin = np.append(False, ~is_modelled & (observed == GAP))[:-1]
            is_modelled &= ~has_no_origin

        steps = elapsed[is_modelled]
        rows = designs.along(cast.units, units[is_modelled], steps, steps, self.at, keep_past=False)
        matrices = self._matrices(rows.designs)
        # The code of a gap is -1, which stands for the last of the forced matrices.
        matrix_of_move = len(matrices) + observed.astype(np.int64) % (self.n_states + 1)
        matrix_of_move[is_modelled] = rows.of_observation
        if not is_modelled.all():
            matrices = np.concatenate([matrices, self._forced_matrices()])
        before_first_move = n_moves.cumsum() - n_moves - order

        def next_state(own: Array, step: int, history: Array) -> Array:
            return matrices[matrix_of_move[before_first_move[own] + step], history]

        return walk(bounds, opening, self.n_states, next_state, rng)
