"""Bringing the content of an older file up to the current format. No model is built and no formula is run."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from memarkov.aliases import Array
from memarkov.data.clock import DAY
from memarkov.data.design.factors import FORMAT_1
from memarkov.data.panel import Panel
from memarkov.likelihood.layout import Layout
from memarkov.results.saving.namespace import MODULES

Content = dict[str, Any]

# A quoted label, whose brackets and commas mean nothing, or else one character.
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)
_POLYNOMIAL_SUFFIX = re.compile(r"\.(Constant|Linear|Quadratic|Cubic)$|\^\d+$")


def migrate_records(data: Any, version: int) -> Any:
    """The JSON data of a file of some format `version`, with the fields that each record has now."""
    if version >= 2 or not isinstance(data, list | dict):
        return data
    if isinstance(data, list):
        return [migrate_records(item, version) for item in data]
    if data.keys() == {"errors"}:
        # Version 1 had only the plain sandwich. Its factor for few clusters is in the saved covariance.
        fields = data["errors"]
        return {"errors": {"kind": fields["kind"], "clusters": fields["clusters"], "corrected": False}}
    return {key: migrate_records(value, version) for key, value in data.items()}


def migrate(content: Content, version: int) -> Content:
    """The decoded content of a file of some format `version`, as the current format has it."""
    if version < 2:
        content = _from_version_1(content)
    return content


def _from_version_1(content: Content) -> Content:
    recipe = content["recipe"]
    if recipe is not None:
        recipe = _recipe_from_version_1(recipe)
    return {"kind": content["kind"], "recipe": recipe, "values": _values_from_version_1(content["values"])}


def _recipe_from_version_1(recipe: Content) -> Content:
    """The `panel` and `options` from which today's code builds the model that was saved.

    A formula of version 1 may hold `x ^ 2` or `(1 | g)`, which were Python's operators. In it `scale` was patsy's
    even if the user had another, and `g.map({...})` on text gave dummies. A marker in the namespace asks for that
    reading. It is plain data, so it is saved again with the fit.
    """
    options = recipe["options"]
    panel = _with_hours_in_utc(recipe["panel"])
    if options.get("namespace") is None:
        return {"panel": panel, "options": options}
    namespace = {name: _public_entry(entry) for name, entry in options["namespace"].items()}
    namespace[FORMAT_1] = ("value", True)
    return {"panel": _without_blank_levels(panel), "options": options | {"namespace": namespace}}


def _with_hours_in_utc(panel: Panel) -> Panel:
    """Version 1 read times with a zone in UTC, unless all had one time of day. New data must be read so too."""
    if panel.clock is None or panel.clock.kind != "instant":
        return panel
    is_daily = (panel.clock.step or DAY) % DAY == 0 and np.ptp(panel.entry % DAY) == 0
    return panel if is_daily else replace(panel, clock=replace(panel.clock, utc=True))


def _without_blank_levels(panel: Panel) -> Panel:
    """Version 1 removed blank labels in this way, which can also sort the others and so decide the first level."""
    frame = panel.covariates.frame.copy(deep=False)
    for name in frame.select_dtypes("category"):
        blanks = [label for label in frame[name].cat.categories if not str(label).strip()]
        frame[name] = frame[name].cat.remove_categories(blanks)
    return replace(panel, covariates=replace(panel.covariates, frame=frame))


def _values_from_version_1(values: Content) -> Content:
    facts = values["facts"]
    return values | {
        # A saved fit keeps its BIC, which version 1 computed on nobs.
        "facts": facts | {"bic_size": facts["nobs"]},
        "term_positions": _terms_from_names(values["layout"], facts["conditional"]),
    }


def _public_entry(entry: tuple[Any, ...]) -> tuple[Any, ...]:
    """Version 1 named the private module that defines a function. Version 2 names the public one above it."""
    if entry[0] == "value":
        return entry
    _, module, member = entry
    while member is not None and module not in MODULES and "." in module:
        module = module.rpartition(".")[0]
    return "library", module, member


def _terms_from_names(layout: Layout, conditional: bool) -> dict[str, Array]:
    """Each term's positions in `params`, from names such as "b[0,1,g[T.b]:x]". A file may hold nothing else."""
    terms: dict[str, list[int]] = {}
    for position, name in enumerate(layout.param_names):
        prefix, _, inside = name.removesuffix("]").partition("[")
        if prefix in ("threshold", "shift"):
            terms.setdefault("Intercept", []).append(position)
        if prefix not in ("b", "pooled", "membership"):
            continue
        column = _split(inside, ",")[-1]
        # A conditional mixture's shares also depend on the first state, which is no term of its formula.
        if prefix == "membership" and conditional and column.startswith("first["):
            continue
        term = ":".join(_factor(part) for part in _split(column, ":"))
        terms.setdefault(term, []).append(position)
    return {term: np.array(positions) for term, positions in terms.items()}


def _factor(column: str) -> str:
    """A factor's name without the suffix of one of its columns."""
    parts = _split(column, "[")
    if len(parts) > 1 and column.endswith("]"):
        return "[".join(parts[:-1])
    return _POLYNOMIAL_SUFFIX.sub("", column)


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is outside all brackets. Any bracket closes any other, as in "(0, 1]"."""
    parts = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
        if token in ("(", "["):
            depth += 1
        elif token in (")", "]"):
            depth -= 1
    return parts
