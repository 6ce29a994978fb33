"""Do 95% intervals cover 95% of the time, and do 5% tests reject 5% of the time?

    python -m benchmarks.calibration [--replicates 2000] [--only TEXT]

Each row has its own seed. Tests that need a bootstrap get half the replicates, with 19 resamples each.
"""

import argparse
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from tqdm import tqdm

import memarkov as mm
from benchmarks import data

SIZE, LENGTH = 1_500, 6
THREE = [0.3, 0.2, 0.2, 0.1, 0.15, 0.25, 0.1, 0.3]
SLOPES = [0.4, -1.2, 0.3, -0.9, -0.2]
# For each model: its number of states, how to build it, and its true parameters.
MODELS = {
    "MarkovChain": (3, mm.MarkovChain, THREE),
    "MarkovChain, order 2": (2, partial(mm.MarkovChain, order=2), [0.2, 0.2, 0.3, 0.2, 0.4, 0.5, 0.15]),
    "MatrixBetaMixture": (2, mm.MatrixBetaMixture, [0.4, 0.3, 0.35, 0.25, 0.3]),
    "MatrixBetaMixture, 3 states": (3, mm.MatrixBetaMixture, [*THREE, 0.25, 0.3, 0.25]),
    "FiniteMarkovMixture": (2, partial(mm.FiniteMarkovMixture, n_components=2), [0.33, 0.4, 0.1, 0.12, 0.6, 0.7, 0.65]),
    "MoverStayer": (2, mm.MoverStayer, [0.3, 0.4, 0.3, 0.4, 0.55]),
    "AdditiveME": (2, mm.AdditiveME, [0.4, 0.4, 0.45, 0.02, 0.005, 0.02]),
    "SaturatedME, length 4": (2, mm.SaturatedME, [1 / 14] * 13),
    "HiddenMarkovChain": (3, partial(mm.HiddenMarkovChain, n_hidden=2), [0.4, 0.15, 0.2, 0.2, 0.1, 0.25, 0.65]),
    "HiddenMarkovChain, misclassified": (
        3,
        partial(mm.HiddenMarkovChain, misclassified=[(0, 1), (1, 0), (1, 2)]),
        [0.3, 0.2, 0.1, 0.08, 0.1, 0.1, 0.08, 0.12, 0.1, 0.1, 0.08],
    ),
    "HiddenMarkovChain, covariate": (
        3,
        partial(mm.HiddenMarkovChain, n_hidden=2, transitions="z"),
        [0.4, -1.7, 0.5, -1.4, -0.4, 0.2, 0.1, 0.25, 0.65],
    ),
    "RegressionTPM, logit": (2, partial(mm.RegressionTPM, formula="z"), SLOPES),
    "RegressionTPM, log": (2, partial(mm.RegressionTPM, formula="z", link="log"), SLOPES),
    "RegressionTPM, ordinal": (
        3,
        partial(mm.RegressionTPM, pooled="z", link="ordinal", thresholds="shared"),
        [0.3, 0.2, 0.3, 1.5, 0.8, 1.6, 0.4],
    ),
    "MixedTPM": (2, partial(mm.MixedTPM, pooled="z", reference=0), [0.4, -1.0, 0.2, 0.4, 1.0, 1.2]),
    "FiniteMarkovMixture, transitions": (
        2,
        partial(mm.FiniteMarkovMixture, n_components=2, transitions="z"),
        [0.33, 0.4, 0.6, -2.2, 0.3, -2.0, -0.2, 0.8, -0.3, 0.6, 0.2],
    ),
    "ContinuousTimeChain": (2, partial(mm.ContinuousTimeChain, formula="z"), SLOPES),
    "ContinuousTimeChain, exact entry": (
        3,
        partial(mm.ContinuousTimeChain, exact_entry=[2], followed_until=2 * LENGTH, conditional=True),
        [-1.2, -3.2, -1.4, -1.9],
    ),
    "ContinuousTimeChain, misclassified": (
        2,
        partial(mm.ContinuousTimeChain, misclassified=[(0, 1), (1, 0)]),
        [0.4, -1.8, -1.6, 0.08, 0.12],
    ),
}
DESIGNS = ["complete", "gaps", "weights"]


