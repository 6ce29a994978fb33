"""New data that hold only the last rows of fitted units, joined to the states that the fit saw before those rows."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.lookup import counting_from_start
from memarkov.data.marks import Marks
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.numerics.arrays import bounds_of, ranges
from memarkov.report.alerts import warn
from memarkov.report.text import listing


class Joined(NamedTuple):
    """A panel whose fitted units start where they did in the fit.

    Attributes
    ----------
    panel : Panel
    n_earlier : int array (units,)
        The steps that were put before each unit's first row. They have states, but no covariates and no weight.
    may_be_cut : bool array (units,)
        The living units whose past the fit does not know, and whose rows begin later than the fitted data do.
    counted : list
        The formula's words that count steps. Without any, nothing is joined.
    """

    panel: Panel
    n_earlier: Array
    may_be_cut: Array
    counted: list[Hashable]

    def warn_if_cut(self) -> None:
        """Warn if most units begin together in mid-history, as when the table is a window."""
        entry = self.panel.entry
        n_together = np.count_nonzero(self.may_be_cut & (entry == entry[self.may_be_cut].min(initial=entry.max())))
        if n_together > len(entry) / 2:
            warn(
                f"{n_together:,} units begin together, later than the fitted data, so the formula counts "
                f"{listing(self.counted)} from that row. If they began earlier, pass their earlier rows too."
            )


def with_earlier_states(fitted: Panel, panel: Panel, absorbing: Array, names: Sequence[Hashable]) -> Joined:
    """Join a panel to the fitted one, whose states and clock it has, if any of some covariates' `names` counts steps.

    `absorbing` is a mask (states,).
    """
    counted = counting_from_start(panel, names)
    n_earlier = np.zeros(len(panel.units), dtype=np.int64)
    if panel is fitted or not counted or fitted.clock is None or panel.clock is None:
        return Joined(panel, n_earlier, np.zeros(len(n_earlier), dtype=bool), counted)
    # Without the data, that beginning is NaN unless all the units shared it.
    is_at_beginning = panel.entry <= fitted.representatives.entry.min()
    may_be_cut = ~is_at_beginning & ~absorbing[panel.sequences.first]
    has_ids = fitted.has_data and fitted.has_units and fitted.units.is_unique
    if not has_ids:
        return Joined(panel, n_earlier, may_be_cut, counted)
    place = fitted.units.get_indexer(panel.units)
    steps = np.round((panel.entry - fitted.entry[place]) / fitted.step).astype(np.int64)
    is_fitted = (place >= 0) & (steps >= 0)
    then = np.where(is_fitted, fitted.sequences.histories_at(place, steps, 1), GAP)
    if _are_unrelated(then[then != GAP], panel.sequences.first[then != GAP], len(panel.states)):
        is_fitted[:] = False
    # An id that turns up in another state after its unit was absorbed is another unit's.
    last = fitted.sequences.last[place]
    is_fitted &= ~(absorbing[last] & (last != panel.sequences.first) & (steps >= fitted.sequences.lengths[place]))
    n_earlier[is_fitted] = steps[is_fitted]
    if n_earlier.any():
        panel = _prefixed(panel, n_earlier, fitted, place)
    return Joined(panel, n_earlier, may_be_cut & ~is_fitted, counted)


def _are_unrelated(then: Array, now: Array, n_states: int) -> bool:
    """Whether ids were merely used again, as in a simulated panel. A few revised records do not make them so."""
    if not len(then):
        return False
    agreeing_by_chance = np.bincount(then, minlength=n_states) @ np.bincount(now, minlength=n_states) / len(then)
    return bool(np.count_nonzero(then != now) > (len(then) - agreeing_by_chance) / 2)


def _prefixed(panel: Panel, n_earlier: Array, fitted: Panel, place: Array) -> Panel:
    sequences = panel.sequences
    bounds = bounds_of(sequences.lengths + n_earlier)
    own = ranges(bounds[:-1] + n_earlier, sequences.lengths)
    n_copied = np.minimum(n_earlier, fitted.sequences.lengths[place])
    codes = np.full(bounds[-1], GAP, dtype=np.int16)
    codes[ranges(bounds[:-1], n_copied)] = fitted.sequences.codes[ranges(fitted.sequences.starts[place], n_copied)]
    codes[own] = sequences.codes
    longer = Sequences(codes, bounds, sequences.n_states)

    covariates = panel.covariates
    if not covariates.per_unit:
        rows = np.full(len(codes), -1)
        rows[own] = covariates.rows_at(np.arange(len(own)))
        outside = covariates.outside
        if outside is not None:
            outside = _moved(outside, n_earlier)
            is_inside = (outside.elapsed >= 0) & (outside.elapsed < n_earlier[outside.units])
            rows[(bounds[outside.units] + outside.elapsed)[is_inside]] = outside.values[is_inside]
            outside = outside.where(~is_inside)
        covariates = replace(covariates, rows=rows, outside=outside)
    censored = panel.censored
    if censored is not None:
        censored = censored.with_marks(_moved(censored.marks, n_earlier))
    move_weights = panel.move_weights
    if move_weights is not None:
        values = np.zeros(len(codes))
        values[own] = move_weights.values
        values[bounds[:-1] + n_earlier] = 0
        values[bounds[:-1]] = move_weights.last(sequences)
        move_weights = replace(move_weights, values=values)
    entry = panel.ticks(np.arange(len(sequences)), -n_earlier)
    return replace(
        panel, sequences=longer, entry=entry, covariates=covariates, censored=censored, move_weights=move_weights
    )


def _moved(marks: Marks, n_earlier: Array) -> Marks:
    return replace(marks, elapsed=marks.elapsed + n_earlier[marks.units])
