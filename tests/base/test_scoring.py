"""Results without their data give the answers that they gave with them, or refuse."""

import copy
import io
import pickle
import warnings
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from tests.support import LAWS, MODELS, long_frame, long_panel, mixed_rows, names, scenario, with_gaps

# The knots of a spline are some unit's values. The tests of privacy check that warning.
pytestmark = pytest.mark.filterwarnings("ignore:The model cannot do without")


def table(n=2, seed=0, size=150, gaps=False):
    """Units that enter at different times, with an age that is a clock and a rate that all share."""
    rows = mixed_rows(size, 6, n, seed)
    frame = long_frame(with_gaps(rows, 0.1, seed) if gaps else rows, seed)
    frame["age"] = 30 + frame["id"] % 20 + frame["t"]
    frame["t"] += frame["id"] % 3
    frame["rate"] = np.sin(frame["t"])
    return frame.assign(id=frame["id"] + 1000 * seed, x=frame["x"].clip(-1.5, 1.5))


def reloaded(fit, **options):
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    return mm.load(io.BytesIO(file.getvalue()), **options)


def in_memory(fit):
    bare = copy.copy(fit)
    bare.remove_data()
    return bare


def assert_same(fit, bare, *questions):
    for question in questions:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*outside the range")
            wanted = pd.DataFrame(question(fit))
            pd.testing.assert_frame_equal(pd.DataFrame(question(bare)), wanted, rtol=1e-7, atol=1e-10)
        assert wanted.notna().any(axis=None)


@pytest.mark.parametrize("name", names(*LAWS, "nonparametric"))
def test_each_model_gives_the_same_answers(name):
    n, build = MODELS[name]
    fit = build(long_panel(table(n)), conditional=len(name) % 2 == 0).fit()
    at = scenario(fit)
    new = table(n, seed=1, size=12)
    assert_same(
        fit,
        reloaded(fit),
        lambda r: r.transition_matrix(at),
        lambda r: r.transition_matrix(at, steps=3),
        lambda r: r.occupancy(3, at=at),
        lambda r: r.first_passage(1, 3, at=at),
        lambda r: r.stationary_distribution(at),
        lambda r: r.forecast(new, steps=2),
        lambda r: r.logpmf(new),
    )


@pytest.mark.parametrize("name", ["chain", "beta", "membership", "mover-stayer", "probit"])
def test_intervals_and_backtests_need_no_data(name):
    n, build = MODELS[name]
    frame = table(n)
    fit = build(long_panel(frame)).fit()
    assert_same(
        fit,
        reloaded(fit),
        lambda r: r.derive(lambda s: s.transition_matrix(scenario(fit)).iloc[0, 1]).summary_frame(),
        lambda r: mm.backtest(r, table(n, seed=1, size=40)).table,
        lambda r: mm.backtest(r, frame).table,
    )


@pytest.mark.parametrize("conditional", [False, True])
def test_classes_of_new_units(conditional):
    fit = mm.FiniteMarkovMixture(long_panel(table()), 2, membership="center(z) + g", conditional=conditional).fit()
    new = table(seed=1, size=12, gaps=True)
    at = {"z": 2, "g": "a"}
    bare = in_memory(fit)
    assert_same(fit, bare, lambda r: r.posterior(new), lambda r: r.classify(new), lambda r: r.class_shares(at))
    assert_same(fit, bare, lambda r: r.transition_matrix(steps=2, component=1))
    with pytest.raises(ValueError, match=r"own values of 'g'\. State every covariate"):
        bare.class_shares({"z": 2})


@cache
def moving():
    formula = "age + rate + lag(rate) + g + np.log(duration) + lag(y, 2)"
    return mm.RegressionTPM(long_panel(table(gaps=True)), formula, initial="g").fit()


