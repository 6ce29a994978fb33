"""An exact Monte Carlo test of Markov exchangeability."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov import limits
from memarkov.aliases import Array
from memarkov.arguments import reproducible, require_panel, whole_number
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP
from memarkov.exchangeable.redraw import redraw
from memarkov.inference.hypothesis import HypothesisTest
from memarkov.numerics.arrays import Matrix, Seed, blocks, bounds_of, dense, divide
from memarkov.report.alerts import progress

_PERIODS = 12
# Calendar steps are pooled only past this many counts, since pooling dilutes a shock in one of them.
_MAX_CALENDAR_COUNTS = 4_000
_MAX_ENUMERATED = 1 << 19
_USUAL_STEPS, _MAX_STEPS = 6e7, 3e10
_ALTERNATIVES = ["second-order dependence", "a trend over time", "differences between periods"]
_CALENDAR_ALTERNATIVES = [
    "a trend over calendar time",
    "differences between calendar periods",
    "a shock in one calendar period",
]


def exchangeability_test(panel: Panel, *, nrep: int | None = None, rng: Seed = None) -> HypothesisTest:
    """Test that sequences with the same first state and transition counts are equally likely.

    Every chain and every mixture of chains assumes this. Each unit's sequence is redrawn uniformly among
    those with its first state and counts, so differences between units cannot disturb the test. Each unbroken
    run between gaps is redrawn by itself. The statistic is the largest of three standardised ones: for
    second-order dependence, a trend over time, and differences between periods. There, time counts from each
    unit's first observation. If units enter at different times, three more look at calendar time: for a trend,
    differences between periods, and a shock in one period.

    Parameters
    ----------
    panel : Panel
        Sampling weights play no part, since the hypothesis is about each unit.
    nrep : int, optional
        The number of redrawn panels. By default 999, falling to 199 as the observations grow from 60,000 to 300,000.
    rng : Generator or int, optional

    Returns
    -------
    HypothesisTest
        Its `table` has a row for each of these statistics.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_sequences([[0, 0, 1, 1] * 3] * 20)
    >>> mm.exchangeability_test(panel).pvalue
    0.001
    """
    require_panel(panel, "exchangeability_test")
    if len(panel.states) > limits.EXCHANGEABILITY_STATES:
        raise ValueError(f"exchangeability_test is limited to {limits.EXCHANGEABILITY_STATES} states. Merge rare ones.")
    runs, times, copies = _unbroken_runs(panel)
    if nrep is None:
        nrep = int(np.clip(_USUAL_STEPS // (copies @ runs.lengths) // 100 * 100, 200, 1_000)) - 1
    tally = _Tally.of(runs, times)
    random = reproducible(rng)
    tables = np.zeros((whole_number(nrep, "nrep") + 1, tally.size))
    for length in progress(np.unique(runs.lengths), "Exchangeability test"):
        own = np.flatnonzero(runs.lengths == length)
        rows = runs.take(own).codes.reshape(-1, length)
        tables[0] += copies[own] @ tally.by_sequence(rows.T, times[own])
        n_enumerated = runs.n_states ** float(min(length, 60)) * len(np.unique(times[own], axis=0))
        if n_enumerated <= min(_MAX_ENUMERATED, nrep * copies[own].sum() / 20):
            tables[1:] += _by_enumeration(rows, times[own], copies[own], tally, nrep, random)
        else:
            tables[1:] += _by_redrawing(rows, times[own], copies[own], tally, nrep, random)
    scores = tally.scores(tables)
    if not np.ptp(scores, axis=0).any():
        raise ValueError(
            "No sequence can be rearranged without changing its counts, so these data cannot test exchangeability."
        )
    table = pd.DataFrame({"z": scores[0], "pvalue": (scores >= scores[0] - 1e-9).mean(axis=0)}, tally.alternatives)
    largest = scores.max(axis=1)
    hypothesis = "sequences with the same first state and transition counts are equally likely"
    method = f"exact Monte Carlo, {nrep:,} uniform redraws"
    return HypothesisTest(
        "Exchangeability test",
        hypothesis,
        float(largest[0]),
        float((largest >= largest[0] - 1e-9).mean()),
        None,
        method,
        table,
    )


def _unbroken_runs(panel: Panel) -> tuple[Sequences, Array, Array]:
    """The distinct runs of four or more observed states, their times, and their frequencies.

    The times are two columns: the steps to the run's start from its unit's entry, and from the earliest entry.
    """
    sequences = panel.sequences
    seen = sequences.codes != GAP
    begins = seen & ~np.roll(seen, 1)
    begins[sequences.starts] = True
    positions = np.flatnonzero(begins)
    runs, units = (
        Sequences(sequences.codes[seen], np.append(np.flatnonzero(begins[seen]), seen.sum()), sequences.n_states),
        sequences.owner(positions),
    )
    copies = panel.copies[units]
    kept = np.flatnonzero((runs.lengths > 3) & (copies > 0))
    if not len(kept):
        raise ValueError("Testing exchangeability needs runs of at least four observed states.")
    elapsed = (positions - sequences.starts[units])[kept]
    entry = panel.entry[units[kept]]
    # Units need not share a grid, as with weekly visits on different weekdays. The slack is for fractional times.
    delay = np.floor((entry - entry.min()) / panel.step + 1e-3).astype(np.int64)
    example, index = distinct(runs.keys[kept] + (elapsed + (delay << 32)).astype(np.uint64))
    times = np.column_stack([elapsed, elapsed + delay])
    return runs.take(kept[example]), times[example], np.bincount(index, copies[kept]).astype(np.int64)


@dataclass(frozen=True)
class _Periods:
    """The `n_moves` steps of one time scale, in `count` periods of equal length."""

    n_moves: int
    count: int

    def of(self, steps: Array) -> Array:
        return (steps * self.count // self.n_moves).astype(np.int32)


@dataclass(frozen=True)
class _Tally:
    """A sequence's table: its counts of triples, then of moves in each period of each time scale.

    The first scale is the time since the unit's entry. The second, if entries differ, is calendar time.
    """

    n: int
    scales: list[_Periods]

    @classmethod
    def of(cls, runs: Sequences, times: Array) -> "_Tally":
        n = runs.n_states
        since_entry, calendar = ((times + runs.lengths[:, None]).max(axis=0) - 1).tolist()
        scales = [_Periods(since_entry, min(_PERIODS, since_entry))]
        if (times[:, 0] != times[:, 1]).any():
            most = max(_PERIODS, _MAX_CALENDAR_COUNTS // n**2)
            scales.append(_Periods(calendar, min(most, calendar)))
        return cls(n, scales)

    @property
    def alternatives(self) -> list[str]:
        return _ALTERNATIVES if len(self.scales) == 1 else _ALTERNATIVES + _CALENDAR_ALTERNATIVES

    @property
    def bounds(self) -> list[int]:
        """The column at which each scale's counts start, and then the size of the table."""
        return list(accumulate((scale.count * self.n**2 for scale in self.scales), initial=self.n**3))

    @property
    def size(self) -> int:
        return self.bounds[-1]

    def columns(self, steps: Array, times: Array) -> Array:
        """The columns that each sequence (steps by sequences) counts, one to a row."""
        moves = steps[:-1].astype(np.int32) * self.n + steps[1:]
        parts = [moves[:-1] * self.n + steps[2:]]
        for k, scale in enumerate(self.scales):
            period = scale.of(times[:, k] + np.arange(len(moves))[:, None])
            parts.append(self.bounds[k] + period * self.n**2 + moves)
        return np.vstack(parts)

    def by_sequence(self, steps: Array, times: Array) -> Matrix:
        columns = self.columns(steps, times).T
        return sparse.csr_array(
            (np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * columns.shape[1]),
            (len(columns), self.size),
        )

    def scores(self, tables: Array) -> Array:
        """The statistics of each table. Standardising on all the tables, the data's too, keeps the test exact."""
        triples, *by_scale = np.split(tables, self.bounds[:-1], axis=1)
        statistics = [_squared_residuals(triples).sum(axis=1)]
        for scale, counts in zip(self.scales, by_scale, strict=True):
            by_period = counts.reshape(len(tables), scale.count, -1)
            position = np.linspace(-1, 1, scale.count)
            trends = np.array([position, position**2 - (position**2).mean()]) @ by_period
            statistics.append(_squared_residuals(trends).sum(axis=(1, 2)))
            residuals = _squared_residuals(by_period)
            statistics.append(residuals.sum(axis=(1, 2)))
        if len(self.scales) > 1:
            # Among many calendar periods, the sum would bury one that stands out.
            statistics.append(residuals.sum(axis=2).max(axis=1))
        sums = np.column_stack(statistics)
        return divide(sums - sums.mean(axis=0), sums.std(axis=0).round(9)).round(9)


