"""The outcome of a search over models, and what its criteria need."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from memarkov.data.panel import Panel
from memarkov.report.summary import Summarised, Summary, Table

_CHOSEN = "The best model was chosen from many. Its errors and p-values ignore the search."


@dataclass(frozen=True, repr=False)
class Selection(Summarised):
    """A search's winner, `best`, and its `table`. `method` says how it searched, and `fits` holds the fits kept."""

    best: Any
    table: pd.DataFrame
    criterion: str
    method: str
    fits: dict[Any, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.best._details["notes"].append(_CHOSEN)

    def summary(self) -> Summary:
        """The table, with how the search was done."""
        name = self.criterion.upper() if len(self.criterion) == 3 else self.criterion
        facts = [
            ("Model", self.best._facts["model"]),
            ("Criterion", name),
            ("Parameters of the best", str(self.best.df_model)),
        ]
        notes = [f"Search: {self.method}.", *self.notes, _CHOSEN]
        return Summary("Model search", facts, [Table.from_frame(self.table, digits=3)], notes)


def bic_size(panel: Panel) -> float:
    """BIC's sample size: the larger of the number of sequences and their mean number of moves.

    A move across a gap counts once. On one sequence or a count table this is the number of moves.
    """
    moves = panel.totals[len(panel.states) :].sum()
    return float(max(panel.n_sequences, moves / panel.n_sequences))


def check_criterion(criterion: str, choices: tuple[str, ...], panel: Panel) -> None:
    if criterion not in choices:
        raise ValueError(f"criterion must be one of {', '.join(map(repr, choices))}, not {criterion!r}.")
    if criterion in ("bic", "icl") and panel.sampling_weights is not None:
        raise ValueError(
            f"With sampling weights {criterion.upper()} has no meaning. "
            "Use criterion='aic', which is corrected for the design."
        )
