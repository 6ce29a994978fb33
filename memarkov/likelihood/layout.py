"""The coordinates of a model, and how they relate to the parameters that users see.

A model works in full coordinates `x`, which hold every probability of a row. `params` leaves out one
dependent entry for each row. Each is a linear function of the other.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, assemble
from memarkov.numerics.newton import Simplices
from memarkov.report.text import listing

# Tables of coordinates use these for entries that are constants. They index the end of `with_constants(x)`.
ZERO, ONE = -2, -1


def with_constants(x: Array) -> Array:
    return np.concatenate([x, [0.0, 1.0]])


def selection(slots: Array, size: int) -> Matrix:
    """The Jacobian of `with_constants(x)[slots]`."""
    rows = np.flatnonzero(slots >= 0)
    return assemble(np.ones(len(rows)), rows, slots[rows], (len(slots), size))


def label_names(labels: Sequence[Any]) -> list[str]:
    """Labels for use inside parameter names, quoted where they could make two names the same."""
    texts = [str(label) for label in labels]
    return [
        json.dumps(text, ensure_ascii=False)
        if isinstance(label, str) and (re.search(r'[,\[\]"]|^\s|\s$', text) or texts.count(text) > 1)
        else text
        for label, text in zip(labels, texts, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Layout:
    """A name for each coordinate, its group of probabilities (-1 for none), and whether it is dependent."""

    names: list[str]
    group: Array
    dependent: Array

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def space(self) -> Simplices:
        return Simplices(self.group)

    @cached_property
    def free(self) -> Array:
        return np.flatnonzero(~self.dependent)

    @cached_property
    def param_names(self) -> pd.Index:
        return pd.Index([self.names[i] for i in self.free], dtype=object)

    @cached_property
    def jacobian(self) -> Matrix:
        """The derivative of the coordinates in the parameters."""
        return self.space.directions(self.dependent.astype(float), np.ones(len(self), dtype=bool))

    def expand(self, params: Any) -> Array:
        """Coordinates from parameters: an array in order, or a Series or dict by name."""
        if isinstance(params, dict) or (isinstance(params, pd.Series) and params.index.inferred_type == "string"):
            if odd := set(params.keys()) ^ set(self.param_names):
                raise ValueError(
                    f"The parameters must be {listing(self.param_names)}, but these differ: {listing(sorted(odd))}."
                )
            params = [params[name] for name in self.param_names]
        params = np.asarray(params, dtype=float)
        if params.shape != self.free.shape:
            raise ValueError(
                f"Expected {len(self.free)} parameters ({listing(self.param_names)}), not shape {params.shape}."
            )
        x = self.dependent + self.jacobian @ params
        return np.where(self.dependent & (np.abs(x) < 1e-14), 0.0, x)

    def is_valid(self, x: Array) -> bool:
        return bool(np.isfinite(x).all() and (x[self.space.bounded] >= 0).all())


class LayoutBuilder:
    """Hands out coordinates, in the order in which `params` will list them."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._group: list[int] = []
        self._dependent: list[bool] = []
        self._n_groups = 0

    def real(self, names: Sequence[str]) -> Array:
        """Unrestricted coordinates."""
        return self._add(names, -1, -1)

    def simplex(self, names: Sequence[str], allowed: Array | None = None, dependent: int = 0) -> Array:
        """Slots for probabilities that sum to 1. Those not `allowed` are `ZERO`, and a lone one is `ONE`."""
        kept = np.arange(len(names)) if allowed is None else np.flatnonzero(allowed)
        slots = np.full(len(names), ZERO)
        if len(kept) > 1:
            slots[kept] = self._add(
                [names[i] for i in kept.tolist()], self._n_groups, int(np.argmax(kept == dependent))
            )
            self._n_groups += 1
        else:
            slots[kept] = ONE
        return slots

    def _add(self, names: Sequence[str], group: int, dependent: int) -> Array:
        start = len(self._names)
        self._names += names
        self._group += [group] * len(names)
        self._dependent += [i == dependent for i in range(len(names))]
        return np.arange(start, len(self._names))

    def build(self) -> Layout:
        return Layout(self._names, np.array(self._group, dtype=np.int64), np.array(self._dependent, dtype=bool))
