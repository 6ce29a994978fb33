"""Square tables, units with several keys, Polars frames and weights."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows

STATES = ["work", "home", "ill"]
COUNTS = np.array([[90, 8, 2], [15, 70, 5], [4, 6, 30]])
SQUARE = pd.DataFrame(COUNTS, STATES, STATES)
FRAME = long_frame(mixed_rows(120, 4)).assign(
    house=lambda f: "h" + (f["id"] // 3).astype(str), line=lambda f: f["id"] % 3
)
KEYS = ["house", "line"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_the_rows_of_any_table_are_its_sequences(convert):
    frame = pd.DataFrame(mixed_rows(30, 4), columns=["t1", "t2", "t3", "t4"])
    assert mm.Panel.from_sequences(convert(frame)).to_long().equals(mm.Panel.from_sequences(frame).to_long())


def test_polars_needs_no_pyarrow():
    script = """
import sys, datetime
sys.modules["pyarrow"] = None
import polars as pl, memarkov as mm
frame = pl.DataFrame({
    "id": ["p", "p", "p", "q", "q"],
    "t": [datetime.date(2020, month, 1) for month in (1, 2, 3, 1, 2)],
    "y": pl.Series(["low", None, "high", "low", "high"], dtype=pl.Enum(["low", "high"])),
    "flag": [True, None, False, True, True],
    "tags": [["a"], [], ["b"], None, ["c"]],
})
print(mm.Panel.from_long(frame, "y", unit="id", time="t"))
"""
    root = Path(mm.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True)
    assert "2 sequences of length 2 to 3, 2 states (low, high), with gaps, step 1 month" in done.stdout


@pytest.mark.parametrize(
    "table",
    [
        SQUARE,
        SQUARE[STATES[::-1]],
        SQUARE.rename_axis("from").reset_index(),
        SQUARE.reset_index(drop=True),
        pl.from_pandas(SQUARE.rename_axis("from").reset_index()),
        SQUARE.astype(float),
        SQUARE.rename_axis("from").add_prefix(" ").reset_index().reindex(range(5)).assign(blank=np.nan),
    ],
)
def test_a_square_table_of_counts(table):
    fit = mm.MarkovChain(mm.Panel.from_counts(table)).fit()
    assert fit.nobs == COUNTS.sum()
    assert_allclose(fit.transition_matrix().loc[STATES, STATES], COUNTS / COUNTS.sum(axis=1, keepdims=True))


def test_the_states_of_a_square_table():
    assert mm.Panel.from_counts(SQUARE).states == STATES
    assert mm.Panel.from_counts(COUNTS).states == [0, 1, 2]
    assert mm.Panel.from_counts(COUNTS, states=STATES).transition_counts().to_numpy().tolist() == COUNTS.tolist()
    from_a_file = pd.DataFrame({"Unnamed: 0": [0, 1], "0": [5, 2], "1": [1, 7]})
    assert mm.Panel.from_counts(from_a_file).transition_counts().to_dict() == {0: {0: 5, 1: 2}, 1: {0: 1, 1: 7}}


def test_a_crosstab_is_read_by_its_labels():
    moves = pd.DataFrame({"a": [0, 1, 1, 2, 2], "b": [1, 1, 2, 3, 3]})
    tidy = mm.Panel.from_counts(moves, origin="a", destination="b")
    table = pd.crosstab(moves["a"], moves["b"])
    assert tidy.transition_counts().loc[2, 3] == 2
    for square in (table, table.reset_index()):
        assert mm.Panel.from_counts(square).transition_counts().equals(tidy.transition_counts())


def test_without_counts_each_row_is_one_move():
    pairs = adjacent_pairs(FRAME)
    ours = mm.RegressionTPM(mm.Panel.from_counts(pairs, origin="origin", destination="y"), "x").fit()
    theirs = mm.RegressionTPM(long_panel(FRAME), "x", conditional=True).fit()
    assert (ours.nobs, ours.llf) == (len(pairs), pytest.approx(theirs.llf))


PAIRS = adjacent_pairs(FRAME).assign(dose=lambda f: f["id"] % 50 / 4)
MOVE = ["origin", "y"]


@pytest.mark.parametrize("by", [[], ["z"], ["g", "t"], ["id"], ["dose", "t"]])
@pytest.mark.parametrize(
    ("aggregate", "name"),
    [
        (lambda keys: PAIRS.groupby(keys, as_index=False).size(), "size"),
        (lambda keys: PAIRS.groupby(keys).size().reset_index(), 0),
        (lambda keys: PAIRS.groupby(keys).size().to_frame("n_moves"), "n_moves"),
        (lambda keys: pl.from_pandas(PAIRS).group_by(keys).len(), "len"),
    ],
)
def test_an_aggregated_table_is_not_taken_for_single_moves(aggregate, name, by):
    table = aggregate([*by, *MOVE])
    with pytest.raises(ValueError, match=f"count={name!r}.*count=False"):
        mm.Panel.from_counts(table, origin="origin", destination="y")
    assert mm.Panel.from_counts(table, origin="origin", destination="y", count=name).nobs == len(PAIRS)
    assert mm.Panel.from_counts(table, origin="origin", destination="y", count=False).nobs == len(table)


def test_counts_are_found_beside_shares_and_row_numbers_and_in_stacked_tables():
    table = PAIRS.groupby(["z", *MOVE], as_index=False).size()
    stacked = pd.concat([table, table]).rename(columns={"size": "N"})
    for data, name in [(table.assign(share=table["size"] / len(PAIRS)).reset_index(), "size"), (stacked, "N")]:
        with pytest.raises(ValueError, match=f"'{name}'.* could hold counts"):
            mm.Panel.from_counts(data, origin="origin", destination="y")


@pytest.mark.parametrize("columns", [[], ["id"], ["t"], ["id", "t"], ["id", "t", "z"], ["t", "x"], ["house", "x"]])
def test_single_moves_are_read_beside_ids_and_times(columns):
    for pairs in (PAIRS, PAIRS[PAIRS["t"] == 1]):
        assert mm.Panel.from_counts(pairs[MOVE + columns], origin="origin", destination="y").nobs == len(pairs)


def test_count_tables_that_are_refused():
    with_margins = pd.crosstab(FRAME["y"], FRAME["line"] % 2, margins=True)
    cases = [
        (with_margins, {}, "'All' are the totals"),
        (SQUARE.assign(Total=SQUARE.sum(axis=1)), {}, "'Total' are the totals"),
        (
            with_margins.stack().rename("n").reset_index(),
            {"origin": "y", "destination": "line", "count": "n"},
            "totals",
        ),
        (SQUARE.assign(Summe=SQUARE.sum(axis=1)), {}, "'Summe' are the totals"),
        (SQUARE.rename(columns={"ill": "sick"}), {}, "row 'ill' with no column, and a column 'sick'"),
        (pd.DataFrame(COUNTS, ["a", "b", np.nan], ["a", "b", np.nan]), {}, "with no label"),
        (pd.DataFrame(COUNTS[:2], pd.Index([0.0, 1.0], name="a"), [0.0, 1.0, np.nan]), {}, "with no label"),
        (pd.DataFrame({"from": [1, 1, 2], "to": [1, 2, 1], "count": [5, 6, 7]}), {}, "pass origin="),
        (pd.DataFrame({"moves": [5, 6, 7], "old": [1, 1, 2], "new": [2, 3, 3]}), {}, "pass origin="),
        (SQUARE / 100, {}, "from_matrix"),
        (SQUARE.where(SQUARE > 2), {}, "from 'work' to 'ill' is nan"),
        (mm.datasets.load_students(), {}, "origin="),
        (mm.datasets.load_students(), {"origin": "from"}, "both origin= and destination="),
        (mm.datasets.load_students(), {"origin": "from", "destination": "to"}, "count='count'"),
    ]
    for table, options, message in cases:
        with pytest.raises(ValueError, match=message):
            mm.Panel.from_counts(table, **options)


@pytest.mark.parametrize(
    "table",
    [
        SQUARE,
        SQUARE.iloc[:2],
        SQUARE.div(SQUARE.sum(axis=1), axis=0).round(3),
        SQUARE.rename_axis("from").reset_index(),
        pd.DataFrame(COUNTS, [1, 2, 3], [1, 2, 3]),
        pd.DataFrame([[5, 2], [1, 7]], [1, 2], [1, 2]),
        COUNTS,
        np.array([[0.9, 0.1], [0.2, 0.8]]),
    ],
)
def test_a_square_table_is_not_taken_for_sequences(table):
    with pytest.raises(ValueError, match=r"from_counts.*from_matrix"):
        mm.Panel.from_wide(table)


def test_as_many_units_as_waves():
    rows = mixed_rows(6, 6, 3)
    for table in (rows, pd.DataFrame(rows, range(1, 7), range(1, 7)), 10 * rows):
        assert mm.Panel.from_wide(table).nobs == 6


@pytest.mark.parametrize("table", [FRAME, FRAME.sample(frac=1, random_state=0), FRAME.set_index(KEYS)])
def test_several_columns_identify_a_unit(table):
    model = mm.RegressionTPM.from_formula("y ~ x + line", table, unit=KEYS, time="t")
    ours = model.fit(cov_type="cluster", cov_kwds={"groups": "house"})
    theirs = mm.RegressionTPM(long_panel(FRAME), "x + line").fit(cov_type="cluster", cov_kwds={"groups": "house"})
    pd.testing.assert_series_equal(ours.bse, theirs.bse)
    assert ours.logpmf().index.names == KEYS
    assert ours.logpmf()[("h2", 1)] == pytest.approx(theirs.logpmf()[7])
    again = mm.Panel.from_long(model.panel.to_long(), "y", unit=KEYS, time="t")
    assert again.to_long().equals(model.panel.to_long())


def test_several_columns_make_groups():
    panel = long_panel(FRAME.assign(both=FRAME["g"] + FRAME["line"].astype(str)))
    model = mm.MarkovChain(panel)
    ours, theirs = (model.fit(cov_type="cluster", cov_kwds={"groups": groups}) for groups in (["g", "line"], "both"))
    pd.testing.assert_series_equal(ours.bse, theirs.bse)
    assert mm.homogeneity_test(panel, ["g", "line"], nrep=0).pvalue == mm.homogeneity_test(panel, "both", nrep=0).pvalue
    assert_allclose(model.fit(cov_type="cluster", cov_kwds={"groups": ["house", "id"]}).bse, model.fit().bse)
    with pytest.raises(ValueError, match="no column 'lime'"):
        model.fit(cov_type="cluster", cov_kwds={"groups": ["g", "lime"]})


def test_several_keys_with_weights_and_in_a_wide_table():
    by_unit = FRAME.groupby(KEYS)["z"].first() + 1
    wanted = long_panel(FRAME.assign(w=FRAME["z"] + 1), freq_weights="w").transition_counts()
    waves = FRAME.pivot(index=KEYS, columns="t", values="y").reset_index()
    for weights in (by_unit, by_unit.swaplevel(), by_unit.to_dict()):
        assert (
            mm.Panel.from_long(FRAME, "y", unit=KEYS, time="t", freq_weights=weights).transition_counts().equals(wanted)
        )
        assert mm.Panel.from_wide(waves, unit=KEYS, freq_weights=weights).transition_counts().equals(wanted)


def test_several_keys_that_are_refused():
    cases = [
        (FRAME.assign(line=FRAME["line"].where(FRAME.index != 5)), KEYS, "'line' is missing in 1 row"),
        (FRAME.assign(line=0), KEYS, r"unit \('h0', 0\) at 0"),
        (FRAME, ["house", "house"], "each of its columns once"),
        (FRAME, ["house", "lime"], "no column 'lime'"),
    ]
    for table, unit, message in cases:
        with pytest.raises(ValueError, match=message):
            mm.Panel.from_long(table, "y", unit=unit, time="t")


@pytest.mark.parametrize("light", [1e-7, 1e-30])
def test_one_very_light_unit(light):
    rows = mixed_rows(100_000, 3)
    fits = [mm.MarkovChain(mm.Panel.from_wide(rows, weights=np.append(w, np.ones(99_999)))).fit() for w in (light, 0)]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-9)


def test_a_series_named_like_a_column_may_still_be_by_unit():
    frame = pd.DataFrame({"id": [2, 0, 1], "t1": list("aab"), "t2": list("abb"), "n": [100, 1, 10]})
    options = {"columns": ["t1", "t2"], "unit": "id"}
    assert mm.Panel.from_wide(frame, freq_weights=frame["n"], **options).frequencies.tolist() == [100, 1, 10]
    with pytest.raises(ValueError, match="the units or the rows"):
        mm.Panel.from_wide(frame, freq_weights=pd.Series([1, 10, 100], name="n"), **options)
