"""Probabilities computed the slow way, and the comparison of a component's derivatives with finite differences."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from memarkov.likelihood.stretches import Stretches
from memarkov.numerics.arrays import dense
from tests.support import numeric_gradient


class Stretch(NamedTuple):
    """Masks of the first histories and of each step's states, with each step's context."""

    first: np.ndarray
    opens: bool
    evidence: np.ndarray
    contexts: np.ndarray


def as_stretches(stretches):
    lengths = [len(stretch.contexts) for stretch in stretches]
    return Stretches(
        first=np.array([stretch.first for stretch in stretches]),
        opens=np.array([stretch.opens for stretch in stretches]),
        evidence=np.concatenate([stretch.evidence for stretch in stretches]),
        contexts=np.concatenate([stretch.contexts for stretch in stretches]),
        bounds=np.cumsum([0, *lengths]),
    )


def mask_around(value, size, rng):
    """With equal chances the value alone, a random set that holds it, or everything."""
    mask = rng.random(size) < rng.choice([0, 0.5, 1])
    mask[value] = True
    return mask


def random_stretches(lengths, moves, rng, n_contexts=1):
    """Stretches that hide a walk, so that they are possible. `moves` are the walk's weights, histories by states."""
    n_histories, n_states = moves.shape
    stretches = []
    for number, length in enumerate(lengths):
        history = rng.integers(n_histories)
        first = mask_around(history, n_histories, rng)
        evidence = np.zeros((length, n_states), dtype=bool)
        for step in range(length):
            state = rng.choice(n_states, p=moves[history] / moves[history].sum())
            evidence[step] = mask_around(state, n_states, rng)
            history = (history * n_states + state) % n_histories
        stretches.append(Stretch(first, number % 2 == 0, evidence, rng.integers(n_contexts, size=length)))
    return stretches


def sum_over_paths(stretch, initial, matrices):
    """A stretch's probability, path by path. `matrices` is (contexts, histories, states)."""
    _, n_histories, n_states = matrices.shape
    choices = [np.flatnonzero(mask) for mask in stretch.evidence]
    total = 0
    for history, *states in product(np.flatnonzero(stretch.first), *choices):
        probability = initial[history] if stretch.opens else 1
        for state, context in zip(states, stretch.contexts, strict=True):
            probability *= matrices[context, history, state]
            history = (history * n_states + state) % n_histories
        total += probability
    return total


def sum_step_by_step(stretch, initial, matrices):
    """The same for a long stretch. It is exact for arrays of Python integers, and does not underflow for decimals."""
    _, n_histories, n_states = matrices.shape
    mass = [0] * n_histories
    for history in np.flatnonzero(stretch.first):
        mass[history] = initial[history] if stretch.opens else 1
    for evidence, context in zip(stretch.evidence, stretch.contexts, strict=True):
        moved = [0] * n_histories
        for history, state in product(range(n_histories), np.flatnonzero(evidence)):
            moved[(history * n_states + state) % n_histories] += mass[history] * matrices[context, history, state]
        mass = moved
    return sum(mass)


def link_probabilities(link, eta):
    """The textbook probabilities of the destinations, the reference last."""
    if link == "logit":
        return special.softmax([*eta, 0])
    if link == "ordinal":
        return np.diff([0, *special.expit(eta), 1])
    return np.array([*np.exp(eta), 1 - np.exp(eta).sum()])


def link_matrices(link, coefficients, design, destinations):
    """(contexts, histories, states), from coefficients (histories, states - 1, columns)."""
    n_histories, n_predictors, _ = coefficients.shape
    matrices = np.zeros((design.shape[1], n_histories, n_predictors + 1))
    for context, covariates in enumerate(design.T):
        for history, own in enumerate(destinations):
            eta = coefficients[history, : len(own) - 1] @ covariates
            matrices[context, history, own] = link_probabilities(link, eta)
    return matrices


def random_table(n_histories, n_states, rng):
    """A chain's parameters, well inside their bounds: the first histories, and then the matrix."""
    initial = rng.dirichlet(np.full(n_histories, 5))
    matrix = rng.dirichlet(np.full(n_states, 5), n_histories)
    return np.concatenate([initial, matrix.ravel()])


def assert_close(actual, expected, tolerance=1e-6):
    """Equal but for a share of the largest entry."""
    assert_allclose(dense(actual), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check_derivatives(component, theta):
    """Compare the scores with differences of the logs, and the Hessian with differences of the gradient."""
    logs = component.logs(theta)
    assert np.isfinite(logs).all()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(logs))
    # Resamples leave rows out.
    weights[1::5] = 0
    scores = numeric_gradient(component.logs, theta).T
    hessian = numeric_gradient(lambda point: component.derivatives(point).gradient(weights), theta)
    spread = scores.T @ (weights[:, None] * scores)

    exact = component.derivatives(theta)
    assert_close(exact.scores(), scores)
    assert_allclose(dense(exact.scores(slice(1, 3))), dense(exact.scores())[1:3], atol=1e-12)
    assert_close(exact.gradient(weights), weights @ scores)
    assert_close(exact.hessian(weights), hessian)
    assert_close(exact.curvature(weights), hessian + spread)


def check_stacked(component, thetas):
    """A stack of parameters gives what each gives alone."""
    logs = np.array([component.logs(theta) for theta in thetas])
    weights = np.random.default_rng(0).uniform(0.5, 2, logs.shape)
    gradients = [component.derivatives(theta).gradient(own) for theta, own in zip(thetas, weights, strict=True)]
    assert_allclose(component.logs(thetas), logs, rtol=1e-12, atol=1e-12)
    assert_close(component.gradient(thetas, weights), gradients, 1e-10)
    assert_close(component.gradient(thetas[0], weights[0]), gradients[0], 1e-10)
