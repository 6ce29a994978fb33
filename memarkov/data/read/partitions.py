"""Panels from Dask frames: each partition is reduced by the in-memory code, and the counts are merged."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from memarkov.data.clock import Clock, read_times
from memarkov.data.covariates import Covariates
from memarkov.data.frames import EmptyDataError, as_frame, get_column, unit_keys
from memarkov.data.read.grid import order_rows
from memarkov.data.read.readers import read_long
from memarkov.data.read.steps import Intervals, StepError, fit_clock
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP, default_order
from memarkov.numerics.arrays import bounds_of

if TYPE_CHECKING:
    from memarkov.data.panel import Panel

T = TypeVar("T")
_ROW = "memarkov row order"


def is_partitioned(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


@dataclass(frozen=True)
class Reader:
    """How a partition becomes a panel: the options of `from_long`, and the `edits` made to the whole since."""

    panel_class: type["Panel"]
    state: Hashable
    keys: list[Hashable]
    time: Hashable
    step: Any
    states: Any
    weights: tuple[Hashable, Hashable]
    edits: tuple[Callable[["Panel"], "Panel"], ...] = ()

    def read(self, frame: pd.DataFrame) -> "Panel":
        fields = read_long(frame, self.state, self.keys or None, self.time, self.step, self.states)
        panel = self.panel_class(**fields).with_weights(*self.weights)
        for edit in self.edits:
            panel = edit(panel)
        return panel


@dataclass(frozen=True, eq=False)
class Source:
    """A Dask frame and how to read it."""

    data: Any
    reader: Reader

    def map(self, function: Callable[["Panel"], T], columns: list[Hashable]) -> list[T]:
        """Apply `function` to panels of whole units that together hold every row once."""
        results = self.map_frames(partial(_on_panel, self.reader, function), columns)
        return [result for result in results if result is not None]

    def edited(self, edit: Callable[["Panel"], "Panel"]) -> "Source":
        """The source whose panels have also been through `edit`."""
        return Source(self.data, replace(self.reader, edits=(*self.reader.edits, edit)))

    def map_frames(self, function: Callable[[pd.DataFrame], T], columns: list[Hashable]) -> list[T]:
        """Apply `function` to frames of whole units that together hold every row once."""
        import dask

        reader = self.reader
        named = [reader.state, reader.time, *reader.weights, *columns]
        data = self.data[[name for name in self.data.columns if name in named or name in reader.keys]]
        # Dask joins small files in a way that depends on the columns, so the edges must be found on these very parts.
        parts = data.to_delayed()
        if (shared := _shared_units(parts, reader.keys)) is None:
            if reader.time is None:
                data = data.map_partitions(_number_rows, meta=data._meta.assign(**{_ROW: 0}))
            parts = data.shuffle(on=reader.keys, ignore_index=True).to_delayed()
            shared = {key: [] for key in reader.keys}
        # With the partition as its only input, a task can run as soon as that is read, so few are held at once.
        job = partial(_split_partition, function, shared, _values_made_text(data, named))
        reduced = dask.compute(*map(dask.delayed(job), parts))
        edges = pd.concat([rows for _, rows in reduced if len(rows)] or [reduced[0][1]], ignore_index=True)
        return [*(result for result, _ in reduced), function(edges)]


def _on_panel(reader: Reader, function: Callable[["Panel"], T], frame: pd.DataFrame) -> T | None:
    try:
        panel = reader.read(frame)
    except EmptyDataError:
        return None
    sampled = 1 if panel.sampling_weights is None else panel.sampling_weights
    return function(panel) if (panel.copies * sampled).any() else None


def _number_rows(frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    return frame.assign(**{_ROW: (partition_info["number"] << 40) + np.arange(len(frame))})


def _values_made_text(data: Any, names: list[Hashable]) -> dict[Hashable, pd.Series]:
    """For each column of objects that `dask.dataframe.from_pandas` turned into text, its values by their text."""
    originals = {}
    texts = [name for name, dtype in data.dtypes.items() if name in names and isinstance(dtype, pd.StringDtype)]
    for node in data.expr.walk():
        if type(node).__name__ == "FromPandas":
            for name, column in node.operand("frame").items():
                if name in texts and column.dtype == object and pd.api.types.infer_dtype(column) != "string":
                    values = column.dropna()
                    values.index = values.astype(str)
                    originals[name] = values[~values.index.duplicated()]
    return originals


def _split_partition(
    function: Callable[[pd.DataFrame], T],
    shared: dict[Hashable, list[Any]],
    originals: dict[Hashable, pd.Series],
    frame: pd.DataFrame,
) -> tuple[T, pd.DataFrame]:
    """The result for the units that are wholly here, and the rows of the others."""
    frame = as_frame(frame.sort_values(_ROW) if _ROW in frame.columns else frame.copy(deep=False))
    for name, values in originals.items():
        restored = frame[name].to_numpy(dtype=object, na_value=None, copy=True)
        found = values.index.get_indexer(restored)
        restored[found >= 0] = values.to_numpy()[found[found >= 0]]
        frame[name] = pd.Series(restored, frame.index, dtype=object)
    elsewhere = np.ones(len(frame), dtype=bool)
    for key, ids in shared.items():
        elsewhere &= frame[key].isin(ids).to_numpy()
    return function(frame[~elsewhere]), frame[elsewhere]


def _span(keys: list[Hashable], frame: pd.DataFrame) -> tuple[tuple[Any, ...], ...] | None:
    """The first and last unit of a partition, in sorted order."""
    if len(keys) == 1:
        ids = pd.Series(np.asarray(frame[keys[0]].dropna().unique()))
        return ((ids.min(),), (ids.max(),)) if len(ids) else None
    # As plain values, categories sort alike in every partition.
    units = pd.DataFrame({key: np.asarray(ids) for key, ids in frame[keys].drop_duplicates().dropna().items()})
    return tuple(units.sort_values(keys).iloc[[0, -1]].itertuples(index=False, name=None)) if len(units) else None


def _shared_units(parts: list[Any], keys: list[Hashable]) -> dict[Hashable, list[Any]] | None:
    """Each key's values for the units on the edges of sorted partitions, or None if units may be anywhere."""
    import dask

    if not keys:
        return {}
    spans = sorted(filter(None, dask.compute(*map(dask.delayed(partial(_span, keys)), parts))))
    if any(before[1] > after[0] for before, after in pairwise(spans)):
        return None
    edges = [after[0] for before, after in pairwise(spans) if before[1] == after[0]]
    return {key: [edge[i] for edge in edges] for i, key in enumerate(keys)}


