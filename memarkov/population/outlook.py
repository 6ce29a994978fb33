"""Units' forecasts as mixtures of a few *kinds*, so that totals never need a table with a row for every unit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import blocks, sum_by


@dataclass(frozen=True, eq=False)
class Outlook:
    """A part of some units' forecasts. Over all the parts, a unit's shares sum to 1, or it has none and no forecast.

    Attributes
    ----------
    table : array (kinds, horizons, states)
        A kind is, for instance, a class together with a last state.
    units, kinds, shares : arrays (entries,)
        Each entry gives the chance that a unit is of a kind.
    """

    table: Array
    units: Array
    kinds: Array
    shares: Array

    @classmethod
    def certain(cls, table: Array, kinds: Array) -> "Outlook":
        """For units that are each of one of the `kinds` (units,), or of none where that is -1."""
        units = np.flatnonzero(kinds >= 0)
        return cls(table, units, kinds[units], np.ones(len(units)))

    @classmethod
    def mixed(cls, table: Array, chances: Array) -> "Outlook":
        """For units with `chances` (units, kinds), which are zero or NaN for one that has no forecast."""
        units, kinds = np.nonzero(chances > 0)
        return cls(table, units, kinds, chances[units, kinds])

    def among(self, units: Array) -> "Outlook":
        """The same, where unit i is really `units[i]`."""
        return replace(self, units=units[self.units])


def by_unit(parts: Iterable[Outlook], shape: tuple[int, int, int]) -> Array:
    """The forecasts as an array of this shape (units, horizons, states), with NaN for a unit that has none."""
    forecasts = np.zeros(shape)
    has_forecast = np.zeros(shape[0], dtype=bool)
    for part in parts:
        has_forecast[part.units] = True
        for entries in blocks(len(part.units), shape[1] * shape[2], budget=1 << 18):
            values = part.table[part.kinds[entries]]
            units, place = np.unique(part.units[entries], return_inverse=True)
            sums = sum_by(values.reshape(len(values), -1), place, len(units), part.shares[entries])
            forecasts[units] += np.reshape(sums, (len(units), *shape[1:]))
    forecasts[~has_forecast] = np.nan
    return forecasts


def in_total(parts: Iterable[Outlook], weights: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The sum (horizons, states) of the forecasts under `weights` (units,), and a mask of the units that have none."""
    totals = np.zeros(shape)
    has_none = np.ones(len(weights), dtype=bool)
    for part in parts:
        has_none[part.units] = False
        by_kind = np.bincount(part.kinds, weights[part.units] * part.shares, minlength=len(part.table))
        # A kind of no weight must not pass on its NaN.
        is_used = by_kind != 0
        table = part.table if is_used.all() else part.table[is_used]
        totals += np.einsum("k,khs->hs", by_kind[is_used], table)
    return totals, has_none
