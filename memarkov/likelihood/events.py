"""Sequences as the events of a chain of some order.

Where the history is known, a step is a plain count of one entry of the chain's *table*: its opening distribution, and
then its matrix. From a gap or a set of states until the history is known again, or the unit ends, the steps form one
event, a sum over what is unseen.

The opening of a higher order holds several moves, which move weights must tell apart. Each *prefix* of it is then an
event too, and the log-probability of a move is that of the states up to it, less that of the prefix before it.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.sequences import Patterns, Sequences, distinct
from memarkov.data.states import GAP, recode
from memarkov.data.timeline import Timeline
from memarkov.likelihood.completions import WorkLimitError
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import TableKernel
from memarkov.likelihood.powers import GapPowers
from memarkov.likelihood.stretches import Stretches
from memarkov.numerics.arrays import Matrix, assemble, bounds_of, ranges, tally

Unseen = GapPowers | Forward


class Terms(NamedTuple):
    """The terms of a log-likelihood, each the log-probability of an event. All are arrays (terms,).

    Attributes
    ----------
    events, units : int arrays
    positions : int array
        Where each one's first step ends. Its weight and its cluster are those of that position, since any later
        one could depend on the outcome.
    signs : array
        -1 for a prefix that is taken away, and otherwise 1.
    """

    events: Array
    units: Array
    positions: Array
    signs: Array


class ChainEvents:
    """The events of some sequences, or of a timeline.

    Attributes
    ----------
    width : int
        The entries of the table. They are the first events, and the rows of `unseen` follow.
    unseen : GapPowers or Forward
    size : int
        The number of events.
    step_weights : array (positions,) or None
        Those of a timeline's panel.
    """

    def __init__(self, data: Sequences | Timeline, order: int) -> None:
        sequences = data if isinstance(data, Sequences) else data.panel.sequences
        n = sequences.n_states
        self.sequences = sequences
        self.order = order
        self.width = n**order * (n + 1)
        self.unseen: Unseen
        self.step_weights = None if isinstance(data, Sequences) else data.panel.step_weights
        n_prefixes = None
        if self.step_weights is not None and order > 1:
            n_prefixes = _count_prefixes(sequences, order)
        self._prefixes = np.zeros(0, dtype=np.int64)
        # The sequences count their own first-order events, and keep them for every model.
        self._are_plain = False
        if isinstance(data, Timeline) and data.has_sets:
            self.ids, self._prefixes, self.unseen = _timeline_events(data, order, n_prefixes)
        elif order == 1:
            self._are_plain = True
            self.ids = sequences.events.ids
            self.unseen = GapPowers(sequences.events.gaps, n)
        else:
            self.ids, self._prefixes, self.unseen = _history_events(sequences, order, sequences, None, n_prefixes)
        self.size = self.width + len(self.unseen)

    @cached_property
    def patterns(self) -> Patterns:
        """The distinct rows of event counts."""
        if self._are_plain:
            return self.sequences.patterns
        return self.sequences.count_events(self.ids, self.size)

    @cached_property
    def _unweighted_totals(self) -> Array:
        if self._are_plain:
            return self.sequences.totals(None)
        return tally(self.ids, self.size + 1)[:-1].astype(float)

    @cached_property
    def terms(self) -> Terms:
        """The units' events one by one, for whatever differs between the moves of a unit."""
        sequences = self.sequences
        ends = np.flatnonzero(self.ids < self.size)
        units = sequences.owners()[ends]
        n_prefixes = _count_prefixes(sequences, self.order)
        positions = np.append(0, ends[:-1] + 1)
        is_opening = np.diff(units, prepend=-1) > 0
        positions[is_opening] = sequences.starts + n_prefixes
        terms = Terms(self.ids[ends].astype(np.int64), units, positions, np.ones(len(ends)))
        if not len(self._prefixes):
            return terms
        prefix_ends = ranges(sequences.starts, n_prefixes)
        added = Terms(self._prefixes, sequences.owners()[prefix_ends], prefix_ends, np.ones(len(prefix_ends)))
        taken_away = added._replace(positions=prefix_ends + 1, signs=-added.signs)
        return Terms(*map(np.concatenate, zip(terms, added, taken_away, strict=True)))

    @cached_property
    def weighted_counts(self) -> Matrix:
        """Each unit's count of each event under the move weights, (units, events)."""
        assert self.step_weights is not None
        terms = self.terms
        weights = terms.signs * self.step_weights[terms.positions]
        return assemble(weights, terms.units, terms.events, (len(self.sequences), self.size))

    def totals(self, weights: Array | None) -> Array:
        """The count of each event, under these weights of the units and any of the moves."""
        if self.step_weights is not None:
            if weights is None:
                weights = np.ones(len(self.sequences))
            return weights @ self.weighted_counts
        if weights is None:
            return self._unweighted_totals
        return self.patterns.weigh(weights) @ self.patterns.counts


