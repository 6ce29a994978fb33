"""The forward pass under a table of probabilities, and its fast path by matrix powers."""

import math
from decimal import Decimal
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import TableKernel
from memarkov.likelihood.powers import GapPowers
from memarkov.likelihood.rows import floored
from memarkov.likelihood.stretches import Stretches, batches
from tests.likelihood.checks import (
    Stretch,
    as_stretches,
    assert_close,
    check_derivatives,
    check_stacked,
    random_stretches,
    random_table,
    sum_over_paths,
    sum_step_by_step,
)

every_order = pytest.mark.parametrize(("n_states", "order"), [(3, 1), (3, 2), (2, 3)])
# Stretches are cut into pieces of 16 steps, so these lie on both sides of one and of two pieces.
AROUND_SEAMS = [17, 0, 16, 1, 33, 17, 32, 15, 0, 1, 16, 50]


def random_forward(n_states, order, lengths, rng):
    n_histories = n_states**order
    stretches = random_stretches(lengths, np.ones((n_histories, n_states)), rng)
    return Forward(TableKernel(n_histories, n_states), as_stretches(stretches)), stretches


def initial_and_matrices(theta, n_histories):
    return theta[:n_histories], theta[n_histories:].reshape(1, n_histories, -1)


def seen_stretch(states, n_states):
    """From a given first state through states that are each seen, or are `GAP`."""
    masks = np.array([(np.arange(n_states) == state) | (state == GAP) for state in states])
    return Stretch(masks[0], False, masks[1:], np.zeros(len(states) - 1, dtype=int))


@every_order
def test_short_stretches_are_sums_over_their_paths(n_states, order):
    rng = np.random.default_rng(0)
    forward, stretches = random_forward(n_states, order, [0, 0, 1, 1, 2, 3, 4, 5] * 3, rng)
    theta = random_table(n_states**order, n_states, rng)
    chain = initial_and_matrices(theta, n_states**order)
    assert_allclose(np.exp(forward.logs(theta)), [sum_over_paths(stretch, *chain) for stretch in stretches], rtol=1e-12)


@every_order
def test_stretches_of_every_length_match_integer_arithmetic(n_states, order):
    rng = np.random.default_rng(1)
    n_histories = n_states**order
    forward, stretches = random_forward(n_states, order, [*AROUND_SEAMS, 300, 641], rng)
    # The rows need not sum to 1, and with entries this small the long stretches lie far below floating point.
    numerators = rng.integers(1, 100, forward.size)
    chain = initial_and_matrices(numerators.astype(object), n_histories)
    exact = []
    for stretch in stretches:
        n_factors = len(stretch.contexts) + stretch.opens
        exact.append(math.log(sum_step_by_step(stretch, *chain)) - n_factors * math.log(1024))
    assert min(exact) < -1_000
    assert_allclose(forward.logs(numerators / 1024), exact, rtol=1e-12, atol=1e-12)


@every_order
def test_derivatives_match_finite_differences(n_states, order):
    rng = np.random.default_rng(2)
    forward, _ = random_forward(n_states, order, [*AROUND_SEAMS, 200], rng)
    thetas = np.array([random_table(n_states**order, n_states, rng) for _ in range(3)])
    check_derivatives(forward, thetas[0])
    check_stacked(forward, thetas)


def test_batches_change_nothing(monkeypatch):
    rng = np.random.default_rng(3)
    whole, _ = random_forward(2, 2, AROUND_SEAMS * 2, rng)
    in_batches = batches(whole.stretches, 4)
    assert len(in_batches) > 6
    monkeypatch.setattr("memarkov.likelihood.forward.batches", lambda *_: in_batches)
    split = Forward(whole.kernel, whole.stretches)
    thetas = np.array([random_table(4, 2, rng) for _ in range(2)])
    weights = rng.random((2, len(whole)))
    assert_allclose(split.logs(thetas), whole.logs(thetas), atol=1e-12)
    assert_close(split.gradient(thetas, weights), whole.gradient(thetas, weights), 1e-12)
    ours = split.derivatives(thetas[0])
    theirs = whole.derivatives(thetas[0])
    assert_close(ours.scores(), theirs.scores(), 1e-12)
    assert_close(ours.hessian(weights[0]), theirs.hessian(weights[0]), 1e-12)


