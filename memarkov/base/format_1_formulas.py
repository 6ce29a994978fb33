"""Keeps the meaning that formulas had when a file of format 1 was written."""

from dataclasses import replace
from typing import Any

from memarkov.data.factors import FORMAT_1


def migrate_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    """A recipe that rebuilds the saved design, from one of format 1 whose namespace is still in its saved form.

    Such a formula may hold `x ^ 2` or `(1 | g)`, which were Python's operators. In it `scale` was patsy's even if
    the user had another, and `g.map({...})` on text gave dummies. A marker in the namespace asks for that
    reading. It is plain data, so it is saved again with the fit.
    """
    options = recipe["options"]
    if options.get("namespace") is None:
        return recipe
    panel = recipe["panel"]
    frame = panel.covariates.frame.copy(deep=False)
    for name in frame.select_dtypes("category"):
        # Blank labels were removed in this way, which can also sort the others and so decide the first level.
        blanks = [label for label in frame[name].cat.categories if not str(label).strip()]
        frame[name] = frame[name].cat.remove_categories(blanks)
    return recipe | {
        "panel": replace(panel, covariates=replace(panel.covariates, frame=frame)),
        "options": options | {"namespace": options["namespace"] | {FORMAT_1: ("value", True)}},
    }
