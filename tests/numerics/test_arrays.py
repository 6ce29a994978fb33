import numpy as np
import pytest

from memarkov.numerics.arrays import tally


@pytest.mark.parametrize("size", [1, 7, 128, 129])
@pytest.mark.parametrize("length", [0, 9, 300_000, 300_001])
def test_tally_is_bincount(size, length):
    values = np.random.default_rng(length).integers(size, size=length, dtype=np.int16)
    assert (tally(values, size) == np.bincount(values, minlength=size)).all()
