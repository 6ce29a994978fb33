"""What a fitted model says: matrices, forecasts, long-run behaviour and simulated panels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, Scenario, UserData
from memarkov.arguments import require_panel, whole_number
from memarkov.base.model import AnyModel
from memarkov.data.covariates import Covariates
from memarkov.data.design.scenarios import scenario_frame
from memarkov.data.frames import product_index
from memarkov.data.new_data import read_alike
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.exchangeable.cells import binary_cells
from memarkov.exchangeable.distribution import BlankValueError, ExchangeableDistribution, order_index
from memarkov.numerics import chains
from memarkov.numerics.arrays import Seed
from memarkov.population import tables
from memarkov.population.base import Population
from memarkov.population.ensemble import Table, UnknownRowError
from memarkov.population.schedules import Schedule
from memarkov.population.walks import Cast
from memarkov.report.text import listing

ModelT = TypeVar("ModelT", bound=AnyModel, covariant=True)


class Quantities(ABC, Generic[ModelT]):
    """The methods that all results share. Each checks its arguments, asks the model's population, and adds labels.

    `at` is a dict of covariate values for a model that has covariates. Those left out are averaged over the
    sample. A table by origin describes a random member of the population who is placed in that state.

    Attributes
    ----------
    point : array
        The estimate in the model's full coordinates, of which `params` is a part.
    """

    point: Array

    @property
    @abstractmethod
    def model(self) -> ModelT:
        """The model that was fitted."""

    def population(self, at: Scenario = None) -> Population:
        """The object from which every quantity comes, at the estimate. It gives arrays without labels."""
        return self._population(self.point, self._checked(at))

    def _population(self, x: Array, at: Scenario) -> Population:
        return self.model.population(x, at).without(self._undetermined)

    @cached_property
    def _undetermined(self) -> Array | None:
        return self.model.undetermined(self.point, self.model.panel.weights)

    def _evaluate(self, function: Callable[[Array], Array]) -> Array:
        """The estimate of a function of the coordinates."""
        return function(self.point)

    def _ask(self, at: Scenario, question: Callable[[Population], Array]) -> Array:
        """The estimate of a function of the population."""
        at = self._checked(at)
        return self._evaluate(lambda x: question(self._population(x, at)))

    def _checked(self, at: Scenario) -> Scenario:
        if at is None:
            return None
        if isinstance(at, pd.Series):
            at = at.to_dict()
        if not hasattr(at, "keys"):
            hint = " A number of steps goes in steps=." if isinstance(at, int) else ""
            raise TypeError(f"at= takes a dict of covariate values, not {at!r}.{hint}")
        names = self.model.covariate_names
        for name in at:
            if name not in names:
                uses = f"uses only {listing(map(repr, names))}" if names else "has no covariates"
                raise ValueError(f"at= names {name!r}, but this model {uses}.")
        return dict(at) or None

    def _origins(self) -> pd.Index:
        panel = self.model.panel
        order = self.model.order
        if order == 1:
            return panel.state_index("from")
        return product_index([panel.states] * order, names=[f"t-{back}" for back in range(order, 0, -1)])

    def _by_origin(self, table: Array) -> pd.DataFrame:
        return pd.DataFrame(table, self._origins(), self.model.panel.state_index("to"))

    def _history(self, start: Label) -> int | None:
        """The number of the history that `start=` names."""
        if start is None:
            return None
        order = self.model.order
        if order == 1:
            return self.model.structure.code(start, "start=")
        if not isinstance(start, tuple | list) or len(start) != order:
            raise ValueError(f"This model remembers {order} states, so start= takes a tuple of {order}, oldest first.")
        codes = [self.model.structure.code(state, "start=") for state in start]
        return int(np.ravel_multi_index(codes, (len(self.model.panel.states),) * order))

    def _ending_in(self, code: int) -> Array:
        """The mask of the histories whose last state is this."""
        n = len(self.model.panel.states)
        return np.arange(n**self.model.order) % n == code

    def _long_run(self, at: Scenario, table: Table) -> Array:
        return self._ask(at, lambda population: population.ensemble().long_run(table))

    def transition_matrix(self, at: Scenario = None, *, steps: int = 1) -> pd.DataFrame:
        """The probabilities of each state `steps` on, origins by destinations.

        At a higher order the rows are histories. A mixture averages its chains' own k-step matrices. A row
        that the data cannot inform is NaN.
        """
        steps = whole_number(steps, "steps")
        return self._by_origin(self._ask(at, lambda population: population.matrix(steps)))

    def stationary_distribution(self, at: Scenario = None, *, by_class: bool = False) -> pd.Series | pd.DataFrame:
        """The population's long-run shares. A mixture averages its chains' own.

        With several closed classes there is no single answer: `by_class=True` gives a row for each.
        """
        states = self.model.panel.state_index("state")
        closed = self._closed_classes(at)
        if by_class:
            rows = [self._ask(at, partial(_limit_from, members[0])) for members in closed]
            return pd.DataFrame(rows, self._class_names(closed), states)
        if len(closed) > 1:
            names = listing(f"{{{name}}}" for name in self._class_names(closed))
            raise ValueError(
                f"There are {len(closed)} closed classes ({names}), so the long run depends on the start. "
                "Use by_class=True for one distribution each, and absorption_probabilities()."
            )
        return pd.Series(self._ask(at, lambda population: population.limit()), states, name="stationary")

    def _closed_classes(self, at: Scenario) -> list[Array]:
        """The histories of each class that nobody leaves."""
        square, unknown = self.population(at).ensemble().union()
        leader, closed = chains.classify(square)
        return [np.flatnonzero(leader == first) for first in np.unique(leader[closed & ~unknown])]

    def _class_names(self, classes: list[Array]) -> pd.Index:
        labels = self._origins().tolist()
        names = []
        for members in classes:
            own = [labels[history] for history in members]
            names.append(own[0] if len(own) == 1 else listing(own))
        return pd.Index(names, name="class", tupleize_cols=False)

    def communicating_classes(self, at: Scenario = None) -> pd.DataFrame:
        """The sets of states that reach one another, whether each is closed, and its period."""
        square, unknown = self.population(at).ensemble().union()
        leader, closed = chains.classify(square)
        labels = self._origins().tolist()
        rows = []
        for first in np.unique(leader):
            members = np.flatnonzero(leader == first)
            row: dict[str, object] = {"states": [labels[history] for history in members]}
            if not unknown[first]:
                row |= {"closed": closed[first], "period": chains.period(square, members) or None}
            rows.append(row)
        table = pd.DataFrame(rows, columns=["states", "closed", "period"])
        return table.astype({"closed": "boolean", "period": "Int64"})

    def absorption_probabilities(self, at: Scenario = None) -> pd.DataFrame:
        """The probability of ending in each closed class, from each origin."""
        closed = self._closed_classes(at)
        if not closed:
            raise UnknownRowError
        table = self._long_run(at, partial(tables.absorption, closed))
        return pd.DataFrame(table, self._origins(), self._class_names(closed))

    def mean_first_passage(self, at: Scenario = None) -> pd.DataFrame:
        """The mean steps to first reach each state, or to return to it: infinite unless that is certain."""
        targets = [self._ending_in(code) for code in range(len(self.model.panel.states))]
        return self._by_origin(self._long_run(at, partial(tables.mean_passages, targets)))

    def first_passage(self, target: Label, steps: int, *, at: Scenario = None) -> pd.DataFrame:
        """The probability of having reached `target` by each step (rows), from each origin (columns)."""
        arrived = self._ending_in(self.model.structure.code(target, "target"))
        steps = whole_number(steps, "steps")
        table = self._long_run(at, partial(tables.reached_by, arrived, steps))
        return pd.DataFrame(table.T, pd.RangeIndex(1, steps + 1, name="step"), self._origins())

    def spell_lengths(self, at: Scenario = None) -> pd.Series:
        """The mean length of an unbroken stay that begins at each origin, the first step counted."""
        lengths = self._ask(at, lambda population: population.spell_lengths())
        return pd.Series(lengths, self._origins(), name="mean spell")

    def occupancy(self, steps: int, *, start: Label = None, at: Scenario = None) -> pd.DataFrame:
        """The share of the population in each state, from its first observation (step 0) to `steps` later.

        `start` keeps only those who start in one state. In a regression, time terms move along the horizon,
        and `at` may give a list with a value for each step.
        """
        history = self._history(start)
        steps = whole_number(steps, "steps", 0)
        table = self._ask(at, lambda population: population.occupancy(steps, history))
        return pd.DataFrame(table, pd.RangeIndex(steps + 1, name="step"), self.model.panel.state_index("state"))

    def expected_time(self, steps: int, *, start: Label = None, at: Scenario = None) -> pd.Series:
        """The expected number of the next `steps` steps spent in each state. The start is not counted."""
        later = self.occupancy(steps, start=start, at=at).iloc[1:]
        return later.sum(skipna=False).rename("expected steps")

    def _new_panel(self, panel: UserData) -> Panel:
        """Other data in the fit's states. A table is read exactly as the fitted data were."""
        fitted = self.model.panel
        if panel is None or panel is fitted:
            fitted.require_units("A result for each unit")
            return fitted
        if not isinstance(panel, Panel) and (fitted.reading or not fitted.covariates.per_unit):
            panel = read_alike(fitted, panel)
        require_panel(panel, None if self.model.takes_count_tables else type(self.model).__name__)
        panel.require_units("A result for each unit")
        if fitted.clock and panel.clock:
            panel = replace(panel, clock=panel.clock.in_step_with(fitted.clock))
        if self.model.options["gaps"] == "truncate":
            panel = panel.truncated()
        self.model.check_panel(panel)
        return panel.with_states(fitted.states)

    def logpmf(self, panel: UserData = None) -> pd.Series:
        """Each unit's log-probability, unweighted, in `panel` or in the fitted data.

        It is NaN for a unit that leaves a state whose row is not known.
        """
        panel = self._new_panel(panel)
        return pd.Series(self._logpmf(panel), panel.units, name="logpmf")

    def _logpmf(self, panel: Panel) -> Array:
        if panel is self.model.panel:
            # The fitted units' own terms do not depend on anything that the fit left open.
            return self.population().logpmf(panel)
        return self._ask(None, lambda population: population.logpmf(panel))

    def predict(self, panel: UserData = None, *, steps: int = 1, at: Scenario = None) -> pd.DataFrame:
        """Each unit's state probabilities `steps` after its last visit, censored or not, given its whole history.

        `at` supplies future covariates: a value, a list with one for each step, or a Series by unit. A
        covariate that varies in time is never carried forward unasked. A unit whose history is impossible
        under the fit, or whose next move has no estimate, gets NaN.
        """
        panel = self._new_panel(panel)
        steps = whole_number(steps, "steps")
        require_panel(panel, "predict")
        table = self._ask(at, lambda population: population.forecast(panel, steps))
        return pd.DataFrame(table, panel.units, panel.state_index("state"))

    def simulate(
        self,
        n_units: int | None = None,
        length: int | None = None,
        *,
        start: Label = None,
        at: Scenario = None,
        rng: Seed = None,
    ) -> Panel:
        """A panel drawn from the fit.

        Parameters
        ----------
        n_units, length : int, optional
            By default the fitted panel's units, with their covariates, weights, lengths and gaps. With either
            one the sequences are complete; with `n_units`, covariates are drawn from the sample. Where a
            state was censored, the label is recorded if it fits the simulated state. An exact entry is recorded
            when it happens, and a unit whose real rows stopped at one goes on with the visits of another unit.
        start : state, optional
            Everyone's first state. A conditional fit otherwise keeps the observed ones.
        at : dict, optional
            Covariate values.
        rng : Generator or int, optional
        """
        generator = np.random.default_rng(rng)
        at = self._checked(at)
        model = self.model
        if n_units is not None and length is None:
            length = model.timeline.panel.max_length
        cast = Cast.of(model.panel, n_units, length, generator)
        schedule = self._schedule(cast, generator)
        if schedule is not None:
            cast = Cast(schedule.units, schedule.units.sequences)
        if start is not None:
            cast = replace(cast, first=np.full(len(cast.positions), model.structure.code(start, "start=")))
        elif model.conditional:
            cast = replace(cast, first=cast.units.sequences.first)
        codes = self._population_to_simulate(cast, at, generator).draw(cast, generator)
        if schedule is None:
            codes[cast.positions.codes == GAP] = GAP
        sequences = replace(cast.positions, codes=codes)
        covariates = self._simulated_covariates(cast, at)
        drawn = replace(cast.units, sequences=sequences, covariates=covariates, censored=None, left_out={})
        if schedule is not None:
            return schedule.recorded(drawn)
        if cast.keeps_positions:
            return drawn
        return replace(drawn, move_weights=None)

    def _schedule(self, cast: Cast, rng: np.random.Generator) -> Schedule | None:
        """When the cast is looked at, unless that is just where its positions have a state."""
        panel = self.model.panel
        exact = self.model.exact_entry
        if not cast.keeps_positions or (exact is None and panel.censored is None):
            return None
        until = np.full(len(panel.units), np.nan) if exact is None else exact.last_steps(panel)
        # The cast has a unit for each copy.
        return Schedule.of(cast.units, exact, np.repeat(until, panel.copies.astype(np.int64)), rng)

    def _simulated_covariates(self, cast: Cast, at: Scenario) -> Covariates:
        model = self.model
        if cast.keeps_positions and not at:
            return cast.units.covariates
        if not model.covariate_names:
            return Covariates.none(len(cast.positions))
        names = model.columns_read if cast.keeps_positions else model.covariate_names
        return Covariates(scenario_frame(cast.units, names, cast.positions, at or {}), None, False, len(cast.positions))

    def _population_to_simulate(self, cast: Cast, at: Scenario, rng: np.random.Generator) -> Population:
        return self._population(self.point, at)

    def _require_binary(self, purpose: str) -> None:
        if len(self.model.panel.states) != 2 or self.model.order > 1:
            raise ValueError(
                f"{purpose} is for Markov-exchangeable models of two states: no higher order, no more states."
            )

    def distribution(self, length: int | None = None, *, at: Scenario = None) -> ExchangeableDistribution:
        """The fitted law of binary sequences of one length, by default the longest observed."""
        self._require_binary("distribution()")
        panel = self.model.panel
        cells = binary_cells(panel.max_length if length is None else whole_number(length, "length"))
        probabilities = self._ask(at, lambda population: population.sequence_probabilities(cells))
        try:
            return ExchangeableDistribution.from_p(cells.length, probabilities, states=panel.states)
        except BlankValueError:
            raise ValueError(
                "The law of sequences of this length depends on parameters that the data do not determine. "
                "summary() lists them. Ask for a shorter length, or simplify the model."
            ) from None

    def central_moments(self, max_order: int = 4, *, at: Scenario = None) -> pd.DataFrame:
        """Cov[k, r] for each first state: for a mixture, the central moments of its mixing law."""
        self._require_binary("central_moments()")
        index = order_index(2, whole_number(max_order, "max_order", 2))
        k, r = np.array(index.tolist()).T
        table = self._ask(at, lambda population: population.central_moments(k, r))
        return pd.DataFrame(table, index, self.model.panel.state_index("first"))


def _limit_from(history: int, population: Population) -> Array:
    return population.ensemble().placed_in(history).limit()
