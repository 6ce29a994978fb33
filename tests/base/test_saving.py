import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import log1p
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

FRAME = long_frame(mixed_rows(60))
FIXTURES = Path(__file__).parent / "format_1"
VALUES = json.loads((FIXTURES / "values.json").read_text())


def saved(fit, **options):
    file = io.BytesIO()
    fit.save(file, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("name", VALUES)
def test_format_version_1_opens_whole(name):
    fit = mm.load(FIXTURES / f"{name}.npz")
    values = VALUES[name]
    assert fit.params.to_dict() == values["params"]
    assert type(fit.model).__name__ in str(fit.summary())
    assert_allclose(fit.transition_matrix(), values["matrix"], atol=1e-9)
    assert fit.logpmf().sum() == pytest.approx(values["logpmf"])
    assert fit.simulate(rng=0).nobs == fit.nobs


def test_only_the_columns_that_the_model_reads_are_saved():
    fit = mm.RegressionTPM(long_panel(FRAME.assign(diagnosis="private")), "x").fit()
    assert list(mm.load(saved(fit)).model.panel.covariates.frame) == ["x"]
    assert b"private" not in np.load(saved(fit))["header"].tobytes()
    assert max(array.size for name, array in np.load(saved(fit, remove_data=True)).items() if name != "header") < 60


def test_constants_and_numpy_are_saved_and_local_functions_are_asked_for():
    def build():
        def bend(values):
            return np.abs(values)

        knots = [0.1]  # noqa: F841
        return mm.RegressionTPM(long_panel(FRAME), "bend(x) + log1p(z) + bs(x, knots=knots, degree=1)").fit()

    fit = build()
    loaded = mm.load(saved(fit))
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.t_test("b[0,1,bend(x)]").effect == fit.params["b[0,1,bend(x)]"]
    with pytest.raises(ValueError, match="'bend'"):
        loaded.transition_matrix()
    with pytest.raises(ValueError, match="no longer gives"):
        mm.load(saved(fit), namespace={"bend": np.square}).transition_matrix()
    again = mm.load(saved(loaded), namespace={"bend": np.abs})
    assert again.transition_matrix({"z": 1}).equals(fit.transition_matrix({"z": 1}))
    assert again.model.design.namespace["log1p"] is log1p


@pytest.mark.parametrize(
    "change",
    [
        {
            "t": pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * FRAME["t"], unit="D"),
            "id": "u" + FRAME["id"].astype(str),
        },
        {"t": pd.period_range("2020-01", periods=6, freq="M")[FRAME["t"]], "y": FRAME["y"] > 0},
        {"y": pd.cut(FRAME["y"], 2), "g": pd.cut(FRAME["x"], [-9, 0, 9])},
        {
            "g": FRAME["g"].astype("string").where(FRAME["x"] < 2),
            "x": FRAME["x"].astype("Float64").where(FRAME["x"] > -2),
        },
    ],
)
def test_labels_and_dtypes_survive(change):
    fit = mm.RegressionTPM(long_panel(FRAME.assign(**change)), "x + g").fit(
        cov_type="cluster", cov_kwds={"groups": "z"}
    )
    loaded = mm.load(saved(fit))
    assert loaded.logpmf().equals(fit.logpmf())
    assert loaded.transition_matrix().equals(fit.transition_matrix())
    assert loaded.model.panel.to_long()["t"].equals(fit.model.panel.to_long()["t"])
    assert loaded.bse.equals(fit.bse)


def test_what_would_not_open_is_not_written(tmp_path):
    fit = mm.MarkovChain(long_panel(FRAME)).fit()
    fit.add_note(3)
    with pytest.raises(TypeError, match="notes"):
        fit.save(tmp_path / "fit")
    assert not list(tmp_path.iterdir())


def test_other_files_are_refused(union, monkeypatch):
    fit = mm.MarkovChain(union).fit()
    for data in (b"a,b\n1,2\n", saved(fit).getvalue()[:500]):
        with pytest.raises(ValueError, match="not a whole file"):
            mm.load(io.BytesIO(data))
    with monkeypatch.context() as patch:
        patch.setattr("memarkov.results.saving.files.FORMAT_VERSION", 99)
        later = saved(fit)
    with pytest.raises(ValueError, match="Upgrade"):
        mm.load(later)
