"""The one subclass of statsmodels' GenericLikelihoodModel, from which every model descends."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from memarkov.aliases import Array, Scenario
from memarkov.arguments import require_panel, whole_number
from memarkov.base.copying import SharesOnCopy
from memarkov.data.design.formulas import split_formula
from memarkov.data.panel import Panel
from memarkov.data.sequences import distinct
from memarkov.exchangeable.cells import BinaryCells
from memarkov.likelihood.layout import Layout
from memarkov.likelihood.structure import read_structure
from memarkov.numerics.arrays import Matrix, Seed, dense, softmax
from memarkov.numerics.covariance import Covariance, invert
from memarkov.numerics.newton import Objective, Optimum, maximize_on_simplices
from memarkov.numerics.robust import Evidence
from memarkov.population.ensemble import Ensemble, UnknownRowError, draw_within, rows_of, walk
from memarkov.report.alerts import warn
from memarkov.variance.draws import Draws, ErrorModel, read_error_model
from memarkov.variance.evidence import from_scores

if TYPE_CHECKING:
    from memarkov.results.likelihood import PanelResults

MODELS: dict[str, type["PanelModel"]] = {}


class Likelihood(Protocol):
    """A model's likelihood on one set of sequences, in full coordinates."""

    def objective(self, weights: Array | None) -> Objective:
        """The log-likelihood with these unit weights, or with weights of 1."""

    def logpmf(self, x: Array) -> Array:
        """Each unit's log-probability."""

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        """The gradients of the distinct log-probabilities, and the row that each unit has."""


