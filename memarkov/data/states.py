"""State labels: reading them, ordering them, and catching those that are mistakes."""

import contextlib
import difflib
import unicodedata
from collections.abc import Hashable, Sequence
from itertools import pairwise
from numbers import Number
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, Label
from memarkov.data.censoring import Meanings
from memarkov.data.frames import factorize, is_plain_integer, plain
from memarkov.numerics.arrays import BLOCK, blocks, tally
from memarkov.report.text import listing

GAP = -1
# What people, statistics packages and spreadsheets write for a missing value, in lower case.
_PLACEHOLDERS = {".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "nan", "na", "n/a", "n.a.", "<na>", "nat"}
_PLACEHOLDERS |= {"null", "\\n", "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#null!", "#num!"}
# TraMineR marks a missing state with * and padding with %. Stata has .a to .z.
_STATE_PLACEHOLDERS = {"*", "%", *(f".{letter}" for letter in ascii_lowercase)}
# A column is taken for a measurement if it has more values than this that are not whole numbers.
_PLAUSIBLE_FRACTIONS = 12
# It is taken for an id if it has more values than this, and nearly every row has its own.
_PLAUSIBLE_STATES = 40
# Integers up to this size fit in 16 bits, as the codes do.
_SMALL_INTEGER = 30_000


class Coded(NamedTuple):
    """Columns as codes into one list of states, and whether the order of that list means something.

    The codes that follow those of the states are for the labels in `censored`, which each stand for several.
    """

    columns: list[Array]
    states: list[Label]
    ordered: bool
    censored: Meanings


class _Column(NamedTuple):
    """One column as codes into its own labels, with `GAP` where it is missing."""

    codes: Array
    labels: list[Label]


def encode_states(
    columns: dict[Hashable, pd.Series],
    states: Sequence[Label] | None,
    categories: Sequence[pd.CategoricalDtype] = (),
    censored: Meanings | None = None,
) -> Coded:
    """Code several columns with one list of states.

    Parameters
    ----------
    columns : dict of Series
        The columns of states, by the names that errors should use.
    states : list or None
        The user's `states=`.
    categories : list of CategoricalDtype
        Further declarations of the states and their order, which count as a categorical column's own does.
    censored : dict, optional
        The labels that are no states, and the states for which each stands.
    """
    censored = censored or {}
    read = {}
    for name, values in columns.items():
        read[name] = _read_column(name, values)
        if states is None:
            _check_plausible(name, read[name])
    if states is None:
        found = [label for column in read.values() for label in column.labels]
        seen = _merge(_states_among(found, censored))
        own = [values.dtype for values in columns.values() if isinstance(values.dtype, pd.CategoricalDtype)]
        declared = [_without_labels(dtype, censored) for dtype in [*categories, *own]]
        order, is_ordered = default_order(seen, declared, _describe(list(columns)))
        _check_spelling([label for label in censored if label not in found], order, censored)
    else:
        order = declared_states(states)
        is_ordered = True
    code_of = {label: code for code, label in enumerate(order)}
    code_of |= _codes_of_labels(censored, code_of)
    coded = []
    for name, column in read.items():
        unknown = [label for label in column.labels if label not in code_of]
        if unknown:
            raise ValueError(
                f"Column {name!r} has the values {listing(map(repr, unknown))}, which are not among the states "
                f"{listing(map(repr, order))}. Add them to states=, or make them missing."
            )
        coded.append(recode(column.codes, [code_of[label] for label in column.labels]))
    several = {label: members for label, members in censored.items() if len(members) > 1}
    return Coded(coded, order, is_ordered, several)


def _states_among(labels: list[Label], censored: Meanings) -> list[Label]:
    """The states that some labels show. A censored label that stands for one state is that state."""
    states = []
    for label in labels:
        members = censored.get(label, [label])
        if len(members) == 1:
            states += members
    return states


def _without_labels(dtype: pd.CategoricalDtype, censored: Meanings) -> pd.CategoricalDtype:
    if not censored:
        return dtype
    return pd.CategoricalDtype([label for label in dtype.categories if plain(label) not in censored], dtype.ordered)


def _check_spelling(absent: list[Label], states: list[Label], censored: Meanings) -> None:
    """Refuse a censored label that never occurs, if a value that is spelt much like it would become a state."""
    members = [state for own in censored.values() for state in own]
    others = {str(_canonical(state)): state for state in states if state not in members}
    for label in absent:
        close = difflib.get_close_matches(str(_canonical(label)), others, n=1, cutoff=0.8)
        if close:
            raise ValueError(
                f"censored= has the label {label!r}, which the data lack, while {others[close[0]]!r} would be a state. "
                "Spell them one way or, if they do differ, pass states=."
            )


def _codes_of_labels(censored: Meanings, code_of: dict[Label, int]) -> dict[Label, int]:
    """The code of each censored label, given those of the states."""
    _check_count(len(censored), "censored= has")
    codes = {}
    next_code = len(code_of)
    for label, members in censored.items():
        if label in code_of:
            raise ValueError(f"{label!r} is both in states= and a label in censored=. Leave it out of states=.")
        unknown = [state for state in members if state not in code_of]
        if unknown:
            raise ValueError(
                f"censored= says that {label!r} may be {listing(map(repr, unknown))}, but the states are "
                f"{listing(map(repr, code_of), 20)}. Correct it or, for a state that is never seen, pass states=."
            )
        if len(members) == 1:
            codes[label] = code_of[members[0]]
        else:
            codes[label] = next_code
            next_code += 1
    return codes


def default_order(seen: list[Label], declared: list[pd.CategoricalDtype], where: str) -> tuple[list[Label], bool]:
    """The checked states, if the user does not list them.

    Parameters
    ----------
    seen : list
        The distinct labels that occur.
    declared : list of CategoricalDtype
        The order agrees with each of these, or with the ordered ones if there are any. Where they leave it open, the
        labels are sorted.
    where : str
        What errors call the data.

    Returns
    -------
    states : list
    is_ordered : bool
        Whether their order means something.
    """
    labels = list(seen)
    for dtype in declared:
        labels += _categories(dtype)
    labels = sort_labels(_merge(labels))
    _check_count(len(labels), f"{where} has")
    check_labels(seen, where, "list them all in states=", _PLACEHOLDERS | _STATE_PLACEHOLDERS)
    ordered = [dtype for dtype in declared if dtype.ordered]
    earlier: dict[Label, set[Label]] = {label: set() for label in labels}
    for dtype in ordered or declared:
        for before, after in pairwise(_categories(dtype)):
            earlier[after].add(before)
    # Take, again and again, the first label that has nothing left to wait for.
    order: list[Label] = []
    is_settled = bool(ordered)
    while labels:
        placed = set(order)
        ready = [label for label in labels if earlier[label] <= placed]
        if ordered and not ready:
            raise ValueError(f"{where} has categories whose orders disagree. Give the order in states=.")
        if len(ready) != 1:
            is_settled = False
        chosen = (ready or labels)[0]
        order.append(chosen)
        labels.remove(chosen)
    if is_settled:
        return order, True
    are_numbers = all(isinstance(label, Number) for label in order)
    return order, are_numbers and order == sorted(order)


def _categories(dtype: pd.CategoricalDtype) -> list[Label]:
    return [plain(label) for label in dtype.categories if str(label).strip()]


def declared_states(states: Sequence[Label]) -> list[Label]:
    """The checked `states=`."""
    if isinstance(states, str | set | frozenset):
        raise ValueError(f"states= takes a list of labels in their order, not {states!r}.")
    order = [plain(label) for label in states]
    if len(set(order)) < len(order) or any(pd.isna(label) is True for label in order):
        raise ValueError(f"states= must list each state once and no missing value, but it is {order!r}.")
    _check_count(len(order), "states= has")
    return order


def recode(codes: Array, mapping: Sequence[int] | Array) -> Array:
    """The codes `mapping[codes]`, in 16 bits. Gaps stay gaps."""
    if np.array_equal(mapping, np.arange(len(mapping))):
        return codes.astype(np.int16, copy=False)
    # `GAP` picks the last entry.
    table = np.array([*mapping, GAP], dtype=np.int16)
    result = np.empty(len(codes), dtype=np.int16)
    for block in blocks(len(codes)):
        result[block] = table.take(codes[block])
    return result


def sort_labels(labels: Sequence[Label]) -> list[Label]:
    """The labels in order. If they cannot be compared, they are sorted as they print, with text last."""
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (isinstance(label, str), str(label)))


