"""Exponentials of many generators at once, with exact first and second derivatives in the logs of their rates.

With s the largest total rate out of a state, A = Q + s I has no negative entry, and exp(Q) = exp(-s) exp(A). The series
of exp(A) subtracts nothing, so a tiny probability keeps its relative accuracy, and eigenvalues play no part. Where s is
large, the series is taken of Q / 2^k and squared k times.

The generators lie along the last axis, so that each operation runs over long contiguous rows. Their rates are already
multiplied by the length of time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.numerics.arrays import blocks

# The end of the series may leave out this share of the state that is most moves away, and far less of any other.
_TRUNCATION = 1e-10
# Up to this total rate, a longer series for one row costs less than squaring the whole matrix.
_LARGEST_UNSQUARED = 24.0
# For each number of terms from 1, the largest total rate at which that many are enough.
_REACH = special.gammaincinv(np.arange(1, 100), _TRUNCATION)
# The elements of one term's derivatives in a block of generators, which then stay in the processor's cache.
_BLOCK = 1 << 15
# With fewer generators in a block, numpy spends its time in starting loops.
_LEAST_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Graph:
    """The instantaneous moves among some states, in order of origin. `origin` and `destination` are (moves,)."""

    n_states: int
    origin: Array
    destination: Array

    @classmethod
    def of(cls, allowed: Array) -> "Graph":
        """The moves in a mask (origins, destinations), whose diagonal is ignored."""
        n = len(allowed)
        origin, destination = np.nonzero(allowed & ~np.eye(n, dtype=bool))
        return cls(n, origin, destination)

    def __len__(self) -> int:
        return len(self.origin)

    @cached_property
    def number(self) -> Array:
        """The position of each move (origins, destinations), or -1 where there is none."""
        number = np.full((self.n_states, self.n_states), -1)
        number[self.origin, self.destination] = np.arange(len(self))
        return number

    @cached_property
    def leaves(self) -> Array:
        """A matrix (states, moves) that sums the moves by origin."""
        return np.equal.outer(np.arange(self.n_states), self.origin).astype(float)

    @cached_property
    def change(self) -> Array:
        """A matrix (moves, states) with 1 at each move's destination, and -1 at its origin."""
        return np.eye(self.n_states)[self.destination] - self.leaves.T

    @cached_property
    def by_origin(self) -> list[tuple[int, slice]]:
        """Each state that can be left, with its moves."""
        bounds = np.searchsorted(self.origin, np.arange(self.n_states + 1)).tolist()
        return [(state, slice(bounds[state], bounds[state + 1])) for state in np.unique(self.origin).tolist()]

    def generators(self, rates: Array) -> Array:
        """The matrices (states, states, generators) that have these rates (moves, generators)."""
        states = np.arange(self.n_states)
        matrices = np.zeros((self.n_states, self.n_states, rates.shape[1]))
        matrices[self.origin, self.destination] = rates
        matrices[states, states] = -(self.leaves @ rates)
        return matrices


class Slopes(NamedTuple):
    """The derivatives of some generators' rows in the logs of their rates.

    Attributes
    ----------
    chosen : int array (block,)
        Which generators these are.
    first : array (moves, states, block)
    second : array (moves, moves, block)
        Those of the row's sum under the weights that were given.
    """

    chosen: Array
    first: Array
    second: Array


def exponentials(graph: Graph, rates: Array) -> Array:
    """exp(Q) as an array (states, states, generators), for finite rates (moves, generators)."""
    n = graph.n_states
    matrices = np.empty((n, n, rates.shape[1]))
    for chosen, _ in _in_order(graph, rates, n * n):
        matrices[..., chosen] = _Squares(graph, rates[:, chosen]).levels[-1]
    return matrices


def rows(graph: Graph, rates: Array, origins: Array) -> Array:
    """Row `origins` (generators,) of each exp(Q), as an array (states, generators)."""
    found = np.empty((graph.n_states, len(origins)))
    for chosen, is_squared in _in_order(graph, rates, graph.n_states**2):
        start = _unit_rows(graph, origins[chosen])
        if is_squared:
            found[:, chosen] = _times(start, _Squares(graph, rates[:, chosen]).levels[-1])[0]
        else:
            found[:, chosen] = _Series(graph, rates[:, chosen], start).value()[0]
    return found


