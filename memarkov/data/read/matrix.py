"""A given transition matrix, as it is published: rounded, and perhaps in percent or without its absorbing rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserData
from memarkov.data.frames import as_frame, describe_columns, is_text, plain
from memarkov.data.read.square import has_row_labels, labelled
from memarkov.data.states import declared_states
from memarkov.report.text import listing

# A row may be off 1 by what its digits can explain, but always by the first of these and never by more than the second.
_ROUNDING = (0.005, 0.03)
_DASHES = ["", "-", "\N{EN DASH}", "\N{EM DASH}"]


class GivenMatrix(NamedTuple):
    """A checked matrix.

    Attributes
    ----------
    states : list
    probabilities : array (origins, destinations)
        Each row sums to 1, or is NaN if it was blank.
    notes : list of str
        What was done to the user's numbers.
    """

    states: list[Label]
    probabilities: Array
    notes: list[str]


def read_matrix(data: UserData, states: Sequence[Label] | None, absorbing: list[Label]) -> GivenMatrix:
    """The matrix that `MarkovChain.from_matrix` describes."""
    wanted = None if states is None else declared_states(states)
    table = _table(data, wanted)
    origins = [plain(label) for label in table.index]
    destinations = [plain(label) for label in table.columns]
    order = _order(origins, destinations, wanted)
    rows = [order.index(label) for label in origins]
    cells = np.full((len(order), len(order)), np.nan)
    cells[np.ix_(rows, [order.index(label) for label in destinations])] = table.to_numpy(float, na_value=np.nan)
    for code, state in enumerate(order):
        if state in absorbing and not np.nansum(cells[code]):
            cells[code] = np.nan
    probabilities, notes = _as_probabilities(cells, order)
    blank = [state for state, row in zip(order, probabilities, strict=True) if np.isnan(row).any()]
    unknown = [state for state in blank if state in origins and state not in absorbing]
    filled = [order.index(state) for state in blank if state not in unknown]
    probabilities[filled] = np.eye(len(order))[filled]
    if filled:
        notes.append(f"Taken as absorbing, for want of a row: {listing(order[code] for code in filled)}.")
    if unknown:
        notes.append(f"Not known, since the row is blank: {listing(unknown)}.")
    return GivenMatrix(order, probabilities, notes)


def _table(data: UserData, states: list[Label] | None) -> pd.DataFrame:
    """The numbers, with the origins in the index and the destinations in the columns."""
    if isinstance(data, Mapping) and all(isinstance(row, Mapping) for row in data.values()):
        data = pd.DataFrame(list(data.values()), pd.Index(list(data), tupleize_cols=False))
    frame = _with_numbers(as_frame(data))
    table = labelled(frame)
    if table is not None and not table.columns.has_duplicates:
        return table
    are_numbers = all(dtype.kind in "iuf" for dtype in frame.dtypes)
    n_rows, n_columns = frame.shape
    if has_row_labels(frame) or not are_numbers or not 0 < n_rows <= n_columns or frame.columns.has_duplicates:
        raise ValueError(
            "A transition matrix has a row for each origin and a column of numbers for each destination, and each "
            f"state once as the label of both. This table is {n_rows} by {n_columns}. {describe_columns(frame)}"
        )
    if list(frame.columns) == list(range(n_columns)) and states is not None and len(states) == n_columns:
        frame = frame.set_axis(pd.Index(states, tupleize_cols=False), axis=1)
    elif set(frame.columns) == set(range(n_columns)):
        # The row numbers are then labels too.
        return frame
    return frame.set_axis(frame.columns[:n_rows])


def _with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with text such as "8.5%" as numbers, and without the empty rows and columns that spreadsheets leave."""
    frame = frame.copy(deep=False)
    for place, (_, column) in enumerate(list(frame.items())):
        if not is_text(column):
            continue
        text = column.astype(str).str.strip(" %")
        is_blank = column.isna() | text.isin(_DASHES)
        numbers = pd.to_numeric(text.mask(is_blank).astype(object), errors="coerce")
        if (numbers.notna() | is_blank).all():
            frame.isetitem(place, numbers)
    is_blank = frame.isna()
    is_spare_column = is_blank.all() & frame.columns.astype(str).str.startswith("Unnamed:")
    has_label_column = frame.shape[1] > 0 and is_text(frame.iloc[:, 0])
    is_spare_row = is_blank.all(axis=1) & (frame.index.to_flat_index().isna() | has_label_column)
    kept = frame.loc[~is_spare_row.to_numpy(), ~is_spare_column.to_numpy()]
    return kept if has_row_labels(frame) else kept.reset_index(drop=True)


