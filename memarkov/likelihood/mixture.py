"""The likelihood of a finite mixture, on distinct patterns.

Each class has a *table* of probabilities: its share, the first states, and the moves. A pattern's
probability in a class is the product of the table's entries, and of the gap probabilities, raised to counts.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_rows
from memarkov.data.sequences import Sequences
from memarkov.likelihood.layout import ZERO, selection, with_constants
from memarkov.likelihood.powers import FirstOrderGaps
from memarkov.likelihood.products import FLOOR, floored, sum_logs
from memarkov.models.hidden import TINY
from memarkov.numerics.arrays import Matrix, blocks, dense, divide, safe_log, softmax, weighted_sum


@dataclass(frozen=True)
class ClassSlots:
    """The coordinates of each class's table, and of its log-odds against class 0 on a membership design."""

    tables: Array
    membership: Array
    n_states: int

    @property
    def n_classes(self) -> int:
        return len(self.tables)

    def matrices(self, tables: Array) -> Array:
        """The transition matrices in a stack of tables."""
        return tables[..., 1 + self.n_states :].reshape(*tables.shape[:-1], self.n_states, self.n_states)

    def log_priors(self, x: Array, design: Array) -> Array:
        """The log class shares for each row of a membership design; `x` may be a stack."""
        odds = x[..., self.membership] @ design.T
        odds = np.concatenate([np.zeros((*odds.shape[:-2], 1, len(design))), odds], axis=-2)
        return odds - softmax(odds, axis=-2)[1][..., None, :]

    def permuted(self, x: Array, order: Array) -> Array:
        """`x` with class `order[h]` renamed h."""
        result, free = x.copy(), self.tables >= 0
        result[self.tables[free]] = x[self.tables[order][free]]
        odds = np.vstack([np.zeros(self.membership.shape[1]), x[self.membership]])[order]
        result[self.membership] = odds[1:] - odds[0]
        return result


