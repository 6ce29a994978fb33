"""The rule for the best optimum, and the search that applies it."""

import numpy as np
import pytest

from memarkov.estimation.search import Effort, Search, best_of, better, joined
from memarkov.likelihood.layout import LayoutBuilder
from memarkov.numerics.newton import Optimum


def optimum(value, converged=True):
    return Optimum(np.zeros(1), value, converged)


@pytest.mark.parametrize(
    ("held", "found", "winner"),
    [
        pytest.param(optimum(-10), optimum(-9), "found", id="higher"),
        pytest.param(optimum(-10), optimum(-11), "held", id="lower"),
        pytest.param(optimum(-10), optimum(-10 + 1e-7), "held", id="a tie"),
        pytest.param(optimum(-10), optimum(-10 + 3e-6), "found", id="just past a tie"),
        pytest.param(optimum(-10, False), optimum(-10 + 1e-7, False), "held", id="a tie, neither converged"),
        pytest.param(optimum(-10, False), optimum(-10 - 3e-6), "found", id="converged and barely lower"),
        pytest.param(optimum(-10), optimum(-10 + 3e-6, False), "held", id="unconverged and barely higher"),
        pytest.param(optimum(-10), optimum(-10 + 1e-3, False), "found", id="unconverged and clearly higher"),
        pytest.param(optimum(-10, False), optimum(-10 - 1e-3), "held", id="converged and clearly lower"),
        pytest.param(optimum(-np.inf, False), optimum(-1e9, False), "found", id="anything beats the impossible"),
        pytest.param(optimum(-np.inf, False), optimum(-np.inf, False), "held", id="both impossible"),
    ],
)
def test_the_better_of_two_optima(held, found, winner):
    assert better(held, found) is {"held": held, "found": found}[winner]


def test_the_best_of_many_is_the_first_that_converged_at_the_top():
    optima = [optimum(-12), optimum(-10, False), optimum(-10), optimum(-10 + 1e-8), optimum(-11)]
    assert best_of(iter(optima)) is optima[2]


def test_an_optimum_joined_from_parts_converged_only_if_all_did():
    done = Optimum(np.zeros(1), -1, converged=True, iterations=3, residual=0.25)
    cut_short = Optimum(np.zeros(1), -2, converged=False, iterations=7, residual=0.5)
    whole = joined(np.zeros(2), -3, [done, cut_short])
    assert (whole.value, whole.converged, whole.iterations, whole.residual) == (-3, False, 7, 0.75)
    assert joined(np.zeros(2), -2, [done, done]).converged


class TwoHills:
    """A quartic whose slope is -12 x (x + 1) (x - 2). It peaks at -1 with a value of 5, and at 2 with one of 32."""

    height = np.polynomial.Polynomial([0, 0, 12, 4, -3])

    def value(self, x):
        return float(self.height(x[0]))

    def derivatives(self, x):
        return self.value(x), self.height.deriv()(x), self.height.deriv(2)(x)[None]


def search_from(starts, floors=(), maxiter=100):
    builder = LayoutBuilder()
    builder.real(["x"])
    effort = Effort(maxiter=maxiter, floors=tuple(np.array([floor]) for floor in floors))
    search = Search(TwoHills(), builder.build(), effort)
    for start in starts:
        search.climb(np.array([start]))
    return search


@pytest.mark.parametrize("starts", [(-1.5, 2.5), (2.5, -1.5), (-1.5, 2.5, -0.8)])
def test_a_search_keeps_the_highest_peak_in_any_order(starts):
    found = search_from(starts).finish()
    assert found.converged
    assert (found.x[0], found.value) == pytest.approx((2, 32))


def test_a_floor_above_the_best_optimum_is_climbed():
    assert search_from([-1.5]).finish().value == pytest.approx(5)
    found = search_from([-1.5], floors=[-0.5, 1.5]).finish()
    assert found.converged
    assert found.value == pytest.approx(32)


def test_a_floor_below_the_best_optimum_is_not_a_start():
    # It lies on the higher hill, at a value of 3.3.
    assert search_from([-1.5], floors=[0.5]).finish().value == pytest.approx(5)


def test_a_floor_holds_even_if_no_step_is_allowed():
    found = search_from([-1.5], floors=[1.0], maxiter=0).finish()
    assert found.value == 13
    assert not found.converged


def test_the_report_goes_with_the_optimum_that_a_floor_gave():
    search = search_from([-1.5], floors=[1.5])
    search.report = {"starts": 1}
    assert search.finish().details == {"starts": 1}
