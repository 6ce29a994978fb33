"""The likelihood of a chain in continuous time, whose rates are log-linear in covariates.

An interval of length t contributes an entry of exp(tQ), an exact entry to d the sum over k of exp(tQ)[a, k] Q[k, d],
and an interval that was watched throughout exp(t Q[a, a]), times Q[a, b] if it ends in a move to b.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_rows
from memarkov.likelihood.intervals import Intervals, Paths
from memarkov.likelihood.layout import add_up, read, selection
from memarkov.likelihood.products import sum_logs
from memarkov.likelihood.trellis import Sweep
from memarkov.numerics.arrays import Sparse, dense, gram, weighted_sum
from memarkov.numerics.exponential import Graph
from memarkov.numerics.passages import Passages

# Working coordinates that are this close have the same errors to about as many digits.
_SAME_POINT = 1e-7


@dataclass(frozen=True, eq=False)
class RateSlots:
    """Where a chain's parameters lie among `size` coordinates.

    Attributes
    ----------
    graph : Graph
    coefficients : slots (moves, columns)
    initial : slots (states,)
    emissions : slots (true states, seen states)
    largest_log_rate : float
        A faster move counts as this fast, which the data cannot tell from its coming at once.
    """

    graph: Graph
    coefficients: Array
    initial: Array
    emissions: Array
    size: int
    largest_log_rate: float

    def log_rates(self, x: Array, design: Array) -> Array:
        """The logs of the rates (moves, rows) under a design (columns, rows)."""
        return np.minimum(x[self.coefficients] @ design, self.largest_log_rate)

    def rates(self, x: Array, design: Array) -> Array:
        """The rates themselves."""
        return np.exp(self.log_rates(x, design))

    @cached_property
    def _selection(self) -> Array:
        return dense(selection(self.coefficients.ravel(), self.size))

    def slopes(self, in_log_rates: Array, design: Array) -> Array:
        """From derivatives (rows, moves) in the log rates to those (rows, coordinates) in the coordinates."""
        products = np.einsum("rp,cr->rpc", in_log_rates, design)
        return products.reshape(len(products), self.coefficients.size) @ self._selection

    def curvature(self, second: Array, design: Array) -> Array:
        """From second derivatives (moves, moves, rows) in the log rates to their sum in the coordinates."""
        n_moves, n_columns = self.coefficients.shape
        pairs = (design[:, None] * design).reshape(n_columns**2, -1)
        total = (second.reshape(n_moves**2, -1) @ pairs.T).reshape(n_moves, n_moves, n_columns, n_columns)
        return self._selection.T @ total.swapaxes(1, 2).reshape(self.coefficients.size, -1) @ self._selection

    def curvature_apart(self, second: Array, design: Array) -> Array:
        """The same, if only each log rate's own second derivatives (moves, rows) are not zero."""
        total = np.zeros((self.size, self.size))
        for slots, own in zip(self.coefficients, second, strict=True):
            total[np.ix_(slots, slots)] += gram(design.T, own)
        return total


class _Local(NamedTuple):
    """Some terms' gradients (terms, coordinates), and the weighted sum of their Hessians."""

    scores: Array
    hessian: Array


class _Found(NamedTuple):
    working: Array
    weights: list[Array]
    parts: list[_Local]


class _Watched:
    """The intervals that were watched throughout, as time at risk and as moves, by covariate row.

    A term is minus the total rate out of a state, of which `counts` has the time, or the log of a move's rate.
    """

    def __init__(self, intervals: Intervals, slots: RateSlots, design: Array) -> None:
        graph = slots.graph
        rows = np.flatnonzero(intervals.is_watched & ~intervals.is_lost)
        changes = rows[intervals.origin[rows] != intervals.state[rows]]
        both = np.concatenate([rows, changes])
        origin = intervals.origin[both]
        destination = np.concatenate([intervals.origin[rows], intervals.state[changes]])
        example, term = distinct_rows([intervals.row[both], origin, destination], len(both))
        amounts = np.concatenate([intervals.length[rows], np.ones(len(changes))])
        self.counts = _by_unit(amounts, intervals.units[both], term, (intervals.n_units, len(example)))
        self._slots = slots
        self._design = design[:, intervals.row[both[example]]]
        is_stay = (origin == destination)[example]
        move = graph.number[origin, destination][example]
        self._is_at_risk = np.equal.outer(graph.origin, origin[example]) & is_stay
        self._is_made = np.equal.outer(np.arange(len(graph)), move)
        self._is_ruled_out = ~is_stay & (move < 0)

    def logs(self, x: Array) -> Array:
        log_rates = self._slots.log_rates(x, self._design)
        logs = (log_rates * self._is_made - np.exp(log_rates) * self._is_at_risk).sum(axis=0)
        return np.where(self._is_ruled_out, -np.inf, logs)

    def gradient(self, x: Array, weights: Array) -> Array:
        return weights @ self.derivatives(x, weights).scores

    def derivatives(self, x: Array, weights: Array) -> _Local:
        risks = self._slots.rates(x, self._design) * self._is_at_risk
        scores = self._slots.slopes((self._is_made - risks).T, self._design)
        return _Local(scores, self._slots.curvature_apart(-risks * weights, self._design))


