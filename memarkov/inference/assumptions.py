"""Anderson and Goodman's tests of order, stationarity, homogeneity and a given matrix.

Each asks whether, within strata, the destination is independent of some context.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from memarkov import limits
from memarkov.aliases import Array
from memarkov.arguments import reproducible, require_panel, whole_number
from memarkov.data.columns import unit_groups
from memarkov.data.panel import Panel
from memarkov.exchangeable.redraw import redraw
from memarkov.inference import design_effects
from memarkov.inference.hypothesis import HypothesisTest, chi_squared, is_sparse, refuse_sampling_weights
from memarkov.numerics.arrays import Seed, blocks, bounds_of, divide
from memarkov.numerics.reference import DesignEffects
from memarkov.variance.draws import Draws, ErrorModel, read_error_model
from memarkov.variance.evidence import tally_cells

_SIMULATED_CELLS = 1e7
# SciPy's sampler of tables takes memory in proportion to the total, and crashes on billions.
_MAX_SHUFFLED = 40_000
_MAX_REDRAWN = 50_000
# Design effects are computed only once the table is known to allow a test.
_Effects = Callable[[], DesignEffects | None]


class _Null(NamedTuple):
    """How to simulate the statistic, the work for one replicate in table cells, and what the replicates are."""

    simulate: Callable[[int, np.random.Generator], Array]
    cost: int
    replicates: str = "tables that have the observed numbers at risk"


def order_test(
    panel: Panel, order: int = 1, *, statistic: str = "pearson", nrep: int | None = None, rng: Seed = None
) -> HypothesisTest:
    """Test that the chain has this order, against one more.

    Differences between units also look like higher order. `exchangeability_test` is immune to them.

    Parameters
    ----------
    panel : Panel
    order : int
        0 is independence.
    statistic : {"pearson", "lr"}
    nrep : int, optional
        Monte Carlo replicates. By default they are used only where counts are sparse; 0 forces chi-squared.
    rng : Generator or int, optional

    Returns
    -------
    HypothesisTest

    Examples
    --------
    >>> import memarkov as mm
    >>> test = mm.order_test(mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year"))
    >>> test.df, test.pvalue < 0.001
    (2, True)
    """
    require_panel(panel, "order_test" if whole_number(order, "order", 0) else None)
    n = len(panel.states)
    if order + 2 > panel.max_length:
        raise ValueError(
            f"Testing order {order} needs sequences of {order + 2} states, and the longest has {panel.max_length}."
        )
    _check_cells(float(n) ** min(order + 2, 99))
    positions, windows = panel.sequences.windows(order + 2)
    counts = np.bincount(windows, _weights_at(panel, positions), minlength=n ** (order + 2)).reshape(n, -1, n)
    hypothesis = f"the chain has order {order}, against order {order + 1}"
    return _independence("Order test", hypothesis, counts.transpose(1, 0, 2), panel, statistic, nrep, rng)


def stationarity_test(
    panel: Panel, *, periods: int | None = None, statistic: str = "pearson", nrep: int | None = None, rng: Seed = None
) -> HypothesisTest:
    """Test that the transition matrix is the same at all times.

    Parameters
    ----------
    panel : Panel
    periods : int, optional
        Compare this many spans of time with about equal numbers of moves. By default each time is its own
        period, unless times average under 10 moves, as in one long sequence: then there are up to 10 spans.
    statistic, nrep, rng
        As in `order_test`.

    Returns
    -------
    HypothesisTest
    """
    require_panel(panel, "stationarity_test")
    n, (positions, moves) = len(panel.states), panel.sequences.windows(2)
    units, weights = panel.sequences.owners()[positions], _weights_at(panel, positions)
    ticks = panel.ticks(units, positions - panel.sequences.starts[units])
    period, times = pd.factorize(ticks if ticks.dtype.kind == "i" else ticks.round(8), sort=True)
    sizes = np.bincount(period, weights)
    if periods is None and sizes.sum() < 10 * len(times):
        periods = int(np.clip(sizes.sum() // (10 * n * n), 2, 10))
    if periods is not None:
        period = ((sizes.cumsum() - sizes / 2) / sizes.sum() * whole_number(periods, "periods", 2)).astype(np.int64)[
            period
        ]
    counts = _by_context(period, moves, weights, n)
    hypothesis = f"the transition matrix is the same in all {int((counts.sum(axis=(0, 2)) > 0).sum())} periods"
    # Within a span of one long sequence, the moves made decide the numbers at risk, which so cannot be held fixed.
    copies = np.ones(len(moves), dtype=np.int64) if weights is None else weights.round().astype(np.int64)
    is_long = periods is not None and 3 * panel.copies.sum() * counts.shape[1] < copies.sum() <= _MAX_REDRAWN
    null = _redrawn(positions, moves, period, copies, n, statistic) if is_long else None
    return _independence("Stationarity test", hypothesis, counts, panel, statistic, nrep, rng, null)


def homogeneity_test(
    panel: Panel,
    by: Any,
    *,
    statistic: str = "pearson",
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    nrep: int | None = None,
    rng: Seed = None,
) -> HypothesisTest:
    """Test that groups of units share one transition matrix.

    The p-value allows for differences between the units of a group, by Rao and Scott's correction.

    Parameters
    ----------
    panel : Panel
    by : str, list of str, Series or array
        Columns that are constant within units, or one group label per unit.
    cov_type, cov_kwds
        As in a model's `fit`. "nonrobust" gives Anderson and Goodman's test, which takes a group's units as alike.
    statistic, nrep, rng
        As in `order_test`.

    Returns
    -------
    HypothesisTest
    """
    require_panel(panel)
    group = unit_groups(panel, by, "by")[0]
    if not group.max():
        raise ValueError("by= gives only one group, so there is nothing to compare.")
    counts, effects = _by_group(panel, group, read_error_model(panel, cov_type, cov_kwds))
    hypothesis = f"all {group.max() + 1} groups have the same transition matrix"
    return _independence("Homogeneity test", hypothesis, counts, panel, statistic, nrep, rng, effects=effects)


def _by_group(panel: Panel, group: Array, errors: ErrorModel) -> tuple[Array, _Effects]:
    """Counts by origin, group and destination, and a function for their design effects."""
    positions, moves = panel.sequences.windows(2)
    n, units = len(panel.states), panel.sequences.owners()[positions]
    counts = _by_context(group[units], moves, _weights_at(panel, positions), n)

    def effects() -> DesignEffects | None:
        if errors.kind == "nonrobust":
            return None
        cells = np.ravel_multi_index((moves // n, group[units], moves % n), counts.shape)
        bounds = bounds_of(np.bincount(units, minlength=len(group)))
        draws = Draws(panel, errors.clusters)
        return design_effects.of_groups(counts, tally_cells(cells, bounds, counts.size, draws), draws)

    return counts, effects


def matrix_test(
    panel: Panel,
    matrix: Any,
    *,
    statistic: str = "pearson",
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    nrep: int | None = None,
    rng: Seed = None,
) -> HypothesisTest:
    """Test that the transition matrix equals a given one.

    Parameters
    ----------
    panel : Panel
    matrix : DataFrame or array
        Origins by destinations. A frame is matched by its labels, and an array follows `panel.states`.
    cov_type, cov_kwds
        As in `homogeneity_test`.
    statistic, nrep, rng
        As in `order_test`.

    Returns
    -------
    HypothesisTest
    """
    require_panel(panel)
    _check_options(panel, statistic)
    errors = read_error_model(panel, cov_type, cov_kwds)
    if isinstance(matrix, pd.DataFrame):
        if not set(matrix.index) == set(matrix.columns) == set(panel.states):
            raise ValueError(f"The matrix's rows and columns must be labelled with the states {panel.states}.")
        matrix = matrix.loc[panel.state_index(), panel.state_index()]
    counts, matrix = panel.transition_counts().to_numpy(), np.asarray(matrix, dtype=float)
    at_risk = counts.sum(axis=1) > 0
    if matrix.shape != counts.shape or not (
        (matrix[at_risk] >= 0).all() and np.allclose(matrix[at_risk].sum(axis=1), 1, atol=1e-6)
    ):
        raise ValueError(
            f"The matrix must be {len(counts)} by {len(counts)}, with rows of probabilities that sum to 1."
        )
    counts, matrix = counts[at_risk], matrix[at_risk] / matrix[at_risk].sum(axis=1, keepdims=True)
    expected = matrix * counts.sum(axis=1, keepdims=True)
    name, hypothesis, df = (
        "Matrix test",
        "the transition matrix is the given one",
        int((matrix > 0).sum() - len(matrix)),
    )
    if counts[matrix == 0].any():
        return HypothesisTest(name, hypothesis, np.inf, 0.0, df, "a move was seen to which the matrix gives no chance")

    def simulate(size: int, random: np.random.Generator) -> Array:
        return _discrepancy(random.multinomial(counts.sum(axis=1), matrix, (size, len(counts))), expected, statistic)

    return _conclude(
        name,
        hypothesis,
        float(_discrepancy(counts, expected, statistic)),
        df,
        expected[matrix > 0],
        _Null(simulate, int(np.count_nonzero(matrix))),
        statistic,
        nrep,
        rng,
        _by_group(panel, np.zeros(len(panel.sequences), dtype=np.int64), errors)[1],
    )


def _weights_at(panel: Panel, positions: Array) -> Array | None:
    return None if panel.frequencies is None else panel.frequencies[panel.sequences.owners()[positions]]


def _check_cells(cells: float) -> None:
    if cells > limits.TEST_TABLE_CELLS:
        raise ValueError(
            f"The table would have {cells:.3g} cells, and the limit is {limits.TEST_TABLE_CELLS:,}. "
            "Use fewer states, groups or periods."
        )


def _check_options(panel: Panel, statistic: str) -> None:
    if statistic not in ("pearson", "lr"):
        raise ValueError(f"statistic must be 'pearson' or 'lr', not {statistic!r}.")
    refuse_sampling_weights(panel, "Fit a RegressionTPM with the term in question, and use wald_test_terms().")


def _by_context(context: Array, moves: Array, weights: Array | None, n: int) -> Array:
    """Counts by origin, context and destination."""
    size = (int(context.max(initial=0)) + 1) * n * n
    _check_cells(size)
    return np.bincount(context * (n * n) + moves, weights, minlength=size).reshape(-1, n, n).transpose(1, 0, 2)


def _discrepancy(counts: Array, expected: Array, statistic: str) -> Array:
    if statistic == "lr":
        return 2 * special.xlogy(counts, counts * divide(np.ones(1), expected)).sum(axis=(-2, -1))
    return ((counts - expected) ** 2 * divide(np.ones(1), expected)).sum(axis=(-2, -1))


def _simulated(table: Array, size: int, statistic: str, rng: np.random.Generator) -> Array:
    """The statistic for random tables with the same margins or, if the counts are large, the same row totals."""
    from scipy.stats import random_table

    rows, columns = table.sum(axis=1), table.sum(axis=0)
    if rows.sum() < _MAX_SHUFFLED:
        return _discrepancy(
            random_table.rvs(rows, columns, size=size, method="patefield", random_state=rng),
            np.outer(rows, columns / rows.sum()),
            statistic,
        )
    drawn = rng.multinomial(rows, columns / rows.sum(), (size, len(rows)))
    return _discrepancy(drawn, drawn.sum(axis=1, keepdims=True) * (rows / rows.sum())[:, None], statistic)


def _redrawn(positions: Array, moves: Array, context: Array, copies: Array, n: int, statistic: str) -> _Null:
    """The exact null: each unbroken run is redrawn among those with its first state and transition counts."""
    begins = np.diff(positions, prepend=-2) > 1
    starts, run, width = np.flatnonzero(begins), begins.cumsum() - 1, (context.max() + 1) * n * n
    runs = np.repeat(np.arange(len(starts)), copies[starts])
    counts = np.bincount(run * n * n + moves, minlength=len(starts) * n * n).reshape(-1, n, n)

    def simulate(size: int, random: np.random.Generator) -> Array:
        own = np.tile(runs, size)
        trails = redraw(moves[starts[own]] // n, counts[own], random).astype(np.int64)
        step, column = np.nonzero(trails[1:] >= 0)
        cells = (context[starts[own[column]] + step] * n + trails[step, column]) * n + trails[step + 1, column]
        flat = np.bincount(column // len(runs) * width + cells, minlength=size * width)
        tables = flat.reshape(size, -1, n, n).swapaxes(1, 2)
        shares = divide(tables.sum(axis=2, keepdims=True), tables.sum(axis=(2, 3), keepdims=True))
        return _discrepancy(tables, tables.sum(axis=3, keepdims=True) * shares, statistic).sum(axis=1)

    cost = 4 * len(runs) * (np.bincount(run).max() + n * n) + width
    return _Null(simulate, int(cost), "sequences that have the observed transition counts")


def _independence(
    name: str,
    hypothesis: str,
    counts: Array,
    panel: Panel,
    statistic: str,
    nrep: int | None,
    rng: Seed,
    null: _Null | None = None,
    effects: _Effects | None = None,
) -> HypothesisTest:
    """Rows and columns that a stratum never shows are not at risk, and add no degrees of freedom."""
    _check_options(panel, statistic)
    counts = counts.round().astype(np.int64)
    informative = (counts.any(axis=2).sum(axis=1) > 1) & (counts.any(axis=1).sum(axis=1) > 1)
    tables = [table[np.ix_(table.any(axis=1), table.any(axis=0))] for table in counts[informative]]
    expected = [np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum()) for table in tables]

    def simulate(size: int, random: np.random.Generator) -> Array:
        return np.sum([_simulated(table, size, statistic, random) for table in tables], axis=0)

    observed = float(sum(_discrepancy(table, mean, statistic) for table, mean in zip(tables, expected, strict=True)))
    df = sum((table.shape[0] - 1) * (table.shape[1] - 1) for table in tables)
    cells = np.concatenate([np.zeros(0), *map(np.ravel, expected)])
    return _conclude(
        name, hypothesis, observed, df, cells, null or _Null(simulate, cells.size), statistic, nrep, rng, effects
    )


def _conclude(
    name: str,
    hypothesis: str,
    observed: float,
    df: int,
    expected: Array,
    null: _Null,
    statistic: str,
    nrep: int | None,
    rng: Seed,
    effects: _Effects | None = None,
) -> HypothesisTest:
    if not df:
        raise ValueError(
            f"These data cannot test whether {hypothesis}: no origin shows two destinations in the contexts compared."
        )
    form = "Pearson" if statistic == "pearson" else "likelihood-ratio"
    if nrep is None:
        nrep = int(np.clip(_SIMULATED_CELLS // null.cost // 100 * 100, 200, 10_000)) - 1 if is_sparse(expected) else 0
    outcome = chi_squared(observed, df, None if effects is None else effects())
    if not whole_number(nrep, "nrep", 0):
        return HypothesisTest(name, hypothesis, observed, outcome.pvalue, df, f"{form} statistic, {outcome.method}")
    random = reproducible(rng)
    extreme = sum(
        (null.simulate(part.stop - part.start, random) >= outcome.corrected - 1e-9).sum()
        for part in blocks(nrep, null.cost, budget=1 << 23)
    )
    method = f"{form} statistic, Monte Carlo with {nrep:,} {null.replicates}{outcome.correction}"
    return HypothesisTest(name, hypothesis, observed, float((extreme + 1) / (nrep + 1)), df, method)
