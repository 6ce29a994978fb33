"""Chains in continuous time on real panels, against the values that R's msm gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm

MOVES = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
DEATHS = {"exact_entry": [4], "followed_until": "last_visit"}


def fit_cav(read, formula="1", allowed=MOVES, **options):
    return mm.ContinuousTimeChain.from_formula(
        f"state ~ {formula}", read("cav"), unit="PTNUM", time="years", allowed=allowed, conditional=True, **options
    ).fit()


def test_cav_at_its_visits(read_reference):
    assert fit_cav(read_reference).llf == pytest.approx(-1993.043539, abs=1e-5)


def test_cav_with_dated_deaths(read_reference):
    fit = fit_cav(read_reference, **DEATHS)
    assert fit.converged and fit.llf == pytest.approx(-1984.398941, abs=1e-5)
    rates = [fit.intensity_matrix().loc[move] for move in MOVES]
    assert_allclose(rates, [0.12787, 0.04249, 0.22510, 0.34260, 0.04027, 0.13062, 0.30646], atol=2e-5)


def test_cav_where_one_effect_is_infinite(read_reference):
    with pytest.warns(PerfectSeparationWarning, match=r"2 -> 4 .* b\[2,4,sex\]"):
        fit = fit_cav(read_reference, "sex", **DEATHS)
    assert fit.converged and -1977.389305 <= fit.llf < -1977.38
    assert fit.bse.index[fit.bse.isna()].tolist() == ["b[2,4,sex]"]
    assert np.isnan(fit.hazard_ratios()["hazard_ratio"]).sum() == 1
    assert 0.05 < fit.derive(lambda r: r.intensity_matrix({"sex": 1}).loc[2, 4]).upper < 1


def test_cav_with_misclassified_states(read_reference):
    progressive = [(1, 2), (1, 4), (2, 3), (2, 4), (3, 4)]
    fit = fit_cav(read_reference, allowed=progressive, misclassified=[(1, 2), (2, 1), (2, 3), (3, 2)], **DEATHS)
    assert fit.converged and fit.llf == pytest.approx(-1966.868951, abs=1e-5)


def test_psor(read_reference):
    options = {"allowed": [(1, 2), (2, 3), (3, 4)], "conditional": True}
    fit = mm.ContinuousTimeChain.from_formula(
        "state ~ 1", read_reference("psor"), unit="ptnum", time="months", **options
    ).fit()
    assert fit.llf == pytest.approx(-623.007640, abs=1e-5)


def test_cav_with_censored_visits_and_a_pooled_age(read_reference):
    frame = read_reference("cav")
    is_vague = (np.arange(len(frame)) % 7 == 3) & (frame["state"] < 4) & (frame["years"] > 0)
    frame = frame.assign(state=frame["state"].mask(is_vague, 99))
    panel = mm.Panel.from_long(frame, "state", unit="PTNUM", time="years", censored={99: [1, 2, 3]}, continuous=True)
    model = mm.ContinuousTimeChain(panel, pooled="age", allowed=MOVES, conditional=True, **DEATHS)
    fit = model.fit(cov_type="nonrobust")
    assert fit.llf == pytest.approx(-1851.90071, abs=1e-4)
    assert_allclose(fit.hazard_ratios().loc["pooled[4,age]"], [1.0232, 1.0093, 1.0373], atol=1e-4)


def test_psor_with_a_covariate_that_some_patients_lack(read_reference):
    options = {"unit": "ptnum", "time": "months", "allowed": [(1, 2), (2, 3), (3, 4)], "conditional": True}
    model = mm.ContinuousTimeChain.from_formula("state ~ ollwsdrt + hieffusn", read_reference("psor"), **options)
    fit = model.fit(cov_type="nonrobust")
    assert fit.llf == pytest.approx(-556.306652, abs=1e-5)
    assert_allclose(fit.hazard_ratios().loc["b[2,3,ollwsdrt]"], [0.45785, 0.26427, 0.79324], atol=1e-4)


def test_cav_has_the_sojourns_and_lengths_of_stay_of_msm(read_reference):
    frame = read_reference("cav")
    frame = frame.assign(ihd=(frame["pdiag"] == "IHD").astype(int))
    options = {"unit": "PTNUM", "time": "years", "allowed": MOVES, "conditional": True}
    fit = mm.ContinuousTimeChain.from_formula("state ~ dage + ihd", frame, **options, **DEATHS).fit()
    at = {"dage": 40, "ihd": 1}
    assert fit.llf == pytest.approx(-1955.693862, abs=1e-5)
    assert_allclose(fit.sojourn_times(at).drop(4), [3.71396, 1.87231, 2.82797], atol=1e-4)
    assert_allclose(fit.expected_time(10, start=1, at=at), [4.37563, 1.64754, 0.99844, 2.97839], atol=1e-4)
