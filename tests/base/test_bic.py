"""BIC's sample size is the larger of the number of sequences and their mean number of moves."""

import numpy as np
import pytest

import memarkov as mm
from tests.support import mixed_rows, simulate_rows


def sample_size(fit):
    return np.exp((fit.bic + 2 * fit.llf) / fit.df_model)


def test_bic_finds_the_order_of_two_long_sequences():
    matrices = np.tile([[0.7, 0.3], [0.4, 0.6]], (80, 1, 1))
    rows = simulate_rows(matrices, 1000, np.random.default_rng(0))
    chosen = []
    for pair in rows.reshape(40, 2, -1):
        panel = mm.Panel.from_sequences(pair.tolist())
        fits = {order: mm.MarkovChain(panel, order=order).fit() for order in range(1, 5)}
        chosen.append(mm.compare(fits)["bic"].idxmin())
    assert chosen.count(1) >= 39


@pytest.mark.parametrize(
    ("sequences", "frequencies", "nobs", "size"),
    [
        (["abb", "baa", "aab", "bba"], None, 4, 4),
        (["abbaabab", "baab"], None, 2, 5),
        (["abbaabab", "baab"], [3, 1], 4, 6),
        (["abbaabab", "baab"], [30, 10], 40, 40),
        (["abbaabab", "baab"], [1, 0], 7, 7),
        (["abbaabab"], None, 7, 7),
        (["abb..aabab", "baab"], None, 2, 5),
    ],
)
def test_the_sample_size(sequences, frequencies, nobs, size):
    rows = [[None if state == "." else state for state in sequence] for sequence in sequences]
    panel = mm.Panel.from_sequences(rows, freq_weights=frequencies)
    for model in (mm.MarkovChain, mm.RegressionTPM):
        fit = model(panel).fit()
        assert fit.nobs == nobs
        assert sample_size(fit) == pytest.approx(size)


def test_the_sample_size_of_a_count_table_is_its_moves(students):
    fit = mm.MarkovChain(students).fit()
    assert sample_size(fit) == pytest.approx(students.transition_counts().to_numpy().sum())


def test_the_search_over_classes_uses_the_same_size():
    search = mm.FiniteMarkovMixture.select(mm.Panel.from_wide(mixed_rows(8, 61)), max_components=2)
    table = search.table
    assert table["bic"].tolist() == pytest.approx((-2 * table["llf"] + np.log(60) * table["df_model"]).tolist())
