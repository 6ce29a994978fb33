"""Times in a column or in the labels of a wide table: the step that is found, and the times that are shown."""

import numpy as np
import pandas as pd
import pytest

import memarkov as mm
from tests.support import long_panel

MOVES = [[0, 2], [1, 0]]


def timed(times, **options):
    return long_panel(pd.DataFrame({"id": 1, "t": times, "y": np.arange(len(times)) % 2}), **options)


def scheduled(times, n_units):
    frame = pd.DataFrame({"id": np.repeat(np.arange(n_units), len(times)), "t": np.tile(times, n_units)})
    return frame.assign(y=frame.index % 2)


def wide(labels, **options):
    return mm.Panel.from_wide(pd.DataFrame([np.arange(len(labels)) % 2], columns=labels), **options)


@pytest.mark.parametrize(
    "labels",
    [
        ["2011", "2012", "2015"],
        ["wave 3", "wave 4", "wave 7"],
        ["0.5", "1.0", "2.5"],
        ["2020-01", "2020-02", "2020-05"],
        ["2020Q1", "2020Q2", "2021Q1"],
        list(pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"]).date),
    ],
)
def test_ordered_categories_that_spell_out_times_keep_their_spacing(labels):
    panel = timed(pd.Categorical(labels, labels, ordered=True))
    assert panel.max_length == 5
    assert panel.to_long().equals(timed(labels).to_long())


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "+05:30"])
@pytest.mark.parametrize("start", ["2021-03-13", "2021-10-30"])
def test_hourly_times_with_a_zone_are_shown_in_local_time(zone, start):
    times = pd.date_range(start, periods=72, freq="h", tz=zone)
    panel = timed(times)
    assert panel.max_length == 72
    assert panel.to_long()["t"].dt.hour.tolist() == times.hour.tolist()
    assert panel.to_long()["t"].tolist() == times.tolist()


def test_a_formula_sees_the_local_hour():
    times = pd.date_range("2021-03-01", periods=900, freq="h", tz="America/New_York")
    frame = pd.DataFrame({"id": 1, "t": times, "hour": times.hour, "y": np.random.default_rng(0).integers(2, size=900)})
    fits = [mm.RegressionTPM(long_panel(frame), f"I({hour} < 9)").fit() for hour in ("t.dt.hour", "hour")]
    assert fits[0].llf == pytest.approx(fits[1].llf)


def test_text_with_one_offset_is_shown_in_local_time():
    assert timed([f"2021-06-01T{hour}:00:00+02:00" for hour in (10, 11, 12)]).to_long()["t"].dt.hour[0] == 10


def test_text_whose_offset_changes():
    hours = pd.date_range("2021-10-30", periods=48, freq="h", tz="Europe/Berlin")
    assert timed(hours.astype(str)).to_long()["t"].tolist() == hours.tolist()
    nights = ["2021-03-01 00:30+01:00", "2021-04-01 00:10+02:00", "2021-05-01 00:20+02:00"]
    assert timed(nights, step="M").to_long()["t"].dt.month.tolist() == [3, 4, 5]


@pytest.mark.parametrize("start", ["2021-03-26", "2021-10-29"])
@pytest.mark.parametrize("step", [None, "4h"])
def test_four_hourly_times_across_a_change_of_the_clocks(start, step):
    by_the_wall = pd.date_range(start, periods=30, freq="4h").tz_localize("Europe/Berlin")
    by_the_watch = pd.date_range(start, periods=30, freq="4h", tz="Europe/Berlin")
    for times in (by_the_wall, by_the_watch):
        for panel in (timed(times, step=step), wide(times, step=step, times=times)):
            assert panel.max_length == 30
            assert panel.to_long().iloc[:, 1].tolist() == times.tolist()


def test_a_change_of_the_clocks_in_times_without_a_zone_is_named():
    times = pd.date_range("2021-03-26", periods=30, freq="4h", tz="Europe/Berlin").tz_localize(None)
    with pytest.raises(ValueError, match=r"04:00:00 apart.*unit 0 from 2021-03-28 00:00:00 to 2021-03-28 05.*zone"):
        long_panel(scheduled(times, 20))


@pytest.mark.parametrize(
    ("times", "mistake"),
    [
        (np.arange(1990, 2002, 2), 1993),
        (np.arange(1990.0, 2002, 2), 1992.5),
        (pd.date_range("2020-01-06", periods=6, freq="7D"), pd.Timestamp("2020-01-14")),
        (pd.date_range("2020-01-01", periods=6, freq="QS"), pd.Timestamp("2020-05-01")),
        (pd.date_range("2020-01-01", periods=6, freq="MS"), pd.Timestamp("2020-02-11")),
    ],
)
def test_one_mistyped_time_is_named(times, mistake):
    frame = scheduled(times, 500)
    frame.loc[6 * 77 + 1, "t"] = mistake
    with pytest.raises(ValueError, match="unit 77 from"):
        long_panel(frame)


