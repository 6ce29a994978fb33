"""Lists of labels: one for each unit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from memarkov.aliases import Label, UserData
from memarkov.data.censoring import Meanings
from memarkov.data.frames import as_frame
from memarkov.data.panel_data import PanelData, Reading
from memarkov.data.read.build import build_panel
from memarkov.data.read.grid import Arrangement
from memarkov.data.states import encode_states
from memarkov.numerics.arrays import bounds_of, ranges


def read_lists(sequences: UserData, states: Sequence[Label] | None, censored: Meanings) -> PanelData:
    """A panel without weights. The arguments are those of `Panel.from_sequences`."""
    if isinstance(sequences, dict):
        sequences = pd.Series(sequences, dtype=object)
    # An Arrow array would otherwise yield scalars of its own.
    items = sequences.to_pylist() if hasattr(sequences, "to_pylist") else list(sequences)
    _check_are_lists(items)
    units = pd.RangeIndex(len(items))
    if isinstance(sequences, pd.Series):
        units = sequences.index
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    labels = np.fromiter(chain.from_iterable(items), object, lengths.sum())
    coded = encode_states({"sequences": pd.Series(labels, dtype=object)}, states, _declared_categories(items), censored)
    (codes,) = coded.columns
    arranged = Arrangement.untimed(units, bounds_of(lengths))
    if not lengths.all():
        # Without offsets, and with no state missing, every unit would be kept as it is. The empty ones must go.
        arranged = replace(arranged, offsets=ranges(0, lengths))
    panel = build_panel(codes, coded, arranged, pd.DataFrame(index=units), per_unit=True)
    return replace(panel, reading=Reading(layout="sequences"))


def _check_are_lists(items: list[UserData]) -> None:
    for kind in set(map(type, items)):
        if issubclass(kind, str | bytes | set | dict) or not hasattr(kind, "__len__"):
            example = next(item for item in items if type(item) is kind)
            raise ValueError(
                f"Each sequence must be a list of labels, but one is the {kind.__name__} {example!r}. Write [labels] "
                "for a single sequence; to split strings, use list(text) or text.split()."
            )


def _declared_categories(items: list[UserData]) -> list[pd.CategoricalDtype]:
    """Sequences that are categoricals, or Polars series of an Enum, declare their states. The first speaks for all."""
    if not items:
        return []
    first = items[0]
    if hasattr(first, "to_frame"):
        first = as_frame(first.to_frame()).iloc[:, 0]
    dtype = getattr(first, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return [dtype]
    return []
