"""Units ended at their first gaps."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from memarkov.aliases import Array
from memarkov.data.marks import Marks
from memarkov.data.panel_data import PanelData
from memarkov.data.states import GAP

P = TypeVar("P", bound=PanelData)

AFTER_A_GAP = "observations after a gap"


def cut_at_first_gap(panel: P) -> P:
    """The panel without what follows each unit's first step that has neither a state nor a censored label."""
    sequences = panel.sequences
    units = np.arange(len(sequences))
    if panel.censored is None:
        # The end of the codes serves as a last gap, so that every unit finds one after its start.
        gaps = np.append(np.flatnonzero(sequences.codes == GAP), len(sequences.codes))
        next_gap = gaps[np.searchsorted(gaps, sequences.starts)]
        n_kept = np.minimum(next_gap - sequences.starts, sequences.lengths)
        cut = panel.take(units, n_kept)
    else:
        n_kept, lengths = _unbroken_visits(panel)
        censored = panel.censored.take(units, n_kept)
        cut = replace(panel.take(units, lengths), censored=censored)
        if censored is not None and not cut.covariates.per_unit:
            # The censored rows that now follow a unit's last state keep their covariates.
            marks = censored.marks
            rows = Marks(marks.units, marks.elapsed, panel.rows_at(marks.units, marks.elapsed))
            later = rows.where(marks.elapsed >= lengths[marks.units])
            cut = replace(cut, covariates=cut.covariates.with_later(later))
    lost = {AFTER_A_GAP: round(panel.copies @ (panel.n_visits() - n_kept))}
    return replace(cut, left_out=panel.left_out | lost)


def _unbroken_visits(panel: PanelData) -> tuple[Array, Array]:
    """Each unit's number of visits before its first gap, and its steps up to the last of those that has a state."""
    visits = panel.visits()
    n_units = len(panel.units)
    rank = np.arange(len(visits.units)) - np.searchsorted(visits.units, visits.units)
    is_unbroken = visits.elapsed == rank
    is_state = is_unbroken & (visits.values < len(panel.states))
    lengths = np.zeros(n_units, dtype=np.int64)
    np.maximum.at(lengths, visits.units[is_state], visits.elapsed[is_state] + 1)
    return np.bincount(visits.units[is_unbroken], minlength=n_units), lengths
