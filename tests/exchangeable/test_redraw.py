from collections import Counter

import numpy as np
import pytest
from scipy import stats

from memarkov.exchangeable.redraw import redraw
from tests.support import all_rows, move_counts


@pytest.mark.parametrize("word", ["00101101", "0110010", "01202110", "00121202", "0123103", "3120321"])
def test_redraws_are_uniform_on_the_cell(word):
    row = np.array(list(map(int, word)))
    n, size = row.max() + 1, 20_000
    counts = move_counts(row, n)
    cell = {
        tuple(other)
        for other in all_rows(n, len(row))
        if other[0] == row[0] and (move_counts(other, n) == counts).all()
    }
    drawn = Counter(
        map(tuple, redraw(np.full(size, row[0]), np.tile(counts, (size, 1, 1)), np.random.default_rng(0)).T)
    )
    assert len(cell) > 1 and set(drawn) == cell
    assert stats.chisquare(list(drawn.values())).pvalue > 0.001


def test_unequal_lengths_keep_their_counts():
    rng = np.random.default_rng(0)
    rows = [rng.integers(5, size=length) for length in rng.integers(1, 30, 200)]
    counts = np.array([move_counts(row, 5) for row in rows])
    for row, own, drawn in zip(rows, counts, redraw(np.array([row[0] for row in rows]), counts, rng).T, strict=True):
        assert (
            drawn[0] == row[0] and (drawn[len(row) :] == -1).all() and (move_counts(drawn[: len(row)], 5) == own).all()
        )
