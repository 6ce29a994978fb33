"""The one-step predictions of a regression."""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.moves import read_moves
from memarkov.data.timeline import Timeline
from memarkov.models.regression.cases import Cases, opening_origins
from memarkov.models.regression.filtering import GapFilter, moves_to_follow
from memarkov.models.regression.observations import CovariateRows
from memarkov.models.regression.rows import Rows
from memarkov.population.predictive import NO_ROW, Predictive, keep_absorbed


class RegressionPredictive(Predictive):
    """A regression. Its rows are each origin's distinct covariate rows, the identity, and the steps of the gaps."""

    def __init__(self, of_model: Rows, timeline: Timeline) -> None:
        model = of_model.model
        structure = model.structure
        self._rows = of_model
        self._n_states = len(structure.states)
        self.longest_lag = max((variable.lag for variable in model.design.variables), default=0)
        # Even if the fit used only the pairs: leaving out the moves across gaps could bias the comparison.
        transitions = read_moves(timeline, replace(model.rules, sums_gaps=True))
        cases = Cases.of(timeline.panel, transitions, moves_to_follow(structure.moves))
        rows = CovariateRows.of(model.design, model.design.evaluate(cases.columns), len(cases))
        paths = cases.paths

        self.row = np.full(len(timeline.symbols), NO_ROW)
        self._row_of_site = np.zeros(0 if paths is None else paths.n_sites, dtype=np.int64)
        self._designs: dict[int, Array] = {}
        n_rows = 0
        for origin in self._origins(cases):
            moves = transitions if origin >= 0 else transitions.openings
            assert moves is not None
            assert moves.positions is not None
            positions = moves.positions[moves.from_origin(origin)]
            own_rows: Array | np.int64 = np.int64(n_rows)
            site_rows = own_rows
            self._designs[origin] = np.ones((1, 1))
            if origin >= 0:
                part = rows.part(cases.from_origin(origin))
                self._designs[origin] = part.design
                own_rows, site_rows = np.split(n_rows + part.row_of_each(), [len(positions)])
            self.row[positions] = own_rows
            if paths is not None:
                self._row_of_site[paths.sites_from(origin)] = site_rows
            n_rows += self._designs[origin].shape[1]

        self._filter = None
        if paths is not None and transitions.gaps is not None:
            self._filter = GapFilter(transitions.gaps, paths, structure.moves)
            positions, gap_rows = self._filter.places()
            self.row[positions] = n_rows + self._n_states + gap_rows
        keep_absorbed(self.row, timeline, structure.absorbing, n_rows)

    @staticmethod
    def _origins(cases: Cases) -> list[int]:
        return [*opening_origins(cases), *np.flatnonzero(np.bincount(cases.origin)).tolist()]

    def table(self, x: Array) -> Array:
        return self.of_rows(replace(self._rows, x=x))

    def of_rows(self, rows: Rows) -> Array:
        """`table`, under any coefficients."""
        by_origin = [rows.at(origin, design).T for origin, design in self._designs.items()]
        table = np.vstack([*by_origin, np.eye(self._n_states)])
        if self._filter is None:
            return table
        return np.vstack([table, self._filter.predictions(table[self._row_of_site])])
