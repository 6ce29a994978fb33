"""The law of a binary Markov-exchangeable sequence, in Di Cecco's five parameterisations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.frames import product_index
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.exchangeable.cells import BinaryCells, Expansion, binary_cells
from memarkov.exchangeable.redraw import redraw
from memarkov.numerics.arrays import Seed, dense, divide

_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Extension:
    """Whether a law is the start of a longer one. It is true or false in a condition.

    `distance` is the total variation distance to the nearest law that does extend, and `nearest` is that
    law's extension.
    """

    length: int
    distance: float
    nearest: "ExchangeableDistribution"

    def __bool__(self) -> bool:
        return self.distance < 10 * _TOLERANCE

    def __repr__(self) -> str:
        verdict = "extends" if self else f"is at distance {self.distance:.3g} from any that extends"
        return f"<Extension: the law {verdict} to length {self.length}>"


class BlankValueError(ValueError):
    """A parameter of a law is missing or infinite."""


class ExchangeableDistribution:
    """A binary Markov-exchangeable law of one length.

    Parameters
    ----------
    length : int
        The length n of the sequences.
    w : array, dict or Series
        The probability of each cell: in the order of `cells`, or keyed by (first, n00, n01, n10, n11), with
        zero for the cells left out.
    states : list
        Labels for the states 0 and 1.

    Examples
    --------
    Di Cecco's Example 1, a law that no mixture of chains gives:

    >>> import memarkov as mm
    >>> law = mm.ExchangeableDistribution.from_cov(
    ...     3, {(2, 0): -1 / 16, (0, 2): -1 / 8, (1, 1): -1 / 8}, m10=0.5, m01=0.5, q1=0.5
    ... )
    >>> (32 * law.w).tolist()
    [3.0, 6.0, 5.0, 2.0, 2.0, 6.0, 6.0, 2.0]
    """

    def __init__(self, length: int, w: Any, *, states: Sequence[Any] = (0, 1), empirical: bool = False) -> None:
        self.length, self.states, self.empirical = length, list(states), empirical
        self._cells = binary_cells(length)
        w = _in_order(w, self._cells.index, "cell (first, n00, n01, n10, n11)")
        if w.min() < -_TOLERANCE:
            cell = tuple(map(int, self._cells.index[w.argmin()]))
            raise ValueError(
                f"These parameters are no distribution: cell (first, n00, n01, n10, n11) = {cell} has probability "
                f"{w.min():.3g}."
            )
        if abs(w.sum() - 1) > 100 * _TOLERANCE:
            raise ValueError(f"These parameters are no distribution: the probabilities sum to {w.sum():.8g}.")
        self._w = np.maximum(w, 0)

    @classmethod
    def from_p(cls, length: int, p: Any, **options: Any) -> "ExchangeableDistribution":
        """From the probability of one sequence in each cell (equation 1)."""
        cells = binary_cells(length)
        return cls(length, _in_order(p, cells.index, "cell") * cells.whittle, **options)

    @classmethod
    def from_runs(cls, length: int, runs: Any, **options: Any) -> "ExchangeableDistribution":
        """From the paper's w[i, k, r], keyed as in `runs` (equation 5)."""
        cells, index = binary_cells(length), _run_index(length)
        values = _in_order(runs, index, "run (i, k, r)")
        table = np.zeros((2, length, length))
        table[tuple(np.array(index.tolist()).T)] = values
        p = np.empty(len(cells))
        for start in (0, 1):
            differences, axis = table[start], 1 - start
            p[cells.locate(start, 0, 0)] = differences[(length - 1, 0) if start == 0 else (0, length - 1)]
            for switches in range(1, length):
                n00 = np.arange(length - switches)
                p[cells.locate(start, switches, n00)] = differences[n00, n00[::-1]]
                # Each further switch is one more difference, in the two directions by turns.
                differences, axis = -np.diff(differences, axis=axis), 1 - axis
        return cls.from_p(length, p, **options)

    @classmethod
    def from_moments(cls, length: int, m: Any, *, q1: float, **options: Any) -> "ExchangeableDistribution":
        """From all m[k, r] with 1 <= k + r < length and q1 = P(first state is 1), under Ind.Ass. 1 (equations 6, 7)."""
        index = order_index(1, length - 1)
        table = np.zeros((length + 1, length + 1))
        table[0, 0] = 1
        table[tuple(np.array(index.tolist()).T)] = _in_order(m, index, "moment (k, r)", fill=np.nan)
        return cls.from_runs(length, _runs_from_moments(table, q1), **options)

    @classmethod
    def from_cov(
        cls, length: int, cov: Any, *, m10: float, m01: float, q1: float, **options: Any
    ) -> "ExchangeableDistribution":
        """From Cov[k, r], zero where left out, and the two means, under Ind.Ass. 1 (equation 11)."""
        cells, index = binary_cells(length), order_index(2, length - 1)
        values = _in_order(cov, index, "term (k, r)")
        if not all(0 <= value <= 1 for value in (m10, m01, q1)):
            raise ValueError("These parameters are no distribution: m10, m01 and q1 must lie from 0 to 1.")
        k, r = np.array([(0, 0), *index[values != 0]]).T
        if (m10 in (0, 1) and k.any()) or (m01 in (0, 1) and r.any()):
            raise ValueError("These parameters are no distribution: a mean of 0 or 1 leaves no room for a Cov.")
        terms = Expansion(cells.n00, cells.n01, k.max())(m10)[k] * Expansion(cells.n11, cells.n10, r.max())(m01)[r]
        chain = (np.array([1 - q1, q1, m10, 1 - m10, 1 - m01, m01], dtype=float) ** cells.table).prod(axis=1)
        return cls.from_p(length, chain * (np.append(1, values[values != 0]) @ terms), **options)

    @classmethod
    def from_panel(cls, panel: Panel) -> "ExchangeableDistribution":
        """The observed proportions of the cells (equation 14), for complete sequences of one length."""
        sequences = panel.sequences
        if len(panel.states) != 2 or panel.is_count_table:
            raise ValueError("An exchangeable distribution needs sequences with two states.")
        if sequences.has_gaps or np.ptp(sequences.lengths):
            raise ValueError("The sequences have gaps or unequal lengths. Use SaturatedME(panel).fit().distribution().")
        cells, counts = binary_cells(panel.max_length), dense(sequences.patterns.counts).astype(np.int64)
        where = cells.locate(counts[:, 1], counts[:, 3] + counts[:, 4], counts[:, 2])
        w = np.bincount(where, sequences.patterns.weigh(panel.weights), minlength=len(cells))
        return cls(cells.length, w / w.sum(), states=panel.states, empirical=True)

    @property
    def cells(self) -> pd.DataFrame:
        """A row for each cell: its Whittle count of sequences, `p` and `w`."""
        return pd.DataFrame({"sequences": self._cells.whittle, "p": self.p, "w": self.w})

    @property
    def w(self) -> pd.Series:
        """The probability of each cell."""
        return pd.Series(self._w, self._cells.index, name="w", copy=True)

    @property
    def p(self) -> pd.Series:
        """The probability of any one sequence in each cell."""
        return (self.w / self._cells.whittle).rename("p")

    @property
    def q1(self) -> float:
        """The probability that the first state is 1."""
        return float(self._w @ self._cells.first)

    def _shortened(self) -> Any:
        """The cells and p at each length, from the full one down."""
        cells, p = self._cells, self._w / self._cells.whittle
        yield cells, p
        while cells.length > 1:
            cells, p = binary_cells(cells.length - 1), cells.shortening @ p
            yield cells, p

    def marginal(self, length: int) -> "ExchangeableDistribution":
        """The law of the first `length` states (equation 3)."""
        if not 1 <= length <= self.length:
            raise ValueError(f"A marginal needs a length from 1 to {self.length}. For a longer one, see extends_to.")
        p = next(p for cells, p in self._shortened() if cells.length == length)
        return self.from_p(length, p, states=self.states, empirical=self.empirical)

    @cached_property
    def _simple_paths(self) -> tuple[Array, Array]:
        """The probabilities of one switch (start, n00, n11), and of no switch (start, steps)."""
        runs, stays = np.zeros((2, self.length, self.length)), np.zeros((2, self.length))
        start = np.array([[0], [1]])
        for cells, p in self._shortened():
            n00 = np.arange(cells.length - 1)
            runs[:, n00, n00[::-1]] = p[cells.locate(start, 1, n00)]
            stays[:, cells.length - 1] = p[cells.locate(start, 0, 0)].ravel()
        runs[0, -1, 0], runs[1, 0, -1] = stays[:, -1]
        return runs, stays

    @property
    def runs(self) -> pd.Series:
        """The paper's w[i, k, r] (equation 4): start in i, switch once, with k stays in 0 and r in 1."""
        index = _run_index(self.length)
        return pd.Series(self._simple_paths[0][tuple(np.array(index.tolist()).T)], index, name="w")

    @cached_property
    def _moments(self) -> Array:
        """m[k, r] by the recursion of equation 8."""
        runs, stays = self._simple_paths
        if not stays[:, 0].all():
            raise ValueError("m and Cov need both first states to be possible.")
        steps = np.vstack([np.zeros(self.length), runs[0, :-1].cumsum(axis=0)])
        return stays[1] / stays[1, 0] - steps / stays[0, 0]

    def satisfies_ind_ass_1(self, tolerance: float = _TOLERANCE) -> bool:
        """Whether the moves have the same law from either first state (equation 7)."""
        implied = _runs_from_moments(np.pad(self._moments, (0, 1)), self.q1)
        return bool(np.abs(implied - self.runs.to_numpy()).max() <= tolerance)

    def satisfies_ind_ass_2(self, tolerance: float = _TOLERANCE) -> bool:
        """Whether Ind.Ass. 1 holds and the moves from the two states are independent: m[k, r] = m[k, 0] m[0, r]."""
        product = self._labelled(np.outer(self._moments[:, 0], self._moments[0]) - self._moments, 1, "")
        return self.satisfies_ind_ass_1(tolerance) and bool(np.abs(product.to_numpy()).max(initial=0) <= tolerance)

    def _labelled(self, table: Array, lowest: int, name: str) -> pd.Series:
        index = order_index(lowest, self.length - 1)
        return pd.Series([table[pair] for pair in index], index, name=name, dtype=float)

    def _name(self, symbol: str) -> str:
        if self.empirical:
            return f"{symbol} (moment estimate)"
        if not self.satisfies_ind_ass_1():
            raise ValueError(
                f"{symbol} is defined only under Ind.Ass. 1, which this law breaks. A fit has central_moments()."
            )
        return symbol

    def moments(self) -> pd.Series:
        """m[k, r] (equation 8). From raw data they are moment estimates, which may imply no distribution."""
        return self._labelled(self._moments, 1, self._name("m"))

    def cov(self) -> pd.Series:
        """Cov[k, r] (equation 10). From raw data they are moment estimates; `AdditiveME` gives ML."""
        name, order = self._name("Cov"), np.arange(self.length)
        if self.length < 2:
            return self._labelled(self._moments, 2, name)
        left, right = (
            np.rint(special.comb(order[:, None], order)) * (-mean) ** np.maximum(order[:, None] - order, 0)
            for mean in (self._moments[1, 0], self._moments[0, 1])
        )
        known = np.where(order[:, None] + order < self.length, self._moments, 0)
        return self._labelled(left @ known @ right.T, 2, name)

    def even_cov(self) -> pd.DataFrame:
        """The Cov[k, r] with k and r even, and whether each is non-negative as it is in any mixture."""
        cov = self.cov()
        even = cov[[k % 2 == r % 2 == 0 for k, r in cov.index]]
        return even.to_frame().assign(holds=even >= -_TOLERANCE)

    def stay_excess(self) -> pd.Series:
        """P(k stays in the first state) - P(one stay)^k, never negative in a mixture (inequality 15)."""
        stays = self._simple_paths[1]
        stays, k = divide(stays, stays[:, :1], np.nan), np.arange(2, self.length)
        index = product_index([self.states, k], names=["first", "k"])
        return pd.Series((stays[:, 2:] - stays[:, 1:2] ** k).ravel(), index, name="excess")

    def extends_to(self, length: int) -> Extension:
        """Whether this law is the start of an exchangeable one of a greater length, by linear programming."""
        if length < self.length:
            raise ValueError(f"The length must be at least {self.length}.")
        longer, size = binary_cells(length), len(self._cells)
        if size * len(longer) > limits.EXTENSION_PROGRAMME_ENTRIES:
            raise ValueError(
                f"The programme would have {size * len(longer):,} entries, and the limit is {limits.EXTENSION_PROGRAMME_ENTRIES:,}."
            )
        given_longer = sparse.diags_array(self._cells.whittle)
        for step in range(self.length + 1, length + 1):
            given_longer = given_longer @ binary_cells(step).shortening
        # The solver drops entries below 1e-9, so the equations are scaled up.
        given_longer = given_longer @ sparse.diags_array(1e3 / longer.whittle)
        slack = sparse.eye_array(size)
        equations = sparse.vstack(
            [sparse.hstack([given_longer, slack, -slack]), [[1e3] * len(longer) + [0] * 2 * size]]
        )
        cost = np.append(np.zeros(len(longer)), np.ones(2 * size))
        solution = optimize.linprog(cost, A_eq=equations, b_eq=1e6 * np.append(self._w, self._w.sum()), method="highs")
        if not solution.success:
            raise RuntimeError(f"The linear programme was not solved: {solution.message}")
        w = np.maximum(solution.x[: len(longer)], 0)
        return Extension(
            length, max(solution.fun, 0) / 2e6, ExchangeableDistribution(length, w / w.sum(), states=self.states)
        )

    def sample(self, n_units: int, *, rng: Seed = None) -> Panel:
        """A panel of independent sequences from this law."""
        rows = draw_sequences(self._cells, self._w, n_units, np.random.default_rng(rng))
        return Panel.from_codes(Sequences.from_rows(rows, 2), self.states)

    def __repr__(self) -> str:
        kind = "observed proportions" if self.empirical else "law"
        return (
            f"<ExchangeableDistribution: {kind} of length {self.length}, {len(self._cells)} cells, q1 = {self.q1:.4f}>"
        )


