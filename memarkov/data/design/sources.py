"""A panel's columns and pairs wherever its table is: in memory, in Dask partitions, or merged in a saved file."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.design.lookup import ELAPSED
from memarkov.data.design.moves import MoveRules, read_moves
from memarkov.data.design.rows import distinct_columns
from memarkov.data.design.transitions import Transitions, stacked_columns
from memarkov.data.design.variables import DURATION, Kind, conform, label_type
from memarkov.data.panel import Panel
from memarkov.data.read.partitions import Source
from memarkov.data.timeline import Timeline, build_timeline


def column_names(panel: Panel) -> dict[Hashable, Kind]:
    """What a formula may use: the table's columns, `elapsed` and `duration`."""
    source = panel.source
    if isinstance(source, Transitions):
        kinds = {variable.name: Kind.of(column.dtype) for variable, column in source.columns.items()}
    else:
        frame = source.data if isinstance(source, Source) else panel.covariates.frame
        kinds = {name: Kind.of(dtype) for name, dtype in frame.dtypes.items()}
        if not panel.is_count_table:
            kinds.setdefault(panel.state_name, Kind.STATE)
            for name in (panel.unit_name, panel.time_name, ELAPSED):
                kinds.setdefault(name, Kind.OTHER)
            kinds.setdefault(DURATION, Kind.DURATION)
    # A Dask frame lists the state column among the others.
    if source is not None and panel.state_name in kinds:
        kinds[panel.state_name] = Kind.STATE
    return kinds


def read_transitions(timeline: Timeline, rules: MoveRules) -> Transitions:
    """The moves that a regression fits.

    Parameters
    ----------
    timeline : Timeline
    rules : MoveRules
        Each variable is read from the row of a move's destination.

    Returns
    -------
    Transitions
        In order of origin. Equal pairs from a Dask frame are merged.
    """
    panel = timeline.panel
    if panel.source is None:
        return read_moves(timeline, rules)
    if isinstance(panel.source, Transitions):
        columns = {variable: panel.source.columns[variable] for variable in rules.variables}
        return replace(panel.source, columns=columns)
    return _merge_partitions(panel, replace(rules, sums_gaps=False, motions=None))


def _merge_partitions(panel: Panel, rules: MoveRules) -> Transitions:
    """Merge the pairs within each partition, and then across them."""
    assert isinstance(panel.source, Source)
    if panel.sampling_weights is not None:
        panel.require_units("A regression with sampling weights")
    names = [variable.name for variable in rules.variables]
    parts = panel.source.map(partial(_count_partition, rules), names)
    stacked = _stacked(parts)
    merged = _merged(stacked, stacked.counts)
    # These columns are saved in place of the table, so they must show the types that it had.
    kinds = column_names(panel)
    columns = {variable: _as_given(column, kinds[variable.name]) for variable, column in merged.columns.items()}
    return replace(merged, columns=columns)


def _count_partition(rules: MoveRules, partition: Panel) -> Transitions:
    pairs = read_moves(build_timeline(partition), rules)
    return _merged(pairs, pairs.weigh(partition.frequencies))


def _stacked(parts: Sequence[Transitions]) -> Transitions:
    """The merged pairs of the partitions, end to end."""
    left_out: Counter[str] = Counter()
    for part in parts:
        left_out += Counter(part.left_out)
    return Transitions(
        origin=np.concatenate([part.origin for part in parts]),
        destination=np.concatenate([part.destination for part in parts]),
        columns=stacked_columns([part.columns for part in parts]),
        left_out=dict(left_out),
        counts=np.concatenate([np.asarray(part.counts) for part in parts]),
    )


def _merged(pairs: Transitions, counts: Array | None) -> Transitions:
    """One of each distinct pair, in order of origin, with the total of its `counts`."""
    example, index = distinct_columns(pairs.columns, len(pairs.origin), beside=[pairs.origin, pairs.destination])
    if len(example) > limits.DASK_COVARIATE_ROWS:
        raise ValueError(
            f"The covariates have more than {limits.DASK_COVARIATE_ROWS:,} distinct combinations. A Dask frame serves "
            "regression on discrete covariates only: round or bin them, or fit a sample in pandas."
        )
    totals = np.bincount(index, counts).astype(float)
    order = np.argsort(pairs.origin[example], kind="stable")
    return replace(pairs.take(example[order]), units=None, positions=None, counts=totals[order])


def _as_given(column: pd.Series, kind: Kind) -> pd.Series:
    """Undo what reading did to text and to integers."""
    if kind is Kind.OTHER and isinstance(column.dtype, pd.CategoricalDtype):
        return conform(column, label_type(column.dtype), label="")
    if kind in (Kind.INTEGER, Kind.DURATION):
        return column.astype(np.int64)
    return column