def panel_of(frame, **options):
    return mm.Panel.from_long(frame, "y", unit="id", time="t", **options)


def truth_of(name, size=SIZE):
    n, build, params = MODELS[name]
    length = 4 if "Saturated" in name else LENGTH
    frame = data.mixture(size, length, n, 3).assign(z=lambda f: f["id"] % 5 / 2 - 1)
    if "Continuous" not in name:
        return build(panel_of(frame)).fix(params)
    # Visits are between 0.5 and 1.5 apart. State 2 is left to the simulation, in which it is death.
    delays = np.random.default_rng(0).uniform(0, 0.5, len(frame))
    frame = frame.assign(t=frame["t"] + delays * (frame["t"] > 0), y=frame["y"] % 2)
    return build(panel_of(frame, continuous=True, states=range(n))).fix(params)


def observe(truth, design, rng):
    frame = truth.simulate(rng=rng).to_long()
    read = partial(panel_of, continuous=truth.model.panel.is_continuous)
    if design == "gaps":
        is_sure = (frame["t"] == 0) | frame["y"].isin(truth.model.options.get("exact_entry", []))
        return read(frame[(rng.random(len(frame)) > 0.2) | is_sure])
    if design == "weights":
        # Selection depends on the outcome, so ignoring the weights would be biased.
        chance = np.where(frame.groupby("id")["y"].transform("last") == 0, 0.35, 1.0)
        kept = rng.random(frame["id"].max() + 1)[frame["id"]] < chance
        return read(frame.assign(w=1 / chance)[kept], weights="w")
    return read(frame)


def derived(results):
    start = 0 if results.model.order == 1 else None
    return results.occupancy(3, start=start, at=dict.fromkeys(results.model.covariate_names, 1.0)).loc[3, 1]


def coverage(name, design, replicates):
    rng = np.random.default_rng(zlib.crc32(f"{name} {design}".encode()))
    truth = truth_of(name, SIZE * (1 + (design == "weights")))
    target = derived(truth)
    params = []
    quantity = []
    for _ in range(replicates):
        fit = truth.model.clone(observe(truth, design, rng)).fit()
        if name == "MixedTPM":
            # Its units keep their own first states, so the true value is that for the units of this sample.
            target = derived(fit.model.fix(truth.params))
        ends = fit.conf_int()
        interval = fit.derive(derived)
        params.append((ends[0] <= truth.params) & (truth.params <= ends[1]))
        quantity.append(interval.lower <= target <= interval.upper)
    rates = 100 * np.mean(params, axis=0)
    return {
        "model": name,
        "design": design,
        "parameters, least": rates.min(),
        "most": rates.max(),
        "derived": 100 * np.mean(quantity),
    }


def drifting(size, length, n, rng, memory=0.0, trend=0.0, split=0.0, spread=None):
    """A chain, with any of second-order memory, a trend, a difference between two groups, or a Dirichlet spread."""
    base = 0.4 * np.eye(n) + 0.6 * np.arange(1, n + 1) / np.arange(1, n + 1).sum()
    own = (
        np.tile(base, (size, 1, 1))
        if spread is None
        else np.stack([rng.dirichlet(spread * row, size) for row in base], axis=1)
    )
    rows, units = rng.integers(n, size=(size, length)), np.arange(size)
    for t in range(1, length):
        chances = own[units, rows[:, t - 1]] + memory * (t > 1) * np.eye(n)[rows[:, t - 2]]
        chances[:, 0] += trend * t / length + split * (units % 2)
        rows[:, t] = data.step(chances / chances.sum(axis=1, keepdims=True), rng)
    return panel_of(data.long(rows, g=np.repeat(units % 2, length))), base


def nested(small, large, **options):
    return lambda panel, base, rng: mm.lr_test(small(panel).fit(), large(panel).fit(), rng=rng, **options)


def plain(test, *arguments, **options):
    return lambda panel, base, rng: test(panel, *arguments, rng=rng, **options)


def given(panel, base, rng):
    return mm.matrix_test(panel, base, rng=rng)