def draw_sequences(cells: BinaryCells, w: Array, size: int, rng: np.random.Generator) -> Array:
    chosen = rng.choice(len(cells), size, p=w / w.sum())
    return redraw(cells.first[chosen], cells.table[chosen, 2:].reshape(-1, 2, 2), rng).T


def order_index(lowest: int, highest: int) -> pd.MultiIndex:
    """The pairs (k, r) with k + r from `lowest` to `highest`."""
    pairs = [(order - r, r) for order in range(lowest, highest + 1) for r in range(order + 1)]
    return pd.MultiIndex.from_tuples(pairs, names=["k", "r"])


def _run_index(length: int) -> pd.MultiIndex:
    pairs = order_index(0, length - 2).tolist()
    runs = [(0, *pair) for pair in [*pairs, (length - 1, 0)]] + [(1, *pair) for pair in [*pairs, (0, length - 1)]]
    return pd.MultiIndex.from_tuples(runs, names=["i", "k", "r"])


def _runs_from_moments(table: Array, q1: float) -> Array:
    """Equations 6 and 7, on a table of m with a border of zeros."""
    i, k, r = np.array(_run_index(len(table) - 1).tolist()).T
    leaves = k + r < len(table) - 2
    return np.where(i == 0, 1 - q1, q1) * (table[k, r] - leaves * table[k + 1 - i, r + i])


def _in_order(values: Any, index: pd.MultiIndex, kind: str, fill: float = 0.0) -> Array:
    if isinstance(values, Mapping | pd.Series):
        keyed = dict(values.items())
        if unknown := keyed.keys() - set(index):
            raise ValueError(f"There is no {kind} {next(iter(unknown))} at this length.")
        values = [keyed.get(key, fill) for key in index]
    values = np.array(values, dtype=float)
    if values.shape != (len(index),):
        raise ValueError(f"Expected a finite value for each {kind}, {len(index)} in all.")
    if not np.isfinite(values).all():
        raise BlankValueError(f"Expected a finite value for each {kind}, and {(~np.isfinite(values)).sum()} are not.")
    return values
