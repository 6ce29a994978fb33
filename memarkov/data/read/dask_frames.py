"""A function applied to the partitions of a Dask frame, with each unit's rows kept together.

Dask is optional and slow to import, so the functions that need it import it.
"""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Label, UserData
from memarkov.data.frames import as_frame

T = TypeVar("T")
# The column that remembers the order of the rows through a shuffle.
_ROW = "memarkov row order"


class _Span(NamedTuple):
    """The least and the greatest unit of a partition, each as the values of its keys."""

    first: tuple[Label, ...]
    last: tuple[Label, ...]


def empty_frame(data: UserData) -> pd.DataFrame:
    """A pandas frame with the columns and dtypes of a Dask frame, and no rows."""
    from dask.dataframe.utils import make_meta

    return make_meta(data)


def map_whole_units(
    function: Callable[[pd.DataFrame], T],
    data: UserData,
    keys: list[Hashable],
    columns: list[Hashable],
    keeps_order: bool,
) -> list[T]:
    """Apply `function` to pandas frames of whole units, which together hold every row once. Some may be empty.

    Parameters
    ----------
    function : callable
        It is sent to the workers.
    data : Dask frame
    keys : list
        The columns that identify a unit.
    columns : list
        The other columns that `function` reads. Names that the frame lacks are ignored.
    keeps_order : bool
        Whether each unit's rows must stay in their order.
    """
    import dask

    data = data[[name for name in data.columns if name in columns or name in keys]]
    # Dask joins small files in a way that depends on the columns, so the edges must be found on these very parts.
    parts = data.to_delayed()
    shared = _shared_units(parts, keys)
    if shared is None:
        if keeps_order:
            data = data.map_partitions(_number_rows, meta=empty_frame(data).assign(**{_ROW: 0}))
        parts = data.shuffle(on=keys, ignore_index=True).to_delayed()
        shared = {key: [] for key in keys}
    # With the partition as its only input, a task can run as soon as that is read, so few are held at once.
    task = dask.delayed(partial(_split_partition, function, shared, _values_made_text(data, columns)))
    results, shared_rows = zip(*dask.compute(*map(task, parts)), strict=True)
    # pandas warns about empty frames among those that it joins. If all are empty, one gives the columns.
    filled = [rows for rows in shared_rows if len(rows)]
    edges = pd.concat(filled or shared_rows[:1], ignore_index=True)
    return [*results, function(edges)]


def _shared_units(parts: list[UserData], keys: list[Hashable]) -> dict[Hashable, list[Label]] | None:
    """Each key's values for the units on the edges of sorted partitions, or None if units may be anywhere."""
    import dask

    if not keys:
        return {}
    task = dask.delayed(partial(_span, keys))
    spans = sorted(span for span in dask.compute(*map(task, parts)) if span is not None)
    shared: dict[Hashable, list[Label]] = {key: [] for key in keys}
    for before, after in pairwise(spans):
        if before.last > after.first:
            return None
        if before.last == after.first:
            for key, value in zip(keys, after.first, strict=True):
                shared[key].append(value)
    return shared


def _span(keys: list[Hashable], frame: pd.DataFrame) -> _Span | None:
    """None if the partition has no unit."""
    # The ids are made plain values, since categories may sort differently in each partition.
    if len(keys) == 1:
        ids = pd.Series(np.asarray(frame[keys[0]].dropna().unique()))
        if ids.empty:
            return None
        return _Span((ids.min(),), (ids.max(),))
    units = frame[keys].drop_duplicates().dropna()
    if units.empty:
        return None
    units = pd.DataFrame({key: np.asarray(ids) for key, ids in units.items()})
    ends = units.sort_values(keys).iloc[[0, -1]]
    return _Span(*ends.itertuples(index=False, name=None))


def _number_rows(frame: pd.DataFrame, partition_info: dict[str, int]) -> pd.DataFrame:
    """Numbers that rise through the whole frame. Dask passes `partition_info` to a function with that argument."""
    first = partition_info["number"] << 40
    return frame.assign(**{_ROW: first + np.arange(len(frame))})


def _values_made_text(data: UserData, names: list[Hashable]) -> dict[Hashable, pd.Series]:
    """For each column of objects that `dask.dataframe.from_pandas` turned into text, its values by their text."""
    texts = [name for name, dtype in data.dtypes.items() if name in names and isinstance(dtype, pd.StringDtype)]
    frames = [node.operand("frame") for node in data.expr.walk() if type(node).__name__ == "FromPandas"]
    originals = {}
    for frame in frames:
        for name, column in frame.items():
            if name in texts and column.dtype == object and pd.api.types.infer_dtype(column) != "string":
                values = column.dropna()
                values.index = values.astype(str)
                originals[name] = values[~values.index.duplicated()]
    return originals


def _split_partition(
    function: Callable[[pd.DataFrame], T],
    shared: dict[Hashable, list[Label]],
    originals: dict[Hashable, pd.Series],
    frame: pd.DataFrame,
) -> tuple[T, pd.DataFrame]:
    """The result for the units that are wholly here, and the rows of the others."""
    if _ROW in frame.columns:
        frame = frame.sort_values(_ROW)
    # A task must not change its input, which Dask may use again.
    frame = as_frame(frame.copy(deep=False))
    for name, values in originals.items():
        restored = frame[name].to_numpy(dtype=object, na_value=None, copy=True)
        places = values.index.get_indexer(restored)
        is_found = places >= 0
        restored[is_found] = values.to_numpy()[places[is_found]]
        frame[name] = pd.Series(restored, frame.index, dtype=object)
    # Without keys the frame is one unit, and every row is shared.
    is_shared = np.ones(len(frame), dtype=bool)
    for key, ids in shared.items():
        is_shared &= frame[key].isin(ids).to_numpy()
    return function(frame[~is_shared]), frame[is_shared]
