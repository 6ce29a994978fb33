"""Move weights in chains and regressions, against cross-tabulations, statsmodels and sums over completions."""

import io
import warnings
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows, numeric_gradient, with_gaps

PLAIN = {"use_correction": False}
MODELS = {
    "chain": mm.MarkovChain,
    "second order": lambda panel, **options: mm.MarkovChain(panel, order=2, **options),
    "regression": lambda panel, **options: mm.RegressionTPM(panel, "z", **options),
    "duration": lambda panel, **options: mm.RegressionTPM(panel, "duration", **options),
}


def table(size=150, length=6, n=2, gaps=False):
    rows = mixed_rows(size, length, n)
    if gaps:
        rows = np.column_stack([rows[:, 0], with_gaps(rows[:, 1:-1]), rows[:, -1]])
    frame = long_frame(rows)
    rng = np.random.default_rng(1)
    return frame.assign(w=rng.gamma(2, 500, len(frame)), u=rng.uniform(1, 4, size)[frame["id"]], f=1 + frame["z"])


def test_a_chain_is_a_weighted_cross_tabulation():
    frame = table(n=3)
    pairs = adjacent_pairs(frame.assign(before=frame.groupby("id")["w"].shift()))
    for option, column in (("w", "w"), ("lag(w)", "before")):
        counts = pd.crosstab(pairs["origin"], pairs["y"], pairs[column] / pairs[column].mean(), aggfunc="sum")
        shares = counts.div(counts.sum(axis=1), axis=0)
        panel = long_panel(frame, move_weights=option)
        fit = mm.MarkovChain(panel, conditional=True).fit()
        assert_allclose(panel.transition_counts(), counts)
        assert_allclose(fit.transition_matrix(), shares)
        assert_allclose(fit.llf, (counts * np.log(shares)).sum().sum())


@pytest.mark.parametrize("order", [2, 3])
def test_each_move_of_an_opening_has_its_own_weight(order):
    frame = table()
    frame = frame[frame["t"] <= frame["id"] % 8]
    frame = frame.assign(w=(frame["w"] / frame["w"][frame["t"] > 0].mean()).where(frame["t"] > 0, 1))
    past = [frame.groupby("id")["y"].shift(lag).fillna(-1) for lag in range(1, order + 1)]
    shares = frame.groupby([*past, frame["y"]])["w"].transform("sum") / frame.groupby(past)["w"].transform("sum")
    fit = mm.MarkovChain(long_panel(frame, move_weights="w"), order=order).fit()
    assert_allclose(fit.llf, frame["w"] @ np.log(shares), rtol=1e-10)
    assert_allclose(fit.logpmf(), np.log(shares).groupby(frame["id"]).sum(), rtol=1e-8)


def test_a_regression_is_a_weighted_glm_with_errors_by_unit():
    frame = table()
    model = mm.RegressionTPM(long_panel(frame, move_weights="w", weights="u"), "x", reference=0, conditional=True)
    fit = model.fit(cov_kwds=PLAIN)
    pairs = adjacent_pairs(frame)
    design = np.column_stack([(pairs["origin"] == a) * column for a in (0, 1) for column in (1.0, pairs["x"])])
    glm = sm.GLM(pairs["y"], design, sm.families.Binomial(), var_weights=pairs["w"] * pairs["u"]).fit(tol=1e-12)
    scores = pd.DataFrame(glm.model.score_obs(glm.params)).groupby(pairs["id"].to_numpy()).sum().to_numpy()
    influence = scores @ np.linalg.inv(glm.model.hessian(glm.params))
    assert_allclose(fit.params, glm.params, atol=1e-7)
    assert_allclose(fit.cov_params(), influence.T @ influence, rtol=1e-5)
    assert_allclose(model.fit().bse, fit.bse, rtol=0.05)
    assert_allclose(model.exposure.sum(), len(pairs))