def fit_of_beta(panel, base, rng):
    return mm.goodness_of_fit(mm.MatrixBetaMixture(panel).fit(), nrep=19, rng=rng)


USUAL, SPARSE, LONG, BINARY = (300, 6, 3), (25, 6, 3), (1, 1_000, 3), (400, 6, 2)
MIXED = {"spread": 3.0}
# For each test: how to run it, the panel's shape, the null, and what the alternative adds.
TESTS = {
    "order": (plain(mm.order_test), USUAL, {}, {"memory": 0.15}),
    "order, likelihood ratio": (plain(mm.order_test, statistic="lr"), USUAL, {}, {"memory": 0.15}),
    "order, sparse": (plain(mm.order_test, nrep=199), SPARSE, {}, {"memory": 0.8}),
    "order, one sequence": (plain(mm.order_test), LONG, {}, {"memory": 0.2}),
    "stationarity": (plain(mm.stationarity_test), USUAL, {}, {"trend": 0.5}),
    "stationarity, sparse": (plain(mm.stationarity_test, nrep=199), SPARSE, {}, {"trend": 3.0}),
    "stationarity, one sequence": (plain(mm.stationarity_test, nrep=199), LONG, {}, {"trend": 0.6}),
    "homogeneity": (plain(mm.homogeneity_test, "g"), USUAL, {}, {"split": 0.15}),
    "homogeneity, sparse": (plain(mm.homogeneity_test, "g", nrep=199), SPARSE, {}, {"split": 0.8}),
    "given matrix": (given, USUAL, {}, {"split": 0.15}),
    "given matrix, sparse": (given, SPARSE, {}, {"split": 0.8}),
    "lr_test, covariate": (nested(mm.MarkovChain, partial(mm.RegressionTPM, formula="g")), USUAL, {}, {"split": 0.15}),
    "lr_test, additive terms": (nested(mm.MarkovChain, mm.AdditiveME), BINARY, {}, MIXED),
    "exchangeability": (plain(mm.exchangeability_test, nrep=99), USUAL, MIXED, {"memory": 0.6}),
    "exchangeability, trend": (plain(mm.exchangeability_test, nrep=99), BINARY, MIXED, {"trend": 1.5}),
    "lr_test, dispersion (bootstrap)": (nested(mm.MarkovChain, mm.MatrixBetaMixture, nrep=19), BINARY, {}, MIXED),
    "lr_test, classes (bootstrap)": (
        nested(mm.MarkovChain, partial(mm.FiniteMarkovMixture, n_components=2), nrep=19),
        BINARY,
        {},
        MIXED,
    ),
    "goodness of fit (bootstrap)": (fit_of_beta, BINARY, MIXED, {"trend": 1.5}),
    "extendibility (bootstrap)": (plain(mm.extendibility_test, nrep=19), BINARY, MIXED, {"trend": 3.0}),
}


def rejections(name, replicates):
    rng, (test, shape, null, departure) = np.random.default_rng(zlib.crc32(name.encode())), TESTS[name]
    replicates //= 1 + ("bootstrap" in name)

    def rate(count, options):
        return 100 * np.mean([test(*drifting(*shape, rng, **options), rng).pvalue <= 0.05 for _ in range(count)])

    return {
        "test": name,
        "panel": "{} x {}, {} states".format(*shape),
        "size": rate(replicates, null),
        "power": rate(replicates // 10, null | departure),
    }


def run(job):
    warnings.simplefilter("ignore")
    return job()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2_000)
    parser.add_argument("--only", default="")
    parser.add_argument("--workers", type=int, default=None)
    arguments = parser.parse_args()
    intervals = [
        partial(coverage, m, d, arguments.replicates) for m in MODELS for d in DESIGNS if arguments.only in f"{m} {d}"
    ]
    tests = [partial(rejections, name, arguments.replicates) for name in TESTS if arguments.only in name]
    with ProcessPoolExecutor(arguments.workers) as pool:
        for jobs in filter(None, (intervals, tests)):
            print(
                pd.DataFrame(tqdm(pool.map(run, jobs), total=len(jobs))).round(1).to_string(index=False),
                end="\n\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
