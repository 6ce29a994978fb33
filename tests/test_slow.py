"""A slow test that is renamed must be renamed in slow.txt too, or it would quietly rejoin `make test`."""

from pathlib import Path


def test_the_listed_tests_exist(slow_ids):
    root = Path(__file__).parent.parent
    for test_id in slow_ids:
        path, name = test_id.split("[")[0].split("::")
        assert f"def {name}(" in (root / path).read_text(encoding="utf-8"), test_id
