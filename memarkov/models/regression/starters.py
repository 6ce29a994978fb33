"""Who is followed, and from where: a population from its start, or each unit from its last visit."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.lookup import is_time, spell_lengths
from memarkov.data.design.plans import Plan
from memarkov.data.design.scenarios import is_path
from memarkov.data.design.tracks import Anchors
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.likelihood.trellis import Sweep
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.likelihood import Predictors, RegressionLikelihood
from memarkov.models.regression.paths import Nodes
from memarkov.numerics.arrays import bounds_of, ranges
from memarkov.population.remarks import STANDARDISED, Remark, left_out
from memarkov.report.text import count


@dataclass(frozen=True, eq=False)
class Starters:
    """The members of a population.

    Attributes
    ----------
    anchors : Anchors
    history : int array (members,) or None
        The one that each was observed in. None if the model or the caller says where they start.
    lead : int
        The steps that the opening history takes up after step 0, before the formula acts.
    remarks : list of Remark
    """

    anchors: Anchors
    history: Array | None = None
    lead: int = 0
    remarks: list[Remark] = field(default_factory=list)

    @property
    def weights(self) -> Array:
        return self.anchors.panel.unit_weights[self.anchors.units]


def _everyone(model: AnyRegression, elapsed: int) -> Anchors:
    panel = model.timeline.panel if model.panel.has_data else model.panel.representatives
    units = np.flatnonzero(panel.unit_weights > 0)
    return Anchors(panel, units, np.full(len(units), elapsed))


def placed(model: AnyRegression) -> Starters:
    """All the fitted units, at the end of their opening history, for the caller to place."""
    return Starters(_everyone(model, model.order - 1))


def from_entry(model: AnyRegression) -> Starters:
    """All the fitted units from their first observation. A fit that does not model the opening keeps the observed."""
    anchors = _everyone(model, 0)
    lead = model.order - 1
    if not lead or model.rules.sums_gaps:
        return Starters(anchors, lead=lead)
    model.panel.require_data("starting from the openings that were observed", "Give start=.")
    history = anchors.panel.sequences.histories_at(anchors.units, anchors.elapsed + lead, model.order)
    if (history < 0).all():
        raise ValueError(f"No unit opens with the {model.order} successive states that the formula needs. Give start=.")
    remarks = left_out(anchors.panel, anchors.units[history < 0], f"no {model.order} successive states to start from")
    kept = np.flatnonzero(history >= 0)
    return Starters(anchors.take(kept), history[kept], lead, remarks)


def _set_clock(model: AnyRegression, plan: Plan) -> tuple[Hashable, float, float] | None:
    """The clock that the scenario puts at a value, its value one step earlier, and the size of its step."""
    panel = model.panel
    names = [variable.name for variable in model.designs.formula.covariates if variable.name in plan.at]
    # Of an age and a date, the age says more about the states.
    for name in sorted(names, key=lambda name: is_time(panel, name) and name == panel.time_name):
        value = plan.at[name]
        if is_path(value) and not isinstance(value, pd.DataFrame) and len(value):
            value = value[0]
        rate = plan.rate(panel, name) or plan.motion(panel, name).rate
        if rate and isinstance(value, Real) and np.isfinite(float(value)):
            return name, float(value) - rate, abs(rate)
    return None


def standardised(model: AnyRegression, plan: Plan) -> Starters | None:
    """If the scenario puts a clock at a value: all the living who were observed just before it."""
    clock = _set_clock(model, plan)
    if clock is None:
        return None
    name, wanted, size = clock
    model.panel.require_data(f"finding who was observed at {name} = {wanted:g}", "Give start=, a state or shares.")
    panel = model.timeline.panel
    if not is_time(panel, name):
        panel.require_units(f"Without start=, finding who was observed at {name} = {wanted:g}")
    sequences = panel.sequences
    seen = Anchors(panel, sequences.owners(), sequences.elapsed())
    history = sequences.histories_at(seen.units, seen.elapsed, model.order)
    is_living = (history >= 0) & ~model.structure.absorbing[sequences.codes] & (panel.unit_weights[seen.units] > 0)
    seen = seen.take(np.flatnonzero(is_living))
    as_observed = replace(plan, at={}, advance={}, follows_rows=True).track(name, seen)
    values = as_observed.grid(np.arange(seen.size), np.zeros(1, dtype=np.int64)).to_numpy(dtype=float)
    if np.isnan(values).all():
        raise ValueError(f"Nobody outside the absorbing states was observed at any {name!r}. Give start=.")

    nearest = values[np.nanargmin(np.abs(values - wanted))]
    is_reached = abs(nearest - wanted) < size / 2
    centre = wanted if is_reached else nearest
    near = np.flatnonzero((values >= centre - size / 2) & (values < centre + size / 2))
    chosen = near[np.unique(seen.units[near], return_index=True)[1]]
    number = count(round(panel.copies[seen.units[chosen]].sum()))
    text = (
        f"{STANDARDISED}: whatever else at= sets, the start is that of all {number} units that were observed at "
        f"{name} = {centre:g}, outside any absorbing state."
    )
    if not is_reached:
        text += f" Nobody was observed at {wanted:g}, just before the first step. Give start= to choose another."
    return Starters(seen.take(chosen), history[is_living][chosen], remarks=[Remark(text, not is_reached)])


class LastNodes:
    """The histories and spells in which each unit may be at its last visit. A unit that has none gets no forecast.

    Parameters
    ----------
    model : AnyRegression
    timeline : Timeline
        It ends at the last visits.
    needs_duration : bool
        Whether a spell's length must be known.

    Attributes
    ----------
    units, history, duration : int arrays (nodes,)
    """

    def __init__(self, model: AnyRegression, timeline: Timeline, needs_duration: bool) -> None:
        sequences = timeline.panel.sequences
        everyone = np.arange(len(sequences))
        history = sequences.histories_at(everyone, sequences.lengths - 1, model.order)
        duration = np.ones(len(everyone), dtype=np.int64)
        if needs_duration:
            duration = spell_lengths(sequences)[sequences.bounds[1:] - 1]
        # Nothing that follows an absorbing state depends on how it was reached.
        is_absorbed = (sequences.last != GAP) & model.structure.absorbing[sequences.last]
        history[is_absorbed] = sequences.last[is_absorbed]
        duration[is_absorbed] = 1
        is_settled = (history >= 0) & (duration > 0)
        self.units = everyone[is_settled]
        self.history = history[is_settled]
        self.duration = duration[is_settled]

        self._n_settled = len(self.units)
        self._likelihood: RegressionLikelihood | None = None
        uncertain = np.flatnonzero(~is_settled & (sequences.lengths >= model.order))
        if len(uncertain):
            self._add_uncertain(model, timeline, uncertain)

    def _add_uncertain(self, model: AnyRegression, timeline: Timeline, units: Array) -> None:
        """The nodes in which the paths through a unit's last stretch of unseen steps end."""
        timeline = timeline.take(units)
        timeline = replace(timeline, panel=replace(timeline.panel, frequencies=None, move_weights=None, source=None))
        likelihood = model.likelihood_of(timeline, replace(model.rules, sums_gaps=True, motions=model.motions))
        gaps = likelihood.transitions.gaps
        if likelihood.unseen is None or gaps is None or gaps.units is None or gaps.positions is None:
            return
        paths = likelihood.unseen.paths
        last = np.flatnonzero(gaps.positions + gaps.lengths == timeline.panel.sequences.bounds[gaps.units + 1])
        ends = Nodes(*map(np.concatenate, zip(*paths.ends, strict=True)))
        n_ends = np.bincount(ends.stretch, minlength=len(paths.gaps))
        stretch = paths.index[last]
        self._ends = np.argsort(ends.stretch, kind="stable")[ranges(bounds_of(n_ends)[stretch], n_ends[stretch])]
        self._likelihood = likelihood
        self.units = np.append(self.units, np.repeat(units[gaps.units[last]], n_ends[stretch]))
        self.history = np.append(self.history, ends.history[self._ends])
        self.duration = np.append(self.duration, np.maximum(ends.duration[self._ends], 1))

    def chances(self, x: Array, predictors: Predictors) -> Array:
        """The chance (nodes,) of each, given all that is known of its unit. Zero or NaN if the fit cannot say."""
        certain = np.ones(self._n_settled)
        if self._likelihood is None or self._likelihood.unseen is None:
            return certain
        paths = self._likelihood.unseen.paths
        factors = self._likelihood.table(x, predictors).ravel()
        alphas = [alpha for trellis in paths.trellises for alpha in Sweep(trellis, factors).alphas[1:]]
        # The nodes of the stretches that end in a layer are its last.
        of_ends = [alpha[len(alpha) - len(ends.stretch) :] for alpha, ends in zip(alphas, paths.ends, strict=True)]
        return np.append(certain, np.concatenate(of_ends)[self._ends])


