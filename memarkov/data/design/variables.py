"""The columns that a formula's expressions read, and the types in which they see them."""

import ast
import enum
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from memarkov.report.text import listing

_MISSING_VALUE_METHODS = ("fillna", "isna", "isnull", "notna", "notnull", "isnan")


class Variable(NamedTuple):
    """A column of the data, `lag` steps back."""

    name: Hashable
    lag: int = 0

    @property
    def label(self) -> str:
        return f"lag({self.name}, {self.lag})" if self.lag else str(self.name)


Columns = Mapping[Variable, pd.Series]


class Kind(enum.Enum):
    """What a column was in the user's table. Reading it makes text categorical, and may make integers floats."""

    CATEGORY = enum.auto()
    INTEGER = enum.auto()
    STATE = enum.auto()
    OTHER = enum.auto()

    @classmethod
    def of(cls, dtype: Any) -> "Kind":
        if isinstance(dtype, pd.CategoricalDtype):
            return cls.CATEGORY
        return cls.INTEGER if pd.api.types.is_integer_dtype(dtype) else cls.OTHER


class ColumnFinder(ast.NodeTransformer):
    """Replaces each use of a column, with the lags around it, by a generated name, and collects the other names."""

    def __init__(self, columns: Collection[Hashable], visible: Mapping[str, Any]) -> None:
        self.columns = columns
        self.visible = visible
        self.lag = 0
        self.variables: dict[str, Variable] = {}
        self.called: set[str] = set()
        self.values: set[str] = set()
        self.lookups: set[str] = set()

    def _column(self, name: Hashable) -> ast.Name:
        key = f"_column_{len(self.variables)}"
        self.variables[key] = Variable(name, self.lag)
        return ast.Name(key)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.columns:
            return self._column(node.id)
        self.values.add(node.id)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            _check_method(node.func)
            if getattr(node.func, "attr", None) == "map":
                self.lookups.update(argument.id for argument in node.args if isinstance(argument, ast.Name))
            return self.generic_visit(node)
        if node.func.id == "Q":
            return self._quoted(node)
        if node.func.id == "lag":
            return self._lagged(node)
        self.called.add(node.func.id)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _quoted(self, node: ast.Call) -> ast.AST:
        argument = node.args[0] if len(node.args) == 1 else node
        if isinstance(argument, ast.Name) and isinstance(self.visible.get(argument.id), str):
            self.values.add(argument.id)
            name = self.visible[argument.id]
        else:
            try:
                name = ast.literal_eval(argument)
            except ValueError as error:
                raise ValueError(f"Write {ast.unparse(node)} with one name in quotes: Q('my column').") from error
        if name not in self.columns:
            raise ValueError(f"The formula uses {name!r}, which is not a column.")
        return self._column(name)

    def _lagged(self, node: ast.Call) -> ast.AST:
        given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        steps = getattr(given[0], "value", None) if given else 1
        if not node.args or len(given) > 1 or not isinstance(steps, int) or steps < 1:
            raise ValueError(
                f"Write {ast.unparse(node)} as lag(x), or as lag(x, k) with a whole number k of 1 or more."
            )
        self.lag += steps
        inner = self.visit(node.args[0])
        self.lag -= steps
        return inner


def _check_method(method: ast.AST) -> None:
    if not isinstance(method, ast.Attribute) or method.attr not in _MISSING_VALUE_METHODS:
        return
    # A mapping makes missing values of its own, for the labels that it does not list.
    follows_map = isinstance(method.value, ast.Call) and getattr(method.value.func, "attr", None) == "map"
    if not follows_map:
        raise ValueError(
            f"Rows with missing covariates are left out before a formula runs, so {method.attr} would do nothing. "
            "Compute it as a column first."
        )


def input_type(column: pd.Series, kind: Kind, use: ast.AST | None) -> Any:
    """The dtype that a column had in the user's table, given the node that it is an operand of."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = column.cat.categories
        if kind is Kind.CATEGORY:
            return column.dtype
        if labels.inferred_type == "string" and _only_reads_labels(use):
            return column.dtype
        if labels.inferred_type == "string" and kind is Kind.STATE and isinstance(use, ast.Compare):
            return pd.CategoricalDtype(labels, ordered=True)
        return label_type(column.dtype)
    if kind is Kind.INTEGER:
        return np.dtype(np.int64)
    return column.infer_objects().dtype


def label_type(dtype: pd.CategoricalDtype) -> Any:
    return pd.Series(dtype.categories).infer_objects().dtype


def _only_reads_labels(use: ast.AST | None) -> bool:
    """Whether text gives the same result as a categorical here, which is far quicker."""
    if isinstance(use, ast.Attribute):
        return use.attr in ("str", "isin")
    return (
        isinstance(use, ast.Compare)
        and isinstance(use.ops[0], ast.Eq | ast.NotEq)
        and isinstance(use.comparators[0], ast.Constant)
    )


def conform(column: pd.Series, dtype: Any, label: str) -> pd.Series:
    """A column in the dtype that the fitted one had, so that an expression means the same on both."""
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
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return _as_times(column, dtype, label)
    return column


def _as_categories(column: pd.Series, dtype: pd.CategoricalDtype, label: str) -> pd.Series:
    given = column.astype("category").cat
    categories = dtype.categories
    if given.categories.equals(categories) and given.ordered == dtype.ordered:
        return column.astype("category")
    given = given.remove_unused_categories().cat
    position = {category: code for code, category in enumerate(categories)}
    unseen = [category for category in given.categories if category not in position]
    if unseen and dtype.ordered:
        raise ValueError(
            f"{label} has {listing(map(repr, unseen))}, but the fitted levels are {listing(map(repr, categories))}."
        )
    if unseen:
        position |= {category: len(position) + i for i, category in enumerate(unseen)}
        categories = pd.Index(list(position), tupleize_cols=False)
    codes = np.array([position[category] for category in given.categories], dtype=np.int64)
    return pd.Series(pd.Categorical.from_codes(codes[given.codes], categories, ordered=dtype.ordered))


def _as_numbers(column: pd.Series, dtype: Any, label: str) -> pd.Series:
    if column.dtype.kind not in "biuf":
        if len(column):
            raise ValueError(f"{label} was fitted as a number, but here it holds {column.iloc[0]!r}.")
        return column.astype(dtype)
    with np.errstate(invalid="ignore"):
        cast = column.to_numpy().astype(dtype)
    # A value between two whole numbers, such as a mean, is kept as it is.
    return pd.Series(cast) if np.array_equal(cast, column) else column


def _as_times(column: pd.Series, dtype: Any, label: str) -> pd.Series:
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
