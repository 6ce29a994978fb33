"""Do default errors and tests hold their level when units differ, or when few of them inform a contrast?

    python -m benchmarks.few_units [--replicates 2000] [--only TEXT]

Every row tests a covariate that has no effect, with the default errors and with the model's own. A fifth as many
replicates then give it an effect, for the power.
"""

import argparse
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

import memarkov as mm
from benchmarks import data

# The spread of the units' effects on the log-odds of each state.
DIFFER = 0.8


@dataclass(frozen=True)
class Design:
    """A panel, and a covariate `g` with `levels` values that is dealt out evenly, or else is held by a few units."""

    size: int
    length: int
    spread: float = 0.0
    n_states: int = 2
    levels: int = 2
    holders: int | None = None
    weighted: bool = False
    effect: float = 0.5

    def groups(self, rng):
        if self.holders is not None:
            return (np.arange(self.size) < self.holders).astype(int)
        return rng.permutation(self.size) % self.levels

    def rows(self, shift, rng):
        """Each unit has its own liking for each state, and `shift` adds to that for state 0."""
        liking = rng.normal(0, self.spread / np.sqrt(2), (len(shift), 1, self.n_states))
        liking[:, 0, 0] += shift
        matrices = special.softmax(np.eye(self.n_states) + liking, axis=2)
        return data.chains(matrices, np.arange(len(shift)), self.length, rng)

    def frame(self, effect, rng):
        groups = self.groups(rng)
        columns = {"g": groups, "w": rng.lognormal(0, 0.5, self.size)}
        columns = {name: np.repeat(values, self.length) for name, values in columns.items()}
        return data.long(self.rows(effect * (groups % 2), rng), **columns)


@dataclass(frozen=True)
class Union(Design):
    """The union panel itself, with a covariate drawn for each man. It has no alternative."""

    def frame(self, effect, rng):
        frame = union()
        return frame.assign(g=np.repeat(self.groups(rng), self.length))


@cache
def union():
    return mm.datasets.load_union().rename(columns={"nr": "id", "year": "t", "union": "y"})[["id", "t", "y"]]


