"""The four layouts of input, each read into the fields of a panel."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from memarkov.data.covariates import Covariates
from memarkov.data.frames import EmptyDataError, as_frame, describe_columns, get_column, snapshot
from memarkov.data.grid import Arrangement, arrange_long, arrange_wide, place
from memarkov.data.states import GAP, encode_states
from memarkov.data.time_text import skeleton
from memarkov.numerics.arrays import Array, bounds_of, ranges
from memarkov.report import listing

Fields = dict[str, Any]
States = Sequence[Any] | None


def read_long(data: Any, state: Hashable, unit: Hashable, time: Hashable, step: Any, states: States) -> Fields:
    frame = as_frame(data)
    column = get_column(frame, state, "the state")
    if state in (unit, time):
        raise ValueError(
            f"Column {state!r} cannot be both the state and the unit or time: each value would be a state."
        )
    ids = pd.Series(np.zeros(len(frame), dtype=np.int8)) if unit is None else get_column(frame, unit, "unit=")
    times = None if time is None else get_column(frame, time, "time=")
    (codes,), labels = encode_states({state: column}, states)
    if not len(frame) or codes.max() == GAP:
        raise EmptyDataError(f"Column {state!r} has no observed state.")
    arranged = arrange_long(ids, times, codes, ("unit" if unit is None else unit, time), step)
    fields = _placed(codes, labels, arranged, snapshot(frame, [state, unit, time]), per_unit=False)
    return fields | {"state_name": state} | ({} if time is None else {"time_name": time})


def read_wide(
    data: Any,
    columns: Iterable[Hashable] | None,
    times: Any,
    step: Any,
    unit: Hashable,
    states: States,
    weights: list[Any],
) -> Fields:
    frame = as_frame(data)
    if isinstance(columns, str | set):
        raise ValueError(f"columns= takes a list of column names in time order, not {columns!r}.")
    named = [name for name in (unit, *weights) if isinstance(name, str | int)]
    labels = _wave_columns(frame, named) if columns is None else list(columns)
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(f"columns= must name each wave once, but it is {listing(map(repr, labels)) or 'empty'}.")
    waves = {label: get_column(frame, label, "a wave") for label in labels}
    coded, found = encode_states(waves, states)
    if states is None:
        _check_waves_agree(waves)
    units = frame.index if unit is None else pd.Index(get_column(frame, unit, "unit="), name=unit)
    if unit is not None and units.dropna().has_duplicates:
        raise ValueError(
            f"Unit {units[units.duplicated() & units.notna()][0]} has more than one row in column {unit!r}."
        )
    arranged, order = arrange_wide(units, labels, times, step)
    codes = np.stack([coded[column] for column in order], axis=1).ravel()
    return _placed(codes, found, arranged, snapshot(frame, [*labels, units.name]), per_unit=True)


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
    (codes,), labels = encode_states({"sequences": pd.Series(flat, dtype=object)}, states)
    offsets = None if np.diff(bounds).all() else ranges(0, np.diff(bounds))
    arranged = Arrangement(units, bounds, None, offsets, np.zeros(len(items), dtype=np.int64), None)
    return _placed(codes, labels, arranged, pd.DataFrame(index=units), per_unit=True)


def read_counts(data: Any, origin: Hashable, destination: Hashable, count: Hashable, states: States) -> Fields:
    """Each row becomes a sequence of two states, whose frequency is the count."""
    frame = as_frame(data)
    ends = {origin: get_column(frame, origin, "origin="), destination: get_column(frame, destination, "destination=")}
    if len(ends) < 2:
        raise ValueError("origin= and destination= must be different columns.")
    coded, labels = encode_states(ends, states)
    codes = np.stack(coded, axis=1)
    counted = get_column(frame, count, "count=").notna().to_numpy()
    if len(broken := np.flatnonzero((codes == GAP).any(axis=1) & (counted | (codes != GAP).any(axis=1)))):
        raise ValueError(
            f"Row {frame.index[broken[0]]} lacks its {origin!r} or its {destination!r}. Fill it in or drop it."
        )
    arranged = arrange_wide(frame.index, [0, 1], None, None)[0]
    fields = _placed(codes.ravel(), labels, arranged, snapshot(frame, [origin, destination]), per_unit=True)
    return fields | {"is_count_table": True, "state_name": destination, "unit_name": _unused("row", frame)}


def _placed(codes: Array, states: list[Any], arranged: Arrangement, frame: pd.DataFrame, per_unit: bool) -> Fields:
    sequences, rows, kept, entry = place(codes, len(states), arranged)
    supplied = len(arranged.units)
    left_out = {"empty rows": arranged.empty_rows, "units with no observed state": supplied - len(sequences)}
    return {
        "sequences": sequences,
        "states": states,
        "units": arranged.units if kept is None else arranged.units[kept],
        "entry": entry,
        "covariates": Covariates(frame, kept if per_unit else rows, per_unit, supplied, kept, arranged.interleaved),
        "clock": arranged.clock,
        "state_name": _unused("state", frame),
        "unit_name": _unused("unit" if arranged.units.name is None else arranged.units.name, frame),
        "time_name": _unused("time", frame),
        "left_out": {reason: number for reason, number in left_out.items() if number},
    }


def _unused(name: Hashable, frame: pd.DataFrame) -> Hashable:
    """A name that hides none of the user's columns."""
    return _unused(f"{name}_", frame) if name in frame.columns else name


