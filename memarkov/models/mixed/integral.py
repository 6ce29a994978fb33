"""Each unit's likelihood, as an integral over its effects by adaptive quadrature.

The nodes of a Gauss-Hermite rule are moved to where the unit's effects are likely, u = centre + root z. Then

    p = sum over nodes of weight |root| phi(u) / phi(z) p(moves | u),

which is a mixture over the nodes. Its derivatives follow from Louis's identity, with the nodes held where they are.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.component import Component, Derivatives
from memarkov.likelihood.links import pairs
from memarkov.likelihood.rows import FLOOR
from memarkov.models.latent.terms import OnePass, Slopes, Terms
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.numerics.arrays import softmax
from memarkov.numerics.quadrature import gauss_hermite

# By the number of factors: the nodes along each axis, in the order in which a unit tries them.
LADDERS = {1: (9, 13, 19, 27, 39, 57, 85, 127, 191), 2: (7, 10, 14, 20, 28, 40, 56), 3: (5, 7, 9, 12, 16, 21)}
# A unit's value has settled when the next rule changes it by less than this. That rule's own error is far smaller.
_SETTLED = {1: 2e-6, 2: 1e-5, 3: 5e-5}
# With fewer distinct units than this, more digits cost little, so the tolerance falls in proportion.
_MANY_UNITS = 10_000
_LEAST_SHARE = 1e-3
# A run of units has about this many probabilities at all its nodes, so that its arrays stay in the processor's cache.
_RUN_ENTRIES = 1 << 18
# The search for a centre fits a parabola at this many standard deviations, and moves at most so far at a time.
_REACH = 1.5
_MOST_ROUNDS = 40
# It stops after a move of less than this many standard deviations.
_CENTRED = 0.25


class Centres(NamedTuple):
    """Where each unit's effects are likely: a `mean` (units, factors) and a symmetric `root` of their covariance."""

    mean: Array
    root: Array

    @classmethod
    def of_prior(cls, n_units: int, n_factors: int) -> "Centres":
        return cls(np.zeros((n_units, n_factors)), np.tile(np.eye(n_factors), (n_units, 1, 1)))

    def take(self, units: Array) -> "Centres":
        return Centres(self.mean[units], self.root[units])

    def nodes(self, standard: Array) -> Array:
        """The effects (factors, units, nodes) at some standard nodes (factors, nodes)."""
        n_units, n_factors = self.mean.shape
        affine = np.concatenate([self.root, self.mean[:, :, None]], axis=2).swapaxes(0, 1).reshape(-1, n_factors + 1)
        return (affine @ np.vstack([standard, np.ones(standard.shape[1])])).reshape(n_factors, n_units, -1)


def _runs(moves: UnitMoves, units: Array, n_nodes: int) -> list[Array]:
    if not len(units):
        return []
    so_far = np.cumsum(moves.sizes[units]) * n_nodes // _RUN_ENTRIES
    return np.split(units, np.flatnonzero(np.diff(so_far)) + 1)


@cache
def _stencil(n_factors: int) -> tuple[Array, Array]:
    """Points (factors, points), and the matrix from values there to a parabola's slopes and second derivatives."""
    axes = np.eye(n_factors)
    directions = [*axes, *((one + other) / np.sqrt(2) for one, other in combinations(axes, 2))]
    points = _REACH * np.array([np.zeros(n_factors), *directions, *np.negative(directions)]).T
    k, j = pairs(n_factors)
    products = points[k] * points[j] / np.where(k == j, 2, 1)[:, None]
    return points, np.linalg.pinv(np.vstack([np.ones(points.shape[1]), points, products]))[:, 1:]


def _recentred(terms: Terms, theta: Array, centres: Centres, longest: float) -> tuple[Centres, Array]:
    """The peak and width of the parabola through each unit's log density, and a mask of those that hardly changed."""
    n_factors = centres.mean.shape[1]
    points, fit = _stencil(n_factors)
    nodes = centres.nodes(points)
    logs = terms.logs(theta, nodes)
    # A unit that is impossible anywhere near keeps the prior.
    logs[~np.isfinite(logs).all(axis=1)] = 0
    slopes, bends = np.hsplit((logs - (nodes**2).sum(axis=0) / 2) @ fit, [n_factors])
    k, j = pairs(n_factors)
    curvature = np.empty(centres.root.shape)
    curvature[:, k, j] = -bends
    curvature[:, j, k] = -bends

    to_standard = _power(centres.root, -1)
    # Gaps can bend the density the wrong way, but data never leave much more doubt than the prior does.
    root = _power(to_standard @ curvature @ to_standard, -0.5, least=0.5)
    in_new_widths = np.einsum("ufg,ug->uf", root @ to_standard, slopes)
    step = np.einsum("ufg,ug->uf", root, in_new_widths)
    step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / longest, 1)
    change = np.abs(in_new_widths).max(axis=1) + np.abs(root @ to_standard - np.eye(n_factors)).max(axis=(1, 2))
    return Centres(centres.mean + step, root), change < _CENTRED


