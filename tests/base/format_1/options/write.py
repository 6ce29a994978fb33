"""How the files in this folder were made. It must run under a memarkov that writes format version 1."""

import json
import math  # noqa: F401
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from memarkov.base.saving import FORMAT_VERSION
from numpy import log  # noqa: F401
from pandas import cut  # noqa: F401
from scipy import special  # noqa: F401
from scipy.special import logsumexp  # noqa: F401

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps

FOLDER = Path(__file__).parent
KNOTS = [0.0]


def fits():
    two = long_frame(mixed_rows(50, 5))
    two["region"] = two["id"] % 12
    two["w"] = 1 + two["id"] % 3
    three = long_frame(mixed_rows(60, 5, 3))
    gaps = long_frame(with_gaps(mixed_rows(50, 5)))
    private = two.set_axis(pd.Index(700_000_001 + 7 * np.arange(len(two)), name="passport"))
    private["g"] = pd.Categorical(private["g"], ["a", "never seen", "b"])
    labels = two.assign(y=two["y"].map({0: "out, for now", 1: 'in "b]'}))
    separated = two.assign(y=two["y"].where(two["z"] < 2, two.groupby("id")["y"].cummin()))
    counts = mm.Panel.from_counts(mm.datasets.load_students(), origin="from", destination="to", count="count")
    panel = long_panel(two)
    names = "log(z + 1) + special.expit(x) + I(math.pi * np.abs(x)) + cut(x, [-9, 1, 9]) + I(logsumexp([0, 1]) * t)"

    yield "chain_gaps", mm.MarkovChain(long_panel(gaps)).fit()
    yield "regression_gaps", mm.RegressionTPM(long_panel(gaps), "x").fit()
    yield "truncated", mm.MarkovChain(long_panel(gaps), gaps="truncate").fit()
    yield "frequencies", mm.MarkovChain(long_panel(two, freq_weights="w")).fit()
    yield "weights", mm.RegressionTPM(long_panel(two, weights="w"), "x").fit()
    yield "cluster", mm.RegressionTPM(panel, "x").fit(cov_type="cluster", cov_kwds={"groups": "region"})
    yield "lag", mm.RegressionTPM(panel, "lag(x) + lag(y, 2)").fit()
    yield "splines", mm.RegressionTPM(panel, "bs(x, knots=KNOTS, degree=1)").fit()
    yield "ordinal", mm.RegressionTPM(long_panel(three), "g", pooled="x", link="ordinal").fit()
    yield "thresholds", mm.RegressionTPM(long_panel(three), "x", link="ordinal", thresholds="shared").fit()
    yield "names", mm.RegressionTPM(panel, names).fit()
    yield "private_index", mm.RegressionTPM(long_panel(private), "g").fit()
    yield "separated", mm.RegressionTPM(long_panel(separated), "C(z)").fit()
    yield "counts", mm.MarkovChain(counts).fit()
    yield "long_sequences", mm.MarkovChain(mm.Panel.from_wide(mixed_rows(3, 200))).fit()
    bayes = mm.RegressionTPM(panel, "g", conditional=True).fit_bayes()
    # The first 1,000 draws give its log-probabilities, and keep the file small.
    bayes._draws = bayes._draws[:1000]
    yield "bayes", bayes
    yield "no_data_chain", mm.MarkovChain(panel).fit(cov_type="robust")
    yield "no_data_terms", mm.RegressionTPM(long_panel(labels), "C(z, Poly) + g * pd.cut(x, [-9, 0, 9])").fit()
    yield "no_data_mixture", mm.FiniteMarkovMixture(long_panel(three), 2, membership="g", conditional=True).fit()


def numbers(fit):
    found = {"params": fit.params.to_dict(), "cov": fit.cov_params().to_numpy().tolist(), "llf": fit.llf}
    found["bse"] = fit.bse.tolist()
    found["matrix"] = fit.transition_matrix().to_numpy().tolist()
    found["logpmf"] = fit.logpmf().sum()
    if hasattr(fit, "bic"):
        found["bic"] = fit.bic
    if hasattr(fit, "bic") and fit._terms():
        found["terms"] = fit.wald_test_terms().table["statistic"].to_dict()
    return found


if __name__ == "__main__":
    assert FORMAT_VERSION == 1
    warnings.simplefilter("ignore")
    lines = []
    for name, fit in fits():
        fit.save(FOLDER / f"{name}.npz", remove_data=name.startswith("no_data"))
        lines.append(f'"{name}": {json.dumps(numbers(fit))}')
    (FOLDER / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
