"""Tables of transition counts. Each row of a tidy one becomes a sequence of two states, with the count as frequency."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserData
from memarkov.data.frames import as_frame, get_column, snapshot
from memarkov.data.panel_data import PanelData, Reading
from memarkov.data.read.build import TOTALS, build_panel, check_no_header, unused_name
from memarkov.data.read.grid import Arrangement
from memarkov.data.read.square import square_as_tidy
from memarkov.data.states import GAP, encode_states
from memarkov.data.weights import weighted
from memarkov.numerics.arrays import scramble
from memarkov.report.text import listing

_COUNT_NAMES = {"count", "counts", "freq", "frequency", "n"}
_MARGIN_NAMES = TOTALS | {"all", "sum"}


def read_counts(
    data: UserData, origin: Hashable, destination: Hashable, count: Hashable, states: Sequence[Label] | None
) -> PanelData:
    """A panel with the counts as its frequencies. The arguments are those of `Panel.from_counts`."""
    frame = as_frame(data)
    is_square = origin is None and destination is None and count is None
    if is_square:
        frame = square_as_tidy(frame, states)
        origin, destination, count = frame.columns
    elif origin is None or destination is None:
        raise ValueError("Give both origin= and destination= for a tidy table, or no column name for a square one.")
    elif count is None:
        _check_no_counts(frame, origin, destination)
    elif count is False:
        count = None
    panel = weighted(_read_moves(frame, origin, destination, count, states), count, None)
    if states is None and count is not None:
        _check_no_margin(panel.counts.moves, panel.states)
    reading = Reading(layout="counts", origin=origin, destination=destination, is_square=is_square)
    return replace(panel, reading=reading)


def _read_moves(
    frame: pd.DataFrame, origin: Hashable, destination: Hashable, count: Hashable, states: Sequence[Label] | None
) -> PanelData:
    """Each row that is not empty as one move, still without its count."""
    ends = {origin: get_column(frame, origin, "origin="), destination: get_column(frame, destination, "destination=")}
    if len(ends) < 2:
        raise ValueError("origin= and destination= must be different columns.")
    coded = encode_states(ends, states)
    check_no_header(frame, origin, coded)
    codes = np.stack(coded.columns, axis=1)
    is_filled = (codes != GAP).any(axis=1)
    if count is not None:
        is_filled |= get_column(frame, count, "count=").notna().to_numpy()
    broken = np.flatnonzero(is_filled & (codes == GAP).any(axis=1))
    if len(broken):
        raise ValueError(
            f"Row {frame.index[broken[0]]} lacks its {origin!r} or its {destination!r}. Fill it in or drop it."
        )
    arranged = Arrangement.untimed(frame.index, 2 * np.arange(len(frame) + 1))
    panel = build_panel(codes.ravel(), coded, arranged, snapshot(frame, [origin, destination]), per_unit=True)
    return replace(panel, is_count_table=True, state_name=destination, unit_name=unused_name("row", frame))


def _check_no_counts(frame: pd.DataFrame, origin: Hashable, destination: Hashable) -> None:
    """Refuse to take each row as one move if a column may say how many it is."""
    frame = frame.dropna(how="all")
    moves = _hashed(get_column(frame, origin, "origin="), place=0)
    moves += _hashed(get_column(frame, destination, "destination="), place=1)
    # Index levels come first, since the last suspect is the one that is suggested.
    others = sorted(snapshot(frame, [origin, destination]).items(), key=lambda item: item[0] in frame.columns)
    hashes = [_hashed(column, place) for place, (_, column) in enumerate(others, start=2)]
    # Shares and row numbers would tell the rows apart, so the test is also made without such columns.
    repeating = [own for own in hashes if 2 * len(pd.unique(own)) <= len(frame)]
    suspects = []
    for (name, column), own in zip(others, hashes, strict=True):
        if not _could_count(column):
            continue
        is_named = str(name).casefold() in _COUNT_NAMES
        if is_named or _lists_each_move_once(moves, hashes, own) or _lists_each_move_once(moves, repeating, own):
            suspects.append(name)
    if suspects:
        raise ValueError(
            f"Without count=, each row is one move, but {listing(map(repr, suspects))} could hold counts. Name the "
            f"column that does, as in count={suspects[-1]!r}, or pass count=False if each row is one move."
        )


def _hashed(column: pd.Series, place: int) -> Array:
    """Numbers whose sum over several columns, each with its own `place`, identifies a row's values."""
    if column.dtype == object:
        # Cells may be lists, which have no hash.
        column = column.astype(str)
    codes, _ = pd.factorize(column)
    return scramble(codes + ((place + 1) << 40))


def _could_count(column: pd.Series) -> bool:
    """Whether a column holds numbers, none negative and not all 1. The first rows must show it."""
    if column.dtype.kind == "b":
        return False
    values = column.dropna()
    numbers = pd.to_numeric(values.head(1_000).astype(object), errors="coerce")
    return bool((numbers >= 0).all() and (values != 1).any())


def _lists_each_move_once(moves: Array, hashes: list[Array], suspect: Array) -> bool:
    """Whether the hashed columns, but for the suspect, form groups in which no move repeats.

    Single moves either repeat, or have an id each.
    """
    keys = [own for own in hashes if own is not suspect]
    groups = sum(keys, np.zeros_like(moves))
    has_ids = bool(keys) and pd.Index(groups).is_unique
    return not has_ids and pd.Index(groups + moves).is_unique


def _check_no_margin(counts: Array, states: list[Label]) -> None:
    """Refuse a state whose counts are the sums of the others', as a row or column of totals has."""
    if len(states) <= 2:
        return
    is_row_total = (2 * counts == counts.sum(axis=0)).all(axis=1)
    is_column_total = (counts.sum(axis=1) == 2 * counts.T).all(axis=1)
    is_named = np.array([str(state).strip().casefold() in _MARGIN_NAMES for state in states])
    # In a large table, a sum on one axis alone is no chance if its label is absent from the other.
    is_on_both_axes = counts.any(axis=0) & counts.any(axis=1)
    is_suspect = is_named | (~is_on_both_axes & (counts.sum() > 100))
    is_margin = (is_row_total & is_column_total) | ((is_row_total | is_column_total) & is_suspect)
    if is_margin.any():
        raise ValueError(
            f"The counts of {states[is_margin.argmax()]!r} are the totals of the other states. Drop that row and "
            "column or, if it is a state, pass states=."
        )
