"""The scale on which the loadings move to the ends of an interval.

The likelihood depends on a standard deviation s only through its square. Near zero it is therefore quadratic in the
variance, and an error of s itself is far too large. Further out, s is the better scale. The scale sqrt(1 + s^2) suits
both. For several effects, it is the Cholesky factor of their covariance plus the identity.
"""

from dataclasses import dataclass, field

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.layout import read
from memarkov.models.mixed.slots import EffectSlots
from memarkov.numerics.newton import Simplices


def moved_deviations(deviations: Array, changes: Array) -> Array:
    """Standard deviations after some changes, which are right to first order. None falls below zero."""
    total = np.hypot(1, deviations)
    moved = np.maximum(total + changes * deviations / total, 1)
    return np.sqrt(moved**2 - 1)


def moved_loadings(loadings: Array, change: Array) -> Array:
    """The same for loadings (effects, factors), up to a rotation. The factors that are at zero are left out."""
    identity = np.eye(len(loadings))
    total = np.linalg.cholesky(identity + loadings @ loadings.T)
    half_change = np.linalg.solve(total, loadings) @ np.linalg.solve(total, change).T
    moved = total + total @ (np.tril(half_change + half_change.T) - identity * half_change)
    np.fill_diagonal(moved, np.maximum(moved.diagonal(), 0))
    variances, axes = np.linalg.eigh(moved @ moved.T - identity)
    # With fewer factors than effects, the axes that continue them are those nearest to their span.
    span, _ = np.linalg.qr(loadings[:, loadings.any(axis=0)])
    nearest = np.argsort(-np.linalg.norm(span.T @ axes, axis=0))[: span.shape[1]]
    return axes[:, nearest] * np.sqrt(np.maximum(variances[nearest], 0))


@dataclass(frozen=True, eq=False)
class EffectSpace(Simplices):
    """Coordinates whose loadings move on that scale."""

    effects: EffectSlots = field(kw_only=True)

    def follow(self, x: Array, step: Array) -> Array:
        moved = super().follow(x, step)
        loadings = read(x, self.effects.loadings)
        change = read(step, self.effects.loadings)
        if not (loadings @ change.T).any():
            return moved
        return self.effects.with_loadings(moved, moved_loadings(loadings, change))