def test_sequences_become_stretches_even_if_they_end_within_their_opening():
    codes = np.array([1, 0, 1, 1, GAP, 0, GAP, 1], dtype=np.int16)
    sequences = Sequences(codes, np.array([0, 1, 3, 8]), n_states=2)
    stretches = Stretches.of(sequences, np.ones(3, dtype=bool), order=2)
    assert_array_equal(stretches.first, [[0, 0, 1, 1], [0, 1, 0, 0], [0, 0, 1, 1]])
    assert_array_equal(stretches.n_steps, [0, 0, 3])
    assert_array_equal(stretches.evidence, [[1, 0], [1, 1], [0, 1]])
    assert_array_equal(stretches.contexts, [5, 6, 7])


@pytest.mark.parametrize("length", [3, 40])
def test_an_impossible_stretch_has_no_score_and_spoils_no_other(length):
    theta = np.array([0.5, 0.5, 0.7, 0.3, 0.0, 1.0])
    possible = seen_stretch([0, *[GAP] * length, 1], 2)
    leaves_absorbing_state = seen_stretch([0, 1, *[GAP] * length, 0], 2)
    both = Forward(TableKernel(2, 2), as_stretches([possible, leaves_absorbing_state]))
    alone = Forward(TableKernel(2, 2), as_stretches([possible]))
    assert_allclose(both.logs(theta), [np.log(1 - 0.7 ** (length + 1)), -np.inf], atol=1e-14)
    assert not both.derivatives(theta).scores()[1].any()
    hessian = both.derivatives(theta).hessian(np.array([1.0, 0.0]))
    assert_close(hessian, alone.derivatives(theta).hessian(np.ones(1)), 1e-12)


def decimal_derivatives(stretches, theta, n_histories):
    """The gradient and Hessian of the summed logs, by differences of 28 digits. They may step below zero."""
    step = Decimal("1e-10")
    point = np.array([Decimal(value) for value in theta])

    def value(shift):
        chain = initial_and_matrices(point + step * shift, n_histories)
        return math.prod(sum_step_by_step(stretch, *chain) for stretch in stretches).ln()

    units = np.eye(len(theta), dtype=int).astype(object)
    gradient = np.array([(value(a) - value(-a)) / (2 * step) for a in units], dtype=float)
    hessian = np.zeros((len(theta), len(theta)))
    for i, j in zip(*np.triu_indices(len(theta)), strict=True):
        together = units[i] + units[j]
        apart = units[i] - units[j]
        hessian[i, j] = (value(together) + value(-together) - value(apart) - value(-apart)) / (4 * step**2)
        hessian[j, i] = hessian[i, j]
    return gradient, hessian


@pytest.mark.parametrize("lengths", [[0, 1, 2, 5, 16], [17, 35]])
def test_flooring_gives_the_derivatives_at_probabilities_of_zero(lengths):
    # State 0 is always left, and state 2 is never entered or started in.
    initial = np.array([0.6, 0.4, 0.0])
    matrix = np.array([[0.0, 1.0, 0.0], [0.3, 0.7, 0.0], [0.2, 0.3, 0.5]])
    theta = np.concatenate([initial, matrix.ravel()])
    stretches = random_stretches(lengths, matrix, np.random.default_rng(4))
    stretches[0] = stretches[0]._replace(first=np.ones(3, dtype=bool))
    forward = Forward(TableKernel(3, 3), as_stretches(stretches))
    assert np.isfinite(forward.logs(theta)).all()
    gradient, hessian = decimal_derivatives(stretches, theta, 3)
    assert (gradient[theta == 0] > 0).all()
    local = forward.derivatives(floored(theta))
    assert_close(local.gradient(np.ones(len(lengths))), gradient)
    assert_close(local.hessian(np.ones(len(lengths))), hessian, 1e-5)


