"""A regression's likelihood across gaps, censored states and exact entries."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import memarkov as mm
from tests.models.brute_force import as_long, duration_of, opening_row, row_of, simulate, sum_over_paths
from tests.support import long_frame, long_panel, mixed_rows, numeric_gradient, with_gaps

LENGTH = 6
LINKS = {
    "logit": (3, {"link": "logit"}),
    "pooled": (3, {"link": "logit", "reference": 0, "pooled": "t"}),
    "probit": (2, {"link": "probit"}),
    "log": (3, {"link": "log"}),
    "neglog": (3, {"link": "neglog", "reference": 0}),
    "ordinal": (3, {"link": "ordinal", "thresholds": "shared", "pooled": "t"}),
    "nonproportional": (3, {"link": "ordinal", "nonproportional": "z"}),
}
FORMULAS = {"plain": "z + t", "second order": "z + t + lag(y, 2)", "duration": "z + t + duration"}


def visits(link, kind, size=150):
    """A table with missed visits, the options that read it, and each unit's possible states at each step."""
    n, options = LINKS[link]
    rng = np.random.default_rng(1)
    matrix = 0.5 * np.eye(n) + 0.5 / n
    if kind == "deaths":
        matrix[:, -1] /= 3
        matrix[-1] = np.eye(n)[-1]
        matrix /= matrix.sum(axis=1, keepdims=True)
    first = rng.integers(n - (kind == "deaths"), size=size)
    rows = simulate(lambda so_far: matrix[so_far[:, -1]], first, LENGTH, rng)
    labels = rows.astype(float)
    is_hidden = rng.random(rows.shape) < 0.3
    is_hidden[:, 0] = False
    labels[is_hidden] = np.nan
    options = {"conditional": True, **options}
    if kind == "censored":
        labels[is_hidden & (rows < 2) & (rng.random(rows.shape) < 0.6)] = 9
        options["censored"] = {9: [0, 1]}
    if kind == "deaths":
        is_dead = rows == n - 1
        labels[is_dead] = np.where(is_dead.cumsum(axis=1) == 1, n - 1, np.nan)[is_dead]
        options |= {"exact_entry": [n - 1], "followed_until": LENGTH - 1}

    possible = []
    for own in labels:
        last = np.flatnonzero(~np.isnan(own))[-1]
        unseen = list(range(n))
        if kind == "deaths":
            unseen = unseen[:-1]
            last = last if own[last] == n - 1 else LENGTH - 1
        sets = [unseen if np.isnan(label) else [0, 1] if label == 9 else [int(label)] for label in own]
        possible.append(sets[: last + 1])
    frame = as_long(labels, z=rng.integers(2, size=(size, 1))).dropna()
    return frame, options, possible


def model_of(frame, formula, options):
    return mm.RegressionTPM.from_formula(f"y ~ {formula}", frame, unit="id", time="t", **options)


def valid_point(model, seed=0):
    start = pd.Series(model.start_params, model.exog_names)
    return start + np.random.default_rng(seed).uniform(-0.01, 0.01, len(start))


CROSSED = [
    (link, kind, formula)
    for link, kind, formula in product(LINKS, ["gaps", "censored", "deaths"], FORMULAS)
    # One living state has no second order, and its duration is the time.
    if not (link == "probit" and kind == "deaths" and formula != "plain")
]


@pytest.mark.parametrize(("link", "kind", "formula"), CROSSED)
def test_the_likelihood_is_the_sum_over_paths(link, kind, formula):
    frame, options, possible = visits(link, kind, size=40)
    model = model_of(frame, FORMULAS[formula], options)
    point = valid_point(model)
    params = point.to_dict()
    n = LINKS[link][0]
    absorbing = options.get("exact_entry", ())

    def probability(z, sets):
        def next_row(path):
            if formula == "second order" and len(path) == 1:
                return opening_row(params, path, n, absorbing)
            columns = {"Intercept": 1, "z": z, "t": len(path), "duration": duration_of(path)}
            columns |= {f"lag(y, 2)[T.{state}]": path[-2:][0] == state for state in range(n)}
            return row_of(params, options["link"], path[-1], columns, n, absorbing)

        return sum_over_paths(sets, next_row)

    expected = [probability(z, sets) for z, sets in zip(frame.groupby("id")["z"].first(), possible, strict=True)]
    assert_allclose(model.loglikeobs(point), np.log(expected), atol=1e-10)
    assert model.loglike(point) == pytest.approx(np.log(expected).sum())

    direction = np.random.default_rng(0).normal(size=len(point)) * 1e-6
    ahead = point + direction
    behind = point - direction
    slope = (model.loglikeobs(ahead) - model.loglikeobs(behind)) / 2
    assert_allclose(model.score_obs(point) @ direction, slope, rtol=1e-5, atol=1e-12)
    assert_allclose(model.score(point), model.score_obs(point).sum(axis=0), atol=1e-8)
    assert_allclose(model.hessian(point) @ direction, (model.score(ahead) - model.score(behind)) / 2, atol=1e-10)


