"""The algebra of Markov chains, on stacks of matrices with shape (..., n, n).

Nothing here subtracts, so results keep their relative accuracy for chains that are nearly absorbing, and
nothing iterates, so periodic and reducible chains need no special care.
"""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import divide


def reachable(matrices: Array) -> Array:
    """Whether j can be reached from i in any number of steps, zero included."""
    n = matrices.shape[-1]
    reach = ((matrices > 0) | np.eye(n, dtype=bool)).astype(np.float32)
    for _ in range(max(n - 2, 0).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return reach > 0


def classify(matrices: Array) -> tuple[Array, Array]:
    """For each state, the first state of its communicating class, and whether that class is closed."""
    reach = reachable(matrices)
    back = reach.swapaxes(-1, -2)
    return (reach & back).argmax(axis=-1), np.asarray((back | ~reach).all(axis=-1))


def period(matrix: Array, members: Array) -> int:
    """The period of one communicating class, or 0 if no path returns to it."""
    edges = matrix[np.ix_(members, members)] > 0
    depth = np.where(np.arange(len(edges)) == 0, 0, -1)
    for level in range(len(edges)):
        depth[edges[depth == level].any(axis=0) & (depth < 0)] = level + 1
    origin, destination = np.nonzero(edges)
    return int(np.gcd.reduce(depth[origin] + 1 - depth[destination]))


def visits_before(matrices: Array, stop: Array) -> Array:
    """Expected visits to j from i, the start counted, before any state in the mask `stop`.

    Every state must be able to reach one. This is Gauss-Jordan elimination in which each pivot is the sum
    of the ways out of a state, instead of 1 less the probability of staying.
    """
    n = matrices.shape[-1]
    going = np.broadcast_to(~stop, matrices.shape[:-1])
    moves = matrices * going[..., None]
    exits = (moves * ~going[..., None, :]).sum(axis=-1) + ~going
    work = np.concatenate([moves * going[..., None, :], exits[..., None], np.eye(n) * going[..., None]], axis=-1)
    # With the stack last, each operation runs along long contiguous rows.
    work = np.ascontiguousarray(np.moveaxis(work, (-2, -1), (0, 1)))
    for k in range(n):
        live = slice(k + 1, n + k + 2)
        work[k, live] /= work[k, k + 1 : n + 1].sum(axis=0)
        work[k, k] = 0
        work[:, live] += work[:, k, None] * work[k, live]
    return np.moveaxis(work[:, n + 1 :], (0, 1), (-2, -1))


def limit(matrices: Array) -> Array:
    """The long-run share of time in j from i."""
    n = matrices.shape[-1]
    leader, closed = classify(matrices)
    anchor = closed & (leader == np.arange(n))
    visits = visits_before(matrices, anchor)
    stay = np.eye(n) * anchor[..., None]
    arrival = stay + visits @ (matrices * anchor[..., None, :])
    cycle = stay + (matrices * anchor[..., None]) @ visits
    return arrival @ divide(cycle, cycle.sum(axis=-1, keepdims=True))


def mean_passage(matrices: Array, target: Array) -> Array:
    """The mean steps to enter the states in the mask `target`, or to return: infinite unless that is certain."""
    hopeless = np.asarray(~(reachable(matrices) & target).any(axis=-1))
    visits = visits_before(matrices, target | hopeless)
    direct = (matrices * hopeless[..., None, :]).sum(axis=-1, keepdims=True)
    lost = direct + matrices @ (visits @ direct)
    return np.where(lost > 0, np.inf, 1 + matrices @ visits.sum(axis=-1, keepdims=True))[..., 0]


def lift(matrices: Array) -> Array:
    """Square matrices on histories, from matrices of histories by next states."""
    n_histories, n_states = matrices.shape[-2:]
    if n_histories == n_states:
        return matrices
    history = np.arange(n_histories)[:, None]
    square = np.zeros((*matrices.shape[:-1], n_histories))
    square[..., history, (history * n_states + np.arange(n_states)) % n_histories] = matrices
    return square


def advance(shares: Array, matrices: Array) -> Array:
    """Move distributions (members, rows, histories) one step by matrices (members, histories, states).

    A distribution with mass on a row of NaN becomes NaN.
    """
    n_histories, n_states = matrices.shape[-2:]
    unknown = np.isnan(matrices[..., :1])
    if unknown.any():
        lost = shares @ unknown.astype(float) > 0
        return np.where(lost, np.nan, advance(shares, np.nan_to_num(matrices)))
    if n_histories == n_states:
        return shares @ matrices
    joint = shares[..., None] * matrices[..., None, :, :]
    return joint.reshape(*joint.shape[:-2], n_states, n_histories).sum(axis=-2)


def current_state(shares: Array, n_states: int) -> Array:
    """The distribution of the last state of a history."""
    return shares.reshape(*shares.shape[:-1], -1, n_states).sum(axis=-2)
