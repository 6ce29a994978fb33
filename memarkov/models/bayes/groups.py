"""A regression in which each distinct covariate row has its own coefficients."""

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.design.rows import row_keys
from memarkov.data.frames import plain
from memarkov.likelihood.layout import Layout, label_names
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.coefficients import Coefficients
from memarkov.models.regression.equations import FIRST_STATE, Block, Equation


class Groups(Coefficients):
    """The groups in order of their covariates. Each repeats the coefficients that follow the first state's."""

    by_group = True

    def __init__(self, model: AnyRegression) -> None:
        rows, transitions, base = model.likelihood.rows, model.likelihood.transitions, model.layout
        example = np.flatnonzero(
            ~pd.Series(rows.spread(row_keys([rows.design.T.round(12)], rows.design.shape[1]))).duplicated()
        )
        self.shared = min(
            (int(b.entries[0]) for b in model.blocks if b.equations[0].origin != FIRST_STATE), default=len(base)
        )
        self.base, self.width = base, len(base) - self.shared
        if len(example) > limits.POSTERIOR_GROUPS or len(example) * self.width > limits.GROUP_COEFFICIENTS:
            raise ValueError(
                f"by_group would fit {len(example):,} groups of {self.width:,} coefficients, and the limits are "
                f"{limits.POSTERIOR_GROUPS:,} groups and {limits.GROUP_COEFFICIENTS:,} coefficients in all. "
                "Use discrete covariates, or the joint posterior."
            )
        values = pd.DataFrame(
            {
                f"lag({n}, {lag})" if lag else str(n): c.iloc[example].array
                for (n, lag), c in transitions.columns.items()
            },
            example,
        )
        values = values.sort_values(list(values.columns))
        self.design = rows.design[:, rows.spread(np.arange(rows.design.shape[1]))[values.index]]
        self._keys = pd.Index(row_keys([self.design.T.round(12)], len(example)))
        labels = label_names(
            [
                " ".join(f"{name}={plain(value)}" for name, value in row.items()) or "all"
                for _, row in values.astype(object).iterrows()
            ]
        )
        names = base.names[: self.shared] + [
            f"{name[:-1]},{label}]" for label in labels for name in base.names[self.shared :]
        ]
        extra = len(names) - self.shared
        self.layout = Layout(
            names,
            np.append(base.group[: self.shared], np.full(extra, -1)),
            np.append(base.dependent[: self.shared], np.zeros(extra, bool)),
        )

    def __len__(self) -> int:
        return self.design.shape[1]

    def entries(self, block: Block, group: Array | int) -> Array:
        return block.entries + np.asarray(group)[..., None] * self.width

    def locate(self, design: Array) -> Array:
        found = self._keys.get_indexer(row_keys([design.T.round(12)], design.shape[1]))
        if found.min(initial=0) < 0:
            raise ValueError(
                "With by_group, each group has its own coefficients, and these covariate values are no group's. "
                "See groups()."
            )
        return found

    def predictors(self, x: Array, block: Block, equation: Equation, design: Array) -> Array:
        if equation.origin == FIRST_STATE:
            return super().predictors(x, block, equation, design)
        return np.einsum(
            "...rkc,cr->...kr", equation.coefficients(x[..., self.entries(block, self.locate(design))]), design
        )
