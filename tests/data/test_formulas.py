import numpy as np
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps

FRAME = long_frame(mixed_rows())


def fit(formula, frame=FRAME, **options):
    return mm.RegressionTPM.from_formula(formula, frame, unit="id", time="t", **options).fit()


def test_lags_follow_time_and_not_rows():
    frame = long_frame(with_gaps(mixed_rows())).dropna()
    by_hand = frame
    for name, column, steps in (("x1", "x", 1), ("y2", "y", 2)):
        by_hand = by_hand.merge(
            frame[["id", "t", column]].assign(t=frame["t"] + steps).rename(columns={column: name}), how="left"
        )
    lagged = fit("y ~ np.exp(lag(x)) + lag(y, 2)", frame.sample(frac=1, random_state=0))
    assert lagged.llf == pytest.approx(fit("y ~ np.exp(x1) + y2", by_hand).llf)
    assert lagged.llf == pytest.approx(fit("y ~ lag(np.exp(x)) + lag(lag(y))", frame).llf)
    assert "with a missing covariate" in str(lagged.summary()) and "moves across a gap" in str(lagged.summary())


def test_a_lag_of_the_state_gives_the_second_order_chain():
    lagged, chain = fit("y ~ lag(y, 2)"), mm.MarkovChain(long_panel(FRAME), order=2).fit()
    for get in (
        lambda r: r.transition_matrix(steps=2),
        lambda r: r.stationary_distribution(),
        lambda r: r.occupancy(4),
        lambda r: r.predict(steps=3),
    ):
        assert_allclose(get(lagged), get(chain), atol=1e-8)
    assert lagged.simulate(rng=0).nobs == 400


def test_booleans_and_lagged_states_are_numbers_inside_expressions():
    frame = FRAME.assign(b=FRAME["x"] > 0, n=1 * (FRAME["x"] > 0), y2=FRAME.groupby("id")["y"].shift(2))
    for dtype in ("bool", "boolean"):
        assert fit("y ~ I(lag(b, 2) * z) + I(~b)", frame.astype({"b": dtype})).llf == pytest.approx(
            fit("y ~ I(lag(n, 2) * z) + n", frame).llf
        )
    assert fit("y ~ I(lag(y, 2) * z)").llf == pytest.approx(fit("y ~ I(y2 * z)", frame).llf)


def test_local_names_and_transforms_carry_to_new_values():
    def bend(values):
        return np.abs(values - knot)

    knot = 0.3
    model = mm.RegressionTPM.from_formula("y ~ bend(x) + standardize(z)", FRAME, unit="id", time="t")
    plain = fit("y ~ b + z", FRAME.assign(b=bend(FRAME["x"])))
    assert_allclose(model.fit().transition_matrix({"x": 1.3, "z": 2}), plain.transition_matrix({"b": 1, "z": 2}))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lag(y)", r"lag\(y, 2\)"),
        ("y ~ w", "'w', which is neither a column"),
        ("y ~ x + I(2 * x) + z", r"collinear: x, I\(2 \* x\)"),
        ("y ~ np.log(x)", "undefined in"),
        ("y ~ I(z > z.mean())", "depends on other rows"),
        ("y ~ x.groupby(id).cumsum()", "depends on other rows"),
        ("y ~ x.fillna(0)", "left out before"),
        ("y ~ center(g)", "Cannot evaluate"),
        ("y ~ x + I(1 * lag(y))", "collinear within every origin"),
        ("y ~ lag(x, 0)", "whole number"),
        ("y ~ x +", "Cannot read"),
        ("~ x", "state column"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        fit(formula)


def test_predictions_refuse_what_the_fit_cannot_know():
    for formula, at, message in (("y ~ g", {"g": "c"}, "fitted levels"), ("y ~ g", {"gg": "a"}, "uses only 'g'")):
        with pytest.raises(ValueError, match=message):
            fit(formula).transition_matrix(at)


def test_models_without_covariates_refuse_them():
    with pytest.raises(ValueError, match="takes no covariates"):
        mm.MarkovChain.from_formula("y ~ x", FRAME, unit="id")
