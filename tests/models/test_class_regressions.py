"""Classes with regressions of their own, against sums over paths, plain mixtures and the plain regression."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.models.latent_support import differing_units, plain_row, unit_probability, with_holes
from tests.support import long_frame, long_panel, mixed_rows, numeric_gradient, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the range")

CASES = {
    "own": (2, {"transitions": "z + age"}),
    "common": (3, {"common": "z", "membership": "z"}),
    "pooled probit": (
        2,
        {"transitions": "1", "pooled": "age", "reference": 0, "link": "probit", "shared_initial": True},
    ),
    "duration": (2, {"common": "duration", "conditional": True}),
    "second order": (2, {"common": "lag(y, 2)"}),
    "deaths": (3, {"common": "age", "absorbing": [2]}),
}


def table_of(name):
    return with_holes(differing_units(CASES[name][0], 500, spread=1.5, deaths=name == "deaths"))


@cache
def fitted(name):
    return mm.FiniteMarkovMixture(long_panel(table_of(name)), 2, **CASES[name][1]).fit()


def joint_of(fit, name, unit, label=None):
    """The probability of each class together with a unit's states."""
    n, options = CASES[name]
    every = fit.summary_frame()["estimate"]
    first = unit["y"].iloc[0]
    joint = []
    for k in range(2):
        params = {
            name.replace(f"[{k},", "[", 1): value
            for name, value in every.items()
            if f"[{k}," in name[: name.index("[") + 3]
        }
        params |= {f"b{name[6:]}": value for name, value in every.items() if name.startswith("common")}
        share = every.get(f"share[{k}]", every.get(f"share[{k},{first}]"))
        if share is None:
            odds = np.exp(every["membership[1,Intercept]"] + every["membership[1,z]"] * unit["z"].iloc[0])
            share = [1, odds][k] / (1 + odds)
        opening = every.get(f"initial[{k},{first}]", every.get(f"initial[{first}]", 1))
        moves = unit_probability(unit, n, lambda path, own=params: plain_row(own, options, unit, path, n), label)
        joint.append(share * opening * moves)
    return np.array(joint)


