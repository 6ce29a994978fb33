"""Integration of a unimodal density: importance sampling that checks itself, and tempering where that fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special
from scipy.stats import qmc

from memarkov.aliases import Array
from memarkov.numerics.arrays import softmax

LogDensity = Callable[[Array], Array]
# The checks. Errors of means are in posterior standard deviations.
MAX_MEAN_ERROR, MAX_LOG_INTEGRAL_ERROR, MAX_WEIGHT = 0.04, 0.05, 0.01
_RUNS = 16


class AccuracyError(ValueError):
    """A simulated posterior failed its own checks."""


@dataclass(frozen=True)
class Sample:
    """Weighted points (runs, points, dimensions). The runs are independent, so their spread is the error."""

    points: Array
    log_weights: Array
    method: str

    @cached_property
    def flat(self) -> Array:
        return self.points.reshape(-1, self.points.shape[2])

    @cached_property
    def weights(self) -> Array:
        return softmax(self.log_weights.ravel(), 0)[0]

    @property
    def effective_size(self) -> float:
        return 1 / float(self.weights @ self.weights) if self.weights.any() else 0.0

    @property
    def log_integral(self) -> float:
        return float(softmax(self.log_weights.ravel(), 0)[1] - np.log(self.log_weights.size))

    @property
    def log_integral_error(self) -> float:
        shares = self.weights.reshape(self.log_weights.shape).sum(axis=1)
        return float(shares.std(ddof=1) * np.sqrt(len(shares)))

    @cached_property
    def mean(self) -> Array:
        return self.weights @ self.flat

    @cached_property
    def covariance(self) -> Array:
        centred = (self.flat - self.mean) * np.sqrt(self.weights)[:, None]
        return centred.T @ centred

    @cached_property
    def mean_errors(self) -> Array:
        parts = (self.weights.reshape(len(self.points), 1, -1) @ (self.points - self.mean))[:, 0]
        return parts.std(axis=0, ddof=1) * np.sqrt(len(parts))

    @property
    def relative_error(self) -> float:
        return float((self.mean_errors / np.sqrt(self.covariance.diagonal() + 1e-300)).max())

    @property
    def passes(self) -> bool:
        accurate = self.relative_error < MAX_MEAN_ERROR and self.log_integral_error < MAX_LOG_INTEGRAL_ERROR
        return accurate and self.effective_size > 1_000 and self.weights.max() < MAX_WEIGHT

    def draws(self, size: int, rng: np.random.Generator) -> Array:
        """Equally weighted points, in random order."""
        return rng.permutation(self.flat[_systematic(self.weights, size, rng)])


def _systematic(weights: Array, size: int, rng: np.random.Generator) -> Array:
    cumulative = weights.cumsum()
    return np.searchsorted(cumulative, (np.arange(size) + rng.random()) / size * cumulative[-1], side="right")


@dataclass(frozen=True)
class Proposal:
    """A multivariate t. Its tails outlast those of a log-concave density, so the weights are bounded."""

    centre: Array
    root: Array

    @property
    def freedom(self) -> int:
        return 4 + 2 * (len(self.centre) // 5)

    def standardised(self, points: Array) -> Array:
        return linalg.solve_triangular(self.root, (points - self.centre).T, lower=True, check_finite=False).T

    def log_density(self, standard: Array) -> Array:
        nu, d = self.freedom, len(self.centre)
        constant = special.gammaln((nu + d) / 2) - special.gammaln(nu / 2) - d / 2 * np.log(nu * np.pi)
        return (
            constant
            - np.log(self.root.diagonal()).sum()
            - (nu + d) / 2 * np.log1p(np.einsum("ij,ij->i", standard, standard) / nu)
        )

    def draw(self, runs: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points and their log-densities, each run from one Sobol net under its own random digital shift."""
        d, nu = len(self.centre), self.freedom
        net = (qmc.Sobol(d + nu // 2, rng=rng).random(size) * 2**30).astype(np.uint32)
        shifts = rng.integers(2**30, size=(runs, 1, net.shape[1]), dtype=np.uint32)
        uniforms = ((net ^ shifts).reshape(runs * size, -1) + 0.5) / 2**30
        standard = special.ndtri(uniforms[:, :d]) * np.sqrt(
            nu / (-2 * np.log(uniforms[:, d:]).sum(axis=1, keepdims=True))
        )
        return self.centre + standard @ self.root.T, self.log_density(standard)

    def refitted(self, points: Array, weights: Array) -> "Proposal":
        """Matched to a weighted sample, but held toward this proposal as far as the sample is small."""
        trust = 1 / (1 + (len(self.centre) + 2) * (weights @ weights))
        standard = self.standardised(points)
        mean = weights @ standard
        spread = ((standard - mean).T * weights) @ (standard - mean) * (1 - 1 / self.freedom)
        inner = np.linalg.cholesky(trust * spread + (1 - trust) * np.eye(len(mean)))
        return Proposal(self.centre + self.root @ mean, self.root @ inner)


def _power_for(log_weights: Array, least: float, most: float = 1.0) -> float:
    """The largest power up to `most` at which the weights keep this share of the finite points' effective size."""
    finite = log_weights[np.isfinite(log_weights)]
    power = most
    while len(finite) and 1 / (softmax(power * finite, 0)[0] ** 2).sum() < least * len(finite):
        power *= 0.8
    return power


def adapt(log_density: LogDensity, proposal: Proposal, rng: np.random.Generator) -> tuple[Proposal, float]:
    """The best of a few successive proposals, and the share of its points that are effective."""
    size, best = 1 << max(10, int(np.log2(100 * len(proposal.centre)))), (proposal, 0.0)
    for turn in range(10):
        points, logs = proposal.draw(1, size, rng)
        log_weights = log_density(points) - logs
        efficiency = Sample(points[None], log_weights[None], "").effective_size / size
        stalled = turn >= 2 and efficiency < 1.15 * best[1] and best[1] > 0.05
        best = max(best, (proposal, efficiency), key=lambda pair: pair[1])
        if efficiency > 0.6 or stalled:
            break
        if np.isfinite(log_weights).sum() < 10:
            proposal = Proposal(proposal.centre, proposal.root / 3)
        else:
            proposal = proposal.refitted(points, softmax(_power_for(log_weights, 0.15) * log_weights, 0)[0])
    return best


def importance_sample(log_density: LogDensity, proposal: Proposal, size: int, rng: np.random.Generator) -> Sample:
    """About `size` weighted points."""
    points, logs = proposal.draw(_RUNS, 1 << int(np.ceil(np.log2(size / _RUNS))), rng)
    return Sample(
        points.reshape(_RUNS, -1, points.shape[1]),
        (log_density(points) - logs).reshape(_RUNS, -1),
        "importance sampling",
    )


def temper(log_density: LogDensity, proposal: Proposal, size: int, rng: np.random.Generator) -> Sample:
    """Sequential Monte Carlo from the proposal to the density, with Crank-Nicolson moves, in independent runs."""
    each, d = 1 << int(np.log2(size / _RUNS)), len(proposal.centre)
    points, base = proposal.draw(_RUNS, each, rng)
    target, log_integrals, power, stride = log_density(points), np.zeros(_RUNS), 0.0, 0.5
    while power < 1:
        rise = _power_for(target - base, 0.6, 1 - power)
        weights, totals = softmax((rise * (target - base)).reshape(_RUNS, each), 1)
        if not np.isfinite(totals).all() or rise < 1e-6:
            raise AccuracyError(
                "The posterior could not be simulated: too little of the prior is valid. "
                "Use fewer terms, or link='logit'."
            )
        chosen = np.concatenate([run * each + _systematic(row, each, rng) for run, row in enumerate(weights)])
        points, base, target = points[chosen], base[chosen], target[chosen]
        power, log_integrals = min(power + rise + 1e-12, 1.0), log_integrals + totals - np.log(each)
        shape = proposal.refitted(points, np.full(len(points), 1 / len(points)))
        here = origin = shape.standardised(points)
        for move in range(100):
            there = np.sqrt(1 - stride**2) * here + stride * rng.standard_normal(here.shape)
            moved = shape.centre + there @ shape.root.T
            new_base, new_target = proposal.log_density(proposal.standardised(moved)), log_density(moved)
            odds = (
                power * (new_target - target)
                + (1 - power) * (new_base - base)
                + ((there**2).sum(axis=1) - (here**2).sum(axis=1)) / 2
            )
            taken = odds > -rng.standard_exponential(len(odds))
            points, here = np.where(taken[:, None], moved, points), np.where(taken[:, None], there, here)
            base, target = np.where(taken, new_base, base), np.where(taken, new_target, target)
            stride = min(stride * np.exp(taken.mean() - 0.3), 1.0)
            if move >= 2 and ((here * origin).sum(axis=0) / (origin**2).sum(axis=0)).max() < (
                0.3 if power < 1 else 0.15
            ):
                break
    return Sample(
        points.reshape(_RUNS, each, d), np.repeat(log_integrals[:, None], each, axis=1), "sequential Monte Carlo"
    )


def integrate(
    log_density: LogDensity,
    proposal: Proposal,
    natural: Callable[[Array], Array],
    cost: float,
    precision: float,
    rng: np.random.Generator,
) -> Sample:
    """A checked sample of `natural(points)`.

    It aims at errors of `precision` standard deviations while that is cheap, `cost` being the work of one
    point. It spends more to pass its checks, and raises if it cannot.
    """
    proposal, efficiency = adapt(log_density, proposal, rng)
    d = len(proposal.centre)
    cheap, most = 2e7 / (cost + 10 * d), min(max(1e9 / (cost + 10 * d), 8_192), 1.6e7 / d)
    least = 2_000 / max(efficiency, 1e-9)
    size, sample = max(least, min(precision**-2 / max(efficiency, 1e-9), cheap)), None
    for method, first, last in ((importance_sample, size, most), (temper, 8_192, max(most / 8, 8_192))):
        while first <= last:
            sample = method(log_density, proposal, int(first), rng)
            sample = Sample(natural(sample.points), sample.log_weights, sample.method)
            if sample.passes:
                return sample
            first *= 4
    assert sample is not None
    raise AccuracyError(
        f"The simulated posterior failed its accuracy check: its means are uncertain by {sample.relative_error:.2f} "
        f"posterior standard deviations and its log marginal likelihood by {sample.log_integral_error:.2f}. "
        "Use fewer terms, a narrower prior, or forbidden= for moves that cannot happen."
    )