def _check_waves_agree(waves: dict[Hashable, pd.Series]) -> None:
    """Refuse a row of totals, and a column that is coded unlike the others."""
    few = {name: wave.iloc[:5_000].dropna().unique() for name, wave in waves.items()}
    sizes = pd.Series({name: len(values) for name, values in few.items()})
    if sizes.max() > max(15, 4 * sizes.median()):
        raise ValueError(
            f"Column {sizes.idxmax()!r} has far more values than the other waves. "
            "Leave it out with columns=, or pass states=."
        )
    is_word = {
        name: all(isinstance(v, str) and v.strip() for v in values) for name, values in few.items() if len(values)
    }
    numeric = [name for name in is_word if pd.api.types.is_numeric_dtype(waves[name])]
    if numeric and any(is_word.values()):
        raise ValueError(
            f"Column {max(is_word, key=is_word.__getitem__)!r} holds text and {numeric[0]!r} numbers. "
            "Code them alike, or pass states=."
        )
    if len(numeric) == len(waves) and len(next(iter(waves.values()))) > 4:
        last = np.array([wave.iloc[-1:].sum() for wave in waves.values()], dtype=float)
        if last.max() > 2 and np.array_equal(2 * last, [wave.sum() for wave in waves.values()]):
            raise ValueError("The last row holds the totals of the columns. Drop it, or pass states=.")


def _wave_columns(frame: pd.DataFrame, named: list[Any]) -> list[Hashable]:
    """Every column but those `named`, unless some do not look like waves."""
    labels = [label for label in frame.columns if label not in named]
    if len(labels) == 1 and isinstance(labels[0], str):
        raise ValueError(f"A wide table needs a column for each wave. {describe_columns(frame)}")
    shapes = pd.Series([skeleton(label) for label in labels], dtype=object)
    numbered = shapes.str.contains("#") & (shapes != "unnamed: #")
    usual = shapes[numbered].mode()
    if len(usual) and (shapes == usual.iloc[0]).mean() >= 0.5:
        wave_like = shapes == usual.iloc[0]
    else:
        wave_like = numbered if numbered.any() else ~shapes.str.fullmatch("id|unit|index|unnamed: #")
    if odd := [label for label, like in zip(labels, wave_like, strict=True) if not like]:
        raise ValueError(
            f"Column(s) {listing(map(repr, odd))} do not look like waves, and their values would be taken as states. "
            f"Pass columns= with the waves, or unit= with the id. {describe_columns(frame)}"
        )
    return labels
