"""A regression's forecasts, against sums over every path."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from memarkov.models.regression import courses
from tests.models import brute_force
from tests.support import long_panel

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the range")

N = 3
FORMULAS = ["z + age + duration", "z + age + lag(y, 2)", "z + age + duration + lag(y, 2) + I(duration * z)"]


def frame_of(size=300, length=5, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.integers(N, size=(size, length))
    ages = rng.integers(3, size=(size, 1)) + np.arange(length)
    return brute_force.as_long(rows, z=rng.integers(2, size=(size, 1)), age=ages)


FRAME = frame_of()


@cache
def fixed(formula):
    """A fit at parameters that make every term matter."""
    model = mm.RegressionTPM(long_panel(FRAME, censored={9: [0, 1]}), formula)
    params = pd.Series(np.random.default_rng(1).normal(0, 0.5, len(model.exog_names)), model.exog_names)
    params[["initial[1]", "initial[2]"]] = [0.3, 0.2]
    return model.fix(params)


def next_row(fit, z, age, head_start=0):
    """The rule for a unit that is `age` at the start of its path, and whose first spell began earlier."""
    params = fit.params.to_dict()

    @cache
    def row(path):
        if len(path) < fit.model.order:
            return brute_force.opening_row(params, path, N)
        duration = brute_force.duration_of(path)
        if duration == len(path):
            duration += head_start
        columns = {
            "Intercept": 1,
            "z": z,
            "age": age + len(path),
            "duration": duration,
            "I(duration * z)": duration * z,
        }
        if len(path) > 1:
            columns[f"lag(y, 2)[T.{path[-2]}]"] = 1
        return brute_force.row_of(params, "logit", path[-1], columns, N)

    return row


def shares_after(possible, steps, row):
    ahead = [brute_force.sum_over_paths([*possible, *[range(N)] * (steps - 1), [b]], row) for b in range(N)]
    return np.array(ahead) / sum(ahead)


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_unit_goes_on_from_all_that_is_known_of_it(formula):
    fit = fixed(formula)
    histories = [[0, 1, 1, 1], [2, 2, 0], [1, 1, 9], [0, 1, None, 1], [1, None, 2, 2], [2, 9, 9], [0, 1, None, 1]]
    rows = [(i, t, y, i % 2, i + t) for i, own in enumerate(histories) for t, y in enumerate(own) if y is not None]
    new = pd.DataFrame(rows, columns=["id", "t", "y", "z", "age"])
    forecast = fit.forecast(new, steps=3)
    for (unit, own), steps in product(enumerate(histories), (1, 3)):
        possible = [{9: [0, 1], None: range(N)}.get(state, [state]) for state in own]
        assert_allclose(forecast.loc[unit, steps], shares_after(possible, steps, next_row(fit, unit % 2, unit)))
    assert_allclose(fit.predict(new, steps=3), forecast.xs(3, level="step"))


@pytest.mark.parametrize("formula", FORMULAS)
def test_occupancy_from_the_first_observation(formula):
    fit = fixed(formula)
    kinds = FRAME.query("t == 0").value_counts(["z", "age"], normalize=True)
    expected = 0
    for ((z, age), share), (first, chance) in product(kinds.items(), enumerate([0.5, 0.3, 0.2])):
        row = next_row(fit, z, age)
        expected += share * chance * np.array([shares_after([[first]], steps, row) for steps in (1, 2, 3)])
    assert_allclose(fit.occupancy(3).loc[1:], expected)
    assert_allclose(fit.occupancy(1), fit.occupancy(3).loc[:1])
    drawn = fit.simulate(30_000, 4, rng=0).sequences.codes.reshape(-1, 4)
    assert_allclose((drawn[:, 1:, None] == np.arange(N)).mean(axis=0), expected, atol=0.01)


@pytest.mark.parametrize("duration", [None, 4])
def test_one_value_of_duration_is_that_of_the_first_step(duration):
    fit = fixed(FORMULAS[0])
    at = {"z": 1, "age": 2} | ({"duration": duration} if duration else {})
    row = next_row(fit, 1, 1, (duration or 1) - 1)
    matrix = np.array([shares_after([[first]], 4, row) for first in range(N)])
    assert_allclose(fit.transition_matrix(at, steps=4), matrix)
    assert_allclose(fit.occupancy(4, start={0: 0.25, 2: 0.75}, at=at).loc[4], [0.25, 0, 0.75] @ matrix)
    avoids = [brute_force.sum_over_paths([[1], *[[0, 1]] * steps], row) for steps in range(1, 5)]
    assert_allclose(fit.first_passage(2, 4, at=at)[1], 1 - np.array(avoids))
    assert fit.mean_time_to(2, 4, at=at)[1] == pytest.approx(1 + sum(avoids[:3]))
    new = pd.DataFrame({"id": range(N), "t": 0, "y": range(N)})
    assert_allclose(fit.predict(new, steps=4, at=at), matrix)
    drawn = fit.simulate(30_000, 5, start=1, at=at, rng=0).sequences.codes.reshape(-1, 5)
    assert_allclose(np.bincount(drawn[:, 4]) / len(drawn), matrix[1], atol=0.01)


def test_duration_in_one_step_and_when_held():
    fit = mm.RegressionTPM(long_panel(FRAME), "duration").fit()
    matrix = fit.transition_matrix({"duration": 2}).to_numpy()
    assert_allclose(matrix[0], brute_force.row_of(fit.params, "logit", 0, {"Intercept": 1, "duration": 2}, N))
    assert_allclose(fit.transition_matrix({"duration": 2}, steps=2, advance={"duration": 0}), matrix @ matrix)
    assert_allclose(fit.effect_curve("duration").estimate.loc[2], matrix[0])
    assert "duration" in fit.marginal_effects().estimate.index
    assert "holds duration at 2" in repr(fit.stationary_distribution({"duration": 2}))
    for mistake, cause in (([1, 2], "no path"), (0, "1 or more"), (1.5, "whole")):
        with pytest.raises(ValueError, match=cause):
            fit.occupancy(2, at={"duration": mistake})


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_simulation_through_gaps_and_deaths_is_refitted_without_bias(formula):
    frame = frame_of(4_000, 6)
    frame["y"] = frame["y"].where(frame["y"].eq(2).groupby(frame["id"]).cumsum() == 0, 2)
    frame = frame[frame["y"].eq(2).groupby(frame["id"]).cumsum() < 2]
    is_missed = (np.random.default_rng(0).random(len(frame)) < 0.3) & (frame["t"] > 0) & (frame["y"] < 2)
    model = mm.RegressionTPM(
        long_panel(frame[~is_missed]), formula, exact_entry=[2], followed_until=5, conditional=True
    )
    truth = pd.Series(np.random.default_rng(1).normal(0, 0.15, len(model.exog_names)), model.exog_names)
    truth[truth.index.str.endswith("2,Intercept]")] = -2
    refit = model.clone(model.fix(truth).simulate(rng=0)).fit(cov_type="nonrobust")
    assert not refit.model.coverage().left_out
    assert ((refit.params - truth) / refit.bse).abs().max() < 3.5


def test_new_units_that_need_what_the_fit_has_not():
    rows = np.random.default_rng(0).integers(2, size=(200, 5))
    rows[:, 0] = 0
    rows[:20, -1] = 2
    fit = mm.RegressionTPM(mm.Panel.from_wide(rows), "lag(state, 2)", conditional=True)
    fit = fit.fix(fit.start_params)
    new = [[0, 1, 1], [1, 1, 0], [1, None, 0], [0, 1, 2, None, 2], [0, None, 1]]
    assert fit.logpmf(mm.Panel.from_sequences(new)).isna().tolist() == [False, True, True, True, False]
    assert fit.predict(mm.Panel.from_sequences([[0], [1, 1], [0, 1]])).isna().all(axis=1).tolist() == [
        True,
        False,
        False,
    ]


def test_small_blocks_and_merged_spells_change_nothing(monkeypatch):
    panel = long_panel(FRAME.assign(y=FRAME["y"].where(FRAME.index % 7 != 3)))
    # A term that also reads a covariate keeps every length of a spell apart.
    plain = mm.RegressionTPM(panel, "age + lag(y, 2) + np.minimum(duration + 0 * z, 3)").fit()
    expected = [plain.forecast(steps=7), plain.occupancy(7), plain.first_passage(1, 7)]
    monkeypatch.setattr(courses, "_BLOCK_VALUES", 14)
    merged = mm.RegressionTPM(panel, "age + lag(y, 2) + np.minimum(duration, 3)").fix(plain.params.to_numpy())
    found = [merged.forecast(steps=7), merged.occupancy(7), merged.first_passage(1, 7)]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-12)
