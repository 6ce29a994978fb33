import json
import os
from pathlib import Path

import pandas as pd
import pytest

import memarkov as mm


@pytest.fixture(scope="session")
def union_frame():
    return mm.datasets.load_union()


@pytest.fixture(scope="session")
def union(union_frame):
    return mm.Panel.from_long(union_frame, "union", unit="nr", time="year")


@pytest.fixture(scope="session")
def students():
    return mm.Panel.from_counts(mm.datasets.load_students(), origin="from", destination="to", count="count")


@pytest.fixture(scope="session")
def reference_folder():
    if "MEMARKOV_REFERENCE" not in os.environ:
        pytest.skip("MEMARKOV_REFERENCE is not set")
    return Path(os.environ["MEMARKOV_REFERENCE"])


@pytest.fixture(scope="session")
def read_reference(reference_folder):
    return lambda name: pd.read_csv(reference_folder / "data" / f"{name}.csv")


@pytest.fixture(scope="session")
def expected(reference_folder):
    return json.loads((reference_folder / "expected.json").read_text())
