"""Errors that are clustered by the time, or by another column that varies within units."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows, with_gaps


def clustered(model, groups="t", **options):
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups, **options})


def shocked(size=400, length=21):
    """Two states whose moves share a shock at each time, beside a covariate `macro`. Some units enter late."""
    rng = np.random.default_rng(0)
    macro, shock = rng.normal(size=(2, length))
    rows = np.zeros((size, length), dtype=int)
    rows[:, 0] = rng.random(size) < 0.4
    for t in range(1, length):
        rows[:, t] = rng.logistic(size=size) < -1 + 2 * rows[:, t - 1] + 0.5 * macro[t] + 0.6 * shock[t]
    frame = long_frame(rows)
    frame = frame.assign(macro=macro[frame["t"]], year=frame["t"] // 2, w=rng.gamma(4, size=len(frame)))
    return frame[frame["t"] >= frame["id"] % 4]


@pytest.mark.parametrize("groups", ["t", "year", ["g", "t"]])
def test_the_plain_sandwich_is_that_of_statsmodels(groups):
    frame = shocked()
    pairs = adjacent_pairs(frame)
    options = {"groups": pairs.groupby(groups).ngroup().to_numpy(), "use_correction": False}
    origins = pd.get_dummies(pairs["origin"]).to_numpy(dtype=float)
    design = np.column_stack([origin * column for origin in origins.T for column in (1.0, pairs["macro"])])
    logit = sm.Logit(pairs["y"], design).fit(disp=False, cov_type="cluster", cov_kwds=options)
    fit = clustered(mm.RegressionTPM(long_panel(frame), "macro", reference=0), groups, use_correction=False)
    assert_allclose(fit.cov_params().iloc[1:, 1:], logit.cov_params(), rtol=1e-5)

    shares = sm.OLS(pairs["y"], origins).fit(cov_type="cluster", cov_kwds=options)
    chain = clustered(mm.MarkovChain(long_panel(frame)), groups, use_correction=False)
    assert_allclose(chain.bse.iloc[1:], shares.bse)
    first = frame.groupby("id").head(1)
    options["groups"] = first.groupby(groups).ngroup().to_numpy()
    entries = sm.OLS(first["y"], np.ones(len(first))).fit(cov_type="cluster", cov_kwds=options)
    assert_allclose([chain.bse.iloc[0], fit.bse.iloc[0]], entries.bse.iloc[0])


def test_the_default_is_corrected_for_few_times():
    model = mm.RegressionTPM(long_panel(shocked()), "macro")
    fit = clustered(model)
    name = "b[0,1,macro]"
    assert 1 < fit.bse[name] / clustered(model, use_correction=False).bse[name] < 1.3
    assert fit.bse[name] > 1.5 * model.fit().bse[name]
    assert 3 < fit.df_inference[name] < 20
    assert "clustered by t, move by move" in str(fit)
    assert_allclose(fit.derive(lambda r: r.params[name]).summary_frame()["std_error"], fit.bse[name], rtol=1e-4)
    chain = mm.MarkovChain(model.panel).fit()
    assert mm.lr_test(chain, fit).pvalue > 100 * mm.lr_test(chain, model.fit()).pvalue
    assert fit.wald_test_terms().table.loc["macro", "pvalue"] > model.fit().wald_test_terms().table["pvalue"]["macro"]

    loaded = pickle.loads(pickle.dumps(fit))
    assert mm.lr_test(chain, loaded).pvalue == pytest.approx(mm.lr_test(chain, fit).pvalue)
    loaded.remove_data()
    assert str(loaded) == str(fit)


@pytest.mark.parametrize("corrected", [False, True])
def test_a_chain_and_a_regression_agree_across_gaps_follow_up_and_weights(corrected):
    rows = mixed_rows(200, 12, 3).astype(float)
    rows[:, 1:] = with_gaps(rows[:, 1:])
    frame = long_frame(rows).assign(w=lambda d: np.exp(d["x"] / 3), f=lambda d: 1 + d["z"])
    frame["y"] = frame["y"].mask(frame["x"] > 1.8, 3)
    is_after_death = (frame["y"] == 3).groupby(frame["id"]).cumsum() > (frame["y"] == 3)
    panel = long_panel(frame[~is_after_death].dropna(subset="y"), move_weights="lag(w)", freq_weights="f")
    options = {"exact_entry": [3], "followed_until": 13, "conditional": True}
    errors = []
    for build in (mm.MarkovChain, mm.RegressionTPM):
        fit = clustered(build(panel, **options), use_correction=corrected)
        errors.append(fit.derive(lambda r: r.transition_matrix().iloc[:3]).summary_frame()["std_error"])
    # The correction works along other axes in the two models.
    assert_allclose(*errors, rtol=0.15 if corrected else 1e-4)


def test_the_groups_may_be_given_in_any_form():
    frame = shocked(60, 8).sample(frac=1, random_state=0)
    model = mm.MarkovChain(long_panel(frame), order=2)
    expected = clustered(model).bse
    for groups in (frame["t"], frame["t"].sort_index(), frame["t"].to_numpy(), ["t"]):
        assert_allclose(clustered(model, groups).bse, expected)
    wide = mm.Panel.from_wide(frame.pivot(index="id", columns="t", values="y"))
    assert_allclose(clustered(mm.MarkovChain(wide, order=2), wide.time_name).bse, expected)
    tenths = long_panel(frame.assign(t=0.1 * frame["t"]))
    assert_allclose(clustered(mm.MarkovChain(tenths, order=2)).bse, expected)


def test_a_series_by_unit_is_not_taken_for_the_rows():
    frame = shocked(60, 8)
    model = mm.MarkovChain(long_panel(frame))
    register = pd.Series(np.arange(1000) % 7).rename_axis("id")
    assert_allclose(clustered(model, register).bse, clustered(model, register.to_dict()).bse)


def test_what_cannot_be_clustered_by_time_is_refused():
    frame = long_frame(mixed_rows(200, 5))
    panel = long_panel(frame)
    with pytest.raises(ValueError, match="cannot be parted among clusters"):
        clustered(mm.MatrixBetaMixture(panel))
    for own in (panel, long_panel(frame[frame["t"] >= frame["id"] % 2])):
        with pytest.raises(ValueError, match="Each cluster has parameters of its own"):
            _ = clustered(mm.RegressionTPM(own, "C(t)")).bse
    with pytest.raises(ValueError, match="bootstrap resamples whole units"):
        clustered(mm.MarkovChain(panel)).bootstrap()
    with pytest.raises(ValueError, match="moves in at least two groups"):
        clustered(mm.MarkovChain(long_panel(frame[frame["t"] < 2])))
    with pytest.raises(ValueError, match="Unit 0 has no value of groups at 3"):
        clustered(mm.MarkovChain(long_panel(frame.assign(q=frame["t"].mask(frame.index == 3)))), "q")
