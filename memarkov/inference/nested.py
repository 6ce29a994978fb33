"""The likelihood-ratio test, and which models nest in which."""

from typing import Any

import numpy as np
from scipy import special

from memarkov.base.results import PanelResults
from memarkov.data.panel import Panel
from memarkov.inference.compare import check_comparable
from memarkov.inference.hypothesis import (
    HypothesisTest,
    is_sparse,
    maximum,
    parametric_bootstrap,
    refuse_sampling_weights,
)
from memarkov.inference.saturation import expected_counts
from memarkov.models.additive.model import AdditiveME
from memarkov.models.beta_mixture import MatrixBetaMixture
from memarkov.models.chain import MarkovChain
from memarkov.models.finite_mixture.model import FiniteMarkovMixture
from memarkov.models.mover_stayer import MoverStayer
from memarkov.models.nonparametric import NonparametricMixture
from memarkov.models.regression.model import RegressionTPM
from memarkov.models.saturated import SaturatedME
from memarkov.numerics.arrays import Array, Seed

INTERIOR, BOUNDARY = "interior", "boundary"


def lr_test(restricted: Any, full: Any, *, nrep: int | None = None, rng: Seed = None) -> HypothesisTest:
    """The likelihood-ratio test of a fit against a larger one in which it is nested.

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
    if "cluster" in (restricted.cov_type, full.cov_type):
        raise ValueError("A likelihood ratio takes the units as independent. With clusters, use full.wald_test.")
    df, where = full.df_model - restricted.df_model, _nesting(small, large)
    if where is None or df <= 0:
        swapped = " The restricted fit comes first." * (_nesting(large, small) is not None and df < 0)
        raise ValueError(
            f"This {type(small).__name__} is not nested in this {type(large).__name__}.{swapped} For other pairs, "
            "use compare."
        )
    statistic = 2 * (full.llf - restricted.llf)
    if statistic < -0.02:
        raise ValueError(
            "The full fit has the lower likelihood, so it is at a local maximum. Refit it with more starts."
        )
    statistic, hypothesis = (
        max(statistic, 0.0),
        f"the {type(small).__name__} holds, within the larger {type(large).__name__}",
    )
    if isinstance(large, SaturatedME) and is_sparse(expected_counts(restricted, large)):
        where = BOUNDARY
    if where == INTERIOR and not nrep:
        return HypothesisTest(
            "Likelihood-ratio test", hypothesis, statistic, float(special.chdtrc(df, statistic)), df, "chi-squared"
        )

    def ratio(panel: Panel, random: np.random.Generator) -> float:
        return 2 * (maximum(large, panel, random).llf - maximum(small, panel, random).llf)

    pvalue, method = parametric_bootstrap(restricted, statistic, ratio, 199 if nrep is None else nrep, rng)
    return HypothesisTest(
        "Likelihood-ratio test", hypothesis, statistic, pvalue, df if where == INTERIOR else None, method
    )


def _is_plain_chain(model: Any) -> bool:
    if isinstance(model, RegressionTPM):
        free_rows = not model.design.is_pooled.any() and model.options["thresholds"] != "shared"
        return model.design.names == ["Intercept"] and free_rows and not model._columns
    if isinstance(model, AdditiveME):
        return not model.terms and not model.by_start
    return model.order == 1 if isinstance(model, MarkovChain) else getattr(model, "n_components", 0) == 1


def _nesting(small: Any, large: Any) -> str | None:
    """Where the small model lies in the large one, or None if it does not."""
    order = [large.panel.states.index(state) for state in small.panel.states if state in large.panel.states]
    if len(order) != len(large.panel.states) or len(order) != len(small.panel.states):
        return None
    ours, theirs = small.structure.allowed, large.structure.allowed[np.ix_(order, order)]
    where = None if (ours & ~theirs).any() else _family_nesting(small, large)
    return BOUNDARY if where and (ours != theirs).any() else where


def _family_nesting(small: Any, large: Any) -> str | None:
    chain = _is_plain_chain(small)
    mixture = isinstance(small, FiniteMarkovMixture | MatrixBetaMixture | MoverStayer) and not small._columns
    match large:
        case MarkovChain():
            return INTERIOR if chain or (isinstance(small, MarkovChain) and small.order <= large.order) else None
        case RegressionTPM():
            return INTERIOR if _regression_nests(small, large) else None
        case AdditiveME():
            return INTERIOR if chain or (isinstance(small, AdditiveME) and _terms_nest(small, large)) else None
        case SaturatedME():
            regular = chain or isinstance(small, AdditiveME) or (mixture and not isinstance(small, MoverStayer))
            return (
                INTERIOR
                if regular
                else BOUNDARY
                if small._is_exchangeable and small.order == 1 and not small._columns
                else None
            )
        case NonparametricMixture():
            return BOUNDARY if chain or mixture else None
        case FiniteMarkovMixture() if isinstance(small, FiniteMarkovMixture) and not chain:
            terms = [set(m.membership.term_names) if m.membership else {"Intercept"} for m in (small, large)]
            nested = (
                small.n_components <= large.n_components
                and small.shared_initial >= large.shared_initial
                and terms[0] <= terms[1]
            )
            return None if not nested else INTERIOR if small.n_components == large.n_components else BOUNDARY
        case FiniteMarkovMixture() if isinstance(small, MoverStayer):
            return BOUNDARY if large.n_components > 1 and not large.shared_initial else None
    return BOUNDARY if chain or type(small) is type(large) else None


def _terms_nest(small: AdditiveME, large: AdditiveME) -> bool:
    terms = (
        [(*start, *term) for term in small.terms for start in large.starts]
        if large.by_start > small.by_start
        else small.terms
    )
    return small.by_start <= large.by_start and set(terms) <= set(large.terms) and small.length == large.length


def _regression_nests(small: Any, large: RegressionTPM) -> bool:
    """Whether the large model can reproduce arbitrary predictors of the small one, on the observed transitions."""
    if _is_plain_chain(small):
        wanted = {
            origin: np.arange(len(e.destinations) - 1)[:, None]
            + np.sin([[origin + 1.0]]) * np.arange(1, len(e.destinations))[:, None] ** 2
            for origin, (_, e) in large._equations.items()
        }
        return all(_reproduces(large, block, wanted) for block in large.blocks)
    if not isinstance(small, RegressionTPM) or small.panel.states != large.panel.states:
        return False
    if not np.array_equal(small.panel.sequences.codes, large.panel.sequences.codes):
        raise ValueError("The two regressions hold their units in different orders. Fit both to one panel.")
    links = {small.link, large.link}
    if (len(links) > 1 and links != {"log", "neglog"}) or not small._equations.keys() <= large._equations.keys():
        return False
    theta, wanted = np.random.default_rng(0).normal(size=len(small.layout)), {}
    for origin, (_, theirs) in large._equations.items():
        if origin not in small._equations:
            wanted[origin] = np.arange(1.0, len(theirs.destinations))[:, None]
            continue
        own_block, ours = small._equations[origin]
        rows = small._likelihood.observed[origin].rows
        scale = np.abs(rows.design).max(axis=1, initial=0)[own_block.columns]
        eta = rows.spread(ours.coefficients(theta[own_block.entries] / np.where(scale > 0, scale, 1)) @ rows.design)
        if not np.array_equal(ours.destinations, theirs.destinations):
            if small.link != "logit" or set(ours.destinations) != set(theirs.destinations):
                return (
                    set(small.design.term_names) <= set(large.design.term_names)
                    and ours.destinations[-1] == theirs.destinations[-1]
                )
            eta = np.vstack([eta, np.zeros(eta.shape[1])])[
                [list(ours.destinations).index(b) for b in theirs.destinations]
            ]
            eta = eta[:-1] - eta[-1]
        wanted[origin] = eta
    return all(_reproduces(large, block, wanted) for block in large.blocks)


def _reproduces(model: RegressionTPM, block: Any, wanted: dict[int, Array]) -> bool:
    systems, targets = [], []
    for equation in block.equations:
        rows, m = model._likelihood.observed[equation.origin].rows, len(equation.destinations) - 1
        index = rows.spread(np.arange(rows.design.shape[1]))
        step = len(index) // 5_000 + 1
        basis, upper = np.linalg.qr(rows.design[:, index[::step]].T)
        target = np.broadcast_to(wanted[equation.origin], (m, len(index)))[:, ::step]
        if not np.allclose(target @ basis @ basis.T, target, atol=1e-6):
            return False
        systems.append((upper @ equation.mapping.reshape(m, len(rows.design), -1)).reshape(-1, len(block.entries)))
        targets.append((target @ basis).ravel())
    system, target = np.vstack(systems), np.concatenate(targets)
    system = system / np.maximum(np.linalg.norm(system, axis=0), 1e-300)
    return bool(
        np.allclose(system @ np.linalg.lstsq(system, target, rcond=1e-12)[0], target, atol=1e-6 * np.abs(target).max())
    )
