"""Plots of one transition matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.graphics import style
from memarkov.results.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
# A smaller probability would be written as 0.00.
_ROUNDS_TO_ZERO = 0.005
# A heat map has room for numbers in this many rows and columns, and for numbers in full in this many columns.
_NUMBERED_CELLS = 20
_ROOMY_CELLS = 8
# Past this many rows, only some are labelled.
_LABELLED_ROWS = 60
# A diagram has about this many arrows at most, and with this many states or fewer they carry numbers.
_ARROWS = 30
_NUMBERED_STATES = 6
# How far an arrow bends, so that the two between a pair of states lie apart.
_BEND = 0.15


def _matrix(source: Fitted | pd.DataFrame, options: dict[str, UserValue]) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        return source.transition_matrix(**options)
    if options:
        raise TypeError(f"{next(iter(options))}= applies to results, not to a matrix.")
    return source


def _probability_text(probability: float) -> str:
    if probability < _ROUNDS_TO_ZERO:
        return "<.01"
    return f"{probability:.2f}"


def plot_transition_matrix(source: Fitted | pd.DataFrame, *, ax: Axes | None = None, **options: UserValue) -> Figure:
    """A heat map of a transition matrix. Rows with no estimate are grey.

    Parameters
    ----------
    source : results or DataFrame
    ax : matplotlib Axes, optional
    **options
        For `transition_matrix`, such as `at`, `steps` or `component`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    matrix = _matrix(source, options)
    values = matrix.to_numpy()
    n_rows, n_columns = matrix.shape
    ax = style.axes(ax, width=min(3.6 + 0.33 * n_columns, 14), height=min(2.6 + 0.33 * n_rows, 14))
    from matplotlib.colors import PowerNorm

    # The background shows through where a value is missing.
    ax.set_facecolor("#DDDDDD")
    # On a square-root scale the small probabilities, which are most of them, stay visible.
    image = ax.imshow(values, cmap="Blues", norm=PowerNorm(gamma=0.5, vmin=0, vmax=1), aspect="auto")
    if max(n_rows, n_columns) <= _NUMBERED_CELLS:
        _write_cells(ax, values)

    destinations = [style.text(label) for label in matrix.columns]
    widths = [len(label) for label in destinations]
    if sum(widths) > 30 and max(widths) > 3:
        ax.set_xticks(range(n_columns), destinations, rotation=45, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(range(n_columns), destinations)
    every = n_rows // _LABELLED_ROWS + 1
    ax.set_yticks(range(0, n_rows, every), [style.text(label) for label in matrix.index[::every]])
    ax.set(xlabel="To", ylabel="From")
    ax.figure.colorbar(image, ax=ax, label="Probability", ticks=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 1], format="%g")
    return style.figure(ax)


def _write_cells(ax: Axes, values: Array) -> None:
    """Write each positive probability in its cell, and in a shorter form if the cells are narrow."""
    is_roomy = values.shape[1] <= _ROOMY_CELLS
    for row, column in np.argwhere(values > 0):
        value = values[row, column]
        color = "white" if value > 0.36 else "black"
        if is_roomy:
            ax.text(column, row, _probability_text(value), ha="center", va="center", fontsize=10, color=color)
        elif value >= _ROUNDS_TO_ZERO:
            ax.text(column, row, f"{value:.2f}".lstrip("0"), ha="center", va="center", fontsize=7, color=color)


