"""What users of R and Stata type by habit, which patsy would misread or refuse without a remedy."""

import ast
import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

_POWER = "In a formula ^ is not a power. Write I(x ** 2) for a square, or (a + b) ** 2 for all two-way interactions."
_UNIT_EFFECTS = (
    "reads as a random effect, which these formulas do not have: unit effects belong to MixedTPM. "
    "Write C(g) for a fixed effect of each group, or I(a | b) for 'a or b'."
)
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")

# Text that is never valid in a formula.
_SYNTAX = {
    r"#": "Stata's # is written a:b, and ## is a * b. A number needs no c., i.x is C(x), and c.x#c.x is I(x ** 2).",
    r"%\s*in\s*%": "R's %in% is written x.isin([...]) for membership, or a:b for nesting.",
    r"%%|%/%": "R's %% and %/% are written I(x % k) and I(x // k).",
    r"\|\|": "Write I((a > 1) | (b > 2)) for 'or'. A random effect such as (x || g) belongs to MixedTPM.",
    r"&&": "Write I((a > 1) & (b > 2)) for 'and'.",
    r"!(?!=)": "Write I(x == 0) or I(~condition) for 'not'.",
    r"\$": "Name the column alone, as in x rather than data$x.",
    r"`": "Write a column name with spaces as Q('my column').",
    r"(^|[-+*:(])\s*\.\s*($|[-+*:^)])": "A dot does not stand for the other columns. List them: ' + '.join(names).",
    r"\bas\.(factor|character|ordered)\b": "Write C(x) for a level each.",
    r"\bas\.(numeric|integer|double)\b": "Write x.astype(float) for a number.",
    r"\bis\.na\b": "Rows with missing covariates are left out before a formula runs. Make the indicator a column.",
}

_STATA_PREFIXES = {
    r"i|ibn": "C({0})",
    r"i?b\d+": "C({0}, Treatment(level))",
    r"c": "{0} alone",
    r"[Ll]": "lag({0})",
    r"[Ll]\d+": "lag({0}, k)",
    r"[DdSs]\d*": "I({0} - lag({0}))",
    r"[Ff]\d*": "the later value as a column first",
}

