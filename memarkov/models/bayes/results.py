"""The results of a Bayesian regression."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.arguments import check_alpha, whole_number
from memarkov.data.panel import Panel
from memarkov.models.regression.reports import RegressionReports
from memarkov.numerics.arrays import Matrix, dense
from memarkov.report.alerts import progress
from memarkov.report.summary import Summary
from memarkov.results import derive
from memarkov.results.fitted import Fitted

if TYPE_CHECKING:
    from memarkov.models.regression.model import RegressionTPM

_AVERAGED_DRAWS = 1_000


class BayesResults(RegressionReports, Fitted, kind="posterior"):
    """A posterior distribution. `params` are its means and `bse` its standard deviations.

    `transition_matrix` and the other quantities are posterior means of those quantities, and `derive` gives
    credible intervals. `plug_in()` gives results at the mean coefficients instead, as the paper does.
    """

    model: "RegressionTPM"
    _saved = (*Fitted._saved, "_cov", "_draws", "_mc_errors", "_posterior")
    converged = True

    def __init__(
        self, model: "RegressionTPM", mean: Array, cov: Matrix, draws: Array, mc_errors: Array, facts: dict[str, Any]
    ) -> None:
        super().__init__(model, mean)
        self._cov, self._draws, self._mc_errors, self._posterior = cov, draws, mc_errors, facts

    def _prepared(self, model: Any) -> Any:
        return model._with_prior(self._posterior["by_group"])

    @property
    def log_marginal_likelihood(self) -> float:
        """The log-probability of the data, averaged over the prior."""
        return self._posterior["log_marginal_likelihood"]

    @property
    def log_marginal_likelihood_error(self) -> float:
        """Its Monte Carlo standard error, zero if it is exact."""
        return self._posterior["log_marginal_error"]

    @property
    def hyperparameters(self) -> pd.Series:
        """The exponential rates; or the normal prior's scale factor and any means. Empirical Bayes fits them."""
        return self._posterior["hyperparameters"].iloc[:, 0].rename(None).copy()

    @property
    def bse(self) -> pd.Series:
        """Posterior standard deviations."""
        return self._series(np.sqrt(self._cov.diagonal()))

    @property
    def mc_error(self) -> pd.Series:
        """The Monte Carlo standard error of each posterior mean, zero where it is exact."""
        return self._series(self._mc_errors)

    @property
    def draws(self) -> pd.DataFrame:
        """Equally weighted draws from the posterior."""
        return pd.DataFrame(self._draws[:, self._layout.free], columns=self._layout.param_names)

    def cov_params(self) -> pd.DataFrame:
        """The posterior covariance."""
        free, names = self._layout.free, self._layout.param_names
        return pd.DataFrame(dense(self._cov[free][:, free]), names, names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed credible intervals."""
        ends = np.quantile(self._draws[:, self._layout.free], [check_alpha(alpha) / 2, 1 - alpha / 2], axis=0)
        return pd.DataFrame(ends.T, self._layout.param_names)

    def plug_in(self) -> Any:
        """Results at the posterior mean coefficients (the paper's equation 13), for their quantities."""
        return self._moved(self._x)

    def plug_in_errors(self, at: Scenario = None) -> pd.DataFrame:
        """The paper's equation 14: errors of the plug-in matrix that ignore the coefficients' covariances."""
        at, deviations = self._checked(at), np.sqrt(self._cov.diagonal())
        steps = 1e-5 * np.diag(deviations)[~self._layout.space.bounded]
        slopes = [
            self.model._matrix(self._x + step, 1, at) - self.model._matrix(self._x - step, 1, at) for step in steps
        ]
        return self._by_origin(np.linalg.norm(slopes, axis=0) / 2e-5)

    def _evaluate(self, function: Callable[[Array], Array]) -> Array:
        return sum(map(function, self._draws[:_AVERAGED_DRAWS])) / _AVERAGED_DRAWS  # type: ignore[return-value]

    def _simulation_point(self, rng: np.random.Generator) -> Array:
        return self._draws[rng.integers(len(self._draws))]

    def _logpmf(self, panel: Panel) -> Array:
        return self.model._logpmf(self._draws[:_AVERAGED_DRAWS], panel)

    def transition_matrix(self, at: Scenario = None, *, steps: int = 1) -> pd.DataFrame:
        """The posterior mean of each transition probability `steps` on, origins by destinations."""
        if steps != 1:
            return super().transition_matrix(at, steps=steps)
        model, at, exact = self.model, self._checked(at), self._posterior["group_probabilities"]
        table = model._predictor.average(self._draws, at)
        if exact is not None and model._groups is not None and model.order == 1:
            for block, probabilities in zip(model.blocks, exact, strict=True):
                (equation,) = block.equations
                (design,), shares = model._predictor.at_risk(equation.origin, at)
                p = probabilities[model._groups.locate(design)] @ shares
                table[equation.origin, equation.destinations] = p, 1 - p
        return self._by_origin(table)

    def derive(
        self, func: Callable[[Any], Any], *, method: str = "posterior", alpha: float = 0.05, nrep: int = 2_000
    ) -> derive.Derived:
        """The posterior mean, standard deviation and credible interval of any function of the results.

        `func` gets plain results at each of `nrep` draws. The estimate's Monte Carlo error is about the
        standard deviation over the square root of `nrep`.
        """
        if method != "posterior":
            raise ValueError(f"Bayesian results have only method='posterior', not {method!r}.")
        quantity, points = derive.Quantity(self, func, alpha), self._draws[: whole_number(nrep, "nrep", 2)]
        parts, failures = derive.from_draws(quantity, progress(points, "Posterior"), alpha / 2)
        return quantity.derived(parts, f"posterior from {len(points):,} draws", failures)

    def _notes(self) -> list[str]:
        facts, notes = self._posterior, self._model_notes()
        if facts["prior"] == "ExponentialPrior":
            effect = ", so a covariate can only lower the modelled probability" * (self.model.link == "neglog")
            notes.append(f"The exponential prior forces every coefficient above zero{effect}.")
        else:
            slope, intercept = facts["scales"]
            notes.append(
                f"Normal prior: scale {slope:g} for standardised slopes and {intercept:g} for centred intercepts."
            )
        if self.model.link != "logit":
            notes.append("The prior is restricted to the coefficients that give valid probabilities, and renormalised.")
        if not self.model.panel.counts_transitions and self.model.panel.max_length > 2:
            notes.append("The posterior takes units with the same covariates as alike. The errors of fit() do not.")
        if facts["empirical"]:
            notes.append(
                "The hyperparameters maximise the marginal likelihood. Neither it nor the intervals allow for that."
            )
            notes += ["An infinite rate means that the coefficient is zero."] * bool(
                np.isinf(self.hyperparameters).any()
            )
        return notes

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        name = "rate" if self._posterior["prior"] == "ExponentialPrior" else "value"
        return [("Fitted hyperparameters", self.hyperparameters.to_frame(name))] * self._posterior["empirical"]

    def summary(self, alpha: float = 0.05) -> Summary:
        """The posterior's means, standard deviations, credible intervals and Monte Carlo errors."""
        facts, ends, exact = self._posterior, self.conf_int(alpha), self._posterior["method"] == "exact"
        head = [
            ("Prior", facts["prior"]),
            ("Posterior", "by group" if facts["by_group"] else "joint"),
            ("Log marginal lik.", f"{self.log_marginal_likelihood:.3f}"),
            ("Its MC error", "exact" if exact else f"{self.log_marginal_likelihood_error:.4f}"),
        ]
        table = pd.DataFrame(
            {"mean": self.params, "sd": self.bse, f"[{alpha / 2:g}": ends[0], f"{1 - alpha / 2:g}]": ends[1]}
        )
        if exact:
            note = (
                "Means, deviations and the marginal likelihood are exact. "
                f"Intervals come from {len(self._draws):,} independent draws."
            )
        else:
            table["MC error"] = self.mc_error
            note = (
                f"By {facts['method']}, with an effective sample of at least {facts['effective_size']:,.0f}. "
                "The accuracy checks passed."
            )
        return self._summary(f"RegressionTPM: {'empirical ' * facts['empirical']}Bayes", head, table, [note])
