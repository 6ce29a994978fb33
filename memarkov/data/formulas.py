"""Formulas. This is the only module that imports patsy.

Each factor is evaluated here, on every row, and patsy only codes and multiplies the values. That lets a
transform learn from all the data, while the design matrix is built for the distinct rows alone.
"""

import ast
import builtins
import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from memarkov.data.frames import factorize, plain
from memarkov.data.states import check_labels, sort_labels
from memarkov.numerics.arrays import Array, blocks
from memarkov.report import listing, users_frame

MAX_COLUMNS = 1_000
_MAX_REPEATED_ROWS = 20_000_000
_PATSY = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}


class Variable(NamedTuple):
    """A column of the data, `lag` steps back."""

    name: Hashable
    lag: int = 0


Columns = Mapping[Variable, pd.Series]


def sides(formula: str) -> tuple[str | None, str]:
    """The left side if there is a tilde outside all brackets, and the right side."""
    found = re.fullmatch(r"((?:[^~()]|\([^()]*\))*)~(.*)", formula, re.DOTALL)
    return (found[1].strip(), found[2].strip()) if found else (None, formula.strip())


def split_formula(formula: str) -> tuple[str, str]:
    """The state column and the right-hand side. A bare name has the right-hand side "1"."""
    if not isinstance(formula, str):
        raise TypeError(f"A formula is text such as 'state ~ x', not a {type(formula).__name__}.")
    left, right = sides(formula)
    left, right = (left, right) if left is not None else (right, "1")
    if not left:
        raise ValueError(f"The formula {formula!r} needs the state column on its left, as in 'state ~ x'.")
    if left.startswith(("Q(", "C(")) and left.endswith(")"):
        left = left[2:-1].strip().strip("'\"")
    return left, right or "1"


def parse_constraints(constraints: Any, names: list[str]) -> tuple[Array, Array]:
    """R and q of the hypothesis R b = q, from anything that statsmodels' tests accept."""
    try:
        parsed = patsy.DesignInfo(names).linear_constraint(constraints)
    except patsy.PatsyError as error:
        raise ValueError(f"Cannot read the hypothesis: {error}\nThe parameters are {listing(names, 12)}.") from error
    return parsed.coefs, parsed.constants.ravel()


def _callers_names() -> dict[str, Any]:
    """The variables visible where the user called into this package."""
    frame = users_frame()[0]
    return {**frame.f_globals, **frame.f_locals} if frame else {}


class _ColumnFinder(ast.NodeTransformer):
    """Replaces each column, with the lags around it, by a generated name, and collects the other names."""

    def __init__(self, columns: Collection[Hashable]) -> None:
        self.columns, self.lag = columns, 0
        self.variables: dict[str, Variable] = {}
        self.others: set[str] = set()

    def _column(self, name: Hashable) -> ast.Name:
        self.variables[key := f"_column_{len(self.variables)}"] = Variable(name, self.lag)
        return ast.Name(key)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.columns:
            return self._column(node.id)
        self.others.add(node.id)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        called = node.func.id if isinstance(node.func, ast.Name) else None
        if called == "Q":
            if (name := ast.literal_eval(node.args[0])) not in self.columns:
                raise ValueError(f"The formula uses {name!r}, which is not a column.")
            return self._column(name)
        if called == "lag":
            steps = [
                getattr(value, "value", None) for value in [*node.args[1:], *(k.value for k in node.keywords)]
            ] or [1]
            if not node.args or len(steps) > 1 or not isinstance(steps[0], int) or steps[0] < 1:
                raise ValueError(
                    f"Write {ast.unparse(node)} as lag(x), or as lag(x, k) with a whole number k of 1 or more."
                )
            self.lag += steps[0]
            inner = self.visit(node.args[0])
            self.lag -= steps[0]
            return inner
        if (used := getattr(node.func, "attr", None)) in ("fillna", "isna", "isnull", "notna", "notnull", "isnan"):
            raise ValueError(
                f"Rows with missing covariates are left out before a formula runs, so {used} would do nothing. "
                "Compute it as a column first."
            )
        if called is None:
            return self.generic_visit(node)
        self.others.add(called)
        node.args, node.keywords = [self.visit(a) for a in node.args], [self.visit(k) for k in node.keywords]
        return node


