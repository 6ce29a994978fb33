"""A panel as a long table, or as spells, again."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserData
from memarkov.data.clock import Clock
from memarkov.data.frames import get_column
from memarkov.data.marks import Marks
from memarkov.data.panel_data import PanelData
from memarkov.data.read.build import unused_name


def long_frame(panel: PanelData, visits: Marks) -> pd.DataFrame:
    """The frame that `Panel.to_long` describes, for some of `panel.visits()`."""
    units = visits.units
    if panel.units.nlevels > 1 and panel.reading and panel.reading.get("unit"):
        columns = {name: panel.units.get_level_values(name)[units] for name in panel.units.names}
    else:
        columns = {panel.unit_name: panel.units.to_flat_index()[units]}
    columns[panel.time_name] = _times(panel, units, visits.elapsed)
    labels = panel.state_index()
    if panel.censored is not None:
        labels = pd.Index([*panel.states, *panel.censored.labels], tupleize_cols=False)
    columns[panel.state_name] = labels[visits.values]
    covariates = panel.covariates
    positions = panel.sequences.starts[units] + visits.elapsed
    index = units if covariates.per_unit else positions
    if panel.censored is not None:
        # A censored row may lie past the end of its sequence, where it has no position.
        index = panel.rows_at(units, visits.elapsed)
        covariates = replace(covariates, rows=None)
    for name, column in covariates.frame.items():
        columns.setdefault(name, covariates.lookup(column, index))
    move_weights = panel.move_weights
    if move_weights is not None and move_weights.column not in columns:
        columns[move_weights.column] = move_weights.as_column(panel.sequences)[positions]
    for name, values in (("freq_weights", panel.frequencies), ("weights", panel.sampling_weights)):
        if values is None:
            continue
        if name in columns:
            name += "_"
        columns[name] = values[units]
    return pd.DataFrame(columns)


def spell_frame(panel: PanelData, by: list[Hashable]) -> pd.DataFrame:
    """The frame that `Panel.spells` describes."""
    if panel.is_count_table:
        raise ValueError("A count table has single moves, and so no spells. See transition_counts().")
    if panel.is_continuous and not panel.has_exact_times:
        raise ValueError("Visits do not show when a state began or ended, so they have no spells. See to_long().")
    visits = panel.visits()
    # From one unit's last visit to the next unit's first, the steps do not rise.
    goes_on = np.append(np.diff(visits.elapsed) == 1, False)
    ends_a_stay = ~goes_on | np.append(np.diff(visits.values) != 0, True)
    # The visits that share a row of the table, as the steps of a spell do, are looked at once.
    ends_a_run = ends_a_stay | np.append(np.diff(panel.rows_at(visits.units, visits.elapsed)) != 0, True)
    run_ends = np.flatnonzero(ends_a_run)
    frame = long_frame(panel, _at(visits, _starts(run_ends)))
    is_last = ends_a_stay[run_ends]
    for name in by:
        is_last |= _changes_next(get_column(frame, name, "by="))
    last = run_ends[is_last]
    if panel.has_exact_times:
        last = np.where(goes_on[last], last + 1, last)
    place = frame.columns.get_loc(panel.time_name)
    varying = [name for name in frame.columns[place + 2 :] if (_changes_next(frame[name]) & ~is_last).any()]
    spells = frame.drop(columns=varying).iloc[_starts(np.flatnonzero(is_last))].reset_index(drop=True)
    starts = spells.pop(panel.time_name)
    spells.insert(place, unused_name("start", spells), starts)
    spells.insert(place + 1, unused_name("end", spells), _times(panel, visits.units[last], visits.elapsed[last]))
    return spells


def _times(panel: PanelData, units: Array, elapsed: Array) -> UserData:
    return (panel.clock or Clock()).times(panel.ticks(units, elapsed))


def _at(visits: Marks, places: Array) -> Marks:
    return Marks(visits.units[places], visits.elapsed[places], visits.values[places])


def _starts(ends: Array) -> Array:
    """The first places of consecutive runs, given their last."""
    return np.append(0, ends[:-1] + 1)


def _changes_next(column: pd.Series) -> Array:
    """Whether each row's value differs from that of the next. A missing value is a value."""
    try:
        codes, _ = pd.factorize(column)
    except TypeError:
        # Cells may be lists, which have no hash.
        codes, _ = pd.factorize(column.astype(str))
    return np.append(codes[1:] != codes[:-1], True)
