"""How a covariate moves the transition probabilities."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from memarkov.aliases import Label, Scenario
from memarkov.graphics import style
from memarkov.models.regression.reports import FormulaReports
from memarkov.results.derive import Derived

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# So few values of a number make no curve, and are drawn as levels are.
_FEW_VALUES = 4


def plot_effect(
    results: FormulaReports,
    covariate: Hashable,
    *,
    origin: Label = None,
    values: Sequence[Label] | None = None,
    at: Scenario = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Figure:
    """The probability of each move from one origin against a covariate, with pointwise bands.

    Parameters
    ----------
    results : results of RegressionTPM, of MixedTPM, or of classes with `transitions=`
    covariate : str
    origin : state, optional
        By default the first that has coefficients.
    values : list, optional
        By default the covariate's levels, or a grid over the middle 98% of the moves from that origin.
    at : dict, optional
        Values for other covariates. The rest are averaged over the sample.
    alpha : float
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(results, FormulaReports):
        raise TypeError(
            "plot_effect needs the results of RegressionTPM, MixedTPM or FiniteMarkovMixture(transitions=). For "
            "another model with covariates, use plot_occupancy(scenarios=)."
        )
    curve = results.effect_curve(covariate, origin=origin, values=values, at=at, alpha=alpha)
    states = results.model.panel.states
    grid = curve.estimate.index
    destinations = curve.estimate.columns
    ax = style.axes(ax)
    if pd.api.types.is_numeric_dtype(grid.dtype) and len(grid) > _FEW_VALUES:
        handles = style.state_lines(ax, grid.to_numpy(), curve.estimate, states)
        style.state_bands(ax, grid.to_numpy(), curve.lower, curve.upper, states)
    else:
        handles = _draw_levels(ax, curve, states)
    # The name of the columns reads "from" and the origin.
    ylabel = f"Probability of the move {style.text(destinations.name)}"
    ax.set(xlabel=style.text(covariate), ylabel=ylabel, ylim=(0, None))
    style.legend(ax, handles, destinations, "To")
    return style.figure(ax)


def _draw_levels(ax: Axes, curve: Derived, states: list[Label]) -> list[Line2D]:
    """At each level, a point with its interval for each destination, side by side."""
    levels = curve.estimate.index
    destinations = curve.estimate.columns
    colors = style.state_colors(states)
    shifts = np.linspace(-0.3, 0.3, len(destinations) + 2)[1:-1]
    points = []
    for shift, state in zip(shifts, destinations, strict=True):
        x = np.arange(len(levels)) + shift
        marker = style.marker(states.index(state))
        ax.vlines(x, curve.lower[state], curve.upper[state], color=colors[state])
        points += ax.plot(x, curve.estimate[state].to_numpy(), marker, color=colors[state])
    ax.set_xticks(range(len(levels)), [style.text(level) for level in levels])
    ax.set_xlim(-0.5, len(levels) - 0.5)
    return points
