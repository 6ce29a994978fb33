"""MixedTPM against integration on a fine grid, against simulation, and against the plain regression."""

import io
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

import memarkov as mm
from memarkov.models.mixed import integral
from tests.models.brute_force import as_long
from tests.models.latent_support import differing_units, plain_row, unit_probability, with_holes
from tests.support import long_panel, numeric_gradient, simulate_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the range")

# The states, the formula, and the options.
CASES = {
    "binary": (2, "z + age", {}),
    "probit": (2, "z", {"link": "probit", "pooled": "age", "reference": 0}),
    "two factors": (3, "z", {}),
    "one factor of two": (3, "1", {"factors": 1, "reference": 1, "first_state": False}),
    "by origin": (2, "z", {"by_origin": True, "factors": 2}),
    "ordinal": (3, "z", {"link": "ordinal", "nonproportional": "age"}),
    "duration": (2, "duration", {}),
    "second order": (2, "lag(y, 2)", {}),
    "deaths": (3, "age", {"absorbing": [2], "factors": 1}),
}


def table_of(name):
    return with_holes(differing_units(CASES[name][0], deaths=name == "deaths"))


@cache
def fitted(name):
    _, formula, options = CASES[name]
    return mm.MixedTPM(long_panel(table_of(name)), formula, conditional=True, **options).fit()


def by_grid(fit, name, unit, label=None):
    """A unit's likelihood at each node of a fixed grid, the nodes' weights, and its effects there by name."""
    n, _, options = CASES[name]
    params = fit.params.to_dict()
    axis, weights = special.roots_hermitenorm(60)
    n_factors = fit.model.effects.n_factors
    nodes = np.array(np.meshgrid(*[axis] * n_factors)).reshape(n_factors, -1)
    weights = np.prod(np.meshgrid(*[weights / weights.sum()] * n_factors), axis=0).ravel()

    def effect(of):
        loadings = [params.get(f"loading[{of},{f + 1}]", params.get(f"sd[{of}]", 0)) for f in range(n_factors)]
        return params.get(f"first_state[{of},{unit['y'].iloc[0]}]", 0) + np.array(loadings) @ nodes

    def rows_of(path):
        row = plain_row(params, options, unit, path, n)[:, None]
        if options.get("link") == "ordinal":
            below = special.expit(special.logit(row.cumsum(axis=0)[:-1]) - effect("later"))
            return np.diff(below, axis=0, prepend=0, append=1)
        if options.get("link") == "probit":
            return special.ndtr(special.ndtri(row) + np.array([-effect(1), effect(1)]))
        odds = row * np.exp([effect(f"{path[-1]},{b}" if options.get("by_origin") else b) for b in range(n)])
        return odds / odds.sum(axis=0)

    return unit_probability(unit, n, rows_of, label), weights, effect


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_is_the_integral_of_the_sum_over_paths(name):
    fit = fitted(name)
    assert fit.converged
    units = [unit for _, unit in table_of(name).query("id < 10").groupby("id")]
    exact = [np.log(np.sum(chances * weights)) for chances, weights, _ in (by_grid(fit, name, unit) for unit in units)]
    assert_allclose(fit.logpmf().iloc[:10], exact, atol={1: 1e-7, 2: 1e-5}[fit.model.effects.n_factors])


@pytest.mark.parametrize("name", ["two factors", "ordinal", "second order"])
def test_derivatives_along_a_direction(name):
    fit = fitted(name)
    model = fit.model
    direction = np.random.default_rng(0).normal(size=len(fit.params)) * np.minimum(fit.bse.fillna(0.1), 0.1).to_numpy()
    point = fit.params.to_numpy() + 0.02 * direction
    slope = numeric_gradient(lambda t: model.loglike(point + t * direction), [0], 1e-4)
    assert model.score(point) @ direction == pytest.approx(slope[0], abs=1e-4)
    bend = numeric_gradient(lambda t: model.score(point + t * direction), [0], 1e-4)[0]
    assert_allclose(model.hessian(point) @ direction, bend, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["binary", "two factors", "duration", "second order"])