def test_a_state_that_is_never_reached_does_not_drown_the_one_that_is():
    # The evidence would be certain from state 2, and from state 0 it is less likely than floating point can say.
    matrix = np.array([[1e-12, 1 - 1e-12, 0], [0.5, 0.5, 0], [0, 0, 1]])
    theta = np.concatenate([np.full(3, 1 / 3), matrix.ravel()])
    never_in_1 = Stretch(np.array([True, False, False]), False, np.tile([True, False, True], (100, 1)), np.zeros(100))
    forward = Forward(TableKernel(3, 3), as_stretches([never_in_1]))
    assert forward.logs(theta) == pytest.approx([100 * np.log(1e-12)])
    slopes = forward.derivatives(theta).scores()[0, 3:].reshape(3, 3)
    assert slopes[0, 0] == pytest.approx(100 / 1e-12)


def powers_and_forward(steps, n_states):
    """Every move across gaps of these lengths, by both routes."""
    gaps = np.array(list(product(steps, range(n_states), range(n_states))))
    stretches = [seen_stretch([origin, *[GAP] * (k - 1), destination], n_states) for k, origin, destination in gaps]
    return GapPowers(gaps, n_states), Forward(TableKernel(n_states, n_states), as_stretches(stretches))


def assert_same_component(powers, forward, theta):
    logs = forward.logs(theta)
    assert_allclose(powers.logs(theta), logs, rtol=1e-11, atol=1e-12)
    weights = np.where(np.isfinite(logs), np.random.default_rng(0).uniform(0.5, 2, len(logs)), 0)
    ours = powers.derivatives(floored(theta))
    theirs = forward.derivatives(floored(theta))
    assert_close(ours.scores(), theirs.scores(), 1e-10)
    assert_close(powers.gradient(floored(theta), weights), theirs.gradient(weights), 1e-10)
    assert_close(ours.hessian(weights), theirs.hessian(weights), 1e-9)


def test_powers_agree_with_the_forward_pass():
    rng = np.random.default_rng(5)
    powers, forward = powers_and_forward([2, 3, 14, 15, 16, 17, 60], 3)
    thetas = np.array([random_table(3, 3, rng) for _ in range(3)])
    assert_same_component(powers, forward, thetas[0])
    check_derivatives(powers, thetas[0])
    check_stacked(powers, thetas)


def test_powers_agree_with_the_forward_pass_at_probabilities_of_zero():
    one_way = np.array([[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]])
    theta = np.concatenate([np.full(3, 1 / 3), one_way.ravel()])
    assert_same_component(*powers_and_forward([2, 5, 20], 3), theta)


def test_powers_that_underflow_keep_their_logarithms_and_derivatives():
    powers = GapPowers(np.array([[2, 0, 0], [400, 0, 0], [400, 0, 1], [400, 1, 0]]), 2)
    stay = 0.01
    theta = np.array([0.5, 0.5, stay, 1 - stay, 0, 1])
    assert_allclose(powers.logs(theta), [2 * np.log(stay), 400 * np.log(stay), 0, -np.inf], atol=1e-12)
    weights = np.array([1.0, 1.0, 0.0, 0.0])
    assert powers.gradient(theta, weights)[2] == pytest.approx(402 / stay)
    assert powers.derivatives(theta).gradient(weights)[2] == pytest.approx(402 / stay)
    assert powers.derivatives(theta).hessian(weights)[2, 2] == pytest.approx(-402 / stay**2)
    # Only the first member of this stack underflows.
    check_stacked(powers, np.array([theta, [0.5, 0.5, 0.6, 0.4, 0.3, 0.7]]))
