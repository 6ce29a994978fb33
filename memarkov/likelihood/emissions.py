"""What is seen of a hidden state: the errors that `misclassified=` allows, and the slots of their probabilities.

A symbol of a timeline stands for a set of *seen* states, so its probability from a hidden state is the sum of that
state's emissions over the set. A gap has them all, and says nothing.
"""

from collections.abc import Sequence

import numpy as np

from memarkov.aliases import Array, Label, UserValue
from memarkov.likelihood.layout import LayoutBuilder
from memarkov.likelihood.structure import Structure


def error_pairs(misclassified: UserValue) -> list[tuple[Label, Label]]:
    """The option `misclassified=` as a list of (true, seen) pairs, which a model can keep and save."""
    wanted = "misclassified= takes a list of (true, seen) pairs, such as [(1, 2), (2, 1)]"
    if isinstance(misclassified, str | dict) or not np.iterable(misclassified):
        raise ValueError(f"{wanted}, not {misclassified!r}.")
    pairs = []
    for pair in misclassified:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{wanted}, and {pair!r} is not one.")
        pairs.append((pair[0], pair[1]))
    if not pairs:
        raise ValueError(f"{wanted}, and this one is empty. If every state is seen as it is, leave the option out.")
    return pairs


def read_misclassified(structure: Structure, pairs: Sequence[tuple[Label, Label]]) -> Array:
    """The mask (true, seen) of what can be seen of each state: the state itself, and the errors in `pairs`."""
    can_show = np.eye(len(structure.states), dtype=bool)
    for pair in pairs:
        true, seen = (structure.code(state, "misclassified=") for state in pair)
        if true == seen:
            raise ValueError(
                f"misclassified= lists {pair!r}, which is no error. A state can always be seen as it is, so list only "
                "the pairs (true, seen) that differ."
            )
        for code in (true, seen):
            if structure.exact_entry[code]:
                raise ValueError(
                    f"misclassified= lists {pair!r}, but exact_entry= says that entry to {structure.states[code]!r} "
                    "is recorded when it happens. Drop the pair, or declare that state with absorbing= instead."
                )
        can_show[true, seen] = True
    return can_show


def emission_slots(builder: LayoutBuilder, hidden: Sequence[str], seen: Sequence[str], can_show: Array) -> Array:
    """Slots (hidden, seen) for the probabilities `e[hidden,seen]` that the mask `can_show` allows.

    Where the hidden states are the seen ones, `params` leaves out the chance of no error, and so lists the errors.
    Otherwise it leaves out the first seen state.
    """
    are_the_same = list(hidden) == list(seen)
    rows = []
    for code, name in enumerate(hidden):
        dependent = code if are_the_same else 0
        rows.append(builder.simplex([f"e[{name},{shown}]" for shown in seen], can_show[code], dependent))
    return np.array(rows)
