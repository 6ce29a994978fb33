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

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.component import ALL_ROWS, Component, Derivatives
from memarkov.likelihood.kernels import Kernel
from memarkov.likelihood.products import inverse
from memarkov.likelihood.stretches import PIECE, Batch, Seams, Step, Stretches, batches, filtered_at_seams
from memarkov.numerics.arrays import dense, divide, safe_log, sum_by

# The derivatives of alpha, for all the pieces of one batch, have at most about this many entries.
_BATCH_ENTRIES = 1 << 20
# A batch of more pieces than this would leave the processor's cache.
_BATCH_PIECES = 2_048


class Forward(Component):
    """The probabilities of stretches.

    `theta` holds the probability of each first history, for each of the stretches' openings in turn, and then the
    kernel's parameters, history by history. `logs` and `gradient` also take a stack of them, and keep its precision.

    Parameters
    ----------
    kernel : Kernel
    stretches : Stretches
    piece : int
        The most steps that are taken in plain arithmetic. More than `PIECE` is quicker, but may underflow.
    """

    def __init__(self, kernel: Kernel, stretches: Stretches, piece: int = PIECE) -> None:
        self.kernel = kernel
        self.stretches = stretches
        self.size = kernel.n_histories * (stretches.n_openings + kernel.width)
        n_pieces = max(_BATCH_ENTRIES // (self.size * kernel.n_histories), 1)
        self._batches = batches(stretches, min(n_pieces, _BATCH_PIECES), piece)

    def __len__(self) -> int:
        return len(self.stretches)

    @property
    def work(self) -> int:
        """Roughly the operations in one call of `logs`."""
        return len(self.stretches.contexts) * self.size

    def _passes(self, theta: Array) -> Iterator["_Pass"]:
        return (_Pass(self.kernel, batch, theta.reshape(-1, self.size)) for batch in self._batches)

    def logs(self, theta: Array) -> Array:
        logs = np.empty((theta.size // self.size, len(self)))
        for one in self._passes(theta):
            logs[:, one.batch.members] = one.logs
        return logs.reshape(*theta.shape[:-1], len(self))

    def gradient(self, theta: Array, weights: Array) -> Array:
        """The gradient of the weighted sum of `logs`, where `weights` has their shape."""
        return self.logs_and_gradient(theta, weights)[1]

    def logs_and_gradient(self, theta: Array, weights: Array) -> tuple[Array, Array]:
        """Both, from one pass. The members of a stack may share their `weights`."""
        logs = np.empty((theta.size // self.size, len(self)))
        gradient = np.zeros((len(logs), self.size))
        weights = weights.reshape(math.prod(weights.shape[:-1]), len(self))
        for one in self._passes(theta):
            logs[:, one.batch.members] = one.logs
            gradient += one.gradient(weights[:, one.batch.members].astype(theta.dtype))
        return logs.reshape(*theta.shape[:-1], len(self)), gradient.reshape(theta.shape)

    def derivatives(self, theta: Array) -> Derivatives:
        return _ForwardDerivatives(self, lambda: self._passes(theta))

    def posterior(self, theta: Array) -> Array:
        """The history before each step given all of its stretch, (steps, histories). An impossible one gets zeros."""
        return self._by_step(theta, _Pass.posterior)

    def filtered(self, theta: Array) -> Array:
        """The same, given only the steps before."""
        return self._by_step(theta, _Pass.filtered)

    def _by_step(self, theta: Array, find: Callable[["_Pass"], Iterator[Array]]) -> Array:
        table = np.empty((len(self.stretches.contexts), self.kernel.n_histories))
        for one in self._passes(theta):
            for step, shares in zip(one.batch.steps, find(one), strict=True):
                table[step.positions] = shares[0].T
        return table


class _ForwardDerivatives(Derivatives):
    """The passes are made again for the curvature, which costs less than it would to hold them all in memory."""

    def __init__(self, forward: Forward, passes: Callable[[], Iterator["_Pass"]]) -> None:
        self.size = forward.size
        self._kernel = forward.kernel
        self._passes = passes
        self._scores = np.empty((len(forward), forward.size))
        self._only: _Pass | None = None
        for one in passes():
            self._scores[one.batch.members] = one.scores().T
            if len(one.batch.members) == len(forward):
                self._only = one

    def scores(self, rows: slice = ALL_ROWS) -> Array:
        return self._scores[rows]

    def curvature(self, weights: Array) -> Array:
        n_histories = self._kernel.n_histories
        width = self._kernel.width
        cross = np.zeros((n_histories, self.size, width))
        own = np.zeros((n_histories, width, width))
        for one in self._passes() if self._only is None else [self._only]:
            # Without a step, a probability is linear in the first histories'.
            if one.batch.steps:
                by_piece = weights[one.batch.members][one.batch.owner]
                one.add_cross(cross, by_piece)
                one.add_own(own, by_piece)
        first_row = self.size - n_histories * width
        half = np.zeros((self.size, self.size))
        half[:, first_row:] = cross.transpose(1, 0, 2).reshape(self.size, -1)
        curvature = half + half.T
        rows = np.arange(first_row, self.size).reshape(n_histories, width)
        curvature[rows[:, :, None], rows[:, None]] += own
        return curvature


class _Backward(NamedTuple):
    """The backward sweep through each piece.

    Attributes
    ----------
    beta : array (members, histories, pieces)
        At the start of each piece, where it has been divided by exp(`log_scale`).
    onward : list of arrays (members, histories, pieces)
        For each step, the beta that follows it, or zero if the evidence rules that history out.
    scales : list of arrays (members, 1, pieces)
        The factor by which each step rescaled beta.
    """

    beta: Array
    log_scale: Array
    onward: list[Array]
    scales: list[Array]


def _pieces_first(values: Array) -> Array:
    """The order of axes that `Seams` works in."""
    return np.moveaxis(values, -1, 0)


def _pieces_last(values: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(values, 0, -1))


class _Pass:
    """One batch under a stack of parameters. The arrays are (members, histories, pieces) unless they say otherwise."""

    def __init__(self, kernel: Kernel, batch: Batch, theta: Array) -> None:
        self.kernel = kernel
        self.batch = batch
        n_histories = kernel.n_histories
        self._first_row = theta.shape[1] - n_histories * kernel.width
        self._shape = (len(theta), n_histories, len(batch.owner))
        self._dtype = np.result_type(theta.dtype, np.float32)
        rows = theta[:, self._first_row :].reshape(len(theta), n_histories, kernel.width)
        self._moves = [kernel.at(rows, step.contexts) for step in batch.steps]

        # (members, histories, stretches)
        openings = theta[:, : self._first_row].reshape(len(theta), -1, n_histories).swapaxes(1, 2)
        self._initial = openings.take(batch.opening, axis=2)
        self._opening = batch.first * np.where(batch.opens, self._initial, 1)
        if len(batch.rounds) > 1:
            self._seams: Seams | None = Seams(batch, self._transfers, _pieces_first(safe_log(self._opening)))
            self.logs = self._seams.logs.T
        else:
            self._seams = None
            self._total = (self._opening * self._backward.beta).sum(axis=1)
            self.logs = safe_log(self._total) + self._backward.log_scale

    def _arriving(self, rows: Array, step: Step) -> Array:
        """Weights (members, histories, ..., pieces) after a step, without the histories that its evidence rules out."""
        if step.evidence is None:
            return rows
        n_states = self.kernel.n_states
        by_state = rows.reshape(len(rows), self.kernel.n_histories // n_states, n_states, -1, step.size)
        return (by_state * step.evidence[:, None]).reshape(rows.shape)

    @cached_property
    def _transfers(self) -> Array:
        """The log-probability of each piece, (pieces, members, first history, last history)."""
        n_members, n_histories, n_pieces = self._shape
        # The last history comes first here, since it is the one that moves.
        transfers = np.tile(np.eye(n_histories)[:, :, None], (n_members, 1, 1, n_pieces))
        log_scale = np.zeros((n_members, 1, n_histories, n_pieces))
        for step, moves in zip(self.batch.steps, self._moves, strict=True):
            moved = self._arriving(moves.forward(transfers[..., : step.size]), step)
            total = moved.sum(axis=1, keepdims=True)
            np.multiply(moved, inverse(total), out=transfers[..., : step.size])
            log_scale[..., : step.size] += safe_log(total)
        return (safe_log(transfers) + log_scale).transpose(3, 0, 2, 1)

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """As `Seams.ends`."""
        assert self._seams is not None
        entering, rest = self._seams.ends()
        return _pieces_last(entering), _pieces_last(rest)

    @cached_property
    def _backward(self) -> _Backward:
        n_members, _, n_pieces = self._shape
        last = np.ones(self._shape, self._dtype) if self._seams is None else self._ends[1]
        beta = last[..., :0]
        totals = []
        onward = []
        scales = []
        for step, moves in zip(reversed(self.batch.steps), reversed(self._moves), strict=True):
            if beta.shape[2] < step.size:
                beta = np.concatenate([beta, last[..., beta.shape[2] : step.size]], axis=2)
            onward.append(self._arriving(beta, step))
            beta = moves.backward(onward[-1])
            totals.append(beta.sum(axis=1))
            scales.append(inverse(totals[-1])[:, None])
            beta *= scales[-1]
        log_scale = np.zeros((n_members, n_pieces))
        with np.errstate(divide="ignore"):
            for total in totals:
                log_scale[:, : total.shape[1]] += np.log(np.maximum(total, 0))
        beta = np.concatenate([beta, last[..., beta.shape[2] :]], axis=2)
        return _Backward(beta, log_scale, onward[::-1], scales[::-1])

    @cached_property
    def _first_alpha(self) -> Array:
        beta = self._backward.beta
        if self._seams is None:
            return self._opening * (beta > 0) * inverse(self._total)[:, None]
        return divide(self._ends[0], beta)

    def _alphas_from(self, alpha: Array) -> Iterator[Array]:
        """Alpha before each step, times that step's scale."""
        for step, moves, scale in zip(self.batch.steps, self._moves, self._backward.scales, strict=True):
            alpha = alpha[..., : step.size] * scale
            yield alpha
            alpha = self._arriving(moves.forward(alpha), step)

    @cached_property
    def _alphas(self) -> list[Array]:
        return list(self._alphas_from(self._first_alpha))

    def _opening_slopes(self) -> Array:
        """The slope of alpha in the probability of the same history, for the first piece of each stretch."""
        return divide(self._first_alpha[..., self.batch.rounds[0]], self._initial) * self.batch.opens

    def _opening_scores(self) -> Array:
        """(members, openings * histories, stretches)."""
        own = self._opening_slopes() * self._backward.beta[..., self.batch.rounds[0]]
        is_used = np.arange(self._first_row // self.kernel.n_histories)[:, None] == self.batch.opening
        return (own[:, None] * is_used[:, None]).reshape(len(own), self._first_row, -1)

    def gradient(self, weights: Array) -> Array:
        """The sum of the scores under `weights` (members, stretches), as an array (members, parameters)."""
        n_members, n_histories, _ = self._shape
        alphas = self._alphas_from(self._first_alpha * weights[:, None, self.batch.owner])
        of_rows = np.zeros((n_members, n_histories, self.kernel.width))
        for moves, alpha, beta in zip(self._moves, alphas, self._backward.onward, strict=True):
            of_rows += moves.gradient(alpha, beta)
        of_openings = (self._opening_scores() @ weights[..., None])[..., 0]
        return np.hstack([of_openings, of_rows.reshape(n_members, -1)])

    # The rest is for a stack of one.

    def posterior(self) -> Iterator[Array]:
        """The distribution of the history before each step."""
        for moves, alpha, beta in zip(self._moves, self._alphas, self._backward.onward, strict=True):
            yield alpha * moves.backward(beta)

    def filtered(self) -> Iterator[Array]:
        """The same, given only the steps before."""
        shares = self._opening
        if self._seams is not None:
            shares = _pieces_last(filtered_at_seams(self.batch, self._transfers, _pieces_first(safe_log(shares))))
        for step, moves in zip(self.batch.steps, self._moves, strict=True):
            shares = shares[..., : step.size]
            shares = shares * inverse(shares.sum(axis=1, keepdims=True))
            yield shares
            shares = self._arriving(moves.forward(shares), step)

    def scores(self) -> Array:
        """(parameters, stretches)."""
        _, n_histories, n_pieces = self._shape
        by_piece = np.zeros((n_histories, self.kernel.width, n_pieces))
        for moves, alpha, beta in zip(self._moves, self._alphas, self._backward.onward, strict=True):
            by_piece[..., : alpha.shape[2]] += alpha[0, :, None] * moves.slopes(beta)[0]
        by_stretch = by_piece.reshape(-1, n_pieces)
        if self._seams is not None:
            by_stretch = dense(sum_by(by_stretch.T, self.batch.owner, len(self.batch.members), np.ones(n_pieces))).T
        return np.vstack([self._opening_scores()[0], by_stretch])

    # The second derivatives take a weight for each piece. All batches add to the same sums.

    def add_own(self, own: Array, weights: Array) -> None:
        """Add the sum of alpha d2M beta to `own`, (histories, width, width)."""
        for moves, alpha, beta in zip(self._moves, self._alphas, self._backward.onward, strict=True):
            own += moves.curvature(alpha * weights[: alpha.shape[2]], beta)

    def add_cross(self, cross: Array, weights: Array) -> None:
        """Add the sum C to `cross`, (histories, parameters, width)."""
        n_histories, size, _ = cross.shape
        history = np.arange(n_histories)[:, None]
        tangent = np.zeros((1, n_histories, size, len(weights)))
        own_opening = self.batch.opening * n_histories + history
        tangent[0, history, own_opening, self.batch.rounds[0]] = self._opening_slopes()[0]
        if self._seams is not None:
            tangent += self._inherited(tangent)
        for position, step in enumerate(self.batch.steps):
            if position:
                tangent = self._moved_tangent(tangent, position - 1)
            beta = self._backward.onward[position] * (weights[: step.size] * self._backward.scales[position])
            cross += tangent[0, :, :, : step.size] @ self._moves[position].slopes(beta)[0].swapaxes(1, 2)

    def _inherited(self, tangent: Array) -> Array:
        """The derivative of alpha that each piece takes over from those before it."""
        assert self._seams is not None
        # A first walk finds what each piece adds.
        added = tangent.copy()
        for position, step in enumerate(self.batch.steps):
            added[..., : step.size] = self._moved_tangent(added, position)
        inherited = self._seams.carry(0.0, (added * self._ends[1][:, :, None]).transpose(3, 0, 2, 1))
        return divide(inherited.transpose(1, 3, 2, 0), self._backward.beta[:, :, None])

    def _moved_tangent(self, tangent: Array, position: int) -> Array:
        """The derivative of alpha, (1, histories, parameters, pieces), after one more step."""
        step = self.batch.steps[position]
        moves = self._moves[position]
        moved = moves.forward(tangent[..., : step.size])
        moved *= self._backward.scales[position]
        # A row's parameters also act in this step itself, on the histories that follow that row.
        n_states = self.kernel.n_states
        n_rests = self.kernel.n_histories // n_states
        of_rows = moved[0, :, self._first_row :].reshape(n_rests, n_states, n_states, n_rests, -1, step.size)
        moves.add_inflow(np.einsum("rsorwt->orswt", of_rows), self._alphas[position])
        return self._arriving(moved, step)
