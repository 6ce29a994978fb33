"""The parts of a formula that step, such as `educ > 12` or `np.floor(age / 10)`.

They are found by evaluating each part of an expression, so the user's own functions are judged like any other.
"""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.factors import Factor
from memarkov.data.design.rows import distinct_columns, select_rows
from memarkov.data.design.variables import Columns, Variable
from memarkov.numerics.curves import Curves, Span

# How many rows lend their other inputs to the search for a jump.
_CONTEXTS = 8


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


@dataclass(frozen=True, eq=False)
class Part:
    """A node of a factor's expression."""

    factor: Factor
    node: ast.AST

    @property
    def text(self) -> str:
        return self.factor.describe(self.node)

    @property
    def column(self) -> Variable:
        """The name under which a step's values stand among the columns. No table has such a name."""
        return Variable((Part, self.text))

    @property
    def variable(self) -> Variable | None:
        """The variable, if the part is nothing more."""
        return self.factor.variables.get(self.node.id) if isinstance(self.node, ast.Name) else None

    def children(self) -> list["Part"]:
        return [Part(self.factor, child) for child in ast.iter_child_nodes(self.node)]

    def leaves(self, steps: Collection["Part"] = ()) -> Iterator["Part"]:
        """The variables and the outermost `steps` that it is made of."""
        if self.variable is not None or any(step.node is self.node for step in steps):
            yield self
        else:
            for child in self.children():
                yield from child.leaves(steps)

    def variables(self, outside: Collection["Part"] = ()) -> list[Variable]:
        found = (leaf.variable for leaf in self.leaves(outside))
        return list(dict.fromkeys(variable for variable in found if variable is not None))

    def value(self, columns: Columns) -> Any:
        return self.factor.run(self.factor.inputs(columns), ast.unparse(self.node))

    def series(self, columns: Columns) -> pd.Series:
        """The value as a column, of tuples if it has several numbers in each row."""
        value = self.value(columns)
        if np.ndim(value) == 1:
            return pd.Series(value).reset_index(drop=True)
        return pd.Series(pd.MultiIndex.from_frame(pd.DataFrame(np.asarray(value))).to_flat_index())

    def reading(self, steps: Sequence["Part"], columns: Columns) -> Factor:
        """This part as a factor that reads `steps` from their columns, as if they had been made beforehand."""
        variables: dict[str, Variable] = {}
        sources: dict[int, str] = {}
        for leaf in self.leaves(steps):
            if leaf.variable is not None:
                variables[ast.unparse(leaf.node)] = leaf.variable
                continue
            key = f"_step_{len(variables)}"
            variables[key] = leaf.column
            holds_rows = isinstance(columns[leaf.column].iloc[0], tuple)
            sources[id(leaf.node)] = f"{key}.tolist()" if holds_rows else key
        source = ast.unparse(_substituted(self.node, sources))
        return replace(self.factor, variables=variables, state=self.factor.state | {"eval_code": source})


