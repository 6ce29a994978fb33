"""EM for a mixture of chains, for many starts at once."""

from functools import cached_property

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.likelihood.chain import Chain
from memarkov.likelihood.layout import ONE, ZERO, Layout, read, selection
from memarkov.likelihood.mixture import LogitShares, Mixture
from memarkov.likelihood.rows import Weighted
from memarkov.numerics.arrays import blocks, dense

ClassObjective = Weighted[Mixture[Chain]]

_TINY = 1e-30
# The logarithm of what a class cannot do. That of _TINY would outweigh the other classes on a long sequence.
_RULED_OUT = -1e15
# Posteriors stop at exp(this), which avoids subnormal numbers. Those are many times slower.
_LEAST_LOG = -40


class BatchedEM:
    """Each step works on a stack of points, (starts, coordinates), in single precision.

    A class's share is treated as one more entry of its table, which every pattern counts once. Both steps are then one
    matrix product with the counts.

    *Smoothing* adds that many pseudo-moves to every row of every class, in the proportions of the pooled data. It stops
    a probability from reaching zero early, which EM could never undo.

    Attributes
    ----------
    counts : array (patterns, 1 + events)
    pooled : array (1, coordinates)
        The point at which every class is the pooled chain.
    measured : bool array (coordinates,)
        Those by which the length of a step is judged.
    precision : float
        Log-likelihoods this close count as one optimum.
    most_steps : float
        The steps, for all its starts together, after which a search takes no further round.
    most_climbs : int or None
        The solutions that Newton's method may be given to finish.
    """

    precision = 0.01
    most_steps = np.inf
    most_climbs: int | None = None

    def __init__(self, objective: ClassObjective, layout: Layout) -> None:
        mixture = objective.component
        self.layout = layout
        self.weights = objective.weights
        self.n_classes = mixture.n_classes
        self._chain = mixture.component
        self._has_gaps = len(self._chain.unseen) > 0

        self._logit = None
        if isinstance(mixture.prior, LogitShares):
            self._logit = mixture.prior
            share_slots = np.full((self.n_classes, 1), ONE)
            self._logit_step = _bounded_step(mixture.prior.design, self.weights)
        else:
            share_slots = mixture.prior.slots
        self._slots = np.hstack([share_slots, mixture.slots])
        self._ruled_out = self._slots == ZERO
        self._rules_out = bool(self._ruled_out.any())
        self._select = selection(self._slots.ravel(), len(layout))
        self._group_starts = np.flatnonzero(np.diff(layout.group, prepend=-2))
        self._group_sizes = np.diff(self._group_starts, append=len(layout))

        self.counts = np.hstack([np.ones((len(self.weights), 1)), dense(self._chain.counts)])
        self._by_event = np.ascontiguousarray(self.counts.T, dtype=np.float32)
        self._by_pattern = (self.counts * self.weights[:, None]).astype(np.float32)
        self.measured = layout.space.bounded
        self.pooled = self._pool()

    def _pool(self) -> Array:
        pooled = self.normalised(np.ones((1, len(self.layout))))
        even = np.full((1, self.n_classes, len(self.weights)), 1 / self.n_classes, dtype=np.float32)
        # Gaps are shared out by the last estimate, so they need a few rounds.
        for _ in range(3 if self._has_gaps else 1):
            pooled = self.normalised(self._uses(pooled, even) + 1e-3)
        return pooled

    @cached_property
    def features(self) -> Array:
        """A row of length 1 for each pattern. The inner product of two measures how alike they are."""
        return np.sqrt(self.counts / self.counts.sum(axis=1, keepdims=True)).astype(np.float32)

    def scattered(self, size: int, rng: np.random.Generator) -> Array:
        """Random points around the pooled one."""
        return self.normalised(np.sqrt(self.pooled) * rng.standard_exponential((size, len(self.layout))))

    @property
    def width(self) -> int:
        """The entries of one start's largest array."""
        return self.n_classes * len(self.weights)

    @property
    def cost(self) -> float:
        """Roughly the seconds that one step takes for one start."""
        n_events, n_patterns = self._by_event.shape
        per_class = n_patterns * (2.5 + n_events / 20) + 25 * n_events + self._chain.unseen.work
        return 1e-9 * self.n_classes * per_class

    def normalised(self, counts: Array) -> Array:
        """The proportions within each group of a stack of counts, and zero for the unrestricted coordinates."""
        totals = np.add.reduceat(counts, self._group_starts, axis=1)
        return counts * self.layout.space.bounded / np.repeat(totals + _TINY, self._group_sizes, axis=1)

    def _tables(self, points: Array) -> Array:
        """(starts, classes, 1 + the chain's parameters)."""
        return read(points + _TINY, self._slots)

    def class_logs(self, points: Array) -> Array:
        """The joint log-probabilities, (starts, classes, patterns)."""
        tables = read(points, self._slots)
        factors = np.log(tables + _TINY, dtype=np.float32)
        if self._rules_out:
            factors[:, self._ruled_out] = _RULED_OUT
        if self._has_gaps:
            unseen = self._chain.unseen.logs(self._tables(points)[..., 1:])
            factors = np.concatenate([factors, np.maximum(unseen, _RULED_OUT)], axis=-1, dtype=np.float32)
        logs = factors.reshape(-1, factors.shape[2]) @ self._by_event
        logs = logs.reshape(len(points), self.n_classes, -1)
        if self._logit is not None:
            logs += self._logit.logs(points)
        return logs

    def _expect(self, points: Array) -> tuple[Array, Array, Array]:
        """The posteriors, and each pattern's probability as a total and a logarithm to add to the total's."""
        posterior = self.class_logs(points)
        top = posterior.max(axis=1, keepdims=True)
        posterior -= top
        np.maximum(posterior, _LEAST_LOG, out=posterior)
        np.exp(posterior, out=posterior)
        total = posterior.sum(axis=1, keepdims=True)
        posterior /= total
        return posterior, total, top

    def posterior(self, points: Array) -> Array:
        """The E-step, (starts, classes, patterns)."""
        return self._expect(points)[0]

    def posterior_and_values(self, points: Array) -> tuple[Array, Array]:
        """The same, with each start's log-likelihood."""
        posterior, total, top = self._expect(points)
        return posterior, (np.log(total[:, 0]) + top[:, 0]) @ self.weights

    def _uses(self, points: Array, posterior: Array) -> Array:
        """How often each coordinate is expected to have been used, (starts, coordinates)."""
        totals = posterior.reshape(-1, posterior.shape[2]) @ self._by_pattern
        if self._has_gaps:
            tables = self._tables(points).reshape(len(totals), -1)
            uses = self._chain.uses(tables[:, 1:], totals[:, 1:].astype(float))
            totals = np.hstack([totals[:, :1], uses])
        totals = totals.reshape(len(points), -1)
        if sparse.issparse(self._select):
            return (self._select.T @ totals.T).T
        return totals @ self._select

    def maximise(self, points: Array, posterior: Array, smoothing: float | Array) -> Array:
        """The M-step. `points` says how to share out the gaps, and where the logit of the shares stands."""
        result = self.normalised(self._uses(points, posterior) + self.pooled * (smoothing + 1e-9))
        if self._logit is not None:
            step = (posterior - np.exp(self._logit.logs(points))) @ self._logit_step
            slots = self._logit.coefficients
            moved = read(points, slots) + step[:, 1:] - step[:, :1]
            result[:, slots[slots >= 0]] = moved[:, slots >= 0]
        return result

    def _blocks(self, points: Array) -> list[slice]:
        """Groups of starts whose posteriors fit in the cache."""
        return list(blocks(len(points), self.width, budget=1 << 18))

    def run(self, points: Array, smoothing: Array) -> Array:
        """Take one step for each row of `smoothing`, which is (steps, starts)."""
        points = points.copy()
        for block in self._blocks(points):
            current = points[block]
            for amount in smoothing[:, block, None]:
                current = self.maximise(current, self.posterior(current), amount)
            points[block] = current
        return points

    def accelerate(self, points: Array, cycles: int) -> tuple[Array, Array]:
        """Unsmoothed EM with Varadhan and Roland's squared extrapolation. Returns points and log-likelihoods."""
        points = points.copy()
        values = np.empty(len(points))
        for block in self._blocks(points):
            current = points[block]
            longest = np.full((len(current), 1), 4.0)
            for _ in range(cycles):
                current, longest = self._cycle(current, longest)
            points[block] = current
            values[block] = self.posterior_and_values(current)[1]
        return points, values

    def _step(self, points: Array) -> tuple[Array, Array]:
        """The next points, and the log-likelihoods of these."""
        posterior, values = self.posterior_and_values(points)
        return self.maximise(points, posterior, 1e-5), values

    def _cycle(self, points: Array, longest: Array) -> tuple[Array, Array]:
        """Two steps, and a jump of at most `longest` along them that is kept if it gains."""
        bounded = self.layout.space.bounded
        once = self.maximise(points, self.posterior(points), 1e-5)
        twice, before = self._step(once)
        # On square roots, a jump past zero comes back as a valid probability.
        a, b, c = (np.where(bounded, np.sqrt(np.abs(p)), p) for p in (points, once, twice))
        change = b - a
        bend = c - 2 * b + a
        ratio = (change**2 * self.measured).sum(axis=1) / ((bend**2 * self.measured).sum(axis=1) + _TINY)
        length = np.clip(np.sqrt(ratio)[:, None], 1, longest)
        far = a + 2 * length * change + length**2 * bend
        far, after = self._step(np.where(bounded, self.normalised(far**2), far))
        gained = (after >= before - 1e-7 * np.abs(before))[:, None]
        return np.where(gained, far, twice), np.where(gained, 2 * length + 2, length / 2 + 1)


def _bounded_step(design: Array, weights: Array) -> Array:
    """From residuals to a step of the logit, (rows, columns).

    Bohning's fixed bound stands in for the curvature, which makes one step always an ascent.
    """
    weighted = design.T * weights[:, None]
    return 2 * weighted @ np.linalg.pinv(design @ weighted, hermitian=True)
