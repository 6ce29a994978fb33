"""The values of formula variables at positions of a panel, and the adjacent pairs that a regression fits."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.clock import Clock
from memarkov.data.columns import first_varying_unit
from memarkov.data.design.variables import Columns, Kind, Variable, conform, label_type
from memarkov.data.frames import factorize, get_column, is_text, plain
from memarkov.data.panel import Panel
from memarkov.data.sequences import distinct
from memarkov.data.states import GAP, sort_labels
from memarkov.numerics.arrays import blocks, scramble

ELAPSED = "elapsed"
MISSING_COVARIATE, ACROSS_GAP = "transitions with a missing covariate", "moves across a gap"


def column_names(panel: Panel) -> dict[Hashable, Kind]:
    """What a formula may use: the table's columns, and `elapsed`, the steps since the first observation."""
    if isinstance(panel.source, Transitions):
        kinds = {name: Kind.of(column.dtype) for (name, _), column in panel.source.columns.items()}
    else:
        frame = panel.covariates.frame if panel.source is None else panel.source.data
        kinds = {name: Kind.of(dtype) for name, dtype in frame.dtypes.items()}
        if not panel.is_count_table:
            kinds.setdefault(panel.state_name, Kind.STATE)
            for name in (panel.unit_name, panel.time_name, ELAPSED):
                kinds.setdefault(name, Kind.OTHER)
    # A Dask frame lists the state column among the others.
    if panel.source is not None and panel.state_name in kinds:
        kinds[panel.state_name] = Kind.STATE
    return kinds


def is_time(panel: Panel, name: Hashable) -> bool:
    """Whether a name stands for the panel's own time, which is known at any step."""
    frame = panel.covariates.frame
    return not panel.is_count_table and name in (panel.time_name, ELAPSED) and name not in frame.columns


def _unit_that_varies(panel: Panel, name: Hashable) -> int | None:
    frame = panel.covariates.frame
    return first_varying_unit(panel, frame[name], missing_differs=False) if name in frame.columns else None


def varies(panel: Panel, name: Hashable) -> bool:
    """Whether a variable changes within any unit."""
    if name not in panel.covariates.frame.columns:
        return name != panel.unit_name
    return _unit_that_varies(panel, name) is not None


