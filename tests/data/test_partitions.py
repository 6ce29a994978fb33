import dask
import dask.dataframe as dd
import pandas as pd
import pytest

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps

FRAME = long_frame(with_gaps(mixed_rows(300, 6))).assign(high=lambda f: 1 * (f["x"] > 0), w=lambda f: f["z"] + 0.5)
ORDERS = {
    "by unit": FRAME,
    "by time": FRAME.sort_values("t", kind="stable"),
    "shuffled": FRAME.sample(frac=1, random_state=0),
}


@pytest.fixture(autouse=True)
def in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


def partitioned(frame):
    return dd.from_pandas(frame.reset_index(drop=True), npartitions=7)


@pytest.mark.parametrize("order", ORDERS)
def test_dask_and_pandas_give_the_same_fit(order, tmp_path):
    merged, plain = long_panel(partitioned(ORDERS[order])), long_panel(FRAME)
    assert str(merged.summary()) == str(plain.summary())
    models = [
        mm.MarkovChain,
        mm.MatrixBetaMixture,
        mm.AdditiveME,
        lambda p: mm.FiniteMarkovMixture(p, 2),
        lambda p: mm.RegressionTPM(p, "g + lag(high) + t"),
    ]
    for build in models:
        ours, theirs = build(merged).fit(), build(plain).fit()
        ours.save(tmp_path / "fit")
        assert ours.bic == pytest.approx(theirs.bic)
        pd.testing.assert_series_equal(ours.bse, theirs.bse, rtol=1e-4)
        pd.testing.assert_frame_equal(
            mm.load(tmp_path / "fit").transition_matrix(), theirs.transition_matrix(), atol=1e-5
        )


@pytest.mark.parametrize("order", ["by unit", "by time"])
def test_row_order_and_sampling_weights(order):
    tables = partitioned(ORDERS[order]), FRAME
    ours, theirs = (mm.MarkovChain(mm.Panel.from_long(table, "y", unit="id", weights="w")).fit() for table in tables)
    pd.testing.assert_series_equal(ours.bse, theirs.bse)


def test_partitions_with_their_own_states_and_steps():
    frame = pd.DataFrame({"id": [1, 1, 1, 2, 2, 2], "t": [0, 2, 4, 0, 1, 2], "y": list("bbcaab")})
    assert (
        long_panel(dd.from_pandas(frame, npartitions=2))
        .transition_counts()
        .equals(long_panel(frame).transition_counts())
    )


def test_what_needs_units_says_so():
    panel = long_panel(partitioned(FRAME))
    calls = [panel.to_long, mm.MarkovChain(panel).fit().predict, lambda: mm.homogeneity_test(panel, "g")]
    calls += [
        lambda: mm.FiniteMarkovMixture(panel, 2, membership="g"),
        lambda: mm.RegressionTPM(panel, "g").fit(cov_kwds={"use_correction": False}),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="per-unit data"):
            call()


def test_parquet_files_that_dask_joins_differently_for_each_choice_of_columns(tmp_path):
    frame = long_frame(mixed_rows(3_000, 6)).astype({"g": str}).reset_index(drop=True)
    frame["noise"] = frame["x"] + frame.index
    dd.from_pandas(frame, npartitions=23).to_parquet(tmp_path, write_index=False)
    merged, plain = long_panel(dd.read_parquet(tmp_path)), long_panel(frame)
    assert str(merged.summary()) == str(plain.summary())
    for formula in ("g", "g + I(noise > 9000)"):
        assert mm.RegressionTPM(merged, formula).fit().llf == pytest.approx(mm.RegressionTPM(plain, formula).fit().llf)
