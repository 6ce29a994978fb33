"""Which observations can be set against which probabilities.

A censored label, or a step on which a unit is only known not to have died, says that the state lies in a set. Whether
the state itself is seen then depends on the state: a death always is, and the living miss visits. So each state is
compared only with the rest of its *stage*, the smallest such set that holds it, and only where the data tell them
apart. Death is then at risk at every step, and a living state at the visits of the living, with its probability given
survival. Without sets there is one stage, which has all the states.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.numerics.arrays import last_marked, ranges


class Stage(NamedTuple):
    """A set of states.

    Attributes
    ----------
    states : bool array (states,)
    compared : bool array (states,)
        Those that lie in no smaller stage.
    decides : bool array (symbols,)
        The timeline's symbols that put a unit in one of those, or in one of the smaller stages.
    """

    states: Array
    compared: Array
    decides: Array


@dataclass(frozen=True, eq=False)
class Trials:
    """The steps at which something is learned of a unit with weight. The arrays are (trials,).

    Attributes
    ----------
    positions, units : int arrays
    symbol : int array
        What is learned, as in `Timeline`.
    origin, destination : int arrays
        The last state that was known before, and the state now, which is `GAP` unless it is known.
    is_single_step : bool array
        Whether the origin was known at the step before.
    copies, weight : arrays
        The unit's frequency, and the product of its sampling weight and the move's own.
    stages : list of Stage
    has_overlaps : bool
        Whether some sets overlap without one holding the other, so that their union stands for them.
    """

    positions: Array
    units: Array
    symbol: Array
    origin: Array
    destination: Array
    is_single_step: Array
    copies: Array
    weight: Array
    stages: list[Stage]
    has_overlaps: bool

    def __len__(self) -> int:
        return len(self.positions)


def find_trials(timeline: Timeline, absorbing: Array, n_earlier: Array) -> Trials:
    """A timeline's trials, which follow the `n_earlier` (units,) steps that are only a unit's past.

    Staying in a state that is `absorbing`, a mask (states,), is none.
    """
    panel = timeline.panel
    sequences = panel.sequences
    sets = timeline.sets
    sizes = sets.sum(axis=1)
    state = np.where(sizes == 1, sets.argmax(axis=1), GAP).astype(np.int16)[timeline.symbols]
    is_trial = (sizes < sets.shape[1])[timeline.symbols]
    is_trial[ranges(sequences.starts, n_earlier + 1)] = False
    weight = np.repeat(np.divide(panel.unit_weights, np.maximum(panel.copies, 1)), sequences.lengths)
    if panel.move_weights is not None:
        weight *= panel.move_weights.values
    positions = np.flatnonzero(is_trial & (weight > 0))

    before = positions - 1
    if sequences.has_gaps:
        before = last_marked(state != GAP)[before]
    origin = state[before]
    symbol = timeline.symbols[positions]
    is_open = ~(absorbing[origin] & sets[symbol, origin])
    positions = positions[is_open]
    units = sequences.owners()[positions]
    nested, has_overlaps = _nested(sets[sizes > 1])
    return Trials(
        positions=positions,
        units=units,
        symbol=symbol[is_open],
        origin=origin[is_open].astype(np.int64),
        destination=state[positions],
        is_single_step=before[is_open] == positions - 1,
        copies=panel.copies[units],
        weight=weight[positions],
        stages=_stages(nested, sets),
        has_overlaps=has_overlaps,
    )


def _nested(sets: Array) -> tuple[Array, bool]:
    """Distinct sets (sets, states) of which any two are apart or nested, and whether some had to be joined for that."""
    sets = np.unique(sets, axis=0)
    shared = sets.astype(np.int64) @ sets.T
    sizes = shared.diagonal()
    crossing = np.argwhere((shared > 0) & (shared < np.minimum.outer(sizes, sizes)))
    if not len(crossing):
        return sets, False
    pair = crossing[0]
    joined, _ = _nested(np.vstack([np.delete(sets, pair, axis=0), sets[pair].any(axis=0)]))
    return joined, True


def _stages(nested: Array, sets: Array) -> list[Stage]:
    is_state = sets.sum(axis=1) == 1
    stages = []
    for states in nested:
        inner = nested[(nested <= states).all(axis=1) & (nested != states).any(axis=1)]
        compared = states & ~inner.any(axis=0)
        is_in_inner = (sets[:, None] <= inner).all(axis=2).any(axis=1)
        decides = is_in_inner | (is_state & (sets <= states).all(axis=1))
        if compared.any():
            stages.append(Stage(states, compared, decides))
    return stages
