"""Roots and generators of a transition matrix: the exact one if it is valid, and otherwise the nearest that is.

A root R of degree q is judged by R^q, and a generator Q by exp(Q). Its distance is the sum of the absolute
differences between that and the matrix. The search minimises sqrt(difference^2 + c^2), summed, which rounds off the
corner at zero and so shares a miss evenly among the entries that could take it.
"""

import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from memarkov.aliases import Array
from memarkov.numerics.chains import reachable

# Differences below this are rounding.
EXACT = 1e-9
# A fraction of a step with a larger denominator is taken from the generator, to which such roots tend.
_LARGEST_DEGREE = 1_000
# At this rate, the chance of no move in a step is below the precision of a float.
_FASTEST_RATE = 40.0
# Random starts are tried only up to this many states, where they are cheap.
_STATES_FOR_RANDOM_STARTS = 12
_RANDOM_STARTS = 8
_ITERATIONS = 1_000
# Past about 100 states, the iterations are cut so that they times the cube of the states stay below this.
_WORK = 1e9


class Approximation(NamedTuple):
    """A valid matrix (n, n), and by how much the one-step matrix that it implies misses each entry (n, n)."""

    matrix: Array
    errors: Array

    @property
    def distance(self) -> float:
        """The sum of the absolute errors."""
        return float(np.abs(self.errors).sum())

    @property
    def is_exact(self) -> bool:
        """Whether it misses only by rounding."""
        return bool(np.abs(self.errors).max() < EXACT)


def fractional_power(matrix: Array, steps: float, allowed: Array) -> Approximation:
    """The transition matrix of any positive number of steps.

    Parameters
    ----------
    matrix : array (n, n)
    steps : float
        No whole number.
    allowed : mask (n, n)
        The moves that may happen within a part of a step.
    """
    allowed = _within_reach(matrix, allowed)
    whole, part = divmod(steps, 1)
    of_whole_steps = np.linalg.matrix_power(matrix, int(whole))
    principal = _quietly(lambda: linalg.fractional_matrix_power(matrix, part), matrix)
    rest = _quietly(lambda: linalg.fractional_matrix_power(matrix, 1 - part), matrix)
    power = of_whole_steps @ principal
    possible = reachable(matrix) if whole else allowed
    # A singular matrix may have no such power, though scipy returns one.
    is_a_power = np.abs(principal @ rest - matrix).max() < EXACT
    if is_a_power and np.abs(power - _stochastic(power, possible)).max() < EXACT / _LARGEST_DEGREE:
        return Approximation(_stochastic(power, possible), np.zeros_like(matrix))
    fraction = Fraction(part).limit_denominator(_LARGEST_DEGREE)
    if 0 < fraction < 1 and abs(fraction - part) < EXACT:
        root, errors = _nearest_root(matrix, fraction.denominator, allowed)
        of_part = np.linalg.matrix_power(root, fraction.numerator)
    else:
        rates, errors = nearest_generator(matrix, allowed)
        of_part = linalg.expm(part * rates)
    return Approximation(_stochastic(of_whole_steps @ of_part, reachable(matrix)), errors)


def nearest_generator(matrix: Array, allowed: Array) -> Approximation:
    """The rates of the chain in continuous time that is nearest to a matrix (n, n), with only the `allowed` moves."""
    is_free = _within_reach(matrix, allowed) & ~np.eye(len(matrix), dtype=bool)

    def rates_of(values: Array) -> Array:
        rates = np.zeros_like(matrix)
        rates[is_free] = values
        return rates - np.diag(rates.sum(axis=1))

    def loss(values: Array, corner: float) -> tuple[float, Array]:
        value, slopes = _smooth_distance(linalg.expm, rates_of(values), matrix, corner)
        return value, (slopes - slopes.diagonal()[:, None])[is_free]

    def judged(values: Array) -> Approximation:
        rates = rates_of(values)
        return Approximation(rates, linalg.expm(rates) - matrix)

    starts = [_quietly(lambda: linalg.logm(matrix), matrix), *_other_starts(matrix)]
    return _best([np.clip(start[is_free], 0, _FASTEST_RATE) for start in starts], loss, judged, _FASTEST_RATE)


