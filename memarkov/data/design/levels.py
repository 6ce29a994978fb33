"""The value of an expression as numbers, or as positions among its levels."""

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, Label, UserValue
from memarkov.data.frames import factorize, plain
from memarkov.data.states import check_labels, sort_labels
from memarkov.report.text import listing

# A number as a spreadsheet writes it, such as "$1,200" or "3,5 %".
_NUMBER_AS_TEXT = r"\s*[-+$€£]?[\d.,' ]*\d\s*%?\s*"
# So few labels may well be codes for categories, even if they look like numbers.
_FEW_LABELS = 4
# Above this share of numbers among the labels, the rest are taken to be marks such as "n/a".
_MOSTLY = 0.7


def is_boxed(value: object) -> bool:
    """Whether a value comes from `C()`, which wraps the data together with a contrast and levels."""
    return hasattr(value, "contrast")


def unboxed(value: UserValue) -> UserValue:
    """The data of a value that may come from `C()`."""
    if is_boxed(value):
        return value.data
    return value


def find_levels(value: UserValue, copies: Array | None, name: str) -> list[Label]:
    """The levels of a categorical expression: those given in `C()`, or else those that occur.

    Parameters
    ----------
    value : array-like (rows,), or the result of `C()`
    copies : array (rows,) or None
        A label counts only if it occurs in a row with copies.
    name : str
        The expression, for error messages.

    Returns
    -------
    list
        In the order of `C()` or of a categorical, and otherwise sorted.
    """
    data = pd.Series(unboxed(value))
    if copies is not None:
        data = data[copies > 0]
    _, found = factorize(data)
    if is_boxed(value) and value.levels is not None:
        return [plain(label) for label in value.levels]

    seen = [plain(label) for label in found]
    if not is_boxed(value):
        _refuse_numbers_as_text(seen, name)
    if len(seen) > limits.FORMULA_COLUMNS:
        raise ValueError(f"{name} has {len(seen):,} levels, and the limit is {limits.FORMULA_COLUMNS:,} columns.")
    check_labels(seen, name, f"list them in C({name}, levels=[...])")
    if isinstance(data.dtype, pd.CategoricalDtype):
        occurring = set(seen)
        return [label for label in map(plain, data.cat.categories) if label in occurring]
    return sort_labels(seen)


def _refuse_numbers_as_text(labels: list[Label], name: str) -> None:
    texts = pd.Series([label for label in labels if isinstance(label, str)], dtype=object)
    if texts.empty or len(labels) <= _FEW_LABELS:
        return
    looks_numeric = texts.str.fullmatch(_NUMBER_AS_TEXT).to_numpy(bool)
    n_words = np.count_nonzero(~looks_numeric)
    if len(labels) - n_words > _MOSTLY * len(labels):
        # A text that is no number, if there is one, is what kept the column from being read as numbers.
        example = texts.iloc[looks_numeric.argmin()]
        raise ValueError(
            f"{name} holds numbers as text, such as {example!r}. "
            f"Convert it (pandas.to_numeric, or decimal= and na_values= in read_csv), or write C({name}) "
            "for one level each."
        )


def level_codes(value: UserValue, levels: list[Label], name: str) -> Array:
    """Each row's position among the `levels` of the expression `name`, as 16-bit integers."""
    codes, found = factorize(pd.Series(value))
    if codes.min(initial=0) < 0:
        raise ValueError(f"{name} is undefined in {(codes < 0).sum():,} row(s).")
    labels = [plain(label) for label in found]
    position = {label: code for code, label in enumerate(levels)}
    unseen = [label for label in labels if label not in position]
    if unseen:
        raise ValueError(
            f"{name} has {listing(map(repr, unseen))}, but the fitted levels are {listing(map(repr, levels))}."
        )
    recoding = np.array([position[label] for label in labels], dtype=np.int16)
    return recoding[codes]


def finite_numbers(value: UserValue, name: str) -> Array:
    """The value of the numeric expression `name` as floats, (rows,) or (rows, columns)."""
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} was fitted as a number, but here it is not: {error}") from error
    is_finite = np.isfinite(numbers)
    if not is_finite.all():
        raise ValueError(
            f"{name} is infinite or undefined in {(~is_finite).sum():,} row(s). Check the data, and any values in at=."
        )
    return numbers
