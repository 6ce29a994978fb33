"""The one object from which every quantity comes."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import partial
from typing import Protocol, Self

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.data.sequences import distinct
from memarkov.data.timeline import Timeline, build_timeline
from memarkov.exchangeable.cells import BinaryCells
from memarkov.likelihood.rows import Likelihood
from memarkov.likelihood.structure import Structure
from memarkov.numerics.arrays import softmax
from memarkov.population import tables
from memarkov.population.ensemble import Ensemble, UnknownRowError
from memarkov.population.walks import Cast, draw_within, rows_of, walk


class Source(Protocol):
    """What a population needs to know of its model."""

    panel: Panel
    structure: Structure
    conditional: bool
    order: int

    @property
    def covariate_names(self) -> list[Hashable]:
        """The columns that the model's formulas read."""

    def timeline_of(self, panel: Panel, follow_up: bool = True) -> Timeline:
        """What is known of some units' states."""

    def likelihood_along(self, timeline: Timeline) -> Likelihood:
        """The likelihood of just what a timeline says."""

    def likelihood_on(self, panel: Panel) -> Likelihood:
        """The likelihood of some sequences."""

    def likelihood_for(self, panel: Panel) -> Likelihood:
        """The same, but without building that of the model's own panel again."""


class Population(ABC):
    """The units that a model describes, at one value `x` of its coordinates and under one scenario.

    A subclass gives `ensemble`. Everything else follows from that and from the likelihood, and is overridden only where
    a model has a quicker or more exact way, or covariates that a forecast needs. Histories and states are numbers here,
    and results put on the labels.
    """

    def __init__(self, model: Source, x: Array) -> None:
        self.model = model
        self.x = x
        self.n_states = len(model.panel.states)
        self.undetermined: Array | None = None

    def without(self, undetermined: Array | None) -> Self:
        """The same population, whose tables leave out the rows that these coordinates make up."""
        if undetermined is self.undetermined:
            return self
        other = copy.copy(self)
        other.undetermined = undetermined
        return other

    @abstractmethod
    def ensemble(self) -> Ensemble:
        """The population as chains that never change."""

    def matrix(self, steps: int) -> Array:
        """The distribution of the state some steps after each history, (histories, states)."""
        return self.ensemble().matrix(steps)

    def limit(self) -> Array:
        """The long-run share of each state."""
        return self.ensemble().limit()

    def spell_lengths(self) -> Array:
        """The mean length of an unbroken stay that begins at each history."""
        return self.ensemble().by_origin(partial(tables.spell_lengths, self.model.order))[:, 0]

    def occupancy(self, steps: int, start: int | None) -> Array:
        """The share of each state at each step, (steps + 1, states), from the first observation or from a history."""
        ensemble = self.ensemble().starting_in(start)
        lead = self._lead(start)
        later = ensemble.occupancy(max(steps - lead, 0))
        if not lead:
            return later
        return np.vstack([*ensemble.opening_shares(lead), later])[: steps + 1]

    def _lead(self, start: int | None) -> int:
        """How many steps the opening history takes up before the matrices act."""
        return self.model.order - 1 if start is None else 0

    def logpmf(self, panel: Panel) -> Array:
        """Each unit's log-probability, NaN for a new one that leaves a state whose row is not known."""
        logs = self.model.likelihood_for(panel).logpmf(self.x)
        if panel is self.model.panel or self.model.structure.known.all():
            return logs
        timeline = self.model.timeline_of(panel)
        sequences = timeline.panel.sequences
        may_be_unknown = timeline.sets @ ~self.model.structure.known
        leaves_unknown = may_be_unknown[timeline.symbols] & timeline.visits()
        leaves_unknown[sequences.bounds[1:] - 1] = False
        return np.where(np.logical_or.reduceat(leaves_unknown, sequences.starts), np.nan, logs)

    def forecast(self, panel: Panel, steps: int) -> Array:
        """Each unit's state some steps after its last visit, (units, states), as the ratio of two likelihoods."""
        if self.model.covariate_names:
            raise NotImplementedError(
                f"A forecast needs the covariates' future values, so {type(self).__name__} must override forecast."
            )
        return self._forecast_along(self.model.timeline_of(panel, follow_up=False), steps)

    def _forecast_along(self, timeline: Timeline, steps: int) -> Array:
        example, index = distinct(timeline.as_sequences().keys)
        few = timeline.take(example)
        logs = np.empty((len(example), self.n_states))
        for state in range(self.n_states):
            logs[:, state] = self.model.likelihood_along(few.extended(steps, state)).logpmf(self.x)
        shares, total = softmax(logs, axis=1)
        shares[np.isinf(total) | (few.last_sets() @ ~self.model.structure.known)] = np.nan
        return shares[index]

    def draw(self, cast: Cast, rng: np.random.Generator) -> Array:
        """Simulated codes for every position of the cast."""
        ensemble = self.ensemble()
        n = self.n_states
        later_shape = (n,) * (self.model.order - 1)
        # First states by (member, the rest of the opening).
        joint = ensemble.weights[:, None] * ensemble.initial
        joint = joint.reshape(len(joint), n, -1).transpose(1, 0, 2).reshape(n, -1)
        first = cast.first_states(joint.sum(axis=1) / joint.sum(), rng)
        member, *later = np.unravel_index(draw_within(joint, first, rng), (len(ensemble.weights), *later_shape))
        opening = np.column_stack([first, *later])
        return walk(cast.positions.bounds, opening, n, rows_of(ensemble.matrices, member), rng)

    def sequence_probabilities(self, cells: BinaryCells) -> Array:
        """For two states, the probability of one sequence from each cell."""
        model = self.model
        if not model.structure.known.all():
            raise UnknownRowError
        examples = Panel.from_codes(cells.examples(), model.panel.states)
        probabilities = np.exp(model.likelihood_along(build_timeline(examples)).logpmf(self.x))
        if model.conditional:
            probabilities *= model.panel.first_shares[cells.first]
        return probabilities

    def central_moments(self, k: Array, r: Array) -> Array:
        """For two states, the central moments of orders (k, r) of the staying probabilities, (orders, first states)."""
        ensemble = self.ensemble()
        stay = ensemble.matrices.diagonal(axis1=1, axis2=2)
        moments = np.full((len(k), 2), np.nan)
        for first in np.flatnonzero(ensemble.weights @ ensemble.initial).tolist():
            weights = ensemble.starting_in(first).weights
            deviation = stay - weights @ stay
            moments[:, first] = weights @ (deviation[:, :1] ** k * deviation[:, 1:] ** r)
        return moments
