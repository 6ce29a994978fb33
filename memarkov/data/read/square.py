"""Square tables of origins by destinations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label
from memarkov.data.frames import describe_columns, plain


def square_as_tidy(frame: pd.DataFrame, states: Sequence[Label] | None) -> pd.DataFrame:
    """A table of origins by destinations, as the columns "from", "to" and "count". `states` may name its axes."""
    table = labelled(_without_blanks(frame))
    if table is None:
        table = _labelled_by_columns(frame, states)
    elif table.index.to_flat_index().hasnans or table.columns.hasnans:
        raise ValueError(
            "The table has a row or column with no label, as pandas.crosstab(dropna=False) makes for missing states. "
            "Drop it or, if it is a state, give it a name."
        )
    if table is None or table.columns.has_duplicates:
        raise ValueError(
            "A square table needs a number in every cell, and each state once as the label of a row and of a column. "
            f"For a row for each move, pass origin=, destination= and count=. {describe_columns(frame)}"
        )
    only_rows = [label for label in table.index if label not in table.columns]
    only_columns = [label for label in table.columns if label not in table.index]
    # A crosstab, whose axes have names, spells them alike.
    if only_rows and only_columns and frame.columns.name is None:
        raise ValueError(
            f"The table has a row {only_rows[0]!r} with no column, and a column {only_columns[0]!r} with no row. "
            "Spell them alike or, if they are different states, add the rows of zeros."
        )
    cells = _read_cells(table)
    # As categoricals, the labels keep the table's order.
    is_ordered = getattr(table.index.dtype, "ordered", False)
    origins = pd.Categorical(table.index.tolist(), table.index.tolist(), is_ordered)
    destinations = pd.Categorical(table.columns.tolist(), table.columns.tolist(), is_ordered)
    rows, columns = np.indices(cells.shape).reshape(2, -1)
    return pd.DataFrame({"from": origins[rows], "to": destinations[columns], "count": cells.ravel()})


def _read_cells(table: pd.DataFrame) -> Array:
    cells = table.to_numpy(dtype=float, na_value=np.nan)
    is_count = np.isfinite(cells) & (cells >= 0) & (cells == cells.round())
    if not is_count.all():
        row, column = np.argwhere(~is_count)[0]
        raise ValueError(
            f"The count from {plain(table.index[row])!r} to {plain(table.columns[column])!r} is {cells[row, column]}, "
            "but must be a whole number that is not negative. Write 0 for a move that was never seen (fillna(0)). "
            "For probabilities, use MarkovChain.from_matrix."
        )
    return cells


def _without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """The table without the empty rows and columns that spreadsheets leave."""
    kept = frame.dropna(how="all").dropna(how="all", axis=1)
    if has_row_labels(frame):
        return kept
    return kept.reset_index(drop=True)


def labelled(frame: pd.DataFrame) -> pd.DataFrame | None:
    """The table with its states on both axes, or None unless its rows and columns name mostly the same ones.

    The origins are the index, or else a first column as in a CSV file.
    """
    if not has_row_labels(frame):
        if frame.shape[1] < 3 or not isinstance(frame.columns[0], str) or frame.columns[0].isdigit():
            return None
        frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    if len(frame) > 2 * frame.shape[1] or frame.index.has_duplicates or not _is_numeric(frame):
        return None
    origins = [plain(label) for label in frame.index]
    # A file's header makes text of the labels that its first column keeps as numbers, or the other way round.
    by_text = {str(label).strip(): label for label in origins}
    are_numbers = frame.index.dtype.kind in "iuf"
    destinations = []
    for label in frame.columns:
        text = str(plain(label)).strip()
        if text in by_text:
            destinations.append(by_text[text])
        elif are_numbers and text.isdigit():
            destinations.append(int(text))
        else:
            destinations.append(label)
    if len(set(origins) & set(destinations)) < max(frame.shape) / 2:
        return None
    return frame.set_axis(pd.Index(destinations, tupleize_cols=False), axis=1)


def _labelled_by_columns(frame: pd.DataFrame, states: Sequence[Label] | None) -> pd.DataFrame | None:
    """A square table of numbers whose rows have no labels, with those of its columns. None for any other table."""
    if has_row_labels(frame) or not _is_square(frame) or not _is_numeric(frame):
        return None
    if states is None and _could_be_tidy(frame):
        raise ValueError(
            "The rows have no labels, and could each be a kind of move. If so, pass origin=, destination= and "
            f"count=. If the columns are the states, list them in states=. {describe_columns(frame)}"
        )
    labels = frame.columns
    # `states` names the columns of a bare array.
    if isinstance(labels, pd.RangeIndex) and states is not None and len(states) == len(frame):
        labels = states
    axis = pd.Index(labels, tupleize_cols=False)
    return frame.set_axis(axis).set_axis(axis, axis=1)


def _could_be_tidy(frame: pd.DataFrame) -> bool:
    """Whether two named columns hold so few values that they could be the codes of origins and destinations."""
    if len(frame) < 3 or frame.columns.inferred_type != "string":
        return False
    least_varied = np.argsort(frame.nunique().to_numpy(), kind="stable")[:2]
    values = frame.iloc[:, least_varied].to_numpy().ravel()
    return len(pd.unique(values)) <= len(frame)


def has_row_labels(frame: pd.DataFrame) -> bool:
    """Whether the index is more than the row numbers."""
    return frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame)))


def _is_square(table: pd.DataFrame) -> bool:
    return len(table) == len(table.columns)


def _is_numeric(table: pd.DataFrame) -> bool:
    return all(dtype.kind in "iuf" for dtype in table.dtypes)


def is_transition_table(frame: pd.DataFrame) -> bool:
    """Whether a table holds counts or probabilities by origin and destination, and so no sequences."""
    table = labelled(frame)
    is_labelled = table is not None
    if table is None:
        table = frame
    elif not all(str(label).isdigit() for label in table.columns):
        return True
    # Numbers as labels could also be units and waves, so the cells must tell.
    if not _is_numeric(table) or not _is_square(table) or len(table) < 2:
        return False
    cells = table.to_numpy(dtype=float, na_value=0)
    if (cells % 1).any():
        # Rounded probabilities or percentages, perhaps with a row of zeros for a state that nobody left.
        sums = cells.sum(axis=1)
        sums = sums[sums > 0]
        return np.allclose(sums, 1, rtol=0.02) or np.allclose(sums, 100, rtol=0.02)
    # Codes for states are few or small. Counts are nearly all different, and large.
    n_distinct = len(np.unique(cells))
    large = n_distinct + 2 if is_labelled else max(10, 2 * n_distinct)
    return bool(n_distinct > len(cells) and cells.min() >= 0 and cells.max() >= large)
