"""The likelihood-ratio test."""

from dataclasses import replace
from typing import Any

import numpy as np

from memarkov.data.panel import Panel
from memarkov.inference import design_effects
from memarkov.inference.compare import check_comparable
from memarkov.inference.hypothesis import (
    HypothesisTest,
    chi_squared,
    is_sparse,
    maximum,
    parametric_bootstrap,
    refuse_sampling_weights,
)
from memarkov.inference.nesting import BOUNDARY, INTERIOR, nesting
from memarkov.inference.saturation import expected_counts
from memarkov.models.saturated import SaturatedME
from memarkov.numerics.arrays import Seed
from memarkov.numerics.reference import DesignEffects
from memarkov.results.likelihood import PanelResults


def lr_test(restricted: Any, full: Any, *, nrep: int | None = None, rng: Seed = None) -> HypothesisTest:
    """The likelihood-ratio test of a fit against a larger one in which it is nested.

    The p-value allows for differences between units, or for clusters, as the full fit's errors do: by Rao and Scott's
    correction, unless it has `cov_type="nonrobust"`.

    Where the null lies on a boundary, as with fewer classes or zero dispersion, chi-squared is wrong, and the
    p-value comes from a parametric bootstrap.

    Parameters
    ----------
    restricted, full : results
    nrep : int, optional
        Bootstrap replicates: 199 where one is needed. A number forces one.
    rng : Generator or int, optional

    Returns
    -------
    HypothesisTest

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> mm.lr_test(mm.MarkovChain(panel).fit(), mm.AdditiveME(panel).fit()).df
    3
    """
    if not (isinstance(restricted, PanelResults) and isinstance(full, PanelResults)):
        raise TypeError("lr_test takes two results of fit().")
    check_comparable({"restricted": restricted, "full": full})
    small, large = restricted.model, full.model
    refuse_sampling_weights(large.panel, "Use full.wald_test, which has design-based errors.")
    if not (restricted.converged and full.converged):
        raise ValueError("A likelihood ratio needs both fits to be at their maxima, and one is not.")
    if restricted.cov_type == "cluster" and full.cov_type != "cluster":
        raise ValueError("The test takes its clusters from the full fit, which has none. Give it the same cov_kwds.")
    df, where = full.df_model - restricted.df_model, nesting(small, large)
    if where is None or df <= 0:
        swapped = " The restricted fit comes first." * (nesting(large, small) is not None and df < 0)
        raise ValueError(
            f"This {type(small).__name__} is not nested in this {type(large).__name__}.{swapped} For other pairs, "
            "use compare."
        )
    statistic = 2 * (full.llf - restricted.llf)
    if statistic < -0.02:
        raise ValueError(
            "The full fit has the lower likelihood, so it is at a local maximum. Refit it with more starts."
        )
    statistic = max(statistic, 0.0)
    hypothesis = f"the {type(small).__name__} holds, within the larger {type(large).__name__}"
    if isinstance(large, SaturatedME) and is_sparse(expected_counts(restricted, large)):
        where = BOUNDARY
    if where == BOUNDARY and full.cov_type == "cluster":
        raise ValueError(
            "This null needs a parametric bootstrap, which takes the units as independent, and the fit has clusters. "
            "Use full.derive for an interval."
        )
    outcome = chi_squared(statistic, df, _design_effects(restricted, full) if where == INTERIOR else None)
    if where == INTERIOR and not nrep:
        return HypothesisTest("Likelihood-ratio test", hypothesis, statistic, outcome.pvalue, df, outcome.method)

    def ratio(panel: Panel, random: np.random.Generator) -> float:
        return 2 * (maximum(large, panel, random).llf - maximum(small, panel, random).llf)

    pvalue, method = parametric_bootstrap(restricted, outcome.corrected, ratio, 199 if nrep is None else nrep, rng)
    return HypothesisTest(
        "Likelihood-ratio test",
        hypothesis,
        statistic,
        pvalue,
        df if where == INTERIOR else None,
        method + outcome.correction,
    )


def _design_effects(restricted: PanelResults, full: PanelResults) -> DesignEffects | None:
    """Those of the tested directions, unless the full fit has the model's own errors, or none."""
    if full.cov_type == "nonrobust":
        return None
    if not full._errors.corrected:
        full = type(full)(full.model, full._x, full._optimum, replace(full._errors, corrected=True))
    if full._covariance.noise is None:
        return None
    return design_effects.of_nested_fits(restricted, full, full._errors.clusters)
