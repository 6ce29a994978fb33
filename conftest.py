"""Marks the tests in tests/slow.txt, which `make test` leaves to `make test-slow`."""

from pathlib import Path

import pytest


def _slow_ids():
    lines = (Path(__file__).parent / "tests" / "slow.txt").read_text(encoding="utf-8").splitlines()
    return tuple(line for line in lines if line and not line.startswith("#"))


@pytest.fixture
def slow_ids():
    return _slow_ids()


# The marks must be there before pytest selects by them.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    listed = _slow_ids()
    for item in items:
        if item.nodeid.startswith(listed):
            item.add_marker(pytest.mark.slow)
