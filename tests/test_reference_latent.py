"""Unit effects and classes with covariates, against lme4, ordinal, flexmix and Wooldridge's published results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import memarkov as mm

GIVEN_FIRST = {"unit": "nr", "time": "year", "conditional": True, "reference": 0}


def test_wooldridges_union_probit():
    data = mm.datasets.load_union()
    by_year = data.pivot(index="nr", columns="year", values="married").add_prefix("married")
    pooled = ["married", *by_year.columns[1:], "C(year)"]
    model = mm.MixedTPM.from_formula("union ~ 1", data.join(by_year, "nr"), link="probit", pooled=pooled, **GIVEN_FIRST)
    fit = model.fit(cov_type="nonrobust")
    assert fit.llf == pytest.approx(-1288.091068, abs=1e-3)
    lag = fit.t_test("b[1,1,Intercept] - b[0,1,Intercept]")
    table = fit.summary_frame().loc[["first_state[1,1]", "pooled[1,married]"], ["estimate", "std_error"]]
    found = np.vstack([np.ravel([lag.effect, np.ravel(lag.sd)]), table])
    assert_allclose(found, [[0.8928, 0.0925], [1.4906, 0.1664], [0.1672, 0.1107]], atol=5e-5, rtol=0)
    assert_allclose([fit.params["sd[1]"], *fit.state_dependence()], [1.0932, 0.1735, 0.1735], atol=5e-5, rtol=0)


@pytest.mark.parametrize(("first_state", "llf"), [(True, -1299.467675), (False, -1356.485503)])
def test_the_union_logit(first_state, llf):
    data = mm.datasets.load_union()
    fit = mm.MixedTPM.from_formula("union ~ 1", data, pooled="married", first_state=first_state, **GIVEN_FIRST).fit()
    assert fit.llf == pytest.approx(llf, abs=1e-3)


@pytest.mark.parametrize(("n_classes", "llf"), [(2, -1336.396207), (3, -1293.421301)])
def test_union_classes_on_ten_seeds(n_classes, llf):
    panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    model = mm.FiniteMarkovMixture(panel, n_classes, transitions="married", shared_initial=True, conditional=True)
    assert min(model.fit(rng=seed).llf for seed in range(10)) > llf - 1e-5


def test_the_ordinal_effect_on_marijuana(read_reference):
    table = read_reference("marijuana").rename(columns={f"y{wave}": wave for wave in range(1, 6)})
    long = table.reset_index().melt(["index", "freq"], var_name="wave").astype({"wave": int})
    panel = mm.Panel.from_long(long, "value", unit="index", time="wave", freq_weights="freq")
    options = {"link": "ordinal", "thresholds": "shared", "pooled": "wave", "first_state": False, "conditional": True}
    assert mm.MixedTPM(panel, **options).fit().llf == pytest.approx(-593.148499, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Separation")
def test_biofam_classes_follow_the_share_who_live_with_their_parents(read_reference):
    states = read_reference("biofam")[[f"a{age}" for age in range(15, 31)]].set_axis(range(15, 31), axis=1)
    long = states.reset_index().melt("index", var_name="age").astype({"age": int})
    panel = mm.Panel.from_long(long, "value", unit="index", time="age")
    fit = mm.FiniteMarkovMixture(panel, 3, transitions="bs(age, df=4)").fit()
    assert fit.converged
    assert_allclose(fit.occupancy(15)[0], (states == 0).mean(), atol=0.03, rtol=0)
