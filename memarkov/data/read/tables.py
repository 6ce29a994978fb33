"""Tables of counts: square ones, tidy ones whose counts were not named, and their margins."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.frames import describe_columns, get_column, plain, snapshot
from memarkov.numerics.arrays import scramble
from memarkov.report.text import listing

TOTALS = {"total", "totals", "grand total"}
_COUNT_NAMES = {"count", "counts", "freq", "frequency", "n"}


def square_as_tidy(frame: pd.DataFrame, states: Sequence[Any] | None) -> pd.DataFrame:
    """A table of origins by destinations, as the columns "from", "to" and "count"."""
    table = _labelled(_without_blanks(frame))
    if table is not None and (table.index.to_flat_index().hasnans or table.columns.hasnans):
        raise ValueError(
            "The table has a row or column with no label, as pandas.crosstab(dropna=False) makes for missing states. "
            "Drop it or, if it is a state, give it a name."
        )
    if table is None and not _has_row_labels(frame) and frame.shape[0] == frame.shape[1] and _is_numeric(frame):
        if states is None and _could_be_tidy(frame):
            raise ValueError(
                "The rows have no labels, and could each be a kind of move. If so, pass origin=, destination= and "
                f"count=. If the columns are the states, list them in states=. {describe_columns(frame)}"
            )
        # The rows are in the order of the columns, and `states` names those of a bare array.
        is_bare = isinstance(frame.columns, pd.RangeIndex) and states is not None and len(states) == len(frame)
        axis = pd.Index(states if is_bare else frame.columns, tupleize_cols=False)
        table = frame.set_axis(axis).set_axis(axis, axis=1)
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
    cells = table.to_numpy(dtype=float, na_value=np.nan)
    if len(broken := np.argwhere(~(np.isfinite(cells) & (cells >= 0) & (cells == cells.round())))):
        row, column = broken[0]
        raise ValueError(
            f"The count from {plain(table.index[row])!r} to {plain(table.columns[column])!r} is {cells[row, column]}, "
            "but must be a whole number that is not negative. Write 0 for a move that was never seen (fillna(0)). "
            "For probabilities, use MarkovChain.from_matrix."
        )
    is_ordered = getattr(table.index.dtype, "ordered", False)
    origins = pd.Categorical(table.index.tolist(), table.index.tolist(), is_ordered)
    destinations = pd.Categorical(table.columns.tolist(), table.columns.tolist(), is_ordered)
    rows, columns = np.indices(cells.shape).reshape(2, -1)
    return pd.DataFrame({"from": origins[rows], "to": destinations[columns], "count": cells.ravel()})


def _could_be_tidy(frame: pd.DataFrame) -> bool:
    """Whether two named columns hold so few values that they could be the codes of origins and destinations."""
    if len(frame) < 3 or frame.columns.inferred_type != "string":
        return False
    least_varied = np.argsort(frame.nunique().to_numpy(), kind="stable")[:2]
    return len(pd.unique(frame.iloc[:, least_varied].to_numpy().ravel())) <= len(frame)


def _without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """The table without the empty rows and columns that spreadsheets leave."""
    kept = frame.dropna(how="all").dropna(how="all", axis=1)
    return kept if _has_row_labels(frame) else kept.reset_index(drop=True)


def _labelled(frame: pd.DataFrame) -> pd.DataFrame | None:
    """The table with its states on both axes, or None unless its rows and columns name mostly the same ones.

    The origins are the index, or else a first column as in a CSV file.
    """
    if not _has_row_labels(frame):
        if frame.shape[1] < 3 or not isinstance(frame.columns[0], str) or frame.columns[0].isdigit():
            return None
        frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    if len(frame) > 2 * frame.shape[1] or frame.index.has_duplicates or not _is_numeric(frame):
        return None
    origins = [plain(label) for label in frame.index]
    # A file's header makes text of the labels that its first column keeps as numbers, or the other way round.
    by_text = {str(label).strip(): label for label in origins}
    as_numbers = frame.index.dtype.kind in "iuf"
    destinations = []
    for label in frame.columns:
        text = str(plain(label)).strip()
        destinations.append(by_text.get(text, int(text) if as_numbers and text.isdigit() else label))
    if len(set(origins) & set(destinations)) < max(frame.shape) / 2:
        return None
    return frame.set_axis(pd.Index(destinations, tupleize_cols=False), axis=1)


def _has_row_labels(frame: pd.DataFrame) -> bool:
    return frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame)))


def _is_numeric(table: pd.DataFrame) -> bool:
    return all(dtype.kind in "iuf" for dtype in table.dtypes)


def is_transition_table(frame: pd.DataFrame) -> bool:
    """Whether a table holds counts or probabilities by origin and destination, and so no sequences."""
    table = _labelled(frame)
    if table is not None and not all(str(label).isdigit() for label in table.columns):
        return True
    # Numbers as labels could also be units and waves, so the cells must tell.
    is_labelled = table is not None
    table = frame if table is None else table
    if not _is_numeric(table) or table.shape[0] != table.shape[1] or table.size < 4:
        return False
    cells = table.to_numpy(dtype=float, na_value=0)
    if (cells % 1).any():
        sums = cells.sum(axis=1)
        return np.allclose(sums[sums > 0], 1, rtol=0.02) or np.allclose(sums[sums > 0], 100, rtol=0.02)
    # Codes for states are few or small. Counts are nearly all different, and large.
    n_distinct = len(np.unique(cells))
    large = n_distinct + 2 if is_labelled else max(10, 2 * n_distinct)
    return bool(n_distinct > len(cells) and cells.min() >= 0 and cells.max() >= large)


def check_no_counts(frame: pd.DataFrame, origin: Hashable, destination: Hashable) -> None:
    """Refuse to take each row as one move if a column may say how many it is."""
    frame = frame.dropna(how="all")
    moves = _hashed(get_column(frame, origin, "origin="), 0) + _hashed(
        get_column(frame, destination, "destination="), 1
    )
    # Index levels come first, since the last suspect is the one that is suggested.
    others = sorted(snapshot(frame, [origin, destination]).items(), key=lambda item: item[0] in frame.columns)
    hashes = [_hashed(column, place) for place, (_, column) in enumerate(others, 2)]
    # Shares and row numbers would tell the rows apart, so the test is also made without such columns.
    repeating = [own for own in hashes if 2 * len(pd.unique(own)) <= len(frame)]
    suspects = []
    for (name, column), own in zip(others, hashes, strict=True):
        is_named = str(name).casefold() in _COUNT_NAMES
        key_sets = ([key for key in keys if key is not own] for keys in (hashes, repeating))
        if _could_count(column) and (is_named or any(_lists_each_move_once(moves, keys) for keys in key_sets)):
            suspects.append(name)
    if suspects:
        raise ValueError(
            f"Without count=, each row is one move, but {listing(map(repr, suspects))} could hold counts. Name the "
            f"column that does, as in count={suspects[-1]!r}, or pass count=False if each row is one move."
        )


def _hashed(column: pd.Series, place: int) -> Array:
    """Numbers whose sum over several columns, each with its own `place`, identifies a row's values."""
    # Cells may be lists, which have no hash.
    codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0]
    return scramble((codes + ((place + 1) << 40)).astype(np.uint64))


