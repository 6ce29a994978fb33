"""The four layouts of input, each read into the fields of a panel."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.covariates import Covariates
from memarkov.data.frames import as_frame, describe_columns, get_column, left_out_counts, plain, snapshot, unit_keys
from memarkov.data.read.grid import Arrangement, arrange_long, arrange_wide, place
from memarkov.data.read.tables import TOTALS, is_transition_table
from memarkov.data.states import GAP, Coded, encode_states
from memarkov.data.time_text import label_form
from memarkov.numerics.arrays import bounds_of, ranges
from memarkov.report.text import listing

Fields = dict[str, Any]
States = Sequence[Any] | None
_ID_FORMS = ("id", "unit", "index", "unnamed: #")


def read_long(data: Any, state: Hashable, unit: Any, time: Hashable, step: Any, states: States) -> Fields:
    frame = as_frame(data)
    column = get_column(frame, state, "the state")
    names = unit_keys(frame, unit)
    keys = [get_column(frame, name, "unit=") for name in names]
    times = None if time is None else get_column(frame, time, "time=")
    if state in (*names, time):
        raise ValueError(
            f"Column {state!r} cannot be both the state and the unit or time: each value would be a state."
        )
    coded = encode_states({state: column}, states)
    _check_no_header(frame, state, coded)
    arranged = arrange_long(keys, times, coded.columns[0], step)
    # Each of several keys is also a covariate, such as the household of a person.
    covariates = snapshot(frame, [state, time, *names] if len(names) == 1 else [state, time])
    fields = _placed(coded.columns[0], coded, arranged, covariates, per_unit=False)
    fields["state_name"] = state
    fields["reading"] = {"layout": "long", "unit": names or None, "time": time}
    if time is not None:
        fields["time_name"] = time
    return fields


def read_wide(
    data: Any, columns: Iterable[Hashable] | None, times: Any, step: Any, unit: Any, states: States, weights: list[Any]
) -> Fields:
    frame = as_frame(data)
    if isinstance(columns, str | set):
        raise ValueError(f"columns= takes a list of column names in time order, not {columns!r}.")
    names = unit_keys(frame, unit)
    units = _wide_units(frame, names)
    others = [*names, *(name for name in weights if isinstance(name, str | int))]
    labels = [label for label in frame.columns if label not in others] if columns is None else list(columns)
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(f"columns= must name each wave once, but it is {listing(map(repr, labels)) or 'empty'}.")
    waves = {label: get_column(frame, label, "a wave") for label in labels}
    if states is None and len(frame) <= 2 * len(labels) and is_transition_table(pd.DataFrame(waves).set_axis(units)):
        raise ValueError(
            "This looks like a table of origins by destinations, not of units by waves. Use Panel.from_counts for "
            "counts, or MarkovChain.from_matrix for probabilities. If the numbers are states, pass states=."
        )
    if columns is None:
        _check_labels_agree(frame, labels)
    coded = encode_states(waves, states)
    if states is None:
        _check_no_header(frame, labels[0], coded)
        _check_waves_agree(waves, coded)
    times = None if times is None else _wave_times(times, labels)
    arranged, order = arrange_wide(units, labels, times, step)
    codes = np.stack([coded.columns[column] for column in order], axis=1).ravel()
    fields = _placed(codes, coded, arranged, snapshot(frame, [*labels, units.name]), per_unit=True)
    # Labels are kept as text, which any file can hold.
    fields["reading"] = {
        "layout": "wide",
        "unit": names or None,
        "times": times,
        "columns": list(map(str, labels)),
        "all_but": list(map(str, others)) if columns is None and times is None else None,
    }
    return fields


def read_sequences(sequences: Any, states: States) -> Fields:
    sequences = pd.Series(sequences, dtype=object) if isinstance(sequences, dict) else sequences
    items = sequences.to_pylist() if hasattr(sequences, "to_pylist") else list(sequences)
    for kind in set(map(type, items)):
        if issubclass(kind, str | bytes | set | dict) or not hasattr(kind, "__len__"):
            raise ValueError(
                f"Each sequence must be a list of labels, but one is the {kind.__name__} "
                f"{next(item for item in items if type(item) is kind)!r}. Write [labels] for a single sequence; "
                "to split strings, use list(text) or text.split()."
            )
    units = sequences.index if isinstance(sequences, pd.Series) else pd.RangeIndex(len(items))
    bounds = bounds_of(np.fromiter(map(len, items), np.int64, len(items)))
    flat = np.fromiter(chain.from_iterable(items), object, bounds[-1])
    column = pd.Series(flat, dtype=object)
    # Sequences that are categoricals, or Polars series of an Enum, declare their states.
    first: Any = items[0] if items else None
    first = as_frame(first.to_frame()).iloc[:, 0] if hasattr(first, "to_frame") else first
    declared = [first.dtype] if isinstance(getattr(first, "dtype", None), pd.CategoricalDtype) else []
    coded = encode_states({"sequences": column}, states, declared)
    offsets = None if np.diff(bounds).all() else ranges(0, np.diff(bounds))
    arranged = Arrangement(units, bounds, None, offsets, np.zeros(len(items), dtype=np.int64), None)
    fields = _placed(coded.columns[0], coded, arranged, pd.DataFrame(index=units), per_unit=True)
    return fields | {"reading": {"layout": "sequences"}}


def read_counts(
    frame: pd.DataFrame, origin: Hashable, destination: Hashable, count: Hashable, states: States
) -> Fields:
    """Each row becomes a sequence of two states, whose frequency is the count."""
    ends = {origin: get_column(frame, origin, "origin="), destination: get_column(frame, destination, "destination=")}
    if len(ends) < 2:
        raise ValueError("origin= and destination= must be different columns.")
    coded = encode_states(ends, states)
    _check_no_header(frame, origin, coded)
    codes = np.stack(coded.columns, axis=1)
    is_filled = (codes != GAP).any(axis=1)
    if count is not None:
        is_filled |= get_column(frame, count, "count=").notna().to_numpy()
    if len(broken := np.flatnonzero((codes == GAP).any(axis=1) & is_filled)):
        raise ValueError(
            f"Row {frame.index[broken[0]]} lacks its {origin!r} or its {destination!r}. Fill it in or drop it."
        )
    arranged = arrange_wide(frame.index, [0, 1], None, None)[0]
    fields = _placed(codes.ravel(), coded, arranged, snapshot(frame, [origin, destination]), per_unit=True)
    fields["reading"] = {"layout": "counts", "origin": origin, "destination": destination}
    return fields | {"is_count_table": True, "state_name": destination, "unit_name": _unused("row", frame)}


def _placed(codes: Array, coded: Coded, arranged: Arrangement, frame: pd.DataFrame, per_unit: bool) -> Fields:
    sequences, rows, kept, entry = place(codes, len(coded.states), arranged)
    supplied = len(arranged.units)
    units = arranged.units if kept is None else arranged.units[kept]
    if str(units[-1]).strip().casefold() in TOTALS:
        raise ValueError(f"The last unit is called {units[-1]!r}, as a row of totals is. Drop it, or rename it.")
    return {
        "sequences": sequences,
        "states": coded.states,
        "ordered_states": coded.ordered,
        "units": units,
        "entry": entry,
        "covariates": Covariates(frame, kept if per_unit else rows, per_unit, supplied, kept, arranged.interleaved),
        "clock": arranged.clock,
        "state_name": _unused("state", frame),
        "unit_name": _unused("unit" if arranged.units.name is None else arranged.units.name, frame),
        "time_name": _unused("time", frame),
        "left_out": left_out_counts(supplied - len(sequences), arranged.empty_rows),
    }


def _unused(name: Hashable, frame: pd.DataFrame) -> Hashable:
    """A name that hides none of the user's columns."""
    return _unused(f"{name}_", frame) if name in frame.columns else name


