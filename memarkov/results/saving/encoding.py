"""Values as strict JSON data and a list of arrays, and back."""

import dataclasses
import datetime
import decimal
import math
import uuid
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov.data.clock import Clock
from memarkov.data.covariates import Covariates
from memarkov.data.design.transitions import Transitions
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.likelihood.layout import Layout
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum
from memarkov.numerics.noise import Noise
from memarkov.variance.draws import ErrorModel

# The tags and the records' field names are the format. Renaming one needs a new version and a migration.
_RECORDS: dict[str, type] = {
    "panel": Panel,
    "sequences": Sequences,
    "covariates": Covariates,
    "transitions": Transitions,
    "clock": Clock,
    "layout": Layout,
    "optimum": Optimum,
    "covariance": Covariance,
    "noise": Noise,
    "errors": ErrorModel,
}
_TAGS = {record: tag for tag, record in _RECORDS.items()}


def _index_parts(index: pd.Index) -> list[Any]:
    if isinstance(index, pd.CategoricalIndex):
        # These would be the ids of units that are not in the panel.
        index = index.remove_unused_categories()
    return [pd.Series(index), index.name]


# A subclass comes before its parent.
_SCALARS: dict[str, tuple[Any, Any, Any]] = {
    "float": (float, str, float),
    "timestamp": (datetime.datetime | np.datetime64, lambda v: pd.Timestamp(v).isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta | np.timedelta64, lambda v: pd.Timedelta(v).isoformat(), pd.Timedelta),
    "period": (pd.Period, lambda v: [str(v.start_time), v.freqstr], lambda v: pd.Period(*v)),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], lambda v: pd.Interval(*v)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda v: [list(pair) for pair in v.items()], dict),
    "range": (pd.RangeIndex, lambda v: [v.start, v.stop, v.step, v.name], lambda v: pd.RangeIndex(*v[:3], name=v[3])),
    "levels": (pd.MultiIndex, lambda v: [v.get_level_values(i) for i in range(v.nlevels)], pd.MultiIndex.from_arrays),
    "index": (pd.Index, _index_parts, lambda v: pd.Index(v[0], tupleize_cols=False).rename(v[1])),
    "frame": (
        pd.DataFrame,
        lambda v: [v.index, v.columns, [column for _, column in v.items()]],
        lambda v: pd.DataFrame(dict(enumerate(v[2])), index=range(len(v[0]))).set_axis(v[0]).set_axis(v[1], axis=1),
    ),
    "sparse": (
        sparse.sparray,
        lambda v: [(c := sparse.csr_array(v)).data, c.indices, c.indptr, list(c.shape)],
        lambda v: sparse.csr_array(tuple(v[:3]), shape=tuple(v[3])),
    ),
}


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Plain JSON data, in which each array is a number in the list `arrays`."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    # JSON has no NaN or infinity, so those get a tag below.
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list | range):
        return [encode(item, arrays) for item in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, pd.Series):
        return {"column": encode(_column_parts(value), arrays)}
    if type(value) in _TAGS:
        return {_TAGS[type(value)]: {f.name: encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}}
    for tag, (kind, to_plain, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {tag: encode(to_plain(value), arrays)}
    raise TypeError(f"Cannot save the {type(value).__name__} {value!r} as plain data.")


def _column_parts(column: pd.Series) -> list[Any]:
    """The values; or else codes, labels and, for a categorical, whether it is ordered."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return [column.to_numpy()]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [column.cat.codes.to_numpy(), column.cat.categories.tolist(), bool(column.cat.ordered)]
    codes, labels = pd.factorize(column)
    return [codes, labels.tolist()]


def _column(values: np.ndarray, labels: list[Any] | None = None, ordered: bool | None = None) -> pd.Series:
    if labels is None:
        return pd.Series(values)
    index = pd.Index(labels, tupleize_cols=False)
    if ordered is not None:
        return pd.Series(pd.Categorical.from_codes(values, index, ordered=ordered))
    return pd.Series(index).reindex(values).reset_index(drop=True)


def decode(data: Any, arrays: Any) -> Any:
    if isinstance(data, list):
        return [decode(item, arrays) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if tag == "array":
        return arrays[f"arr_{content}"]
    if tag in _RECORDS:
        return _RECORDS[tag](**{name: decode(item, arrays) for name, item in content.items()})
    return _column(*decode(content, arrays)) if tag == "column" else _SCALARS[tag][2](decode(content, arrays))
