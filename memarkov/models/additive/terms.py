"""Which terms an additive model has, and whether the data can identify them."""

from collections.abc import Iterable, Sequence

import numpy as np

from memarkov import limits
from memarkov.aliases import Array
from memarkov.arguments import whole_number
from memarkov.data.panel import Panel
from memarkov.exchangeable.distribution import order_index
from memarkov.likelihood.structure import Structure

# (k, r), or (start, k, r) in a model with `by_start`.
Term = tuple[int, ...]


def term_name(term: Term) -> str:
    """A term as tables show it, such as "[2,0]"."""
    entries = ",".join(map(str, term))
    return f"[{entries}]"


def read_terms(
    terms: Iterable[Sequence[int]] | None, max_order: int | None, by_start: bool, panel: Panel, structure: Structure
) -> list[Term]:
    """The terms that the options of `AdditiveME` ask for, sorted by start, by k + r and by r."""
    if terms is not None and max_order is not None:
        raise ValueError("Give terms or max_order, not both.")
    has_choice = structure.moves.sum(axis=1) > 1
    starts = np.flatnonzero(panel.counts.first).tolist()
    if terms is None:
        top = 2 if max_order is None else whole_number(max_order, "max_order")
        _check_order(top, f"max_order={top}", by_start, panel.max_length)
        terms = [(k, r) for k, r in order_index(2, top) if _can_vary(k, r, has_choice)]

    found: list[Term] = []
    for given in terms:
        found += _read_term(given, by_start, starts, has_choice)
    if len(set(found)) < len(found):
        repeated = next(term for term in found if found.count(term) > 1)
        raise ValueError(f"The term {repeated} is given twice.")
    for term in found:
        *start, k, r = term
        _check_order(k + r, f"The term {term}", by_start, _longest(panel, *start))
    _check_order(1, "A mean for each start", by_start, panel.max_length)
    return sorted(found, key=_standard_order)


def _read_term(given: Sequence[int], by_start: bool, starts: list[int], has_choice: Array) -> list[Term]:
    """The model's terms for one that the user gave. With `by_start`, a pair stands for one in each start."""
    sizes = (2, 3) if by_start else (2,)
    if not isinstance(given, tuple | list | np.ndarray) or len(given) not in sizes:
        raise ValueError(f"A term is (k, r), or with by_start=True (start, k, r), and {given!r} is neither.")
    *named_starts, k, r = (whole_number(value, f"Each entry of the term {given!r}", 0) for value in given)
    if k + r < 2:
        raise ValueError(f"The term {given!r} needs k + r of at least 2. The two means are always in the model.")
    for start in named_starts:
        if start not in starts:
            raise ValueError(
                f"The term {given!r} is for start {start}, but units start only in {starts} (positions in "
                "panel.states)."
            )
    if not _can_vary(k, r, has_choice):
        raise ValueError(f"The term {given!r} involves moves from a state that has only one destination.")
    if not by_start:
        return [(k, r)]
    return [(start, k, r) for start in named_starts or starts]


def _can_vary(k: int, r: int, has_choice: Array) -> bool:
    """Whether a term involves moves only from states that have two destinations."""
    from_0, from_1 = has_choice
    return bool((k == 0 or from_0) and (r == 0 or from_1))


def _longest(panel: Panel, start: int | None = None) -> int:
    """The length of the longest sequence with any weight, of all or of those with one first state."""
    if start is None:
        return panel.max_length
    is_counted = (panel.unit_weights > 0) & (panel.sequences.first == start)
    return int(panel.sequences.lengths[is_counted].max())


def _standard_order(term: Term) -> tuple[int, ...]:
    *start, k, r = term
    return (*start, k + r, r)


def _check_order(order: int, subject: str, by_start: bool, length: int) -> None:
    most = length - 1
    condition = ""
    if by_start:
        # The first move is always from the start, which leaves one fewer for the other state.
        most = length - 2
        condition = " with by_start"
    if order > most:
        raise ValueError(
            f"{subject} cannot be identified from sequences of length {length}, which allow k + r up to "
            f"{most}{condition}."
        )
    if order > limits.ADDITIVE_TERM_ORDER:
        raise ValueError(f"{subject} is past the limit of {limits.ADDITIVE_TERM_ORDER} on k + r.")
