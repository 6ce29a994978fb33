"""The mean probability of each move over a regression's cases: all of them, and those at each level of a variable."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label
from memarkov.data.design.formulas import Design
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.frames import plain
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.equations import Block, Equation
from memarkov.numerics.arrays import divide

# A number with more values than this is split at its median, and labels with more are not split at all.
_FEW_NUMBERS = 4
_FEW_LABELS = 60


class Subset(NamedTuple):
    """The cases at which a variable stands in some relation, "==", "<=" or ">", to a value. No variable means all."""

    variable: Variable | None = None
    relation: str = ""
    value: Label = None

    def among(self, columns: Columns, cases: slice) -> Array | bool:
        """The mask of its members among some of the cases in `columns`."""
        if self.variable is None:
            return True
        column = columns[self.variable].iloc[cases]
        compare = {"==": column.eq, "<=": column.le, ">": column.gt}[self.relation]
        return compare(self.value).to_numpy()

    def describe(self) -> str:
        """A phrase such as " where x > 2", or nothing for all the cases."""
        if self.variable is None:
            return ""
        return f" where {self.variable.label} {self.relation} {plain(self.value)!r}"


def subsets_of(design: Design, columns: Columns) -> list[Subset]:
    """All the cases, and then those at each level or in each half of every variable of the formula."""
    subsets = [Subset()]
    for variable in design.variables:
        column = columns[variable]
        levels = pd.unique(column)
        is_number = column.dtype.kind in "iuf" and design.levels_of(variable.name) is None
        if is_number and len(levels) > _FEW_NUMBERS:
            middle = np.median(levels)
            subsets += [Subset(variable, "<=", middle), Subset(variable, ">", middle)]
        elif 1 < len(levels) <= _FEW_LABELS:
            subsets += [Subset(variable, "==", level) for level in levels]
    return subsets


class MeanMoves:
    """One mean for each subset, origin with an equation, and destination.

    Attributes
    ----------
    cells : list of (Subset, origin, destination)
    exposure : array (cells,)
        The number of moves at risk behind each mean.
    """

    def __init__(self, model: AnyRegression, subsets: list[Subset]) -> None:
        self.cells: list[tuple[Subset, int, int]] = []
        self._parts: list[tuple[Block, Equation, Array, Array]] = []
        exposures = []
        for block in model.blocks:
            for equation in block.moves:
                cases = model.likelihood.cases.from_origin(equation.origin)
                rows = model.likelihood.rows_from(equation.origin)
                at_risk = np.ones(cases.stop - cases.start) if model.exposure is None else model.exposure[cases]
                for subset in subsets:
                    weights = rows.weigh(at_risk * subset.among(model.likelihood.cases.columns, cases))
                    used = np.flatnonzero(weights)
                    self._parts.append((block, equation, rows.design[:, used], divide(weights[used], weights.sum())))
                    self.cells += [(subset, equation.origin, state) for state in equation.destinations.tolist()]
                    exposures += [weights.sum()] * len(equation.destinations)
        self.exposure = np.array(exposures)

    def values(self, x: Array) -> Array:
        """The means (cells,) at some coordinates. They are zero where nobody is at risk."""
        values = []
        for block, equation, design, shares in self._parts:
            values.append(equation.link.probabilities(equation.coefficients(x[block.entries]) @ design) @ shares)
        return np.concatenate(values)

    def slopes(self, x: Array, directions: Array) -> Array:
        """Their slopes (cells, directions) along some `directions` (coordinates, directions)."""
        slopes = []
        for block, equation, design, shares in self._parts:
            eta = equation.coefficients(x[block.entries]) @ design
            by_coefficient = equation.link.weighted_jacobian(eta, design * shares)
            by_parameter = by_coefficient.reshape(len(equation.destinations), -1) @ equation.mapping
            slopes.append(by_parameter @ directions[block.entries])
        return np.vstack(slopes)
