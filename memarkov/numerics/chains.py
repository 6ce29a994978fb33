"""The algebra of Markov chains, on stacks of matrices with shape (..., n, n).

Nothing here subtracts, so results keep their relative accuracy for chains that are nearly absorbing, and
nothing iterates, so periodic and reducible chains need no special care.

A chain of order k moves between histories. A history is its last k states read as a number in base `n_states`,
the latest state as the last digit.
"""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import divide


def reachable(matrices: Array) -> Array:
    """A mask (..., n, n) of whether j can be reached from i in any number of steps, zero included."""
    n = matrices.shape[-1]
    within_one_step = (matrices > 0) | np.eye(n, dtype=bool)
    # Products of floats are far faster than products of booleans.
    reach = within_one_step.astype(np.float32)
    # Each squaring doubles the steps covered, and no shortest path has more than n - 1.
    n_squarings = max(n - 2, 0).bit_length()
    for _ in range(n_squarings):
        reach = np.minimum(reach @ reach, 1)
    return reach > 0


def classify(matrices: Array) -> tuple[Array, Array]:
    """Sort the states into communicating classes.

    Returns
    -------
    leader : array (..., n)
        The first state of each state's class.
    closed : mask (..., n)
        Whether that class can never be left.
    """
    leads_to = reachable(matrices)
    leads_back = leads_to.swapaxes(-1, -2)
    leader = (leads_to & leads_back).argmax(axis=-1)
    closed = (leads_back | ~leads_to).all(axis=-1)
    return leader, np.asarray(closed)


def period(matrix: Array, members: Array) -> int:
    """The period of one communicating class, or 0 if no path returns to it.

    With d the fewest steps from the first member, it is the greatest common divisor of d(i) + 1 - d(j) over
    the possible moves from i to j.

    Parameters
    ----------
    matrix : array (n, n)
    members : array
        The states of the class, as indices or a mask.
    """
    edges = matrix[np.ix_(members, members)] > 0
    depth = np.full(len(edges), -1)
    depth[:1] = 0
    for level in range(len(edges)):
        one_step_on = edges[depth == level].any(axis=0)
        depth[one_step_on & (depth < 0)] = level + 1
    origin, destination = np.nonzero(edges)
    return int(np.gcd.reduce(depth[origin] + 1 - depth[destination]))


def visits_before(matrices: Array, stop: Array) -> Array:
    """Expected visits to j from i, the start counted, before any state in `stop`.

    With Q the moves among the other states, this is the inverse of I - Q. It comes from Gauss-Jordan elimination
    in which each pivot is the sum of the ways out of a state, instead of 1 less the probability of staying.

    Parameters
    ----------
    matrices : array (..., n, n)
    stop : mask (n,) or (..., n)
        Every state must be able to reach one of these.

    Returns
    -------
    array (..., n, n)
        Zero in the rows and columns of `stop`.
    """
    n = matrices.shape[-1]
    going = np.broadcast_to(~stop, matrices.shape[:-1])
    moves = matrices * going[..., None]
    inner_moves = moves * going[..., None, :]
    stopping_moves = moves * ~going[..., None, :]
    # A state in `stop` exits at once, which gives its empty row a pivot of 1.
    exits = np.where(going, stopping_moves.sum(axis=-1), 1.0)
    identity = np.eye(n) * going[..., None]

    # The columns are Q, then the exits, then the identity that turns into the answer.
    work = np.concatenate([inner_moves, exits[..., None], identity], axis=-1)
    answer_start = n + 1
    # With the stack last, each operation runs along long contiguous rows.
    work = np.ascontiguousarray(np.moveaxis(work, (-2, -1), (0, 1)))
    for k in range(n):
        ways_out = slice(k + 1, answer_start)
        # Earlier columns are finished, and later ones of the answer are still zero in this row.
        live = slice(k + 1, answer_start + k + 1)
        work[k, live] /= work[k, ways_out].sum(axis=0)
        work[k, k] = 0
        work[:, live] += work[:, k, None] * work[k, live]
    return np.moveaxis(work[:, answer_start:], (0, 1), (-2, -1))


def limit(matrices: Array) -> Array:
    """The long-run share of time in j from i, which is the limit of the mean of the first powers.

    One state anchors each closed class. The chain arrives at some anchor, and from then on it shares out its time as
    it does within one cycle from that anchor back to it.

    Returns
    -------
    array (..., n, n)
    """
    n = matrices.shape[-1]
    leader, closed = classify(matrices)
    anchor = closed & (leader == np.arange(n))
    visits = visits_before(matrices, anchor)
    at_anchor = np.eye(n) * anchor[..., None]
    into_anchor = matrices * anchor[..., None, :]
    out_of_anchor = matrices * anchor[..., None]
    arrival = at_anchor + visits @ into_anchor
    cycle_visits = at_anchor + out_of_anchor @ visits
    return arrival @ divide(cycle_visits, cycle_visits.sum(axis=-1, keepdims=True))


def mean_passage(matrices: Array, target: Array) -> Array:
    """The mean number of steps to enter the states in `target`, or to return to them.

    It is 1 + P N 1, where N holds the expected visits before the target.

    Parameters
    ----------
    matrices : array (..., n, n)
    target : mask (n,)

    Returns
    -------
    array (..., n)
        By starting state. It is infinite unless arrival is certain.
    """
    can_arrive = (reachable(matrices) & target).any(axis=-1)
    hopeless = np.asarray(~can_arrive)
    visits = visits_before(matrices, target | hopeless)
    lost_at_once = (matrices * hopeless[..., None, :]).sum(axis=-1, keepdims=True)
    lost = lost_at_once + matrices @ (visits @ lost_at_once)
    steps = 1 + matrices @ visits.sum(axis=-1, keepdims=True)
    return np.where(lost > 0, np.inf, steps)[..., 0]


def lift(matrices: Array) -> Array:
    """Write a chain of any order as a first-order chain on its histories.

    Parameters
    ----------
    matrices : array (..., histories, states)

    Returns
    -------
    array (..., histories, histories)
    """
    n_histories, n_states = matrices.shape[-2:]
    if n_histories == n_states:
        return matrices
    history = np.arange(n_histories)[:, None]
    # Append the new state as the last digit, and drop the oldest.
    next_history = (history * n_states + np.arange(n_states)) % n_histories
    square = np.zeros((*matrices.shape[:-1], n_histories))
    square[..., history, next_history] = matrices
    return square


def advance(shares: Array, matrices: Array) -> Array:
    """Move distributions over histories one step on: `shares @ lift(matrices)`, without the square matrices.

    Parameters
    ----------
    shares : array (members, rows, histories)
    matrices : array (members, histories, states)
        A row of NaN is unknown.

    Returns
    -------
    array (members, rows, histories)
        NaN for a distribution that had mass on an unknown row.
    """
    n_histories, n_states = matrices.shape[-2:]
    unknown = np.isnan(matrices[..., :1])
    if unknown.any():
        mass_on_unknown = shares @ unknown.astype(float)
        return np.where(mass_on_unknown > 0, np.nan, advance(shares, np.nan_to_num(matrices)))
    if n_histories == n_states:
        return shares @ matrices
    joint = shares[..., None] * matrices[..., None, :, :]
    by_oldest_state = joint.reshape(*joint.shape[:-2], n_states, n_histories)
    return by_oldest_state.sum(axis=-2)


def current_state(shares: Array, n_states: int) -> Array:
    """The distribution (..., states) of the latest state, from one over histories (..., histories)."""
    return shares.reshape(*shares.shape[:-1], -1, n_states).sum(axis=-2)
