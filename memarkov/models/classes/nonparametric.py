"""The best of all mixtures of binary chains."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fclusterdata

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.likelihood.completions import complete
from memarkov.likelihood.layout import with_constants
from memarkov.models.classes.classes import ClassMixture
from memarkov.models.classes.mixing_law import MixingProblem
from memarkov.models.classes.results import MixtureResults
from memarkov.numerics.arrays import Matrix, dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum, maximize_on_simplices

MAX_LENGTH = 200
_CERTIFIED = 0.01
Support = dict[int, tuple[Array, Array]]


class NonparametricResults(MixtureResults, kind="nonparametric"):
    """The results of a `NonparametricMixture`."""

    model: "NonparametricMixture"

    @property
    def certificate(self) -> float:
        """No mixture of chains has a log-likelihood more than this above `llf`."""
        return (
            self.mle_retvals["certificate"]
            if self._optimum
            else self.model._certificate(self._x, self.model.panel.weights)
        )

    @property
    def support(self) -> pd.DataFrame:
        """Each chain that gets any weight: its share, first state and probabilities of staying."""
        states, stays = self.model.panel.states, self.model._matrices(self._x).diagonal(axis1=1, axis2=2)
        columns = {"share": self.shares, f"first {states[1]}": self.initial_distributions.iloc[:, 1]}
        return pd.DataFrame(
            columns
            | {
                f"stay {state}": np.where(self._informed_rows[:, a], stays[:, a], np.nan)
                for a, state in enumerate(states)
            }
        )

    def _flat_directions(self) -> Matrix:
        # There is no Hessian to tell of the others.
        return self._layout.space.directions(self._x, self.model._unused(self._x, self.model._objective))

    @cached_property
    def _zero_costs(self) -> Array:
        return np.full((2, len(self._x)), np.nan)

    def bootstrap(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: the support points differ from one resample to the next."""
        raise NotImplementedError("The support points differ between resamples. Use derive(func, method='bootstrap').")

    def derive(
        self, func: Any, *, method: str = "bootstrap", alpha: float = 0.05, nrep: int = 200, rng: Any = None
    ) -> Any:
        """An interval for a function of the results, by a bootstrap of whole units: there is no delta method here."""
        if method == "delta":
            raise ValueError("A nonparametric mixture has no covariance matrix. Use method='bootstrap'.")
        return super().derive(func, method=method, alpha=alpha, nrep=nrep, rng=rng)

    def _coefficient_table(self, alpha: float) -> None:
        return None

    def _boundary_notes(self) -> list[str]:
        return []

    def _extra_facts(self) -> list[tuple[str, str]]:
        return [("Support points", str(len(self.shares))), ("Certificate", f"{self.certificate:.1e}")]

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        return [("Mixing law", self.support)]

    def _notes(self) -> list[str]:
        return [
            "No mixture of chains has a log-likelihood higher than this one by more than the certificate.",
            "The model has no fixed number of parameters, so it has no standard errors, AIC or BIC. "
            "Its law is unique up to the observed length, but the support points, and anything further ahead, need "
            "not be.",
        ]