def test_an_odd_time_is_kept_with_a_step():
    frame = scheduled(np.arange(1990, 2002, 2), 500)
    frame.loc[1, "t"] = 1993
    assert long_panel(frame, step=1).transition_counts().to_numpy().sum() == 1


@pytest.mark.parametrize("times", [[1996, *range(1997, 2023, 2)], [3, 7, 10, 14], [0, 1, 3, 6, 9, 12]])
def test_an_uneven_schedule_that_everyone_follows_is_no_mistake(times):
    assert long_panel(scheduled(times, 30)).max_length == times[-1] - times[0] + 1


YEARS = ["2018-11-20", "2019-02-03", "2020-12-31", "2021-01-01"]
WEEKS = ["2021-03-07", "2021-03-08", "2021-03-19", "2021-03-23"]


@pytest.mark.parametrize(
    ("dates", "step", "first"),
    [
        (YEARS, "Y", "2018-01-01"),
        (YEARS, "year", "2018-01-01"),
        (YEARS, pd.DateOffset(years=1), "2018-01-01"),
        (YEARS, pd.offsets.YearEnd(), "2018-01-01"),
        (YEARS, pd.offsets.YearBegin(), "2018-01-01"),
        (["2018-11-20", "2020-02-03", "2022-12-31", "2024-01-01"], "2Y", "2018-01-01"),
        (["2018-06-30", "2018-07-01", "2020-01-05", "2020-08-01"], "Y-JUN", "2017-07-01"),
        (["2018-06-30", "2019-06-30", "2020-06-30", "2021-06-30"], "Y", "2018-06-30"),
        (["2020-03-31", "2020-04-01", "2020-08-15", "2020-12-30"], "Q", "2020-01-01"),
        (["2020-01-30", "2020-02-01", "2020-03-15", "2020-04-02"], "M", "2020-01-01"),
        (WEEKS, "W", "2021-03-01"),
        (WEEKS, "W-SUN", "2021-03-01"),
        (WEEKS, pd.DateOffset(weeks=1), "2021-03-01"),
        (["2021-03-03", "2021-03-04", "2021-03-17", "2021-03-18"], pd.offsets.Week(weekday=2), "2021-02-25"),
        (["2021-03-01 23:50", "2021-03-02 00:10", "2021-03-03 12:00", "2021-03-04 08:00"], "D", "2021-03-01"),
        (["2021-03-04", "2021-03-05", "2021-03-08", "2021-03-09"], pd.offsets.BDay(), "2021-03-04"),
        (
            ["2021-03-04 01:00", "2021-03-04 03:00", "2021-03-04 05:00", "2021-03-04 07:00"],
            pd.DateOffset(hours=2),
            "2021-03-04 01:00",
        ),
    ],
)
def test_a_calendar_step_puts_each_date_in_its_period(dates, step, first):
    panel = timed(pd.to_datetime(dates), step=step)
    assert panel.transition_counts().to_numpy().tolist() == MOVES
    assert panel.to_long()["t"][0] == pd.Timestamp(first)


def test_a_multiple_counts_single_calendar_periods():
    winters = pd.to_datetime(["2018-12-20", "2021-01-05", "2022-11-30", "2025-02-01"])
    for step in ("2Y", "12M"):
        with pytest.raises(ValueError, match="not whole multiples"):
            timed(winters, step=step)
    assert timed(winters, step="2Y-JUN").transition_counts().to_numpy().tolist() == MOVES


def test_periods_take_a_longer_calendar_step():
    assert timed(pd.PeriodIndex(YEARS, freq="M"), step="Y").transition_counts().to_numpy().tolist() == MOVES


@pytest.mark.parametrize("step", ["fortnight", "W-XYZ", "0D", -1, np.nan, [1], pd.DateOffset(months=1, days=3)])
def test_a_step_that_means_nothing(step):
    with pytest.raises(ValueError, match="step= must be"):
        timed(pd.to_datetime(YEARS), step=step)


def test_irregular_times_name_continuous_time_first_and_ignoring_them_last():
    log = pd.to_datetime(["2021-09-02", "2021-05-30", "2021-02-11", "2021-01-03"])
    with pytest.raises(ValueError, match=r"continuous=True.*ContinuousTimeChain.*from_spells.*sort them.*time=None"):
        timed(log)


