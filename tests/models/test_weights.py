import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import MODELS, adjacent_pairs, long_frame, long_panel, mixed_rows, names, with_gaps


def weighted_frame(n):
    frame, rng = long_frame(with_gaps(mixed_rows(500, 5, n), 0.05)), np.random.default_rng(1)
    return frame.assign(
        f=np.repeat(rng.integers(4, size=500), 5), w=np.repeat(rng.gamma(3, size=500), 5), school=frame["id"] // 10
    )


def repeated(frame):
    return pd.concat([frame[frame["f"] > copy].assign(id=lambda d, c=copy: d["id"] + 1000 * c) for copy in range(3)])


@pytest.mark.parametrize("name", names("nonparametric"))
@pytest.mark.parametrize(
    "errors", [{}, {"cov_type": "robust"}, {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}]
)
def test_frequency_weights_equal_repeated_rows(name, errors):
    n, build = MODELS[name]
    frame = weighted_frame(n)
    short, full = (
        build(long_panel(frame, freq_weights="f")).fit(**errors),
        build(long_panel(repeated(frame))).fit(**errors),
    )
    assert (short.nobs, short.bic) == (full.nobs, pytest.approx(full.bic))
    assert_allclose(short.summary_frame(), full.summary_frame(), rtol=1e-4, atol=1e-7)
    assert_allclose(short.transition_matrix(), full.transition_matrix(), atol=1e-6)
    assert len(mm.compare([short, full])) == 2


def test_frequency_weights_in_tests_and_resampling():
    frame = weighted_frame(2)
    short, full = long_panel(frame, freq_weights="f"), long_panel(repeated(frame))
    for test in (
        mm.order_test,
        mm.stationarity_test,
        mm.exchangeability_test,
        lambda panel: mm.homogeneity_test(panel, "g"),
    ):
        assert (test(short).statistic, test(short).pvalue) == pytest.approx((test(full).statistic, test(full).pvalue))
    spreads = [mm.RegressionTPM(panel, "z").fit().bootstrap(300, rng=0).std for panel in (short, full)]
    assert_allclose(*spreads, rtol=0.2)
    scores = [mm.cross_validate(mm.MarkovChain(panel)).log_score for panel in (short, full)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_a_unit_of_frequency_zero_adds_no_state():
    panel = mm.Panel.from_sequences([[0, 1], [1, 2], [1, 1]], freq_weights=[2, 0, 1])
    assert panel.states == [0, 1] and "frequency zero" in str(panel.summary())


@pytest.mark.parametrize("name", names("nonparametric"))
def test_sampling_weights_give_a_sandwich_that_ignores_their_scale(name):
    n, build = MODELS[name]
    frame = weighted_frame(n).assign(w=lambda f: f["w"] * (f["id"] % 50 > 0))
    fit, scaled = (build(long_panel(frame.assign(w=factor * frame["w"]), weights="w")).fit() for factor in (1, 1e4))
    assert fit.cov_type == "robust" and fit.aic == pytest.approx(scaled.aic)
    assert_allclose(fit.summary_frame(), scaled.summary_frame(), rtol=1e-4, atol=1e-7)
    with pytest.warns(UserWarning, match="BIC has no meaning"):
        assert np.isnan(fit.bic)
    if fit.bse.notna().all():
        bread, scores = np.linalg.inv(fit.model.hessian(fit.params)), fit.model.score_obs(fit.params)
        plain = fit.model.fit(cov_kwds={"use_correction": False})
        assert_allclose(plain.cov_params(), bread @ scores.T @ scores @ bread, rtol=1e-5, atol=1e-10)
        assert fit.aic == pytest.approx(-2 * fit.llf - 2 * np.trace(bread @ scores.T @ scores))


def test_what_sampling_weights_withhold():
    panel = long_panel(weighted_frame(2), weights="w")
    chain, beta = mm.MarkovChain(panel).fit(), mm.MatrixBetaMixture(panel).fit()
    calls = [
        lambda: mm.order_test(panel),
        lambda: mm.lr_test(chain, beta),
        lambda: mm.goodness_of_fit(chain),
        mm.RegressionTPM(panel).fit_bayes,
    ]
    calls += [
        lambda: chain.model.fit(cov_type="nonrobust"),
        lambda: mm.FiniteMarkovMixture.select(panel, max_components=2),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="ampling weights"):
            call()
    assert mm.FiniteMarkovMixture.select(panel, max_components=2, criterion="aic").best.model.n_components == 2
    with pytest.warns(UserWarning, match="BIC is withheld"):
        assert mm.compare([chain, beta])["bic"].isna().all()


def test_weights_that_could_belong_to_rows_or_units():
    frame = pd.DataFrame({"id": [2, 0, 1], "t1": list("aab"), "t2": list("abb")})
    assert mm.Panel.from_wide(frame, unit="id", freq_weights={0: 1, 1: 10, 2: 100}).frequencies.tolist() == [100, 1, 10]
    with pytest.raises(ValueError, match="the units or the rows"):
        mm.Panel.from_wide(frame, unit="id", freq_weights=pd.Series([1, 10, 100]))


def test_weights_align_by_their_index():
    frame = weighted_frame(2).sample(frac=1, random_state=0)
    by_unit, wanted = frame.groupby("id")["w"].first(), mm.MarkovChain(long_panel(frame, weights="w")).fit().llf
    for weights in (by_unit[::-1], by_unit.to_dict(), frame["w"], frame["w"].sort_index(), frame["w"].to_numpy()):
        assert mm.MarkovChain(long_panel(frame, weights=weights)).fit().llf == pytest.approx(wanted)
    wide = frame.pivot(index="id", columns="t", values="y")
    assert mm.MarkovChain(
        mm.Panel.from_wide(wide, weights=by_unit.sample(frac=1, random_state=1))
    ).fit().llf == pytest.approx(wanted)
    with pytest.raises(ValueError, match="order of the values"):
        long_panel(frame, weights=by_unit.to_numpy())
    with pytest.raises(ValueError, match="missing for unit 7"):
        long_panel(frame, weights=by_unit.drop(7))


@pytest.mark.parametrize("groups", ["id", "school"])
def test_clustered_errors_match_statsmodels(groups):
    frame = weighted_frame(2)
    pairs = adjacent_pairs(frame).query("origin == 0")
    theirs = smf.logit("y ~ x", pairs).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": pairs[groups], "use_correction": False}
    )
    ours = mm.RegressionTPM(long_panel(frame), "x", gaps="pairs").fit(
        cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
    )
    assert_allclose(ours.bse.filter(like="b[0"), theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("build", [mm.MatrixBetaMixture, lambda panel: mm.FiniteMarkovMixture(panel, 2)])
def test_a_move_that_only_a_very_light_unit_makes(build):
    rows = mixed_rows(1000, 6, 3)
    rows = rows[~((rows[:, :-1] == 0) & (rows[:, 1:] == 2)).any(axis=1)]
    rows = np.vstack([[0, 2, 1, 1, 1, 1], np.resize(rows, (99_999, 6))])
    panels = [mm.Panel.from_wide(rows, weights=np.append(light, np.ones(99_999))) for light in (1e-7, 0)]
    ours, without = (build(panel).fit() for panel in panels)
    assert ours.llf / 100_000 == pytest.approx(without.llf / 99_999, rel=1e-8)


def test_a_weight_lost_in_rounding_is_refused():
    with pytest.raises(ValueError, match="Unit 1 has under"):
        mm.Panel.from_sequences([[0, 1], [1, 0]], weights=[1, 1e-13])
