"""A panel as a long table, or as spells, again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.clock import Clock
from memarkov.data.frames import get_column, unit_keys
from memarkov.data.panel_data import PanelData
from memarkov.data.read.build import unused_name


def long_frame(panel: PanelData) -> pd.DataFrame:
    """The frame that `Panel.to_long` describes."""
    visits = panel.visits()
    units = visits.units
    if panel.units.nlevels > 1 and panel.reading and panel.reading.get("unit"):
        columns = {name: panel.units.get_level_values(name)[units] for name in panel.units.names}
    else:
        columns = {panel.unit_name: panel.units.to_flat_index()[units]}
    clock = panel.clock or Clock()
    columns[panel.time_name] = clock.times(panel.ticks(units, visits.elapsed))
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


def spell_frame(panel: PanelData, by: UserValue) -> pd.DataFrame:
    """The frame that `Panel.spells` describes."""
    if panel.is_count_table:
        raise ValueError("A count table has single moves, and so no spells. See transition_counts().")
    if panel.is_continuous and not panel.has_exact_times:
        raise ValueError("Visits do not show when a state began or ended, so they have no spells. See to_long().")
    frame = long_frame(panel)
    visits = panel.visits()
    # From one unit's last visit to the next unit's first, the steps do not rise.
    goes_on = np.append(np.diff(visits.elapsed) == 1, False)
    is_last = ~goes_on | np.append(np.diff(visits.values) != 0, True)
    for name in [] if by is None else unit_keys(frame, by):
        is_last |= _changes_next(get_column(frame, name, "by="))
    last = np.flatnonzero(is_last)
    first = np.append(0, last[:-1] + 1)
    if panel.has_exact_times:
        last = np.where(goes_on[last], last + 1, last)
    place = frame.columns.get_loc(panel.time_name)
    times = frame.pop(panel.time_name).array
    others = frame.columns[place + 1 :]
    varying = [name for name in others if (_changes_next(frame[name]) & ~is_last).any()]
    spells = frame.drop(columns=varying).iloc[first].reset_index(drop=True)
    spells.insert(place, unused_name("start", spells), times[first])
    spells.insert(place + 1, unused_name("end", spells), times[last])
    return spells


def _changes_next(column: pd.Series) -> Array:
    """Whether each row's value differs from that of the next. A missing value is a value."""
    try:
        codes, _ = pd.factorize(column)
    except TypeError:
        # Cells may be lists, which have no hash.
        codes, _ = pd.factorize(column.astype(str))
    return np.append(codes[1:] != codes[:-1], True)