@pytest.mark.parametrize("name", CASES)
def test_likelihood_posterior_and_predictions_against_the_sum_over_paths(name):
    fit = fitted(name)
    assert fit.converged and isinstance(fit, mm.MixtureResults) and isinstance(fit.model, mm.FiniteMarkovMixture)
    table = table_of(name).query("id < 8")
    last = table.groupby("id")["t"].transform("max")
    table = table.assign(
        y=table["y"].mask((table["t"] == last) & (last > 2) & (table["id"] % 2 == 0) & (table["y"] < 2), 9)
    )
    panel = long_panel(table, censored={9: [0, 1]}, states=range(CASES[name][0]))
    joint = np.array([joint_of(fit, name, unit, 9) for _, unit in table.groupby("id")])
    assert_allclose(fit.logpmf(panel), np.log(joint.sum(axis=1)), atol=1e-9)
    assert_allclose(fit.posterior(panel), joint / joint.sum(axis=1, keepdims=True), atol=1e-9)
    longer = [pd.concat([unit, unit.tail(1).assign(t=unit["t"].max() + 1, y=1)]) for _, unit in table.groupby("id")]
    ahead = [joint_of(fit, name, unit, 9).sum() for unit in longer]
    assert_allclose(fit.predict(panel)[1], ahead / joint.sum(axis=1), atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_occupancy_simulation_and_the_classes_agree(name):
    fit = fitted(name)
    n = CASES[name][0]
    scenarios = [{}]
    if fit.model.order == 1:
        scenarios.append({"start": 1})
    if "age" in fit.model.covariate_names:
        scenarios += [{"at": {"age": 24}}, {"at": {"age": 24}, "start": 1}]
    for scenario in scenarios:
        drawn = fit.simulate(20_000, 4, rng=0, **scenario).sequences.codes.reshape(-1, 4)
        assert_allclose((drawn[..., None] == np.arange(n)).mean(axis=0), fit.occupancy(3, **scenario), atol=0.013)
    assert_allclose(sum(share * fit.occupancy(3, component=k) for k, share in fit.shares.items()), fit.occupancy(3))


@pytest.mark.parametrize("options", [{}, {"conditional": True}, {"membership": "z"}])
def test_an_intercept_alone_gives_the_plain_mixture(options):
    panel = long_panel(long_frame(with_gaps(mixed_rows(400, 6, 3))))
    plain = mm.FiniteMarkovMixture(panel, 2, **options).fit()
    fit = mm.FiniteMarkovMixture(panel, 2, transitions="1", **options).fit()
    assert (fit.llf, fit.df_model, fit.entropy) == pytest.approx((plain.llf, plain.df_model, plain.entropy), abs=1e-5)
    questions = [
        lambda r: r.transition_matrix(),
        lambda r: r.transition_matrix(steps=3, component=1),
        lambda r: r.occupancy(3, start=2),
        lambda r: r.occupancy(3, start=0, component=1),
        lambda r: r.first_passage(2, 3, start=0),
        lambda r: r.stationary_distribution(),
        lambda r: r.state_dependence(),
        lambda r: r.forecast(steps=2),
        lambda r: r.derive(lambda s: s.shares).std_error,
        lambda r: mm.backtest(r, panel).table["expected"],
    ]
    if "membership" in options:
        questions += [lambda r: r.marginal_effects().summary_frame(), lambda r: r.membership_effects().estimate]
    for ask in questions:
        assert_allclose(ask(fit), ask(plain), rtol=2e-3, atol=1e-5)


def test_one_class_is_the_regression():
    panel = long_panel(table_of("own"))
    plain = mm.RegressionTPM(panel, "z + age").fit(cov_type="nonrobust")
    fit = mm.FiniteMarkovMixture(panel, 1, transitions="z + age").fit(cov_type="nonrobust")
    assert fit.llf == pytest.approx(plain.llf, abs=1e-7)
    for ask in (lambda r: r.bse, lambda r: r.state_dependence(), lambda r: r.marginal_effects().summary_frame()):
        assert_allclose(ask(fit), ask(plain), rtol=1e-4)


def test_a_covariate_in_both_formulas_acts_through_both():
    fit = fitted("common")
    slopes = numeric_gradient(lambda h: fit.transition_matrix({"z": lambda z: z + h[0]}).to_numpy(), [0], 1e-4)[0]
    assert_allclose(fit.marginal_effects().estimate["z"], slopes.ravel(), rtol=1e-4)
    shares = numeric_gradient(lambda h: fit.class_shares({"z": lambda z: z + h[0]}).to_numpy(), [0], 1e-4)[0]
    assert_allclose(fit.membership_effects().estimate["z"], shares, rtol=1e-5)
    assert list(fit.wald_test_terms().table.index) == ["Intercept", "z", "membership: Intercept", "membership: z"]


def test_covariates_in_raw_units_change_nothing():
    table = differing_units(2, 500, spread=1.5)
    table = table.assign(year=table["age"] + 1970, dollars=table["z"] * 3e5 + 1e6)
    raw = mm.FiniteMarkovMixture(
        long_panel(table), 2, transitions="year", common="I(year ** 2)", membership="dollars"
    ).fit()
    tame = mm.FiniteMarkovMixture(long_panel(table), 2, transitions="age", common="I(age ** 2)", membership="z").fit()
    assert raw.converged and raw.llf == pytest.approx(tame.llf, abs=1e-6)
    assert raw.bse.notna().equals(tame.bse.notna().set_axis(raw.bse.index))
    assert raw.bse.iloc[-1] == pytest.approx(tame.bse.iloc[-1], rel=1e-3)


def test_a_class_that_never_moves_has_infinite_coefficients_and_no_state_dependence():
    restless = (np.random.default_rng(0).random((100, 20)) < 0.8).cumsum(axis=1) % 2
    rows = np.vstack([restless, np.zeros((150, 20), dtype=int)])
    fit = mm.FiniteMarkovMixture(long_panel(long_frame(rows)), 2, transitions="g").fit()
    assert fit.converged and fit.bse.filter(like="b[0,").isna().all() and fit.bse.filter(like="b[1,").notna().all()
    assert_allclose(fit.transition_matrix(component=0), [[1, 0], [np.nan, np.nan]], atol=1e-6)
    assert_allclose(fit.transition_matrix().loc[1], fit.transition_matrix(component=1).loc[1])
    assert fit.occupancy(3).notna().all(axis=None)
    assert fit.state_dependence().isna().all() and "class 0 from 1" in fit.state_dependence().attrs["notes"][0]


def test_selection_nesting_plots_and_scoring_without_the_data():
    table = table_of("own")
    panel = long_panel(table)
    chosen = mm.FiniteMarkovMixture.select(panel, max_components=3, common="z")
    assert chosen.table["llf"].is_monotonic_increasing and chosen.table["df_model"].tolist() == [5, 9, 13]
    assert mm.lr_test(mm.FiniteMarkovMixture(panel, 2).fit(), chosen.fits[2]).df == 2
    assert mm.lr_test(chosen.fits[2], fitted("own")).df == 6
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(chosen.fits[2], mm.FiniteMarkovMixture(panel, 3).fit())
    fit = fitted("own")
    assert len(fit.typical_sequences(2)) == 4 and fit.classify().notna().all()
    for figure in (mm.graphics.plot_class_profiles(fit), mm.graphics.plot_mixing_distribution(fit)):
        assert figure.axes[0].collections
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    bare = mm.load(io.BytesIO(file.getvalue()))
    for ask in (lambda r: r.posterior(table), lambda r: r.occupancy(2, start=0, at={"z": 1, "age": 22}, component=1)):
        assert_allclose(ask(bare), ask(fit), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": 0}, "transitions="),
        ({"transitions": "z", "link": "ordinal"}, "'logit' or 'probit'"),
        ({"transitions": "z", "common": "1 + z"}, "could not differ"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        mm.FiniteMarkovMixture(long_panel(differing_units(2)), 2, **options)
