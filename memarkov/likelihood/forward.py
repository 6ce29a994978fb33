"""The one forward pass: the probability of partly seen steps under any kernel, with its exact derivatives.

With first history probabilities a, and M[t] the matrix of step t with the columns that its evidence rules out set to
zero, a stretch has probability

    p = a M[1] M[2] ... M[T] 1.

Write alpha[t] for the product up to step t and beta[t] for the rest, scaled so that alpha[t] beta[t] = 1. Then

    d(p) / p  = sum over t of alpha[t - 1] dM[t] beta[t],
    d2(p) / p = sum over t of alpha[t - 1] d2M[t] beta[t] + C + C',   C = sum over t of d(alpha[t - 1]) dM[t] beta[t].

Beta is rescaled at every step, and long stretches are cut into pieces that are joined in logarithms. So no length makes
the probability underflow, and time and memory are linear in it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.component import ALL_ROWS, Component, Derivatives
from memarkov.likelihood.kernels import Kernel
from memarkov.likelihood.products import inverse
from memarkov.likelihood.stretches import Batch, Seams, Step, Stretches, batches
from memarkov.numerics import chains
from memarkov.numerics.arrays import divide, safe_log

# The derivatives of alpha, for all the pieces of one batch, have about this many entries.
_BATCH_ENTRIES = 1 << 20


class Forward(Component):
    """The probabilities of stretches.

    `theta` holds the probability of each first history, and then the kernel's parameters, history by history.
    `logs` and `gradient` also take a stack of them.

    Parameters
    ----------
    kernel : Kernel
    stretches : Stretches
    """

    def __init__(self, kernel: Kernel, stretches: Stretches) -> None:
        self.kernel = kernel
        self.stretches = stretches
        self.size = kernel.n_histories * (1 + kernel.width)
        self._batches = batches(stretches, max(_BATCH_ENTRIES // (self.size * kernel.n_histories), 1))

    def __len__(self) -> int:
        return len(self.stretches)

    @property
    def work(self) -> int:
        """Roughly the operations in one call of `logs`."""
        return len(self.stretches.contexts) * self.size

    def _passes(self, theta: Array) -> list["_Pass"]:
        return [_Pass(self.kernel, batch, theta.reshape(-1, self.size)) for batch in self._batches]

    def logs(self, theta: Array) -> Array:
        logs = np.empty((len(self), theta.size // self.size))
        for one in self._passes(theta):
            logs[one.batch.members] = one.logs
        return logs.T.reshape(*theta.shape[:-1], len(self))

    def gradient(self, theta: Array, weights: Array) -> Array:
        """The gradient of the weighted sum of `logs`, where `weights` has their shape."""
        gradient = np.zeros((theta.size // self.size, self.size))
        weights = weights.reshape(len(gradient), len(self))
        for one in self._passes(theta):
            gradient += np.einsum("ms,smp->mp", weights[:, one.batch.members], one.scores())
        return gradient.reshape(theta.shape)

    def derivatives(self, theta: Array) -> Derivatives:
        return _ForwardDerivatives(self.kernel, self._passes(theta), (len(self), self.size))


class _ForwardDerivatives(Derivatives):
    def __init__(self, kernel: Kernel, passes: list["_Pass"], shape: tuple[int, int]) -> None:
        self.size = shape[1]
        self._kernel = kernel
        self._passes = passes
        self._scores = np.empty(shape)
        for one in passes:
            self._scores[one.batch.members] = one.scores()[:, 0]

    def scores(self, rows: slice = ALL_ROWS) -> Array:
        return self._scores[rows]

    def curvature(self, weights: Array) -> Array:
        kernel = self._kernel
        cross = np.zeros((kernel.n_histories, self.size, kernel.width))
        own = np.zeros((kernel.n_histories, kernel.width, kernel.width))
        for one in self._passes:
            # Without a step, a probability is linear in the first histories'.
            if one.batch.steps:
                by_piece = weights[one.batch.members][one.batch.owner]
                one.add_cross(cross, by_piece)
                one.add_own(own, by_piece)
        half = np.zeros((self.size, self.size))
        half[:, kernel.n_histories :] = cross.transpose(1, 0, 2).reshape(self.size, -1)
        curvature = half + half.T
        rows = _row_parameters(kernel)
        curvature[rows[:, :, None], rows[:, None]] += own
        return curvature


def _row_parameters(kernel: Kernel) -> Array:
    """The positions in `theta` of each history's parameters, (histories, width)."""
    return kernel.n_histories + np.arange(kernel.n_histories * kernel.width).reshape(kernel.n_histories, -1)