def reduce(
    panel_class: type["Panel"],
    data: Any,
    state: Hashable,
    unit: Any,
    time: Hashable,
    step: Any,
    states: Any,
    weights: tuple[Any, Any],
) -> "Panel":
    """The panel of distinct sequences with their frequencies."""
    keys = unit_keys(data._meta, unit)
    if data.index.name is not None and data.index.name in (*keys, time) and data.index.name not in data.columns:
        data = data.reset_index()
    if not all(isinstance(given, Hashable) for given in weights):
        raise ValueError("With a Dask frame, weights must be a column of it. Merge them in, and give its name.")
    roles = [(state, "the state"), (time, "time="), (weights[0], "freq_weights="), (weights[1], "weights=")]
    for name, role in [*roles, *((key, "unit=") for key in keys)]:
        if name is not None:
            get_column(data._meta, name, role)
    reader = Reader(panel_class, state, keys, time, step, states, weights)
    try:
        parts = Source(data, reader).map_frames(partial(_collapse, reader), [])
        clocks = [panel.clock for panel, _ in parts if panel is not None]
    except StepError:
        # A few units can look irregular when all of them together are not.
        parts, clocks = [], []
    if time is None or (parts and not clocks):
        clock = None
    elif (clock := _common_clock(clocks)) is None:
        clock = _clock_of_whole(Source(data, reader), clocks)
        reader = replace(reader, step=clock)
        parts = Source(data, reader).map_frames(partial(_collapse, reader), [])
    if not (panels := [panel for panel, _ in parts if panel is not None]):
        raise EmptyDataError(f"Column {state!r} has no observed state.")
    merged = _merge(panels, states is not None, data._meta[state].dtype)
    source = Source(data, replace(reader, step=clock, states=merged.states))
    left_out = dict(sum((Counter(counts) for _, counts in parts), Counter()))
    return replace(merged, clock=clock, left_out=left_out, source=source, has_units=False)


