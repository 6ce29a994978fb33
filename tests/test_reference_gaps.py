"""Regression on real panels with gaps, against an independent implementation and published values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm


@pytest.fixture(scope="module")
def survey(read_reference):
    wide = read_reference("nlsy79_employment")
    frame = wide.melt(["id", "sex", "age1979"], wide.filter(like="esr").columns, "year", "esr").dropna()
    year = frame["year"].str[3:].astype(int)
    return frame.assign(year=year, works=1 * (frame["esr"] == 1), age=frame["age1979"] + year - 1979)


@pytest.fixture(scope="module")
def quarters(read_reference):
    cav = read_reference("cav")
    cav = cav.assign(quarter=(4 * cav["years"]).round().astype(int)).drop_duplicates(["PTNUM", "quarter"], keep="last")
    return mm.Panel.from_long(cav, "state", unit="PTNUM", time="quarter", step=1)


def test_toenail(read_reference):
    frame = read_reference("toenail")
    frame["month"] = np.array([0, 1, 2, 3, 6, 9, 12])[frame["visit"] - 1]
    fit = mm.RegressionTPM.from_formula("outcome ~ treatment + month", frame, unit="ID", time="month", conditional=True)
    assert fit.fit().llf == pytest.approx(-343.213721, abs=1e-5)


def test_nlsy79(survey):
    panel = mm.Panel.from_long(survey, "works", unit="id", time="year")
    assert mm.RegressionTPM(panel, "sex + year", conditional=True).fit().llf == pytest.approx(-86881.549406, abs=1e-5)
    by_age = mm.RegressionTPM(panel, "sex + age + I(age ** 2)").fit()
    assert not by_age.fingerprint.left_out
    fitted = by_age.occupancy(25, at={"sex": 1, "age": list(range(21, 46))}).loc[25, 1]
    assert fitted == pytest.approx(survey.query("sex == 1 and age == 45")["works"].mean(), abs=0.03)
    # A ready-made square is unknown in the gaps, and without those nobody is seen at 45.
    ready_made = mm.Panel.from_long(survey.assign(square=survey["age"] ** 2), "works", unit="id", time="year")
    with pytest.raises(ValueError, match=r"lack 'square'.*I\(age \*\* 2\)"):
        mm.RegressionTPM(ready_made, "sex + age + square").fit()


def test_cav(quarters):
    assert mm.RegressionTPM(quarters, absorbing=[4], conditional=True).fit().llf == pytest.approx(
        -1795.461035, abs=1e-5
    )
    exact = mm.RegressionTPM(quarters, exact_entry=[4], followed_until="last_visit", conditional=True)
    assert exact.fit().llf == pytest.approx(-2210.123672, abs=1e-5)


@pytest.mark.parametrize(("formula", "deviance"), [("C(time)", 210.2251), ("C(time) * lag(state, 2)", 62.67163)])
def test_heckman_and_willis(formula, deviance, read_reference):
    table = read_reference("heckman_willis")
    counts = table["freq"][table["freq"] > 0]
    fit = mm.RegressionTPM(mm.Panel.from_wide(table, freq_weights="freq"), formula).fit()
    assert 2 * (counts @ np.log(counts / counts.sum()) - fit.llf) == pytest.approx(deviance, abs=1e-4)


def test_five_models_share_one_table_on_a_survey_with_gaps(survey):
    panel = mm.Panel.from_long(survey, "works", unit="id", time="year")
    models = [
        mm.MarkovChain(panel),
        mm.MatrixBetaMixture(panel),
        mm.FiniteMarkovMixture(panel, n_components=3),
        mm.AdditiveME(panel, max_order=3),
        mm.RegressionTPM(panel, "sex + age"),
    ]
    table = mm.compare([model.fit() for model in models])
    assert table["converged"].all()
    assert table["llf"].idxmin() == "MarkovChain"


LONG = {
    "wagepan_union": ("union", "nr", "year"),
    "psid_lfp": ("LFP", "ID", "TIME"),
    "keane_wolpin": ("choice", "id", "age"),
    "msnbc323": ("page", "id", "step"),
    "toenail": ("outcome", "ID", "visit"),
    "cav": ("state", "PTNUM", None),
    "psor": ("state", "ptnum", None),
    "alofi_rain": ("rain", None, "day"),
}
# The waves, and the column of each kind of weights.
WIDE = {
    "mvad": (r"\.9\d$", {"weights": "weight"}),
    "biofam": (r"^a\d\d$", {"weights": "wp00tbgs"}),
    "marijuana": ("^y", {"freq_weights": "freq"}),
    "heckman_willis": ("^e", {"freq_weights": "freq"}),
    "couples_cope": ("IKCB", {}),
    "dogs": (r"^t\d", {}),
    "holson": ("^time", {}),
    "simulated_roles": ("^Role", {}),
}


@pytest.fixture
def panel(request, read_reference, reference_folder, survey, quarters):
    name = request.param
    if name in LONG:
        state, unit, time = LONG[name]
        return mm.Panel.from_long(read_reference(name), state, unit=unit, time=time)
    if name in WIDE:
        waves, weights = WIDE[name]
        frame = read_reference(name)
        return mm.Panel.from_wide(frame, frame.filter(regex=waves).columns, **weights)
    if name == "workdata":
        frame = pd.read_csv(reference_folder / "data" / "workdata.csv.gz")
        return mm.Panel.from_long(frame, "State", unit="ID", time="Age")
    if name == "students_counts":
        return mm.Panel.from_counts(read_reference(name), origin="from", destination="to", count="count")
    return quarters if name == "cav quarters" else mm.Panel.from_long(survey, "esr", unit="id", time="year")


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(
    "panel", [*LONG, *WIDE, "workdata", "students_counts", "cav quarters", "nlsy79"], indirect=True
)
def test_an_intercept_alone_is_the_chain(panel):
    chain = mm.MarkovChain(panel).fit()
    fit = mm.RegressionTPM(panel).fit()
    assert fit.converged
    assert fit.llf == pytest.approx(chain.llf, abs=1e-5)
    assert fit.df_model == chain.df_model
    assert fit.fingerprint == chain.fingerprint
    assert_allclose(fit.transition_matrix(), chain.transition_matrix(), atol=1e-5)
