"""Frequency, sampling and move weights: reading them, and refusing those that cannot be used."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.columns import per_unit
from memarkov.data.frames import EmptyDataError, get_column, plain
from memarkov.data.move_weights import MoveWeights, weighing_positions
from memarkov.data.panel_data import PanelData
from memarkov.data.states import GAP
from memarkov.numerics.arrays import ranges
from memarkov.report.alerts import warn

P = TypeVar("P", bound=PanelData)

NO_WEIGHT = "Every unit has weight zero, so there is nothing to fit."
# An event with less than the mean weight divided by this gets a probability too small to tell from zero.
_WIDEST_RANGE = 1e11


def weighted(panel: P, freq_weights: UserValue, weights: UserValue) -> P:
    """The panel with these weights, each None or as `columns.per_unit` takes it."""
    frequencies = None
    sampling_weights = None
    if freq_weights is not None:
        frequencies = _read_frequencies(panel, freq_weights)
    if weights is not None:
        sampling_weights = _read_weights(panel, weights, "weights=")
    return replace(panel, frequencies=frequencies, sampling_weights=sampling_weights)


def with_move_weights(panel: P, given: UserValue) -> P:
    """The panel of a long table with `move_weights=`: None, a column's name, or "lag(name)"."""
    if given is None:
        return panel
    role = "move_weights="
    if not isinstance(given, str | int):
        raise ValueError(f"{role} takes the name of a column, or 'lag(name)'. Put the weights in the table.")
    if panel.censored is not None:
        raise ValueError(
            f"{role} cannot be used with censored states: the moves into and out of one share a term of the "
            "likelihood, which has only one weight. Make those states missing, or weigh whole units with weights=."
        )
    frame = panel.covariates.frame
    name = given
    lag = re.fullmatch(r"\s*lag\(\s*(.+?)\s*\)\s*", str(given))
    if lag and given not in frame.columns:
        name = lag[1]
    is_lagged = name != given
    sequences = panel.sequences
    weighing, ends = weighing_positions(sequences, is_lagged)
    column = get_column(frame, name, role)
    found = panel.covariates.lookup(column, weighing)
    numbers, broken = _as_weights(found)
    if len(broken):
        position = weighing[broken[0]]
        unit = int(sequences.owner(position))
        time = panel.time_at(unit, position - sequences.starts[unit])
        raise ValueError(
            f"{role} ({name!r}) is {plain(found.iloc[broken[0]])!r} for unit {plain(panel.units[unit])!r} at "
            f"{time}, but must be a finite number that is not negative."
        )
    is_counted = given_weights(panel)[sequences.owner(ends)] > 0
    if len(numbers) and not numbers[is_counted].any():
        raise EmptyDataError(f"{role} gives every move weight zero, so there is nothing to fit.")
    if not is_lagged:
        _check_entries(panel, name, ends[is_counted], numbers[is_counted])
    openings, _ = weighing_positions(sequences, is_lagged=True)
    n_steps = ends - openings
    values = np.zeros(len(sequences.codes))
    values[ranges(openings + 1, n_steps)] = np.repeat(numbers, n_steps)
    values[sequences.starts] = _last_weights(panel, column, values)
    return replace(panel, move_weights=MoveWeights(name, is_lagged, values))


def _last_weights(panel: PanelData, column: pd.Series, of_steps: Array) -> Array:
    """The value in each unit's last row, or if that is blank the weight of its last move, or else NaN."""
    sequences = panel.sequences
    last = sequences.bounds[1:] - 1
    found = panel.covariates.lookup(column, last)
    numbers, broken = _as_weights(found)
    numbers[broken] = np.nan
    is_carried = found.isna().to_numpy() & (sequences.lengths > 1)
    return np.where(is_carried, of_steps[last], numbers)


