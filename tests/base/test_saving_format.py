"""Format version 2 stays as it is. If one of these fails, read format_2/README.md."""

import datetime
import decimal
import io
import json
import uuid
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import memarkov as mm
from memarkov.results.saving import data_records, model_records, records
from memarkov.results.saving.encoding import decode, encode
from tests.base.format_2.write import SCENARIOS

FOLDER = Path(__file__).parent / "format_2"
VALUES = json.loads((FOLDER / "values.json").read_text())


def parts(file):
    """A file's header, less the release that wrote it, and its other arrays."""
    arrays = dict(np.load(file))
    header = json.loads(arrays.pop("header").tobytes())
    del header["written_by"]
    return header, arrays


@pytest.mark.parametrize("name", VALUES)
def test_a_committed_file_gives_its_numbers(name):
    expected = VALUES[name]
    fit = mm.load(FOLDER / f"{name}.npz")
    assert fit.params.to_dict() == expected["params"]
    np.testing.assert_equal(fit.llf, expected["llf"])
    assert_allclose(fit.bse, expected["bse"], rtol=1e-10)
    if "matrix" in expected:
        assert_allclose(fit.transition_matrix(SCENARIOS.get(name)), expected["matrix"], atol=1e-9)


@pytest.mark.parametrize("name", VALUES)
def test_a_committed_file_is_written_again_as_it_is(name):
    again = io.BytesIO()
    mm.load(FOLDER / f"{name}.npz").save(again)
    again.seek(0)
    np.testing.assert_equal(parts(again), parts(FOLDER / f"{name}.npz"))


def keys_held(data, annotation):
    """Each (record, key) in some JSON data that has an annotation from `records`."""
    if isinstance(data, dict) and is_typeddict(annotation):
        annotations = get_type_hints(annotation)
        for key, item in data.items():
            yield annotation.__name__, key
            yield from keys_held(item, annotations[key])
        return
    items = [data]
    if isinstance(data, list):
        items = data
    elif isinstance(data, dict) and get_origin(annotation) is dict:
        items = data.values()
    for part in get_args(annotation):
        for item in items:
            yield from keys_held(item, part)


def test_the_committed_files_hold_every_key():
    held = set()
    for name in VALUES:
        header, _ = parts(FOLDER / f"{name}.npz")
        held.update(keys_held(header["content"], records.ResultsRecord))
    defined = set()
    for name, record in (vars(data_records) | vars(model_records) | vars(records)).items():
        if is_typeddict(record):
            defined.update((name, key) for key in get_type_hints(record))
    assert held == defined


FIRST_ARRAY = {"$column": [{"$array": 0}]}


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ({"a": [1, 2.5, None, True, "b"]}, {"a": [1, 2.5, None, True, "b"]}),
        ({"$array": 0}, {"$dict": [["$array", 0]]}),
        ({1: (2, 3)}, {"$dict": [[1, {"$tuple": [2, 3]}]]}),
        (-np.inf, {"$float": "-inf"}),
        (pd.Timestamp("2020-01-02 03:04"), {"$timestamp": "2020-01-02T03:04:00"}),
        (datetime.date(2020, 1, 2), {"$date": "2020-01-02"}),
        (pd.Timedelta(days=1), {"$timedelta": "P1DT0H0M0S"}),
        (pd.Period("2020-01", "M"), {"$period": ["2020-01-01 00:00:00", "M"]}),
        (pd.Interval(0, 1), {"$interval": [0, 1, "right"]}),
        (decimal.Decimal("1.10"), {"$decimal": "1.10"}),
        (uuid.UUID(int=1), {"$uuid": "00000000-0000-0000-0000-000000000001"}),
        (b"\x01", {"$bytes": "01"}),
        (np.arange(3), {"$array": 0}),
        (pd.Series([1.5]), FIRST_ARRAY),
        (pd.Series(["a", None]), {"$column": [{"$array": 0}, ["a"]]}),
        (pd.Series(["a"], dtype="category"), {"$column": [{"$array": 0}, ["a"], False]}),
        (pd.RangeIndex(3, name="n"), {"$range": [0, 3, 1, "n"]}),
        (pd.Index([5, 2, 9], name="n"), {"$index": [FIRST_ARRAY, "n"]}),
        (pd.MultiIndex.from_arrays([[5, 2, 9]]), {"$levels": [{"$index": [FIRST_ARRAY, None]}]}),
        (pd.DataFrame([[1.5]]), {"$frame": [{"$range": [0, 1, 1, None]}, {"$range": [0, 1, 1, None]}, [FIRST_ARRAY]]}),
        (sparse.csr_array(np.eye(2)), {"$sparse": [{"$array": 0}, {"$array": 1}, {"$array": 2}, [2, 2]]}),
    ],
)
def test_each_kind_of_value_keeps_its_tag(value, data):
    arrays = []
    assert encode(value, arrays) == data
    decoded = decode(data, {f"arr_{number}": array for number, array in enumerate(arrays)})
    assert type(decoded) is type(value)
    again = []
    assert encode(decoded, again) == data
    np.testing.assert_equal(again, arrays)
