"""Do default errors and tests hold their level when units differ, or when few of them inform a contrast?

    python -m benchmarks.few_units [--replicates 2000] [--only TEXT] [--columns NAME ...] [--default-only]
    python -m benchmarks.few_units --textbook

Every row tests a covariate that has no effect, with the default errors and with the model's own. A fifth as many
replicates then give it an effect, for the power. A row's panels do not depend on which columns are asked for.

With --textbook it gives the size of the textbook Wald test on small binomial counts, which uses none of our code.
"""

import argparse
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special, stats
from tqdm import tqdm

import memarkov as mm
from benchmarks import data

# The spread of the units' effects on the log-odds of each state.
DIFFER = 0.8
TESTS = ["Wald", "homogeneity", "lr"]
INTERVALS = ["coefficients", "matrix"]
# The `cov_type` of each kind of errors.
ERRORS = {"default": None, "own": "nonrobust"}
# The log-odds of leaving a state, where units are alike.
LEAVING = -1.0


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


def p_values(panel, regression, cov_type, columns):
    """Those of the chosen tests of `g`, NaN for one that is withheld."""
    found = {}
    if "Wald" in columns:
        found["Wald"] = regression.wald_test_terms().table.loc["C(g)", "pvalue"]
    if panel.sampling_weights is not None:
        return found
    if "homogeneity" in columns:
        found["homogeneity"] = mm.homogeneity_test(panel, "g", cov_type=cov_type).pvalue
    if "lr" in columns:
        found["lr"] = mm.lr_test(mm.MarkovChain(panel).fit(), regression).pvalue
    return found


def coverage(design, panel, regression, cov_type, columns):
    """The share of the intervals that hold the truth: for the coefficients of `g`, and for a chain's matrix."""
    found = {}
    if "coefficients" in columns:
        ends = regression.conf_int().filter(like="C(g)", axis=0).dropna()
        found["coefficients"] = ((ends[0] <= 0) & (ends[1] >= 0)).mean()
    if "matrix" in columns and not isinstance(design, Union):
        truth = population_matrix(design.spread, design.n_states, design.length).ravel()
        ends = mm.MarkovChain(panel).fit(cov_type=cov_type).summary_frame().filter(like="p[", axis=0)
        found["matrix"] = ((ends["lower"] <= truth) & (truth <= ends["upper"])).mean()
    return found


def replicate(design, effect, columns, kinds, rng):
    """For one panel, by kind of errors and column: whether a test rejects, or the share of intervals that cover."""
    frame = design.frame(effect, rng)
    panel = mm.Panel.from_long(frame, "y", unit="id", time="t", weights="w" if design.weighted else None)
    found = {}
    for kind in kinds:
        if design.weighted and kind == "own":
            continue
        regression = None
        if {"Wald", "lr", "coefficients"} & set(columns):
            regression = mm.RegressionTPM(panel, "C(g)").fit(cov_type=ERRORS[kind])
        for name, pvalue in p_values(panel, regression, ERRORS[kind], columns).items():
            found[kind, name] = np.nan if np.isnan(pvalue) else float(pvalue <= 0.05)
        if not effect:
            for name, share in coverage(design, panel, regression, ERRORS[kind], columns).items():
                found[kind, name] = share
    return found


