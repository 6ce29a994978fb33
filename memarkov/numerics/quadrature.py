"""Rules for the mean of a function of independent standard normal variables."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from memarkov.aliases import Array


class Rule(NamedTuple):
    """Nodes (dimensions, nodes), and their weights (nodes,), which sum to 1."""

    nodes: Array
    weights: Array


def _product(axes: list[Rule], least: float) -> Rule:
    """All combinations of some rules of one dimension, but for those with under `least` of the greatest weight."""
    nodes = np.array(np.meshgrid(*(axis.nodes[0] for axis in axes), indexing="ij")).reshape(len(axes), -1)
    weights = np.prod(np.meshgrid(*(axis.weights for axis in axes), indexing="ij"), axis=0).ravel()
    is_kept = weights >= least * weights.max()
    return Rule(nodes[:, is_kept], weights[is_kept] / weights[is_kept].sum())


@cache
def gauss_hermite(order: int, n_dimensions: int) -> Rule:
    """The product rule with `order` nodes along each axis, less its corners, which weigh less than any axis's ends."""
    nodes, weights = special.roots_hermitenorm(order)
    return _product([Rule(nodes[None], weights)] * n_dimensions, 0.01 * weights[0] / weights.max())


def trapezoid(spacings: Array, radius: float) -> Rule:
    """Evenly spaced nodes within a ball. For a function with steep parts, they do far better than Gauss's.

    `spacings` (dimensions,) is infinite along an axis on which the function does not depend.
    """
    axes = []
    for spacing in spacings:
        reach = int(radius / spacing)
        nodes = np.arange(-reach, reach + 1) * min(spacing, radius)
        axes.append(Rule(nodes[None], np.exp(-(nodes**2) / 2)))
    return _product(axes, np.exp(-(radius**2) / 2))
