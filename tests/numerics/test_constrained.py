import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from memarkov.numerics.constrained import active_set, maximize_constrained, restore


class Quadratic:
    """-(x - peak)' information (x - peak) / 2. With no information, the optimum is the point nearest to the peak."""

    def __init__(self, peak, information=None):
        if information is None:
            information = np.eye(len(peak))
        self.peak = np.asarray(peak)
        self.information = np.asarray(information)

    def value(self, x):
        return -(x - self.peak) @ self.information @ (x - self.peak) / 2

    def derivatives(self, x):
        return self.value(x), self.information @ (self.peak - x), -self.information


class Linear:
    def __init__(self, slope):
        self.slope = np.asarray(slope)

    def value(self, x):
        return self.slope @ x

    def derivatives(self, x):
        return self.value(x), self.slope, np.zeros((len(x), len(x)))


class Hyperbola:
    """-sqrt(1 + x ** 2), on which a full Newton step from x leads to -x ** 3."""

    def value(self, x):
        return -np.hypot(1, x[0])

    def derivatives(self, x):
        height = np.hypot(1, x[0])
        return -height, -x / height, np.array([[-(height**-3)]])


class TwoHills:
    """-(u ** 2 - 1) ** 2 - v ** 2, with maxima at u = -1 and u = 1, and a saddle between."""

    def value(self, x):
        u, v = x
        return -((u**2 - 1) ** 2) - v**2

    def derivatives(self, x):
        u, v = x
        return self.value(x), np.array([-4 * u * (u**2 - 1), -2 * v]), np.diag([4 - 12 * u**2, -2])


class Binomial:
    """The log-likelihood of 1 success and 99 failures."""

    def value(self, x):
        p = x[0]
        if not 0 < p < 1:
            return -np.inf
        return np.log(p) + 99 * np.log1p(-p)

    def derivatives(self, x):
        p = np.clip(x[0], 1e-100, 1 - 1e-16)
        return self.value(x), np.array([1 / p - 99 / (1 - p)]), np.array([[-1 / p**2 - 99 / (1 - p) ** 2]])


class Polytope:
    """The points with `sides @ x <= limits`."""

    def __init__(self, sides, limits, inside=0.0):
        self.sides = np.asarray(sides, dtype=float)
        self.limits = np.asarray(limits, dtype=float)
        self.inside = inside

    def slack(self, x):
        return self.limits - self.sides @ x

    def normals(self, x):
        return -self.sides

    def curvature(self, x, rows, multipliers):
        return np.zeros((len(x), len(x)))

    def interior(self, x):
        return np.full(len(x), self.inside)


class Balls:
    """The points within a distance of 1 of every centre. The origin must be one of them."""

    def __init__(self, centres):
        self.centres = np.asarray(centres, dtype=float)

    def slack(self, x):
        return 1 - ((x - self.centres) ** 2).sum(axis=1)

    def normals(self, x):
        return -2 * (x - self.centres)

    def curvature(self, x, rows, multipliers):
        return -2 * multipliers.sum() * np.eye(len(x))

    def interior(self, x):
        return np.zeros(len(x))


SQUARE = Polytope([[1, 0], [0, 1], [-1, 0], [0, -1]], np.ones(4))
DISC = Balls([[0, 0]])
UNIT_INTERVAL = Polytope([[1], [-1]], [1, 0], inside=0.5)


def solve(objective, constraints, start, maxiter=200):
    """The optimum, after the checks that every one must pass."""
    optimum = maximize_constrained(objective, constraints, np.array(start, dtype=float), maxiter)
    assert optimum.converged
    assert optimum.value == objective.value(optimum.x)
    if constraints is not None:
        assert constraints.slack(optimum.x).min() > -1e-14
    return optimum.x


def forces(objective, constraints, x):
    _, gradient, _ = objective.derivatives(x)
    return active_set(constraints.slack(x), constraints.normals(x), gradient)


@pytest.mark.parametrize("constraints", [None, SQUARE, DISC])
def test_an_interior_optimum(constraints):
    objective = Quadratic([0.3, -0.5], [[2, 1], [1, 3]])
    assert_allclose(solve(objective, constraints, [-0.5, 0.5]), [0.3, -0.5], rtol=1e-9)


@pytest.mark.parametrize("start", [[0, 0], [-1, 0], [-1, -1], [1, 1]])
def test_the_right_side_is_reached_exactly_even_from_wrong_ones(start):
    objective = Quadratic([3, 0.25])
    x = solve(objective, SQUARE, start)
    assert x[0] == pytest.approx(1, abs=1e-14)
    assert x[1] == pytest.approx(0.25, abs=1e-8)
    rows, multipliers = forces(objective, SQUARE, x)
    assert rows.tolist() == [0]
    assert_allclose(multipliers, [2])


