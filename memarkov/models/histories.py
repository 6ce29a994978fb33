"""Sequences as events of a chain that remembers several states.

Where the history is known, a step is a plain count. From a gap until it is known again, the steps form one
*stretch*, whose probability comes from the forward algorithm.
"""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences, distinct
from memarkov.likelihood.completions import WorkLimitError
from memarkov.models.hidden import SAFE_STEPS, TINY, HiddenSums
from memarkov.models.long_stretches import LongStretches, allowed_openings, allowed_states
from memarkov.numerics import chains
from memarkov.numerics.arrays import blocks, bounds_of, ranges

# The limit on (steps in distinct stretches) x (histories) x (entries of the table).
MAX_STRETCH_WORK = 500_000_000
# Longer stretches go straight to logarithms, which are then the faster way.
_MAX_PLAIN_STEPS = 200


def _plain_steps(lengths: Array, order: int) -> Array:
    """How many steps of each stretch are taken in plain arithmetic."""
    steps = np.maximum(lengths - order, 0)
    return np.where(steps > _MAX_PLAIN_STEPS, 0, steps)


class Stretches(HiddenSums):
    """Distinct stretches, by falling `_plain_steps`. The table holds the opening distribution and then the matrix."""

    def __init__(self, symbols: Sequences, opens: Array, order: int) -> None:
        n = self.n_states = symbols.n_states
        self.n_histories = n**order
        self.size = self.n_histories * (n + 1)
        self.steps = np.maximum(symbols.lengths - order, 0)
        if float((self.steps + 1).sum()) * self.n_histories * self.size > MAX_STRETCH_WORK:
            raise WorkLimitError(MAX_STRETCH_WORK)
        self.symbols = symbols
        self.opens = opens
        self.order = order
        self.start_mask = allowed_openings(symbols, order)
        plain = _plain_steps(symbols.lengths, order)
        still_going = np.searchsorted(-plain, -np.arange(plain.max(initial=0)))
        self.masks = [
            allowed_states(symbols.codes[symbols.starts[:count] + order + step], n)
            for step, count in enumerate(still_going)
        ]
        self.successor = (np.arange(self.n_histories)[:, None] * n + np.arange(n)) % self.n_histories

    def underflows(self, table: Array, values: Array) -> Array:
        tiny = (values < TINY) & (self.steps >= SAFE_STEPS)
        return np.flatnonzero(tiny | (self.steps > _MAX_PLAIN_STEPS))

    def in_logs(self, rows: Array, table: Array) -> LongStretches:
        return LongStretches(self.symbols.take(rows), self.opens[rows], self.order, table)

    def __len__(self) -> int:
        return len(self.opens)

    def _matrix(self, table: Array) -> Array:
        return table[self.n_histories :].reshape(-1, self.n_states)

    def _arrival(self, mask: Array) -> Array:
        return np.tile(mask, self.n_histories // self.n_states)

    def _forward(self, table: Array) -> list[Array]:
        alphas = [self.start_mask * np.where(self.opens[:, None], table[: self.n_histories], 1.0)]
        for mask in self.masks:
            alphas.append(chains.advance(alphas[-1][: len(mask)], self._matrix(table)) * self._arrival(mask))
        return alphas

    def values(self, table: Array) -> Array:
        values = np.empty(len(self))
        for alpha in self._forward(table):
            values[: len(alpha)] = alpha.sum(axis=1)
        return values

    def _backward(self, table: Array) -> tuple[Array, list[Array]]:
        """The probability of the rest from each opening history, and from each move at each step."""
        beta, onward = np.ones((len(self), self.n_histories)), []
        for mask in reversed(self.masks):
            onward.append(beta[: len(mask), self.successor] * mask[:, None, :])
            beta[: len(mask)] = (onward[-1] * self._matrix(table)).sum(axis=2)
        return beta, onward[::-1]

    def jacobian(self, table: Array) -> Array:
        beta, onward = self._backward(table)
        moves = np.zeros((len(self), self.n_histories, self.n_states))
        for alpha, rest in zip(self._forward(table), onward, strict=False):
            moves[: len(rest)] += alpha[: len(rest), :, None] * rest
        return np.hstack(
            [beta * self.start_mask * self.opens[:, None], moves.reshape(len(self), self.size - self.n_histories)]
        )

    def curvature(self, table: Array, weights: Array) -> Array:
        """The weighted sum of Hessians, by carrying the derivative of the forward probabilities along."""
        n_h, n = self.n_histories, self.n_states
        alphas, onward, square = (self._forward(table), self._backward(table)[1], chains.lift(self._matrix(table)))
        half, history = np.zeros((n_h, self.size, n)), np.arange(n_h)
        for block in blocks(len(self), n_h * self.size, budget=1 << 20):
            tangent = np.zeros((block.stop - block.start, self.size, n_h))
            tangent[:, history, history] = self.start_mask[block] * self.opens[block, None]
            for alpha, rest, mask in zip(alphas, onward, self.masks, strict=False):
                rows = slice(block.start, min(block.stop, len(mask)))
                if rows.stop <= rows.start:
                    break
                tangent = tangent[: rows.stop - rows.start]
                half += np.ascontiguousarray(tangent.T) @ (rest[rows] * weights[rows, None, None]).transpose(1, 0, 2)
                tangent = (tangent.reshape(-1, n_h) @ square).reshape(tangent.shape)
                tangent[:, np.arange(n_h, self.size), self.successor.ravel()] += np.repeat(alpha[rows], n, axis=1)
                tangent *= self._arrival(mask[rows])[:, None]
        upper = np.hstack([np.zeros((self.size, n_h)), half.transpose(1, 0, 2).reshape(self.size, -1)])
        return upper + upper.T


def history_events(sequences: Sequences, order: int) -> tuple[Array, Stretches]:
    """An event id for each position: an opening, a move, a stretch that ends there, or else one past them all."""
    n, starts = sequences.n_states, sequences.starts
    settled, histories = sequences.windows(order)
    moved, moves = sequences.windows(order + 1)
    is_cut = np.zeros(len(sequences.codes), dtype=bool)
    is_cut[settled] = is_cut[sequences.bounds[1:] - 1] = True
    ids = np.full(len(sequences.codes), -1, dtype=np.int32)
    opening = settled - starts[sequences.owners()[settled]] == order - 1
    ids[settled[opening]], ids[moved] = histories[opening], n**order + moves
    cuts = np.flatnonzero(is_cut)
    which = np.flatnonzero(ids[cuts] < 0)
    ends, previous = cuts[which], np.where(which > 0, cuts[which - 1], -1)
    first = starts[sequences.owner(ends)]
    opens = previous < first
    begins = np.where(opens, first, previous - order + 1)
    lengths = ends - begins + 1
    symbols = replace(sequences, codes=sequences.codes[ranges(begins, lengths)], bounds=bounds_of(lengths))
    example, index = distinct(symbols.keys + opens.astype(np.uint64))
    by_length = np.argsort(-_plain_steps(lengths[example], order), kind="stable")
    stretches = Stretches(symbols.take(example[by_length]), opens[example[by_length]], order)
    ids[ends] = stretches.size + np.argsort(by_length)[index]
    ids[ids < 0] = stretches.size + len(stretches)
    return ids, stretches