class NonparametricMixture(ClassMixture):
    """The maximum likelihood over all mixtures of binary chains, first state included.

    It bounds every finite and beta mixture, and `results.certificate` bounds its distance from the optimum.

    Parameters
    ----------
    panel : Panel
        With two states.
    conditional, absorbing, forbidden, gaps
        As in `MarkovChain`.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> fit = mm.NonparametricMixture(panel).fit()
    >>> round(fit.llf, 2), fit.certificate < 0.01
    (-1592.59, True)
    """

    results_class = NonparametricResults

    def __init__(
        self,
        panel: Panel,
        *,
        conditional: bool = False,
        absorbing: Sequence[Any] | None = None,
        forbidden: Sequence[tuple[Any, Any]] | None = None,
        gaps: str = "exact",
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        if len(panel.states) != 2:
            raise ValueError(f"NonparametricMixture needs exactly two states, and this panel has {len(panel.states)}.")
        if self.panel.max_length > MAX_LENGTH:
            raise ValueError(
                f"NonparametricMixture is limited to sequences of length {MAX_LENGTH}, not {self.panel.max_length:,}."
            )
        self._resize(2)

    def _resize(self, size: int) -> None:
        self._lay_out(list(range(size)))
        self.df_model = self.df_resid = np.nan

    def _with_classes(self, size: int) -> Self:
        """This model laid out for a number of support points."""
        if size == self.slots.n_classes:
            return self
        other = self._on(self.panel)
        other.data = copy.copy(self.data)
        other._resize(size)
        return other

    def _sized(self, x: Array) -> Self:
        return self._with_classes(len(x) * self.slots.n_classes // len(self.layout))

    def _point(self, params: Any) -> tuple[Self, Array]:
        per_class = len(self._with_classes(self.slots.n_classes + 1).layout.free) - len(self.layout.free)
        model = self._with_classes(max(self.slots.n_classes + (len(params) - len(self.layout.free)) // per_class, 2))
        return model, model.layout.expand(params)

    def _covariance(self, x: Array) -> Covariance:
        return Covariance.unknown(len(x))

    def _problems(self, weights: Array | None) -> dict[int, tuple[Array, MixingProblem]]:
        """For each first state, its patterns and its own problem: the mixing law is free to depend on it."""
        sequences, moves = self.panel.sequences, self.structure.moves
        completions, by_pattern = complete(sequences, moves), sequences.patterns.weigh(weights)
        cells, starts = dense(completions.cells), dense(sequences.patterns.counts[:, :2]) > 0
        fixed, problems = np.where(moves.all(axis=1), np.nan, moves.diagonal()), {}
        for a in (0, 1):
            if len(own := np.flatnonzero(starts[:, a] & (by_pattern > 0))):
                paths = None if completions.paths is None else completions.paths[own]
                used = own if paths is None else np.unique(paths.indices)
                problems[a] = (
                    own,
                    MixingProblem(cells[used, 2:], None if paths is None else paths[:, used], by_pattern[own], fixed),
                )
        return problems

    def _solve(self, weights: Array | None, precision: float) -> tuple[Support, float]:
        """Each first state's support points and their shares of the population, and the log-likelihood."""
        problems, support, value = self._problems(weights), {}, 0.0
        total = sum(problem.weights.sum() for _, problem in problems.values())
        for a, (_, problem) in problems.items():
            points, shares, reached = problem.solve(*problem.first_guess(), precision)
            first = 1 if self.conditional else problem.weights.sum() / total
            support[a], value = ((points, shares * first), value + reached + problem.weights.sum() * np.log(first))
        return support, value

    def _from_support(self, support: Support, radius: float) -> tuple[Self, Array]:
        """A layout and coordinates for the support, with points closer than `radius` merged."""
        rows = []
        for a, (points, shares) in support.items():
            points, shares = points[shares > 0], shares[shares > 0]
            labels = fclusterdata(np.arcsin(np.sqrt(points)), radius, "distance") if len(points) > 1 else np.ones(1)
            for members in labels == np.unique(labels)[:, None]:
                p, q = np.average(points[members], axis=0, weights=shares[members]).clip(0, 1)
                share = shares[members].sum()
                rows.append([share, *(np.eye(2)[a] * (share if self.conditional else 1)), p, 1 - p, 1 - q, q])
        rows = sorted(rows * (2 if len(rows) == 1 else 1), key=lambda row: -row[0])
        model = self._with_classes(len(rows))
        x = np.zeros(len(model.layout) + 2)
        x[model.slots.tables] = rows
        return model, model.layout.space.normalise(x[:-2])

    def _support(self, x: Array) -> Support:
        tables = with_constants(x)[self.slots.tables]
        joint = tables[:, :1] * tables[:, 1:3]
        starts = np.flatnonzero(self._first_shares * joint.sum(axis=0))
        return {int(a): (tables[joint[:, a] > 0][:, [3, 6]], joint[joint[:, a] > 0, a]) for a in starts}

    def _certificate(self, x: Array, weights: Array | None) -> float:
        model, problems, bound = self._sized(x), self._problems(weights), 0.0
        fitted, total = (
            np.exp(model._likelihood.posterior(x)[1]),
            sum(problem.weights.sum() for _, problem in problems.values()),
        )
        for own, problem in problems.values():
            bound += problem.shortfall(fitted[own] / (1 if self.conditional else problem.weights.sum() / total))
        return bound

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        best = None
        for precision, radius in ((1e-3, 0.03), (1e-6, 0.004), (1e-9, 1e-6)):
            support = self._solve(weights, precision)[0]
            # Newton moves the points, and some meet, so they are merged once more.
            for within in (radius, min(radius, 1e-4)):
                model, x = self._from_support(support, within)
                optimum = maximize_on_simplices(model._objective_with(weights), model.layout.space, x, min(maxiter, 60))
                support = model._support(optimum.x)
            certificate = self._certificate(optimum.x, weights) if np.isfinite(optimum.value) else np.inf
            if best is None or certificate < best.residual:
                certified = certificate < _CERTIFIED
                best = Optimum(
                    optimum.x, optimum.value, certified, optimum.iterations, certificate, {"certificate": certificate}
                )
            if best.residual < _CERTIFIED / 100:
                break
        assert best is not None
        return best

    def _refit(self, weights: Array, x: Array, rng: np.random.Generator) -> Optimum:
        support, value = self._solve(weights, 1e-3)
        return Optimum(self._from_support(support, 1e-6)[1], value)