class _Summed:
    """The other stretches, each summed over its paths of true states."""

    def __init__(self, intervals: Intervals, paths: Paths, slots: RateSlots, design: Array) -> None:
        assert paths.trellis is not None
        self.counts = _by_unit(
            np.ones(len(paths.units)), paths.units, paths.stretches, (intervals.n_units, len(paths.trellis))
        )
        self._trellis = paths.trellis
        self._paths = paths
        self._slots = slots
        self._sets = intervals.sets.astype(float)
        self._design = design
        self._passages = Passages(slots.graph, paths.row, paths.length, paths.origin)
        self._jump_design = design[:, paths.jump_rows]
        self._last: tuple[bytes, Array] | None = None

    def _linear_factors(self, x: Array, constants: tuple[float, float] = (0, 1)) -> Array:
        """Those of the first state and the emissions, (..., factors)."""
        emissions = self._sets @ read(x, self._slots.emissions.T, constants)
        return np.concatenate([read(x, self._slots.initial, constants), emissions.reshape(*x.shape[:-1], -1)], axis=-1)

    def _factors(self, x: Array) -> Array:
        # A line search ends at the point whose derivatives come next.
        last = self._last
        if last is None or last[0] != x.tobytes():
            jumps = self._slots.rates(x, self._jump_design)
            passages = self._passages.rows(self._slots.rates(x, self._design))
            last = (x.tobytes(), np.concatenate([self._linear_factors(x), jumps.T.ravel(), passages.ravel()]))
            self._last = last
        return last[1]

    def logs(self, x: Array) -> Array:
        return self._trellis.logs(self._factors(x))

    def endings(self, x: Array) -> Array:
        """The chances (stretches, states) of the true state at each stretch's end, given all of the stretch."""
        sweep = Sweep(self._trellis, self._factors(x))
        chances = np.zeros((len(self._trellis), self._slots.graph.n_states))
        for layer, states, alpha in zip(sweep.layers, self._paths.node_states, sweep.alphas[1:], strict=True):
            chances[: layer.n_stretches] = 0
            chances[layer.owner, states] = alpha
        return chances

    def _pull(self, sweep: Sweep, weights: Array, n_factors: int) -> Array:
        """The slope of the log-likelihood in each factor."""
        stretch, factor, slope = sweep.edges()
        return np.bincount(factor, slope * weights[stretch], minlength=n_factors)

    def gradient(self, x: Array, weights: Array) -> Array:
        slots = self._slots
        paths = self._paths
        factors = self._factors(x)
        pull = self._pull(Sweep(self._trellis, factors), weights, len(factors))
        linear, _, passages = np.split(pull, [paths.jump_start, paths.passage_start])
        jumps = (pull * factors)[paths.jump_start : paths.passage_start].reshape(-1, len(slots.graph))
        along = self._passages.gradients(slots.rates(x, self._design), passages.reshape(-1, slots.graph.n_states))
        by_move = jumps.T @ self._jump_design.T + along @ self._design[:, paths.row].T
        return self._linear_factors(np.eye(len(x)), (0, 0)) @ linear + add_up(slots.coefficients, by_move, len(x))

    def derivatives(self, x: Array, weights: Array) -> _Local:
        slots = self._slots
        paths = self._paths
        graph = slots.graph
        factors = self._factors(x)
        sweep = Sweep(self._trellis, factors)
        pull = self._pull(sweep, weights, len(factors))
        jumps = slice(paths.jump_start, paths.passage_start)
        hessian = slots.curvature_apart((pull * factors)[jumps].reshape(-1, len(graph)).T, self._jump_design)
        first = np.empty((len(paths.origin), graph.n_states, len(graph)))
        of_passages = pull[paths.passage_start :].reshape(-1, graph.n_states)
        for block in self._passages.slopes(slots.rates(x, self._design), of_passages):
            first[block.chosen] = block.first.T
            rows = paths.row[block.chosen[: block.second.shape[-1]]]
            hessian += slots.curvature(block.second, self._design[:, rows])
        of_linear = self._linear_factors(np.eye(len(x)), (0, 0)).T

        def jacobian(wanted: Array) -> Array:
            linear, jump, passage = np.split(wanted, np.searchsorted(wanted, [jumps.start, jumps.stop]))
            row, move = np.divmod(jump - jumps.start, len(graph))
            of_jumps = slots.slopes(np.eye(len(graph))[move] * factors[jump, None], self._jump_design[:, row])
            row, destination = np.divmod(passage - jumps.stop, graph.n_states)
            along = slots.slopes(first[row, destination], self._design[:, paths.row[row]])
            return np.vstack([of_linear[linear], of_jumps, along])

        scores, cross = sweep.scores_and_cross(jacobian, len(x), weights)
        return _Local(scores, hessian + cross + cross.T - gram(scores, weights))


def _by_unit(amounts: Array, units: Array, terms: Array, shape: tuple[int, int]) -> Sparse:
    return sparse.csr_array((amounts, (units, terms)), shape=shape)