_FUNCTIONS = {
    **{name: f"Write np.{name}(x)." for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt")},
    **{name: f"Write np.{name}(x)." for name in ("floor", "ceil", "trunc", "sign", "sin", "cos", "tanh")},
    **dict.fromkeys(("factor", "ordered", "as_factor"), "Write C(x) for a level each."),
    **dict.fromkeys(("ifelse", "if_else", "cond"), "Write np.where(condition, a, b)."),
    **dict.fromkeys(("ns", "rcs", "s"), "Write bs(x, df=4) for a spline."),
    **dict.fromkeys(("cluster", "vce"), "Clusters go in fit(cov_type='cluster', cov_kwds={'groups': column})."),
    **dict.fromkeys(("TRUE", "FALSE"), "Write True or False."),
    "ln": "Write np.log(x).",
    "ceiling": "Write np.ceil(x).",
    "asinh": "Write np.arcsinh(x).",
    "pmax": "Write np.maximum(a, b).",
    "pmin": "Write np.minimum(a, b).",
    "poly": "Write x + I(x ** 2) for a polynomial, or bs(x, df=4) for a spline.",
    "cut": "Write pd.cut(x, [edges]).",
    "relevel": "Write C(x, Treatment(level)) to choose the first level.",
    "interaction": "Write C(a):C(b).",
    "offset": "There are no offsets. Enter the variable as a term, whose coefficient is then estimated.",
    "c": "Write a list as [1, 2, 3].",
    "diff": "Write I(x - lag(x)).",
}


def _without_strings(text: str) -> str:
    return _STRING.sub("''", text)


def check_text(formula: str) -> None:
    """Refuse the operators of other languages, before they are parsed."""
    bare = _without_strings(formula)
    for pattern, remedy in _SYNTAX.items():
        if re.search(pattern, bare):
            raise ValueError(f"Cannot read the formula {formula!r}. {remedy}")


def syntax_remedy(text: str) -> str:
    """Advice on text that could not be parsed."""
    bare = _without_strings(text)
    if "^" in bare:
        return _POWER
    if "|" in bare or "&" in bare:
        return "Put logic inside I(), as in I((a > 1) | (b > 2)). A random effect such as (1 | g) belongs to MixedTPM."
    return "Join terms with +, and write a column name with spaces as Q('my column')."


def name_remedy(name: str) -> str:
    """Advice on a name that is not defined, or nothing."""
    return _FUNCTIONS.get(name, "")


def check_terms(node: Any) -> None:
    """Refuse what would vanish from patsy's parse tree: a square written as a crossing, and `(x - 1 | g)`."""
    if node.type == "PYTHON_EXPR" and re.match(r"[01]\s*\|", node.token.extra):
        raise ValueError(f"({node.token.extra}) {_UNIT_EFFECTS}")
    names = [argument.token.extra if argument.type == "PYTHON_EXPR" else None for argument in node.args]
    is_power = node.type == "**" and names[0] is not None
    is_square = node.type in ("*", ":") and names[0] is not None and names[0] == names[1]
    if is_power or is_square:
        raise ValueError(
            f"Outside I(), {node.type} crosses terms, and {names[0]} crossed with itself is just {names[0]}. "
            f"For its square write I({names[0]} ** 2)."
        )
    for argument in node.args:
        check_terms(argument)


def check_expression(code: str, tree: ast.Expression, columns: Collection[Hashable], names: Mapping[str, Any]) -> None:
    """Refuse what is valid Python but was meant otherwise. `names` are the user's own variables."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            _check_prefix(node, columns, names)
        elif isinstance(node, ast.Compare):
            _check_precedence(code, node)
        elif isinstance(node, ast.BoolOp) and any(_names_column(value, columns) for value in node.values):
            raise ValueError(f"In {code}, write (a) & (b) for 'and' and (a) | (b) for 'or', with the brackets.")
        elif isinstance(node, ast.Call) and len(node.args) > 1 and _names_column(node, columns):
            name = getattr(node.func, "id", None)
            if name in ("max", "min") and name not in names:
                raise ValueError(f"In {code}, write np.{name}imum(a, b) to compare row by row.")
        elif is_bar(node) and _is_intercept(node):
            raise ValueError(f"({ast.unparse(node)}) {_UNIT_EFFECTS}")


def is_bar(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)


def _is_intercept(bar: Any) -> bool:
    return isinstance(bar.left, ast.Constant) and bar.left.value in (0, 1)


def _names_column(node: ast.AST, columns: Collection[Hashable]) -> bool:
    return any(isinstance(part, ast.Name) and part.id in columns for part in ast.walk(node))


def _check_prefix(node: ast.Attribute, columns: Collection[Hashable], names: Mapping[str, Any]) -> None:
    """Refuse Stata's i.x and its relatives. Users often have a variable called i or c as well."""
    if not isinstance(node.value, ast.Name) or node.attr not in columns:
        return
    prefix = node.value.id
    owner = pd.Series if prefix in columns else names.get(prefix)
    if hasattr(owner, node.attr):
        return
    for pattern, remedy in _STATA_PREFIXES.items():
        if re.fullmatch(pattern, prefix):
            raise ValueError(f"{prefix}.{node.attr} is Stata's notation. Write {remedy.format(node.attr)}.")


def _check_precedence(code: str, comparison: ast.Compare) -> None:
    """Refuse `a > 1 & b`, which Python reads as `a > (1 & b)`."""
    source = code.encode()
    for operand in (comparison.left, *comparison.comparators):
        if not (isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr)):
            continue
        before = source[comparison.col_offset : operand.col_offset].rstrip()
        if not before.endswith(b"("):
            raise ValueError(
                f"In {code}, & and | act before the comparison, unlike in R and Stata. "
                "Put each comparison in brackets, as in I((a > 1) & (b > 2))."
            )


def exclusive_or(left: Any, right: Any) -> Any:
    """`left ^ right` for truth values. On any other numbers it was meant as a power."""
    if not all(np.isin(np.asarray(side), (0, 1)).all() for side in (left, right)):
        raise ValueError(_POWER)
    return left ^ right


def bare_or(left: Any, right: Any) -> Any:
    """`left | right` as a whole term. Unless both are booleans, it was meant as a random slope."""
    if not all(np.asarray(side).dtype == bool for side in (left, right)):
        raise ValueError(f"it {_UNIT_EFFECTS}")
    return left | right
