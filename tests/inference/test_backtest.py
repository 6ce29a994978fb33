"""Backtests against ratios of likelihoods, sums by hand and simulation."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import memarkov as mm
from memarkov.inference.backtesting import scoring
from tests.support import MODELS, adjacent_pairs, long_frame, long_panel, mixed_rows, simulate_rows, with_gaps

ILLNESS = np.array([[0.85, 0.12, 0.03], [0.25, 0.65, 0.1], [0, 0, 1]])
KEYS = ["t", "origin", "destination"]


def chain_frame(size, length, seed, matrix=ILLNESS, initial=(0.7, 0.3, 0)):
    rng = np.random.default_rng(seed)
    return long_frame(simulate_rows(np.tile(matrix, (size, 1, 1)), length, rng, initial), seed)


def with_dated_deaths(frame, seed=0):
    """The living miss a third of their visits, and rows stop at death."""
    is_dead = frame["y"] == 2
    is_seen = (np.random.default_rng(seed).random(len(frame)) > 1 / 3) | (frame["t"] == 0) | is_dead
    return frame[is_seen & (is_dead.groupby(frame["id"]).cumsum() <= 1)]


def by_likelihoods(fit, frame, n):
    """Expected counts from the likelihood of each unit's past, followed by each state."""
    seen = frame.dropna(subset="y")
    moves = adjacent_pairs(seen)
    pasts = moves[["id", "t"]].reset_index(names="move").merge(frame, on="id", suffixes=("_end", ""))
    pasts = pasts[pasts["t"] <= pasts["t_end"]].assign(id=lambda own: own["move"])
    logs = [fit.logpmf(pasts.assign(y=pasts["y"].mask(pasts["t"] == pasts["t_end"], state))) for state in range(n)]
    chances = np.exp(pd.concat(logs, axis=1, keys=range(n)))
    chances = chances.div(chances.sum(axis=1), axis=0)
    return chances.groupby([moves["t"], moves["origin"]]).sum().stack()


def assert_expected(check, wanted):
    found = check.table.set_index(KEYS)["expected"]
    np.testing.assert_allclose(found, wanted.reindex(found.index), atol=1e-7)
    assert found.sum() == pytest.approx(wanted.sum())


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("saturated", "neglog", "shared initial")])
def test_expected_counts_are_ratios_of_likelihoods(name):
    n, build = MODELS[name]
    model = build(long_panel(long_frame(mixed_rows(150, 5, n))))
    fit = model.fit() if name == "nonparametric" else model.fix(model.start_params)
    frame = long_frame(with_gaps(mixed_rows(25, 5, n, seed=1)), seed=1)
    check = mm.backtest(fit, frame)
    assert_expected(check, by_likelihoods(fit, frame, n))
    actual = adjacent_pairs(frame.dropna(subset="y")).groupby(["t", "origin", "y"]).size()
    found = check.table.set_index(KEYS)["actual"]
    np.testing.assert_array_equal(found, actual.reindex(found.index, fill_value=0))
    assert not check.left_out
    if name == "nonparametric":
        assert "too narrow" in check.notes[0]


@pytest.mark.parametrize("formula", ["z + duration", "t + lag(y, 2)"])
def test_a_regression_that_remembers_is_followed_through_gaps(formula):
    rows = with_gaps(mixed_rows(150, 6, 3))
    fit = mm.RegressionTPM(long_panel(long_frame(rows)), formula).fit()
    frame = long_frame(with_gaps(mixed_rows(30, 6, 3, seed=1), 0.3), seed=1)
    assert_expected(mm.backtest(fit, frame), by_likelihoods(fit, frame, 3))


def test_forbidden_moves_inside_gaps_keep_their_origins_share():
    matrix = np.array([[0.7, 0.3, 0], [0.2, 0.6, 0.2], [0, 0, 1]])
    frame = chain_frame(150, 6, 0, matrix)
    frame = frame[np.random.default_rng(0).random(len(frame)) > 0.3]
    for model in (mm.MarkovChain, mm.RegressionTPM):
        fit = model(long_panel(frame), absorbing=[2], forbidden=[(0, 2)]).fit()
        assert_expected(mm.backtest(fit), by_likelihoods(fit, frame, 3).drop(2, level="origin"))


