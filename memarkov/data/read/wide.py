"""Wide tables: a row for each unit, and a column for each wave."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Label, UserData, UserValue
from memarkov.data.censoring import Meanings
from memarkov.data.frames import as_frame, describe_columns, get_column, plain, snapshot, unit_keys
from memarkov.data.panel_data import PanelData, Reading
from memarkov.data.read.build import build_panel, check_no_header
from memarkov.data.read.grid import arrange_wide
from memarkov.data.read.square import is_transition_table
from memarkov.data.read.wave_labels import label_form
from memarkov.data.states import GAP, Coded, encode_states
from memarkov.report.text import listing

# Columns with labels of these forms are never waves.
_ID_FORMS = ("id", "unit", "index", "unnamed: #")
# This many rows are enough to show which values a wave has.
_ROWS_COMPARED = 5_000


def read_wide(
    data: UserData,
    columns: Iterable[Hashable] | None,
    times: UserValue,
    step: UserValue,
    unit: UserValue,
    states: Sequence[Label] | None,
    weight_columns: Sequence[Hashable],
    censored: Meanings,
) -> PanelData:
    """A panel without weights. The arguments are those of `Panel.from_wide`, and `weight_columns` are no waves."""
    frame = as_frame(data)
    if isinstance(columns, str | set):
        raise ValueError(f"columns= takes a list of column names in time order, not {columns!r}.")
    key_names = unit_keys(frame, unit)
    units = _read_units(frame, key_names)
    others = [*key_names, *weight_columns]
    labels = [label for label in frame.columns if label not in others] if columns is None else list(columns)
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(f"columns= must name each wave once, but it is {listing(map(repr, labels)) or 'empty'}.")
    waves = {label: get_column(frame, label, "a wave") for label in labels}
    if states is None:
        _check_no_transition_table(waves, units)
    if columns is None:
        _check_labels_agree(frame, labels)
    coded = encode_states(waves, states, censored=censored)
    if states is None:
        check_no_header(frame, labels[0], coded)
        _check_waves_agree(labels, coded)
        _check_no_totals(list(waves.values()))
    if times is not None:
        times = _wave_times(times, labels)
    arranged, order = arrange_wide(units, labels, times, step)
    codes = np.stack([coded.columns[wave] for wave in order], axis=1).ravel()
    panel = build_panel(codes, coded, arranged, snapshot(frame, [*labels, units.name]), per_unit=True)
    reading = Reading(layout="wide", unit=key_names or None, times=times, columns=list(map(str, labels)), all_but=None)
    if columns is None and times is None:
        reading["all_but"] = list(map(str, others))
    return replace(panel, reading=reading)


def _read_units(frame: pd.DataFrame, key_names: list[Hashable]) -> pd.Index:
    if not key_names:
        return frame.index
    keys = [pd.Index(get_column(frame, name, "unit=")) for name in key_names]
    units = keys[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(keys)
    present = units.dropna()
    if present.has_duplicates:
        repeated = present[present.duplicated()][0]
        raise ValueError(
            f"Unit {plain(repeated)} has more than one row in {listing(map(repr, key_names))}. "
            "Keep one row for each, or name more columns in unit=."
        )
    return units


def _wave_times(times: UserValue, labels: list[Hashable]) -> pd.Series:
    """`times=` in the order of the labels."""
    if isinstance(times, dict | pd.Series) and set(times.keys()) >= set(labels):
        times = [times[label] for label in labels]
    elif isinstance(times, dict | set):
        raise ValueError("times= must be a list in the order of the columns, or be keyed by them all.")
    if len(times) != len(labels):
        raise ValueError(f"times= has {len(times)} entries for {len(labels)} columns of states.")
    return pd.Series(times, copy=True).reset_index(drop=True)


def _check_no_transition_table(waves: dict[Hashable, pd.Series], units: pd.Index) -> None:
    is_nearly_square = len(units) <= 2 * len(waves)
    if is_nearly_square and is_transition_table(pd.DataFrame(waves).set_axis(units)):
        raise ValueError(
            "This looks like a table of origins by destinations, not of units by waves. Use Panel.from_counts for "
            "counts, or MarkovChain.from_matrix for probabilities. If the numbers are states, pass states=."
        )


def _check_labels_agree(frame: pd.DataFrame, labels: list[Hashable]) -> None:
    """Refuse columns unless their labels have one form, such as t1, t2, or are all words."""
    if len(labels) == 1 and isinstance(labels[0], str):
        raise ValueError(f"A wide table needs a column for each wave. {describe_columns(frame)}")
    forms = pd.Series([label_form(label) for label in labels], dtype=object)
    is_wave = ~forms.isin(_ID_FORMS)
    numbered = forms[is_wave & forms.str.contains("#")]
    if len(numbered):
        is_wave = forms == numbered.mode().iloc[0]
    odd = [labels[place] for place in np.flatnonzero(~is_wave)]
    if odd:
        raise ValueError(
            f"Column(s) {listing(map(repr, odd))} do not look like waves, and their values would be taken as states. "
            f"Pass columns= with the waves, or unit= with the id. {describe_columns(frame)}"
        )


def _check_waves_agree(labels: list[Hashable], coded: Coded) -> None:
    """Refuse a column that is coded unlike the others."""
    occurs = np.zeros((len(labels), len(coded.states)), dtype=bool)
    for wave, codes in enumerate(coded.columns):
        sample = codes[:_ROWS_COMPARED]
        is_state = (sample != GAP) & (sample < len(coded.states))
        occurs[wave, sample[is_state]] = True
    n_values = occurs.sum(axis=1)
    if n_values.max() > max(15, 4 * np.median(n_values)):
        raise ValueError(
            f"Column {labels[n_values.argmax()]!r} has far more values than the other waves. "
            "Leave it out with columns=, or pass states=."
        )
    is_word = np.array([isinstance(state, str) for state in coded.states], dtype=bool)
    has_words = occurs[:, is_word].any(axis=1)
    has_numbers = occurs[:, ~is_word].any(axis=1)
    only_words = has_words & ~has_numbers
    only_numbers = has_numbers & ~has_words
    if only_words.any() and only_numbers.any():
        raise ValueError(
            f"Column {labels[only_words.argmax()]!r} holds text and {labels[only_numbers.argmax()]!r} numbers. "
            "Code them alike, or pass states=."
        )


def _check_no_totals(waves: list[pd.Series]) -> None:
    """Refuse a last row that is the sum of the rows above. With few rows or small sums, that may be chance."""
    if len(waves[0]) <= 4 or not all(wave.dtype.kind in "biuf" for wave in waves):
        return
    # The sum of one cell is 0 if that cell is missing.
    last_row = np.array([wave.iloc[-1:].sum() for wave in waves], dtype=float)
    if last_row.max() > 2 and all(2 * last == wave.sum() for last, wave in zip(last_row, waves, strict=True)):
        raise ValueError("The last row holds the totals of the columns. Drop it, or pass states=.")
