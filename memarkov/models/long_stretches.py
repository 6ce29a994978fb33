"""Sums over unseen states that are too small for floating point, and so are kept as logarithms.

A stretch is cut into pieces that are too short to underflow. The steps within the pieces are taken for all pieces at
once, so only one step in `_PIECE` is taken in turn. Time and memory are linear in the length.
"""

from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.numerics import chains
from memarkov.numerics.arrays import bounds_of, divide, ranges, safe_log, softmax

# The least probability that a fit gives a possible move is 1e-13, whose 16th power is still in range.
_PIECE = 16


def allowed_states(codes: Array, n_states: int) -> Array:
    """For each code, a mask of the states that it may stand for."""
    return (codes[..., None] == GAP) | (codes[..., None] == np.arange(n_states))


def allowed_openings(symbols: Sequences, order: int) -> Array:
    """For each stretch, a mask of the histories that fit its first `order` symbols."""
    mask = np.ones((len(symbols), 1), dtype=bool)
    for position in range(order):
        inside = position < symbols.lengths
        codes = np.where(inside, symbols.codes[symbols.starts + position * inside], GAP)
        joint = mask[:, :, None] & allowed_states(codes, symbols.n_states)[:, None]
        mask = joint.reshape(len(symbols), symbols.n_states ** (position + 1))
    return mask