def _squared_residuals(counts: Array) -> Array:
    """Of each table against all of them. The constant keeps cells that hardly ever vary from deciding the test."""
    return (counts - counts.mean(axis=0)) ** 2 / (counts.var(axis=0) + 0.1)


def _by_redrawing(
    rows: Array, times: Array, copies: Array, tally: _Tally, nrep: int, rng: np.random.Generator
) -> Array:
    n, length = tally.n, rows.shape[1]
    patterns = Sequences.from_rows(rows, n).patterns
    counts = dense(patterns.counts)[:, n:].reshape(-1, n, n).astype(np.int32)
    if float(nrep) * copies.sum() * length * n > _MAX_STEPS:
        raise ValueError(
            f"{nrep} redraws of this panel would take too long. Lower nrep, or test a sample of the units."
        )
    # A sequence that never switches is the only one of its kind.
    still = (rows == rows[:, :1]).all(axis=1)
    tables = np.tile((copies * still) @ tally.by_sequence(rows.T, times), (nrep, 1)).astype(float)
    units = np.repeat(np.arange(len(rows)), copies * ~still)
    for part in blocks(nrep * len(units), max(length, n * n), budget=1 << 21):
        replicate, own = np.divmod(np.arange(part.start, part.stop), len(units))
        own, low = units[own], replicate[0]
        columns = (
            tally.columns(redraw(rows[own, 0], counts[patterns.index[own]], rng), times[own])
            + (replicate - low) * tally.size
        )
        tables[low : replicate[-1] + 1] += np.bincount(
            columns.ravel(), minlength=(replicate[-1] + 1 - low) * tally.size
        ).reshape(-1, tally.size)
    return tables