class RateLikelihood:
    """The likelihood of some units.

    The sums are taken in *working* coordinates, whose design has orthonormal columns, so that no digits are lost to
    the covariates' units.

    Parameters
    ----------
    intervals : Intervals
    slots : RateSlots
    design : array (columns, covariate rows)
        That of the working coordinates.
    to_working : array (coordinates, coordinates)
    """

    def __init__(self, intervals: Intervals, slots: RateSlots, design: Array, to_working: Array) -> None:
        self.intervals = intervals
        self.design = design
        self.to_working = to_working
        self.paths = Paths(intervals)
        self.parts: list[_Watched | _Summed] = []
        if intervals.is_watched.any():
            self.parts.append(_Watched(intervals, slots, design))
        if self.paths.trellis is not None:
            self.parts.append(_Summed(intervals, self.paths, slots, design))
        self._last: _Found | None = None

    def working_objective(self, weights: Array | None) -> "RateObjective":
        """The log-likelihood as a function of the working coordinates."""
        return RateObjective(self, weights, np.eye(len(self.to_working)))

    def objective(self, weights: Array | None) -> "RateObjective":
        return RateObjective(self, weights, self.to_working)

    def logpmf(self, x: Array) -> Array:
        total = np.zeros(self.intervals.n_units)
        for part in self.parts:
            total += sum_logs(part.counts, part.logs(self.to_working @ x))
        return total

    def derivatives(self, working: Array, weights: list[Array]) -> list[_Local]:
        """Those of each part, under the weights of its terms."""
        found = [part.derivatives(working, own) for part, own in zip(self.parts, weights, strict=True)]
        self._last = _Found(working.copy(), weights, found)
        return found

    def derivatives_near(self, working: Array, weights: list[Array] | None) -> list[_Local]:
        """The same, or the last that were found if only a search's final tiny step lies between.

        Where only the scores are wanted, the weights are None.
        """
        last = self._last
        if last is not None:
            has_weights = weights is None or all(map(np.array_equal, weights, last.weights))
            if has_weights and np.abs(working - last.working).max() < _SAME_POINT:
                return last.parts
        return self.derivatives(working, weights or [np.zeros(part.counts.shape[1]) for part in self.parts])

    def scores(self, x: Array) -> tuple[Array, Array]:
        of_parts = [local.scores for local in self.derivatives_near(self.to_working @ x, None)]
        total = np.zeros((self.intervals.n_units, len(x)))
        for part, scores in zip(self.parts, of_parts, strict=True):
            total += part.counts @ scores
        return total @ self.to_working, np.arange(len(total))

    def last_states(self, x: Array) -> Array:
        """The chances (units, states) of each unit's last true state. They are NaN if the data do not give them."""
        intervals = self.intervals
        last = np.flatnonzero(np.roll(intervals.is_first, -1))
        chances = intervals.masks[intervals.mask[last]].astype(float)
        is_open = chances.sum(axis=1) > 1
        summed = np.flatnonzero(is_open & ~intervals.is_lost[last])
        chances[is_open] = 0
        if len(summed):
            part = self.parts[-1]
            assert isinstance(part, _Summed)
            uses = np.searchsorted(self.paths.units, summed, side="right") - 1
            chances[summed] = part.endings(self.to_working @ x)[self.paths.stretches[uses]]
        chances[~chances.any(axis=1)] = np.nan
        return chances


class RateObjective:
    """The log-likelihood under some weights of the units, at coordinates that `to_working` turns into working ones."""

    def __init__(self, likelihood: RateLikelihood, weights: Array | None, to_working: Array) -> None:
        if weights is None:
            weights = np.ones(likelihood.intervals.n_units)
        self._likelihood = likelihood
        self._weights = [weights @ part.counts for part in likelihood.parts]
        self._to_working = to_working

    def value(self, x: Array) -> float:
        working = self._to_working @ x
        pairs = zip(self._likelihood.parts, self._weights, strict=True)
        return sum(weighted_sum(weights, part.logs(working)) for part, weights in pairs)

    def derivatives(self, x: Array) -> tuple[float, Array, Array]:
        to_working = self._to_working
        gradient = np.zeros(len(x))
        hessian = np.zeros((len(x), len(x)))
        for local, weights in zip(
            self._likelihood.derivatives(to_working @ x, self._weights), self._weights, strict=True
        ):
            gradient += weights @ local.scores
            hessian += local.hessian
        return self.value(x), gradient @ to_working, to_working.T @ hessian @ to_working

    def gradient(self, x: Array) -> Array:
        """The gradient alone, at about a third of the cost."""
        working = self._to_working @ x
        pairs = zip(self._likelihood.parts, self._weights, strict=True)
        return np.sum([part.gradient(working, weights) for part, weights in pairs], axis=0) @ self._to_working

    def hessian(self, x: Array) -> Array:
        """The Hessian alone, which costs nothing where a search has just ended."""
        found = self._likelihood.derivatives_near(self._to_working @ x, self._weights)
        return self._to_working.T @ np.sum([local.hessian for local in found], axis=0) @ self._to_working
