"""The results of a regression by maximum likelihood."""

from typing import TYPE_CHECKING

import numpy as np

from memarkov.aliases import Array
from memarkov.data.frames import plain
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.reports import RegressionReports
from memarkov.report.text import listing
from memarkov.results.likelihood import PanelResults

if TYPE_CHECKING:
    from memarkov.models.regression.model import RegressionTPM


class RegressionResults(RegressionReports, PanelResults, kind="regression"):
    """The results of `RegressionTPM.fit`."""

    model: "RegressionTPM"

    def _separation_note(self) -> str:
        model, names, cells = self.model, self.model.structure.names, []
        for solver in model._solvers:
            separation = solver.separation(solver.v(self._x[solver.block.entries]))
            for equation, emptied in zip(solver.block.equations, separation.cells, strict=False):
                for destination, rows in zip(equation.destinations, emptied, strict=True):
                    if not model.structure.occurs[destination]:
                        # No covariate separates a state that nobody is ever in. The summary has a note for it.
                        continue
                    if rows.any() and equation.origin == FIRST_STATE:
                        cells.append(
                            f"{names[destination]} as the first state{' for some covariate values' * (not rows.all())}"
                        )
                    elif rows.any():
                        cells.append(
                            f"{names[equation.origin]} -> {names[destination]}{self._where(equation.origin, rows)}"
                        )
        if not cells:
            return ""
        remedy = (
            "fit_bayes"
            if model.panel.sampling_weights is None
            else "pooled= terms (fit_bayes takes no sampling weights)"
        )
        return (
            f"Separation: never seen, and fitted with probability 0, {'is' if len(cells) == 1 else 'are'} "
            f"{listing(cells, 6)}. Some coefficients are therefore infinite and have no errors; "
            f"the others keep theirs. Use {remedy} for finite estimates, or forbidden= if a move cannot happen."
        )

    def _where(self, origin: int, rows: Array) -> str:
        """The covariate values that mark out some of an origin's rows."""
        likelihood = self.model._likelihood
        chosen = likelihood.observed[origin].rows.spread(rows)
        if chosen.all():
            return ""
        own, shared, whole_levels = likelihood.transitions.origin == origin, [], []
        for (name, lag), column in likelihood.transitions.columns.items():
            column, label = column[own], f"lag({name}, {lag})" if lag else str(name)
            inside, outside = column[chosen].unique(), column[~chosen]
            if len(inside) <= 4 and not outside.isin(inside).any():
                whole_levels.append(f"{label} = {' or '.join(str(plain(value)) for value in inside)}")
            elif len(inside) == 1 and column.nunique() > 1:
                shared.append(f"{label} = {plain(inside[0])}")
        return (
            f" where {whole_levels[0] if whole_levels else ' and '.join(shared)}"
            if whole_levels or shared
            else " for some covariate values"
        )

    def _notes(self) -> list[str]:
        notes = self._model_notes()
        if self._optimum is None:
            return notes
        if "undetermined" in self._optimum.details and (note := self._separation_note()):
            notes.append(note)
        for solver in self.model._solvers:
            origins = listing(self.model.structure.names[e.origin] for e in solver.block.equations)
            if solver.n_null:
                involved = np.array(self._layout.names)[solver.block.entries[solver.null.any(axis=1)]]
                notes.append(
                    f"Collinear among the moves from {origins}, and charged only by their rank: {listing(involved)}."
                )
            if count := len(solver.binding(solver.v(self._x[solver.block.entries]))[0]):
                what = (
                    "neighbouring thresholds are equal"
                    if self.model.link == "ordinal"
                    else "the reference has probability 0 at a covariate row"
                )
                notes.append(
                    f"On a boundary: from {origins}, {what} ({count} active constraint(s)). "
                    "The errors are conditional on this."
                )
        return notes
