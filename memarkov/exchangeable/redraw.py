"""Uniform draws among the sequences that share a first state and transition counts."""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import blocks, draw_categories


def redraw(first: Array, counts: Array, rng: np.random.Generator) -> Array:
    """One sequence for each first state and matrix of counts (units, origins, destinations).

    The result is steps by units, padded with -1. Such a sequence is an Euler trail. By the BEST theorem, a
    uniform trail is a random tree of last exits toward its end, with every other exit in random order.
    """
    lengths = counts.sum(axis=(1, 2)) + 1
    result = np.full((lengths.max(), len(first)), -1, dtype=np.int16)
    order = np.argsort(-lengths, kind="stable")
    for block in blocks(len(first), counts.shape[1] ** 2, budget=1 << 19):
        units = order[block]
        trails = _trails(first[units], counts[units], lengths[units], rng)
        result[: len(trails), units] = trails
    return result


def _trails(first: Array, counts: Array, lengths: Array, rng: np.random.Generator) -> Array:
    """The units come longest first, so those still walking are always a leading slice."""
    size, n = counts.shape[:2]
    last_exit = _last_exits(first, counts, rng)
    # left[b, unit * n + a] counts the unused moves from a to any state up to b, last exits aside.
    left = counts.reshape(size * n, n).astype(np.int32)
    reserved = np.flatnonzero(last_exit != np.tile(np.arange(n), size))
    left[reserved, last_exit[reserved]] -= 1
    left = np.ascontiguousarray(left.cumsum(axis=1, dtype=np.int32).T)
    trails = np.full((lengths[0], size), -1, dtype=np.int16)
    trails[0] = first
    for step in range(1, lengths[0]):
        walking = np.searchsorted(-lengths, -step)
        slot = np.arange(0, walking * n, n) + trails[step - 1, :walking]
        urn = left.take(slot, axis=1)
        passed = urn <= (rng.random(walking) * urn[-1]).astype(np.int32)
        trails[step, :walking] = np.where(passed[-1], last_exit[slot], passed[:-1].sum(axis=0, dtype=np.int16))
        urn -= ~passed
        for row, values in zip(left, urn, strict=True):
            row[slot] = values
    return trails


def _last_exits(first: Array, counts: Array, rng: np.random.Generator) -> Array:
    """For each unit and state, where its last exit leads: Wilson's algorithm, popping cycles in parallel.

    The final state and the states never left point to themselves.
    """
    size, n = counts.shape[:2]
    exits = counts * (1 - np.eye(n, dtype=counts.dtype))
    surplus = exits.sum(axis=1) - exits.sum(axis=2)
    surplus[np.arange(size), first] += 1
    exits[surplus > 0] = 0
    exits = exits.reshape(size * n, n)
    open_slots = exits.any(axis=1)
    target, pending = np.tile(np.arange(n), size), np.flatnonzero(open_slots)
    while len(pending):
        target[pending] = draw_categories(exits[pending], rng)
        units = pending // n
        units = units[np.append(True, units[1:] != units[:-1])]
        landing = (target.reshape(size, n)[units] + np.arange(0, len(units) * n, n)[:, None]).ravel()
        for _ in range((n - 1).bit_length()):
            landing = landing[landing]
        # After n or more jumps, every state has landed on a root or on a cycle, and each cycle is covered.
        landed = np.flatnonzero(np.bincount(landing, minlength=len(landing)))
        slots = units[landed // n] * n + landed % n
        pending = slots[open_slots[slots]]
    return target
