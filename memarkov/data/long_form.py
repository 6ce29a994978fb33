"""A panel as a long table again."""

from dataclasses import replace

import pandas as pd

from memarkov.data.clock import Clock
from memarkov.data.panel_data import PanelData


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
