"""Visits at irregular times."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import memarkov as mm
from memarkov.data.follow_up import ExactEntry
from memarkov.data.new_data import aligned_with, read_alike
from memarkov.data.timeline import build_timeline

VISITS = pd.DataFrame(
    {
        "id": [7, 7, 7, 7, 7, 3, 3],
        "t": [-1.0, 0.25, 1.0, 1.1, 4.0, 2.0, 2.5],
        "y": [None, "a", None, "b", "a", "b", "dead"],
        "x": np.arange(7.0),
        "w": [2, 2, 2, 2, 2, 3, 3],
    }
)
TIMES = [0.25, 1.0, 1.1, 4.0, 2.0, 2.5]
DEATH = np.array([False, False, True])


def read(frame=VISITS, **options):
    return mm.Panel.from_long(frame, "y", unit="id", time="t", continuous=True, **options)


def one_unit(times):
    return read(pd.DataFrame({"id": 1, "t": times, "y": (["a", "b"] * len(times))[: len(times)]}))


def test_each_row_from_the_first_state_on_is_a_position():
    panel = read()
    assert panel.is_continuous and not panel.has_exact_times
    assert_array_equal(panel.sequences.codes, [0, -1, 1, 0, 1, 2])
    assert_array_equal(panel.visit_times, TIMES)
    assert_array_equal(panel.covariates.lookup(panel.covariates.frame["x"], np.arange(6)), [1, 2, 3, 4, 5, 6])
    pd.testing.assert_frame_equal(panel.to_long(), VISITS.dropna().reset_index(drop=True), check_dtype=False)


def test_the_order_of_the_rows_and_the_library_do_not_matter():
    panel = read()
    assert read(VISITS.iloc[[3, 6, 0, 2, 5, 4, 1]]).checksum == panel.checksum
    assert (
        read(pl.DataFrame(VISITS.astype(object).where(VISITS.notna(), None).to_dict("list"))).checksum == panel.checksum
    )
    assert read(VISITS.assign(t=VISITS["t"] * 2)).checksum != panel.checksum


@pytest.mark.parametrize("dtype", [float, int])
def test_later_edits_to_the_table_do_not_reach_the_times(dtype):
    frame = pd.DataFrame({"id": 1, "t": np.array([0, 3, 4], dtype=dtype), "y": list("aba")})
    panel = read(frame)
    frame.loc[1, "t"] = 2
    assert_array_equal(panel.visit_times, [0, 3, 4])


DAYS = pd.to_datetime(["2020-01-01", "2020-02-01", "2020-04-01"])


@pytest.mark.parametrize(
    ("times", "intervals"),
    [
        ([0, 2, 4], [2, 2]),
        (DAYS, np.array([31, 60]) / 365.25),
        (DAYS.strftime("%Y-%m-%d"), np.array([31, 60]) / 365.25),
        (DAYS.date, np.array([31, 60]) / 365.25),
        # The clocks went forward in March.
        (DAYS.tz_localize("Europe/Paris"), np.array([31, 60 - 1 / 24]) / 365.25),
        (DAYS - DAYS[0], np.array([31, 60]) / 365.25),
        (DAYS.to_period("M"), [1 / 12, 2 / 12]),
    ],
)
def test_time_is_in_the_unit_of_its_column_or_in_years(times, intervals):
    panel = one_unit(times)
    assert_allclose(np.diff(panel.visit_times), intervals)
    assert read(panel.to_long()).checksum == panel.checksum


@pytest.mark.parametrize(
    ("times", "options", "intervals"),
    [
        ([1990, 1992, 1996], {}, [2, 2, 2]),
        (DAYS, {}, [1 / 12] * 3),
        (DAYS.to_period("Q") + np.arange(3), {}, [1 / 4] * 3),
        (DAYS[0] + pd.to_timedelta([0, 7, 21], "D"), {}, [7 / 365.25] * 3),
        ([5, 6, 7], {"time": None}, [1, 1]),
    ],
)
def test_a_panel_of_steps_has_visit_times_too(times, options, intervals):
    frame = pd.DataFrame({"t": times, "y": list("aba")})
    panel = mm.Panel.from_long(frame, "y", unit=None, **({"time": "t"} | options))
    assert not panel.is_continuous
    assert_allclose(np.diff(panel.visit_times), intervals)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (VISITS.assign(t=[0, 1, 2, 3, 4, 2.5, 2.5]), {}, "unit 3 at 2.5"),
        (VISITS.assign(t=[0, 1, 2, np.nan, 4, 2, 3]), {}, r"missing in 1 row.*unit 7"),
        (VISITS.assign(t=[0, 1, 2, 3, np.inf, 2, 3]), {}, "infinite"),
        (VISITS.assign(t=pd.Categorical(list("pqrstpq"), ordered=True)), {}, "how much time"),
        (VISITS.assign(t=[20191230, 20200105, 20200301, 20200309, 20210101, 20200101, 20200102]), {}, "like dates"),
        (VISITS, {"step": 1}, "leave out step="),
        (dd.from_pandas(VISITS, npartitions=1), {}, r"continuous= needs a table in memory"),
    ],
)
def test_what_is_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        read(frame, **options)


def test_visits_need_times_and_have_no_spells():
    with pytest.raises(ValueError, match="Give time="):
        mm.Panel.from_long(VISITS, "y", unit="id", continuous=True)
    with pytest.raises(ValueError, match="no spells"):
        read().spells()


def test_times_follow_their_units():
    panel = read(freq_weights="w")
    assert_array_equal(panel.take(np.array([1, 0, 1])).visit_times, [2, 2.5, *TIMES])
    assert_array_equal(panel.truncated().visit_times, [0.25, 2, 2.5])
    assert_array_equal(pickle.load(io.BytesIO(pickle.dumps(panel))).visit_times, TIMES)
    twins = read(pd.DataFrame({"id": [1, 1, 2, 2, 3, 3], "t": [0, 1, 0, 2, 0, 1], "y": list("ababab")}))
    assert sorted(twins.collapsed().frequencies) == [1, 2]


def test_the_audit_describes_times_and_not_steps():
    panel = read(freq_weights="w")
    text = " ".join(str(panel.summary()).split())
    assert "Total follow-up: 9 " in text
    assert "Time between visits: 0.5 to 2.9, mean 1.286" in text
    assert "Visits without a state: 2" in text
    assert "step" not in text.replace("one-step", "")
    assert "5 sequences of 2 to 4 visits in continuous time" in repr(panel)


def test_new_data_are_read_as_the_fitted_were():
    fitted = one_unit(DAYS.tz_localize("Europe/Paris"))
    new = read_alike(fitted, pd.DataFrame({"id": 2, "t": DAYS[1:], "y": "b"}))
    assert new.is_continuous and new.states == ["a", "b"]
    assert_array_equal(new.visit_times, fitted.visit_times[1:])
    with pytest.raises(ValueError, match="one kind"):
        read_alike(fitted, VISITS.dropna().query("y != 'dead'"))
    with pytest.raises(ValueError, match="measures time in years"):
        aligned_with(fitted, one_unit([0.5, 2]), "exact", [])


def followed(panel, until):
    timeline = build_timeline(panel, ExactEntry(DEATH, DEATH, until))
    possible = ["".join(state[0] for state in np.array(panel.states)[row]) for row in timeline.sets[timeline.symbols]]
    return timeline.panel, possible


@pytest.mark.parametrize("until", [6, "end", pd.Series({7: 6, 3: 6})])
def test_the_end_of_follow_up_is_one_more_position(until):
    longer, possible = followed(read(VISITS.assign(end=6)), until)
    assert possible == ["a", "ab", "b", "a", "ab", "b", "d"]
    assert_array_equal(longer.visit_times, [0.25, 1, 1.1, 4, 6, 2, 2.5])
    assert_array_equal(longer.covariates.rows, [1, 2, 3, 4, 4, 5, 6])


def test_follow_up_may_end_at_a_visit_or_before_a_censored_one():
    longer, _ = followed(read(), 4 + 1e-15)
    assert_array_equal(longer.visit_times, TIMES)
    frame = VISITS.assign(y=VISITS["y"].mask(VISITS["t"] == 4, "lost"))
    longer, possible = followed(read(frame, censored={"lost": ["a", "dead"]}), 3)
    assert possible == ["a", "ab", "b", "ab", "ad", "b", "d"]
    assert_array_equal(longer.visit_times, [0.25, 1, 1.1, 3, 4, 2, 2.5])
    with pytest.raises(ValueError, match=r"Unit 3 enters .* at 2.5, after"):
        followed(read(), 2.4)


@pytest.mark.parametrize("until", ["2020-12-31", "2020-12", pd.Timestamp("2020-12-31")])
def test_plain_dates_are_followed_until_a_plain_date(until):
    frame = pd.DataFrame({"id": 1, "t": DAYS, "y": list("aba")})
    longer, _ = followed(read(frame, states=["a", "b", "dead"]), until)
    assert np.ptp(longer.visit_times) == pytest.approx(365 / 365.25)
