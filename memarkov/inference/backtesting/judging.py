"""The range in which an actual count should lie, and one test of all the counts.

Each trial's outcome less its probability is a martingale difference, so the cumulants of a count are sums over its
trials, whatever the units' pasts. With G the slopes of the expected counts and C the covariance of the estimate, the
differences have the covariance V + GCG' on other data, and V - GCG' on the fitted data.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from memarkov.aliases import Array
from memarkov.inference.backtesting.fit_error import FitError
from memarkov.inference.backtesting.tally import Moments
from memarkov.numerics.arrays import divide

# The range is widened by this share of one move. With none, the coverage of a small count swings from 91% to 99%.
_CONTINUITY = 0.25
# On the fitted data, a count keeps at least this share of its variance, since GCG' is itself estimated.
_LEAST_VARIANCE = 0.25
# For the same reason, the test drops a direction of which the fit absorbs more than this share.
_ABSORBED = 0.5
# A count enters the test if its variance, given the other counts of its cell, is that of a Poisson count of this mean.
TESTED_COUNT = 4


class Law(NamedTuple):
    """The first three cumulants of some counts, and the weight of one of their moves."""

    mean: Array
    variance: Array
    third: Array
    move: Array

    def _shape(self) -> tuple[Array, Array]:
        """The deviation and the skewness of a shifted gamma law, which follows a count from rare to common."""
        deviation = np.maximum(np.sqrt(np.maximum(self.variance, 0)), 1e-6 * self.move)
        return deviation, np.clip(self.third / deviation**3, -1e3, 1e3)

    def interval(self, alpha: float) -> tuple[Array, Array]:
        """The ends of the range that holds a count with probability 1 - alpha."""
        deviation, skewness = self._shape()
        lower = self.mean + deviation * stats.pearson3.ppf(alpha / 2, skewness)
        upper = self.mean + deviation * stats.pearson3.ppf(1 - alpha / 2, skewness)
        slack = _CONTINUITY * self.move
        return lower - slack, upper + slack

    def pvalues(self, actual: Array) -> Array:
        """For each count, the `alpha` at which it lies at an end of its range."""
        deviation, skewness = self._shape()
        slack = _CONTINUITY * self.move
        below = stats.pearson3.cdf((actual + slack - self.mean) / deviation, skewness)
        above = stats.pearson3.cdf((self.mean - actual + slack) / deviation, -skewness)
        return np.minimum(2 * np.minimum(below, above), 1)


def law_of(moments: Moments, error: FitError, sign: int) -> Law:
    """The law of the actual counts. The fit's error is added for a `sign` of 1, and taken off for -1."""
    move = divide(moments.squared_weight, moments.at_risk, 1.0)
    if sign <= 0:
        share = np.maximum(1 + sign * divide(error.variance, moments.variance), _LEAST_VARIANCE)
        # What is left of a count when its share of a total is taken off is less skewed, as a binomial is.
        return Law(moments.expected, share * moments.variance, share * (2 * share - 1) * moments.third, move)

    # A rate that was estimated from k moves is known as a gamma law with shape k + 1/2 is (Jeffreys). Without the
    # half, a move that was seen too seldom would also seem too sure. The scale is what one of those moves adds.
    rate = divide(moments.expected, moments.at_risk)
    tiny = 1e-9 * moments.at_risk
    up = (1 - rate) * divide(error.variance, moments.expected + tiny)
    down = rate * divide(error.variance, moments.at_risk - moments.expected + tiny)
    variance = moments.variance + error.variance
    third = moments.third + error.variance * (3 * move * (1 - 2 * rate) + 2 * (up - down))
    mean = moments.expected
    for direction, scale in ((1, up + error.rise), (-1, down + error.fall)):
        mean = mean + direction * scale / 2
        variance = variance + scale * (scale + move) / 2
        third = third + direction * scale * (scale + move) * (2 * scale + move) / 2
    return Law(mean, variance, third, move)


