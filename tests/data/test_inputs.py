"""Small inputs of the kinds that break other packages."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, simulate_rows

NAN = np.nan


def chain(*words, **options):
    sequences = [[None if letter == "." else letter for letter in word] for word in words]
    return mm.MarkovChain(mm.Panel.from_sequences(sequences, states=options.pop("states", None)), **options).fit()


def timed(times, states="ABAB", **options):
    return mm.Panel.from_long(
        pd.DataFrame({"id": 1, "t": times, "y": list(states)}), "y", unit="id", time="t", **options
    )


def test_moves_never_cross_units():
    assert chain("AA", "BB", "AB").transition_matrix().to_numpy().tolist() == [[0.5, 0.5], [0, 1]]


def test_a_unit_seen_once_informs_the_first_state():
    fit = chain("A", "AA", "BB")
    assert fit.transition_matrix().loc["A"].tolist() == [1, 0]
    assert (fit.nobs, fit.params["initial[B]"]) == (3, pytest.approx(1 / 3))


def test_a_gap_is_one_move_of_two_steps():
    fit = chain("A.B", "AAB", "BBA", "BA")
    matrix = fit.transition_matrix().to_numpy()
    assert fit.model.panel.states == ["A", "B"] and fit.model.panel.transition_counts().loc["A", "B"] == 1
    assert fit.logpmf()[0] == pytest.approx(np.log(0.5 * (matrix @ matrix)[0, 1]))


def test_padding_means_nothing():
    assert chain("AB..", ".BA.", "AAB").llf == chain("AB", "BA", "AAB").llf


@pytest.mark.parametrize("times", [[1, 2, 4, 5], pd.Categorical([1, 2, 4, 5], ordered=True)])
def test_a_wave_that_nobody_has_is_a_gap(times):
    assert timed(times).transition_counts().to_numpy().tolist() == [[0, 2], [0, 0]]


@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([1990, 1992, 1994, 1996], "2"),
        ([0.5, 0.6, 0.7, 0.8], "0.1"),
        (pd.to_datetime(["2020-01-31", "2020-02-29", "2020-03-31", "2020-04-30"]), "1 month"),
        (pd.to_datetime(["2019-12-15", "2020-03-15", "2020-06-15", "2020-09-15"]), "3 months"),
        (pd.to_datetime(["2019-01-01", "2020-01-01", "2021-01-01", "2022-01-01"]).date, "1 year"),
        (pd.date_range("2020-03-27", periods=4, freq="D", tz="Europe/Berlin"), "1 day"),
        (pd.date_range("2020-10-25", periods=4, freq="h", tz="Europe/Berlin"), "01:00:00"),
        (pd.period_range("2020Q3", periods=4, freq="Q"), "1 x Q-DEC"),
        (pd.to_timedelta([0, 7, 14, 21], unit="D"), "7 days"),
        (pd.Categorical(["pre", "mid", "post", "late"], ["pre", "mid", "post", "late"], ordered=True), "1 category"),
        (["wave8", "wave9", "wave10", "wave11"], "1"),
        (["2020-11-01", "2020-12-01", "2021-01-01", "2021-02-01"], "1 month"),
        (["30 Jan 2020", "31 Jan 2020", "1 Feb 2020", "2 Feb 2020"], "1 day"),
        (["-2", "-1", "0", "1"], "1"),
        (["2020Q3", "2020Q4", "2021Q1", "2021Q2"], "1 x Q-DEC"),
        (pd.array([1, 2, 3, 4], dtype="Int64"), "1"),
    ],
)
def test_even_times_have_no_gaps(times, step):
    panel = timed(times)
    assert panel.clock.describe() == step
    assert panel.transition_counts().to_numpy().tolist() == [[0, 2], [1, 0]]
    again = mm.Panel.from_long(panel.to_long()[::-1], "y", unit="id", time="t")
    assert again.transition_counts().equals(panel.transition_counts())


def test_a_step_can_be_given():
    assert timed([1990, 1992, 1994, 1996], step=1).transition_counts().to_numpy().sum() == 0
    assert timed(pd.to_datetime(["2020-01-03", "2020-02-11", "2020-03-02", "2020-05-30"]), step="M").max_length == 5
    weekdays = pd.bdate_range("2020-01-02", periods=4)
    assert (
        timed(weekdays, step="B").to_long()["t"].tolist() == weekdays.tolist()
        and timed(weekdays, step="B").max_length == 4
    )
    with pytest.raises(ValueError, match="whole multiples"):
        timed([1, 2, 3, 4], step=2)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2, 3], "unit 1 at 2"),
        (["03/04/2020", "04/04/2020", "05/04/2020", "06/04/2020"], "to_datetime"),
        (["spring", "summer", "autumn", "winter"], "ordered=True"),
        ([0, 1.0027, 2.0027, 3.0931], "time=None"),
        ([0, 29, 57, 91], "irregular"),
        ([202011, 202012, 202101, 202102], "dates written as numbers"),
        ([20200130, 20200131, 20200201, 20200202], "dates written as numbers"),
        (["day -4", "day -3", "day -2", "day -1"], "cannot be known"),
        ([f"{i} months before" for i in (4, 3, 2, 1)], "cannot be known"),
        (["FY98", "FY99", "FY00", "FY01"], "cannot be known"),
        (pd.Categorical(["wave8", "wave9", "wave10", "wave11"], ordered=True), "out of order"),
        ([1, 2, NAN, 4], "missing in 1 row"),
    ],
)
def test_times_that_cannot_be_trusted(times, message):
    with pytest.raises(ValueError, match=message):
        timed(times)


@pytest.mark.parametrize(
    "labels",
    [
        ["y1994", "y1996", "y2006"],
        [1, 2, 4],
        ["t1", "t10", "t2"],
        ["Jan.94", "Feb.94", "Jun.94"],
        ["w1_1994", "w2_1996", "w3_2006"],
        ["y1994", "y1996", "yr2006"],
        ["2019m11", "2019m12", "2020m6"],
        ["Q3 2019", "Q4 2019", "Q3 2020"],
        ["t0.5", "t1.0", "t4.0"],
        ["Apr", "Feb", "Jan"],
        ["01/02/2020", "01/03/2020", "15/01/2021"],
    ],
)
def test_uneven_waves_ask_for_times(labels):
    frame = pd.DataFrame([["A", "B", "A"]], columns=labels)
    with pytest.raises(ValueError, match="times="):
        mm.Panel.from_wide(frame, labels)
    assert mm.Panel.from_wide(frame, labels, times=[1994, 1996, 2006]).max_length == 7


@pytest.mark.parametrize(
    "labels",
    [
        ["Nov", "Dec", "Jan"],
        ["11/2019", "12/2019", "01/2020"],
        ["base", "m3", "m6"],
        ["first", "second", "last"],
        ["Dec.99", "Jan.00", "Feb.00"],
    ],
)
def test_even_waves_are_single_steps(labels):
    assert mm.Panel.from_wide(pd.DataFrame([["A", "B", "A"]], columns=labels), labels).max_length == 3


def test_times_may_be_keyed_by_column():
    panel = mm.Panel.from_wide(pd.DataFrame({"a": [0], "b": [1], "c": [2]}), times={"c": 4, "a": 1, "b": 2})
    assert panel.to_long()[["time", "state"]].to_numpy().tolist() == [[1, 0], [2, 1], [4, 2]]


def test_wide_tables_with_strays():
    waves = pd.DataFrame(mixed_rows(40, 3), columns=list("abc"))
    strays = {
        "totals": pd.concat([waves, waves.sum().to_frame().T]),
        "far more values": waves.assign(person=np.arange(40) % 20),
        "holds text": waves.assign(c=np.where(waves["c"], "yes", "no")),
    }
    for cause, frame in strays.items():
        with pytest.raises(ValueError, match=cause):
            mm.Panel.from_wide(frame)


def test_a_column_called_state_stays_a_covariate():
    frame = pd.DataFrame(mixed_rows(60, 3)).assign(state=["Ohio", "Utah"] * 30)
    assert "b[0,1,state[T.Utah]]" in mm.RegressionTPM(mm.Panel.from_wide(frame, [0, 1, 2]), "state").fit().params


def test_an_id_column_is_not_taken_as_a_wave():
    with pytest.raises(ValueError, match=r"'person'.*columns="):
        mm.Panel.from_wide(pd.DataFrame({"person": [1, 2], "t1": [1, 2], "t2": [2, 2]}))


def test_look_alike_states():
    sequences = [["Employed", "employed", "employed "]]
    with pytest.raises(ValueError, match="'Employed' / 'employed' / 'employed '"):
        mm.Panel.from_sequences(sequences)
    assert mm.Panel.from_sequences(sequences, states=sequences[0]).states == sequences[0]
    for odd in ([1, "1"], ["a", "nan"], ["a", "."]):
        with pytest.raises(ValueError, match="look"):
            mm.Panel.from_sequences([odd])


@pytest.mark.parametrize("dtype", ["float", "Int64", "int64[pyarrow]", "category", "object", "boolean"])
def test_one_state_whatever_the_dtype(dtype):
    frame = pd.DataFrame(
        {"a": [1, 0, 0], "b": [1.0, 0.0, 1.0], "c": [True, False, False], "d": pd.Series([1, None, 0]).astype(dtype)}
    )
    panel = mm.Panel.from_wide(frame)
    assert [repr(state) for state in panel.states] == ["0", "1"]
    assert panel.transition_counts().to_numpy().tolist() == [[3, 1], [1, 3]]


def test_a_categorical_keeps_its_order():
    states = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"])
    assert mm.Panel.from_long(pd.DataFrame({"y": states, "id": 1}), "y", unit="id").states == ["low", "mid", "high"]


def test_blank_text_is_missing_and_empty_rows_are_ignored():
    frame = pd.DataFrame({"id": ["u", "u", None, "u", ""], "t": [1, 2, NAN, 3, NAN], "y": ["A", " ", None, "B", ""]})
    panel = long_panel(frame)
    assert panel.to_long().to_numpy().tolist() == [["u", 1, "A"], ["u", 3, "B"]]
    assert "2 empty rows" in str(panel.summary())
    assert mm.Panel.from_wide(pd.DataFrame([["A", "B"], ["", None], ["B", "B"]])).nobs == 2


def test_strings_are_not_split():
    with pytest.raises(ValueError, match="list of labels"):
        mm.Panel.from_sequences(["walk", "rest"])


@pytest.mark.parametrize("column", ["lwage", "hours", "nr"])
def test_too_many_states(column, union_frame):
    with pytest.raises(ValueError, match=f"'{column}'.*state"):
        mm.Panel.from_long(union_frame.assign(person=union_frame["nr"]), column, unit="person", time="year")


@pytest.mark.parametrize(
    "build",
    [
        mm.MarkovChain,
        mm.MatrixBetaMixture,
        mm.MoverStayer,
        lambda panel: mm.FiniteMarkovMixture(panel, 2),
        mm.SaturatedME,
    ],
)
def test_a_declared_state_that_never_occurs(build):
    rows = mixed_rows(200, 4)
    fit, plain = (build(mm.Panel.from_wide(rows, states=states)).fit() for states in ([0, 1, 2], None))
    assert fit.llf == pytest.approx(plain.llf, abs=1e-6)
    matrix = fit.transition_matrix()
    assert matrix.shape == (3, 3) and matrix.loc[2].isna().all() and (matrix.loc[:1, 2] == 0).all()
    assert fit.simulate(rng=0).states == fit.predict(mm.Panel.from_wide(rows[:, :2])).columns.tolist() == [0, 1, 2]
    if build is not mm.SaturatedME:
        assert_allclose(fit.stationary_distribution(), [*plain.stationary_distribution(), 0], atol=2e-3)


def test_a_state_seen_only_in_the_last_wave():
    fit = chain("AAB", "ABA", "BAZ", "BBA")
    assert fit.transition_matrix().loc["Z"].isna().all() and fit.df_model == 2 + 4
    assert "Nobody was at risk of leaving Z" in str(fit.summary())
    assert fit.predict().isna().any(axis=1).tolist() == [False, False, True, False]
    with pytest.raises(ValueError, match="absorbing="):
        fit.stationary_distribution()


@pytest.mark.parametrize("word", ["ABA", "AB.A"])
def test_leaving_an_absorbing_state(word):
    with pytest.raises(ValueError, match="Unit 1 goes from 'B' to 'A'"):
        chain("AAB", word, absorbing=["B"])


def test_two_closed_classes():
    fit = chain("AAA", "BCB", "CCB")
    with pytest.raises(ValueError, match="2 closed classes"):
        fit.stationary_distribution()
    assert_allclose(fit.stationary_distribution(by_class=True), [[1, 0, 0], [0, 0.4, 0.6]])


@pytest.mark.parametrize("role", ["weights", "freq_weights"])
@pytest.mark.parametrize("values", [[1, 1, -1, -1], [1, 1, NAN, NAN], [1, 1, 2, 3], [1, 1, 2, NAN], [1, 1, "x", "x"]])
def test_bad_weights_name_the_unit(role, values):
    frame = pd.DataFrame({"id": ["p", "p", "q", "q"], "t": [1, 2, 1, 2], "y": list("ABAA"), "w": values})
    with pytest.raises(ValueError, match="unit 'q'"):
        long_panel(frame, **{role: "w"})


@pytest.mark.parametrize("seed", range(5))
def test_a_beta_mixture_on_one_plain_chain(seed):
    panel = mm.Panel.from_wide(
        simulate_rows(np.tile([[0.7, 0.3], [0.4, 0.6]], (500, 1, 1)), 8, np.random.default_rng(seed))
    )
    fit = mm.MatrixBetaMixture(panel).fit()
    assert fit.converged and fit.dispersion.max() < 0.06 and fit.llf >= mm.MarkovChain(panel).fit().llf - 1e-9


def test_starts_that_empty_a_class():
    panel = mm.Panel.from_sequences([[0] * 60] * 30 + [[0, 1] * 30] * 30 + [[0] * 59 + [1], [1] * 60])
    fit = mm.FiniteMarkovMixture(panel, 4).fit()
    assert fit.converged and np.isfinite(fit.params).all()


def test_a_level_that_never_shows_one_move():
    frame = long_frame(mixed_rows(300))
    frame.loc[frame["z"] == 2, "y"] = frame.groupby("id")["y"].cummin()
    with pytest.warns(Warning, match=r"0 -> 1 where z = 2.*fit_bayes"):
        fit = mm.RegressionTPM(long_panel(frame), "C(z)").fit()
    assert fit.converged and fit.bse.index[fit.bse.isna()].tolist() == ["b[0,1,C(z)[T.2]]"]
    rest = mm.RegressionTPM(long_panel(frame[frame["z"] < 2]), "C(z)").fit()
    assert_allclose(fit.bsejhj.filter(like="b[0").dropna(), rest.bsejhj.filter(like="b[0"), rtol=1e-6)


def test_a_log_link_prediction_outside_the_valid_region():
    fit = mm.RegressionTPM(long_panel(long_frame(mixed_rows())), "z", link="log").fit()
    far = 1e3 * np.sign(fit.params["b[0,1,z]"])
    for call in (
        fit.transition_matrix,
        fit.stationary_distribution,
        lambda at: fit.predict(at=at),
        lambda at: fit.simulate(at=at),
    ):
        with pytest.raises(ValueError, match="outside the valid region"):
            call({"z": far})


def test_awkward_labels_stay_text():
    labels = np.array(["<b>", "a_b", "50%", "x]", "a,b", "a", "b,a", "$1$"])
    fit = mm.MarkovChain(mm.Panel.from_wide(labels[np.random.default_rng(0).integers(8, size=(400, 5))])).fit()
    assert fit.params.index.is_unique and len(fit.params) == 63
    for name in fit.params.index[::5]:
        assert fit.t_test(name).effect[0] == fit.params[name]
    for summary in (fit.summary(), fit.model.panel.summary()):
        assert (
            "<b>" not in summary.as_html() and "&lt;b&gt;" in summary._repr_html_() and "$1$" not in summary.as_html()
        )
        assert all(text in summary.as_latex() for text in (r"a\_b", r"50\%", r"\textless{}b\textgreater{}", r"\$1\$"))


@pytest.mark.parametrize("late", [None, 65_536, 65_537, 149_999])
def test_a_table_longer_than_a_block_keeps_its_units_and_times(late):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.sort(rng.integers(40_000, size=150_000)), "y": rng.integers(3, size=150_000)})
    frame["t"] = frame.groupby("id").cumcount() + frame["id"] % 7
    if late:
        frame.loc[late:, "t"] += 1
    back = mm.Panel.from_long(frame, "y", unit="id", time="t").to_long().dropna()
    assert (back[["id", "t", "y"]].to_numpy(float) == frame[["id", "t", "y"]].to_numpy()).all()
