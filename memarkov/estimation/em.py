"""EM for many starts at once."""

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.likelihood.layout import Layout, selection
from memarkov.likelihood.mixture import MixtureObjective
from memarkov.numerics.arrays import blocks, dense

_TINY = 1e-30
# The logarithm of what a class cannot do. That of _TINY would outweigh the other classes on a long sequence.
_RULED_OUT = -1e15


class BatchedEM:
    """Each step works on a stack of points, one to a row, in single precision.

    Smoothing adds that many pseudo-moves to every row of every class, in the proportions of the pooled data.
    It stops a probability from reaching zero early, which EM could never undo.
    """

    def __init__(self, objective: MixtureObjective, layout: Layout) -> None:
        self.likelihood, self.slots, self.layout = objective.likelihood, objective.likelihood.slots, layout
        self.weights = objective.weights
        counts = dense(self.likelihood.counts)
        self._by_event = np.ascontiguousarray(counts.T, dtype=np.float32)
        self._by_pattern = (counts * self.weights[:, None]).astype(np.float32)
        self._rules_out = not self.likelihood.possible.all()
        self._select = selection(self.slots.tables.ravel(), len(layout))
        self._group_starts = np.flatnonzero(np.diff(layout.group, prepend=-2))
        self._group_sizes = np.diff(self._group_starts, append=len(layout))
        if (design := self.likelihood.design) is not None:
            # Bohning's fixed bound on the curvature makes one step of the class-share logit always an ascent.
            spread = np.linalg.pinv(design.T @ (design * self.weights[:, None]), hermitian=True)
            self._logit_step = 2 * (design * self.weights[:, None]) @ spread
        self.pooled = self.normalised(np.ones((1, len(layout))))
        for _ in range(3 if len(self.likelihood.gaps) else 1):
            even = np.full((1, self.slots.n_classes, len(self.weights)), 1 / self.slots.n_classes, dtype=np.float32)
            self.pooled = self.normalised(self._counts(self.pooled, even) + 1e-3)

    @property
    def cost(self) -> float:
        """Roughly the seconds that one step takes for one start."""
        n_events, n_patterns = self._by_event.shape
        hidden = self.likelihood.gaps.powers.longest * self.slots.n_states**3 * bool(len(self.likelihood.gaps))
        return 1e-9 * self.slots.n_classes * (n_patterns * (2.5 + n_events / 20) + 25 * n_events + hidden)

    def normalised(self, counts: Array) -> Array:
        totals = np.add.reduceat(counts, self._group_starts, axis=1)
        return counts * self.layout.space.bounded / np.repeat(totals + _TINY, self._group_sizes, axis=1)

    def _tables(self, points: Array) -> Array:
        padded = np.empty((len(points), len(self.layout) + 2))
        padded[:, :-2], padded[:, -2:] = points, (0, 1)
        return padded[:, self.slots.tables]

    def class_logs(self, points: Array) -> Array:
        """Joint log-probabilities (starts, classes, patterns)."""
        logs = np.log(self.likelihood.factors(self._tables(points)) + _TINY, dtype=np.float32)
        if self._rules_out:
            logs[:, ~self.likelihood.possible] = _RULED_OUT
        logs = (logs.reshape(-1, logs.shape[2]) @ self._by_event).reshape(len(points), self.slots.n_classes, -1)
        if self.likelihood.design is not None:
            logs += self.slots.log_priors(points, self.likelihood.design)
        return logs

    def expect(self, points: Array, with_values: bool = True) -> tuple[Array, Array]:
        """Posteriors (starts, classes, patterns), and each start's log-likelihood if wanted."""
        posterior = self.class_logs(points)
        top = posterior.max(axis=1, keepdims=True)
        posterior -= top
        # The floor avoids subnormal numbers, which are many times slower.
        np.exp(np.maximum(posterior, -40, out=posterior), out=posterior)
        total = posterior.sum(axis=1, keepdims=True)
        posterior /= total
        return posterior, (np.log(total[:, 0]) + top[:, 0]) @ self.weights if with_values else self.weights[:0]

    def _counts(self, points: Array, posterior: Array) -> Array:
        totals = (posterior.reshape(-1, posterior.shape[2]) @ self._by_pattern).reshape(*posterior.shape[:2], -1)
        if len(self.likelihood.gaps):
            tables = self._tables(points)
            totals = self.likelihood.table_counts(tables, self.likelihood.factors(tables), totals.astype(float))
        flat = totals.reshape(len(points), -1)
        return (self._select.T @ flat.T).T if sparse.issparse(self._select) else flat @ self._select

    def maximise(self, points: Array, posterior: Array, smoothing: float | Array) -> Array:
        """The M-step. `points` says how to share out the gaps, and where the class-share logit stands."""
        result = self.normalised(self._counts(points, posterior) + self.pooled * (smoothing + 1e-9))
        if (design := self.likelihood.design) is not None:
            step = (posterior - np.exp(self.slots.log_priors(points, design))) @ self._logit_step
            result[:, self.slots.membership] = points[:, self.slots.membership] + step[:, 1:] - step[:, :1]
        return result

    def run(self, points: Array, smoothing: Array) -> tuple[Array, Array]:
        """One step for each entry of `smoothing` (steps, or steps by starts). Returns points and log-likelihoods."""
        points, values = points.copy(), np.empty(len(points))
        smoothing = np.broadcast_to(smoothing.T, (len(points), len(smoothing))).T[..., None]
        for block in blocks(len(points), self.slots.n_classes * len(self.weights), budget=1 << 18):
            current = points[block]
            for amount in smoothing[:, block]:
                current = self.maximise(current, self.expect(current, False)[0], amount)
            points[block], values[block] = current, self.expect(current)[1]
        return points, values

    def accelerate(self, points: Array, cycles: int) -> tuple[Array, Array]:
        """Unsmoothed EM with Varadhan and Roland's squared extrapolation, on the square roots of probabilities."""
        points, values, bounded = points.copy(), np.empty(len(points)), self.layout.space.bounded

        def step(current: Array, with_values: bool) -> tuple[Array, Array]:
            posterior, value = self.expect(current, with_values)
            return self.maximise(current, posterior, 1e-5), value

        for block in blocks(len(points), self.slots.n_classes * len(self.weights), budget=1 << 18):
            current = points[block]
            longest = np.full((len(current), 1), 4.0)
            for _ in range(cycles):
                once = step(current, False)[0]
                twice, before = step(once, True)
                a, b, c = (np.where(bounded, np.sqrt(np.abs(p)), p) for p in (current, once, twice))
                change, bend = b - a, c - 2 * b + a
                ratio = (change**2 * bounded).sum(axis=1) / ((bend**2 * bounded).sum(axis=1) + _TINY)
                length = np.clip(np.sqrt(ratio)[:, None], 1, longest)
                far = a + 2 * length * change + length**2 * bend
                far, after = step(np.where(bounded, self.normalised(far**2), far), True)
                gained = (after >= before - 1e-7 * np.abs(before))[:, None]
                current, longest = (np.where(gained, far, twice), np.where(gained, 2 * length + 2, length / 2 + 1))
            points[block], values[block] = current, self.expect(current)[1]
        return points, values
