"""Getting columns out of the user's table."""

import difflib
import sys
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserData, UserValue
from memarkov.report.text import listing

_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class EmptyDataError(ValueError):
    """The table holds nothing to fit. What it does hold is counted, in case it is a part of a larger one."""

    def __init__(self, message: str, n_units: int = 0, empty_rows: int = 0) -> None:
        super().__init__(message)
        self.left_out = left_out_counts(n_units, empty_rows)


def left_out_counts(n_units: int, empty_rows: int) -> dict[str, int]:
    """What reading left out, by reason, as in `Panel.left_out`."""
    counts = {"empty rows": empty_rows, "units with no observed state": n_units}
    return {reason: number for reason, number in counts.items() if number}


def as_frame(data: UserData) -> pd.DataFrame:
    """A pandas frame from a frame, a Polars or Arrow table, a dict of columns or a 2-D array."""
    # Methods are looked up on the type, because a pandas frame also has its columns as attributes.
    kind = type(data)
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError(f"Expected a table, not the text or path {data!r}. Read it with pandas.read_csv first.")
    if hasattr(kind, "compute") or hasattr(kind, "collect"):
        raise TypeError(f"This {kind.__name__} is lazy. Call its collect() or compute() first.")
    if hasattr(kind, "get_columns"):
        # Polars' own to_pandas needs pyarrow, which is optional.
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()}, copy=False)
    if hasattr(kind, "to_pandas"):
        frame = data.to_pandas()
        for i, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, pd.CategoricalDtype):
                frame.isetitem(i, _from_dictionary(frame.iloc[:, i]))
        return frame
    if isinstance(data, pd.DataFrame):
        return _without_dictionaries(data)
    try:
        frame = pd.DataFrame(data)
    except ValueError as error:
        raise TypeError(f"Expected a table, and this {kind.__name__} makes none: {error}") from error
    return _without_dictionaries(frame)


def is_arrow_dictionary(dtype: object) -> bool:
    """Whether a pandas dtype holds Arrow's kind of categorical."""
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered")


def _without_dictionaries(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with categoricals in place of any Arrow dictionaries."""
    places = [i for i, dtype in enumerate(frame.dtypes) if is_arrow_dictionary(dtype)]
    if not places:
        return frame
    frame = frame.copy(deep=False)
    for i in places:
        column = frame.iloc[:, i].array.__arrow_array__().to_pandas()
        frame.isetitem(i, _from_dictionary(column))
    return frame


def _from_dictionary(column: pd.Series) -> pd.Categorical:
    values = column.array
    if values.ordered:
        return values
    # An Arrow dictionary that is not ordered lists its values as they came, which is no order of states.
    return values.set_categories(sorted(values.dropna().unique()))


def _from_polars(column: UserData) -> pd.Series | pd.Categorical | Array:
    # Polars is optional, and slow to import.
    import polars as pl

    if column.dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, column.dtype.categories.to_list(), ordered=True)
    if column.dtype in (pl.String, pl.Categorical):
        text = column.cast(pl.String)
        # Text crosses ten times faster through pyarrow, which pandas has imported if it is installed.
        if sys.modules.get("pyarrow"):
            return text.to_pandas()
        return text.to_numpy()
    if column.dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    values = pd.Series(column.to_numpy(), copy=False)
    if column.dtype == pl.Datetime and column.dtype.time_zone:
        return values.dt.tz_localize("UTC").dt.tz_convert(column.dtype.time_zone)
    return values


def unit_keys(frame: pd.DataFrame, unit: UserValue) -> list[Hashable]:
    """The names of the columns that identify a unit. There are none for `unit=None`."""
    if unit is None:
        return []
    is_label_of_a_column = isinstance(unit, tuple) and unit in frame.columns
    if is_label_of_a_column or not isinstance(unit, list | tuple | pd.Index):
        return [unit]
    if not len(unit) or len(set(unit)) < len(unit):
        raise ValueError(f"unit= must name each of its columns once, but it is {list(unit)!r}.")
    return list(unit)


def snapshot(frame: pd.DataFrame, without: list[Hashable]) -> pd.DataFrame:
    """The other columns and index levels, safe from later edits to the user's frame."""
    rest = frame.drop(columns=[name for name in without if name in frame.columns])
    if not _COPIES_ON_WRITE:
        rest = rest.copy()
    for name in frame.index.names:
        if name is not None and name not in without and name not in frame.columns:
            rest[name] = frame.index.get_level_values(name)
    return rest


def get_column(frame: pd.DataFrame, name: Hashable, role: str) -> pd.Series:
    """A column or an index level, by name. `role` is what errors call the argument that gave the name."""
    if not isinstance(name, Hashable):
        raise TypeError(f"{role} must be the name of one column, not a {type(name).__name__}.")
    if name in frame.columns:
        column = frame[name]
        if isinstance(column, pd.DataFrame):
            raise ValueError(f"The data have {column.shape[1]} columns called {name!r}. Rename or drop the extras.")
        return column
    if name is not None and name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), index=frame.index)
    raise ValueError(f"The data have no column {name!r} (given as {role}). {describe_columns(frame, name)}")


