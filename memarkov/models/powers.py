"""The probabilities of moves across gaps, which are entries of matrix powers, with their derivatives."""

import numpy as np

from memarkov.numerics.arrays import Array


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
