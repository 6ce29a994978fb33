"""The manual's examples run, and what it quotes is real."""

import inspect
import re
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import memarkov as mm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/models/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_examples_run_and_print_what_is_shown(page, capsys):
    matplotlib.use("agg")
    exec("\n".join(blocks(page, "python")), {"__name__": "example"})
    printed, figures = capsys.readouterr().out, pyplot.get_fignums()
    pyplot.close("all")
    assert printed or figures
    for shown in blocks(page, "text"):
        assert " ".join(shown.split()) in " ".join(printed.split())


def test_the_tests_named_for_the_papers_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "papers.md").read_text(encoding="utf-8"))
    assert named and not [name for name in named if f"def {name}(" not in source]


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert not [name for name in mm.__all__ if f"memarkov.{name}" not in reference and name != "__version__"]
    for module in (mm, mm.graphics, mm.datasets):
        for name in set(module.__all__) - {"__version__"}:
            item = getattr(module, name)
            members = (
                inspect.getmembers(item, lambda m: inspect.isroutine(m) or isinstance(m, property))
                if inspect.isclass(item)
                else []
            )
            assert item.__doc__ and not [
                key for key, member in members if not key.startswith("_") and not inspect.getdoc(member)
            ], name
