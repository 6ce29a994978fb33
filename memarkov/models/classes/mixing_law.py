"""The best mixing law on the unit square for units with one first state, and a bound on what is left to gain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, safe_log

_MAX_COEFFICIENTS = 30_000_000


@dataclass(frozen=True)
class MixingProblem:
    """Cells as rows of (n00, n01, n10, n11), the patterns' `paths` to them, and the patterns' weights.

    A point is a pair of staying probabilities. `fixed` holds one that the structure fixes, or else NaN.
    """

    counts: Array
    paths: Matrix | None
    weights: Array
    fixed: Array

    def _cells(self, points: Array) -> Array:
        table = np.column_stack([points[:, 0], 1 - points[:, 0], 1 - points[:, 1], points[:, 1]])
        return np.exp(self.counts @ np.log(np.maximum(table, 1e-300)).T)

    def likelihoods(self, points: Array) -> Array:
        """Patterns by points."""
        return self._cells(points) if self.paths is None else self.paths @ self._cells(points)

    def _coefficients(self, fitted: Array) -> Array:
        """The gradient function at a point is the sum over cells of these times its cell probabilities."""
        ratios = self.weights / fitted / self.weights.sum()
        return ratios if self.paths is None else ratios @ self.paths

    @cached_property
    def _degree(self) -> int:
        return max(int(self.counts.sum(axis=1).max()), 1)

    @cached_property
    def _grid(self) -> tuple[list[Array], list[Array]]:
        """Angles whose squared sines are the grid's probabilities, and each cell's factor at each."""
        size = int(8 * np.sqrt(self._degree)) + 6
        angles = [np.linspace(0, np.pi / 2, size) if np.isnan(value) else np.arcsin([value]) for value in self.fixed]
        stays = [np.sin(axis) ** 2 for axis in angles]
        return angles, [
            p ** self.counts[:, [s]] * (1 - p) ** self.counts[:, [t]]
            for p, s, t in zip(stays, (0, 3), (1, 2), strict=True)
        ]

    def peaks(self, fitted: Array) -> tuple[Array, Array]:
        """Local maxima of the gradient function, and its height there. At the optimum no height exceeds 1."""
        (angles, (left, right)), coefficients = self._grid, self._coefficients(fitted)
        heights = np.full((len(angles[0]) + 2, len(angles[1]) + 2), -1.0)
        inner = heights[1:-1, 1:-1] = (left.T * coefficients) @ right
        around = np.maximum(
            np.maximum(heights[:-2, 1:-1], heights[2:, 1:-1]), np.maximum(heights[1:-1, :-2], heights[1:-1, 2:])
        )
        i, j = np.nonzero((inner >= around) & (inner >= min(0.97, inner.max())))
        top = np.argsort(-inner[i, j])[:40]
        best = np.column_stack([angles[0][i[top]], angles[1][j[top]]])
        offsets = (
            np.array([(a, b) for a in (0, -1, 1) for b in (0, -1, 1)])
            * np.isnan(self.fixed)
            * np.pi
            / 2
            / max(map(len, angles))
        )
        for zoom in (0.4, 0.14, 0.05):
            near = np.clip(best[:, None] + zoom * offsets, 0, np.pi / 2)
            values = (coefficients @ self._cells(np.sin(near.reshape(-1, 2)) ** 2)).reshape(len(best), -1)
            best = near[np.arange(len(best)), values.argmax(axis=1)]
        return np.sin(best) ** 2, values.max(axis=1)

    def solve(self, points: Array, shares: Array, precision: float) -> tuple[Array, Array, float]:
        """Wang's constrained Newton method: add the peaks, then reweigh by non-negative least squares."""
        total, root = self.weights.sum(), np.sqrt(self.weights / self.weights.sum())
        table = self.likelihoods(points)
        value = self.weights @ np.log(fitted := table @ shares)
        for _ in range(300):
            peaks, heights = self.peaks(fitted)
            if total * np.log(heights.max()) < precision:
                break
            points, table = np.vstack([points, peaks]), np.hstack([table, self.likelihoods(peaks)])
            shares = np.append(shares, np.zeros(len(peaks)))
            system = np.vstack([(table / fitted[:, None] - 2) * root[:, None], np.ones(len(shares))])
            scale = np.linalg.norm(system, axis=0)
            aim = (
                optimize.nnls(system / scale, np.eye(1, len(system), len(root))[0], maxiter=100 * len(shares))[0]
                / scale
            )
            for length in 0.3 ** np.arange(12):
                trial = shares + length * (aim / aim.sum() - shares)
                if (reached := self.weights @ safe_log(table @ trial)) > value and (
                    table @ trial > 1e-6 * fitted
                ).all():
                    break
            else:
                break
            points, shares, table = points[trial > 0], trial[trial > 0], table[:, trial > 0]
            gain, value, fitted = reached - value, reached, table @ shares
            if gain < precision / 50:
                break
        return points, shares, float(value)

    def first_guess(self) -> tuple[Array, Array]:
        """A coarse grid, after a few EM steps on its weights."""
        axes = [
            np.sin(np.linspace(0.1, 1.47, 3 + int(np.sqrt(self._degree)))) ** 2 if np.isnan(value) else [value]
            for value in self.fixed
        ]
        points = np.array([(a, b) for a in axes[0] for b in axes[1]])
        table, shares = self.likelihoods(points), np.full(len(points), 1 / len(points))
        for _ in range(5):
            shares = shares * ((self.weights / (table @ shares)) @ table) / self.weights.sum()
        return points, shares

    def shortfall(self, fitted: Array) -> float:
        """A bound on how far the log-likelihood of `fitted` lies below that of any mixing law.

        The bound is n log(the gradient function's maximum). That function is a polynomial, which its
        Bernstein coefficients bound on a box, so halving boxes gives the maximum with certainty, not on a grid.
        """
        degree, total = self._degree, self.weights.sum()
        j, factors, halves = np.arange(degree + 1), [], []
        for value, stays, leaves in zip(
            self.fixed, self.counts[:, [0, 3]].T[..., None], self.counts[:, [1, 2]].T[..., None], strict=True
        ):
            free = np.isnan(value)
            factors.append(
                special.comb(degree - stays - leaves, j - stays) / special.comb(degree, j)
                if free
                else value**stays * (1 - value) ** leaves
            )
            lower = stats.binom.pmf(j, j[:, None], 0.5) if free else np.ones((1, 1))
            halves.append([lower, lower[::-1, ::-1]] if free else [lower])
        boxes, reached, bound = ((factors[0].T * self._coefficients(fitted)) @ factors[1])[None], 1.0, 1.0
        for _ in range(30):
            tops = boxes.max(axis=(1, 2))
            reached = max(reached, boxes[:, [0, 0, -1, -1], [0, -1, 0, -1]].max())
            undecided = tops > reached * (1 + 2e-5 / total + 1e-13)
            bound, boxes = max(bound, tops[~undecided].max(initial=0)), boxes[undecided]
            if not len(boxes) or 4 * boxes.size > _MAX_COEFFICIENTS:
                break
            boxes = np.concatenate([left @ boxes @ right.T for left in halves[0] for right in halves[1]])
        return float(total * np.log(max(bound, boxes.max(initial=0))))