def _by_enumeration(
    rows: Array, times: Array, copies: Array, tally: _Tally, nrep: int, rng: np.random.Generator
) -> Array:
    """With far more units than sequences, deal each cell's units out among its sequences instead."""
    n, length, tables = tally.n, rows.shape[1], np.zeros((nrep, tally.size))
    powers = n ** np.arange(length)[::-1]
    every = np.arange(n**length)[:, None] // powers % n
    cell = Sequences.from_rows(every, n).patterns.index
    members = np.split(np.argsort(cell, kind="stable"), bounds_of(np.bincount(cell))[1:-1])
    for time in np.unique(times, axis=0):
        cohort = (times == time).all(axis=1)
        sizes = np.bincount(cell[rows[cohort] @ powers], copies[cohort]).astype(np.int64)
        by_sequence = tally.by_sequence(every.T, time[None])
        # A cohort sees only a few of the calendar periods.
        used = np.flatnonzero(np.bincount(by_sequence.indices))
        by_sequence = by_sequence[:, used]
        dealt = np.zeros((nrep, len(used)))
        for c in np.flatnonzero(sizes):
            own = by_sequence[members[c]]
            if sizes[c] > len(members[c]):
                dealt += rng.multinomial(sizes[c], np.full(len(members[c]), 1 / len(members[c])), nrep) @ dense(own)
            else:
                picks = rng.integers(len(members[c]), size=nrep * sizes[c])
                dealt += dense(
                    sparse.csr_array((np.ones(len(picks)), picks, np.arange(nrep + 1) * sizes[c]), (nrep, own.shape[0]))
                    @ own
                )
        tables[:, used] += dealt
    return tables
