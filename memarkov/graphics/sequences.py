"""Plots of states over time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from memarkov.aliases import Advance, Array, Label, Scenario, UserValue
from memarkov.arguments import reproducible, require_panel
from memarkov.data.absorption import carried_counts, entries, longest_follow_up, stopping_states
from memarkov.data.columns import unit_groups
from memarkov.data.panel import Panel
from memarkov.data.states import GAP, sort_labels
from memarkov.data.timeline import spelt_out
from memarkov.graphics import style
from memarkov.graphics.grid import Grid
from memarkov.models.regression.reports import RegressionReports
from memarkov.numerics.arrays import Seed, bounds_of, divide, ranges
from memarkov.population.remarks import STANDARDISED
from memarkov.report.noted import notes_of
from memarkov.results.fitted import Fitted
from memarkov.results.likelihood import PanelResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
# A sequence plot draws this many rows and steps at most, which is more than a picture has pixels.
_DRAWN_ROWS = 2_000
_DRAWN_STEPS = 5_000
# With sampling weights a unit has this many rows on average, so that its thickness can show its weight.
_ROWS_PER_WEIGHTED_UNIT = 4
# A fit's shares come from about this many simulated units, which makes the lines smooth.
_SIMULATED_UNITS = 20_000
# Each simulation takes a pass over the steps. Past ten simulations, their steps may add up to this.
_SIMULATED_STEPS = 2_000
# The shares of fewer units than this, as at the end of a ragged panel, are noise.
_ENOUGH_UNITS = 20


def plot_sequences(panel: Panel, *, by: UserValue = None, ax: Axes | None = None) -> Figure:
    """The sequence index plot: a row for each unit, sorted by its states, and white where it is unobserved.

    Censored states are grey. Where the rows stop at a state that nobody leaves, it goes on to the end of the study.
    In continuous time, each state is drawn until the next visit.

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

    group_of_unit, group_names = _sorted_groups(panel, by)
    steps = Grid.of(panel)
    panel = steps.laid_over(panel)
    units = _units_by_weight(panel)
    groups = group_of_unit[units]
    grid = _state_grid(panel, units)
    # The last key sorts first: the group, then the first step, then the second.
    order = np.lexsort([*grid.T[::-1], groups])

    keys = list(panel.states)
    colors = list(style.palette(panel.states))
    if panel.censored is not None:
        keys += [f"{label} (censored)" for label in panel.censored.labels]
        # To matplotlib, a number as text is a shade of grey.
        colors += [str(shade) for shade in np.linspace(0.85, 0.65, len(panel.censored.labels))]
    colors.append("white")
    n_rows, n_steps = grid.shape
    left = -0.5 * steps.width
    right = (n_steps - 0.5) * steps.width
    ax.imshow(
        grid[order],
        cmap=ListedColormap(colors),
        vmin=-0.5,
        vmax=len(colors) - 0.5,
        aspect="auto",
        interpolation="nearest",
        extent=(left, right, n_rows, 0),
    )
    if group_names:
        edges = bounds_of(np.bincount(groups, minlength=len(group_names)))
        ax.hlines(edges[1:-1], left, right, color="white", linewidth=3)
        ax.set_yticks((edges[1:] + edges[:-1]) / 2, group_names)
    else:
        ax.set_yticks([])
    ax.set(xlabel=steps.label, ylabel=f"{panel.n_sequences:,} sequences")
    style.whole_ticks(ax.xaxis)

    if (grid == len(keys)).any():
        keys.append("unobserved")
    style.legend(ax, style.patches(colors[: len(keys)]), keys, panel.state_name)
    return style.figure(ax)


def _sorted_groups(panel: Panel, by: UserValue) -> tuple[Array, list[str]]:
    """Each unit's place among the sorted groups, and their names. Without `by` there is one, with no name."""
    if by is None:
        return np.zeros(len(panel.units), dtype=np.int64), []
    codes, labels = unit_groups(panel, by, "by")
    in_order = sort_labels(list(labels))
    place_of_code = np.array([in_order.index(label) for label in labels])
    if isinstance(by, str):
        in_order = [f"{by} = {label}" for label in in_order]
    return place_of_code[codes], [style.text(label) for label in in_order]


