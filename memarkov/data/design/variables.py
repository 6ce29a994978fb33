"""The columns that a formula's expressions read, and the types in which they see them."""

import ast
import enum
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from memarkov.report.text import listing

# In a formula, the steps so far in the origin state.
DURATION = "duration"

_MISSING_VALUE_METHODS = ("fillna", "isna", "isnull", "notna", "notnull", "isnan")


class Variable(NamedTuple):
    """A column of the data, `lag` steps back."""

    name: Hashable
    lag: int = 0

    @property
    def label(self) -> str:
        """The variable as a formula writes it."""
        if self.lag:
            return f"lag({self.name}, {self.lag})"
        return str(self.name)


# The values of some variables, all on the same rows.
Columns: TypeAlias = Mapping[Variable, pd.Series]
Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype


class Kind(enum.Enum):
    """What a column was in the user's table. Reading it makes text categorical, and may make integers floats."""

    CATEGORY = enum.auto()
    INTEGER = enum.auto()
    STATE = enum.auto()
    # No column, but the length of the spell.
    DURATION = enum.auto()
    OTHER = enum.auto()

    @classmethod
    def of(cls, dtype: Dtype) -> "Kind":
        """The kind of any column but the state's."""
        if isinstance(dtype, pd.CategoricalDtype):
            return cls.CATEGORY
        if pd.api.types.is_integer_dtype(dtype):
            return cls.INTEGER
        return cls.OTHER


class ColumnFinder(ast.NodeTransformer):
    """Replaces each use of a column, with the lags around it, by a generated name, and collects the other names.

    Parameters
    ----------
    columns : collection
        The names of the table's columns.
    visible : dict
        The user's variables. One of them may hold a column's name, as in `Q(name)`.

    Attributes
    ----------
    variables : dict
        The variable behind each generated name. The first is `_column_0`.
    called, values : set of str
        The other names that are called, and those that are read.
    lookups : set of str
        The names that are passed to a `map` method.
    """

    def __init__(self, columns: Collection[Hashable], visible: Mapping[str, object]) -> None:
        self.variables: dict[str, Variable] = {}
        self.called: set[str] = set()
        self.values: set[str] = set()
        self.lookups: set[str] = set()
        self._columns = columns
        self._visible = visible
        # The sum of the lag() calls around the node that is being visited.
        self._lag = 0

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._columns:
            return self._column(node.id)
        self.values.add(node.id)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            _refuse_missing_value_method(node.func)
            if _calls_map(node):
                self.lookups.update(argument.id for argument in node.args if isinstance(argument, ast.Name))
            return self.generic_visit(node)
        if node.func.id == "Q":
            return self._quoted(node)
        if node.func.id == "lag":
            return self._lagged(node)
        # The function's own name is not visited, since a column may have the same name.
        self.called.add(node.func.id)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _column(self, name: Hashable) -> ast.Name:
        key = f"_column_{len(self.variables)}"
        self.variables[key] = Variable(name, self._lag)
        return ast.Name(key)

    def _quoted(self, call: ast.Call) -> ast.AST:
        """The column in `Q('name')`."""
        remedy = f"Write {ast.unparse(call)} with one name in quotes: Q('my column')."
        if len(call.args) != 1:
            raise ValueError(remedy)
        argument = call.args[0]
        if isinstance(argument, ast.Name) and isinstance(self._visible.get(argument.id), str):
            self.values.add(argument.id)
            name = self._visible[argument.id]
        else:
            try:
                name = ast.literal_eval(argument)
            except ValueError as error:
                raise ValueError(remedy) from error
        if name not in self._columns:
            raise ValueError(f"The formula uses {name!r}, which is not a column.")
        return self._column(name)

    def _lagged(self, call: ast.Call) -> ast.AST:
        """The expression in `lag(expression, k)`, with each of its columns k steps further back."""
        steps = _steps_back(call)
        self._lag += steps
        inner = self.visit(call.args[0])
        self._lag -= steps
        return inner


def _steps_back(call: ast.Call) -> int:
    """The k of `lag(x, k)`, which is 1 if left out."""
    options = call.args[1:] + [keyword.value for keyword in call.keywords]
    if call.args and not options:
        return 1
    if call.args and len(options) == 1 and isinstance(options[0], ast.Constant):
        steps = options[0].value
        if isinstance(steps, int) and steps >= 1:
            return steps
    raise ValueError(f"Write {ast.unparse(call)} as lag(x), or as lag(x, k) with a whole number k of 1 or more.")


