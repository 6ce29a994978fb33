"""The data of a backtest, read as the fitted data were."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserData, UserValue
from memarkov.arguments import require_panel
from memarkov.base.model import AnyModel
from memarkov.data.follow_up import read_followed_until
from memarkov.data.new_data import read_alike
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline, build_timeline
from memarkov.data.weights import with_move_weights
from memarkov.numerics.arrays import scramble


def read_panel(model: AnyModel, data: UserData) -> Panel:
    """A table or a panel in the model's states, or for None the fitted panel. A table gets the fit's weights."""
    fitted = model.panel
    panel = fitted if data is None else data
    if not isinstance(panel, Panel) and (fitted.reading or not fitted.covariates.per_unit):
        panel = _weighted_alike(fitted, read_alike(fitted, data))
    require_panel(panel, None if model.takes_count_tables else type(model).__name__)
    panel.require_units("backtest")
    if panel is fitted:
        return fitted
    if fitted.clock and panel.clock:
        panel = replace(panel, clock=panel.clock.in_step_with(fitted.clock))
    if model.options["gaps"] == "truncate":
        panel = panel.truncated()
    return panel.with_states(fitted.states)


def _weighted_alike(fitted: Panel, panel: Panel) -> Panel:
    panel.require_units("backtest")
    frequencies = None
    # The frequencies of a panel from a Dask frame only count its equal units.
    if fitted.frequencies is not None and fitted.has_units:
        frequencies = _column_of(fitted.frequencies, fitted, panel, "counts or frequency weights")
    weights = None
    if fitted.sampling_weights is not None:
        weights = _column_of(fitted.sampling_weights, fitted, panel, "sampling weights")
    if frequencies is not None or weights is not None:
        panel = panel.with_weights(frequencies, weights)
    if fitted.move_weights is not None:
        panel = with_move_weights(panel, fitted.move_weights.describe())
    return panel


def _column_of(values: Array, fitted: Panel, panel: Panel, kind: str) -> Hashable:
    """The one column of both tables that holds the fitted units' `values`. A panel does not keep its name."""
    covariates = fitted.covariates
    rows = np.arange(len(values)) if covariates.per_unit else fitted.sequences.starts
    found = []
    for name, column in covariates.frame.items():
        if name not in panel.covariates.frame.columns or not pd.api.types.is_numeric_dtype(column):
            continue
        if np.array_equal(covariates.lookup(column, rows).to_numpy(float, na_value=np.nan), values):
            found.append(name)
    if len(found) != 1:
        raise ValueError(
            f"The fit has {kind}, and it is not clear which column of this table holds them. Read the table into a "
            "Panel, with its weights or without, and pass that."
        )
    return found[0]


def read_timeline(model: AnyModel, panel: Panel, followed_until: UserValue) -> Timeline:
    """What is known of the panel's states. `followed_until` replaces the model's own, unless it is None."""
    # Move weights only weigh the comparison, so they suit any model.
    model.check_panel(replace(panel, move_weights=None))
    exact = model.exact_entry
    if followed_until is not None:
        if exact is None:
            raise ValueError("followed_until= is for a model with exact_entry=, and this one has none.")
        exact = replace(exact, followed_until=read_followed_until(panel, followed_until))
    return build_timeline(panel, exact)


def is_fitted_panel(model: AnyModel, panel: Panel) -> bool:
    """Whether a panel has the fitted sequences, in whatever order."""
    if panel is model.panel:
        return True
    return panel.nobs == model.nobs and _hash(panel) == _hash(model.panel)


def _hash(panel: Panel) -> int:
    return int((scramble(panel.sequences.keys) * panel.copies.astype(np.uint64)).sum())
