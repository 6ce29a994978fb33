"""Files in format version 1 keep their numbers."""

import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.iolib.summary2 import summary_col

import memarkov as mm
from tests.support import long_panel

FOLDER = Path(__file__).parent / "format_1" / "options"
VALUES = json.loads((FOLDER / "values.json").read_text())
# The stored numbers include those of a weighted fit and a separated one.
pytestmark = pytest.mark.filterwarnings("ignore:With sampling weights", "ignore:The tests of")


def opened(name):
    return mm.load(FOLDER / f"{name}.npz")


def saved(fit, **options):
    file = io.BytesIO()
    fit.save(file, **options)
    return io.BytesIO(file.getvalue())


def header(file):
    return np.load(file)["header"].tobytes().decode()


@pytest.mark.parametrize("name", VALUES)
def test_a_fit_keeps_its_numbers_and_can_be_saved_again(name):
    expected = VALUES[name]
    assert json.loads(header(FOLDER / f"{name}.npz"))["format_version"] == 1
    assert json.loads(header(saved(opened(name))))["format_version"] == 2
    for fit in (opened(name), mm.load(saved(opened(name)))):
        assert fit.params.to_dict() == expected["params"]
        assert fit.llf == expected["llf"]
        assert_allclose(fit.cov_params(), expected["cov"], rtol=1e-10, atol=1e-14)
        assert_allclose(fit.bse, expected["bse"], rtol=1e-10)
        if "bic" in expected:
            assert_allclose(fit.bic, expected["bic"], rtol=1e-14)
        if not name.startswith("no_data"):
            assert_allclose(fit.transition_matrix(), expected["matrix"], atol=1e-9)
            assert fit.logpmf().sum() == pytest.approx(expected["logpmf"])


@pytest.mark.parametrize("name", [name for name in VALUES if "terms" in VALUES[name]])
@pytest.mark.filterwarnings("ignore:The model cannot do without")
def test_terms_are_recovered_from_the_names_of_the_parameters(name):
    fit = opened(name)
    fit.remove_data()
    statistics = fit.wald_test_terms().table["statistic"]
    assert statistics.to_dict() == pytest.approx(VALUES[name]["terms"], nan_ok=True)


def test_a_fit_without_data_goes_in_summary_col():
    assert "p[0,1]" in str(summary_col([opened("no_data_chain")]))


def test_library_functions_are_found_in_their_public_modules():
    # This module has none of the formula's names in scope.
    namespace = opened("names").model.design.namespace
    assert namespace["log"] is np.log
    assert namespace["cut"] is pd.cut


def test_saving_again_drops_what_the_fit_does_not_use():
    before = header(FOLDER / "private_index.npz")
    after = header(saved(opened("private_index")))
    for private in ("passport", "never seen"):
        assert private in before
        assert private not in after


def test_an_old_fit_is_compared_with_a_new_one_on_one_sample_size():
    old = opened("long_sequences")
    new = old.model.fit()
    assert old.bic == pytest.approx(-2 * old.llf + 3 * np.log(3))
    assert new.bic == pytest.approx(-2 * new.llf + 3 * np.log(199))
    assert_allclose(mm.compare([old, new])["bic"], new.bic)
    assert_array_equal(mm.compare([old, old])["bic"], old.bic)


GAPS = FOLDER.parent / "gaps"
WITH_GAPS = json.loads((GAPS / "values.json").read_text())
WITH_DATA = [name for name in WITH_GAPS if not name.startswith("no_data")]
REGRESSIONS = [name for name in WITH_DATA if "Transitions used" in WITH_GAPS[name]["lines"]]


@cache
def in_both_formats(name):
    """A fit to data with gaps: from its version 1 file, and after it is saved again."""
    first = mm.load(GAPS / f"{name}.npz")
    return first, mm.load(saved(first))