def test_the_fitted_chain_gets_the_test_of_stationarity():
    frame = long_frame(mixed_rows(600, 5))
    fit = mm.MarkovChain(long_panel(frame)).fit()
    check = mm.backtest(fit, frame.iloc[::-1])
    tables = [pd.crosstab(own["t"], own["y"]) for _, own in adjacent_pairs(frame).groupby("origin")]
    pearson = sum(stats.chi2_contingency(table, correction=False).statistic for table in tables)
    assert check.test.df == 6
    assert check.test.statistic == pytest.approx(pearson, rel=1e-4)
    np.testing.assert_allclose(check.totals["ratio"], 1)


def test_on_other_data_the_test_allows_for_both_samples():
    old, new = (long_frame(mixed_rows(size, 2, seed=size)) for size in (300, 900))
    check = mm.backtest(mm.MarkovChain(long_panel(old)).fit(cov_type="nonrobust"), new)
    both = pd.concat(
        [adjacent_pairs(old).assign(is_new=False), adjacent_pairs(new).assign(is_new=True)], ignore_index=True
    )
    tables = [pd.crosstab(own["is_new"], own["y"]) for _, own in both.groupby("origin")]
    pearson = sum(stats.chi2_contingency(table, correction=False).statistic for table in tables)
    assert check.test.statistic == pytest.approx(pearson, rel=1e-4)


def test_deaths_are_at_risk_at_every_step_and_the_living_at_visits():
    frame = with_dated_deaths(chain_frame(6000, 8, 0))
    model = mm.MarkovChain(long_panel(frame[frame["id"] < 300]), exact_entry=[2], followed_until=7, conditional=True)
    truth = model.fix({"p[0,1]": 0.12, "p[0,2]": 0.03, "p[1,0]": 0.25, "p[1,2]": 0.1})
    check = mm.backtest(truth, frame)
    deaths = check.totals[check.totals["destination"] == 2]
    assert deaths["at_risk"].sum() == frame[frame["y"] == 2]["t"].sum() + 7 * (6000 - (frame["y"] == 2).sum())
    living = check.totals[check.totals["destination"] == 0]
    assert living["at_risk"].sum() == ((frame["y"] < 2) & (frame["t"] > 0)).sum()
    np.testing.assert_allclose(check.totals["ratio"], 1, atol=0.06)
    assert check.test.pvalue > 0.01
    longer = with_dated_deaths(chain_frame(200, 12, 1))
    with pytest.raises(ValueError, match="followed_until"):
        mm.backtest(truth, longer)
    assert mm.backtest(truth, longer, followed_until=11).table["t"].max() == 11


def test_censored_labels_do_not_bias_the_comparison():
    frame = chain_frame(6000, 5, 0)
    is_hidden = (frame["y"] < 2) & (frame["t"] > 0) & (np.random.default_rng(1).random(len(frame)) < 0.4)
    frame["y"] = frame["y"].mask(is_hidden, 9)
    model = mm.MarkovChain(long_panel(frame[frame["id"] < 300], censored={9: [0, 1]}), absorbing=[2], conditional=True)
    check = mm.backtest(model.fix({"p[0,1]": 0.12, "p[0,2]": 0.03, "p[1,0]": 0.25, "p[1,2]": 0.1}), frame)
    np.testing.assert_allclose(check.totals["ratio"], 1, atol=0.07)
    assert check.test.pvalue > 0.01


def test_ranges_cover_rare_moves_when_the_fit_is_as_uncertain_as_the_data():
    rng = np.random.default_rng(0)
    inside = []
    for _ in range(60):
        old, new = (rng.multinomial(1000, [0.947, 0.001, 0.002, 0.05], 4) for _ in range(2))
        fit = mm.MarkovChain(mm.Panel.from_counts(old)).fit()
        table = mm.backtest(fit, mm.Panel.from_counts(new)).table
        inside.append(table["actual"].between(table["lower"], table["upper"]).to_numpy().reshape(4, 4))
        assert ((table["pvalue"] >= 0.05) == inside[-1].ravel()).all()
    coverage = np.mean(inside, axis=(0, 1))
    assert coverage.min() > 0.92
    assert coverage[[0, 3]].max() < 0.98