def _nearest_root(matrix: Array, degree: int, allowed: Array) -> Approximation:
    # The rows are weights divided by their sum. Those off the diagonal are scaled to be about as large as rates.
    scales = np.where(np.eye(len(matrix), dtype=bool), 1, 1 / degree)[allowed]

    def root_of(values: Array) -> tuple[Array, Array]:
        # The tiny weight of staying keeps a row whose other weights all reach zero valid.
        weights = np.eye(len(matrix)) * 1e-100
        weights[allowed] += values * scales
        totals = weights.sum(axis=1, keepdims=True)
        return weights / totals, totals

    def raised(root: Array) -> Array:
        return np.linalg.matrix_power(root, degree)

    def loss(values: Array, corner: float) -> tuple[float, Array]:
        root, totals = root_of(values)
        value, slopes = _smooth_distance(raised, root, matrix, corner)
        by_weight = (slopes - (slopes * root).sum(axis=1, keepdims=True)) / totals
        return value, by_weight[allowed] * scales

    def judged(values: Array) -> Approximation:
        root, _ = root_of(values)
        return Approximation(root, raised(root) - matrix)

    starts = [_quietly(lambda: linalg.fractional_matrix_power(matrix, 1 / degree), matrix)]
    for other in _other_starts(matrix):
        starts += [other, np.eye(len(matrix)) + other / degree]
    return _best([_stochastic(start, allowed)[allowed] / scales for start in starts], loss, judged, np.inf)


def _within_reach(matrix: Array, allowed: Array) -> Array:
    """The allowed moves that open no way which the matrix lacks, so that closed classes stay closed. Staying is one."""
    return np.asarray((allowed & reachable(matrix)) | np.eye(len(matrix), dtype=bool))


def _quietly(function: Callable[[], Array], fallback: Array) -> Array:
    """The real part of one of scipy's matrix functions, which warn or fail on singular matrices. Callers check it."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            value = np.real(function())
        except (ValueError, np.linalg.LinAlgError):
            return fallback
    return value if np.isfinite(value).all() else fallback


def _stochastic(matrix: Array, allowed: Array) -> Array:
    """The matrix without its negative entries and those not allowed, in rows that sum to 1."""
    kept = np.where(allowed, np.maximum(matrix, 0), 0)
    kept += np.diag(kept.sum(axis=1) == 0)
    return kept / kept.sum(axis=1, keepdims=True)


def _other_starts(matrix: Array) -> list[Array]:
    """Transition matrices from which to look for roots off the principal branch, if there may be such."""
    n = len(matrix)
    # With more than half of each row on the diagonal, the matrix has at most one generator.
    if matrix.diagonal().min() > 0.5:
        return []
    n_random = _RANDOM_STARTS if n <= _STATES_FOR_RANDOM_STARTS else 0
    return [matrix, *np.random.default_rng(0).dirichlet(np.full(n, 0.3), (n_random, n))]


def _smooth_distance(
    function: Callable[[Array], Array], point: Array, target: Array, corner: float
) -> tuple[float, Array]:
    """The rounded distance of a power series `function` at `point` from the target, and its gradient (n, n)."""
    errors = function(point) - target
    lengths = np.hypot(errors, corner)
    # Such a function of a block triangle has its derivative in the upper right.
    block = np.block([[point.T, corner * errors / lengths], [np.zeros_like(point), point.T]])
    n = len(point)
    # This is `lengths - corner` without the cancellation. The factor makes it half the squares near zero.
    return corner * float(np.sum(errors**2 / (lengths + corner))), function(block)[:n, n:]


def _best(
    starts: list[Array],
    loss: Callable[[Array, float], tuple[float, Array]],
    judged: Callable[[Array], Approximation],
    largest: float,
) -> Approximation:
    """The nearest for values from 0 to `largest`. An earlier start wins a tie, and an exact fit ends the search."""
    best = judged(starts[0])
    corner = 0.5 * np.abs(best.errors).mean()
    bounds = optimize.Bounds(0, largest)
    options = {"ftol": 0, "gtol": 1e-14, "maxiter": int(min(_ITERATIONS, _WORK / len(best.matrix) ** 3))}
    for start in starts:
        if best.is_exact or not len(start):
            break
        ending = optimize.minimize(loss, start, (corner,), "L-BFGS-B", jac=True, bounds=bounds, options=options)
        found = judged(ending.x)
        if found.distance < best.distance - EXACT:
            best = found
    return best