@dataclass(frozen=True)
class MixtureLikelihood:
    """`counts` has a column of ones for the share, then the event counts. `design` is None without membership."""

    slots: ClassSlots
    counts: Matrix
    design: Array | None
    gaps: FirstOrderGaps
    index: Array
    # Classes by factors: false where the model itself rules the factor out, whatever the parameters.
    possible: Array

    @classmethod
    def of(cls, sequences: Sequences, slots: ClassSlots, design: Array | None) -> "MixtureLikelihood":
        counts, index = sequences.patterns.counts, sequences.patterns.index
        if design is not None:
            example, refined = distinct_rows([index, design], len(index))
            counts, design, index = counts[index[example]], design[example], refined
        ones = np.ones((counts.shape[0], 1))
        small = not sparse.issparse(counts) or counts.shape[0] * counts.shape[1] < max(1 << 22, 12 * counts.nnz)
        counts = np.hstack([ones, dense(counts)]) if small else sparse.hstack([ones, counts], format="csr")
        gaps = FirstOrderGaps(sequences)
        possible = slots.tables != ZERO
        if len(gaps):
            possible = np.hstack([possible, gaps.powers.possible(slots.matrices(possible))])
        return cls(slots, counts, design, gaps, index, possible)

    def take(self, patterns: Array | slice) -> "MixtureLikelihood":
        """Some of the patterns, no longer tied to units."""
        return replace(
            self, counts=self.counts[patterns], design=None if self.design is None else self.design[patterns]
        )

    def weigh(self, weights: Array | None) -> Array:
        return np.bincount(self.index, weights).astype(float)

    def objective(self, weights: Array | None) -> "MixtureObjective":
        weights = self.weigh(weights)
        return (
            MixtureObjective(self, weights)
            if weights.all()
            else MixtureObjective(self.take(np.flatnonzero(weights)), weights[weights > 0])
        )

    def factors(self, tables: Array) -> Array:
        """The entries of a stack of tables, and then their gap probabilities, which may underflow."""
        if not len(self.gaps):
            return tables
        return np.concatenate([tables, self.gaps.powers.values(self.slots.matrices(tables))], axis=-1)

    def log_factors(self, tables: Array) -> Array:
        """Classes by factors."""
        factors = self.factors(tables)
        logs = safe_log(factors)
        width = tables.shape[1]
        for h in np.flatnonzero(((factors < TINY) & self.possible)[:, width:].any(axis=1)):
            table = tables[h, 1:]
            if len(rows := self.gaps.underflows(table, factors[h, width:])):
                logs[h, width + rows] = self.gaps.in_logs(rows, table).logs
        return logs

    def joint_logs(self, x: Array, floor: bool = False) -> Array:
        """The log-probability of each class together with each pattern."""
        factors = self.log_factors(with_constants(x)[self.slots.tables])
        if floor:
            # On a long sequence the floor can outweigh every other class, so what is ruled out must stay at zero.
            factors[self.possible & (factors == -np.inf)] = np.log(FLOOR)
        logs = np.ascontiguousarray(sum_logs(self.counts, factors.T).T)
        return logs if self.design is None else logs + self.slots.log_priors(x, self.design)

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """Class probabilities (classes by patterns), and each pattern's log-probability."""
        return softmax(self.joint_logs(x), axis=0)

    def logpmf(self, x: Array) -> Array:
        return self.posterior(x)[1][self.index]

    def table_counts(self, tables: Array, factors: Array, totals: Array) -> Array:
        """Expected uses of each table entry, from those of each factor. All may be stacks."""
        width = tables.shape[-1]
        if not len(self.gaps):
            return totals
        matrices = self.slots.matrices(tables)
        # A gap too unlikely to divide by is left out here. Newton's method, which finishes every fit, counts it.
        chances = np.where(factors[..., width:] < TINY, 0, factors[..., width:])
        hidden = matrices * self.gaps.powers.gradient(matrices, divide(totals[..., width:], chances))
        counts = totals[..., :width].copy()
        counts[..., 1 + self.slots.n_states :] += hidden.reshape(*tables.shape[:-1], -1)
        return counts

    def uses(self, x: Array, weights: Array) -> Array:
        """How often each class is expected to have used each entry of its table."""
        tables = with_constants(x)[self.slots.tables]
        totals = (self.posterior(x)[0] * weights) @ self.counts
        width = tables.shape[1]
        counts = totals[:, :width]
        for h, table in enumerate(tables[:, 1:] if len(self.gaps) else []):
            hidden = self.gaps.derivatives(table)
            counts[h, 1:] += table * (divide(totals[h, width:], hidden.values) @ hidden.jacobian)
        return counts

    def departures(self, x: Array, weights: Array) -> Array:
        """How many moves each class is expected to have made from each state."""
        return self.slots.matrices(self.uses(x, weights)).sum(axis=-1)

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        local = _ClassScores(self, x)
        parts = [local.on(block)[1] for block in local.blocks()]
        return np.vstack([part.T @ local.select for part in parts]), self.index


