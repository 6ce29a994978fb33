"""How a covariate moves the transition probabilities."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Scenario
from memarkov.graphics import style
from memarkov.models.regression.reports import RegressionReports


def plot_effect(
    results: Any,
    covariate: Hashable,
    *,
    origin: Any = None,
    values: Sequence[Any] | None = None,
    at: Scenario = None,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """The probability of each move from one origin against a covariate, with pointwise bands.

    Parameters
    ----------
    results : results of RegressionTPM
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
    if not isinstance(results, RegressionReports):
        raise TypeError("plot_effect needs the results of RegressionTPM.")
    curve = results.effect_curve(covariate, origin=origin, values=values, at=at, alpha=alpha)
    ax, states, estimate = style.axes(ax), results.model.panel.states, curve.estimate
    grid = estimate.index
    if pd.api.types.is_numeric_dtype(grid.dtype) and len(grid) > 4:
        handles = style.state_lines(ax, grid.to_numpy(), estimate, (curve.lower, curve.upper), states)
    else:
        colors, handles = style.state_colors(states), []
        for shift, state in zip(np.linspace(-0.3, 0.3, estimate.shape[1] + 2)[1:], estimate.columns, strict=False):
            x = np.arange(len(grid)) + shift
            ax.vlines(x, curve.lower[state], curve.upper[state], color=colors[state])
            handles += ax.plot(x, estimate[state].to_numpy(), style.marker(states.index(state)), color=colors[state])
        ax.set_xticks(range(len(grid)), [style.text(value) for value in grid])
        ax.set_xlim(-0.5, len(grid) - 0.5)
    ax.set(
        xlabel=style.text(covariate),
        ylabel=f"Probability of the move {style.text(estimate.columns.name)}",
        ylim=(0, None),
    )
    style.legend(ax, handles, estimate.columns, "To")
    return ax.figure
