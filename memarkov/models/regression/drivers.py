"""What a marginal effect is the effect of: a covariate, or a step of the formula taken as a column of its own."""

import ast
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.factors import Factor
from memarkov.data.design.formulas import Design
from memarkov.data.design.lookup import tidy
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.frames import plain
from memarkov.models.regression.steps import Part, StepFinder, curves, is_number, unwrapped
from memarkov.numerics.curves import Span

# A numeric step with more values than this, such as np.round(income), gets one slope in its own value.
MAX_LEVELS = 30


@dataclass(frozen=True, eq=False)
class Driver:
    """A column with either `levels`, which are compared with the first, or the `span` in which it has a slope."""

    name: str
    column: Variable
    levels: pd.Series | None = None
    span: Span | None = None

    @property
    def labels(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{plain(level)}]" for level in self.levels.iloc[1:]]


class Drivers:
    """A design rewritten as a function of its drivers, each of which can be changed while the others are held.

    With `by_levels` no driver has a slope, which suits a fit that is defined at the observed values only.
    """

    def __init__(self, design: Design, fitted: Columns, covariates: Collection[Variable], by_levels: bool) -> None:
        self.design = design
        self._finder = StepFinder(fitted, covariates)
        wholes = [self._finder.without_casts(Part(factor, factor.tree())) for factor in design.factors]
        found = [step for whole in wholes for step in self._finder.find(whole)]
        self._declared = self._declared_levels(wholes)
        categories = self._categories(wholes, found)
        steps = [part for step in found for part in self._simplest(step, found, categories)]

        columns = self._finder.columns
        self.factors = [whole.reading(steps, columns) for whole in wholes]
        self.steps: dict[Variable, Part] = {}
        drivers: dict[Variable, Driver] = {}
        for whole in wholes:
            for leaf in whole.leaves(steps):
                column = leaf.variable or leaf.column
                if leaf.variable is None:
                    self.steps.setdefault(column, leaf)
                if column in drivers or (leaf.variable is not None and column not in covariates):
                    continue
                has_levels = by_levels or column in categories or self._has_levels(column, leaf.variable is None)
                drivers[column] = self._driver(_name(leaf, whole), column, has_levels)
        self.drivers = list(drivers.values())

    def _declared_levels(self, wholes: list[Part]) -> dict[Variable, list[object]]:
        """The levels of each column that is a categorical factor by itself, in that factor's order."""
        declared: dict[Variable, list[object]] = {}
        for whole in wholes:
            if whole.factor.levels is not None:
                core = unwrapped(whole)
                declared.setdefault(core.variable or core.column, whole.factor.levels)
        return declared

    def _categories(self, wholes: list[Part], steps: list[Part]) -> set[Variable]:
        """The variables whose own levels are compared, through every term that uses them."""
        columns = self._finder.columns
        outside = {variable for whole in wholes for variable in whole.variables(outside=steps)}
        categories = {v for v in outside if v in self._declared or not is_number(columns[v])}
        for step in steps:
            variable, *others = step.variables()
            is_label = columns[variable].dtype.kind in "bO" and not others
            # Scores for labels, as from g.map({...}), are best reported under the labels.
            if is_label and is_number(columns[step.column]) and step.column not in self._declared:
                n_scores = columns[step.column].nunique()
                if n_scores == columns[variable].nunique() and n_scores <= MAX_LEVELS:
                    categories.add(variable)
        return categories

    def _simplest(self, step: Part, found: list[Part], categories: set[Variable]) -> list[Part]:
        """A step, unless it is made of other steps and categories. Then it must move with those."""
        texts = {other.text for other in found} - {step.text}
        inner = _parts_among(step, texts)
        rest = [variable for variable in step.variables(outside=inner) if variable in self._finder.covariates]
        if not categories.issuperset(rest):
            return [step]
        return [part for other in inner for part in self._simplest(other, found, categories)]

    def _has_levels(self, column: Variable, is_step: bool) -> bool:
        values = self._finder.columns[column]
        if column in self._declared or not is_number(values):
            return True
        feeds_levels = any(f.levels is not None and column in f.variables.values() for f in self.factors)
        return feeds_levels or (is_step and values.nunique() <= MAX_LEVELS)

    def _driver(self, name: str, column: Variable, has_levels: bool) -> Driver:
        values = self._finder.columns[column]
        if not has_levels:
            return Driver(name, column, span=Span.of(values.to_numpy(dtype=float)))
        seen = values.dropna().drop_duplicates()
        if column not in self._declared:
            return Driver(name, column, levels=seen.sort_values())
        declared = self._declared[column]
        if column not in self.steps:
            return Driver(name, column, levels=tidy(pd.Series(declared)))
        position = {level: place for place, level in enumerate(declared)}
        places = [position.get(plain(level), len(declared)) for level in seen]
        return Driver(name, column, levels=seen.iloc[np.argsort(places)])

    def with_steps(self, columns: Columns) -> dict[Variable, pd.Series]:
        return {**columns, **{column: step.series(columns) for column, step in self.steps.items()}}

    def _users(self, driver: Driver) -> dict[int, Factor]:
        return {i: factor for i, factor in enumerate(self.factors) if driver.column in factor.variables.values()}

    def at_level(self, driver: Driver, level: int, columns: Columns, values: list[Array]) -> tuple[Array, Array]:
        """The design's columns that a driver enters, and their values when every row has one of its levels.

        `columns` come from `with_steps`, and `values` are the factors' own.
        """
        assert driver.levels is not None
        size = len(values[0])
        changed = {**columns, driver.column: driver.levels.iloc[np.full(size, level)]}
        users = self._users(driver)
        values = [users[i].evaluate(changed) if i in users else value for i, value in enumerate(values)]
        return self.design.part(users, values, size)

    def derivative(self, driver: Driver, columns: Columns, values: list[Array]) -> tuple[Array, Array]:
        """Positions among the design's columns, which may repeat, and the pieces of those columns' derivatives.

        A term is a product of factors, so each piece has one factor replaced by its derivative.
        """
        assert driver.span is not None
        pieces = []
        for i, factor in self._users(driver).items():
            if isinstance(unwrapped(Part(factor, factor.tree())).node, ast.Name):
                slopes = np.ones_like(values[i])
            else:
                along, index = curves(factor, driver.column, columns, driver.span)
                slopes = along.slopes()[index].reshape(values[i].shape)
            pieces.append(self._piece(i, slopes, values))
        return np.concatenate([positions for positions, _ in pieces]), np.vstack([piece for _, piece in pieces])

    def _piece(self, i: int, slopes: Array, values: list[Array]) -> tuple[Array, Array]:
        positions, piece = self.design.part([i], [*values[:i], slopes, *values[i + 1 :]], len(slopes))
        if np.isnan(slopes).any():
            # Where the rest of a term is zero, as in sqrt(x):dummy, an infinite slope has no effect.
            rest = self.design.part([i], [*values[:i], np.ones_like(slopes), *values[i + 1 :]], len(slopes))[1]
            piece[rest == 0] = 0
        return positions, piece


def _parts_among(part: Part, texts: set[str]) -> list[Part]:
    """The outermost parts that read as one of `texts`."""
    if isinstance(part.node, ast.expr) and part.text in texts:
        return [part]
    return [found for child in part.children() for found in _parts_among(child, texts)]


def _name(leaf: Part, whole: Part) -> str:
    """A step that is a whole factor has the name that its coefficients have."""
    if leaf.variable is not None:
        return leaf.variable.label
    if leaf.node is unwrapped(whole).node:
        return whole.factor.name
    return leaf.text if isinstance(leaf.node, ast.Call | ast.Attribute) else f"({leaf.text})"
