"""The quantities over time agree with one another in every model, and follow the rules for covariates."""

import io
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from tests.models.brute_force import as_long
from tests.support import HIDDEN, LATENT, LAWS, MODELS, long_frame, long_panel, mixed_rows, names

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the range")

STEPS = 4
MOVING = {
    "clocks": ("z + age + elapsed + u", {}),
    "duration": ("z + age + np.log(duration) + lag(u)", {}),
    "short memory": ("age + I(duration == 1) + z:np.minimum(duration, 2)", {"link": "ordinal"}),
    "history": ("age + duration + lag(y, 2)", {}),
    "posterior": ("age + duration", {}),
}


def book_of(n, size=400, length=5):
    """Units with a constant, an age, and a covariate `u` that all share."""
    rng = np.random.default_rng(5)
    frame = long_frame(mixed_rows(size, length, n))
    frame["age"] = frame["t"] + np.repeat(rng.integers(20, 23, size), length)
    return frame.assign(u=np.cos(2 * frame["t"]), balance=10.0 * frame["id"] + frame["t"])


@cache
def fitted(name):
    if name not in MOVING:
        n, build = MODELS[name]
        return build(long_panel(book_of(n))).fit()
    formula, options = MOVING[name]
    if name != "posterior":
        return mm.RegressionTPM(long_panel(book_of(3)), formula, **options).fit()
    return mm.RegressionTPM(long_panel(book_of(2)), formula).fit_bayes().plug_in()


@pytest.mark.parametrize("name", [*names(), *MOVING])
def test_all_quantities_and_a_large_simulation_agree(name):
    fit = fitted(name)
    panel = fit.model.panel
    n = len(panel.states)
    tolerance = 2e-3 if name == "dirichlet" else 1e-9
    shares = fit.occupancy(STEPS).to_numpy()
    drawn = fit.simulate(20_000, STEPS + 1, rng=0).sequences.codes.reshape(-1, STEPS + 1)
    assert_allclose((drawn[..., None] == np.arange(n)).mean(axis=0), shares, atol=0.014)
    # In continuous time these are integrals, and a state can be reached and left between two steps.
    is_discrete = not fit.model.takes_continuous_time
    if is_discrete:
        assert_allclose(fit.expected_time(STEPS), shares[1:].sum(axis=0))
        assert_allclose(fit.expected_time(STEPS, timing="mid"), (shares[1:] + shares[:-1]).sum(axis=0) / 2)

    baseline = book_of(n).query(f"t < {fit.model.order}")
    horizon = STEPS + 1 - fit.model.order
    forecast = fit.forecast(baseline, steps=horizon)
    for steps in (1, horizon):
        assert_allclose(fit.predict(baseline, steps=steps), forecast.xs(steps, level="step"), atol=1e-12)
    assert_allclose(fit.forecast_totals(baseline, steps=horizon), forecast.groupby("step").sum())
    if name in HIDDEN:
        # Their starts and passages are about hidden states, which no simulated panel shows.
        return
    if name == "unit effect":
        # A unit keeps the term of its own first state, so to be placed in a state is not to have started there.
        drawn = fit.simulate(20_000, STEPS + 1, start=0, rng=0).sequences.codes.reshape(-1, STEPS + 1)
    if is_discrete and name not in LAWS:
        order = fit.model.order
        later = drawn[(drawn[:, :order] == 0).all(axis=1), order:]
        reached = fit.first_passage(1, horizon, start=0 if order == 1 else (0,) * order)
        assert_allclose(reached, np.maximum.accumulate(later == 1, axis=1).mean(axis=0), atol=2 / np.sqrt(len(later)))
    if fit.model.order > 1 or name in ("membership", *LATENT):
        return

    # Whoever is first seen in a state has the future of those who start there.
    from_zero = fit.occupancy(STEPS, start=0)
    placed = fit.forecast(baseline.assign(y=0), steps=STEPS)
    assert_allclose(placed.groupby("step").mean(), from_zero.loc[1:], atol=tolerance)
    mixed = fit.occupancy(STEPS, start=pd.Series([0.25, 0.75]))
    assert_allclose(mixed, 0.25 * from_zero + 0.75 * fit.occupancy(STEPS, start=1))
    if is_discrete and name not in LAWS:
        assert_allclose(fit.first_passage(1, 1, start=0), from_zero.loc[1, 1], atol=tolerance)
        once = fit.mean_time_to(1, 2, start={0: 0.25, 1: 0.75})
        assert once == pytest.approx(2 - mixed.loc[1, 1], abs=tolerance)
    if name in LAWS or (hasattr(fit, "class_shares") and name != "shared initial"):
        return
    assert_allclose(fit.transition_matrix(steps=STEPS).loc[0], from_zero.loc[STEPS])
    if not is_discrete:
        return
    drawn = fit.simulate(20_000, STEPS + 1, start=0, rng=0).sequences.codes.reshape(-1, STEPS + 1)
    has_left = np.maximum.accumulate(drawn[:, 1:] > 0, axis=1)
    others = list(range(1, n))
    assert_allclose(fit.first_passage(others, STEPS)[0], has_left.mean(axis=0), atol=0.014)
    time = np.where(has_left[:, -1], has_left.argmax(axis=1) + 1, STEPS)
    assert fit.mean_time_to(others, STEPS)[0] == pytest.approx(time.mean(), abs=0.04)
    mid = fit.mean_time_to(others, STEPS, timing="mid", if_reached=True)[0]
    assert mid == pytest.approx(time[has_left[:, -1]].mean() - 0.5, abs=0.05)


