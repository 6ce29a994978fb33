"""Censored states: labels that are no state, but say that the unit was in one of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserValue
from memarkov.data.frames import plain
from memarkov.data.marks import Marks

# The user's `censored=`: the states for which each label stands.
Meanings: TypeAlias = dict[Label, list[Label]]


@dataclass(frozen=True, eq=False)
class Censored:
    """A panel's censored observations. Its sequences have `GAP` at those that lie within them.

    Attributes
    ----------
    labels : list
    sets : bool array (labels, states)
        The states for which each label stands.
    marks : Marks
        The observations. Their values are positions in `labels`.
    """

    labels: list[Label]
    sets: Array
    marks: Marks

    def take(self, units: Array, lengths: Array | None = None) -> "Censored | None":
        """As `Marks.take`."""
        return self.with_marks(self.marks.take(units, lengths))

    def with_marks(self, marks: Marks | None) -> "Censored | None":
        """The same labels at other steps, or None if there are none."""
        if marks is None:
            return None
        return replace(self, marks=marks)

    def meanings(self, states: list[Label]) -> Meanings:
        """The labels that occur, each with those of the panel's `states` for which it stands."""
        used = np.unique(self.marks.values)
        return {self.labels[k]: [states[code] for code in np.flatnonzero(self.sets[k])] for k in used}

    def possible_states(self) -> Array:
        """The mask of the states for which some observation may stand."""
        return np.asarray(self.sets[np.unique(self.marks.values)].any(axis=0))

    def with_states(self, old: Sequence[Label], new: Sequence[Label]) -> "Censored":
        """The same observations over another list of states."""
        sets = np.zeros((len(self.labels), len(new)), dtype=bool)
        for code, state in enumerate(new):
            if state in old:
                sets[:, code] = self.sets[:, old.index(state)]
        return replace(self, sets=sets)


def read_meanings(censored: UserValue) -> Meanings:
    """The checked `censored=`, which is empty for None."""
    if censored is None:
        return {}
    if not isinstance(censored, Mapping):
        raise ValueError(
            "censored= takes a dict from each label to the states that it may stand for, as in "
            f"{{'alive': ['well', 'ill']}}, not {censored!r}."
        )
    meanings = {}
    for label, members in censored.items():
        if pd.isna(label) is True or not str(label).strip():
            raise ValueError(
                f"censored= has the label {label!r}, but a blank is always a missing state. Fill those rows with a "
                "label of their own (Series.fillna)."
            )
        if not pd.api.types.is_list_like(members) or not len(members):
            raise ValueError(f"censored= must give {label!r} a list of one or more states, not {members!r}.")
        meanings[plain(label)] = list(dict.fromkeys(map(plain, members)))
    for members in meanings.values():
        for state in members:
            if state in meanings:
                raise ValueError(
                    f"censored= has {state!r} both as a label and as a state. Give the censored rows a label of "
                    "their own."
                )
    return meanings