class PanelModel(SharesOnCopy, GenericLikelihoodModel):
    """The base of every model. It applies weights, covariance and counting, once for all.

    A subclass calls `_set_layout`, and supplies `_likelihood_of`, `_start` and `_ensemble`. The other hooks
    have defaults that suit a mixture of chains.
    """

    results_class: ClassVar[type["PanelResults"]]
    layout: Layout
    df_model: Any
    df_resid: Any
    # How many states a history holds, and the option that takes the right-hand side of a formula.
    order = 1
    _formula_option: ClassVar[str | None] = None
    _takes_count_tables: ClassVar[bool] = False
    _is_exchangeable = True

    def __init_subclass__(cls) -> None:
        MODELS.setdefault(cls.__name__, cls)

    def __init__(
        self,
        panel: Panel,
        *,
        conditional: bool,
        absorbing: Sequence[Any] | None,
        forbidden: Sequence[tuple[Any, Any]] | None,
        gaps: str = "exact",
    ) -> None:
        require_panel(panel, None if self._takes_count_tables else type(self).__name__)
        if gaps not in ("exact", "truncate"):
            raise ValueError(f"gaps= must be 'exact' or 'truncate', not {gaps!r}.")
        absorbing = [] if absorbing is None else [absorbing] if np.isscalar(absorbing) else list(absorbing)
        forbidden = [] if forbidden is None else list(forbidden)
        self.panel = panel.truncated() if gaps == "truncate" else panel
        if self.panel.max_length < 2:
            raise ValueError("No unit is observed twice, so there are no transitions. Check the unit and time columns.")
        self.conditional = bool(conditional) or panel.is_count_table
        self.structure = read_structure(self.panel, absorbing, forbidden)
        self.options: dict[str, Any] = {
            "conditional": conditional,
            "absorbing": absorbing,
            "forbidden": forbidden,
            "gaps": gaps,
        }
        super().__init__(self.panel.sequences.codes)
        self.data.ynames = str(panel.state_name)

    def _set_layout(self, layout: Layout, df_model: int | None = None) -> None:
        self.layout = layout
        self.data.xnames = self.data.param_names = list(layout.param_names)
        self.nparams, self.nobs = len(layout.free), self.panel.nobs
        self.df_model = self.nparams if df_model is None else df_model
        self.df_resid = self.nobs - self.df_model

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        unit: Hashable | list[Hashable],
        time: Hashable = None,
        step: Any = None,
        states: Sequence[Any] | None = None,
        freq_weights: Any = None,
        weights: Any = None,
        **options: Any,
    ) -> Self:
        """A model from a long table and a formula whose left side is the state column.

        Parameters
        ----------
        formula : str
            "state ~ 1", or with covariates for `RegressionTPM` and for a mixture's class shares.
        data, unit, time, step, states, freq_weights, weights
            As in `Panel.from_long`.
        **options
            The model's own.
        """
        state, right = split_formula(formula)
        if right != "1":
            if cls._formula_option is None:
                raise ValueError(f"{cls.__name__} takes no covariates: write '{state} ~ 1', or use RegressionTPM.")
            if cls._formula_option in options:
                raise TypeError(f"{cls._formula_option}= is already the right-hand side of the formula.")
            options[cls._formula_option] = right
        panel = Panel.from_long(
            data, state, unit=unit, time=time, step=step, states=states, freq_weights=freq_weights, weights=weights
        )
        return cls(panel, **options)

    def clone(self, panel: Panel) -> Self:
        """The same model, with the same options, on another panel."""
        return type(self)(panel, **self.options)

    # What a model supplies.

    def _likelihood_of(self, panel: Panel) -> Likelihood:
        raise NotImplementedError

    def _start(self) -> Array:
        raise NotImplementedError

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        raise NotImplementedError

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        start = self._start() if start is None else start
        return maximize_on_simplices(self._objective_with(weights), self.layout.space, start, maxiter)

    def _covariance(self, x: Array) -> Covariance:
        space = self.layout.space
        basis = space.directions(x, ~space.bounded | (x > 0))
        return invert(basis, -(basis.T @ (self._objective.derivatives(x)[2] @ basis)))

    def _evidence(self, x: Array, root: Matrix, draws: Draws) -> Evidence:
        """What robust errors rest on, given a root of the model's own covariance."""
        return from_scores(self._likelihood.scores(x), root, draws)

    def _nearest_valid(self, x: Array) -> Array:
        """A point near `x` that meets the model's constraints other than those on single probabilities."""
        return x

    def _informed_rows(self, x: Array) -> Array | None:
        """Which rows of each member of the ensemble anybody is expected to have left, if it may not be all."""
        return None

    def _matrix(self, x: Array, steps: int, at: Scenario) -> Array:
        return self._ensemble(x, at).matrix(steps)

    def _occupancy(self, x: Array, steps: int, start: int | None, at: Scenario) -> Array:
        ensemble = self._ensemble(x, at)
        return (ensemble if start is None else ensemble.starting_in(start)).occupancy(steps)

    def _draw(
        self, x: Array, source: Panel, bounds: Array, first: Array | None, at: Scenario, rng: np.random.Generator
    ) -> Array:
        """Codes for the units of `source` within new bounds, from the given first states if any."""
        ensemble, n = self._ensemble(x, at), len(self.panel.states)
        joint: Array = (ensemble.weights[:, None] * ensemble.initial).reshape(len(ensemble.weights), n, -1)
        joint = joint.transpose(1, 0, 2).reshape(n, -1)
        if first is None:
            first = rng.choice(n, len(source.sequences), p=joint.sum(axis=1) / joint.sum())
        chosen = draw_within(joint, first, rng)
        member, rest = np.divmod(chosen, n ** (self.order - 1))
        opening = np.column_stack([first, *(rest // n**back % n for back in range(self.order - 2, -1, -1))])
        return walk(bounds, opening, n, rows_of(ensemble.matrices, member), rng)

    def _forecast(self, x: Array, panel: Panel, steps: int, at: Scenario) -> Array:
        """Each unit's state some steps on, as the ratio of two likelihoods."""
        example, index = distinct(panel.sequences.keys)
        few, n = panel.take(example), len(panel.states)
        longer = (replace(few, sequences=few.sequences.extended(steps, state)) for state in range(n))
        shares, total = softmax(np.column_stack([self._likelihood_of(p).logpmf(x) for p in longer]), axis=1)
        unknown = np.isinf(total) | ~self.structure.known[few.sequences.last]
        return np.where(unknown[:, None], np.nan, shares)[index]

    def _sequence_probabilities(self, x: Array, cells: BinaryCells, at: Scenario) -> Array:
        """The probability of one sequence from each binary cell."""
        if not self.structure.known.all():
            raise UnknownRowError
        logs = self._likelihood_of(Panel.from_codes(cells.examples(), self.panel.states)).logpmf(x)
        return np.exp(logs) * (self._first_shares[cells.first] if self.conditional else 1)

    def _central_moments(self, x: Array, k: Array, r: Array, at: Scenario) -> Array:
        ensemble = self._ensemble(x, at)
        stay, moments = ensemble.matrices.diagonal(axis1=1, axis2=2), np.full((len(k), 2), np.nan)
        for first in np.flatnonzero(ensemble.weights @ ensemble.initial).tolist():
            weights = ensemble.starting_in(first).weights
            deviation = stay - weights @ stay
            moments[:, first] = weights @ (deviation[:, :1] ** k * deviation[:, 1:] ** r)
        return moments

    def _refit(self, weights: Array, x: Array, rng: np.random.Generator) -> Optimum:
        """The optimum under other unit weights, from the estimate `x` and with its labels."""
        return self._maximize(weights, x, rng, 300)

    def _saved_source(self) -> Any:
        """What a saved fit needs in place of a Dask frame, if anything."""
        return None

    def _value(self, x: Array) -> float:
        return self._objective.value(x)

    def _sized(self, x: Array) -> Self:
        """The model whose layout `x` has, for the one model whose size is estimated."""
        return self

    def _left_out(self) -> tuple[dict[str, int], Array | None]:
        """What the likelihood does not use, by reason, and the positions whose arrival it does use, if not all."""
        return {}, None

    @property
    def _columns(self) -> list[Hashable]:
        """The columns that the model's formulas read."""
        return []

    @property
    def _needs_units(self) -> bool:
        """Whether units with the same sequence can differ in their likelihood."""
        return bool(self._columns)

    # The rest is shared.

    @cached_property
    def _likelihood(self) -> Likelihood:
        return self._likelihood_of(self.panel)

    @cached_property
    def _objective(self) -> Objective:
        return self._likelihood.objective(self.panel.weights)

    def _objective_with(self, weights: Array | None) -> Objective:
        return self._objective if weights is self.panel.weights else self._likelihood.objective(weights)

    @cached_property
    def _first_shares(self) -> Array:
        """The sample's distribution of first states, which a conditional fit takes as given."""
        counts = self.panel.totals[: len(self.panel.states)]
        return counts / counts.sum()

    def _on(self, panel: Panel) -> Self:
        """This model, with its layout and whatever it learned, on other sequences of the same kind."""
        other = copy.copy(self)
        other.panel = panel
        other.__dict__.pop("_likelihood", None)
        other.__dict__.pop("_objective", None)
        return other

    def _logpmf(self, x: Array, panel: Panel) -> Array:
        if panel is self.panel:
            return self._likelihood.logpmf(x)
        sequences = panel.sequences
        unknown = np.append(~self.structure.known, False)[sequences.codes]
        unknown[sequences.bounds[1:] - 1] = False
        return np.where(np.logical_or.reduceat(unknown, sequences.starts), np.nan, self._likelihood_of(panel).logpmf(x))

    def _point(self, params: Any) -> tuple[Self, Array]:
        return self, self.layout.expand(params)

    def _valid_point(self, params: Any, role: str) -> tuple[Self, Array]:
        model, x = self._point(params)
        if not model.layout.is_valid(x) or not np.allclose(model._nearest_valid(x), x, rtol=1e-7, atol=1e-12):
            raise ValueError(f"{role} do not define a distribution: a probability would be below 0 or above 1.")
        return model, x

    @property
    def start_params(self) -> Array:
        """Valid parameters from which a search can start."""
        return self._start()[self.layout.free]

    def loglike(self, params: Any) -> float:
        """The log-likelihood, which is minus infinity for parameters that are no distribution."""
        model, x = self._point(params)
        return model._objective.value(x) if model.layout.is_valid(x) else -np.inf

    def loglikeobs(self, params: Any) -> Array:
        """Each unit's weighted term of the log-likelihood."""
        model, x = self._point(params)
        weights = self.panel.unit_weights
        return weights * np.where(weights > 0, model._likelihood.logpmf(x), 0)

    def nloglikeobs(self, params: Any) -> Array:
        """The negative of `loglikeobs`."""
        return -self.loglikeobs(params)

    def score(self, params: Any) -> Array:
        """The exact gradient of the log-likelihood."""
        model, x = self._point(params)
        return model._objective.derivatives(x)[1] @ model.layout.jacobian

    def score_obs(self, params: Any) -> Array:
        """Each unit's weighted term of the score, units by parameters."""
        model, x = self._point(params)
        rows, index = model._likelihood.scores(x)
        return dense(rows @ model.layout.jacobian)[index] * self.panel.unit_weights[:, None]

    def hessian(self, params: Any) -> Array:
        """The exact Hessian of the log-likelihood."""
        model, x = self._point(params)
        return dense(model.layout.jacobian.T @ (model._objective.derivatives(x)[2] @ model.layout.jacobian))

    def information(self, params: Any) -> Array:
        """The observed information."""
        return -self.hessian(params)

    def fit(
        self,
        start_params: Any = None,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        maxiter: int = 300,
        rng: Seed = None,
        disp: bool = False,
    ) -> Any:
        """Maximise the likelihood. The model is left unchanged.

        Parameters
        ----------
        start_params : array or Series, optional
            Climb from here alone, in place of the model's own search.
        cov_type : {"nonrobust", "robust", "cluster"}, optional
            "robust" allows for differences between units, and is the default. "nonrobust" gives the model's own
            errors, which count tables and single sequences get by default.
        cov_kwds : dict, optional
            For "cluster", `groups` is a column name or one value per unit. `use_correction=False` gives the plain
            sandwich, which needs many units or clusters.
        maxiter : int
            The limit on Newton steps from any one start.
        rng : Generator or int, optional
            For models that search from random starts. Fits are reproducible without it.
        disp : bool
            Accepted for statsmodels' sake. A fit prints nothing.

        Returns
        -------
        PanelResults
        """
        errors = read_error_model(self.panel, cov_type, cov_kwds)
        model, start = (self, None) if start_params is None else self._valid_point(start_params, "start_params")
        if start is not None and not np.isfinite(model._objective.value(start)):
            raise ValueError("start_params give some observed sequence a probability of zero.")
        generator = np.random.default_rng(0 if rng is None else rng)
        return self._results(
            model._maximize(self.panel.weights, start, generator, whole_number(maxiter, "maxiter", 0)), errors
        )

    def _results(self, optimum: Optimum, errors: ErrorModel) -> Any:
        if not optimum.converged:
            warn(
                f"{type(self).__name__} did not meet the optimality conditions in {optimum.iterations} steps (the "
                f"log-likelihood may still rise by about {optimum.residual:.2g}). "
                "Raise maxiter, or simplify the model.",
                ConvergenceWarning,
            )
        return self.results_class(self._sized(optimum.x), optimum.x, optimum, errors)

    def fix(self, params: Any) -> Any:
        """Results at parameters of your choice, to simulate or compute from. They have no standard errors."""
        model, x = self._valid_point(params, "These parameters")
        return self.results_class(model, x)

    def predict(self, params: Any, panel: Any = None, *, steps: int = 1, at: Scenario = None) -> pd.DataFrame:
        """`results.predict` at given parameters."""
        return self.fix(params).predict(panel, steps=steps, at=at)

    def initialize(self) -> None:
        """Nothing to do: the degrees of freedom come with the layout."""

    def _not_offered(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: this statsmodels method has no meaning for a panel model."""
        raise NotImplementedError("This statsmodels method has no meaning for a panel model. See hessian() and fix().")

    hessian_factor = expandparams = reduceparams = _not_offered

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.panel, {k: v for k, v in self.options.items() if k != "namespace"})

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.df_model} parameters, on {repr(self.panel)[len('<Panel: ') :]}"


def _rebuild(cls: type[PanelModel], panel: Panel, options: dict[str, Any]) -> PanelModel:
    return cls(panel, **options)
