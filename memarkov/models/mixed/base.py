"""The options, likelihood and maximum of a regression with unit effects."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import optimize, special

from memarkov.aliases import Array, Label, Scenario, UserValue
from memarkov.base.interface import Refit
from memarkov.base.model import PanelModel, ResultsT
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline
from memarkov.estimation.search import Effort
from memarkov.likelihood.layout import LayoutBuilder, write
from memarkov.models.latent.base import OnRegression
from memarkov.models.latent.losses import starts_late, states_before_fitted_moves
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.models.mixed.integral import Integral
from memarkov.models.mixed.likelihood import DistinctUnits, MixedLikelihood
from memarkov.models.mixed.population import MixedPopulation
from memarkov.models.mixed.slots import EffectSlots
from memarkov.models.mixed.solver import MixedSolver
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.numerics.covariance import Covariance, combine, of_proportions
from memarkov.numerics.newton import Optimum

_LINKS = ("logit", "probit", "ordinal")
_TRIED_SDS = (0.0, 0.5, 2.0, 8.0)


class MixedModel(OnRegression, PanelModel[ResultsT]):
    """The coordinates are the regression's, and then those of the `effects`.

    Attributes
    ----------
    starts_late : bool
        Whether most units' first moves are left out, so that a unit's baseline is not its first state.
    baseline_table : array (states, states)
        The share of the units with each first state (rows) and each baseline (columns).
    """

    formula_option = "formula"
    gap_choices = ("exact", "pairs", "truncate")

    def __init__(
        self,
        panel: Panel,
        formula: str = "1",
        *,
        factors: int | None = None,
        by_origin: bool = False,
        first_state: bool = True,
        link: str = "logit",
        reference: Label = None,
        pooled: str | Sequence[str] | None = None,
        nonproportional: str | Sequence[str] | None = None,
        thresholds: str = "by_origin",
        initial: str | None = None,
        conditional: bool = False,
        absorbing: Sequence[Label] | None = None,
        forbidden: Sequence[tuple[Label, Label]] | None = None,
        gaps: str = "exact",
        exact_entry: Sequence[Label] | None = None,
        followed_until: UserValue = None,
        missing: str | None = None,
        advance: Mapping[Hashable, float] | None = None,
        namespace: Mapping[str, UserValue] | None = None,
    ) -> None:
        super().__init__(
            panel,
            conditional=conditional,
            absorbing=absorbing,
            forbidden=forbidden,
            gaps=gaps,
            exact_entry=exact_entry,
            followed_until=followed_until,
        )
        if link not in _LINKS:
            raise ValueError(
                f"link must be 'logit', 'probit' or 'ordinal', not {link!r}. Under a log link, a large enough effect "
                "would give a probability above 1."
            )
        regression = self._build_regression(
            panel,
            formula=formula,
            link=link,
            reference=reference,
            pooled=pooled,
            nonproportional=nonproportional,
            thresholds=thresholds,
            initial=initial,
            missing=missing,
            advance=advance,
            namespace=namespace,
        )
        self.starts_late = bool(
            self.learn("starts late", lambda: np.array(starts_late(regression.likelihood, self.panel)))
        )
        self.baseline_table = self.learn("baselines", self._baseline_table)
        self._learn_losses(counts_first=not self.starts_late)
        builder = LayoutBuilder(regression.layout)
        self.effects = EffectSlots.lay_out(
            builder, regression, factors, bool(by_origin), bool(first_state), self.baseline_table.sum(axis=0)
        )
        own = {"factors": self.effects.n_factors, "by_origin": bool(by_origin), "first_state": bool(first_state)}
        self.options = regression.options | own
        self.layout = builder.build()
        n_unidentified = self.learn("unidentified terms", lambda: np.array(self._n_unidentified_terms()))
        n_own = len(self.layout) - len(regression.layout)
        self.set_layout(self.layout, regression.df_model + n_own - int(n_unidentified))

    def _n_unidentified_terms(self) -> int:
        """How many of the first state's terms the regression's own columns already stand for."""
        if not self.effects.terms.size:
            return 0
        return self.solver.n_null() - sum(solver.n_null for solver in self.regression.solvers)

    def _baselines_of(self, moves: RegressionLikelihood, panel: Panel) -> Array:
        return states_before_fitted_moves(moves, panel) if self.starts_late else moves.first

    @cached_property
    def _fitted_baselines(self) -> Array:
        return self._baselines_of(self.regression.likelihood, self.panel)

    def baselines(self, panel: Panel) -> Array:
        """The state (units,) whose terms each unit of a panel has."""
        if not self.starts_late:
            return panel.sequences.first
        if panel is self.panel:
            return self._fitted_baselines
        return self._baselines_of(self.moves_of(panel), panel)

    def _baseline_table(self) -> Array:
        panel = self.panel
        table = np.zeros((len(panel.states), len(panel.states)))
        np.add.at(table, (panel.sequences.first, self._fitted_baselines), panel.unit_weights)
        return table / table.sum()

    def _distinct_units(self, moves: RegressionLikelihood, baselines: Array) -> tuple[UnitMoves, DistinctUnits]:
        size = len(self.layout)
        equations = [self.effects.extended(eq, block.entries, size) for block, eq in self.regression.equations.values()]
        columns = self.effects.first_columns[:, baselines]
        distinct, example, index = UnitMoves.of(moves, equations, columns).merged([moves.first])
        return distinct, DistinctUnits(moves.first[example], baselines[example], index)

    @cached_property
    def _fitted_units(self) -> tuple[UnitMoves, DistinctUnits]:
        return self._distinct_units(self.regression.likelihood, self._fitted_baselines)

    @cached_property
    def solver(self) -> MixedSolver:
        """That of the fitted units."""
        return MixedSolver(self.regression, self.effects, self._fitted_units[0], len(self.layout))

    @cached_property
    def likelihood(self) -> MixedLikelihood:
        """The likelihood of the fitted units."""
        _, units = self._fitted_units
        return MixedLikelihood(self.solver.integral, self.solver.inverse, self.regression.initial_slots, units)

    def likelihood_of(self, moves: RegressionLikelihood, panel: Panel) -> MixedLikelihood:
        """The likelihood of a panel's moves, as the regression has read them."""
        distinct, units = self._distinct_units(moves, self._baselines_of(moves, panel))
        integral = Integral(distinct, self.effects.n_factors)
        return MixedLikelihood(integral, np.eye(len(self.layout)), self.regression.initial_slots, units)

    def likelihood_on(self, panel: Panel) -> MixedLikelihood:
        return self.likelihood_of(self.moves_of(panel), panel)

    def likelihood_along(self, timeline: Timeline) -> MixedLikelihood:
        return self.likelihood_of(self.regression.likelihood_along(timeline), timeline.panel)

    def population(self, x: Array, at: Scenario = None) -> MixedPopulation:
        return MixedPopulation(self, x, at)

    def start(self) -> Array:
        x = np.zeros(len(self.layout))
        x[: len(self.regression.layout)] = self.regression.start()
        return self.effects.with_loadings(x, np.eye(*self.effects.loadings.shape))

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        solver = self.solver
        objective = self.likelihood.objective(weights)
        if start is None:
            optimum = solver.search(self.without_effects(weights).x, objective.weights, effort)
        else:
            optimum = solver.climb(solver.inverse @ start, objective.weights, effort.maxiter)
        x = optimum.x.copy()
        first_counts = self.regression.likelihood.first_counts(weights)
        write(x, self.regression.initial_slots, first_counts / first_counts.sum())
        return replace(optimum, x=x, value=objective.value(x))

    def _covariance_with(self, x: Array, weights: Array | None) -> Covariance:
        parts = [(np.arange(len(x)), self.solver.covariance(x, self.likelihood.objective(weights).weights))]
        initial = self.regression.initial_slots
        if (initial >= 0).any():
            parts.insert(0, (initial, of_proportions(self.regression.likelihood.first_counts(weights))))
        return combine(len(x), parts)

    def covariance(self, x: Array) -> Covariance:
        """An edge that leads off a loading of zero gets the length at which the likelihood has lost 1.92."""
        covariance = self._covariance_with(x, self.panel.weights)
        edges = covariance.edges.copy()
        loadings = self.effects.loadings
        at_zero = np.abs(edges[loadings[loadings >= 0]]).max(axis=0, initial=0) > 0.99
        for edge in np.flatnonzero(at_zero):
            edges[:, edge] *= self._plausible_distance(x, edges[:, edge])
        return replace(covariance, edges=edges)

    def loss_along(self, x: Array, direction: Array) -> Callable[[float], float]:
        """The end of an interval needs few digits, so the nodes need not settle."""
        weights = self.likelihood.objective(self.panel.weights).weights
        highest = self.solver.rough_value(x, weights)
        return lambda distance: highest - self.solver.rough_value(x + distance * direction, weights)

    def _plausible_distance(self, x: Array, direction: Array) -> float:
        loss = self.loss_along(x, direction)
        allowed = special.ndtri(0.025) ** 2 / 2
        for inside, outside in pairwise(_TRIED_SDS):
            if loss(outside) > allowed:
                return float(optimize.brentq(lambda distance: loss(distance) - allowed, inside, outside, xtol=1e-3))
        return np.inf

    def refit(self, weights: Array, x: Array, effort: Effort) -> Refit:
        optimum = self.maximize(weights, effort, x)
        return Refit(replace(optimum, undetermined=self._covariance_with(optimum.x, weights).unidentified))

    def nearest_valid(self, x: Array) -> Array:
        return x if self.recalled is not None else self.solver.nearest_valid(x)
