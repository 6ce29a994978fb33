"""What users of R and Stata type by habit, which patsy would misread or refuse without a remedy."""

import ast
import copy
import re
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import pandas as pd
from patsy.infix_parser import ParseNode

from memarkov.aliases import UserValue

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
    r"\bis\.na\b": "Blanks are filled in or left out before a formula runs. Make the indicator a column.",
}

# What to write for each prefix, as in i.x. The column's name goes in the braces.
_STATA_PREFIXES = {
    r"i|ibn": "C({0})",
    r"i?b\d+": "C({0}, Treatment(level))",
    r"c": "{0} alone",
    r"[Ll]": "lag({0})",
    r"[Ll]\d+": "lag({0}, k)",
    r"[DdSs]\d*": "I({0} - lag({0}))",
    r"[Ff]\d*": "the later value as a column first",
}

# Names that are not defined in Python.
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
    """Quotes may hold any character, so they are emptied before the text is searched."""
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


def check_terms(node: ParseNode) -> None:
    """Refuse what would vanish from patsy's parse tree: a square written as a crossing, and `(x - 1 | g)`."""
    source = _source(node)
    if source is not None and re.match(r"[01]\s*\|", source):
        raise ValueError(f"({source}) {_UNIT_EFFECTS}")
    if node.type in ("**", "*", ":"):
        left, right = map(_source, node.args)
        if left is not None and (node.type == "**" or left == right):
            raise ValueError(
                f"Outside I(), {node.type} crosses terms, and {left} crossed with itself is just {left}. "
                f"For its square write I({left} ** 2)."
            )
    for argument in node.args:
        check_terms(argument)


def _source(node: ParseNode) -> str | None:
    """The code of a node that is one Python expression. Numbers and operators have none."""
    if node.type == "PYTHON_EXPR":
        return node.token.extra
    return None


def check_expression(
    code: str, tree: ast.Expression, columns: Collection[Hashable], names: Mapping[str, object]
) -> None:
    """Refuse what is valid Python but was meant otherwise.

    Parameters
    ----------
    code : str
        One expression of a formula.
    tree : ast.Expression
        The same, parsed.
    columns : collection
        The names of the table's columns.
    names : dict
        The user's own variables.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            _check_prefix(node, columns, names)
            if node.attr == "nan_to_num":
                raise ValueError(
                    "Blanks are filled in or left out before a formula runs, so nan_to_num would do nothing. "
                    "Compute it as a column first."
                )
        elif isinstance(node, ast.Compare):
            _check_precedence(code, node)
        elif isinstance(node, ast.BoolOp) and _names_column(node, columns):
            raise ValueError(f"In {code}, write (a) & (b) for 'and' and (a) | (b) for 'or', with the brackets.")
        elif isinstance(node, ast.Call) and len(node.args) > 1 and _names_column(node, columns):
            name = getattr(node.func, "id", None)
            if name in ("max", "min") and name not in names:
                raise ValueError(f"In {code}, write np.{name}imum(a, b) to compare row by row.")
        elif isinstance(node, ast.BinOp) and _is_random_intercept(node):
            raise ValueError(f"({ast.unparse(node)}) {_UNIT_EFFECTS}")


def _is_random_intercept(node: ast.BinOp) -> bool:
    """Whether it is `1 | g` or `0 | g`."""
    return isinstance(node.op, ast.BitOr) and isinstance(node.left, ast.Constant) and node.left.value in (0, 1)


def _names_column(node: ast.AST, columns: Collection[Hashable]) -> bool:
    return any(isinstance(part, ast.Name) and part.id in columns for part in ast.walk(node))


def _check_prefix(node: ast.Attribute, columns: Collection[Hashable], names: Mapping[str, object]) -> None:
    """Refuse Stata's i.x and its relatives. Users often have a variable called i or c as well."""
    if not isinstance(node.value, ast.Name) or node.attr not in columns:
        return
    prefix = node.value.id
    owner = names.get(prefix)
    if prefix in columns:
        owner = pd.Series
    if hasattr(owner, node.attr):
        return
    for pattern, remedy in _STATA_PREFIXES.items():
        if re.fullmatch(pattern, prefix):
            raise ValueError(f"{prefix}.{node.attr} is Stata's notation. Write {remedy.format(node.attr)}.")


def _check_precedence(code: str, comparison: ast.Compare) -> None:
    """Refuse `a > 1 & b`, which Python reads as `a > (1 & b)`."""
    # The tree has no brackets, so they are looked for in the code. Its offsets count bytes.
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


def _exclusive_or(left: UserValue, right: UserValue) -> UserValue:
    """`left ^ right` for truth values. On any other numbers it was meant as a power."""
    for side in (left, right):
        if not np.isin(np.asarray(side), (0, 1)).all():
            raise ValueError(_POWER)
    return left ^ right


def _bare_or(left: UserValue, right: UserValue) -> UserValue:
    """`left | right` as a whole term. Unless both are booleans, it was meant as a random slope."""
    for side in (left, right):
        if np.asarray(side).dtype != bool:
            raise ValueError(f"it {_UNIT_EFFECTS}")
    return left | right


# Only the operands show whether ^ or | is a habit. So these functions, which look at them, stand in for the two.
GUARDS = {"_exclusive_or": _exclusive_or, "_bare_or": _bare_or}
_GUARDED_OPERATORS = {"_exclusive_or": ast.BitXor, "_bare_or": ast.BitOr}


def with_guards(tree: ast.AST) -> ast.AST:
    """An expression, changed in place so that it calls the `GUARDS`."""
    return _Guarding().visit(tree)


def without_guards(node: ast.AST) -> ast.AST:
    """A copy of part of an expression, with the guarded operators as they were typed."""
    return _Unguarding().visit(copy.deepcopy(node))


class _Guarding(ast.NodeTransformer):
    def visit_Expression(self, node: ast.Expression) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.body, ast.BinOp) and isinstance(node.body.op, ast.BitOr):
            node.body = self._call("_bare_or", node.body)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.BitXor):
            return self._call("_exclusive_or", node)
        return node

    @staticmethod
    def _call(guard: str, operation: ast.BinOp) -> ast.Call:
        return ast.Call(ast.Name(guard), [operation.left, operation.right], [])


class _Unguarding(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in _GUARDED_OPERATORS:
            left, right = node.args
            return ast.BinOp(left, _GUARDED_OPERATORS[node.func.id](), right)
        return node
