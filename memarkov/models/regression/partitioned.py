"""Robust errors for a regression on a Dask frame, from a second pass over its partitions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.moves import MoveRules, read_moves
from memarkov.data.design.rows import distinct_columns, select_rows
from memarkov.data.design.transitions import stacked_columns
from memarkov.data.design.variables import Variable
from memarkov.data.timeline import Timeline
from memarkov.models.regression.by_draw import moves_by_draw
from memarkov.models.regression.cases import Cases
from memarkov.models.regression.equations import Block
from memarkov.models.regression.evidence import Sums, sums_over_draws
from memarkov.models.regression.families import Family
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.models.regression.observations import CovariateRows, observe_moves
from memarkov.variance.draws import Draws


@dataclass(frozen=True, eq=False)
class PortableFit:
    """A fit that can be sent to a worker. A formula cannot, so each case looks up the design row that the fit gave it.

    Attributes
    ----------
    x : array (coordinates,)
    families : list of Family
    blocks, initial
        As in `RegressionLikelihood`.
    moves : bool array (origins, destinations)
        Those that are possible.
    columns : dict of Series (distinct cases,)
    rows : CovariateRows
        Those of the distinct cases.
    """

    x: Array
    families: list[Family]
    blocks: list[Block]
    initial: Array
    moves: Array
    columns: dict[Variable, pd.Series]
    rows: CovariateRows

    @classmethod
    def of(cls, likelihood: RegressionLikelihood, x: Array, families: list[Family], moves: Array) -> "PortableFit":
        """From the likelihood of the merged moves."""
        cases = likelihood.cases
        example, _ = distinct_columns(cases.columns, len(cases))
        rows = CovariateRows(likelihood.rows.design, likelihood.rows.row_of_each()[example])
        return cls(x, families, likelihood.blocks, likelihood.initial, moves, select_rows(cases.columns, example), rows)

    def sums(self, rules: MoveRules, timeline: Timeline) -> Sums:
        """`sums_over_draws` for the units of one partition, which the fit had merged away."""
        partition = timeline.panel
        cases = Cases.of(partition, read_moves(timeline, rules), self.moves)
        rows = self._rows_of(cases)
        equations = [equation for block in self.blocks for equation in block.equations]
        destinations = {equation.origin: equation.destinations for equation in equations}
        observed = observe_moves(
            destinations, len(partition.states), cases.transitions, lambda origin: rows.part(cases.pairs_from(origin))
        )
        first = partition.sequences.first
        no_units = np.zeros(0, dtype=np.int64)
        likelihood = RegressionLikelihood(self.blocks, observed, rows, cases, self.initial, first, no_units)
        draws = Draws(partition)
        return sums_over_draws(self.families, moves_by_draw(likelihood, self.x, draws), draws)

    def _rows_of(self, cases: Cases) -> CovariateRows:
        fitted_rows = self.rows.row_of_each()
        # Only the distinct cases are joined to the fit's, as their dtypes may differ, which makes that slow.
        own, index = distinct_columns(cases.columns, len(cases))
        both = stacked_columns([self.columns, select_rows(cases.columns, own)])
        first, kind = distinct_columns(both, len(fitted_rows) + len(own))
        place = first[kind[len(fitted_rows) :]]
        if (place >= len(fitted_rows)).any():
            raise ValueError("The Dask frame gave other rows when it was read again. Persist it, and fit again.")
        return CovariateRows(self.rows.design, fitted_rows[place][index])
