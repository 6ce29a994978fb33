"""The additive likelihood and its constraints, in u = (m10, m01, the Cov of some terms).

A cell's probability is that under the plain chain times a *ratio*, which is linear in the Cov. One `Part`
covers all units under Ind.Ass. 1; without it, each first state is a separate part.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.exchangeable.cells import Expansion
from memarkov.likelihood.completions import complete, share_out
from memarkov.likelihood.layout import read, selection
from memarkov.likelihood.products import sum_logs
from memarkov.likelihood.rows import FLOOR, floored
from memarkov.numerics.arrays import Matrix, dense, safe_log, weighted_sum


class Ratios:
    """The ratios of some cells, given as rows of (n00, n01, n10, n11), for terms up to `order` in k and in r."""

    def __init__(self, counts: Array, order: int) -> None:
        self.counts = counts.astype(float)
        self._expansions = (
            Expansion(counts[:, 0], counts[:, 1], order + 2),
            Expansion(counts[:, 3], counts[:, 2], order + 2),
        )
        self._last: tuple[tuple[float, float], Array, Array] | None = None

    def coefficients(self, u: Array) -> tuple[Array, Array]:
        means = (float(u[0]), float(u[1]))
        if (last := self._last) is None or last[0] != means:
            last = self._last = (means, self._expansions[0](means[0]), self._expansions[1](means[1]))
        return last[1], last[2]

    def values(self, u: Array, terms: Array) -> Array:
        a, b = self.coefficients(u)
        return 1 + u[2:] @ (a[terms[0]] * b[terms[1]])

    def slopes(self, u: Array, terms: Array) -> Array:
        """The gradient of each cell's probability, over its probability under the chain: u by cells."""
        (a, b), (k, r), cov = self.coefficients(u), terms, u[2:]
        left, right = a[k], b[r]
        slopes = np.empty((len(u), a.shape[1]))
        np.multiply(left, right, out=slopes[2:])
        slopes[0] = a[1] + (cov * (k + 1)) @ (a[k + 1] * right)
        slopes[1] = b[1] + (cov * (r + 1)) @ (left * b[r + 1])
        return slopes

    def curvature(self, u: Array, terms: Array, weights: Array, cells: Array | slice = slice(None)) -> Array:
        """The weighted sum of the cells' Hessians, each over its probability under the chain."""
        (a, b), (k, r), cov = self.coefficients(u), terms, u[2:]
        order = np.arange(1, len(a))
        sums = (a[:, cells] * weights) @ b[:, cells].T
        by_first, by_second = sums[1:] * order[:, None], sums[:, 1:] * order
        hessian = np.zeros((len(u), len(u)))
        hessian[0, 2:] = hessian[2:, 0] = by_first[k, r]
        hessian[1, 2:] = hessian[2:, 1] = by_second[k, r]
        hessian[0, 0] = 2 * sums[2, 0] + (cov * (k + 1)) @ by_first[k + 1, r]
        hessian[1, 1] = 2 * sums[0, 2] + (cov * (r + 1)) @ by_second[k, r + 1]
        hessian[0, 1] = hessian[1, 0] = sums[1, 1] + (cov * (r + 1)) @ by_first[k, r + 1]
        return hessian

    def chain_logs(self, u: Array) -> Array:
        return sum_logs(self.counts, safe_log(np.array([u[0], 1 - u[0], 1 - u[1], u[1]])))


@dataclass(frozen=True)
class Part:
    """Some of the patterns, with the cells that complete them."""

    patterns: Array
    ratios: Ratios
    paths: Matrix | None

    def _mixed(self, u: Array, terms: Array) -> tuple[Array, Array, Matrix | None]:
        """Each pattern's log-probability under the chain, its ratio, and the chain's shares of its cells."""
        logs, ratios = self.ratios.chain_logs(u), self.ratios.values(u, terms)
        if self.paths is None:
            return logs, ratios, None
        logs, shares = share_out(self.paths, logs)
        return logs, shares @ ratios, shares

    def logs(self, u: Array, terms: Array) -> Array:
        logs, ratios, _ = self._mixed(u, terms)
        return logs + safe_log(ratios)

    def derivatives(self, u: Array, terms: Array, weights: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, each pattern's score (u by patterns), and the Hessian."""
        logs, ratios, shares = self._mixed(u, terms)
        inverse, slopes = 1 / np.where(ratios > 0, ratios, FLOOR), self.ratios.slopes(u, terms)
        scores = (slopes if shares is None else slopes @ shares.T) * inverse
        on_cells = weights * inverse if shares is None else (weights * inverse) @ shares
        hessian = self.ratios.curvature(u, terms, on_cells) - (scores * weights) @ scores.T
        return weighted_sum(weights, logs + safe_log(ratios)), scores, hessian


@dataclass(frozen=True)
class AdditiveLikelihood:
    """`slots` and `terms` say, for each part, where its u lies in x and which (k, r) its Cov have."""

    parts: list[Part]
    slots: list[Array]
    terms: list[Array]
    initial: Array
    first: Array
    index: Array

    @classmethod
    def of(
        cls,
        sequences: Sequences,
        moves: Array,
        starts: list[list[int]],
        slots: list[Array],
        terms: list[Array],
        initial: Array,
        order: int,
    ) -> "AdditiveLikelihood":
        completions, parts = complete(sequences, moves), []
        cells = dense(completions.cells).astype(np.int64)
        first = dense(sequences.patterns.counts[:, [1]])[:, 0].astype(np.int64)
        for states in starts:
            patterns, own = (np.flatnonzero(np.isin(first, states)), np.flatnonzero(np.isin(cells[:, 1], states)))
            paths = None if completions.paths is None else sparse.csr_array(completions.paths[patterns][:, own])
            parts.append(Part(patterns, Ratios(cells[own, 2:], order), paths))
        return cls(parts, slots, terms, initial, first, sequences.patterns.index)

    def weigh(self, weights: Array | None) -> Array:
        return np.bincount(self.index, weights).astype(float)

    def objective(self, weights: Array | None) -> "_WholeObjective":
        return _WholeObjective(self, self.weigh(weights))

    def pattern_logs(self, x: Array) -> Array:
        logs = np.full(len(self.first), -np.inf)
        for part, slots, terms in zip(self.parts, self.slots, self.terms, strict=True):
            logs[part.patterns] = part.logs(read(x, slots), terms)
        return logs + safe_log(read(x, self.initial))[self.first]

    def logpmf(self, x: Array) -> Array:
        return self.pattern_logs(x)[self.index]

    def derivatives(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Each pattern's score, and the weighted Hessian."""
        scores = dense(selection(self.initial, len(x)))[self.first] / floored(read(x, self.initial))[self.first, None]
        hessian = -(scores.T * weights) @ scores
        for part, slots, terms in zip(self.parts, self.slots, self.terms, strict=True):
            _, own, curvature = part.derivatives(read(x, slots), terms, weights[part.patterns])
            select = dense(selection(slots, len(x)))
            scores[part.patterns] += own.T @ select
            hessian += select.T @ curvature @ select
        return scores, hessian

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        return self.derivatives(x, np.zeros(len(self.first)))[0], self.index


@dataclass(frozen=True)
class _WholeObjective:
    likelihood: AdditiveLikelihood
    weights: Array

    def value(self, x: Array) -> float:
        return weighted_sum(self.weights, self.likelihood.pattern_logs(x))

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        scores, hessian = self.likelihood.derivatives(x, self.weights)
        return self.value(x), self.weights @ scores, hessian