@cache
def population_matrix(spread, n_states, length):
    """The chain that a panel of such units estimates: the shares of all their moves."""
    rows = Design(0, length, spread, n_states).rows(np.zeros(8_000_000 // length), np.random.default_rng(0))
    counts = np.bincount((rows[:, :-1] * n_states + rows[:, 1:]).ravel()).reshape(n_states, n_states)
    return counts / counts.sum(axis=1, keepdims=True)


def both(name, design):
    return {f"{name}, alike": design, f"{name}, differ": replace(design, spread=DIFFER)}


DESIGNS = {
    "union, coin flip": Union(545, 8, effect=0),
    "union, 10 groups": Union(545, 8, levels=10, effect=0),
    **both("300 x 10, 3 states", Design(300, 10, n_states=3, effect=0.25)),
    **both("50 regions, 1,000 x 12", Design(1_000, 12, levels=50, effect=0.2)),
    "50 regions, 1,000 x 6, differ": Design(1_000, 6, DIFFER, levels=50, effect=0.3),
    **both("3 of 500 x 40", Design(500, 40, holders=3, effect=0.8)),
    **both("3 of 500 x 12", Design(500, 12, holders=3, effect=1.2)),
    **both("30 x 30", Design(30, 30)),
    **both("20 x 30", Design(20, 30)),
    **both("10 x 30", Design(10, 30, effect=1.0)),
    **both("10 x 60, 3 states", Design(10, 60, n_states=3, effect=1.0)),
    **both("5 x 60", Design(5, 60, effect=1.5)),
    **both("3 x 60", Design(3, 60, effect=1.5)),
    "weights, 10 x 30, differ": Design(10, 30, DIFFER, weighted=True, effect=1.0),
    "weights, 5 x 60, differ": Design(5, 60, DIFFER, weighted=True, effect=1.5),
    "weights, 3 x 60, differ": Design(3, 60, DIFFER, weighted=True, effect=1.5),
}


def p_values(panel, cov_type):
    """Those of the three tests of `g`, NaN for one that is withheld, and the regression's fit."""
    fit = mm.RegressionTPM(panel, "C(g)").fit(cov_type=cov_type)
    found = {"Wald": fit.wald_test_terms().table.loc["C(g)", "pvalue"]}
    if panel.sampling_weights is None:
        found["homogeneity"] = mm.homogeneity_test(panel, "g", cov_type=cov_type).pvalue
        found["lr"] = mm.lr_test(mm.MarkovChain(panel).fit(), fit).pvalue
    return found, fit


def coverage(design, panel, regression, cov_type):
    """The share of the intervals that hold the truth: for the coefficients of `g`, and for a chain's matrix."""
    ends = regression.conf_int().filter(like="C(g)", axis=0).dropna()
    found = {"coefficients": ((ends[0] <= 0) & (ends[1] >= 0)).mean()}
    if not isinstance(design, Union):
        truth = population_matrix(design.spread, design.n_states, design.length).ravel()
        ends = mm.MarkovChain(panel).fit(cov_type=cov_type).summary_frame().filter(like="p[", axis=0)
        found["matrix"] = ((ends["lower"] <= truth) & (truth <= ends["upper"])).mean()
    return found


def replicate(design, effect, rng):
    frame = design.frame(effect, rng)
    panel = mm.Panel.from_long(frame, "y", unit="id", time="t", weights="w" if design.weighted else None)
    found = {}
    for errors, cov_type in [("default", None)] + [("own", "nonrobust")] * (not design.weighted):
        tests, regression = p_values(panel, cov_type)
        found |= {(errors, name): np.nan if np.isnan(p) else 1.0 * (p <= 0.05) for name, p in tests.items()}
        if not effect:
            found |= {(errors, name): share for name, share in coverage(design, panel, regression, cov_type).items()}
    return found


def study(name, replicates):
    warnings.simplefilter("ignore")
    design = DESIGNS[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    null = pd.DataFrame([replicate(design, 0, rng) for _ in range(replicates)])
    rates = {"null": 100 * null.mean(), "withheld": 100 * null.isna().mean()}
    if design.effect:
        rates["power"] = (
            100 * pd.DataFrame([replicate(design, design.effect, rng) for _ in range(replicates // 5)]).mean()
        )
    return pd.DataFrame(rates)


def cell(rates, column, name, digits=1):
    """The rate with default errors, and in brackets that with the model's own."""
    if column not in rates or ("default", name) not in rates.index:
        return ""
    own = f" ({rates.loc[[('own', name)], column].item():.{digits}f})" if ("own", name) in rates.index else ""
    return f"{rates.loc[[('default', name)], column].item():.{digits}f}{own}"


def tables(results):
    tests = ["Wald", "homogeneity", "lr"]
    levels = {
        name: {key: cell(rates, "null", key) for key in [*tests, "coefficients", "matrix"]}
        for name, rates in results.items()
    }
    for name, rates in results.items():
        levels[name]["no Wald test"] = f"{rates.loc[[('default', 'Wald')], 'withheld'].item():.1f}"
    power = {name: {key: cell(rates, "power", key, 0) for key in tests} for name, rates in results.items()}
    return pd.DataFrame(levels).T, pd.DataFrame(power).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2_000)
    parser.add_argument("--only", default="")
    parser.add_argument("--workers", type=int, default=None)
    arguments = parser.parse_args()
    names = [name for name in DESIGNS if arguments.only in name]
    with ProcessPoolExecutor(arguments.workers) as pool:
        results = tqdm(pool.map(partial(study, replicates=arguments.replicates), names), total=len(names))
        levels, power = tables(dict(zip(names, results, strict=True)))
    print(
        "Size of 5% tests and coverage of 95% intervals: default errors (the model's own)", levels.to_string(), sep="\n"
    )
    print("\nPower", power.to_string(), sep="\n")


if __name__ == "__main__":
    main()
