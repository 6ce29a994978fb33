"""What all plots share: axes, colours, legends, and labels that stay text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

# Okabe and Ito's colours, then Paul Tol's muted and light ones: all designed for colour-blind readers.
_COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"),
    *("#332288", "#999933", "#882255", "#44AA99", "#AAAAAA", "#FFAABB", "#117733", "#99DDFF", "#663300", "#DDCC77"),
)
_MARKERS = "osD^vP*X<>ph"
LINE_STYLES = ("-", "--", ":", "-.")
INK = "#333333"


def state_colors(states: Sequence[Any]) -> dict[Any, str]:
    """The colour of each state, by its position in `panel.states`. Past 18 states the colours repeat."""
    return {state: _COLORS[i % len(_COLORS)] for i, state in enumerate(states)}


def marker(position: int) -> str:
    """A second cue beside colour, since no palette separates many states for every reader."""
    return _MARKERS[position % len(_MARKERS)]


def text(label: Any) -> str:
    """A label in which matplotlib will find no mathematics."""
    return (", ".join(map(str, label)) if isinstance(label, tuple) else str(label)).replace("$", r"\$")


def axes(ax: Any, width: float = 7.0, height: float = 4.2) -> Any:
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError(
                "Plots need matplotlib. Install memarkov with the 'plot' extra, or pip install matplotlib."
            ) from error
        ax = pyplot.subplots(figsize=(width, height), layout="compressed")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Any, handles: Iterable[Any], labels: Iterable[Any], title: Any = None) -> None:
    """A legend to the right of the axes. Its labels are set afterwards, or a leading underscore would hide them."""
    names = [text(label) for label in labels]
    options = {
        "loc": "upper left",
        "bbox_to_anchor": (1.01, 1),
        "frameon": False,
        "fontsize": "small",
        "alignment": "left",
    }
    box = ax.legend(
        list(handles), ["."] * len(names), title=title and text(title), ncols=-(-len(names) // 20), **options
    )
    for entry, name in zip(box.get_texts(), names, strict=True):
        entry.set_text(name)


def patches(colors: Iterable[Any]) -> list[Any]:
    from matplotlib.patches import Patch

    return [Patch(facecolor=color, edgecolor="#CCCCCC", linewidth=0.5) for color in colors]


def key(**style: Any) -> Any:
    """A line for a legend alone."""
    from matplotlib.lines import Line2D

    style.setdefault("color", INK)
    return Line2D([], [], **style)


def whole_ticks(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(integer=True))


def state_lines(
    ax: Any, x: Any, estimate: Any, band: tuple[Any, Any] | None, states: Sequence[Any], **style: Any
) -> list[Any]:
    """A line, and perhaps a band, for each column of a frame whose columns are some of the `states`."""
    colors, lines = state_colors(states), []
    for state in estimate.columns:
        cue = (
            {"marker": marker(states.index(state)), "markersize": 4, "markevery": max(len(x) // 8, 1)}
            if len(states) > 6
            else {}
        )
        lines += ax.plot(x, np.asarray(estimate[state]), color=colors[state], **cue | style)
        if band is not None:
            ax.fill_between(
                x, np.asarray(band[0][state]), np.asarray(band[1][state]), color=colors[state], alpha=0.15, linewidth=0
            )
    return lines