def _could_count(column: pd.Series) -> bool:
    values = pd.to_numeric(column.dropna().head(1_000).astype(object), errors="coerce")
    return column.dtype.kind != "b" and bool((values >= 0).all() and (column.dropna() != 1).any())


def _lists_each_move_once(moves: Array, keys: list[Array]) -> bool:
    """Whether the keys form groups in which no move repeats. Single moves either repeat, or have an id each."""
    groups = sum(keys, np.zeros_like(moves))
    return pd.Index(groups + moves).is_unique and not (keys and pd.Index(groups).is_unique)


def check_no_margin(counts: Array, states: list[Any]) -> None:
    """Refuse a state whose counts are the sums of the others', as a row or column of totals has."""
    is_row_total = (2 * counts == counts.sum(axis=0)).all(axis=1)
    is_column_total = (counts.sum(axis=1) == 2 * counts.T).all(axis=1)
    # In a large table, a sum on one axis alone is no chance if its label is absent from the other.
    on_one_axis = ~(counts.any(axis=0) & counts.any(axis=1)) & (counts.sum() > 100)
    for state, row, column, alone in zip(states, is_row_total, is_column_total, on_one_axis, strict=True):
        is_named = str(state).strip().casefold() in TOTALS | {"all", "sum"}
        if len(states) > 2 and ((row and column) or ((row or column) and (is_named or alone))):
            raise ValueError(
                f"The counts of {state!r} are the totals of the other states. Drop that row and column or, if it "
                "is a state, pass states=."
            )
