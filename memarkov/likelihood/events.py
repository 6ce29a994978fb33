"""Sequences as the events of a chain of some order.

Where the history is known, a step is a plain count of one entry of the chain's *table*: its opening distribution, and
then its matrix. From a gap or a set of states until the history is known again, or the unit ends, the steps form one
event, a sum over what is unseen.
"""

from dataclasses import replace
from functools import cached_property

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
from memarkov.numerics.arrays import bounds_of, ranges, tally

Unseen = GapPowers | Forward


class ChainEvents:
    """The events of some sequences, or of a timeline.

    Attributes
    ----------
    width : int
        The entries of the table. They are the first events, and the rows of `unseen` follow.
    unseen : GapPowers or Forward
    size : int
        The number of events.
    """

    def __init__(self, data: Sequences | Timeline, order: int) -> None:
        sequences = data if isinstance(data, Sequences) else data.panel.sequences
        n = sequences.n_states
        self.sequences = sequences
        self.order = order
        self.width = n**order * (n + 1)
        self.unseen: Unseen
        # The sequences count their own first-order events, and keep them for every model.
        self._are_plain = False
        if isinstance(data, Timeline) and data.has_sets:
            self.ids, self.unseen = _timeline_events(data, order)
        elif order == 1:
            self._are_plain = True
            self.ids = sequences.events.ids
            self.unseen = GapPowers(sequences.events.gaps, n)
        else:
            self.ids, self.unseen = _history_events(sequences, order, sequences, None)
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

    def totals(self, weights: Array | None) -> Array:
        """The weighted count of each event."""
        if weights is None:
            return self._unweighted_totals
        return self.patterns.weigh(weights) @ self.patterns.counts


def _timeline_events(timeline: Timeline, order: int) -> tuple[Array, Forward]:
    """As `_history_events`. A set of one state is that state, so that its steps can be counted."""
    sets = timeline.sets[:-1]
    state_of_symbol = np.where(sets.sum(axis=1) == 1, sets.argmax(axis=1), GAP)
    known = replace(timeline.panel.sequences, codes=recode(timeline.symbols, state_of_symbol))
    return _history_events(known, order, timeline.as_sequences(), timeline.sets)


def _history_events(sequences: Sequences, order: int, symbols: Sequences, sets: Array | None) -> tuple[Array, Forward]:
    """The event that ends at each position, or one past them all if none does; and the distinct stretches.

    `symbols` and `sets` say what is known at the same positions, as in `Stretches.of`.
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
    example, index = distinct(symbols.keys + opens.astype(np.uint64))
    _check_work(symbols.lengths[example], order, n_histories * width)
    stretches = Stretches.of(symbols.take(example), opens[example], order, sets)
    ids[ends] = width + index
    ids[ids < 0] = width + len(stretches)
    return ids, Forward(TableKernel(n_histories, sequences.n_states), stretches)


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
