"""Fits set against the saturated model: goodness of fit, and whether any mixture could fit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from memarkov.aliases import Array
from memarkov.arguments import check_alpha, reproducible, require_panel
from memarkov.data.panel import Panel
from memarkov.inference.hypothesis import (
    HypothesisTest,
    is_sparse,
    maximum,
    parametric_bootstrap,
    refuse_sampling_weights,
)
from memarkov.likelihood.completions import cell_keys
from memarkov.likelihood.layout import ZERO
from memarkov.models.classes.nonparametric import NonparametricMixture
from memarkov.models.saturated import SaturatedME
from memarkov.numerics.arrays import Seed, dense, divide
from memarkov.numerics.reference import half_width
from memarkov.results.likelihood import PanelResults

_SIMULATED_UNITS = 10_000


def _is_exchangeable(model: Any) -> bool:
    return model._is_exchangeable and model.order == 1 and not model._columns


def _saturated_like(model: Any, panel: Panel) -> SaturatedME:
    shared = {name: model.options[name] for name in ("absorbing", "forbidden", "gaps")}
    return SaturatedME(panel, conditional=model.conditional, **shared)


def expected_counts(results: Any, saturated: SaturatedME, rng: Seed = None) -> Array:
    """How many units a fit expects in each cell: exactly if it is exchangeable, and otherwise by simulation."""
    model, cells, size = results.model, saturated.cells, saturated.panel.n_sequences
    if _is_exchangeable(model):
        logs = model._likelihood_of(
            Panel.from_codes(cells.examples, saturated.panel.states).with_states(model.panel.states)
        ).logpmf(results._x)
        return size * np.exp(logs) * cells.whittle * (saturated._first_shares[cells.first] if model.conditional else 1)
    if model.panel.sequences.has_gaps or np.ptp(model.panel.sequences.lengths):
        raise ValueError(
            "With covariates or a higher order, expected cell counts need complete sequences of one length."
        )
    random, copies, counts = reproducible(rng), max(_SIMULATED_UNITS // size, 3), np.zeros(len(cells.first))
    for _ in range(copies if size * copies > 2 * _SIMULATED_UNITS else 1):
        drawn = (
            results.simulate(rng=random)
            if size * copies > 2 * _SIMULATED_UNITS
            else results.simulate(size * copies, rng=random)
        )
        patterns = drawn.sequences.patterns
        counts += np.bincount(
            cells.keys.get_indexer(cell_keys(dense(patterns.counts), cells.n_states)),
            patterns.weigh(drawn.weights),
            len(counts),
        )
    return (counts + 0.1) * size / (counts + 0.1).sum()


def cell_table(results: Any, *, rng: Seed = None) -> pd.DataFrame:
    """Observed and expected numbers of units in each cell, with Pearson residuals.

    Parameters
    ----------
    results : results of any model
    rng : Generator or int, optional
        For fits with covariates or a higher order, whose expected counts are simulated.

    Returns
    -------
    DataFrame
        A row for each first state and matrix of move counts. With gaps or unequal lengths, `observed` is the
        saturated model's estimate.
    """
    require_panel(results.model.panel, "A table of cells")
    fit = _saturated_like(results.model, results.model.panel).fit()
    saturated, names = fit.model, fit.model.structure.names
    cells, n = saturated.cells, len(names)
    observed, expected = (
        saturated.panel.n_sequences * saturated._cell_probabilities(fit._x),
        expected_counts(results, saturated, rng),
    )
    levels = [saturated.panel.state_index()[cells.first], *cells.table[:, n:].T]
    index = pd.MultiIndex.from_arrays(levels, names=["first", *(f"{a}->{b}" for a in names for b in names)])
    columns = {"sequences": cells.whittle, "observed": observed.round(9), "expected": expected}
    return pd.DataFrame(columns | {"residual": divide(observed - expected, np.sqrt(expected), np.nan)}, index)


def goodness_of_fit(results: Any, *, nrep: int | None = None, rng: Seed = None) -> HypothesisTest:
    """Test a fit against the saturated exchangeable model.

    The statistic is the deviance of the cell counts. Its p-value is chi-squared where that is reliable, and
    otherwise comes from a parametric bootstrap: for sparse cells, estimates on a boundary, covariates or a
    higher order.

    Parameters
    ----------
    results : results of any model
    nrep : int, optional
        Bootstrap replicates: 199 where one is needed. A number forces one.
    rng : Generator or int, optional

    Returns
    -------
    HypothesisTest
        Its `table` is that of `cell_table`.
    """
    if not isinstance(results, PanelResults) or isinstance(results.model, SaturatedME) or not results.converged:
        raise ValueError(
            "goodness_of_fit takes a converged maximum likelihood fit of a model other than the saturated one."
        )
    model = results.model
    refuse_sampling_weights(model.panel, "cell_table gives the observed and expected counts.")
    table, saturated = cell_table(results, rng=rng), _saturated_like(model, model.panel)

    def deviance(fit: Any, random: np.random.Generator) -> float:
        best = maximum(saturated, fit.model.panel, random)
        if _is_exchangeable(model):
            return max(2 * (best.llf - fit.llf), 0.0)
        observed = best.model._cell_probabilities(best._x) * best.model.panel.n_sequences
        return float(2 * special.xlogy(observed, observed / expected_counts(fit, best.model, random)).sum())

    statistic, df = deviance(results, reproducible(rng)), saturated.df_model - results.df_model
    name, hypothesis = "Goodness of fit", f"the {type(model).__name__} gives the probabilities of the cells"
    if _is_exchangeable(model) and df <= 0:
        raise ValueError("This model has as many parameters as the saturated one, so there is nothing to test.")
    regular = _is_exchangeable(model) and df > 0 and not results.bse.isna().any() and not results._covariance.edges.size
    if (
        regular
        and not nrep
        and not is_sparse(table["expected"].to_numpy()[saturated.slots != ZERO] * _complete_share(saturated))
    ):
        return HypothesisTest(
            name, hypothesis, statistic, float(special.chdtrc(df, statistic)), df, "deviance, chi-squared", table
        )
    pvalue, method = parametric_bootstrap(
        results, statistic, lambda panel, random: deviance(maximum(model, panel, random), random), nrep or 199, rng
    )
    return HypothesisTest(name, hypothesis, statistic, pvalue, df if regular else None, f"deviance, {method}", table)


def _complete_share(saturated: SaturatedME) -> float:
    """The share of units that are seen at every step."""
    panel = saturated.panel
    seen = np.add.reduceat(panel.sequences.codes >= 0, panel.sequences.starts, dtype=np.int64)
    return float(panel.copies @ (seen == saturated.length) / panel.n_sequences)


def extendibility_test(panel: Panel, *, nrep: int = 199, rng: Seed = None) -> HypothesisTest:
    """Test whether any mixture of binary chains could have given the data.

    It sets `NonparametricMixture` against `SaturatedME`, and calibrates the likelihood ratio by a parametric
    bootstrap from the best mixture.

    Parameters
    ----------
    panel : Panel
        With two states.
    nrep : int
    rng : Generator or int, optional

    Returns
    -------
    HypothesisTest
    """
    require_panel(panel, "extendibility_test")
    refuse_sampling_weights(panel, "extendibility_table has design-based intervals.")
    mixture, saturated = NonparametricMixture(panel).fit(), SaturatedME(panel)

    def ratio(data: Panel, random: np.random.Generator) -> float:
        return max(
            2 * (maximum(saturated, data, random).llf - NonparametricMixture(data)._solve(data.weights, 0.02)[1]), 0.0
        )

    statistic = max(2 * (saturated.fit().llf - mixture.llf), 0.0)
    pvalue, method = parametric_bootstrap(mixture, statistic, ratio, nrep, rng)
    hypothesis = "the law is a mixture of Markov chains, against any Markov-exchangeable law"
    return HypothesisTest("Extendibility test", hypothesis, statistic, pvalue, None, f"likelihood ratio, {method}")


def extendibility_table(data: Any, *, alpha: float = 0.05) -> pd.DataFrame:
    """Di Cecco's inequality 15 with intervals: in any mixture, P(k stays in the first state) >= P(one stay)^k.

    Parameters
    ----------
    data : Panel or results
        With two states. A panel is read through the saturated model.
    alpha : float
        Each interval has level 1 - alpha by itself.

    Returns
    -------
    DataFrame
        For each first state and k: the excess as `estimate`, its `std_error`, `lower` and `upper`, and
        whether the whole interval is below zero (`violated`).
    """
    if not isinstance(data, Panel):
        table = data.derive(lambda r: r.distribution().stay_excess(), alpha=alpha).summary_frame()
        return table.assign(violated=table["upper"] < 0)
    if len(data.states) != 2:
        raise ValueError(f"extendibility_table needs exactly two states, and this panel has {len(data.states)}.")
    fit = SaturatedME(data).fit()
    model, excess, k = fit.model, fit.distribution().stay_excess(), np.arange(2, data.max_length)
    cells, rows = model.cells, []
    for a in (0, 1):
        stays = cells.table[:, 2 + 3 * a]
        # Of a cell's sequences, the share whose first j moves stay put. The other stays lie in later runs.
        runs, j = cells.table[:, 4 - a] + 1, np.arange(data.max_length)[:, None]
        share = np.cumprod(
            np.vstack([cells.first == a, divide(stays - j[:-1], stays + runs - 1.0 - j[:-1]).clip(0, 1)]), axis=0
        )
        total = share[:, model.slots >= 0] @ fit._x
        given = divide(total, total[:1], np.nan)
        slopes = divide(share - given[:, None] * share[0], total[:1], np.nan)[:, model.slots >= 0]
        rows.append(slopes[2:] - (k * given[1] ** (k - 1))[:, None] * slopes[1])
    spread = dense(np.vstack(rows) @ fit._covariance.root)
    errors = np.linalg.norm(spread, axis=1)
    # Where nobody stays that long, the error alone would claim too much: allow for a zero count.
    starters = np.repeat(data.totals[:2], len(k)) / fit._design_effect
    half, none_seen = (
        half_width(fit._covariance.degrees_of_freedom(spread), check_alpha(alpha)) * errors,
        divide(np.full(1, -np.log(alpha / 2)), starters, np.nan),
    )
    table = pd.DataFrame(
        {"estimate": excess, "std_error": errors, "lower": excess - half, "upper": excess + np.hypot(half, none_seen)}
    )
    return table.assign(violated=table["upper"] < 0)
