"""State labels: reading them, ordering them, and catching those that are mistakes."""

import contextlib
import unicodedata
from collections.abc import Hashable, Sequence
from itertools import pairwise
from numbers import Number
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.frames import factorize, is_plain_integer, plain
from memarkov.numerics.arrays import BLOCK, blocks, tally
from memarkov.report.text import listing

GAP = -1
# What people, statistics packages and spreadsheets write for a missing value, in lower case.
_PLACEHOLDERS = {".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "nan", "na", "n/a", "n.a.", "<na>", "nat"}
_PLACEHOLDERS |= {"null", "\\n", "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#null!", "#num!"}
# TraMineR marks a missing state with * and padding with %. Stata has .a to .z.
_STATE_PLACEHOLDERS = {"*", "%", *(f".{letter}" for letter in ascii_lowercase)}


class Coded(NamedTuple):
    """Columns as codes into one list of states, and whether the order of that list means something."""

    columns: list[Array]
    states: list[Any]
    ordered: bool


def encode_states(
    columns: dict[Hashable, pd.Series], states: Sequence[Any] | None, categories: Sequence[pd.CategoricalDtype] = ()
) -> Coded:
    """Each column as codes, with `GAP` where it is missing. `categories` count as the columns' own do."""
    read = {name: _read_column(name, column, states is not None) for name, column in columns.items()}
    if states is None:
        seen = _merge([label for _, labels in read.values() for label in labels])
        declared = [column.dtype for column in columns.values() if isinstance(column.dtype, pd.CategoricalDtype)]
        order, ordered = default_order(seen, [*categories, *declared], _describe(list(read)))
    else:
        order, ordered = declared_states(states), True
    position = {label: code for code, label in enumerate(order)}
    coded = []
    for name, (codes, labels) in read.items():
        if unknown := [label for label in labels if label not in position]:
            raise ValueError(
                f"Column {name!r} has the values {listing(map(repr, unknown))}, which are not among the states "
                f"{listing(map(repr, order))}. Add them to states=, or make them missing."
            )
        coded.append(recode(codes, [position[label] for label in labels]))
    return Coded(coded, order, ordered)


def default_order(seen: list[Any], declared: list[pd.CategoricalDtype], where: str) -> tuple[list[Any], bool]:
    """The checked states, from the labels seen and any categories, and whether their order means something.

    The order agrees with every list of categories. Where those leave it open, the labels are sorted.
    """
    lists = [([plain(label) for label in kind.categories if str(label).strip()], kind.ordered) for kind in declared]
    remaining = sort_labels(_merge([*seen, *(label for labels, _ in lists for label in labels)]))
    _check_count(len(remaining), f"{where} has")
    check_labels(seen, where, "list them all in states=", _PLACEHOLDERS | _STATE_PLACEHOLDERS)
    any_ordered = any(ordered for _, ordered in lists)
    earlier: dict[Any, set[Any]] = {label: set() for label in remaining}
    for labels, ordered in lists:
        for before, after in pairwise(labels if ordered == any_ordered else []):
            earlier[after].add(before)
    order: list[Any] = []
    is_settled = any_ordered
    while remaining:
        placed = set(order)
        ready = [label for label in remaining if earlier[label] <= placed]
        if any_ordered and not ready:
            raise ValueError(f"{where} has categories whose orders disagree. Give the order in states=.")
        is_settled = is_settled and len(ready) == 1
        order.append((ready or remaining)[0])
        remaining.remove(order[-1])
    return order, is_settled or (all(isinstance(label, Number) for label in order) and order == sorted(order))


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


def check_labels(labels: Sequence[Any], where: str, remedy: str, placeholders: set[str] = _PLACEHOLDERS) -> None:
    """Refuse labels that look like one another, or like a missing value."""
    spellings: dict[Any, list[Any]] = {}
    for label in labels:
        spellings.setdefault(_canonical(label), []).append(label)
    if alike := [group for group in spellings.values() if len(group) > 1]:
        raise ValueError(
            f"{where} has look-alike labels: {listing(' / '.join(map(repr, group)) for group in alike)}. "
            f"Spell them one way or, if they do differ, {remedy}."
        )
    suspects = placeholders - ({"-", "--"} if "+" in spellings else set())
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
    return codes, labels


def _read_small_integers(values: Array) -> tuple[Array, list[Any]] | None:
    """Codes by subtraction, which is several times faster than hashing."""
    codes, low, high = np.empty(len(values), dtype=np.int16), int(values[0]), int(values[0])
    for block in blocks(len(values)):
        codes[block] = part = values[block]
        # Among numbers that are not negative, one pass of OR bounds them all, and the short codes are quicker to scan.
        part = codes[block] if 0 <= np.bitwise_or.reduce(part) < 2**15 else part
        low, high = min(low, int(part.min())), max(high, int(part.max()))
        if high - low >= limits.STATES or max(-low, high) > 30_000:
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


def _check_count(count: int, subject: str) -> None:
    if count > limits.STATES:
        raise ValueError(
            f"{subject} {count:,} distinct values, and the limit is {limits.STATES} states. Is it an id or a "
            "measurement? Choose the state column, or group its values (pandas.cut)."
        )
