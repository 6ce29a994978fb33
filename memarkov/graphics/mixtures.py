"""Plots of how units differ."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from memarkov.graphics import style
from memarkov.models.beta.results import BetaResults
from memarkov.models.classes.results import MixtureResults


def _shares(results: MixtureResults) -> pd.Series:
    shares = results.shares
    if shares.isna().any():
        raise ValueError(
            "The data do not determine the shares of these classes, so they cannot be drawn. Fit fewer classes, or "
            "leave out the units that start in an absorbing state."
        )
    return shares


def plot_class_profiles(results: MixtureResults, *, steps: int | None = None, ax: Any = None) -> Any:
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
    panel, shares = results.model.panel, _shares(results)
    steps = max(int(np.median(panel.sequences.lengths)) - 1, 1) if steps is None else steps
    ax, colors = (style.axes(ax, min(3.5 + 1.6 * len(shares), 14)), list(style.state_colors(panel.states).values()))
    for h, (label, share) in enumerate(shares.items()):
        if share > 0:
            table = results.occupancy(steps, component=label)
            ax.stackplot(
                h * 1.12 + np.linspace(0, 1, steps + 1),
                table.to_numpy().T,
                colors=colors,
                edgecolor="white",
                linewidth=0.3,
            )
        ax.text(
            h * 1.12 + 0.5,
            1.01,
            f"{style.text(label)}: {share:.0%}" if isinstance(label, str) else f"Class {label}: {share:.0%}",
            ha="center",
            va="bottom",
        )
    ax.set_xticks(
        (np.arange(len(shares))[:, None] * 1.12 + [0, 1]).ravel(), ["0", str(steps)] * len(shares), fontsize="small"
    )
    ax.set(
        xlabel="Steps since the first observation",
        ylabel="Share of the class",
        ylim=(0, 1),
        xlim=(0, 1.12 * len(shares) - 0.12),
    )
    style.legend(ax, style.patches(colors[::-1]), panel.states[::-1], panel.state_name)
    return ax.figure


def plot_mixing_distribution(results: Any, *, ax: Any = None) -> Any:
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
    colors, rows = list(style.state_colors(states).values()), np.arange(len(states))
    if isinstance(results, MixtureResults):
        stays = pd.DataFrame(
            {label: np.diag(results.transition_matrix(component=label)) for label in _shares(results).index}
        )
        if len(states) == 2 and stays.notna().all(axis=None):
            return _in_the_plane(style.axes(ax, 5.2, 4.8), stays.to_numpy(), results.shares, states)
    ax = style.axes(ax, 7, 1.8 + 0.3 * len(states))
    if isinstance(results, BetaResults):
        mean = np.diag(results.transition_matrix())
        # A row without a dispersion gets no bar.
        dispersion = results.dispersion.to_numpy().clip(1e-9, 1 - 1e-9)
        a, b = (np.maximum(part * (1 - dispersion) / dispersion, 1e-300) for part in (mean, 1 - mean))
        for tail, width in ((0.05, 1.5), (0.25, 8)):
            ax.hlines(
                rows, special.betaincinv(a, b, tail), special.betaincinv(a, b, 1 - tail), colors=colors, linewidth=width
            )
        ax.scatter(mean, rows, s=28, facecolor="white", edgecolor=style.INK, zorder=3)
        keys = [style.key(marker="o", linestyle="", markerfacecolor="white"), style.key(linewidth=6), style.key()]
        style.legend(ax, keys, ["mean", "50% of units", "90% of units"])
    else:
        for h, (label, share) in enumerate(results.shares.items()):
            ax.scatter(
                stays[label],
                rows,
                s=15 + 250 * share,
                c=colors,
                marker=style.marker(h),
                edgecolor="white",
                linewidth=0.5,
            )
        keys = [style.key(marker=style.marker(h), linestyle="") for h in range(len(stays.columns))]
        style.legend(ax, keys, [f"{label}: {share:.0%}" for label, share in results.shares.items()], "Class")
    ax.set_yticks(rows, [style.text(state) for state in states])
    ax.set(xlabel="A unit's probability of staying", xlim=(-0.03, 1.03), ylim=(len(states) - 0.4, -0.6))
    return ax.figure


def _in_the_plane(ax: Any, stays: Any, shares: pd.Series, states: list[Any]) -> Any:
    ax.plot([0, 1], [1, 0], color="#BBBBBB", linestyle=":", zorder=0)
    ax.text(0.5, 0.47, "no dependence", rotation=-45, ha="center", va="center", color="#888888", fontsize="small")
    ax.scatter(*stays, s=12 + 1500 * shares.to_numpy(), color=style.INK, alpha=0.45, clip_on=False)
    for (label, share), place in zip(shares.items(), stays.T, strict=True):
        if len(shares) <= 8 or share > 0.05:
            name = f"{style.text(label)}: " * (len(shares) <= 8) + f"{share:.0%}"
            ax.annotate(
                name,
                place,
                (0, -10 - np.sqrt(12 + 1500 * share) / 2),
                textcoords="offset points",
                ha="center",
                fontsize="small",
            )
    labels = [f"Probability of staying in {style.text(state)}" for state in states]
    ax.set(xlabel=labels[0], ylabel=labels[1], xlim=(-0.08, 1.08), ylim=(-0.08, 1.08), aspect="equal")
    return ax.figure
