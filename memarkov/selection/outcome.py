"""The outcome of a search over models."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import pandas as pd

from memarkov.base.model import AnyModel
from memarkov.data.panel import Panel
from memarkov.report.summary import Summarised, Summary, Table
from memarkov.results.likelihood import PanelResults

_CHOSEN = "The best model was chosen from many. Its errors and p-values ignore the search."
_ACRONYMS = ("aic", "bic", "icl")

FitT = TypeVar("FitT", bound=PanelResults[AnyModel])


@dataclass(frozen=True, repr=False)
class Selection(Summarised, Generic[FitT]):
    """A search's winner, `best`, and its `table`. `method` says how it searched, and `fits` holds the fits kept."""

    best: FitT
    table: pd.DataFrame
    criterion: str
    method: str
    fits: dict[int, FitT] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.best.add_note(_CHOSEN)

    def summary(self) -> Summary:
        """The table, with how the search was done."""
        facts = [
            ("Model", self.best.facts.model),
            ("Criterion", self.criterion.upper() if self.criterion in _ACRONYMS else self.criterion),
            ("Parameters of the best", str(self.best.df_model)),
        ]
        notes = [f"Search: {self.method}.", *self.notes, _CHOSEN]
        return Summary("Model search", facts, [Table.from_frame(self.table, digits=3)], notes)


def check_criterion(criterion: str, choices: tuple[str, ...], panel: Panel) -> None:
    """Refuse a criterion that is not offered, or that has no meaning for this panel."""
    if criterion not in choices:
        raise ValueError(f"criterion must be one of {', '.join(map(repr, choices))}, not {criterion!r}.")
    if criterion in ("bic", "icl") and panel.is_weighted:
        raise ValueError(
            f"With sampling weights {criterion.upper()} has no meaning. "
            "Use criterion='aic', which is corrected for the design."
        )
