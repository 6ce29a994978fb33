"""A file holds what the fit uses and no more, and results without data hold nothing about a unit."""

import copy
import io
import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from statsmodels.iolib.summary2 import summary_col
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

N_UNITS = 211
ROWS = mixed_rows(N_UNITS, 5)
FRAME = long_frame(ROWS)
SECRET = 987_654_321


def saved(fit, **options):
    file = io.BytesIO()
    fit.save(file, **options)
    return io.BytesIO(file.getvalue())


def contents(file):
    """Everything in a file, as text."""
    arrays = dict(np.load(file))
    header = arrays.pop("header").tobytes().decode()
    return header + "".join(str(array.tolist()) for array in arrays.values())


def assert_kept_out(fit, *secrets):
    """Neither a file nor a pickle has the secrets, and both give the same fit."""
    pickled = fit.__reduce__()[1][0]
    for text in (contents(saved(fit)), contents(pickled)):
        for secret in secrets:
            assert str(secret) not in text
    for other in (mm.load(saved(fit)), pickle.loads(pickle.dumps(fit))):
        assert other.model.loglike(other.params) == pytest.approx(fit.llf)
        assert other.transition_matrix().equals(fit.transition_matrix())


@pytest.mark.parametrize("formula", ["1", "x"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index(SECRET + 3 * np.arange(len(FRAME)), name="passport"),
        pd.RangeIndex(SECRET, SECRET + len(FRAME)),
        pd.MultiIndex.from_arrays([FRAME["id"] + SECRET, FRAME["t"]], names=["passport", None]),
    ],
    ids=["numbers", "range", "levels"],
)
def test_the_index_of_a_long_table_is_not_saved(index, formula):
    frame = FRAME.set_axis(index).rename_axis(columns="passport office")
    frame.attrs["source"] = "passport office"
    assert_kept_out(mm.RegressionTPM(long_panel(frame), formula).fit(), SECRET, "passport")


def test_the_index_of_a_wide_table_is_saved_only_as_the_unit_ids():
    wide = pd.DataFrame(ROWS, SECRET + np.arange(N_UNITS))
    assert_kept_out(mm.MarkovChain(mm.Panel.from_wide(wide.assign(id=range(N_UNITS)), unit="id")).fit(), SECRET)
    by_index = mm.MarkovChain(mm.Panel.from_wide(wide)).fit()
    assert mm.load(saved(by_index)).logpmf().index.equals(wide.index)


def test_a_loaded_wide_panel_still_aligns_a_series_by_unit():
    wide = pd.DataFrame(ROWS).sample(frac=1, random_state=0)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": pd.Series(wide.index // 5, wide.index)}}
    fit = mm.MarkovChain(mm.Panel.from_wide(wide)).fit(**options)
    assert mm.load(saved(fit)).model.fit(**options).bse.equals(fit.bse)


def test_the_index_of_a_count_table_is_not_saved():
    table = mm.datasets.load_students()
    table.index += SECRET
    panel = mm.Panel.from_counts(table, origin="from", destination="to", count="count")
    assert_kept_out(mm.MarkovChain(panel).fit(), SECRET)


def test_an_index_level_that_a_formula_reads_is_saved():
    fit = mm.RegressionTPM(long_panel(FRAME.set_index(["id", "t", "x"])), "x").fit()
    assert mm.load(saved(fit)).logpmf().equals(fit.logpmf())


@pytest.mark.parametrize("formula", ["g", "C(g) + lag(g)", "I(g == 'a')"])
@pytest.mark.parametrize("partitioned", [False, True])
def test_labels_that_no_row_has_are_not_saved(formula, partitioned):
    g = np.where(FRAME["x"] > 0, "a", "b")
    frame = FRAME.assign(g=pd.Categorical(g, ["a", "rare disease", "b"]))
    data = dd.from_pandas(frame, npartitions=1) if partitioned else frame
    assert_kept_out(mm.RegressionTPM(long_panel(data), formula).fit(), "rare disease")


def test_the_ids_of_absent_units_are_not_saved():
    ids = pd.Categorical([f"u{i}" for i in range(N_UNITS)]).add_categories("withdrew")
    for index in (pd.CategoricalIndex(ids), pd.MultiIndex.from_arrays([ids, ids])):
        assert_kept_out(mm.MarkovChain(mm.Panel.from_wide(pd.DataFrame(ROWS, index))).fit(), "withdrew")


@pytest.mark.parametrize("formula", ["I(grade >= 'B')", "I(grade.cat.codes)"])
def test_a_label_that_only_the_formula_reads_is_saved(formula):
    grade = pd.Categorical(np.where(FRAME["x"] > 0, "A", "C"), ["A", "B", "C"], ordered=True)
    frame = FRAME.assign(grade=grade, g=pd.Categorical(FRAME["g"], ["a", "b", "rare disease"]))
    assert_kept_out(mm.RegressionTPM(long_panel(frame), f"g + {formula}").fit(), "rare disease")


def test_rows_that_were_left_out_are_not_saved():
    frame = FRAME.astype({"y": float})
    never_seen = frame["id"] == 3
    after_gap = (frame["id"] == 5) & (frame["t"] > 2)
    frame.loc[never_seen | ((frame["id"] == 5) & (frame["t"] == 2)), "y"] = np.nan
    frame.loc[never_seen | after_gap, ["x", "g"]] = SECRET, "rare disease"
    fit = mm.RegressionTPM(long_panel(frame), "x + g", gaps="truncate").fit()
    assert_kept_out(fit, SECRET, "rare disease")
    assert mm.load(saved(fit)).model.panel.to_long()["x"].equals(fit.model.panel.to_long()["x"])


