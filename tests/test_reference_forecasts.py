"""Life tables on real and published panels. The workdata values are those of the R package dtms."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm

MEN_FROM_50 = {"Gender": 0, "Age": 51}


@pytest.fixture(scope="module")
def careers(reference_folder):
    return pd.read_csv(reference_folder / "data" / "workdata.csv.gz")


@pytest.fixture(scope="module")
def fit(careers):
    options = {"pooled": "Gender + Age + I(Age ** 2)", "reference": "Working", "absorbing": ["Dead"], "gaps": "pairs"}
    return mm.RegressionTPM.from_formula("State ~ 1", careers, unit="ID", time="Age", **options).fit()


def test_the_lifetime_risk_of_retiring(fit):
    assert fit.first_passage("Retired", 49, at=MEN_FROM_50).loc[49, "Working"] == pytest.approx(0.8828701, abs=1e-5)


def test_the_time_to_death_follows_age(fit):
    with pytest.raises(ValueError, match="steps="):
        fit.mean_first_passage(MEN_FROM_50)
    alive = fit.expected_time(48, start="Working", at=MEN_FROM_50).drop("Dead").sum()
    assert fit.mean_first_passage(MEN_FROM_50, steps=49).loc["Working", "Dead"] == pytest.approx(1 + alive)


def test_working_life_expectancy_is_standardised(fit, careers):
    years = fit.expected_time(49, at=MEN_FROM_50)
    assert years["Working"] == pytest.approx(11.6947, abs=1e-4)
    assert "Standardised" in repr(years)
    assert_allclose(fit.occupancy(1, at=MEN_FROM_50).loc[0], fit.occupancy(1, at={"Gender": 1, "Age": 51}).loc[0])
    men = careers.query("Gender == 0 and Age == 50 and State != 'Dead'")["State"].value_counts(normalize=True)
    assert fit.expected_time(49, start=men, at=MEN_FROM_50)["Working"] == pytest.approx(12.0246, abs=1e-4)


def test_expectancies_with_moves_in_mid_year(fit):
    years = fit.expected_time(49, start="Working", at=MEN_FROM_50, timing="mid")
    assert_allclose(years[["Working", "Non-working", "Retired"]], [13.307, 3.075, 13.538], atol=0.01)


def test_a_reported_age_is_not_held_unasked(read_reference):
    women = read_reference("psid_lfp")
    fit = mm.RegressionTPM.from_formula("LFP ~ AGE + I(AGE ** 2)", women, unit="ID", time="TIME").fit()
    at = {"AGE": 40}
    with pytest.raises(ValueError, match="advance="):
        fit.occupancy(20, at=at)
    ageing = fit.occupancy(20, start=1, at=at, advance={"AGE": 1})
    assert_allclose(ageing, fit.occupancy(20, start=1, at={"AGE": range(40, 60)}))
    held = fit.occupancy(20, start=1, at=at, advance={"AGE": 0})
    assert_allclose([held.loc[20, 1], ageing.loc[20, 1]], [0.78, 0.59], atol=0.01)
