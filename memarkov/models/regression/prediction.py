"""A regression's transition matrices at chosen covariates, over the sample, and along a horizon."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.data.design.lookup import tidy, varies
from memarkov.data.design.rows import complete_rows, distinct_columns, distinct_rows, select_rows
from memarkov.data.design.scenarios import is_path, is_single, scenario_columns, transformed
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.likelihood.layout import with_constants
from memarkov.models.regression.likelihood import check_valid
from memarkov.numerics import chains
from memarkov.numerics.arrays import blocks, draw_categories, ranges, sum_by
from memarkov.population.ensemble import Ensemble, walk

if TYPE_CHECKING:
    from memarkov.models.regression.model import RegressionTPM

T = TypeVar("T")
# One design for all histories, or one for each if the formula uses lags of the state; and each observation's row.
Designs = tuple[list[Array], Array]


class Predictor:
    """Designs are remembered, because `derive` asks for the same scenario at many parameter values."""

    def __init__(self, model: "RegressionTPM") -> None:
        self.model, self.n = model, len(model.panel.states)
        self.past = [v for v in model.design.variables if v.name == model.panel.state_name]
        self.covariates = [v for v in model.design.variables if v not in self.past]
        self._remembered: dict[bytes, Any] = {}

    def remember(self, key: Any, build: Callable[[], T]) -> T:
        """`key` ends with a scenario, or is plain. A function in a scenario may change, so that is never remembered."""
        if isinstance(key, tuple) and any(map(callable, (key[-1] or {}).values())):
            return build()
        if (name := pickle.dumps(key)) not in self._remembered:
            if len(self._remembered) > 64:
                self._remembered.clear()
            self._remembered[name] = build()
        return self._remembered[name]

    def designs(self, columns: Columns, size: int) -> Designs:
        formula = self.model.design
        example, index = distinct_columns(columns, size)
        columns, designs = select_rows(columns, example), []
        for history in product(range(self.n), repeat=self.model.order) if self.past else [()]:
            # A history that the fit never saw is given a design of NaN, and so rows of NaN.
            past = {v: self.model.panel.state_index()[[history[-v.lag]] * len(example)] for v in self.past}
            if any(values[0] not in self.model._past_levels[v] for v, values in past.items()):
                designs.append(np.full((len(formula.names), len(example)), np.nan))
            else:
                values = formula.evaluate(
                    columns | {v: pd.Series(pd.Categorical(values)) for v, values in past.items()}
                )
                designs.append(formula.matrix(values, len(example)))
        return designs, index

    def row(self, x: Array, origin: int, design: Array, checked: bool = True) -> Array:
        """Destinations by covariate rows, for one `x` or a stack. NaN marks what the fit does not determine."""
        model, table = self.model, np.zeros((*x.shape[:-1], self.n, design.shape[1]))
        if origin not in model._equations:
            return table + (model.structure.moves[origin, :, None] if model.structure.known[origin] else np.nan)
        block, equation = model._equations[origin]
        lost = np.isnan(design[0]) | model._undetermined_rows(block, equation, design)
        values = block.link.probabilities(
            model._eta(x, block, equation, np.where(lost, 0, design) if lost.any() else design)
        )
        table[..., equation.destinations, :] = values
        table[..., lost] = np.nan
        return check_valid(table) if checked else table

    def matrices(self, x: Array, designs: list[Array], rows: Array | slice = slice(None)) -> Array:
        """Covariate rows by histories by destinations."""
        histories = range(self.n**self.model.order)
        return np.stack([self.row(x, h % self.n, designs[h % len(designs)][:, rows]).T for h in histories], axis=1)

    def at_risk(self, origin: int, at: Scenario) -> tuple[list[Array], Array]:
        """The designs of an origin's observed transitions under a scenario, and their shares."""
        model, at = self.model, at or {}

        def build() -> tuple[list[Array], Array]:
            transitions = model._likelihood.transitions
            rows = np.flatnonzero(transitions.origin == origin)[: 1 if complete else None]
            weights = transitions.weigh(model.panel.weights)
            weights = np.ones(len(rows)) if weights is None or complete else weights[rows]
            columns = select_rows({v: transitions.columns[v] for v in self.covariates}, rows)
            designs, index = self.designs(self.under(at, columns, len(rows)), len(rows))
            return designs, np.bincount(index, weights) / weights.sum()

        complete = all(v.name in at and not callable(at[v.name]) for v in self.covariates)
        return self.remember(("at risk", -1 if complete else origin, at), build)

    def under(self, at: Any, columns: dict[Variable, pd.Series], size: int) -> dict[Variable, pd.Series]:
        """Observed columns under a scenario that is the same at every step."""
        changed = dict(columns)
        for variable in (variable for variable in self.covariates if variable.name in at):
            if callable(value := at[variable.name]):
                changed[variable] = transformed(value, columns[variable])
            elif is_single(value):
                changed[variable] = tidy(pd.Series([value]).repeat(size).reset_index(drop=True))
            else:
                raise ValueError(f"Here at[{variable.name!r}] must be one value, or a function of its own values.")
        return changed

    def average(self, x: Array, at: Scenario) -> Array:
        """Each row of the matrix, averaged over the transitions observed from its origin, and over a stack of `x`."""
        stack, rows = np.atleast_2d(x), []
        for h in range(self.n**self.model.order):
            origin = h % self.n
            designs, shares = (
                self.at_risk(origin, at) if origin in self.model._equations else ([np.zeros((1, 1))], np.ones(1))
            )
            used = stack[:: len(stack) * len(shares) // 20_000_000 + 1]
            parts = blocks(len(used), len(shares) * self.n, budget=1 << 20)
            design = designs[h % len(designs)][:, shares > 0]
            rows.append(
                sum((self.row(used[part], origin, design) @ shares[shares > 0]).sum(axis=0) for part in parts)
                / len(used)
            )
        return np.array(rows)

    def _course(
        self, panel: Panel, units: Array, elapsed: Array, step: Array, at: Scenario, keep_past: bool = False
    ) -> Designs:
        if any(variable.name not in (at or {}) for variable in self.covariates):
            panel.require_units("Averaging over covariates that at= leaves out")
        columns = scenario_columns(panel, self.covariates, units, elapsed, step, at or {}, keep_past)
        for (name, _), column in columns.items():
            if len(missing := np.flatnonzero(column.isna())):
                cause = (
                    "varies in time, and is never carried forward unasked: it is unknown"
                    if varies(panel, name)
                    else "is missing"
                )
                raise ValueError(
                    f"{name!r} {cause} for unit {plain(panel.units[units[missing[0]]])!r} at step "
                    f"{step[missing[0]]}. Give at={{{name!r}: ...}} with a value, a list by step, a Series by unit, "
                    "or a frame of units by steps."
                )
        return self.designs(columns, len(units))

    def _members(
        self, panel: Panel, offset: Array, steps: int, at: Scenario, keep_past: bool
    ) -> tuple[list[Array], Array, Array]:
        """Designs, the distinct courses through their rows (members by steps), and each unit's member."""
        size, step = len(panel.units), np.arange(1, steps + 1)
        moving = any(varies(panel, v.name) or is_path((at or {}).get(v.name)) for v in self.covariates)
        step = step if moving else step[:1]
        units = np.repeat(np.arange(size), len(step))
        designs, index = self._course(
            panel, units, (offset[:, None] + step).ravel(), np.tile(step, size), at, keep_past
        )
        example, member = distinct_rows([index.reshape(size, len(step))], size)
        return (designs, np.broadcast_to(index.reshape(size, len(step))[example], (len(example), steps)), member)

    def _path(self, x: Array, designs: list[Array], courses: Array) -> Iterator[Array]:
        everywhere = self.matrices(x, designs) if designs[0].shape[1] <= 2 * len(courses) else None
        return (self.matrices(x, designs, rows) if everywhere is None else everywhere[rows] for rows in courses.T)

    def first_states(self, x: Array, panel: Panel, at: Scenario) -> Array:
        """Each unit's distribution of the first state under the model, or its own if the fit is conditional."""
        model = self.model
        if model.conditional:
            return np.eye(self.n)[panel.sequences.first]
        if model.initial_design is None:
            return np.broadcast_to(with_constants(x)[model.initial_slots], (len(panel.units), self.n))
        rows = (
            self.remember(("first", at), lambda: model._first_rows(panel, at))
            if panel is model.panel
            else model._first_rows(panel, at)
        )
        return rows.spread(self.row(x, -1, rows.design)).T

    def _histories(self, panel: Panel, ends: Array, needed: Array) -> Array:
        """The observed states that end at these steps of each unit, oldest first."""
        sequences = panel.sequences
        steps = np.minimum(ends[:, None] - np.arange(self.model.order)[::-1], sequences.lengths[:, None] - 1)
        states = np.where(steps < 0, GAP, sequences.codes[sequences.starts[:, None] + np.maximum(steps, 0)])
        if len(lacking := np.flatnonzero(needed & ((states == GAP).any(axis=1) | (ends >= sequences.lengths)))):
            raise ValueError(
                f"The formula needs {self.model.order} successive states to go on from, and unit "
                f"{plain(panel.units[lacking[0]])!r} lacks them. Leave it out, or give start= where that is offered."
            )
        return np.maximum(states, 0).astype(np.int64)

    def _one_hot(self, states: Array) -> Array:
        return np.ravel_multi_index(tuple(states.T), (self.n,) * states.shape[1])[:, None] == np.arange(
            self.n ** states.shape[1]
        )

    def _population(
        self, x: Array, steps: int, start: int | None, at: Scenario, long_run: bool = False
    ) -> tuple[Ensemble, Iterator[Array]]:
        """The sample's units as an ensemble at their opening history, and its matrices at each later step."""
        panel, order = self.model.panel, self.model.order
        offset = np.full(len(panel.units), order - 1)
        designs, courses, member = self.remember(
            ("members", steps, at), lambda: self._members(panel, offset, steps, at, False)
        )
        weights = panel.unit_weights
        if order == 1:
            opening = self.first_states(x, panel, at)
        elif start is None and not long_run:
            opening = 1.0 * self._one_hot(self._histories(panel, offset, weights > 0))
        else:
            opening = 1.0 * self._one_hot(np.repeat(panel.sequences.first[:, None], order, axis=1))
        joint = sum_by(opening, member, len(courses), weights / weights.sum())
        shares = joint.sum(axis=1)
        ensemble = Ensemble(shares[shares > 0], joint[shares > 0] / shares[shares > 0, None], np.zeros((0, 0, self.n)))
        if start is not None:
            # A scenario places everyone in the state, rather than picking out those who were there.
            ensemble = ensemble.placed_in(start)
        return ensemble, self._path(x, designs, courses[shares > 0])

    def ensemble(self, x: Array, at: Scenario) -> Ensemble:
        """Every unit's own chain, for quantities that assume that it never changes."""
        moving = self.remember(
            "moving",
            lambda: [
                v.name for v in self.covariates if not self.model.panel.has_units or varies(self.model.panel, v.name)
            ],
        )
        if open_ones := [name for name in moving if name not in (at or {}) or callable((at or {})[name])]:
            raise ValueError(
                f"{open_ones[0]!r} varies in time, so the chain has no long run unless it is held fixed. "
                f"Give at={{{open_ones[0]!r}: ...}}."
            )
        ensemble, path = self._population(x, 1, None, at, long_run=True)
        return replace(ensemble, matrices=next(path))

    def occupancy(self, x: Array, steps: int, start: int | None, at: Scenario) -> Array:
        lead = 0 if start is not None else self.model.order - 1
        ensemble, path = self._population(x, max(steps - lead, 1), start, at)
        return np.vstack([*ensemble.opening_shares()[:lead], ensemble.occupancy(steps, path)])[: steps + 1]

    def matrix(self, x: Array, steps: int, at: Scenario) -> Array:
        ensemble, path = self._population(x, steps, 0, at)
        shares = ensemble.weights[:, None, None] * np.eye(self.n**self.model.order)
        for matrices in path:
            shares = chains.advance(shares, matrices)
        return chains.current_state(shares.sum(axis=0), self.n)

    def forecast(self, x: Array, panel: Panel, steps: int, at: Scenario) -> Array:
        ends = panel.sequences.lengths - 1

        def build() -> Any:
            return self._members(panel, ends, steps, at, True)

        designs, courses, member = (
            self.remember(("forecast", steps, at), build) if panel is self.model.panel else build()
        )
        history = self._one_hot(self._histories(panel, ends, ends >= 0))
        example, index = distinct_rows([member, history.argmax(axis=1)], len(member))
        shares = 1.0 * history[example, None]
        for matrices in self._path(x, designs, courses[member[example]]):
            shares = chains.advance(shares, matrices)
        return chains.current_state(shares[index, 0], self.n)

    def draw(
        self, x: Array, source: Panel, bounds: Array, first: Array | None, at: Scenario, rng: np.random.Generator
    ) -> Array:
        order, lengths = self.model.order, np.diff(bounds)
        if order > 1:
            if first is not None and (first != source.sequences.first).any():
                raise ValueError(
                    "With lags of the state, a simulation keeps each unit's observed opening, so start= has no place."
                )
            opening = self._histories(source, np.full(len(lengths), order - 1), lengths > order)
        else:
            opening = (draw_categories(self.first_states(x, source, at), rng) if first is None else first)[:, None]
        later = np.maximum(lengths - order, 0)
        elapsed = ranges(order, later)
        units, starts = np.repeat(np.arange(len(later)), later), later.cumsum() - later - order
        modelled = np.ones(len(units), dtype=bool)
        if bounds is source.sequences.bounds and source.has_units:
            # Where a covariate is missing the likelihood takes the next observed state as given, and so does this.
            observed = source.sequences.codes[bounds[units] + elapsed]
            modelled = complete_rows(
                scenario_columns(source, self.covariates, units, elapsed, elapsed, at or {}, False), len(units)
            )
            unknown = np.append(False, ~modelled & (observed == GAP))[:-1]
            modelled &= ~unknown
        designs, found = self._course(source, units[modelled], elapsed[modelled], elapsed[modelled], at)
        matrices, index = self.matrices(x, designs), np.zeros(len(units), dtype=np.int64)
        index[modelled] = found
        if not modelled.all():
            # Matrix b sends every history to state b, and the last keeps it where it is; so does a move ruled out.
            stay, allowed = (
                np.tile(m, (matrices.shape[1] // self.n, 1)) for m in (np.eye(self.n), self.model.structure.allowed)
            )
            jumps = [np.where(allowed[:, [b]], np.arange(self.n) == b, stay) for b in range(self.n)]
            index[~modelled], matrices = (
                len(matrices) + observed[~modelled] % (self.n + 1),
                np.concatenate([matrices, [*jumps, stay]]),
            )
        return walk(
            bounds, opening, self.n, lambda own, step, history: matrices[index[starts[own] + step], history], rng
        )
