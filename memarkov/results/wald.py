"""statsmodels' Wald tests, kept away from parameters that have no standard error."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from memarkov.aliases import Array
from memarkov.data.design.formulas import parse_constraints
from memarkov.numerics import reference
from memarkov.numerics.arrays import dense
from memarkov.numerics.noise import Noise
from memarkov.report.alerts import warn
from memarkov.report.text import listing


class _Contrasts(NamedTuple):
    """Stock results whose parameters are the contrasts, their values under the hypothesis, and their errors' root."""

    stock: Any
    values: Array
    spread: Array


class _RobustWald(ContrastResults):
    """statsmodels' chi-squared result, with the p-value of the F test that allows for the noise in the covariance."""

    def __init__(self, outcome: reference.Wald) -> None:
        super().__init__(statistic=outcome.statistic, df_denom=outcome.df, distribution="chi2", dist_args=(outcome.df,))
        self.pvalue = np.float64(outcome.test.pvalue)
        self._outcome = outcome

    def summary(self, *args: Any, **kwargs: Any) -> str:
        statistic, df, test = self._outcome
        return f"<Wald test: statistic={statistic:.4f}, df={df}, p-value={test.pvalue:.4g}, by {test}>"


class WaldTests:
    """Tests of linear hypotheses, for results that have `params`, `bse` and a root of their covariance."""

    params: Any
    bse: Any
    df_resid: Any

    def _root(self) -> Any:
        raise NotImplementedError

    def _unusable(self) -> Array:
        """The parameters that the data do not determine."""
        raise NotImplementedError

    def _terms(self) -> dict[str, Array]:
        """The positions in `params` of each formula term's coefficients."""
        return {}

    @cached_property
    def _term_positions(self) -> dict[str, Array]:
        """`_terms`, kept so that they outlive the model."""
        return self._terms()

    def _noise(self) -> Noise | None:
        """How well the covariance is known, if not exactly."""
        return None

    def _contrasts(self, hypothesis: Any, cov_p: Any) -> _Contrasts:
        params = self.params
        matrix, values = parse_constraints(hypothesis, list(params.index))
        involved = (matrix != 0).any(axis=0)
        if cov_p is None and (lacking := involved & self.bse.isna().to_numpy()).any():
            raise ValueError(
                f"{listing(params.index[lacking])}: on a boundary or not determined by the data, so a Wald test has no "
                "meaning. Use lr_test, or derive for an interval."
            )
        spread = dense(matrix @ self._root())
        covariance = spread @ spread.T if cov_p is None else matrix @ np.asarray(cov_p) @ matrix.T
        names = SimpleNamespace(data=SimpleNamespace(cov_names=[f"c{i}" for i in range(len(matrix))]))
        stock = LikelihoodModelResults(names, matrix[:, involved] @ params.to_numpy()[involved], covariance)
        stock.df_resid = self.df_resid
        return _Contrasts(stock, values, spread)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test each of some linear hypotheses, such as "p[0,1] = p[1,0]". The arguments are statsmodels'.

        With robust errors, each has its own degrees of freedom.
        """
        stock, values, spread = self._contrasts(r_matrix, cov_p)
        noise = self._noise()
        if noise is not None and cov_p is None and use_t is not False:
            stock.df_resid = noise.degrees_of_freedom(spread)
            use_t = True
        return stock.t_test((np.eye(len(values)), values), use_t=use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test some linear hypotheses jointly. The arguments are statsmodels'.

        With robust errors the p-value allows for the noise in them, by an F distribution that `use_f=True` shows.
        By default the statistic is on the scale of chi-squared.
        """
        stock, values, spread = self._contrasts(r_matrix, cov_p)
        noise = self._noise()
        if noise is not None and cov_p is None and invcov is None and df_constraints is None:
            outcome = reference.wald(stock.params - values, spread, noise)
            if not use_f:
                return _RobustWald(outcome)
            return ContrastResults(F=outcome.test.value, df_num=outcome.test.df_num, df_denom=outcome.test.df_denom)
        # On a common scale, the rank that statsmodels finds does not depend on the covariates' units.
        scale = np.sqrt(stock.normalized_cov_params.diagonal()) if invcov is None else np.ones(len(values))
        hypothesis = (np.diag(1 / scale), values / scale)
        return stock.wald_test(hypothesis, invcov=invcov, use_f=use_f, df_constraints=df_constraints, scalar=scalar)

    def wald_test_terms(
        self, skip_single: bool = False, extra_constraints: Any = None, combine_terms: Any = None, scalar: bool = True
    ) -> Any:
        """Test each term of the formula jointly across all origins and destinations, or all classes.

        Coefficients that have no standard error are left out of their term's test, with a warning. The arguments
        are statsmodels'.
        """
        terms = self._term_positions
        if not terms and not extra_constraints:
            raise ValueError("This model has no formula terms to test. Use wald_test with parameter names.")
        groups = {name: where for name, where in terms.items() if len(where) > skip_single}
        for part in combine_terms or []:
            groups[part] = np.concatenate([where for name, where in terms.items() if part in name])
        lacking, size, rows = self.bse.isna().to_numpy(), len(self.params), {}
        if omitted := [name for name, where in groups.items() if lacking[where].any()]:
            warn(
                f"The tests of {listing(omitted)} leave out coefficients that are infinite or undetermined. "
                "See summary()."
            )
        hypotheses = {name: 1.0 * (np.arange(size) == where[~lacking[where], None]) for name, where in groups.items()}
        for name, hypothesis in (hypotheses | dict(extra_constraints or [])).items():
            test = self.wald_test(hypothesis) if len(hypothesis) else None
            rows[name] = (
                (np.nan, np.nan, 0) if test is None else (test.statistic, float(test.pvalue), int(test.df_denom))
            )
        table = pd.DataFrame(rows.values(), list(rows), ["statistic", "pvalue", "df_constraint"])
        return WaldTestResults(None, "chi2", None, table=table)

    def t_test_pairwise(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: a term has coefficients for every move, so name the contrasts in `t_test`."""
        raise NotImplementedError("A term has coefficients for every move. Name the contrasts in t_test.")
