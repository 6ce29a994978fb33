"""Panels from Dask frames: each partition is reduced by the in-memory code, and the counts are merged."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from memarkov.data.covariates import Covariates
from memarkov.data.frames import EmptyDataError, get_column
from memarkov.data.sequences import Sequences
from memarkov.data.states import check_labels, declared_states, sort_labels
from memarkov.numerics.arrays import bounds_of

if TYPE_CHECKING:
    from memarkov.data.panel import Panel

T = TypeVar("T")
_ROW = "memarkov row order"


def is_partitioned(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


@dataclass(frozen=True, eq=False)
class Source:
    """A Dask frame and how to read it."""

    data: Any
    build: Callable[..., "Panel"]
    options: dict[str, Any]

    def map(self, function: Callable[["Panel"], T], columns: list[Hashable]) -> list[T]:
        """Apply `function` to panels of whole units that together hold every row once."""
        import dask

        named = [self.options[key] for key in ("state", "unit", "time", "freq_weights", "weights")]
        data = self.data[[name for name in self.data.columns if name in named or name in columns]]
        # Dask joins small files in a way that depends on the columns, so the edges must be found on these very parts.
        parts = data.to_delayed()
        if (shared := _shared_units(parts, self.options["unit"])) is None:
            if self.options["time"] is None:
                data = data.map_partitions(_number_rows, meta=data._meta.assign(**{_ROW: 0}))
            parts = data.shuffle(on=self.options["unit"], ignore_index=True).to_delayed()
        # With the partition as its only input, a task can run as soon as that is read, so few are held at once.
        job = partial(_reduce_partition, self.build, self.options, function)
        reduced = dask.compute(*map(dask.delayed(partial(job, shared or [])), parts))
        edges = pd.concat([rows for _, rows in reduced], ignore_index=True)
        results = [result for result, _ in [*reduced, job([], edges)]]
        return [result for result in results if result is not None]


def _number_rows(frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    return frame.assign(**{_ROW: (partition_info["number"] << 40) + np.arange(len(frame))})


def _reduce_partition(
    build: Callable[..., "Panel"],
    options: dict[str, Any],
    function: Callable[["Panel"], Any],
    shared: list[Any],
    frame: pd.DataFrame,
) -> tuple[Any, pd.DataFrame]:
    """The result for the units that are wholly here, and the rows of the others."""
    frame = frame.sort_values(_ROW) if _ROW in frame.columns else frame
    elsewhere = frame[options["unit"]].isin(shared).to_numpy()
    try:
        return function(build(frame[~elsewhere], **options)), frame[elsewhere]
    except EmptyDataError:
        return None, frame[elsewhere]


def _span(frame: pd.DataFrame, unit: Hashable) -> tuple[Any, Any] | None:
    ids = pd.Series(np.asarray(frame[unit].dropna().unique()))
    return (ids.min(), ids.max()) if len(ids) else None


def _shared_units(parts: list[Any], unit: Hashable) -> list[Any] | None:
    """The units on the edges of sorted partitions, or None if units may be anywhere."""
    import dask

    spans = sorted(
        span for span in dask.compute(*(dask.delayed(_span)(part, unit) for part in parts)) if span is not None
    )
    if any(before[1] > after[0] for before, after in pairwise(spans)):
        return None
    return list({after[0] for before, after in pairwise(spans) if before[1] == after[0]})


def _collapse(panel: "Panel") -> "Panel":
    return panel.collapsed()


def reduce(panel_class: type["Panel"], data: Any, options: dict[str, Any]) -> "Panel":
    """The panel of distinct sequences with their frequencies."""
    if data.index.name is not None and data.index.name in (options["unit"], options["time"]):
        data = data.reset_index()
    for key in ("state", "unit", "time", "freq_weights", "weights"):
        if options[key] is not None or key == "unit":
            get_column(data._meta, options[key], f"{key}=")
    source = Source(data, panel_class.from_long, options)
    if not (panels := source.map(_collapse, [])):
        raise EmptyDataError(f"Column {options['state']!r} has no observed state.")
    clocks = {(p.clock.kind, p.clock.step): p.clock for p in panels if p.clock and p.clock.step}
    if len(clocks) > 1:
        if any(kind not in ("number", "period") or not isinstance(step, int) for kind, step in clocks):
            found = " and ".join(clock.describe() for clock in clocks.values())
            raise ValueError(f"The partitions suggest different time steps ({found}). Give step=.")
        return reduce(panel_class, data, options | {"step": math.gcd(*(int(step) for _, step in clocks))})
    merged = _merge(panels, options["state"])
    clock = next(iter(clocks.values()), merged.clock)
    source = replace(source, options=options | {"states": merged.states})
    return replace(merged, clock=clock, source=source, has_units=False)


def _merge(panels: list["Panel"], name: Hashable) -> "Panel":
    states = panels[0].states
    if any(panel.states != states for panel in panels):
        states = declared_states(sort_labels(list({label for panel in panels for label in panel.states})))
        check_labels(states, f"Column {name!r}", "list them all in states=")
    panels = [panel.with_states(states) for panel in panels]

    def joined(part: Callable[["Panel"], Any]) -> Any:
        return None if part(panels[0]) is None else np.concatenate([part(panel) for panel in panels])

    sequences = Sequences(
        joined(lambda p: p.sequences.codes), bounds_of(joined(lambda p: p.sequences.lengths)), len(states)
    )
    return replace(
        panels[0],
        sequences=sequences,
        units=pd.RangeIndex(len(sequences)),
        entry=joined(lambda panel: panel.entry),
        covariates=Covariates.none(len(sequences)),
        frequencies=joined(lambda panel: panel.frequencies),
        sampling_weights=joined(lambda panel: panel.sampling_weights),
        left_out=dict(sum((Counter(panel.left_out) for panel in panels), Counter())),
    ).collapsed()
