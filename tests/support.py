"""Simulation and enumeration written without the package, to test it against."""

from itertools import product

import numpy as np
import pandas as pd

import memarkov as mm


def simulate_rows(matrices, length, rng, initial=None):
    """One row of states for each unit's own matrix."""
    size, n = matrices.shape[:2]
    rows = np.empty((size, length), dtype=int)
    rows[:, 0] = rng.choice(n, size, p=initial)
    for t in range(1, length):
        cumulative = matrices[np.arange(size), rows[:, t - 1]].cumsum(axis=1)
        rows[:, t] = (rng.random((size, 1)) > cumulative[:, :-1]).sum(axis=1)
    return rows


def mixed_rows(size=400, length=6, n=2, seed=0):
    """Sequences from a sticky class and a restless one."""
    rng = np.random.default_rng(seed)
    sticky, restless = (
        0.8 * np.eye(n) + 0.2 / n,
        0.6 * rng.dirichlet(np.full(n, 8), n) + 0.4 * (1 - np.eye(n)) / (n - 1),
    )
    return simulate_rows(np.where(rng.random((size, 1, 1)) < 0.6, sticky, restless), length, rng)


def with_gaps(rows, share=0.15, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def long_frame(rows, seed=0):
    """A long table with a covariate `z` that is constant in a unit, a text one `g`, and `x`, which varies."""
    rng, (size, length) = np.random.default_rng(seed), rows.shape
    columns = {"id": np.repeat(np.arange(size), length), "t": np.tile(np.arange(length), size), "y": rows.ravel()}
    columns |= {
        "z": np.repeat(rng.integers(3, size=size), length),
        "g": np.repeat(rng.choice(["a", "b"], size), length),
    }
    return pd.DataFrame(columns | {"x": rng.normal(size=size * length)})


def long_panel(frame, **options):
    return mm.Panel.from_long(frame, "y", unit="id", time="t", **options)


def all_rows(n, length):
    return np.array(list(product(range(n), repeat=length)))


def every_sequence(n, length, **covariates):
    """A panel of all sequences, each with the same covariates."""
    return long_panel(long_frame(all_rows(n, length))[["id", "t", "y"]].assign(**covariates))


def completions(row, n):
    """Every way to fill the gaps between a row's first and last observation."""
    seen = np.flatnonzero(~np.isnan(row))
    options = [range(n) if np.isnan(value) else [int(value)] for value in row[seen[0] : seen[-1] + 1]]
    return [list(filled) for filled in product(*options)]


def move_counts(row, n):
    counts = np.zeros((n, n), dtype=int)
    np.add.at(counts, (row[:-1], row[1:]), 1)
    return counts


def numeric_gradient(function, point, step=1e-6):
    point = np.asarray(point, dtype=float)
    return np.array(
        [(function(point + step * e) - function(point - step * e)) / (2 * step) for e in np.eye(len(point))]
    )


def adjacent_pairs(frame, state="y", unit="id"):
    """The rows that follow another of their unit, with the state before as `origin`."""
    return frame.assign(origin=frame.groupby(unit)[state].shift()).dropna(subset=["origin", state])


# Each model with the number of states that it is tested on.
MODELS = {
    "chain": (3, lambda panel, **o: mm.MarkovChain(panel, **o)),
    "second order": (2, lambda panel, **o: mm.MarkovChain(panel, order=2, **o)),
    "beta": (2, lambda panel, **o: mm.MatrixBetaMixture(panel, **o)),
    "dirichlet": (3, lambda panel, **o: mm.MatrixBetaMixture(panel, **o)),
    "finite": (2, lambda panel, **o: mm.FiniteMarkovMixture(panel, 2, **o)),
    "shared initial": (3, lambda panel, **o: mm.FiniteMarkovMixture(panel, 2, shared_initial=True, **o)),
    "membership": (2, lambda panel, **o: mm.FiniteMarkovMixture(panel, 2, membership="z", **o)),
    "mover-stayer": (3, lambda panel, **o: mm.MoverStayer(panel, **o)),
    "additive": (2, lambda panel, **o: mm.AdditiveME(panel, max_order=3, **o)),
    "by start": (2, lambda panel, **o: mm.AdditiveME(panel, by_start=True, **o)),
    "saturated": (2, lambda panel, **o: mm.SaturatedME(panel, **o)),
    "nonparametric": (2, lambda panel, **o: mm.NonparametricMixture(panel, **o)),
    "hidden": (2, lambda panel, **o: mm.HiddenMarkovChain(panel, 2, **o)),
    "misclassified": (3, lambda panel, **o: mm.HiddenMarkovChain(panel, misclassified=[(0, 1)], **o)),
    "logit": (3, lambda panel, **o: mm.RegressionTPM(panel, "z + g", **o)),
    "log": (3, lambda panel, **o: mm.RegressionTPM(panel, "z", link="log", **o)),
    "neglog": (2, lambda panel, **o: mm.RegressionTPM(panel, "center(z)", link="neglog", reference=1, **o)),
    "pooled": (3, lambda panel, **o: mm.RegressionTPM(panel, "g", pooled="z", reference=0, **o)),
    "ordinal": (3, lambda panel, **o: mm.RegressionTPM(panel, "g", pooled="z", link="ordinal", **o)),
    "probit": (2, lambda panel, **o: mm.RegressionTPM(panel, "z + g", link="probit", **o)),
    "nonproportional": (3, lambda panel, **o: mm.RegressionTPM(panel, "g", nonproportional="z", link="ordinal", **o)),
    "unit effect": (2, lambda panel, **o: mm.MixedTPM(panel, "z", **o)),
    "class regression": (2, lambda panel, **o: mm.FiniteMarkovMixture(panel, 2, common="z", membership="g", **o)),
    "continuous": (3, lambda panel, **o: mm.ContinuousTimeChain(panel, "z", **o)),
}
LATENT = ["unit effect", "class regression"]
HIDDEN = ["hidden", "misclassified"]
REGRESSIONS = ["logit", "log", "neglog", "pooled", "ordinal", "probit", "nonproportional"]
LAWS = ["additive", "by start", "saturated"]


def names(*without):
    return [name for name in MODELS if name not in without]


def scenario(fit):
    """Values for whichever covariates a fit uses."""
    return {name: {"z": 1, "g": "b"}[name] for name in fit.model.covariate_names} or None
