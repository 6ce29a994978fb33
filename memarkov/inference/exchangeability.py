"""An exact Monte Carlo test of Markov exchangeability."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov.base.checks import require_panel, whole_number
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP
from memarkov.exchangeable.redraw import redraw
from memarkov.inference.hypothesis import HypothesisTest, generator
from memarkov.numerics.arrays import Array, Matrix, Seed, blocks, bounds_of, dense, divide
from memarkov.report import progress

_PERIODS = 12
_MAX_ENUMERATED = 1 << 19
_USUAL_STEPS, _MAX_STEPS = 6e7, 3e10
_MAX_STATES = 40
_ALTERNATIVES = ["second-order dependence", "a trend over time", "differences between periods"]


def exchangeability_test(panel: Panel, *, nrep: int | None = None, rng: Seed = None) -> HypothesisTest:
    """Test that sequences with the same first state and transition counts are equally likely.

    Every chain and every mixture of chains assumes this. Each unit's sequence is redrawn uniformly among
    those with its first state and counts, so differences between units cannot disturb the test. Each unbroken
    run between gaps is redrawn by itself. The statistic is the largest of three standardised ones: for
    second-order dependence, a trend over time, and differences between periods.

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
        Its `table` has a row for each of the three.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_sequences([[0, 0, 1, 1] * 3] * 20)
    >>> mm.exchangeability_test(panel).pvalue
    0.001
    """
    require_panel(panel, "exchangeability_test")
    if len(panel.states) > _MAX_STATES:
        raise ValueError(f"exchangeability_test is limited to {_MAX_STATES} states. Merge rare ones.")
    runs, times, copies = _unbroken_runs(panel)
    if nrep is None:
        nrep = int(np.clip(_USUAL_STEPS // (copies @ runs.lengths) // 100 * 100, 200, 1_000)) - 1
    tally, random = _Tally(len(panel.states), int((times + runs.lengths).max())), generator(rng)
    tables = np.zeros((whole_number(nrep, "nrep") + 1, tally.size))
    for length in progress(np.unique(runs.lengths), "Exchangeability test"):
        own = np.flatnonzero(runs.lengths == length)
        rows = runs.take(own).codes.reshape(-1, length)
        tables[0] += copies[own] @ tally.by_sequence(rows.T, times[own])
        if runs.n_states ** float(min(length, 60)) * len(np.unique(times[own])) <= min(
            _MAX_ENUMERATED, nrep * copies[own].sum() / 20
        ):
            tables[1:] += _by_enumeration(rows, times[own], copies[own], tally, nrep, random)
        else:
            tables[1:] += _by_redrawing(rows, times[own], copies[own], tally, nrep, random)
    scores = tally.scores(tables)
    if not np.ptp(scores, axis=0).any():
        raise ValueError(
            "No sequence can be rearranged without changing its counts, so these data cannot test exchangeability."
        )
    table = pd.DataFrame({"z": scores[0], "pvalue": (scores >= scores[0] - 1e-9).mean(axis=0)}, _ALTERNATIVES)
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
    """The distinct runs of four or more observed states, the step at which each begins, and their frequencies."""
    sequences = panel.sequences
    seen = sequences.codes != GAP
    begins = seen & ~np.roll(seen, 1)
    begins[sequences.starts] = True
    positions = np.flatnonzero(begins)
    runs, units = (
        Sequences(sequences.codes[seen], np.append(np.flatnonzero(begins[seen]), seen.sum()), sequences.n_states),
        sequences.owner(positions),
    )
    times, copies = positions - sequences.starts[units], panel.copies[units]
    kept = np.flatnonzero((runs.lengths > 3) & (copies > 0))
    if not len(kept):
        raise ValueError("Testing exchangeability needs runs of at least four observed states.")
    example, index = distinct(runs.keys[kept] + times[kept].astype(np.uint64))
    return runs.take(kept[example]), times[kept[example]], np.bincount(index, copies[kept]).astype(np.int64)


@dataclass(frozen=True)
class _Tally:
    """A sequence's table: its counts of triples, then of moves in each period since the unit's first observation."""

    n: int
    span: int

    @property
    def periods(self) -> int:
        return min(_PERIODS, self.span - 1)

    @property
    def size(self) -> int:
        return self.n**3 + self.periods * self.n**2

    def columns(self, steps: Array, times: Array) -> Array:
        """The columns that each sequence (steps by sequences) counts, one to a row."""
        moves = steps[:-1].astype(np.int32) * self.n + steps[1:]
        period = ((times + np.arange(len(moves))[:, None]) * self.periods // (self.span - 1)).astype(np.int32)
        return np.vstack([moves[:-1] * self.n + steps[2:], self.n**3 + period * self.n**2 + moves])

    def by_sequence(self, steps: Array, times: Array) -> Matrix:
        columns = self.columns(steps, times).T
        return sparse.csr_array(
            (np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * columns.shape[1]),
            (len(columns), self.size),
        )

    def scores(self, tables: Array) -> Array:
        """The three statistics of each table. Standardising on all the tables, the data's too, keeps the test exact."""
        by_period = tables[:, self.n**3 :].reshape(len(tables), self.periods, -1)
        position = np.linspace(-1, 1, self.periods)
        trends = np.array([position, position**2 - (position**2).mean()]) @ by_period
        parts = [tables[:, : self.n**3], trends.reshape(len(tables), -1), by_period.reshape(len(tables), -1)]
        # The constant keeps cells that hardly ever vary from deciding the test.
        sums = np.column_stack(
            [((part - part.mean(axis=0)) ** 2 / (part.var(axis=0) + 0.1)).sum(axis=1) for part in parts]
        )
        return divide(sums - sums.mean(axis=0), sums.std(axis=0).round(9)).round(9)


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
    for time in np.unique(times):
        sizes = np.bincount(cell[rows[times == time] @ powers], copies[times == time]).astype(np.int64)
        by_sequence = tally.by_sequence(every.T, np.array([time]))
        for c in np.flatnonzero(sizes):
            own = by_sequence[members[c]]
            if sizes[c] > len(members[c]):
                tables += rng.multinomial(sizes[c], np.full(len(members[c]), 1 / len(members[c])), nrep) @ dense(own)
            else:
                picks = rng.integers(len(members[c]), size=nrep * sizes[c])
                tables += dense(
                    sparse.csr_array((np.ones(len(picks)), picks, np.arange(nrep + 1) * sizes[c]), (nrep, own.shape[0]))
                    @ own
                )
    return tables
