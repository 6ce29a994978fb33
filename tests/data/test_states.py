"""Which labels are states, and in what order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

LEVELS = ["low", "middle", "high"]
CODES = long_frame(mixed_rows(150, 4, 3))
WORDS = CODES.assign(y=np.array(LEVELS)[CODES["y"]])
ORDERED = WORDS.assign(y=pd.Categorical(WORDS["y"], LEVELS, ordered=True))


@pytest.mark.parametrize(
    "table",
    [
        ORDERED,
        pa.Table.from_pandas(ORDERED),
        pa.Table.from_pandas(ORDERED).to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_pandas(WORDS).with_columns(pl.col("y").cast(pl.Enum(LEVELS))),
    ],
    ids=["pandas", "arrow", "arrow in pandas", "polars"],
)
def test_a_declared_order_holds(table):
    panel = long_panel(table)
    assert panel.states == LEVELS
    ours, theirs = (mm.RegressionTPM(p, "x", link="ordinal").fit() for p in (panel, long_panel(CODES)))
    assert ours.llf == pytest.approx(theirs.llf)


def test_sequences_may_declare_their_order():
    for items in (
        [pd.Categorical(["high", "low"], LEVELS, ordered=True)],
        pl.Series([["high", "low"]], dtype=pl.List(pl.Enum(LEVELS))),
    ):
        panel = mm.Panel.from_sequences(items)
        assert (panel.states, panel.ordered_states) == (LEVELS, True)


def waves(*levels):
    return pd.DataFrame({f"t{t}": pd.Categorical(own, own, ordered=True) for t, own in enumerate(levels)})


def test_waves_that_each_show_some_of_the_levels():
    panel = mm.Panel.from_wide(waves(["middle", "high"], ["low", "middle"]))
    assert (panel.states, panel.ordered_states) == (LEVELS, True)


def test_waves_that_leave_the_order_open_or_disagree():
    panel = mm.Panel.from_wide(waves(["low", "high"], ["low", "middle"]))
    assert (panel.states[0], panel.ordered_states) == ("low", False)
    with pytest.raises(ValueError, match=r"disagree.*states="):
        mm.Panel.from_wide(waves(["low", "high"], ["high", "low"]))


@pytest.mark.parametrize(
    "table",
    [WORDS, WORDS.astype({"y": "category"}), pl.from_pandas(WORDS), WORDS[WORDS["y"] != "middle"]],
    ids=["text", "categories", "polars", "two states"],
)
def test_the_ordinal_link_asks_for_the_order_of_text(table):
    with pytest.raises(ValueError, match=r"order of the states.*states="):
        mm.RegressionTPM.from_formula("y ~ x", table, unit="id", time="t", link="ordinal")
    assert mm.RegressionTPM(long_panel(table, states=LEVELS), link="ordinal").panel.states == LEVELS


def test_numbers_and_booleans_have_an_order():
    for column in (CODES["y"], CODES["y"] / 2, CODES["y"] > 0, CODES["y"].astype("category")):
        assert long_panel(CODES.assign(y=column)).ordered_states


def test_total_may_be_a_state():
    states = ["none", "partial", "total"]
    assert long_panel(CODES.assign(y=np.array(states)[CODES["y"]])).states == states
    assert mm.Panel.from_wide(np.array(states)[mixed_rows(20, 3, 3)]).states == states


def test_a_unit_called_total_is_a_row_of_totals():
    frame = pd.DataFrame({"id": ["p", "p", "q", "q", "Total"], "y": [0, 1, 1, 1, 3]})
    with pytest.raises(ValueError, match="row of totals"):
        mm.Panel.from_long(frame, "y", unit="id")


def test_a_state_may_have_the_name_of_its_column():
    frame = CODES.assign(married=np.where(CODES["y"] == 0, "married", "single"))
    assert mm.Panel.from_long(frame, "married", unit="id", time="t").states == ["married", "single"]


@pytest.mark.parametrize("mark", ["%", "*", ".a", " * "])
def test_marks_for_a_missing_state(mark):
    with pytest.raises(ValueError, match="looks like a missing value"):
        mm.Panel.from_sequences([["a", mark, "b"]])
    assert mm.Panel.from_sequences([["a", mark, "b"]], states=["a", "b", mark]).max_length == 3


@pytest.mark.parametrize("label", ["refused", "N/A"])
def test_a_category_whose_every_value_is_missing(label):
    panel = long_panel(WORDS.assign(y=pd.Categorical(WORDS["y"], [*LEVELS, label])))
    fit = mm.MarkovChain(panel).fit()
    assert fit.transition_matrix().columns.tolist() == [*LEVELS, label]
    for summary in (panel.summary(), fit.summary()):
        text = " ".join(str(summary).split())
        assert f"category: {label}." in text
        assert "remove_unused_categories" in text
        assert "absorbing=" not in text


@pytest.mark.parametrize("options", [{}, {"link": "ordinal"}, {"initial": "z"}])
def test_an_empty_category_is_no_separation(options):
    panel = long_panel(WORDS.assign(y=pd.Categorical(WORDS["y"], [*LEVELS, "refused"], ordered=True)))
    fit = mm.RegressionTPM(panel, "x", **options).fit()
    text = " ".join(str(fit.summary()).split())
    assert "Separation" not in text and "remove_unused_categories" in text
    without = mm.RegressionTPM(long_panel(WORDS, states=LEVELS), "x", **options).fit()
    assert fit.llf == pytest.approx(without.llf)
    assert fit.transition_matrix().columns[-1] == "refused"
