"""Starts that differ from a solution in a few hidden states. Both are tables of expected counts.

Only the first `n_free` hidden states are changed. The others are absorbing.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, permutations

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.models.hidden.slots import Tables

Proposer = Callable[[Tables, int, np.random.Generator], list[Tables]]

# The most proposals of each kind.
_MOST = 24
# The share of some counts that goes to the half of a state that is not meant to have them.
_STRAY = 0.1


def by_what_is_shown(uses: Tables, n_free: int, rng: np.random.Generator) -> list[Tables]:
    """Counts in which the seen states are shared out in another way."""
    return [*_transfers(uses, n_free, rng), *_replacements(uses, n_free, rng)]


def by_how_they_move(uses: Tables, n_free: int, rng: np.random.Generator) -> list[Tables]:
    """Counts in which the two most alike hidden states are one, and another is two that show the same.

    EM cannot part two halves that are equal, so these differ in their moves from the start.
    """
    merges = [(lost, _merged(uses, lost, heir)) for heir, lost in combinations(range(n_free), 2)]
    lost, merged = max(merges, key=lambda merge: _complete_value(merge[1]))
    sizes = merged.emissions[:n_free].sum(axis=1)
    sizes[lost] = -1
    largest = np.argsort(-sizes)[: min(n_free - 1, _MOST // 2)]
    return [part(_halved(merged, lost, split), split, lost) for split in largest for part in (_phases, _stayers)]


def _transfers(uses: Tables, n_free: int, rng: np.random.Generator) -> Iterator[Tables]:
    """Counts in which a seen state has passed from a hidden one that also shows others, to any other."""
    owner = uses.emissions.argmax(axis=0)
    has_company = np.bincount(owner)[owner] > 1
    pairs = np.argwhere(has_company & (np.arange(n_free)[:, None] != owner))
    for hidden, seen in rng.permutation(pairs)[:_MOST]:
        emissions = uses.emissions.copy()
        emissions[[hidden, owner[seen]], seen] = emissions[[owner[seen], hidden], seen]
        yield uses._replace(emissions=emissions)


def _replacements(uses: Tables, n_free: int, rng: np.random.Generator) -> Iterator[Tables]:
    """Counts in which one hidden state has given its place to half of another."""
    for lost, split in rng.permutation(list(permutations(range(n_free), 2)))[:_MOST]:
        # Those who were in the lost state go to one with which it trades.
        traffic = np.sqrt(uses.moves[lost, :n_free] + uses.moves[:n_free, lost] + 1e-9)
        traffic[lost] = 0
        heir = rng.choice(n_free, p=traffic / traffic.sum())
        halves = _halved(_merged(uses, lost, heir), lost, split)
        halves.moves[[lost, split], [split, lost]] *= _STRAY
        leaning = rng.beta(0.5, 0.5, halves.emissions.shape[1])
        halves.emissions[lost] *= leaning
        halves.emissions[split] *= 1 - leaning
        yield halves


def _merged(uses: Tables, lost: int, heir: int) -> Tables:
    """The counts once `heir` has taken over those of `lost`, which is left empty."""
    heirs = np.eye(len(uses.moves))
    heirs[lost] = heirs[heir]
    return Tables(uses.opening @ heirs, heirs.T @ uses.moves @ heirs, heirs.T @ uses.emissions)


def _halved(uses: Tables, empty: int, split: int) -> Tables:
    """New counts in which an empty state has half of each count of another."""
    source = np.arange(len(uses.moves))
    source[empty] = split
    shares = np.where(source == split, 0.5, 1)
    opening, moves, emissions = uses.renumbered(source)
    return Tables(opening * shares, moves * np.outer(shares, shares), emissions * shares[:, None])


def _complete_value(uses: Tables) -> float:
    """The log-likelihood that these counts would have if the hidden states were seen."""
    return float(sum(special.entr(table.sum(axis=1)).sum() - special.entr(table).sum() for table in uses))


def _others(halves: Tables, first: int, second: int) -> Array:
    return np.setdiff1d(np.arange(len(halves.moves)), [first, second])


def _phases(halves: Tables, early: int, late: int) -> Tables:
    """Make two halves the phases of a spell, which begins in one and ends from the other."""
    opening, moves, _ = halves
    others = _others(halves, early, late)
    n_spells = opening[:, early].sum() + moves[others, early].sum()
    opening[:, late] *= _STRAY
    moves[others, late] *= _STRAY
    moves[early, others] *= _STRAY
    moves[early, late] = min(n_spells, moves[early, late])
    moves[late, early] = _STRAY * moves[early, late]
    return halves


def _stayers(halves: Tables, movers: int, stayers: int) -> Tables:
    """Make two halves kinds of spell, of which one seldom ends."""
    moves = halves.moves
    others = _others(halves, movers, stayers)
    moves[others, stayers] *= _STRAY
    moves[stayers, others] *= _STRAY
    moves[[movers, stayers], [stayers, movers]] = _STRAY * moves[stayers, others].sum()
    moves[movers, movers] *= 0.5
    return halves