def study(name, replicates, columns, kinds):
    """One row's percentages, as a dict by kind of errors and column for each of "null", "withheld" and "power"."""
    warnings.simplefilter("ignore")
    design = DESIGNS[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    null = pd.DataFrame([replicate(design, 0, columns, kinds, rng) for _ in range(replicates)])
    rates = {"null": dict(100 * null.mean()), "withheld": dict(100 * null.isna().mean()), "power": {}}
    if design.effect:
        shifted = pd.DataFrame([replicate(design, design.effect, columns, kinds, rng) for _ in range(replicates // 5)])
        rates["power"] = dict(100 * shifted.mean())
    return rates


def cell(rates, column, digits):
    """The rate with default errors, and in brackets that with the model's own."""
    if ("default", column) not in rates:
        return ""
    text = f"{rates['default', column]:.{digits}f}"
    if ("own", column) in rates:
        text += f" ({rates['own', column]:.{digits}f})"
    return text


def tables(results, columns):
    levels = {}
    power = {}
    for name, rates in results.items():
        levels[name] = {column: cell(rates["null"], column, 1) for column in columns}
        if "Wald" in columns:
            levels[name]["no Wald test"] = f"{rates['withheld']['default', 'Wald']:.1f}"
        power[name] = {column: cell(rates["power"], column, 0) for column in columns if column in TESTS}
    return pd.DataFrame(levels).T, pd.DataFrame(power).T


def textbook_rare_group(n_moves):
    """The exact size of the joint Wald test of two known log-odds, each estimated from `n_moves` binomial trials.

    An infinite estimate is left out of the test, as `wald_test_terms` leaves it out.
    """
    leaves = np.arange(n_moves + 1)
    chances = stats.binom.pmf(leaves, n_moves, special.expit(LEAVING))
    information = leaves * (n_moves - leaves) / n_moves
    finite = information > 0
    squares = np.zeros(len(leaves))
    squares[finite] = information[finite] * (special.logit(leaves[finite] / n_moves) - LEAVING) ** 2
    df = np.add.outer(finite.astype(int), finite)
    pvalues = stats.chi2.sf(np.add.outer(squares, squares), df)
    return 100 * np.average(pvalues[df > 0] <= 0.05, weights=np.outer(chances, chances)[df > 0])


def textbook_regions(n_moves, replicates=100_000):
    """The simulated size of the Wald test that 50 regions share their log-odds, in each of two sets of binomials."""
    leaves = np.random.default_rng(0).binomial(n_moves, special.expit(LEAVING), (replicates, 2, 50))
    information = leaves * (n_moves - leaves) / n_moves
    finite = information > 0
    log_odds = np.where(finite, special.logit(leaves / n_moves), 0)
    common = np.average(log_odds, axis=2, weights=information, keepdims=True)
    statistic = (information * (log_odds - common) ** 2).sum(axis=(1, 2))
    df = finite.sum(axis=(1, 2)) - 2
    return 100 * np.mean(stats.chi2.sf(statistic, df) <= 0.05)


def print_textbook():
    print("Size of the textbook 5% Wald test, by a group's moves from each origin")
    for n_moves in [10, 12, 14, 15, 16, 17, 18, 20, 25, 30, 50, 110]:
        print(f"one small group, {n_moves} moves: {textbook_rare_group(n_moves):.1f}")
    for n_moves in [50, 110]:
        print(f"50 regions, {n_moves} moves: {textbook_regions(n_moves):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2_000)
    parser.add_argument("--only", default="")
    parser.add_argument("--columns", nargs="+", choices=TESTS + INTERVALS, default=TESTS + INTERVALS)
    parser.add_argument("--default-only", action="store_true", help="leave out the model's own errors")
    parser.add_argument("--textbook", action="store_true")
    parser.add_argument("--workers", type=int, default=None)
    arguments = parser.parse_args()
    if arguments.textbook:
        print_textbook()
        return
    names = [name for name in DESIGNS if arguments.only in name]
    kinds = ["default"] if arguments.default_only else list(ERRORS)
    run = partial(study, replicates=arguments.replicates, columns=arguments.columns, kinds=kinds)
    with ProcessPoolExecutor(arguments.workers) as pool:
        results = dict(zip(names, tqdm(pool.map(run, names), total=len(names)), strict=True))
    levels, power = tables(results, arguments.columns)
    print("Size of 5% tests and coverage of 95% intervals: default errors (the model's own)")
    print(levels.to_string())
    print("\nPower")
    print(power.to_string())


if __name__ == "__main__":
    main()
