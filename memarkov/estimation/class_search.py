"""The search for a mixture's best fit: batched starts, then merge-and-resplit moves, each finished by Newton."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.em import BatchedEM
from memarkov.likelihood.layout import Layout
from memarkov.likelihood.mixture import MixtureObjective
from memarkov.numerics.arrays import dense, draw_categories, softmax
from memarkov.numerics.newton import Optimum, maximize_on_simplices
from memarkov.report.alerts import progress

_FIRST_STARTS, _ELITE, _MAX_ROUNDS = 16, 6, 40
# Log-likelihoods this close count as one optimum.
_SAME = 0.01
# A bootstrap needs hundreds of searches, and their spread matters more than the last digits of each.
_REFIT_MOVES, _REFIT_PATIENCE = 32, 3


def search(
    objective: MixtureObjective,
    layout: Layout,
    rng: np.random.Generator,
    maxiter: int,
    n_starts: int | None,
    seeds: list[Array],
) -> Optimum:
    """The best optimum found. `seeds` are starts that it must not fall below."""
    sample = _subsample(objective, layout, rng)
    explorer = _Explorer(sample, layout, rng)
    explorer.explore(n_starts)
    best = _best_found(objective, sample, explorer, seeds, maxiter)
    return replace(best, details={"starts": explorer.starts, "moves": explorer.moves, "best_found": explorer.hits()})


def search_again(objective: MixtureObjective, layout: Layout, rng: np.random.Generator, estimate: Array) -> Optimum:
    """A shorter search on a resample, in which the estimate is one start among the others."""
    sample = _subsample(objective, layout, rng)
    explorer = _Explorer(sample, layout, rng)
    explorer.explore_again(estimate)
    return _best_found(objective, sample, explorer, [], 300)


def _best_found(
    objective: MixtureObjective, sample: MixtureObjective, explorer: "_Explorer", seeds: list[Array], maxiter: int
) -> Optimum:
    """The best of what an explorer found on a sample, finished on all the data."""
    layout = explorer.em.layout
    points, values = explorer.elite()
    if sample is not objective:
        points, values = _confirm(objective, layout, points, values)
    return _finish(objective, layout, points, values, seeds, maxiter)


def _subsample(objective: MixtureObjective, layout: Layout, rng: np.random.Generator) -> MixtureObjective:
    """Enough patterns to tell the basins apart, kept with probability in proportion to their weight."""
    size, weights = max(2_500, 12 * len(layout)), objective.weights
    if len(weights) < 1.5 * size:
        return objective
    chance = weights / weights.sum() * size
    for _ in range(3):
        chance = np.minimum(chance * size / chance.clip(max=1).sum(), 1)
    kept = np.flatnonzero(rng.random(len(weights)) < chance)
    return MixtureObjective(objective.likelihood.take(kept), weights[kept] / chance[kept] * chance.min())


def _confirm(objective: MixtureObjective, layout: Layout, points: Array, values: Array) -> tuple[Array, Array]:
    """Rank on all the data the solutions that the subsample could not tell apart."""
    points = points[values > values[0] - len(layout)]
    points, values = BatchedEM(objective, layout).accelerate(points, 2 if len(points) == 1 else 6)
    order = np.argsort(-values)
    return points[order], values[order]


def polish(objective: MixtureObjective, layout: Layout, point: Array, maxiter: int) -> Optimum:
    """Newton from an EM solution, whose vanishing probabilities are first put on the boundary."""
    trimmed = layout.space.normalise(np.where(layout.space.bounded & (point < 1e-5), 0, point))
    better = objective.value(trimmed) > objective.value(point) - 0.01
    return maximize_on_simplices(objective, layout.space, trimmed if better else point, maxiter)


def _finish(
    objective: MixtureObjective, layout: Layout, points: Array, values: Array, seeds: list[Array], maxiter: int
) -> Optimum:
    """Finish the leader, and those so close behind that EM may have ranked them wrongly."""
    best = polish(objective, layout, points[0], maxiter)
    unfinished = best.value - objective.value(points[0])
    for point, value in zip(points[1:], values[1:], strict=True):
        if value > values[0] - min(3 * unfinished + 0.05, 2.0) or not best.converged:
            best = max(best, polish(objective, layout, point, maxiter), key=_merit)
    for seed in seeds:
        if objective.value(seed) > best.value:
            best = maximize_on_simplices(objective, layout.space, seed, maxiter)
    return best


def _merit(optimum: Optimum) -> float:
    return optimum.value + 1e-6 * optimum.converged


class _Explorer:
    """Keeps every finished EM run, and breeds new starts from the best of them."""

    def __init__(self, objective: MixtureObjective, layout: Layout, rng: np.random.Generator) -> None:
        self.em, self.rng = BatchedEM(objective, layout), rng
        self.n_classes = self.em.slots.n_classes
        self.points, self.values = np.zeros((0, len(layout))), np.zeros(0)
        self.starts = self.moves = 0
        # The inner product of two rows measures how alike two patterns are.
        counts = dense(objective.likelihood.counts)
        self.features = np.sqrt(counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)

    def hits(self) -> int:
        return int((self.values > self.values.max() - _SAME).sum())

    def elite(self) -> tuple[Array, Array]:
        """The best few solutions that differ, best first."""
        order = np.argsort(-self.values)
        chosen = [order[0]]
        for i in order[1:]:
            if len(chosen) < _ELITE and self.values[i] < self.values[chosen[-1]] - _SAME:
                chosen.append(i)
        return self.points[chosen], self.values[chosen]

    def explore(self, n_starts: int | None) -> None:
        """Rounds of moves go on until several in a row bring nothing. Their number never depends on the clock."""
        if self.n_classes == 1:
            return self._develop(self._random_starts(4), keep=1.0)
        self._develop(self._random_starts(n_starts or _FIRST_STARTS), keep=1.0)
        easy = self.hits() >= self.starts / 2
        size = int(np.clip(1.3e-3 / self.em.cost, 32, 64))
        patience = int(np.clip(len(self.em.layout) // 10, 4, 15))
        self._breed(progress(range(_MAX_ROUNDS), "Mixture search"), size, patience, easy)

    def explore_again(self, estimate: Array) -> None:
        """If most of the first starts agree on the best value, there is nothing more to look for."""
        # A little smoothing first lets probabilities at zero come off it if the resample wants that.
        smoothed = self.em.run(estimate[None], np.array([0.1, 0.01]))[0]
        if self.n_classes == 1:
            self.points, self.values = self.em.accelerate(smoothed, 5)
            return
        self._develop(self._random_starts(_FIRST_STARTS), keep=1.0, ready=smoothed)
        if self.hits() <= len(self.values) / 2:
            self._breed(range(_MAX_ROUNDS), _REFIT_MOVES, _REFIT_PATIENCE, easy=False)

    def _breed(self, rounds: Iterable[int], size: int, patience: int, easy: bool) -> None:
        """Try `size` starts a round, until `patience` rounds in a row bring nothing, or one if it looks `easy`."""
        idle = 0
        for _ in rounds:
            before = self.values.max()
            fresh = [] if easy else [self._random_starts(size // 4)]
            self._develop(np.vstack([*fresh, self._moved_starts(size - size // 4)]), keep=0.25)
            idle = 0 if self.values.max() > before + _SAME else idle + 1
            easy = easy and idle > 0
            if easy or idle >= patience:
                return

    def _develop(self, points: Array, keep: float, ready: Array | None = None) -> None:
        """Smoothed steps for all but the `ready`, and EM to near convergence for the share `keep` that then leads."""
        strength = np.exp(self.rng.uniform(np.log(0.1), np.log(100), len(points)))
        points, values = self.em.run(points, np.geomspace(strength, strength.clip(max=1) / 20, 12))
        points, values = self.em.accelerate(points if ready is None else np.vstack([ready, points]), 3)
        points, values = self.em.accelerate(points[np.argsort(-values)[: int(keep * len(points))]], 12)
        self.points, self.values = np.vstack([self.points, points]), np.append(self.values, values)

    def _random_starts(self, size: int) -> Array:
        """Half scatter around the pooled chain, and half gather the patterns around random ones of them."""
        self.starts += size
        pooled, half = np.repeat(self.em.pooled, size, axis=0), size // 2
        points = self.em.normalised(np.sqrt(pooled) * self.rng.standard_exponential(pooled.shape))
        if half:
            closeness = (
                self.features[self.rng.integers(len(self.features), size=(half, self.n_classes))] @ self.features.T
            )
            nearest = closeness == closeness.max(axis=1, keepdims=True)
            points[:half] = self.em.maximise(pooled[:half], np.float32(0.01) + nearest, 1.0)
        return points

    def _moved_starts(self, size: int) -> Array:
        """From good solutions: free one class and refill it from another, or else forget some units' classes."""
        self.moves += size
        rng, rows, elite = self.rng, np.arange(size), self.elite()[0]
        parents = elite[np.minimum(rng.geometric(0.4, size) - 1, len(elite) - 1)]
        posterior, kind = self.em.expect(parents)[0], rng.random((size, 1, 1))
        freed = rng.integers(self.n_classes, size=size)
        partner, donor = ((freed + rng.integers(1, self.n_classes, size=size)) % self.n_classes for _ in range(2))
        donor = np.where(rng.random(size) < 0.3, partner, donor)

        merged = posterior.copy()
        merged[rows, partner] += merged[rows, freed]
        logs = self.em.class_logs(parents)
        logs[rows, freed] = -np.inf
        moved = np.where(kind < 0.4, merged, softmax(logs, axis=1)[0])
        members = moved[rows, donor]
        part = self._split(members)
        moved[rows, freed], moved[rows, donor] = members * part, members * (1 - part)

        remembered = rng.random((size, 1, len(self.features))) > rng.uniform(0.05, 0.5, (size, 1, 1))
        moved = np.where(kind > 0.8, np.where(remembered, posterior, 1 / self.n_classes), moved)
        return self.em.maximise(parents, np.maximum(moved, 1e-15, dtype=np.float32), 0.2)

    def _split(self, members: Array) -> Array:
        """Which of a class's patterns leave it: those nearer to one member than another, or an extreme few."""
        rng, size = self.rng, len(members)
        one, other = (self.features[draw_categories(members * self.em.weights**0.5 + 1e-12, rng)] for _ in range(2))
        side = (one - other) @ self.features.T
        farthest = np.where(members > 0.1 * members.max(axis=1, keepdims=True), side, 0).max(axis=1)
        cut = farthest * rng.uniform(-1, 1.3, size).clip(0, 0.999)
        return np.where(side > cut[:, None], 0.98, np.where(cut > 0, 1e-4, 0.02)[:, None])
