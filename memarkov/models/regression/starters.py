"""Who is followed, and from where: a population from its start, or each unit from its last visit."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.lookup import spell_lengths
from memarkov.data.design.tracks import Anchors
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.likelihood import Predictors, RegressionLikelihood
from memarkov.models.regression.paths import Nodes
from memarkov.numerics.arrays import bounds_of, ranges
from memarkov.population.openings import Openings
from memarkov.population.remarks import Remark, left_out


@dataclass(frozen=True, eq=False)
class Starters:
    """The members of a population.

    Attributes
    ----------
    anchors : Anchors
    openings : Openings or None
        The histories that they were observed in. None if the model or the caller says where they start.
    durations : int array (members,) or None
        The lengths of the spells that they were observed in. None if a spell begins with their first state.
    lead : int
        The steps that the opening history takes up after step 0, before the formula acts.
    remarks : list of Remark
    key : hashable
        What names a standardised start, whose shares have a sampling error. None for any other.
    """

    anchors: Anchors
    openings: Openings | None = None
    durations: Array | None = None
    lead: int = 0
    remarks: list[Remark] = field(default_factory=list)
    key: Hashable = None

    @property
    def weights(self) -> Array:
        return self.anchors.panel.unit_weights[self.anchors.units]

    def take(self, members: Array) -> "Starters":
        """Some of the members."""
        openings = None if self.openings is None else self.openings.take(members)
        durations = None if self.durations is None else self.durations[members]
        return replace(self, anchors=self.anchors.take(members), openings=openings, durations=durations)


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
    openings = Openings(np.eye(len(model.panel.states) ** model.order), history)
    return Starters(anchors, openings, lead=lead, remarks=remarks).take(np.flatnonzero(history >= 0))


class LastGaps(NamedTuple):
    """Units whose last node is uncertain. The arrays give each one's distinct stretch, and how many nodes it has."""

    likelihood: RegressionLikelihood
    stretches: Array
    units: Array
    n_nodes: Array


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
    n_settled : int
        So many come first, and are the only ones of their units.
    last_gaps : LastGaps or None
        What the others follow.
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

        self.n_settled = len(self.units)
        self.last_gaps: LastGaps | None = None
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
        self._ends = ranges(bounds_of(n_ends)[stretch], n_ends[stretch])
        ends = ends.take(np.argsort(ends.stretch, kind="stable")[self._ends])
        self.last_gaps = LastGaps(likelihood, stretch, units[gaps.units[last]], n_ends[stretch])
        self.units = np.append(self.units, np.repeat(self.last_gaps.units, n_ends[stretch]))
        self.history = np.append(self.history, ends.history)
        self.duration = np.append(self.duration, np.maximum(ends.duration, 1))

    def chances(self, x: Array, predictors: Predictors) -> Array:
        """The chance (nodes,) of each, given all that is known of its unit. Zero or NaN if the fit cannot say."""
        certain = np.ones(self.n_settled)
        if self.last_gaps is None:
            return certain
        likelihood = self.last_gaps.likelihood
        assert likelihood.unseen is not None
        return np.append(certain, likelihood.unseen.paths.endings(likelihood.table(x, predictors))[self._ends])
