"""Chains in continuous time, against sums over paths with scipy's exponential and against simulation."""

import io
from functools import cache
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, linalg
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm
from memarkov.models.continuous import search
from tests.support import long_panel, numeric_gradient

RATES = np.array([[0, 0.4, 0.15], [0.3, 0, 0.25], [0, 0, 0]])
MOVES = [(0, 1), (0, 2), (1, 0), (1, 2)]
ERRORS = [(0, 1), (1, 0)]
LAST = {"exact_entry": [2], "followed_until": "last_visit"}
UNTIL = {"exact_entry": [2], "followed_until": "end"}


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


@cache
def histories(size, seed=0):
    """Every change of state up to time 6. A unit's `g` multiplies its rates by 1.5."""
    rng = np.random.default_rng(seed)
    rows = []
    for unit in range(size):
        time, state, g = 0.0, rng.integers(2), unit % 2
        while time < 6:
            rows.append((unit, time, state, g))
            if state == 2:
                break
            time += rng.exponential(1 / (RATES[state].sum() * 1.5**g))
            state = rng.choice(3, p=RATES[state] / RATES[state].sum())
    return pd.DataFrame(rows, columns=["id", "t", "y", "g"])


@cache
def visits(size=300, dated=False, seed=0):
    """Five visits each, which stop at death. If `dated`, a death up to `end` has a row at its very time."""
    rng = np.random.default_rng(seed)
    changes = histories(size, seed)
    times = np.column_stack([np.zeros(size), rng.uniform(0.3, 1.4, (size, 4)).cumsum(axis=1)])
    frame = pd.DataFrame({"id": np.repeat(np.arange(size), 5), "t": times.ravel()}).sort_values("t")
    frame = pd.merge_asof(frame, changes.sort_values("t"), on="t", by="id")
    if dated:
        frame = pd.concat([frame[frame["y"] < 2], changes[changes["y"] == 2]])
    frame = frame.sort_values(["id", "t"], ignore_index=True)
    frame = frame[(frame["y"] == 2).groupby(frame["id"]).cumsum() <= 1]
    return frame.assign(x=rng.normal(size=len(frame)), age=50 + frame["id"] % 20 + frame["t"], end=6.0)


def model_of(frame, formula="1", allowed=MOVES, **options):
    return mm.ContinuousTimeChain.from_formula(f"y ~ {formula}", frame, unit="id", time="t", allowed=allowed, **options)


@cache
def fitted(formula="1", dated=False):
    return model_of(visits(dated=dated), formula, **(UNTIL if dated else {})).fit()


def rates_at(params, **covariates):
    rates = np.zeros((3, 3))
    for a, b in MOVES:
        slopes = sum(params.get(f"b[{a},{b},{name}]", 0) * value for name, value in covariates.items())
        rates[a, b] = np.exp(params[f"b[{a},{b},Intercept]"] + slopes)
    return generator(rates)


def by_paths(rows, params, options):
    """One unit's likelihood, as a sum over the true states at its rows."""
    wrong = [params.get("e[0,1]", 0), params.get("e[1,0]", 0)]
    emissions = np.array([[1 - wrong[0], wrong[0], 0], [wrong[1], 1 - wrong[1], 0], [0, 0, 1]])
    rows = rows.to_dict("records")
    is_exact = "exact_entry" in options
    if options.get("followed_until") == "end" and rows[-1]["y"] != 2:
        rows.append({"t": 6.0, "y": 9})
    while np.isnan(rows[-1]["y"]):
        rows.pop()
    shown = [{9: [0, 1]}.get(row["y"], [row["y"]]) for row in rows]
    shown = [([0, 1] if is_exact else [0, 1, 2]) if np.isnan(own[0]) else own for own in shown]
    evidence = [emissions[:, np.array(own, dtype=int)].sum(axis=1) for own in shown]
    if options.get("conditional"):
        evidence[0] = np.eye(3)[int(rows[0]["y"])]
    else:
        evidence[0] = evidence[0] * [1 - params["initial[1]"] - params["initial[2]"], *params.iloc[:2]]
    matrices = []
    for before, after in pairwise(rows):
        rates = rates_at(params, x=before["x"])
        matrix = linalg.expm((after["t"] - before["t"]) * rates)
        matrices.append(matrix[:, :2] @ rates[:2] if is_exact and after["y"] == 2 else matrix)
    total = 0
    for path in product(*map(np.flatnonzero, evidence)):
        moves = [matrix[a, b] for matrix, (a, b) in zip(matrices, pairwise(path), strict=True)]
        total += np.prod(moves) * np.prod([own[state] for own, state in zip(evidence, path, strict=True)])
    return np.log(total)