def test_passage_to_death_is_its_occupancy_and_the_living_start():
    frame = book_of(3)
    frame["y"] = frame["y"].where(frame["y"].eq(2).groupby(frame["id"]).cumsum() == 0, 2)
    fit = mm.RegressionTPM(long_panel(frame, weights=1 + frame["id"] % 3), "z + age + duration", absorbing=[2]).fit()
    at = {"age": 23, "z": 1}
    assert_allclose(fit.first_passage(2, 9, at=at)[1], fit.occupancy(9, start=1, at=at).loc[1:, 2])
    living = frame.query("age == 22 and y < 2")
    weights = 1 + living["id"] % 3
    table = fit.occupancy(3, at=at)
    shares = weights.groupby(living["y"]).sum() / weights.sum()
    assert_allclose(fit.occupancy(3, at=at | {"duration": 1}), fit.occupancy(3, at=at, start=shares))
    assert_allclose(fit.first_passage(2, 3, at=at, start=shares), fit.occupancy(3, at=at, start=shares).loc[1:, 2])
    assert_allclose(table, fit.occupancy(3, at={"age": [23, 24, 25], "z": 1}))
    own = fit.forecast_totals(living, steps=3, weights=weights.set_axis(living["id"]))
    assert_allclose(fit.occupancy(3, at={"age": 23}).loc[1:], own / weights.sum())
    for shown in (table, table.round(2), fit.expected_time(3, at=at), fit.derive(lambda r: r.occupancy(1, at=at))):
        assert f"all {len(living)} units" in repr(shown)
    for options in ({"n_units": 20_000, "length": 4}, {}):
        drawn = fit.simulate(at=at, rng=0, **options).to_long().groupby("id").head(4)
        assert drawn["age"].tolist()[:4] == [22, 23, 24, 25]
        assert_allclose(
            pd.crosstab(drawn["age"], drawn["y"], normalize="index"), table, atol=0.015 if options else 0.07
        )
    with pytest.warns(UserWarning, match="Nobody was observed at 39"):
        fit.occupancy(1, at={"age": 40})


def chance_of_one(fit, origin, **columns):
    eta = sum(fit.params[f"b[{origin},1,{name}]"] * value for name, value in ({"Intercept": 1} | columns).items())
    return special.expit(eta)


def by_hand(fit, state, steps):
    for columns in steps:
        state = state * chance_of_one(fit, 1, **columns) + (1 - state) * chance_of_one(fit, 0, **columns)
    return state


@pytest.mark.parametrize("dated", [False, True])
def test_a_book_of_last_rows_under_a_path_by_calendar_time(dated):
    frame = book_of(2)
    path = pd.Series([0.1, -0.2, 0.3], [5, 6, 7])
    if dated:
        frame["t"] = pd.date_range("2020-01-01", periods=5, freq="MS")[frame["t"]] + pd.offsets.MonthEnd(0)
        path.index = pd.period_range("2020-06", periods=3, freq="M")
    fit = mm.RegressionTPM(long_panel(frame), "age + u + elapsed", reference=0).fit()
    book = frame.iloc[[4, 7]]
    u = [np.cos(6), np.cos(8), 0.1, -0.2, 0.3]
    expected = []
    for (_, row), last in zip(book.iterrows(), (4, 2), strict=True):
        steps = [{"age": row["age"] + k, "u": u[last + k - 3], "elapsed": last + k} for k in (1, 2, 3)]
        expected.append(by_hand(fit, row["y"], steps))
    file = io.BytesIO()
    fit.save(file)
    for results, data in ((fit, book.drop(columns="u")), (mm.load(io.BytesIO(file.getvalue())), pl.from_pandas(book))):
        assert_allclose(results.predict(data, steps=3, at={"u": path})[1], expected)
    totals = fit.derive(lambda r: r.forecast_totals(book, steps=3, at={"u": path}, weights="balance").loc[3, 1])
    assert (
        totals.lower < totals.estimate == pytest.approx(book["balance"] @ expected) and totals.estimate < totals.upper
    )
    for at in (None, {"u": path[:2]}):
        with pytest.raises(ValueError, match="'u' varies in time"):
            fit.predict(book, steps=3, at=at)
    stranger = book.assign(id=[-1, -2])
    with pytest.raises(ValueError, match="what came before"):
        fit.predict(stranger, at={"u": 0})
    elapsed = pd.Series([5, 3], [-1, -2])
    assert_allclose(fit.predict(stranger, steps=3, at={"u": path, "elapsed": elapsed}).loc[[-1, -2], 1], expected)


