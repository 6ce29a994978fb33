"""States at which the rows stop, such as death. The length of a unit that ends there says nothing of its follow-up."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel_data import PanelData
from memarkov.numerics.arrays import divide

# A time that rounding has put this share of a step short of the grid is on it.
_SLACK = 1e-6


def longest_follow_up(panel: PanelData, lengths: Array) -> Array:
    """The most steps (units,) that each could have had: as many as the longest of `lengths`, up to the last time."""
    is_counted = panel.copies > 0
    last_time = panel.ticks(np.arange(len(lengths)), lengths - 1)[is_counted].max()
    until_last_time = np.floor((last_time - panel.entry) / panel.step + _SLACK).astype(np.int64) + 1
    return np.maximum(np.minimum(until_last_time, lengths[is_counted].max()), lengths)


def entries(panel: PanelData, states: Array) -> tuple[Array, Array, Array]:
    """The units that are seen in any of a mask of `states`, and for each the step and the state of the first time."""
    sequences = panel.sequences
    # `GAP` picks the last entry.
    positions = np.flatnonzero(np.append(states, False)[sequences.codes])
    owners = sequences.owner(positions)
    is_first = np.diff(owners, prepend=-1) > 0
    units = owners[is_first]
    positions = positions[is_first]
    return units, positions - sequences.starts[units], sequences.codes[positions]


def closed_states(panel: PanelData) -> Array:
    """A mask (states,) of those that are seen, and that nobody leaves."""
    counts = panel.counts if panel.move_weights is None else panel.sequences.counts(panel.weights)
    is_left = (counts.all_moves * ~np.eye(len(panel.states), dtype=bool)).any(axis=1)
    return np.asarray(~is_left & (counts.observations > 0))


def stopping_states(panel: PanelData) -> Array:
    """A mask (states,) of those that nobody leaves, and after which most units have no row though there was time.

    Without such units nothing tells an absorbing state from one that was reached too late to be left.
    """
    n = len(panel.states)
    is_closed = closed_states(panel)
    if panel.is_count_table or not is_closed.any():
        return np.zeros(n, dtype=bool)
    units, step, state = entries(panel, is_closed)
    n_steps = step + 1
    if panel.is_continuous:
        ends = panel.ticks(np.arange(len(panel.reach)), panel.reach - 1)
        had_time = panel.ticks(units, step) < ends.max()
    else:
        had_time = n_steps < longest_follow_up(panel, panel.reach)[units]
    copies = panel.copies[units] * (panel.unit_weights[units] > 0)
    goes_on = n_steps < panel.reach[units]
    n_stopping = np.bincount(state, copies * (had_time & ~goes_on), minlength=n)
    return np.asarray(n_stopping > np.bincount(state, copies * goes_on, minlength=n))


def carried_counts(panel: PanelData, counts: Array, stops: Array, lengths: Array) -> Array:
    """Counts by step and state in which the absorbed stay for as long as the others are followed.

    The share that is absorbed by each step is Aalen and Johansen's, so dropouts and late entries do not bias it.
    Counting all the absorbed would overstate it, since only the others drop out.

    Parameters
    ----------
    panel : PanelData
    counts : array (steps, states)
        The weight of the units that are seen in each state, by steps since their first observation.
    stops : bool array (states,)
    lengths : int array (units,)
        The steps in which an entry to one of those states would have been recorded.
    """
    n_steps, n = counts.shape
    weights = panel.unit_weights
    units, step, state = entries(panel, stops)
    lengths = lengths.copy()
    lengths[units] = step + 1
    at_risk = np.bincount(lengths - 1, weights, minlength=n_steps)[::-1].cumsum()[::-1][:n_steps]
    cells = step * n + state
    entering = np.bincount(cells, weights[units], minlength=n_steps * n)[: n_steps * n].reshape(n_steps, n)
    hazards = divide(entering, at_risk[:, None])
    outside = np.cumprod(1 - hazards.sum(axis=1))
    absorbed = np.cumsum(np.append(1, outside[:-1])[:, None] * hazards, axis=0)

    others = counts * ~stops
    # So many units would be seen if nobody were absorbed. Once all are, that is everyone.
    is_everyone = outside < 1e-12
    n_seen = np.where(is_everyone, weights.sum(), divide(others.sum(axis=1), outside))
    return others + n_seen[:, None] * absorbed
