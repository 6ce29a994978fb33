"""Panels whose units differ, and their likelihood by brute force, written without the package."""

from functools import cache

import numpy as np
from scipy import special

from tests.models.brute_force import as_long, duration_of, opening_row, row_of, simulate, sum_over_paths


@cache
def differing_units(n, size=300, length=5, seed=0, stay=1.0, spread=1.0, deaths=False):
    """Rows and covariates, where each unit is drawn to each state by a normal effect. The last state may absorb."""
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=(size, 1))
    age = rng.integers(20, 23, size=(size, 1)) + np.arange(length)
    effects = rng.normal(0, spread, (size, n)) + 0.4 * z * np.arange(n)

    def next_row(rows):
        last = np.eye(n)[rows[:, -1]]
        eta = effects + stay * last + 0.1 * (age[:, [rows.shape[1]]] - 22) * np.arange(n)
        if not deaths:
            return special.softmax(eta, axis=1)
        return np.where(last[:, -1:], last, special.softmax(eta - 3 * np.eye(n)[-1], axis=1))

    first = (effects + rng.gumbel(size=(size, n)))[:, : n - deaths].argmax(axis=1)
    return as_long(simulate(next_row, first, length, rng), z=z, age=age)


def with_holes(frame, share=0.15, seed=1, label=None):
    """Some later states are missing, or hidden behind the censored `label`, which stands for state 0 or 1."""
    is_hit = (np.random.default_rng(seed).random(len(frame)) < share) & (frame["t"] > 0)
    if label is None:
        return frame[~is_hit]
    return frame.assign(y=frame["y"].mask(is_hit & (frame["y"] < 2), label))


def columns_at(unit, path, n):
    """The design's columns for the move that follows a path."""
    first = unit.iloc[0]
    columns = {"Intercept": 1, "z": first["z"], "age": first["age"] + len(path), "duration": duration_of(path)}
    return columns | {f"lag(y, 2)[T.{state}]": len(path) > 1 and path[-2] == state for state in range(1, n)}


def unit_probability(unit, n, rows_of, label=None):
    """One unit's probability given its first state, for each member. `rows_of` gives (states, members) after a path."""
    seen = dict(zip(unit["t"], unit["y"], strict=True))
    possible = [range(n) if t not in seen else [0, 1] if seen[t] == label else [seen[t]] for t in range(max(seen) + 1)]
    return sum_over_paths(possible, cache(rows_of))


def plain_row(params, options, unit, path, n):
    """The regression's row after a path, from parameters that have a plain regression's names."""
    absorbing = options.get("absorbing", ())
    if len(path) == 1 and any(name.startswith("opening") for name in params):
        return opening_row(params, path, n, absorbing)
    return row_of(params, options.get("link", "logit"), path[-1], columns_at(unit, path, n), n, absorbing)
