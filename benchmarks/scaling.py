"""Every public call at a small size, a usual one, and ten times that in each direction.

    python -m benchmarks.scaling [TEXT]

The table gives seconds. The usual panel has 5,000 units of length 12 in 3 states, with 2 classes and 2
covariates. States and classes grow to 10 and 6. A dash marks a refusal, such as a binary model given 10 states.
"""

import io
import subprocess
import sys
import warnings
from functools import cached_property

import numpy as np
import pandas as pd

import memarkov as mm
from benchmarks import data
from benchmarks.timing import best_time, environment
from memarkov import graphics

USUAL = {"units": 5_000, "length": 12, "states": 3, "classes": 2, "covariates": 2}
SIZES = {
    "small": {"units": 500},
    "usual": {},
    "units": {"units": 50_000},
    "length": {"length": 120},
    "states": {"states": 10},
}
SIZES |= {"classes": {"classes": 6}, "covariates": {"covariates": 20}}


class Case:
    """The data of one size, and the fits that other calls start from."""

    def __init__(self, units, length, states, classes, covariates):
        rng, self.classes = np.random.default_rng(0), classes
        columns = {f"x{i}": np.repeat(rng.normal(size=units), length) for i in range(covariates)}
        self.frame = data.mixture(units, length, states, classes).assign(**columns, g=lambda f: f["id"] % 3)
        self.formula, self.panel = " + ".join(columns), self.long(self.frame)
        self.binary = self.long(data.mixture(units, length, 2, classes))
        self.rows = self.frame["y"].to_numpy().reshape(units, length)
        self.lists, self.holes = self.rows.tolist(), self.frame[rng.random(len(self.frame)) > 0.1]
        self.text = self.frame.assign(
            id="unit " + self.frame["id"].astype(str), y="state " + self.frame["y"].astype(str)
        )
        self.shuffled = self.frame.sample(frac=1, random_state=0)
        self.dated = self.frame.assign(t=pd.date_range("2000-01-01", periods=length, freq="MS")[self.frame["t"]])

    @staticmethod
    def long(frame):
        return mm.Panel.from_long(frame, "y", unit="id", time="t")

    chain = cached_property(lambda c: mm.MarkovChain(c.panel).fit())
    beta = cached_property(lambda c: mm.MatrixBetaMixture(c.panel).fit())
    finite = cached_property(lambda c: mm.FiniteMarkovMixture(c.panel, c.classes).fit())
    logit = cached_property(lambda c: mm.RegressionTPM(c.panel, c.formula).fit())
    additive = cached_property(lambda c: mm.AdditiveME(c.binary, max_order=3, length=c.binary.max_length + 1).fit())


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    sys.modules["matplotlib.pyplot"].close(figure)