def _units_by_weight(panel: Panel) -> Array:
    """The unit in each row of the picture, at even steps through the units' cumulative weight."""
    n_rows = panel.n_sequences
    if panel.sampling_weights is not None:
        n_rows *= _ROWS_PER_WEIGHTED_UNIT
    n_rows = min(n_rows, _DRAWN_ROWS)
    cumulative = panel.unit_weights.cumsum()
    middles = (np.arange(n_rows) + 0.5) / n_rows
    return np.searchsorted(cumulative, middles * cumulative[-1])


def _state_grid(panel: Panel, units: Array) -> Array:
    """The state codes of some units, (units, steps). Then come those of censored labels, and of no visit."""
    sequences = spelt_out(panel)
    unobserved = sequences.n_states
    lengths = np.minimum(sequences.lengths[units], _DRAWN_STEPS)
    shown = sequences.take(units, lengths)
    rows, step, state = entries(replace(panel, sequences=panel.sequences.take(units)), stopping_states(panel))
    ends = np.minimum(longest_follow_up(panel, panel.reach)[units[rows]], _DRAWN_STEPS)
    grid = np.full((len(units), ends.max(initial=lengths.max())), unobserved)
    grid[shown.owners(), shown.elapsed()] = np.where(shown.codes == GAP, unobserved, shown.codes)
    n_carried = np.maximum(ends - step, 0)
    grid[np.repeat(rows, n_carried), ranges(step, n_carried)] = np.repeat(state, n_carried)
    return grid


def plot_state_shares(data: Panel | Fitted, *, ax: Axes | None = None, rng: Seed = None) -> Figure:
    """The share of the observed units in each state over time, against a fit's if there is one.

    Where the rows stop at a state that nobody leaves, its share is the cumulative incidence, which allows for dropouts.
    In continuous time, a unit counts in its latest state, up to its last visit.

    Parameters
    ----------
    data : Panel or results
        The fitted lines are for the same units, lengths, gaps and covariates, by simulation.
        The plot ends where fewer than 20 units are left.
    ax : matplotlib Axes, optional
    rng : Generator or int, optional
        By default the picture is the same every time.

    Returns
    -------
    matplotlib.figure.Figure
    """
    panel = data if isinstance(data, Panel) else data.model.panel
    require_panel(panel, "plot_state_shares")
    is_continuous = panel.is_continuous
    grid = Grid.of(panel)
    until = np.full(len(panel.units), np.nan)
    if not isinstance(data, Panel) and data.model.exact_entry is not None:
        until = grid.last_steps(panel, data.model.exact_entry)
    panel = grid.laid_over(panel)
    stops = stopping_states(panel)
    counts = _state_counts(panel, panel.max_length, stops, until)
    n_observed = counts.sum(axis=1)
    if is_continuous:
        # Histories thin out there long before the last one ends, and those who are carried forward would hide that.
        n_observed = _state_counts(panel, panel.max_length, np.zeros_like(stops), until).sum(axis=1)
    # A small panel is drawn for as long as half its units are left.
    has_enough = n_observed >= min(_ENOUGH_UNITS, n_observed[0] / 2)
    n_steps = np.flatnonzero(has_enough)[-1] + 1
    observed = _as_shares(counts[:n_steps], panel).set_axis(np.arange(n_steps) * grid.width)

    ax = style.axes(ax)
    if isinstance(data, Panel):
        lines = style.state_lines(ax, observed.index.to_numpy(), observed, panel.states)
        style.legend(ax, lines, panel.states, panel.state_name)
    else:
        fitted = _simulated_shares(data, grid, n_steps, stops, until, reproducible(rng))
        _draw_observed_and_fitted(ax, observed, fitted, panel)
    among = "units" if panel.censored is None else "units whose state is known"
    ax.set(xlabel=grid.label, ylabel=f"Share of {among}", ylim=(0, None))
    style.whole_ticks(ax.xaxis)
    return style.figure(ax)


def _state_counts(panel: Panel, n_steps: int, stops: Array, until: Array) -> Array:
    """The weight of the units in each state at each of the first steps, (steps, states).

    Those in one of `stops` are carried forward. `until` is as in `ExactEntry.last_steps`.
    """
    sequences = panel.sequences
    weights = None
    if panel.weights is not None:
        weights = np.repeat(panel.weights, sequences.lengths)
    # The gaps are counted in a first column of their own, which is quicker than leaving them out.
    width = len(panel.states) + 1
    cells = sequences.elapsed() * width + (sequences.codes - GAP)
    counts = np.bincount(cells, weights, minlength=max(sequences.lengths.max(), n_steps) * width).reshape(-1, width)
    counts = counts[:n_steps, 1:]
    if not stops.any():
        return counts
    return carried_counts(panel, counts, stops, np.fmax(until + 1, panel.reach).astype(np.int64))