def test_an_age_that_is_no_exact_clock_must_be_told_how_to_move():
    frame = book_of(2)
    frame["age"] += np.random.default_rng(0).random(len(frame)) < 0.1
    fit = mm.RegressionTPM(long_panel(frame), "age", reference=0).fit()
    file = io.BytesIO()
    mm.RegressionTPM(long_panel(dd.from_pandas(frame[["id", "t", "y", "age"]], npartitions=1)), "age").fit().save(file)
    for results in (fit, mm.load(io.BytesIO(file.getvalue()))):
        with pytest.raises(ValueError, match="advance="):
            results.occupancy(2, start=0, at={"age": 22})
    for rate in (0, 1):
        expected = by_hand(fit, 0, [{"age": 22 + rate * k} for k in range(3)])
        assert fit.occupancy(3, start=0, at={"age": 22}, advance={"age": rate}).loc[3, 1] == pytest.approx(expected)
        declared = mm.RegressionTPM(long_panel(frame), "age", reference=0, advance={"age": rate}).fit()
        assert declared.transition_matrix({"age": 22}, steps=3).loc[0, 1] == pytest.approx(expected)
        last = frame.groupby("id").last()
        own = by_hand(fit, last["y"], [{"age": last["age"] + rate * k} for k in (1, 2)])
        assert_allclose(fit.predict(steps=2, advance={"age": rate})[1], own)
        assert_allclose(declared.predict(steps=2)[1], own)
    squared = mm.RegressionTPM(long_panel(book_of(2, length=6).assign(t2=lambda f: f["t"] ** 2)), "t + t2").fit()
    with pytest.raises(ValueError, match="advance="):
        squared.occupancy(2, at={"t": 2, "t2": 4})
    assert_allclose(squared.occupancy(2, at={"t": 2}), squared.occupancy(2, at={"t": 2, "t2": [4, 9]}))


def test_a_path_leaves_the_baseline_alone(union_frame):
    fit = mm.RegressionTPM.from_formula(
        "union ~ married + lag(married)", union_frame, unit="nr", time="year", conditional=True
    )
    fit = fit.fit()
    at = {"married": [1, 0, 0]}
    forecast = fit.forecast(union_frame.query("year == 1980"), steps=3, at=at)
    assert_allclose(fit.occupancy(3, at=at).loc[1:], forecast.groupby("step").mean())
    drawn = fit.simulate(length=4, at=at, rng=0).to_long()
    assert drawn.groupby("year")["married"].sum().tolist() == [
        union_frame.query("year == 1980")["married"].sum(),
        545,
        0,
        0,
    ]


@pytest.mark.parametrize("gaps", ["exact", "pairs"])
def test_a_unit_that_lacks_a_covariate_or_a_history_is_left_out_and_counted(gaps):
    frame = book_of(2).query("id != 1 or t == 0").assign(z=lambda f: f["z"].where(f["id"] > 0))
    fit = mm.RegressionTPM(long_panel(frame), "z + x + lag(y, 2)", gaps=gaps).fit()
    predicted = fit.predict(at={"x": 0})
    assert predicted.index[predicted[0].isna()].tolist() == [0, 1]
    with pytest.warns(UserWarning, match=r"Left out: 2 unit\(s\)"):
        assert_allclose(fit.forecast_totals(steps=1, at={"x": 0}).loc[1], predicted.sum())
    rest = fit.model.clone(long_panel(frame.query("id > 1"))).fix(fit.params)
    with pytest.warns(UserWarning, match="Left out"):
        assert_allclose(fit.occupancy(3), rest.occupancy(3))
    with pytest.warns(UserWarning, match="Left out"):
        assert len(fit.simulate(length=4, rng=0).units) == 398
    assert len(fit.simulate(rng=0).units) == 400


