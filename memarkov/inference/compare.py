"""Tables that set fits side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from memarkov.models.bayes.results import BayesResults
from memarkov.report.alerts import warn
from memarkov.report.text import listing
from memarkov.results.fitted import Fitted
from memarkov.results.likelihood import PanelResults


def _named(fits: Mapping[Any, Any] | Iterable[Any], kind: type, remedy: str) -> dict[Any, Any]:
    if isinstance(fits, Fitted):
        raise TypeError("Pass the fits as a list or a dict.")
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits))
    if not named:
        raise ValueError("There are no fits to compare.")
    for name, fit in named.items():
        if not isinstance(fit, kind):
            raise TypeError(f"Entry {name!r} is a {type(fit).__name__}. {remedy}")
    if isinstance(fits, Mapping):
        return named
    models = [fit._facts["model"] for fit in named.values()]
    return {f"{m} {models[: i + 1].count(m)}" if models.count(m) > 1 else m: named[i] for i, m in enumerate(models)}


def check_comparable(fits: Mapping[Any, Fitted]) -> None:
    """Refuse fits whose likelihoods are not those of the same observations."""
    (first_name, first), *others = fits.items()
    for name, fit in others:
        ours, theirs, pair = first._facts, fit._facts, f"{first_name!r} and {name!r} cannot be compared"
        if ours["conditional"] != theirs["conditional"]:
            raise ValueError(
                f"{pair}: one models the first state and the other takes it as given. "
                "Use the same conditional= in both."
            )
        if ours["weighted"] != theirs["weighted"]:
            raise ValueError(f"{pair}: only one has sampling weights.")
        if (ours["nobs"], ours["counts"]) != (theirs["nobs"], theirs["counts"]):
            raise ValueError(
                f"{pair}: they fit different data, {ours['nobs']:,} {ours['counts']} and {theirs['nobs']:,} "
                f"{theirs['counts']}."
            )
        if abs(first._fingerprint["hash"] - fit._fingerprint["hash"]) > 1e-12 * ours["nobs"] + 1e-9:
            left = {key: fits[key]._fingerprint["left_out"] for key in (first_name, name)}
            reasons = [
                f"{key!r} leaves out {listing(f'{n:,} {why}' for why, n in out.items())}."
                for key, out in left.items()
                if out
            ]
            causes = " ".join(reasons)
            remedy = " Give every model gaps='truncate'." * ("gap" in causes)
            remedy += (
                " Fill in the covariates; lag(x, 2) always loses each unit's first move, so test it with "
                "wald_test_terms()." * ("covariate" in causes)
            )
            raise ValueError(" ".join([f"{pair}: they use different observations or weights.", *reasons]) + remedy)


def compare(fits: Mapping[Any, Any] | Iterable[Any]) -> pd.DataFrame:
    """A table of fits to the same observations, in the order given.

    Parameters
    ----------
    fits : list or dict of results

    Returns
    -------
    DataFrame
        `llf`, `df_model`, `aic` and `bic`, each criterion's difference from the best and its weight, and
        `converged`. Every row's BIC has the same sample size. With sampling weights AIC is corrected for the
        design, and BIC is withheld as NaN.

    Raises
    ------
    ValueError
        If the likelihoods are not comparable, with the reason.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> table = mm.compare({"chain": mm.MarkovChain(panel).fit(), "beta": mm.MatrixBetaMixture(panel).fit()})
    >>> table["delta_bic"].round(1).tolist()
    [151.2, 0.0]
    """
    named = _named(fits, PanelResults, "compare takes the results of fit(), and posterior_odds those of fit_bayes().")
    check_comparable(named)
    index = pd.Index(list(named), name="model", tupleize_cols=False)
    # The same observations have the same size, except in a fit from a file of format 1, which has `nobs`.
    size = max(fit._facts["bic_size"] for fit in named.values())
    rows = [(fit.llf, fit.df_model, fit.aic, fit._bic_on(size)) for fit in named.values()]
    table = pd.DataFrame(rows, index, ["llf", "df_model", "aic", "bic"])
    for name in ("aic", "bic"):
        table[f"delta_{name}"] = table[name] - table[name].min()
    for name in ("aic", "bic"):
        support = np.exp(-table[f"delta_{name}"] / 2)
        table[f"{name}_weight"] = (support / support.sum()).round(6)
    if next(iter(named.values()))._facts["weighted"]:
        table.attrs["note"] = (
            "With sampling weights, llf is a pseudo-likelihood: AIC is corrected for the design, and BIC is withheld."
        )
        warn(table.attrs["note"])
    return table.assign(converged=[fit.converged for fit in named.values()])


def posterior_odds(
    fits: Mapping[Any, Any] | Iterable[Any], *, prior: Sequence[float] | Mapping[Any, float] | None = None
) -> pd.DataFrame:
    """Posterior odds and probabilities of Bayesian fits to the same observations.

    Parameters
    ----------
    fits : list or dict of BayesResults
    prior : list or dict, optional
        The models' prior probabilities, equal by default.

    Returns
    -------
    DataFrame
        The log marginal likelihood with its Monte Carlo error, the odds against the best model, and the
        posterior probability.
    """
    named = _named(fits, BayesResults, "posterior_odds takes the results of fit_bayes(), and compare those of fit().")
    check_comparable(named)
    shares = (
        np.ones(len(named))
        if prior is None
        else np.array([prior.get(name, np.nan) for name in named] if isinstance(prior, Mapping) else prior, float)
    )
    if shares.shape != (len(named),) or not (shares > 0).all():
        raise ValueError(f"prior must give a positive probability for each of the {len(named)} fits.")
    logs = np.array([fit.log_marginal_likelihood for fit in named.values()])
    probability = special.softmax(logs + np.log(shares))
    columns = {
        "log_marginal_likelihood": logs,
        "mc_error": [fit.log_marginal_likelihood_error for fit in named.values()],
        "prior": shares / shares.sum(),
        "posterior_odds": probability / probability.max(),
        "probability": probability,
    }
    return pd.DataFrame(columns, pd.Index(list(named), name="model", tupleize_cols=False))