def row_slopes(graph: Graph, rates: Array, origins: Array, weights: Array) -> Iterator[Slopes]:
    """The derivatives of `rows`, a block at a time. `weights` (states, generators) are for the second ones."""
    for chosen, is_squared in _in_order(graph, rates, len(graph) * graph.n_states):
        start = _unit_rows(graph, origins[chosen])
        own = np.ascontiguousarray(weights[None, :, chosen])
        if is_squared:
            first, half = _Squares(graph, rates[:, chosen]).slopes(start[0, :, None] * own)
            first = np.einsum("am,pabm->pbm", start[0], first)
        else:
            first, half = _Series(graph, rates[:, chosen], start).slopes(own)
            first = first[:, 0]
        second = half + half.swapaxes(0, 1)
        # A rate is its own second derivative in its log.
        moves = np.arange(len(graph))
        second[moves, moves] += np.einsum("pbm,bm->pm", first, own[0])
        yield Slopes(chosen, first, second)


def gradients(graph: Graph, rates: Array, origins: Array, weights: Array) -> Array:
    """The first derivatives (moves, generators) of the sum of each of `rows` under `weights` (states, generators)."""
    found = np.empty(rates.shape)
    for chosen, is_squared in _in_order(graph, rates, graph.n_states**2):
        start = _unit_rows(graph, origins[chosen])
        own = np.ascontiguousarray(weights[None, :, chosen])
        if is_squared:
            found[:, chosen] = _Squares(graph, rates[:, chosen]).gradient(start[0, :, None] * own)
        else:
            found[:, chosen] = _Series(graph, rates[:, chosen], start).gradient(own)
    return found