class _ClassScores:
    """The score of each pattern given each class, in that class's own coordinates: its table, then all the log-odds."""

    def __init__(self, likelihood: MixtureLikelihood, x: Array) -> None:
        slots = likelihood.slots
        self.likelihood, self.x = likelihood, x
        self.tables = with_constants(x)[slots.tables]
        self.factors = floored(self.tables)
        self.posterior = softmax(likelihood.joint_logs(x, floor=True), axis=0)[0]
        self.slots = np.hstack([slots.tables, np.tile(slots.membership.ravel(), (slots.n_classes, 1))])
        self.select = selection(self.slots.ravel(), len(x))
        self.width = self.tables.shape[1]
        self.hidden = []
        if len(likelihood.gaps):
            free = slots.tables[:, 1:] >= 0
            self.hidden = list(map(likelihood.gaps.derivatives, self.tables[:, 1:], free))
            self.gap_scores = np.array([own.jacobian / floored(own.values)[:, None] for own in self.hidden])

    def blocks(self) -> list[slice]:
        return list(
            blocks(self.likelihood.counts.shape[0], self.slots.size, budget=max(1 << 17, 512 * self.slots.size))
        )

    def on(self, block: slice) -> tuple[Array, Array]:
        """The scores (classes, coordinates, patterns), and the same times the posterior, stacked."""
        likelihood, width = self.likelihood, self.width
        counts = np.ascontiguousarray(dense(likelihood.counts[block]).T)
        scores = np.empty((*self.slots.shape, counts.shape[1]))
        np.multiply(counts[:width], 1 / self.factors[:, :, None], out=scores[:, :width])
        if len(likelihood.gaps):
            scores[:, 1:width] += self.gap_scores.swapaxes(1, 2) @ counts[width:]
        if likelihood.design is not None:
            design = likelihood.design[block]
            surprise = np.eye(len(scores))[:, 1:, None] - np.exp(likelihood.slots.log_priors(self.x, design))[1:]
            scores[:, width:] = (surprise[:, :, None] * design.T).reshape(len(scores), -1, len(design))
        return scores, (scores * self.posterior[:, None, block]).reshape(self.slots.size, -1)

    def curvature(self, totals: Array) -> Array:
        """The expected Hessian of each class's log-probability in its table."""
        width = self.width
        result = np.zeros((*self.slots.shape, self.slots.shape[1]))
        result[:, np.arange(width), np.arange(width)] = -totals[:, :width] / self.factors**2
        for h, own in enumerate(self.hidden):
            counts, scores = totals[h, width:], self.gap_scores[h]
            bend = own.curvature(counts / floored(own.values)) - scores.T @ (scores * counts[:, None])
            result[h, 1:width, 1:width] += bend
        return result


@dataclass(frozen=True)
class MixtureObjective:
    """The log-likelihood of patterns with positive weights."""

    likelihood: MixtureLikelihood
    weights: Array

    def value(self, x: Array) -> float:
        return weighted_sum(self.weights, self.likelihood.posterior(x)[1])

    def agreement(self, x: Array, other: Array) -> Array:
        """Jaccard's index of each class under `x` with each under `other`: the members of both over those of either.

        A unit is a member in the measure of its posterior probability. Two empty classes give NaN.
        """
        ours = self.likelihood.posterior(x)[0]
        theirs = self.likelihood.posterior(other)[0]
        both = np.array([np.minimum(members, theirs) @ self.weights for members in ours])
        either = np.add.outer(ours @ self.weights, theirs @ self.weights) - both
        return divide(both, either, np.nan)

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        """Louis's identity, with the class as the missing datum."""
        likelihood, local = self.likelihood, _ClassScores(self.likelihood, x)
        n_classes, size = local.slots.shape
        within = local.curvature((local.posterior * self.weights) @ likelihood.counts)
        gradient, hessian = np.zeros(local.slots.size), np.zeros((local.slots.size,) * 2)
        for block in local.blocks():
            scores, expected = local.on(block)
            root = np.sqrt(self.weights[block])
            expected *= root
            gradient += expected @ root
            hessian -= expected @ expected.T
            scores *= (root * np.sqrt(local.posterior[:, block]))[:, None]
            within += scores @ scores.swapaxes(1, 2)
        hessian.reshape(n_classes, size, n_classes, size)[np.arange(n_classes), :, np.arange(n_classes)] += within
        hessian = local.select.T @ (local.select.T @ hessian).T
        if likelihood.design is not None:
            shares, design = np.exp(likelihood.slots.log_priors(x, likelihood.design))[1:], likelihood.design
            for h, rows in enumerate(likelihood.slots.membership):
                for g, columns in enumerate(likelihood.slots.membership):
                    hessian[np.ix_(rows, columns)] -= design.T @ (
                        design * (self.weights * shares[h] * ((h == g) - shares[g]))[:, None]
                    )
        return self.value(x), gradient @ local.select, hessian