def _calls_map(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "map"


def _refuse_missing_value_method(method: ast.AST) -> None:
    if not isinstance(method, ast.Attribute) or method.attr not in _MISSING_VALUE_METHODS:
        return
    # A mapping makes missing values of its own, for the labels that it does not list.
    if not _calls_map(method.value):
        raise ValueError(
            f"Blanks are filled in or left out before a formula runs, so {method.attr} would do nothing. "
            "Compute it as a column first."
        )


def input_type(column: pd.Series, kind: Kind, use: ast.AST | None) -> Dtype:
    """The dtype in which an expression should see a column, so that it acts as it did in the user's table.

    Parameters
    ----------
    column : Series
        As it was read from the panel.
    kind : Kind
        What it was in the table.
    use : ast.AST or None
        The node that it is an operand of.
    """
    if not isinstance(column.dtype, pd.CategoricalDtype):
        if kind in (Kind.INTEGER, Kind.DURATION):
            return np.dtype(np.int64)
        return column.infer_objects().dtype
    if kind is Kind.CATEGORY:
        return column.dtype
    labels = column.cat.categories
    if labels.inferred_type == "string":
        if _only_reads_labels(use):
            return column.dtype
        if kind is Kind.STATE and isinstance(use, ast.Compare):
            # States compare in the panel's order, and text would compare in the alphabet's.
            return pd.CategoricalDtype(labels, ordered=True)
    return label_type(column.dtype)


def label_type(dtype: pd.CategoricalDtype) -> Dtype:
    """The dtype that a categorical's labels have as a plain column."""
    return pd.Series(dtype.categories).infer_objects().dtype


def _only_reads_labels(use: ast.AST | None) -> bool:
    """Whether text gives the same result as a categorical here, which is far quicker."""
    if isinstance(use, ast.Attribute):
        return use.attr in ("str", "isin")
    if isinstance(use, ast.Compare):
        return isinstance(use.ops[0], ast.Eq | ast.NotEq) and isinstance(use.comparators[0], ast.Constant)
    return False


def holds_times(dtype: Dtype) -> bool:
    """Whether a dtype is for dates, durations or periods."""
    return dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype)


def conform(column: pd.Series, dtype: Dtype, label: str) -> pd.Series:
    """A column in the dtype that the fitted one had, so that an expression means the same on both.

    Parameters
    ----------
    column : Series (rows,)
    dtype : dtype
    label : str
        The column's name in an error message.
    """
    if isinstance(dtype, pd.CategoricalDtype):
        return _as_categories(column, dtype, label)
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = pd.Series(column.cat.categories).infer_objects()
        column = labels.take(column.cat.codes.to_numpy()).reset_index(drop=True)
    elif column.dtype == object:
        column = column.infer_objects()
    if column.dtype == dtype:
        return column
    if dtype.kind in "biuf":
        return _as_numbers(column, dtype, label)
    if holds_times(dtype):
        return _as_times(column, dtype, label)
    return column


def _as_categories(column: pd.Series, dtype: pd.CategoricalDtype, label: str) -> pd.Series:
    """The fitted labels keep their codes. New ones follow them, unless the labels have an order."""
    column = column.astype("category")
    categories = dtype.categories
    if column.cat.categories.equals(categories) and column.cat.ordered == dtype.ordered:
        return column
    column = column.cat.remove_unused_categories()
    position = {category: code for code, category in enumerate(categories)}
    unseen = [category for category in column.cat.categories if category not in position]
    if unseen and dtype.ordered:
        raise ValueError(
            f"{label} has {listing(map(repr, unseen))}, but the fitted levels are {listing(map(repr, categories))}."
        )
    if unseen:
        for category in unseen:
            position[category] = len(position)
        categories = pd.Index(list(position), tupleize_cols=False)
    recoding = np.array([position[category] for category in column.cat.categories], dtype=np.int64)
    codes = recoding[column.cat.codes]
    return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=dtype.ordered))


def _as_numbers(column: pd.Series, dtype: Dtype, label: str) -> pd.Series:
    if column.dtype.kind not in "biuf":
        if len(column):
            raise ValueError(f"{label} was fitted as a number, but here it holds {column.iloc[0]!r}.")
        return column.astype(dtype)
    with np.errstate(invalid="ignore"):
        cast = column.to_numpy().astype(dtype)
    if np.array_equal(cast, column):
        return pd.Series(cast)
    # A value between two whole numbers, such as a mean, is kept as it is.
    return column


def _as_times(column: pd.Series, dtype: Dtype, label: str) -> pd.Series:
    zone = getattr(dtype, "tz", None)
    try:
        if column.dtype.kind in "biuf":
            raise TypeError("A number is no time.")
        if dtype.kind != "M":
            return column.astype(dtype)
        times = pd.to_datetime(column)
        if times.dt.tz is None or zone is None:
            return times.dt.tz_localize(zone)
        return times.dt.tz_convert(zone)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} was fitted as {dtype}, which its values here are not: {error}") from error


def names_of(variables: Iterable[Variable]) -> list[Hashable]:
    """The columns that some variables read, each once, in order."""
    return list(dict.fromkeys(variable.name for variable in variables))
