"""Who starts a regression's forecast, with what past, and which scenarios would mislead."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from memarkov.models.regression import counts
from tests.support import long_frame, long_panel, mixed_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the range")

FRAME = long_frame(mixed_rows(400, 6, 3)).assign(u=lambda frame: np.cos(2 * frame["t"]))
UNION = mm.datasets.load_union()


def union_fit(formula, frame=UNION, **options):
    return mm.RegressionTPM.from_formula(f"union ~ {formula}", frame, unit="nr", time="year", **options).fit()


def test_to_advance_a_shared_covariate_chooses_no_start():
    fit = mm.RegressionTPM(long_panel(FRAME), "u + z").fit()
    advanced = fit.occupancy(3, at={"u": 0.2}, advance={"u": 0.1})
    assert_allclose(advanced, fit.occupancy(3, at={"u": [0.2, 0.3, 0.4]}))
    assert "Standardised" not in repr(advanced)


@pytest.mark.parametrize("formula", ["t", "t + lag(y, 2)"])
def test_the_censored_start_too(formula):
    is_hidden = (FRAME["y"] > 0) & (FRAME["t"] > 0) & (FRAME["id"] % 5 < 3)
    frame = FRAME.assign(y=FRAME["y"].mask(is_hidden, 9))
    fit = mm.RegressionTPM(long_panel(frame, censored={9: [1, 2]}), formula).fit()
    table = fit.occupancy(1, at={"t": 3})
    seen = frame.query("t == 2")["y"].value_counts(normalize=True)
    ill = (1 - seen[0]) * seen[[1, 2]] / seen[[1, 2]].sum()
    assert table.loc[0, 0] == pytest.approx(seen[0])
    if formula == "t":
        assert_allclose(table.loc[0, [1, 2]], ill)
    assert "all 400 units" in repr(table)
    drawn = fit.simulate(20_000, 2, at={"t": 3}, rng=0).sequences.codes.reshape(-1, 2)
    assert_allclose((drawn[..., None] == np.arange(3)).mean(axis=0), table, atol=0.014)


def test_a_path_by_time_must_be_reached():
    fit = mm.RegressionTPM(long_panel(FRAME), "u").fit()
    later = pd.Series(1.0, pd.RangeIndex(6, 9, name="t"))
    with pytest.raises(ValueError, match="none of its times is among the 3 step"):
        fit.first_passage(1, 3, at={"u": later})
    with pytest.raises(ValueError, match="by step or by time"):
        fit.predict(steps=3, at={"u": pd.Series([1.0] * 3)})
    assert "fitted data's values" in repr(fit.occupancy(7, at={"u": later}))
    assert_allclose(fit.predict(steps=3, at={"u": later}), fit.predict(steps=3, at={"u": 1}))
    assert_allclose(fit.transition_matrix({"u": [0.5]}), fit.transition_matrix({"u": 0.5}))


def test_a_lasting_risk_in_a_free_covariate_does_not_die_with_its_units():
    rng = np.random.default_rng(0)
    x = 3.0 * (rng.random((6_000, 1)) < 0.08) + rng.normal(0, 0.3, (6_000, 9))
    dies = rng.random(x.shape) < special.expit(1.5 * x - 6)
    dies[:, 0] = False
    n_deaths = dies.cumsum(axis=1)
    frame = long_frame(1 * (n_deaths > 0)).assign(x=x.ravel())[(n_deaths - dies == 0).ravel()]
    fit = mm.RegressionTPM(long_panel(frame), "x", absorbing=[1]).fit()
    with pytest.raises(ValueError, match="'x' varies in time"):
        fit.occupancy(8)
    dead = np.mean([(fit.simulate(rng=seed).sequences.last == 1).mean() for seed in range(4)])
    assert dead == pytest.approx(dies.any(axis=1).mean(), abs=0.006)


@pytest.mark.parametrize("formula", ["elapsed", "np.log(duration) + exper", "duration + lag(union, 2)"])
def test_the_last_rows_of_fitted_units_have_their_past(formula):
    fit = union_fit(formula, UNION.query("year <= 1984"))
    for year in (1983, 1984):
        whole = fit.predict(UNION.query(f"year <= {year}"), steps=2)
        assert_allclose(fit.predict(UNION.query(f"year == {year}"), steps=2), whole)
    after_a_gap = UNION.query("year <= 1984 or year == 1987")
    assert_allclose(fit.predict(UNION.query("year == 1987")), fit.predict(after_a_gap))

    later = mm.backtest(fit, UNION.query("year >= 1984")).table
    whole = mm.backtest(fit, UNION).table.query("year > 1984")
    assert_allclose(later[["actual", "expected"]], whole[["actual", "expected"]])


@pytest.mark.filterwarnings("ignore:.*units begin together")
def test_a_revised_record_leaves_the_other_units_their_past():
    fit = union_fit("elapsed")
    tape = UNION.query("year >= 1986")
    revised = tape.assign(union=tape["union"].mask((tape["nr"] == 13) & (tape["year"] == 1986), 1))
    assert_allclose(fit.predict(revised), fit.predict())
    # These ids are used again by units whose states have nothing to do with the fitted ones.
    unrelated = tape.assign(union=np.random.default_rng(0).permutation(tape["union"]))
    assert_allclose(fit.predict(unrelated), fit.predict(unrelated.assign(nr=tape["nr"] + 100_000)))


def test_one_row_is_a_newcomer_only_beside_longer_histories():
    fit = union_fit("duration")
    newcomer = UNION.query("nr == 13 and year == 1987").assign(nr=-1)
    with pytest.raises(ValueError, match="uses duration"):
        fit.predict(newcomer)
    expected = fit.predict(newcomer, at={"duration": 1}).loc[-1]
    assert_allclose(fit.predict(pd.concat([UNION, newcomer])).loc[-1], expected)


@pytest.mark.parametrize("option", ["weights", "freq_weights"])
def test_a_table_gets_the_fits_weights_after_loading_too(option):
    frame = UNION.assign(w=1 + UNION["nr"] % 3)
    fit = union_fit("educ", frame, **{option: "w"})
    file = io.BytesIO()
    fit.save(file)
    loaded = mm.load(io.BytesIO(file.getvalue()))
    assert_allclose(mm.backtest(loaded, frame).totals["actual"], mm.backtest(fit).totals["actual"])
    assert_allclose(loaded.forecast_totals(frame, steps=2), fit.forecast_totals(steps=2))
    assert fit.forecast_totals(UNION, steps=1).sum(axis=1).item() == pytest.approx(545)


@pytest.mark.parametrize("weights", [{}, {"weights": "w"}, {"freq_weights": "w"}])
@pytest.mark.parametrize("is_clustered", [False, True])
def test_the_error_of_a_start_is_the_jackknifes(weights, is_clustered):
    frame = long_frame(mixed_rows(60, 4)).assign(w=lambda f: 1 + f["id"] % 3, site=lambda f: f["id"] // 3)
    groups = frame["site" if is_clustered else "id"]
    options = {"cov_type": "cluster" if is_clustered else "robust", "cov_kwds": {"use_correction": False}}
    if is_clustered:
        options["cov_kwds"]["groups"] = "site"

    def shares(results):
        return pd.concat([results.occupancy(1, at={"t": t})[1] for t in (2, 3)]).to_numpy()

    def fit(table, **options):
        return mm.RegressionTPM(long_panel(table, **options), "t")

    derived = fit(frame, **weights).fit(**options).derive(shares)
    # The infinitesimal jackknife: how the answers move with the weight of each draw.
    base = frame["w"] * 1.0 if weights else 1.0 + 0 * frame["w"]
    influence = []
    for group in groups.unique():
        nudged = frame.assign(w=base * (1 + 1e-4 * (groups == group)))
        copies = frame["w"][groups == group].iloc[0] if "freq_weights" in weights and not is_clustered else 1
        influence.append((shares(fit(nudged, weights="w").fit()) - derived.estimate) / 1e-4 / np.sqrt(copies))
    assert_allclose(derived.std_error, np.linalg.norm(influence, axis=0), rtol=2e-3)


def test_the_bootstrap_and_the_posterior_have_the_error_of_a_start():
    model = mm.RegressionTPM(long_panel(long_frame(mixed_rows(200, 4))), "t")

    def share(results):
        return results.occupancy(0, at={"t": 3}).loc[0, 1]

    delta = model.fit().derive(share)
    assert delta.std_error == pytest.approx(np.sqrt(delta.estimate * (1 - delta.estimate) / 200))
    for drawn in (
        model.fit().derive(share, method="bootstrap", nrep=100, rng=0),
        model.fit_bayes().derive(share, nrep=200),
    ):
        assert drawn.std_error == pytest.approx(delta.std_error, rel=0.2)


def test_a_standardised_start_when_survivors_miss_the_last_visit():
    is_last = UNION["year"] == 1987
    frame = UNION.assign(union=UNION["union"].mask(is_last & (UNION["nr"] % 20 == 0), 2))
    frame = frame[~(is_last & (UNION["nr"] % 20 == 8))]
    fit = union_fit("exper + married", frame, exact_entry=[2], followed_until=1987)
    seen = frame.query("exper == 3")["union"].mean()
    assert fit.occupancy(2, at={"exper": 4, "married": 0}).loc[0, 1] == pytest.approx(seen)
    with pytest.raises(ValueError, match="'married' varies in time"):
        fit.occupancy(9)


@pytest.mark.parametrize("word", ["duration", "elapsed"])
def test_the_fit_decides_whether_a_word_is_a_column(word):
    fit = union_fit(word)
    other = UNION.assign(**{word: 360})
    assert_allclose(fit.logpmf(other), fit.logpmf())
    assert_allclose(fit.predict(other), fit.predict())
    assert_allclose(mm.backtest(fit, other).totals["expected"], mm.backtest(fit).totals["expected"])
    with pytest.raises(ValueError, match="from a column"):
        union_fit(word, UNION.assign(**{word: UNION["educ"]})).predict(UNION)


def test_a_window_of_unknown_units_warns():
    fit = union_fit("duration")
    window = UNION.query("year >= 1985").assign(nr=lambda frame: -frame["nr"])
    for call in (fit.predict, fit.logpmf, lambda data: mm.backtest(fit, data)):
        with pytest.warns(UserWarning, match="545 units begin together"):
            call(window)


@pytest.mark.parametrize("remove_data", [False, True])
def test_the_time_in_at_dates_a_staggered_population(remove_data):
    frame = FRAME.assign(t=FRAME["t"] + 3 * (FRAME["id"] % 2)).assign(u=lambda frame: np.cos(2 * frame["t"]))
    fit = mm.RegressionTPM(long_panel(frame), "u").fit()
    path = pd.Series([0.3, 0.1, -0.5], pd.RangeIndex(5, 8, name="t"))
    expected = fit.first_passage(1, 3, at={"u": list(path)})
    with pytest.warns(UserWarning, match="Some units never reach it"):
        fit.first_passage(1, 3, at={"u": path})
    if remove_data:
        fit.remove_data()
    assert_allclose(fit.first_passage(1, 3, at={"u": path, "t": 5}), expected)
    lagged = mm.RegressionTPM(long_panel(frame), "lag(u)").fit()
    if remove_data:
        lagged.remove_data()
    first_step = lagged.first_passage(1, 3, at={"u": path, "t": 5}).loc[1]
    assert_allclose(first_step, lagged.transition_matrix({"u": np.cos(8)})[1])
    assert_allclose(fit.first_passage(1, 2, at={"t": 2}), fit.first_passage(1, 2, at={"u": np.cos([4, 6])}))


def test_a_function_in_at_leaves_a_units_past_alone():
    fit = mm.RegressionTPM(long_panel(FRAME), "lag(u)").fit()
    early = FRAME.query("t <= 2")
    assert_allclose(fit.predict(early, at={"u": lambda u: u + 1}), fit.predict(early))


def test_units_that_new_data_cannot_place_are_counted():
    frame = FRAME.assign(y=FRAME["y"].mask((FRAME["y"] > 0) & (FRAME["t"] == 5), 9))
    fit = mm.MarkovChain(long_panel(frame, censored={9: [1, 2]})).fit()
    with pytest.warns(UserWarning, match=f"Left out: {(frame['y'] == 9).sum()} units with only censored"):
        fit.predict(frame.query("t == 5"))
    wide = UNION.pivot(index="nr", columns="year", values="union")
    fit = mm.MarkovChain(mm.Panel.from_wide(wide, [1980, 1981, 1982, 1983, 1984, 1985])).fit()
    with pytest.warns(UserWarning, match="1986, 1987 are not"):
        fit.predict(wide)


@pytest.mark.filterwarnings("ignore:Separation")
def test_a_few_rows_bound_a_move_that_was_never_seen(monkeypatch):
    rows = mixed_rows(3_000, 6, 3)
    for step in range(1, 6):
        rows[:, step] = np.where((rows[:, step - 1] == 0) & (rows[:, step] == 2), 0, rows[:, step])
    panel = long_panel(long_frame(rows))

    def upper():
        fit = mm.RegressionTPM(panel, "x + z").fit()
        return fit.derive(lambda r: r.transition_matrix().loc[0, 2]).upper

    monkeypatch.setattr(counts, "_FEW_ROWS", 10**6)
    exact = upper()
    monkeypatch.setattr(counts, "_FEW_ROWS", 500)
    assert upper() == pytest.approx(exact, rel=0.2)
    assert exact == pytest.approx(-np.log(0.025) / (rows[:, :-1] == 0).sum(), rel=0.05)