@pytest.mark.parametrize("strip", [reloaded, in_memory, lambda fit: pickle.loads(pickle.dumps(in_memory(fit)))])
def test_covariates_move_as_they_did_in_the_fit(strip):
    new = table(seed=1, size=15, gaps=True)
    # The fitted data have the rate at the times that follow these.
    early = new[new["t"] < 5]
    at = {"age": 40, "rate": 0.2, "g": "b"}
    path = {"rate": pd.Series(np.linspace(0, 1, 12)).rename_axis("t")}
    assert_same(
        moving(),
        strip(moving()),
        lambda r: r.transition_matrix(at | {"duration": 2}),
        lambda r: r.expected_time(4, start=(0, 1), at=at),
        lambda r: r.forecast(early, steps=2),
        lambda r: r.forecast_totals(new, steps=3, at=path),
        lambda r: r.logpmf(new),
    )


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda r, at: r.transition_matrix(at), "own values of 'duration'"),
        (lambda r, at: r.first_passage(1, 3, at={"age": 40, "rate": 0}), "own values of 'g'"),
        (lambda r, at: r.first_passage(1, 3, at=at | {"age": lambda age: age + 1}), "own values of 'age'"),
        (lambda r, at: r.first_passage(1, 3, at=at | {"age": {0: 40, 1: 41}}), r"at\['age'\] by unit"),
        (lambda r, at: r.first_passage(1, 3, at={"age": 40, "g": "a"}), "'t' at which each fitted unit started"),
        (lambda r, at: r.occupancy(3, at=at), "who was observed at age = 39.*Give start="),
        (lambda r, at: r.predict(), "needs a table or a panel"),
        (lambda r, at: mm.backtest(r, None), "needs a table or a panel"),
        (lambda r, at: r.simulate(length=3, start=0, at=at), "Give both n_units and length"),
        (lambda r, at: r.simulate(5, 4, start=0, at={"age": 40, "rate": 0}), "own values of 'g'"),
        (lambda r, at: mm.RegressionTPM(r.model.panel, "age"), "a new model needs the fitted units"),
        (lambda r, at: r.marginal_effects(at), "needs the fitted units"),
        (lambda r, at: r.bootstrap(3), "needs the fitted units"),
        (lambda r, at: r.effect_curve("age", at=at), "needs the fitted units"),
        (lambda r, at: r.endog, "needs the fitted units"),
        (lambda r, at: r.model.fit(), "model.clone"),
        (lambda r, at: r.model.loglike(r.params), "needs the fitted units"),
        (lambda r, at: mm.cross_validate(r.model), "data were removed"),
        (lambda r, at: mm.goodness_of_fit(r), "data were removed"),
    ],
)
def test_an_average_over_the_fitted_units_is_refused(question, message):
    with pytest.raises(ValueError, match=message):
        question(moving_without_data(), {"age": 40, "rate": 0.2, "g": "b"})


@cache
def moving_without_data():
    return reloaded(moving())


@pytest.mark.parametrize("name", ["second order", "beta", "membership", "probit"])
def test_a_simulation_follows_the_occupancy(name):
    fit = MODELS[name][1](long_panel(table()), conditional=True).fit()
    at = scenario(fit)
    drawn = reloaded(fit).simulate(20_000, 4, at=at, rng=0)
    assert type(drawn) is mm.Panel
    shares = drawn.to_long().groupby("t")["y"].mean()
    assert_allclose(shares, fit.occupancy(3, at=at)[1], atol=0.012)


def test_a_lag_before_a_path_is_not_made_up():
    bare = reloaded(mm.RegressionTPM(long_panel(table()), "lag(x)").fit())
    with pytest.raises(ValueError, match="one value if the formula lags it"):
        bare.first_passage(1, 3, at={"x": [0, 1, 0]})


def test_units_that_started_together_keep_their_time():
    frame = long_frame(mixed_rows(150, 6)).assign(rate=lambda frame: np.sin(frame["t"]))
    fit = mm.RegressionTPM(long_panel(frame), "t + rate + g").fit()
    assert_same(fit, reloaded(fit), lambda r: r.occupancy(5, at={"g": "a"}))


@pytest.mark.parametrize(
    "formula",
    [
        "center(x) + standardize(age, ddof=1) + scale(z)",
        "bs(center(x), df=4) + cr(age, df=4)",
        "cc(x, df=3, constraints='center') + te(cr(age, df=3), cr(z, df=3), constraints='center')",
        "0 + C(z, Sum) + C(z, Sum):x + C(g, Treatment('b'))",
        "C(z, Poly) + C(g, [[2], [-1]])",
        "I(g == 'a') + I(grade >= 'B') + I(kind.cat.codes):x + I(z // 2)",
        "C(pd.cut(x, [-2, 0, 2])) + I(born.dt.year - 2000) + I(g.map(scores)) + flag",
    ],
)
def test_a_formula_means_the_same_on_new_data(formula):
    def with_types(frame):
        return frame.assign(
            grade=pd.Categorical(np.where(frame["x"] > 0, "A", "C"), ["A", "B", "C"], ordered=True),
            kind=pd.Categorical.from_codes(frame["z"], ["r", "q", "p"]),
            born=pd.to_datetime((2000 + frame["id"] % 4).astype(str), format="%Y").dt.tz_localize("Europe/Berlin"),
            flag=frame["id"] % 3 == 0,
        )

    panel = long_panel(with_types(table()))
    fit = mm.RegressionTPM(panel, formula, namespace={"scores": {"a": 1, "b": 3}}).fit()
    new = with_types(table(seed=1, size=12)).query("z > 0").astype({"kind": str})
    bare = reloaded(fit)
    assert_same(fit, bare, lambda r: r.logpmf(new))
    assert bare.model.design.names == fit.model.design.names