def tidy(column: pd.Series) -> pd.Series:
    """A column in a dtype that formulas handle: a wide number, or a categorical with blanks missing."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return (
            column
            if dtype.kind == "b" or dtype.itemsize == 8
            else column.astype(float if dtype.kind == "f" else np.int64)
        )
    if isinstance(dtype, pd.CategoricalDtype):
        labels = [label for label in dtype.categories if str(label).strip()]
        return column if len(labels) == len(dtype.categories) else column.cat.set_categories(labels)
    if pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "b":
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    if not is_text(column) and dtype.kind != "b":
        return column
    codes, found = factorize(column)
    if found.inferred_type == "boolean":
        return pd.Series(np.array([*map(bool, found), None], dtype=object)[codes], dtype=object).infer_objects()
    if found.inferred_type in ("integer", "floating", "mixed-integer-float", "decimal"):
        return pd.Series(np.append(found.to_numpy(dtype=float), np.nan)[codes])
    labels = pd.Index(sort_labels(list(found)), dtype=object, tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(np.append(labels.get_indexer(found), -1)[codes], labels))


def time_values(panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series:
    if name == panel.time_name:
        return pd.Series((panel.clock or Clock()).times(panel.ticks(units, elapsed)))
    return pd.Series(elapsed)


def read_columns(panel: Panel, variables: Sequence[Variable], positions: Array) -> dict[Variable, pd.Series]:
    """Each variable at some positions, missing where its row is absent or before the sequence."""
    sequences, covariates, columns = panel.sequences, panel.covariates, {}
    if covariates.per_unit or any(v.lag or v.name not in covariates.frame.columns for v in variables):
        units = sequences.owners()[positions]
        elapsed = positions - sequences.starts[units]
    for variable in variables:
        name, lag = variable
        if lag and panel.is_count_table:
            raise ValueError("A count table has no times, so lag() has no meaning in it.")
        at = np.where(elapsed >= lag, positions - lag, -1) if lag else positions
        if is_time(panel, name):
            columns[variable] = time_values(panel, name, units, elapsed - lag)
        elif name == panel.state_name and name not in covariates.frame.columns:
            codes = np.where(at < 0, GAP, sequences.codes[at])
            columns[variable] = pd.Series(pd.Categorical.from_codes(codes, panel.state_index()))
        elif name == panel.unit_name and name not in covariates.frame.columns:
            columns[variable] = tidy(pd.Series(panel.units)).iloc[units].reset_index(drop=True)
        else:
            column = tidy(get_column(covariates.frame, name, "a covariate"))
            columns[variable] = covariates.lookup(column, units if covariates.per_unit else at)
    return columns


def complete_rows(columns: Columns, size: int) -> Array:
    complete = np.ones(size, dtype=bool)
    for column in columns.values():
        complete &= column.notna().to_numpy()
    return complete


def select_rows(columns: Columns, rows: Array) -> dict[Variable, pd.Series]:
    return {variable: column.iloc[rows].reset_index(drop=True) for variable, column in columns.items()}


def unit_columns(panel: Panel, variables: Sequence[Variable], role: str, constant: bool) -> dict[Variable, pd.Series]:
    """Each variable at every unit's first observation. None may be missing, nor vary if `constant`."""
    if variables:
        panel.require_units(role)
    if any(variable.lag or variable.name == panel.state_name for variable in variables):
        raise ValueError(f"{role} cannot use lag() or the state itself.")
    columns = read_columns(panel, variables, panel.sequences.starts)
    for (name, _), column in columns.items():
        if len(missing := np.flatnonzero(column.isna())):
            raise ValueError(
                f"{role} uses {name!r}, which is missing for {len(missing):,} unit(s), first for unit "
                f"{plain(panel.units[missing[0]])!r}. Fill it in (a level such as 'unknown' will do), or drop those "
                "units."
            )
        if constant and (unit := _unit_that_varies(panel, name)) is not None:
            raise ValueError(
                f"{role} uses {name!r}, which changes within unit {plain(panel.units[unit])!r}. Give one value "
                "per unit, as from groupby(unit).transform('first')."
            )
    return columns


def row_keys(values: Sequence[Array], size: int) -> Array:
    """A 64-bit hash of each row of several numeric arrays."""
    keys = np.zeros(size, dtype=np.uint64)
    for rows in blocks(size, budget=1 << 14):
        for column in (column for value in values for column in np.atleast_2d(value[rows].T)):
            bits = (
                (column.astype(float) + 0.0).view(np.uint64) if column.dtype.kind == "f" else column.astype(np.uint64)
            )
            keys[rows] = scramble(keys[rows] + bits)
    return keys


def distinct_rows(values: Sequence[Array], size: int) -> tuple[Array, Array]:
    """An example of each distinct row of several numeric arrays, and each row's place among them."""
    if size and all(value.ndim == 1 and value.dtype == np.int16 and value.min() >= 0 for value in values):
        radices = [int(value.max()) + 1 for value in values]
        if math.prod(radices) < 2**31:
            # Level codes pack exactly into one small integer, which is quicker than hashing.
            keys = np.zeros(size, dtype=np.int32)
            for value, radix in zip(values, radices, strict=True):
                keys *= radix
                keys += value
            return distinct(keys)
    return distinct(row_keys(values, size))


def distinct_columns(columns: Columns, size: int) -> tuple[Array, Array]:
    """`distinct_rows` for columns of any type."""
    values = [c.to_numpy() if c.dtype.kind in "if" else pd.factorize(c)[0] for c in columns.values()]
    return distinct_rows(values, size)


@dataclass(frozen=True)
class Transitions:
    """Adjacent observed pairs with complete covariates.

    They belong to `units` and end at `positions`, unless a Dask frame was merged into `counts` instead.
    `left_out` counts the moves that are not here, by reason.
    """

    origin: Array
    destination: Array
    columns: dict[Variable, pd.Series]
    left_out: dict[str, int]
    units: Array | None = None
    positions: Array | None = None
    counts: Array | None = None

    def weigh(self, unit_weights: Array | None) -> Array | None:
        """Each pair's weight, or None if all are 1."""
        return self.counts if self.units is None or unit_weights is None else unit_weights[self.units]

    def take(self, rows: Array) -> "Transitions":
        units, positions, counts = (None if a is None else a[rows] for a in (self.units, self.positions, self.counts))
        columns = select_rows(self.columns, rows)
        return Transitions(self.origin[rows], self.destination[rows], columns, self.left_out, units, positions, counts)