class Overall(NamedTuple):
    """A chi-squared statistic, with its degrees of freedom and its p-value."""

    statistic: float
    df: int
    pvalue: float


def overall_test(moments: Moments, covariances: Array, error: FitError, sign: int) -> Overall | None:
    """The test of all the cells, or None if it has no degree of freedom.

    Parameters
    ----------
    moments : Moments
        Those of the cells, and then of their totals, as in `FitError`.
    covariances : array (cells, destinations, destinations)
    error : FitError
        It must have slopes.
    sign : int
        As in `law_of`.
    """
    slopes = error.slopes
    assert slopes is not None
    n_cells, n = covariances.shape[:2]
    totals = Moments(*(values[n_cells:] for values in moments))
    moments = Moments(*(values[:n_cells] for values in moments))
    columns = np.concatenate([(moments.actual - moments.expected)[None], slopes]).transpose(1, 2, 0)
    move = divide(moments.squared_weight, moments.at_risk, 1.0)
    whitened, cell, destination = _whitened(columns, covariances, moments.expected, TESTED_COUNT * move**2)
    residuals = whitened[:, 0]
    scale: Array = np.ones(1)
    if sign > 0:
        scale = 1 / np.sqrt(_pooling_factors(totals, error.variance[n_cells:]))[cell % n, destination]
    # The residuals are split into the part that the fit's error could explain, and the rest.
    directions = np.zeros((len(residuals), 0))
    sizes = np.zeros(0)
    if sign and whitened[:, 1:].size:
        directions, sizes, _ = np.linalg.svd(whitened[:, 1:], full_matrices=False)
        directions = directions[:, sizes > 1e-3]
        sizes = sizes[sizes > 1e-3]
    explained = directions @ (residuals @ directions)
    variances = 1 + sign * sizes**2
    is_kept = variances > 1 - _ABSORBED
    along = (scale * explained) @ directions[:, is_kept]
    statistic = float(np.sum((scale * (residuals - explained)) ** 2) + np.sum(along**2 / variances[is_kept]))
    df = len(residuals) - int(np.count_nonzero(~is_kept))
    if not df:
        return None
    return Overall(statistic, df, float(special.chdtrc(df, statistic)))


def _pooling_factors(totals: Moments, fit_variance: Array) -> Array:
    """The factors (origins, destinations) by which the variances change if both samples estimate each rate.

    The fit's rate alone would make the test too keen whenever a small fit has seen a move too seldom. For a chain
    and one group, the test is now Pearson's of two samples.
    """
    pull = divide(fit_variance, fit_variance + totals.variance)
    pooled = totals.expected + pull * (totals.actual - totals.expected)
    before = totals.expected * (totals.at_risk - totals.expected)
    return np.maximum(divide(pooled * (totals.at_risk - pooled), before, 1.0), 1e-12)


def _whitened(columns: Array, covariances: Array, expected: Array, least: Array) -> tuple[Array, Array, Array]:
    """Columns (cells, destinations, k) as (counts, k), on a scale on which the counts are independent with variance 1.

    This is Cholesky's elimination in all cells at once, from the rarest destination up. It skips a count whose
    remaining variance is below `least`: a rare one, or the last of its cell, which follows from the others. Each
    count's cell and destination are returned too.
    """
    columns = columns.copy()
    covariances = covariances.copy()
    cells = np.arange(len(columns))
    parts = []
    for pivot in np.argsort(expected, axis=1, kind="stable").T:
        variance = covariances[cells, pivot, pivot]
        chosen = np.flatnonzero(variance >= least[cells, pivot])
        deviation = np.sqrt(variance[chosen])[:, None]
        own = columns[chosen, pivot[chosen]] / deviation
        loading = covariances[chosen, pivot[chosen]] / deviation
        columns[chosen] -= loading[:, :, None] * own[:, None]
        covariances[chosen] -= loading[:, :, None] * loading[:, None]
        parts.append((own, chosen, pivot[chosen]))
    whitened, cell, destination = map(np.concatenate, zip(*parts, strict=True))
    return whitened, cell, destination
