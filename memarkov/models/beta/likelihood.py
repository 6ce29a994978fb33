"""The Dirichlet-multinomial likelihood as a product of linear factors, exact at zero dispersion.

With mean m, dispersion d and r = 1 - d, the moves out of one state have probability

    r^(destinations seen - 1) x prod over b of [m_b prod_{0 < i < n_b} (m_b r + i d)] / prod_{0 < i < n} (r + i d).

So a unit enters only through a few *tallies*: its first state, each n_b, each n, and the destinations seen.
A tally of k counts the factors 0 to k - 1 of its column once each.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.sequences import Patterns, Sequences
from memarkov.likelihood.completions import Completions, complete
from memarkov.likelihood.layout import ONE, with_constants
from memarkov.likelihood.products import FactorDerivatives, ProductLikelihood
from memarkov.numerics.arrays import Matrix, assemble, blocks, bounds_of, dense, ranges, safe_log


class BetaLikelihood(ProductLikelihood):
    """Every factor is x[mean] * x[rest] + level * x[dispersion], for slots that may be constants."""

    def __init__(self, sequences: Sequences, moves: Array, initial: Array, matrix: Array, dispersion: Array) -> None:
        self.sequences, self.moves, self.n = sequences, moves, sequences.n_states
        n, rest = self.n, dispersion[:, 0]
        histogram = self._histogram()
        # Factor i of a column is in use if any tally exceeds i.
        self.heights = np.array([np.flatnonzero(row).max(initial=0) for row in histogram])
        column, level = np.repeat(np.arange(len(histogram)), self.heights), ranges(0, self.heights)
        part = np.searchsorted([n, n + n * n, 2 * n + n * n], column, side="right")
        origin = np.concatenate([np.arange(n), np.repeat(np.arange(n), n), np.arange(n), np.arange(n)])[column]
        self.mean = np.concatenate([initial, matrix.ravel(), np.full(2 * n, ONE)])[column]
        self.rest = np.where((level > 0) | (part == 3), rest[origin], ONE)
        self.dispersion, self.level = dispersion[origin, 1], np.where(part == 3, 0, level)
        self.sign = np.where(part == 2, -1.0, 1.0)
        self._origin = origin
        self._unweighted = self.sign * histogram[:, ::-1].cumsum(axis=1)[:, ::-1][column, level + 1]

    @cached_property
    def completions(self) -> Completions:
        return complete(self.sequences, self.moves)

    def _tallies(self, counts: Array) -> Array:
        """All the tallies (rows) of some units (columns), from their first states and move counts."""
        moves = counts[self.n :].reshape(self.n, self.n, -1)
        return np.concatenate([counts, moves.sum(axis=1), np.maximum((moves > 0).sum(axis=1) - 1, 0)])

    def _cell_blocks(self) -> Iterator[Array]:
        cells = self.completions.cells
        for block in blocks(cells.shape[0], cells.shape[1], budget=1 << 18):
            yield np.ascontiguousarray(dense(cells[block]).T, dtype=np.int64)

    def _unit_blocks(self) -> Iterator[Array]:
        sequences, width = self.sequences, self.n + self.n**2
        for units, positions in sequences.chunks(width):
            size = units.stop - units.start
            places = (
                np.repeat(np.arange(size), sequences.lengths[units])
                + sequences.events.ids[positions].astype(np.int64) * size
            )
            yield np.bincount(places, minlength=width * size).reshape(width, size)

    def _histogram(self) -> Array:
        """How many units have each value of each tally. Without gaps, this needs no patterns."""
        size = int(self.sequences.lengths.max()) + 1
        offsets = np.arange(3 * self.n + self.n**2)[:, None] * size
        total = np.zeros(len(offsets) * size)
        for counts in self._cell_blocks() if self.sequences.has_gaps else self._unit_blocks():
            found = np.bincount((self._tallies(counts) + offsets).ravel())
            total[: len(found)] += found
        return total.reshape(-1, size)

    @cached_property
    def patterns(self) -> Patterns:
        starts, parts = bounds_of(self.heights)[:-1], []
        for counts in self._cell_blocks():
            tallies = self._tallies(counts).T
            cell, column = np.nonzero(tallies)
            factors = ranges(starts[column], tallies[cell, column])
            parts.append(
                assemble(
                    self.sign[factors], np.repeat(cell, tallies[cell, column]), factors, (len(tallies), len(self.sign))
                )
            )
        counts = (
            sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")
            if any(map(sparse.issparse, parts))
            else np.vstack(parts)
        )
        return Patterns(counts, self.sequences.patterns.index)

    @property
    def paths(self) -> Matrix | None:
        return self.completions.paths if self.sequences.has_gaps else None

    def totals(self, weights: Array | None) -> Array:
        return self._unweighted if weights is None else super().totals(weights)

    def units_moving(self, x: Array, weights: Array | None, times: int) -> Array:
        """By origin, the weight of the units that are expected to have moved from it at least `times` times."""
        # Such a unit counts factor `times - 1` of the denominator once.
        own = (self.sign < 0) & (self.level == times - 1)
        return -np.bincount(self._origin[own], self.expected_totals(x, weights)[own], minlength=self.n)

    def factors(self, x: Array) -> Array:
        table = with_constants(x)
        return table[self.mean] * table[self.rest] + self.level * table[self.dispersion]

    def log_factors(self, x: Array) -> Array:
        return safe_log(self.factors(x))

    def factor_derivatives(self, x: Array) -> FactorDerivatives:
        table, size = with_constants(x), len(x)
        slots = np.concatenate([self.mean, self.rest, self.dispersion])
        slopes = np.concatenate([table[self.rest], table[self.mean], self.level])
        free, both = np.flatnonzero(slots >= 0), (self.mean >= 0) & (self.rest >= 0)

        def curvature(weights: Array) -> Array:
            half = dense(assemble(weights[both], self.mean[both], self.rest[both], (size, size)))
            return half + half.T

        jacobian = assemble(slopes[free], free % len(self.mean), slots[free], (len(self.mean), size))
        return FactorDerivatives(self.factors(x), jacobian, curvature)
