import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from memarkov.numerics.newton import Simplices, maximize_on_simplices


class Mixture:
    """The log-likelihood sum(counts * log(table @ x)). With no table it is multinomial."""

    def __init__(self, counts, table=None):
        counts = np.asarray(counts, dtype=float)
        if table is None:
            table = np.eye(len(counts))
        self.table = np.asarray(table)[counts > 0]
        self.counts = counts[counts > 0]

    def value(self, x):
        fitted = self.table @ x
        if fitted.min() <= 0:
            return -np.inf
        return self.counts @ np.log(fitted)

    def derivatives(self, x):
        scores = self.table / (self.table @ x)[:, None]
        return self.value(x), self.counts @ scores, -(scores.T * self.counts) @ scores


class Quadratic:
    """-(x - peak)' information (x - peak) / 2."""

    def __init__(self, peak, information):
        self.peak = np.asarray(peak)
        self.information = np.asarray(information)

    def value(self, x):
        return -(x - self.peak) @ self.information @ (x - self.peak) / 2

    def derivatives(self, x):
        return self.value(x), self.information @ (self.peak - x), -self.information


class Rosenbrock:
    def value(self, x):
        return -optimize.rosen(x)

    def derivatives(self, x):
        return self.value(x), -optimize.rosen_der(x), -optimize.rosen_hess(x)


class Hyperbola:
    """-sqrt(1 + x ** 2), on which a full Newton step from x leads to -x ** 3."""

    def value(self, x):
        return -np.hypot(1, x[0])

    def derivatives(self, x):
        height = np.hypot(1, x[0])
        return -height, -x / height, np.array([[-(height**-3)]])


class TwoCoins:
    """Counts of 0, 1 and 2 heads in two tosses of one of two equally likely coins. x is (p, 1 - p, q, 1 - q)."""

    counts = np.array([34.0, 32.0, 34.0])
    # Each outcome's probability is x' form x / 2, and each coin has a block of the form.
    forms = np.array([np.kron(np.eye(2), block) for block in ([[0, 0], [0, 1]], [[0, 1], [1, 0]], [[1, 0], [0, 0]])])

    def value(self, x):
        return special.xlogy(self.counts, self.forms @ x @ x / 2).sum()

    def derivatives(self, x):
        fitted = self.forms @ x @ x / 2
        scores = self.forms @ x / fitted[:, None]
        hessian = np.tensordot(self.counts / fitted, self.forms, 1) - (scores.T * self.counts) @ scores
        return self.value(x), self.counts @ scores, hessian


def one_simplex(size):
    return Simplices(np.zeros(size, dtype=int))


def unrestricted(size):
    return Simplices(np.full(size, -1))


def test_an_interior_optimum_in_interleaved_groups():
    objective = Mixture([30, 1, 50, 3, 20])
    optimum = maximize_on_simplices(objective, Simplices(np.array([0, 1, 0, 1, 0])), np.ones(5))
    assert optimum.converged
    assert_allclose(optimum.x, [0.3, 0.25, 0.5, 0.75, 0.2], rtol=1e-8)
    assert optimum.value == objective.value(optimum.x)
    assert optimum.details == {}
    assert optimum.undetermined is None


def test_unrestricted_entries_beside_probabilities():
    root = np.random.default_rng(0).normal(size=(8, 4))
    peak = [-7.0, 0.3, 0.7, 12.0]
    space = Simplices(np.array([-1, 0, 0, -1]))
    optimum = maximize_on_simplices(Quadratic(peak, root.T @ root), space, np.ones(4))
    assert optimum.converged
    assert_allclose(optimum.x, peak, rtol=1e-8)


def test_an_empty_cell_reaches_exactly_zero():
    optimum = maximize_on_simplices(Mixture([6, 0, 2, 0]), one_simplex(4), np.ones(4))
    assert optimum.converged
    # With no absolute tolerance, the zeros must be exact.
    assert_allclose(optimum.x, [0.75, 0, 0.25, 0], rtol=1e-8, atol=0)