def test_predictions_and_unit_effects_are_posterior_means_even_after_a_censored_visit(name):
    n = CASES[name][0]
    fit = fitted(name)
    table = differing_units(n).query("id < 6 and t < 4")
    table = table.assign(y=table["y"].mask((table["t"] == 3) & (table["id"] % 2 == 0), 9))
    panel = long_panel(table, censored={9: [0, 1]}, states=range(n))
    predicted = fit.predict(panel, steps=2)
    effects = fit.unit_effects(panel)
    for number, unit in table.groupby("id"):
        chances, weights, effect = by_grid(fit, name, unit, 9)
        longer = pd.concat([unit, unit.tail(1).assign(t=5, y=1)])
        assert predicted.loc[number, 1] == pytest.approx(
            by_grid(fit, name, longer, 9)[0] @ weights / (chances @ weights), abs=1e-6
        )
        mean = np.average(effect(1), weights=chances * weights)
        sd = np.average((effect(1) - mean) ** 2, weights=chances * weights) ** 0.5
        assert_allclose(effects.loc[(number, 1), ["mean", "sd"]], [mean, sd], atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_occupancy_and_simulation_agree(name):
    fit = fitted(name)
    n = CASES[name][0]
    scenarios = [{}, {"at": {"age": 24}}] if "age" in fit.model.covariate_names else [{}]
    if fit.model.order == 1:
        scenarios.append({"start": 1})
    for scenario in scenarios:
        drawn = fit.simulate(20_000, 4, rng=0, **scenario).sequences.codes.reshape(-1, 4)
        assert_allclose((drawn[..., None] == np.arange(n)).mean(axis=0), fit.occupancy(3, **scenario), atol=0.013)


def test_those_observed_at_an_age_have_the_effects_that_their_pasts_suggest():
    table = differing_units(3, deaths=True)
    fit = mm.MixedTPM(long_panel(table), "age", absorbing=[2], factors=1).fit()
    living = table[table["id"].isin(table.query("age == 23 and y < 2")["id"]) & (table["age"] <= 23)]
    totals = fit.forecast_totals(living, steps=2)
    assert_allclose(fit.occupancy(2, at={"age": 24}).loc[1:], totals / living["id"].nunique(), atol=1e-8)


def test_state_dependence_and_marginal_effects_against_the_grid():
    table = differing_units(2).query("id < 150")
    fit = mm.MixedTPM(long_panel(table), "z + age", conditional=True).fit()
    moves = table.assign(
        origin=table.groupby("id")["y"].shift(), first=table.groupby("id")["y"].transform("first")
    ).dropna()
    nodes, weights = special.roots_hermitenorm(60)
    b = fit.params

    def chance_of_one(origin, z=moves["z"], age=moves["age"]):
        eta = [
            b[f"b[{a},{1 - a},Intercept]"] + b[f"b[{a},{1 - a},z]"] * z + b[f"b[{a},{1 - a},age]"] * age for a in (0, 1)
        ]
        eta = np.where(origin, -eta[1], eta[0]) + b["first_state[1,1]"] * moves["first"]
        return (special.expit(np.add.outer(eta.to_numpy(), b["sd[1]"] * nodes)) @ weights / weights.sum()).mean()

    assert_allclose(fit.state_dependence(), chance_of_one(1) - chance_of_one(0), atol=1e-9)
    slope = numeric_gradient(lambda h: chance_of_one(moves["origin"], age=moves["age"] + h), [0], 1e-4)[0]
    assert fit.marginal_effects(by_origin=False).estimate["age", 1] == pytest.approx(slope, rel=1e-5)
    by_origin = numeric_gradient(
        lambda h: fit.transition_matrix({"age": lambda age: age + h[0]}).to_numpy(), [0], 1e-4
    )[0]
    assert_allclose(fit.marginal_effects().estimate["age"], by_origin.ravel(), rtol=1e-5)
    assert_allclose(fit.effect_curve("z", origin=1).estimate.loc[1], fit.transition_matrix({"z": 1}).loc[1])


def test_a_backtest_predicts_each_step_from_its_past():
    fit = fitted("binary")
    table = differing_units(2, seed=3).query("id < 40")
    expected = sum(fit.predict(table.query(f"t < {t}")).sum() for t in range(1, 5))
    found = mm.backtest(fit, table).table.groupby("destination")["expected"].sum()
    assert_allclose(found, expected, rtol=1e-5)


def test_the_reference_does_not_matter():
    fits = [mm.MixedTPM(long_panel(differing_units(3)), reference=reference).fit() for reference in (None, 0, 2)]
    for fit in fits[1:]:
        assert fit.llf == pytest.approx(fits[0].llf, abs=1e-5)
        assert_allclose(fit.state_dependence(), fits[0].state_dependence(), atol=1e-5)


def test_covariates_in_raw_units_change_nothing():
    table = differing_units(2)
    table = table.assign(year=table["age"] + 1970, dollars=table["z"] * 3e5)
    raw = mm.MixedTPM(long_panel(table), "dollars + year + I(year ** 2)").fit()
    tame = mm.MixedTPM(long_panel(table), "z + center(age) + I(center(age) ** 2)").fit()
    assert raw.converged and raw.llf == pytest.approx(tame.llf, abs=1e-6)
    assert raw.bse["sd[1]"] == pytest.approx(tame.bse["sd[1]"], rel=1e-4)


def test_frequency_weights_are_copies():
    table = table_of("binary")
    weighted = mm.MixedTPM(long_panel(table, freq_weights=table["id"] % 3), "age").fit()
    copies = pd.concat([table[table["id"] % 3 > 0], table[table["id"] % 3 > 1].eval("id = id + 1000")])
    repeated = mm.MixedTPM(long_panel(copies), "age").fit()
    assert weighted.llf == pytest.approx(repeated.llf, abs=1e-6)
    assert_allclose(weighted.summary_frame(), repeated.summary_frame(), atol=1e-5)
    assert_allclose(weighted.state_dependence(), repeated.state_dependence(), atol=1e-6)


@pytest.mark.parametrize("n", [2, 3])
def test_zero_variance_is_reached_and_named(n):
    # Every unit has the same counts of each move, so they differ less than chance would have them.
    cycle = np.array([0, 0, 1, 1, 0] if n == 2 else [0, 0, 1, 1, 2, 2, 0, 2, 1, 0])
    rows = np.array([np.append(own := np.roll(cycle[:-1], shift), own[0]) for shift in range(len(cycle) - 1)] * 20)
    panel = mm.Panel.from_wide(rows)
    fit = mm.MixedTPM(panel, first_state=False).fit(cov_type="nonrobust")
    plain = mm.RegressionTPM(panel).fit(cov_type="nonrobust")
    assert fit.converged and fit.llf == pytest.approx(plain.llf, abs=1e-8)
    assert not fit.effect_sd.any() and "variance of the effects is zero" in str(fit.summary())
    assert_allclose(fit.bse[plain.bse.index], plain.bse, rtol=1e-5)
    name = fit.params.index[-1]
    lower, upper = fit.conf_int().loc[name]
    assert np.isnan(fit.bse[name]) and lower == 0
    assert fit.llf - fit.model.loglike({**fit.params, name: upper}) == pytest.approx(1.92, abs=0.03)


def test_near_zero_variance_the_intervals_follow_the_likelihood():
    table = differing_units(2, 600, seed=21, spread=0.0)
    fit = mm.MixedTPM(long_panel(table), conditional=True).fit(cov_type="nonrobust")
    assert 0 < fit.params["sd[1]"] < 0.3 * fit.bse["sd[1]"]
    lower, upper = fit.conf_int().loc["sd[1]"]
    profile = optimize.minimize(lambda others: -fit.model.loglike(np.append(others, upper)), fit.params.iloc[:-1])
    assert lower == 0 and fit.llf + profile.fun == pytest.approx(1.92, abs=0.3)
    assert_allclose(fit.derive(lambda r: r.effect_sd).conf_int(), [[lower, upper]], atol=1e-6)
    found = fit.derive(lambda r: r.state_dependence())
    assert_allclose(found.estimate - found.lower, 1.96 * found.std_error, rtol=0.1)


@pytest.mark.parametrize("name", ["two factors", "one factor of two"])
def test_derived_parameters_have_their_own_errors(name):
    assert_allclose(fitted(name).derive(lambda r: r.params).std_error, fitted(name).bse, rtol=1e-5)


def test_a_move_that_never_happens_leaves_the_rest_their_errors():
    table = differing_units(3)
    jumps = (table["y"] == 2) & (table.groupby("id")["y"].shift() == 0)
    table = table[jumps.groupby(table["id"]).cumsum() == 0]
    with pytest.warns(PerfectSeparationWarning, match="0 -> 2"):
        fit = mm.MixedTPM(long_panel(table), factors=1).fit()
    forbidden = mm.MixedTPM(long_panel(table), factors=1, forbidden=[(0, 2)]).fit()
    assert fit.converged and fit.llf == pytest.approx(forbidden.llf, abs=1e-6)
    assert fit.bse.index[fit.bse.isna()].tolist() == ["b[0,2,Intercept]"]
    assert_allclose(fit.bse.dropna(), forbidden.bse, rtol=0.03)
    assert 0.001 < fit.derive(lambda r: r.transition_matrix().loc[0, 2]).upper < 0.05


def test_ordinal_thresholds_stay_in_order():
    table = differing_units(3)
    steps = (table["y"] == 1) & (table.groupby("id")["y"].shift() == 0)
    fit = mm.MixedTPM(long_panel(table[steps.groupby(table["id"]).cumsum() == 0]), link="ordinal").fit()
    assert fit.converged and fit.params["threshold[0,0]"] == pytest.approx(fit.params["threshold[0,1]"], abs=1e-8)


def test_units_that_draw_their_own_probabilities_show_no_state_dependence():
    rng = np.random.default_rng(0)
    for n in (2, 3):
        own = np.repeat(rng.dirichlet(np.ones(n), 3_000)[:, None], n, axis=1)
        panel = mm.Panel.from_wide(simulate_rows(own, 8, rng)[:, 1:])
        assert mm.MarkovChain(panel).fit().state_dependence().min() > 0.2
        assert mm.MixedTPM(panel).fit().state_dependence().abs().max() < 0.03


def test_when_first_moves_are_left_out_the_next_state_takes_the_place_of_the_first():
    table = differing_units(2, 2_000, stay=0.0)
    table = table.assign(change=np.random.default_rng(0).normal(size=len(table)))
    late = table.assign(change=table["change"].mask(table["t"] < 2))
    cut = table.query("t > 0")
    fit, expected = (mm.MixedTPM(long_panel(own), "change", conditional=True).fit() for own in (late, cut))
    assert "starts where its first fitted move does" in str(fit.summary())
    assert_allclose(fit.summary_frame(), expected.summary_frame(), atol=1e-6)
    assert_allclose(fit.state_dependence(), expected.state_dependence(), atol=1e-8)
    assert_allclose(fit.transition_matrix(), expected.transition_matrix(), atol=1e-8)
    assert_allclose(fit.unit_effects(), expected.unit_effects(), atol=1e-6)
    at = {"change": 0}
    for end in (1, 3):
        found = fit.predict(late[late["t"] <= end], at=at)
        assert_allclose(found, expected.predict(cut[cut["t"] <= end], at=at), atol=1e-6)
    # The units have the same effects, from whichever state they are followed.
    for ask in (lambda r: r.occupancy(3, start=0, at=at), lambda r: r.stationary_distribution(at)):
        assert_allclose(ask(fit), ask(expected), atol=1e-6)
    drawn = fit.simulate(20_000, 4, at=at, rng=0).sequences.codes.reshape(-1, 4)
    assert_allclose(drawn.mean(axis=0), fit.occupancy(3, at=at)[1], atol=0.013)


def test_moves_that_follow_a_lost_one_are_counted_and_named():
    table = differing_units(2).eval("x = age * (id % 3) % 5")
    table = table.assign(x=table["x"].mask((table["t"] == 2) & (table["id"] < 150)))
    with pytest.warns(UserWarning, match=f"{100 * 150 / 1050:.0f}% of the fitted moves follow one that is left out"):
        mm.MixedTPM(long_panel(table), "x").fit()
    fit = mm.MixedTPM(long_panel(table), "x", missing="drop").fit()
    assert "overstated" in fit.state_dependence().attrs["notes"][0]


def with_a_free_covariate_and_missed_waves():
    """Units with no state dependence, a fifth of whose later rows are missing."""
    table = differing_units(2, 3_000, length=8, stay=0.0)
    rng = np.random.default_rng(0)
    table = table.assign(x=rng.normal(size=len(table)))
    return long_panel(table[(rng.random(len(table)) > 0.2) | (table["t"] == 0)])


def test_a_loss_of_moves_that_would_invent_state_dependence_is_refused():
    panel = with_a_free_covariate_and_missed_waves()
    for model in (mm.MixedTPM(panel, "x"), mm.FiniteMarkovMixture(panel, 2, transitions="x")):
        with pytest.raises(ValueError, match=r"follow one that is left out.*lack 'x'.*missing='previous'"):
            model.fit()
    assert mm.FiniteMarkovMixture(panel, 1, transitions="x").fit().converged


def test_first_moves_that_classes_lose_to_a_lag_are_warned_of_and_not_refused():
    table = differing_units(2, 3_000).eval("x = age * (id % 3) % 5")
    with pytest.warns(UserWarning, match="which is overstated. You can cut"):
        assert mm.FiniteMarkovMixture(long_panel(table), 2, transitions="lag(x, 2)").fit().converged


@pytest.mark.parametrize(
    ("options", "is_biased"),
    [({"missing": "previous"}, False), ({"gaps": "truncate"}, False), ({"missing": "drop"}, True)],
)
def test_the_remedies_for_a_loss_of_moves_remove_its_bias(options, is_biased):
    fit = mm.MixedTPM(with_a_free_covariate_and_missed_waves(), "x", **options).fit()
    interval = fit.derive(lambda r: r.state_dependence()[1])
    assert (interval.lower <= 0 <= interval.upper) != is_biased


def test_a_formula_for_the_first_state_beside_gaps():
    table = table_of("binary")
    fit = mm.MixedTPM(long_panel(table), "z + age", initial="z").fit()
    counts = pd.crosstab(*(table.query("t == 0")[name] for name in "zy")).to_numpy()
    of_first = (counts * np.log(counts / counts.sum(axis=1, keepdims=True))).sum()
    assert fit.llf == pytest.approx(fitted("binary").llf + of_first, abs=1e-6)


def test_a_probit_with_wide_effects_beside_gaps():
    table = with_holes(differing_units(2, length=10, spread=6.0), 0.2)
    fit = mm.MixedTPM(long_panel(table), link="probit", conditional=True).fit()
    assert fit.converged and fit.bse.notna().all()
    assert np.isfinite(fit.model.score({**fit.params, "sd[1]": 8.0})).all()


def test_a_quadrature_that_does_not_settle_is_no_maximum(monkeypatch):
    monkeypatch.setitem(integral.LADDERS, 1, (2, 3))
    with pytest.warns(ConvergenceWarning, match="quadrature did not settle"):
        fit = mm.MixedTPM(long_panel(differing_units(2, spread=2.0))).fit()
    assert not fit.converged and "has NOT settled" in str(fit.summary())


def test_nesting_and_scoring_without_the_data():
    table = differing_units(2)
    panel = long_panel(table)
    small = mm.MixedTPM(panel, first_state=False).fit()
    large = mm.MixedTPM(panel, "z").fit()
    assert mm.lr_test(small, large).df == 3
    assert "bootstrap" in mm.lr_test(mm.MarkovChain(panel).fit(), small, nrep=3).method
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(mm.RegressionTPM(panel, "age").fit(), large)
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(mm.MixedTPM(panel, link="probit").fit(), large)
    file = io.BytesIO()
    large.save(file, remove_data=True)
    bare = mm.load(io.BytesIO(file.getvalue()))
    for ask in (lambda r: r.unit_effects(table), lambda r: r.state_dependence({"z": 1})):
        assert_allclose(ask(bare), ask(large), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"link": "log"}, "probability above 1"), ({"factors": 2}, "only 1 effect"), ({"factors": 0}, "factors")],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        mm.MixedTPM(long_panel(differing_units(2)), **options)


def test_many_states_and_dask_are_refused():
    with pytest.raises(ValueError, match="Choose factors="):
        mm.MixedTPM(long_panel(as_long(np.random.default_rng(0).integers(5, size=(100, 5)))))
    with pytest.raises(ValueError, match="compute"):
        mm.MixedTPM(long_panel(dd.from_pandas(differing_units(2), npartitions=1)))
