"""The formula for the moves between hidden states. As in a regression, the row of a time drives the move into it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memarkov.aliases import Array, UserValue
from memarkov.data.design.filling import Motions, check_advance
from memarkov.data.design.formulas import Design
from memarkov.data.design.lessons import Lessons
from memarkov.data.design.lookup import follows_the_states, is_time, read_columns
from memarkov.data.design.motion import Moving
from memarkov.data.design.rows import complete_rows, select_rows
from memarkov.data.design.samples import Sample
from memarkov.data.design.sources import column_names, table_columns
from memarkov.data.design.variables import Columns, names_of
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.models.regression.checks import check_formula
from memarkov.models.regression.designs import ScenarioDesigns
from memarkov.models.regression.lessons import add_learned
from memarkov.models.regression.observations import CovariateRows
from memarkov.models.regression.step_formula import StepFormula
from memarkov.numerics.arrays import last_marked
from memarkov.numerics.rank import check_rank, triangle, whiten
from memarkov.report.text import count, listing


@dataclass(frozen=True, eq=False)
class Steps:
    """The covariates of a panel's moves. A move from an absorbing state needs none.

    Attributes
    ----------
    origins : int array (moves,)
        The positions from which the moves that have their covariates start.
    columns : dict of Series (moves,)
    lacking : int array
        The positions from which the other moves start.
    unknown : list
        The covariates that those lack.
    filled : dict
        For each covariate, the number of values that came from its motion.
    """

    origins: Array
    columns: Columns
    lacking: Array
    unknown: list[Hashable]
    filled: dict[Hashable, int]


class TransitionFormula:
    """A formula, with how its covariates move. A model calls `learn`, or `recall` if its data were removed.

    Attributes
    ----------
    design : Design
    motions : Motions
    fitted : Steps or None
    designs : ScenarioDesigns
    """

    fitted: Steps | None = None
    designs: ScenarioDesigns

    def __init__(
        self,
        formula: str,
        panel: Panel,
        absorbing: Array,
        missing: str | None,
        advance: Mapping[Hashable, float] | None,
        namespace: Mapping[str, UserValue] | None,
    ) -> None:
        check_formula(panel, formula)
        if missing not in (None, "previous"):
            raise ValueError(
                f"missing= must be None or 'previous', not {missing!r}. A hidden chain cannot leave out one move, "
                "since what follows depends on it."
            )
        self.design = Design(formula, column_names(panel), namespace=namespace)
        self.names = names_of(self.design.variables)
        for name in self.names:
            if follows_the_states(panel, name):
                raise ValueError(
                    f"transitions= uses {name!r}, which follows from the seen states, while these moves are between "
                    "hidden ones. Drop it, or use RegressionTPM."
                )
        if self.names and panel.has_data:
            panel.require_units("transitions=")
        self._panel = panel
        self._absorbing = absorbing
        advance = check_advance(advance, table_columns(panel, self.design.variables))
        self.motions = Motions(panel if panel.has_data else None, advance, carries=missing == "previous")

    def learn(self) -> None:
        """Fix the design's columns on the model's own moves, all of which need their covariates."""
        panel = self._panel
        self.fitted = self._read(panel)
        units = panel.sequences.owner(self.fitted.lacking)
        is_counted = panel.unit_weights[units] > 0
        if is_counted.any():
            first = is_counted.argmax()
            time = panel.time_at(units[first], self.fitted.lacking[first] + 1 - panel.sequences.starts[units[first]])
            raise ValueError(
                f"{count(round(panel.copies[units[is_counted]].sum()))} move(s) lack a value of "
                f"{listing(map(repr, self.fitted.unknown))}, in a blank cell, inside a gap or before entry. "
                f"{panel.name_unit(units[first])} does at {time}. A hidden chain needs every step's covariates. Fill "
                "them in, pass missing='previous' to carry the last value forward, or name a covariate such as an age "
                "in advance=."
            )
        if not len(self.fitted.origins):
            raise ValueError("Every unit starts in an absorbing state, so transitions= has no move to explain.")
        copies = None if panel.frequencies is None else panel.frequencies[self.fitted_units]
        self.design.learn(self.fitted.columns, copies)
        check_rank(self.fitted_rows.design, self.design.names, "transitions=")
        self.designs = ScenarioDesigns(StepFormula(self.design, panel, self.fitted.columns, 1), None, None)

    def recall(self, lessons: Lessons) -> None:
        """Take up what was learned from data that have been removed."""
        lessons.formulas["transitions"].teach(self.design)
        self.motions.adopt(lessons.motions)
        self.designs = ScenarioDesigns(StepFormula(self.design, self._panel, lessons.extents, 1), None, None)

    def add_to(self, lessons: Lessons) -> None:
        """Keep what `recall` needs."""
        assert self.fitted is not None
        sample = Sample(self.fitted.columns, [(self.fitted.columns, self.fitted_units)], self._panel.copies)
        add_learned(lessons, "transitions", self._panel, self.design, sample, self.motions)

    @cached_property
    def fitted_units(self) -> Array:
        """The unit of each of the fitted moves."""
        assert self.fitted is not None
        return self._panel.sequences.owners()[self.fitted.origins]

    @cached_property
    def fitted_rows(self) -> CovariateRows:
        """Their design."""
        assert self.fitted is not None
        return self._rows(self.fitted)

    def whitener(self) -> Array:
        """A matrix (columns, columns) that makes the mean of the fitted rows' outer products the identity."""
        design = self.fitted_rows.design
        return np.asarray(whiten(triangle(design))[0] * np.sqrt(design.shape[1]))

    def moves_of(self, panel: Panel) -> tuple[Steps, CovariateRows]:
        """The moves of a timeline's panel, and their design."""
        if panel is self._panel and self.fitted is not None:
            return self.fitted, self.fitted_rows
        steps = self._read(panel)
        return steps, self._rows(steps)

    def _rows(self, steps: Steps) -> CovariateRows:
        return CovariateRows.of(self.design, self.design.evaluate(steps.columns), len(steps.origins))

    def _read(self, panel: Panel) -> Steps:
        sequences = panel.sequences
        last_seen = sequences.codes[last_marked(sequences.codes != GAP)]
        is_origin = ~self._absorbing[last_seen]
        is_origin[sequences.bounds[1:] - 1] = False
        origins = np.flatnonzero(is_origin)
        units = sequences.owners()[origins]
        columns = read_columns(panel, self.design.variables, origins + 1)
        filled = {}
        for variable, column in columns.items():
            name, lag = variable
            if column.hasnans and not panel.covariates.per_unit and name in panel.covariates.frame.columns:
                columns[variable] = self.motions.values(panel, name, units, origins + 1 - lag - sequences.starts[units])
                filled[name] = round(panel.copies[units] @ (column.isna() & columns[variable].notna()))
        is_complete = complete_rows(columns, len(origins))
        if panel is self._panel:
            # A unit that is not counted may have a level that no other has.
            is_complete &= panel.copies[units] > 0
        if is_complete.all():
            return Steps(origins, columns, origins[:0], [], filled)
        unknown = names_of([variable for variable, column in columns.items() if column.hasnans])
        kept = select_rows(columns, np.flatnonzero(is_complete))
        return Steps(origins[is_complete], kept, origins[~is_complete], unknown, filled)

    def follows_calendar(self) -> bool:
        """Whether some covariate may go by calendar time."""
        panel = self._panel
        kinds = {self.motions[name].kind for name in self.names if name in panel.covariates.frame.columns}
        return is_time(panel, panel.time_name) and bool(kinds & {Moving.SHARED, Moving.FREE})

    def notes(self) -> list[str]:
        """What a summary says of the values that were filled in."""
        filled = {} if self.fitted is None else self.fitted.filled
        return [
            f"Filled in {name} at {count(number)} step(s): {self.motions.describe(name)}."
            for name, number in filled.items()
            if number
        ]
