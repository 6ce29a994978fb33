"""The forward pass under matrices that depend on covariates."""

from decimal import Decimal

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from memarkov.data.sequences import Sequences
from memarkov.estimation.search import Effort, Search
from memarkov.likelihood.component import Placed
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import LinkKernel
from memarkov.likelihood.layout import ONE, LayoutBuilder
from memarkov.likelihood.links import LINKS
from memarkov.likelihood.rows import RowLikelihood
from memarkov.likelihood.stretches import Stretches
from tests.likelihood.checks import (
    Stretch,
    as_stretches,
    check_derivatives,
    check_stacked,
    link_matrices,
    random_stretches,
    sum_over_paths,
    sum_step_by_step,
)
from tests.support import mixed_rows

N_CONTEXTS = 6
# For each history, the states that can follow, with the reference last.
DESTINATIONS = {
    "free": [[1, 2, 0], [0, 2, 1], [0, 1, 2]],
    "0 to 2 forbidden, 2 absorbing": [[1, 0], [0, 2, 1], [2]],
    "second order": [[1, 0], [0, 1], [1, 0], [0, 1]],
}
# Intercepts at which all probabilities are well above zero.
INTERCEPTS = {"logit": [0.3, -0.3], "log": [-1.5, -1.8], "neglog": [-1.8, -1.5], "ordinal": [-1.0, 1.0]}

every_link = pytest.mark.parametrize("link", INTERCEPTS)
every_structure = pytest.mark.parametrize("structure", DESTINATIONS)


class Regression:
    """A forward pass over random stretches, with an intercept and one covariate."""

    def __init__(self, link, structure, lengths):
        self.rng = np.random.default_rng(0)
        self.link = link
        self.destinations = [np.array(own) for own in DESTINATIONS[structure]]
        self.n_histories = len(self.destinations)
        self.n_states = np.concatenate(self.destinations).max() + 1
        self.design = np.vstack([np.ones(N_CONTEXTS), self.rng.uniform(-1, 1, N_CONTEXTS)])
        moves = np.array([np.isin(range(self.n_states), own) for own in self.destinations])
        self.stretches = random_stretches(lengths, moves, self.rng, N_CONTEXTS)
        kernel = LinkKernel(LINKS[link], self.design, self.destinations, self.n_states)
        self.forward = Forward(kernel, as_stretches(self.stretches))

    def random_theta(self):
        coefficients = self.rng.uniform(-0.3, 0.3, (self.n_histories, self.n_states - 1, 2))
        coefficients[:, :, 0] += INTERCEPTS[self.link][: self.n_states - 1]
        return np.concatenate([self.rng.dirichlet(np.full(self.n_histories, 5)), coefficients.ravel()])

    def initial_and_matrices(self, theta):
        coefficients = theta[self.n_histories :].reshape(self.n_histories, self.n_states - 1, 2)
        return theta[: self.n_histories], link_matrices(self.link, coefficients, self.design, self.destinations)


@every_link
@every_structure
def test_short_stretches_are_sums_over_their_paths(link, structure):
    regression = Regression(link, structure, [0, 0, 1, 1, 2, 3, 4, 5] * 2)
    theta = regression.random_theta()
    chain = regression.initial_and_matrices(theta)
    expected = [sum_over_paths(stretch, *chain) for stretch in regression.stretches]
    assert_allclose(np.exp(regression.forward.logs(theta)), expected, rtol=1e-12)


@every_link
@every_structure
def test_stretches_of_every_length_match_decimal_arithmetic(link, structure):
    regression = Regression(link, structure, [17, 0, 16, 1, 300, 33])
    theta = regression.random_theta()
    initial, matrices = map(np.vectorize(Decimal), regression.initial_and_matrices(theta))
    expected = [float(Decimal(sum_step_by_step(stretch, initial, matrices)).ln()) for stretch in regression.stretches]
    assert_allclose(regression.forward.logs(theta), expected, rtol=1e-12, atol=1e-12)


@every_link
@every_structure
def test_derivatives_match_finite_differences(link, structure):
    regression = Regression(link, structure, [17, 0, 1, 5, 35, 3])
    thetas = np.array([regression.random_theta() for _ in range(2)])
    check_derivatives(regression.forward, thetas[0])
    check_stacked(regression.forward, thetas)


def test_unlikely_steps_do_not_underflow():
    # A logit has no least probability, and a separated fit drives its coefficients this far.
    always_leaves = np.array([0.5, 0.5, -60, -60])
    kernel = LinkKernel(LINKS["logit"], np.ones((1, 1)), [np.array([0, 1]), np.array([1, 0])], 2)
    stays = Stretch(np.array([True, False]), False, np.tile([True, False], (16, 1)), np.zeros(16, dtype=int))
    assert Forward(kernel, as_stretches([stays])).logs(always_leaves)[0] == pytest.approx(-60 * 16)


def test_coefficients_that_give_a_negative_probability_have_no_likelihood():
    # Each state is left with a "probability" of 1.5, so two steps come back with 1.5 ** 2 + 0.5 ** 2.
    theta = np.array([0.5, 0.5, np.log(1.5), np.log(1.5)])
    kernel = LinkKernel(LINKS["log"], np.ones((1, 1)), [np.array([1, 0]), np.array([0, 1])], 2)
    evidence = np.array([[True, True], [True, False]])
    comes_back = Stretch(np.array([True, False]), False, evidence, np.zeros(2, dtype=int))
    assert Forward(kernel, as_stretches([comes_back])).logs(theta)[0] == -np.inf


def fit_binary_logit(sequences, design):
    """The optimum and objective of a regression given the first states. `design` is (columns, positions)."""
    builder = LayoutBuilder()
    coefficients = builder.real([f"b[{origin},{column}]" for origin in range(2) for column in range(len(design))])
    layout = builder.build()
    kernel = LinkKernel(LINKS["logit"], design, [np.array([1, 0])] * 2, n_states=2)
    stretches = Stretches.of(sequences, np.zeros(len(sequences), dtype=bool), order=1)
    component = Placed(Forward(kernel, stretches), np.concatenate([[ONE, ONE], coefficients]))
    objective = RowLikelihood(component, np.arange(len(sequences))).objective(None)
    search = Search(objective, layout, Effort())
    search.climb(np.zeros(len(layout)))
    return search.finish(), objective


def test_a_regression_without_gaps_is_statsmodels_logit():
    rows = mixed_rows(200, 6)
    covariate = np.random.default_rng(1).normal(size=rows.shape)
    optimum, objective = fit_binary_logit(Sequences.from_rows(rows, 2), sm.add_constant(covariate.ravel()).T)

    origin = rows[:, :-1].reshape(-1, 1)
    columns = sm.add_constant(covariate[:, 1:].ravel())
    logit = sm.Logit(rows[:, 1:].ravel(), np.hstack([columns * (origin == 0), columns * (origin == 1)])).fit(disp=0)
    assert optimum.converged
    assert optimum.value == pytest.approx(logit.llf, abs=1e-8)
    assert_allclose(optimum.x, logit.params, atol=1e-5)
    assert_allclose(np.linalg.inv(-objective.derivatives(optimum.x)[2]), logit.cov_params(), atol=1e-7)
