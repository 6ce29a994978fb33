"""Saved formulas keep the meaning that they had when they were fitted."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

FIXTURES = Path(__file__).parent / "format_1_formulas"
VALUES = json.loads((FIXTURES / "values.json").read_text())


def scale(values):
    """The session that wrote the files had a `scale` of its own too."""
    return values / 10


def saved(fit):
    file = io.BytesIO()
    fit.save(file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("name", VALUES)
def test_a_formula_that_is_now_refused_or_read_otherwise_keeps_its_fit(name):
    values = VALUES[name]
    opened = mm.load(FIXTURES / f"{name}.npz")
    for fit in (opened, mm.load(saved(opened))):
        assert fit.params.to_dict() == values["params"]
        assert fit.model.loglike(fit.params) == pytest.approx(values["llf"], rel=1e-10)
        assert_allclose(fit.transition_matrix(), values["matrix"], atol=1e-12)
        assert_allclose(fit.transition_matrix(values["at"]), values["matrix_at"], atol=1e-12)


def test_new_times_with_a_zone_are_read_in_utc_as_the_fitted_ones_were():
    opened = mm.load(FIXTURES / "hours.npz")
    in_utc = opened.model.panel.to_long()
    assert in_utc["t"][0] == pd.Timestamp("2021-03-27 23:00")
    zoned = in_utc.assign(t=in_utc["t"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"))
    for fit in (opened, mm.load(saved(opened))):
        for data in (zoned, long_panel(zoned), in_utc):
            assert fit.logpmf(data).sum() == pytest.approx(VALUES["hours"]["llf"], rel=1e-10)


def test_a_rebuilt_model_is_refitted_and_saved_with_the_same_reading():
    refit = mm.load(FIXTURES / "pooled.npz").model.fit()
    assert_allclose(mm.load(saved(refit)).transition_matrix(), VALUES["pooled"]["matrix"], atol=1e-8)


def test_a_function_that_the_fit_ignored_stays_ignored():
    fit = mm.load(FIXTURES / "scale.npz", namespace={"scale": scale})
    assert_allclose(fit.transition_matrix(), VALUES["scale"]["matrix"], atol=1e-12)


def test_patsys_names_stay_patsys_in_a_session_that_has_its_own():
    fit = mm.RegressionTPM(long_panel(long_frame(mixed_rows(60))), "center(x) + C(z, Sum)").fit()
    center, Sum = abs, 3  # noqa: F841
    assert mm.load(saved(fit)).transition_matrix().equals(fit.transition_matrix())


def test_the_users_function_is_asked_for_and_not_replaced_by_patsys():
    fit = mm.RegressionTPM(long_panel(long_frame(mixed_rows(60))), "center(x)", namespace={"center": abs}).fit()
    with pytest.raises(ValueError, match="Pass its own functions"):
        mm.load(saved(fit)).transition_matrix()
    assert mm.load(saved(fit), namespace={"center": abs}).transition_matrix().equals(fit.transition_matrix())