def _collapse(reader: Reader, frame: pd.DataFrame) -> tuple["Panel | None", dict[str, int]]:
    """A partition's distinct sequences, if it has any, and what it leaves out."""
    try:
        panel = reader.read(frame)
    except EmptyDataError as error:
        return None, error.left_out
    return panel.collapsed(), panel.left_out


def _common_clock(clocks: list[Any]) -> Clock | None:
    """The clock that every partition has, if there is one. Units that are seen once show no step."""
    if not clocks:
        return None
    common = max(clocks, key=lambda clock: clock.step is not None)
    return common if all(clock in (common, replace(common, step=None)) for clock in clocks) else None


def _clock_of_whole(source: Source, clocks: list[Any]) -> Clock:
    """The clock that the whole table would have in memory, from its distinct pairs of successive times."""
    for clock in clocks:
        # Times that vary within their calendar periods in one partition do so in the whole, and may be very many.
        if clock.periods is not None and clock.periods[2] == 0 and clock.detail in (None, 1) and not clock.zone:
            return clock
    reader = source.reader
    found = source.map_frames(partial(_successive_times, reader), [])
    pairs = pd.concat([part for part in found if part is not None], ignore_index=True)
    ticks, _, clock = read_times(pd.concat([pairs["start"], pairs["end"]]), reader.time, reader.step)
    starts, ends = ticks.reshape(2, -1)
    later = np.flatnonzero(ends > starts)
    units = pairs["unit"].to_numpy()[later]
    intervals = Intervals((ends - starts)[later], ends[later], units.__getitem__, pairs["count"].to_numpy()[later])
    return fit_clock(intervals, clock, reader.time)


def _successive_times(reader: Reader, frame: pd.DataFrame) -> pd.DataFrame | None:
    """Each distinct pair, how often it occurs, and a unit that has it. A first time is paired with itself."""
    keys = [frame[key] for key in reader.keys]
    try:
        ordered = order_rows(keys, frame[reader.time], np.full(len(frame), GAP), reader.step)[0]
    except EmptyDataError:
        return None
    times = frame[reader.time] if ordered.rows is None else frame[reader.time].iloc[ordered.rows]
    before = np.arange(len(times)) - 1
    before[ordered.bounds[:-1]] += 1
    codes = pd.factorize(times)[0]
    example, index = distinct(codes[before] * len(codes) + codes)
    units = ordered.units.to_flat_index()[np.searchsorted(ordered.bounds, example, side="right") - 1]
    return pd.DataFrame(
        {"start": times.array[before[example]], "end": times.array[example], "count": np.bincount(index), "unit": units}
    )


def _merge(panels: list["Panel"], is_declared: bool, dtype: Any) -> "Panel":
    first = panels[0]
    states, ordered = first.states, first.ordered_states
    if not is_declared:
        seen = list({panel.states[code]: None for panel in panels for code in np.flatnonzero(panel.occurs())})
        kinds = []
        if isinstance(dtype, pd.CategoricalDtype) or hasattr(getattr(dtype, "pyarrow_dtype", None), "ordered"):
            is_ordered = getattr(dtype, "pyarrow_dtype", dtype).ordered
            kinds = [pd.CategoricalDtype(panel.state_index(), is_ordered) for panel in panels]
        states, ordered = default_order(seen, kinds, f"Column {first.state_name!r}")
    panels = [panel.with_states(states) for panel in panels]

    def joined(part: Callable[["Panel"], Any]) -> Any:
        return None if part(first) is None else np.concatenate([part(panel) for panel in panels])

    bounds = bounds_of(joined(lambda panel: panel.sequences.lengths))
    sequences = Sequences(joined(lambda panel: panel.sequences.codes), bounds, len(states))
    return replace(
        first,
        sequences=sequences,
        states=states,
        ordered_states=ordered,
        units=pd.RangeIndex(len(sequences)),
        entry=joined(lambda panel: panel.entry),
        covariates=Covariates.none(len(sequences)),
        frequencies=joined(lambda panel: panel.frequencies),
        sampling_weights=joined(lambda panel: panel.sampling_weights),
    ).collapsed()
