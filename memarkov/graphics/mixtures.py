"""Plots of how units differ."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from memarkov.aliases import Label
from memarkov.graphics import style
from memarkov.models.beta.results import BetaResults
from memarkov.models.classes.results import MixtureResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
# Each class's profile is one unit wide, and starts this far after the one before.
_PROFILE_SPACING = 1.12
# With more classes than this, the dots in the plane lose their names, and only the large ones show their shares.
_NAMED_CLASSES = 8


def _shares(results: MixtureResults) -> pd.Series:
    shares = results.shares
    if shares.isna().any():
        raise ValueError(
            "The data do not determine the shares of these classes, so they cannot be drawn. Fit fewer classes, or "
            "leave out the units that start in an absorbing state."
        )
    return shares


def plot_class_profiles(results: MixtureResults, *, steps: int | None = None, ax: Axes | None = None) -> Figure:
    """For each class, its expected state shares over time, side by side.

    Parameters
    ----------
    results : results of a finite mixture or a mover-stayer model
    steps : int, optional
        By default, the span of the median sequence.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(results, MixtureResults):
        raise TypeError("plot_class_profiles needs a model with classes, such as FiniteMarkovMixture.")
    panel = results.model.panel
    shares = _shares(results)
    if steps is None:
        median_length = int(np.median(panel.sequences.lengths))
        steps = max(median_length - 1, 1)
    colors = style.palette(panel.states)
    ax = style.axes(ax, width=min(3.5 + 1.6 * len(shares), 14))

    edges = []
    for position, (label, share) in enumerate(shares.items()):
        left = position * _PROFILE_SPACING
        edges += [left, left + 1]
        if share > 0:
            table = results.occupancy(steps, component=label)
            x = left + np.linspace(0, 1, steps + 1)
            ax.stackplot(x, table.to_numpy().T, colors=colors, edgecolor="white", linewidth=0.3)
        name = style.text(label) if isinstance(label, str) else f"Class {label}"
        ax.text(left + 0.5, 1.01, f"{name}: {share:.0%}", ha="center", va="bottom")

    ax.set_xticks(edges, ["0", str(steps)] * len(shares), fontsize="small")
    ax.set(xlabel="Steps since the first observation", ylabel="Share of the class", ylim=(0, 1), xlim=(0, edges[-1]))
    # The legend reads from the top, as the stack does.
    style.legend(ax, style.patches(colors[::-1]), panel.states[::-1], panel.state_name)
    return style.figure(ax)


def plot_mixing_distribution(results: MixtureResults | BetaResults, *, ax: Axes | None = None) -> Figure:
    """How the probability of staying in each state varies between units.

    For a beta mixture, a bar spans the middle 50% of units and a line the middle 90%. For classes, each dot's
    area is its share; with two states, the dots lie in the plane of the two probabilities.

    Parameters
    ----------
    results : results of a mixture
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(results, MixtureResults | BetaResults):
        raise TypeError("plot_mixing_distribution needs the results of a mixture.")
    states = results.model.panel.states
    if isinstance(results, BetaResults):
        return _plot_beta_ranges(ax, results, states)
    shares = _shares(results)
    stays = pd.DataFrame({label: np.diag(results.transition_matrix(component=label)) for label in shares.index})
    if len(states) == 2 and stays.notna().all(axis=None):
        return _plot_classes_in_the_plane(ax, stays, shares, states)
    return _plot_classes_by_state(ax, stays, shares, states)


def _row_for_each_state(ax: Axes | None, states: list[Label]) -> Axes:
    """Axes with the probability of staying along x, and the states at y = 0, 1, ... from the top."""
    ax = style.axes(ax, height=1.8 + 0.3 * len(states))
    ax.set_yticks(np.arange(len(states)), [style.text(state) for state in states])
    ax.set(xlabel="A unit's probability of staying", xlim=(-0.03, 1.03), ylim=(len(states) - 0.4, -0.6))
    return ax


def _plot_beta_ranges(ax: Axes | None, results: BetaResults, states: list[Label]) -> Figure:
    ax = _row_for_each_state(ax, states)
    rows = np.arange(len(states))
    mean = np.diag(results.transition_matrix())
    # The probability of staying is Beta(a, b), which needs both to be positive and finite. A row without a
    # dispersion gets no bar.
    dispersion = results.dispersion.to_numpy().clip(1e-9, 1 - 1e-9)
    a = np.maximum(mean * (1 - dispersion) / dispersion, 1e-300)
    b = np.maximum((1 - mean) * (1 - dispersion) / dispersion, 1e-300)
    for tail, width in ((0.05, 1.5), (0.25, 8)):
        lower = special.betaincinv(a, b, tail)
        upper = special.betaincinv(a, b, 1 - tail)
        ax.hlines(rows, lower, upper, colors=style.palette(states), linewidth=width)
    ax.scatter(mean, rows, s=28, facecolor="white", edgecolor=style.INK, zorder=3)
    keys = [style.key(marker="o", linestyle="", markerfacecolor="white"), style.key(linewidth=6), style.key()]
    style.legend(ax, keys, ["mean", "50% of units", "90% of units"])
    return style.figure(ax)


def _plot_classes_by_state(ax: Axes | None, stays: pd.DataFrame, shares: pd.Series, states: list[Label]) -> Figure:
    """`stays` has a row for each state and a column for each class."""
    ax = _row_for_each_state(ax, states)
    rows = np.arange(len(states))
    colors = style.palette(states)
    keys = []
    names = []
    for position, (label, share) in enumerate(shares.items()):
        marker = style.marker(position)
        ax.scatter(stays[label], rows, s=15 + 250 * share, c=colors, marker=marker, edgecolor="white", linewidth=0.5)
        keys.append(style.key(marker=marker, linestyle=""))
        names.append(f"{label}: {share:.0%}")
    style.legend(ax, keys, names, "Class")
    return style.figure(ax)


def _plot_classes_in_the_plane(ax: Axes | None, stays: pd.DataFrame, shares: pd.Series, states: list[Label]) -> Figure:
    """`stays` has a row for each of the two states and a column for each class."""
    ax = style.axes(ax, width=5.2, height=4.8)
    # On this line the two rows of the matrix are equal.
    ax.plot([0, 1], [1, 0], color="#BBBBBB", linestyle=":", zorder=0)
    ax.text(0.5, 0.47, "no dependence", rotation=-45, ha="center", va="center", color="#888888", fontsize="small")
    x, y = stays.to_numpy()
    areas = 12 + 1500 * shares.to_numpy()
    ax.scatter(x, y, s=areas, color=style.INK, alpha=0.45, clip_on=False)

    for position, (label, share) in enumerate(shares.items()):
        if len(shares) <= _NAMED_CLASSES:
            name = f"{style.text(label)}: {share:.0%}"
        elif share > 0.05:
            name = f"{share:.0%}"
        else:
            continue
        below_dot = (0, -10 - np.sqrt(areas[position]) / 2)
        place = (x[position], y[position])
        ax.annotate(name, place, below_dot, textcoords="offset points", ha="center", fontsize="small")

    xlabel, ylabel = [f"Probability of staying in {style.text(state)}" for state in states]
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.08, 1.08), ylim=(-0.08, 1.08), aspect="equal")
    return style.figure(ax)
