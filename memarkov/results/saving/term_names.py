"""What a file of version 1 says only through the names of its parameters: their terms, and their groups."""

import re

import numpy as np

from memarkov.aliases import Array

# A quoted label, whose brackets and commas mean nothing, or else one character.
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)
_POLYNOMIAL_SUFFIX = re.compile(r"\.(Constant|Linear|Quadratic|Cubic)$|\^\d+$")


def terms_from_names(param_names: list[str], conditional: bool) -> dict[str, Array]:
    """Each term's positions among the parameters, from names such as "b[0,1,g[T.b]:x]"."""
    terms: dict[str, list[int]] = {}
    for position, name in enumerate(param_names):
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


def names_a_group(name: str) -> bool:
    """Whether a name ends in the label of a Bayesian group, as "b[0,1,x,g=a x=1]" and "b[0,1,Intercept,all]" do."""
    _, _, inside = name.removesuffix("]").partition("[")
    last = _split(inside, ",")[-1].strip('"')
    return last == "all" or len(_split(last, "=")) > 1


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
