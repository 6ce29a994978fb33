"""Plots of one transition matrix."""

from typing import Any

import numpy as np
import pandas as pd

from memarkov.graphics import style


def _matrix(source: Any, options: dict[str, Any]) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame) and options:
        raise TypeError(f"{next(iter(options))}= applies to results, not to a matrix.")
    return source if isinstance(source, pd.DataFrame) else source.transition_matrix(**options)


def plot_transition_matrix(source: Any, *, ax: Any = None, **options: Any) -> Any:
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
    (rows, n), values = matrix.shape, matrix.to_numpy()
    ax = style.axes(ax, min(3.6 + 0.33 * n, 14), min(2.6 + 0.33 * rows, 14))
    from matplotlib.colors import PowerNorm

    ax.set_facecolor("#DDDDDD")
    # On a square-root scale the small probabilities, which are most of them, stay visible.
    image = ax.imshow(values, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto")
    for (i, j), value in np.ndenumerate(values if max(rows, n) <= 20 else []):
        if value > 0:
            label = f"{value:.2f}" if n <= 8 else f"{value:.2f}".lstrip("0")
            label = "<.01" if value < 0.005 and n <= 8 else "" if value < 0.005 else label
            ax.text(
                j,
                i,
                label,
                ha="center",
                va="center",
                fontsize=10 if n <= 8 else 7,
                color="white" if value > 0.36 else "black",
            )
    columns = [style.text(label) for label in matrix.columns]
    slanted = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        if sum(map(len, columns)) > 30 and max(map(len, columns)) > 3
        else {}
    )
    ax.set_xticks(range(n), columns, **slanted)
    every = rows // 60 + 1
    ax.set_yticks(range(0, rows, every), [style.text(label) for label in matrix.index[::every]])
    ax.set(xlabel="To", ylabel="From")
    ax.figure.colorbar(image, ax=ax, label="Probability", ticks=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 1], format="%g")
    return ax.figure


def plot_transition_diagram(source: Any, *, threshold: float | None = None, ax: Any = None, **options: Any) -> Any:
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
    n, moves = len(matrix), np.nan_to_num(matrix.to_numpy()) * (1 - np.eye(len(matrix)))
    ax = style.axes(ax, 6.5, 6 if n > 2 else 3)
    from matplotlib.colors import to_rgb

    ranked = np.sort(moves[moves > 0])[::-1]
    threshold = (
        (max(ranked[:30][-1] if len(ranked) > 30 else 0, ranked[0] / 10 * (n > 4)) if len(ranked) else 0)
        if threshold is None
        else threshold
    )
    angles = (np.pi if n == 2 else np.pi / 2) - 2 * np.pi * np.arange(n) / n
    places, colors = (
        np.column_stack([np.cos(angles), np.sin(angles)]),
        list(style.state_colors(list(matrix.index)).values()),
    )
    radius = 20 if n <= 8 else max(240 / n, 4)
    for a, b in np.argwhere((moves > 0) & (moves >= threshold)):
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.15",
            "shrinkA": radius,
            "shrinkB": radius + 2,
            "mutation_scale": 14,
        }
        ax.annotate(
            "",
            places[b],
            places[a],
            arrowprops=arrow | {"color": colors[a], "linewidth": 0.6 + 3.5 * moves[a, b] / ranked[0]},
        )
        if n <= 6:
            along = places[b] - places[a]
            share = 0.5 if n <= 3 else 0.38
            spot = places[a] + share * along + 0.3 * share * (1 - share) * np.array([along[1], -along[0]])
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(
                *spot,
                f"{moves[a, b]:.2f}" if moves[a, b] >= 0.005 else "<.01",
                ha="center",
                va="center",
                fontsize=9,
                bbox=box,
                zorder=5,
            )
    ax.scatter(*places.T, s=(2 * radius) ** 2, c=colors, zorder=3)
    for place, color, label, stay in zip(places, colors, matrix.index, np.diag(matrix), strict=True):
        ink = "white" if np.dot(to_rgb(color), (0.3, 0.59, 0.11)) < 0.55 else "black"
        ax.text(
            *place,
            "?" if np.isnan(stay) else f"{stay:.2f}",
            ha="center",
            va="center",
            color=ink,
            fontsize=radius / 2,
            zorder=4,
        )
        side = "center" if abs(place[0]) < 0.3 else "left" if place[0] > 0 else "right"
        ax.annotate(style.text(label), place, place * (radius + 9), textcoords="offset points", ha=side, va="center")
    hidden = f" Moves below {threshold:.2g} are not drawn." * bool((ranked < threshold).any())
    ax.text(
        0.5,
        0,
        f"Circles give the probability of staying.{hidden}",
        transform=ax.transAxes,
        ha="center",
        va="top",
        fontsize="small",
    )
    ax.set(xlim=(-1.5, 1.5), ylim=(-1.35, 1.35) if n > 2 else (-0.55, 0.55), aspect="equal")
    ax.axis("off")
    return ax.figure
