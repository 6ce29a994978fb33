"""Directions in which the likelihood is flat.

Along one, an optimiser stays where it started. A value that changes along it shows that start, and is no estimate.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, dense, divide
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Simplices

# A value is blank if it moves by more than this while an undetermined parameter moves by 1.
_MATERIAL = 1e-3


def with_undetermined(covariance: Covariance, space: Simplices, x: Array, groups: Array | None) -> Covariance:
    """Mark whole groups of probabilities as flat. The Hessian alone misses those that happen to rest at zero."""
    if groups is None or not groups.any():
        return covariance
    flat = np.hstack([dense(covariance.flat), dense(space.directions(x, groups))])
    return replace(covariance, flat=flat, pinned=covariance.pinned & ~groups)


def mixed_direction(directions: Matrix | None) -> Array | None:
    """One direction that mixes all the columns of `directions`, or None if there are none."""
    if directions is None:
        return None
    columns = dense(directions)
    sizes = np.abs(columns).max(axis=0, initial=0)
    if not sizes.any():
        return None
    # Unequal weights keep the effects of two directions from cancelling.
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(sizes))
    return columns @ divide(weights, sizes)


def blanked(function: Callable[[Array], Array], x: Array, direction: Array | None, space: Simplices) -> Array:
    """The function at `x`, with NaN for each value that changes along a flat direction."""
    value = function(x)
    if direction is None:
        return value
    # The step must be small beside every probability that it moves.
    relative = np.abs(divide(direction, x))[space.bounded].max(initial=1)
    step = max(1e-4 / relative, 1e-9)
    ahead = _value_or(value, function, space.follow(x, step * direction))
    behind = _value_or(value, function, space.follow(x, -step * direction))
    with np.errstate(invalid="ignore"):
        moves = np.abs(ahead - behind) / (2 * step) > _MATERIAL * np.maximum(np.abs(value), 1)
    return np.where(moves, np.nan, value)


def _value_or(default: Array, function: Callable[[Array], Array], x: Array) -> Array:
    """The function at `x`, unless that lies outside the region in which a link gives probabilities."""
    try:
        return function(x)
    except ValueError:
        return default