def read_transitions(panel: Panel, variables: Sequence[Variable]) -> Transitions:
    """The pairs in order of origin, with the covariates of the row of their destination."""
    if isinstance(panel.source, Transitions):
        return replace(panel.source, columns={v: panel.source.columns[v] for v in variables})
    if panel.source is not None:
        return _merge_partitions(panel, variables)
    if variables:
        panel.require_units("A regression on covariates")
    sequences, n = panel.sequences, len(panel.states)
    paired = np.zeros(len(sequences.codes), dtype=bool)
    paired[1:] = (sequences.codes[1:] != GAP) & (sequences.codes[:-1] != GAP) if sequences.has_gaps else True
    paired[sequences.starts] = False
    if panel.frequencies is not None:
        paired &= np.repeat(panel.frequencies > 0, sequences.lengths)
    positions = np.flatnonzero(paired)
    positions = positions[np.argsort(sequences.codes[positions - 1].astype(np.uint8), kind="stable")]
    gaps = sequences.totals(panel.frequencies)[n + n * n :].sum() if sequences.has_gaps else 0
    pairs = Transitions(
        sequences.codes[positions - 1],
        sequences.codes[positions],
        read_columns(panel, variables, positions),
        {ACROSS_GAP: round(gaps)} if gaps else {},
        sequences.owners()[positions],
        positions,
    )
    if (complete := complete_rows(pairs.columns, len(positions))).all():
        return pairs
    lost = round(panel.copies[sequences.owner(positions[~complete])].sum())
    return replace(pairs.take(np.flatnonzero(complete)), left_out=pairs.left_out | {MISSING_COVARIATE: lost})


def _merged(pairs: Transitions, counts: Array | None) -> Transitions:
    codes = [pd.factorize(column)[0] for column in pairs.columns.values()]
    example, index = distinct_rows([pairs.origin, pairs.destination, *codes], len(pairs.origin))
    if len(example) > limits.DASK_COVARIATE_ROWS:
        raise ValueError(
            f"The covariates have more than {limits.DASK_COVARIATE_ROWS:,} distinct combinations. A Dask frame serves regression "
            "on discrete covariates only: round or bin them, or fit a sample in pandas."
        )
    totals = np.bincount(index, counts).astype(float)
    order = np.argsort(pairs.origin[example], kind="stable")
    return replace(pairs.take(example[order]), units=None, positions=None, counts=totals[order])


def _count_partition(variables: Sequence[Variable], panel: Panel) -> Transitions:
    pairs = read_transitions(panel, variables)
    return _merged(pairs, pairs.weigh(panel.frequencies))


def _merge_partitions(panel: Panel, variables: Sequence[Variable]) -> Transitions:
    assert panel.source is not None
    if panel.sampling_weights is not None:
        panel.require_units("A regression with sampling weights")
    parts = panel.source.map(partial(_count_partition, variables), [variable.name for variable in variables])
    pairs = Transitions(
        np.concatenate([part.origin for part in parts]),
        np.concatenate([part.destination for part in parts]),
        {v: tidy(pd.concat([part.columns[v] for part in parts], ignore_index=True)) for v in variables},
        dict(sum((Counter(part.left_out) for part in parts), Counter())),
    )
    merged = _merged(pairs, np.concatenate([np.asarray(part.counts) for part in parts]))
    # These columns are saved in place of the table, so they must show the types that it had.
    kinds = column_names(panel)
    return replace(merged, columns={v: _as_given(column, kinds[v.name]) for v, column in merged.columns.items()})


def _as_given(column: pd.Series, kind: Kind) -> pd.Series:
    """Undo what reading did to text and to integers."""
    if kind is Kind.OTHER and isinstance(column.dtype, pd.CategoricalDtype):
        return conform(column, label_type(column.dtype), "")
    return column.astype(np.int64) if kind is Kind.INTEGER else column
