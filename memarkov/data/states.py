"""State labels: reading them, ordering them, and catching those that are mistakes."""

import contextlib
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from memarkov.data.frames import factorize, is_plain_integer, plain
from memarkov.numerics.arrays import BLOCK, Array, blocks, tally
from memarkov.report import listing

MAX_STATES = 200
GAP = -1
# What people, statistics packages and spreadsheets write for a missing value, in lower case.
_PLACEHOLDERS = {".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "nan", "na", "n/a", "n.a.", "<na>", "nat"}
_PLACEHOLDERS |= {"null", "\\n", "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#null!", "#num!"}


def encode_states(columns: dict[Hashable, pd.Series], states: Sequence[Any] | None) -> tuple[list[Array], list[Any]]:
    """Each column as codes into one list of states, with `GAP` where it is missing."""
    read = {name: _read_column(name, column, states is not None) for name, column in columns.items()}
    seen = _merge([label for _, labels in read.values() for label in labels])
    if states is None:
        order = _default_order(list(columns.values()), seen)
        _check_count(len(order), f"Column {max(read, key=lambda name: len(read[name][1]))!r} and the others have")
        check_labels(order, _describe(list(read)), "list them all in states=")
        if totals := [label for label in order if _canonical(label) in ("total", "totals", "grand total")]:
            raise ValueError(
                f"{_describe(list(read))} has {totals[0]!r}, as a row of totals would. Drop it, or pass states=."
            )
    else:
        order = declared_states(states)
    position = {label: code for code, label in enumerate(order)}
    coded = []
    for name, (codes, labels) in read.items():
        if unknown := [label for label in labels if label not in position]:
            raise ValueError(
                f"Column {name!r} has the values {listing(map(repr, unknown))}, which are not among the states "
                f"{listing(map(repr, order))}. Add them to states=, or make them missing."
            )
        coded.append(recode(codes, [position[label] for label in labels]))
    return coded, order


def declared_states(states: Sequence[Any]) -> list[Any]:
    if isinstance(states, str | set | frozenset):
        raise ValueError(f"states= takes a list of labels in their order, not {states!r}.")
    order = [plain(label) for label in states]
    if len(set(order)) < len(order) or any(pd.isna(label) is True for label in order):
        raise ValueError(f"states= must list each state once and no missing value, but it is {order!r}.")
    _check_count(len(order), "states= has")
    return order


def recode(codes: Array, mapping: Sequence[int] | Array) -> Array:
    """New codes for old. Gaps stay gaps."""
    if np.array_equal(mapping, np.arange(len(mapping))):
        return codes.astype(np.int16, copy=False)
    table, result = np.array([*mapping, GAP], dtype=np.int16), np.empty(len(codes), dtype=np.int16)
    for block in blocks(len(codes)):
        result[block] = table.take(codes[block])
    return result


def sort_labels(labels: Sequence[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (isinstance(label, str), str(label)))


def check_labels(labels: Sequence[Any], where: str, remedy: str) -> None:
    """Refuse labels that look like one another, or like a missing value."""
    spellings: dict[Any, list[Any]] = {}
    for label in labels:
        spellings.setdefault(_canonical(label), []).append(label)
    if alike := [group for group in spellings.values() if len(group) > 1]:
        raise ValueError(
            f"{where} has look-alike labels: {listing(' / '.join(map(repr, group)) for group in alike)}. "
            f"Spell them one way or, if they do differ, {remedy}."
        )
    suspects = _PLACEHOLDERS - ({"-", "--"} if "+" in spellings else set())
    if found := [group[0] for key, group in spellings.items() if key in suspects]:
        raise ValueError(
            f"{where} has the text {found[0]!r}, which looks like a missing value. Make it missing "
            f"(na_values=[{found[0]!r}] in pandas.read_csv) or, if it is a real label, {remedy}."
        )


def _canonical(label: Any) -> Any:
    if not isinstance(label, str):
        return label
    text = " ".join(unicodedata.normalize("NFKC", label).replace("\ufeff", "").replace("\u200b", "").split())
    text = text.strip("'\"").casefold()
    text = text if text in _PLACEHOLDERS else text.rstrip(".,;")
    with contextlib.suppress(ValueError):
        if np.isfinite(value := float(text.replace(",", "."))):
            return value
    return {"true": 1, "false": 0}.get(text, text)


def _describe(names: list[Hashable]) -> str:
    return f"Column {names[0]!r}" if len(names) == 1 else f"The block of columns {listing(map(repr, names), 3)}"


def _read_column(name: Hashable, column: pd.Series, declared: bool) -> tuple[Array, list[Any]]:
    if is_plain_integer(column) and len(column) and (small := _read_small_integers(column.to_numpy())):
        codes, labels = small
    else:
        # A look at the first rows refuses an id column before it is hashed whole.
        if len(column) > BLOCK:
            _check_count(len(factorize(column.iloc[:BLOCK])[1]), f"Column {name!r} has at least")
        codes, distinct = factorize(column)
        _check_count(len(distinct), f"Column {name!r} has")
        labels = [plain(label) for label in distinct]
    if not declared:
        fractional = sum(isinstance(label, float) for label in labels)
        if fractional > 12 or (len(labels) > 40 and len(labels) > 0.9 * len(column)):
            raise ValueError(
                f"Column {name!r} has {len(labels)} distinct values in {len(column):,} rows, too many states for "
                "its size. Is it an id or a measurement? Bin it (pandas.cut) or, if these are states, pass states=."
            )
        if any(isinstance(label, float) and np.isinf(label) for label in labels):
            raise ValueError(f"Column {name!r} has an infinite value. Make it missing or give it a label.")
        if isinstance(name, str) and name in labels and (codes == labels.index(name)).mean() < 0.5:
            raise ValueError(
                f"Column {name!r} holds its own name, as a repeated header row would. Drop that row, or pass states=."
            )
    return codes, labels


def _read_small_integers(values: Array) -> tuple[Array, list[Any]] | None:
    """Codes by subtraction, which is several times faster than hashing."""
    codes, low, high = np.empty(len(values), dtype=np.int16), int(values[0]), int(values[0])
    for block in blocks(len(values)):
        codes[block] = part = values[block]
        # Among numbers that are not negative, one pass of OR bounds them all, and the short codes are quicker to scan.
        part = codes[block] if 0 <= np.bitwise_or.reduce(part) < 2**15 else part
        low, high = min(low, int(part.min())), max(high, int(part.max()))
        if high - low >= MAX_STATES or max(-low, high) > 30_000:
            return None
    if low:
        codes -= low
    seen = tally(codes[:BLOCK], high - low + 1) > 0
    if not seen.all():
        seen = tally(codes, high - low + 1) > 0
    return recode(codes, np.cumsum(seen) - 1), [low + int(code) for code in np.flatnonzero(seen)]


def _merge(labels: list[Any]) -> list[Any]:
    """Distinct labels. True and 1 are one state, called 1 unless every label is a boolean."""
    if not all(isinstance(label, bool) for label in labels):
        labels = [int(label) if isinstance(label, bool) else label for label in labels]
    return list(dict.fromkeys(labels))


def _default_order(columns: list[pd.Series], seen: list[Any]) -> list[Any]:
    listed = [
        [plain(label) for label in column.cat.categories if str(label).strip()]
        for column in columns
        if isinstance(column.dtype, pd.CategoricalDtype)
    ]
    fullest = max(listed, key=len, default=[])
    return fullest if listed and set(seen) <= set(fullest) else sort_labels(seen)


def _check_count(count: int, subject: str) -> None:
    if count > MAX_STATES:
        raise ValueError(
            f"{subject} {count:,} distinct values, and the limit is {MAX_STATES} states. Is it an id or a "
            "measurement? Choose the state column, or group its values (pandas.cut)."
        )
