import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from memarkov.numerics.monte_carlo import AccuracyError, Proposal, importance_sample, integrate, temper

SHAPES = np.linspace(0.7, 5, 6)


def log_gammas(points):
    return (SHAPES * points - np.exp(np.minimum(points, 50))).sum(axis=1)


@pytest.mark.parametrize("method", [importance_sample, temper])
def test_skewed_densities_are_integrated_within_the_reported_error(method):
    sample = method(
        log_gammas,
        Proposal(np.zeros(6), 1.5 * np.eye(6)),
        2**18 if method is importance_sample else 2**14,
        np.random.default_rng(0),
    )
    assert abs(sample.log_integral - special.gammaln(SHAPES).sum()) < 4 * sample.log_integral_error < 0.2
    assert (np.abs(sample.mean - special.digamma(SHAPES)) < 4 * sample.mean_errors).all()
    assert_allclose(sample.covariance.diagonal(), special.polygamma(1, SHAPES), rtol=0.15)


def test_a_density_that_cannot_be_found_is_refused():
    def far_away(points):
        return np.where((points > 1e3).all(axis=1), -points.sum(axis=1), -np.inf)

    with pytest.raises(AccuracyError):
        integrate(far_away, Proposal(np.zeros(6), np.eye(6)), lambda points: points, 1, 0.01, np.random.default_rng(0))
