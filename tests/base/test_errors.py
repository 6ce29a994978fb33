"""Default errors: against closed forms and statsmodels, and their invariances."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import memarkov as mm
from memarkov import limits
from memarkov.models.regression import evidence as regression_evidence
from memarkov.variance.draws import Draws
from tests.support import MODELS, REGRESSIONS, adjacent_pairs, long_frame, long_panel, mixed_rows, names, with_gaps


def test_equal_units_get_students_interval_for_their_mean():
    # Each unit is at risk of leaving state 0 twelve times.
    leaves = np.array([1, 2, 4, 7, 9, 11])
    panel = mm.Panel.from_sequences([[0, 1] * k + [0] * (13 - k) for k in leaves])
    fit = mm.MarkovChain(panel, conditional=True).fit()
    # Only the working covariance, whose weight is 1 in 26, makes these differ at all.
    theirs = stats.ttest_1samp(leaves / 12, 0.2)
    assert fit.bse["p[0,1]"] == pytest.approx(stats.sem(leaves / 12), rel=5e-4)
    assert fit.df_inference["p[0,1]"] == pytest.approx(5, rel=5e-4)
    assert fit.t_test("p[0,1] = 0.2").pvalue == pytest.approx(theirs.pvalue, rel=2e-3)
    assert fit.wald_test("p[0,1] = 0.2").pvalue == pytest.approx(theirs.pvalue, rel=2e-3)
    interval = fit.derive(lambda r: r.transition_matrix().loc[0, 1])
    assert [interval.lower, interval.upper] == pytest.approx(fit.conf_int().loc["p[0,1]"].tolist())


def test_many_units_get_statsmodels_clustered_errors():
    frame = long_frame(mixed_rows(6_000, 8))
    pairs = adjacent_pairs(frame).query("origin == 0")
    theirs = smf.logit("y ~ g + x + z", pairs).fit(disp=0, cov_type="cluster", cov_kwds={"groups": pairs["id"]})
    model = mm.RegressionTPM(long_panel(frame), "g + x + z")
    assert_allclose(model.fit().bse.filter(like="b[0"), theirs.bse, rtol=2e-3)
    assert (model.fit(cov_type="nonrobust").bse.filter(like="b[0") / theirs.bse.to_numpy()).min() < 0.9


@pytest.mark.parametrize("name", names("nonparametric"))
def test_every_model_is_near_its_plain_sandwich_on_many_units(name):
    n, build = MODELS[name]
    fit = build(long_panel(long_frame(with_gaps(mixed_rows(4_000, 5, n), 0.05)))).fit()
    assert fit.cov_type == "robust" and "clustered by unit" in str(fit.summary())
    assert_allclose(fit.bse, fit.bsejhj, rtol=0.04)
    own = fit.model.fit(cov_type="nonrobust")
    assert (own.aic, own.bic) == (fit.aic, fit.bic) and "the model's own" in str(own.summary())


def test_leverage_is_the_sum_of_each_units_squared_share():
    frame = long_frame(mixed_rows(25, 12))
    fit = mm.RegressionTPM(long_panel(frame), pooled="x + z", reference=0, conditional=True).fit()
    pairs = adjacent_pairs(frame)
    design = np.column_stack([pairs["origin"] == 0, pairs["origin"] == 1, pairs["x"], pairs["z"]])
    chances = special.expit(design @ fit.params.to_numpy())
    factor = np.linalg.qr(design * np.sqrt(chances * (1 - chances))[:, None])[0]
    shares = [factor[pairs["id"] == unit].T @ factor[pairs["id"] == unit] for unit in range(25)]
    found = fit.model.evidence(fit.point, fit.uncertainty.model_based.root, Draws(fit.model.panel))
    assert found.leverage.sum() == pytest.approx(sum((share**2).sum() for share in shares))


def test_a_regression_without_covariates_has_the_chains_errors():
    panel = mm.Panel.from_wide(mixed_rows(2_000, 9, 3))
    tables = [
        model(panel).fit().derive(lambda r: r.transition_matrix()) for model in (mm.MarkovChain, mm.RegressionTPM)
    ]
    assert_allclose(tables[0].std_error, tables[1].std_error, rtol=1e-3)


@pytest.mark.parametrize("name", ["chain", "dirichlet", "logit", "pooled"])
@pytest.mark.parametrize("size", [12, 300])
def test_errors_depend_on_neither_the_order_of_units_nor_of_states(name, size):
    frame = long_frame(with_gaps(mixed_rows(size, 60, 3), 0.1 * (name == "chain")))
    shuffled = long_panel(frame.sample(frac=1, random_state=0), states=[2, 0, 1])
    tables = [
        MODELS[name][1](panel).fit().derive(lambda r: r.transition_matrix().loc[[0, 1, 2], [0, 1, 2]])
        for panel in (long_panel(frame), shuffled)
    ]
    assert_allclose(tables[0].summary_frame(), tables[1].summary_frame(), rtol=2e-4)


@pytest.mark.parametrize("name", ["chain", "beta", *REGRESSIONS])
def test_units_as_clusters_give_the_default(name):
    n, build = MODELS[name]
    frame = long_frame(mixed_rows(60, 20, n)).assign(w=lambda f: 1 + f["id"] % 4, label=lambda f: f["id"] * 7 % 60)
    model = build(long_panel(frame, weights="w"))
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": "label"})
    assert_allclose(clustered.summary_frame(), model.fit().summary_frame(), rtol=1e-6)


def test_aic_does_not_depend_on_clusters():
    frame = long_frame(mixed_rows()).assign(w=lambda f: 1 + f["id"] % 4, school=lambda f: f["id"] // 20)
    model = mm.MarkovChain(long_panel(frame, weights="w"))
    assert model.fit(cov_type="cluster", cov_kwds={"groups": "school"}).aic == model.fit().aic


def test_count_tables_and_single_sequences_keep_the_models_errors(students):
    for panel in (students, mm.Panel.from_wide(mixed_rows(1, 300))):
        fit = mm.MarkovChain(panel).fit()
        assert fit.cov_type == "nonrobust" and not fit.use_t and np.isinf(fit.df_inference.dropna()).all()


def test_units_with_their_own_coefficients_get_the_models_errors():
    frame = long_frame(np.random.default_rng(0).integers(2, size=(4, 200)))
    model = mm.RegressionTPM(long_panel(frame), "C(id)", conditional=True)
    assert_allclose(model.fit().summary_frame(), model.fit(cov_type="nonrobust").summary_frame(), rtol=1e-6)
    assert "No two units inform the same parameter" in str(model.fit().summary())
    tests = [mm.homogeneity_test(long_panel(frame), "id", cov_type=kind) for kind in (None, "nonrobust")]
    assert tests[0].pvalue == pytest.approx(tests[1].pvalue)


def test_clusters_that_each_have_their_own_parameters_are_refused(union):
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": "black"}}
    with pytest.raises(ValueError, match="Each cluster has parameters of its own"):
        mm.homogeneity_test(union, "black", **errors)
    with pytest.raises(ValueError, match="Each cluster has parameters of its own"):
        mm.RegressionTPM(union, "black", conditional=True).fit(**errors).summary()


@pytest.mark.parametrize("n_states", [2, 3])
def test_partitions_that_lack_an_origin_or_any_move(n_states):
    frame = long_frame(mixed_rows(200, 6, n_states)).round({"x": 0})
    frame.loc[frame["id"] < 50, "y"] = 0
    frame.loc[(frame["id"] >= 150) & (frame["t"] > 0), "y"] = np.nan
    ours, theirs = (
        mm.RegressionTPM(long_panel(data), "g + z + x", link="ordinal" if n_states == 3 else "logit").fit()
        for data in (dd.from_pandas(frame, npartitions=4), frame)
    )
    assert_allclose(ours.summary_frame(), theirs.summary_frame(), rtol=1e-5)


def test_sums_do_not_depend_on_the_size_of_a_run(monkeypatch):
    model = mm.RegressionTPM(long_panel(long_frame(mixed_rows(80, 10, 3))), "x + g", initial="z")
    whole = model.fit().summary_frame()
    monkeypatch.setattr(regression_evidence, "_CHUNK", 1)
    assert_allclose(model.fit().summary_frame(), whole, rtol=1e-8)


def test_a_very_large_chain_keeps_each_entrys_error(monkeypatch):
    model = mm.MarkovChain(mm.Panel.from_wide(mixed_rows(150, 30, 25)))
    joint = model.fit().summary_frame()
    monkeypatch.setattr(limits, "JOINT_COVARIANCE_ENTRIES", limits.JOINT_COVARIANCE_ENTRIES // 1000)
    by_row = model.fit()
    assert_allclose(by_row.summary_frame(), joint, rtol=1e-6)
    assert "different origins as uncorrelated" in str(by_row.summary())


@pytest.mark.parametrize("name", ["chain", "beta", *REGRESSIONS])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_dask_frame_gives_the_errors_that_pandas_gives(name, shuffle):
    n, build = MODELS[name]
    frame = long_frame(with_gaps(mixed_rows(90, 12, n), 0.05)).assign(f=lambda f: f["id"] % 3)
    parts = dd.from_pandas(frame.sample(frac=1, random_state=0) if shuffle else frame, npartitions=3, sort=False)
    ours, theirs = (build(long_panel(data, freq_weights="f")).fit() for data in (parts, frame))
    assert_allclose(ours.summary_frame(), theirs.summary_frame(), rtol=1e-5)


def test_a_saved_fit_keeps_its_degrees_of_freedom(tmp_path):
    fit = mm.RegressionTPM(long_panel(long_frame(mixed_rows(20, 40))), "C(z) + x").fit()
    fit.save(tmp_path / "fit", remove_data=True)
    loaded = mm.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.summary_frame(), fit.summary_frame())
    pd.testing.assert_frame_equal(loaded.wald_test_terms().table, fit.wald_test_terms().table)
    assert fit.df_inference.max() <= 19


def test_a_joint_test_is_hotellings_with_many_units_and_survives_few():
    fit = mm.RegressionTPM(long_panel(long_frame(mixed_rows(3_000))), "x + z").fit()
    chosen = fit.params.filter(regex="x]|z]")
    distance = chosen @ np.linalg.solve(fit.cov_params().loc[chosen.index, chosen.index], chosen)
    test = fit.wald_test([f"{name} = 0" for name in chosen.index])
    assert test.statistic == pytest.approx(distance)
    assert test.pvalue == pytest.approx(stats.chi2.sf(distance, 4), rel=0.01)
    few = mm.RegressionTPM(long_panel(long_frame(mixed_rows(4, 200, 3, seed=1))), "x + t").fit()
    more_constraints_than_units = few.wald_test(np.eye(len(few.params))[few.params.index.str.contains("x]|,t]")])
    assert 0.05 < more_constraints_than_units.pvalue < 1


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("seed", range(30))
def test_two_units_of_unlike_lengths_still_give_a_covariance(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(2, size=(2, 60)).astype(float)
    rows[0, rng.integers(4, 30) :] = np.nan
    frame = long_frame(rows, seed).assign(w=lambda f: 1 + 9 * f["id"])
    fit = mm.RegressionTPM(long_panel(frame, weights="w" if seed % 2 else None), "id + x").fit()
    assert np.linalg.eigvalsh(fit.cov_params())[0] > -1e-9
    assert (fit.bse.dropna() > 0).all() and (fit.df_inference.dropna() >= 1).all()


def test_a_dispersion_of_zero_in_three_units_may_be_as_large_as_the_likelihood_allows():
    panel = mm.Panel.from_sequences([[0, 0, 1, 1, 1] * 8, [0, 0, 1, 1, 1] * 8, [1, 1, 1, 0, 0] * 8])
    fit = mm.MatrixBetaMixture(panel, conditional=True).fit()
    at_limit = fit.params.copy()
    at_limit["dispersion[0]"] = fit.conf_int().loc["dispersion[0]", 1]
    assert fit.params["dispersion[0]"] == 0
    assert fit.llf - fit.model.loglike(at_limit) == pytest.approx(-np.log(0.025), rel=1e-4)
