"""The one-step predictions of a chain of any order, and of classes of such chains."""

from collections.abc import Callable

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.moves import MoveRules, read_moves
from memarkov.data.design.transitions import Transitions
from memarkov.data.timeline import Timeline
from memarkov.likelihood.layout import read
from memarkov.models.regression.filtering import GapFilter, moves_to_follow
from memarkov.models.regression.paths import find_paths
from memarkov.numerics.arrays import divide
from memarkov.population.chains import ChainPopulation
from memarkov.population.predictive import NO_ROW, Predictive, keep_absorbed, mixed_by_posterior


class ChainPredictive(Predictive):
    """One chain of any order. Its rows are the histories, the openings, the identity, and the steps of the gaps."""

    def __init__(self, population: ChainPopulation, timeline: Timeline) -> None:
        model = population.model
        structure = model.structure
        self._slots = population.chains
        self._n = population.n_states
        self._order = model.order
        self._n_histories = self._n**model.order
        transitions = read_moves(timeline, MoveRules([], model.order, structure.absorbing, True, None))

        codes = timeline.panel.sequences.codes
        self.row = np.full(len(codes), NO_ROW)
        self.row[transitions.positions] = self._histories(codes, transitions)
        if transitions.openings is not None:
            self.row[transitions.openings.positions] = self._n_histories - transitions.openings.origin
        # An `opening_origin` is a history of fewer states with a leading digit of 1.
        self._n_openings = 2 * self._n ** (model.order - 1)
        identity = self._n_histories + self._n_openings
        self._filter = None
        if transitions.gaps is not None:
            paths = find_paths(transitions.gaps, moves_to_follow(structure.moves))
            self._filter = GapFilter(transitions.gaps, paths, structure.moves)
            positions, rows = self._filter.places()
            self.row[positions] = identity + self._n + rows
            sites = paths.sites
            self._row_of_site = np.where(sites.origin < 0, self._n_histories - sites.origin, sites.history)
        keep_absorbed(self.row, timeline, structure.absorbing, identity)

    def _histories(self, codes: Array, pairs: Transitions) -> Array:
        assert pairs.positions is not None
        history = np.zeros(len(pairs.positions), dtype=np.int64)
        for back in range(self._order, 0, -1):
            # Behind an absorbing state the history may be unseen, and any will do.
            history = history * self._n + np.maximum(codes[pairs.positions - back], 0)
        return history

    def table(self, x: Array) -> Array:
        return self.of_class(x, 0)

    def of_class(self, x: Array, member: int) -> Array:
        """`table`, for one of a stack of chains."""
        n = self._n
        matrix = np.where(self._slots.known[:, None], read(x, self._slots.matrix[member]), np.nan)
        openings = np.full((self._n_openings, n), np.nan)
        joint = read(x, self._slots.opening[member])
        for length in range(1, self._order):
            onward = joint.reshape(n**length, n, -1).sum(axis=2)
            openings[n**length : 2 * n**length] = divide(onward, onward.sum(axis=1, keepdims=True), np.nan)
        table = np.vstack([matrix, openings, np.eye(n)])
        if self._filter is None:
            return table
        return np.vstack([table, self._filter.predictions(table[self._row_of_site])])


class ClassPredictive(Predictive):
    """Classes of chains, weighed at each step by their posterior so far. Each position has a row of its own.

    `log_shares` gives the units' own log class shares (classes, units) at some coordinates, if those have covariates.
    """

    def __init__(
        self, population: ChainPopulation, timeline: Timeline, log_shares: Callable[[Array], Array] | None = None
    ) -> None:
        self._population = population
        self._timeline = timeline
        self._chain = ChainPredictive(population, timeline)
        self.row = np.where(self._chain.row != NO_ROW, np.arange(len(self._chain.row)), NO_ROW)
        self._log_shares = log_shares

    def _prior(self, x: Array) -> Array:
        """The class probabilities (classes, units) given the first state, or without it if nobody started there."""
        population = self._population
        model = population.model
        first = self._timeline.panel.sequences.first
        opening = read(x, population.chains.opening)
        opening = opening.reshape(len(opening), population.n_states, -1).sum(axis=2)
        shares = read(x, population.shares)[:, None]
        if model.conditional:
            opening = opening * model.panel.first_shares
        otherwise = shares * opening.sum(axis=1, keepdims=True)
        if self._log_shares is not None:
            shares = np.exp(self._log_shares(x))
            otherwise = shares
        joint = shares * opening[:, first]
        return np.where(joint.any(axis=0), joint, otherwise)

    def table(self, x: Array) -> Array:
        prior = self._prior(x)
        tables = np.array([self._chain.of_class(x, member) for member in range(len(prior))])
        return mixed_by_posterior(tables, self._chain.row, prior, self._timeline)
