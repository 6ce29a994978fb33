"""Slopes, flat stretches and jumps of a function that can only be called, at many points at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from memarkov.aliases import Array

_EPSILON = np.finfo(float).eps
# As shares of the input's spread. They are no round numbers, so that a step does not land on a knot or a period.
_FIRST_STEP = np.e / 300
_FLAT_STEP = np.e / 3e6
# A step is divided by this until its slope settles. After that many times, the slope is given up.
_SHRINK = 4
_SHRINKS_TRIED = 40
# Up to here, rounding moves a slope by under 1e-6 of the output per spread. The tails of a steep curve need that many.
_HARMLESS_SHRINKS = 10
# A function that is undefined at most points would otherwise cost a call for each of them.
_FAILED_CALLS_TRIED = 200
# The search for jumps cuts the range into intervals, and zooms in on one quarter of each, time after time.
_JUMP_INTERVALS = 128
_JUMP_ZOOMS = 16
# A jump keeps its size over this many last zooms.
_CONFIRMING_ZOOMS = 4


@dataclass(frozen=True)
class Span:
    """The range and standard deviation of an input in the data."""

    low: float
    high: float
    spread: float

    @classmethod
    def of(cls, values: Array) -> "Span":
        """The span of the finite values. A constant has no limits, and its own size for a spread."""
        values = values[np.isfinite(values)]
        low = float(values.min())
        high = float(values.max())
        if low == high:
            return cls(-np.inf, np.inf, abs(low) or 1.0)
        return cls(low, high, float(values.std()))


@dataclass(frozen=True)
class Curves:
    """A function of one input for each of some rows, whose other inputs are held.

    Attributes
    ----------
    function : callable
        `function(rows, points)` takes two arrays (points,) and gives an array (points, outputs). It raises ValueError
        if it is undefined at any point.
    x : array (rows,)
        Each row's own input.
    span : Span
    n_outputs : int
    """

    function: Callable[[Array, Array], Array]
    x: Array
    span: Span
    n_outputs: int

    def _values(self, rows: Array, points: Array) -> Array:
        """The outputs, NaN where they are undefined. A row within the data's range does not leave it."""
        own = self.x[rows]
        starts_inside = (own >= self.span.low) & (own <= self.span.high)
        ends_outside = (points < self.span.low) | (points > self.span.high)
        values = np.full((len(rows), self.n_outputs), np.nan)
        pending = [np.flatnonzero(~(starts_inside & ends_outside))]
        failures = 0
        while pending and failures < _FAILED_CALLS_TRIED:
            chosen = pending.pop()
            if not len(chosen):
                continue
            try:
                values[chosen] = self.function(rows[chosen], points[chosen])
            except ValueError:
                # One point beyond a spline's knots fails the whole call, so look for it by halves.
                failures += 1
                if len(chosen) > 1:
                    pending += np.array_split(chosen, 2)
        return np.where(np.isfinite(values), values, np.nan)

    def slopes(self) -> Array:
        """Each row's derivative at its own input.

        Returns
        -------
        array (rows, outputs)
            The mean of the two sides at a kink, the only side at the end of the range, and NaN if it is infinite.
        """
        centre = self._values(np.arange(len(self.x)), self.x)
        left, left_is_infinite = self._one_sided(centre, -1)
        right, right_is_infinite = self._one_sided(centre, 1)
        left_or_right = np.where(np.isnan(left), right, left)
        right_or_left = np.where(np.isnan(right), left, right)
        mean = (left_or_right + right_or_left) / 2
        mean[left_is_infinite | right_is_infinite] = np.nan
        return mean

    def _one_sided(self, centre: Array, sign: int) -> tuple[Array, Array]:
        """Richardson's extrapolation, with each row's step shrunk until its estimate settles.

        No one step serves all rows: log1p(x) bends within 1 of zero, however widely x is spread.
        Returns the slopes, NaN where none settled, and which of those grew without bound.
        """
        slopes = np.full(centre.shape, np.nan)
        grew = np.zeros(len(centre), dtype=bool)
        end = self.span.high if sign > 0 else self.span.low
        # These arrays follow the rows that have not settled yet.
        rows = np.flatnonzero(np.abs(self.x - end) > 1e-9 * self.span.spread)
        step = np.maximum(_FIRST_STEP * self.span.spread, 1e-8 * np.abs(self.x[rows]))
        last_secant = np.full((len(rows), self.n_outputs), np.nan)
        last_refined = np.full((len(rows), self.n_outputs), np.nan)
        first_size = np.full(len(rows), np.nan)
        for shrinks in range(_SHRINKS_TRIED):
            x = self.x[rows]
            points = x + sign * step
            secant = (self._values(rows, points) - centre[rows]) / (points - x)[:, None]
            # The first extrapolation removes the error in proportion to the step, and the second that to its square.
            refined = secant + (secant - last_secant) / (_SHRINK - 1)
            correction = (refined - last_refined) / (_SHRINK**2 - 1)

            size = np.abs(secant).max(axis=1)
            first_size = np.where(np.isnan(first_size), size, first_size)
            rounding = 16 * _EPSILON * np.abs(centre[rows]).max(axis=1) / step
            settled = np.abs(correction).max(axis=1) <= 1e-7 * size + 1e-9 * first_size + rounding
            if shrinks > _HARMLESS_SHRINKS:
                # Steps so small that only rounding is left agree with one another, but say nothing.
                settled &= rounding <= 1e-4 * np.maximum(size, first_size)
            slopes[rows[settled]] = (refined + correction)[settled]
            grew[rows] |= size > 10 * np.maximum(first_size, rounding)

            going = ~settled & (step > 1e-11 * np.abs(x))
            if not going.any():
                break
            rows = rows[going]
            step = step[going] / _SHRINK
            last_secant = secant[going]
            last_refined = refined[going]
            first_size = first_size[going]
        return slopes, grew & np.isnan(slopes[:, 0])

    def are_flat(self) -> bool:
        """Whether no row has a slope: each is constant on one side of its point, or is defined on neither."""
        everywhere = np.arange(len(self.x))
        # Most curves have a slope, and a hundred rows are enough to show it.
        stride = len(everywhere) // 100 + 1
        return self._are_flat(everywhere[::stride]) and self._are_flat(everywhere)

    def _are_flat(self, rows: Array) -> bool:
        x = self.x[rows]
        step = np.maximum(_FLAT_STEP * self.span.spread, 1e-12 * np.abs(x))
        constant = np.zeros(len(rows), dtype=bool)
        defined = np.zeros(len(rows), dtype=bool)
        for sign in (-1, 1):
            # Both points lie beside x, since x itself may be where the function jumps.
            change = self._values(rows, x + 2 * sign * step) - self._values(rows, x + sign * step)
            constant |= (change == 0).all(axis=1)
            defined |= ~np.isnan(change).any(axis=1)
        return bool((constant | ~defined).all())

    def jump(self, n_contexts: int) -> bool:
        """Whether the curves of `n_contexts` of the rows show a discontinuity within the range of `x`.

        It zooms in on the most irregular quarter of each interval. Only at a jump does that stay irregular.
        """
        inputs = np.unique(self.x[np.isfinite(self.x)])
        grid = inputs[_evenly_spaced(len(inputs), _JUMP_INTERVALS + 1)]
        contexts = _evenly_spaced(len(self.x), n_contexts)
        # One entry for each interval of each context.
        rows = np.repeat(contexts, len(grid) - 1)
        low = np.tile(grid[:-1], len(contexts))
        high = np.tile(grid[1:], len(contexts))
        noise = 0.0
        earlier_size = np.zeros(0)
        for zoom in range(_JUMP_ZOOMS):
            if not len(rows):
                return False
            # Five points bound the four quarters.
            points = np.linspace(low, high, 5, axis=1)
            values = self._values(np.repeat(rows, 5), points.ravel()).reshape(len(rows), 5, -1)
            if zoom == 0:
                noise = _rounding_noise(grid, values[~np.isnan(values)])
            oddest, size = _oddest_quarter(values)
            if zoom < _JUMP_ZOOMS - _CONFIRMING_ZOOMS:
                earlier_size = size

            kept = np.flatnonzero(size > noise)
            rows = rows[kept]
            size = size[kept]
            earlier_size = earlier_size[kept]
            low = points[kept, oddest[kept]]
            high = points[kept, oddest[kept] + 1]
        # A root or a logarithm is steep near zero too, but its irregularity shrinks under the last few zooms.
        return bool((size > 0.95 * earlier_size).any())


def _evenly_spaced(length: int, count: int) -> Array:
    """Up to `count` distinct indices, spread over `range(length)`."""
    return np.unique(np.linspace(0, length - 1, count).astype(int))


def _oddest_quarter(values: Array) -> tuple[Array, Array]:
    """For values (intervals, 5, outputs), the quarter whose change is furthest from the median one, and how far."""
    changes = np.diff(values, axis=1)
    usual_change = np.median(changes, axis=1, keepdims=True)
    oddness = np.abs(changes - usual_change).max(axis=2)
    # Where part of an interval is undefined, there is nothing to compare.
    oddness = np.nan_to_num(oddness)
    return oddness.argmax(axis=1), oddness.max(axis=1)


def _rounding_noise(inputs: Array, outputs: Array) -> float:
    """A change in the outputs that rounding them, or the inputs, could cause."""
    if not len(outputs):
        return np.inf
    from_inputs = np.abs(inputs).max() * np.ptp(outputs) / np.ptp(inputs)
    return 1e-9 * np.ptp(outputs) + 100 * _EPSILON * (np.abs(outputs).max() + from_inputs)
