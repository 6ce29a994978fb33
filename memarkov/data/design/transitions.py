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

# In a formula, the steps since a unit's first observation.
ELAPSED = "elapsed"


def is_time(panel: Panel, name: Hashable) -> bool:
    """Whether a name stands for the panel's own time, which is known at any step."""
    if panel.is_count_table or name in panel.covariates.frame.columns:
        return False
    return name in (panel.time_name, ELAPSED)


def varies(panel: Panel, name: Hashable) -> bool:
    """Whether a variable changes within any unit."""
    if name not in panel.covariates.frame.columns:
        # That leaves the time, the state and the unit's id.
        return name != panel.unit_name
    return _unit_that_varies(panel, name) is not None


def _unit_that_varies(panel: Panel, name: Hashable) -> int | None:
    frame = panel.covariates.frame
    if name not in frame.columns:
        return None
    return first_varying_unit(panel, frame[name], missing_differs=False)


def tidy(column: pd.Series) -> pd.Series:
    """A column in a dtype that formulas handle: a wide number, or a categorical with blanks missing."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _widened(column)
    if isinstance(dtype, pd.CategoricalDtype):
        labels = [label for label in dtype.categories if str(label).strip()]
        if len(labels) == len(dtype.categories):
            return column
        return column.cat.set_categories(labels)
    if pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "b":
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    if is_text(column) or dtype.kind == "b":
        return _typed_by_content(column)
    return column


def _widened(column: pd.Series) -> pd.Series:
    """Numbers in 64 bits, since arithmetic in a formula would overflow narrower ones."""
    if column.dtype.kind == "b" or column.dtype.itemsize == 8:
        return column
    if column.dtype.kind == "f":
        return column.astype(float)
    return column.astype(np.int64)


def _typed_by_content(column: pd.Series) -> pd.Series:
    """Text, objects or nullable booleans as booleans, floats or a categorical, whichever they hold."""
    codes, found = factorize(column)
    # Missing values have the code -1, which picks the entry that is added at the end of each table below.
    if found.inferred_type == "boolean":
        truths = np.array([*map(bool, found), None], dtype=object)
        return pd.Series(truths[codes], dtype=object).infer_objects()
    if found.inferred_type in ("integer", "floating", "mixed-integer-float", "decimal"):
        numbers = np.append(found.to_numpy(dtype=float), np.nan)
        return pd.Series(numbers[codes])
    labels = pd.Index(sort_labels(list(found)), dtype=object, tupleize_cols=False)
    sorted_codes = np.append(labels.get_indexer(found), -1)
    return pd.Series(pd.Categorical.from_codes(sorted_codes[codes], labels))


def time_values(panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series:
    """The values of a name that `is_time`, `elapsed` steps after the first observations of some `units`."""
    if name == panel.time_name:
        clock = panel.clock or Clock()
        return pd.Series(clock.times(panel.ticks(units, elapsed)))
    return pd.Series(elapsed)


def read_columns(panel: Panel, variables: Sequence[Variable], positions: Array) -> dict[Variable, pd.Series]:
    """Each variable at some positions.

    Parameters
    ----------
    panel : Panel
    variables : list of Variable
    positions : array (rows,)
        Positions in `panel.sequences.codes`.

    Returns
    -------
    dict of Series (rows,)
        Missing where the table has no row, or where a lag reaches back before the sequence.
    """
    sequences = panel.sequences
    covariates = panel.covariates
    in_table = covariates.frame.columns
    # Finding the units takes a pass over the panel, which the plain columns of a long table do not need.
    if covariates.per_unit or any(lag or name not in in_table for name, lag in variables):
        units = sequences.owners()[positions]
        elapsed = positions - sequences.starts[units]

    columns = {}
    for variable in variables:
        name, lag = variable
        lagged = positions
        if lag:
            if panel.is_count_table:
                raise ValueError("A count table has no times, so lag() has no meaning in it.")
            lagged = np.where(elapsed >= lag, positions - lag, -1)

        if is_time(panel, name):
            values = time_values(panel, name, units, elapsed - lag)
        elif name == panel.state_name and name not in in_table:
            codes = np.where(lagged < 0, GAP, sequences.codes[lagged])
            values = pd.Series(pd.Categorical.from_codes(codes, panel.state_index()))
        elif name == panel.unit_name and name not in in_table:
            ids = tidy(pd.Series(panel.units))
            values = ids.iloc[units].reset_index(drop=True)
        else:
            column = tidy(get_column(covariates.frame, name, "a covariate"))
            values = covariates.lookup(column, units if covariates.per_unit else lagged)
        columns[variable] = values
    return columns


def unit_columns(panel: Panel, variables: Sequence[Variable], role: str, constant: bool) -> dict[Variable, pd.Series]:
    """Each variable at every unit's first observation, where none may be missing.

    Parameters
    ----------
    panel : Panel
    variables : list of Variable
    role : str
        What uses the variables, for error messages.
    constant : bool
        Whether to refuse a covariate that changes within a unit.

    Returns
    -------
    dict of Series (units,)
    """
    if variables:
        panel.require_units(role)
    if any(variable.lag or variable.name == panel.state_name for variable in variables):
        raise ValueError(f"{role} cannot use lag() or the state itself.")
    columns = read_columns(panel, variables, panel.sequences.starts)
    for (name, _), column in columns.items():
        missing = np.flatnonzero(column.isna())
        if len(missing):
            raise ValueError(
                f"{role} uses {name!r}, which is missing for {len(missing):,} unit(s), first for unit "
                f"{plain(panel.units[missing[0]])!r}. Fill it in (a level such as 'unknown' will do), or drop those "
                "units."
            )
        if not constant:
            continue
        unit = _unit_that_varies(panel, name)
        if unit is not None:
            raise ValueError(
                f"{role} uses {name!r}, which changes within unit {plain(panel.units[unit])!r}. Give one value "
                "per unit, as from groupby(unit).transform('first')."
            )
    return columns


# Rows are hashed this many at a time, so that the keys stay in the processor's cache from column to column.
_HASHED_ROWS = 1 << 14


def complete_rows(columns: Columns, size: int) -> Array:
    """Whether each of the `size` rows has a value in every column."""
    complete = np.ones(size, dtype=bool)
    for column in columns.values():
        complete &= column.notna().to_numpy()
    return complete


def select_rows(columns: Columns, rows: Array) -> dict[Variable, pd.Series]:
    """Some rows of each column, numbered again from zero."""
    return {variable: column.iloc[rows].reset_index(drop=True) for variable, column in columns.items()}


def row_keys(values: Sequence[Array], size: int) -> Array:
    """A 64-bit hash of each row of several numeric arrays.

    Parameters
    ----------
    values : list of arrays (rows,) or (rows, width)
    size : int
        The number of rows, which an empty list could not tell.

    Returns
    -------
    array (rows,)
    """
    keys = np.zeros(size, dtype=np.uint64)
    for rows in blocks(size, budget=_HASHED_ROWS):
        for value in values:
            for column in np.atleast_2d(value[rows].T):
                keys[rows] = scramble(keys[rows] + _bits(column))
    return keys


def _bits(column: Array) -> Array:
    """Numbers as 64-bit integers that are equal where the numbers are."""
    if column.dtype.kind == "f":
        # Adding zero turns -0.0 into 0.0.
        return (column.astype(float) + 0.0).view(np.uint64)
    return column.astype(np.uint64)


def distinct_rows(values: Sequence[Array], size: int) -> tuple[Array, Array]:
    """The distinct rows of several numeric arrays side by side.

    Parameters
    ----------
    values : list of arrays (rows,) or (rows, width)
    size : int
        The number of rows, which an empty list could not tell.

    Returns
    -------
    example : array (distinct rows,)
        The position of one row of each kind.
    index : array (rows,)
        Each row's place in `example`.
    """
    if size and all(_holds_codes(value) for value in values):
        radices = [int(value.max()) + 1 for value in values]
        if math.prod(radices) < 2**31:
            # Level codes pack exactly into one small integer, which is quicker than hashing.
            keys = np.zeros(size, dtype=np.int32)
            for value, radix in zip(values, radices, strict=True):
                keys *= radix
                keys += value
            return distinct(keys)
    return distinct(row_keys(values, size))


def _holds_codes(value: Array) -> bool:
    return value.ndim == 1 and value.dtype == np.int16 and value.min() >= 0


def distinct_columns(columns: Columns, size: int, beside: Sequence[Array] = ()) -> tuple[Array, Array]:
    """`distinct_rows` for columns of any type, and for any numeric arrays `beside` them."""
    values = list(beside)
    for column in columns.values():
        if column.dtype.kind in "if":
            values.append(column.to_numpy())
        else:
            codes, _ = pd.factorize(column)
            values.append(codes)
    return distinct_rows(values, size)


# The reasons in `Transitions.left_out`, as a summary prints them.
MISSING_COVARIATE = "transitions with a missing covariate"
ACROSS_GAP = "moves across a gap"


@dataclass(frozen=True)
class Transitions:
    """Adjacent observed pairs with complete covariates. Saved files hold these fields by name.

    Attributes
    ----------
    origin, destination : arrays (pairs,)
        The codes of the two states.
    columns : dict of Series (pairs,)
        The variables at the destination.
    left_out : dict
        How many moves are not here, by reason.
    units, positions : arrays (pairs,) or None
        Each pair's unit, and the position at which it ends. They are None if the pairs were merged.
    counts : array (pairs,) or None
        How many pairs each one stands for, if those of a Dask frame were merged.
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
        if self.units is None or unit_weights is None:
            return self.counts
        return unit_weights[self.units]

    def take(self, rows: Array) -> "Transitions":
        """The pairs in some rows."""
        return Transitions(
            origin=self.origin[rows],
            destination=self.destination[rows],
            columns=select_rows(self.columns, rows),
            left_out=self.left_out,
            units=_take(self.units, rows),
            positions=_take(self.positions, rows),
            counts=_take(self.counts, rows),
        )