@pytest.mark.parametrize("entry", [{}, LAST, UNTIL])
@pytest.mark.parametrize("errors", [{}, {"misclassified": ERRORS}, {"misclassified": ERRORS, "conditional": True}])
def test_the_likelihood_is_the_sum_over_paths_and_has_exact_derivatives(entry, errors):
    frame = visits(20, dated=bool(entry))
    chance = np.random.default_rng(1).random(len(frame)) + (frame["t"] == 0) + (frame["y"] == 2)
    frame = frame.assign(y=frame["y"].mask(chance < 0.4, 9).mask(chance < 0.15), x=frame["x"].where(frame["y"] < 2))
    model = model_of(frame, "x", censored={9: [0, 1]}, **entry, **errors)
    point = model.start_params + np.random.default_rng(2).uniform(0, 0.03, len(model.start_params))
    fit = model.fix(point)
    wanted = [by_paths(rows, fit.params, entry | errors) for _, rows in frame.groupby("id")]
    assert_allclose(fit.logpmf(), wanted, atol=1e-10)
    assert_allclose(model.score_obs(point), numeric_gradient(model.loglikeobs, point).T, atol=1e-6)
    x = model.layout.expand(point)
    assert_allclose(model.objective.gradient(x), model.objective.derivatives(x)[1], atol=1e-9)
    assert_allclose(model.hessian(point), numeric_gradient(model.score, point), rtol=1e-6, atol=1e-6)


def spells_of(size):
    return mm.Panel.from_spells(histories(size), "y", unit="id", start="t", until=6.0)


def test_exact_times_give_a_poisson_regression():
    changes = histories(300)
    by_unit = changes.groupby("id")
    spells = changes.assign(time=by_unit["t"].shift(-1).fillna(6) - changes["t"], to=by_unit["y"].shift(-1))
    fit = mm.ContinuousTimeChain(spells_of(300), "g", allowed=MOVES, conditional=True).fit(cov_type="nonrobust")
    llf = 0
    for a, b in MOVES:
        own = spells[spells["y"] == a]
        wanted = sm.Poisson(own["to"] == b, sm.add_constant(own["g"]), exposure=own["time"]).fit(disp=False)
        names = [f"b[{a},{b},Intercept]", f"b[{a},{b},g]"]
        assert_allclose([fit.params[names], fit.bse[names]], [wanted.params, wanted.bse], rtol=1e-6)
        llf += wanted.llf - np.log(own["time"][own["to"] == b]).sum()
    assert fit.llf == pytest.approx(llf)


def test_a_hole_between_spells_is_summed_over():
    spells = pd.DataFrame({"id": 0, "y": [0, 1, 0], "start": [0, 0.5, 2.5], "end": [0.5, 1.5, 3.25]})
    panel = mm.Panel.from_spells(spells, "y", unit="id", start="start", end="end")
    model = mm.ContinuousTimeChain(panel, conditional=True)
    across = linalg.expm(generator(np.array([[0, 2.0], [3, 0]])))[1, 0]
    assert model.loglike(np.log([2, 3])) == pytest.approx(-2 * 1.25 - 3 + np.log(2 * across))


def test_discrete_chains_on_finer_grids_approach_it():
    frame = visits(100).assign(t=lambda own: (own["t"] * 4).round() / 4)
    fit = model_of(frame).fit()
    misses = []
    for step in (1 / 4, 1 / 16, 1 / 64):
        chain = mm.MarkovChain(long_panel(frame, step=step), absorbing=[2]).fit()
        misses.append(np.abs((chain.transition_matrix() - np.eye(3)) / step - fit.intensity_matrix()).max(axis=None))
        assert chain.llf == pytest.approx(fit.llf, abs=1e-5)
    assert misses[2] < misses[1] / 3 < misses[0] / 9 and misses[2] < 0.01
    on_grid = mm.ContinuousTimeChain(chain.model.panel, allowed=MOVES).fit()
    assert_allclose(mm.compare([chain, on_grid])["llf"], fit.llf)


