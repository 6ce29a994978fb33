"""Reading one expression of a formula: which of its names are columns, the user's own, or patsy's."""

import ast
import builtins
from collections.abc import Hashable, Mapping
from numbers import Real

import pandas as pd

from memarkov.aliases import UserValue
from memarkov.data.design import habits
from memarkov.data.design.factors import FORMAT_1, PATSY_NAMES, Factor
from memarkov.data.design.variables import DURATION, ColumnFinder, Kind, Variable
from memarkov.report.text import listing

# In the namespace that is saved with a fit, this prefix marks a name that meant patsy's own, whatever the
# program that opens the file calls so. No variable can have such a name.
_PATSY_PREFIX = "patsy:"


def read_factor(
    code: str, kinds: Mapping[Hashable, Kind], visible: Mapping[str, UserValue], given: Mapping[str, UserValue]
) -> Factor:
    """Find an expression's columns and other names.

    Parameters
    ----------
    code : str
        One expression of a formula, such as "np.log(lag(x))".
    kinds : dict
        The kind of each column of the table.
    visible : dict
        All the user's variables.
    given : dict
        The part of `visible` that came from `namespace=`.

    Returns
    -------
    Factor
        It has yet to learn from the data.
    """
    parsed = _parse(code)
    is_format_1 = FORMAT_1 in given
    if not is_format_1:
        habits.check_expression(code, parsed, kinds, visible)
    if DURATION in given and kinds.get(DURATION) is Kind.DURATION:
        kinds = {name: kind for name, kind in kinds.items() if name != DURATION}
    finder = ColumnFinder(kinds, visible)
    tree = finder.visit(parsed)
    if kinds.get(DURATION) is Kind.DURATION:
        _check_duration(code, set(finder.variables.values()), visible)
    namespace = _outside_names(finder, kinds, visible, given)
    if not finder.variables:
        raise _unknown(code, kinds)
    for name, value in namespace.items():
        if isinstance(value, pd.Series | pd.DataFrame):
            raise ValueError(
                f"The formula uses {name!r}, whose rows cannot be matched to the panel's. Make it a column."
            )
    if not is_format_1:
        tree = habits.with_guards(tree)
    own_kinds = {key: kinds[variable.name] for key, variable in finder.variables.items()}
    return Factor.from_tree(code, tree, finder.variables, own_kinds, namespace)


def _check_duration(code: str, variables: set[Variable], visible: Mapping[str, UserValue]) -> None:
    """Refuse a lag of the length of the spell, and a use of its name that may mean a constant of the user's."""
    lags = [variable.lag for variable in variables if variable.name == DURATION]
    if any(lags):
        raise ValueError(f"In {code}, duration takes no lag(). It is already the length of the spell before the move.")
    if lags and len(variables) > 1 and isinstance(visible.get(DURATION), Real):
        raise ValueError(
            f"In {code}, duration could be the length of the spell or your own variable of that name. Rename yours, "
            "or pass namespace={'duration': duration} to use it."
        )


def _parse(code: str) -> ast.Expression:
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code} in the formula. {habits.syntax_remedy(code)}") from error
    if any(isinstance(node, ast.Lambda | ast.comprehension) for node in ast.walk(tree)):
        raise ValueError(f"A formula cannot hold a lambda or a comprehension, as {code} does. Define a function.")
    return tree


def _outside_names(
    finder: ColumnFinder,
    kinds: Mapping[Hashable, Kind],
    visible: Mapping[str, UserValue],
    given: Mapping[str, UserValue],
) -> dict[str, UserValue]:
    """The namespace of an expression: what its names mean, apart from the columns and Python's built-ins."""
    namespace: dict[str, UserValue] = {}
    if FORMAT_1 in given:
        namespace[FORMAT_1] = True
    for name in sorted(finder.called | finder.values):
        if _means_patsys(name, name in finder.called, visible, given):
            namespace[_PATSY_PREFIX + name] = True
        elif name in finder.lookups and isinstance(visible.get(name), pd.Series):
            # In g.map(scores) the index holds labels, not rows. As a dict it can be saved.
            namespace[name] = visible[name].to_dict()
        elif name in visible:
            namespace[name] = visible[name]
        elif not hasattr(builtins, name):
            raise _unknown(name, kinds)
    return namespace


def _means_patsys(name: str, is_called: bool, visible: Mapping[str, object], given: Mapping[str, object]) -> bool:
    """As in patsy, the user's names come first. But a constant such as `C = 3` cannot be what `C(g)` means."""
    if name not in PATSY_NAMES:
        return False
    if FORMAT_1 in given:
        return True
    if _PATSY_PREFIX + name in given:
        return is_called or name not in given
    if name not in visible or visible[name] is PATSY_NAMES[name]:
        return True
    return is_called and not callable(visible[name])


def _unknown(name: str, columns: Mapping[Hashable, Kind]) -> ValueError:
    advice = habits.name_remedy(name)
    if not advice:
        known = listing(map(repr, columns), 20)
        advice = f"The columns are {known}. Write a name with dots or spaces as Q('N.Eastern')."
    return ValueError(f"The formula uses {name!r}, which is neither a column nor a known function. {advice}")