def test_weights():
    frame = chain_frame(120, 4, 0).assign(f=lambda own: own["z"], w=lambda own: 1 + own["id"] % 3)
    frame["balance"] = np.exp(frame["x"])
    later = frame[frame["t"] > 0]
    counted = mm.backtest(mm.MarkovChain(long_panel(frame, freq_weights="w"), absorbing=[2]).fit(), later)

    def spelt_out(table):
        return pd.concat([table[table["w"] > k].assign(id=lambda own, k=k: own["id"] + 1000 * k) for k in range(3)])

    copies = mm.backtest(mm.MarkovChain(long_panel(spelt_out(frame)), absorbing=[2]).fit(), spelt_out(later))
    pd.testing.assert_frame_equal(counted.table, copies.table, rtol=1e-3)

    fit = mm.MarkovChain(long_panel(frame, weights="w", move_weights="lag(balance)"), absorbing=[2]).fit()
    pairs = adjacent_pairs(later.assign(opening=later.groupby("id")["balance"].shift())).query("origin < 2")
    pairs["weight"] = pairs["opening"] * pairs["w"] / 2
    totals = mm.backtest(fit, later).totals.set_index(["origin", "destination"])
    np.testing.assert_allclose(totals["actual"], pairs.groupby(["origin", "y"])["weight"].sum())
    expected = fit.transition_matrix().iloc[:2].mul(pairs.groupby("origin")["weight"].sum().to_numpy(), axis=0)
    np.testing.assert_allclose(totals["expected"], expected.to_numpy().ravel())
    with pytest.raises(ValueError, match="sampling weights"):
        mm.backtest(fit, later.drop(columns="w"))


def test_a_table_of_counts_keeps_its_counts():
    table = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [80, 20, 30, 70]})
    fit = mm.MarkovChain(mm.Panel.from_counts(table, origin="a", destination="b", count="n")).fit()
    check = mm.backtest(fit, table.assign(n=[40, 10, 5, 5]))
    np.testing.assert_allclose(check.table["expected"], [40, 10, 3, 7])


def test_groups_that_vary_within_units():
    frame = long_frame(mixed_rows(80, 4)).assign(band=lambda own: np.where(own["x"] > 0, "high", "low"))
    fit = mm.MarkovChain(long_panel(frame)).fit()
    pairs = adjacent_pairs(frame.assign(before=frame.groupby("id")["band"].shift()))
    for by, columns in (("band", ["band"]), ("lag(band)", ["before"]), (["g", "t"], ["g", "t"])):
        np.testing.assert_array_equal(
            mm.backtest(fit, by=by).table["actual"], pairs.groupby([*columns, "origin", "y"]).size()
        )
    # A value that is blank wherever a move ends in 1 would put all those moves in one group.
    check = mm.backtest(fit, frame.assign(band=frame["band"].mask((frame["y"] == 1) & (frame["t"] == 3))), by="band")
    np.testing.assert_array_equal(check.table["actual"], pairs.groupby(["before", "origin", "y"]).size())
    assert "last value before" in str(check)
    assert mm.backtest(fit, by="duration").table["duration"].max() == 3


def test_moves_without_a_prediction_are_counted():
    frame = long_frame(mixed_rows(100, 4))
    longer = long_frame(mixed_rows(20, 6, seed=1))
    check = mm.backtest(mm.SaturatedME(long_panel(frame)).fit(), longer)
    assert check.left_out["moves beyond the length that the model describes"] == 40
    assert check.n_moves + sum(check.left_out.values()) == 100
    check = mm.backtest(
        mm.RegressionTPM(long_panel(frame), "x").fit(), longer.assign(x=longer["x"].mask(longer["t"] == 2))
    )
    assert check.left_out == {"moves with an unknown covariate": 20}

    unseen = mm.MarkovChain(long_panel(frame, states=[0, 1, 2])).fit()
    check = mm.backtest(unseen, longer.assign(y=longer["y"].mask(longer["t"] == 2, 2)))
    assert check.left_out == {"moves whose probability the fit does not determine": 20}
    assert "no chance: 0 -> 2, 1 -> 2" in " ".join(check.notes)