def test_a_unit_without_its_membership_covariate_has_no_forecast():
    fit = fitted("membership")
    frame = book_of(2).assign(z=lambda f: f["z"].where(f["id"] > 0))
    predicted = fit.predict(frame)
    assert predicted.loc[0].isna().all()
    assert_allclose(predicted.loc[1:], fit.predict().loc[1:])


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("name", ["chain", "finite", "mover-stayer", "beta", "logit"])
def test_a_first_state_in_which_no_fitted_unit_started(name, conditional):
    n, build = MODELS[name]
    rows = mixed_rows(600, 6, n)
    fit = build(long_panel(long_frame(rows[rows[:, 0] == 0])), conditional=conditional).fit()
    late = as_long(np.array([[1]]), z=1, g="b")
    assert_allclose(
        fit.predict(late, steps=2).iloc[0],
        fit.transition_matrix(late[fit.model.covariate_names].iloc[0], steps=2).loc[1],
    )


def test_a_fixed_matrix_says_what_it_holds():
    fit = fitted("clocks")
    at = {"age": 22, "elapsed": 2, "u": 0}
    held = {"age": 0, "elapsed": 0}
    assert "holds age at 22 and elapsed at 2" in repr(fit.stationary_distribution(at))
    with pytest.raises(ValueError, match="Give steps="):
        fit.mean_first_passage(at)
    assert_allclose(fit.mean_first_passage(at, advance=held), fit.mean_first_passage(at, steps=300, advance=held))
    with pytest.warns(UserWarning, match="holds it at one value"):
        spells = fit.spell_lengths(at)
    assert spells[0] == pytest.approx(fit.mean_time_to([1, 2], 300, at=at, advance=held)[0])


@pytest.mark.filterwarnings("error")
def test_paths_and_splines_past_the_fitted_range():
    panel = long_panel(book_of(2))
    with pytest.raises(ValueError, match=r"Use cr\(age, df=4\)"):
        mm.RegressionTPM(panel, "bs(age, df=4)").fit().predict()
    fit = mm.RegressionTPM(panel, "z + cr(age, df=4)", reference=0).fit()
    whole = mm.RegressionTPM(panel, "0 + z + cr(age, df=4)", reference=0).fit()
    assert (fit.llf, fit.df_model) == pytest.approx((whole.llf, whole.df_model))
    assert_allclose(fit.marginal_effects().estimate, whole.marginal_effects().estimate, atol=1e-7)
    with pytest.warns(UserWarning, match="'age' reaches 31, outside the range 21 to 26"):
        fit.predict(steps=5)
    fit.occupancy(4)
    odds = special.logit([fit.transition_matrix({"age": age, "z": 0}).loc[0, 1] for age in (27, 28, 29)])
    assert odds[1] == pytest.approx((odds[0] + odds[2]) / 2)


def test_designs_are_those_of_patsy():
    frame = book_of(2).query("t > 0")
    formula = "C(g, Sum) * bs(x, df=3):C(z) + age:g"
    design = mm.RegressionTPM(long_panel(book_of(2)), formula).design
    columns = {variable: frame[variable.name] for variable in design.variables}
    assert_allclose(design.matrix(design.evaluate(columns), len(frame)).T, patsy.dmatrix(formula, frame), atol=1e-12)


def test_odds_ratios_in_derive():
    fit = fitted("logit")
    derived = fit.derive(lambda r: r.odds_ratios()["odds_ratio"]).summary_frame()
    assert_allclose(derived[["estimate", "lower", "upper"]], fit.odds_ratios(), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "call", "cause"),
    [
        ("chain", lambda r: r.occupancy(2, start={0: 0.5}), "sum to 0.5"),
        ("chain", lambda r: r.occupancy(2, start={0: 1.5, 1: -0.5}), "0 or more"),
        ("chain", lambda r: r.occupancy(2, advance={"age": 1}), "has none"),
        ("chain", lambda r: r.expected_time(2, timing="half"), "'end' or 'mid'"),
        ("chain", lambda r: r.first_passage([], 2), "empty"),
        ("chain", lambda r: r.forecast_totals(steps=2, weights="g"), "must hold numbers"),
        ("chain", lambda r: r.forecast_totals(steps=2, weights=pd.Series({0: 1.0})), "Unit 1 has no finite"),
        ("clocks", lambda r: r.occupancy(2, advance={"g": 1}), "advance= names 'g'"),
        ("clocks", lambda r: r.occupancy(2, at={"age": [21, 22]}, advance={"age": 1}), "whole path"),
        ("duration", lambda r: r.occupancy(2, advance={"duration": 2}), "only hold"),
    ],
)
def test_mistakes_are_named(name, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(fitted(name))
