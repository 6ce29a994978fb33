"""Formulas. This module and `factors` are the only ones that import patsy.

Each factor is evaluated on every row, and patsy only codes and multiplies the values. That lets a
transform learn from all the data, while the design matrix is built for the distinct rows alone.
"""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from patsy.parse_formula import parse_formula

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.design import habits
from memarkov.data.design.factors import FORMAT_1, read_factor
from memarkov.data.design.variables import Columns, Kind, Variable
from memarkov.numerics.arrays import blocks
from memarkov.report.alerts import users_frame
from memarkov.report.text import listing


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


def _read_terms(formula: str, refuse_habits: bool, prefix: str = "") -> list[patsy.Term]:
    if refuse_habits:
        habits.check_text(formula)
    try:
        tree = parse_formula(prefix + formula)
        terms = patsy.ModelDesc.from_formula(tree).rhs_termlist
    except patsy.PatsyError as error:
        raise ValueError(f"Cannot read the formula: {error}\n{habits.syntax_remedy(formula)}") from error
    if refuse_habits:
        habits.check_terms(tree)
    return terms


class Design:
    """A right-hand side, which `learn` turns into columns that mean the same on any later data.

    `pooled` holds more terms, whose columns are marked in `is_pooled`. `namespace` keeps the outside names
    that the formula uses.
    """

    def __init__(
        self,
        formula: str,
        columns: Mapping[Hashable, Kind],
        *,
        pooled: str | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(formula, str):
            raise TypeError(f"A formula is text such as 'x + z', not a {type(formula).__name__}.")
        given = dict(namespace or {})
        refuse_habits = FORMAT_1 not in given
        terms = _read_terms(sides(formula)[1] or "1", refuse_habits)
        self._pooled = _read_terms(pooled.lstrip("~ "), refuse_habits, prefix="0 + ") if pooled else []
        self._terms = list(dict.fromkeys([*terms, *self._pooled]))
        if not self._terms:
            raise ValueError(f"The formula {formula!r} has no terms. Use '1' for an intercept alone.")
        visible = {"np": np, "pd": pd} | _callers_names() | given
        codes = dict.fromkeys(factor.name() for term in self._terms for factor in term.factors)
        self.factors = [read_factor(code, columns, visible, given) for code in codes]
        self.namespace = {name: value for factor in self.factors for name, value in factor.namespace.items()}
        self.variables = list(dict.fromkeys(v for factor in self.factors for v in factor.variables.values()))

    @property
    def term_names(self) -> list[str]:
        return [term.name() for term in self._terms]

    @property
    def plain_terms(self) -> list[Variable]:
        """The variables that are terms by themselves, as they are or through C()."""
        direct = [factor for factor in self.factors if factor.is_direct and factor.name in self.term_names]
        return [variable for factor in direct for variable in factor.variables.values()]

    def learn(self, columns: Columns, copies: Array | None = None) -> list[Array]:
        """Learn from complete rows that stand for `copies` rows each, and return the factors' values."""
        environment = patsy.EvalEnvironment([])
        values = [factor.learn(columns, copies) for factor in self.factors]
        example = {
            f.name: value[:1] if f.levels is None else patsy.builtins.C(_as_objects(f.levels[:1]), f.contrast, f.levels)
            for f, value in zip(self.factors, values, strict=True)
        }
        terms = {patsy.Term([patsy.LookupFactor(f.name()) for f in term.factors]): term for term in self._terms}
        try:
            (self._info,) = patsy.design_matrix_builders([list(terms)], lambda: iter([example]), environment)
        except patsy.PatsyError as error:
            raise ValueError(f"Cannot build the formula's columns: {error}") from error
        self.names: list[str] = self._info.column_names
        if len(self.names) > limits.FORMULA_COLUMNS:
            raise ValueError(
                f"The formula gives {len(self.names):,} columns, and the limit is {limits.FORMULA_COLUMNS:,}."
            )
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
        if not self.factors:
            return np.ones((1, size))
        return self._build(self._info, values, size)

    def part(self, factors: Collection[int], values: list[Array], size: int) -> tuple[Array, Array]:
        """The positions of the columns that some of the factors enter, and those columns of `matrix`."""
        names = {self.factors[position].name for position in factors}
        terms = [term for term in self._info.terms if any(factor.name() in names for factor in term.factors)]
        everywhere = np.arange(len(self.names))
        positions = np.concatenate([everywhere[self._info.term_slices[term]] for term in terms])
        return positions, self._build(self._info.subset(terms), values, size)

    def _build(self, info: patsy.DesignInfo, values: list[Array], size: int) -> Array:
        needed = {factor.name() for factor in info.factor_infos}
        result = np.empty((len(info.column_names), size))
        complete = patsy.NAAction(NA_types=[])
        for rows in blocks(size, len(result), budget=1 << 18):
            data = {
                f.name: value[rows]
                if f.levels is None
                else pd.Categorical.from_codes(value[rows], _as_objects(f.levels))
                for f, value in zip(self.factors, values, strict=True)
                if f.name in needed
            }
            result[:, rows] = np.asarray(patsy.build_design_matrices([info], data, NA_action=complete)[0]).T
        return result

    def evaluate(self, columns: Columns) -> list[Array]:
        """The factors' values on new, complete rows."""
        return [factor.evaluate(columns) for factor in self.factors]

    def levels_of(self, name: Hashable) -> list[Any] | None:
        """The levels of a column that enters as itself or through C(), or None if it enters as a number."""
        for factor in self.factors:
            if factor.is_direct and factor.levels is not None and [v.name for v in factor.variables.values()] == [name]:
                return factor.levels
        return None


def _as_objects(levels: list[Any]) -> pd.Index:
    return pd.Index(levels, dtype=object, tupleize_cols=False)