CALLS = {
    "from_long": lambda c: c.long(c.frame),
    "from_long, text": lambda c: c.long(c.text),
    "from_long, shuffled": lambda c: c.long(c.shuffled),
    "from_long, dates": lambda c: c.long(c.dated),
    "from_long, gaps": lambda c: c.long(c.holes),
    "from_wide": lambda c: mm.Panel.from_wide(c.rows),
    "from_sequences": lambda c: mm.Panel.from_sequences(c.lists),
    "panel.summary": lambda c: c.panel.summary(),
    "fit chain, order 2": lambda c: mm.MarkovChain(c.panel, order=2).fit().summary(),
    "fit chain, gaps": lambda c: mm.MarkovChain(c.long(c.holes)).fit().summary(),
    "fit beta": lambda c: mm.MatrixBetaMixture(c.panel).fit().summary(),
    "fit finite": lambda c: mm.FiniteMarkovMixture(c.panel, c.classes).fit().summary(),
    "fit finite, gaps": lambda c: mm.FiniteMarkovMixture(c.long(c.holes), c.classes).fit().summary(),
    "fit finite, membership": lambda c: (
        mm.FiniteMarkovMixture(c.panel, c.classes, membership=c.formula).fit().summary()
    ),
    "fit mover-stayer": lambda c: mm.MoverStayer(c.panel).fit().summary(),
    "fit additive": lambda c: mm.AdditiveME(c.binary, max_order=3).fit().summary(),
    "fit saturated": lambda c: mm.SaturatedME(c.binary).fit().summary(),
    "fit nonparametric": lambda c: mm.NonparametricMixture(c.binary).fit().summary(),
    "fit logit": lambda c: mm.RegressionTPM(c.panel, c.formula).fit().summary(),
    "fit logit, gaps": lambda c: mm.RegressionTPM(c.long(c.holes), c.formula).fit().summary(),
    "fit logit, duration": lambda c: mm.RegressionTPM(c.long(c.holes), f"{c.formula} + duration").fit().summary(),
    "fit log link": lambda c: mm.RegressionTPM(c.panel, c.formula, link="log").fit().summary(),
    "fit ordinal": lambda c: mm.RegressionTPM(c.panel, c.formula, link="ordinal").fit().summary(),
    "fit_bayes": lambda c: c.logit.model.fit_bayes().summary(),
    "fit_empirical_bayes": lambda c: mm.RegressionTPM(c.panel, "C(g)").fit_empirical_bayes(by_group=True),
    "select classes": lambda c: mm.FiniteMarkovMixture.select(c.panel, max_components=c.classes + 1),
    "select terms": lambda c: mm.AdditiveME.select(c.binary, max_order=4),
    "compare": lambda c: mm.compare([c.chain, c.beta, c.finite, c.logit]),
    "save and load": lambda c: (c.logit.save(file := io.BytesIO()), mm.load(io.BytesIO(file.getvalue())).model),
    "cross_validate": lambda c: mm.cross_validate(c.beta),
    "marginal_effects": lambda c: c.logit.marginal_effects(),
    "forecast_totals": lambda c: c.logit.forecast_totals(steps=60),
    "backtest": lambda c: mm.backtest(c.logit),
    "unit_matrices": lambda c: c.beta.unit_matrices(),
    "order_test": lambda c: mm.order_test(c.panel),
    "stationarity_test": lambda c: mm.stationarity_test(c.panel),
    "homogeneity_test": lambda c: mm.homogeneity_test(c.panel, "g"),
    "exchangeability_test": lambda c: mm.exchangeability_test(c.panel),
    "extendibility_test": lambda c: mm.extendibility_test(c.binary),
    "goodness_of_fit": lambda c: mm.goodness_of_fit(c.additive),
    "lr_test, bootstrap": lambda c: mm.lr_test(c.chain, c.beta),
    "plot_sequences": lambda c: drawn(graphics.plot_sequences(c.panel)),
    "plot_state_shares": lambda c: drawn(graphics.plot_state_shares(c.finite)),
    "plot_transition_diagram": lambda c: drawn(graphics.plot_transition_diagram(c.chain)),
    "plot_effect": lambda c: drawn(graphics.plot_effect(c.logit, "x0")),
}
for model in ("chain", "beta", "finite", "additive", "logit"):
    CALLS |= {
        f"predict, {model}": lambda c, model=model: getattr(c, model).predict(),
        f"simulate, {model}": lambda c, model=model: getattr(c, model).simulate(rng=0),
        f"bootstrap, {model}": lambda c, model=model: getattr(c, model).bootstrap(100, rng=0),
        f"derive, {model}": lambda c, model=model: getattr(c, model).derive(lambda r: r.expected_time(10)),
    }


def seconds(call, case):
    try:
        return best_time(lambda: call(case), repeats=2, budget=0.5)[1]
    except ValueError:
        return np.nan


def main(only=""):
    warnings.simplefilter("ignore")
    cases = {name: Case(**USUAL | change) for name, change in SIZES.items()}
    loading = [
        best_time(lambda m=module: subprocess.run([sys.executable, "-c", f"import {m}"], check=True), 3)[1]
        for module in ("memarkov", "statsmodels.base.model")
    ]
    print(environment(), "import memarkov: {:.2f}, of which statsmodels: {:.2f}".format(*loading), sep="\n")
    print(" " * 24, *(f"{name:>10}" for name in SIZES))
    for name, call in CALLS.items():
        if only in name:
            print(
                f"{name:24}",
                *(f"{seconds(call, case):10.3f}".replace("nan", "  -") for case in cases.values()),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