def _substituted(node: Any, sources: dict[int, str]) -> Any:
    """A copy of a tree with other code in place of some nodes, which are given by their `id`."""
    if isinstance(node, list):
        return [_substituted(item, sources) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if id(node) in sources:
        return ast.parse(sources[id(node)], mode="eval").body
    return type(node)(**{name: _substituted(value, sources) for name, value in ast.iter_fields(node)})


def unwrapped(whole: Part) -> Part:
    """An expression without the I() or C() around it."""
    node = whole.node
    while isinstance(node, ast.Call) and node.args and getattr(node.func, "id", None) in ("I", "C"):
        if ast.unparse(node.func) in whole.factor.namespace:
            break
        node = node.args[0]
    return Part(whole.factor, node)


def curves(factor: Factor, variable: Variable, columns: Columns, span: Span) -> tuple[Curves, Array]:
    """A numeric factor along one of its variables, for the distinct rows of its inputs, and each row's place there."""
    own = {name: columns[name] for name in factor.variables.values()}
    example, index = distinct_columns(own, len(own[variable]))
    own = select_rows(own, example)

    def function(rows: Array, points: Array) -> Array:
        value = factor.run(factor.inputs(select_rows(own, rows) | {variable: pd.Series(points)}))
        try:
            return np.asarray(value, dtype=float).reshape(len(rows), -1)
        except TypeError as error:
            raise ValueError(f"{factor.name} is no number here.") from error

    x = own[variable].to_numpy(dtype=float)
    return Curves(function, x, span, function(np.arange(1), x[:1]).shape[1]), index


class StepFinder:
    """Finds steps on the fitted rows. It adds their values to `columns`."""

    def __init__(self, columns: Columns, covariates: Collection[Variable]) -> None:
        self.columns = dict(columns)
        self.covariates = covariates
        self.size = len(next(iter(columns.values())))

    def find(self, whole: Part) -> list[Part]:
        """The steps of a factor that is not simply a column."""
        core = unwrapped(whole)
        if core.variable is not None or not self._has_covariates(core):
            return []
        if whole.factor.levels is not None:
            return [self.kept(core)]
        steps = self._flat_parts(core)
        # In (x - 5) * (x > 5) the comparison only joins two pieces, and there is no change between levels.
        rest = set(core.variables(outside=steps))
        joins = [step for step in steps if rest.issuperset(step.variables())]
        if joins and not self._jumps(core, [step for step in steps if step not in joins]):
            steps = [step for step in steps if step not in joins]
        if self._jumps(core, steps):
            steps += self._jumping_parts(core, steps)
        return steps

    def without_casts(self, whole: Part) -> Part:
        """A numeric factor with the variable in place of any step that equals it, as `x.astype(int)` may."""
        if whole.factor.levels is not None:
            return whole
        sources = {id(cast.node): ast.unparse(next(cast.leaves()).node) for cast in self._casts(whole)}
        if not sources:
            return whole
        simpler = Part(whole.factor, _substituted(whole.node, sources))
        try:
            simpler.value(self.columns)
        except ValueError:
            # The type was needed, as in x.astype(int) & 1.
            return whole
        return simpler

    def _casts(self, part: Part) -> list[Part]:
        if part.variable is not None or not self._has_covariates(part):
            return []
        variable, *others = part.variables()
        value = None if others or not is_number(self.columns[variable]) else self._by_row(part)
        is_same = value is not None and _holds_numbers(value) and np.array_equal(value, self.columns[variable])
        if is_same and all(curve.are_flat() for curve, _ in self._curves(part, [])):
            return [part]
        return [cast for child in part.children() for cast in self._casts(child)]

    def kept(self, step: Part) -> Part:
        if step.column not in self.columns:
            self.columns[step.column] = step.series(self.columns)
        return step

    def _has_covariates(self, part: Part) -> bool:
        return any(variable in self.covariates for variable in part.variables())

    def _by_row(self, part: Part) -> Any:
        """A part's value if it has one for each row. A method or a list of arguments has none."""
        if not isinstance(part.node, ast.expr) or isinstance(part.node, ast.Starred | ast.List | ast.Tuple):
            return None
        value = part.value(self.columns)
        is_array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | pd.Index | list)
        return value if is_array and np.ndim(value) and len(value) == self.size else None

    def _curves(self, part: Part, steps: Sequence[Part]) -> Iterator[tuple[Curves, bool]]:
        """The part along each numeric covariate outside its steps, and whether that is its only input."""
        factor = part.reading(steps, self.columns)
        inputs = set(factor.variables.values())
        for variable in part.variables(outside=steps):
            if variable in self.covariates and is_number(self.columns[variable]):
                span = Span.of(self.columns[variable].to_numpy(dtype=float))
                yield curves(factor, variable, self.columns, span)[0], len(inputs) == 1

    def _flat_parts(self, part: Part) -> list[Part]:
        """The largest parts that have no slope in any variable."""
        if part.variable is not None or not self._has_covariates(part):
            return []
        value = self._by_row(part)
        is_flat = value is not None and (
            not _holds_numbers(value) or all(curve.are_flat() for curve, _ in self._curves(part, []))
        )
        if is_flat and np.ndim(value) == 1:
            return [self.kept(part)]
        inner = [step for child in part.children() for step in self._flat_parts(child)]
        # A spline of a step is described by the step. A function that makes several dummies has none inside.
        if is_flat and any(is_number(self.columns[variable]) for variable in part.variables(outside=inner)):
            return [self.kept(part)]
        return inner

    def _jumps(self, part: Part, steps: Sequence[Part]) -> bool:
        return any(curve.jump(1 if is_alone else _CONTEXTS) for curve, is_alone in self._curves(part, steps))

    def _jumping_parts(self, part: Part, steps: Sequence[Part]) -> list[Part]:
        """The smallest parts that both slope and jump, as `year % 4` does. A derivative would miss their jumps."""
        if part.variable is not None or any(step.node is part.node for step in steps):
            return []
        if not self._has_covariates(part):
            return []
        inner = [step for child in part.children() for step in self._jumping_parts(child, steps)]
        value = self._by_row(part)
        if value is not None and _holds_numbers(value) and self._jumps(part, [*steps, *inner]):
            return [self.kept(part)]
        return inner


def _holds_numbers(value: Any) -> bool:
    if np.ndim(value) > 1:
        return np.asarray(value).dtype.kind in "biuf"
    return is_number(pd.Series(value))