@pytest.mark.parametrize("name", MODELS)
def test_scale_constants_and_frequencies(name):
    frame = table(gaps=True)
    build = MODELS[name]
    fit = build(long_panel(frame, move_weights="w", freq_weights="f")).fit()
    copies = pd.concat(frame[frame["f"] > k].assign(id=frame["id"] + 1000 * k) for k in range(3))
    other = build(long_panel(copies.assign(w=lambda d: d["w"] * 1e290), move_weights="w")).fit()
    assert_allclose(other.summary_frame(), fit.summary_frame(), rtol=1e-5)
    assert_allclose([other.llf, other.aic], [fit.llf, fit.aic])
    with pytest.warns(UserWarning, match="pseudo-likelihood"):
        assert mm.compare([fit, other])["bic"].isna().all()

    constant = build(long_panel(frame.assign(w=7), move_weights="w")).fit()
    plain = build(long_panel(frame)).fit()
    assert_allclose(constant.llf, plain.llf)
    assert_allclose(constant.summary_frame(), plain.summary_frame(), rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_weights_that_are_constant_within_units_are_sampling_weights(name):
    frame = table()
    by_move = MODELS[name](long_panel(frame, move_weights="u"), conditional=True).fit()
    by_unit = MODELS[name](long_panel(frame, weights="u"), conditional=True).fit()
    moves = [name for name in by_unit.params.index if not name.startswith("initial")]
    assert_allclose(by_move.summary_frame().loc[moves], by_unit.summary_frame().loc[moves], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:'duration' reaches")
@pytest.mark.parametrize("name", MODELS)
def test_the_units_terms_have_the_weights_and_logpmf_has_not(name):
    frame = table(60, gaps=True)
    model = MODELS[name](long_panel(frame, move_weights="lag(w)", weights="u"))
    params = model.start_params
    assert_allclose(model.loglikeobs(params).sum(), model.loglike(params))
    assert_allclose(model.score_obs(params), numeric_gradient(model.loglikeobs, params).T, atol=1e-5)
    assert_allclose(model.hessian(params), numeric_gradient(model.score, params), rtol=1e-5, atol=1e-4)
    plain = MODELS[name](long_panel(frame)).fix(params)
    assert_allclose(model.fix(params).logpmf(), plain.logpmf())
    assert_allclose(model.fix(params).predict(), plain.predict())


def test_a_stretch_takes_the_weight_of_its_first_move():
    frame = table(gaps=True)
    panel = long_panel(frame, move_weights="w")
    chain = mm.MarkovChain(panel, order=2).fit()
    regression = mm.RegressionTPM(panel, "C(lag(y, 2))").fit()
    assert_allclose(regression.llf, chain.llf)

    opening = chain.summary_frame()["estimate"].to_numpy()[:4].reshape(2, 2)
    matrix = chain.transition_matrix().to_numpy().reshape(2, 2, 2)

    def log_chance(states):
        paths = product(*([0, 1] if np.isnan(state) else [int(state)] for state in [*states, np.nan]))
        return np.log(sum(opening[p[:2]] * np.prod([matrix[p[t : t + 3]] for t in range(len(p) - 2)]) for p in paths))

    seen = frame.dropna(subset="y")
    scale = seen["w"][seen["t"] > 0].mean()
    for unit, term in enumerate(chain.model.loglikeobs(chain.params)[:30]):
        states, weights = frame[frame["id"] == unit][["y", "w"]].to_numpy().T
        known = np.flatnonzero(~np.isnan(states))
        cuts = [t for t in known if t in (0, known[-1]) or t - 1 in known]
        expected = log_chance(states[:1])
        for start, stop in pairwise(cuts):
            gain = log_chance(states[: stop + 1]) - log_chance(states[: start + 1])
            expected += weights[known[known > start][0]] / scale * gain
        assert_allclose(term, expected)


def loans():
    rows = [("aab", [1, 2, 3]), ("a.d", [4, 0, 5]), ("a", [6]), ("bbd", [7, 8, 9]), ("ba", [2, 3]), ("b.bab", [1] * 5)]
    cells = [(i, t, y, w[t]) for i, (states, w) in enumerate(rows) for t, y in enumerate(states) if y != "."]
    return pd.DataFrame(cells, columns=["id", "t", "y", "w"])


@pytest.mark.parametrize("build", [mm.MarkovChain, mm.RegressionTPM])
@pytest.mark.parametrize("is_lagged", [False, True])
@pytest.mark.filterwarnings("ignore:.*closes it early")
def test_follow_up_takes_the_weight_in_the_last_row(build, is_lagged):
    frame = loans()
    panel = long_panel(frame, move_weights="lag(w)" if is_lagged else "w")
    model = build(panel, exact_entry=["d"], followed_until=4, conditional=True)
    fit = model.fix(model.start_params)
    matrix = fit.transition_matrix().to_numpy()
    alive = matrix * [1, 1, 0]
    moves = []
    tails = 0
    for _, unit in frame.groupby("id"):
        rows = list(zip(unit["t"], unit["y"].map("abd".index), unit["w"], strict=True))
        for (s, a, opening), (t, b, closing) in pairwise(rows):
            moves.append((opening if is_lagged else closing, (np.linalg.matrix_power(alive, t - s - 1) @ matrix)[a, b]))
        t, a, weight = rows[-1]
        if a != 2:
            tails += weight * np.log(np.linalg.matrix_power(alive, 4 - t)[a].sum())
    weights, chances = np.transpose(moves)
    assert_allclose(fit.llf, (weights @ np.log(chances) + tails) / weights.mean())
    drawn = fit.simulate(rng=0)
    assert (drawn.step_weights > 0).all()
    with pytest.raises(ValueError, match="Unit 2 is followed past its last row"):
        model.clone(long_panel(frame.assign(w=frame["w"].mask(frame["id"] == 2)), move_weights="w"))


@pytest.mark.parametrize("build", [mm.MarkovChain, mm.RegressionTPM])
def test_a_row_whose_moves_all_have_weight_zero_is_not_estimated(build):
    frame = table(n=3)
    frame["w"] *= frame["y"] != 2
    fit = build(long_panel(frame, move_weights="lag(w)")).fit()
    assert fit.transition_matrix().isna().all(axis=1).tolist() == [False, False, True]
    assert fit.df_model == 6
    assert_allclose(fit.model.loglikeobs(fit.params).sum(), fit.llf)
    assert f"{(adjacent_pairs(frame)['origin'] == 2).sum()} move(s) have weight zero" in " ".join(str(fit).split())
    with pytest.raises(ValueError, match=r"enters 2, .*move_weights='lag\(w\)'"):
        long_panel(frame, move_weights="w")


def test_gaps_still_pass_through_a_state_whose_moves_have_weight_zero():
    frame = table(n=3, gaps=True)
    frame["w"] *= frame["y"] != 2
    panel = long_panel(frame, move_weights="lag(w)")
    nearly = long_panel(frame.assign(w=frame["w"] + 1e-6), move_weights="lag(w)")
    for build in (mm.MarkovChain, MODELS["second order"], MODELS["duration"]):
        with warnings.catch_warnings():
            # So few moves inform that row that some of its coefficients are infinite.
            warnings.simplefilter("ignore", PerfectSeparationWarning)
            assert_allclose(build(panel).fit().llf, build(nearly).fit().llf, atol=1e-3)


def test_the_bound_for_a_move_that_is_never_seen_allows_for_the_weights():
    frame = table()
    frame["y"] = frame.groupby("id")["y"].cummax()
    by_move = mm.MarkovChain(long_panel(frame, move_weights="u")).fit().conf_int().loc["p[1,0]"]
    assert_allclose(by_move, mm.MarkovChain(long_panel(frame, weights="u")).fit().conf_int().loc["p[1,0]"])


@pytest.mark.parametrize("name", ["chain", "regression"])
def test_resampling_and_saving(name):
    frame = table(gaps=True)
    build = MODELS[name]
    fit = build(long_panel(frame, move_weights="u"), conditional=True).fit()
    same = build(long_panel(frame, weights="u"), conditional=True).fit()
    if name == "regression":
        assert_allclose(fit.bootstrap(3, rng=0).draws, same.bootstrap(3, rng=0).draws, atol=1e-5)
    else:
        assert_allclose(fit.bootstrap(60, rng=0).std, fit.bse, rtol=0.25)
    ratios = mm.cross_validate(build(fit.model.panel), folds=2).scores / mm.cross_validate(same, folds=2).scores
    assert ratios.corr(frame.groupby("id")["u"].first()) > 0.9
    file = io.BytesIO()
    fit.save(file)
    file.seek(0)
    loaded = mm.load(file)
    assert str(loaded) == str(fit)
    assert_allclose(loaded.model.fit().summary_frame(), fit.summary_frame(), rtol=1e-6)


def test_the_rules_for_sampling_weights_hold():
    frame = table()
    panel = long_panel(frame, move_weights="w")
    chain = mm.MarkovChain(panel).fit()
    model = mm.RegressionTPM(panel, "x")
    assert chain.facts.weighted
    assert "Move weights" in str(chain)
    assert "Transition counts (weighted)" in str(panel.summary())
    for call in (
        lambda: model.fit(cov_type="nonrobust"),
        model.fit_bayes,
        lambda: mm.lr_test(chain, model.fit()),
        lambda: mm.goodness_of_fit(chain),
        lambda: mm.FiniteMarkovMixture(panel, 2),
        lambda: mm.compare([chain, mm.MarkovChain(long_panel(frame)).fit()]),
    ):
        with pytest.raises(ValueError, match=r"[Mm]ove.weights"):
            call()
    with pytest.raises(ValueError, match="different observations or weights"):
        mm.compare([chain, mm.MarkovChain(long_panel(frame, move_weights="lag(w)")).fit()])