def _wide_units(frame: pd.DataFrame, names: list[Hashable]) -> pd.Index:
    if not names:
        return frame.index
    keys = [pd.Index(get_column(frame, name, "unit=")) for name in names]
    units = keys[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(keys)
    if (present := units.dropna()).has_duplicates:
        raise ValueError(
            f"Unit {plain(present[present.duplicated()][0])} has more than one row in {listing(map(repr, names))}. "
            "Keep one row for each, or name more columns in unit=."
        )
    return units


def _wave_times(times: Any, labels: list[Hashable]) -> pd.Series:
    if isinstance(times, dict | pd.Series) and set(times.keys()) >= set(labels):
        times = [times[label] for label in labels]
    elif isinstance(times, dict | set):
        raise ValueError("times= must be a list in the order of the columns, or be keyed by them all.")
    if len(times) != len(labels):
        raise ValueError(f"times= has {len(times)} entries for {len(labels)} columns of states.")
    return pd.Series(times, copy=True).reset_index(drop=True)


def _check_no_header(frame: pd.DataFrame, name: Hashable, coded: Coded) -> None:
    """Refuse a row that repeats the header, as files that were joined have. `name` is the first coded column."""
    if isinstance(name, str) and name in coded.states and frame.shape[1] > 1:
        rows = frame[coded.columns[0] == coded.states.index(name)]
        if (rows.astype(str).to_numpy() == frame.columns.astype(str).to_numpy()).sum(axis=1).max(initial=0) > 1:
            raise ValueError(f"Column {name!r} holds its own name in a repeated header row. Drop that row.")


def _check_labels_agree(frame: pd.DataFrame, labels: list[Hashable]) -> None:
    """Refuse columns unless their labels have one form, such as t1, t2, or are all words."""
    if len(labels) == 1 and isinstance(labels[0], str):
        raise ValueError(f"A wide table needs a column for each wave. {describe_columns(frame)}")
    forms = pd.Series([label_form(label) for label in labels], dtype=object)
    is_wave = ~forms.isin(_ID_FORMS)
    if len(numbered := forms[is_wave & forms.str.contains("#")]):
        is_wave = forms == numbered.mode().iloc[0]
    if odd := [label for label, like in zip(labels, is_wave, strict=True) if not like]:
        raise ValueError(
            f"Column(s) {listing(map(repr, odd))} do not look like waves, and their values would be taken as states. "
            f"Pass columns= with the waves, or unit= with the id. {describe_columns(frame)}"
        )


def _check_waves_agree(waves: dict[Hashable, pd.Series], coded: Coded) -> None:
    """Refuse a column that is coded unlike the others, and a last row of totals."""
    names = list(waves)
    occurs = np.array(
        [np.bincount(codes[:5_000] + 1, minlength=len(coded.states) + 1)[1:] > 0 for codes in coded.columns]
    )
    sizes = occurs.sum(axis=1)
    if sizes.max() > max(15, 4 * np.median(sizes)):
        raise ValueError(
            f"Column {names[sizes.argmax()]!r} has far more values than the other waves. "
            "Leave it out with columns=, or pass states=."
        )
    is_word = np.array([isinstance(state, str) for state in coded.states], dtype=bool)
    has_words = occurs[:, is_word].any(axis=1)
    has_numbers = occurs[:, ~is_word].any(axis=1)
    if (has_words & ~has_numbers).any() and (has_numbers & ~has_words).any():
        raise ValueError(
            f"Column {names[(has_words & ~has_numbers).argmax()]!r} holds text and "
            f"{names[(has_numbers & ~has_words).argmax()]!r} numbers. Code them alike, or pass states=."
        )
    if all(wave.dtype.kind in "biuf" for wave in waves.values()) and len(coded.columns[0]) > 4:
        last = np.array([wave.iloc[-1:].sum() for wave in waves.values()], dtype=float)
        if last.max() > 2 and all(2 * total == wave.sum() for total, wave in zip(last, waves.values(), strict=True)):
            raise ValueError("The last row holds the totals of the columns. Drop it, or pass states=.")
