"""Regression for transition matrices."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from memarkov.aliases import Array, Scenario
from memarkov.arguments import check_size
from memarkov.base.model import PanelModel
from memarkov.data.design.formulas import Design, sides
from memarkov.data.design.lookup import unit_columns
from memarkov.data.design.scenarios import unit_scenario
from memarkov.data.design.sources import column_names, read_transitions
from memarkov.data.design.transitions import MISSING_COVARIATE, Transitions
from memarkov.data.design.variables import Variable
from memarkov.data.panel import Panel
from memarkov.exchangeable.cells import BinaryCells
from memarkov.likelihood.layout import ONE, LayoutBuilder
from memarkov.likelihood.links import LINKS
from memarkov.models.bayes.fit import fit_posterior
from memarkov.models.bayes.groups import Groups
from memarkov.models.bayes.priors import Prior
from memarkov.models.regression.equations import (
    FIRST_STATE,
    Block,
    Equation,
    first_state_block,
    nominal_blocks,
    ordinal_blocks,
)
from memarkov.models.regression.evidence import fitted_families, sums_over_draws
from memarkov.models.regression.likelihood import CovariateRows, RegressionLikelihood, observe, observe_moves
from memarkov.models.regression.partitioned import sums_over_partitions
from memarkov.models.regression.prediction import Predictor
from memarkov.models.regression.results import RegressionResults
from memarkov.models.regression.solver import BlockSolver
from memarkov.numerics.arrays import Matrix, Seed
from memarkov.numerics.constrained import restore
from memarkov.numerics.covariance import Covariance, combine, of_proportions, significant
from memarkov.numerics.newton import Optimum
from memarkov.numerics.rank import check_rank
from memarkov.numerics.robust import Evidence, from_moments
from memarkov.population.ensemble import Ensemble
from memarkov.report.alerts import warn
from memarkov.report.text import listing
from memarkov.variance.draws import Draws, ErrorModel

MAX_HISTORIES = 256


class RegressionTPM(PanelModel):
    """A chain whose transition probabilities depend on covariates.

    It uses the observed adjacent pairs that have complete covariates. The covariates in the row of time t
    drive the move from t - 1 to t.

    Parameters
    ----------
    panel : Panel
    formula : str
        A patsy right-hand side. `lag(x)` is the unit's value at t - 1, `lag(state, 2)` gives second-order
        dependence, and `elapsed` counts the steps since the unit's first observation.
    link : {"logit", "log", "neglog", "ordinal"}
        Multinomial logit, exp(z b), the paper's exp(-z b), or cumulative logit for ordered states.
    reference : state, optional
        The destination that takes the remaining probability. None means staying put.
    pooled : str or list of str, optional
        Terms whose coefficients are the same from every origin. Except with the ordinal link, they need a `reference`.
    thresholds : {"by_origin", "shared"}
        For the ordinal link: each origin's own, or one set that each origin shifts.
    initial : str, optional
        A formula for the first state, as a multinomial logit.
    conditional, absorbing, forbidden
        As in `MarkovChain`.
    gaps : {"exact", "truncate"}
        "truncate" also leaves out the pairs after a unit's first gap.
    namespace : dict, optional
        Functions and constants for the formulas, beyond those visible to the caller.

    Examples
    --------
    >>> import memarkov as mm
    >>> model = mm.RegressionTPM.from_formula("union ~ married", mm.datasets.load_union(), unit="nr", time="year")
    >>> model.fit().params.index.tolist()
    ['initial[1]', 'b[0,1,Intercept]', 'b[0,1,married]', 'b[1,0,Intercept]', 'b[1,0,married]']
    """

    results_class = RegressionResults
    _formula_option = "formula"
    _takes_count_tables = True
    _likelihood: RegressionLikelihood
    # Set on the copy that Bayesian results hold: a prior determines every prediction, perhaps group by group.
    _has_prior = False
    _groups: Groups | None = None

    def __init__(
        self,
        panel: Panel,
        formula: str = "1",
        *,
        link: str = "logit",
        reference: Any = None,
        pooled: str | Sequence[str] | None = None,
        thresholds: str = "by_origin",
        initial: str | None = None,
        conditional: bool = False,
        absorbing: Sequence[Any] | None = None,
        forbidden: Sequence[tuple[Any, Any]] | None = None,
        gaps: str = "exact",
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        self._check_options(formula, link, reference, thresholds, initial)
        pooled = pooled if pooled is None or isinstance(pooled, str) else " + ".join(pooled)
        initial = initial or None
        self.formula, self.link, columns = formula, link, column_names(self.panel)
        self.design = Design(formula, columns, pooled=pooled, namespace=namespace)
        self.initial_design = None if initial is None else Design(initial, columns, namespace=namespace)
        self.options |= {
            "formula": formula,
            "link": link,
            "reference": reference,
            "pooled": pooled,
            "thresholds": thresholds,
            "initial": initial,
        }
        self.options["namespace"] = self.design.namespace | (
            self.initial_design.namespace if self.initial_design else {}
        )
        transitions, rows = self._learn()
        builder, n = LayoutBuilder(), len(panel.states)
        check_size(
            int(self.structure.moves.sum() - n if link != "ordinal" else n) * len(self.design.names),
            "Use fewer terms or states.",
        )
        self.initial_slots = np.full(n, ONE) if self.conditional or initial else self.structure.initial_slots(builder)
        self.blocks = [first_state_block(builder, self.structure, self.initial_design)] if initial else []
        if link == "ordinal":
            self.blocks += ordinal_blocks(builder, self.structure, self.design, thresholds == "shared")
        else:
            base = None if reference is None else self.structure.code(reference, "reference=")
            self.blocks += nominal_blocks(builder, self.structure, self.design, link, base)
        self._equations = {equation.origin: (block, equation) for block in self.blocks for equation in block.equations}
        self._likelihood = self._observe(self.panel, transitions, rows)
        self._solvers = self._solvers_with(self.panel.weights)
        layout = builder.build()
        self._set_layout(layout, len(layout.free) - sum(solver.n_null for solver in self._solvers))

    def _check_options(self, formula: str, link: str, reference: Any, thresholds: str, initial: str | None) -> None:
        if not isinstance(formula, str):
            raise TypeError(f"The formula is text such as 'x + z', not a {type(formula).__name__}.")
        if (left := sides(formula)[0]) and left != str(self.panel.state_name) and not self.panel.is_count_table:
            raise ValueError(
                f"The formula's left side is {left!r}, but the panel's state is {self.panel.state_name!r}. "
                "Give only the right side."
            )
        if link not in LINKS:
            raise ValueError(f"link must be one of {listing(map(repr, LINKS))}, not {link!r}.")
        if thresholds not in ("by_origin", "shared") or (thresholds == "shared" and link != "ordinal"):
            raise ValueError("thresholds must be 'by_origin' or 'shared', and belongs to link='ordinal'.")
        if link == "ordinal" and reference is not None:
            raise ValueError("The ordinal link has no reference: it uses the order of the states.")
        if link == "ordinal" and not self.panel.ordered_states:
            raise ValueError(
                f"The ordinal link needs the order of the states, and {listing(map(repr, self.panel.states))} have "
                "none. List them from lowest to highest in states=, or use an ordered categorical."
            )
        if initial is not None and (self.conditional or len(self.panel.states) < 2):
            raise ValueError("initial= models the first state, which a conditional fit takes as given.")

    def _learn(self) -> tuple[Transitions, CovariateRows]:
        """Pair the rows, let the formulas learn from them, and settle which origins have a row."""
        panel, name = self.panel, self.panel.state_name
        lags = [variable.lag for variable in self.design.variables if variable.name == name]
        if 0 in lags or (Variable(name, 1) in self.design.plain_terms and "Intercept" in self.design.term_names):
            raise ValueError(
                f"{name!r} is the destination and lag({name}) the origin, which every origin's own intercept already "
                f"covers, so they are collinear. For second-order dependence write lag({name}, 2)."
            )
        self.order = max(lags, default=1)
        if len(panel.states) ** self.order > MAX_HISTORIES:
            raise ValueError(f"lag({name}, {self.order}) gives more than the limit of {MAX_HISTORIES} histories.")
        transitions = read_transitions(panel, self.design.variables)
        if not len(transitions.origin):
            frame = panel.covariates.frame
            empty = [name for name in self._columns if name in frame.columns and frame[name].isna().all()]
            raise ValueError(
                "No adjacent pair of states has complete covariates. Check "
                f"{listing(map(repr, empty or self._columns or [name]))}."
            )
        values = self.design.learn(transitions.columns, transitions.weigh(panel.frequencies))
        self._past_levels = {v: set(column.unique()) for v, column in transitions.columns.items() if v.name == name}
        if self.initial_design:
            self.initial_design.learn(
                unit_columns(panel, self.initial_design.variables, "initial=", constant=False), panel.frequencies
            )
        left = np.bincount(transitions.origin, transitions.weigh(panel.weights), minlength=len(panel.states)) > 0
        self.structure = replace(self.structure, known=left | (self.structure.allowed.sum(axis=1) == 1))
        return transitions, CovariateRows.of(self.design, values, len(transitions.origin))

    def _first_rows(self, panel: Panel, at: Scenario = None) -> CovariateRows:
        assert self.initial_design is not None
        columns = unit_scenario(panel, self.initial_design.variables, at or {}, "initial=", constant=False)
        return CovariateRows.of(self.initial_design, self.initial_design.evaluate(columns), len(panel.units))

    def _observe(self, panel: Panel, transitions: Transitions, rows: CovariateRows) -> RegressionLikelihood:
        n, first, units = len(panel.states), panel.sequences.first, transitions.units
        destinations = {origin: equation.destinations for origin, (_, equation) in self._equations.items()}
        observed = {}
        if (states := destinations.pop(FIRST_STATE, None)) is not None:
            observed[FIRST_STATE] = observe(states, n, self._first_rows(panel), first, np.arange(len(first)))
        observed |= observe_moves(destinations, n, transitions, rows)
        ruled_out = np.zeros(0, dtype=np.int64)
        if units is not None and not self.structure.allowed.all():
            ruled_out = units[~self.structure.allowed[transitions.origin, transitions.destination]]
        return RegressionLikelihood(self.blocks, observed, rows, transitions, self.initial_slots, first, ruled_out)

    def _likelihood_of(self, panel: Panel) -> RegressionLikelihood:
        transitions = read_transitions(replace(panel, frequencies=None), self.design.variables)
        if lost := transitions.left_out.get(MISSING_COVARIATE, 0) * (
            self.order == 1 and not any(v.lag > 1 for v in self.design.variables)
        ):
            warn(f"{lost:,} {MISSING_COVARIATE} are left out of these log-probabilities, as they would be from a fit.")
        return self._observe(
            panel,
            transitions,
            CovariateRows.of(self.design, self.design.evaluate(transitions.columns), len(transitions.origin)),
        )

    def _solvers_with(self, weights: Array | None) -> list[BlockSolver]:
        return [
            BlockSolver(block, self._likelihood.tables(block, weights), self._likelihood.rows.design)
            for block in self.blocks
        ]

    @property
    def _columns(self) -> list[Hashable]:
        variables = self.design.variables + (self.initial_design.variables if self.initial_design else [])
        return list(dict.fromkeys(variable.name for variable in variables if variable.name != self.panel.state_name))

    _needs_units = True
    _is_exchangeable = False

    def _left_out(self) -> tuple[dict[str, int], Array | None]:
        transitions = self._likelihood.transitions
        return transitions.left_out, transitions.positions if transitions.left_out else None

    def _saved_source(self) -> Any:
        return None if self.panel.source is None else self._likelihood.transitions

    def _with_first(self, weights: Array | None, smoothing: float = 0.0) -> Array:
        x, counts = np.zeros(len(self.layout) + 2), self._likelihood.first_counts(weights) + smoothing
        x[self.initial_slots] = counts / counts.sum()
        return x[:-2]

    def _start(self) -> Array:
        x = self._with_first(self.panel.weights, 0.5)
        for solver in self._solvers:
            x[solver.block.entries] = solver.transform @ solver.start
        return x

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        own = weights is self.panel.weights
        if own and any(solver.n_null for solver in self._solvers):
            self._check_rank()
        x, optima, undetermined = self._with_first(weights), [], np.zeros(len(self.layout), dtype=bool)
        for solver in self._solvers if own else self._solvers_with(weights):
            entries = solver.block.entries
            optima.append(optimum := solver.maximize(None if start is None else start[entries], maxiter))
            x[entries] = solver.transform @ optimum.x
            flat = np.hstack([solver.transform @ solver.separation(optimum.x).directions, solver.null])
            undetermined[entries] = significant(flat, np.linalg.norm(solver.transform, axis=1)).any(axis=1)
        value = self._likelihood.objective(weights)._first_value(x) + sum(o.value for o in optima)
        steps, residual = max((o.iterations for o in optima), default=0), sum(o.residual for o in optima)
        return Optimum(
            x,
            value,
            all(o.converged for o in optima),
            steps,
            residual,
            {"undetermined": undetermined} if undetermined.any() else {},
        )

    def _check_rank(self) -> None:
        """Columns that are dependent in all the data are a mistake. From one origin alone, they are only flagged."""
        likelihood = self._likelihood
        weights = likelihood.rows.weigh(likelihood.transitions.weigh(self.panel.weights))
        check_rank(likelihood.rows.design[:, weights > 0], self.design.names, "the formula")
        designs = [seen.rows.design for origin, seen in likelihood.observed.items() if origin != FIRST_STATE]
        constant = np.flatnonzero(np.all([np.ptp(design, axis=1) == 0 for design in designs], axis=0))
        if (
            len(designs) > 1
            and len(constant) > 1
            and self.design.names[0] == "Intercept"
            and not self.design.is_pooled[0]
        ):
            raise ValueError(
                f"{listing(self.design.names[c] for c in constant[1:])}: collinear within every origin. "
                "Each origin has its own intercept, so the previous state is already in the model. "
                f"For the one before, write lag({self.panel.state_name}, 2)."
            )
        if self.initial_design:
            check_rank(likelihood.observed[FIRST_STATE].rows.design, self.initial_design.names, "initial=")

    def _results(self, optimum: Optimum, errors: ErrorModel) -> Any:
        if errors.kind != "nonrobust" and isinstance(self.panel.source, Transitions):
            raise ValueError(
                "Robust errors need the units, and a saved regression keeps only the counts of its Dask frame. "
                "Fit to the frame again, or pass cov_type='nonrobust'."
            )
        if not errors.corrected:
            self.panel.require_units("A regression with use_correction=False")
        results = super()._results(optimum, errors)
        if self.panel.source is not None:
            # The errors read the frame again, whose files or cluster may be gone by the time that they are asked for.
            _ = results.bse
        if "undetermined" in optimum.details and (message := results._separation_note()):
            warn(message, PerfectSeparationWarning)
        return results

    def _covariance(self, x: Array) -> Covariance:
        parts = [
            (solver.block.entries, solver.covariance(solver.v(x[solver.block.entries]))) for solver in self._solvers
        ]
        if (self.initial_slots >= 0).any():
            parts.insert(0, (self.initial_slots, of_proportions(self.panel.totals[: len(self.initial_slots)])))
        return combine(len(x), parts)

    def _evidence(self, x: Array, root: Matrix, draws: Draws) -> Evidence:
        root, families = fitted_families(self._likelihood, x, root)
        if self.panel.source is None:
            sums = sums_over_draws(families, self._likelihood.observed, draws)
        else:
            sums = sums_over_partitions(families, self._likelihood, self.panel)
        return from_moments(root, *sums, draws.effective_number, draws.unevenness)

    def _nearest_valid(self, x: Array) -> Array:
        x = x.copy()
        for solver in self._solvers:
            if solver.region is not None:
                x[solver.block.entries] = solver.transform @ restore(solver.region, solver.v(x[solver.block.entries]))
        return x

    def _eta(self, x: Array, block: Block, equation: Equation, design: Array) -> Array:
        if self._groups is not None and equation.origin != FIRST_STATE:
            return self._groups.eta(x, block, equation, design)
        return equation.coefficients(x[..., block.entries]) @ design

    def _undetermined_rows(self, block: Block, equation: Equation, design: Array) -> Array:
        """The covariate rows whose prediction rests on a coefficient that the origin's data do not determine."""
        null = self._solvers[self.blocks.index(block)].null
        if self._has_prior or not null.size:
            return np.zeros(design.shape[1], dtype=bool)
        along = equation.coefficients(null.T)
        return (np.abs(along @ design) > 1e-5 * (np.abs(along) @ np.abs(design))).any(axis=(0, 1))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self)

    def _logpmf(self, x: Array, panel: Panel) -> Array:
        """For a stack of `x`, the log of the mean probability."""
        likelihood = self._likelihood if panel is self.panel and panel.copies.all() else self._likelihood_of(panel)
        each = (likelihood.logpmf(point, self._eta) for point in np.atleast_2d(x))
        logs, transitions = reduce(np.logaddexp, each) - np.log(len(np.atleast_2d(x))), likelihood.transitions
        assert transitions.units is not None
        logs[transitions.units[~self.structure.known[transitions.origin]]] = np.nan
        for origin, (block, equation) in self._equations.items():
            seen = likelihood.observed[origin]
            logs[
                np.asarray(seen.units)[seen.rows.spread(self._undetermined_rows(block, equation, seen.rows.design))]
            ] = np.nan
        return logs

    def _value(self, x: Array) -> float:
        if self._groups is None:
            return super()._value(x)
        tables = [
            (block, e, t)
            for block in self.blocks
            for e, t in zip(block.equations, self._likelihood.tables(block, self.panel.weights), strict=True)
        ]
        values = (block.link.values(self._eta(x, block, e, table.design), table.counts) for block, e, table in tables)
        return float(self._likelihood.objective(self.panel.weights)._first_value(x) + sum(values))

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        return self._predictor.ensemble(x, at)

    def _matrix(self, x: Array, steps: int, at: Scenario) -> Array:
        return self._predictor.average(x, at) if steps == 1 else self._predictor.matrix(x, steps, at)

    def _occupancy(self, x: Array, steps: int, start: int | None, at: Scenario) -> Array:
        return self._predictor.occupancy(x, steps, start, at)

    def _forecast(self, x: Array, panel: Panel, steps: int, at: Scenario) -> Array:
        return self._predictor.forecast(x, panel, steps, at)

    def _draw(
        self, x: Array, source: Panel, bounds: Array, first: Array | None, at: Scenario, rng: np.random.Generator
    ) -> Array:
        return self._predictor.draw(x, source, bounds, first, at, rng)

    def _sequence_probabilities(self, x: Array, cells: BinaryCells, at: Scenario) -> Array:
        ensemble = self._ensemble(x, at)
        tables = np.hstack([ensemble.initial, ensemble.matrices.reshape(-1, 4)])
        return np.exp(cells.table @ np.log(np.maximum(tables, 1e-300)).T) @ ensemble.weights

    def _with_prior(self, by_group: bool) -> "RegressionTPM":
        """The copy of this model that Bayesian results hold."""
        other = self.__copy__()
        other.__dict__.pop("_predictor", None)
        other._has_prior = True
        if by_group:
            other._groups = Groups(self)
            other.layout = other._groups.layout
        return other

    def fit_bayes(self, prior: Prior | None = None, *, by_group: bool = False, rng: Seed = None) -> Any:
        """The posterior distribution of the coefficients.

        Parameters
        ----------
        prior : NormalPrior or ExponentialPrior, optional
            By default `NormalPrior()`. It is restricted to the coefficients that give valid probabilities.
        by_group : bool
            Give each distinct covariate row its own coefficients, as the paper's equations 8 to 12 do.
        rng : Generator or int, optional
            Fits are reproducible without it.

        Returns
        -------
        BayesResults
        """
        return fit_posterior(self, prior, by_group, False, rng)

    def fit_empirical_bayes(self, prior: Prior | None = None, *, by_group: bool = False, rng: Seed = None) -> Any:
        """The posterior under the prior of that family which has the highest marginal likelihood.

        For `ExponentialPrior` this fits one rate per coefficient. For `NormalPrior` it fits the slopes' scale,
        or with `by_group` the common intercepts and the spread of the groups around them. The groups share
        these, so thin ones shrink toward the others. The arguments are those of `fit_bayes`.
        """
        return fit_posterior(self, prior, by_group, True, rng)