def _check_entries(panel: PanelData, name: Hashable, ends: Array, weights: Array) -> None:
    """Refuse weights (moves,) of the closing rows, at the positions `ends`, that erase every entry to some state."""
    codes = panel.sequences.codes
    observed = np.flatnonzero(codes != GAP)
    origins = codes[observed[np.searchsorted(observed, ends) - 1]]
    is_entry = codes[ends] != origins
    entered = codes[ends[is_entry]]
    n_entries = np.bincount(entered)
    erased = np.flatnonzero((n_entries > 0) & (np.bincount(entered, weights[is_entry]) == 0))
    if len(erased):
        raise ValueError(
            f"move_weights= ({name!r}) is 0 in all {n_entries[erased[0]]:,} row(s) where a unit enters "
            f"{panel.states[erased[0]]!r}, so a fit would give that no chance. A move takes the weight of the row "
            f"where it ends. For the row where it starts, write move_weights='lag({name})'."
        )


def check_closing_weights(panel: PanelData, exact_entry: Array) -> None:
    """Warn if the weight of a gap depends on its outcome. `exact_entry` is a mask (states,)."""
    weights = panel.move_weights
    sequences = panel.sequences
    if weights is None or weights.is_lagged:
        return
    closing = sequences.bounds[1:] - 1
    ends_early = exact_entry[sequences.codes[closing]] & (sequences.lengths > 2) & (sequences.codes[closing - 1] == GAP)
    least = np.minimum.reduceat(weights.values, sequences.starts)
    varies = least < np.maximum.reduceat(weights.values, sequences.starts)
    if ends_early.any() and varies.any():
        warn(
            f"A gap takes the move_weights= of the row that closes it, and an exact entry closes it early. If "
            f"{weights.column!r} has a trend, that biases the risk. move_weights='lag({weights.column})' does not."
        )


def given_weights(panel: PanelData) -> Array:
    """Each unit's frequency times its sampling weight. Unlike `panel.weights`, they may all be zero."""
    if panel.sampling_weights is None:
        return panel.copies
    return panel.copies * panel.sampling_weights


def check_weights(panel: PanelData) -> None:
    """Refuse weights that leave nothing to fit, or a probability too small to tell from zero."""
    weights = given_weights(panel)
    if not weights.any():
        raise EmptyDataError(NO_WEIGHT)
    mean_weight = weights.sum() / panel.copies.sum()
    least = mean_weight / _WIDEST_RANGE
    is_light = (weights > 0) & (weights < least)
    if not is_light.any():
        return
    # A light unit does no harm if heavier ones share its first state and its moves.
    sequences = panel.sequences
    # The extra entry is for the unobserved positions, which have no event.
    is_rare = np.append(sequences.totals(weights) < least, False)
    has_rare_event = np.logical_or.reduceat(is_rare[sequences.events.ids], sequences.starts)
    lost = np.flatnonzero(is_light & has_rare_event)
    if len(lost):
        raise ValueError(
            f"Unit {plain(panel.units[lost[0]])!r} has under 1/{_WIDEST_RANGE:.0e} of the mean weight, and a first "
            "state or move that no heavier unit has. That is too little to compute with: give it weight zero."
        )


def _read_frequencies(panel: PanelData, given: UserValue) -> Array:
    role = "count=" if panel.is_count_table else "freq_weights="
    frequencies = _read_weights(panel, given, role)
    whole = frequencies.round()
    broken = np.flatnonzero(np.abs(frequencies - whole) > 1e-9)
    if len(broken):
        unit = broken[0]
        raise ValueError(
            f"{role} is {frequencies[unit]} for {panel.unit_name} {plain(panel.units[unit])!r}, but must be "
            "a whole number. For sampling weights, use weights= on unit-level data."
        )
    return whole


def _as_weights(values: pd.Series) -> tuple[Array, Array]:
    """The values as numbers, and the places of those that cannot be weights."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    # The copy keeps later edits to the user's array from reaching the panel.
    numbers = np.array(pd.to_numeric(values, errors="coerce").to_numpy(dtype=float, na_value=np.nan))
    return numbers, np.flatnonzero(~(np.isfinite(numbers) & (numbers >= 0)))


def _read_weights(panel: PanelData, given: UserValue, role: str) -> Array:
    values = per_unit(panel, given, role)
    numbers, broken = _as_weights(values)
    if len(broken):
        unit = broken[0]
        raise ValueError(
            f"{role} is {plain(values.iloc[unit])!r} for unit {plain(panel.units[unit])!r}, but must be a "
            "finite number that is not negative."
        )
    return numbers