@pytest.mark.parametrize("formula", ["I(grade >= 'B')", "I(grade.cat.codes)", "own(grade)"])
def test_a_grade_that_no_fitted_unit_had_keeps_its_place(formula):
    frame = table()
    frame["grade"] = pd.Categorical(frame["g"].str.upper(), list("ABCD"), ordered=True)
    names = {"own": lambda grade: grade.cat.codes}
    fit = mm.RegressionTPM(long_panel(frame), formula, namespace=names).fit()
    assert_same(fit, reloaded(fit, namespace=names), lambda r: r.transition_matrix({"grade": "D"}))


def test_your_own_function_is_passed_again_and_checked():
    def squash(x, g):
        return np.tanh(x) * np.where(g == "a", 1, 2)

    fit = mm.RegressionTPM(long_panel(table()), "own(x, g)", namespace={"own": squash}).fit()
    at = {"x": 1, "g": "a"}
    for bare in (in_memory(fit), reloaded(fit, namespace={"own": squash})):
        assert_same(fit, bare, lambda r: r.transition_matrix(at))
    with pytest.raises(ValueError, match=r"'own', which is neither.*namespace="):
        reloaded(fit).transition_matrix(at)
    with pytest.raises(ValueError, match="no longer gives the values"):
        reloaded(fit, namespace={"own": lambda x, g: np.tanh(x)}).transition_matrix(at)
    assert reloaded(fit).model.exog_names == fit.model.exog_names


def test_your_own_stateful_transform_is_refused():
    class Ranks:
        def memorize_chunk(self, x):
            self.rows = np.sort(x)

        def memorize_finish(self):
            pass

        def transform(self, x):
            return np.searchsorted(self.rows, x) / len(self.rows)

    names = {"ranks": patsy.stateful_transform(Ranks)}
    fit = mm.RegressionTPM(long_panel(table()), "ranks(x)", namespace=names).fit()
    with pytest.warns(UserWarning, match="stateful transform of your own"):
        bare = reloaded(fit, namespace=names)
    with pytest.raises(ValueError, match="stateful transform of your own"):
        bare.transition_matrix({"x": 0})
    assert bare.params.equals(fit.params)


@pytest.mark.parametrize("name", ["additive", "saturated", "nonparametric"])
def test_the_other_models_say_that_they_need_their_data(name):
    bare = reloaded(MODELS[name][1](long_panel(long_frame(mixed_rows(100, 4)))).fit())
    with pytest.raises(ValueError, match="needs its data for anything else, so save it with them"):
        bare.transition_matrix()


@pytest.mark.parametrize("by_group", [False, True])
def test_a_posterior_needs_no_data(by_group):
    fit = mm.RegressionTPM(long_panel(table()), "g").fit_bayes(by_group=by_group)
    object.__setattr__(fit._posterior, "draws", fit._posterior.draws[:10])  # noqa: SLF001 (few draws are quick)
    new = table(seed=1, size=12)
    assert_same(
        fit,
        reloaded(fit),
        lambda r: r.transition_matrix({"g": "a"}),
        lambda r: r.plug_in().transition_matrix({"g": "b"}),
        lambda r: r.predict(new),
        lambda r: r.logpmf(new),
        lambda r: r.derive(lambda s: s.occupancy(2, start=0, at={"g": "b"})).summary_frame(),
    )


def test_new_tables_are_read_as_the_fitted_one_was():
    def dated(frame):
        days = pd.to_timedelta(7 * frame["t"] + frame["id"] % 3, unit="D")
        labels = np.where((frame["id"] % 4 == 0) & (frame["t"] == 4), "alive", frame["y"].map({0: "well", 1: "ill"}))
        labels = np.where((frame["id"] % 5 == 1) & (frame["t"] == 5 + frame["id"] % 3), "dead", labels)
        start = pd.Timestamp("2021-01-04", tz="Europe/Berlin")
        return frame.assign(t=start + days, y=labels, w=1 + frame["id"] % 7, until=start + pd.Timedelta(days=60))

    reading = {"states": ["well", "ill", "dead"], "censored": {"alive": ["well", "ill"]}, "step": "W-SUN"}
    panel = long_panel(dated(table()), weights="w", **reading)
    fit = mm.RegressionTPM(panel, "z", exact_entry=["dead"], followed_until="until").fit()
    new = dated(table(seed=1, size=30))
    questions = (lambda r: r.logpmf(new), lambda r: r.predict(new), lambda r: mm.backtest(r, new).table)
    assert_same(fit, reloaded(fit), *questions)


