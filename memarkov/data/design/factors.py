"""One expression of a formula: its names, what it learns from the data, and its values."""

import ast
import builtins
import copy
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.design import habits
from memarkov.data.design.transitions import distinct_rows, select_rows
from memarkov.data.design.variables import ColumnFinder, Columns, Kind, Variable, conform, input_type, label_type
from memarkov.data.frames import factorize, plain
from memarkov.data.states import check_labels, sort_labels
from memarkov.report.text import listing

_SAMPLED_ROWS = 2_000
_PATSY = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
_GUARDS = {"_exclusive_or": habits.exclusive_or, "_bare_or": habits.bare_or}

# Two entries of a namespace that are saved with a fit. No variable can have these names.
# This prefix marks a name that meant patsy's own, whatever the session that opens the file calls so.
_PATSYS = "patsy:"
# This marks formulas from a file of format 1. In those patsy's names win, no operator is refused, and an
# expression sees text as a categorical and numeric labels as numbers.
FORMAT_1 = "formulas:format 1"


class EvaluationError(ValueError):
    """An expression raised an error."""


class _Guarding(ast.NodeTransformer):
    """Sends the operators that may be habits through functions that look at their operands."""

    def visit_Expression(self, node: ast.Expression) -> ast.AST:
        self.generic_visit(node)
        if habits.is_bar(node.body):
            node.body = self._call("_bare_or", node.body)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._call("_exclusive_or", node) if isinstance(node.op, ast.BitXor) else node

    @staticmethod
    def _call(guard: str, operation: Any) -> ast.Call:
        return ast.Call(ast.Name(guard), [operation.left, operation.right], [])


def _parse(code: str) -> ast.Expression:
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code} in the formula. {habits.syntax_remedy(code)}") from error
    if any(isinstance(node, ast.Lambda | ast.comprehension) for node in ast.walk(tree)):
        raise ValueError(f"A formula cannot hold a lambda or a comprehension, as {code} does. Define a function.")
    return tree