def test_visits_at_whole_times_are_compared_with_a_discrete_chain_and_not_with_other_times():
    frame = visits(100).assign(t=lambda own: (own["t"] * 4).round() * 3)
    chain = mm.MarkovChain(long_panel(frame), absorbing=[2]).fit()
    assert np.ptp(mm.compare([chain, model_of(frame).fit()])["llf"]) < 1e-5
    with pytest.raises(ValueError, match="The times count too"):
        mm.compare([chain, model_of(visits(100)).fit()])


def test_units_of_time_and_of_covariates_change_nothing():
    frame = visits(dated=True)
    fit = model_of(frame, "x + I(x ** 2)", **LAST).fit()
    dates = pd.Timestamp("2001-01-01") + pd.to_timedelta(frame["t"] * 365.25, unit="D")
    raw = model_of(frame.assign(t=dates, x=2000 + 5 * frame["x"]), "x + I(x ** 2)", **LAST).fit()
    seconds = model_of(frame.assign(t=frame["t"] * 3e7, x=frame["x"] * 1e6), "x + I(x ** 2)", **LAST).fit()
    assert raw.llf == pytest.approx(fit.llf) and raw.bse.notna().sum() == fit.bse.notna().sum() == 13
    assert_allclose(raw.intensity_matrix({"x": 2005}), fit.intensity_matrix({"x": 1}), rtol=1e-6)
    assert_allclose(seconds.intensity_matrix({"x": 1e6}) * 3e7, fit.intensity_matrix({"x": 1}), rtol=1e-6)
    assert_allclose(seconds.tvalues.filter(like="x"), fit.tvalues.filter(like="x"), rtol=1e-5)


def test_a_large_panel_gets_the_same_fit_by_way_of_samples(monkeypatch):
    wanted = fitted("x")
    monkeypatch.setattr(search, "_MANY_PASSAGES", 10)
    fit = wanted.model.clone(wanted.model.panel).fit()
    assert fit.converged
    assert_allclose(fit.summary_frame(), wanted.summary_frame(), rtol=1e-4)


