from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from memarkov.numerics import chains


@pytest.mark.parametrize("seed", range(20))
def test_sparse_chains_against_averaged_powers(seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((6, 6)) + 0.3) * (rng.random((6, 6)) < 0.2) + np.eye(6)[rng.integers(6, size=6)]
    matrix /= matrix.sum(axis=1, keepdims=True)
    assert_allclose(chains.limit(matrix), np.linalg.matrix_power((matrix + np.eye(6)) / 2, 2**20), atol=1e-8)
    target, waiting, mean = np.arange(6) == 0, matrix.copy(), np.ones(6)
    for _ in range(5_000):
        waiting[:, 0] = 0
        mean, waiting = mean + waiting.sum(axis=1), waiting @ matrix
    assert_allclose(chains.mean_passage(matrix, target), np.where(waiting.sum(axis=1) > 1e-9, np.inf, mean), rtol=1e-7)


def test_nearly_absorbing_chains_keep_their_digits():
    a, b, c = Fraction(1, 10**17), Fraction(3, 10**15), Fraction(1, 2)
    matrix = np.array([[1 - a, a, 0], [0, 1 - b, b], [c, 0, 1 - c]], dtype=float)
    assert_allclose(chains.limit(matrix)[0], [float(1 / p / (1 / a + 1 / b + 1 / c)) for p in (a, b, c)], rtol=1e-13)
    assert chains.mean_passage(matrix, np.arange(3) == 2)[0] == pytest.approx(float(1 / a + 1 / b), rel=1e-13)


def test_periods():
    cycle = np.roll(np.eye(4), 1, axis=1)
    assert chains.period(cycle, np.arange(4)) == 4 and chains.period(cycle + cycle.T, np.arange(4)) == 2
    assert_allclose(chains.limit(cycle), 0.25)
