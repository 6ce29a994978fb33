"""Real panels, against an independent implementation and published values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import memarkov as mm

PANELS = [
    "union",
    "nlsy79_complete",
    "nlsy79_gaps",
    "toenail_gaps",
    "dogs",
    "couples",
    "keane_wolpin",
    "mvad",
    "biofam",
    "msnbc323",
]


@pytest.fixture(scope="module")
def panels(read_reference):
    read, survey = read_reference, read_reference("nlsy79_employment").loc[:, "esr1979":"esr1990"]
    employed = (survey == 1).astype(float).where(survey.notna())
    return {
        "union": mm.Panel.from_long(read("wagepan_union"), "union", unit="nr", time="year"),
        "nlsy79_complete": mm.Panel.from_wide(employed.dropna()),
        "nlsy79_gaps": mm.Panel.from_wide(employed),
        "toenail_gaps": mm.Panel.from_long(read("toenail"), "outcome", unit="ID", time="visit"),
        "dogs": mm.Panel.from_wide(read("dogs"), unit="dog"),
        "couples": mm.Panel.from_wide(read("couples_cope").filter(like="IKCB")),
        "keane_wolpin": mm.Panel.from_long(read("keane_wolpin"), "choice", unit="id", time="age"),
        "mvad": mm.Panel.from_wide(read("mvad").loc[:, "Sep.93":]),
        "biofam": mm.Panel.from_wide(read("biofam").loc[:, "a15":"a30"]),
        "msnbc323": mm.Panel.from_long(read("msnbc323"), "page", unit="id", time="step"),
    }


@pytest.mark.parametrize("name", PANELS)
def test_exact_maxima(name, panels, expected):
    panel, values = panels[name], expected["llf"][name]
    assert panel.nobs == values["nobs"]
    for key, model in (
        ("chain", mm.MarkovChain),
        ("beta_mixture", mm.MatrixBetaMixture),
        ("saturated", mm.SaturatedME),
    ):
        if key in values:
            fit = model(panel).fit()
            assert fit.converged and fit.llf == pytest.approx(values[key], abs=1e-3)


@pytest.mark.parametrize("name", ["union", "nlsy79_complete", "dogs", "couples"])
def test_additive_and_nonparametric_maxima(name, panels, expected):
    values = expected["llf"][name]
    for key in (key for key in values if key.startswith("additive")):
        fit = mm.AdditiveME(panels[name], max_order=int(key[-1]), by_start="by_start" in key).fit()
        assert fit.converged and fit.llf > values[key] - 0.01
        assert fit.distribution().w.sum() == pytest.approx(1)
    best = mm.NonparametricMixture(panels[name]).fit()
    assert best.certificate < 0.01
    assert best.llf > max(value for key, value in values.items() if "mixture" in key) - 1e-4


@pytest.mark.parametrize("seed", [None, 1, 2, 3, 4])
@pytest.mark.parametrize("name", PANELS)
def test_the_default_search_finds_the_best_mixtures(name, seed, panels, expected):
    values = expected["llf"][name] | ({"finite_mixture_4": -53_360} if name == "msnbc323" else {})
    for key in (key for key in values if key.startswith("finite")):
        fit = mm.FiniteMarkovMixture(panels[name], int(key[-1])).fit(rng=seed)
        assert fit.converged and fit.llf > values[key] - (0.5 if name in ("mvad", "biofam") else 0.01), key


def test_the_bootstrap_shows_how_unstable_four_classes_of_careers_are(read_reference):
    mvad = read_reference("mvad")
    fit = mm.FiniteMarkovMixture(mm.Panel.from_wide(mvad.loc[:, "Sep.93":], weights=mvad["weight"]), 4).fit()
    least = fit.derive(lambda r: r.shares.min(), method="bootstrap", nrep=20, rng=0)
    assert 0.028 < least.std_error < 0.075 and least.stability.max() < 0.8


def test_the_additive_search_on_the_survey(panels):
    assert mm.AdditiveME.select(panels["nlsy79_complete"], max_order=6, by_start=True).best.bic <= 106_975.1


def test_the_dogs_learn(panels):
    assert mm.exchangeability_test(panels["dogs"]).pvalue < 0.01


def test_class_shares_by_grade(read_reference):
    roles = read_reference("simulated_roles")
    fit = mm.FiniteMarkovMixture(mm.Panel.from_wide(roles, roles.columns[2:]), 3, membership="GPA").fit()
    assert fit.converged and fit.llf == pytest.approx(-3614.627, abs=1e-3)


def test_alofi(read_reference):
    panel = mm.Panel.from_long(read_reference("alofi_rain"), "rain", unit=None, time="day")
    fit, test = mm.MarkovChain(panel).fit(), mm.order_test(panel)
    assert fit.nobs == 1095
    assert_allclose(fit.stationary_distribution(), [0.5008871, 0.2693656, 0.2297473], atol=1e-7)
    assert (test.statistic, test.df) == pytest.approx((26.09575, 12), abs=1e-5)


def test_files_go_straight_to_a_fit(read_reference):
    biofam, mvad, marijuana, cav = map(read_reference, ("biofam", "mvad", "marijuana", "cav"))
    panels = [
        mm.Panel.from_wide(biofam, [f"a{age}" for age in range(15, 31)], weights="wp00tbgs"),
        mm.Panel.from_wide(mvad, mvad.columns[14:], weights="weight"),
        mm.Panel.from_wide(marijuana, freq_weights="freq"),
        mm.Panel.from_long(cav, "state", unit="PTNUM"),
    ]
    assert [panel.nobs for panel in panels] == [2000, 712, 237, 622]
    for panel in panels:
        for fit in (
            mm.MarkovChain(panel).fit(),
            mm.MatrixBetaMixture(panel).fit(),
            mm.FiniteMarkovMixture(panel, 2).fit(),
        ):
            assert fit.converged and "Converged" in str(fit.summary())
    assert panels[3].transition_counts().to_numpy()[:3].tolist() == [
        [1367, 204, 44, 148],
        [46, 134, 54, 48],
        [4, 13, 107, 55],
    ]
    with pytest.raises(ValueError, match="time=None"):
        mm.Panel.from_long(cav, "state", unit="PTNUM", time="years")
    with pytest.raises(ValueError, match="times="):
        mm.Panel.from_wide(read_reference("nlsy79_employment").filter(like="esr"))


def test_visits_alive_on_cav(read_reference):
    options = {"link": "ordinal", "thresholds": "shared", "pooled": "dage + sex", "absorbing": [4]}
    fit = mm.RegressionTPM.from_formula("state ~ 1", read_reference("cav"), unit="PTNUM", **options).fit()

    def alive(results, age):
        return results.expected_time(10, at={"dage": age}).drop(4).sum()

    gain = fit.derive(lambda r: alive(r, 20) - alive(r, 50))
    assert 0 < gain.lower < gain.estimate < gain.upper < 3
    drawn = [
        (fit.simulate(40_000, 11, at={"dage": age}, rng=0).to_long()["state"] != 4).sum() / 40_000 for age in (20, 50)
    ]
    assert drawn[0] - drawn[1] == pytest.approx(gain.estimate, abs=0.08)


def test_the_students_posterior(students, expected):
    values, model = (
        expected["students_exponential_prior"],
        mm.RegressionTPM(students, "z1 * z2", link="neglog", reference=2),
    )
    joint, grouped = (model.fit_bayes(mm.ExponentialPrior(1), by_group=flag) for flag in (False, True))
    groups, origins = (
        [{"z1": 3, "z2": 1}, {"z1": 3, "z2": 0}, {"z1": 2, "z2": 1}, {"z1": 2, "z2": 0}],
        [values["from_1"], values["from_2"]],
    )
    assert_allclose(joint.params, [m for origin in origins for m in origin["joint"]["mean"]], atol=0.005)
    assert_allclose(joint.bse, [s for origin in origins for s in origin["joint"]["sd"]], atol=0.005)
    assert joint.log_marginal_likelihood == pytest.approx(
        sum(o["joint"]["log_marginal_likelihood"] for o in origins), abs=0.02
    )
    assert grouped.log_marginal_likelihood == pytest.approx(
        sum(g["log_marginal_likelihood"] for o in origins for g in o["by_group"]), abs=1e-6
    )
    for i, at in enumerate(groups):
        own, label = [origin["by_group"][i] for origin in origins], f"z1={at['z1']} z2={at['z2']}"
        assert_allclose(grouped.params.filter(like=label), own[0]["mean"] + own[1]["mean"], atol=1e-6, rtol=0)
        assert_allclose(grouped.bse.filter(like=label), own[0]["sd"] + own[1]["sd"], atol=1e-6, rtol=0)
        assert_allclose(
            grouped.transition_matrix(at)[1], own[0]["mean_probability"] + own[1]["mean_probability"], atol=1e-6, rtol=0
        )
        assert_allclose(
            joint.transition_matrix(at)[1], [origin["joint"]["mean_probability"][i] for origin in origins], atol=0.003
        )


def test_forty_coefficients_pass_their_accuracy_check(read_reference):
    fit = mm.RegressionTPM.from_formula(
        "choice ~ schooling", read_reference("keane_wolpin"), unit="id", time="age", conditional=True
    ).fit_bayes()
    assert len(fit.params) == 40 and np.max(fit.mc_error / fit.bse) < 0.02
