"""Plots of how well models fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from memarkov.data.panel import Panel
from memarkov.graphics import style
from memarkov.inference.compare import compare
from memarkov.inference.saturation import cell_table, extendibility_table


def plot_cells(results: Any, *, ax: Any = None) -> Any:
    """Observed against expected units in each cell, on square-root axes, with a band of about two standard errors.

    Parameters
    ----------
    results : results of any model
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    table, states = cell_table(results), results.model.panel.states
    ax, first, handles = style.axes(ax, 6, 4.8), table.index.get_level_values("first"), []
    roots = np.linspace(0, 1.05 * np.sqrt(table[["observed", "expected"]].max(axis=None)), 50)
    ax.fill_between(roots, np.maximum(roots - 1, 0), roots + 1, color="#E8E8E8", linewidth=0)
    ax.plot(roots, roots, color="#999999", linewidth=1)
    for i, (state, color) in enumerate(style.state_colors(states).items()):
        own = np.sqrt(table.loc[first == state, ["expected", "observed"]].to_numpy())
        handles.append(ax.scatter(*own.T, s=16, color=color, marker=style.marker(i), alpha=0.8, clip_on=False))
    ticks = np.array(
        [
            t
            for t in (0, 1, 5, *(m * 10**e for e in range(1, 10) for m in (1, 2, 5)))
            if t == 0 or 0.1 < np.sqrt(t) / roots[-1] <= 1
        ]
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(np.sqrt(ticks), [f"{tick:,}" for tick in ticks])
    ax.set(
        xlabel="Expected units in the cell", ylabel="Observed", xlim=(0, roots[-1]), ylim=(0, roots[-1]), aspect="equal"
    )
    style.legend(ax, handles, states, "First state")
    return ax.figure


def plot_extendibility(
    panel: Panel, fits: Mapping[Any, Any] | None = None, *, alpha: float = 0.05, ax: Any = None
) -> Any:
    """Di Cecco's inequality 15 against k. Every mixture of chains stays on or above zero.

    Parameters
    ----------
    panel : Panel
        With two states. It is drawn as points with intervals.
    fits : dict of results, optional
        Drawn as lines.
    alpha : float
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    table, fits = extendibility_table(panel, alpha=alpha), fits or {}
    ax, colors, handles = style.axes(ax), style.state_colors(panel.states), []
    ax.axhline(0, color="#999999", linewidth=1)
    for i, state in enumerate(panel.states):
        own = table.xs(state, level="first")
        ax.vlines(own.index + 0.1 * i, own["lower"], own["upper"], color=colors[state], alpha=0.6)
        handles += ax.plot(
            own.index + 0.1 * i, own["estimate"].to_numpy(), style.marker(i), color=colors[state], markersize=5
        )
    for i, fit in enumerate(fits.values()):
        excess, line = fit.distribution().stay_excess(), style.LINE_STYLES[i % len(style.LINE_STYLES)]
        for state in panel.states:
            ax.plot(excess.xs(state, level="first"), color=colors[state], linestyle=line)
        handles.append(style.key(linestyle=line))
    ax.set(xlabel="k", ylabel="P(k stays) - P(one stay)$^k$")
    style.whole_ticks(ax.xaxis)
    style.legend(ax, handles, [*panel.states, *fits], "First state")
    return ax.figure


def plot_comparison(fits: Any, *, ax: Any = None) -> Any:
    """Each model's AIC and BIC above the best.

    Parameters
    ----------
    fits : list or dict of results, or a table with `aic` and `bic`
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    table = fits if isinstance(fits, pd.DataFrame) else compare(fits)
    ax, rows, handles = style.axes(ax, 7, 1.5 + 0.4 * len(table)), np.arange(len(table)), {}
    for name, shift, color in (("aic", -0.19, "#AAAAAA"), ("bic", 0.19, style.INK)):
        if (excess := table[name] - table[name].min()).notna().any():
            handles[name.upper()] = ax.barh(rows + shift, excess, height=0.36, color=color)
            ax.bar_label(
                handles[name.upper()],
                ["best" if value == 0 else f"{value:,.1f}" for value in excess],
                padding=3,
                fontsize="small",
            )
    ax.set_yticks(rows, [style.text(name) for name in table.index])
    ax.set(xlabel="Above the best (lower is better)", ylim=(len(table) - 0.5, -0.5), xmargin=0.12)
    style.legend(ax, handles.values(), handles)
    return ax.figure