def test_only_the_constants_that_the_formula_reads_are_saved():
    names = {"settings": {"limit": 0.5, "password": SECRET}, "scores": {0: 1, 1: 2, 2: 4}, "account": SECRET}
    fit = mm.RegressionTPM(long_panel(FRAME), "I(x > settings['limit']) + z.map(scores)", namespace=names).fit()
    assert_kept_out(fit, SECRET)
    assert_kept_out(mm.load(saved(fit), namespace=names), SECRET)


@cache
def clustered(name):
    panel = long_panel(FRAME.assign(town="town " + (FRAME["id"] % 40).astype(str)))
    models = {
        "chain": lambda: mm.MarkovChain(panel),
        "logit": lambda: mm.RegressionTPM(panel, "C(z) + x", initial="C(z) + x"),
        "ordinal": lambda: mm.RegressionTPM(panel, "g", pooled="x", link="ordinal"),
        "mixture": lambda: mm.FiniteMarkovMixture(panel, 2, membership="g"),
        "nonparametric": lambda: mm.NonparametricMixture(panel),
    }
    if name == "bayes":
        return mm.RegressionTPM(panel, "g").fit_bayes(by_group=True)
    return models[name]().fit(cov_type="cluster", cov_kwds={"groups": "town"})


def without_data(fit):
    """The results after each way of removing the data."""
    in_place = copy.copy(fit)
    in_place.remove_data()
    return [in_place, pickle.loads(pickle.dumps(in_place)), mm.load(saved(fit, remove_data=True))]


def held_by(value):
    """An object and everything that it holds."""
    yield value
    if isinstance(value, dict):
        parts = value.values()
    elif isinstance(value, list | tuple):
        parts = value
    elif type(value).__module__.startswith("memarkov"):
        parts = vars(value).values()
    else:
        parts = []
    for part in parts:
        yield from held_by(part)


@pytest.mark.parametrize("name", ["chain", "logit", "mixture", "nonparametric", "bayes"])
def test_results_without_data_hold_nothing_about_a_unit(name):
    fit = clustered(name)
    summary = str(fit.summary())
    for bare in without_data(fit):
        assert str(bare.summary()) == summary
        for value in held_by(bare):
            assert not isinstance(value, mm.Panel)
            assert not {N_UNITS, len(FRAME)} & set(getattr(value, "shape", ()))
            assert not (isinstance(value, str) and "town 1" in value)
        with pytest.raises(ValueError, match="data were removed"):
            bare.transition_matrix()
    assert len(fit.logpmf()) == N_UNITS


def test_a_note_of_separation_loses_its_covariate_values_with_the_data():
    stayer = np.flatnonzero(ROWS.sum(axis=1) == 0)[0]
    frame = FRAME.assign(income=np.where(FRAME["id"] == stayer, SECRET, FRAME["id"]))
    with pytest.warns(PerfectSeparationWarning):
        fit = mm.RegressionTPM(long_panel(frame), "I(income > 1000)").fit()
    for bare in without_data(fit):
        assert str(SECRET) not in contents(saved(bare))
        assert "Separation" in str(bare.summary())
        assert str(SECRET) not in str(bare.summary())
    assert str(SECRET) in str(fit.summary())


@pytest.mark.parametrize("name", ["logit", "ordinal", "mixture"])
def test_terms_are_tested_without_the_data(name):
    fit = clustered(name)
    for bare in without_data(fit):
        pd.testing.assert_frame_equal(bare.wald_test_terms().table, fit.wald_test_terms().table)


@pytest.mark.parametrize("name", ["chain", "logit", "mixture", "nonparametric"])
def test_summary_col_needs_no_data(name):
    fit = clustered(name)
    info = {type(fit.model).__name__: {"Units": lambda results: str(results.nobs)}}
    expected = str(summary_col([fit], stars=True, info_dict=info))
    assert "Units" in expected
    for bare in without_data(fit):
        assert str(summary_col([bare], stars=True, info_dict=info)) == expected


def test_bootstrap_draws_outlive_the_data():
    fit = mm.MarkovChain(long_panel(FRAME)).fit()
    draws = fit.bootstrap(3, rng=0).draws
    fit.remove_data()
    assert fit.bootstrap_results.equals(draws)


def test_a_loaded_model_takes_groups_by_unit_and_not_by_row():
    wide = pd.DataFrame(ROWS).assign(id=[f"u{i}" for i in range(N_UNITS)]).sample(frac=1, random_state=0)
    schools = pd.Series(np.arange(N_UNITS) % 20, wide.index)
    model = mm.MarkovChain(mm.Panel.from_wide(wide, unit="id"))
    wanted = model.fit(cov_type="cluster", cov_kwds={"groups": schools})
    loaded = pickle.loads(pickle.dumps(wanted)).model
    with pytest.raises(ValueError, match="does not keep the table's index"):
        loaded.fit(cov_type="cluster", cov_kwds={"groups": schools})
    by_unit = dict(zip(wide["id"], schools, strict=True))
    pd.testing.assert_series_equal(loaded.fit(cov_type="cluster", cov_kwds={"groups": by_unit}).bse, wanted.bse)