@dataclass
class _Factor:
    """One expression of a formula, and what it learned: transform states, levels and contrast."""

    name: str
    code: patsy.EvalFactor
    variables: dict[str, Variable]
    state: dict[str, Any] = field(default_factory=dict)
    levels: list[Any] | None = None
    contrast: Any = None

    @property
    def is_direct(self) -> bool:
        return self.code.code.isidentifier() or self.code.code.startswith(("C(_column_0)", "C(_column_0,"))

    def _inputs(self, columns: Columns, rows: Any = slice(None)) -> dict[str, pd.Series]:
        inputs = {key: columns[variable].iloc[rows].reset_index(drop=True) for key, variable in self.variables.items()}
        for key, column in inputs.items():
            if column.dtype == object:
                inputs[key] = column.infer_objects()
            elif not self.is_direct and column.dtype == "category" and column.cat.categories.dtype.kind in "biuf":
                # Inside an expression, numeric labels are numbers.
                inputs[key] = column.astype(column.cat.categories.dtype)
        return inputs

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except patsy.PatsyError as error:
            raise ValueError(f"Cannot evaluate {self.name} in the formula: {error.__cause__ or error}") from error

    def _run(self, inputs: dict[str, pd.Series]) -> Any:
        with self._explaining():
            return self.code.eval(self.state, inputs)

    def learn(self, columns: Columns, copies: Array | None, environment: patsy.EvalEnvironment) -> Any:
        """Fix the transforms and levels from the data, and return the values."""
        inputs = taught = self._inputs(columns)
        passes = self.code.memorize_passes_needed(self.state, environment)
        if passes and copies is not None:
            if copies.sum() > _MAX_REPEATED_ROWS:
                raise ValueError(
                    f"{self.name} cannot learn from over {_MAX_REPEATED_ROWS:,} counted rows. "
                    "Transform the column first."
                )
            taught = self._inputs(columns, np.repeat(np.arange(len(copies)), copies.astype(np.int64)))
        for turn in range(passes):
            with self._explaining():
                self.code.memorize_chunk(self.state, turn, taught)
                self.code.memorize_finish(self.state, turn)
        value = self._run(inputs)
        if self._is_categorical(value):
            self._learn_levels(value, copies)
        result = self._coded(value, len(next(iter(inputs.values()))))
        if not self.is_direct and not self._is_row_wise(columns, inputs, result):
            raise ValueError(
                f"{self.name} depends on other rows, and a formula sees only the rows of the moves, in another order. "
                "Use center(), standardize() or lag(), or compute it as a column first."
            )
        return result

    def _is_categorical(self, value: Any) -> bool:
        if hasattr(value, "contrast"):
            return True
        kind = getattr(value, "dtype", np.dtype(float))
        if kind.kind in "mM" or isinstance(kind, pd.PeriodDtype):
            raise ValueError(
                f"{self.name} holds dates. Use `elapsed` for a trend in steps, or C({self.name}) for a level each."
            )
        return not pd.api.types.is_numeric_dtype(kind) or kind.kind == "b"

    def _learn_levels(self, value: Any, copies: Array | None) -> None:
        declared = hasattr(value, "contrast")
        data = pd.Series(value.data if declared else value)
        self.contrast = value.contrast if declared else None
        seen = [plain(label) for label in factorize(data if copies is None else data[copies > 0])[1]]
        if declared and value.levels is not None:
            self.levels = [plain(label) for label in value.levels]
            return
        texts = pd.Series([label for label in seen if isinstance(label, str)], dtype=object)
        numeric = texts.str.fullmatch(r"\s*[-+$€£]?[\d.,' ]*\d\s*%?\s*").to_numpy(bool)
        if not declared and len(seen) > 4 and numeric.sum() + len(seen) - len(texts) > 0.7 * len(seen) and len(texts):
            raise ValueError(
                f"{self.name} holds numbers as text, such as {texts.iloc[numeric.argmin()]!r}. "
                f"Convert it (pandas.to_numeric, or decimal= and na_values= in read_csv), or write C({self.name}) "
                "for one level each."
            )
        if len(seen) > MAX_COLUMNS:
            raise ValueError(f"{self.name} has {len(seen):,} levels, and the limit is {MAX_COLUMNS:,} columns.")
        check_labels(seen, self.name, f"list them in C({self.name}, levels=[...])")
        ordered = isinstance(data.dtype, pd.CategoricalDtype)
        self.levels = [plain(c) for c in data.cat.categories if plain(c) in set(seen)] if ordered else sort_labels(seen)

    def _is_row_wise(self, columns: Columns, inputs: dict[str, pd.Series], result: Array) -> bool:
        """Whether extreme rows have the same value when taken alone, unlike in `x - x.mean()` or `x.cumsum()`."""
        numbers = [
            result.reshape(len(result), -1)[:, 0],
            *(c.to_numpy() for c in inputs.values() if c.dtype.kind in "if"),
        ]
        for row in {len(result) - 1, *(int(pick(values)) for values in numbers for pick in (np.argmin, np.argmax))}:
            try:
                if not np.allclose(
                    self.evaluate({v: columns[v].iloc[[row]] for v in self.variables.values()}),
                    result[row],
                    1e-9,
                    1e-12,
                ):
                    return False
            except ValueError:
                return False
        return True

    def evaluate(self, columns: Columns) -> Any:
        inputs = self._inputs(columns)
        return self._coded(self._run(inputs), len(next(iter(inputs.values()))))

    def _coded(self, value: Any, size: int) -> Array:
        """Floats, or positions among the levels."""
        value = value.data if hasattr(value, "contrast") else value
        if np.ndim(value) == 0 or len(value) != size:
            raise ValueError(f"{self.name} does not give one value for each row.")
        if self.levels is None:
            try:
                numbers = np.asarray(value, dtype=float)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{self.name} was fitted as a number, but here it is not: {error}") from error
            if not np.isfinite(numbers).all():
                raise ValueError(
                    f"{self.name} is infinite or undefined in {(~np.isfinite(numbers)).sum():,} row(s). "
                    "Check the data, and any values in at=."
                )
            return numbers
        codes, found = factorize(pd.Series(value))
        position = {label: code for code, label in enumerate(self.levels)}
        if codes.min(initial=0) < 0:
            raise ValueError(f"{self.name} is undefined in {(codes < 0).sum():,} row(s).")
        if unseen := [plain(label) for label in found if plain(label) not in position]:
            raise ValueError(
                f"{self.name} has {listing(map(repr, unseen))}, but the fitted levels are "
                f"{listing(map(repr, self.levels))}."
            )
        return np.array([position[plain(label)] for label in found], dtype=np.int16)[codes]