def _order(origins: list[Label], destinations: list[Label], wanted: list[Label] | None) -> list[Label]:
    only_rows = [label for label in origins if label not in destinations]
    if only_rows and not set(destinations) <= set(origins):
        without_row = next(label for label in destinations if label not in origins)
        raise ValueError(
            f"The matrix has a row {only_rows[0]!r} with no column, and a column {without_row!r} with no row. Spell "
            "them alike or, if they are different states, add a column of zeros."
        )
    found = declared_states(origins if len(origins) >= len(destinations) else destinations)
    if wanted is not None and set(wanted) != set(found):
        raise ValueError(f"states= must list just the states of the matrix, which are {listing(map(repr, found), 20)}.")
    return wanted or found


def _as_probabilities(cells: Array, states: list[Label]) -> tuple[Array, list[str]]:
    """The rows divided by their sums, with a blank cell as 0 and a blank row as NaN, and notes on that."""
    is_given = ~np.isnan(cells).all(axis=1)
    cells = np.where(np.isnan(cells), 0, cells)
    if not is_given.any():
        raise ValueError("The matrix has no numbers.")
    broken = np.argwhere((cells < 0) | np.isinf(cells))
    if len(broken):
        origin, destination = broken[0]
        raise ValueError(
            f"The entry from {states[origin]!r} to {states[destination]!r} is {cells[origin, destination]:g}, which is "
            "no probability. For a generator Q, pass scipy.linalg.expm(Q)."
        )
    notes = []
    scale = 100 if np.median(cells.sum(axis=1)[is_given]) > 10 else 1
    if scale == 100:
        notes.append("The entries were read as percentages.")
    cells = cells / scale
    totals = np.where(is_given, cells.sum(axis=1), np.nan)
    misses = np.abs(totals - 1)
    off = np.flatnonzero(misses > _tolerance(cells))
    if len(off):
        problem = f"The row of {states[off[0]]!r} sums to {totals[off[0]] * scale:g}, and not to {scale}."
        raise ValueError(f"{problem} {_remedy(cells, totals[off[0]])}")
    if np.nanmax(misses) > 1e-9:
        notes.append(
            f"The rows were off {scale} by up to {np.nanmax(misses) * scale:.2g}, and were scaled to sum to 1."
        )
    return cells / totals[:, None], notes


def _tolerance(cells: Array) -> float:
    """By how much rounding can have moved the sum of a row."""
    least, most = _ROUNDING
    for digits in (2, 3):
        if np.allclose(cells, cells.round(digits), rtol=0, atol=1e-9):
            return float(np.clip(len(cells) * 0.5 * 10.0**-digits, least, most)) + 1e-9
    return least


def _remedy(cells: Array, total: float) -> str:
    by_column = cells.sum(axis=0)
    if np.allclose(by_column, 1, atol=_ROUNDING[1]) or np.allclose(by_column, 100, atol=100 * _ROUNDING[1]):
        return "The columns do, so transpose it: the rows are the origins."
    if total == 0:
        return "List the state in absorbing= if nobody leaves it, or make the row blank if it is unknown."
    return (
        "Correct it, and drop any totals. If a destination such as 'not rated' is left out, add it or divide each row "
        "by its sum. For counts, use Panel.from_counts."
    )
