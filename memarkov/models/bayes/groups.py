"""A regression in which each distinct covariate row has its own coefficients."""

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_columns, row_keys
from memarkov.data.frames import plain
from memarkov.likelihood.layout import Layout, label_names
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.coefficients import Coefficients
from memarkov.models.regression.equations import Block, Equation
from memarkov.models.regression.lessons import sample_of


class Groups(Coefficients):
    """The distinct design rows of the moves, in order of their covariates.

    The coordinates of the first state come first, and all groups share them. Then each group has its own copy of the
    model's other coordinates.

    Attributes
    ----------
    design : array (columns, groups)
    """

    by_group = True

    def __init__(self, model: AnyRegression, design: Array, layout: Layout) -> None:
        super().__init__(layout)
        self.design = design
        self._keys = pd.Index(_keys(design))
        self._n_per_group = _n_per_group(model)

    @classmethod
    def of(cls, model: AnyRegression) -> "Groups":
        """The groups in a model's data."""
        rows = model.likelihood.rows
        n_per_group = _n_per_group(model)
        key_of_move = pd.Series(rows.spread(_keys(rows.design)))
        examples = np.flatnonzero(~key_of_move.duplicated())
        _check_size(len(examples), n_per_group)

        columns = model.likelihood.cases.columns
        values = {variable.label: column.iloc[examples].array for variable, column in columns.items()}
        covariates = pd.DataFrame(values, index=examples).sort_values(list(values))
        design = rows.design[:, rows.row_of_each()[covariates.index]]
        return cls(model, design, _repeated_layout(model.layout, n_per_group, _labels(covariates)))

    def __len__(self) -> int:
        return self.design.shape[1]

    def entries(self, block: Block, group: Array | int) -> Array:
        """Where a block's parameters (..., parameters) lie among the coordinates, for one group or several (...)."""
        offset = np.asarray(group) * self._n_per_group
        return block.entries + offset[..., None]

    def locate(self, design: Array) -> Array:
        """The group (rows,) of each row of a design (columns, rows)."""
        found = self._keys.get_indexer(_keys(design))
        if (found < 0).any():
            raise ValueError(
                "With by_group, each group has its own coefficients, and these covariate values are no group's. "
                "See groups()."
            )
        return found

    def predictors(self, x: Array, block: Block, equation: Equation, design: Array) -> Array:
        if not block.moves:
            return super().predictors(x, block, equation, design)
        entries_by_row = self.entries(block, self.locate(design))
        coefficients_by_row = equation.coefficients(x[..., entries_by_row])
        return np.einsum("...rkc,cr->...kr", coefficients_by_row, design)


def n_lone_groups(model: AnyRegression) -> int:
    """The number of groups whose moves are all one unit's."""
    sample = sample_of(model.panel, model.likelihood.cases)
    columns, units = sample.with_units(model.design.variables)
    _, group = distinct_columns(columns, len(units))
    return len(sample.lone_values(pd.Series(group), units))


def _n_per_group(model: AnyRegression) -> int:
    return sum(len(block.entries) for block in model.blocks if block.moves)


def _keys(design: Array) -> Array:
    """A key for each row of a design. It is rounded first, since a row that is built again may differ by rounding."""
    return row_keys([design.T.round(12)], design.shape[1])


def _check_size(n_groups: int, n_per_group: int) -> None:
    if n_groups > limits.POSTERIOR_GROUPS or n_groups * n_per_group > limits.GROUP_COEFFICIENTS:
        raise ValueError(
            f"by_group would fit {n_groups:,} groups of {n_per_group:,} coefficients, and the limits are "
            f"{limits.POSTERIOR_GROUPS:,} groups and {limits.GROUP_COEFFICIENTS:,} coefficients in all. "
            "Use discrete covariates, or the joint posterior."
        )


def _labels(covariates: pd.DataFrame) -> list[str]:
    """A label such as "x=1 g=a" for each row."""
    labels = []
    # As objects, integers stay integers beside a column of floats.
    for _, row in covariates.astype(object).iterrows():
        settings = [f"{name}={plain(value)}" for name, value in row.items()]
        labels.append(" ".join(settings) or "all")
    return label_names(labels)


def _repeated_layout(base: Layout, n_per_group: int, labels: list[str]) -> Layout:
    """The layout with its last `n_per_group` coordinates repeated for each label, as in b[0,1,x,label]."""
    n_shared = len(base) - n_per_group
    names = base.names[:n_shared]
    for label in labels:
        names += [f"{name.removesuffix(']')},{label}]" for name in base.names[n_shared:]]
    # Coefficients are unrestricted, so they belong to no simplex.
    n_repeated = len(labels) * n_per_group
    simplex = np.append(base.group[:n_shared], np.full(n_repeated, -1))
    dependent = np.append(base.dependent[:n_shared], np.zeros(n_repeated, dtype=bool))
    return Layout(names, simplex, dependent)
