"""Cells: a first state with a matrix of transition counts."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from scipy import sparse, special

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.numerics.arrays import Matrix, ranges


@dataclass(frozen=True, eq=False)
class BinaryCells:
    """The n(n - 1) + 2 cells of binary sequences of length n, by first state, switches and n00."""

    length: int
    first: Array
    switches: Array
    n00: Array

    def __len__(self) -> int:
        return len(self.first)

    @property
    def n11(self) -> Array:
        return self.length - 1 - self.switches - self.n00

    @property
    def n01(self) -> Array:
        return (self.switches + 1 - self.first) // 2

    @property
    def n10(self) -> Array:
        return self.switches - self.n01

    @property
    def last(self) -> Array:
        return (self.first + self.switches) % 2

    @cached_property
    def table(self) -> Array:
        """First-state indicators and move counts, in the columns of `Sequences.patterns`."""
        return np.column_stack([1 - self.first, self.first, self.n00, self.n01, self.n10, self.n11])

    @cached_property
    def index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(self.table[:, 1:].T, names=["first", "n00", "n01", "n10", "n11"])

    @cached_property
    def whittle(self) -> Array:
        """The number of sequences in each cell (Di Cecco's equation 1)."""
        # The stays in a state are shared out among its runs.
        runs = (self.n10 + 1 - self.first, self.n01 + self.first)
        ways = [
            np.where(r > 0, special.binom(stays + r - 1, stays), 1)
            for r, stays in zip(runs, (self.n00, self.n11), strict=True)
        ]
        return np.rint(ways[0]) * np.rint(ways[1])

    def locate(self, first: Array | int, switches: Array | int, n00: Array | int) -> Array:
        """The positions of cells in this list."""
        before = (switches - 1) * self.length - switches * (switches - 1) // 2
        return first * (len(self) // 2) + np.where(switches == 0, 0, 1 + before + n00)

    def examples(self) -> Sequences:
        """One sequence from each cell: each state's stays fall in its first run."""
        stays = np.where(self.first == 0, [self.n00, self.n11], [self.n11, self.n00])[:, :, None]
        after_first_run = np.arange(self.length) - stays[0]
        run = np.where(after_first_run <= 0, 0, np.maximum(after_first_run - stays[1], 1))
        return Sequences.from_rows((self.first[:, None] + run) % 2, 2)

    @cached_property
    def shortening(self) -> Matrix:
        """The matrix that takes sequence probabilities p at this length to those at one less (equation 3)."""
        shorter = binary_cells(self.length - 1)
        stay = self.locate(shorter.first, shorter.switches, shorter.n00 + (shorter.last == 0))
        switch = self.locate(shorter.first, shorter.switches + 1, shorter.n00)
        rows = np.tile(np.arange(len(shorter)), 2)
        return sparse.csr_array((np.ones(len(rows)), (rows, np.append(stay, switch))), shape=(len(shorter), len(self)))


@lru_cache(maxsize=64)
def binary_cells(length: int) -> BinaryCells:
    if not 1 <= length <= limits.BINARY_LAW_LENGTH:
        raise ValueError(
            f"A binary exchangeable law must have a length from 1 to {limits.BINARY_LAW_LENGTH}, not {length}."
        )
    sizes = np.append(1, np.arange(length - 1, 0, -1))
    switches, n00 = np.repeat(np.arange(length), sizes), ranges(0, sizes)
    from_zero = np.where(switches == 0, length - 1, n00)
    return BinaryCells(length, np.repeat([0, 1], len(n00)), np.tile(switches, 2), np.append(from_zero, n00))


class Expansion:
    """The coefficient of e^k in (1 + e/m)^stays (1 - e/(1 - m))^leaves, for k up to `order`.

    A cell's probability under the additive model is that under the plain chain times the sum of
    Cov[k, r] x (coefficient k for state 0) x (coefficient r for state 1). This equals Di Cecco's equations
    5 and 11 without their long alternating sums.
    """

    def __init__(self, stays: Array, leaves: Array, order: int) -> None:
        radix = int(leaves.max(initial=0)) + 1
        pairs, self.index = np.unique(stays.astype(np.int64) * radix + leaves, return_inverse=True)
        j = np.arange(order + 1)[:, None]
        self.rest = j - j.T
        choose_stays, choose_leaves = (np.rint(special.comb(n, j)) for n in np.divmod(pairs, radix))
        self.terms = np.where(self.rest[..., None] >= 0, choose_stays * choose_leaves[self.rest], 0.0)

    def __call__(self, m: float) -> Array:
        """The coefficients, orders by cells."""
        least = 10.0 ** -min(15, 140 / len(self.rest))
        m = min(max(m, least), 1 - least)
        powers = m ** -np.arange(len(self.rest), dtype=float) * (m - 1) ** -np.maximum(self.rest, 0).astype(float)
        return np.matmul(powers[:, None, :], self.terms)[:, 0].take(self.index, axis=1)
