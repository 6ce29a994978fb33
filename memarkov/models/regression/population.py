"""The units of a regression: each follows the matrices of its own covariates."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.data.design.filling import check_advance
from memarkov.data.design.plans import Plan
from memarkov.data.design.scenarios import is_path, is_single
from memarkov.data.design.sources import table_columns
from memarkov.data.design.variables import names_of
from memarkov.data.panel import Panel
from memarkov.exchangeable.cells import BinaryCells
from memarkov.likelihood.layout import read
from memarkov.models.regression import simulation
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.coefficients import Coefficients
from memarkov.models.regression.cohorts import Book, Cohort, held_cohort
from memarkov.models.regression.designs import of_history
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.outlooks import FEW_COURSES, SAMPLED_UNITS, SampledBook, matrices_along, outlooks
from memarkov.models.regression.resumed import likelihood_to_score
from memarkov.models.regression.rows import Rows
from memarkov.models.regression.standard_start import standardised
from memarkov.models.regression.starters import from_entry, placed
from memarkov.numerics import chains
from memarkov.numerics.arrays import blocks, draw_categories, sum_by
from memarkov.population.base import Population
from memarkov.population.ensemble import Ensemble, UnknownRowError, opening_shares
from memarkov.population.forward import follow
from memarkov.population.outlook import Outlook
from memarkov.population.remarks import Remark
from memarkov.population.walks import Candidates, Cast, draw_shares

T = TypeVar("T")

# A mean over draws and covariate rows uses only as many of the draws as keep it within this many terms.
_AVERAGED_TERMS = 20_000_000
_OVER_SPELLS = "This averages over the fitted spells' lengths. Over several steps, everyone begins a new spell."
_FIRST_STATES = (
    "The model draws the first state without regard to the covariates. For each unit's own, fit with conditional=True."
)
_SAMPLED = f"Every unit is in the totals. How they vary with the parameters is from a sample of {SAMPLED_UNITS:,}."


class RegressionPopulation(Population):
    """The sample's units under a scenario. For `matrix(1)` and `logpmf`, `x` may be a stack of draws.

    Every quantity over time takes the covariates from one `plan`, and carries the units through `follow`.
    """

    model: AnyRegression

    def __init__(self, model: AnyRegression, x: Array, at: Scenario, coefficients: Coefficients) -> None:
        super().__init__(model, x)
        self.at = at
        self.advance: dict[Hashable, float] = {}
        self.coefficients = coefficients
        self.rows = Rows(model, x, coefficients)
        self.n_histories = self.n_states**model.order

    def advancing(self, advance: Mapping[Hashable, float]) -> Self:
        other = copy.copy(self)
        other.advance = check_advance(advance, names_of(self.model.designs.covariates))
        return other

    def plan(self, horizon: int) -> Plan:
        """How the covariates move over so many steps."""
        model = self.model
        lag = max((variable.lag for variable in model.designs.covariates), default=0)
        return Plan(model.motions, model.options["advance"], self.at or {}, self.advance, horizon, lag)

    def _remember(self, key: Hashable, build: Callable[[], T]) -> T:
        return self.model.designs.remember((key, tuple(self.advance.items())), self.at, build)

    # One step, over the moves that were fitted.

    def _one_step(self) -> Array:
        plan = self.plan(1)
        panel = self.model.panel
        variables = self.model.designs.covariates
        lagged = {variable.name for variable in variables if variable.lag}
        at = dict(plan.at)
        for name, value in plan.at.items():
            if name in lagged and is_single(value) and plan.rate(panel, name):
                text = f"This puts the lags of {name} at {value} too. Quantities over time give them earlier values."
                self.remarks.append(Remark(text))
            if name not in lagged and is_path(value) and np.shape(value) == (1,):
                at[name] = value[0]
        duration = self.model.designs.formula.duration
        if duration is not None and duration.name not in at:
            self.remarks.append(Remark(_OVER_SPELLS))
        return np.array([self._mean_row(history, at) for history in range(self.n_histories)])

    def _mean_row(self, history: int, at: Scenario) -> Array:
        """One row of the matrix, averaged over the moves observed from its origin, and over a stack of `x`."""
        origin = history % self.n_states
        design = np.zeros((1, 1))
        shares = np.ones(1)
        if origin in self.model.equations:
            designs, shares = self.model.designs.at_risk(origin, at)
            design = of_history(designs, history)[:, shares > 0]
        stack = np.atleast_2d(self.x)
        draws = stack[:: len(stack) * len(shares) // _AVERAGED_TERMS + 1]
        total = np.zeros(self.n_states)
        for part in blocks(len(draws), len(shares) * self.n_states, budget=1 << 20):
            total += (replace(self.rows, x=draws[part]).at(origin, design) @ shares[shares > 0]).sum(axis=0)
        return total / len(draws)

    # Several steps, over the fitted units.

    def _cohort(self, steps: int, is_placed: bool) -> Cohort:
        """Those who are followed for so many steps."""

        def build() -> Cohort:
            model = self.model
            plan = self.plan(steps)
            starters = placed(model) if is_placed else standardised(model, plan) or from_entry(model)
            return Cohort.of(model.designs.formula, plan, starters)

        cohort = self._remember(("cohort", steps, is_placed), build)
        self.remarks += cohort.starters.remarks
        return cohort

    def _first_states(self, panel: Panel) -> Array:
        """Each unit's distribution of the first state under the model, or its own if the fit is conditional."""
        model = self.model
        if model.conditional:
            return np.eye(self.n_states)[panel.sequences.first]
        if model.initial_design is None:
            return np.broadcast_to(read(self.x, model.initial_slots), (len(panel.units), self.n_states))
        # A path begins after the first observation, which keeps the unit's own value.
        plan = self.plan(1)
        paths = [
            v.name for v in model.designs.covariates if is_path(plan.at.get(v.name)) or plan.is_calendar(panel, v.name)
        ]
        at = {name: value for name, value in plan.at.items() if name not in paths}
        if panel is model.panel:
            rows = model.designs.remember("first", at, lambda: model.first_rows(panel, at))
        else:
            rows = model.first_rows(panel, at)
        return rows.spread(self.rows.at(FIRST_STATE, rows.design)).T

    def _opening(self, cohort: Cohort) -> Array:
        """The share of the population that opens with each history on each course, (histories, courses)."""
        starters = cohort.starters
        courses = cohort.courses
        if starters.openings is not None:
            table, kind = starters.openings
            cells = kind * len(courses) + courses.index
            shares = table.T @ np.bincount(cells, cohort.weights, len(table) * len(courses)).reshape(len(table), -1)
            if self.start_errors is not None and starters.key is not None:
                panel, units, _ = starters.anchors
                shares *= self.start_errors.factors(starters.key, starters.openings, panel, units)[:, None]
            return shares / shares.sum()
        first = self._first_states(self.model.panel.representatives)[starters.anchors.units]
        shares = np.asarray(sum_by(first, courses.index, len(courses), cohort.weights)).T
        for length in range(1, starters.lead + 1):
            rows = self.rows.openings(length)[..., None]
            shares = np.where(shares[:, None] > 0, shares[:, None] * rows, 0).reshape(-1, len(courses))
        return shares

    def _shares(self, cohort: Cohort, start: Array, weights: Array, leaving: Array | None = None) -> Array:
        """The shares (steps, starts, histories) of those who open with `start` times `weights`.

        The two broadcast to (starts, histories, courses). `leaving` is as in `follow`.
        """
        courses = cohort.courses
        totals = np.zeros((courses.n_steps, len(start), self.n_histories))
        for block in courses.blocks(self.n_histories * max(self.n_states, len(start))):
            opening = (start * weights[..., block.courses])[:, :, None] * cohort.layers[..., None]
            path = matrices_along(self.rows, courses, block)
            for step, shares in enumerate(follow(opening, path, courses.n_new_layers, leaving)):
                totals[step] += shares.sum(axis=-1)
        return totals

    def _placed(self, steps: int, start: Array, leaving: Array | None = None) -> Array:
        """`_shares` when everyone is placed by each row of `start`, rather than picking out those who were there."""
        cohort = self._cohort(steps, is_placed=True)
        return self._shares(cohort, start[..., None], np.bincount(cohort.courses.index, cohort.weights), leaving)

    def matrix(self, steps: int) -> Array:
        if steps > 1:
            return chains.current_state(self._placed(steps, np.eye(self.n_histories))[-1], self.n_states)
        return self._one_step()

    def passage(self, target: Array, steps: int) -> Array:
        shares = self._placed(steps, np.eye(self.n_histories), target)
        return np.minimum(shares[..., target].sum(axis=-1).cumsum(axis=0), 1).T

    def passage_from(self, start: Array, target: Array, steps: int) -> Array:
        shares = self._placed(steps, start[None], target)[:, 0]
        return np.minimum(shares[:, target].sum(axis=-1).cumsum(), 1)

    def occupancy(self, steps: int, start: Array | None) -> Array:
        n = self.n_states
        if start is not None:
            table = chains.current_state(np.vstack([start, self._placed(steps, start[None])[:, 0]]), n)
        else:
            cohort = self._cohort(steps, is_placed=False)
            opening = self._opening(cohort)
            if self._ignores_covariates_at_start(cohort):
                self.remarks.append(Remark(_FIRST_STATES))
            later = self._shares(cohort, np.ones((1, 1, 1)), opening)[:, 0]
            at_start = opening.sum(axis=1)
            before = opening_shares(at_start, n, cohort.starters.lead)
            table = np.vstack([*before, chains.current_state(np.vstack([at_start, later]), n)])
        if np.isnan(table[: steps + 1]).any():
            raise UnknownRowError
        return table[: steps + 1]

    def _ignores_covariates_at_start(self, cohort: Cohort) -> bool:
        """Whether units with different covariates get the same shares of several first states."""
        model = self.model
        is_shared = cohort.starters.openings is None and not model.conditional and model.initial_design is None
        return is_shared and len(cohort.courses) > 1 and bool(read(self.x, model.initial_slots).max() < 1)

    # The long run, with the covariates held.

    def drifting(self) -> list[Hashable]:
        plan = self.plan(1)
        names = names_of(self.model.designs.covariates)
        return [name for name in names if plan.drifts(self.model.panel, name)]

    def ensemble(self) -> Ensemble:
        cohort = self._remember("held", lambda: held_cohort(self.model, self.plan(1)))
        self.remarks += cohort.starters.remarks
        courses = cohort.courses
        first = self._opening(cohort).T
        weights = first.sum(axis=1)
        # The long run hardly depends on the rest of the opening, so each unit has always been in its first state.
        initial = np.zeros((len(courses), self.n_histories))
        all_ones = sum(self.n_states**back for back in range(self.model.order))
        initial[:, all_ones * np.arange(self.n_states)] = first
        width = self.n_histories * self.n_states
        parts = [next(matrices_along(self.rows, courses, block)) for block in courses.blocks(width)]
        matrices = np.moveaxis(np.concatenate(parts, axis=-1)[:, :, 0], -1, 0)
        return Ensemble(weights, initial / weights[:, None], np.ascontiguousarray(matrices))

    def sequence_probabilities(self, cells: BinaryCells) -> Array:
        ensemble = self.ensemble()
        tables = np.hstack([ensemble.initial, ensemble.matrices.reshape(len(ensemble.weights), -1)])
        return np.exp(cells.table @ np.log(np.maximum(tables, 1e-300)).T) @ ensemble.weights

    # Each unit.

    def outlook(self, panel: Panel, horizons: range) -> Iterator[Outlook]:
        book = self._book(panel, horizons[-1])
        self.remarks += book.remarks
        return outlooks(self.rows, book, horizons)

    def totals_around(self, panel: Panel, horizons: range, weights: Array) -> Callable[[Population], Array]:
        book = self._book(panel, horizons[-1])
        remarks = list(book.remarks)
        sample = None
        if book.courses is not None and len(book.courses) > FEW_COURSES:
            sample = SampledBook(book, horizons, weights)
            totals, left_out = self.summed(sample.survey(self.rows), panel, horizons, weights)
            sample.choose(self.rows, totals)
            remarks += [*left_out, Remark(_SAMPLED)]

        def totals_of(other: Population) -> Array:
            assert isinstance(other, RegressionPopulation)
            other.remarks += remarks
            if sample is not None:
                return sample.totals(other.rows)
            totals, left_out = other.summed(outlooks(other.rows, book, horizons), panel, horizons, weights)
            other.remarks += left_out
            return totals

        return totals_of

    def _book(self, panel: Panel, steps: int) -> Book:
        designs = self.model.designs
        key = ("book", steps, tuple(self.advance.items()))
        return designs.remember_for(panel, key, self.at, lambda: Book(self.model, self.plan(steps), panel))

    def logpmf(self, panel: Panel) -> Array:
        """For a stack of `x`, the log of the mean probability."""
        model = self.model
        likelihood = likelihood_to_score(model, panel)
        stack = np.atleast_2d(self.x)
        with np.errstate(invalid="ignore"):
            logs = reduce(np.logaddexp, (likelihood.logpmf(x, self.rows.predictors) for x in stack)) - np.log(
                len(stack)
            )
        is_unknown = np.broadcast_to(~model.structure.known[:, None], model.structure.allowed.shape)
        logs[likelihood.transitions.units_that_make(is_unknown)] = np.nan
        logs[self._leaves_unknown(panel)] = np.nan
        openings = likelihood.transitions.openings
        if openings is not None and openings.units is not None:
            has_choice = model.structure.allowed.sum(axis=1)[-openings.origin % self.n_states] > 1
            logs[openings.units[has_choice & ~np.isin(openings.origin, list(model.equations))]] = np.nan
        return logs

    # Simulation.

    def candidates(self, length: int, is_placed: bool) -> Candidates:
        model = self.model
        plan = self.plan(length - 1)
        candidates, remarks = self._remember(
            ("candidates", length, is_placed), lambda: simulation.candidates(model, plan, is_placed)
        )
        self.remarks += remarks
        return candidates

    def cast(self, cast: Cast, start: Array | None, rng: np.random.Generator) -> Cast:
        plan = self.plan(1)
        if any(name not in plan.at for name in table_columns(self.model.panel, self.model.design.variables)):
            self.model.panel.representatives.require_units("Simulating with covariates that at= leaves out")
        starters = standardised(self.model, plan) if cast.keeps_positions and start is None else None
        if starters is not None:
            self.remarks += starters.remarks
            chosen = draw_shares(starters.weights / starters.weights.sum(), len(cast.positions), rng)
            observed = Candidates(starters.anchors.panel, None, starters.durations, starters.openings)
            cast = cast.opening_as(observed, chosen, rng)
        if cast.history is None:
            return super().cast(cast, start, rng)
        return replace(cast, first=cast.history % self.n_states)

    def _plan_for(self, cast: Cast) -> Plan:
        return replace(self.plan(int(cast.positions.lengths.max()) - 1), follows_rows=cast.keeps_positions)

    def covariate(self, cast: Cast, name: Hashable) -> pd.Series:
        track = self._plan_for(cast).track(name, simulation.anchors_of(cast))
        return track.at(cast.positions.owners(), cast.positions.elapsed())

    def draw(self, cast: Cast, rng: np.random.Generator) -> Array:
        first = cast.first
        if first is None and (self.model.order == 1 or self.model.rules.sums_gaps):
            first = draw_categories(self._first_states(cast.units), rng)
        return simulation.draw(self.rows, self._plan_for(cast), replace(cast, first=first), rng)
