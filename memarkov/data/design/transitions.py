"""The adjacent pairs of states that a regression fits, with their covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.lookup import read_columns
from memarkov.data.design.rows import complete_rows, select_rows
from memarkov.data.design.variables import Variable
from memarkov.data.panel import Panel
from memarkov.data.states import GAP

# The reasons in `Transitions.left_out`, as a summary prints them.
MISSING_COVARIATE = "transitions with a missing covariate"
ACROSS_GAP = "moves across a gap"


@dataclass(frozen=True)
class Transitions:
    """Adjacent observed pairs with complete covariates.

    Attributes
    ----------
    origin, destination : arrays (pairs,)
        The codes of the two states.
    columns : dict of Series (pairs,)
        The variables at the destination.
    left_out : dict
        How many moves are not here, by reason.
    units, positions : arrays (pairs,) or None
        Each pair's unit, and the position at which it ends. They are None if the pairs were merged.
    counts : array (pairs,) or None
        How many pairs each one stands for, if those of a Dask frame were merged.
    """

    origin: Array
    destination: Array
    columns: dict[Variable, pd.Series]
    left_out: dict[str, int]
    units: Array | None = None
    positions: Array | None = None
    counts: Array | None = None

    def weigh(self, unit_weights: Array | None) -> Array | None:
        """Each pair's weight, or None if all are 1."""
        if self.units is None or unit_weights is None:
            return self.counts
        return unit_weights[self.units]

    def take(self, rows: Array) -> "Transitions":
        """The pairs in some rows."""
        return Transitions(
            origin=self.origin[rows],
            destination=self.destination[rows],
            columns=select_rows(self.columns, rows),
            left_out=self.left_out,
            units=_take(self.units, rows),
            positions=_take(self.positions, rows),
            counts=_take(self.counts, rows),
        )


def _take(values: Array | None, rows: Array) -> Array | None:
    if values is None:
        return None
    return values[rows]


def adjacent_pairs(panel: Panel, variables: Sequence[Variable]) -> Transitions:
    """The pairs of a panel whose table is in memory, in order of origin, with the variables at their destinations."""
    if variables:
        panel.require_units("A regression on covariates")
    sequences = panel.sequences
    positions = _ends_of_pairs(panel)
    left_out = {}
    if sequences.has_gaps:
        n_across_gaps = sequences.counts(panel.frequencies).across_gaps.sum()
        if n_across_gaps:
            left_out[ACROSS_GAP] = round(n_across_gaps)
    pairs = Transitions(
        origin=sequences.codes[positions - 1],
        destination=sequences.codes[positions],
        columns=read_columns(panel, variables, positions),
        left_out=left_out,
        units=sequences.owners()[positions],
        positions=positions,
    )

    complete = complete_rows(pairs.columns, len(positions))
    if complete.all():
        return pairs
    owners_of_lost = sequences.owner(positions[~complete])
    n_lost = round(panel.copies[owners_of_lost].sum())
    kept = pairs.take(np.flatnonzero(complete))
    return replace(kept, left_out=left_out | {MISSING_COVARIATE: n_lost})


def _ends_of_pairs(panel: Panel) -> Array:
    """The observed positions that follow an observed one of the same unit, in order of the earlier state."""
    sequences = panel.sequences
    codes = sequences.codes
    ends_pair = np.ones(len(codes), dtype=bool)
    if sequences.has_gaps:
        is_observed = codes != GAP
        ends_pair[1:] = is_observed[1:] & is_observed[:-1]
    ends_pair[sequences.starts] = False
    if panel.frequencies is not None:
        ends_pair &= np.repeat(panel.frequencies > 0, sequences.lengths)
    positions = np.flatnonzero(ends_pair)
    # Every state fits in a byte, and numpy sorts bytes in one pass.
    origins = codes[positions - 1].astype(np.uint8)
    return positions[np.argsort(origins, kind="stable")]