def describe_columns(frame: pd.DataFrame, wanted: Hashable = None) -> str:
    """What the frame has instead, with the likely cause if it was read wrongly."""
    names = [str(name) for name in frame.columns]
    if not names:
        return "They have no other columns."
    text = f"The columns are {listing(map(repr, names), 12)}."
    if len(names) == 1 and any(separator in names[0] for separator in ";\t|,"):
        return f"{text} The file seems to use another separator: pass sep= to pandas.read_csv."
    if sum(name.startswith("Unnamed:") for name in names) > len(names) / 3:
        return f"{text} The header seems to be further down: pass skiprows= to pandas.read_csv."
    folded = {name.strip().casefold(): name for name in names}
    close = difflib.get_close_matches(str(wanted).casefold(), folded, n=1, cutoff=0.8)
    if close:
        return f"{text} Did you mean {folded[close[0]]!r}?"
    return text


def plain(label: Label) -> Label:
    """A label as a Python value, with 1.0 as 1."""
    if isinstance(label, tuple):
        return tuple(map(plain, label))
    # Dates and durations stay as they are, since item() may turn them into integers.
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label


def is_plain_integer(values: pd.Series) -> bool:
    """Whether the column is a numpy array of integers, and so has no missing value."""
    return isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"


def factorize(values: pd.Series | pd.Index) -> tuple[Array, pd.Index]:
    """Number the distinct values in order of appearance.

    Returns
    -------
    codes : array (values,)
        -1 for a missing value or blank text.
    distinct : pandas.Index
    """
    codes, distinct = pd.factorize(values)
    distinct = pd.Index(distinct, tupleize_cols=False)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.categories[distinct.codes]
    if not is_text(distinct):
        return codes, distinct
    is_blank = np.asarray(distinct.astype(str).str.strip() == "")
    if not is_blank.any():
        return codes, distinct
    renumbered = np.where(is_blank, -1, np.cumsum(~is_blank) - 1)
    # The code -1 picks the last entry, and so stays -1.
    return np.append(renumbered, -1)[codes], distinct[~is_blank]


def is_text(values: pd.Series | pd.Index) -> bool:
    """Whether the dtype can hold text."""
    return values.dtype == object or pd.api.types.is_string_dtype(values.dtype)


def product_index(levels: Sequence[UserData], names: Sequence[Hashable]) -> pd.MultiIndex:
    """Every combination of some labels. Unlike `MultiIndex.from_product`, it looks up quietly in any label order."""
    level_codes = []
    level_labels = []
    for level in levels:
        codes, labels = pd.factorize(pd.Index(level, tupleize_cols=False).to_flat_index())
        level_codes.append(codes)
        level_labels.append(labels)
    grids = np.meshgrid(*level_codes, indexing="ij")
    return pd.MultiIndex(level_labels, [grid.ravel() for grid in grids], names=names)
