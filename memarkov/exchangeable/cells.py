"""Cells: a first state with a matrix of transition counts."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from scipy import sparse, special

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.numerics.arrays import Sparse, ranges


@dataclass(frozen=True, eq=False)
class BinaryCells:
    """The n(n - 1) + 2 cells of binary sequences of length n, in order of first state, switches and n00.

    Attributes
    ----------
    length : int
    first : array (cells,)
        The first state, 0 or 1.
    switches : array (cells,)
        The number of changes of state.
    n00 : array (cells,)
        The number of moves from 0 to 0. The other three counts follow from these.
    """

    length: int
    first: Array
    switches: Array
    n00: Array

    def __len__(self) -> int:
        return len(self.first)

    @property
    def n11(self) -> Array:
        """The moves from 1 to 1."""
        return self.length - 1 - self.switches - self.n00

    @property
    def n01(self) -> Array:
        """The moves from 0 to 1. The switches go each way by turns."""
        return (self.switches + 1 - self.first) // 2

    @property
    def n10(self) -> Array:
        """The moves from 1 to 0."""
        return self.switches - self.n01

    @property
    def last(self) -> Array:
        """The last state."""
        return (self.first + self.switches) % 2

    @cached_property
    def table(self) -> Array:
        """First-state indicators and move counts, in the columns of `Sequences.patterns`."""
        return np.column_stack([1 - self.first, self.first, self.n00, self.n01, self.n10, self.n11])

    @cached_property
    def moves(self) -> Array:
        """The counts of moves, (cells, origins, destinations)."""
        return np.column_stack([self.n00, self.n01, self.n10, self.n11]).reshape(-1, 2, 2)

    @cached_property
    def index(self) -> pd.MultiIndex:
        """The cells' labels."""
        levels = [self.first, self.n00, self.n01, self.n10, self.n11]
        return pd.MultiIndex.from_arrays(levels, names=["first", "n00", "n01", "n10", "n11"])

    @cached_property
    def whittle(self) -> Array:
        """The number of sequences in each cell (Di Cecco's equation 1)."""
        runs_of_0 = self.n10 + 1 - self.first
        runs_of_1 = self.n01 + self.first
        return _ways_to_share(self.n00, runs_of_0) * _ways_to_share(self.n11, runs_of_1)

    def locate(self, first: Array | int, switches: Array | int, n00: Array | int) -> Array:
        """The positions of cells in this list.

        Parameters
        ----------
        first, switches, n00 : arrays or int
            They are broadcast together. Without a switch, `n00` is ignored.
        """
        # A first state has one cell with no switch, and then `length - s` cells for each number s of switches.
        with_fewer_switches = 1 + (switches - 1) * self.length - switches * (switches - 1) // 2
        within_first_state = np.where(switches == 0, 0, with_fewer_switches + n00)
        return first * (len(self) // 2) + within_first_state

    def examples(self) -> Sequences:
        """One sequence from each cell: each state's stays fall in its first run."""
        stays_in_first_run = np.where(self.first == 0, self.n00, self.n11)[:, None]
        stays_in_second_run = np.where(self.first == 0, self.n11, self.n00)[:, None]
        after_first_run = np.arange(self.length) - stays_in_first_run
        switches_so_far = np.where(after_first_run <= 0, 0, np.maximum(after_first_run - stays_in_second_run, 1))
        return Sequences.from_rows((self.first[:, None] + switches_so_far) % 2, 2)

    @cached_property
    def shortening(self) -> Sparse:
        """The matrix that takes sequence probabilities p at this length to those at one less (equation 3)."""
        # A shorter sequence goes on either by a stay or by a switch.
        shorter = binary_cells(self.length - 1)
        n00_after_stay = np.where(shorter.last == 0, shorter.n00 + 1, shorter.n00)
        after_stay = self.locate(shorter.first, shorter.switches, n00_after_stay)
        after_switch = self.locate(shorter.first, shorter.switches + 1, shorter.n00)
        rows = np.tile(np.arange(len(shorter)), 2)
        columns = np.append(after_stay, after_switch)
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(shorter), len(self)))


def _ways_to_share(stays: Array, runs: Array) -> Array:
    """In how many ways the stays in a state can be shared out among its runs."""
    ways = special.binom(stays + runs - 1, stays)
    return np.rint(np.where(runs > 0, ways, 1))


@lru_cache(maxsize=64)
def binary_cells(length: int) -> BinaryCells:
    """The cells of binary sequences of one length."""
    if not 1 <= length <= limits.BINARY_LAW_LENGTH:
        raise ValueError(
            f"A binary exchangeable law must have a length from 1 to {limits.BINARY_LAW_LENGTH}, not {length}."
        )
    # With s > 0 switches, n00 may be anything below `length - s`. With none, the first state decides it.
    cells_by_switches = np.append(1, np.arange(length - 1, 0, -1))
    switches = np.repeat(np.arange(length), cells_by_switches)
    n00_from_1 = ranges(0, cells_by_switches)
    n00_from_0 = np.where(switches == 0, length - 1, n00_from_1)
    return BinaryCells(
        length=length,
        first=np.repeat([0, 1], len(switches)),
        switches=np.tile(switches, 2),
        n00=np.append(n00_from_0, n00_from_1),
    )


class Expansion:
    """The coefficient of e^k in (1 + e/m)^stays (1 - e/(1 - m))^leaves, for k up to `order`.

    It is the sum over j of C(stays, j) C(leaves, k - j) m^-j (m - 1)^-(k - j).

    A cell's probability under the additive model is that under the plain chain times the sum of
    Cov[k, r] x (coefficient k for state 0) x (coefficient r for state 1). This equals Di Cecco's equations
    5 and 11 without their long alternating sums.

    Parameters
    ----------
    stays, leaves : arrays (cells,)
        How often each cell stays in one state, and how often it leaves that state.
    order : int
    """

    def __init__(self, stays: Array, leaves: Array, order: int) -> None:
        # Many cells have the same pair of counts, so the sums are made for the distinct pairs.
        radix = int(leaves.max(initial=0)) + 1
        keys, self._pair_of_cell = np.unique(stays.astype(np.int64) * radix + leaves, return_inverse=True)
        distinct_stays, distinct_leaves = np.divmod(keys, radix)

        orders = np.arange(order + 1)
        choose_stays = np.rint(special.comb(distinct_stays, orders[:, None]))
        choose_leaves = np.rint(special.comb(distinct_leaves, orders[:, None]))
        k_minus_j = orders[:, None] - orders
        # The products of the two binomial coefficients, (k, j, pairs).
        self._binomials = np.where(k_minus_j[..., None] >= 0, choose_stays * choose_leaves[k_minus_j], 0.0)
        self._stay_exponents = -orders.astype(float)
        self._leave_exponents = -np.maximum(k_minus_j, 0).astype(float)
        # m is kept so far from 0 and 1 that no power passes 1e140, and a product of two does not overflow.
        self._margin = 10.0 ** -min(15, 140 / len(orders))

    def __call__(self, m: float) -> Array:
        """The coefficients at the mean probability m of staying, (orders, cells)."""
        m = min(max(m, self._margin), 1 - self._margin)
        powers = m**self._stay_exponents * (m - 1) ** self._leave_exponents
        by_pair = np.matmul(powers[:, None, :], self._binomials).squeeze(axis=1)
        return by_pair.take(self._pair_of_cell, axis=1)