@pytest.mark.parametrize("link", LINKS)
def test_the_fit_is_a_maximum_with_the_errors_of_its_hessian(link):
    frame, options, _ = visits(link, "deaths" if link != "probit" else "gaps", size=600)
    model = model_of(frame, "z + t", options)
    fit = model.fit(cov_type="nonrobust")
    assert fit.converged
    assert np.abs(numeric_gradient(model.loglike, fit.params)).max() < 1e-4
    covariance = np.linalg.inv(-numeric_gradient(model.score, fit.params))
    assert_allclose(fit.cov_params(), covariance, rtol=1e-4, atol=1e-8)
    scores = model.score_obs(fit.params)
    sandwich = np.sqrt(np.diag(covariance @ (scores.T @ scores) @ covariance))
    assert_allclose(model.fit().bse, sandwich, rtol=0.1)


@pytest.mark.parametrize("kind", ["gaps", "censored", "deaths"])
@pytest.mark.parametrize("link", ["logit", "log", "ordinal"])
def test_an_intercept_alone_is_the_chain(link, kind):
    frame, options, _ = visits("logit", kind)
    options.pop("link")
    chain = mm.MarkovChain.from_formula("y ~ 1", frame, unit="id", time="t", **options).fit()
    fit = model_of(frame, "1", options | {"link": link}).fit()
    table = mm.compare([chain, fit])
    assert table["llf"].iloc[0] == pytest.approx(table["llf"].iloc[1], abs=1e-7)
    assert fit.df_model == chain.df_model
    assert_allclose(fit.transition_matrix(), chain.transition_matrix(), atol=1e-6)


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("share", [0, 0.25])
def test_a_lag_of_the_state_alone_is_the_second_order_chain(conditional, share):
    panel = long_panel(long_frame(with_gaps(mixed_rows(300, 6, 3), share)))
    chain = mm.MarkovChain(panel, order=2, conditional=conditional).fit()
    fit = mm.RegressionTPM(panel, "lag(y, 2)", conditional=conditional).fit()
    assert mm.compare([chain, fit])["llf"].diff().iloc[1] == pytest.approx(0, abs=1e-6)
    assert fit.df_model == chain.df_model
    assert_allclose(fit.transition_matrix(), chain.transition_matrix(), atol=1e-5)


def test_a_probability_of_zero_on_a_boundary_is_found_as_the_chain_finds_it():
    # Nobody goes straight from 0 to 2, but many do so across a gap.
    matrix = np.array([[0.6, 0.4, 0], [0.2, 0.4, 0.4], [0.1, 0.2, 0.7]])
    rng = np.random.default_rng(3)
    rows = simulate(lambda so_far: matrix[so_far[:, -1]], rng.integers(3, size=200), 8, rng)
    panel = long_panel(long_frame(with_gaps(rows, 0.3)))
    chain = mm.MarkovChain(panel).fit()
    assert chain.transition_matrix().loc[0, 2] == 0
    for options in ({}, {"link": "log", "reference": 2}, {"link": "ordinal"}):
        with pytest.warns(match="0 -> 2") if options.get("link") != "log" else np.errstate():
            fit = mm.RegressionTPM(panel, **options).fit(cov_type="nonrobust")
        assert fit.converged
        assert fit.llf == pytest.approx(chain.llf, abs=1e-6)


@pytest.mark.parametrize("formula", ["center(z) + t", "z + bs(t, df=3)", "z + lag(y, 2)", "center(duration)"])
def test_frequencies_are_repeated_units(formula):
    frame, options, _ = visits("logit", "censored", size=450)
    frame["f"] = frame["id"] % 3
    repeated = pd.concat([frame[frame["f"] > k].assign(id=lambda d, k=k: d["id"] + 1000 * k) for k in range(2)])
    weighted = model_of(frame, formula, options | {"freq_weights": "f"}).fit()
    plain = model_of(repeated, formula, options).fit()
    assert weighted.llf == pytest.approx(plain.llf)
    assert_allclose(weighted.params, plain.params, atol=1e-5)
    assert_allclose(weighted.bse, plain.bse, rtol=1e-4)
    assert_allclose(weighted.transition_matrix(), plain.transition_matrix(), atol=1e-6)


