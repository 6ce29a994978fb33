"""Censored states, exact entry and move weights, as the data layer holds them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import memarkov as mm
from memarkov.data.follow_up import ExactEntry, read_followed_until
from memarkov.data.timeline import build_timeline
from memarkov.results.saving.panels import panel_from, panel_record

ALIVE = {"?": ["a", "b"]}
DEAD = np.array([False, False, True])


def table(**sequences: str) -> pd.DataFrame:
    """A row for each letter. A dot is a row with a blank state, and a space is no row."""
    rows = [
        (unit, time, None if letter == "." else letter, 10 * number + time)
        for number, (unit, text) in enumerate(sequences.items())
        for time, letter in enumerate(text)
        if letter != " "
    ]
    return pd.DataFrame(rows, columns=["id", "t", "y", "x"])


def read(frame, **options):
    return mm.Panel.from_long(frame, "y", unit="id", time="t", **{"censored": ALIVE} | options)


def spelt(timeline) -> list[str]:
    """Each unit's possible states, step by step."""
    states = np.array(timeline.panel.states)
    words = ["".join(states[mask]) for mask in timeline.sets[timeline.symbols]]
    return [" ".join(part) for part in np.split(np.array(words), timeline.panel.sequences.bounds[1:-1])]


def followed(panel, until, follow_up=True):
    return build_timeline(panel, ExactEntry(DEAD, DEAD, read_followed_until(panel, until)), follow_up)


FRAME = table(u="a? b.?.", v="??b d", w="??", z="ab")


def test_censored_labels_are_no_states_and_what_is_left_out_is_counted():
    panel = read(FRAME)
    assert panel.states == ["a", "b", "d"]
    assert spelt(build_timeline(panel)) == ["a ab abd b abd ab", "b abd d", "a b"]
    assert panel.left_out == {
        "units with only censored states": 1,
        "censored states before a unit's first known state": 2,
    }
    assert "with censored states" in repr(panel)


def test_every_layout_and_row_order_gives_the_same_timeline():
    wide = FRAME.pivot(index="id", columns="t", values="y")
    lists = [list(row) for row in wide.to_numpy()]
    categorical = FRAME.assign(y=pd.Categorical(FRAME["y"], ["a", "?", "b", "d"], ordered=True))
    expected = spelt(build_timeline(read(FRAME)))
    for panel in [
        mm.Panel.from_wide(wide, censored=ALIVE),
        mm.Panel.from_sequences(lists, censored=ALIVE),
        read(FRAME.sort_values(["t", "id"], ascending=[False, True])).take(np.array([0, 1, 2])),
        read(pl.from_pandas(FRAME)),
        read(categorical),
        read(read(FRAME).to_long()),
    ]:
        assert spelt(build_timeline(panel)) == expected


def test_a_label_for_one_state_is_that_state():
    panel = read(table(u="ab?"), censored={"?": ["c"]})
    assert panel.censored is None
    assert list(panel.to_long()["y"]) == ["a", "b", "c"]


def test_the_operations_on_a_panel_keep_censored_states():
    panel = read(table(u="a?b? ?a", v="ab?", w="ab", x="ab?", y="a d"))
    assert spelt(build_timeline(panel.take(np.array([1, 2, 1])))) == ["a b ab", "a b", "a b ab"]
    assert sorted(panel.collapsed().frequencies) == [1, 1, 1, 2]
    assert spelt(build_timeline(panel.with_states(["d", "b", "a"])))[1] == "a b ba"
    cut = panel.truncated()
    assert spelt(build_timeline(cut)) == ["a ab b ab", "a b ab", "a b", "a b ab", "a"]
    assert cut.left_out == {"observations after a gap": 3}
    assert list(cut.to_long()["x"][:7]) == [0, 1, 2, 3, 10, 11, 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censored": ["?"]}, "takes a dict"),
        ({"censored": {"?": "a"}}, "list of one or more"),
        ({"censored": {"?": ["a", "e"]}}, "may be 'e'"),
        ({"censored": {"a": ["a", "b"]}}, "both as a label"),
        ({"censored": {None: ["a", "b"]}}, "always a missing state"),
        ({"censored": ALIVE | {"D ": ["a", "b"]}}, "Spell them one way"),
        ({"states": ["a", "b", "d", "?"]}, "both in states="),
        ({"move_weights": "x"}, "cannot be used with censored"),
    ],
)
def test_bad_declarations_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read(FRAME, **options)


def test_a_plain_panel_is_its_own_timeline():
    panel = read(table(u="a b.", v="ad"))
    timeline = build_timeline(panel)
    assert timeline.panel is panel
    assert timeline.symbols is panel.sequences.codes
    assert timeline.is_visit is None


