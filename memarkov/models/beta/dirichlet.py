"""The mixing law of the beta mixture: independent Dirichlet rows, each with a mean and a dispersion."""

from functools import lru_cache

import numpy as np
from scipy import linalg, special

from memarkov.aliases import Array
from memarkov.numerics.arrays import divide, safe_log, softmax

_GAUSS_NODES = 48
# Gamma quantiles are slow, so they are computed at these normal scores and interpolated.
_SCORES = np.linspace(-4.5, 4.5, 129)


def concentrations(mean: Array, dispersion: Array) -> Array:
    """The Dirichlet parameters, kept finite and positive at dispersions of 0 and 1."""
    dispersion = np.clip(dispersion, 1e-12, 1 - 1e-9)[..., None]
    return mean * (1 - dispersion) / dispersion


def draw_rows(alpha: Array, rng: np.random.Generator) -> Array:
    """Dirichlet draws along the last axis, in logs so that tiny parameters do not underflow."""
    logs = np.log(rng.standard_gamma(alpha + 1)) - divide(rng.standard_exponential(alpha.shape), alpha, np.inf)
    return softmax(logs, axis=-1)[0]


def _gauss_rule(mean: Array, dispersion: float) -> tuple[Array, Array]:
    """Weights and two-state rows that integrate polynomials up to degree 95 exactly (Golub and Welsch)."""
    if dispersion < 1e-10 or mean.min() == 0:
        return np.ones(1), mean[None]
    if dispersion > 1 - 1e-9:
        return mean, np.eye(2)
    (a, b), k = concentrations(mean, np.array(dispersion)), np.arange(1, _GAUSS_NODES + 1)
    s = a + b
    odd = (a + k - 1) * np.where(k == 1, 1, divide(s + k - 2, s + 2 * k - 3)) / (s + 2 * k - 2)
    even = k * (b + k - 1) / ((s + 2 * k - 2) * (s + 2 * k - 1))
    nodes, vectors = linalg.eigh_tridiagonal(odd + np.append(0, even[:-1]), np.sqrt(odd * even)[:-1])
    nodes = np.clip(nodes, 1e-15, 1 - 1e-15)
    return vectors[0] ** 2, np.column_stack([nodes, 1 - nodes])


@lru_cache(maxsize=4)
def _positions(n_states: int) -> tuple[Array, Array]:
    """Fixed Sobol points (origins, destinations, points), as a cell of `_SCORES` and a position within it."""
    from scipy.stats import qmc

    points = qmc.Sobol(n_states**2, rng=np.random.default_rng(0)).random(4096 if n_states <= 20 else 1024)
    places = np.interp(special.ndtri(points.T), _SCORES, np.arange(len(_SCORES)) * (1 - 1e-9)).reshape(
        n_states, n_states, -1
    )
    return places.astype(np.int64) + len(_SCORES) * np.arange(n_states)[:, None], places % 1


@lru_cache(maxsize=128)
def _quasi_random_rows(origin: int, mean: tuple[float, ...], dispersion: float) -> Array:
    """Fixed points carried through the quantile function, so that they vary smoothly with the parameters."""
    (cell, within), target = (part[origin] for part in _positions(len(mean))), np.array(mean)[:, None]
    if dispersion < 1e-10 or target.max() == 1:
        return np.tile(target, cell.shape[1])
    alpha, levels = np.maximum(concentrations(target, np.array(dispersion)), 1e-300), special.ndtr(_SCORES)
    gammas = special.gammaincinv(alpha, levels)
    grid = np.where(gammas > 1e-50, safe_log(gammas), (np.log(levels) + special.gammaln(alpha + 1)) / alpha).ravel()
    logs = grid[cell] + within * np.diff(grid)[cell]
    rows = np.maximum(softmax(logs, axis=0)[0], 1e-30) * (target > 0)
    # Raking to the exact mean removes most of the error that remains.
    for _ in range(4):
        rows *= divide(target, rows.mean(axis=1, keepdims=True))
        rows /= rows.sum(axis=0)
    return rows


def finite_law(mean: Array, dispersion: Array) -> tuple[int, Array] | None:
    """If units differ in at most one row, and there always go one way: that origin, and a matrix for each way."""
    origin = int(dispersion.argmax())
    if np.count_nonzero(dispersion) > 1 or 0 < dispersion[origin] < 1:
        return None
    matrices = np.tile(mean, (len(mean), 1, 1))
    if dispersion[origin]:
        matrices[:, origin] = np.eye(len(mean))
    return origin, matrices


def quadrature(mean: Array, dispersion: Array) -> tuple[Array, Array]:
    """Weights and transition matrices that stand for the whole law."""
    if (finite := finite_law(mean, dispersion)) is not None:
        origin, matrices = finite
        return mean[origin, mean[origin] > 0], matrices[mean[origin] > 0]
    if len(mean) > 2:
        matrices = np.stack([_quasi_random_rows(a, tuple(mean[a]), dispersion[a]).T for a in range(len(mean))], axis=1)
        return np.full(len(matrices), 1 / len(matrices)), matrices
    (w0, rows0), (w1, rows1) = map(_gauss_rule, mean, dispersion)
    return np.outer(w0, w1).ravel(), np.stack([np.repeat(rows0, len(w1), axis=0), np.tile(rows1, (len(w0), 1))], axis=1)


def mean_spells(mean: Array, dispersion: Array) -> Array:
    """The mean over units of 1 / (the probability of leaving), for each state."""
    stay = mean.diagonal()
    margin = (1 - dispersion) * (1 - stay) - dispersion
    return np.where(margin > 0, divide(1 - 2 * dispersion, margin), np.where(stay > 0, np.inf, 1))


@lru_cache(maxsize=1)
def _legendre() -> tuple[Array, Array]:
    nodes, weights = special.roots_legendre(200)
    return (nodes + 1) / 2, weights / 2


def binary_stationary(mean: Array, dispersion: Array) -> Array:
    """The mean of the chains' stationary distributions. It is no polynomial, so this integrates over quantiles."""
    (alpha0, alpha1), (nodes, weights) = concentrations(mean, dispersion), _legendre()
    leave0 = np.maximum(special.betaincinv(alpha0[1], alpha0[0], nodes), 1e-300)[:, None]
    leave1 = np.maximum(special.betaincinv(alpha1[0], alpha1[1], nodes), 1e-300)
    share = weights @ (leave0 / (leave0 + leave1)) @ weights
    return np.array([1 - share, share])


def urn_forecast(alpha: Array, state: Array, steps: int) -> Array:
    """The state `steps` on for units with these posterior parameters, summed over every path between.

    Each move of a path adds 1 to its own parameter, as in Polya's urn. A row of NaN is unknown.
    """
    n, totals = alpha.shape[-1], alpha.sum(axis=-1)
    result = np.empty((len(state), n))
    for start in np.unique(state):
        units = np.flatnonzero(state == start)
        paths, chance = np.array([[start]]), np.ones((len(units), 1))
        for _ in range(steps):
            here = paths[:, -1]
            earlier = paths[:, :-1] == here[:, None]
            repeats = (earlier[..., None] & (paths[:, 1:, None] == np.arange(n))).sum(axis=1)
            rows = (alpha[units][:, here] + repeats) / (totals[units][:, here] + earlier.sum(axis=1))[..., None]
            chance = (chance[..., None] * np.where(chance[..., None] > 0, rows, 0)).reshape(len(units), -1)
            paths = np.column_stack([np.repeat(paths, n, axis=0), np.tile(np.arange(n), len(paths))])
        result[units] = chance.reshape(len(units), -1, n).sum(axis=1)
    return result