def _means_patsys(name: str, is_called: bool, visible: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """As in patsy, the user's names come first. But a constant such as `C = 3` cannot be what `C(g)` means."""
    if name not in _PATSY:
        return False
    if FORMAT_1 in given:
        return True
    if _PATSYS + name in given:
        return is_called or name not in given
    own = visible.get(name, _PATSY[name])
    return own is _PATSY[name] or (is_called and not callable(own))


def read_factor(
    code: str, kinds: Mapping[Hashable, Kind], visible: Mapping[str, Any], given: Mapping[str, Any]
) -> "Factor":
    """Find an expression's columns and other names. `given` is the part of `visible` from `namespace=`."""
    tree = _parse(code)
    is_format_1 = FORMAT_1 in given
    if not is_format_1:
        habits.check_expression(code, tree, kinds, visible)
    finder = ColumnFinder(kinds, visible)
    tree = finder.visit(tree)
    names: dict[str, Any] = {FORMAT_1: True} if is_format_1 else {}
    for name in sorted(finder.called | finder.values):
        if _means_patsys(name, name in finder.called, visible, given):
            names[_PATSYS + name] = True
        elif name in finder.lookups and isinstance(visible.get(name), pd.Series):
            # In g.map(scores) the index holds labels, not rows. As a dict it can be saved.
            names[name] = visible[name].to_dict()
        elif name in visible:
            names[name] = visible[name]
        elif not hasattr(builtins, name):
            raise _unknown(name, kinds)
    if not finder.variables:
        raise _unknown(code, kinds)
    if tables := [name for name, value in names.items() if isinstance(value, pd.Series | pd.DataFrame)]:
        raise ValueError(
            f"The formula uses {tables[0]!r}, whose rows cannot be matched to the panel's. Make it a column."
        )
    tree = tree if is_format_1 else _Guarding().visit(tree)
    own_kinds = {key: kinds[variable.name] for key, variable in finder.variables.items()}
    return Factor(code, patsy.EvalFactor(ast.unparse(tree)), finder.variables, own_kinds, names)


def _unknown(name: str, columns: Mapping[Hashable, Kind]) -> ValueError:
    advice = habits.name_remedy(name) or (
        f"The columns are {listing(map(repr, columns), 20)}. Write a name with dots or spaces as Q('N.Eastern')."
    )
    return ValueError(f"The formula uses {name!r}, which is neither a column nor a known function. {advice}")


def unboxed(value: Any) -> Any:
    """The data of a value that may come from `C()`."""
    return value.data if hasattr(value, "contrast") else value


@dataclass(eq=False)
class Factor:
    """One expression of a formula, and what it learned: input types, transform states, levels and contrast.

    `code` calls each column by a key of `variables`. `namespace` holds the other names that it uses.
    """

    name: str
    code: patsy.EvalFactor
    variables: dict[str, Variable]
    kinds: dict[str, Kind]
    namespace: dict[str, Any]
    dtypes: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    levels: list[Any] | None = None
    contrast: Any = None

    @property
    def is_direct(self) -> bool:
        """Whether it is one column, as it is or through patsy's C()."""
        code = self.code.code
        return code.isidentifier() or ("C" not in self.namespace and bool(re.fullmatch(r"C\(_column_0(,.*)?\)", code)))

    def tree(self) -> ast.expr:
        """The learned expression, any part of which `run` can evaluate."""
        return ast.parse(self.state["eval_code"], mode="eval").body

    def describe(self, node: ast.AST) -> str:
        """A part of `tree` in the user's words."""
        text = ast.unparse(_Unguarding().visit(copy.deepcopy(node)))
        text = re.sub(r"_patsy_stobj\d+__(\w+?)__\.transform", r"\1", text)
        return re.sub(r"\b_column_\d+\b", lambda key: self.variables[key[0]].label, text)

    def inputs(self, columns: Columns) -> dict[str, pd.Series]:
        """The columns under their keys, in the types that were learned."""
        inputs = {}
        for key, variable in self.variables.items():
            column = columns[variable].reset_index(drop=True)
            if key in self.dtypes:
                column = conform(column, self.dtypes[key], variable.label)
            elif column.dtype == object:
                column = column.infer_objects()
            inputs[key] = column
        return inputs

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except patsy.PatsyError as error:
            raise EvaluationError(f"Cannot evaluate {self.name} in the formula: {error.__cause__ or error}") from error

    def run(self, inputs: Mapping[str, Any], source: str | None = None) -> Any:
        """The raw value of the expression, or of the `source` of a part or a variant of its `tree`."""
        with self._explaining():
            return self.code.eval(self.state if source is None else self.state | {"eval_code": source}, inputs)

    def learn(self, columns: Columns, copies: Array | None) -> Array:
        """Fix the types, transforms and levels from the data, and return the values."""
        own = {variable: columns[variable] for variable in self.variables.values()}
        size = len(next(iter(own.values())))
        reads_labels_only = all(isinstance(column.dtype, pd.CategoricalDtype) for column in own.values())
        if self.is_direct or size <= _SAMPLED_ROWS or not reads_labels_only or self._start_learning():
            return self._learn(own, copies)
        # Text is slow to work on, so each label is evaluated once. The sample of repeats beside those
        # exposes an expression that reads other rows.
        example, index = distinct_rows([column.cat.codes.to_numpy() for column in own.values()], size)
        rows = np.append(example, np.arange(0, size, size // _SAMPLED_ROWS))
        totals = None if copies is None else np.bincount(index, copies)[index[rows]]
        return self._learn(select_rows(own, rows), totals)[index]

    def _learn(self, columns: Columns, copies: Array | None) -> Array:
        self.dtypes = self._input_types(columns)
        numeric_labels = {
            key: label_type(dtype)
            for key, dtype in self.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf"
        }
        if FORMAT_1 in self.namespace:
            self.dtypes |= numeric_labels
        try:
            inputs, value = self._learn_transforms(columns, copies)
        except EvaluationError:
            if not numeric_labels:
                raise
            # Arithmetic has no meaning for a categorical, so its numeric labels must be meant.
            self.dtypes |= numeric_labels
            inputs, value = self._learn_transforms(columns, copies)
        if self._is_categorical(value):
            self._learn_levels(value, copies)
        result = self.coded(value, len(next(iter(inputs.values()))))
        if not self.is_direct and not self._is_row_wise(columns, inputs, result):
            raise ValueError(
                f"{self.name} depends on other rows, and a formula sees only the rows of the moves, in another order. "
                "Use center(), standardize() or lag(), or compute it as a column first."
            )
        return result

    def _input_types(self, columns: Columns) -> dict[str, Any]:
        if self.is_direct:
            return {}
        uses = {
            child.id: node
            for node in ast.walk(ast.parse(self.code.code, mode="eval"))
            for child in ast.iter_child_nodes(node)
            if isinstance(child, ast.Name)
        }
        kinds = dict.fromkeys(self.kinds, Kind.CATEGORY) if FORMAT_1 in self.namespace else self.kinds
        return {key: input_type(columns[variable], kinds[key], uses[key]) for key, variable in self.variables.items()}

    def _start_learning(self) -> int:
        """Reset the transforms, and return how many passes over the data they need."""
        self.state = {}
        return self.code.memorize_passes_needed(self.state, patsy.EvalEnvironment([self.namespace, _GUARDS]))

    def _learn_transforms(self, columns: Columns, copies: Array | None) -> tuple[dict[str, pd.Series], Any]:
        inputs = taught = self.inputs(columns)
        passes = self._start_learning()
        if passes and copies is not None:
            if copies.sum() > limits.ROWS_LEARNED_FROM:
                raise ValueError(
                    f"{self.name} cannot learn from over {limits.ROWS_LEARNED_FROM:,} counted rows. "
                    "Transform the column first."
                )
            rows = np.repeat(np.arange(len(copies)), copies.astype(np.int64))
            taught = {key: column.iloc[rows].reset_index(drop=True) for key, column in inputs.items()}
        for turn in range(passes):
            with self._explaining():
                self.code.memorize_chunk(self.state, turn, taught)
                self.code.memorize_finish(self.state, turn)
        return inputs, self.run(inputs)

    def _is_categorical(self, value: Any) -> bool:
        if hasattr(value, "contrast"):
            return True
        if np.ndim(value) != 1:
            return False
        kind = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
        if not hasattr(value, "dtype") and kind.kind == "b" and FORMAT_1 in self.namespace:
            return False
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
        if len(seen) > limits.FORMULA_COLUMNS:
            raise ValueError(
                f"{self.name} has {len(seen):,} levels, and the limit is {limits.FORMULA_COLUMNS:,} columns."
            )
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
        inputs = self.inputs(columns)
        return self.coded(self.run(inputs), len(next(iter(inputs.values()))))

    def coded(self, value: Any, size: int) -> Array:
        """Floats, or positions among the levels."""
        value = unboxed(value)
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


class _Unguarding(ast.NodeTransformer):
    """Writes the guarded operators as they were typed."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        operator = {"_exclusive_or": ast.BitXor(), "_bare_or": ast.BitOr()}.get(getattr(node.func, "id", ""))
        return node if operator is None else ast.BinOp(node.args[0], operator, node.args[1])