class LongStretches:
    """Stretches under one table, which holds the opening distribution and then the matrix of histories by states.

    `opens` marks the stretches that begin a sequence. The others start from a known history.
    """

    def __init__(self, symbols: Sequences, opens: Array, order: int, table: Array) -> None:
        self.n_histories = symbols.n_states**order
        self.table = table
        self.matrix = table[self.n_histories :].reshape(self.n_histories, -1)
        self.opens = opens
        self._cut(symbols, order)
        self.transfers = self._transfers()
        self.rest_after, rest, scale = self._backward()
        opening = allowed_openings(symbols, order) * np.where(opens[:, None], table[: self.n_histories], 1.0)
        self.first_history, total = softmax(safe_log(opening) + rest, axis=1)
        self.logs = total + scale

    def _cut(self, symbols: Sequences, order: int) -> None:
        """The last piece of a stretch is filled up with gaps, which leave its probability as it is."""
        steps = symbols.lengths - order
        n_pieces = -(-steps // _PIECE)
        rank = ranges(0, n_pieces)
        self.first_piece = bounds_of(n_pieces)[:-1]
        self.owner = np.repeat(np.arange(len(steps)), n_pieces)
        step = rank * _PIECE + np.arange(_PIECE)[:, None]
        self.is_real = step < steps[self.owner]
        positions = np.where(self.is_real, symbols.starts[self.owner] + order + step, 0)
        self.masks = allowed_states(np.where(self.is_real, symbols.codes[positions], GAP), symbols.n_states)
        # Round k holds piece k of every stretch that has one.
        rounds = np.split(np.argsort(rank, kind="stable"), bounds_of(np.bincount(rank))[1:-1])
        self.rounds = [(pieces, self.owner[pieces]) for pieces in rounds]

    def _transfers(self) -> Array:
        """The log-probability of each piece, by the histories at its start and at its end."""
        n_histories, n_states = self.matrix.shape
        square = chains.lift(self.matrix)
        transfers = np.tile(np.eye(n_histories), (len(self.owner), 1, 1))
        for mask in self.masks:
            transfers = (transfers.reshape(-1, n_histories) @ square).reshape(transfers.shape)
            transfers *= np.tile(mask, n_histories // n_states)[:, None]
        return safe_log(transfers)

    def _backward(self) -> tuple[Array, Array, Array]:
        """The log-probability of all that follows each piece, and of each whole stretch, from each history.

        Each is less a constant that keeps it near zero, where it has the most digits. The stretches' constants
        come last.
        """
        rest = np.zeros((len(self.opens), self.n_histories))
        rest_after = np.empty((len(self.owner), self.n_histories))
        shifts = np.empty(len(self.owner))
        for pieces, owners in reversed(self.rounds):
            after = rest_after[pieces] = rest[owners]
            before = np.logaddexp.reduce(self.transfers[pieces] + after[:, None], axis=2)
            # An impossible stretch has no largest term, and any finite shift will do.
            shift = shifts[pieces] = before.max(axis=1, initial=-1e100)
            rest[owners] = before - shift[:, None]
        return rest_after, rest, np.add.reduceat(shifts, self.first_piece)

    # Given the symbols, the histories are again a chain, whose matrix changes with each step. The derivatives are
    # moments of that chain's counts of moves, and so never leave the range of floating point.

    @cached_property
    def _kernels(self) -> Array:
        """The chance of each next state given the symbols: (steps of a piece, pieces, histories, states)."""
        n_histories, n_states = self.matrix.shape
        successor = np.arange(self.matrix.size).reshape(n_histories, n_states) % n_histories
        kernels = np.empty((_PIECE, len(self.owner), n_histories, n_states))
        log_matrix = safe_log(self.matrix)
        rest = self.rest_after
        for step in reversed(range(_PIECE)):
            joint = np.where(self.masks[step][:, None], log_matrix + rest[:, successor], -np.inf)
            kernels[step], rest = softmax(joint, axis=2)
        return kernels

    def _carry(self, first: Array, added: Array) -> Array:
        """Rows over histories at the start of each piece, from each stretch's first and what each piece adds."""
        across = softmax(self.transfers + self.rest_after[:, None], axis=2)[0]
        current = first.copy()
        entering = np.empty_like(added)
        for pieces, owners in self.rounds:
            rows = entering[pieces] = current[owners]
            current[owners] = rows @ across[pieces] + added[pieces]
        return entering

    @cached_property
    def _moves(self) -> Array:
        """The chance of each move at each step given the symbols, in the shape of `_kernels`."""
        nothing = np.zeros((len(self.owner), 1, self.n_histories))
        shares = self._carry(self.first_history[:, None], nothing)[:, 0]
        moves = np.empty_like(self._kernels)
        for step, kernel in enumerate(self._kernels):
            moves[step] = shares[:, :, None] * kernel
            shares = moves[step].reshape(len(shares), -1, self.n_histories).sum(axis=1)
        return moves * self.is_real[:, :, None, None]

    def scores(self) -> Array:
        """The gradient of `logs`, stretches by entries of the table. It is left at zero for an entry of zero."""
        moves = np.add.reduceat(self._moves.sum(axis=0), self.first_piece).reshape(len(self.opens), -1)
        counts = np.hstack([self.first_history * self.opens[:, None], moves])
        return divide(counts, self.table)

    def _walk(self, earlier: Array, weights: Array) -> tuple[Array, Array]:
        """Take the counts so far (pieces, entries, histories) through each piece.

        Returns them at its end, and the weighted count of pairs of an entry and a later move.
        """
        n_histories, size = self.n_histories, len(self.table)
        move = np.arange(self.matrix.size)
        pairs = np.zeros((n_histories, size, self.matrix.shape[1]))
        for kernel, moves, is_real in zip(self._kernels, self._moves, self.is_real, strict=True):
            weighted = kernel * (weights * is_real)[:, None, None]
            pairs += np.ascontiguousarray(earlier.T) @ weighted.transpose(1, 0, 2)
            earlier = earlier @ chains.lift(kernel)
            earlier[:, n_histories + move, move % n_histories] += moves.reshape(len(moves), -1)
        return earlier, pairs.transpose(1, 0, 2).reshape(size, -1)

    def curvature(self, weights: Array) -> Array:
        """The weighted sum of the Hessians of the stretches' probabilities, each over that probability."""
        n_histories, size = self.n_histories, len(self.table)
        history = np.arange(n_histories)
        first = np.zeros((len(self.opens), size, n_histories))
        first[:, history, history] = self.first_history * self.opens[:, None]
        added = self._walk(np.zeros((len(self.owner), size, n_histories)), weights[self.owner])[0]
        pairs = np.zeros((size, size))
        pairs[:, n_histories:] = self._walk(self._carry(first, added), weights[self.owner])[1]
        return divide(pairs + pairs.T, np.outer(self.table, self.table))