def test_exact_entry_rules_the_state_out_until_the_entry_or_the_end_of_follow_up():
    panel = read(table(u="a b..", v="a  d d", w="a!", x="ab    a"), censored={"!": ["b", "d"]})
    timeline = followed(panel, 3.5)
    assert spelt(timeline) == ["a ab b ab", "a ab ab d abd d", "a b ab ab", "a b ab ab ab ab a"]
    covariates = timeline.panel.covariates
    assert covariates.lookup(covariates.frame["x"], np.arange(4)).fillna(-1).tolist() == [0, -1, 2, 3]
    assert spelt(followed(panel, 3, follow_up=False)) == spelt(followed(panel, "last_visit"))
    assert spelt(followed(panel, {"u": 0, "w": 0, "x": 0}))[::2] == ["a ab b", "a bd"]


def test_followed_until_may_be_a_column_with_blanks():
    frame = table(u="ab", v="a d").assign(end=[np.nan, 2, np.nan, np.nan])
    assert spelt(followed(read(frame), "end")) == ["a b ab", "a ab d"]
    assert spelt(followed(read(frame), frame["end"])) == ["a b ab", "a ab d"]


@pytest.mark.parametrize(
    ("times", "step", "until", "length"),
    [
        (pd.date_range("2020-01-15", periods=2, freq=pd.DateOffset(months=1)), None, "2020-04-14", 3),
        (pd.date_range("2020-01-15", periods=2, freq=pd.DateOffset(months=1)), None, "2020-04-15", 4),
        (pd.to_datetime(["2020-01-20", "2020-02-03"]), "M", "2020-04-01", 4),
        (pd.date_range("2020-01-01", periods=2, freq="7D", tz="Europe/Rome"), None, pd.Timestamp("2020-01-21"), 3),
        (pd.bdate_range("2020-01-01", periods=2), "B", "2020-01-05", 3),
        (pd.period_range("2020Q1", periods=2, freq="Q"), None, "2020-11-30", 4),
        (pd.period_range("2020-01", periods=2, freq="M"), None, pd.Period("2020-05"), 5),
        (pd.Categorical(["pre", "mid"], ["pre", "mid", "post"], ordered=True), None, "post", 3),
        ([0.1, 0.2], None, 0.3, 3),
    ],
)
def test_followed_until_is_rounded_down_to_the_grid(times, step, until, length):
    panel = read(table(u="ab").assign(t=times), step=step, states=["a", "b", "d"])
    assert followed(panel, until).panel.sequences.lengths == [length]


@pytest.mark.parametrize(
    ("until", "message"),
    [
        (None, "needs followed_until="),
        (1, "Unit 'v' enters a state of exact_entry= at 2"),
        (10**12, "would add"),
        (-5, "before the first observation"),
        ({"v": 2}, "Unit 'u' has no entry"),
        ("X", "Did you mean 'x'"),
        ("x", "varies"),
        ("2020-01-01", "like the panel's own"),
        (True, "takes a time"),
    ],
)
def test_bad_times_of_follow_up_are_refused(until, message):
    with pytest.raises(ValueError, match=message):
        followed(read(table(u="ab", v="a d")), until)


def test_move_weights_belong_to_the_closing_row_or_with_lag_the_opening_one():
    frame = table(u="ab.a", v="ba").assign(w=[np.nan, 1, np.nan, 3, 4, 5], before=[1, 2, -1, np.nan, 4, None])
    closing = read(frame, move_weights="w")
    assert list(closing.move_weights.values) == [3, 1, 3, 3, 5, 5]
    opening = read(frame, move_weights="lag(before)")
    assert list(opening.move_weights.values) == [2, 1, 2, 2, 4, 4]
    assert list(opening.truncated().take(np.array([1, 0])).move_weights.values) == [4, 4, 2, 1]
    restored = panel_from(panel_record(opening)).move_weights
    assert (restored.describe(), list(restored.values)) == ("lag(before)", [2, 1, 2, 2, 4, 4])
    again = read(opening.collapsed().to_long(), move_weights="lag(before)")
    assert sorted(again.move_weights.values) == sorted(opening.move_weights.values)
    with pytest.raises(ValueError, match=r"\('w'\) is nan for unit 'u' at 0"):
        read(frame, move_weights="lag(w)")
    with pytest.raises(ValueError, match="every move weight zero"):
        read(frame.assign(w=0), move_weights="w")
    with pytest.raises(ValueError, match="does not take move_weights="):
        mm.MatrixBetaMixture(closing)