def test_wide_tables_lists_and_counts():
    rows = mixed_rows(60, 4)
    wide = pd.DataFrame(with_gaps(rows), columns=list("abcd")).assign(z=np.arange(60) % 3)
    counts = mm.datasets.load_students()
    cases = [
        (mm.RegressionTPM(mm.Panel.from_wide(wide, list("abcd")), "z + elapsed", gaps="truncate"), wide[:9]),
        (mm.MarkovChain(mm.Panel.from_sequences(rows.tolist())), [[0, 1], [1, None, 1]]),
        (mm.MarkovChain(mm.Panel.from_counts(counts, origin="from", destination="to", count="count")), counts),
    ]
    for model, new in cases:
        fit = model.fit()
        assert_same(fit, reloaded(fit), lambda r, new=new: r.logpmf(new), lambda r: r.occupancy(2, at=scenario_of(r)))


def scenario_of(fit):
    return {"z": 1} if fit.model.covariate_names else None


def test_a_fit_to_a_dask_frame():
    panel = long_panel(dd.from_pandas(table(), npartitions=1))
    fit = mm.RegressionTPM(panel, "center(age) + rate + g").fit(cov_type="nonrobust")
    new = table(seed=1, size=12).query("t < 5")
    assert_same(fit, reloaded(fit), lambda r: r.forecast(new, steps=2))


def test_what_the_data_left_open_stays_blank():
    frame = table(3)
    # Only group "a" ever leaves state 2.
    has_been_there = frame["y"].eq(2).groupby(frame["id"]).shift(fill_value=False).groupby(frame["id"]).cummax()
    frame = frame[(frame["g"] == "a") | ~has_been_there]
    fit = mm.RegressionTPM(long_panel(frame), "g").fit()
    bare = reloaded(fit)
    assert bare.transition_matrix({"g": "b"}).loc[2].isna().all()
    assert_same(fit, bare, lambda r: r.transition_matrix({"g": "b"}))
    assert bare.model.df_model == fit.model.df_model


def test_an_interval_at_a_constraint_keeps_its_room():
    frame = long_frame(mixed_rows(60, 4))
    # At z = 2 everyone leaves state 0, which under the log link is on the boundary.
    frame.loc[(frame["z"] == 2) & (frame["t"] % 2 == 1), "y"] = 1
    frame.loc[(frame["z"] == 2) & (frame["t"] == 0), "y"] = 0
    fit = mm.RegressionTPM(long_panel(frame), "z", link="log").fit()
    assert fit.uncertainty.covariance.edges.size
    bare = reloaded(fit)

    def interval(results, alpha=0.05):
        return results.derive(lambda r: r.transition_matrix({"z": 2}).loc[0, 1], alpha=alpha).conf_int()

    assert_same(fit, bare, interval)
    assert interval(bare).loc[0, "lower"] < 0.99
    assert_allclose(interval(bare, 0.03), interval(fit, 0.03), atol=1e-3)


def test_the_model_can_be_fitted_to_other_data():
    panel = long_panel(table(seed=1))
    again = moving_without_data().model.clone(panel)
    pickled = pickle.loads(pickle.dumps(moving_without_data().model))
    assert pickled.fix(moving().params).logpmf(panel).equals(moving().logpmf(panel))
    assert again.fit().llf == pytest.approx(moving().model.clone(panel).fit().llf)


def test_a_default_curve_is_that_of_a_calculation_by_hand():
    frame = table()
    frame["y"] = frame.groupby("id")["y"].cummax()
    fit = mm.RegressionTPM(long_panel(frame), "age + rate", absorbing=[1]).fit()
    rates = np.array([0.1, 0.5, 0.9])
    curve = reloaded(fit).occupancy(3, start=0, at={"age": 35, "rate": rates})[1]
    intercept, per_year, per_rate = fit.params.filter(like="b[")
    hazards = special.expit(intercept + per_year * np.array([35, 36, 37]) + per_rate * rates)
    assert_allclose(curve, [0, *(1 - np.cumprod(1 - hazards))], atol=1e-12)
