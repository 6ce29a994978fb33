"""One result from pandas, Polars, Arrow and Dask, whatever the options."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import memarkov as mm
from memarkov.data.design.moves import MoveRules
from memarkov.data.design.sources import read_transitions
from memarkov.data.design.variables import Variable
from memarkov.data.timeline import build_timeline
from tests.support import LATENT, MODELS, long_frame, mixed_rows, names, with_gaps

LEVELS = ["low", "middle", "high"]


@pytest.fixture(autouse=True)
def in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same_fit(ours, theirs):
    pd.testing.assert_frame_equal(ours.model.panel.transition_counts(), theirs.model.panel.transition_counts())
    pd.testing.assert_series_equal(ours.params, theirs.params, rtol=0, atol=1e-5)
    pd.testing.assert_series_equal(ours.bse, theirs.bse, rtol=1e-3, atol=1e-7)
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-7)
    assert ours.nobs == theirs.nobs


def draw(seed, n_states=3):
    """A table with late entry, gaps as blanks and as absent rows, and some units that are seen once."""
    rng = np.random.default_rng(seed)
    frame = long_frame(with_gaps(mixed_rows(160, 5, n_states, seed), 0.08, seed), seed)
    frame = frame[(rng.random(len(frame)) > 0.05) & ((frame["id"] < 150) | (frame["t"] == 2))]
    return frame.assign(t=frame["t"] + frame["id"] % 2, w=frame["id"] % 4, v=frame["id"] % 3 / 2, b=frame["x"] > 0)


def tables(frame, seed):
    """The table in pandas, and in the other libraries. Odd seeds scatter each unit over the partitions."""
    if seed % 2:
        frame = frame.sort_values("t", kind="stable")
    frame = frame.reset_index(drop=True)
    polars = pl.from_pandas(frame)
    for name, dtype in frame.dtypes.items():
        if getattr(dtype, "ordered", False):
            polars = polars.with_columns(pl.col(name).cast(pl.String).cast(pl.Enum(list(dtype.categories))))
    return frame, [polars, pa.Table.from_pandas(frame), dd.from_pandas(frame, npartitions=3 + seed % 3)]


def dated(start, freq, spread=1, **options):
    """Times on a calendar, each up to `spread` days late."""

    def times(frame):
        late = pd.to_timedelta(np.random.default_rng(0).integers(spread, size=len(frame)), unit="D")
        return pd.date_range(start, periods=6, freq=freq, **options)[frame["t"]] + late

    return {"t": times}


def words(frame):
    return frame["y"].map(dict(enumerate(LEVELS))).astype("string")


# The columns to change, and the options of `from_long`.
READINGS = {
    "plain": ({}, {}),
    "no time": ({}, {"time": None}),
    "one sequence": ({"t": lambda f: np.arange(len(f))}, {"unit": None}),
    "text ids": ({"id": lambda f: "u" + f["id"].astype(str)}, {}),
    "several keys": ({"house": lambda f: f["id"] // 7, "line": lambda f: f["id"] % 7}, {"unit": ["house", "line"]}),
    "text among the keys": ({}, {"unit": ["g", "id"]}),
    "text states": ({"y": words}, {}),
    "declared states": ({"y": words}, {"states": [*LEVELS, "unseen"]}),
    "ordered states": ({"y": lambda f: pd.Categorical(words(f), LEVELS, ordered=True)}, {}),
    "a state in one partition": ({"y": lambda f: f["y"].mask(f["id"] == 3, 7)}, {}),
    "frequencies": ({}, {"freq_weights": "w"}),
    "a state of frequency zero": ({"y": lambda f: f["y"].mask(f["id"] == 4, 7)}, {"freq_weights": "w"}),
    "sampling weights": ({}, {"weights": "v"}),
    "both weights": ({"v": lambda f: f["v"] * (f["id"] > 70)}, {"weights": "v", "freq_weights": "w"}),
    "longer steps": ({"t": lambda f: 1990 + 2 * f["t"] * (1 + (f["id"] < 70))}, {}),
    "a given step": ({"t": lambda f: 3 * f["t"]}, {"step": 3}),
    "fractions": ({"t": lambda f: f["t"] / 10 * (1 + (f["id"] < 70))}, {}),
    "text times": ({"t": lambda f: "wave" + (f["t"] + 8).astype(str)}, {}),
    "named waves": ({"t": lambda f: pd.Categorical.from_codes(f["t"], list("uqzacb"), ordered=True)}, {}),
    "months": (dated("2020-01-01", "MS"), {}),
    "weeks": (dated("2020-01-01", "7D"), {}),
    "hours in a zone": (dated("2021-03-28", "h", tz="Europe/Berlin"), {}),
    "business days": (dated("2021-03-04", "B"), {"step": "B"}),
    "calendar weeks": (dated("2021-03-01", "7D", 7), {"step": "W"}),
    "calendar months": (dated("2020-01-01", "MS", 28), {"step": "M"}),
    "calendar years": (dated("2011-01-01", "YS", 300), {"step": "Y"}),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(READINGS)))
def test_every_reader_option(seed, name):
    changes, options = READINGS[name]
    frame, others = tables(draw(seed).assign(**changes), seed)
    options = {"unit": "id", "time": "t"} | options
    wanted = mm.Panel.from_long(frame, "y", **options)
    for table in others:
        panel = mm.Panel.from_long(table, "y", **options)
        assert (panel.states, panel.ordered_states, panel.clock) == (wanted.states, wanted.ordered_states, wanted.clock)
        assert panel.summary().tables[0].cells == wanted.summary().tables[0].cells
        assert_same_fit(mm.MarkovChain(panel).fit(), mm.MarkovChain(wanted).fit())
        if "weights" not in options:
            # A regression goes back to the partitions, and must read them in the same way.
            rules = MoveRules([Variable("z")], 1, np.zeros(len(panel.states), dtype=bool), True, None)
            moves = [read_transitions(build_timeline(p), rules) for p in (panel, wanted)]
            totals = [np.bincount(m.origin, m.weigh(wanted.frequencies)).tolist() for m in moves]
            assert totals[0] == totals[1]


@pytest.mark.parametrize("seed", range(2))
def test_every_option_of_a_wide_table(seed):
    rows = with_gaps(mixed_rows(60, 4, 3, seed), 0.1, seed)
    frame = pd.DataFrame(rows, columns=["y1", "y2", "y3", "y4"]).assign(
        id=[f"u{i}" for i in range(60)], w=np.arange(60) % 3
    )
    for options in (
        {"unit": "id", "freq_weights": "w"},
        {"unit": ["w", "id"], "states": [2, 1, 0]},
        {"columns": ["y1", "y2", "y4"], "times": [2, 4, 8], "step": 2, "weights": "w"},
    ):
        wanted = mm.Panel.from_wide(frame, **options)
        for table in (pl.from_pandas(frame), pa.Table.from_pandas(frame)):
            panel = mm.Panel.from_wide(table, **options)
            assert panel.units.tolist() == wanted.units.tolist()
            assert_same_fit(mm.MarkovChain(panel).fit(), mm.MarkovChain(wanted).fit())


def assert_one_result(build, frame, seed):
    frame, others = tables(frame, seed)
    wanted = build(mm.Panel.from_long(frame, "y", unit="id", time="t")).fit()
    for table in others:
        assert_same_fit(build(mm.Panel.from_long(table, "y", unit="id", time="t")).fit(), wanted)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(names("membership", "continuous", *LATENT), 1)))
def test_every_model(seed, name):
    n_states, build = MODELS[name]
    options = {"gaps": "truncate", "conditional": True} if seed % 2 else {}
    assert_one_result(lambda panel: build(panel, **options), draw(seed, n_states), seed)


@pytest.mark.parametrize(
    ("seed", "options"),
    list(
        enumerate(
            [
                {"formula": "g + b", "gaps": "truncate"},
                {"formula": "C(z) + lag(b)", "conditional": True},
                {"formula": "t + elapsed", "absorbing": [2]},
                {"formula": "standardize(z)", "forbidden": [(2, 0), (2, 1)], "gaps": "truncate"},
                {"formula": "1", "pooled": "lag(y, 2)", "reference": 0},
                {"formula": "1", "pooled": "z", "link": "ordinal", "thresholds": "shared"},
                {"formula": "double(z)", "namespace": {"double": lambda z: 2 * z}},
            ]
        )
    ),
)
def test_every_option_of_a_regression(seed, options):
    frame = draw(seed)
    if options.keys() & {"absorbing", "forbidden"}:
        frame["y"] = frame["y"].mask((frame["y"] == 2).groupby(frame["id"]).cummax(), 2)
    assert_one_result(lambda panel: mm.RegressionTPM(panel, **options), frame, seed)
