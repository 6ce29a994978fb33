"""Runs of steps whose states are not all seen, and how they are cut up for the forward pass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.numerics.arrays import bounds_of, ranges, softmax

# Within a piece, all histories share one scale. The least probability that a fit gives a possible move is 1e-13, so
# over 16 steps the ratio of two histories' probabilities stays in range.
PIECE = 16


@dataclass(frozen=True, eq=False)
class Stretches:
    """What is known of some runs of steps. The steps of stretch `i` are `bounds[i]:bounds[i + 1]`.

    Attributes
    ----------
    first : bool array (stretches, histories)
        The histories from which each may start.
    opens : bool array (stretches,)
        Whether it begins a sequence, so that its first history is drawn and not given.
    evidence : bool array (steps, states) or None
        The states in which each step may end: one, some or all. None rules out nothing.
    contexts : int array (steps,)
        What the kernel is told of each step.
    bounds : int array (stretches + 1,)
    opening : int array (stretches,), optional
        From which of `n_openings` distributions each first history is drawn.
    """

    first: Array
    opens: Array
    evidence: Array | None
    contexts: Array
    bounds: Array
    opening: Array | None = None
    n_openings: int = 1

    @classmethod
    def of(cls, symbols: Sequences, opens: Array, order: int, sets: Array | None = None) -> "Stretches":
        """A stretch for each sequence, whose first `order` symbols are its history. A context is a position.

        `sets` is a timeline's mask of the states for each symbol. Without it, a symbol is a state or `GAP`.
        """
        if sets is None:
            sets = np.vstack([np.eye(symbols.n_states, dtype=bool), np.ones(symbols.n_states, dtype=bool)])
        n = sets.shape[1]
        first = np.ones((len(symbols), 1), dtype=bool)
        for position in range(order):
            # A sequence that ends within its opening leaves the rest of that unseen.
            codes = np.full(len(symbols), GAP)
            is_inside = position < symbols.lengths
            codes[is_inside] = symbols.codes[symbols.starts[is_inside] + position]
            joint = first[:, :, None] & sets[codes][:, None]
            first = joint.reshape(len(symbols), n ** (position + 1))
        n_steps = np.maximum(symbols.lengths - order, 0)
        positions = ranges(symbols.starts + order, n_steps)
        return cls(first, opens, sets[symbols.codes[positions]], positions, bounds_of(n_steps))

    def __len__(self) -> int:
        return len(self.opens)

    @property
    def n_steps(self) -> Array:
        """The length of each."""
        return np.diff(self.bounds)

    def take(self, chosen: Array) -> "Stretches":
        """Some of the stretches."""
        lengths = self.n_steps[chosen]
        steps = ranges(self.bounds[chosen], lengths)
        evidence = None if self.evidence is None else self.evidence[steps]
        opening = None if self.opening is None else self.opening[chosen]
        own = (self.first[chosen], self.opens[chosen], evidence, self.contexts[steps], bounds_of(lengths))
        return Stretches(*own, opening, self.n_openings)


class Step(NamedTuple):
    """One step of all the pieces that last so long, which are the first `size`. `evidence` is (states, size)."""

    size: int
    positions: Array
    evidence: Array | None
    contexts: Array


class Batch:
    """Some stretches, cut into pieces that are short enough for plain arithmetic.

    The pieces are in order of falling length, and all take their steps at once. So however long a stretch is, only
    one step in each `piece` is taken in turn.

    Attributes
    ----------
    members : int array
        The stretches.
    first, opens, opening : arrays
        As in `Stretches`, but with the members last.
    owner : int array (pieces,)
        Each piece's place in `members`.
    steps : list of Step
    rounds : list of int arrays
        Round k holds piece k of every stretch that has one, in the order of `members`.
    """

    def __init__(self, stretches: Stretches, members: Array, piece: int) -> None:
        self.members = members
        self.first = np.ascontiguousarray(stretches.first[members].T)
        self.opens = stretches.opens[members]
        self.opening = np.zeros_like(members) if stretches.opening is None else stretches.opening[members]

        n_steps = stretches.n_steps[members]
        n_pieces = np.maximum(-(-n_steps // piece), 1)
        owner = np.repeat(np.arange(len(members)), n_pieces)
        rank = ranges(0, n_pieces)
        lengths = np.minimum(n_steps[owner] - rank * piece, piece)
        starts = stretches.bounds[members][owner] + rank * piece

        by_length = np.argsort(-lengths, kind="stable")
        self.owner = owner[by_length]
        self.steps = []
        for step in range(lengths.max()):
            positions = starts[by_length[: np.count_nonzero(lengths > step)]] + step
            evidence = None if stretches.evidence is None else np.ascontiguousarray(stretches.evidence[positions].T)
            self.steps.append(Step(len(positions), positions, evidence, stretches.contexts[positions]))
        by_rank = np.argsort(by_length)[np.argsort(rank, kind="stable")]
        self.rounds = np.split(by_rank, bounds_of(np.bincount(rank))[1:-1])


def batches(stretches: Stretches, size: int, piece: int = PIECE) -> list[Batch]:
    """All the stretches in batches of about `size` pieces. Those of one piece are kept apart, as they need no seams."""
    n_steps = stretches.n_steps
    by_length = np.argsort(-n_steps, kind="stable")
    is_long = n_steps[by_length] > piece
    found = []
    for members in (by_length[is_long], by_length[~is_long]):
        pieces_so_far = np.cumsum(n_steps[members] // piece + 1)
        cuts = np.flatnonzero(np.diff(pieces_so_far // size)) + 1
        found += [Batch(stretches, part, piece) for part in np.split(members, cuts) if len(part)]
    return found


class Seams:
    """Joins the pieces of long stretches, in logarithms.

    Given all the evidence, the histories at the seams are again a chain. Its probabilities stay in range however
    unlikely the evidence is, so everything is carried forward on that chain.

    Parameters
    ----------
    batch : Batch
    transfers : array (pieces, members, histories, histories)
        The log-probability of each piece's evidence and last history, from each first history.
    opening : array (stretches, members, histories)
        The log-probability of each first history.

    Attributes
    ----------
    logs : array (stretches, members)
    first_history : array (stretches, members, histories)
        Its probabilities given the evidence.
    """

    def __init__(self, batch: Batch, transfers: Array, opening: Array) -> None:
        self._batch = batch
        # The log-probability of all that follows a piece, less a scale. Near zero it has the most digits.
        rest = np.zeros(opening.shape)
        scale = np.zeros(opening.shape[:-1])
        self._rest_after = np.empty(transfers.shape[:-1])
        for pieces in reversed(batch.rounds):
            owners = batch.owner[pieces]
            after = rest[owners]
            self._rest_after[pieces] = after
            before = np.logaddexp.reduce(transfers[pieces] + after[..., None, :], axis=-1)
            # An impossible stretch has no largest term, and any finite shift will do.
            shift = before.max(axis=-1, initial=-1e100)
            rest[owners] = before - shift[..., None]
            scale[owners] += shift
        self.first_history, total = softmax(opening + rest, axis=-1)
        self.logs = total + scale
        self._across = softmax(transfers + self._rest_after[..., None, :], axis=-1)[0]

    def carry(self, first: Array | float, added: Array) -> Array:
        """Move rows over histories along the chain, from each stretch's `first` rows, with what each piece adds.

        Both `added` and the result, which holds the rows at the start of each piece, are (pieces, members, rows,
        histories).
        """
        current = np.zeros((len(self.logs), *added.shape[1:])) + first
        entering = np.empty_like(added)
        for pieces in self._batch.rounds:
            owners = self._batch.owner[pieces]
            rows = current[owners]
            entering[pieces] = rows
            current[owners] = rows @ self._across[pieces] + added[pieces]
        return entering

    def ends(self) -> tuple[Array, Array]:
        """What each piece needs to know of the others. Both are (pieces, members, histories).

        Returns
        -------
        entering : array
            The probability of its first history, given all the evidence.
        rest : array
            The probability of all that follows from its last history, up to a factor.
        """
        nothing = np.zeros_like(self._rest_after)[:, :, None]
        entering = self.carry(self.first_history[:, :, None], nothing)
        leaving = (entering @ self._across)[:, :, 0]
        # A history that is never reached may have by far the likeliest future, and must not set the factor.
        rest = softmax(np.where(leaving > 1e-100, self._rest_after, -np.inf), axis=-1)[0]
        return entering[:, :, 0], rest


def filtered_at_seams(batch: Batch, transfers: Array, opening: Array) -> Array:
    """The first history of each piece given only those before, (pieces, members, histories). See `Seams`."""
    current = opening.copy()
    entering = np.empty(transfers.shape[:-1])
    for pieces in batch.rounds:
        owners = batch.owner[pieces]
        entering[pieces] = current[owners]
        after = np.logaddexp.reduce(entering[pieces][..., None] + transfers[pieces], axis=-2)
        current[owners] = after - after.max(axis=-1, keepdims=True, initial=-1e100)
    return softmax(entering, axis=-1)[0]
