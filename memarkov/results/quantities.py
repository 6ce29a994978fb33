"""What a fitted model says: matrices, forecasts, long-run behaviour and simulated panels."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.arguments import require_panel, whole_number
from memarkov.base.model import PanelModel
from memarkov.data.covariates import Covariates
from memarkov.data.design.scenarios import scenario_frame
from memarkov.data.frames import product_index
from memarkov.data.new_data import read_alike
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.exchangeable.cells import binary_cells
from memarkov.exchangeable.distribution import ExchangeableDistribution, order_index
from memarkov.numerics import chains
from memarkov.numerics.arrays import Seed, divide
from memarkov.population.ensemble import Ensemble, UnknownRowError
from memarkov.report.text import listing

_MAX_SIMULATED = 500_000_000


class Quantities:
    """The methods that all results share, written in terms of a model's hooks.

    `at` is a dict of covariate values for a model that has covariates. Those left out are averaged over the
    sample. A table by origin describes a random member of the population who is placed in that state.
    """

    _x: Array

    @property
    def model(self) -> PanelModel:
        raise NotImplementedError

    def _evaluate(self, function: Callable[[Array], Array]) -> Array:
        """A function of the coordinates, at the estimate."""
        return function(self._x)

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        return replace(self.model._ensemble(x, at), informed=self._informed)

    @cached_property
    def _informed(self) -> Array | None:
        return self.model._informed_rows(self._x)

    def _matrix(self, x: Array, steps: int, at: Scenario) -> Array:
        return self.model._matrix(x, steps, at) if self._informed is None else self._ensemble(x, at).matrix(steps)

    def _checked(self, at: Scenario) -> Scenario:
        at = at.to_dict() if isinstance(at, pd.Series) else at
        if at is None:
            return None
        if not hasattr(at, "keys"):
            raise TypeError(
                f"at= takes a dict of covariate values, not {at!r}."
                + " A number of steps goes in steps=." * isinstance(at, int)
            )
        if unknown := [name for name in at if name not in self.model._columns]:
            uses = (
                f"uses only {listing(map(repr, self.model._columns))}" if self.model._columns else "has no covariates"
            )
            raise ValueError(f"at= names {unknown[0]!r}, but this model {uses}.")
        return dict(at) or None

    def _origins(self) -> pd.Index:
        panel, order = self.model.panel, self.model.order
        if order == 1:
            return panel.state_index("from")
        return product_index([panel.states] * order, names=[f"t-{back}" for back in range(order, 0, -1)])

    def _by_origin(self, table: Array) -> pd.DataFrame:
        return pd.DataFrame(table, self._origins(), self.model.panel.state_index("to"))

    def _history(self, start: Any) -> int | None:
        if start is None:
            return None
        order, n = self.model.order, len(self.model.panel.states)
        if order > 1 and (not isinstance(start, tuple | list) or len(start) != order):
            raise ValueError(f"This model remembers {order} states, so start= takes a tuple of {order}, oldest first.")
        codes = [self.model.structure.code(state, "start=") for state in ([start] if order == 1 else start)]
        return int(np.ravel_multi_index(codes, (n,) * order))

    def _is_state(self, code: int) -> Array:
        n = len(self.model.panel.states)
        return np.arange(n**self.model.order) % n == code

    def _long_run(self, at: Scenario, table: Callable[[Array], Array]) -> Array:
        at = self._checked(at)
        return self._evaluate(lambda x: self._ensemble(x, at).long_run(table))

    def transition_matrix(self, at: Scenario = None, *, steps: int = 1) -> pd.DataFrame:
        """The probabilities of each state `steps` on, origins by destinations.

        At a higher order the rows are histories. A mixture averages its chains' own k-step matrices. A row
        that the data cannot inform is NaN.
        """
        at, steps = self._checked(at), whole_number(steps, "steps")
        return self._by_origin(self._evaluate(lambda x: self._matrix(x, steps, at)))

    def stationary_distribution(self, at: Scenario = None, *, by_class: bool = False) -> pd.Series | pd.DataFrame:
        """The population's long-run shares. A mixture averages its chains' own.

        With several closed classes there is no single answer: `by_class=True` gives a row for each.
        """
        at, states = self._checked(at), self.model.panel.state_index("state")
        closed = self._closed_classes(at)
        if by_class:
            rows = [self._evaluate(partial(self._limit_from, history=members[0], at=at)) for members in closed]
            return pd.DataFrame(rows, self._class_names(closed), states)
        if len(closed) > 1:
            raise ValueError(
                f"There are {len(closed)} closed classes "
                f"({listing(f'{{{name}}}' for name in self._class_names(closed))}), so the long run depends on the "
                "start. Use by_class=True for one distribution each, and absorption_probabilities()."
            )
        return pd.Series(self._evaluate(lambda x: self._limit(x, at)), states, name="stationary")

    def _limit(self, x: Array, at: Scenario) -> Array:
        return self._ensemble(x, at).limit()

    def _limit_from(self, x: Array, history: int, at: Scenario) -> Array:
        return self._ensemble(x, at).placed_in(history).limit()

    def _closed_classes(self, at: Scenario) -> list[Array]:
        square, unknown = self._ensemble(self._x, at).union()
        leader, closed = chains.classify(square)
        return [np.flatnonzero(leader == first) for first in np.unique(leader[closed & ~unknown])]

    def _class_names(self, classes: list[Array]) -> pd.Index:
        labels = self._origins().tolist()
        names = [labels[group[0]] if len(group) == 1 else listing(labels[h] for h in group) for group in classes]
        return pd.Index(names, name="class", tupleize_cols=False)

    def communicating_classes(self, at: Scenario = None) -> pd.DataFrame:
        """The sets of states that reach one another, whether each is closed, and its period."""
        square, unknown = self._ensemble(self._x, self._checked(at)).union()
        (leader, closed), labels, rows = chains.classify(square), self._origins().tolist(), []
        for first in np.unique(leader):
            members = np.flatnonzero(leader == first)
            known = (None, None) if unknown[first] else (closed[first], chains.period(square, members) or None)
            rows.append(([labels[h] for h in members], *known))
        return pd.DataFrame(rows, columns=["states", "closed", "period"]).astype(
            {"closed": "boolean", "period": "Int64"}
        )

    def absorption_probabilities(self, at: Scenario = None) -> pd.DataFrame:
        """The probability of ending in each closed class, from each origin."""
        if not (closed := self._closed_classes(self._checked(at))):
            raise UnknownRowError
        masks = np.array([np.isin(np.arange(len(self._origins())), members) for members in closed])
        table = self._long_run(at, lambda square: np.minimum(chains.limit(square) @ masks.T, 1))
        return pd.DataFrame(table, self._origins(), self._class_names(closed))

    def mean_first_passage(self, at: Scenario = None) -> pd.DataFrame:
        """The mean steps to first reach each state, or to return to it: infinite unless that is certain."""
        targets = [self._is_state(code) for code in range(len(self.model.panel.states))]
        return self._by_origin(
            self._long_run(at, lambda square: np.stack([chains.mean_passage(square, t) for t in targets], axis=-1))
        )

    def first_passage(self, target: Any, steps: int, *, at: Scenario = None) -> pd.DataFrame:
        """The probability of having reached `target` by each step (rows), from each origin (columns)."""
        arrived, steps = (self._is_state(self.model.structure.code(target, "target")), whole_number(steps, "steps"))

        def table(square: Array) -> Array:
            reached, columns = np.zeros(square.shape[:-1]), []
            for _ in range(steps):
                columns.append(reached := (square @ np.where(arrived, 1, reached)[..., None])[..., 0])
            return np.stack(columns, axis=-1)

        return pd.DataFrame(self._long_run(at, table).T, pd.RangeIndex(1, steps + 1, name="step"), self._origins())

    def spell_lengths(self, at: Scenario = None) -> pd.Series:
        """The mean length of an unbroken stay that begins at each origin, the first step counted."""
        at, n = self._checked(at), len(self.model.panel.states)

        def table(matrices: Array) -> Array:
            history = np.arange(matrices.shape[1])
            state = history % n
            staying = np.eye(n, dtype=bool)[state]
            stay, leave = matrices[:, staying], (matrices * ~staying).sum(axis=-1)
            lengths = divide(np.ones(1), leave, np.inf)
            # Staying leads, within `order` steps, to the history that is all this state.
            for _ in range(self.model.order - 1):
                lengths = 1 + stay * np.where(stay > 0, lengths[:, (history * n + state) % len(history)], 0)
            return lengths[..., None]

        return pd.Series(
            self._evaluate(lambda x: self._ensemble(x, at).by_origin(table))[:, 0], self._origins(), name="mean spell"
        )

    def occupancy(self, steps: int, *, start: Any = None, at: Scenario = None) -> pd.DataFrame:
        """The share of the population in each state, from its first observation (step 0) to `steps` later.

        `start` keeps only those who start in one state. In a regression, time terms move along the horizon,
        and `at` may give a list with a value for each step.
        """
        at, history, steps = self._checked(at), self._history(start), whole_number(steps, "steps", 0)
        table = self._evaluate(lambda x: self.model._occupancy(x, steps, history, at))
        return pd.DataFrame(table, pd.RangeIndex(steps + 1, name="step"), self.model.panel.state_index("state"))

    def expected_time(self, steps: int, *, start: Any = None, at: Scenario = None) -> pd.Series:
        """The expected number of the next `steps` steps spent in each state. The start is not counted."""
        return self.occupancy(steps, start=start, at=at).iloc[1:].sum(skipna=False).rename("expected steps")

    def _new_panel(self, panel: Any) -> Panel:
        """Other data in the fit's states. A table is read exactly as the fitted data were."""
        fitted = self.model.panel
        if panel is None or panel is fitted:
            fitted.require_units("A result for each unit")
            return fitted
        if not isinstance(panel, Panel) and (fitted.reading or not fitted.covariates.per_unit):
            panel = read_alike(fitted, panel)
        require_panel(panel, None if self.model._takes_count_tables else type(self.model).__name__)
        panel.require_units("A result for each unit")
        if fitted.clock and panel.clock:
            panel = replace(panel, clock=panel.clock.in_step_with(fitted.clock))
        if self.model.options.get("gaps") == "truncate":
            panel = panel.truncated()
        return panel.with_states(fitted.states)

    def logpmf(self, panel: Any = None) -> pd.Series:
        """Each unit's log-probability, unweighted, in `panel` or in the fitted data.

        It is NaN for a unit that leaves a state whose row is not known.
        """
        panel = self._new_panel(panel)
        return pd.Series(self._logpmf(panel), panel.units, name="logpmf")

    def _logpmf(self, panel: Panel) -> Array:
        return self.model._logpmf(self._x, panel)

    def predict(self, panel: Any = None, *, steps: int = 1, at: Scenario = None) -> pd.DataFrame:
        """Each unit's state probabilities `steps` after its last observation, given its whole history.

        `at` supplies future covariates: a value, a list with one for each step, or a Series by unit. A
        covariate that varies in time is never carried forward unasked. A unit whose history is impossible
        under the fit, or whose next move has no estimate, gets NaN.
        """
        panel, at, steps = self._new_panel(panel), self._checked(at), whole_number(steps, "steps")
        require_panel(panel, "predict")
        table = self._evaluate(lambda x: self.model._forecast(x, panel, steps, at))
        return pd.DataFrame(table, panel.units, panel.state_index("state"))

    def simulate(
        self,
        n_units: int | None = None,
        length: int | None = None,
        *,
        start: Any = None,
        at: Scenario = None,
        rng: Seed = None,
    ) -> Panel:
        """A panel drawn from the fit.

        Parameters
        ----------
        n_units, length : int, optional
            By default the fitted panel's units, with their covariates, weights, lengths and gaps. With either
            one the sequences are complete; with `n_units`, covariates are drawn from the sample.
        start : state, optional
            Everyone's first state. A conditional fit otherwise keeps the observed ones.
        at : dict, optional
            Covariate values.
        rng : Generator or int, optional
        """
        generator, at = np.random.default_rng(rng), self._checked(at)
        model = self.model
        source, layout = _template(model.panel, n_units, length, generator)
        first = source.sequences.first if model.conditional else None
        if start is not None:
            first = np.full(len(source.sequences), model.structure.code(start, "start="))
        codes = model._draw(self._simulation_point(generator), source, layout.bounds, first, at, generator)
        codes[layout.codes == GAP] = GAP
        covariates = source.covariates
        if model._columns and (at or layout is not source.sequences):
            covariates = Covariates(scenario_frame(source, model._columns, layout, at or {}), None, False, len(layout))
        elif layout is not source.sequences:
            covariates = Covariates.none(len(layout))
        return replace(source, sequences=replace(layout, codes=codes), covariates=covariates, left_out={})

    def _simulation_point(self, rng: np.random.Generator) -> Array:
        return self._x

    def _binary(self, purpose: str) -> None:
        if len(self.model.panel.states) != 2 or self.model.order > 1:
            raise ValueError(
                f"{purpose} is for Markov-exchangeable models of two states: no higher order, no more states."
            )

    def distribution(self, length: int | None = None, *, at: Scenario = None) -> ExchangeableDistribution:
        """The fitted law of binary sequences of one length, by default the longest observed."""
        self._binary("distribution()")
        cells, at = (
            binary_cells(self.model.panel.max_length if length is None else whole_number(length, "length")),
            self._checked(at),
        )
        p = self._evaluate(lambda x: self.model._sequence_probabilities(x, cells, at))
        return ExchangeableDistribution.from_p(cells.length, p, states=self.model.panel.states)

    def central_moments(self, max_order: int = 4, *, at: Scenario = None) -> pd.DataFrame:
        """Cov[k, r] for each first state: for a mixture, the central moments of its mixing law."""
        self._binary("central_moments()")
        index, at = order_index(2, whole_number(max_order, "max_order", 2)), self._checked(at)
        k, r = np.array(index.tolist()).T
        table = self._evaluate(lambda x: self.model._central_moments(x, k, r, at))
        return pd.DataFrame(table, index, self.model.panel.state_index("first"))


