"""Ways to lump the seen states together, as starts for a hidden chain.

If each seen state belongs to one hidden state alone, the likelihood needs only the counts of the seen moves. So many
such partitions can be improved and ranked at almost no cost.
"""

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.data.sequences import distinct

_RESTARTS = 40
_SWEEPS = 3
# With many states, there are only as many restarts as about this many operations allow.
_WORK = 1e8


def best_lumpings(counts: Array, n_groups: int, rng: np.random.Generator) -> Array:
    """Distinct partitions that no change of one state's group improves much, the best first.

    Parameters
    ----------
    counts : array (seen, seen)
    n_groups : int
        Fewer than the seen states.
    rng : Generator

    Returns
    -------
    array (partitions, groups, seen)
        1 where a group has a state, and otherwise 0.
    """
    n_seen = len(counts)
    n_restarts = int(np.clip(_WORK / (n_groups**2 * n_seen**3), 1, _RESTARTS))
    groups = rng.permuted(np.tile(np.arange(n_seen) % n_groups, (n_restarts, 1)), axis=1)
    for seen in np.tile(np.arange(n_seen), _SWEEPS):
        trials = np.repeat(groups[:, None], n_groups, axis=1)
        trials[:, :, seen] = np.arange(n_groups)
        values = _information(_members(trials, n_groups), counts)
        groups[:, seen] = values.argmax(axis=1)
    # Partitions of the same value differ only in how their groups are numbered.
    example, _ = distinct(-values.max(axis=1).round(9))
    members = _members(groups[example], n_groups)
    return members[members.sum(axis=2).min(axis=1) > 0]


def _members(groups: Array, n_groups: int) -> Array:
    return (groups[..., None, :] == np.arange(n_groups)[:, None]).astype(float)


def _information(members: Array, counts: Array) -> Array:
    """The mutual information of successive groups, which is the log-likelihood of a move up to a constant."""
    shares = members @ (counts / counts.sum()) @ members.swapaxes(-1, -2)
    margins = special.entr(shares.sum(axis=-1)) + special.entr(shares.sum(axis=-2))
    return np.asarray(margins.sum(axis=-1) - special.entr(shares).sum(axis=(-2, -1)))
