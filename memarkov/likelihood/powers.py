"""The probabilities of moves across gaps, which are entries of matrix powers, with their derivatives."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.models.hidden import SAFE_STEPS, TINY, HiddenSums
from memarkov.models.long_stretches import LongStretches
from memarkov.numerics import chains
from memarkov.numerics.arrays import bounds_of


class GapProbabilities:
    """For rows of (steps, origin, destination). Matrices may come in a stack, except for second derivatives."""

    def __init__(self, gaps: Array) -> None:
        self.steps, self.origin, self.destination = gaps.T
        self.longest = int(self.steps.max(initial=1))

    def __len__(self) -> int:
        return len(self.steps)

    def _powers(self, matrices: Array) -> Array:
        powers = np.empty((self.longest + 1, *matrices.shape), dtype=matrices.dtype)
        powers[0] = np.eye(matrices.shape[-1])
        for step in range(self.longest):
            np.matmul(powers[step], matrices, out=powers[step + 1])
        return powers

    def values(self, matrices: Array) -> Array:
        return np.moveaxis(self._powers(matrices)[self.steps, ..., self.origin, self.destination], 0, -1)

    def possible(self, allowed: Array) -> Array:
        """Whether each gap can be crossed by the moves in a stack of masks."""
        # Boolean matrices multiply by "and" and "or", so they neither underflow nor overflow.
        return self.values(allowed.astype(bool))

    def jacobian(self, matrix: Array) -> Array:
        """Gaps by the matrix's entries."""
        powers, jacobian = self._powers(matrix), np.empty((len(self), matrix.size))
        for steps in np.unique(self.steps):
            rows = np.flatnonzero(self.steps == steps)
            before = powers[:steps, self.origin[rows]].transpose(1, 2, 0)
            after = powers[steps - 1 :: -1, :, self.destination[rows]].transpose(2, 0, 1)
            jacobian[rows] = (before @ after).reshape(len(rows), -1)
        return jacobian

    def _adjoints(self, matrices: Array, weights: Array) -> Array:
        """Entry m sums (P^r)' C[r + t + m] (P^t)' over r and t, where C[g] holds the weights of g-step gaps."""
        sums = np.zeros((self.longest + 2, *matrices.shape), dtype=matrices.dtype)
        sums[self.steps, ..., self.origin, self.destination] = np.moveaxis(weights, -1, 0)
        turned, inner = matrices.swapaxes(-1, -2), sums[-1]
        for m in range(self.longest, 0, -1):
            inner = sums[m] + inner @ turned
            sums[m] = inner + turned @ sums[m + 1]
        return sums

    def gradient(self, matrices: Array, weights: Array) -> Array:
        """The derivative of the weighted sum of the values."""
        return self._adjoints(matrices, weights)[1]

    def curvature(self, matrix: Array, weights: Array) -> Array:
        """The Hessian of the weighted sum of the values."""
        outer = np.tensordot(self._adjoints(matrix, weights)[2:], self._powers(matrix)[:-1], axes=(0, 0))
        half = outer.transpose(0, 2, 3, 1).reshape(matrix.size, matrix.size)
        return half + half.T


class FirstOrderGaps(HiddenSums):
    """Moves across gaps as functions of a table that holds the first-state distribution and the matrix."""

    def __init__(self, sequences: Sequences) -> None:
        self.n = sequences.n_states
        self.powers = GapProbabilities(sequences.events.gaps)

    def __len__(self) -> int:
        return len(self.powers)

    def _matrix(self, table: Array) -> Array:
        return table[self.n :].reshape(self.n, self.n)

    def values(self, table: Array) -> Array:
        return self.powers.values(self._matrix(table))

    def jacobian(self, table: Array) -> Array:
        jacobian = np.zeros((len(self), len(table)))
        jacobian[:, self.n :] = self.powers.jacobian(self._matrix(table))
        return jacobian

    def curvature(self, table: Array, weights: Array) -> Array:
        hessian = np.zeros((len(table), len(table)))
        hessian[self.n :, self.n :] = self.powers.curvature(self._matrix(table), weights)
        return hessian

    def underflows(self, table: Array, values: Array) -> Array:
        gaps = self.powers
        tiny = (values < TINY) & (gaps.steps > SAFE_STEPS)
        if tiny.any():
            tiny &= chains.reachable(self._matrix(table))[gaps.origin, gaps.destination]
        return np.flatnonzero(tiny)

    def in_logs(self, rows: Array, table: Array) -> LongStretches:
        bounds = bounds_of(self.powers.steps[rows] + 1)
        codes = np.full(bounds[-1], GAP, dtype=np.int16)
        codes[bounds[:-1]] = self.powers.origin[rows]
        codes[bounds[1:] - 1] = self.powers.destination[rows]
        return LongStretches(Sequences(codes, bounds, self.n), np.zeros(len(rows), dtype=bool), 1, table)
