"""Whose visits a simulated unit borrows, once the real unit's have stopped at an absorbing state."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.marks import Marks
from memarkov.data.timeline import NEVER
from memarkov.numerics.arrays import ranges

# Where covariates move freely, a donor is the most alike of so many.
_CANDIDATES = 64

# At some steps, how unlike some units are to some others. All the arrays are (units,).
Unlikeness = Callable[[Array, Array, Array], Array]


class Loans(NamedTuple):
    """Arrays (loans,): a unit follows the schedule of a donor, or of none for -1, from `start` up to `stop`."""

    units: Array
    donors: Array
    start: Array
    stop: Array

    def visits(self, own: Marks, span: int) -> list[Marks]:
        """The visits that are lent, given those of all the units, none of which comes after `span` steps."""
        is_lent = self.donors >= 0
        keys = own.units.astype(np.int64) * span + own.elapsed
        first = np.searchsorted(keys, (self.donors * span + self.start)[is_lent])
        counts = np.searchsorted(keys, (self.donors * span + self.stop)[is_lent]) - first
        lent = ranges(first, counts)
        # Where nobody shows the schedule, each step gets a visit.
        lengths = (self.stop - self.start)[~is_lent]
        elapsed = ranges(self.start[~is_lent], lengths)
        return [
            Marks(np.repeat(self.units[is_lent], counts), own.elapsed[lent], own.values[lent]),
            Marks(np.repeat(self.units[~is_lent], lengths), elapsed, np.zeros_like(elapsed)),
        ]

    def by_step(self, lead: int, lengths: Array) -> Marks | None:
        """Each unit's donor at every step from its absorption, up to its length.

        A loan starts `lead` steps after an absorption. Its donor stands in at that step too, since it was still alive.
        """
        order = np.argsort(self.units, kind="stable")
        units, donors, start, stop = (values[order] for values in self)
        is_handed_on = np.diff(units, append=-1) == 0
        start = start - lead
        stop = np.minimum(np.where(is_handed_on, stop - lead, stop), lengths[units])
        counts = np.maximum(stop - start, 0)
        if not counts.any():
            return None
        return Marks(np.repeat(units, counts), ranges(start, counts), np.repeat(donors, counts))


class _Donors:
    """The units, by time of entry and then by the step before which they can lend a schedule."""

    def __init__(self, entry: Array, lends_before: Array) -> None:
        # Cohort 0 has no units, and stands for none.
        self._cohort = np.unique(entry, return_inverse=True)[1] + 1
        self._span = lends_before.max() + 1
        keys = self._cohort * self._span - lends_before
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        self._longest = np.zeros(self._cohort.max() + 1, dtype=np.int64)
        np.maximum.at(self._longest, self._cohort, lends_before)
        self._longest[0] = NEVER
        # For each cohort, the last one before it that can lend for longer.
        self._earlier = np.maximum(np.arange(len(self._longest)) - 1, 0)
        while (is_short := (self._longest[self._earlier] <= self._longest) & (self._earlier > 0)).any():
            self._earlier[is_short] = self._earlier[self._earlier[is_short]]

    def draw(
        self, units: Array, step: Array, like: Array, unlikeness: Unlikeness | None, rng: np.random.Generator
    ) -> Array:
        """For each unit, one that can lend from `step` on, or -1. It resembles the unit in `like` just before then.

        It entered at the same time, so that it has the same waves and the same end of the study. Failing that, it
        entered as little earlier as possible.
        """
        cohort = self._cohort[units]
        while (is_short := self._longest[cohort] <= step).any():
            cohort[is_short] = self._earlier[cohort[is_short]]
        has_donor = cohort > 0
        first = np.searchsorted(self._keys, (cohort[has_donor] - 1) * self._span, side="right")
        last = np.searchsorted(self._keys, (cohort * self._span - step)[has_donor])
        best = self._order[first + rng.integers(last - first)]
        if unlikeness is not None:
            distance_to = partial(unlikeness, step[has_donor] - 1, like[has_donor])
            least = distance_to(best)
            for _ in range(_CANDIDATES - 1):
                other = self._order[first + rng.integers(last - first)]
                distance = distance_to(other)
                best = np.where(distance < least, other, best)
                least = np.minimum(distance, least)
        donors = np.full(len(units), -1)
        donors[has_donor] = best
        return donors


def borrow(
    entry: Array,
    lends_before: Array,
    is_absorbed: Array,
    shows_until: Array,
    limit: Array,
    unlikeness: Unlikeness | None,
    rng: np.random.Generator,
) -> Loans:
    """The schedules of the absorbed from `shows_until` on, up to `limit` at most. A unit's loans are in order.

    All the arrays are (units,). A unit can lend from any step below `lends_before`, and lends up to `shows_until`.
    """
    donors = _Donors(entry, lends_before)
    units = np.flatnonzero(is_absorbed)
    step = shows_until[units]
    like = units
    parts = [Loans(units[:0], units[:0], step[:0], step[:0])]
    # A donor that is itself absorbed later hands on to another.
    while len(units):
        donor = donors.draw(units, step, like, unlikeness, rng)
        stop = np.minimum(np.where(donor < 0, NEVER, shows_until[donor]), np.maximum(limit[units], step))
        parts.append(Loans(units, donor, step, stop))
        goes_on = (donor >= 0) & is_absorbed[donor] & (stop < limit[units])
        units = units[goes_on]
        step = stop[goes_on]
        like = donor[goes_on]
    return Loans(*map(np.concatenate, zip(*parts, strict=True)))
