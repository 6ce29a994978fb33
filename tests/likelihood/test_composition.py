"""Components that are built from others: mixtures, and sums over completions."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from memarkov.likelihood.chain import count_chain
from memarkov.likelihood.completions import complete
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import LinkKernel
from memarkov.likelihood.layout import ONE, ZERO
from memarkov.likelihood.links import LINKS
from memarkov.likelihood.mixture import LogitShares, Mixture, Shares
from memarkov.likelihood.products import Completed, Entries, Products
from memarkov.likelihood.rows import Weighted
from tests.likelihood.checks import (
    as_stretches,
    assert_close,
    check_derivatives,
    link_matrices,
    random_stretches,
    random_table,
    sum_over_paths,
)
from tests.support import completions, mixed_rows, with_gaps

every_prior = pytest.mark.parametrize("prior_kind", ["shares", "logit"])


class Coordinates:
    """Hands out slots for given values, so that a test knows what each slot holds."""

    def __init__(self):
        self.x = np.zeros(0)

    def add(self, values):
        slots = len(self.x) + np.arange(values.size).reshape(values.shape)
        self.x = np.append(self.x, values)
        return slots

    def add_prior(self, kind, n_classes, n_rows, rng):
        """A prior, and the shares that it should give, (classes, rows)."""
        if kind == "shares":
            shares = rng.dirichlet(np.full(n_classes, 5))
            return Shares(self.add(shares)), np.tile(shares[:, None], n_rows)
        design = np.vstack([np.ones(n_rows), rng.normal(size=n_rows)])
        odds = rng.normal(size=(n_classes - 1, 2))
        shares = special.softmax(np.vstack([np.zeros(n_rows), odds @ design]), axis=0)
        return LogitShares(self.add(odds), design), shares


def rows_with_gaps(n_states):
    """Thirty short sequences, whose first and last states are seen."""
    rows = mixed_rows(30, 6, n_states)
    gappy = with_gaps(rows, share=0.3)
    gappy[:, [0, -1]] = rows[:, [0, -1]]
    return gappy


def chain_on(rows, order):
    """A `Chain` with one row for each sequence."""
    chain, index = count_chain(mm.Panel.from_wide(rows).sequences, order)
    return chain.take(index)


def chain_probabilities(rows, table, n_states, order):
    """The probability of each sequence under a table of openings and moves, by filling its gaps in every way."""
    opening = table[: n_states**order].reshape((n_states,) * order)
    moves = table[n_states**order :].reshape((n_states,) * (order + 1))
    probabilities = np.zeros(len(rows))
    for unit, row in enumerate(rows):
        for path in completions(row, n_states):
            steps = [moves[tuple(path[t - order : t + 1])] for t in range(order, len(path))]
            probabilities[unit] += opening[tuple(path[:order])] * np.prod(steps)
    return probabilities


def check_mixture(mixture, x, joint):
    """`joint` is the probability of each class together with each row."""
    posterior, logs = mixture.posterior(x)
    assert_allclose(np.exp(logs), joint.sum(axis=0), rtol=1e-12)
    assert_allclose(posterior, joint / joint.sum(axis=0), atol=1e-12)
    check_derivatives(mixture, x)


@every_prior
@pytest.mark.parametrize("order", [1, 2])
def test_a_mixture_of_chains_with_gaps_and_tied_and_constant_slots(prior_kind, order):
    rng = np.random.default_rng(0)
    rows = rows_with_gaps(2)
    n_histories = 2**order
    tables = np.array([random_table(n_histories, 2, rng) for _ in range(3)])
    coordinates = Coordinates()
    prior, shares = coordinates.add_prior(prior_kind, 3, len(rows), rng)
    slots = coordinates.add(tables)
    # Class 1 opens as class 0 does, and class 2 never leaves state 1, so that some rows are impossible in it.
    slots[1, :n_histories] = slots[0, :n_histories]
    tables[1, :n_histories] = tables[0, :n_histories]
    slots[2, -2:] = [ZERO, ONE]
    tables[2, -2:] = [0, 1]

    by_class = np.array([chain_probabilities(rows, table, 2, order) for table in tables])
    assert (by_class[2] == 0).any()
    check_mixture(Mixture(chain_on(rows, order), slots, prior), coordinates.x, shares * by_class)


@every_prior
def test_a_mixture_of_regressions(prior_kind):
    rng = np.random.default_rng(1)
    design = np.vstack([np.ones(5), rng.normal(size=5)])
    destinations = [np.array([1, 0]), np.array([0, 1])]
    stretches = random_stretches([0, 1, 2, 3, 4, 4, 3, 2], np.ones((2, 2)), rng, n_contexts=5)
    forward = Forward(LinkKernel(LINKS["logit"], design, destinations, 2), as_stretches(stretches))

    coordinates = Coordinates()
    prior, shares = coordinates.add_prior(prior_kind, 2, len(stretches), rng)
    initials = rng.dirichlet([5, 5], 2)
    # (classes, origins, one predictor, columns)
    coefficients = rng.normal(size=(2, 2, 1, 2))
    slots = coordinates.add(coefficients)
    # The classes share the slope from state 0.
    slots[1, 0, 0, 1] = slots[0, 0, 0, 1]
    coefficients[1, 0, 0, 1] = coefficients[0, 0, 0, 1]
    slots = np.hstack([coordinates.add(initials), slots.reshape(2, -1)])

    by_class = []
    for initial, own in zip(initials, coefficients, strict=True):
        matrices = link_matrices("logit", own, design, destinations)
        by_class.append([sum_over_paths(stretch, initial, matrices) for stretch in stretches])
    check_mixture(Mixture(forward, slots, prior), coordinates.x, shares * by_class)


@every_prior
def test_a_mixture_of_mixtures(prior_kind):
    rng = np.random.default_rng(2)
    rows = rows_with_gaps(2)
    # The inner mixture's parameters are two shares and then two tables.
    inner = Mixture(chain_on(rows, 1), 2 + np.arange(12).reshape(2, 6), Shares(np.arange(2)))
    inner_shares = rng.dirichlet([5, 5], 2)
    common = random_table(2, 2, rng)
    own = np.array([random_table(2, 2, rng) for _ in range(2)])

    coordinates = Coordinates()
    prior, shares = coordinates.add_prior(prior_kind, 2, len(rows), rng)
    slots = np.hstack([coordinates.add(inner_shares), np.tile(coordinates.add(common), (2, 1)), coordinates.add(own)])

    probabilities = partial(chain_probabilities, rows, n_states=2, order=1)
    by_class = [inner_shares[k] @ [probabilities(common), probabilities(own[k])] for k in range(2)]
    check_mixture(Mixture(inner, slots, prior), coordinates.x, shares * by_class)


def test_logit_shares_take_tied_and_constant_slots():
    rng = np.random.default_rng(3)
    rows = rows_with_gaps(2)
    covariate = rng.normal(size=len(rows))
    tables = np.array([random_table(2, 2, rng) for _ in range(3)])
    coordinates = Coordinates()
    intercept, slope = coordinates.add(np.array([0.4, -0.7]))
    slots = coordinates.add(tables)
    # Classes 1 and 2 have one intercept, and the covariate acts on class 1 alone.
    prior = LogitShares(np.array([[intercept, slope], [intercept, ZERO]]), np.vstack([np.ones(len(rows)), covariate]))
    shares = special.softmax(np.broadcast_arrays(0, 0.4 - 0.7 * covariate, 0.4), axis=0)
    by_class = [chain_probabilities(rows, table, 2, 1) for table in tables]
    check_mixture(Mixture(chain_on(rows, 1), slots, prior), coordinates.x, shares * by_class)


def test_the_slope_at_an_empty_class_says_whether_to_fill_it():
    rng = np.random.default_rng(4)
    rows = rows_with_gaps(2)
    tables = np.array([random_table(2, 2, rng) for _ in range(2)])
    coordinates = Coordinates()
    share_slots = coordinates.add(np.array([1.0, 0.0]))
    mixture = Mixture(chain_on(rows, 1), coordinates.add(tables), Shares(share_slots))
    value, gradient, hessian = Weighted(mixture, np.ones(len(rows))).derivatives(coordinates.x)
    full, empty = (chain_probabilities(rows, table, 2, 1) for table in tables)
    assert value == pytest.approx(np.log(full).sum())
    assert gradient[share_slots[1]] == pytest.approx((empty / full).sum())
    assert hessian[share_slots[1], share_slots[1]] == pytest.approx(-((empty / full) ** 2).sum(), rel=1e-2)


@every_prior
def test_rows_that_fill_several_blocks_add_up(prior_kind):
    rng = np.random.default_rng(5)
    chain = chain_on(rows_with_gaps(2), 1)
    coordinates = Coordinates()
    prior, _ = coordinates.add_prior(prior_kind, 3, 30, rng)
    slots = coordinates.add(np.array([random_table(2, 2, rng) for _ in range(3)]))
    copies = rng.integers(30, size=20_000)
    few = Mixture(chain, slots, prior).derivatives(coordinates.x)
    many = Mixture(chain.take(copies), slots, prior.take(copies)).derivatives(coordinates.x)
    assert_close(many.scores(slice(100, 15_000)), few.scores()[copies[100:15_000]], 1e-12)
    assert_close(many.hessian(np.ones(len(copies))), few.hessian(np.bincount(copies)), 1e-10)


@pytest.mark.parametrize("n_states", [2, 3])
def test_completions_of_a_mixture_are_the_sum_over_the_ways_to_fill_the_gaps(n_states):
    rng = np.random.default_rng(6)
    rows = rows_with_gaps(n_states)
    sequences = mm.Panel.from_wide(rows).sequences
    filled = complete(sequences, np.ones((n_states, n_states), dtype=bool))
    tables = np.array([random_table(n_states, n_states, rng) for _ in range(2)])
    coordinates = Coordinates()
    prior, shares = coordinates.add_prior("shares", 2, len(rows), rng)
    cells = Mixture(Products(filled.cells, Entries()), coordinates.add(tables), prior)
    completed = Completed(filled.paths, cells)

    by_class = [chain_probabilities(rows, table, n_states, 1) for table in tables]
    logs = completed.logs(coordinates.x)[sequences.patterns.index]
    assert_allclose(np.exp(logs), (shares * by_class).sum(axis=0), rtol=1e-12)
    assert_allclose(completed.posterior(coordinates.x).sum(axis=1), 1)
    check_derivatives(completed, coordinates.x)


def test_completions_keep_to_the_allowed_moves_and_reach_a_common_length():
    rows = np.array([[0, np.nan, np.nan, 2], [0, 1, np.nan, np.nan], [1, np.nan, 0, np.nan], [0, np.nan, 0, np.nan]])
    sequences = mm.Panel.from_wide(rows).sequences
    allowed = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]], dtype=bool)
    filled = complete(sequences, allowed, length=4)
    completed = Completed(filled.paths, Products(filled.cells, Entries()))

    # With every factor at 1, a row's probability counts its paths.
    n_paths = np.zeros(len(rows))
    for path in map(np.array, product(range(3), repeat=4)):
        if allowed[path[:-1], path[1:]].all():
            n_paths += ((rows == path) | np.isnan(rows)).all(axis=1)
    assert 0 in n_paths
    assert_allclose(np.exp(completed.logs(np.ones(12)))[sequences.patterns.index], n_paths)
