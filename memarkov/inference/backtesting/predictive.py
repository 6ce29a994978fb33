"""Each model's distribution of every step's state, given all that was known of the unit before that step."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.moves import MoveRules, read_moves
from memarkov.data.design.rows import distinct_rows
from memarkov.data.design.transitions import Transitions
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.inference.backtesting.filtering import GapFilter, moves_to_follow
from memarkov.likelihood.layout import read
from memarkov.models.beta.dirichlet import concentrations
from memarkov.models.beta.population import BetaPopulation
from memarkov.models.classes.population import ClassPopulation
from memarkov.models.regression.cases import Cases, opening_origins
from memarkov.models.regression.observations import CovariateRows
from memarkov.models.regression.paths import find_paths
from memarkov.models.regression.population import RegressionPopulation
from memarkov.numerics.arrays import divide, scramble, softmax
from memarkov.population.base import Population
from memarkov.population.chains import ChainPopulation
from memarkov.population.law import LawPopulation

# The row of a position that has no prediction.
NO_ROW = -1


class Predictive(ABC):
    """The predictions along one timeline. What does not depend on the parameters is worked out once.

    Attributes
    ----------
    row : int array (positions,)
        Each position's row of `table`, or `NO_ROW`.
    """

    row: Array

    @abstractmethod
    def table(self, x: Array) -> Array:
        """The distinct predictions (rows, states) at coordinates `x`, with NaN where the model has none."""


def predictive_of(population: Population, timeline: Timeline) -> Predictive:
    """The predictions of a population's model. One without a quicker way gets them from its likelihood."""
    if isinstance(population, RegressionPopulation):
        return _Regression(population, timeline)
    if isinstance(population, ChainPopulation):
        if len(population.shares) == 1:
            return _Chain(population, timeline)
        return _Classes(population, timeline)
    if isinstance(population, BetaPopulation):
        return _Urns(population, timeline)
    sequences = timeline.panel.sequences
    elapsed = sequences.elapsed()
    is_wanted = (elapsed > 0) & (sequences.codes != GAP)
    if isinstance(population, LawPopulation):
        is_wanted &= elapsed < population.horizon.length
    return _Ratios(population, timeline, np.flatnonzero(is_wanted))


def _sums_before(values: Array, sequences: Sequences) -> Array:
    """For values (..., positions), the sums over each unit's earlier positions."""
    before = np.cumsum(values, axis=-1) - values
    return np.asarray(before - np.repeat(before[..., sequences.starts], sequences.lengths, axis=-1))


def _keep_absorbed(row: Array, timeline: Timeline, absorbing: Array, first_row: int) -> None:
    """Send the steps from a state that is `absorbing` to an identity matrix, which begins at `first_row`."""
    sequences = timeline.panel.sequences
    # `GAP` picks the last entry.
    is_absorbed = np.append(absorbing, False)[sequences.codes]
    is_absorbed[sequences.bounds[1:] - 1] = False
    absorbed = np.flatnonzero(is_absorbed)
    row[absorbed + 1] = first_row + sequences.codes[absorbed].astype(np.int64)


class _Chain(Predictive):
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
        _keep_absorbed(self.row, timeline, structure.absorbing, identity)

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


class _Classes(Predictive):
    """Classes of chains, weighed at each step by their posterior so far. Each position has a row of its own."""

    def __init__(self, population: ChainPopulation, timeline: Timeline) -> None:
        self._population = population
        self._timeline = timeline
        self._chain = _Chain(population, timeline)
        self._has_row = self._chain.row != NO_ROW
        self.row = np.where(self._has_row, np.arange(len(self._has_row)), NO_ROW)
        self._design = None
        if isinstance(population, ClassPopulation):
            self._design = population.model.membership_design(timeline.panel)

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
        if isinstance(population, ClassPopulation) and self._design is not None:
            shares = np.exp(population.model.slots.prior(self._design).logs(x))
            otherwise = shares
        joint = shares * opening[:, first]
        return np.where(joint.any(axis=0), joint, otherwise)

    def table(self, x: Array) -> Array:
        timeline = self._timeline
        sequences = timeline.panel.sequences
        row = self._chain.row
        prior = self._prior(x)
        tables = np.array([self._chain.of_class(x, member) for member in range(len(prior))])
        # The chance of each symbol from each row. A step without a prediction says nothing of the class.
        chances = np.nan_to_num(tables @ timeline.sets.T, nan=1.0).reshape(len(prior), -1)
        n_symbols = len(timeline.sets)
        outcome = row * n_symbols + timeline.symbols % n_symbols
        is_zero = chances <= 0
        logs = np.log(np.where(is_zero, 1, chances)).take(outcome, axis=1) * self._has_row
        logs = _sums_before(logs, sequences)
        logs += np.repeat(np.log(np.where(prior > 0, prior, 1)), sequences.lengths, axis=1)
        if is_zero.any() or not prior.all():
            # The classes that rule out the fewest of a unit's moves remain, so that one such move does not end it.
            n_zeros = _sums_before((is_zero.take(outcome, axis=1) & self._has_row).astype(np.int32), sequences)
            n_zeros[np.repeat(prior <= 0, sequences.lengths, axis=1)] = len(row)
            logs[n_zeros > n_zeros.min(axis=0)] = -np.inf
        posterior, _ = softmax(logs, axis=0)
        mixed = np.zeros((len(row), tables.shape[-1]))
        for share, table in zip(posterior, tables, strict=True):
            part = table.take(row, axis=0)
            if np.isnan(table).any():
                part[share == 0] = 0
            part *= share[:, None]
            mixed += part
        return mixed