def steps_before(fitted: Panel, panel: Panel, needed: Array) -> Array:
    """The steps (units,) from each unit's true start to its first row in a `panel` that may hold only its last rows.

    A unit of the `fitted` panel started where it did there. Any other starts at its first row, but one that has a
    single row, later than the fitted data begin, is refused if it is among the `needed` units.
    """
    before = np.zeros(len(panel.units), dtype=np.int64)
    if fitted.clock is None or panel.clock is None:
        return before
    is_known = np.zeros(len(before), dtype=bool)
    if fitted.has_data and fitted.has_units and fitted.units.is_unique:
        place = fitted.units.get_indexer(panel.units)
        steps = np.round((panel.entry - fitted.entry[place]) / fitted.step).astype(np.int64)
        is_known = (place >= 0) & (steps >= 0)
        state = fitted.sequences.histories_at(place, steps, 1)
        # Ids that were merely used again, as in a simulated panel, contradict the fitted states.
        if (is_known & (state >= 0) & (state != panel.sequences.first)).any():
            is_known[:] = False
        before[is_known] = steps[is_known]
    # Without the data, that beginning is NaN unless all the units shared it.
    is_at_beginning = panel.entry <= fitted.representatives.entry.min()
    is_doubtful = ~is_known & (panel.reach == 1) & ~is_at_beginning
    unknown = needed[is_doubtful[needed]]
    if len(unknown):
        raise ValueError(
            f"The formula uses elapsed, the steps since a unit's start. {panel.name_unit(unknown[0])} has one row, and "
            "the fit does not know when it started. Pass all of its rows, or give at={'elapsed': ...} with the value "
            "at the first step ahead, which is 1 for a unit that has just started."
        )
    return before
