"""Results, models and panels come back from a pickle, as they must to reach another process."""

import copy
import pickle

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps

ROWS = with_gaps(mixed_rows(40, 5), 0.1)
FRAME = long_frame(ROWS).assign(w=lambda frame: 1 + frame["id"] % 3)
PANEL = long_panel(FRAME)
MODELS = {
    "chain": lambda: mm.MarkovChain(PANEL, order=2, conditional=True),
    "beta": lambda: mm.MatrixBetaMixture(PANEL),
    "finite": lambda: mm.FiniteMarkovMixture(PANEL, 2, membership="g"),
    "mover-stayer": lambda: mm.MoverStayer(PANEL),
    "nonparametric": lambda: mm.NonparametricMixture(PANEL),
    "additive": lambda: mm.AdditiveME(PANEL),
    "saturated": lambda: mm.SaturatedME(PANEL),
    "regression": lambda: mm.RegressionTPM(PANEL, "x + C(g)", gaps="truncate"),
}
PANELS = {
    "long": lambda: long_panel(FRAME, weights="w"),
    "wide": lambda: mm.Panel.from_wide(pd.DataFrame(ROWS)),
    "sequences": lambda: mm.Panel.from_sequences([["a", "a", "b"], ["b", None, "a"]]),
    "counts": lambda: mm.Panel.from_counts(pd.DataFrame([[5, 2], [1, 7]], ["a", "b"], ["a", "b"])),
}


def through_pickle(value):
    other = pickle.loads(pickle.dumps(value))
    assert type(other) is type(value)
    return other


def assert_same_results(other, fit):
    assert str(other.summary()) == str(fit.summary())
    assert other.params.equals(fit.params)
    assert other.conf_int().equals(fit.conf_int())
    assert other.logpmf().equals(fit.logpmf())
    assert other.transition_matrix().equals(fit.transition_matrix())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_results_survive(name):
    model = MODELS[name]()
    fit = model.fit()
    assert_same_results(through_pickle(fit), fit)
    other = through_pickle(model)
    assert repr(other) == repr(model)
    assert other.loglike(fit.params) == pytest.approx(fit.llf)


@pytest.mark.parametrize("by_group", [False, True])
def test_a_posterior_and_its_plug_in_survive(by_group):
    posterior = mm.RegressionTPM(PANEL, "g", gaps="pairs").fit_bayes(by_group=by_group)
    other = through_pickle(posterior)
    assert_same_results(other, posterior)
    assert other.draws.equals(posterior.draws)
    pd.testing.assert_series_equal(other.hyperparameters, posterior.hyperparameters)
    assert_same_results(through_pickle(posterior.plug_in()), posterior.plug_in())


@pytest.mark.parametrize("name", PANELS)
def test_a_panel_survives(name):
    panel = PANELS[name]()
    other = through_pickle(panel)
    assert repr(other) == repr(panel)
    assert other.reading == panel.reading
    assert other.covariates.frame.equals(panel.covariates.frame)
    assert other.units.equals(panel.units)
    assert_allclose(other.counts.all_moves, panel.counts.all_moves)


def test_a_model_keeps_the_constants_of_its_formula():
    model = mm.RegressionTPM(long_panel(long_frame(mixed_rows())), "I(x > cutoff)", namespace={"cutoff": 0.3})
    assert through_pickle(model).fit().llf == model.fit().llf


def test_a_copy_of_a_loaded_fit_keeps_its_data_when_the_original_loses_them():
    fit = mm.FiniteMarkovMixture(mm.Panel.from_wide(mixed_rows()), 2).fit()
    loaded = through_pickle(fit)
    kept = copy.deepcopy(loaded)
    loaded.remove_data()
    assert kept.transition_matrix().equals(fit.transition_matrix()) and kept.bsejhj.equals(fit.bsejhj)
