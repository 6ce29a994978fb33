"""The search for the best mixture of chains. The optimum to reach is the one beside the generating parameters."""

from functools import cache

import numpy as np
import pytest

import memarkov as mm
from memarkov.estimation.em import BatchedEM
from memarkov.likelihood.layout import write
from tests.support import mixed_rows, simulate_rows


def planted(sizes, n_states, length, weights=None):
    """A mixture on classes of these sizes, and the log-likelihood that Newton's method reaches from the truth."""
    rng = np.random.default_rng(0)
    matrices = rng.dirichlet(np.full(n_states, 3.0), (len(sizes), n_states))
    rows = simulate_rows(np.repeat(matrices, sizes, axis=0), length, rng)
    model = mm.FiniteMarkovMixture(mm.Panel.from_wide(rows, weights=weights), len(sizes), shared_initial=True)
    truth = np.ones(len(model.layout))
    write(truth, model.slots.shares, sizes)
    write(truth, model.slots.chains.matrix, matrices)
    fit = model.fit(model.layout.space.normalise(truth)[model.layout.free])
    assert fit.converged
    return model, fit.llf


@cache
def rare_classes():
    """Two large classes and ten of two units each.

    Random starts spend their classes on splitting the large ones, and end some tens of log-likelihood units short. It
    takes moves that free a class and refill it elsewhere to find all ten.
    """
    return planted([100, 100, *[2] * 10], n_states=3, length=500)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_rare_classes_that_random_starts_miss(seed):
    model, optimum = rare_classes()
    fit = model.fit(rng=seed)
    assert fit.converged
    assert fit.llf == pytest.approx(optimum, abs=1e-3)


@cache
def easy_mixture():
    return mm.FiniteMarkovMixture(mm.Panel.from_wide(mixed_rows(400, 8)), 2)


def test_n_starts_is_the_size_of_the_first_batch():
    default = easy_mixture().fit()
    few, many = (easy_mixture().fit(n_starts=n_starts) for n_starts in (2, 50))
    assert [fit.mle_retvals["starts"] for fit in (few, default, many)] == [2, 16, 50]
    assert few.mle_retvals["best_found"] < default.mle_retvals["best_found"] < many.mle_retvals["best_found"]
    assert many.mle_retvals["best_found"] <= many.mle_retvals["starts"] + many.mle_retvals["moves"]
    assert (few.llf, many.llf) == pytest.approx((default.llf, default.llf), abs=1e-6)


def test_one_start_cannot_make_a_problem_look_easy():
    assert easy_mixture().fit(n_starts=1).mle_retvals["starts"] > 16


def test_n_starts_keeps_the_other_options():
    model = easy_mixture()
    assert model.fit(n_starts=16, rng=3).params.equals(model.fit(rng=3).params)
    assert model.fit(n_starts=4, cov_type="nonrobust").cov_type == "nonrobust"
    with pytest.warns(Warning, match="optimality conditions in 0 steps"):
        model.fit(n_starts=4, maxiter=0)


@pytest.mark.parametrize("n_starts", [0, -1, 2.5, True, "10"])
def test_n_starts_must_be_a_positive_whole_number(n_starts):
    with pytest.raises(ValueError, match="n_starts must be a whole number of at least 1"):
        easy_mixture().fit(n_starts=n_starts)


def test_n_starts_is_refused_beside_a_start_and_by_a_model_without_random_starts():
    model = easy_mixture()
    with pytest.raises(ValueError, match="start_params or n_starts, not both"):
        model.fit(model.start_params, n_starts=5)
    with pytest.raises(TypeError, match="n_starts"):
        mm.MarkovChain(model.panel).fit(n_starts=5)


@pytest.fixture
def patterns_given_to_em(monkeypatch):
    """The number of patterns in each objective on which EM is set up."""
    sizes = []

    def recording(objective, layout):
        sizes.append(len(objective.weights))
        return BatchedEM(objective, layout)

    monkeypatch.setattr("memarkov.estimation.class_search.BatchedEM", recording)
    return sizes


LARGE = [2_500, 1_500, 400, 200, 100, 100, 50, 50]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_panel_is_explored_on_a_subsample_and_finished_on_all(weighted, patterns_given_to_em):
    weights = np.random.default_rng(1).uniform(0.2, 3, sum(LARGE)) if weighted else None
    model, optimum = planted(LARGE, n_states=4, length=60, weights=weights)
    fit = model.fit()
    explored, confirmed = patterns_given_to_em
    assert 2_300 < explored < 2_700
    assert confirmed == sum(LARGE)
    assert fit.converged
    assert fit.llf == pytest.approx(optimum, abs=1e-3)


def test_a_panel_of_few_patterns_is_explored_whole(patterns_given_to_em):
    panel = mm.Panel.from_wide(mixed_rows(20_000, 6))
    mm.FiniteMarkovMixture(panel, 2).fit()
    assert patterns_given_to_em == [panel.sequences.patterns.counts.shape[0]]


def test_one_unit_of_little_weight_does_not_spoil_the_subsample():
    weights = np.ones(sum(LARGE))
    weights[0] = 1e-7
    model, optimum = planted(LARGE, n_states=4, length=60, weights=weights)
    assert model.fit().llf == pytest.approx(optimum, abs=1e-3)
