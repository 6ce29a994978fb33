"""Files in format version 1 keep their numbers."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.iolib.summary2 import summary_col

import memarkov as mm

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
