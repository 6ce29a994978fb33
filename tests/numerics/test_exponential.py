import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from memarkov.numerics.exponential import Graph, exponentials, row_slopes, rows
from memarkov.numerics.passages import Passages

GRAPH = Graph.of(np.array([[0, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], dtype=bool))


def some_rates(scale, size=6):
    """The moves among the first three states have this scale, and those to the last stay slow."""
    rates = np.random.default_rng(0).uniform(0.1, 1, (len(GRAPH), size))
    return rates * np.where(GRAPH.destination == 3, min(scale, 1), scale)[:, None]


@pytest.mark.parametrize("scale", [1e-6, 1, 8, 1e3])
def test_values_equal_scipys(scale):
    rates = some_rates(scale)
    wanted = linalg.expm(np.moveaxis(GRAPH.generators(rates), -1, 0))
    origins = np.arange(6) % 4
    assert_allclose(np.moveaxis(exponentials(GRAPH, rates), -1, 0), wanted, rtol=1e-10, atol=1e-25)
    assert_allclose(rows(GRAPH, rates, origins).T, wanted[np.arange(6), origins], rtol=1e-10, atol=1e-25)


@pytest.mark.parametrize("rate", [1e-8, 1, 300])
def test_equal_rates_in_a_row_give_poisson_chances_however_small(rate):
    graph = Graph.of(np.eye(7, k=1, dtype=bool))
    found = rows(graph, np.full((6, 1), rate), np.zeros(1, dtype=int))[:6, 0]
    assert_allclose(found, stats.poisson.pmf(np.arange(6), rate), rtol=1e-9)


def test_a_slow_exit_survives_beside_rates_a_trillion_times_faster():
    graph = Graph.of(np.array([[0, 1, 0], [1, 0, 1], [0, 0, 0]], dtype=bool))
    found = rows(graph, np.array([[1e12], [3e12], [2.0]]), np.zeros(1, dtype=int))[:, 0]
    assert_allclose(found, [0.75 * np.exp(-0.5), 0.25 * np.exp(-0.5), -np.expm1(-0.5)], rtol=1e-9)


@pytest.mark.parametrize("scale", [1e-3, 1, 30, 1e9])
def test_derivatives_match_differences(scale):
    rates = some_rates(scale)
    origins = np.arange(6) % 3
    weights = np.random.default_rng(1).random((4, 6))

    def slopes(rates):
        first = np.zeros((8, 4, 6))
        second = np.zeros((8, 8, 6))
        for block in row_slopes(GRAPH, rates, origins, weights):
            first[..., block.chosen] = block.first
            second[..., block.chosen] = block.second
        return first, second

    def differences(function):
        factors = np.exp(1e-5 * np.eye(8))[..., None]
        return np.array([(function(rates * factor) - function(rates / factor)) / 2e-5 for factor in factors])

    first, second = slopes(rates)
    assert_allclose(first, differences(lambda rates: rows(GRAPH, rates, origins)), atol=1e-9)
    assert_allclose(second, differences(lambda rates: (slopes(rates)[0] * weights).sum(axis=1)), atol=1e-9)


@pytest.mark.parametrize("scale", [1e-4, 1, 20, 1e4])
def test_passages_that_share_their_rates_equal_those_that_do_not(scale):
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.repeat([0, 1, 2], [300, 5, 260]))
    lengths = rng.exponential(size=len(kinds)) * (np.arange(len(kinds)) > 0)
    origins = rng.integers(4, size=len(kinds))
    weights = rng.random((len(kinds), 4))
    rates = some_rates(scale, 3)
    found = []
    for own_kinds, own_rates in ((kinds, rates), (np.arange(len(kinds)), rates[:, kinds])):
        passages = Passages(GRAPH, own_kinds, lengths, origins)
        first = np.zeros((8, 4, len(kinds)))
        second = 0
        for block in passages.slopes(own_rates, weights):
            first[..., block.chosen] = block.first
            second += block.second.sum(axis=-1)
        wanted = np.einsum("psm,ms->pm", first, weights)
        assert_allclose(passages.gradients(own_rates, weights), wanted, rtol=1e-7, atol=1e-10)
        found.append((passages.rows(own_rates), first, second))
    for shared, alone in zip(*found, strict=True):
        assert_allclose(shared, alone, rtol=1e-8, atol=1e-11)
