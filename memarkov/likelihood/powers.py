"""The fast path across gaps: under one first-order matrix, a move of k steps is an entry of its k-th power."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.likelihood.component import ALL_ROWS, Component, Derivatives
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import TableKernel
from memarkov.likelihood.products import inverse
from memarkov.likelihood.stretches import Stretches
from memarkov.numerics import chains
from memarkov.numerics.arrays import bounds_of, safe_log

# An entry below this is left to the forward pass, well before its derivatives lose digits.
_TINY = 1e-200
# No possible path of this many steps or fewer is that unlikely, so such an entry is a true zero.
_SAFE_STEPS = 14


class GapPowers(Component):
    """The probabilities of moves across gaps, at a cost that hardly depends on how many there are.

    `theta` is laid out as for `Forward`: the first states, which play no part here, and then the matrix. `logs` and
    `gradient` also take a stack of them.

    Parameters
    ----------
    gaps : int array (moves, 3)
        The steps, origin and destination of each.
    n_states : int
    """

    def __init__(self, gaps: Array, n_states: int) -> None:
        self.steps, self.origin, self.destination = gaps.T
        self.n_states = n_states
        self.longest = int(self.steps.max(initial=1))

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def work(self) -> int:
        """Roughly the operations in one call of `logs`."""
        return self.longest * self.n_states**3 if len(self) else 0

    def logs(self, theta: Array) -> Array:
        at = _Powers(self, theta)
        logs = safe_log(at.values)
        if at.forward is not None:
            logs[..., at.tiny] = at.forward.logs(theta)
        return logs

    def gradient(self, theta: Array, weights: Array) -> Array:
        """The gradient of the weighted sum of `logs`, where `weights` has their shape."""
        at = _Powers(self, theta)
        gradient = np.zeros(theta.shape)
        gradient[..., self.n_states :] = at.adjoints(weights)[1].reshape(*theta.shape[:-1], -1)
        if at.forward is not None:
            gradient += at.forward.gradient(theta, weights[..., at.tiny])
        return gradient

    def derivatives(self, theta: Array) -> Derivatives:
        return _PowerDerivatives(_Powers(self, theta), theta)

    def as_stretches(self, rows: Array) -> Forward:
        """Some of the moves, for the forward pass."""
        bounds = bounds_of(self.steps[rows] + 1)
        codes = np.full(bounds[-1], GAP, dtype=np.int16)
        codes[bounds[:-1]] = self.origin[rows]
        codes[bounds[1:] - 1] = self.destination[rows]
        stretches = Stretches.of(Sequences(codes, bounds, self.n_states), np.zeros(len(rows), dtype=bool), order=1)
        return Forward(TableKernel(self.n_states, self.n_states), stretches)


class _Powers:
    """The powers of a matrix, or of a stack. The entries that underflow are `tiny`, and `forward` has those."""

    def __init__(self, gaps: GapPowers, theta: Array) -> None:
        n = gaps.n_states
        self.gaps = gaps
        self.matrices = theta[..., n:].reshape(*theta.shape[:-1], n, n)
        self.powers = np.empty((gaps.longest + 1, *self.matrices.shape))
        self.powers[0] = np.eye(n)
        for step in range(gaps.longest):
            np.matmul(self.powers[step], self.matrices, out=self.powers[step + 1])
        self.values = np.moveaxis(self.powers[gaps.steps, ..., gaps.origin, gaps.destination], 0, -1)
        self.tiny = self._underflows()
        self.forward = gaps.as_stretches(self.tiny) if len(self.tiny) else None
        self.values[..., self.tiny] = 0

    def _underflows(self) -> Array:
        gaps = self.gaps
        if gaps.longest <= _SAFE_STEPS:
            return np.zeros(0, dtype=np.int64)
        is_tiny = (self.values < _TINY) & (gaps.steps > _SAFE_STEPS)
        if is_tiny.any():
            is_tiny &= chains.reachable(self.matrices)[..., gaps.origin, gaps.destination]
        return np.flatnonzero(is_tiny.reshape(-1, len(gaps)).any(axis=0))

    def adjoints(self, weights: Array) -> Array:
        """Entry m is the sum over r and t of (P^r)' C[r + t + m] (P^t)'.

        C[g] holds each weight of a g-step move over its probability. Entry 1 is then the gradient of the weighted logs.
        """
        gaps = self.gaps
        sums = np.zeros((gaps.longest + 2, *self.matrices.shape))
        sums[gaps.steps, ..., gaps.origin, gaps.destination] = np.moveaxis(weights * inverse(self.values), -1, 0)
        turned = self.matrices.swapaxes(-1, -2)
        inner = sums[-1]
        for m in range(gaps.longest, 0, -1):
            inner = sums[m] + inner @ turned
            sums[m] = inner + turned @ sums[m + 1]
        return sums

    def jacobian(self) -> Array:
        """For one matrix, (moves, entries): the sum over r of outer(P^r[origin], P^(k - 1 - r)[:, destination])."""
        gaps = self.gaps
        jacobian = np.empty((len(gaps), self.matrices.size))
        for steps in np.unique(gaps.steps):
            rows = np.flatnonzero(gaps.steps == steps)
            before = self.powers[:steps, gaps.origin[rows]].transpose(1, 2, 0)
            after = self.powers[steps - 1 :: -1, :, gaps.destination[rows]].transpose(2, 0, 1)
            jacobian[rows] = (before @ after).reshape(len(rows), -1)
        return jacobian


class _PowerDerivatives(Derivatives):
    def __init__(self, at: _Powers, theta: Array) -> None:
        self.size = len(theta)
        self._at = at
        self._scores = np.zeros((len(at.gaps), len(theta)))
        self._scores[:, at.gaps.n_states :] = at.jacobian() * inverse(at.values)[:, None]
        self._tiny = None
        if at.forward is not None:
            self._tiny = at.forward.derivatives(theta)
            self._scores[at.tiny] = self._tiny.scores()

    def scores(self, rows: slice = ALL_ROWS) -> Array:
        return self._scores[rows]

    def curvature(self, weights: Array) -> Array:
        at = self._at
        n = at.gaps.n_states
        outer = np.tensordot(at.adjoints(weights)[2:], at.powers[:-1], axes=(0, 0))
        half = outer.transpose(0, 2, 3, 1).reshape(n * n, n * n)
        curvature = np.zeros((self.size, self.size))
        curvature[n:, n:] = half + half.T
        if self._tiny is not None:
            curvature += self._tiny.curvature(weights[at.tiny])
        return curvature
