"""The step functions in a formula, such as `educ > 12` or `np.floor(age / 10)`, which are called steps here.

A derivative would miss their effect. They are found by evaluating each part of an expression, so the user's own
functions are judged like any other.
"""

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import UserValue
from memarkov.data.design.variables import Columns, Variable
from memarkov.models.regression.formula_parts import Part, curves_along
from memarkov.numerics.curves import Curves, Span

# How many rows lend their other inputs to the search for a jump.
_CONTEXTS = 8


def is_number(column: pd.Series) -> bool:
    """Whether a column holds integers or floats. Booleans do not count."""
    return column.dtype.kind in "iuf"


def _holds_numbers(value: UserValue) -> bool:
    if np.ndim(value) > 1:
        return np.asarray(value).dtype.kind in "biuf"
    return is_number(pd.Series(value))


class _Along(NamedTuple):
    """A part's curves along one covariate, and whether that is its only input."""

    curves: Curves
    is_only_input: bool


class StepFinder:
    """Finds steps on the fitted rows.

    Attributes
    ----------
    columns : dict of Series (rows,)
        The fitted columns, and under `step.column` the values of each step that has been found.
    covariates : collection of Variable
        A part that reads none of these, but only lags of the state, is left alone.
    """

    def __init__(self, columns: Columns, covariates: Collection[Variable]) -> None:
        self.columns = dict(columns)
        self.covariates = covariates
        self._n_rows = len(next(iter(columns.values())))

    def find(self, whole: Part) -> list[Part]:
        """The steps in the whole expression of a factor. One that is simply a column has none."""
        core = whole.unwrapped()
        if not self._transforms_covariates(core):
            return []
        if whole.factor.levels is not None:
            return [self._stored(core)]
        steps = self._flat_parts(core)
        # In (x - 5) * (x > 5) the comparison only joins two pieces, and there is no change between levels.
        also_outside = set(core.variables(outside=steps))
        not_joins = [step for step in steps if not also_outside.issuperset(step.variables())]
        if len(not_joins) < len(steps) and not self._jumps(core, not_joins):
            steps = not_joins
        if self._jumps(core, steps):
            steps += self._jumping_parts(core, steps)
        return steps

    def without_casts(self, whole: Part) -> Part:
        """A numeric factor with the variable in place of any step that equals it, as `x.astype(int)` may."""
        if whole.factor.levels is not None:
            return whole
        sources = {}
        for cast in self._casts(whole):
            variable = next(cast.leaves())
            sources[cast.node] = ast.unparse(variable.node)
        if not sources:
            return whole
        simpler = whole.substituted(sources)
        try:
            simpler.value(self.columns)
        except ValueError:
            # The type was needed, as in x.astype(int) & 1.
            return whole
        return simpler

    def _casts(self, part: Part) -> list[Part]:
        """The largest steps that equal their one variable on every fitted row."""
        if not self._transforms_covariates(part):
            return []
        if self._equals_its_variable(part) and self._has_no_slope(part):
            return [part]
        return [cast for child in part.children() for cast in self._casts(child)]

    def _equals_its_variable(self, part: Part) -> bool:
        variable, *others = part.variables()
        column = self.columns[variable]
        if others or not is_number(column):
            return False
        value = self._by_row(part)
        return value is not None and _holds_numbers(value) and np.array_equal(value, column)

    def _stored(self, step: Part) -> Part:
        """The step, once its values are among the columns."""
        if step.column not in self.columns:
            self.columns[step.column] = step.series(self.columns)
        return step

    def _transforms_covariates(self, part: Part) -> bool:
        """Whether the part reads a covariate, and is more than that covariate itself."""
        if part.variable is not None:
            return False
        return any(variable in self.covariates for variable in part.variables())

    def _by_row(self, part: Part) -> UserValue:
        """A part's value if it has one for each row, and otherwise None, as for a method or a list of arguments."""
        if not isinstance(part.node, ast.expr) or isinstance(part.node, ast.Starred | ast.List | ast.Tuple):
            return None
        value = part.value(self.columns)
        is_array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | pd.Index | list)
        if is_array and np.ndim(value) > 0 and len(value) == self._n_rows:
            return value
        return None

    def _along_covariates(self, part: Part, steps: Sequence[Part]) -> Iterator[_Along]:
        """The part along each numeric covariate outside its steps, with those steps held fixed."""
        factor = part.as_factor(steps, self.columns)
        n_inputs = len(set(factor.variables.values()))
        for variable in part.variables(outside=steps):
            column = self.columns[variable]
            if variable in self.covariates and is_number(column):
                span = Span.of(column.to_numpy(dtype=float))
                curves, _ = curves_along(factor, variable, self.columns, span)
                yield _Along(curves, is_only_input=n_inputs == 1)

    def _has_no_slope(self, part: Part) -> bool:
        return all(along.curves.are_flat() for along in self._along_covariates(part, []))

    def _jumps(self, part: Part, steps: Sequence[Part]) -> bool:
        """Whether the part jumps along some covariate, even with `steps` held fixed."""
        for along in self._along_covariates(part, steps):
            # Without other inputs, every row has the same curve.
            n_contexts = 1 if along.is_only_input else _CONTEXTS
            if along.curves.jump(n_contexts):
                return True
        return False

    def _flat_parts(self, part: Part) -> list[Part]:
        """The largest parts that have no slope in any variable."""
        if not self._transforms_covariates(part):
            return []
        value = self._by_row(part)
        if value is None:
            is_flat = False
        elif _holds_numbers(value):
            is_flat = self._has_no_slope(part)
        else:
            is_flat = True
        if is_flat and np.ndim(value) == 1:
            return [self._stored(part)]
        inner = [step for child in part.children() for step in self._flat_parts(child)]
        # A spline of a step is described by the step. A function that makes several dummies has none inside.
        if is_flat and any(is_number(self.columns[variable]) for variable in part.variables(outside=inner)):
            return [self._stored(part)]
        return inner

    def _jumping_parts(self, part: Part, steps: Sequence[Part]) -> list[Part]:
        """The smallest parts that both slope and jump, as `year % 4` does. A derivative would miss their jumps."""
        if part.is_among(steps) or not self._transforms_covariates(part):
            return []
        inner = [step for child in part.children() for step in self._jumping_parts(child, steps)]
        value = self._by_row(part)
        if value is not None and _holds_numbers(value) and self._jumps(part, [*steps, *inner]):
            return [self._stored(part)]
        return inner