@pytest.mark.parametrize("labels", [[-2, -1, 0, 1], ["-2", "-1", "0", "+1"], ["t_-2", "t_-1", "t_0", "t_1"]])
def test_waves_may_have_negative_times(labels):
    assert wide(labels).to_long()["time"].tolist() == [-2, -1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        (["May 1", "May 2", "May 3"], [1, 2, 3]),
        (["May 10", "May 11", "May 12"], [10, 11, 12]),
        (["Jan60", "Feb60", "Mar60"], [0, 1, 2]),
        (["Nov68", "Dec68", "Jan69"], [0, 1, 2]),
        (["Jan 15", "Feb 15", "Mar 15"], [0, 1, 2]),
        (["mar1990", "mar1992", "mar1994"], [1990, 1992, 1994]),
        (["2001-02", "2002-03", "2003-04"], [2001, 2002, 2003]),
        (["y2020-1", "y2020-2", "y2020-3"], [1, 2, 3]),
        (["w1_1994", "w2_1996", "w3_1998"], [1, 2, 3]),
        (["2019-2020", "2020-2021", "2021-2022"], [2019, 2020, 2021]),
        (["age15-19", "age20-24", "age25-29"], [15, 20, 25]),
        (["2020_01", "2020_02", "2020_03"], [1, 2, 3]),
        (["May-10", "May-11", "May-12"], [10, 11, 12]),
        (["Jan-60", "Feb-60", "Mar-60"], [0, 1, 2]),
        (["Jan 01", "Feb 02", "Mar 03"], [0, 1, 2]),
        (["15-Jan-24", "15-Feb-24", "15-Mar-24"], [0, 1, 2]),
        (["Sep", "Jan", "May"], [9, 13, 17]),
    ],
)
def test_labels_that_fix_no_date_give_none(labels, times):
    assert wide(labels).to_long()["time"].tolist() == times


@pytest.mark.parametrize(
    ("labels", "first"),
    [
        (["Sep.93", "Oct.93", "Nov.93"], "1993-09-01"),
        (["Dec.99", "Jan.00", "Feb.00"], "1999-12-01"),
        (["Sep.93", "Sep.94", "Sep.95"], "1993-09-01"),
        (["Jan-24", "Feb-24", "Mar-24"], "2024-01-01"),
        (["Jan.05", "Feb.05", "Mar.05"], "2005-01-01"),
        (["Nov19", "Dec19", "Jan20"], "2019-11-01"),
        (["2020_11", "2020_12", "2021_01"], "2020-11-01"),
        (["y11_2020", "y12_2020", "y1_2021"], "2020-11-01"),
        (["2020_q3", "2020_q4", "2021_q1"], "2020-07-01"),
        (["2019_Dec", "2020_Jan", "2020_Feb"], "2019-12-01"),
        (["Jan1960", "Feb1960", "Mar1960"], "1960-01-01"),
        (["job Dec 2020", "job Jan 2021", "job Feb 2021"], "2020-12-01"),
        (["s2019m11", "s2019m12", "s2020m1"], "2019-11-01"),
        (["y_2020-02-28", "y_2020-02-29", "y_2020-03-01"], "2020-02-28"),
        (["30 Apr 2020", "1 May 2020", "2 May 2020"], "2020-04-30"),
    ],
)
def test_labels_that_spell_out_dates(labels, first):
    panel = wide(labels)
    assert panel.max_length == 3
    assert panel.to_long()["time"][0] == pd.Timestamp(first)


@pytest.mark.parametrize("labels", [["Apr 29", "Apr 30", "May 1"], ["Jan60", "Feb60", "Jun60"], ["t-3", "t-2", "t-1"]])
def test_labels_whose_spacing_is_unclear(labels):
    with pytest.raises(ValueError, match="times="):
        wide(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["Mar-24", "Feb-24", "Jan-24"],
        ["Mar20", "Feb20", "Jan20"],
        ["3 Mar", "3 Feb", "3 Jan"],
        ["Mar", "Feb", "Jan"],
        ["Feb", "Jan", "Dec"],
        ["Dec", "Sep", "Jun", "Mar"],
        ["Dec", "Jun"],
        ["Oct20", "Jan20"],
        ["Feb 3", "Jan 27"],
        ["Jan20", "Dec19", "Nov19"],
        ["2021_01", "2020_12", "2020_11"],
        ["age20-24", "age15-19"],
    ],
)
def test_waves_that_run_backwards_are_refused(labels):
    with pytest.raises(ValueError, match="newest first"):
        wide(labels)