def test_a_covariate_that_is_blank_at_deaths_gets_a_warning():
    frame = chain_frame(200, 5, 0)
    fit = mm.RegressionTPM(long_panel(frame), "x", absorbing=[2]).fit()
    with pytest.warns(UserWarning, match="may bias"):
        mm.backtest(fit, frame.assign(x=frame["x"].mask(frame["y"] == 2)))


def test_a_posterior_gives_mean_probabilities():
    frame = long_frame(mixed_rows(40, 4))
    fit = mm.RegressionTPM(long_panel(frame), "1").fit_bayes()
    totals = mm.backtest(fit, long_frame(mixed_rows(400, 4, seed=1))).totals
    np.testing.assert_allclose(totals["expected"] / totals["at_risk"], fit.transition_matrix().stack(), atol=0.006)
    plug_in = mm.backtest(fit.plug_in(), long_frame(mixed_rows(400, 4, seed=1))).totals
    assert (totals["upper"] - totals["lower"] > 2 * (plug_in["upper"] - plug_in["lower"])).all()


def test_a_sample_of_units_gives_nearly_the_same_ranges(monkeypatch):
    fit = mm.RegressionTPM(long_panel(chain_frame(300, 5, 0)), "x", absorbing=[2]).fit()
    frame = chain_frame(3000, 5, 1)
    whole = mm.backtest(fit, frame).table
    monkeypatch.setattr(scoring, "_PREDICTIONS", 0)
    monkeypatch.setattr(scoring, "_LEAST_SAMPLE", 3000)
    sampled = mm.backtest(fit, frame).table
    pd.testing.assert_series_equal(whole["expected"], sampled["expected"])
    np.testing.assert_allclose(sampled["upper"] - sampled["lower"], whole["upper"] - whole["lower"], rtol=0.08)
    assert not sampled["upper"].equals(whole["upper"])


def test_saved_fits_and_other_frames():
    polars = pytest.importorskip("polars")
    fit = mm.RegressionTPM(long_panel(long_frame(mixed_rows(100, 4))), "x").fit()
    frame = long_frame(mixed_rows(50, 4, seed=1)).drop(columns="g")
    file = io.BytesIO()
    fit.save(file)
    file.seek(0)
    check = pickle.loads(pickle.dumps(mm.backtest(mm.load(file), polars.DataFrame(frame.to_dict("list")))))
    pd.testing.assert_frame_equal(check.table, mm.backtest(fit, frame).table)


def test_bad_input():
    frame = long_frame(mixed_rows(300, 4))
    fit = mm.MarkovChain(long_panel(frame)).fit()
    for options, message in (
        ({"by": "nothing"}, "no column 'nothing'"),
        ({"by": "y"}, "cannot be the state"),
        ({"by": "x"}, "bands"),
        ({"by": frame["g"]}, "name of a column"),
        ({"data": frame[frame["t"] == 0]}, "no move"),
        ({"data": frame.assign(actual=1), "by": "actual"}, "Rename"),
        ({"followed_until": 3}, "exact_entry"),
    ):
        with pytest.raises(ValueError, match=message):
            mm.backtest(fit, **options)
    with pytest.raises(TypeError, match="results of a fit"):
        mm.backtest(frame, fit)


def test_the_plot_shows_the_rates():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    frame = chain_frame(100, 5, 0)
    check = mm.backtest(mm.MarkovChain(long_panel(frame), absorbing=[2]).fit())
    figure = mm.graphics.plot_backtest(check)
    assert len(figure.axes) == 4
    rows = check.table.query("origin == 0 and destination == 1")
    line, inside, outside = figure.axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), rows["expected"] / rows["at_risk"])
    assert sorted([*inside.get_ydata(), *outside.get_ydata()]) == sorted(rows["actual"] / rows["at_risk"])
    with pytest.raises(ValueError, match="name one"):
        mm.graphics.plot_backtest(check, ax=figure.axes[0])
    with pytest.raises(ValueError, match="pairs"):
        mm.graphics.plot_backtest(check, moves=[(2, 0)])
    pyplot.close(figure)
