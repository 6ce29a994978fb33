"""The results of a maximum likelihood fit."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.wrapper import ResultsWrapper

from memarkov.aliases import Array
from memarkov.base.model import PanelModel
from memarkov.likelihood.layout import with_constants
from memarkov.numerics.arrays import Seed, divide
from memarkov.numerics.newton import Optimum
from memarkov.numerics.reference import two_sided
from memarkov.report.alerts import warn
from memarkov.report.summary import Summary
from memarkov.report.text import number
from memarkov.results import boundary, derive
from memarkov.results.fitted import Fitted, with_errors
from memarkov.results.resampling import Bootstrap, Refits
from memarkov.results.uncertainty import Uncertainty
from memarkov.variance.draws import ErrorModel

_MAX_LISTED_PROBABILITIES = 60
MAX_STATES_IN_SUMMARY = 20
_NO_BIC = "With sampling weights the log-likelihood is a pseudo-likelihood, for which BIC has no meaning."


class PanelResults(Uncertainty, ResultsWrapper, kind="likelihood"):
    """A fitted model, with statsmodels' usual members.

    A parameter on a boundary, or one that the data do not determine, has a standard error of NaN. The errors
    of the others are conditional on the boundaries that are reached.
    """

    _saved = (*Fitted._saved, "_optimum", "_errors", "_covariance", "_design_effect", "_zero_costs", "_term_positions")
    k_constant, scale, exog = 0, 1.0, None
    # These results label themselves. They descend from ResultsWrapper because table packages test for it.
    __getattribute__, __dir__ = object.__getattribute__, object.__dir__

    def __init__(
        self, model: PanelModel, x: Array, optimum: Optimum | None = None, errors: ErrorModel | None = None
    ) -> None:
        Fitted.__init__(self, model, x)
        self._optimum, self._errors = optimum, errors or ErrorModel()
        if optimum is not None:
            self.llf = float(optimum.value)

    @property
    def _results(self) -> "PanelResults":
        return self

    @property
    def converged(self) -> bool:
        """Whether the optimality conditions hold."""
        return self._optimum is not None and bool(self._optimum.converged)

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """`converged`, `iterations`, the gain that was still predicted, and what the search reports."""
        optimum = self._optimum or Optimum(self._x, self.llf, False)
        return {
            "converged": self.converged,
            "iterations": optimum.iterations,
            "residual": optimum.residual,
            **optimum.details,
        }

    @property
    def mle_settings(self) -> dict[str, Any]:
        """The optimiser and covariance type."""
        return {"optimizer": "newton", "cov_type": self.cov_type}

    @property
    def endog(self) -> Array:
        """The state codes of all units, end to end."""
        return self.model.endog

    @property
    def df_model(self) -> int:
        """The number of free parameters."""
        return self._facts["df_model"]

    df_modelwc = df_model

    @property
    def df_resid(self) -> int:
        """`nobs` less `df_model`."""
        return self.nobs - self.df_model

    @property
    def aic(self) -> float:
        """Akaike's criterion. With sampling weights, each parameter costs the mean design effect."""
        return -2 * self.llf + 2 * self.df_model * self._design_effect

    @property
    def bic(self) -> float:
        """Schwarz's criterion, whose sample size is the larger of the number of sequences and their mean moves.

        With sampling weights it is NaN, and a warning says why.
        """
        if self._facts["weighted"]:
            warn(f"{_NO_BIC} Use aic, which is corrected for the design.")
        return self._bic

    @property
    def _bic(self) -> float:
        return self._bic_on(self._facts["bic_size"])

    def _bic_on(self, size: float) -> float:
        return np.nan if self._facts["weighted"] else float(-2 * self.llf + np.log(size) * self.df_model)

    @cached_property
    def _design_effect(self) -> float:
        if not self._facts["weighted"] or not self._model_based.root.shape[1]:
            return 1.0
        return float(self._meat().diagonal().mean())

    @property
    def params(self) -> pd.Series:
        """The free parameters. One that the data do not determine holds a finite stand-in, which tables leave out."""
        params = self._series(self._x)
        # The stand-ins keep `params` a valid point for `loglike`, `fix` and `start_params`. statsmodels' summary_col
        # prints this same attribute and has no hook, so only the caller tells the two uses apart.
        for_table = sys._getframe(1).f_globals.get("__name__") == "statsmodels.iolib.summary2"
        # Fixed parameters and a nonparametric law have no covariance at all, yet they are no stand-ins.
        if for_table and self._optimum is not None and not np.isnan(self.df_model):
            return params.mask(self._unusable())
        return params

    @property
    def score_obsv(self) -> Array:
        """Each unit's weighted score at the estimate."""
        return self.model.score_obs(self.params)

    @property
    def hessv(self) -> Array:
        """The Hessian at the estimate."""
        return self.model.hessian(self.params)

    def _require_estimated(self) -> None:
        if self._optimum is None:
            raise ValueError("These parameters were fixed, not estimated, so they have no sampling error.")

    def _refits(self, nrep: int, rng: Seed) -> Refits:
        self._require_estimated()
        return Refits(self.model, self._x, self._errors, nrep, rng)

    def bootstrap(self, nrep: int = 100, *, rng: Seed = None, store: bool = True, disp: bool = False) -> Bootstrap:
        """Refit on `nrep` resamples of whole units, or of clusters if the fit has them.

        The result unpacks as (mean, std, draws). With `store`, the draws are kept as `bootstrap_results`.
        """
        refits = self._refits(nrep, rng)
        draws = [np.where(o.details.get("undetermined", False), np.nan, o.x) for o in refits if o.converged]
        frame = pd.DataFrame(
            np.reshape(draws, (len(draws), len(self._x)))[:, self._layout.free], columns=self._layout.param_names
        )
        frame.loc[:, self._unusable()] = np.nan
        if store:
            self.bootstrap_results = frame
        return Bootstrap(frame, nrep - len(draws), refits.stability)

    def derive(
        self,
        func: Callable[[Any], Any],
        *,
        method: str = "delta",
        alpha: float = 0.05,
        nrep: int = 500,
        rng: Seed = None,
    ) -> derive.Derived:
        """An estimate, error and interval for any function of the results.

        Parameters
        ----------
        func : callable
            Takes results and returns a number, an array, a Series, a DataFrame or a dict of numbers.
        method : {"delta", "bootstrap"}
            The bootstrap refits on resamples of whole units, and gives percentile intervals. For a finite
            mixture it repeats the search in each, and reports how stable the classes are.
        alpha : float
            0.05 gives 95% intervals.
        nrep, rng
            For the bootstrap.

        Examples
        --------
        >>> import memarkov as mm
        >>> fit = mm.MarkovChain.from_formula("union ~ 1", mm.datasets.load_union(), unit="nr", time="year").fit()
        >>> fit.derive(lambda r: r.spell_lengths()).summary_frame().round(1)
              estimate  std_error  lower  upper
        from
        0         11.3        0.8    9.8   13.0
        1          3.7        0.3    3.2    4.2
        """
        if method not in ("delta", "bootstrap"):
            raise ValueError(
                f"method must be 'delta' or 'bootstrap', not {method!r}. For posterior intervals, use fit_bayes."
            )
        self._require_estimated()
        quantity, failures = derive.Quantity(self, func, alpha), 0
        stability = None
        if method == "delta":
            parts, method = derive.delta_method(quantity, self._covariance), "delta method"
        else:
            refits = self._refits(nrep, rng)
            parts, failures = derive.from_draws(quantity, map(self._replicate, refits), refits.tail(alpha))
            stability = refits.stability
            parts[0], method = quantity.estimate, f"bootstrap with {nrep} resamples"
        if self._covariance.unidentified.any():
            # Results at other points take their parameters as given. Only this fit knows what is blank.
            parts[0, np.isnan(quantity._flat(func(self)))] = np.nan
        edges = boundary.edge_points(self.model, self._x, self._covariance, self._zero_costs, alpha)
        return quantity.derived(derive.widen_at_boundary(quantity, parts, edges), method, failures, stability)

    def _replicate(self, refit: Optimum) -> Array | None:
        """A refit's coordinates, with NaN for the probabilities of a row that its resample does not have."""
        if not refit.converged or "undetermined" not in refit.details:
            return refit.x if refit.converged else None
        return np.where(refit.details["undetermined"] & self._layout.space.bounded, np.nan, refit.x)

    def _slot_table(self, slots: Array, index: pd.Index, columns: pd.Index, known: Array | bool = True) -> pd.DataFrame:
        """Probabilities with their errors, blank in the rows that are not `known`."""
        errors = np.append(self._covariance.errors, [np.nan, np.nan])[slots]
        table = with_errors(with_constants(self._x)[slots], errors, index, columns)
        table.loc[~np.broadcast_to(known, len(index))] = ""
        return table

    def _coefficient_table(self, alpha: float) -> pd.DataFrame | None:
        layout, frame = self._layout, self.summary_frame(alpha)
        probability = layout.space.bounded
        ratios = np.where(probability, np.nan, divide(self._x, frame["std_error"].to_numpy(), np.nan))
        letter = "t" if self.use_t else "z"
        columns = {
            "coef": np.where(self._covariance.unidentified & (self._optimum is not None), np.nan, self._x),
            "std err": frame["std_error"],
            letter: ["" if np.isnan(value) else f"{value:.2f}" for value in ratios],
            f"P>|{letter}|": ["" if np.isnan(p) else f"{p:.3f}" for p in two_sided(ratios, self._degrees)],
            f"[{alpha / 2:g}": frame["lower"],
            f"{1 - alpha / 2:g}]": frame["upper"],
        }
        table = pd.DataFrame(columns, frame.index)
        shown = ~layout.dependent & ~(
            probability & ((probability & ~layout.dependent).sum() > _MAX_LISTED_PROBABILITIES)
        )
        return table[shown].drop(columns=[letter, f"P>|{letter}|"] if probability.all() else [])

    def summary(self, yname: Any = None, xname: Any = None, title: str | None = None, alpha: float = 0.05) -> Summary:
        """The fit's facts, parameters, matrices and notes. `yname` and `xname` rename the state and parameters."""
        fixed, weighted = self._optimum is None, self._facts["weighted"]
        facts = [
            ("Parameters", number(self.df_model) or "not fixed"),
            ("Pseudo log-lik." if weighted else "Log-likelihood", f"{self.llf:.3f}"),
            ("AIC (design)" if weighted else "AIC", number(self.aic, 3) or "withheld"),
            ("BIC", number(self._bic, 3) or "withheld"),
            ("Converged", "fixed, not fitted" if fixed else "yes" if self.converged else "NO"),
            ("Covariance", "none" if self._covariance.unidentified.all() else self.cov_type),
        ]
        table = self._coefficient_table(alpha)
        notes = [] if fixed or self.converged else ["The optimality conditions do not hold: this is not a maximum."]
        notes += [_NO_BIC + " AIC is corrected for the design."] * weighted + self._error_notes()
        if table is not None and len(table) < len(self._layout.free):
            notes.append("summary_frame() lists every probability with its interval.")
        if table is not None and xname is not None:
            table = table.rename(dict(zip(self._layout.param_names, xname, strict=True)))
        summary = self._summary(title or f"{self._facts['model']} results", facts, table, notes)
        if yname is not None:
            summary.tables[0].cells[0][1] = str(yname)
        return summary

    def get_prediction(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: `derive` gives intervals for `predict`."""
        raise NotImplementedError("For a prediction with intervals, use derive(lambda r: r.predict(...)).")

    def get_nlfun(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: see `derive`."""
        raise NotImplementedError("For a nonlinear function of the parameters, use derive().")

    def initialize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: see `model.fix`."""
        raise NotImplementedError("Results are not changed in place. For results at other parameters, use model.fix().")


PanelModel.results_class = PanelResults
