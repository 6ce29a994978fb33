"""How far an estimate on a boundary may be from it."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, sparse

from memarkov.aliases import Array
from memarkov.base.model import PanelModel
from memarkov.numerics.arrays import divide
from memarkov.numerics.covariance import Covariance

_NEARLY_ONE = 1 - 1e-6


def _kish(model: PanelModel) -> float:
    """The factor by which sampling weights shrink the effective sample."""
    panel = model.panel
    return float(divide(panel.unit_weights**2, panel.copies).sum() / panel.unit_weights.sum())


def zero_costs(model: PanelModel, x: Array) -> Array:
    """For each probability at zero, the slope and curvature of the log-likelihood lost by raising it."""
    space, costs = model.layout.space, np.full((2, len(x)), np.nan)
    if (zero := space.bounded & (x == 0)).any():
        _, gradient, hessian = model._objective.derivatives(x)
        # Each direction raises one entry, and lowers the rest of its group in proportion.
        entries = np.flatnonzero(space.bounded & (x > 0))
        by_group = sparse.csc_array((x[entries], (entries, space.group[entries])), (len(x), space.group.max() + 1))
        pulled, own = sparse.csr_array(hessian @ by_group), space.group[zero]
        costs[0, zero] = (gradient @ by_group)[own] - gradient[zero]
        within = np.bincount(space.group[entries], x[entries] * pulled[entries, space.group[entries]])
        costs[1, zero] = 2 * pulled[np.flatnonzero(zero), own] - hessian.diagonal()[zero] - within[own]
    return costs / _kish(model)


def _raised(model: PanelModel, x: Array, entry: int, value: float) -> Array:
    """The point at which a probability at zero has this value, and the rest of its group has made room."""
    group = model.layout.group
    point = np.where(group == group[entry], x * (1 - value), x)
    point[entry] = value
    return point


def matched_costs(model: PanelModel, x: Array, costs: Array, entries: Array) -> Array:
    """The costs, lowered for those of the `entries` whose loss grows more slowly than its slope and curvature say.

    The 95% limit is then where the log-likelihood itself has fallen far enough.
    """
    at_zero = entries[x[entries] == 0]
    if not len(at_zero):
        return costs
    drop = -np.log(0.05 / 2)
    floor = model._objective.value(x) - drop * _kish(model)
    limits = room_above_zero(costs, 0.05)
    costs = costs.copy()
    for entry in at_zero:

        def margin(value: float, entry: int = entry) -> float:
            return model._objective.value(_raised(model, x, entry, value)) - floor

        if not limits[entry] < _NEARLY_ONE or margin(limits[entry]) <= 0:
            continue
        limit = _NEARLY_ONE
        if margin(limit) < 0:
            limit = optimize.brentq(margin, limits[entry], limit, rtol=1e-6)
        distance = -np.log1p(-limit)
        slope = max(costs[0, entry], 0)
        bend = max(costs[1, entry] - slope, 0)
        costs[:, entry] *= drop / (slope * distance + bend * distance**2 / 2)
    return costs


def room_above_zero(costs: Array, alpha: float) -> Array:
    """Upper limits for probabilities at zero. For a zero count these are Clopper and Pearson's."""
    slope, drop = np.maximum(costs[0], 0), -np.log(alpha / 2)
    # The loss is modelled as a quadratic in -log(1 - p), in which that of a zero count is exactly linear.
    bend = np.maximum(costs[1] - slope, 0)
    return -np.expm1(-divide(np.full(len(slope), 2 * drop), slope + np.sqrt(slope**2 + 2 * bend * drop), np.inf))


def edge_points(model: PanelModel, x: Array, covariance: Covariance, costs: Array, alpha: float) -> Iterator[Array]:
    """One point for each active constraint, as far inside it as the likelihood allows at level `alpha`."""
    room = room_above_zero(costs, alpha)
    for entry in np.flatnonzero(~np.isnan(room)).tolist():
        yield _raised(model, x, entry, room[entry])
    for direction in covariance.edges.T:
        floor = model._objective.value(x) + np.log(alpha / 2) * _kish(model)

        def holds(distance: float, direction: Array = direction, floor: float = floor) -> bool:
            point = x + distance * direction
            return model.layout.is_valid(point) and model._objective.value(point) >= floor

        low, high = 0.0, 1e-3
        while high < 1e6 and holds(high):
            low, high = high, 8 * high
        for _ in range(14):
            middle = (low + high) / 2
            low, high = (middle, high) if holds(middle) else (low, middle)
        yield model._nearest_valid(x + low * direction)
