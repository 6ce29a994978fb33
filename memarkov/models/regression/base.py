"""A regression's coordinates, likelihood and maximum."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from memarkov.aliases import Array, Label, Scenario, UserValue
from memarkov.arguments import check_size
from memarkov.base.interface import Coverage, Refit
from memarkov.base.model import PanelModel, Predicts, ResultsT
from memarkov.data.design.factors import FORMAT_1
from memarkov.data.design.formulas import Design, as_term_list
from memarkov.data.design.lookup import unit_columns
from memarkov.data.design.motion import Motion, Motions, Moving, check_advance
from memarkov.data.design.moves import MoveRules
from memarkov.data.design.scenarios import unit_scenario
from memarkov.data.design.sources import column_names, map_timelines, read_transitions, table_columns
from memarkov.data.design.transitions import MISSING_COVARIATE, Transitions
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline
from memarkov.estimation.search import Effort, joined
from memarkov.likelihood.layout import ONE, LayoutBuilder, write
from memarkov.models.regression import checks
from memarkov.models.regression.by_draw import moves_by_draw
from memarkov.models.regression.cases import Cases, opening_origins, states_left
from memarkov.models.regression.coefficients import FittedCoefficients
from memarkov.models.regression.coupled import CoupledSolver
from memarkov.models.regression.designs import ScenarioDesigns
from memarkov.models.regression.equations import (
    FIRST_STATE,
    first_state_block,
    nominal_blocks,
    opening_blocks,
    ordinal_blocks,
)
from memarkov.models.regression.evidence import add_sums, sums_over_draws
from memarkov.models.regression.families import fitted_families
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.models.regression.observations import CovariateRows, observe, observe_moves
from memarkov.models.regression.partitioned import PortableFit
from memarkov.models.regression.solver import BlockSolver
from memarkov.models.regression.step_formula import StepFormula
from memarkov.numerics.arrays import Matrix
from memarkov.numerics.constrained import restore
from memarkov.numerics.covariance import Covariance, combine, of_proportions
from memarkov.numerics.newton import Optimum
from memarkov.numerics.robust import Evidence, from_moments
from memarkov.report.alerts import warn
from memarkov.variance.draws import Draws


class RegressionModel(PanelModel[ResultsT]):
    """Transition probabilities through a link. Without gaps, the likelihood splits into concave blocks.

    Attributes
    ----------
    design, initial_design : Design
        The formulas for the moves, and for the first state if it has one.
    blocks : list of Block
    equations : dict
        The block and equation of each origin that has a choice of destinations.
    motions : Motions
        How the covariates move, as learned from the fitted data.
    rules : MoveRules
        How the moves of any panel are read.
    solvers : list of BlockSolver
        One for each of the likelihood's parts, under the panel's own weights.
    coefficients : FittedCoefficients
    """

    formula_option = "formula"
    takes_count_tables = True
    takes_sets = True
    takes_move_weights = True
    gap_choices = ("exact", "pairs", "truncate")
    likelihood: RegressionLikelihood

    def __init__(
        self,
        panel: Panel,
        formula: str = "1",
        *,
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
        checks.check_formula(self.panel, formula)
        pooled = as_term_list(pooled)
        nonproportional = as_term_list(nonproportional)
        checks.check_link(self.panel, link, reference, thresholds, nonproportional)
        if initial is not None and (self.conditional or len(panel.states) < 2):
            raise ValueError("initial= models the first state, which a conditional fit takes as given.")
        checks.check_gaps(gaps, missing, has_exact_entry=self.exact_entry is not None)
        self.formula = formula
        self.link = link

        columns = column_names(self.panel)
        self.design = Design(formula, columns, pooled=pooled, nonproportional=nonproportional, namespace=namespace)
        self.initial_design = Design(initial, columns, namespace=namespace) if initial else None
        names_used = dict(self.design.namespace)
        if self.initial_design:
            names_used |= self.initial_design.namespace
        self.options |= {
            "formula": formula,
            "link": link,
            "reference": reference,
            "pooled": pooled,
            "nonproportional": nonproportional,
            "thresholds": thresholds,
            "initial": initial or None,
            "missing": missing,
            "advance": check_advance(advance, table_columns(self.panel, self.design.variables)),
            "namespace": names_used,
        }
        self.order = checks.order_of(self.panel, self.design)

        self.motions = Motions(self.timeline.panel, self.options["advance"], carries=missing == "previous")
        self.rules = self._move_rules()

        cases, rows = self._learn()
        layout = self._lay_out(opening_origins(cases)).build()
        self.likelihood = self._observe(self.panel, cases, rows)
        self.solvers = self._solvers_with(self.panel.weights)
        self.set_layout(layout, len(layout.free) - self._n_unidentified())
        null = np.zeros((len(layout), 0))
        for solver in self.solvers:
            own = np.zeros((len(layout), solver.n_null))
            own[solver.block.entries] = solver.null
            null = np.hstack([null, own])
        self.coefficients = FittedCoefficients(layout, null)

    def _move_rules(self) -> MoveRules:
        # A fit from a file of format 1 used only the pairs, and only the values in the table.
        is_format_1 = FORMAT_1 in self.design.namespace
        motions = None if is_format_1 else self.motions
        if is_format_1 and self.panel.source is not None:
            # Such a file does not say how the covariates of its Dask frame moved, so forecasts must be given them.
            self.motions.adopt(dict.fromkeys(table_columns(self.panel, self.design.variables), Motion(Moving.FREE)))
        sums_gaps = self.options["gaps"] != "pairs" and not is_format_1
        return MoveRules(self.design.variables, self.order, self.structure.absorbing, sums_gaps, motions)

    def _learn(self) -> tuple[Cases, CovariateRows]:
        """Read the moves, settle which origins have a row, and let the formulas learn from the data."""
        panel = self.panel
        transitions = read_transitions(self.timeline, self.rules, self.exact_entry)
        checks.check_any_moves(panel, transitions)
        has_no_choice = self.structure.allowed.sum(axis=1) == 1
        was_left = self.structure.known & states_left(transitions, panel.weights, len(panel.states))
        self.structure = replace(self.structure, known=was_left | has_no_choice)
        cases = Cases.of(panel, transitions, self.structure.moves)
        values = self.design.learn(cases.columns, cases.copies(panel))
        if self.initial_design:
            columns = unit_columns(panel, self.initial_design.variables, "initial=", constant=False)
            self.initial_design.learn(columns, panel.frequencies)
        return cases, CovariateRows.of(self.design, values, len(cases))

    def _n_unidentified(self) -> int:
        """The number of directions of the parameters that change the probability of nothing that was seen."""
        n_null = sum(solver.n_null for solver in self.solvers)
        coupled = self.solvers[-1] if self.solvers else None
        if isinstance(coupled, CoupledSolver) and not checks.visits_span_the_design(self.likelihood):
            return n_null + coupled.n_unidentified
        return n_null

    def _lay_out(self, openings: list[int]) -> LayoutBuilder:
        structure = self.structure
        n = len(structure.states)
        sets_of_slopes = n if self.link == "ordinal" else int(structure.moves.sum()) - n
        n_by_threshold = n * (n - 2) * int((self.design.is_nonproportional & ~self.design.is_pooled).sum())
        check_size(sets_of_slopes * len(self.design.names) + n_by_threshold, "Use fewer terms or states.")
        builder = LayoutBuilder()
        self.initial_slots = np.full(n, ONE)
        self.blocks = []
        if self.initial_design:
            self.blocks.append(first_state_block(builder, structure, self.initial_design))
        elif not self.conditional:
            self.initial_slots = structure.initial_slots(builder)
        self.blocks += opening_blocks(builder, structure, openings)
        if self.link == "ordinal":
            self.blocks += ordinal_blocks(builder, structure, self.design, self.options["thresholds"] == "shared")
        else:
            reference = self.options["reference"]
            code = None if reference is None else structure.code(reference, "reference=")
            self.blocks += nominal_blocks(builder, structure, self.design, self.link, code)
        self.equations = {equation.origin: (block, equation) for block in self.blocks for equation in block.equations}
        return builder

    @cached_property
    def designs(self) -> ScenarioDesigns:
        """The design rows of any scenario."""
        cases = self.likelihood.cases
        return ScenarioDesigns(StepFormula(self.design, self.panel, cases.columns, self.order), cases, self.exposure)

    @cached_property
    def exposure(self) -> Array | None:
        """The number of moves at risk at each of the likelihood's cases, or None if it is 1 at each."""
        return self.likelihood.exposure(self.panel.weights)

    def first_rows(self, panel: Panel, at: Scenario = None) -> CovariateRows:
        """Each unit's row of the formula for the first state."""
        formula = self.initial_design
        assert formula is not None
        columns = unit_scenario(panel, formula.variables, at or {}, "initial=", constant=False)
        return CovariateRows.of(formula, formula.evaluate(columns), len(panel.units))

    def _observe(self, panel: Panel, cases: Cases, rows: CovariateRows) -> RegressionLikelihood:
        n = len(panel.states)
        first = panel.sequences.first
        transitions = cases.transitions
        destinations = {origin: equation.destinations for origin, (_, equation) in self.equations.items()}
        observed = {}
        if self.initial_design:
            states = destinations.pop(FIRST_STATE)
            observed[FIRST_STATE] = observe(states, n, self.first_rows(panel), first, np.arange(len(first)))
        observed |= observe_moves(destinations, n, transitions, lambda origin: rows.part(cases.pairs_from(origin)))
        ruled_out = np.zeros(0, dtype=np.int64)
        if transitions.units is not None and not self.structure.allowed.all():
            ruled_out = transitions.units_that_make(~self.structure.allowed)
        return RegressionLikelihood(self.blocks, observed, rows, cases, self.initial_slots, first, ruled_out)

    def likelihood_of(self, timeline: Timeline, rules: MoveRules) -> RegressionLikelihood:
        """The likelihood of any timeline whose moves are read by these rules."""
        transitions = read_transitions(timeline, rules, self.exact_entry)
        cases = Cases.of(timeline.panel, transitions, self.structure.moves)
        rows = CovariateRows.of(self.design, self.design.evaluate(cases.columns), len(cases))
        return self._observe(timeline.panel, cases, rows)

    def likelihood_along(self, timeline: Timeline) -> RegressionLikelihood:
        return self.likelihood_of(timeline, self.rules)

    def likelihood_on(self, panel: Panel) -> RegressionLikelihood:
        likelihood = self.likelihood_along(self.timeline_of(replace(panel, frequencies=None)))
        n_lost = likelihood.transitions.left_out.get(MISSING_COVARIATE, 0)
        if n_lost:
            warn(
                f"{n_lost:,} {MISSING_COVARIATE} are left out of these log-probabilities, as they would be from a fit."
            )
        return likelihood

    def with_rules(self, rules: MoveRules) -> Self:
        """This model, with its layout and whatever it learned, on the moves that other rules keep."""
        other = self.with_panel(self.panel)
        for name in ("exposure", "designs"):
            vars(other).pop(name, None)
        other.rules = rules
        other.likelihood = self.likelihood_of(self.timeline, rules)
        other.solvers = other._solvers_with(self.panel.weights)  # noqa: SLF001
        return other

    @property
    def covariate_names(self) -> list[Hashable]:
        variables = list(self.design.variables)
        if self.initial_design:
            variables += self.initial_design.variables
        return list(dict.fromkeys(variable.name for variable in variables if variable.name != self.panel.state_name))

    @property
    def needs_units(self) -> bool:
        return True

    @property
    def is_plain_chain(self) -> bool:
        has_free_rows = not self.design.is_pooled.any() and self.options["thresholds"] != "shared"
        return self.design.names == ["Intercept"] and has_free_rows and not self.covariate_names

    def coverage(self) -> Coverage:
        transitions = self.likelihood.transitions
        lost = transitions.losses.positions
        if not transitions.left_out or lost is None:
            return Coverage(transitions.left_out)
        is_used = self.timeline.ends_of_moves()
        is_used[lost] = False
        return Coverage(transitions.left_out, np.flatnonzero(is_used))

    def saved_source(self) -> Transitions | None:
        return None if self.panel.source is None else self.likelihood.transitions

    def _solvers_with(self, weights: Array | None) -> list[BlockSolver]:
        likelihood = self.likelihood
        solvers: list[BlockSolver] = []
        for block in likelihood.parts:
            seen = likelihood.counts(block, weights)
            if likelihood.unseen is not None and block is likelihood.unseen.block:
                solvers.append(CoupledSolver(seen, likelihood.unseen_objective(weights), likelihood.rows.design))
            else:
                solvers.append(BlockSolver(block, seen, likelihood.rows.design))
        return solvers

    def _with_first_shares(self, weights: Array | None, smoothing: float = 0.0) -> Array:
        """Coordinates that are zero but for the observed shares of the first state."""
        counts = self.likelihood.first_counts(weights) + smoothing
        x = np.zeros(len(self.layout))
        write(x, self.initial_slots, counts / counts.sum())
        return x

    def start(self) -> Array:
        x = self._with_first_shares(self.panel.weights, 0.5)
        for solver in self.solvers:
            x[solver.block.entries] = solver.to_theta(solver.start)
        return x

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        is_own = weights is self.panel.weights
        solvers = self.solvers if is_own else self._solvers_with(weights)
        x = self._with_first_shares(weights)
        undetermined = np.zeros(len(x), dtype=bool)
        optima = []
        for solver in solvers:
            entries = solver.block.entries
            optimum = solver.maximize(None if start is None else start[entries], effort)
            optima.append(optimum)
            x[entries] = solver.to_theta(optimum.x)
            undetermined[entries] = solver.undetermined(optimum.x)
        value = self.likelihood.objective(weights).first_value(x) + sum(optimum.value for optimum in optima)
        return replace(joined(x, value, optima), undetermined=undetermined if undetermined.any() else None)

    def refit(self, weights: Array, x: Array, effort: Effort) -> Refit:
        """The solvers that find the maximum also say what it leaves open."""
        return Refit(self.maximize(weights, effort, x))

    def covariance(self, x: Array) -> Covariance:
        parts = []
        if (self.initial_slots >= 0).any():
            parts.append((self.initial_slots, of_proportions(self.panel.counts.first)))
        for solver in self.solvers:
            entries = solver.block.entries
            parts.append((entries, solver.covariance(solver.to_whitened(x[entries]))))
        return combine(len(x), parts)

    def unit_terms(self, x: Array) -> Array:
        return self.likelihood.logpmf(x, weighs_moves=True)

    def scores_by_draw(self, x: Array, draws: Draws) -> Matrix:
        return self.likelihood.summed_scores(x, draws)

    def evidence(self, x: Array, root: Matrix, draws: Draws) -> Evidence:
        root, families = fitted_families(self.likelihood, x, root)
        if self.panel.source is None:
            sums = sums_over_draws(families, moves_by_draw(self.likelihood, x, draws), draws)
        else:
            fit = PortableFit.of(self.likelihood, x, families, self.structure.moves)
            sums = add_sums(map_timelines(fit.sums, self.panel, self.rules, self.exact_entry))
        return from_moments(root, *sums, draws.effective_number, draws.unevenness)

    def nearest_valid(self, x: Array) -> Array:
        x = x.copy()
        for solver in self.solvers:
            if solver.region is not None:
                entries = solver.block.entries
                x[entries] = solver.to_theta(restore(solver.region, solver.to_whitened(x[entries])))
        return x


AnyRegression = RegressionModel[Predicts]
