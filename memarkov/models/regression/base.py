"""A regression's coordinates, likelihood and maximum."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from memarkov.aliases import Array, Label, Scenario, UserValue
from memarkov.arguments import check_size
from memarkov.base.interface import Coverage, Refit
from memarkov.base.model import PanelModel, Predicts, ResultsT
from memarkov.data.design.formulas import Design, as_term_list
from memarkov.data.design.lookup import unit_columns
from memarkov.data.design.scenarios import unit_scenario
from memarkov.data.design.sources import column_names, read_transitions
from memarkov.data.design.transitions import MISSING_COVARIATE, Transitions
from memarkov.data.panel import Panel
from memarkov.estimation.search import Effort, joined
from memarkov.likelihood.layout import ONE, LayoutBuilder, write
from memarkov.models.regression import checks
from memarkov.models.regression.coefficients import FittedCoefficients
from memarkov.models.regression.designs import ScenarioDesigns
from memarkov.models.regression.equations import FIRST_STATE, first_state_block, nominal_blocks, ordinal_blocks
from memarkov.models.regression.evidence import sums_over_draws
from memarkov.models.regression.families import fitted_families
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.models.regression.observations import CovariateRows, observe, observe_moves
from memarkov.models.regression.partitioned import sums_over_partitions
from memarkov.models.regression.solver import BlockSolver
from memarkov.numerics.arrays import Matrix
from memarkov.numerics.constrained import restore
from memarkov.numerics.covariance import Covariance, combine, of_proportions, significant
from memarkov.numerics.newton import Optimum
from memarkov.numerics.robust import Evidence, from_moments
from memarkov.report.alerts import warn
from memarkov.variance.draws import Draws


class RegressionModel(PanelModel[ResultsT]):
    """Transition probabilities through a link. With the states seen, the likelihood splits into concave blocks.

    Attributes
    ----------
    design, initial_design : Design
        The formulas for the moves, and for the first state if it has one.
    blocks : list of Block
    equations : dict
        The block and equation of each origin that has a choice of destinations.
    solvers : list of BlockSolver
        One for each block, under the panel's own weights.
    coefficients : FittedCoefficients
    """

    formula_option = "formula"
    takes_count_tables = True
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
        missing: str | None = None,
        namespace: Mapping[str, UserValue] | None = None,
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        checks.check_formula(self.panel, formula)
        pooled = as_term_list(pooled)
        nonproportional = as_term_list(nonproportional)
        checks.check_link(self.panel, link, reference, thresholds, nonproportional)
        if initial is not None and (self.conditional or len(panel.states) < 2):
            raise ValueError("initial= models the first state, which a conditional fit takes as given.")
        if missing not in (None, "drop"):
            raise ValueError(f"missing= must be None or 'drop', not {missing!r}.")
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
            "namespace": names_used,
        }
        self.order = checks.order_of(self.panel, self.design)

        transitions, rows = self._learn()
        builder = self._lay_out()
        self.likelihood = self._observe(self.panel, transitions, rows)
        self.solvers = self._solvers_with(self.panel.weights)
        layout = builder.build()
        self.set_layout(layout, len(layout.free) - sum(solver.n_null for solver in self.solvers))
        self.coefficients = FittedCoefficients(layout, {solver.block: solver.null for solver in self.solvers})

    def _learn(self) -> tuple[Transitions, CovariateRows]:
        """Pair the rows, let the formulas learn from them, and settle which origins have a row."""
        panel = self.panel
        transitions = read_transitions(panel, self.design.variables)
        checks.check_any_moves(panel, transitions, self.covariate_names)
        values = self.design.learn(transitions.columns, transitions.weigh(panel.frequencies))
        if self.initial_design:
            columns = unit_columns(panel, self.initial_design.variables, "initial=", constant=False)
            self.initial_design.learn(columns, panel.frequencies)
        departures = np.bincount(transitions.origin, transitions.weigh(panel.weights), minlength=len(panel.states))
        has_no_choice = self.structure.allowed.sum(axis=1) == 1
        self.structure = replace(self.structure, known=(departures > 0) | has_no_choice)
        return transitions, CovariateRows.of(self.design, values, len(transitions.origin))

    def _lay_out(self) -> LayoutBuilder:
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
        return ScenarioDesigns(self.panel, self.design, self.likelihood.transitions, self.order)

    def first_rows(self, panel: Panel, at: Scenario = None) -> CovariateRows:
        """Each unit's row of the formula for the first state."""
        formula = self.initial_design
        assert formula is not None
        columns = unit_scenario(panel, formula.variables, at or {}, "initial=", constant=False)
        return CovariateRows.of(formula, formula.evaluate(columns), len(panel.units))

    def _observe(self, panel: Panel, transitions: Transitions, rows: CovariateRows) -> RegressionLikelihood:
        n = len(panel.states)
        first = panel.sequences.first
        destinations = {origin: equation.destinations for origin, (_, equation) in self.equations.items()}
        observed = {}
        if self.initial_design:
            states = destinations.pop(FIRST_STATE)
            observed[FIRST_STATE] = observe(states, n, self.first_rows(panel), first, np.arange(len(first)))
        observed |= observe_moves(destinations, n, transitions, rows)
        ruled_out = np.zeros(0, dtype=np.int64)
        if transitions.units is not None and not self.structure.allowed.all():
            ruled_out = transitions.units[~self.structure.allowed[transitions.origin, transitions.destination]]
        return RegressionLikelihood(self.blocks, observed, rows, transitions, self.initial_slots, first, ruled_out)

    def likelihood_on(self, panel: Panel) -> RegressionLikelihood:
        transitions = read_transitions(replace(panel, frequencies=None), self.design.variables)
        # A longer lag always loses each unit's first moves, which is no news.
        first_move_is_usable = all(variable.lag <= 1 for variable in self.design.variables)
        n_lost = transitions.left_out.get(MISSING_COVARIATE, 0)
        if n_lost and first_move_is_usable:
            warn(
                f"{n_lost:,} {MISSING_COVARIATE} are left out of these log-probabilities, as they would be from a fit."
            )
        values = self.design.evaluate(transitions.columns)
        return self._observe(panel, transitions, CovariateRows.of(self.design, values, len(transitions.origin)))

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
        return Coverage(transitions.left_out, transitions.positions if transitions.left_out else None)

    def saved_source(self) -> Transitions | None:
        return None if self.panel.source is None else self.likelihood.transitions

    def _solvers_with(self, weights: Array | None) -> list[BlockSolver]:
        likelihood = self.likelihood
        return [BlockSolver(block, likelihood.counts(block, weights), likelihood.rows.design) for block in self.blocks]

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
        """Each block is concave, so one climb finds its maximum."""
        is_own = weights is self.panel.weights
        solvers = self.solvers if is_own else self._solvers_with(weights)
        if is_own and any(solver.n_null for solver in solvers):
            checks.check_collinearity(self.panel, self.likelihood, self.design, self.initial_design)
        x = self._with_first_shares(weights)
        undetermined = np.zeros(len(x), dtype=bool)
        optima = []
        for solver in solvers:
            entries = solver.block.entries
            optimum = solver.maximize(None if start is None else start[entries], effort.maxiter)
            optima.append(optimum)
            x[entries] = solver.to_theta(optimum.x)
            flat = np.hstack([solver.to_theta(solver.separation(optimum.x).directions), solver.null])
            undetermined[entries] = significant(flat, np.linalg.norm(solver.transform, axis=1)).any(axis=1)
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

    def evidence(self, x: Array, root: Matrix, draws: Draws) -> Evidence:
        root, families = fitted_families(self.likelihood, x, root)
        if self.panel.source is None:
            sums = sums_over_draws(families, self.likelihood.observed, draws)
        else:
            sums = sums_over_partitions(families, self.likelihood, self.panel)
        return from_moments(root, *sums, draws.effective_number, draws.unevenness)

    def nearest_valid(self, x: Array) -> Array:
        x = x.copy()
        for solver in self.solvers:
            if solver.region is not None:
                entries = solver.block.entries
                x[entries] = solver.to_theta(restore(solver.region, solver.to_whitened(x[entries])))
        return x


AnyRegression = RegressionModel[Predicts]