@pytest.mark.parametrize("name", WITH_GAPS)
def test_a_fit_with_gaps_keeps_its_estimates(name):
    expected = WITH_GAPS[name]
    assert json.loads(header(GAPS / f"{name}.npz"))["format_version"] == 1
    for fit in in_both_formats(name):
        assert fit.params.to_dict() == expected["params"]
        assert fit.llf == expected["llf"]
        assert_allclose(fit.bse, expected["bse"], rtol=1e-10)
        assert_allclose(fit.cov_params(), expected["cov"], rtol=1e-10, atol=1e-14)
        if "bic" in expected:
            assert_allclose(fit.bic, expected["bic"], rtol=1e-14)
        if "log_marginal" in expected:
            assert fit.log_marginal_likelihood == expected["log_marginal"]
            assert fit.hyperparameters.to_dict() == expected["hyperparameters"]
        summary = " ".join(str(fit.summary()).split())
        for label, text in expected["lines"].items():
            assert f"{label}: {text}" in summary


@pytest.mark.filterwarnings("ignore:.* are left out of these log-probabilities")
@pytest.mark.parametrize("name", WITH_DATA)
def test_a_fit_with_gaps_keeps_its_probabilities(name):
    expected = WITH_GAPS[name]
    new_data = pd.read_csv(GAPS / "new_data.csv")
    for fit in in_both_formats(name):
        assert_allclose(fit.logpmf(), expected["logpmf"], rtol=1e-9)
        assert_allclose(fit.logpmf(long_panel(new_data)), expected["new_logpmf"], rtol=1e-9)
        assert_allclose(fit.logpmf(new_data), expected["new_logpmf"], rtol=1e-9)
        assert_allclose(fit.transition_matrix(), expected["matrix"], atol=1e-9)
        assert_allclose(fit.transition_matrix(expected["at"] or None), expected["matrix_at"], atol=1e-9)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_still_leaves_out_what_it_left_out(name):
    gaps = "truncate" if name == "truncated" else "pairs"
    for fit in in_both_formats(name):
        model = fit.model
        assert model.options["gaps"] == gaps
        assert model.options["missing"] == "drop"
        saved = WITH_GAPS[name]["left_out"]
        left_out = model.panel.left_out | model.coverage().left_out
        # The release gave one reason for all the pairs that lack a variable.
        assert left_out.get("moves across a gap") == saved.get("moves across a gap")
        assert sum(left_out.values()) == sum(saved.values())


@pytest.mark.parametrize("name", ["missing", "truncated", "frequencies", "lag_covariate", "lag_state"])
def test_a_refit_uses_the_same_moves(name):
    old, _ = in_both_formats(name)
    new = old.model.fit()
    n_used = WITH_GAPS[name]["lines"]["Transitions used"]
    assert f"Transitions used: {n_used} " in " ".join(str(new.summary()).split())
    assert_allclose(mm.compare([old, new])["llf"], WITH_GAPS[name]["llf"], rtol=1e-10)


@pytest.mark.parametrize("name", [name for name in WITH_DATA if f"{name}_plug_in" in WITH_GAPS])
def test_a_posterior_gives_the_plug_in_that_it_gave(name):
    expected = WITH_GAPS[f"{name}_plug_in"]
    for posterior in in_both_formats(name):
        plug_in = mm.load(saved(posterior.plug_in()))
        assert plug_in.llf == pytest.approx(expected["llf"], rel=1e-10)
        assert_allclose(plug_in.transition_matrix(), expected["matrix"], atol=1e-9)


def test_an_old_note_of_separation_loses_its_covariate_values_with_the_data():
    for fit in in_both_formats("separated"):
        assert "where z = 2" in header(saved(fit))
        assert "where z = 2" not in header(saved(fit, remove_data=True))
        assert "undetermined" not in fit.mle_retvals
    # Version 1 kept the values even without the data. Saving again drops them.
    _, again = in_both_formats("no_data_separated")
    assert "where z = 2" in header(GAPS / "no_data_separated.npz")
    assert "where" not in str(again.summary())
    assert "Separation" in str(again.summary())


def test_a_damaged_file_of_version_1_is_refused():
    arrays = dict(np.load(GAPS / "missing.npz"))
    text = arrays.pop("header").tobytes()
    for key in (b'"nobs"', b'"hash"', b'"n_states"', b'"pinned"', b'"per_unit"', b'"gaps"'):
        assert key in text
        file = io.BytesIO()
        np.savez(file, header=np.frombuffer(text.replace(key, b'"other"'), dtype=np.uint8), **arrays)
        with pytest.raises(ValueError, match="not a whole file"):
            mm.load(io.BytesIO(file.getvalue()))
