"""A finite mixture in which each class has a regression of its own."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from memarkov.aliases import Array, Scenario, UserValue
from memarkov.arguments import check_size
from memarkov.base.interface import ModelInterface, Nesting, Refit
from memarkov.data.design.formulas import as_term_list
from memarkov.data.design.lessons import Lessons
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline
from memarkov.estimation.search import Effort
from memarkov.likelihood.component import Component, Transformed
from memarkov.likelihood.layout import LayoutBuilder, selection, write
from memarkov.likelihood.mixture import Mixture
from memarkov.likelihood.rows import RowLikelihood
from memarkov.models.classes.finite import FiniteMarkovMixture, TooManyClassesError
from memarkov.models.classes.regression_population import ClassRegressionPopulation
from memarkov.models.classes.regression_results import RegressionMixtureResults
from memarkov.models.classes.regression_search import RegressionSearch
from memarkov.models.classes.regression_solver import ClassSolver
from memarkov.models.classes.slots import ClassRules
from memarkov.models.latent.base import OnRegression
from memarkov.models.latent.terms import Opened, PlainTerms
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.numerics.arrays import dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum
from memarkov.variance.draws import ErrorModel


class RegressionMixture(OnRegression, FiniteMarkovMixture):
    """What `FiniteMarkovMixture` gives when it has `transitions=` or `common=`."""

    results_class = RegressionMixtureResults
    gap_choices = ("exact", "pairs", "truncate")

    def _read_moves(self, panel: Panel, options: dict[str, UserValue], namespace: UserValue) -> None:
        transitions = options["transitions"] or "1"
        common = as_term_list(options["common"])
        if not isinstance(transitions, str):
            raise TypeError(f"transitions= is a formula such as 'x + z', not a {type(transitions).__name__}.")
        if options["link"] not in ("logit", "probit"):
            raise ValueError(f"With classes, link must be 'logit' or 'probit', not {options['link']!r}.")
        formula = f"{transitions} + {common.lstrip('~ ')}" if common else transitions
        of_regression = {name: options[name] for name in ("link", "reference", "pooled", "missing", "advance")}
        # The classes have the first state, so the regression takes it as given.
        regression = self._build_regression(
            panel, formula=formula, conditional=True, namespace=namespace, **of_regression
        )
        self.options |= {name: regression.options[name] for name in (*of_regression, "namespace")}
        self.options |= {"transitions": transitions, "common": common}
        if self.n_components > 1:
            self._learn_losses(counts_first=True)

        design = regression.design
        columns = np.zeros(len(design.names), dtype=bool)
        for term in design.find_terms(common or ""):
            columns[design.term_columns[term]] = True
        if columns.all() and self.n_components > 1:
            raise ValueError("common= has every term of the formula, so the classes could not differ in their moves.")
        self.is_common = np.zeros(len(regression.layout), dtype=bool)
        for block in regression.blocks:
            self.is_common[block.entries] = columns[block.columns] & bool(block.moves)
        check_size(self.n_components * len(regression.layout), "Use fewer classes, terms or states.")

    def _coefficient_slots(self, builder: LayoutBuilder) -> Array:
        """(classes, 1, the regression's coordinates)."""
        parts = [name.split("[", 1) for name in self.regression.layout.names]
        own = np.flatnonzero(~self.is_common)
        common = np.flatnonzero(self.is_common)
        slots = np.zeros((self.n_components, 1, len(parts)), dtype=np.int64)
        for label in range(self.n_components):
            slots[label, 0, own] = builder.real([f"{parts[i][0]}[{label},{parts[i][1]}" for i in own])
        slots[:, 0, common] = builder.real([f"common[{parts[i][1]}" for i in common])
        return slots

    def _lay_out_classes(self, columns: Sequence[str]) -> None:
        classes = [ClassRules(label) for label in range(self.n_components)]
        self._lay_out(classes, self.shared_initial, columns, self._coefficient_slots)
        n_unidentified = self.learn("unidentified in classes", lambda: np.array(self._n_unidentified()))
        self.set_layout(self.layout, len(self.layout.free) - int(n_unidentified))

    def _n_unidentified(self) -> int:
        """What the regression cannot estimate is lost in every class, unless it is common to them."""
        of_regression = len(self.regression.layout) - self.regression.df_model
        n_common = int((self.solver.is_null & self.is_common).sum())
        return int(self.n_components * (of_regression - n_common) + n_common)

    def _check_classes(self) -> None:
        found = np.count_nonzero(self.objective.weights)
        if self.n_components > found:
            raise TooManyClassesError(
                f"{self.n_components} classes cannot be identified from {found} distinct unit(s). Use fewer classes."
            )

    # The likelihood.

    def _distinct_units(
        self, moves: RegressionLikelihood, panel: Panel
    ) -> tuple[UnitMoves, Array, Array | None, Array]:
        """The distinct units, their first states and membership design, and each unit's place among them."""
        size = len(self.regression.layout)
        equations = []
        for block, equation in self.regression.equations.values():
            equations.append(replace(equation, mapping=equation.mapping @ dense(selection(block.entries, size))))
        design = self.membership_design(panel)
        beside = [moves.first] if design is None else [moves.first, design]
        distinct, example, index = UnitMoves.of(moves, equations, np.zeros((0, len(moves.first)))).merged(beside)
        return distinct, moves.first[example], None if design is None else design[example], index

    def _mixed(self, terms: Component, first: Array, design: Array | None) -> Mixture[Component]:
        return Mixture(Opened(terms, first, len(self.panel.states)), self.slots.chains.table, self.slots.prior(design))

    @cached_property
    def _fitted_units(self) -> tuple[UnitMoves, Array, Array | None, Array]:
        return self._distinct_units(self.regression.likelihood, self.panel)

    @cached_property
    def solver(self) -> ClassSolver:
        """That of the fitted units."""
        moves, first, design, _ = self._fitted_units
        return ClassSolver(moves, first, design, self.regression.blocks, self.slots, self.layout)

    @cached_property
    def likelihood(self) -> RowLikelihood[Mixture[Component]]:  # type: ignore[override]
        """The likelihood of the fitted units."""
        _, first, design, index = self._fitted_units
        return RowLikelihood(self._mixed(Transformed(self.solver.terms, self.solver.of_class), first, design), index)

    def likelihood_of(self, moves: RegressionLikelihood, panel: Panel) -> RowLikelihood[Mixture[Component]]:
        """The likelihood of a panel's moves, as the regression has read them."""
        distinct, first, design, index = self._distinct_units(moves, panel)
        return RowLikelihood(self._mixed(PlainTerms(distinct), first, design), index)

    def likelihood_on(self, panel: Panel) -> RowLikelihood[Mixture[Component]]:
        return self.likelihood_of(self.moves_of(panel), panel)

    def likelihood_along(self, timeline: Timeline) -> RowLikelihood[Mixture[Component]]:
        return self.likelihood_of(self.regression.likelihood_along(timeline), timeline.panel)

    def population(self, x: Array, at: Scenario = None) -> ClassRegressionPopulation:  # type: ignore[override]
        return ClassRegressionPopulation(self, x, at)

    # What it declares.

    @property
    def covariate_names(self) -> list[Hashable]:
        return list(dict.fromkeys([*self.regression.covariate_names, *self.membership_names]))

    def lessons(self) -> Lessons:
        lessons = super().lessons()
        if self.membership:
            self.membership.add_to(lessons)
        return lessons

    @property
    def is_exchangeable(self) -> bool:
        return not self.covariate_names and self.order == 1

    @property
    def is_plain_chain(self) -> bool:
        return self.n_components == 1 and self.regression.is_plain_chain

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        if not isinstance(smaller, FiniteMarkovMixture):
            if not self.regression.nests(smaller):
                return None
            return Nesting.INTERIOR if self.n_components == 1 else Nesting.BOUNDARY
        design = self.regression.design
        if isinstance(smaller, RegressionMixture):
            has_moves = self.regression.nests(smaller.regression) and not self._common_terms() & smaller.own_terms()
        else:
            has_moves = "Intercept" in self.own_terms() - set(design.pooled_terms) and self.order == 1
        return self._nests_classes(smaller) if has_moves else None

    def _common_terms(self) -> set[str]:
        return set(self.regression.design.find_terms(self.options["common"] or ""))

    def own_terms(self) -> set[str]:
        """Those in which its classes differ."""
        return set(self.regression.design.term_names) - self._common_terms() if self.n_components > 1 else set()

    # How it is fitted.

    def _like_the_data(self, smoothing: float) -> Array:
        x = np.zeros(len(self.layout))
        write(x, self.slots.shares, 1)
        write(x, self.slots.chains.opening, self.panel.counts.first + smoothing)
        write(x, self.slots.chains.matrix, self.regression.start())
        return x

    def _search(self, weights: Array | None, effort: Effort) -> RegressionSearch:
        own = self.likelihood.objective(weights).weights
        return RegressionSearch(self.solver, self.slots, own, self.without_effects(weights).x, effort)

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        optimum = self._search(weights, effort).maximum(start)
        x = self._ordered(self._without_empty_classes(optimum.x))
        return replace(optimum, x=x, value=self.objective_with(weights).value(x))

    def _searched_again(self, weights: Array, x: Array, effort: Effort) -> Optimum:
        return self._search(weights, effort).maximum(estimate=x)

    def refit(self, weights: Array, x: Array, effort: Effort) -> Refit:
        refit = super().refit(weights, x, effort)
        covariance = self.solver.covariance(refit.optimum.x, self.likelihood.objective(weights).weights)
        return refit._replace(optimum=replace(refit.optimum, undetermined=covariance.unidentified))

    def undetermined(self, x: Array, weights: Array | None) -> Array:
        """The Hessian says what is."""
        return np.zeros(len(x), dtype=bool)

    def covariance(self, x: Array) -> Covariance:
        return self.solver.covariance(x, self.objective.weights)

    def results_from(self, optimum: Optimum, errors: ErrorModel) -> RegressionMixtureResults["RegressionMixture"]:
        self.check_design()
        results = super().results_from(optimum, errors)
        assert isinstance(results, RegressionMixtureResults)
        return results