def test_sampling_weights_multiply_each_unit_s_terms():
    frame, options, _ = visits("logit", "deaths")
    weights = 1 + frame.groupby("id")["z"].first() + np.arange(150) % 2
    fit = model_of(frame, "z", options | {"weights": weights}).fit()
    assert np.abs(weights @ model_of(frame, "z", options).score_obs(fit.params)).max() < 1e-5
    assert fit.bse.notna().all()


def test_visits_with_no_adjacent_pair_are_fitted():
    rng = np.random.default_rng(0)
    trt = rng.integers(2, size=30_000)

    def next_row(so_far):
        leaves = special.expit(-2 + 0.7 * trt * (so_far[:, -1] == 0))
        return np.column_stack([1 - leaves, leaves])[np.arange(30_000)[:, None], so_far[:, -1:] ^ np.arange(2)]

    frame = as_long(simulate(next_row, rng.integers(2, size=30_000), 15, rng), trt=trt[:, None])
    fit = model_of(frame[frame["t"].isin([3, 7, 10, 14])], "trt", {"conditional": True}).fit()
    assert fit.converged
    assert (np.abs(fit.params - [-2, 0.7, -2, 0]) < 3 * fit.bse).all()
    assert fit.marginal_effects().estimate.notna().all()
    with pytest.raises(ValueError, match="gaps='exact'"):
        model_of(frame[frame["t"].isin([3, 7, 10, 14])], "trt", {"gaps": "pairs"})


def test_levels_of_times_at_which_nobody_is_seen_are_blank_and_not_charged():
    frame = long_frame(mixed_rows(500, 5))
    frame = frame[frame["t"] != 2]
    fit = model_of(frame, "C(t)", {"conditional": True}).fit()
    # Each of the three intervals between visits has its own free matrix.
    counts = frame.assign(before=frame.groupby("id")["y"].shift()).dropna().groupby(["t", "before", "y"]).size()
    assert fit.llf == pytest.approx((counts * np.log(counts / counts.groupby(["t", "before"]).transform("sum"))).sum())
    assert fit.df_model == 6
    assert fit.bse.isna().tolist() == [False, True, True, False] * 2
    assert fit.transition_matrix({"t": 2}).isna().all(axis=None)
    assert fit.transition_matrix({"t": 4}).notna().all(axis=None)


def test_a_lag_that_no_sequence_is_long_enough_for_is_refused():
    with pytest.raises(ValueError, match="too few for the formula's lags"):
        mm.RegressionTPM(mm.Panel.from_wide(with_gaps(mixed_rows(50, 3))), "lag(state, 3)")


def test_a_long_gap_does_not_underflow():
    frame = pd.DataFrame({"id": 0, "t": np.r_[0:200, 3000:3200], "y": np.random.default_rng(0).integers(2, size=400)})
    panel = long_panel(frame)
    model = mm.RegressionTPM(panel)
    chain = mm.MarkovChain(panel).fit()
    leaving = special.logit([chain.params["p[0,1]"], chain.params["p[1,0]"]])
    assert model.loglike([chain.params.iloc[0], *leaving]) == pytest.approx(chain.llf)


def test_tests_and_resampling_work_across_gaps():
    frame, options, _ = visits("logit", "deaths", size=400)
    small = model_of(frame, "t", options).fit()
    large = model_of(frame, "t + z", options).fit()
    test = mm.lr_test(small, large)
    assert test.df == 4
    assert test.statistic == pytest.approx(2 * (large.llf - small.llf))
    assert test.pvalue == pytest.approx(large.wald_test_terms().table.loc["z", "pvalue"], abs=0.1)
    assert_allclose(small.bootstrap(40, rng=0).std, small.bse, rtol=0.45)
    assert not mm.cross_validate(large).by_chain.keys() - {"first states"}


