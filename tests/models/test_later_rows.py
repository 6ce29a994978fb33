"""A fitted unit's later rows go on from its earlier ones, and a date in `at` moves on like any clock."""

import numpy as np
import pandas as pd
import pytest

import memarkov as mm

FORMULA = "union ~ elapsed + np.log(duration)"


@pytest.fixture(scope="module")
def df():
    return mm.datasets.load_union()


@pytest.fixture(scope="module")
def fit(df):
    early = df[df["year"] <= 1984]
    return mm.RegressionTPM.from_formula(FORMULA, early, unit="nr", time="year", conditional=True).fit()


@pytest.mark.filterwarnings("ignore:.*outside the range")
@pytest.mark.parametrize("first", [1983, 1984, 1985])
def test_the_log_probability_of_later_rows_is_the_rest_of_the_whole(df, fit, first):
    df = df[(df["year"] != 1986) | (df["nr"] % 3 > 0)]
    later = df[df["year"] >= first]
    np.testing.assert_allclose(fit.logpmf(later), fit.logpmf(df) - fit.logpmf(df[df["year"] <= first]), atol=1e-10)
    pd.testing.assert_frame_equal(fit.predict(later), fit.predict(df))


@pytest.mark.filterwarnings("ignore:.*units begin together")
def test_later_rows_open_with_their_own_covariates_and_lose_no_move(df):
    df = df.assign(noise=np.random.default_rng(0).normal(size=len(df)))
    fit = mm.RegressionTPM.from_formula(f"{FORMULA} + noise", df, unit="nr", time="year", initial="~ noise").fit()
    moves = fit.logpmf(df) - fit.logpmf(df[df["year"] <= 1984])
    first = fit.logpmf(df[df["year"] == 1984].assign(nr=lambda rows: rows["nr"] + 100_000))
    np.testing.assert_allclose(fit.logpmf(df[df["year"] >= 1984]), moves + first.to_numpy())


@pytest.mark.parametrize("frequency", ["MS", pd.offsets.MonthEnd(), "7D", "periods"])
def test_one_date_moves_on_by_the_step(df, frequency):
    if str(frequency) == "periods":
        times = pd.period_range("2020-01", periods=8, freq="M")
    else:
        times = pd.date_range("2020-01-01", periods=8, freq=frequency)
    dated = mm.RegressionTPM.from_formula(
        "union ~ C(date)", df.assign(date=times[df["year"] - 1980]), unit="nr", time="date"
    ).fit()
    plain = mm.RegressionTPM.from_formula("union ~ C(year)", df, unit="nr", time="year").fit()
    at = {"date": times[3]}
    np.testing.assert_allclose(dated.occupancy(3, at=at), plain.occupancy(3, at={"year": 1983}), atol=1e-7)
    np.testing.assert_allclose(dated.predict(steps=3, at=at), plain.predict(steps=3, at={"year": 1983}), atol=1e-7)
    assert list(dated.simulate(1, 4, at=at, rng=0).to_long()["date"]) == list(times[2:6])