def _take(values: Array | None, rows: Array) -> Array | None:
    if values is None:
        return None
    return values[rows]


def adjacent_pairs(panel: Panel, variables: Sequence[Variable]) -> Transitions:
    """The pairs of a panel whose table is in memory, in order of origin, with the variables at their destinations."""
    if variables:
        panel.require_units("A regression on covariates")
    sequences = panel.sequences
    positions = _ends_of_pairs(panel)
    left_out = {}
    if sequences.has_gaps:
        n_across_gaps = sequences.counts(panel.frequencies).across_gaps.sum()
        if n_across_gaps:
            left_out[ACROSS_GAP] = round(n_across_gaps)
    pairs = Transitions(
        origin=sequences.codes[positions - 1],
        destination=sequences.codes[positions],
        columns=read_columns(panel, variables, positions),
        left_out=left_out,
        units=sequences.owners()[positions],
        positions=positions,
    )

    complete = complete_rows(pairs.columns, len(positions))
    if complete.all():
        return pairs
    owners_of_lost = sequences.owner(positions[~complete])
    n_lost = round(panel.copies[owners_of_lost].sum())
    kept = pairs.take(np.flatnonzero(complete))
    return replace(kept, left_out=left_out | {MISSING_COVARIATE: n_lost})


def _ends_of_pairs(panel: Panel) -> Array:
    """The observed positions that follow an observed one of the same unit, in order of the earlier state."""
    sequences = panel.sequences
    codes = sequences.codes
    ends_pair = np.ones(len(codes), dtype=bool)
    if sequences.has_gaps:
        is_observed = codes != GAP
        ends_pair[1:] = is_observed[1:] & is_observed[:-1]
    ends_pair[sequences.starts] = False
    if panel.frequencies is not None:
        ends_pair &= np.repeat(panel.frequencies > 0, sequences.lengths)
    positions = np.flatnonzero(ends_pair)
    # Any state fits in a byte, and numpy sorts bytes in one pass.
    origins = codes[positions - 1].astype(np.uint8)
    return positions[np.argsort(origins, kind="stable")]


def column_names(panel: Panel) -> dict[Hashable, Kind]:
    """What a formula may use: the table's columns, and `elapsed`, the steps since the first observation."""
    source = panel.source
    if isinstance(source, Transitions):
        # These pairs come from a saved file, in which each Variable has become a plain tuple.
        kinds = {name: Kind.of(column.dtype) for (name, _), column in source.columns.items()}
    else:
        frame = panel.covariates.frame if source is None else source.data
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
    assert panel.source is not None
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
