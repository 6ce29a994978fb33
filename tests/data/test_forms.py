"""The same data in any form give the same fit."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps


@pytest.mark.parametrize("seed", range(8))
def test_long_wide_and_list_forms_in_any_order_under_any_labels(seed):
    rng = np.random.default_rng(seed)
    n = 2 + seed % 2
    rows = with_gaps(mixed_rows(150, 6, n, seed), 0.1 * (seed % 3), seed)
    frame = long_frame(rows)
    labels = dict(enumerate(rng.permutation(["p", "q", "r"])))
    untidy = frame.dropna().sample(frac=1, random_state=seed)
    untidy = untidy.assign(y=untidy["y"].map(labels), id="u" + untidy["id"].astype(str), t=2000 + 5 * untidy["t"])
    panels = [
        long_panel(frame),
        long_panel(untidy),
        mm.Panel.from_wide(rows[rng.permutation(150)]),
        mm.Panel.from_sequences(rows.tolist()),
    ]
    panels.append(mm.Panel.from_long(frame.sort_values("t", kind="stable"), "y", unit="id"))
    models = [
        mm.MarkovChain,
        mm.MatrixBetaMixture,
        lambda p: mm.FiniteMarkovMixture(p, 2),
        mm.RegressionTPM,
        *[mm.AdditiveME] * (n == 2),
    ]
    for build in models:
        fits = [build(panel).fit() for panel in panels]
        assert [fit.bic for fit in fits] == pytest.approx([fits[0].bic] * 5, abs=1e-6)
        renamed = fits[0].transition_matrix().rename(index=labels, columns=labels)
        pd.testing.assert_frame_equal(
            renamed, fits[1].transition_matrix().loc[renamed.index, renamed.columns], atol=1e-5
        )
    assert len(mm.compare([mm.MarkovChain(panel).fit() for panel in panels if panel is not panels[1]])) == 4
    assert mm.RegressionTPM(panels[1], "x + lag(x) + g").fit().llf == pytest.approx(
        mm.RegressionTPM(long_panel(frame.dropna()), "x + lag(x) + g").fit().llf
    )


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.set_index(["id", "t"]),
    ],
)
def test_other_tables(convert):
    frame = long_frame(with_gaps(mixed_rows())).assign(flag=lambda f: f["x"] > 0)
    fits = [mm.RegressionTPM(long_panel(table), "x + C(z) + g + flag + t").fit() for table in (frame, convert(frame))]
    pd.testing.assert_series_equal(fits[0].params, fits[1].params)


def test_later_edits_do_not_reach_the_panel():
    frame = long_frame(mixed_rows())
    panel = long_panel(frame)
    before = mm.RegressionTPM(panel, "x").fit().llf
    frame.loc[:, "x"] = 0.0
    frame.loc[:, "y"] = 0
    assert mm.RegressionTPM(panel, "x").fit().llf == before


def test_a_count_table_equals_the_conditional_chain(union):
    table = union.transition_counts().stack().rename("n").reset_index()
    counted = mm.MarkovChain(mm.Panel.from_counts(table, origin="from", destination="to", count="n")).fit()
    direct = mm.MarkovChain(union, conditional=True).fit(cov_type="nonrobust")
    assert (counted.llf, counted.nobs) == (pytest.approx(direct.llf), 545 * 7) and "No. transitions" in str(
        counted.summary()
    )
    pd.testing.assert_series_equal(counted.bse, direct.bse)


def test_the_audit():
    panel = mm.Panel.from_wide(
        [["a", None, "b", "b"], [None, "a", "a", None], [None] * 4, ["a", None, None, None]], freq_weights=[2, 1, 1, 1]
    )
    facts = {row[i].rstrip(":"): row[i + 1] for row in panel.summary().tables[0].cells for i in (0, 2)}
    wanted = {
        "Sequences": "4",
        "Observations": "9",
        "Units with gaps": "2",
        "Late entries": "1",
        "Dropouts": "2",
        "Seen only once": "1",
    }
    assert wanted.items() <= facts.items()
    assert "a -> b, b -> a" in str(panel.summary()) and "1 units with no observed state" in str(panel.summary())


LONG = "id,t,y,x\n" + "".join(
    f"p{i},{t},{'work' if (i * t + i // 3) % 3 else 'home'},{(i * 7 + t * 3) % 11}.5\n"
    for i in range(24)
    for t in range(1, 5)
)


def fit_file(text):
    return mm.RegressionTPM.from_formula("y ~ x", pd.read_csv(io.StringIO(text)), unit="id", time="t").fit()


@pytest.mark.parametrize(
    "text",
    [
        LONG.replace("\n", "\r\n"),
        "\ufeff" + LONG,
        LONG + ",,,\n,,,\n",
        LONG.replace("\n", ",,\n"),
        LONG.replace("work", '"work"'),
    ],
)
def test_files_that_mean_the_same(text):
    assert fit_file(text).llf == fit_file(LONG).llf


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LONG.replace(",", ";"), "separator"),
        ("My study,,,\n" + LONG, "skiprows"),
        (LONG.replace("id,t,y", "id,t, Y"), "Did you mean"),
        (LONG + "id,t,y,x\n", "repeated header"),
        (LONG.replace("work", "work ", 1), "look-alike labels"),
        (LONG.replace("p3,2", "p3 ,2"), "look-alike ids"),
        (LONG.replace("p3,2", ",2"), "ffill"),
        (LONG.replace("3.5", "?", 1), "numbers as text"),
        (LONG.replace("home", "-", 1), "missing value"),
    ],
)
def test_files_that_are_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        fit_file(text)