def check_labels(labels: Sequence[Label], where: str, remedy: str, placeholders: set[str] = _PLACEHOLDERS) -> None:
    """Refuse labels that look like one another, or like a missing value.

    Parameters
    ----------
    labels : list
        Distinct labels.
    where, remedy : str
        For the error: what holds the labels, and what to do if they are meant.
    placeholders : set of str
        The spellings of a missing value, in lower case.
    """
    spellings: dict[Label, list[Label]] = {}
    for label in labels:
        spellings.setdefault(_canonical(label), []).append(label)
    alike = [" / ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    if alike:
        raise ValueError(
            f"{where} has look-alike labels: {listing(alike)}. Spell them one way or, if they do differ, {remedy}."
        )
    if "+" in spellings:
        # Beside a plus, a minus is a rating.
        placeholders = placeholders - {"-", "--"}
    for canonical, (label,) in spellings.items():
        if canonical in placeholders:
            raise ValueError(
                f"{where} has the text {label!r}, which looks like a missing value. Make it missing "
                f"(na_values=[{label!r}] in pandas.read_csv) or, if it is a real label, {remedy}."
            )


def _canonical(label: Label) -> Label:
    """A label without what a reader would overlook: case, spacing, quotes, a final stop, being a number as text."""
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFKC", label)
    text = text.replace("\N{BYTE ORDER MARK}", "").replace("\N{ZERO WIDTH SPACE}", "")
    text = " ".join(text.split())
    text = text.strip("'\"").casefold()
    if text not in _PLACEHOLDERS:
        text = text.rstrip(".,;")
    with contextlib.suppress(ValueError):
        number = float(text.replace(",", "."))
        if np.isfinite(number):
            return number
    return {"true": 1, "false": 0}.get(text, text)


def _describe(names: list[Hashable]) -> str:
    if len(names) == 1:
        return f"Column {names[0]!r}"
    return f"The block of columns {listing(map(repr, names), 3)}"


def _read_column(name: Hashable, values: pd.Series) -> _Column:
    if is_plain_integer(values) and len(values):
        column = _read_small_integers(values.to_numpy())
        if column is not None:
            return column
    if len(values) > BLOCK:
        # A look at the first rows refuses an id column before it is hashed whole.
        _, early_labels = factorize(values.iloc[:BLOCK])
        _check_count(len(early_labels), f"Column {name!r} has at least")
    codes, labels = factorize(values)
    _check_count(len(labels), f"Column {name!r} has")
    return _Column(codes, [plain(label) for label in labels])


def _check_plausible(name: Hashable, column: _Column) -> None:
    """Refuse a column that looks like an id or a measurement."""
    n_rows = len(column.codes)
    n_labels = len(column.labels)
    fractions = [label for label in column.labels if isinstance(label, float)]
    is_like_id = n_labels > _PLAUSIBLE_STATES and n_labels > 0.9 * n_rows
    if len(fractions) > _PLAUSIBLE_FRACTIONS or is_like_id:
        raise ValueError(
            f"Column {name!r} has {n_labels} distinct values in {n_rows:,} rows, too many states for "
            "its size. Is it an id or a measurement? Bin it (pandas.cut) or, if these are states, pass states=."
        )
    if np.isinf(fractions).any():
        raise ValueError(f"Column {name!r} has an infinite value. Make it missing or give it a label.")


def _read_small_integers(values: Array) -> _Column | None:
    """Codes by subtraction, which is several times faster than hashing. None if the values are too large or spread."""
    codes = np.empty(len(values), dtype=np.int16)
    low = int(values[0])
    high = low
    for block in blocks(len(values)):
        part = values[block]
        codes[block] = part
        # Among numbers that are not negative, one pass of OR bounds them all, and the short codes are quicker to scan.
        if 0 <= np.bitwise_or.reduce(part) < 2**15:
            part = codes[block]
        low = min(low, int(part.min()))
        high = max(high, int(part.max()))
        if high - low >= limits.STATES or max(-low, high) > _SMALL_INTEGER:
            return None
    if low:
        codes -= low
    n_values = high - low + 1
    # The first rows usually show every value, which saves counting the rest.
    is_seen = tally(codes[:BLOCK], n_values) > 0
    if not is_seen.all():
        is_seen = tally(codes, n_values) > 0
    labels = [low + int(code) for code in np.flatnonzero(is_seen)]
    return _Column(recode(codes, np.cumsum(is_seen) - 1), labels)


def _merge(labels: list[Label]) -> list[Label]:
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