def _template(
    panel: Panel, n_units: int | None, length: int | None, rng: np.random.Generator
) -> tuple[Panel, Sequences]:
    """The units to simulate, one for each sequence, and the positions that they will have."""
    size = panel.n_sequences if n_units is None else whole_number(n_units, "n_units")
    steps = panel.max_length if length is None else whole_number(length, "length")
    if size * (steps if n_units or length else panel.sequences.lengths.mean()) > _MAX_SIMULATED:
        raise ValueError(f"A simulation is limited to {_MAX_SIMULATED:,} observations. Give n_units and length.")
    if n_units is not None:
        chosen = rng.choice(len(panel.units), size, p=panel.unit_weights / panel.unit_weights.sum())
        panel = replace(panel.take(chosen), sampling_weights=None)
    elif panel.frequencies is not None:
        panel = panel.take(np.repeat(np.arange(len(panel.units)), panel.frequencies.astype(np.int64)))
    if n_units is not None or panel.frequencies is not None:
        covariates = replace(panel.covariates, n_supplied=size, rank=None, interleaved=False)
        # These units are new, so the columns that identified the old ones no longer say how to read them.
        units = pd.RangeIndex(size, name=panel.units.name)
        panel = replace(panel, units=units, frequencies=None, covariates=covariates, reading=None)
    panel = replace(panel, source=None, has_units=True)
    if n_units is None and length is None:
        return panel, panel.sequences
    blank = Sequences(np.zeros(size * steps, dtype=np.int16), np.arange(size + 1) * steps, len(panel.states))
    return replace(panel, is_count_table=False), blank
