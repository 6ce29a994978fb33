import numpy as np
import pytest

import memarkov as mm
from tests.support import MODELS, long_frame, long_panel, mixed_rows, names, simulate_rows, with_gaps


@pytest.mark.parametrize(
    "name", [name for name in names("continuous") if MODELS[name][0] == 3 or name in ("second order", "membership")]
)
def test_declared_moves_hold_and_are_not_charged(name):
    rng = np.random.default_rng(0)
    slow, fast = [[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0, 1]], [[0.4, 0.6, 0], [0.5, 0.3, 0.2], [0, 0, 1]]
    rows = simulate_rows(np.where(rng.random((800, 1, 1)) < 0.5, slow, fast), 7, rng, [0.5, 0.4, 0.1])
    panel, build = long_panel(long_frame(with_gaps(rows, 0.05))), MODELS[name][1]
    fit = build(panel, absorbing=[2], forbidden=[(0, 2)]).fit()
    assert fit.converged and not any(
        label.endswith(("0,2]", "2,0]", "2,1]")) for label in fit.params.index if label.startswith("p[")
    )
    counts = fit.simulate(5000, 10, rng=0).transition_counts().to_numpy()
    assert counts[0, 2] == counts[2, :2].sum() == 0 and counts[1, 2] > 0
    assert fit.logpmf(long_panel(long_frame(np.array([[1, 0, 2], [1, 2, 1]])))).tolist() == [-np.inf] * 2
    if name == "chain":
        assert (fit.df_model, build(panel).df_model) == (2 + 1 + 2, 2 + 6)


@pytest.mark.parametrize("name", ["beta", "finite", "additive", "by start", "saturated", "nonparametric"])
def test_two_states_of_which_one_absorbs(name):
    panel, build = mm.Panel.from_wide(np.maximum.accumulate(mixed_rows(600), axis=1)), MODELS[name][1]
    declared, free = build(panel, absorbing=[1]).fit(), build(panel).fit()
    assert declared.converged and free.converged and declared.llf == pytest.approx(free.llf, abs=1e-3)
    assert declared.transition_matrix().loc[1].tolist() == [0, 1] and not declared.df_model >= free.df_model
    assert declared.simulate(rng=0).transition_counts().loc[1, 0] == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: mm.MarkovChain(p, absorbing=["x"]), "not among the states"),
        (lambda p: mm.MarkovChain(p, forbidden=(0, 1)), "pairs"),
        (lambda p: mm.MarkovChain(p, order=8), "the longest has 8"),
        (lambda p: mm.MarkovChain(p, order=0), "at least 1"),
        (lambda p: mm.FiniteMarkovMixture(p, 10**9), "limit"),
        (lambda p: mm.MarkovChain(mm.Panel.from_wide(mixed_rows(9, 30, 9)), order=20), "limits"),
        (lambda p: mm.AdditiveME(mm.Panel.from_wide(mixed_rows(3, 900))), "limited to"),
        (lambda p: mm.SaturatedME(mm.Panel.from_wide(mixed_rows(30, 30, 6))), "cells"),
    ],
)
def test_refusals(build, message, union):
    with pytest.raises(ValueError, match=message):
        build(union)
