"""The valid region of a block: where every covariate row gets probabilities that are not negative."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from memarkov.aliases import Array
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import Log, Ordinal, pairs
from memarkov.models.regression.equations import Block
from memarkov.numerics.arrays import softmax


@dataclass(frozen=True, eq=False)
class Region:
    """Each of `mappings` (predictors, columns, v) makes predictors whose exponentials must sum to at most 1.

    An ordinal block has one such predictor for each pair of neighbouring thresholds, their difference.
    """

    design: Array
    mappings: list[Array]
    inside: Array | None = None

    @classmethod
    def of(cls, block: Block, design: Array) -> "Region | None":
        if not isinstance(block.link, Log | Ordinal):
            # A logit is valid everywhere. That includes the first state's, whose design is another than this one.
            return None
        shaped = [
            equation.mapping.reshape(len(equation.destinations) - 1, len(design), -1) for equation in block.equations
        ]
        if isinstance(block.link, Log):
            return cls(design, shaped)
        gaps = np.unique(np.vstack([mapping[:-1, 0] - mapping[1:, 0] for mapping in shaped]), axis=0)
        return cls(np.ones((1, 1)), list(gaps[:, None, None])) if len(gaps) else None

    def in_terms_of(self, transform: Array, inside: Array) -> "Region":
        return Region(self.design, [mapping @ transform for mapping in self.mappings], inside)

    def on(self, rows: Array) -> "Region":
        return replace(self, design=self.design[:, rows])

    def _etas(self, v: Array) -> list[Array]:
        return [np.moveaxis(mapping @ v.T, (0, 1), (-2, -1)) @ self.design for mapping in self.mappings]

    def slack(self, v: Array) -> Array:
        """One entry for each mapping and row. `v` may be a stack."""
        return -np.concatenate(
            [eta[..., 0, :] if eta.shape[-2] == 1 else softmax(eta, -2)[1] for eta in self._etas(v)], axis=-1
        )

    def normals(self, v: Array) -> Array:
        shares = [softmax(eta, 0)[0] for eta in self._etas(v)]
        rows = [
            (s[:, None] * self.design).reshape(-1, s.shape[1]).T @ m.reshape(-1, len(v))
            for s, m in zip(shares, self.mappings, strict=True)
        ]
        return -np.vstack(rows)

    def curvature(self, v: Array, rows: Array, multipliers: Array) -> Array:
        hessian, (which, row) = np.zeros((len(v), len(v))), np.divmod(rows, self.design.shape[1])
        for i in np.unique(which):
            if len(mapping := self.mappings[i]) > 1:
                design, (k, j) = self.design[:, row[which == i]], pairs(len(mapping))
                shares, flat = softmax(mapping @ v @ design, 0)[0], mapping.reshape(-1, len(v))
                spread = shares[k] * ((k == j)[:, None] - shares[j]) * multipliers[which == i]
                hessian -= flat.T @ kron_gram(design, spread, len(mapping)) @ flat
        return hessian

    def interior(self, v: Array) -> Array:
        assert self.inside is not None
        return self.inside

    @cached_property
    def outermost(self) -> Array:
        """A few hundred rows to start with: the extremes of each column, and a spread of the rest."""
        spread = np.arange(0, self.design.shape[1], self.design.shape[1] // 256 + 1)
        return np.unique(np.concatenate([self.design.argmin(axis=1), self.design.argmax(axis=1), spread]))

    def find_inside(self, guess: Array, positive: bool = False) -> Array:
        """A strictly valid point: `guess` if it is one, and otherwise the smallest that a linear programme finds."""
        if self.slack(guess).min() > 1e-3 and not (positive and guess.min() <= 0):
            return guess
        rows = np.vstack(
            [np.einsum("kcv,cr->krv", mapping, self.design).reshape(-1, len(guess)) for mapping in self.mappings]
        )
        scale = np.abs(rows).max(axis=0) + (np.abs(rows).max(axis=0) == 0)
        limit = np.full(len(rows), -np.log(2 * max(map(len, self.mappings))))
        bounds = [(0.01 * positive, None)] * len(guess) + [(0, 0 if positive else None)] * len(guess)
        solution = optimize.linprog(
            np.ones(2 * len(guess)), np.hstack([rows, -rows]) / np.tile(scale, 2), limit, bounds=bounds
        )
        if not solution.success:
            raise ValueError(
                "No positive coefficients give valid probabilities. The exponential prior suits link='neglog'."
                if positive
                else "No coefficients give valid probabilities at every covariate row. "
                "Add an intercept, or use link='logit'."
            )
        return (solution.x[: len(guess)] - solution.x[len(guess) :]) / scale
