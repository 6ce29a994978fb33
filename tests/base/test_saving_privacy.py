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
            assert not (isinstance(value, mm.Panel) and value.has_data)
            assert not {N_UNITS, len(FRAME)} & set(getattr(value, "shape", ()))
            assert not (isinstance(value, str) and "town 1" in value)
        with pytest.raises(ValueError, match="data were removed"):
            bare.logpmf()
    assert len(fit.logpmf()) == N_UNITS


def test_a_note_of_separation_loses_its_covariate_values_with_the_data():
    stayer = np.flatnonzero(ROWS.sum(axis=1) == 0)[0]
    frame = FRAME.assign(income=np.where(FRAME["id"] == stayer, SECRET, FRAME["id"]))
    with pytest.warns(PerfectSeparationWarning):
        fit = mm.RegressionTPM(long_panel(frame), "I(income > 1000)").fit()
    with pytest.warns(UserWarning, match="True among the levels of I"):
        stripped = without_data(fit)
    for bare in stripped:
        assert str(SECRET) not in contents(saved(bare))
        assert "Separation" in str(bare.summary())
        assert str(SECRET) not in str(bare.summary())
    assert str(SECRET) in str(fit.summary())


def numbers_in(fit):
    """Every number that results without their data hold, in memory or in their file."""
    in_place, _, _ = without_data(fit)
    arrays = [array for name, array in np.load(saved(in_place)).items() if name != "header"]
    arrays += [np.asarray(value) for value in held_by(in_place) if isinstance(value, np.ndarray | pd.Series | float)]
    return np.concatenate([array.ravel() for array in arrays if array.dtype.kind in "if"])


def assert_nowhere(fit, secret):
    """No way of removing the data keeps a text or a whole number."""
    for bare in without_data(fit):
        assert str(secret) not in contents(saved(bare))
        assert not any(str(secret) in str(value) for value in held_by(bare) if not callable(value))


def test_no_value_of_a_covariate_is_kept_and_its_range_is_rounded_outward():
    fit = mm.RegressionTPM(long_panel(FRAME), "center(x) + own(x) + z", namespace={"own": np.tanh}).fit()
    assert not np.isin(FRAME["x"], numbers_in(fit)).any()
    bare = mm.load(saved(fit, remove_data=True))
    fitted = FRAME.loc[FRAME["t"] > 0, "x"]
    low, high = np.floor(fitted.min()), np.ceil(fitted.max())
    with pytest.warns(UserWarning, match=f"outside the range {low:g} to {high:g}"):
        bare.first_passage(1, 2, at={"x": [0, high + 1], "z": 1})
    # Many units have each end of this one.
    with pytest.warns(UserWarning, match="outside the range 0 to 2"):
        bare.first_passage(1, 2, at={"x": 0, "z": [2, 3]})


def test_a_time_that_one_unit_alone_reached_loses_its_shared_value():
    frame = FRAME.assign(rate=FRAME["t"] % 3)
    frame = pd.concat([frame, frame.tail(1).assign(t=5, rate=1.23456)], ignore_index=True)
    fit = mm.RegressionTPM(long_panel(frame), "rate").fit()
    assert 1.23456 not in numbers_in(fit)
    bare = mm.load(saved(fit, remove_data=True))
    early = FRAME.assign(rate=FRAME["t"] % 3).query("t < 3")
    assert bare.forecast(early, steps=2).equals(fit.forecast(early, steps=2))
    with pytest.raises(ValueError, match="'rate' varies in time"):
        bare.forecast(early, steps=3)


def test_ids_times_and_follow_up_are_not_kept():
    frame = FRAME.assign(id=FRAME["id"] + SECRET, y=FRAME.groupby("id")["y"].cummax())
    frame.loc[frame["id"] == SECRET, "t"] -= 7654321
    until = frame.groupby("id")["t"].max()
    fit = mm.RegressionTPM(long_panel(frame), "z", exact_entry=[1], followed_until=until).fit()
    assert_nowhere(fit, SECRET // 1000)
    assert_nowhere(fit, 765431)
    assert_nowhere(fit, 765432)


@pytest.mark.parametrize("formula", ["I(job == 'a')", "I(job.str.len() > 1)", "job.isin(['a'])"])
def test_labels_that_an_expression_only_reads_are_not_kept(formula):
    job = np.where(FRAME["id"] == 7, "astronaut", FRAME["g"].replace("b", "baker"))
    assert_nowhere(mm.RegressionTPM(long_panel(FRAME.assign(job=job)), formula).fit(), "astronaut")


def test_a_formula_that_reads_the_ids_is_not_kept():
    scores = {SECRET + unit: unit % 3 for unit in range(N_UNITS)}
    frame = FRAME.assign(id=FRAME["id"] + SECRET)
    fit = mm.RegressionTPM(long_panel(frame), "id.map(scores)", namespace={"scores": scores}).fit()
    with pytest.warns(UserWarning, match="reads the unit id 'id'"):
        assert_nowhere(fit, SECRET)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda panel: mm.RegressionTPM(panel, "job").fit(), "'astronaut' among the levels of job"),
        (lambda panel: mm.RegressionTPM(panel, "1", initial="job").fit(), "'astronaut' among the levels of job"),
        (lambda panel: mm.RegressionTPM(panel, "bs(x, df=3)").fit(), r"among the knots of bs\(x, df=3\)"),
    ],
)
def test_what_must_be_kept_of_one_unit_is_named_in_a_warning(build, message):
    fit = build(long_panel(FRAME.assign(job=np.where(FRAME["id"] == 7, "astronaut", FRAME["g"]))))
    with pytest.warns(UserWarning, match=message):
        fit.remove_data()


@pytest.mark.filterwarnings("ignore:Separation")
def test_an_origin_that_one_unit_left_is_named_in_a_warning():
    frame = FRAME.assign(y=FRAME["y"].mask((FRAME["id"] == 3) & (FRAME["t"] == 2), 2))
    fit = mm.RegressionTPM(long_panel(frame), "x").fit()
    with pytest.warns(UserWarning, match="the one unit seen to move from 2"):
        fit.remove_data()


def test_a_spline_with_stated_knots_keeps_no_value():
    fit = mm.RegressionTPM(long_panel(FRAME), "bs(x, knots=[0], lower_bound=-5, upper_bound=5, degree=1)").fit()
    assert not np.isin(FRAME["x"], numbers_in(fit)).any()


def test_the_file_does_not_grow_with_the_units():
    shapes = []
    for size in (100, 2_000):
        frame = long_frame(mixed_rows(size, 5)).assign(rate=lambda frame: frame["t"] % 3)
        fit = mm.RegressionTPM(long_panel(frame), "center(x) + g + rate", initial="z").fit()
        arrays = dict(np.load(saved(fit, remove_data=True)))
        del arrays["header"]
        shapes.append([array.shape for array in arrays.values()])
    assert shapes[0] == shapes[1]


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
