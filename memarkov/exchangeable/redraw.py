"""Uniform draws among the sequences that share a first state and transition counts."""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import blocks, draw_categories

# Units are walked in blocks with about this many counts, which stay in the processor's cache from step to step.
_BLOCK_COUNTS = 1 << 19


def redraw(first: Array, counts: Array, rng: np.random.Generator) -> Array:
    """One sequence for each first state and matrix of counts, uniformly among those that have them.

    Such a sequence is an Euler trail. By the BEST theorem, a uniform trail is a random tree of last exits
    toward its end, with every other exit in random order.

    Parameters
    ----------
    first : array (units,)
    counts : array (units, origins, destinations)
    rng : Generator

    Returns
    -------
    array (steps, units)
        State codes, padded with -1.
    """
    n_states = counts.shape[1]
    lengths = counts.sum(axis=(1, 2)) + 1
    result = np.full((lengths.max(), len(first)), -1, dtype=np.int16)
    longest_first = np.argsort(-lengths, kind="stable")
    for block in blocks(len(first), n_states**2, budget=_BLOCK_COUNTS):
        units = longest_first[block]
        trails = _trails(first[units], counts[units], lengths[units], rng)
        result[: len(trails), units] = trails
    return result


def _trails(first: Array, counts: Array, lengths: Array, rng: np.random.Generator) -> Array:
    """Walk all the units at once. They come longest first, so those still walking are always a leading slice.

    Each unit has an urn of exits for each state, in the slot `unit * n + state`. It draws from the urn without
    replacement, and takes its last exit once the urn is empty.
    """
    n_units, n, _ = counts.shape
    last_exit = _last_exits(first, counts, rng)
    exits = counts.reshape(n_units * n, n).astype(np.int32)
    own_state = np.tile(np.arange(n), n_units)
    reserved = np.flatnonzero(last_exit != own_state)
    exits[reserved, last_exit[reserved]] -= 1
    # urns[b, slot] counts the unused exits to any state up to b, so the last row holds the totals.
    urns = np.ascontiguousarray(exits.cumsum(axis=1, dtype=np.int32).T)

    trails = np.full((lengths[0], n_units), -1, dtype=np.int16)
    trails[0] = first
    for step in range(1, lengths[0]):
        n_walking = np.searchsorted(-lengths, -step)
        slots = np.arange(0, n_walking * n, n) + trails[step - 1, :n_walking]
        urn = urns.take(slots, axis=1)
        ball = (rng.random(n_walking) * urn[-1]).astype(np.int32)
        is_passed = urn <= ball
        drawn = is_passed[:-1].sum(axis=0, dtype=np.int16)
        is_empty = is_passed[-1]
        trails[step, :n_walking] = np.where(is_empty, last_exit[slots], drawn)
        # The ball leaves the running totals from the drawn state on.
        urn -= ~is_passed
        for row, remaining in zip(urns, urn, strict=True):
            row[slots] = remaining
    return trails


def _last_exits(first: Array, counts: Array, rng: np.random.Generator) -> Array:
    """For each slot `unit * n + state`, where its last exit leads: Wilson's algorithm, popping cycles in parallel.

    The final state and the states never left point to themselves.
    """
    n_units, n, _ = counts.shape
    # A stay cannot be a last exit.
    exits = counts * (1 - np.eye(n, dtype=counts.dtype))
    # The final state is the one that is entered more often than it is left. It is the root of the tree.
    surplus = exits.sum(axis=1) - exits.sum(axis=2)
    surplus[np.arange(n_units), first] += 1
    exits[surplus > 0] = 0
    exits = exits.reshape(n_units * n, n)
    has_exit = exits.any(axis=1)

    target = np.tile(np.arange(n), n_units)
    pending = np.flatnonzero(has_exit)
    while len(pending):
        target[pending] = draw_categories(exits[pending], rng)
        owners = pending // n
        is_new_owner = np.append(True, owners[1:] != owners[:-1])
        slots = _roots_and_cycles(target.reshape(n_units, n), owners[is_new_owner])
        pending = slots[has_exit[slots]]
    return target


def _roots_and_cycles(target: Array, units: Array) -> Array:
    """The slots of some units that point to themselves or lie on a cycle, given `target` (units, states)."""
    n = target.shape[1]
    offsets = np.arange(0, len(units) * n, n)
    landing = (target[units] + offsets[:, None]).ravel()
    # Each round doubles the jumps. After n or more, every state has landed on a root or on a cycle, and each
    # cycle is covered.
    for _ in range((n - 1).bit_length()):
        landing = landing[landing]
    landed = np.flatnonzero(np.bincount(landing, minlength=len(landing)))
    return units[landed // n] * n + landed % n
