"""The complete patterns that a pattern with gaps may stand for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from memarkov import limits
from memarkov.aliases import Array
from memarkov.data.sequences import Sequences, distinct
from memarkov.numerics.arrays import Matrix, bounds_of, dense, ranges, scramble


class WorkLimitError(ValueError):
    """An exact sum over unseen states would take too long."""

    def __init__(self, limit: int) -> None:
        super().__init__(
            f"Summing over the unseen states would take more than the limit of {limit:,} terms. Pass gaps='truncate' "
            "to end each unit at its first gap, or use a first-order chain or a finite mixture, which have no limit."
        )


@dataclass(frozen=True)
class Walks:
    """Distinct move counts (rows, origins x destinations), each with its last state and its number of paths."""

    counts: Array
    last: Array
    paths: Array
    keys: Array

    def take(self, rows: Array) -> "Walks":
        return Walks(self.counts[rows], self.last[rows], self.paths[rows], self.keys[rows])


def _move_keys(n_states: int) -> Array:
    return scramble(np.arange(n_states + n_states**2))


def walks(allowed: Array, start: int, limit: int) -> Iterator[Walks]:
    """The walks of 0, 1, 2, ... allowed moves from `start`. It stops before it would form `limit` rows."""
    n = len(allowed)
    keys = _move_keys(n)[n:]
    now = Walks(np.zeros((1, n * n), dtype=np.int16), np.array([start]), np.ones(1), np.zeros(1, dtype=np.uint64))
    while True:
        yield now
        if allowed.sum(axis=1)[now.last].sum() > min(limit, limits.COMPLETION_TABLE_ENTRIES // (n * n)):
            return
        parent, state = np.nonzero(allowed[now.last])
        move = now.last[parent] * n + state
        new_keys = now.keys[parent] + keys[move]
        example, index = distinct(new_keys)
        counts = now.counts[parent[example]]
        counts[np.arange(len(example)), move[example]] += 1
        now = Walks(counts, state[example], np.bincount(index, now.paths[parent]), new_keys[example])


def cell_keys(cells: Array, n_states: int) -> Array:
    """A 64-bit hash of each row of first-state indicators and move counts."""
    return cells.astype(np.uint64) @ _move_keys(n_states)


@dataclass(frozen=True)
class Completions:
    """A pattern's probability is `paths @` the probabilities of one sequence from each row of `cells`.

    A cell holds first-state indicators and move counts. `paths` is None if the patterns are the cells.
    """

    cells: Matrix
    paths: Matrix | None


def complete(sequences: Sequences, allowed: Array, length: int | None = None) -> Completions:
    """Fill the gaps of `sequences.patterns` in every allowed way, and continue each to `length` if given."""
    n, patterns = sequences.n_states, sequences.patterns
    width, gaps = n + n * n, sequences.events.gaps
    found = sparse.coo_array(patterns.counts[:, width:])
    repeats = found.data.astype(np.int64)
    owner, bridge = np.repeat(found.row, repeats), np.repeat(found.col, repeats)
    if length is not None:
        example = distinct(patterns.index)[0]
        short = np.flatnonzero(sequences.lengths[example] < length)
        tails = np.column_stack([length - sequences.lengths[example], sequences.last[example], -np.ones_like(example)])
        tails, which = np.unique(tails[short], axis=0, return_inverse=True)
        owner, bridge = np.append(owner, short), np.append(bridge, len(gaps) + which.ravel())
        gaps = np.vstack([gaps, tails])
    if not len(owner):
        return Completions(patterns.counts, None)
    limit = limits.BINARY_COMPLETIONS if n == 2 else limits.COMPLETIONS
    if patterns.counts.shape[0] * width > limits.COMPLETION_TABLE_ENTRIES:
        raise WorkLimitError(limit)
    bridges = _bridges(gaps, allowed, limit)
    return _convolve(dense(patterns.counts[:, :width]).astype(np.int32), owner, bridge, bridges, limit)


def _bridges(gaps: Array, allowed: Array, limit: int) -> list[Walks]:
    """The ways to cross each (steps, origin, destination); a destination of -1 is open."""
    bridges: dict[int, Walks] = {}
    work = 0
    for origin in np.unique(gaps[:, 1]):
        wanted = np.flatnonzero(gaps[:, 1] == origin)
        for steps, table in zip(range(gaps[wanted, 0].max() + 1), walks(allowed, origin, limit - work), strict=False):
            if (work := work + len(table.last)) > limit:
                break
            for gap in wanted[gaps[wanted, 0] == steps]:
                bridges[gap] = table.take(np.flatnonzero((table.last == gaps[gap, 2]) | (gaps[gap, 2] < 0)))
        if any(gap not in bridges for gap in wanted):
            raise WorkLimitError(limit)
    return [bridges[gap] for gap in range(len(gaps))]


def _convolve(cells: Array, owner: Array, bridge: Array, bridges: list[Walks], limit: int) -> Completions:
    """Add one bridge to every pattern in each round, merging the completions that coincide."""
    n_patterns, n = len(cells), round(np.sqrt(bridges[0].counts.shape[1]))
    # The last bridge is empty, for the patterns that have run out of gaps.
    sizes = np.array([len(table.last) for table in bridges] + [1])
    counts = np.vstack([table.counts for table in bridges] + [np.zeros((1, n * n), dtype=np.int16)])
    ways = np.concatenate([table.paths for table in bridges] + [np.ones(1)])
    bridge_keys = np.concatenate([table.keys for table in bridges] + [np.zeros(1, dtype=np.uint64)])
    order = np.argsort(owner, kind="stable")
    owner, bridge = owner[order], bridge[order]
    # Each pattern's gaps take the last rounds, so that a pattern stays one row for as long as it can.
    rounds = ranges(0, np.bincount(owner)) - np.bincount(owner)[owner]
    keys, work = cell_keys(cells, n), 0
    paths = sparse.eye_array(n_patterns, format="csr")
    for turn in range(rounds.min(), 0):
        crossing = np.full(n_patterns, len(bridges))
        crossing[owner[rounds == turn]] = bridge[rounds == turn]
        per_pattern = np.diff(paths.indptr) * sizes[crossing]
        if (work := work + per_pattern.sum()) > limit or per_pattern.sum() > limit // 4 + limits.COMPLETIONS:
            raise WorkLimitError(limit)
        crossing = np.repeat(crossing, np.diff(paths.indptr))
        parent, added = (np.repeat(paths.indices, sizes[crossing]), ranges(bounds_of(sizes)[crossing], sizes[crossing]))
        keys = keys[parent] + bridge_keys[added]
        example, index = distinct(keys)
        if (
            len(example) * cells.shape[1] > limits.COMPLETION_TABLE_ENTRIES
            or paths.data.max(initial=0) > 1e280 / ways.max()
        ):
            raise WorkLimitError(limit)
        cells, keys = cells[parent[example]], keys[example]
        cells[:, n:] += counts[added[example]]
        values = np.repeat(paths.data, sizes[crossing]) * ways[added]
        paths = sparse.csr_array((values, index, bounds_of(per_pattern)), shape=(n_patterns, len(cells)))
        paths.sum_duplicates()
    return Completions(cells, paths)


def share_out(paths: Matrix, log_cells: Array) -> tuple[Array, Matrix]:
    """Each pattern's log-probability, and the posterior probability of each of its completions."""
    sizes = np.diff(paths.indptr)
    terms = np.log(paths.data) + log_cells[paths.indices]
    starts = paths.indptr[:-1][sizes > 0]
    top, total = np.zeros(len(sizes)), np.zeros(len(sizes))
    top[sizes > 0] = np.nan_to_num(np.maximum.reduceat(terms, starts), neginf=0.0)
    shares = np.exp(terms - np.repeat(top, sizes))
    total[sizes > 0] = np.add.reduceat(shares, starts)
    shares /= np.repeat(np.maximum(total, 1), sizes)
    with np.errstate(divide="ignore"):
        return np.log(total) + top, sparse.csr_array((shares, paths.indices, paths.indptr), shape=paths.shape)