def test_a_constraint_that_binds_on_the_way_is_released():
    # From 3, the first step overshoots onto the bound at -1.
    interval = Polytope([[1], [-1]], [4, 1])
    assert_allclose(solve(Hyperbola(), interval, [3]), 0, atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_many_linear_constraints_against_slsqp(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(8, 5))
    objective = Quadratic(3 * rng.normal(size=5), root.T @ root / 8)
    polytope = Polytope(rng.normal(size=(300, 5)), rng.uniform(0.5, 2, 300))
    expected = optimize.minimize(
        lambda x: -objective.value(x),
        np.zeros(5),
        method="SLSQP",
        constraints=optimize.LinearConstraint(polytope.sides, ub=polytope.limits),
        tol=1e-12,
    )
    assert_allclose(solve(objective, polytope, np.zeros(5)), expected.x, atol=1e-6)


@pytest.mark.parametrize("start", [[0, 0], [0, -1], [-1, 0]])
@pytest.mark.parametrize("objective", [Quadratic([30, 40]), Linear([3.0, 4.0])])
def test_a_curved_constraint_is_followed_in_few_steps(objective, start):
    assert_allclose(solve(objective, DISC, start, maxiter=15), [0.6, 0.8], rtol=1e-7)


def test_the_corner_of_two_curved_constraints():
    lens = Balls([[0.6, 0], [-0.6, 0]])
    objective = Linear([0.0, 1.0])
    x = solve(objective, lens, [0.2, -0.3])
    assert_allclose(x, [0, 0.8], atol=1e-9)
    rows, multipliers = forces(objective, lens, x)
    assert rows.tolist() == [0, 1]
    assert_allclose(multipliers, 1 / 3.2)


def test_a_corner_with_more_constraints_than_variables():
    # All five pass through (1, 1). One is repeated, and one is a multiple of another.
    corner = Polytope([[1, 0], [0, 1], [1, 1], [1, 0], [0, 1e3]], [1, 1, 2, 1, 1e3])
    objective = Quadratic([4, 2])
    x = solve(objective, corner, [0, 0])
    assert_allclose(x, 1, rtol=1e-12)
    rows, multipliers = forces(objective, corner, x)
    assert len(rows) == 2
    assert_allclose(multipliers @ corner.sides[rows], [3, 1])


def test_a_constraint_that_is_touched_with_no_force_is_not_active():
    objective = Quadratic([1, 0.5])
    x = solve(objective, SQUARE, [0, 0])
    assert_allclose(x, [1, 0.5], rtol=1e-9)
    rows, _ = forces(objective, SQUARE, x)
    assert len(rows) == 0


@pytest.mark.parametrize("side", [-1, 1])
def test_a_saddle_repels_the_search(side):
    # Plain Newton steps would converge on the saddle from here.
    assert_allclose(solve(TwoHills(), None, [side * 1e-3, 0.5]), [side, 0], atol=1e-8)


@pytest.mark.parametrize("constraints", [None, Polytope([[1, 0], [-1, 0]], [2, 2])])
@pytest.mark.parametrize("start", [[0, 0.5], [0, 0]])
def test_an_exact_saddle_is_left(constraints, start):
    assert_allclose(np.abs(solve(TwoHills(), constraints, start)), [1, 0], atol=1e-8)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_saddle_on_a_constraint_without_force_is_left_inward(side):
    half_plane = Polytope([[-side, 0]], [0], inside=side)
    assert_allclose(solve(TwoHills(), half_plane, [0, 0.5]), [side, 0], atol=1e-8)


def test_a_saddle_along_a_binding_constraint_is_left():
    above = Polytope([[0, -1]], [-0.5], inside=1.0)
    assert_allclose(np.abs(solve(TwoHills(), above, [0, 1])), [1, 0.5], atol=1e-8)


@pytest.mark.parametrize(("bend", "height"), [(0.5, 1.0), (2.0, 0.5)])
def test_upward_curvature_is_weighed_against_that_of_the_constraint(bend, height):
    # On the circle the objective is v + bend * (1 - v ** 2) / 2, which peaks at v = 1 / bend if that is below 1.
    objective = Quadratic([0, 1e6], np.diag([-bend, 1e-6]))
    assert solve(objective, DISC, [0, 0])[1] == pytest.approx(height, abs=1e-3)


def test_a_search_that_is_cut_short_at_a_saddle_has_not_converged():
    assert not maximize_constrained(TwoHills(), None, np.zeros(2), maxiter=1).converged


@pytest.mark.parametrize("constraints", [None, SQUARE])
def test_a_flat_direction_does_not_carry_the_search_away(constraints):
    # Only the sum of the two variables matters.
    x = solve(Quadratic([0.5, 0.5], np.ones((2, 2))), constraints, [0.1, -0.1], maxiter=10)
    assert x.sum() == pytest.approx(1, rel=1e-9)
    assert_allclose(x, [0.6, 0.4], atol=0.05)


@pytest.mark.parametrize("start", [1, 3, -20])
def test_a_step_that_overshoots_is_shortened(start):
    assert_allclose(solve(Hyperbola(), None, [start], maxiter=15), 0, atol=1e-8)


@pytest.mark.parametrize("start", [1e-6, 0.5, 0.99])
def test_an_optimum_near_a_bound_that_the_objective_repels(start):
    assert_allclose(solve(Binomial(), UNIT_INTERVAL, [start]), 0.01, rtol=1e-7)


@pytest.mark.parametrize("maxiter", [0, 1, 2])
def test_a_search_that_is_cut_short_has_not_converged(maxiter):
    optimum = maximize_constrained(Binomial(), UNIT_INTERVAL, np.array([0.99]), maxiter)
    assert not optimum.converged
    assert optimum.iterations == maxiter
    assert optimum.residual > 1e-3
    assert optimum.value == Binomial().value(optimum.x)


def test_an_impossible_start_has_not_converged():
    optimum = maximize_constrained(Binomial(), UNIT_INTERVAL, np.array([0.0]))
    assert not optimum.converged
    assert optimum.value == -np.inf


def test_restore_moves_only_points_that_are_outside():
    assert_allclose(restore(SQUARE, np.array([0.5, -1.0])), [0.5, -1])
    assert_allclose(restore(SQUARE, np.array([4.0, -2.0])), [1, -0.5])
    assert DISC.slack(restore(DISC, np.array([3.0, 4.0]))) >= 0