def _in_order(graph: Graph, rates: Array, width: int) -> Iterator[tuple[Array, bool]]:
    """Blocks of generators of like size, so that few get more terms than they need, and whether each is squared."""
    sizes = (graph.leaves @ rates).max(axis=0)
    # Small integers are sorted in linear time.
    grades = np.searchsorted(_REACH, sizes).astype(np.int16)
    is_squared = sizes > _LARGEST_UNSQUARED
    grades[is_squared] = len(_REACH) + np.log2(sizes[is_squared])
    order = np.argsort(grades, kind="stable")
    plain, squared = np.split(order, [len(order) - is_squared.sum()])
    for block in blocks(len(plain), budget=max(_BLOCK // width, _LEAST_BLOCK)):
        yield plain[block], False
    for block in blocks(len(squared), budget=max(_BLOCK // width // graph.n_states, _LEAST_BLOCK)):
        yield squared[block], True


def _unit_rows(graph: Graph, origins: Array) -> Array:
    return np.equal.outer(np.arange(graph.n_states), origins)[None].astype(float)


def _times(left: Array, right: Array) -> Array:
    """The products of (..., states, block) and (states, states, block)."""
    return np.einsum("...am,abm->...bm", left, right)


class _Series:
    """`start` (rows, states, block) times exp(Q), as the sum over k of start A^k exp(-s) / k! by Horner's rule."""

    def __init__(self, graph: Graph, rates: Array, start: Array) -> None:
        self._graph = graph
        self._rates = np.ascontiguousarray(rates)
        self._shifted = graph.generators(rates)
        states = np.arange(graph.n_states)
        size = -self._shifted[states, states].min(axis=0)
        self._shifted[states, states] += size
        self._start = start * np.exp(-size)
        # The series of a state that is several moves away begins that many terms later.
        longest_path = min(graph.n_states - 1, len(graph))
        n_terms = int(np.searchsorted(_REACH, size.max())) + 1 + longest_path
        # Past 170 terms the factorial overflows, and its inverse is rightly zero.
        self._coefficients = special.rgamma(np.arange(n_terms, 0, -1))

    def _partial_sums(self) -> list[Array]:
        sums = [self._start * self._coefficients[0]]
        for coefficient in self._coefficients[1:]:
            sums.append(_times(sums[-1], self._shifted))
            sums[-1] += self._start * coefficient
        return sums

    def value(self) -> Array:
        return self._partial_sums()[-1]

    def _gains(self, weights: Array) -> list[Array]:
        """What each move adds (rows, moves, block) to the sum under `weights`, if it follows each partial sum."""
        gains = []
        for _ in self._coefficients[1:]:
            gains.append(self._graph.change @ weights)
            weights = np.einsum("abm,rbm->ram", self._shifted, weights)
        return gains[::-1]

    def gradient(self, weights: Array) -> Array:
        """The first derivatives (moves, block) of the sum under `weights` (rows, states, block)."""
        total = np.zeros(self._rates.shape)
        for partial_sum, gain in zip(self._partial_sums(), self._gains(weights), strict=False):
            total += np.einsum("rpm,rpm->pm", partial_sum[:, self._graph.origin], gain)
        return total * self._rates

    def slopes(self, weights: Array) -> tuple[Array, Array]:
        """The first derivatives (moves, rows, states, block), and C (moves, moves, block).

        C + C' are the second derivatives of the sum under `weights` (rows, states, block), were Q linear.
        """
        graph = self._graph
        # The sum so far, after its derivatives in the rates themselves.
        stack = np.zeros((len(graph) + 1, *self._start.shape[:2], self._rates.shape[1]))
        stack[-1] = self._start * self._coefficients[0]
        half = np.zeros((len(graph), *self._rates.shape))
        for coefficient, gain in zip(self._coefficients[1:], self._gains(weights), strict=True):
            following = _times(stack, self._shifted)
            following[-1] += self._start * coefficient
            for origin, moves in graph.by_origin:
                half[moves] += np.einsum("rqm,prm->qpm", gain[:, moves], stack[:-1, :, origin])
                following[moves, :, origin] -= stack[-1, :, origin]
                for move in range(moves.start, moves.stop):
                    following[move, :, graph.destination[move]] += stack[-1, :, origin]
            stack = following
        half *= self._rates
        half *= self._rates[:, None]
        return stack[:-1] * self._rates[:, None, None], half


class _Squares:
    """exp(Q / 2^k) and its repeated squares, in `levels`. The last is exp(Q).

    Each squaring would double any error in the sum of a row, so those sums are restored at every level.
    """

    def __init__(self, graph: Graph, rates: Array) -> None:
        size = (graph.leaves @ rates).max(initial=1)
        n_squarings = int(np.ceil(np.log2(size)))
        identity = np.eye(graph.n_states)[..., None]
        self._series = _Series(graph, rates / 2.0**n_squarings, identity)
        self.levels = [_stochastic(self._series.value())]
        for _ in range(n_squarings):
            self.levels.append(_stochastic(_times(self.levels[-1], self.levels[-1])))

    def _weights_by_level(self, weights: Array) -> list[Array]:
        """The weight on each level's entries, from the last level down."""
        by_level = [weights]
        for level in self.levels[-2::-1]:
            above = by_level[-1]
            below = np.einsum("acm,bcm->abm", above, level) + np.einsum("cam,cbm->abm", level, above)
            # The derivatives of a row sum to zero, so a constant in its weights adds only rounding.
            by_level.append(below - (below * level).sum(axis=1, keepdims=True))
        return by_level

    def gradient(self, weights: Array) -> Array:
        """As in `_Series`, with a row for each state."""
        return self._series.gradient(self._weights_by_level(weights)[-1])

    def slopes(self, weights: Array) -> tuple[Array, Array]:
        """As in `_Series`, with a row for each state."""
        by_level = self._weights_by_level(weights)
        tangent, half = self._series.slopes(by_level.pop())
        # These products are large enough for BLAS, which wants the generators first.
        tangent = _generators_first(tangent)
        half = _generators_first(half)
        for pair in zip(self.levels, by_level[::-1], strict=False):
            level, above = map(_generators_first, pair)
            tangent -= level[:, None] * tangent.sum(axis=3, keepdims=True)
            onward = above[:, None] @ tangent.swapaxes(2, 3)
            half += tangent.reshape(*half.shape[:2], -1) @ onward.reshape(*half.shape[:2], -1).swapaxes(1, 2)
            tangent = tangent @ level[:, None] + level[:, None] @ tangent
        return np.moveaxis(tangent, 0, -1), np.moveaxis(half, 0, -1)


def _generators_first(values: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(values, -1, 0))


def _stochastic(matrices: Array) -> Array:
    return matrices / matrices.sum(axis=1, keepdims=True)