class Design:
    """A right-hand side, which `learn` turns into columns that mean the same on any later data.

    `pooled` holds more terms, whose columns are marked in `is_pooled`. `namespace` keeps the outside names
    that the formula uses.
    """

    def __init__(
        self,
        formula: str,
        columns: Collection[Hashable],
        *,
        pooled: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        try:
            terms = patsy.ModelDesc.from_formula(sides(formula)[1] or "1").rhs_termlist
            self._pooled = patsy.ModelDesc.from_formula(f"0 + {pooled.lstrip('~ ')}").rhs_termlist if pooled else []
        except patsy.PatsyError as error:
            raise ValueError(f"Cannot read the formula: {error}") from error
        self._terms = list(dict.fromkeys([*terms, *self._pooled]))
        if not self._terms:
            raise ValueError(f"The formula {formula!r} has no terms. Use '1' for an intercept alone.")
        self._factors: list[_Factor] = []
        self.namespace: dict[str, Any] = {}
        visible = {"np": np, "pd": pd} | _callers_names() | dict(namespace or {})
        for code in dict.fromkeys(factor.name() for term in self._terms for factor in term.factors):
            self._add_factor(code, columns, visible)
        self.variables = list(dict.fromkeys(v for factor in self._factors for v in factor.variables.values()))

    @property
    def term_names(self) -> list[str]:
        return [term.name() for term in self._terms]

    @property
    def plain_terms(self) -> list[Variable]:
        """The variables that are terms by themselves, as they are or through C()."""
        direct = [factor for factor in self._factors if factor.is_direct and factor.name in self.term_names]
        return [variable for factor in direct for variable in factor.variables.values()]

    def _add_factor(self, code: str, columns: Collection[Hashable], visible: dict[str, Any]) -> None:
        finder = _ColumnFinder(columns)
        try:
            rewritten = ast.unparse(finder.visit(ast.parse(code, mode="eval")))
        except SyntaxError as error:
            raise ValueError(
                f"Cannot read {code} in the formula. Write a column name with spaces as Q('my column')."
            ) from error
        outside = finder.others - _PATSY.keys()
        unknown = [name for name in outside if name not in visible and not hasattr(builtins, name)]
        if unknown or not finder.variables:
            raise ValueError(
                f"The formula uses {(unknown or [code])[0]!r}, which is neither a column nor a known function. The "
                f"columns are {listing(map(repr, columns), 20)}. Write a name with dots or spaces as Q('N.Eastern')."
            )
        self.namespace |= {name: visible[name] for name in outside if name in visible}
        if tables := [name for name in outside if isinstance(visible.get(name), pd.Series | pd.DataFrame)]:
            raise ValueError(
                f"The formula uses {tables[0]!r}, whose rows cannot be matched to the panel's. Make it a column."
            )
        self._factors.append(_Factor(code, patsy.EvalFactor(rewritten), finder.variables))

    def learn(self, columns: Columns, copies: Array | None = None) -> list[Array]:
        """Learn from complete rows that stand for `copies` rows each, and return the factors' values."""
        environment = patsy.EvalEnvironment([self.namespace])
        values = [factor.learn(columns, copies, environment) for factor in self._factors]
        example = {
            f.name: value[:1] if f.levels is None else patsy.builtins.C(_as_objects(f.levels[:1]), f.contrast, f.levels)
            for f, value in zip(self._factors, values, strict=True)
        }
        terms = {patsy.Term([patsy.LookupFactor(f.name()) for f in term.factors]): term for term in self._terms}
        try:
            (self._info,) = patsy.design_matrix_builders([list(terms)], lambda: iter([example]), environment)
        except patsy.PatsyError as error:
            raise ValueError(f"Cannot build the formula's columns: {error}") from error
        self.names: list[str] = self._info.column_names
        if len(self.names) > MAX_COLUMNS:
            raise ValueError(f"The formula gives {len(self.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
        self.term_columns: dict[str, slice] = dict(self._info.term_name_slices)
        self.is_pooled = np.zeros(len(self.names), dtype=bool)
        for term, where in self._info.term_slices.items():
            self.is_pooled[where] = terms[term] in self._pooled
        if empty := [name for name, where in self.term_columns.items() if where.start == where.stop]:
            raise ValueError(
                f"The term {empty[0]} has only one level in the rows used, so it has no effect to estimate."
            )
        return values

    def matrix(self, values: list[Array], size: int) -> Array:
        """The design, columns by rows, from the factors' values on `size` rows."""
        if not self._factors:
            return np.ones((1, size))
        result = np.empty((len(self.names), size))
        complete = patsy.NAAction(NA_types=[])
        for rows in blocks(size, len(self.names), budget=1 << 18):
            data = {
                f.name: value[rows]
                if f.levels is None
                else pd.Categorical.from_codes(value[rows], _as_objects(f.levels))
                for f, value in zip(self._factors, values, strict=True)
            }
            result[:, rows] = np.asarray(patsy.build_design_matrices([self._info], data, NA_action=complete)[0]).T
        return result

    def evaluate(self, columns: Columns) -> list[Array]:
        """The factors' values on new, complete rows."""
        return [factor.evaluate(columns) for factor in self._factors]

    def levels_of(self, name: Hashable) -> list[Any] | None:
        """The levels of a column that enters as itself or through C(), or None if it enters as a number."""
        for factor in self._factors:
            if factor.is_direct and factor.levels is not None and [v.name for v in factor.variables.values()] == [name]:
                return factor.levels
        return None


def _as_objects(levels: list[Any]) -> pd.Index:
    return pd.Index(levels, dtype=object, tupleize_cols=False)