def plot_transition_diagram(
    source: Fitted | pd.DataFrame, *, threshold: float | None = None, ax: Axes | None = None, **options: UserValue
) -> Figure:
    """States on a circle, with arrows as wide as their probabilities. Each state shows its probability of staying.

    Parameters
    ----------
    source : results or DataFrame
    threshold : float, optional
        Moves less probable are not drawn, and the plot says so. By default at most 30 are drawn and, with over
        four states, none under a tenth of the largest.
    ax : matplotlib Axes, optional
    **options
        For `transition_matrix`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    matrix = _matrix(source, options)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError("A diagram needs a first-order matrix. Use plot_transition_matrix.")
    n = len(matrix)
    moves = np.nan_to_num(matrix.to_numpy()) * (1 - np.eye(n))
    if threshold is None:
        threshold = _default_threshold(moves)

    if n > 2:
        ax = style.axes(ax, width=6.5, height=6)
        ylim = (-1.35, 1.35)
    else:
        ax = style.axes(ax, width=6.5, height=3)
        ylim = (-0.55, 0.55)
    places = _on_a_circle(n)
    colors = style.palette(list(matrix.index))
    # In points. Past eight states the circles shrink to fit.
    radius = 20 if n <= 8 else max(240 / n, 4)

    is_possible = moves > 0
    for origin, destination in np.argwhere(is_possible & (moves >= threshold)):
        probability = moves[origin, destination]
        width = 0.6 + 3.5 * probability / moves.max()
        _draw_arrow(ax, places[origin], places[destination], radius, colors[origin], width)
        if n <= _NUMBERED_STATES:
            _write_on_arrow(ax, places[origin], places[destination], probability, n)
    _draw_states(ax, matrix, places, radius, colors)

    caption = "Circles give the probability of staying."
    if (moves[is_possible] < threshold).any():
        caption += f" Moves below {threshold:.2g} are not drawn."
    ax.text(0.5, 0, caption, transform=ax.transAxes, ha="center", va="top", fontsize="small")
    ax.set(xlim=(-1.5, 1.5), ylim=ylim, aspect="equal")
    ax.axis("off")
    return style.figure(ax)


def _default_threshold(moves: Array) -> float:
    largest_first = np.sort(moves[moves > 0])[::-1]
    threshold = 0.0
    if len(largest_first) > _ARROWS:
        threshold = largest_first[_ARROWS - 1]
    if len(moves) > 4:
        threshold = max(threshold, moves.max() / 10)
    return threshold


def _on_a_circle(n: int) -> Array:
    """Places (states, 2) that go clockwise from the top, or from left to right if there are two."""
    first_angle = np.pi if n == 2 else np.pi / 2
    angles = first_angle - 2 * np.pi * np.arange(n) / n
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _draw_arrow(ax: Axes, start: Array, end: Array, radius: float, color: str, width: float) -> None:
    arrow = {
        "arrowstyle": "-|>",
        "connectionstyle": f"arc3,rad={_BEND}",
        "shrinkA": radius,
        "shrinkB": radius + 2,
        "mutation_scale": 14,
        "color": color,
        "linewidth": width,
    }
    ax.annotate("", xy=tuple(end), xytext=tuple(start), arrowprops=arrow)


def _write_on_arrow(ax: Axes, start: Array, end: Array, probability: float, n_states: int) -> None:
    # With more than three states, arrows cross at their middles.
    share = 0.5 if n_states <= 3 else 0.38
    along = end - start
    across = np.array([along[1], -along[0]])
    # An arrow is a quadratic Bezier curve.
    x, y = start + share * along + 2 * _BEND * share * (1 - share) * across
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(x, y, _probability_text(probability), ha="center", va="center", fontsize=9, bbox=box, zorder=5)


def _draw_states(ax: Axes, matrix: pd.DataFrame, places: Array, radius: float, colors: list[str]) -> None:
    """A circle for each state, with its probability of staying inside and its label outside."""
    ax.scatter(places[:, 0], places[:, 1], s=(2 * radius) ** 2, c=colors, zorder=3)
    for (x, y), color, label, stay in zip(places, colors, matrix.index, np.diag(matrix), strict=True):
        stay_text = "?" if np.isnan(stay) else f"{stay:.2f}"
        ax.text(x, y, stay_text, ha="center", va="center", color=_ink_on(color), fontsize=radius / 2, zorder=4)
        outward = (x * (radius + 9), y * (radius + 9))
        ax.annotate(style.text(label), (x, y), outward, textcoords="offset points", ha=_alignment(x), va="center")


def _ink_on(color: str) -> str:
    """The colour of text that can be read on a background."""
    from matplotlib.colors import to_rgb

    red, green, blue = to_rgb(color)
    brightness = 0.3 * red + 0.59 * green + 0.11 * blue
    if brightness < 0.55:
        return "white"
    return "black"


def _alignment(x: float) -> str:
    """A label runs away from the middle of the diagram."""
    if abs(x) < 0.3:
        return "center"
    if x > 0:
        return "left"
    return "right"
