"""The coverage of `backtest` under a true model, and its speed: python -m benchmarks.backtest [coverage|speed]."""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import memarkov as mm

ILLNESS = np.array([[0.85, 0.12, 0.03], [0.25, 0.65, 0.1], [0, 0, 1]])
RARE = np.array([[0.948, 0.05, 0.002], [0.3, 0.695, 0.005], [0, 0, 1]])
CLASSES = np.array([[[0.95, 0.05], [0.1, 0.9]], [[0.5, 0.5], [0.6, 0.4]]])


def draw(kind: str, size: int, length: int, rng: np.random.Generator) -> pd.DataFrame:
    """A long table from one of the true models, drawn without the package."""
    x = rng.normal(size=(size, length))
    matrices = np.tile(RARE if kind == "rare" else ILLNESS, (size, 1, 1))
    if kind == "classes":
        matrices = CLASSES[rng.integers(2, size=size)]
    if kind == "beta":
        matrices = rng.dirichlet([2, 2], (size, 2))
    states = np.empty((size, length), dtype=int)
    states[:, 0] = rng.integers(2, size=size)
    for t in range(1, length):
        rows = matrices[np.arange(size), states[:, t - 1]]
        if kind == "covariate":
            rows = rows * np.exp(0.5 * x[:, [t]] * np.arange(3))
        states[:, t] = (rng.random((size, 1)) * rows.sum(axis=1, keepdims=True) > rows.cumsum(axis=1)).sum(axis=1)
    unit, step = np.indices(states.shape)
    weight = np.repeat(special.expit(rng.normal(size=size)), length)
    frame = pd.DataFrame({"id": unit.ravel(), "t": step.ravel(), "y": states.ravel(), "x": x.ravel(), "w": weight})
    frame["balance"] = rng.lognormal(size=len(frame))
    if kind == "deaths":
        is_dead = frame["y"] == 2
        is_seen = (rng.random(len(frame)) > 1 / 3) | (frame["t"] == 0) | is_dead
        return frame[is_seen & (is_dead.groupby(frame["id"]).cumsum() <= 1)]
    return frame


def fit_to(frame: pd.DataFrame, model: Callable = mm.MarkovChain, formula: str = "1", bayes: bool = False, **options):
    """The results of a model on such a table."""
    built = model.from_formula(f"y ~ {formula}", frame, unit="id", time="t", **options)
    return built.fit_bayes() if bayes else built.fit()


DYING = {"absorbing": [2], "states": [0, 1, 2]}
# The true model, the units in the fitted and in the other data, and the fit.
DESIGNS = {
    "chain": ("chain", 500, 500, partial(fit_to, **DYING)),
    "chain, small fit": ("chain", 100, 3000, partial(fit_to, **DYING)),
    "rare deaths": ("rare", 300, 300, partial(fit_to, **DYING)),
    "rare deaths, small fit": ("rare", 100, 3000, partial(fit_to, **DYING)),
    "dated deaths, missed visits": ("deaths", 500, 500, partial(fit_to, exact_entry=[2], followed_until=7)),
    "sampling weights": ("chain", 500, 500, partial(fit_to, weights="w", **DYING)),
    "balances": ("chain", 500, 500, partial(fit_to, move_weights="lag(balance)", **DYING)),
    "two classes": ("classes", 500, 500, partial(fit_to, model=mm.FiniteMarkovMixture, n_components=2)),
    "beta": ("beta", 500, 500, partial(fit_to, model=mm.MatrixBetaMixture)),
    "regression": ("covariate", 500, 500, partial(fit_to, model=mm.RegressionTPM, formula="x", **DYING)),
    "posterior": ("covariate", 200, 500, partial(fit_to, model=mm.RegressionTPM, formula="x", bayes=True, **DYING)),
}


def _inside(table: pd.DataFrame) -> float:
    changes = table[table["origin"] != table["destination"]]
    if 2 in changes["destination"].to_numpy():
        changes = changes[changes["destination"] == 2]
    return changes["actual"].between(changes["lower"], changes["upper"]).mean()


def _rejects(check: mm.Backtest) -> float:
    return np.nan if check.test is None else check.test.pvalue < 0.05


def coverage(nrep: int = 400) -> None:
    """How often the ranges hold the deaths, or without deaths the changes, and how often the test rejects at 5%."""
    print("design: other data by time, totals, test; fitted data by time, test")
    for name, (kind, n_fitted, n_other, fit) in DESIGNS.items():
        rng = np.random.default_rng(0)
        rows = []
        for _ in range(nrep // 4 if name == "posterior" else nrep):
            results = fit(draw(kind, n_fitted, 8, rng))
            other = mm.backtest(results, draw(kind, n_other, 8, rng))
            own = mm.backtest(results)
            rows.append(
                [_inside(other.table), _inside(other.totals), _rejects(other), _inside(own.table), _rejects(own)]
            )
        print(f"{name:30}", (100 * np.nanmean(rows, axis=0)).round(1), flush=True)


def speed() -> None:
    """Processor seconds for about a million moves, from a panel that is already read."""
    rng = np.random.default_rng(0)
    for name in ("chain", "dated deaths, missed visits", "two classes", "beta", "regression", "posterior"):
        kind, n_fitted, _, fit = DESIGNS[name]
        results = fit(draw(kind, n_fitted, 8, rng))
        panel = mm.Panel.from_long(draw(kind, 143_000, 8, rng), "y", unit="id", time="t")
        start = time.process_time()
        mm.backtest(results, panel)
        print(f"{name:30} {time.process_time() - start:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"coverage": coverage, "speed": speed}[sys.argv[1]]()
