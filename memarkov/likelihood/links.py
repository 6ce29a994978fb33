"""Links from m linear predictors to the probabilities of m + 1 destinations, the reference last.

Arrays are destinations by rows. An information holds the upper triangle of each row's m x m matrix.
"""

from functools import cache

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.numerics.arrays import divide, safe_log


@cache
def pairs(m: int) -> tuple[Array, ...]:
    return np.triu_indices(m)


def _with_diagonal(off_diagonal: Array, diagonal: Array) -> Array:
    k, j = pairs(len(diagonal))
    off_diagonal[k == j] += diagonal
    return off_diagonal


class Link:
    """`probabilities`, `log_probabilities` and `values` also take stacks, with leading axes."""

    def probabilities(self, eta: Array) -> Array:
        """Not checked: outside the valid region some are negative."""
        return np.exp(self.log_probabilities(eta))

    def log_probabilities(self, eta: Array) -> Array:
        raise NotImplementedError

    def values(self, eta: Array, counts: Array) -> Array:
        """The log-likelihood of the counts."""
        seen = np.flatnonzero(counts)
        return self.log_probabilities(eta).reshape(*eta.shape[:-2], -1)[..., seen] @ counts.ravel()[seen]

    def derivatives(self, eta: Array, counts: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient in each predictor, and the information."""
        raise NotImplementedError

    def outcome_scores(self, eta: Array) -> Array:
        """The gradient of each destination's log-probability: destinations by predictors by rows."""
        outcomes = np.eye(len(eta) + 1)[:, :, None] * np.ones(eta.shape[1])
        return np.array([self.derivatives(eta, outcome)[1] for outcome in outcomes])

    def weighted_jacobian(self, eta: Array, weights: Array) -> Array:
        """The sums of dp / d eta under each row of `weights`, as destinations by predictors by weightings."""
        raise NotImplementedError

    def start(self, shares: Array) -> Array:
        """The predictors that give these probabilities."""
        raise NotImplementedError

    def finite_directions(self, alive: Array) -> Array:
        """An information that is zero just where predictors can run off, if only the `alive` cells have any chance."""
        raise NotImplementedError


class Logit(Link):
    def _parts(self, eta: Array) -> tuple[Array, Array, Array | float]:
        """Unnormalised probabilities but the reference's, their total with it, and the shift that keeps them finite."""
        if eta.max(initial=0) < 300:
            odds = np.exp(eta)
            return odds, odds.sum(axis=-2, keepdims=True) + 1, 0.0
        top = eta.max(axis=-2, keepdims=True).clip(min=0)
        odds = np.exp(eta - top)
        return odds, odds.sum(axis=-2, keepdims=True) + np.exp(-top), top

    def log_probabilities(self, eta: Array) -> Array:
        _, total, top = self._parts(eta)
        log_total = np.log(total) + top
        return np.concatenate([eta - log_total, -log_total], axis=-2)

    def values(self, eta: Array, counts: Array) -> Array:
        _, total, top = self._parts(eta)
        return eta.reshape(*eta.shape[:-2], -1) @ counts[:-1].ravel() - (np.log(total) + top)[..., 0, :] @ counts.sum(
            axis=0
        )

    def derivatives(self, eta: Array, counts: Array) -> tuple[float, Array, Array]:
        p, total, top = self._parts(eta)
        size, (k, j) = counts.sum(axis=0), pairs(len(eta))
        value = np.einsum("ij,ij->", counts[:-1], eta) - size @ (np.log(total) + top)[0]
        p /= total
        expected = p * size
        information = expected[k] * p[j]
        return (
            float(value),
            counts[:-1] - expected,
            _with_diagonal(np.negative(information, out=information), expected),
        )

    def outcome_scores(self, eta: Array) -> Array:
        odds, total, _ = self._parts(eta)
        return np.eye(len(eta) + 1, len(eta))[:, :, None] - odds / total

    def weighted_jacobian(self, eta: Array, weights: Array) -> Array:
        p, total, _ = self._parts(eta)
        p /= total
        m = len(eta)
        k, j = pairs(m)
        sums = np.empty((m + 1, m, len(weights)))
        sums[k, j] = sums[j, k] = -((p[k] * p[j]) @ weights.T)
        sums[range(m), range(m)] += p @ weights.T
        sums[m] = -sums[:m].sum(axis=0)
        return sums

    def start(self, shares: Array) -> Array:
        return np.log(shares[:-1] / shares[-1])

    def finite_directions(self, alive: Array) -> Array:
        k, j = pairs(len(alive) - 1)
        return _with_diagonal(-divide(alive[k] * alive[j], alive.sum(axis=0)), alive[:-1])


class Log(Link):
    """Probabilities exp(eta), of which the reference takes what is left."""

    def _rest(self, eta: Array) -> Array:
        eta = np.minimum(eta, 50)
        return -np.expm1(eta) if eta.shape[-2] == 1 else 1 - np.exp(eta).sum(axis=-2, keepdims=True)

    def probabilities(self, eta: Array) -> Array:
        return np.concatenate([np.exp(np.minimum(eta, 50)), self._rest(eta)], axis=-2)

    def log_probabilities(self, eta: Array) -> Array:
        return np.concatenate([eta, safe_log(self._rest(eta))], axis=-2)

    def derivatives(self, eta: Array, counts: Array) -> tuple[float, Array, Array]:
        rest, (k, j) = np.where(counts[-1] > 0, self._rest(eta)[0], 1), pairs(len(eta))
        odds = np.exp(np.minimum(eta, 50)) / np.maximum(rest, 1e-100)
        pull = odds * counts[-1]
        value = np.einsum("ij,ij->", counts[:-1], eta) + counts[-1] @ safe_log(rest)
        return float(value), counts[:-1] - pull, _with_diagonal(pull[k] * odds[j], pull)

    def weighted_jacobian(self, eta: Array, weights: Array) -> Array:
        m = len(eta)
        signs = np.vstack([np.eye(m), -np.ones(m)])
        return signs[:, :, None] * (np.exp(np.minimum(eta, 50)) @ weights.T)

    def start(self, shares: Array) -> Array:
        return np.log(shares[:-1])

    def finite_directions(self, alive: Array) -> Array:
        return _with_diagonal(np.zeros((len(pairs(len(alive) - 1)[0]), alive.shape[1])), alive[:-1])


class Ordinal(Link):
    """Cumulative logits: predictor k is the log-odds of a destination up to k."""

    def probabilities(self, eta: Array) -> Array:
        crossed = np.diff(eta, axis=-2).min(axis=-2, keepdims=True, initial=0)
        return np.exp(self.log_probabilities(eta)) + np.where(crossed < -1e-9, crossed, 0)

    def log_probabilities(self, eta: Array) -> Array:
        below = np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))
        above = below - eta
        # The difference of two logistic functions as a product, which cannot cancel.
        between = below[..., 1:, :] + above[..., :-1, :] + safe_log(-np.expm1(np.minimum(-np.diff(eta, axis=-2), 0)))
        return np.concatenate([below[..., :1, :], between, above[..., -1:, :]], axis=-2)

    def derivatives(self, eta: Array, counts: Array) -> tuple[float, Array, Array]:
        below, (k, j) = special.expit(eta), pairs(len(eta))
        push = 1 / np.expm1(np.where(counts[1:-1] > 0, np.diff(eta, axis=0), 1).clip(1e-100, 700))
        stiffness = counts[1:-1] * push * (1 + push)
        beside = counts[:-1] + counts[1:]
        gradient, diagonal = counts[:-1] - beside * below, beside * below * (1 - below)
        gradient[1:] += counts[1:-1] * push
        gradient[:-1] -= counts[1:-1] * push
        diagonal[1:] += stiffness
        diagonal[:-1] += stiffness
        information = np.zeros((len(k), eta.shape[1]))
        information[j == k + 1] = -stiffness
        return float(self.values(eta, counts)), gradient, _with_diagonal(information, diagonal)

    def weighted_jacobian(self, eta: Array, weights: Array) -> Array:
        m = len(eta)
        below = special.expit(eta)
        signs = np.eye(m + 1, m) - np.eye(m + 1, m, -1)
        return signs[:, :, None] * ((below * (1 - below)) @ weights.T)

    def start(self, shares: Array) -> Array:
        return special.logit(shares.cumsum()[:-1])

    def finite_directions(self, alive: Array) -> Array:
        below = alive.cumsum(axis=0)
        return Log().finite_directions(1.0 * ((below > 0) & (below < below[-1])))


# The paper's exp(-z b) is the log link with the sign of the coefficients reversed.
LINKS: dict[str, Link] = {"logit": Logit(), "log": Log(), "neglog": Log(), "ordinal": Ordinal()}