def test_a_first_order_regression_is_nested_only_if_its_first_move_has_no_covariates():
    rows = mixed_rows(300, 5)
    panel = long_panel(long_frame(np.column_stack([rows[:, 0], with_gaps(rows[:, 1:], 0.1)])))
    by_time = mm.RegressionTPM(panel, "C(t)").fit()
    assert mm.lr_test(by_time, mm.RegressionTPM(panel, "C(t) + lag(y, 2)").fit()).df == 2
    assert mm.lr_test(mm.MarkovChain(panel).fit(), mm.RegressionTPM(panel, "lag(y, 2)").fit()).df == 4
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(mm.RegressionTPM(panel, "z").fit(), mm.RegressionTPM(panel, "z + lag(y, 2)").fit())


@pytest.mark.parametrize("formula", FORMULAS.values())
def test_a_saved_fit_gives_the_same_log_probabilities(formula):
    frame, options, _ = visits("logit", "deaths", size=400)
    fit = model_of(frame, formula, options).fit()
    file = io.BytesIO()
    fit.save(file)
    loaded = mm.load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.logpmf(frame[frame["id"] < 7]), fit.logpmf().iloc[:7])
    assert fit.logpmf().sum() == pytest.approx(fit.llf)


def test_the_posterior_across_gaps_matches_quadrature():
    # With one absorbing state and one group, there is one coefficient, and staying for k steps has the chance p^k.
    rows = np.array([[0, np.nan, 0, 0], [0, np.nan, np.nan, 1], [0, 0, np.nan, 1], [0, 1, 1, 1]] * 2)
    model = mm.RegressionTPM(mm.Panel.from_wide(rows), absorbing=[1], conditional=True)
    grid = np.linspace(-25, 25, 20_001)
    stay = special.expit(-grid)
    likelihood = (stay**3 * (1 - stay**3) * stay * (1 - stay**2) * (1 - stay)) ** 2
    density = likelihood * np.exp(-((grid / 5) ** 2) / 2) / (5 * np.sqrt(2 * np.pi))
    for by_group in (False, True):
        posterior = model.fit_bayes(by_group=by_group)
        assert posterior.log_marginal_likelihood == pytest.approx(np.log(integrate.trapezoid(density, grid)), abs=0.01)
        assert posterior.params.iloc[0] == pytest.approx(grid @ density / density.sum(), abs=0.01)


@pytest.mark.parametrize(("link", "formula"), [("logit", "z"), ("ordinal", "z"), ("probit", "z + lag(y, 2)")])
def test_the_posterior_of_a_large_panel_is_near_the_maximum(link, formula):
    frame, options, _ = visits(link, "gaps", size=1500)
    model = model_of(frame, formula, options)
    fit = model.fit(cov_type="nonrobust")
    posterior = model.fit_bayes()
    assert (np.abs(posterior.params - fit.params) < 0.3 * fit.bse).all()
    assert_allclose(posterior.bse, fit.bse, rtol=0.08)
    assert posterior.llf == pytest.approx(model.loglike(posterior.params))


def test_groups_that_a_gap_ties_together_are_refused():
    frame, options, _ = visits("probit", "gaps")
    with pytest.raises(ValueError, match="pass through several groups"):
        model_of(frame, "t", options).fit_bayes(by_group=True)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(("seed", "n"), [(27, 3), (13, 4)])
def test_visits_that_are_mostly_two_steps_apart_find_the_root_that_stays(seed, n):
    rng = np.random.default_rng(seed)
    matrices = np.array([0.3 * rng.dirichlet(np.full(n, 0.7), n) + 0.7 * np.eye(n) for _ in range(2)])
    z = rng.integers(0, 2, 400)
    rows = np.zeros((400, 10), dtype=int)
    rows[:, 0] = rng.integers(0, n, 400)
    for t in range(1, 10):
        rows[:, t] = (rng.random((400, 1)) > matrices[z, rows[:, t - 1]].cumsum(axis=1)[:, :-1]).sum(axis=1)
    is_seen = np.isin(np.arange(10), [0, 2, 4, 6, 9]) & (rng.random(rows.shape) > 0.1)
    frame = as_long(np.where(is_seen, rows, np.nan), z=z[:, None]).dropna()
    options = {"unit": "id", "time": "t", "step": 1, "conditional": True}
    chains = [mm.MarkovChain.from_formula("y ~ 1", part, **options).fit() for _, part in frame.groupby("z")]
    for chain, matrix in zip(chains, matrices, strict=True):
        assert_allclose(chain.transition_matrix(), matrix, atol=0.1)
    joint = mm.RegressionTPM.from_formula("y ~ z", frame, **options).fit()
    assert joint.llf == pytest.approx(sum(chain.llf for chain in chains), abs=1e-4)
