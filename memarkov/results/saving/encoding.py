"""Values as strict JSON and a list of arrays, and back.

Null, booleans, finite numbers, text, lists and dicts with text keys are written as JSON has them. Anything else is an
object with one key, its tag, which starts with "$". The tags and what they hold are part of the format.
"""

import datetime
import decimal
import math
import uuid
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov.aliases import Array, Label, UserValue

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"


def encode(value: object, arrays: list[Array]) -> Json:
    """A value as JSON data. Each array in it is appended to `arrays`, and written as its place there.

    Raises
    ------
    TypeError
        If the value holds something that the format has no tag for.
    """
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list | range):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype != object:
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    tagged = _tagged_scalar(value) or _tagged_container(value)
    if tagged is None:
        raise TypeError(f"Cannot save the {type(value).__name__} {value!r} as plain data.")
    tag, content = tagged
    return {tag: encode(content, arrays)}


def _tagged_scalar(value: UserValue) -> tuple[str, object] | None:
    if isinstance(value, float):
        # JSON has no NaN or infinity.
        return "$float", str(value)
    # A datetime is also a date, so it comes first.
    if isinstance(value, datetime.datetime | np.datetime64):
        return "$timestamp", pd.Timestamp(value).isoformat()
    if isinstance(value, datetime.date):
        return "$date", value.isoformat()
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return "$timedelta", pd.Timedelta(value).isoformat()
    if isinstance(value, pd.Period):
        return "$period", [str(value.start_time), value.freqstr]
    if isinstance(value, pd.Interval):
        return "$interval", [value.left, value.right, value.closed]
    if isinstance(value, decimal.Decimal):
        return "$decimal", str(value)
    if isinstance(value, uuid.UUID):
        return "$uuid", str(value)
    if isinstance(value, bytes):
        return "$bytes", value.hex()
    return None


def _tagged_container(value: UserValue) -> tuple[str, object] | None:
    if isinstance(value, tuple):
        return "$tuple", list(value)
    if isinstance(value, dict):
        return "$dict", [[key, item] for key, item in value.items()]
    if isinstance(value, pd.Series):
        return "$column", _column_parts(value)
    if isinstance(value, pd.RangeIndex):
        return "$range", [value.start, value.stop, value.step, value.name]
    if isinstance(value, pd.MultiIndex):
        return "$levels", [value.get_level_values(level) for level in range(value.nlevels)]
    if isinstance(value, pd.CategoricalIndex):
        # Unused categories would be the ids of units that are not in the panel.
        return "$index", [pd.Series(value.remove_unused_categories()), value.name]
    if isinstance(value, pd.Index):
        return "$index", [pd.Series(value), value.name]
    if isinstance(value, pd.DataFrame):
        return "$frame", [value.index, value.columns, [column for _, column in value.items()]]
    if isinstance(value, sparse.sparray):
        rows = sparse.csr_array(value)
        return "$sparse", [rows.data, rows.indices, rows.indptr, list(rows.shape)]
    return None


def _column_parts(column: pd.Series) -> list[object]:
    """The values; or else codes, labels and, for a categorical, whether it is ordered. The index is not kept."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return [column.to_numpy()]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [column.cat.codes.to_numpy(), column.cat.categories.tolist(), bool(column.cat.ordered)]
    codes, labels = pd.factorize(column)
    return [codes, labels.tolist()]


def decode(data: Json, arrays: Mapping[str, Array]) -> UserValue:
    """The value that `encode` was given. `arrays` are the archive's, by name."""
    if isinstance(data, list):
        return [decode(item, arrays) for item in data]
    if not isinstance(data, dict):
        return data
    if not any(key.startswith("$") for key in data):
        return {key: decode(item, arrays) for key, item in data.items()}
    (tag,) = data
    content = decode(data[tag], arrays)
    if tag == "$array":
        return arrays[f"arr_{content}"]
    if tag in _FROM_PARTS:
        return _FROM_PARTS[tag](*content)
    return _FROM_WHOLE[tag](content)


def _column(values: Array, labels: list[Label] | None = None, ordered: bool | None = None) -> pd.Series:
    if labels is None:
        return pd.Series(values)
    index = pd.Index(labels, tupleize_cols=False)
    if ordered is not None:
        return pd.Series(pd.Categorical.from_codes(values, index, ordered=ordered))
    # The code -1 is in no row, so it becomes a missing value.
    return pd.Series(index).reindex(values).reset_index(drop=True)


def _range(start: int, stop: int, step: int, name: Label) -> pd.RangeIndex:
    return pd.RangeIndex(start, stop, step, name=name)


def _index(values: pd.Series, name: Label) -> pd.Index:
    return pd.Index(values, tupleize_cols=False).rename(name)


def _frame(index: pd.Index, names: pd.Index, columns: list[pd.Series]) -> pd.DataFrame:
    # The labels go on last, since they may repeat.
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(len(index)))
    return frame.set_axis(index).set_axis(names, axis=1)


def _sparse(data: Array, indices: Array, pointers: Array, shape: list[int]) -> sparse.csr_array:
    return sparse.csr_array((data, indices, pointers), shape=tuple(shape))


# What a tag holds is either the one argument of its function, or the list of its arguments.
_FROM_WHOLE: dict[str, Callable[..., object]] = {
    "$float": float,
    "$timestamp": pd.Timestamp,
    "$date": datetime.date.fromisoformat,
    "$timedelta": pd.Timedelta,
    "$decimal": decimal.Decimal,
    "$uuid": uuid.UUID,
    "$bytes": bytes.fromhex,
    "$tuple": tuple,
    "$dict": dict,
    "$levels": pd.MultiIndex.from_arrays,
}
_FROM_PARTS: dict[str, Callable[..., object]] = {
    "$period": pd.Period,
    "$interval": pd.Interval,
    "$column": _column,
    "$range": _range,
    "$index": _index,
    "$frame": _frame,
    "$sparse": _sparse,
}
