"""A regression's likelihood as a sum over every path, written from the parameters' names without the package."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special


def row_of(params, link, origin, columns, n, absorbing=()):
    """The probabilities of each destination, given the values of the design's `columns` by name."""
    if origin in absorbing:
        return np.eye(n)[origin]

    def total(prefix):
        return sum(params.get(f"{prefix}{name}]", 0) * value for name, value in columns.items())

    if link == "ordinal":
        slope = total(f"b[{origin},") + total("pooled[") + params.get(f"shift[{origin}]", 0)
        below = []
        for k in range(n - 1):
            threshold = params.get(f"threshold[{origin},{k}]", params.get(f"threshold[{k}]"))
            below.append(special.expit(threshold - slope - total(f"b[{origin},>{k},") - total(f"pooled[>{k},")))
        return np.diff([0, *below, 1])
    modelled = [b for b in range(n) if f"b[{origin},{b},Intercept]" in params]
    (reference,) = set(range(n)) - set(modelled)
    eta = np.array([total(f"b[{origin},{b},") + total(f"pooled[{b},") for b in modelled])
    inverse = {
        "logit": lambda: np.exp(eta) / (1 + np.exp(eta).sum()),
        "probit": lambda: special.ndtr(eta),
        "log": lambda: np.exp(eta),
        "neglog": lambda: np.exp(-eta),
    }
    row = np.zeros(n)
    row[modelled] = inverse[link]()
    row[reference] = 1 - row.sum()
    return row


def opening_row(params, so_far, n, absorbing=()):
    if so_far[-1] in absorbing:
        return np.eye(n)[so_far[-1]]
    prefix = ",".join(map(str, so_far))
    odds = np.exp([params.get(f"opening[{prefix},{b}]", 0) for b in range(n)])
    return odds / odds.sum()


def duration_of(path):
    """The steps so far in the last state."""
    changes = [t for t in range(1, len(path)) if path[t] != path[t - 1]]
    return len(path) - max(changes, default=0)


def sum_over_paths(possible, next_row):
    """The probability, given the first state, of passing through the sets `possible`. `next_row` takes the path."""
    total = 0.0
    for path in product(*possible):
        probability = 1.0
        for t in range(1, len(path)):
            probability *= next_row(path[:t])[path[t]]
        total += probability
    return total


def simulate(next_row, first, length, rng):
    """Rows (units, length). `next_row` takes the rows so far, and gives probabilities (units, states)."""
    rows = np.asarray(first)[:, None]
    for _ in range(1, length):
        cumulative = next_row(rows).cumsum(axis=1)
        drawn = (rng.random((len(rows), 1)) > cumulative[:, :-1]).sum(axis=1)
        rows = np.column_stack([rows, drawn])
    return rows


def as_long(rows, **columns):
    """A long table. Each column is an array that broadcasts against the rows."""
    size, length = rows.shape
    table = {"id": np.repeat(np.arange(size), length), "t": np.tile(np.arange(length), size), "y": rows.ravel()}
    return pd.DataFrame(table | {name: np.broadcast_to(own, rows.shape).ravel() for name, own in columns.items()})
