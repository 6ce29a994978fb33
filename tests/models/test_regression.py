import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows, numeric_gradient

THREE, TWO = long_frame(mixed_rows(600, 6, 3)), long_frame(mixed_rows(600, 6))


@pytest.mark.parametrize("size", [600, 12_000])
def test_logit_matches_mnlogit(size):
    frame = long_frame(mixed_rows(size, 6, 3))
    fit = mm.RegressionTPM(long_panel(frame), "x + g + t", reference=0, conditional=True).fit(cov_type="nonrobust")
    others = {
        a: smf.mnlogit("y ~ x + g + t", pairs).fit(disp=0) for a, pairs in adjacent_pairs(frame).groupby("origin")
    }
    for origin, other in others.items():
        assert_allclose(
            fit.params.filter(regex=rf"b\[{origin:g},").sort_index(),
            other.params.sort_index().T.to_numpy().ravel(),
            atol=1e-7,
        )
        assert_allclose(
            fit.bse.filter(regex=rf"b\[{origin:g},").sort_index(),
            other.bse.sort_index().T.to_numpy().ravel(),
            rtol=1e-6,
        )
    assert fit.llf == pytest.approx(sum(other.llf for other in others.values()))
    test = fit.wald_test_terms().table.loc["x"]
    assert (test["statistic"], test["df_constraint"]) == (
        pytest.approx(fit.wald_test([f"{n} = 0" for n in fit.params.filter(like=",x]").index]).statistic),
        6,
    )


def test_the_covariates_units_do_not_matter():
    frame = THREE.assign(dollars=1e5 * THREE["x"] + 5e5, year=THREE["t"] + 2000)
    raw, plain = (
        mm.RegressionTPM(long_panel(frame), formula).fit()
        for formula in ("dollars + year + I(year**2)", "x + t + I(t**2)")
    )
    assert raw.converged and raw.llf == pytest.approx(plain.llf, abs=1e-7)
    assert_allclose(raw.bse.filter(like="** 2"), plain.bse.filter(like="** 2"), rtol=1e-6)
    assert_allclose(raw.tvalues.filter(like="dollars"), plain.tvalues.filter(like=",x]"), atol=1e-6)


def test_pooled_terms_match_logit():
    fit = mm.RegressionTPM(long_panel(TWO), pooled="x + z", reference=0, conditional=True).fit(cov_type="nonrobust")
    other = smf.logit("y ~ 0 + C(origin) + x + z", adjacent_pairs(TWO)).fit(disp=0)
    assert_allclose([fit.params, fit.bse], [other.params, other.bse], atol=1e-7)
    assert_allclose(fit.odds_ratios(), np.exp(np.column_stack([other.params, other.conf_int()])[2:]), rtol=1e-6)
    effects, theirs = fit.marginal_effects(by_origin=False).summary_frame().xs(1, level="to"), other.get_margeff()
    assert_allclose(effects[["estimate", "std_error"]].T, [theirs.margeff[2:], theirs.margeff_se[2:]], rtol=1e-4)
    with pytest.raises(ValueError, match="reference="):
        mm.RegressionTPM(long_panel(TWO), pooled="x")


def test_marginal_effects_match_get_margeff():
    effects = (
        mm.RegressionTPM(long_panel(THREE), "x + g")
        .fit(cov_type="nonrobust")
        .marginal_effects()
        .summary_frame()
        .xs(1, level="from")
    )
    theirs = smf.mnlogit("y ~ g + x", adjacent_pairs(THREE).query("origin == 1")).fit(disp=0)
    assert_allclose(
        effects.loc["x", ["estimate", "std_error"]].T,
        [theirs.get_margeff().margeff[1], theirs.get_margeff().margeff_se[1]],
        rtol=1e-4,
    )
    assert_allclose(effects.loc["g[b]", "estimate"], theirs.get_margeff(dummy=True).margeff[0], rtol=1e-6)


def test_shared_thresholds_match_ordered_model():
    fit = mm.RegressionTPM(
        long_panel(THREE), pooled="x + z", link="ordinal", thresholds="shared", conditional=True
    ).fit(cov_type="nonrobust")
    model = OrderedModel.from_formula("y ~ C(origin) + x + z", adjacent_pairs(THREE), distr="logit")
    other = model.fit(method="newton", disp=0)
    assert fit.llf == pytest.approx(other.llf)
    assert_allclose(fit.params, [*model.transform_threshold_params(other.params)[1:-1], *other.params[:4]], atol=1e-5)
    assert_allclose(fit.bse[2:], other.bse[:4], rtol=1e-3)


