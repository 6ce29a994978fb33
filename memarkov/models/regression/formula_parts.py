"""The parts of a formula's expressions, each of which can be evaluated, or replaced by a column of its values."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.design.factors import Factor
from memarkov.data.design.rows import distinct_columns, select_rows
from memarkov.data.design.variables import Columns, Variable
from memarkov.numerics.curves import Curves, Span


@dataclass(frozen=True, eq=False)
class Part:
    """A node of a factor's expression.

    Several methods take `steps`: parts further down the same tree, which they treat as columns of their own.
    """

    factor: Factor
    node: ast.AST

    @classmethod
    def whole(cls, factor: Factor) -> "Part":
        """All of a factor's expression."""
        return cls(factor, factor.tree())

    @property
    def text(self) -> str:
        return self.factor.describe(self.node)

    @property
    def variable(self) -> Variable | None:
        """The variable, if the part is nothing more."""
        if isinstance(self.node, ast.Name):
            return self.factor.variables.get(self.node.id)
        return None

    @property
    def column(self) -> Variable:
        """The key of its values among the columns: its variable, or else a name that no table has."""
        return self.variable or Variable((Part, self.text))

    def is_among(self, parts: Collection["Part"]) -> bool:
        """Whether this very node is one of `parts`. Another that reads the same does not count."""
        return any(part.node is self.node for part in parts)

    def children(self) -> list["Part"]:
        return [Part(self.factor, child) for child in ast.iter_child_nodes(self.node)]

    def leaves(self, steps: Collection["Part"] = ()) -> Iterator["Part"]:
        """The variables and the outermost `steps` that it is made of."""
        if self.variable is not None or self.is_among(steps):
            yield self
        else:
            for child in self.children():
                yield from child.leaves(steps)

    def variables(self, outside: Collection["Part"] = ()) -> list[Variable]:
        """The distinct variables that it reads, other than through the parts in `outside`."""
        found = [leaf.variable for leaf in self.leaves(outside) if leaf.variable is not None]
        return list(dict.fromkeys(found))

    def unwrapped(self) -> "Part":
        """The part without any I() or C() around it."""
        node = self.node
        while isinstance(node, ast.Call) and node.args and self._is_wrapper(node.func):
            node = node.args[0]
        return Part(self.factor, node)

    def _is_wrapper(self, function: ast.AST) -> bool:
        if not isinstance(function, ast.Name):
            return False
        # The user may have a function of their own by one of these names.
        return function.id in ("I", "C") and function.id not in self.factor.namespace

    def value(self, columns: Columns) -> UserValue:
        """Whatever the expression gives on these columns."""
        return self.factor.run(self.factor.inputs(columns), ast.unparse(self.node))

    def series(self, columns: Columns) -> pd.Series:
        """The value as a column, of tuples if it has several numbers in each row."""
        value = self.value(columns)
        if np.ndim(value) == 1:
            return pd.Series(value).reset_index(drop=True)
        frame = pd.DataFrame(np.asarray(value))
        return pd.Series(pd.MultiIndex.from_frame(frame).to_flat_index())

    def substituted(self, sources: dict[ast.AST, str]) -> "Part":
        """A copy with other code in place of some nodes."""
        return Part(self.factor, _substituted(self.node, sources))

    def as_factor(self, steps: Sequence["Part"], columns: Columns) -> Factor:
        """This part as a factor that reads `steps` from their `columns`, as if they had been made beforehand."""
        variables: dict[str, Variable] = {}
        sources: dict[ast.AST, str] = {}
        for leaf in self.leaves(steps):
            if leaf.variable is not None:
                variables[ast.unparse(leaf.node)] = leaf.variable
                continue
            key = f"_step_{len(variables)}"
            variables[key] = leaf.column
            holds_tuples = isinstance(columns[leaf.column].iloc[0], tuple)
            sources[leaf.node] = f"{key}.tolist()" if holds_tuples else key
        source = ast.unparse(_substituted(self.node, sources))
        return replace(self.factor, variables=variables, state=self.factor.state | {"eval_code": source})


def _substituted(node: ast.AST, sources: dict[ast.AST, str]) -> ast.AST:
    # An ast.NodeTransformer would change the tree in place, and other parts still refer to its nodes.
    if node in sources:
        return ast.parse(sources[node], mode="eval").body
    fields = {name: _substituted_field(field, sources) for name, field in ast.iter_fields(node)}
    return type(node)(**fields)


def _substituted_field(field: object, sources: dict[ast.AST, str]) -> object:
    if isinstance(field, list):
        return [_substituted_field(item, sources) for item in field]
    if isinstance(field, ast.AST):
        return _substituted(field, sources)
    return field


def curves_along(factor: Factor, variable: Variable, columns: Columns, span: Span) -> tuple[Curves, Array]:
    """A numeric factor as a function of one of its variables, with the others held at each row's values.

    Parameters
    ----------
    factor : Factor
    variable : Variable
    columns : dict of Series (rows,)
    span : Span
        That of the variable in the fitted data.

    Returns
    -------
    curves : Curves
        One for each distinct row of the factor's inputs.
    index : int array (rows,)
        Each row's curve.
    """
    inputs = {name: columns[name] for name in factor.variables.values()}
    example, index = distinct_columns(inputs, len(inputs[variable]))
    distinct_inputs = select_rows(inputs, example)

    def function(rows: Array, points: Array) -> Array:
        moved = select_rows(distinct_inputs, rows) | {variable: pd.Series(points)}
        value = factor.run(factor.inputs(moved))
        try:
            return np.asarray(value, dtype=float).reshape(len(rows), -1)
        except TypeError as error:
            raise ValueError(f"{factor.name} is no number here.") from error

    observed = distinct_inputs[variable].to_numpy(dtype=float)
    at_first_row = function(np.arange(1), observed[:1])
    n_outputs = at_first_row.shape[1]
    return Curves(function, observed, span, n_outputs), index