class _Regression(Predictive):
    """A regression. Its rows are each origin's distinct covariate rows, the identity, and the steps of the gaps."""

    def __init__(self, population: RegressionPopulation, timeline: Timeline) -> None:
        model = population.model
        structure = model.structure
        self._population = population
        # Even if the fit used only the pairs: leaving out the moves across gaps could bias the comparison.
        transitions = read_moves(timeline, replace(model.rules, sums_gaps=True))
        cases = Cases.of(timeline.panel, transitions, moves_to_follow(structure.moves))
        rows = CovariateRows.of(model.design, model.design.evaluate(cases.columns), len(cases))
        paths = cases.paths

        self.row = np.full(len(timeline.symbols), NO_ROW)
        self._row_of_site = np.zeros(0 if paths is None else paths.n_sites, dtype=np.int64)
        self._designs: dict[int, Array] = {}
        n_rows = 0
        for origin in self._origins(cases):
            moves = transitions if origin >= 0 else transitions.openings
            assert moves is not None
            assert moves.positions is not None
            positions = moves.positions[moves.from_origin(origin)]
            own_rows: Array | np.int64 = np.int64(n_rows)
            site_rows = own_rows
            self._designs[origin] = np.ones((1, 1))
            if origin >= 0:
                part = rows.part(cases.from_origin(origin))
                self._designs[origin] = part.design
                own_rows, site_rows = np.split(n_rows + part.row_of_each(), [len(positions)])
            self.row[positions] = own_rows
            if paths is not None:
                self._row_of_site[paths.sites_from(origin)] = site_rows
            n_rows += self._designs[origin].shape[1]

        self._filter = None
        if paths is not None and transitions.gaps is not None:
            self._filter = GapFilter(transitions.gaps, paths, structure.moves)
            positions, gap_rows = self._filter.places()
            self.row[positions] = n_rows + population.n_states + gap_rows
        _keep_absorbed(self.row, timeline, structure.absorbing, n_rows)

    @staticmethod
    def _origins(cases: Cases) -> list[int]:
        return [*opening_origins(cases), *np.flatnonzero(np.bincount(cases.origin)).tolist()]

    def table(self, x: Array) -> Array:
        rows = replace(self._population.rows, x=x)
        by_origin = [rows.at(origin, design).T for origin, design in self._designs.items()]
        table = np.vstack([*by_origin, np.eye(self._population.n_states)])
        if self._filter is None:
            return table
        return np.vstack([table, self._filter.predictions(table[self._row_of_site])])


class _Ratios(Predictive):
    """Any model without covariates or sets: the likelihoods of each distinct past, followed by each state."""

    def __init__(self, population: Population, timeline: Timeline, positions: Array) -> None:
        sequences = timeline.panel.sequences
        n = population.n_states
        self._n = n
        self.row = np.full(len(sequences.codes), NO_ROW)
        self._likelihood = None
        if not len(positions):
            return
        elapsed = sequences.elapsed()
        pasts = _sums_before(scramble(elapsed * (n + 1) + sequences.codes - GAP), sequences)
        example, self.row[positions] = distinct(pasts[positions])
        ends = np.repeat(positions[example], n)
        followed = sequences.take(sequences.owner(ends), elapsed[ends] + 1)
        followed.codes[followed.bounds[1:] - 1] = np.tile(np.arange(n), len(example))
        self._likelihood = population.model.likelihood_on(Panel.from_codes(followed, timeline.panel.states))

    def table(self, x: Array) -> Array:
        if self._likelihood is None:
            return np.zeros((0, self._n))
        shares, total = softmax(self._likelihood.logpmf(x).reshape(-1, self._n), axis=1)
        shares[~np.isfinite(total)] = np.nan
        return shares


class _Urns(Predictive):
    """A beta mixture. Up to a unit's first gap, each row is an urn to which the unit's own moves are added."""

    def __init__(self, population: BetaPopulation, timeline: Timeline) -> None:
        sequences = timeline.panel.sequences
        codes = sequences.codes
        n = population.n_states
        self._slots = population.model.slots
        is_move = (sequences.elapsed() > 0) & (codes != GAP)
        follows_gap = _sums_before((codes == GAP).astype(np.int64), sequences) > 0
        self._after_gaps = _Ratios(population, timeline, np.flatnonzero(is_move & follows_gap))

        positions = np.flatnonzero(is_move & ~follows_gap)
        positions = positions[np.argsort(codes[positions - 1].astype(np.uint8), kind="stable")]
        origin = codes[positions - 1].astype(np.int64)
        # Each unit's moves from one origin are now a run.
        run = origin * len(sequences) + sequences.owners()[positions]
        bounds = np.append(np.flatnonzero(np.diff(run, prepend=-1)), len(run))
        runs = Sequences(codes[positions], bounds, n)
        counts = _sums_before((runs.codes == np.arange(n)[:, None]).astype(np.int32), runs).T
        example, index = distinct_rows([origin, counts], len(origin))
        self._origin = origin[example]
        self._counts = counts[example]
        self.row = np.where(self._after_gaps.row == NO_ROW, NO_ROW, self._after_gaps.row + len(example))
        self.row[positions] = index

    def table(self, x: Array) -> Array:
        alpha = concentrations(*self._slots.rows(x))[self._origin]
        # A move that the fit rules out stays so, even for a unit that has made it.
        urns = alpha + self._counts * (alpha > 0)
        return np.vstack([urns / urns.sum(axis=1, keepdims=True), self._after_gaps.table(x)])