def _power(matrices: Array, exponent: float, least: float = 0.0) -> Array:
    """A power of symmetric matrices, whose eigenvalues are first raised to `least`."""
    if matrices.shape[1] == 1:
        return np.maximum(matrices, least) ** exponent
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, least)[:, None] ** exponent) @ vectors.swapaxes(1, 2)


def find_centres(moves: UnitMoves, theta: Array, start: Centres) -> Centres:
    """The centres at some parameters, by Newton's method on parabolas as wide as each unit's own density."""
    centres = Centres(start.mean.copy(), start.root.copy())
    n_points = _stencil(start.mean.shape[1])[0].shape[1]
    moving = np.arange(len(moves))
    for turn in range(_MOST_ROUNDS):
        still_moving = []
        for units in _runs(moves, moving, n_points):
            # Shorter steps end any swinging from side to side.
            found, is_centred = _recentred(Terms(moves.take(units)), theta, centres.take(units), _REACH * 0.8**turn)
            centres.mean[units] = found.mean
            centres.root[units] = found.root
            still_moving.append(units[~is_centred])
        moving = np.concatenate(still_moving)
        if not len(moving):
            break
    return centres


class _Run:
    """Some units, with one rule at their centres."""

    def __init__(self, moves: UnitMoves, units: Array, centres: Centres, order: int) -> None:
        self.units = units
        self._terms = Terms(moves.take(units))
        self._centres = centres.take(units)
        self._rule = gauss_hermite(order, centres.mean.shape[1])
        self._log_volume = np.log(np.linalg.det(self._centres.root))

    def posterior(self, theta: Array) -> tuple[Array, Array, Array]:
        """The nodes, their probabilities (units, nodes) given the moves, and each unit's log-probability."""
        standard, weights = self._rule
        nodes = self._centres.nodes(standard)
        joint = self._terms.logs(theta, nodes)
        joint -= np.einsum("fuk,fuk->uk", nodes, nodes) / 2 - (np.log(weights) + (standard**2).sum(axis=0) / 2)
        shares, logs = softmax(np.ascontiguousarray(joint.T), axis=0)
        return nodes, np.ascontiguousarray(shares.T), logs + self._log_volume

    def slopes(self, theta: Array, weights: Array) -> tuple[Array, Slopes]:
        """The units' log-probabilities, and their derivatives with `weights` (units,) for the Hessian."""
        nodes, shares, logs = self.posterior(theta)
        shares = np.nan_to_num(shares)
        members = shares * weights[:, None]
        by_node, hessian = self._terms.slopes(theta, nodes, members)
        scores = np.einsum("puk,uk->pu", by_node.reshape(-1, *shares.shape), shares)
        by_node *= np.sqrt(members).ravel()
        return logs, Slopes(scores, hessian + by_node @ by_node.T - (scores * weights) @ scores.T)