def _count_prefixes(sequences: Sequences, order: int) -> Array:
    """How many of each unit's first states are seen before the last step of its opening, or before a gap in it."""
    counts = np.minimum(sequences.lengths, order) - 1
    for step in reversed(range(1, order - 1)):
        units = np.flatnonzero(counts > step)
        counts[units[sequences.codes[sequences.starts[units] + step] == GAP]] = step
    return counts


def _timeline_events(timeline: Timeline, order: int, n_prefixes: Array | None) -> tuple[Array, Array, Forward]:
    """As `_history_events`. A set of one state is that state, so that its steps can be counted."""
    sets = timeline.sets[:-1]
    state_of_symbol = np.where(sets.sum(axis=1) == 1, sets.argmax(axis=1), GAP)
    known = replace(timeline.panel.sequences, codes=recode(timeline.symbols, state_of_symbol))
    return _history_events(known, order, timeline.as_sequences(), timeline.sets, n_prefixes)


def _history_events(
    sequences: Sequences, order: int, symbols: Sequences, sets: Array | None, n_prefixes: Array | None
) -> tuple[Array, Array, Forward]:
    """The event that ends at each position, or one past them all if none does; that of each prefix; and the stretches.

    `symbols` and `sets` say what is known at the same positions, as in `Stretches.of`. `n_prefixes` is the number
    that each unit needs, if any does.
    """
    n_histories = sequences.n_states**order
    width = n_histories * (sequences.n_states + 1)
    ids = np.full(len(sequences.codes), -1, dtype=np.int32)

    settled, histories = sequences.windows(order)
    is_opening = settled - sequences.starts[sequences.owners()[settled]] == order - 1
    ids[settled[is_opening]] = histories[is_opening]
    moved, moves = sequences.windows(order + 1)
    ids[moved] = n_histories + moves

    ends, symbols, opens = _find_stretches(symbols, order, settled, has_event=ids >= 0)
    if n_prefixes is not None:
        prefixes = sequences.take(np.repeat(np.arange(len(sequences)), n_prefixes), ranges(1, n_prefixes))
        bounds = bounds_of(np.append(symbols.lengths, prefixes.lengths))
        symbols = replace(symbols, codes=np.append(symbols.codes, prefixes.codes), bounds=bounds)
        opens = np.append(opens, np.ones(len(prefixes), dtype=bool))
    example, index = distinct(symbols.keys + opens.astype(np.uint64))
    _check_work(symbols.lengths[example], order, n_histories * width)
    stretches = Stretches.of(symbols.take(example), opens[example], order, sets)
    of_ends, of_prefixes = np.split(width + index, [len(ends)])
    ids[ends] = of_ends
    ids[ids < 0] = width + len(stretches)
    return ids, of_prefixes, Forward(TableKernel(n_histories, sequences.n_states), stretches)


def _check_work(lengths: Array, order: int, work_per_step: int) -> None:
    """Refuse stretches whose Hessian would take too long."""
    n_steps = np.maximum(lengths - order, 0) + 1
    if float(n_steps.sum()) * work_per_step > limits.FORWARD_WORK:
        raise WorkLimitError(limits.FORWARD_WORK)


def _find_stretches(
    sequences: Sequences, order: int, settled: Array, has_event: Array
) -> tuple[Array, Sequences, Array]:
    """Where each stretch ends, its symbols with the history before it, and whether it begins a sequence."""
    # The likelihood splits wherever the history is known, and at the end of each sequence.
    is_cut = np.zeros(len(sequences.codes), dtype=bool)
    is_cut[settled] = True
    is_cut[sequences.bounds[1:] - 1] = True
    cuts = np.flatnonzero(is_cut)
    closing = np.flatnonzero(~has_event[cuts])
    ends = cuts[closing]
    previous = np.where(closing > 0, cuts[closing - 1], -1)
    unit_starts = sequences.starts[sequences.owner(ends)]
    opens = previous < unit_starts
    begins = np.where(opens, unit_starts, previous - order + 1)
    lengths = ends - begins + 1
    symbols = replace(sequences, codes=sequences.codes[ranges(begins, lengths)], bounds=bounds_of(lengths))
    return ends, symbols, opens
