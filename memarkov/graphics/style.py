"""What all plots share: axes, colours, legends, and labels that stay text.

matplotlib is optional, so this package imports it inside functions. A plot calls `axes` first, which says how to
install it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Label, UserValue
from memarkov.report.text import label_text

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.container import Container
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

# Okabe and Ito's colours, then Paul Tol's muted and light ones: all designed for colour-blind readers.
_COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"),
    *("#332288", "#999933", "#882255", "#44AA99", "#AAAAAA", "#FFAABB", "#117733", "#99DDFF", "#663300", "#DDCC77"),
)
_MARKERS = "osD^vP*X<>ph"
_LINE_STYLES = ("-", "--", ":", "-.")
# The colour of whatever belongs to no state.
INK = "#333333"
# With more states than this, their lines carry markers as well.
STATES_TOLD_BY_COLOR = 6
# A longer legend is set in several columns.
_LEGEND_ROWS = 20


def state_colors(states: Sequence[Label]) -> dict[Label, str]:
    """The colour of each state, by its position in `panel.states`. Past 18 states the colours repeat."""
    return {state: _COLORS[i % len(_COLORS)] for i, state in enumerate(states)}


def palette(states: Sequence[Label]) -> list[str]:
    """The colours of the states, in their order."""
    return list(state_colors(states).values())


def marker(position: int) -> str:
    """A second cue beside colour, since no palette separates many states for every reader."""
    return _MARKERS[position % len(_MARKERS)]


def line_style(position: int) -> str:
    """The cue for a scenario or a fit, since colour stands for the state."""
    return _LINE_STYLES[position % len(_LINE_STYLES)]


def text(label: Label) -> str:
    """A label in which matplotlib will find no mathematics."""
    return label_text(label).replace("$", r"\$")


def axes(ax: Axes | None, width: float = 7.0, height: float = 4.2) -> Axes:
    """The user's axes, or else those of a new figure with this size in inches."""
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError(
                "Plots need matplotlib. Install memarkov with the 'plot' extra, or pip install matplotlib."
            ) from error
        _, ax = pyplot.subplots(figsize=(width, height), layout="compressed")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure(ax: Axes) -> Figure:
    """What a plot returns. It is a SubFigure only if the user's own axes lie in one."""
    return cast("Figure", ax.figure)


def legend(
    ax: Axes, handles: Iterable[Artist | Container | tuple[Artist, ...]], labels: Iterable[Label], title: Label = None
) -> None:
    """A legend to the right of the axes. The artists in a tuple are drawn over each other as one entry."""
    names = [text(label) for label in labels]
    if title:
        title = text(title)
    # matplotlib hides a label with a leading underscore, so the labels are set afterwards.
    placeholders = ["."] * len(names)
    box = ax.legend(
        list(handles),
        placeholders,
        title=title,
        ncols=math.ceil(len(names) / _LEGEND_ROWS),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize="small",
        alignment="left",
    )
    for entry, name in zip(box.get_texts(), names, strict=True):
        entry.set_text(name)


def patches(colors: Iterable[str]) -> list[Patch]:
    """Filled boxes for a legend alone."""
    from matplotlib.patches import Patch

    return [Patch(facecolor=color, edgecolor="#CCCCCC", linewidth=0.5) for color in colors]


def key(**properties: UserValue) -> Line2D:
    """A line for a legend alone."""
    from matplotlib.lines import Line2D

    properties.setdefault("color", INK)
    return Line2D([], [], **properties)


def whole_ticks(axis: Axis) -> None:
    """Put ticks at whole numbers only."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(integer=True))


def state_lines(
    ax: Axes, x: Array | pd.Index, table: pd.DataFrame, states: Sequence[Label], **properties: UserValue
) -> list[Line2D]:
    """A line for each state.

    Parameters
    ----------
    ax : matplotlib Axes
    x : array (points,)
    table : DataFrame (points, some of the states)
    states : list
        All the states, whose order decides the colours.
    **properties
        For `ax.plot`.

    Returns
    -------
    list of Line2D
        One for each column of `table`.
    """
    colors = state_colors(states)
    lines = []
    for state in table.columns:
        markers: dict[str, UserValue] = {}
        if len(states) > STATES_TOLD_BY_COLOR:
            markers = {"marker": marker(states.index(state)), "markersize": 4, "markevery": max(len(x) // 8, 1)}
        own_properties = markers | properties
        lines += ax.plot(x, np.asarray(table[state]), color=colors[state], **own_properties)
    return lines


def state_bands(
    ax: Axes, x: Array | pd.Index, lower: pd.DataFrame, upper: pd.DataFrame, states: Sequence[Label]
) -> None:
    """A band for each state, between two tables like that of `state_lines`."""
    colors = state_colors(states)
    for state in lower.columns:
        bottom = np.asarray(lower[state])
        top = np.asarray(upper[state])
        ax.fill_between(x, bottom, top, color=colors[state], alpha=0.15, linewidth=0)