def test_one_very_long_stay_keeps_its_tiny_probability():
    frame = pd.DataFrame({"id": np.arange(4000) // 2, "t": np.tile([0, 1], 2000), "y": np.tile([0, 1], 2000)})
    frame.loc[1, ["t", "y"]] = [3000, 0]
    fit = model_of(frame, allowed=[(0, 1)], conditional=True).fit()
    rate = np.log1p(1999 / 3000)
    assert fit.converged and fit.intensity_matrix().loc[0, 1] == pytest.approx(rate)
    assert fit.logpmf().iloc[0] == pytest.approx(-3000 * rate)


def test_stiff_rates_are_found_from_intervals_of_very_different_lengths():
    times = (10 ** np.random.default_rng(0).uniform(-4, 2, (200, 5))).cumsum(axis=1)
    frame = pd.DataFrame({"id": np.arange(1000) // 5, "t": times.ravel(), "y": 0})
    model = model_of(frame, allowed=[(0, 1), (1, 0), (1, 2)], states=[0, 1, 2], conditional=True)
    truth = model.fix(np.log([500, 1000, 0.02]))
    fit = model.clone(truth.simulate(rng=0)).fit()
    assert fit.converged and (np.abs(fit.params - truth.params) < 3 * fit.bse).all()


def test_pooled_terms_are_tied_and_nested():
    frame = visits()
    by_destination = model_of(frame, pooled="g").fit()
    for_all = model_of(frame, pooled="g", pooled_over="moves").fit()
    assert by_destination.hazard_ratios().index.tolist() == ["pooled[0,g]", "pooled[1,g]", "pooled[2,g]"]
    ratio, lower, upper = for_all.hazard_ratios().loc["pooled[g]"]
    assert lower < 1.5 < upper
    assert_allclose(for_all.intensity_matrix({"g": 1}), ratio * for_all.intensity_matrix({"g": 0}))
    fits = [fitted(), for_all, by_destination, fitted("g")]
    assert [mm.lr_test(small, large).df for small, large in pairwise(fits)] == [1, 2, 1]
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(for_all, fitted("x"))


def test_a_rate_of_zero_is_reached_and_has_an_upper_limit():
    changes = histories(100)
    changes = changes[~changes["id"].isin(changes["id"][(changes["y"] == 2) & (changes["y"].shift() == 0)])]
    panel = mm.Panel.from_spells(changes, "y", unit="id", start="t", until=6.0)
    fit = mm.ContinuousTimeChain(panel, allowed=MOVES).fit()
    assert fit.converged and fit.intensity_matrix().loc[0, 2] == 0
    assert "a rate of zero for 0 -> 2" in str(fit.summary())
    time = (changes.groupby("id")["t"].shift(-1).fillna(6) - changes["t"])[changes["y"] == 0].sum()
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    for results in (fit, mm.load(io.BytesIO(file.getvalue()))):
        rate = results.derive(lambda r: r.intensity_matrix().loc[0, 2])
        assert (rate.lower, rate.upper) == pytest.approx((0, -np.log(0.025) / time), rel=1e-4)
    without = mm.ContinuousTimeChain(panel, allowed=[(0, 1), (1, 0), (1, 2)]).fit(cov_type="nonrobust")
    assert_allclose(fit.model.fit(cov_type="nonrobust").bse.dropna(), without.bse.dropna(), rtol=1e-6)


def test_an_infinite_effect_is_named_and_the_rest_keep_their_errors():
    frame = visits()
    frame = frame.assign(y=frame["y"].mask(frame["g"] == 1, frame.groupby("id")["y"].cummax()))
    with pytest.warns(PerfectSeparationWarning, match=r"1 -> 0.*b\[1,0,g\]"):
        fit = model_of(frame, "g", allowed=[(0, 1), (1, 0), (1, 2)], conditional=True).fit(cov_type="nonrobust")
    alone = model_of(frame[frame["g"] == 0], allowed=[(0, 1), (1, 0), (1, 2)], conditional=True)
    assert_allclose(fit.bse.filter(like="Intercept"), alone.fit(cov_type="nonrobust").bse, rtol=1e-5)
    assert fit.hazard_ratios().isna().all(axis=1).tolist() == [False, True, False]
    rate = fit.derive(lambda r: r.intensity_matrix({"g": 1}).loc[1, 0])
    assert rate.estimate < 1e-8 and 0.005 < rate.upper < 0.1


def test_visits_too_far_apart_leave_the_rates_open_but_not_their_ratio():
    panel = mm.Panel.from_sequences([[0, 1, 0, 1, 1, 0, 1]] * 20 + [[1, 0, 0, 1, 0, 1, 1]] * 20)
    with pytest.warns(PerfectSeparationWarning, match="Infinite rate"):
        fit = mm.ContinuousTimeChain(panel).fit()
    assert fit.converged and fit.intensity_matrix().isna().all(axis=None)
    assert fit.stationary_distribution()[1] == pytest.approx(7 / 12)


def test_quantities_at_real_times_follow_from_the_rates():
    fit = fitted("g")
    at = {"g": 1}
    rates = rates_at(fit.params, g=1)
    alive = rates[:2, :2]
    assert_allclose(fit.intensity_matrix(at), rates)
    assert_allclose(fit.intensity_matrix(), (rates + rates_at(fit.params, g=0)) / 2)
    assert_allclose(fit.sojourn_times(at), [*(-1 / alive.diagonal()), np.inf])
    assert_allclose(fit.transition_matrix(at, steps=0.37), linalg.expm(0.37 * rates))
    assert_allclose(fit.transition_matrix(at, steps=1e9), [[0, 0, 1]] * 3)
    shares = fit.occupancy(2.5, start=0, at=at)
    assert_allclose(shares, [linalg.expm(time * rates)[0] for time in (0, 1, 2, 2.5)])
    assert shares.equals(fit.occupancy([0, 1, 2, 2.5], start=0, at=at))
    spent, _ = integrate.quad_vec(lambda time: linalg.expm(time * rates)[0], 0, 2.5)
    assert_allclose(fit.expected_time(2.5, start=0, at=at), spent)
    assert fit.mean_time_to(2, 2.5, start=0, at=at) == pytest.approx(spent[:2].sum())
    exit_rate = -rates[0, 0]
    reached = rates[0, 1] / exit_rate * -np.expm1(-exit_rate * 0.5)
    assert_allclose(fit.first_passage(1, 0.5, at=at), [[reached, 1, 0]])
    assert fit.mean_time_to(1, 1e3, start=0, at=at, if_reached=True) == pytest.approx(1 / exit_rate)
    assert_allclose(fit.mean_first_passage(at)[2], [*np.linalg.solve(-alive, np.ones(2)), 0])
    assert_allclose(fit.mean_first_passage(at, steps=1e4)[2], fit.mean_first_passage(at)[2])
    last = visits().groupby("id").last()
    wanted = [linalg.expm(1.7 * rates_at(fit.params, g=g))[y] for y, g in zip(last["y"], last["g"], strict=True)]
    assert_allclose(fit.predict(steps=1.7), wanted)
    assert_allclose(fit.forecast_totals(steps=1.7).loc[1.7], np.sum(wanted, axis=0))


def test_a_forecast_weighs_the_true_states_by_the_whole_history():
    model = model_of(visits(20), misclassified=ERRORS)
    fit = model.fix(model.start_params)
    past = pd.DataFrame({"id": 0, "t": [0, 0.4, 1.5], "y": [0, 0, 1]})
    onward = [pd.concat([past, pd.DataFrame({"id": [0], "t": 2.3, "y": y})]) for y in range(3)]
    seen = np.exp([fit.logpmf(rows).iloc[0] - fit.logpmf(past).iloc[0] for rows in onward])
    assert_allclose(fit.predict(past, steps=0.8).to_numpy() @ fit.emission_matrix().to_numpy(), [seen])
    totals = mm.backtest(fit, onward[0]).table.query("t == 2.3")
    assert_allclose(totals["expected"], seen)


def test_age_moves_on_as_it_does_between_visits():
    fit = fitted("age")
    interval = fit.model.typical_interval
    pieces = [linalg.expm(interval * rates_at(fit.params, age=55 + k * interval)) for k in range(5)]
    found = fit.transition_matrix({"age": 55}, steps=5 * interval)
    assert_allclose(found, np.linalg.multi_dot(pieces))
    assert "Moving on" in str(found)
    held = fit.transition_matrix({"age": 55}, steps=5, advance={"age": 0})
    assert_allclose(held, linalg.expm(5 * rates_at(fit.params, age=55)))
    listed = linalg.expm(rates_at(fit.params, age=55)) @ linalg.expm(0.5 * rates_at(fit.params, age=60))
    assert_allclose(fit.transition_matrix({"age": [55, 60]}, steps=1.5), listed)
    with pytest.raises(ValueError, match="needs a horizon"):
        fit.mean_first_passage({"age": 55})
    with pytest.warns(UserWarning, match="extrapolates"):
        fit.occupancy(40, at={"age": 55})


def test_no_covariate_that_varies_is_held_in_silence():
    whole_years = model_of(visits().assign(age=lambda own: own["age"].astype(int)), "age").fit()
    with pytest.raises(ValueError, match=r"advance=\{'age'"):
        whole_years.predict(steps=3)
    assert whole_years.predict(steps=1.8, advance={"age": 1}).notna().all(axis=None)
    fit = fitted("x")
    for call in (fit.predict, fit.transition_matrix, fit.expected_time):
        with pytest.raises(ValueError, match="never carried forward unasked"):
            call(steps=3)
    last = visits().query("id == 1").iloc[-1]
    for steps, advance in [(3, {"x": 0}), (0.5, None)]:
        expected = linalg.expm(steps * rates_at(fit.params, x=last["x"]))[int(last["y"])]
        assert_allclose(fit.predict(steps=steps, advance=advance).loc[1], expected)
    # One unit of time is no short horizon if it holds many visits.
    weekly = model_of(visits().assign(t=lambda own: own["t"] / 52), "x").fit()
    with pytest.raises(ValueError, match="never carried forward unasked"):
        weekly.predict()
    assert_allclose(weekly.predict(steps=0.5 / 52), fit.predict(steps=0.5), atol=1e-6)


def test_blank_covariates_are_filled_or_counted():
    frame = visits()
    is_blank = (np.arange(len(frame)) % 9 == 4) & (frame["t"] > 0)
    blanked = frame.assign(**{name: frame[name].mask(is_blank) for name in ("g", "age", "x")})
    assert model_of(blanked, "age").fit().llf == pytest.approx(fitted("age").llf)
    assert model_of(blanked, "g").fit().llf == pytest.approx(fitted("g").llf)
    carried = model_of(blanked.assign(x=blanked["x"].ffill()), "x").fit()
    assert model_of(blanked, "x", missing="previous").fit().llf == pytest.approx(carried.llf)
    n_lost = (is_blank & (frame["id"].diff(-1) == 0)).sum()
    fewer = model_of(blanked, "x").fit()
    assert f"Left out: {n_lost} " in " ".join(str(fewer.summary()).split())
    with pytest.raises(ValueError, match=f"leaves out {n_lost}"):
        mm.compare([fewer, carried])


@pytest.mark.parametrize("options", [{}, {"pooled": "x", "pooled_over": "moves"}])
def test_blanks_that_foretell_a_death_are_refused(options):
    frame = visits(dated=True)
    dies_next = (frame["y"].shift(-1) == 2) & (frame["id"].diff(-1) == 0)
    is_blank = np.random.default_rng(0).random(len(frame)) < np.where(dies_next, 0.6, 0.1)
    blanked = frame.assign(x=frame["x"].mask(is_blank))
    with pytest.raises(ValueError, match=r"blank in 'x', and they are not like the rest.* -> 2 "):
        model_of(blanked, "g + x", **UNTIL, **options).fit()
    dropped = model_of(blanked, "g + x", missing="drop", **UNTIL, **options).fit()
    assert dropped.transition_matrix({"g": 0, "x": 0}).loc[0, 2] < 0.7 * linalg.expm(generator(RATES))[0, 2]


def test_a_loss_in_one_arm_is_refused():
    frame = visits(1000)
    moves_next = (frame["y"].diff(-1) != 0) & (frame["id"].diff(-1) == 0)
    # One arm loses moves and the other stays, so that the overall rates hardly change.
    is_blank = (moves_next == (frame["g"] == 1)) & (np.random.default_rng(0).random(len(frame)) < 0.4)
    with pytest.raises(ValueError, match="where g == "):
        model_of(frame.assign(x=frame["x"].mask(is_blank)), "g + x").fit()


def test_spells_that_lack_a_covariate_until_they_end_are_refused():
    changes = histories(600)
    rng = np.random.default_rng(0)
    is_blank = (changes["id"].diff(-1) != 0) & (rng.random(len(changes)) < 0.5)
    changes = changes.assign(x=np.where(is_blank, np.nan, rng.normal(size=len(changes))))
    panel = mm.Panel.from_spells(changes, "y", unit="id", start="t", until=6)
    dropped = mm.ContinuousTimeChain(panel, "x", allowed=MOVES, missing="drop").fit()
    whole = mm.ContinuousTimeChain(panel, allowed=MOVES).fit()
    assert dropped.intensity_matrix({"x": 0}).loc[1, 2] > 1.1 * whole.intensity_matrix().loc[1, 2]
    with pytest.raises(ValueError, match="not like the rest"):
        mm.ContinuousTimeChain(panel, "x", allowed=MOVES).fit()


def test_blanks_that_depend_only_on_the_past_are_left_out():
    frame = visits(dated=True)
    is_blank = np.random.default_rng(0).random(len(frame)) < np.where(frame["y"] == 1, 0.5, 0.1)
    fit = model_of(frame.assign(x=frame["x"].mask(is_blank)), "g + x", **UNTIL).fit()
    for a, b in MOVES:
        name = f"b[{a},{b},Intercept]"
        assert abs(fit.params[name] - np.log(RATES[a, b])) < 3 * fit.bse[name]


def test_a_simulation_has_the_real_visits_and_goes_on_after_real_deaths():
    frame = visits(dated=True)
    drawn = fitted("age", dated=True).simulate(rng=0).to_long()
    assert (drawn["y"] == 2).groupby(drawn["id"]).sum().max() == 1
    assert drawn.groupby("id")["y"].last().eq(2).sum() == drawn["y"].eq(2).sum()
    living = drawn[drawn["y"] < 2]
    died_at = living["id"].map(frame[frame["y"] == 2].set_index("id")["t"])
    is_borrowed = living["t"] >= died_at
    assert is_borrowed.any() and len(living[~is_borrowed].merge(frame, on=["id", "t"])) == (~is_borrowed).sum()
    assert_allclose(living["age"] - living["t"], 50 + living["id"] % 20)
    assert (drawn["g"] == drawn["id"] % 2).all() and drawn["t"].max() <= 6


@pytest.mark.parametrize("kind", ["visits", "last visit", "until", "misclassified", "spells"])
def test_a_large_simulation_gives_the_parameters_back(kind):
    options = {"last visit": LAST, "until": UNTIL, "misclassified": {"misclassified": ERRORS}}.get(kind, {})
    model = model_of(visits(dated="exact_entry" in options), conditional=True, **options)
    if kind == "spells":
        model = model.clone(spells_of(100))
    truth = model.fix([*np.log(RATES[RATES > 0]), 0.1, 0.05][: len(model.start_params)])
    drawn = truth.simulate(3000, rng=1)
    refit = model.clone(drawn).fit(truth.params, cov_type="nonrobust")
    assert drawn.has_exact_times == (kind == "spells")
    assert (np.abs(refit.params - truth.params) < 3.5 * refit.bse).all()


def test_a_fit_in_continuous_time_is_saved_with_its_data_and_without():
    fit = fitted("age", dated=True)
    for remove_data in (False, True):
        file = io.BytesIO()
        fit.save(file, remove_data=remove_data)
        loaded = mm.load(io.BytesIO(file.getvalue()))
        assert str(loaded.summary()) == str(fit.summary())
        assert_allclose(
            loaded.predict(visits(20, dated=True), steps=1.5), fit.predict(visits(20, dated=True), steps=1.5)
        )
        assert_allclose(loaded.logpmf(visits(dated=True)), fit.logpmf())
        assert_allclose(loaded.occupancy(2, at={"age": 55}), fit.occupancy(2, at={"age": 55}))
        assert loaded.simulate(5, 3, at={"age": 55}, rng=0).is_continuous


@pytest.mark.parametrize("test", [mm.lr_test, lambda *fits: mm.compare(fits)])
def test_densities_are_not_compared_with_probabilities(test):
    frame = visits(dated=True)
    with pytest.raises(ValueError, match="densities"):
        test(model_of(frame).fit(), model_of(frame, "g", **LAST).fit())


@pytest.mark.parametrize(
    "call", [mm.MarkovChain, mm.RegressionTPM, mm.MoverStayer, mm.order_test, mm.exchangeability_test]
)
def test_whatever_needs_steps_points_here(call):
    with pytest.raises(ValueError, match="ContinuousTimeChain"):
        call(long_panel(visits(20), continuous=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowed": [(0, 1), (1, 2)]}, r"Unit \d+ is in 1 at .* and in 0 at .* rules out"),
        ({"allowed": [(0, 0)]}, "no move"),
        ({"allowed": (0, 1)}, "pairs"),
        ({"allowed": [(0, 5)]}, "not among the states"),
        ({"allowed": []}, "No move is possible"),
        ({"absorbing": [1]}, "Drop one of the two"),
        ({"formula": "lag(x)"}, "only on the present state"),
        ({"formula": "x + I(2 * x)"}, "collinear"),
        ({"formula": "g", "advance": {"g": 1}}, "never changes"),
        ({"pooled_over": "moves"}, "there are none"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        model_of(visits(20), **options)