class FixedNodes(Component):
    """The integrals with nodes that stay where they are, which makes them smooth in the parameters.

    Parameters
    ----------
    moves : UnitMoves
    centres : Centres
    orders : int array (units,)
        The nodes along each axis, or 0 for a unit that is not wanted.
    """

    def __init__(self, moves: UnitMoves, centres: Centres, orders: Array) -> None:
        self.moves = moves
        self.centres = centres
        self.orders = orders
        self._last_logs: tuple[Array, Array] | None = None
        self._last_derivatives: tuple[Array, Derivatives] | None = None

    @cached_property
    def _runs(self) -> list[_Run]:
        runs = []
        for order in np.unique(self.orders[self.orders > 0]).tolist():
            n_nodes = len(gauss_hermite(order, self.centres.mean.shape[1]).weights)
            for units in _runs(self.moves, np.flatnonzero(self.orders == order), n_nodes):
                runs.append(_Run(self.moves, units, self.centres, order))
        return runs

    def posteriors(self, theta: Array) -> Iterator[tuple[Array, Array]]:
        """For each run, its units and the probabilities (units, nodes) of their nodes."""
        return ((run.units, run.posterior(theta)[1]) for run in self._runs)

    def knowing(self, theta: Array, logs: Array) -> "FixedNodes":
        """The same object, which now need not compute its `logs` at these parameters."""
        self._last_logs = (theta, logs)
        return self

    def _knows(self, theta: Array) -> bool:
        return self._last_logs is not None and _is_same_point(self._last_logs[0], theta)

    def logs(self, theta: Array) -> Array:
        if self._last_logs is not None and self._knows(theta):
            return self._last_logs[1]
        logs = np.zeros(len(self.moves))
        for run in self._runs:
            logs[run.units] = run.posterior(theta)[2]
        self.knowing(theta, logs)
        return logs

    def derivatives(self, theta: Array) -> Derivatives:
        def slopes(weights: Array) -> Slopes:
            logs = np.zeros(len(self.moves))
            scores = np.zeros((len(theta), len(self.moves)))
            hessian = np.zeros((len(theta), len(theta)))
            for run in self._runs:
                logs[run.units], own = run.slopes(theta, weights[run.units])
                scores[:, run.units] = own.scores
                hessian += own.hessian
            if not self._knows(theta):
                self.knowing(theta, logs)
            return Slopes(scores, hessian)

        if self._last_derivatives is None or not _is_same_point(self._last_derivatives[0], theta):
            self._last_derivatives = (theta, OnePass(slopes, len(theta), len(self.moves)))
        return self._last_derivatives[1]


def _is_same_point(one: Array, other: Array) -> bool:
    """Whether two whitened points differ only by rounding, or by a zero that was raised."""
    return bool(np.abs(one - other).max(initial=0) <= 1e-12)


class Settled(NamedTuple):
    """Nodes that suffice at some parameters.

    Attributes
    ----------
    nodes : FixedNodes
    change : array (units,)
        What the last rise in nodes did to each unit's log-probability.
    is_short : bool array (units,)
        Those whose value had not settled at the last rule.
    """

    nodes: FixedNodes
    change: Array
    is_short: Array


class Integral(Component):
    """The integrals, with nodes that are placed and counted anew at each value of the parameters."""

    def __init__(self, moves: UnitMoves, n_factors: int) -> None:
        self.moves = moves
        self.n_factors = n_factors
        self._last: tuple[Array, Settled] | None = None

    def centres(self, theta: Array) -> Centres:
        """Those that are found from the prior, so that they depend on nothing but the parameters."""
        return find_centres(self.moves, theta, Centres.of_prior(len(self.moves), self.n_factors))

    def settled(self, theta: Array) -> Settled:
        """Each unit takes more nodes until its value settles."""
        # Derivatives are asked for just beside a zero.
        theta = np.where(np.abs(theta) <= FLOOR, 0, theta)
        if self._last is not None and np.array_equal(self._last[0], theta):
            return self._last[1]
        n_units = len(self.moves)
        tolerance = _SETTLED[self.n_factors] * np.clip(n_units / _MANY_UNITS, _LEAST_SHARE, 1)
        centres = self.centres(theta)
        orders = np.zeros(n_units, dtype=np.int64)
        logs = np.full(n_units, np.inf)
        change = np.zeros(n_units)
        is_open = np.ones(n_units, dtype=bool)
        for order in LADDERS[self.n_factors]:
            finer = FixedNodes(self.moves, centres, is_open * order).logs(theta)[is_open]
            change[is_open] = np.where(np.isfinite(finer), finer, 0) - np.where(np.isfinite(finer), logs[is_open], 0)
            logs[is_open] = finer
            orders[is_open] = order
            is_open = np.abs(change) > tolerance
            if not is_open.any():
                break
        settled = Settled(FixedNodes(self.moves, centres, orders).knowing(theta, logs), change, is_open)
        self._last = (theta, settled)
        return settled

    def logs(self, theta: Array) -> Array:
        return self.settled(theta).nodes.logs(theta)

    def derivatives(self, theta: Array) -> Derivatives:
        return self.settled(theta).nodes.derivatives(theta)
