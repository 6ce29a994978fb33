"""Which terms an additive model has, and whether the data can identify them."""

from collections.abc import Iterable, Sequence

import numpy as np

from memarkov import limits
from memarkov.arguments import whole_number
from memarkov.data.panel import Panel
from memarkov.exchangeable.distribution import order_index
from memarkov.likelihood.structure import Structure

Term = tuple[int, ...]


def read_terms(
    terms: Iterable[Sequence[int]] | None, max_order: int | None, by_start: bool, panel: Panel, structure: Structure
) -> list[Term]:
    """The terms in their standard order: (k, r), or (start, k, r) with `by_start`."""
    if terms is not None and max_order is not None:
        raise ValueError("Give terms or max_order, not both.")
    varies = structure.moves.sum(axis=1) > 1
    starts = np.flatnonzero(panel.totals[:2]).tolist()
    if terms is None:
        top = 2 if max_order is None else whole_number(max_order, "max_order")
        _check_order(top, f"max_order={top}", by_start, panel.max_length)
        terms = [(k, r) for k, r in order_index(2, top) if (varies[0] or not k) and (varies[1] or not r)]
    found: list[Term] = []
    for term in terms:
        if not isinstance(term, tuple | list | np.ndarray) or len(term) not in ((2, 3) if by_start else (2,)):
            raise ValueError(f"A term is (k, r), or with by_start=True (start, k, r), and {term!r} is neither.")
        *start, k, r = (whole_number(value, f"Each entry of the term {term!r}", 0) for value in term)
        if k + r < 2:
            raise ValueError(f"The term {term!r} needs k + r of at least 2. The two means are always in the model.")
        if start and start[0] not in starts:
            raise ValueError(
                f"The term {term!r} is for start {start[0]}, but units start only in {starts} (positions in "
                "panel.states)."
            )
        if (k and not varies[0]) or (r and not varies[1]):
            raise ValueError(f"The term {term!r} involves moves from a state that has only one destination.")
        found += [(s, k, r) for s in start or starts] if by_start else [(k, r)]
    if len(set(found)) < len(found):
        raise ValueError(f"The term {next(term for term in found if found.count(term) > 1)} is given twice.")
    for term in found:
        longest = (
            panel.sequences.lengths[(panel.unit_weights > 0) & (panel.sequences.first == term[0])].max()
            if by_start
            else panel.max_length
        )
        _check_order(sum(term[-2:]), f"The term {term}", by_start, longest)
    _check_order(1, "A mean for each start", by_start, panel.max_length)
    return sorted(found, key=lambda term: (term[:-2], sum(term[-2:]), term[-1]))


def _check_order(order: int, subject: str, by_start: bool, length: int) -> None:
    if order > (most := length - 1 - by_start):
        raise ValueError(
            f"{subject} cannot be identified from sequences of length {length}, which allow k + r up to "
            f"{most}{' with by_start' * by_start}."
        )
    if order > limits.ADDITIVE_TERM_ORDER:
        raise ValueError(f"{subject} is past the limit of {limits.ADDITIVE_TERM_ORDER} on k + r.")
