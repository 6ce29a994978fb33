"""Starts for a mixture of chains: random ones, and then merge-and-resplit moves from the best so far."""

from collections.abc import Iterable

import numpy as np

from memarkov.aliases import Array
from memarkov.estimation.em import BatchedEM
from memarkov.numerics.arrays import draw_categories, softmax
from memarkov.report.alerts import progress

_FIRST_STARTS = 16
_ELITE = 6
_ROUNDS = 40
# A start of a later round takes about this many steps.
_STEPS_OF_A_START = 30
# A bootstrap needs hundreds of searches, and their spread matters more than the last digits of each.
_REFIT_MOVES = 32
_REFIT_PATIENCE = 3


class Explorer:
    """Keeps every finished EM run, and breeds new starts from the best of them.

    Attributes
    ----------
    starts, moves : int
        How many runs began at random, and how many from a move.
    """

    def __init__(self, em: BatchedEM, rng: np.random.Generator) -> None:
        self.em = em
        self.rng = rng
        self.starts = 0
        self.moves = 0
        self._points = np.zeros((0, len(em.layout)))
        self._values = np.zeros(0)
        self._features = em.features

    def hits(self) -> int:
        """How many runs reached the best value."""
        return int((self._values > self._values.max() - self.em.precision).sum())

    @property
    def _is_spent(self) -> bool:
        """Whether it has done all the work that its EM allows."""
        return (self.starts + self.moves) * _STEPS_OF_A_START > self.em.most_steps

    def elite(self) -> tuple[Array, Array]:
        """The best few solutions that differ, best first, and their log-likelihoods."""
        best, *others = np.argsort(-self._values)
        chosen = [best]
        for run in others:
            if len(chosen) < _ELITE and self._values[run] < self._values[chosen[-1]] - self.em.precision:
                chosen.append(run)
        return self._points[chosen], self._values[chosen]

    def explore(self, n_starts: int | None) -> None:
        """Rounds of moves go on until several in a row bring nothing. Their number never depends on the clock."""
        if self.em.n_classes == 1:
            self._develop(self._random_starts(4))
            return
        self._develop(self._random_starts(n_starts or _FIRST_STARTS))
        looks_easy = self.hits() >= max(self.starts / 2, 2)
        size = int(np.clip(1.3e-3 / self.em.cost, 32, 64))
        patience = int(np.clip(len(self.em.layout) // 10, 4, 15))
        self._breed(progress(range(_ROUNDS), "Mixture search"), size, patience, looks_easy)

    def explore_again(self, estimate: Array) -> None:
        """A shorter search on a resample, in which the estimate is one start among the others."""
        # A little smoothing first lets probabilities at zero come off it if the resample wants that.
        smoothed = self.em.run(estimate[None], np.array([[0.1], [0.01]]))
        if self.em.n_classes == 1:
            self._points, self._values = self.em.accelerate(smoothed, 5)
            return
        self._develop(self._random_starts(_FIRST_STARTS), ready=smoothed)
        most_agree = self.hits() > len(self._values) / 2
        if not most_agree:
            self._breed(range(_ROUNDS), _REFIT_MOVES, _REFIT_PATIENCE, looks_easy=False)

    def _breed(self, rounds: Iterable[int], size: int, patience: int, looks_easy: bool) -> None:
        """Try `size` starts a round, until `patience` rounds in a row bring nothing, or the first if it looks easy."""
        idle = 0
        for _ in rounds:
            before = self._values.max()
            fresh = [] if looks_easy else [self._random_starts(size // 4)]
            self._develop(np.vstack([*fresh, self._moved_starts(size - size // 4)]), keep=0.25)
            if self._values.max() > before + self.em.precision:
                idle = 0
                looks_easy = False
            else:
                idle += 1
            if looks_easy or idle >= patience or self._is_spent:
                return

    def _develop(self, points: Array, keep: float = 1.0, ready: Array | None = None) -> None:
        """Smoothed steps for all but the `ready`, and EM to near convergence for the share `keep` that then leads."""
        strength = np.exp(self.rng.uniform(np.log(0.1), np.log(100), len(points)))
        points = self.em.run(points, np.geomspace(strength, strength.clip(max=1) / 20, 12))
        if ready is not None:
            points = np.vstack([ready, points])
        points, values = self.em.accelerate(points, 3)
        leaders = np.argsort(-values)[: int(keep * len(points))]
        points, values = self.em.accelerate(points[leaders], 12)
        self._points = np.vstack([self._points, points])
        self._values = np.append(self._values, values)

    def _random_starts(self, size: int) -> Array:
        """Half scatter around the pooled chain, and half gather the patterns around random ones of them."""
        self.starts += size
        pooled = np.repeat(self.em.pooled, size, axis=0)
        points = self.em.scattered(size, self.rng)
        half = size // 2
        if half:
            centres = self.rng.integers(len(self._features), size=(half, self.em.n_classes))
            closeness = self._features[centres] @ self._features.T
            is_nearest = closeness == closeness.max(axis=1, keepdims=True)
            points[:half] = self.em.maximise(pooled[:half], np.float32(0.01) + is_nearest, 1.0)
        return points

    def _moved_starts(self, size: int) -> Array:
        """From good solutions: free one class and refill it from another, or else forget some patterns' classes."""
        self.moves += size
        rng = self.rng
        n_classes = self.em.n_classes
        elite = self.elite()[0]
        parents = elite[np.minimum(rng.geometric(0.4, size) - 1, len(elite) - 1)]
        posterior = self.em.posterior(parents)

        start = np.arange(size)
        kind = rng.random((size, 1, 1))
        freed = rng.integers(n_classes, size=size)
        partner = (freed + rng.integers(1, n_classes, size=size)) % n_classes
        donor = (freed + rng.integers(1, n_classes, size=size)) % n_classes
        donor = np.where(rng.random(size) < 0.3, partner, donor)

        # The freed class's members all join its partner, or each goes to the class that suits it next best.
        merged = posterior.copy()
        merged[start, partner] += merged[start, freed]
        logs = self.em.class_logs(parents)
        logs[start, freed] = -np.inf
        moved = np.where(kind < 0.4, merged, softmax(logs, axis=1)[0])

        members = moved[start, donor]
        leaving = self._split(members)
        moved[start, freed] = members * leaving
        moved[start, donor] = members * (1 - leaving)

        is_remembered = rng.random((size, 1, len(self._features))) > rng.uniform(0.05, 0.5, (size, 1, 1))
        forgetful = np.where(is_remembered, posterior, 1 / n_classes)
        moved = np.where(kind > 0.8, forgetful, moved)
        return self.em.maximise(parents, np.maximum(moved, 1e-15, dtype=np.float32), 0.2)

    def _split(self, members: Array) -> Array:
        """The share of each pattern that leaves a class: those nearer to one member than another, or an extreme few.

        `members` and the result are (starts, patterns).
        """
        chances = members * self.em.weights**0.5 + 1e-12
        one = self._features[draw_categories(chances, self.rng)]
        other = self._features[draw_categories(chances, self.rng)]
        side = (one - other) @ self._features.T
        is_member = members > 0.1 * members.max(axis=1, keepdims=True)
        farthest = np.where(is_member, side, 0).max(axis=1)
        cut = farthest * self.rng.uniform(-1, 1.3, len(members)).clip(0, 0.999)
        of_the_rest = np.where(cut > 0, 1e-4, 0.02)
        return np.where(side > cut[:, None], 0.98, of_the_rest[:, None])
