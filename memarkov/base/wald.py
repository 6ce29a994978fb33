"""statsmodels' Wald tests, kept away from parameters that have no standard error."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import WaldTestResults

from memarkov.data.formulas import parse_constraints
from memarkov.numerics.arrays import Array, dense
from memarkov.report import listing, warn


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

    def _contrasts(self, hypothesis: Any, cov_p: Any) -> tuple[Any, tuple[Array, Array]]:
        """Stock results whose parameters are the contrasts themselves, and the hypothesis in those terms."""
        params = self.params
        matrix, values = parse_constraints(hypothesis, list(params.index))
        involved = (matrix != 0).any(axis=0)
        if cov_p is None and (lacking := involved & self.bse.isna().to_numpy()).any():
            raise ValueError(
                f"{listing(params.index[lacking])}: on a boundary or not determined by the data, so a Wald test has no "
                "meaning. Use lr_test, or derive for an interval."
            )
        spread = None if cov_p is not None else dense(matrix @ self._root())
        covariance = matrix @ np.asarray(cov_p) @ matrix.T if spread is None else spread @ spread.T
        names = SimpleNamespace(data=SimpleNamespace(cov_names=[f"c{i}" for i in range(len(matrix))]))
        stock = LikelihoodModelResults(names, matrix @ params.to_numpy(), covariance)
        stock.df_resid = self.df_resid
        return stock, (np.eye(len(matrix)), values)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test each of some linear hypotheses, such as "p[0,1] = p[1,0]". The arguments are statsmodels'."""
        stock, hypothesis = self._contrasts(r_matrix, cov_p)
        return stock.t_test(hypothesis, use_t=use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test some linear hypotheses jointly. The arguments are statsmodels'."""
        stock, (identity, values) = self._contrasts(r_matrix, cov_p)
        # On a common scale, the rank that statsmodels finds does not depend on the covariates' units.
        scale = np.sqrt(stock.normalized_cov_params.diagonal()) if invcov is None else np.ones(len(values))
        hypothesis = (identity / scale[:, None], values / scale)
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
