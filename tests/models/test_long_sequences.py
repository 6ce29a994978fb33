"""Sequences whose probabilities are far below the least floating-point number."""

from fractions import Fraction
from itertools import product
from math import log

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from tests.support import move_counts, numeric_gradient, simulate_rows


def every_other_missing(length, n=2, seed=0):
    matrix = 0.5 * np.eye(n) + 0.5 / n
    row = simulate_rows(matrix[None], length, np.random.default_rng(seed))[0].astype(float)
    row[1::2] = np.nan
    return row


def exact_log(row, opening, matrix):
    """The log-probability under a second-order chain whose probabilities are in tenths, in whole numbers."""
    n = len(opening)
    fits = [range(n) if np.isnan(state) else [int(state)] for state in row]
    ways = {(a, b): opening[a][b] for a, b in product(fits[0], fits[1])}
    for states in fits[2:]:
        following = {}
        for ((a, b), count), c in product(ways.items(), states):
            following[b, c] = following.get((b, c), 0) + count * matrix[a][b][c]
        ways = following
    return log(sum(ways.values())) - (len(row) - 1) * log(10)


def second_order(model, opening, matrix):
    values = {f"initial[{a},{b}]": opening[a][b] / 10 for a, b in product(range(2), repeat=2)}
    values |= {f"p[{a},{b},{c}]": matrix[a][b][c] / 10 for a, b, c in product(range(2), repeat=3)}
    return np.array([values[name] for name in model.exog_names])


def check_derivatives(model, point):
    hessian = model.hessian(point)
    assert_allclose(model.score(point), numeric_gradient(model.loglike, point), rtol=1e-5, atol=1e-4)
    assert_allclose(hessian, numeric_gradient(model.score, point), rtol=1e-5, atol=1e-7 * np.abs(hessian).max())
    assert_allclose(model.score_obs(point), numeric_gradient(model.loglikeobs, point).T, rtol=1e-5, atol=1e-4)


OPENING = [[1, 2], [3, 4]]
MATRIX = [[[7, 3], [4, 6]], [[2, 8], [1, 9]]]


def test_second_order_with_every_other_state_missing():
    rows = [every_other_missing(length, seed=length) for length in (9, 151, 1401, 5001)]
    rows.append(np.concatenate([[0, 1, 1], rows[2], [1, 0], rows[2]]))
    model = mm.MarkovChain(mm.Panel.from_sequences([list(row) for row in rows]), order=2)
    point = second_order(model, OPENING, MATRIX)
    assert_allclose(model.fix(point).logpmf(), [exact_log(row, OPENING, MATRIX) for row in rows], rtol=1e-12)
    check_derivatives(model, point)


def test_the_fit_of_one_long_sequence_is_finite_and_forecasts():
    row = every_other_missing(1401, 3)
    fit = mm.MarkovChain(mm.Panel.from_wide(row[None]), order=2).fit()
    first_order = mm.MarkovChain(mm.Panel.from_wide(row[None])).fit()
    assert fit.converged and first_order.llf < fit.llf < first_order.llf + 20
    assert fit.logpmf().sum() == pytest.approx(fit.llf)


def test_a_forecast_after_a_long_stretch():
    row = every_other_missing(5001)
    model = mm.MarkovChain(mm.Panel.from_wide(row[None]), order=2)
    logs = [exact_log(np.append(row, state), OPENING, MATRIX) for state in (0, 1)]
    assert_allclose(model.predict(second_order(model, OPENING, MATRIX)).iloc[0], special.softmax(logs), rtol=1e-9)


def test_derivatives_at_a_probability_of_zero():
    model = mm.MarkovChain(mm.Panel.from_wide(every_other_missing(3001)[None]), order=2)
    point = second_order(model, OPENING, [[[5, 5], [0, 10]], [[5, 5], [5, 5]]])
    steps = 1e-8 * np.eye(len(point))
    slopes = [(model.loglike(point + step) - model.loglike(point)) / 1e-8 for step in steps]
    bends = [(model.score(point + step) - model.score(point)) / 1e-8 for step in steps]
    assert_allclose(model.score(point), slopes, rtol=1e-5, atol=1e-3)
    assert_allclose(model.hessian(point), bends, rtol=1e-5, atol=1e-2)


SURVIVOR = ["alive", "alive", *[None] * 2999, "alive", "dead"]


@pytest.mark.parametrize("order", [1, 2])
def test_survival_through_a_long_gap(order):
    panel = mm.Panel.from_sequences([SURVIVOR, ["alive", "alive", "dead"]], freq_weights=[1, 3000])
    fit = mm.MarkovChain(panel, order=order, absorbing=["dead"], conditional=True).fit()
    # At order 2 the first move belongs to the opening.
    stays = 6001 if order == 1 else 3000
    hazard = Fraction(3001, 3001 + stays)
    assert fit.converged and fit.llf == pytest.approx(3001 * log(hazard) + stays * log(1 - hazard), rel=1e-12)
    assert fit.model.fit(cov_type="nonrobust").bse.max() == pytest.approx(
        float(hazard * (1 - hazard) / (3001 + stays)) ** 0.5, rel=1e-6
    )


def test_classes_after_a_long_gap():
    others = [["alive"] * length + ["dead"] for length in range(1, 6)]
    model = mm.FiniteMarkovMixture(
        mm.Panel.from_sequences([SURVIVOR, *others]), 2, absorbing=["dead"], conditional=True
    )
    point = np.array([0.4, 0.5, 0.5001])
    fit = model.fix(point)
    joint = np.log([0.6, 0.4]) + 3001 * np.log1p(-point[1:]) + np.log(point[1:])
    assert fit.logpmf()[0] == pytest.approx(special.logsumexp(joint), rel=1e-12)
    assert_allclose(fit.posterior().loc[0], special.softmax(joint), rtol=1e-9)
    assert fit.classify()[0] == 0
    assert_allclose(model.score(point), numeric_gradient(model.loglike, point, 1e-7), rtol=1e-5)
    assert_allclose(model.hessian(point), numeric_gradient(model.score, point, 1e-7), rtol=1e-5)


@pytest.mark.parametrize("gap", [False, True])
def test_one_move_in_a_long_sequence_makes_a_mover(gap):
    rows = simulate_rows(np.full((20, 2, 2), 0.5), 400, np.random.default_rng(0))
    rows[:5] = rows[:5, :1]
    rows[5] = np.arange(400) >= 200
    shown = rows.astype(float)
    if gap:
        shown[5, 200] = np.nan
    fit = mm.MoverStayer(mm.Panel.from_wide(shown)).fit()
    counts = sum(move_counts(row, 2) for row in rows[5:])
    assert fit.converged and fit.shares["stayer"] == pytest.approx(5 / 20)
    matrix = counts / counts.sum(axis=1, keepdims=True)
    assert_allclose(fit.transition_matrix(component="mover"), matrix, atol=2e-4 if gap else 1e-9)


def test_a_long_stretch_that_is_impossible_has_no_chance():
    fit = mm.MarkovChain(mm.Panel.from_sequences([[0, 0, 0, 1, 1], [0, 0, 1, 1, 1]]), order=2, absorbing=[1]).fit()
    stays = [0, 0, *[None, 0] * 1000]
    logs = fit.logpmf(mm.Panel.from_sequences([stays, [*stays, None, 1, None, 0]]))
    assert logs.tolist() == pytest.approx([2000 * log(1 / 3), -np.inf])
