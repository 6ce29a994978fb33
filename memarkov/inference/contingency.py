"""Tests on tables of counts: their statistics, and p-values by chi-squared or by simulation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.arguments import reproducible, whole_number
from memarkov.exchangeable.redraw import redraw
from memarkov.inference.hypothesis import HypothesisTest, chi_squared, is_sparse
from memarkov.numerics.arrays import Seed, blocks, divide
from memarkov.numerics.reference import DesignEffects

# The default number of replicates simulates about this many cells in all.
_SIMULATED_CELLS = 1e7
# SciPy's sampler of tables takes memory in proportion to the total, and crashes on billions.
_SHUFFLE_BELOW_TOTAL = 40_000
_FORM_NAMES = {"pearson": "Pearson", "lr": "likelihood-ratio"}


class Null(NamedTuple):
    """How to simulate a number of statistics, the work for one in table cells, and what the replicates are."""

    simulate: Callable[[int, np.random.Generator], Array]
    cost: int
    replicates: str = "tables that have the observed numbers at risk"


class Comparison(NamedTuple):
    """Counts set against a hypothesis.

    Attributes
    ----------
    form : {"pearson", "lr"}
    statistic : float
    df : int
    expected : array (cells,)
        The expected counts of the cells at risk.
    null : Null
    """

    form: str
    statistic: float
    df: int
    expected: Array
    null: Null


def independence(counts: Array, form: str) -> Comparison:
    """Compare counts with the hypothesis that, in each stratum, the destination is independent of the context.

    Rows and columns that a stratum never shows are not at risk, and add no degrees of freedom.

    Parameters
    ----------
    counts : array (strata, contexts, destinations)
    form : {"pearson", "lr"}
    """
    counts = counts.round().astype(np.int64)
    n_contexts = counts.any(axis=2).sum(axis=1)
    n_destinations = counts.any(axis=1).sum(axis=1)
    informative = (n_contexts > 1) & (n_destinations > 1)
    tables = [table[np.ix_(table.any(axis=1), table.any(axis=0))] for table in counts[informative]]

    statistic = 0.0
    df = 0
    cells = [np.zeros(0)]
    for table in tables:
        expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
        statistic += float(_discrepancy(table, expected, form))
        df += (table.shape[0] - 1) * (table.shape[1] - 1)
        cells.append(expected.ravel())
    all_expected = np.concatenate(cells)

    def simulate(size: int, random: np.random.Generator) -> Array:
        return np.sum([_simulated(table, size, form, random) for table in tables], axis=0)

    return Comparison(form, statistic, df, all_expected, Null(simulate, len(all_expected)))


def given_probabilities(counts: Array, matrix: Array, form: str) -> Comparison:
    """Compare counts with the hypothesis that each row is multinomial with known probabilities.

    Parameters
    ----------
    counts, matrix : arrays (origins, destinations)
    form : {"pearson", "lr"}
    """
    at_risk = counts.sum(axis=1)
    expected = matrix * at_risk[:, None]
    possible = matrix > 0
    n_cells = int(possible.sum())

    def simulate(size: int, random: np.random.Generator) -> Array:
        drawn = random.multinomial(at_risk, matrix, (size, len(counts)))
        return _discrepancy(drawn, expected, form)

    statistic = float(_discrepancy(counts, expected, form))
    return Comparison(form, statistic, n_cells - len(matrix), expected[possible], Null(simulate, n_cells))


def redrawn_runs(positions: Array, moves: Array, context: Array, copies: Array, n_states: int, form: str) -> Null:
    """The exact null of `independence`: each unbroken run is redrawn among those with its first state and counts.

    Parameters
    ----------
    positions, moves : arrays (moves,)
        As `Sequences.windows(2)` gives them.
    context, copies : arrays (moves,)
        Each move's context, and its unit's frequency.
    n_states : int
    form : {"pearson", "lr"}
    """
    begins_run = np.diff(positions, prepend=-2) > 1
    starts = np.flatnonzero(begins_run)
    run_of_move = begins_run.cumsum() - 1
    n_kinds = n_states * n_states
    counts = np.bincount(run_of_move * n_kinds + moves, minlength=len(starts) * n_kinds).reshape(-1, n_states, n_states)
    runs = np.repeat(np.arange(len(starts)), copies[starts])
    n_cells = (context.max() + 1) * n_kinds

    def simulate(size: int, random: np.random.Generator) -> Array:
        run_of_trail = np.tile(runs, size)
        first_states = moves[starts[run_of_trail]] // n_states
        # Steps by trails, negative past the end of a trail.
        trails = redraw(first_states, counts[run_of_trail], random).astype(np.int64)
        step, trail = np.nonzero(trails[1:] >= 0)
        own_context = context[starts[run_of_trail[trail]] + step]
        cells = (own_context * n_states + trails[step, trail]) * n_states + trails[step + 1, trail]
        replicate = trail // len(runs)
        flat = np.bincount(replicate * n_cells + cells, minlength=size * n_cells)
        # Replicates by origins by contexts by destinations.
        tables = flat.reshape(size, -1, n_states, n_states).swapaxes(1, 2)
        shares = divide(tables.sum(axis=2, keepdims=True), tables.sum(axis=(2, 3), keepdims=True))
        expected = tables.sum(axis=3, keepdims=True) * shares
        return _discrepancy(tables, expected, form).sum(axis=1)

    longest_run = np.bincount(run_of_move).max()
    cost = 4 * len(runs) * (longest_run + n_kinds) + n_cells
    return Null(simulate, int(cost), "sequences that have the observed transition counts")


def conclude(
    name: str,
    hypothesis: str,
    comparison: Comparison,
    nrep: int | None,
    rng: Seed,
    find_effects: Callable[[], DesignEffects | None] | None = None,
) -> HypothesisTest:
    """The test of a comparison: by chi-squared, or by simulation where counts are sparse.

    Parameters
    ----------
    name, hypothesis : str
        As in `HypothesisTest`.
    comparison : Comparison
    nrep, rng
        As in `order_test`.
    find_effects : callable, optional
        Gives the design effects. It is called only once the table is known to allow a test.
    """
    form, statistic, df, expected, null = comparison
    if not df:
        raise ValueError(
            f"These data cannot test whether {hypothesis}: no origin shows two destinations in the contexts compared."
        )
    if nrep is None:
        nrep = _default_replicates(expected, null)
    effects = None
    if find_effects is not None:
        effects = find_effects()
    outcome = chi_squared(statistic, df, effects)
    opening = f"{_FORM_NAMES[form]} statistic"
    if not whole_number(nrep, "nrep", 0):
        return HypothesisTest(name, hypothesis, statistic, outcome.pvalue, df, f"{opening}, {outcome.method}")

    random = reproducible(rng)
    n_extreme = 0
    for part in blocks(nrep, null.cost, budget=1 << 23):
        simulated = null.simulate(part.stop - part.start, random)
        # The slack keeps ties, which are common in small tables, from being lost to rounding.
        n_extreme += int((simulated >= outcome.corrected - 1e-9).sum())
    method = f"{opening}, Monte Carlo with {nrep:,} {null.replicates}{outcome.correction}"
    return HypothesisTest(name, hypothesis, statistic, float((n_extreme + 1) / (nrep + 1)), df, method)


def _default_replicates(expected: Array, null: Null) -> int:
    """None unless counts are sparse. Then one less than whole hundreds, which makes the p-values round."""
    if not is_sparse(expected):
        return 0
    affordable = _SIMULATED_CELLS // null.cost // 100 * 100
    return int(np.clip(affordable, 200, 10_000)) - 1


def _discrepancy(counts: Array, expected: Array, form: str) -> Array:
    """The statistic of each table in the last two axes."""
    inverse = divide(np.ones(1), expected)
    if form == "lr":
        return 2 * special.xlogy(counts, counts * inverse).sum(axis=(-2, -1))
    return ((counts - expected) ** 2 * inverse).sum(axis=(-2, -1))


def _simulated(table: Array, size: int, form: str, rng: np.random.Generator) -> Array:
    """The statistic for random tables with the same margins or, if the counts are large, the same row totals."""
    # scipy.stats is slow to import, and only sparse tables need it.
    from scipy.stats import random_table

    rows = table.sum(axis=1)
    columns = table.sum(axis=0)
    total = rows.sum()
    if total < _SHUFFLE_BELOW_TOTAL:
        drawn = random_table.rvs(rows, columns, size=size, method="patefield", random_state=rng)
        expected = np.outer(rows, columns / total)
    else:
        drawn = rng.multinomial(rows, columns / total, (size, len(rows)))
        expected = drawn.sum(axis=1, keepdims=True) * (rows / total)[:, None]
    return _discrepancy(drawn, expected, form)