def _as_shares(counts: Array, panel: Panel) -> pd.DataFrame:
    shares = divide(counts, counts.sum(axis=1, keepdims=True), np.nan)
    return pd.DataFrame(shares, columns=panel.state_index())


def _simulated_shares(
    results: Fitted, grid: Grid, n_steps: int, stops: Array, until: Array, rng: np.random.Generator
) -> pd.DataFrame:
    panel = results.model.panel
    wanted = max(_SIMULATED_UNITS // panel.n_sequences, 1)
    affordable = max(_SIMULATED_STEPS // n_steps, 10)
    # A simulation has a unit for each copy.
    until = np.repeat(until, panel.copies.astype(np.int64))
    panels = (grid.laid_over(results.simulate(rng=rng)) for _ in range(min(wanted, affordable)))
    counts = [_state_counts(drawn, n_steps, stops, until) for drawn in panels]
    return _as_shares(np.sum(counts, axis=0), panel)


def _draw_observed_and_fitted(ax: Axes, observed: pd.DataFrame, fitted: pd.DataFrame, panel: Panel) -> None:
    states = panel.states
    steps = observed.index.to_numpy()
    lines = style.state_lines(ax, steps, fitted, states, marker="")
    dot_style = {"linestyle": "", "markevery": 1}
    if len(states) <= style.STATES_TOLD_BY_COLOR:
        dot_style |= {"marker": "o", "markersize": 4}
    # Far more than 40 dots would hide the lines.
    every = max(len(steps) // 40, 1)
    dots = style.state_lines(ax, steps[::every], observed.iloc[::every], states, **dot_style)
    state_keys = list(zip(lines, dots, strict=True))
    observed_key = style.key(marker="o", linestyle="")
    fitted_key = style.key()
    style.legend(ax, [*state_keys, observed_key, fitted_key], [*states, "observed", "fitted"], panel.state_name)


def plot_occupancy(
    results: PanelResults | RegressionReports,
    steps: int,
    *,
    start: UserValue = None,
    at: Scenario = None,
    advance: Advance = None,
    scenarios: Mapping[Label, Scenario] | None = None,
    alpha: float | None = 0.05,
    ax: Axes | None = None,
) -> Figure:
    """`results.occupancy` with pointwise bands, for one scenario or several.

    Parameters
    ----------
    results : results of any model
    steps, start, at, advance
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
    ax = style.axes(ax)
    panel = results.model.panel
    scenarios = scenarios or {}
    # Without named scenarios there is one, which adds nothing to `at`.
    changes = list(scenarios.values()) or [None]
    # Parameters that were fixed, or a matrix that was given, have no sampling error.
    if isinstance(results, PanelResults) and results.optimum is None:
        alpha = None

    lines = []
    notes = []
    for position, change in enumerate(changes):
        occupancy = _occupancy_of(steps, start, at={**(at or {}), **(change or {})}, advance=advance)
        if alpha is None:
            table = occupancy(results)
        else:
            derived = results.derive(occupancy, alpha=alpha)
            table = derived.estimate
            style.state_bands(ax, table.index, derived.lower, derived.upper, panel.states)
        lines += style.state_lines(ax, table.index, table, panel.states, linestyle=style.line_style(position))
        notes += notes_of(table)

    is_standardised = any(note.startswith(STANDARDISED) for note in notes)
    ax.set(
        xlabel="Step, from a standardised start" if is_standardised else "Step",
        ylabel="Probability of the state",
        ylim=(0, None),
        xlim=(0, steps),
    )
    style.whole_ticks(ax.xaxis)
    state_keys = lines[: len(panel.states)]
    scenario_keys = [style.key(linestyle=style.line_style(position)) for position in range(len(scenarios))]
    style.legend(ax, state_keys + scenario_keys, [*panel.states, *scenarios], panel.state_name)
    return style.figure(ax)


def _occupancy_of(steps: int, start: UserValue, at: Scenario, advance: Advance) -> Callable[..., pd.DataFrame]:
    """The function of a fit that `derive` takes."""
    return lambda results: results.occupancy(steps, start=start, at=at, advance=advance)
