"""Do MixedTPM's intervals cover, and which models find state dependence where there is none?

    python -m benchmarks.unit_effects [--replicates 1000]

The panels are simulated without the package, and fitted with the default options and errors.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

import memarkov as mm
from benchmarks import data

SIZE, LENGTH = 600, 7
# For two and three states: the true intercepts (origins, destinations) and slopes against state 0, the terms
# (destinations, first states), and the loadings. The covariate is -1, 0 or 1, and constant in a unit.
TRUTHS = {
    2: ([[0, -1.0], [0, 0.2]], [0, 0.4], [[0, 0], [0, 1.0]], [[0], [1.2]]),
    3: (
        [[0, -1.0, -1.2], [0, 0.3, -0.6], [0, -0.5, 0.4]],
        [0, 0.4, -0.3],
        [[0, 0, 0], [0, 0.8, 0.3], [0, 0.2, 0.9]],
        [[0, 0], [1.0, 0], [0.4, 0.9]],
    ),
}


def draw(n, rng):
    intercepts, slopes, terms, loadings = map(np.array, TRUTHS[n])
    z = rng.integers(-1, 2, SIZE)
    rows = np.empty((SIZE, LENGTH), dtype=np.int64)
    rows[:, 0] = rng.integers(n, size=SIZE)
    own = np.outer(z, slopes) + terms.T[rows[:, 0]] + rng.normal(size=(SIZE, n - 1)) @ loadings.T
    for t in range(1, LENGTH):
        rows[:, t] = data.step(special.softmax(intercepts[rows[:, t - 1]] + own, axis=1), rng)
    return mm.Panel.from_long(data.long(rows, z=np.repeat(z, LENGTH)), "y", unit="id", time="t")


def true_parameters(n):
    intercepts, slopes, terms, loadings = TRUTHS[n]
    truth = {}
    for b in range(1, n):
        truth |= {f"b[{a},{b},Intercept]": intercepts[a][b] for a in range(n)}
        truth |= {f"first_state[{b},{a}]": terms[b][a] for a in range(1, n)}
        truth |= {"sd[1]" if n == 2 else f"loading[{b},{f + 1}]": loadings[b][f] for f in range(b)}
        truth[f"pooled[{b},z]"] = slopes[b]
    return pd.Series(truth)


def true_dependence(n):
    """That of the population, from which the origins' shares are taken too."""
    intercepts, slopes, terms, loadings = map(np.array, TRUTHS[n])
    axis, weights = special.roots_hermitenorm(50)
    nodes = np.array(np.meshgrid(*[axis] * (n - 1))).reshape(n - 1, -1).T
    weights = np.prod(np.meshgrid(*[weights / weights.sum()] * (n - 1)), axis=0).ravel() / (3 * n)
    placed = np.zeros((n, n))
    origins = np.zeros(n)
    for z in (-1, 0, 1):
        for first in range(n):
            matrices = special.softmax(
                intercepts + (z * slopes + terms[:, first] + nodes @ loadings.T)[:, None], axis=2
            )
            placed += np.tensordot(weights, matrices, 1)
            origins += sum(weights @ np.linalg.matrix_power(matrices, t)[:, first] for t in range(LENGTH - 1))
    others = (1 - np.eye(n)) * origins
    return placed.diagonal() - (others * placed.T).sum(axis=1) / others.sum(axis=1)


def coverage(n, replicates):
    rng = np.random.default_rng(n)
    truth = true_parameters(n)
    dependence = true_dependence(n)
    rows = []
    for _ in range(replicates):
        fit = mm.MixedTPM(draw(n, rng), pooled="z", reference=0).fit()
        ends = fit.conf_int().loc[truth.index]
        interval = fit.derive(lambda r: r.state_dependence())
        covered = (interval.lower <= dependence) & (dependence <= interval.upper)
        rows.append([*((ends[0] <= truth) & (truth <= ends[1])), *covered, fit.converged])
    names = [*truth.index, *(f"state dependence of {state}" for state in range(n)), "converged"]
    return pd.Series(100 * np.mean(rows, axis=0), names)


def without_dependence(n, seed):
    """The greatest state dependence that each model finds, where each unit draws every state from its own shares."""
    rng = np.random.default_rng(seed)
    size = 5_000
    shares = np.repeat(rng.dirichlet(np.ones(n), size)[:, None], n, axis=1)
    panel = mm.Panel.from_wide(data.chains(shares, np.arange(size), 11, rng)[:, 1:])
    models = {
        "MarkovChain": mm.MarkovChain(panel),
        "3 classes": mm.FiniteMarkovMixture(panel, 3),
        "one factor": mm.MixedTPM(panel, factors=1),
        "first_state=False": mm.MixedTPM(panel, first_state=False),
        "MixedTPM": mm.MixedTPM(panel),
    }
    return {name: model.fit().state_dependence().abs().max() for name, model in models.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1_000)
    replicates = parser.parse_args().replicates
    warnings.simplefilter("ignore")
    for n in TRUTHS:
        found = pd.DataFrame([without_dependence(n, seed) for seed in range(5)])
        print(f"\n{n} states and no state dependence, over 5 panels", found.agg(["min", "max"]).round(3), sep="\n")
    for n in TRUTHS:
        print(f"\n{n} states: coverage of 95% intervals", coverage(n, replicates).round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
