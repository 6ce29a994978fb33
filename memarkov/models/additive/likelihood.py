"""The additive likelihood: of one part in its moments, and of all parts in the model's coordinates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.likelihood.completions import complete, share_out
from memarkov.likelihood.layout import read, selection
from memarkov.likelihood.rows import FLOOR, floored
from memarkov.models.additive.parts import Part
from memarkov.models.additive.ratios import Orders, Ratios
from memarkov.numerics.arrays import Matrix, Sparse, dense, divide, safe_log, weighted_sum


class PartDerivatives(NamedTuple):
    """The log-likelihood, each pattern's score (moments, patterns), and the Hessian (moments, moments)."""

    value: float
    scores: Array
    hessian: Array


class _ByPattern(NamedTuple):
    """Each pattern's log-probability under the chain, its ratio, and with gaps the chain's shares of its cells."""

    chain_logs: Array
    ratios: Array
    shares: Sparse | None


@dataclass(frozen=True)
class PartLikelihood:
    """The probabilities of some patterns given their first states, as functions of the moments.

    Attributes
    ----------
    cells : Ratios
        The cells that complete the patterns.
    paths : sparse matrix (patterns, cells) or None
        As in `Completions`. Without it, the patterns are the cells.
    """

    cells: Ratios
    paths: Sparse | None = None

    def _by_pattern(self, moments: Array, orders: Orders) -> _ByPattern:
        chain_logs = self.cells.chain_logs(moments)
        ratios = self.cells.values(moments, orders)
        if self.paths is None:
            return _ByPattern(chain_logs, ratios, None)
        chain_logs, shares = share_out(self.paths, chain_logs)
        return _ByPattern(chain_logs, shares @ ratios, shares)

    def logs(self, moments: Array, orders: Orders) -> Array:
        """Each pattern's log-probability."""
        chain_logs, ratios, _ = self._by_pattern(moments, orders)
        return chain_logs + safe_log(ratios)

    def derivatives(self, moments: Array, orders: Orders, weights: Array) -> PartDerivatives:
        """The derivatives under weights (patterns,). The Hessian of log p is that of p, over p, less score score'."""
        chain_logs, ratios, shares = self._by_pattern(moments, orders)
        inverse = 1 / np.where(ratios > 0, ratios, FLOOR)
        slopes = self.cells.slopes(moments, orders)
        cell_weights = weights * inverse
        if shares is not None:
            slopes = slopes @ shares.T
            cell_weights = cell_weights @ shares
        scores = slopes * inverse
        hessian = self.cells.curvature(moments, orders, cell_weights) - (scores * weights) @ scores.T
        return PartDerivatives(weighted_sum(weights, chain_logs + safe_log(ratios)), scores, hessian)

    def expected_moves(self, moments: Array, orders: Orders, weights: Array) -> Array:
        """How many moves the weighted patterns are expected to have made from each state, in gaps too."""
        cell_weights = weights
        if self.paths is not None:
            _, ratios, shares = self._by_pattern(moments, orders)
            cell_weights = (divide(weights, ratios) @ shares) * self.cells.values(moments, orders)
        return cell_weights @ self.cells.moves.sum(axis=2)


class Piece(NamedTuple):
    """A part, the positions of its patterns among all, and their likelihood."""

    part: Part
    patterns: Array
    likelihood: PartLikelihood


class AdditiveLikelihood:
    """The likelihood of some sequences, as a function of the model's coordinates.

    Parameters
    ----------
    sequences : Sequences
    allowed : mask (origins, destinations)
        The moves that can fill a gap.
    parts : list of Part
    initial : slots (states,)

    Attributes
    ----------
    pieces : list of Piece
        One for each part.
    """

    def __init__(self, sequences: Sequences, allowed: Array, parts: list[Part], initial: Array) -> None:
        n = sequences.n_states
        self.patterns = sequences.patterns
        self._initial = initial
        # Patterns and cells both begin with an indicator for each first state.
        self._first = dense(self.patterns.counts[:, :n]).argmax(axis=1)
        completions = complete(sequences, allowed)
        is_first, counts = np.split(dense(completions.cells).astype(np.int64), [n], axis=1)
        moves = counts.reshape(-1, n, n)

        self.pieces: list[Piece] = []
        for part in parts:
            patterns = np.flatnonzero(np.isin(self._first, part.starts))
            cells = np.flatnonzero(is_first[:, part.starts].any(axis=1))
            paths = None
            if completions.paths is not None:
                paths = sparse.csr_array(completions.paths[patterns][:, cells])
            self.pieces.append(Piece(part, patterns, PartLikelihood(Ratios(moves[cells], part.top_order), paths)))

    def objective(self, weights: Array | None) -> "_WholeObjective":
        """The log-likelihood with these unit weights, or with weights of 1."""
        return _WholeObjective(self, self.patterns.weigh(weights))

    def pattern_logs(self, x: Array) -> Array:
        """Each pattern's log-probability, which is minus infinity if no part has its first state."""
        logs = np.full(len(self._first), -np.inf)
        for part, patterns, likelihood in self.pieces:
            logs[patterns] = likelihood.logs(part.read(x), part.orders)
        return logs + safe_log(read(x, self._initial))[self._first]

    def logpmf(self, x: Array) -> Array:
        """Each unit's log-probability."""
        return self.pattern_logs(x)[self.patterns.index]

    def derivatives(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Each pattern's score (patterns, coordinates), and the Hessian under weights (patterns,)."""
        by_first_state = dense(selection(self._initial, len(x))) / floored(read(x, self._initial))[:, None]
        scores = by_first_state[self._first]
        hessian = -(scores.T * weights) @ scores
        for part, patterns, likelihood in self.pieces:
            own = likelihood.derivatives(part.read(x), part.orders, weights[patterns])
            select = dense(selection(part.moments, len(x)))
            scores[patterns] += own.scores.T @ select
            hessian += select.T @ own.hessian @ select
        return scores, hessian

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        """Each pattern's score, and each unit's pattern."""
        scores, _ = self.derivatives(x, np.zeros(len(self._first)))
        return scores, self.patterns.index


@dataclass(frozen=True)
class _WholeObjective:
    likelihood: AdditiveLikelihood
    weights: Array

    def value(self, x: Array) -> float:
        return weighted_sum(self.weights, self.likelihood.pattern_logs(x))

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        scores, hessian = self.likelihood.derivatives(x, self.weights)
        return self.value(x), self.weights @ scores, hessian
