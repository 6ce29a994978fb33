"""Plots of states over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.arguments import require_panel
from memarkov.data.columns import unit_groups
from memarkov.data.panel import Panel
from memarkov.data.states import GAP, sort_labels
from memarkov.graphics import style
from memarkov.numerics.arrays import Seed, divide, ranges

_MAX_ROWS, _MAX_COLUMNS = 2_000, 5_000
_SIMULATED_UNITS = 20_000


def plot_sequences(panel: Panel, *, by: Any = None, ax: Any = None) -> Any:
    """The sequence index plot: a row for each unit, sorted by its states, and white where it is unobserved.

    Parameters
    ----------
    panel : Panel
        Rows are as thick as their weights. Beyond 2,000 units, an evenly spaced sample is drawn.
    by : str or Series, optional
        Stack the units in groups, such as `results.classify()`.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    require_panel(panel, "plot_sequences")
    ax = style.axes(ax, height=5)
    from matplotlib.colors import ListedColormap

    group, labels = (np.zeros(len(panel.units), dtype=np.int64), []) if by is None else unit_groups(panel, by, "by")
    names = sort_labels(list(labels))
    group = np.array([names.index(label) for label in labels] or [0])[group]
    cumulative, size = (
        panel.unit_weights.cumsum(),
        min(panel.n_sequences * (1 if panel.sampling_weights is None else 4), _MAX_ROWS),
    )
    chosen = np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])
    shown = panel.sequences.take(chosen, np.minimum(panel.sequences.lengths[chosen], _MAX_COLUMNS))
    grid = np.full((size, shown.lengths.max()), len(panel.states))
    grid[shown.owners(), shown.elapsed()] = np.where(shown.codes == GAP, len(panel.states), shown.codes)
    colors = [*style.state_colors(panel.states).values(), "white"]
    extent = (-0.5, grid.shape[1] - 0.5, size, 0)
    image = grid[np.lexsort([*grid.T[::-1], group[chosen]])]
    ax.imshow(
        image,
        cmap=ListedColormap(colors),
        vmin=-0.5,
        vmax=len(colors) - 0.5,
        aspect="auto",
        interpolation="nearest",
        extent=extent,
    )
    edges = np.append(0, np.bincount(group[chosen], minlength=len(names)).cumsum())
    ax.hlines(edges[1:-1], *extent[:2], color="white", linewidth=3)
    ax.set_yticks(
        (edges[1:] + edges[:-1])[: len(names)] / 2,
        [style.text(f"{by} = {name}" if isinstance(by, str) else name) for name in names],
    )
    ax.set(xlabel="Steps since the first observation", ylabel=f"{panel.n_sequences:,} sequences")
    style.whole_ticks(ax.xaxis)
    entries = [*panel.states, "unobserved"][: len(panel.states) + bool((grid == len(panel.states)).any())]
    style.legend(ax, style.patches(colors[: len(entries)]), entries, panel.state_name)
    return ax.figure


def _state_counts(panel: Panel, length: int) -> Array:
    sequences, n = panel.sequences, len(panel.states)
    weights = None if panel.weights is None else np.repeat(panel.weights, sequences.lengths)
    cells = ranges(0, sequences.lengths) * (n + 1) + sequences.codes + 1
    return np.bincount(cells, weights, minlength=sequences.lengths.max() * (n + 1)).reshape(-1, n + 1)[:length, 1:]


def plot_state_shares(data: Any, *, ax: Any = None, rng: Seed = 0) -> Any:
    """The share of the observed units in each state over time, against a fit's if there is one.

    Parameters
    ----------
    data : Panel or results
        The fitted lines are for the same units, lengths, gaps and covariates, by simulation.
        The plot ends where fewer than 20 units are left.
    ax : matplotlib Axes, optional
    rng : Generator or int

    Returns
    -------
    matplotlib.figure.Figure
    """
    panel = data if isinstance(data, Panel) else data.model.panel
    require_panel(panel, "plot_state_shares")
    counts = _state_counts(panel, panel.max_length)
    # The shares of the last few units of a ragged panel are noise.
    steps = np.arange(np.flatnonzero(counts.sum(axis=1) >= min(20, counts[0].sum() / 2))[-1] + 1)
    ax, states = style.axes(ax), panel.states

    def shares(counts: Array) -> pd.DataFrame:
        return pd.DataFrame(divide(counts, counts.sum(axis=1, keepdims=True), np.nan), columns=panel.state_index())

    observed = shares(counts[: len(steps)])
    if data is panel:
        handles, labels = style.state_lines(ax, steps, observed, None, states), states
    else:
        random = np.random.default_rng(rng)
        copies = int(np.clip(_SIMULATED_UNITS // panel.n_sequences, 1, max(2_000 // len(steps), 10)))
        fitted = shares(np.sum([_state_counts(data.simulate(rng=random), len(steps)) for _ in range(copies)], axis=0))
        handles = style.state_lines(ax, steps, fitted, None, states, marker="")
        every = max(len(steps) // 40, 1)
        dots = style.state_lines(
            ax,
            steps[::every],
            observed[::every],
            None,
            states,
            linestyle="",
            markevery=1,
            **{"marker": "o", "markersize": 4} if len(states) <= 6 else {},
        )
        handles = [*zip(handles, dots, strict=True), style.key(marker="o", linestyle=""), style.key()]
        labels = [*states, "observed", "fitted"]
    ax.set(xlabel="Steps since the first observation", ylabel="Share of units", ylim=(0, None))
    style.whole_ticks(ax.xaxis)
    style.legend(ax, handles, labels, panel.state_name)
    return ax.figure


def plot_occupancy(
    results: Any,
    steps: int,
    *,
    start: Any = None,
    at: Scenario = None,
    scenarios: Mapping[Any, Scenario] | None = None,
    alpha: float | None = 0.05,
    ax: Any = None,
) -> Any:
    """`results.occupancy` with pointwise bands, for one scenario or several.

    Parameters
    ----------
    results : results of any model
    steps, start, at
        As in `results.occupancy`.
    scenarios : dict, optional
        Names, each with its own `at`, drawn in different line styles.
    alpha : float or None
        None draws no bands.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    ax, panel = style.axes(ax), results.model.panel
    handles, keys = [], []
    for i, scenario in enumerate((scenarios or {None: {}}).values()):

        def occupancy(r: Any, scenario: Scenario = scenario) -> pd.DataFrame:
            return r.occupancy(steps, start=start, at={**(at or {}), **(scenario or {})})

        line = style.LINE_STYLES[i % len(style.LINE_STYLES)]
        derived = None if alpha is None else results.derive(occupancy, alpha=alpha)
        table, band = (
            (occupancy(results), None) if derived is None else (derived.estimate, (derived.lower, derived.upper))
        )
        handles += style.state_lines(ax, table.index, table, band, panel.states, linestyle=line)
        keys.append(style.key(linestyle=line))
    ax.set(xlabel="Step", ylabel="Probability of the state", ylim=(0, None), xlim=(0, steps))
    style.whole_ticks(ax.xaxis)
    style.legend(
        ax,
        handles[: len(panel.states)] + keys[: len(scenarios or {})],
        [*panel.states, *(scenarios or {})],
        panel.state_name,
    )
    return ax.figure
