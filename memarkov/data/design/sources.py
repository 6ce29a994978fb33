"""A panel's columns and pairs wherever its table is: in memory, in Dask partitions, or merged in a saved file."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.design.lookup import ELAPSED, tidy
from memarkov.data.design.rows import distinct_columns
from memarkov.data.design.transitions import Transitions, adjacent_pairs
from memarkov.data.design.variables import Kind, Variable, conform, label_type
from memarkov.data.panel import Panel
from memarkov.data.read.partitions import Source


def column_names(panel: Panel) -> dict[Hashable, Kind]:
    """What a formula may use: the table's columns, and `elapsed`, the steps since the first observation."""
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
    # A Dask frame lists the state column among the others.
    if source is not None and panel.state_name in kinds:
        kinds[panel.state_name] = Kind.STATE
    return kinds


def read_transitions(panel: Panel, variables: Sequence[Variable]) -> Transitions:
    """The pairs that a regression fits.

    Parameters
    ----------
    panel : Panel
    variables : list of Variable
        Each is read from the row of a pair's destination.

    Returns
    -------
    Transitions
        In order of origin. Equal pairs from a Dask frame are merged.
    """
    if panel.source is None:
        return adjacent_pairs(panel, variables)
    if isinstance(panel.source, Transitions):
        columns = {variable: panel.source.columns[variable] for variable in variables}
        return replace(panel.source, columns=columns)
    return _merge_partitions(panel, variables)


def _merge_partitions(panel: Panel, variables: Sequence[Variable]) -> Transitions:
    """Merge the pairs within each partition, and then across them."""
    assert isinstance(panel.source, Source)
    if panel.sampling_weights is not None:
        panel.require_units("A regression with sampling weights")
    names = [variable.name for variable in variables]
    parts = panel.source.map(partial(_count_partition, variables), names)
    stacked = _stacked(parts, variables)
    merged = _merged(stacked, stacked.counts)
    # These columns are saved in place of the table, so they must show the types that it had.
    kinds = column_names(panel)
    columns = {variable: _as_given(column, kinds[variable.name]) for variable, column in merged.columns.items()}
    return replace(merged, columns=columns)


def _count_partition(variables: Sequence[Variable], partition: Panel) -> Transitions:
    pairs = adjacent_pairs(partition, variables)
    return _merged(pairs, pairs.weigh(partition.frequencies))


def _stacked(parts: Sequence[Transitions], variables: Sequence[Variable]) -> Transitions:
    """The merged pairs of the partitions, end to end."""
    columns = {}
    for variable in variables:
        pieces = [part.columns[variable] for part in parts]
        # Categoricals with different labels are joined as objects, so they need tidying again.
        columns[variable] = tidy(pd.concat(pieces, ignore_index=True))
    left_out: Counter[str] = Counter()
    for part in parts:
        left_out += Counter(part.left_out)
    return Transitions(
        origin=np.concatenate([part.origin for part in parts]),
        destination=np.concatenate([part.destination for part in parts]),
        columns=columns,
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
    if kind is Kind.INTEGER:
        return column.astype(np.int64)
    return column