def test_a_bound_with_no_slope_is_reached_exactly():
    optimum = maximize_on_simplices(Quadratic([0.6, 0.4, 0], np.eye(3)), one_simplex(3), np.ones(3))
    assert optimum.converged
    assert_allclose(optimum.x, [0.6, 0.4, 0], rtol=1e-8, atol=0)


@pytest.mark.parametrize("corner", range(4))
def test_a_start_on_wrong_bounds_is_released(corner):
    # The nearest point of the simplex lowers the entries that stay positive by the same amount.
    objective = Quadratic([0.7, 0.5, 0.1, -0.4], np.eye(4))
    optimum = maximize_on_simplices(objective, one_simplex(4), np.eye(4)[corner])
    assert optimum.converged
    assert_allclose(optimum.x, [0.6, 0.4, 0, 0], rtol=1e-8, atol=0)


@pytest.mark.parametrize("seed", range(5))
def test_mixture_shares_against_slsqp(seed):
    rng = np.random.default_rng(seed)
    objective = Mixture(rng.dirichlet(np.ones(12)), rng.dirichlet(np.ones(12), size=8).T)
    expected = optimize.minimize(
        lambda x: -objective.value(x),
        np.full(8, 1 / 8),
        method="SLSQP",
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(np.ones(8), 1, 1),
        tol=1e-13,
    )
    optimum = maximize_on_simplices(objective, one_simplex(8), np.eye(8)[seed])
    assert optimum.converged
    assert optimum.value == pytest.approx(-expected.fun, abs=1e-9)
    assert_allclose(optimum.x, expected.x, atol=1e-5)
    assert ((optimum.x == 0) == (expected.x < 1e-9)).all()


def test_a_saddle_between_equal_classes_is_escaped():
    # Two fair coins have no slope. Coins of 0.2 and 0.8 fit the counts exactly.
    optimum = maximize_on_simplices(TwoCoins(), Simplices(np.array([0, 0, 1, 1])), np.full(4, 0.5))
    assert optimum.converged
    assert_allclose(np.sort(optimum.x[::2]), [0.2, 0.8], rtol=1e-7)


def test_a_flat_direction_does_not_carry_the_search_away():
    # The first two entries matter only through their sum.
    objective = Mixture([70, 30], [[1, 1, 0], [0, 0, 1]])
    optimum = maximize_on_simplices(objective, one_simplex(3), np.array([0.2, 0.2, 0.6]))
    assert optimum.converged
    assert optimum.iterations < 10
    assert_allclose(optimum.x, [0.35, 0.35, 0.3], atol=0.05)
    assert optimum.x[2] == pytest.approx(0.3, rel=1e-8)


@pytest.mark.parametrize("start", [1.0, 3.0, -20.0])
def test_a_step_that_overshoots_is_shortened(start):
    optimum = maximize_on_simplices(Hyperbola(), unrestricted(1), np.array([start]), maxiter=15)
    assert optimum.converged
    assert_allclose(optimum.x, 0, atol=1e-8)


def test_a_curved_valley_is_followed():
    optimum = maximize_on_simplices(Rosenbrock(), unrestricted(2), np.array([-1.2, 1]))
    assert optimum.converged
    assert_allclose(optimum.x, 1, rtol=1e-7)


@pytest.mark.parametrize("maxiter", [0, 1, 3])
def test_a_search_that_is_cut_short_has_not_converged(maxiter):
    start = np.array([-1.2, 1])
    optimum = maximize_on_simplices(Rosenbrock(), unrestricted(2), start, maxiter)
    assert not optimum.converged
    assert optimum.iterations == maxiter
    assert optimum.residual > 1e-3
    assert optimum.value == Rosenbrock().value(optimum.x)
    assert optimum.value >= Rosenbrock().value(start)


def test_an_impossible_start_has_not_converged():
    optimum = maximize_on_simplices(Mixture([5, 5]), one_simplex(2), np.array([1.0, 0.0]))
    assert not optimum.converged
    assert optimum.value == -np.inf


def test_a_tiny_probability_that_the_data_need_is_kept():
    optimum = maximize_on_simplices(Mixture([1e6, 1e-8]), one_simplex(2), np.array([1, 1e-14]))
    assert optimum.converged
    assert_allclose(optimum.x, [1, 1e-14], rtol=1e-6)
