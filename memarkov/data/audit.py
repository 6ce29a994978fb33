"""The description of a panel that goes in an appendix."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from memarkov.data.states import GAP
from memarkov.report.summary import Summary, Table
from memarkov.report.text import count, listing

if TYPE_CHECKING:
    from memarkov.data.panel import Panel

_MAX_STATES_IN_MATRIX = 20


def audit(panel: "Panel") -> Summary:
    """Units are counted with their frequency weights; only the transition counts use sampling weights."""
    n, counts = len(panel.states), panel.transition_counts()
    totals = panel.sequences.totals(panel.frequencies)
    facts = [("State", str(panel.state_name)), ("States", str(n)), ("Transitions", count(totals[n : n + n * n].sum()))]
    tables = []
    if not panel.is_count_table:
        facts += _sequence_facts(panel, totals[n + n * n :].sum())
        tables.append(Table.from_frame(_state_table(panel, totals), "States"))
    if n <= _MAX_STATES_IN_MATRIX:
        title = "Transition counts" + " (weighted)" * (panel.sampling_weights is not None) + ", origins by destinations"
        tables.append(Table.from_frame(counts.apply(lambda column: column.map(count)), title))
    return Summary("Panel", facts, tables, _notes(panel, counts))


def _sequence_facts(panel: "Panel", gaps: float) -> list[tuple[str, str]]:
    sequences, copies = panel.sequences, panel.copies
    lengths, counted = sequences.lengths, copies > 0
    unseen = np.add.reduceat(sequences.codes == GAP, sequences.starts, dtype=np.int64)
    ends = panel.ticks(np.arange(len(sequences)), lengths - 1)
    slack = 0.5 * panel.step
    facts = [
        ("Sequences", count(panel.n_sequences)),
        ("Observations", count(copies @ (lengths - unseen))),
        (
            "Length",
            f"{lengths[counted].min()} to {lengths[counted].max()}, mean {np.average(lengths, weights=copies):.1f}",
        ),
        ("Time step", panel.clock.describe() if panel.clock else "one position"),
        ("Seen only once", count(copies @ (lengths == 1))),
        ("Units with gaps", count(copies @ (unseen > 0))),
        ("Gaps", count(gaps)),
        ("Unobserved steps", count(copies @ unseen)),
        ("Late entries", count(copies @ (panel.entry > panel.entry[counted].min() + slack))),
        ("Dropouts", count(copies @ (ends < ends[counted].max() - slack))),
    ]
    if panel.sampling_weights is not None:
        weights = panel.sampling_weights
        facts.append(("Effective sample size", f"{(copies @ weights) ** 2 / (copies @ weights**2):,.1f}"))
    return facts


def _state_table(panel: "Panel", totals: np.ndarray) -> pd.DataFrame:
    n, sequences = len(panel.states), panel.sequences
    arrivals = totals[n : n + n * n].reshape(n, n).sum(axis=0)
    arrivals += np.bincount(sequences.events.gaps[:, 2], totals[n + n * n :], minlength=n)
    columns = {
        "observations": totals[:n] + arrivals,
        "first": totals[:n],
        "last": np.bincount(sequences.last, panel.copies, minlength=n),
    }
    return pd.DataFrame({name: list(map(count, values)) for name, values in columns.items()}, panel.state_index())


def _notes(panel: "Panel", counts: pd.DataFrame) -> list[str]:
    notes, states, moves = [], panel.states, counts.to_numpy()
    left = moves.sum(axis=1) > 0
    if unseen := [
        f"{states[a]} -> {states[b]}" for a, b in zip(*np.nonzero((moves == 0) & left[:, None]), strict=True)
    ]:
        notes.append(f"Moves never seen in one step ({len(unseen)}): {listing(unseen, 20)}.")
    occurs = panel.occurs(panel.weights)
    if len(never_left := np.flatnonzero(occurs & ~left)):
        notes.append(f"No one-step move starts from: {listing(states[code] for code in never_left)}.")
    if not occurs.all():
        notes.append(unused_states_note([states[code] for code in np.flatnonzero(~occurs)]))
    if panel.weights is not None and (zeros := int((panel.weights == 0).sum())):
        notes.append(
            f"{zeros:,} {'rows' if panel.is_count_table else 'units'} have weight zero and do not affect a fit."
        )
    if not panel.is_count_table:
        notes.append("Late entries start after the panel's first time, and dropouts end before its last.")
    return [*notes, left_out_note(panel) or "Nothing was left out."]


def unused_states_note(states: list[Any]) -> str:
    return (
        f"Never observed, but kept as a declared state or category: {listing(states)}. To drop such a state, leave "
        "it out of states=, or use column.cat.remove_unused_categories()."
    )


def left_out_note(panel: "Panel") -> str:
    parts = [f"{count(number)} {reason}" for reason, number in panel.left_out.items()]
    return f"Left out: {'; '.join(parts)}." if parts else ""
