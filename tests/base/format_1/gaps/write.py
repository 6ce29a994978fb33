"""How the files in this folder were made. It must run under a memarkov that writes format version 1."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from memarkov.base.saving import FORMAT_VERSION

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps

FOLDER = Path(__file__).parent
AT = {"x": 0.5, "g": "b", "z": 1, "b": 1, "m": -0.5}


def table(size, n_states, seed):
    """A long table with gaps. `m` is a covariate with blanks, and the rows of some gaps are absent."""
    frame = long_frame(with_gaps(mixed_rows(size, 6, n_states, seed), 0.12, seed), seed)
    frame["x"] = frame["x"].round(2)
    frame["b"] = (frame["z"] > 0).astype(int)
    frame["m"] = frame["x"].where(frame.index % 7 != 3)
    frame["w"] = 1 + frame["id"] % 3
    frame["region"] = frame["id"] % 12
    return frame[frame["y"].notna() | (frame["id"] % 2 == 0)]


def other_models(two, three):
    panel = long_panel(two)
    yield "chain", mm.MarkovChain(long_panel(three)).fit()
    yield "chain_order_2", mm.MarkovChain(panel, order=2).fit(cov_type="robust")
    yield "chain_truncated", mm.MarkovChain(panel, gaps="truncate").fit()
    yield "chain_fixed", mm.MarkovChain(panel).fix([0.5, 0.2, 0.3])
    yield "beta", mm.MatrixBetaMixture(long_panel(two, weights="w")).fit()
    yield "finite", mm.FiniteMarkovMixture(long_panel(two, freq_weights="w"), 2, membership="g").fit()
    yield "mover_stayer", mm.MoverStayer(panel).fit(cov_type="cluster", cov_kwds={"groups": "region"})
    yield "nonparametric", mm.NonparametricMixture(panel).fit()
    yield "additive", mm.AdditiveME(panel).fit()
    yield "saturated", mm.SaturatedME(panel).fit()


def regressions(two, three):
    panel = long_panel(two)
    separated = long_panel(two.assign(y=two["y"].where(two["z"] < 2, two.groupby("id")["y"].cummin())))
    yield "logit", mm.RegressionTPM(long_panel(three), "x", initial="g").fit()
    yield "truncated", mm.RegressionTPM(panel, "m", gaps="truncate").fit()
    yield "missing", mm.RegressionTPM(panel, "m + g").fit()
    yield "frequencies", mm.RegressionTPM(long_panel(two, freq_weights="w"), "m").fit()
    yield "weights", mm.RegressionTPM(long_panel(two, weights="w"), "m").fit()
    yield "cluster", mm.RegressionTPM(panel, "m").fit(cov_type="cluster", cov_kwds={"groups": "region"})
    yield "lag_covariate", mm.RegressionTPM(panel, "lag(m) + elapsed").fit()
    yield "lag_state", mm.RegressionTPM(panel, "x + lag(y, 2)").fit()
    yield "splines", mm.RegressionTPM(panel, "cr(x, df=3, constraints='center')").fit()
    yield "ordinal", mm.RegressionTPM(long_panel(three), "g", pooled="m", link="ordinal").fit()
    yield "neglog", mm.RegressionTPM(panel, "b", link="neglog", conditional=True).fit()
    yield "separated", mm.RegressionTPM(separated, "C(z)").fit()
    yield "fixed", mm.RegressionTPM(panel, "m").fix([0.5, -1, 0.2, -1, -0.2])
    yield "no_data_separated", mm.RegressionTPM(separated, "C(z)").fit()
    yield "no_data_cluster", mm.RegressionTPM(panel, "m").fit(cov_type="cluster", cov_kwds={"groups": "region"})


def posteriors(two):
    logit = mm.RegressionTPM(long_panel(two), "b")
    neglog = mm.RegressionTPM(long_panel(two), "b", link="neglog")
    for family, model, prior in [("normal", logit, mm.NormalPrior()), ("exponential", neglog, mm.ExponentialPrior())]:
        yield f"bayes_{family}", model.fit_bayes(prior)
        yield f"bayes_{family}_groups", model.fit_bayes(prior, by_group=True)
        yield f"empirical_{family}", model.fit_empirical_bayes(prior)
        yield f"empirical_{family}_groups", model.fit_empirical_bayes(prior, by_group=True)
    yield "bayes_missing", mm.RegressionTPM(long_panel(two), "m").fit_bayes()
    yield "bayes_one_group", mm.RegressionTPM(long_panel(two), "1").fit_bayes(by_group=True)


def fits():
    two = table(40, 2, seed=1)
    three = table(50, 3, seed=2)
    yield from other_models(two, three)
    yield from regressions(two, three)
    for name, posterior in posteriors(two):
        # A few draws keep the file small. What is recorded comes from those that are kept.
        posterior._draws = posterior._draws[:20]
        yield name, posterior
        yield f"{name}_plug_in", posterior.plug_in()
    yield "no_data_bayes", posterior


def numbers(fit, new_data):
    model = fit.model
    at = {name: value for name, value in AT.items() if name in model._columns}
    found = {
        "params": fit.params.to_dict(),
        "bse": fit.bse.tolist(),
        "cov": fit.cov_params().to_numpy().tolist(),
        "llf": fit.llf,
        "logpmf": fit.logpmf().tolist(),
        "new_logpmf": fit.logpmf(long_panel(new_data)).tolist(),
        "matrix": fit.transition_matrix().to_numpy().tolist(),
        "at": at,
        "matrix_at": fit.transition_matrix(at or None).to_numpy().tolist(),
        "lines": dict(fit._details["facts"]),
        "left_out": fit._fingerprint["left_out"],
    }
    if isinstance(fit, mm.BayesResults):
        found["log_marginal"] = fit.log_marginal_likelihood
        found["hyperparameters"] = fit.hyperparameters.to_dict()
    elif not fit._facts["weighted"] and np.isfinite(fit.df_model):
        found["bic"] = fit.bic
    return found


if __name__ == "__main__":
    assert FORMAT_VERSION == 1
    warnings.simplefilter("ignore")
    table(12, 2, seed=3).drop(columns=["w", "region"]).to_csv(FOLDER / "new_data.csv", index=False)
    new_data = pd.read_csv(FOLDER / "new_data.csv")
    lines = []
    for name, fit in fits():
        fit.save(FOLDER / f"{name}.npz", remove_data=name.startswith("no_data"))
        lines.append(f'"{name}": {json.dumps(numbers(fit, new_data))}')
    (FOLDER / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