def test_an_unseen_middle_state_ties_its_thresholds():
    fit = mm.RegressionTPM(
        mm.Panel.from_sequences([[0, 0, 2, 1, 1, 0, 2, 2, 0, 0], [1, 2, 2, 1, 0, 2]]), link="ordinal"
    ).fit()
    assert fit.converged and fit.llf == pytest.approx(mm.MarkovChain(fit.model.panel).fit().llf)
    assert "thresholds are equal" in str(fit.summary())


def test_a_formula_for_the_first_state():
    fit = mm.RegressionTPM(long_panel(THREE), "z", initial="x + g").fit(cov_type="nonrobust")
    other = smf.mnlogit("y ~ g + x", THREE.query("t == 0")).fit(disp=0)
    assert_allclose(
        [fit.params[:6], fit.bse[:6]], [other.params.T.to_numpy().ravel(), other.bse.T.to_numpy().ravel()], atol=1e-7
    )
    assert_allclose(fit.occupancy(0).loc[0], other.predict().mean(axis=0))


@pytest.mark.parametrize(("n", "seed"), [(2, 0), (2, 1), (2, 2), (2, 3), (3, 0), (3, 1), (3, 2), (4, 0)])
def test_log_links_match_a_general_optimiser_on_the_boundary(n, seed):
    rng, size = np.random.default_rng(seed), 500
    x = rng.random((size, 2))
    moves = np.minimum(np.exp(0.3 - x @ [1.2, 0.5]), 1)
    rows = np.column_stack([np.zeros(size, int), np.where(rng.random(size) < moves, rng.integers(1, n, size), 0)])
    panel = long_panel(long_frame(rows).assign(a=np.repeat(x[:, 0], 2), b=np.repeat(x[:, 1], 2)))
    fit, mirrored = (mm.RegressionTPM(panel, "a + b", link=link, conditional=True).fit() for link in ("log", "neglog"))
    design = sm.add_constant(x)

    def chances(v):
        others = np.exp(design @ v.reshape(n - 1, 3).T)
        return np.column_stack([1 - others.sum(axis=1), others])

    other = optimize.minimize(
        lambda v: -np.log(np.maximum(chances(v)[np.arange(size), rows[:, 1]], 1e-12)).mean(),
        np.tile([-2.0, 0, 0], n - 1),
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda v: chances(v)[:, 0]},
        options={"ftol": 1e-13, "maxiter": 500},
    )
    assert (
        fit.converged
        and fit.llf == pytest.approx(-size * other.fun, abs=1e-6)
        and "On a boundary" in str(fit.summary())
    )
    assert_allclose([fit.params, -mirrored.params], [other.x] * 2, atol=1e-4)
    assert_allclose(fit.risk_ratios(), mirrored.risk_ratios(), rtol=1e-6)


def test_the_students_by_maximum_likelihood(students):
    with pytest.warns(Warning, match="1 -> 1 where z1 = 3 and z2 = 1"):
        fit = mm.RegressionTPM(students, "z1 * z2", link="neglog", reference=2).fit()
    assert_allclose(fit.stationary_distributions()[1][::-1], [0.400, 0.196, 0.074, 0.200], atol=5e-4)
    ratio = fit.transition_ratio(1, 1, at={"z1": 2, "z2": 1}, versus={"z1": 2, "z2": 0})
    assert (ratio.estimate, ratio.std_error) == pytest.approx(
        np.array([1, np.sqrt(7 / 18 + 9 / 52)]) * (2 / 9) / (4 / 13)
    )
    zero = fit.derive(lambda r: r.transition_matrix({"z1": 3, "z2": 1}).loc[1, 1])
    assert zero.upper == pytest.approx(1 - 0.025**0.5, abs=0.01) and np.isnan(zero.std_error)


def test_a_level_absent_from_one_origin():
    frame = TWO.assign(y=TWO["y"].where(TWO["z"] < 2, 1 * (TWO["t"] == 5) * TWO["y"]))
    fit = mm.RegressionTPM(long_panel(frame), "C(z)").fit()
    assert fit.df_model == len(fit.params) - 1 and fit.bse.isna().sum() == 1
    assert fit.transition_matrix({"z": 2}).isna().any(axis=1).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore:.*outside the range")
