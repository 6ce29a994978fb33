"""Tables by origin for a stack of chains, each (members, origins, columns), which an ensemble then averages."""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics import chains
from memarkov.numerics.arrays import divide


def absorption(classes: list[Array], square: Array) -> Array:
    """The probability of ending in each closed class, given the histories that it has."""
    membership = np.zeros((square.shape[-1], len(classes)))
    for column, members in enumerate(classes):
        membership[members, column] = 1
    return np.minimum(chains.limit(square) @ membership, 1)


def mean_passages(targets: list[Array], square: Array) -> Array:
    """The mean steps to each of some masks of histories."""
    return np.stack([chains.mean_passage(square, target) for target in targets], axis=-1)


def reached_by(target: Array, steps: int, square: Array) -> Array:
    """The probability of having entered a mask of histories by step 1, 2, and so on."""
    reached = np.zeros(square.shape[:-1])
    columns = []
    for _ in range(steps):
        after_one_step = np.where(target, 1, reached)
        reached = (square @ after_one_step[..., None])[..., 0]
        columns.append(reached)
    return np.stack(columns, axis=-1)


def spell_lengths(order: int, matrices: Array) -> Array:
    """The mean length of an unbroken stay, as one column, from matrices of histories by states."""
    n_histories, n_states = matrices.shape[1:]
    history = np.arange(n_histories)
    state = history % n_states
    is_staying = np.eye(n_states, dtype=bool)[state]
    stay = matrices[:, is_staying]
    leave = (matrices * ~is_staying).sum(axis=-1)
    lengths = divide(np.ones(1), leave, np.inf)
    # Staying leads, within `order` steps, to the history that is all this state, whose spell is geometric.
    after_staying = (history * n_states + state) % n_histories
    for _ in range(order - 1):
        lengths = 1 + stay * np.where(stay > 0, lengths[:, after_staying], 0)
    return lengths[..., None]