class _Backward(NamedTuple):
    """The backward sweep through each piece.

    Attributes
    ----------
    beta : array (pieces, members, histories)
        At the start of each piece, where it has been divided by exp(`log_scale`).
    onward : list of arrays (pieces, members, histories, states)
        For each step, the beta that follows each move, or zero if the evidence rules it out.
    scales : list of arrays (pieces, members, 1)
        The factor by which each step rescaled beta.
    """

    beta: Array
    log_scale: Array
    onward: list[Array]
    scales: list[Array]


class _Pass:
    """One batch under a stack of parameters. The arrays are (pieces, members, ...) unless they say otherwise."""

    def __init__(self, kernel: Kernel, batch: Batch, theta: Array) -> None:
        self.kernel = kernel
        self.batch = batch
        n_histories = kernel.n_histories
        self._initial = theta[:, :n_histories]
        self._rows = theta[:, n_histories:].reshape(len(theta), n_histories, kernel.width)
        self._shape = (len(batch.owner), len(theta), n_histories)
        self._successor = np.arange(n_histories * kernel.n_states).reshape(n_histories, -1) % n_histories
        self._matrices = [kernel.matrices(self._rows, step.contexts) for step in batch.steps]

        # (stretches, members, histories)
        opening = batch.first[:, None] * np.where(batch.opens[:, None, None], self._initial, 1.0)
        if len(batch.rounds) > 1:
            self._seams: Seams | None = Seams(batch, self._transfers(), safe_log(opening))
            self.logs = self._seams.logs
        else:
            self._seams = None
            joint = opening * self._backward.beta
            total = joint.sum(axis=-1)
            self._first_history = divide(joint, total[..., None])
            self.logs = safe_log(total) + self._backward.log_scale

    def _advance(self, rows: Array, matrices: Array) -> Array:
        """Rows over histories, (pieces, members, rows, histories), one step on and before its evidence."""
        square = chains.lift(matrices)
        if square.shape[:2] != (1, 1):
            return rows @ square
        # One large product is several times faster than many small ones.
        return (rows.reshape(-1, rows.shape[-1]) @ square[0, 0]).reshape(rows.shape)

    def _arrival(self, step: Step) -> Array:
        """The histories in which a step may end, (pieces, 1, histories)."""
        return np.tile(step.evidence, self.kernel.n_histories // self.kernel.n_states)[:, None]

    def _transfers(self) -> Array:
        """The log-probability of each piece, (pieces, members, first history, last history)."""
        transfers = np.tile(np.eye(self.kernel.n_histories), (*self._shape[:2], 1, 1))
        log_scale = np.zeros((*self._shape, 1))
        for step, matrices in zip(self.batch.steps, self._matrices, strict=True):
            moved = self._advance(transfers[: step.size], matrices) * self._arrival(step)[:, :, None]
            total = moved @ np.ones((self.kernel.n_histories, 1))
            transfers[: step.size] = moved * inverse(total)
            log_scale[: step.size] += safe_log(total)
        return safe_log(transfers) + log_scale

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """As `Seams.ends`."""
        if self._seams is None:
            return self._first_history, np.ones(self._shape)
        return self._seams.ends()

    @cached_property
    def _backward(self) -> _Backward:
        beta = np.ones(self._shape) if self._seams is None else self._ends[1].copy()
        log_scale = np.zeros(self._shape[:2])
        onward = []
        scales = []
        for step, matrices in zip(reversed(self.batch.steps), reversed(self._matrices), strict=True):
            following = beta[: step.size, :, self._successor] * step.evidence[:, None, None]
            before = np.einsum("...s,...s->...", following, matrices)
            total = np.einsum("...h->...", before)
            scale = inverse(total)[..., None]
            beta[: step.size] = before * scale
            log_scale[: step.size] += safe_log(total)
            onward.append(following)
            scales.append(scale)
        return _Backward(beta, log_scale, onward[::-1], scales[::-1])

    @cached_property
    def _first_alpha(self) -> Array:
        return divide(self._ends[0], self._backward.beta)

    @cached_property
    def _alphas(self) -> list[Array]:
        """Alpha before each step, times that step's scale."""
        alphas = []
        alpha = self._first_alpha
        for step, matrices, scale in zip(self.batch.steps, self._matrices, self._backward.scales, strict=True):
            alphas.append(alpha[: step.size] * scale)
            joint = alphas[-1][..., None] * matrices
            # The oldest state of a history is forgotten, and it is the leading digit of its number.
            by_oldest = joint.reshape(step.size, -1, self.kernel.n_states, self.kernel.n_histories)
            alpha = by_oldest.sum(axis=2) * self._arrival(step)
        return alphas

    def _opening_slopes(self) -> Array:
        """The slope of alpha in the probability of the same history, for the first piece of each stretch."""
        first = self._first_alpha[self.batch.rounds[0]]
        return divide(first, self._initial) * self.batch.opens[:, None, None]

    def scores(self) -> Array:
        """(stretches, members, parameters)."""
        by_piece = np.zeros((*self._shape, self.kernel.width))
        for step, alpha, following in zip(self.batch.steps, self._alphas, self._backward.onward, strict=True):
            flows = alpha[..., None] * following
            by_piece[: step.size] += self.kernel.pull_back(self._rows, step.contexts, flows)
        first, *later = self.batch.rounds
        by_stretch = by_piece[first]
        for pieces in later:
            by_stretch[self.batch.owner[pieces]] += by_piece[pieces]
        opening = self._opening_slopes() * self._backward.beta[first]
        return np.concatenate([opening, by_stretch.reshape(*opening.shape[:2], -1)], axis=-1)

    # The second derivatives are for a stack of one, with a weight for each piece. All batches add to the same sums.

    def add_own(self, own: Array, weights: Array) -> None:
        """Add the sum of alpha d2M beta to `own`, (histories, width, width)."""
        for step, alpha, following in zip(self.batch.steps, self._alphas, self._backward.onward, strict=True):
            flows = (alpha * weights[: step.size, None, None])[..., None] * following
            own += self.kernel.curvature(self._rows, step.contexts, flows)

    def add_cross(self, cross: Array, weights: Array) -> None:
        """Add the sum C to `cross`, (histories, parameters, width)."""
        n_histories, size, _ = cross.shape
        history = np.arange(n_histories)
        tangent = np.zeros((len(weights), 1, size, n_histories))
        tangent[self.batch.rounds[0][:, None], 0, history, history] = self._opening_slopes()[:, 0]
        if self._seams is not None:
            # A first walk finds what each piece adds to the derivative of alpha, which the later pieces inherit.
            added = tangent.copy()
            for position in range(len(self.batch.steps)):
                self._move_tangent(added, position)
            inherited = self._seams.carry(0.0, added * self._ends[1][:, :, None])
            tangent += divide(inherited, self._backward.beta[:, :, None])

        for position, step in enumerate(self.batch.steps):
            if position:
                self._move_tangent(tangent, position - 1)
            ahead = self.kernel.pull_back(self._rows, step.contexts, self._backward.onward[position])[:, 0]
            ahead = ahead * weights[: step.size, None, None] * self._backward.scales[position]
            cross += np.ascontiguousarray(tangent[: step.size, 0].T) @ ahead.transpose(1, 0, 2)

    def _move_tangent(self, tangent: Array, position: int) -> None:
        """Take the derivative of alpha, (pieces, 1, parameters, histories), through one step, in place."""
        step = self.batch.steps[position]
        current = tangent[: step.size]
        kept = self._arrival(step) * self._backward.scales[position]
        np.multiply(self._advance(current, self._matrices[position]), kept[:, :, None], out=current)
        # A row's parameters also act in this step itself, on the histories that follow that row.
        arriving = self._alphas[position][..., None] * step.evidence[:, None, None]
        inflow = arriving[..., None] * self.kernel.jacobian(self._rows, step.contexts)
        current[:, :, _row_parameters(self.kernel)[:, None], self._successor[:, :, None]] += inflow