def test_time_moves_along_the_horizon():
    fit = mm.RegressionTPM(long_panel(TWO), "t + x", reference=0, conditional=True).fit()
    b, path = fit.params.to_numpy().reshape(2, 3), [0.5, -1.0, 2.0]

    def matrix(t, x):
        up = special.expit(b @ [1, t, x])
        return np.column_stack([1 - up, up])

    def product(start):
        return matrix(start, path[0]) @ matrix(start + 1, path[1]) @ matrix(start + 2, path[2])

    assert_allclose(fit.occupancy(3, start=1, at={"x": path}).loc[3], product(1)[1])
    assert_allclose(fit.transition_matrix({"x": path, "t": 10}, steps=3), product(10))
    assert_allclose(fit.predict(steps=3, at={"x": path}), product(6)[TWO["y"][5::6]])
    last = TWO.groupby("id")["x"].last()
    assert_allclose(fit.predict(at={"x": last[::-1]}).loc[4], matrix(6, last[4])[TWO["y"][29]])
    for call in (fit.predict, fit.stationary_distribution, lambda: fit.occupancy(6), lambda: fit.simulate(length=7)):
        with pytest.raises(ValueError, match="varies in time"):
            call()
    slope = numeric_gradient(lambda v: fit.model.fix(v).occupancy(5).loc[5, 1], fit.params)
    assert fit.derive(lambda r: r.occupancy(5).loc[5, 1]).std_error == pytest.approx(
        np.sqrt(slope @ fit.cov_params() @ slope), rel=1e-5
    )


@pytest.mark.filterwarnings("ignore:.*outside the range")
def test_scenarios_by_row_unit_and_step():
    fit = mm.RegressionTPM(long_panel(TWO), "x").fit()
    doubled = mm.RegressionTPM(long_panel(TWO.assign(x=2 * TWO["x"])), "x").fix(fit.params)
    assert_allclose(fit.occupancy(5, at={"x": lambda v: 2 * v}), doubled.occupancy(5))
    assert_allclose(fit.transition_matrix({"x": lambda v: 2 * v}), doubled.transition_matrix())
    observed = TWO.pivot(index="id", columns="t", values="x")
    assert_allclose(fit.occupancy(5, at={"x": observed.loc[::-1, 1:]}), fit.occupancy(5))
    for mistake in (TWO["x"], observed[5].to_numpy(), [0, 1, 1, 1], observed):
        with pytest.raises(ValueError, match="indexed by unit"):
            fit.predict(steps=3, at={"x": mistake})


def test_simulation_takes_states_as_given_where_covariates_are_missing():
    frame = TWO[(TWO["t"] != 2) | (TWO["id"] % 2 == 0)]
    drawn = mm.RegressionTPM(long_panel(frame), "x").fit().simulate(rng=0).to_long()
    same = drawn["y"].to_numpy() == frame["y"].to_numpy()
    assert same[(frame["t"] == 3) & (frame["id"] % 2 == 1)].all() and same[frame["t"] == 4].mean() < 0.9


def test_what_the_data_do_not_determine_is_left_out():
    frame = TWO.assign(y=TWO["y"].where(TWO["z"] < 2, 1 * (TWO["t"] == 5) * TWO["y"]), top=1 * (TWO["z"] == 2))
    fit = mm.RegressionTPM(long_panel(frame), "top").fit()
    assert fit.marginal_effects().estimate.isna().tolist() == [False, False, True, True]
    with pytest.warns(UserWarning, match="top leave out"):
        assert fit.wald_test_terms().table.loc["top", "statistic"] == pytest.approx(fit.tvalues["b[0,1,top]"] ** 2)
    with pytest.warns(UserWarning, match="5 transitions with a missing covariate"):
        fit.logpmf(long_panel(frame.assign(top=frame["top"].where(frame["id"] > 0))))


def test_the_log_link_reaches_certainty_when_one_move_is_all_that_an_origin_has():
    frame = pd.DataFrame(
        {
            "id": np.repeat(range(6), 2),
            "y": [2, 2, 0, 1, 1, 2, 2, 2, 0, 1, 0, 1],
            "g": np.repeat([1, 0, 1, 1, 1, 0], 2),
            "x": np.repeat([0.4, 0.1, -0.4, 0.2, 1.1, -1.3], 2),
        }
    )
    model = mm.RegressionTPM.from_formula("y ~ x + g", frame, unit="id", link="log", absorbing=[2], conditional=True)
    with pytest.warns(UserWarning, match="Separation"):
        fit = model.fit()
    assert fit.converged and fit.llf > -1e-6
