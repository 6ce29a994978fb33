"""Sums over the paths through unseen steps, where each step's probabilities may depend on the path so far.

A *trellis* holds the paths of some stretches as layers of nodes, one layer for each step. An edge between two layers
carries a *factor*: the number of a probability. Only the nodes that a stretch can reach are there, so a node can
remember more than a state, such as the length of a spell, at a cost that follows the paths that are possible.

With alpha the probability of reaching a node and beta that of all that follows it, both scaled so that alpha beta sums
to 1 over a stretch's layer, the probability L of a stretch has

    d(L) / L  = sum over edges of alpha[source] dp beta[target],
    d2(L) / L = sum over edges of alpha[source] d2p beta[target] + C + C',

where C is the sum over edges of d(alpha[source]) dp beta[target]. Nothing is divided by a factor, so the derivatives
are also right where a probability is zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.likelihood.products import inverse
from memarkov.numerics.arrays import Sparse, bounds_of, ranges, safe_log

# From ascending factors to the slopes of their probabilities, (factors, parameters).
Jacobian = Callable[[Array], Array]

# Only a node that is never reached can have a larger beta, and its zero alpha must not meet an infinity.
_LARGEST_BETA = 1e200


@dataclass(frozen=True, eq=False)
class Layer:
    """One step of all the stretches that last so long, which are the first `n_stretches`.

    Attributes
    ----------
    source, target, factor : int arrays (edges,)
        Each edge's node in the layer before, its node in this one, and its probability. The targets ascend. Before
        the first layer there is one node for each stretch.
    owner : int array (nodes,)
        Each node's stretch, ascending.
    n_stretches : int
    """

    source: Array
    target: Array
    factor: Array
    owner: Array
    n_stretches: int

    @cached_property
    def _edge_bounds(self) -> Array:
        return bounds_of(np.bincount(self.target, minlength=len(self.owner))).astype(np.int32)

    def into_targets(self, values: Array, columns: Array, n_columns: int) -> Sparse:
        """A matrix (nodes, n_columns) with one of `values` (edges,) for each edge, in the row of its target."""
        return sparse.csr_array((values, columns, self._edge_bounds), shape=(len(self.owner), n_columns))

    @cached_property
    def sum_by_target(self) -> Sparse:
        """A matrix (nodes, edges)."""
        n_edges = len(self.target)
        return self.into_targets(np.ones(n_edges), np.arange(n_edges, dtype=np.int32), n_edges)

    @cached_property
    def sum_by_stretch(self) -> Sparse:
        """A matrix (stretches, nodes)."""
        n_nodes = len(self.owner)
        bounds = bounds_of(np.bincount(self.owner, minlength=self.n_stretches))
        return sparse.csr_array((np.ones(n_nodes), np.arange(n_nodes), bounds), shape=(self.n_stretches, n_nodes))

    @cached_property
    def extents(self) -> tuple[Array, Array, Array, Array]:
        """Each stretch's first node and number of nodes, and then its first edge and number of edges."""
        nodes = bounds_of(np.bincount(self.owner, minlength=self.n_stretches))
        edges = self._edge_bounds[nodes]
        return nodes[:-1], np.diff(nodes), edges[:-1], np.diff(edges)

    @cached_property
    def distinct_factors(self) -> tuple[Array, Array]:
        """The factors that it uses, and each edge's place among them."""
        factors, place = np.unique(self.factor, return_inverse=True)
        return factors, place.astype(np.int32)

    def advance(self, alpha: Array, probabilities: Array) -> tuple[Array, Array]:
        """The next alpha (nodes, ...), which sums to 1 in each stretch, and the sums (stretches, ...) that it had."""
        flows = alpha[self.source]
        flows *= probabilities[self.factor]
        arrived = self.sum_by_target @ flows
        totals = self.sum_by_stretch @ arrived
        arrived *= inverse(totals)[self.owner]
        return arrived, totals


@dataclass(frozen=True, eq=False)
class Trellis:
    """The paths of some stretches, in order of falling length."""

    layers: list[Layer]

    def __len__(self) -> int:
        return self.layers[0].n_stretches

    @cached_property
    def n_edges(self) -> int:
        return sum(len(layer.target) for layer in self.layers)

    def take(self, stretches: Array) -> "Trellis":
        """The paths of some of the stretches, which ascend and may repeat."""
        layers = []
        # For each stretch, how far the numbers of its nodes in the layer before have moved.
        moved_before = np.arange(len(stretches)) - stretches
        for layer in self.layers:
            chosen = stretches[stretches < layer.n_stretches]
            if not len(chosen):
                break
            first_node, n_nodes, first_edge, n_edges = (values[chosen] for values in layer.extents)
            moved = bounds_of(n_nodes)[:-1] - first_node
            edges = ranges(first_edge, n_edges)
            source = layer.source[edges] + np.repeat(moved_before[: len(chosen)], n_edges)
            target = layer.target[edges] + np.repeat(moved, n_edges)
            owner = np.repeat(np.arange(len(chosen)), n_nodes)
            layers.append(Layer(source.astype(np.int32), target, layer.factor[edges], owner, len(chosen)))
            moved_before = moved
        return Trellis(layers)

    def endings(self, probabilities: Array) -> Array:
        """The chances (nodes, ...) of the nodes in which each stretch ends. The argument is as in `logs`."""
        alpha = np.ones((len(self), *probabilities.shape[1:]))
        following = [*(layer.n_stretches for layer in self.layers[1:]), 0]
        endings = []
        for layer, n_continuing in zip(self.layers, following, strict=True):
            alpha, _ = layer.advance(alpha, probabilities)
            endings.append(alpha[layer.owner >= n_continuing])
        return np.concatenate(endings[::-1])

    def logs(self, probabilities: Array) -> Array:
        """The log-probabilities (stretches, ...), given those of the factors (factors, ...): one set or a stack."""
        logs = np.zeros((len(self), *probabilities.shape[1:]))
        alpha = np.ones(logs.shape)
        for layer in self.layers:
            alpha, totals = layer.advance(alpha, probabilities)
            logs[: layer.n_stretches] += safe_log(totals)
        return logs


class Sweep:
    """The forward and backward passes through a trellis, under one set of `probabilities` (factors,).

    Attributes
    ----------
    logs : array (stretches,)
    alphas : list of arrays (nodes,)
        Before the first layer, and after each. In a stretch's last layer, they are the chances of how it ends.
    """

    def __init__(self, trellis: Trellis, probabilities: Array) -> None:
        self.layers = trellis.layers
        self.logs = np.zeros(len(trellis))
        self.alphas = [np.ones(len(trellis))]
        self._probabilities = probabilities
        # For each layer, the factor by which each node's alpha was rescaled.
        self._scales = []
        for layer in self.layers:
            alpha, totals = layer.advance(self.alphas[-1], probabilities)
            self.logs[: layer.n_stretches] += safe_log(totals)
            self.alphas.append(alpha)
            self._scales.append(inverse(totals)[layer.owner])

    @cached_property
    def _onward(self) -> list[Array]:
        """For each layer, the beta of each edge's target, times that target's scale."""
        onward = []
        beta: Array = np.zeros(len(self.alphas[-1]))
        n_continuing = 0
        for layer, before, scale in zip(self.layers[::-1], self.alphas[-2::-1], self._scales[::-1], strict=True):
            beta[layer.owner >= n_continuing] = 1
            onward.append(np.minimum(beta * scale, _LARGEST_BETA)[layer.target])
            beta = np.bincount(layer.source, onward[-1] * self._probabilities[layer.factor], minlength=len(before))
            n_continuing = layer.n_stretches
        return onward[::-1]

    def edges(self) -> tuple[Array, Array, Array]:
        """Every edge's stretch and factor, and the slope of that stretch's log-probability in the edge's own.

        The slope times the factor's probability is the chance that the path took this edge.
        """
        stretches = []
        slopes = []
        for layer, alpha, onward in zip(self.layers, self.alphas, self._onward, strict=False):
            stretches.append(layer.owner[layer.target])
            slopes.append(alpha[layer.source] * onward)
        factors = [layer.factor for layer in self.layers]
        return np.concatenate(stretches), np.concatenate(factors), np.concatenate(slopes)

    def scores_and_cross(self, jacobian: Jacobian, size: int, weights: Array) -> tuple[Array, Array]:
        """The derivatives that do not need the factors' second ones.

        Parameters
        ----------
        jacobian : callable
        size : int
            The number of parameters.
        weights : array (stretches,)

        Returns
        -------
        scores : array (stretches, parameters)
        cross : array (parameters, parameters)
            The weighted sum of C.
        """
        scores = np.zeros((len(self.logs), size))
        cross = np.zeros((size, size))
        # The derivative of alpha, (nodes, parameters). It is zero before the first layer.
        tangent = None
        following = [*(layer.n_stretches for layer in self.layers[1:]), 0]
        for position, layer in enumerate(self.layers):
            factors, place = layer.distinct_factors
            slopes = jacobian(factors)
            scale = self._scales[position][layer.target]
            arriving = self.alphas[position][layer.source] * scale
            moved = layer.into_targets(arriving, place, len(factors)) @ slopes
            if tangent is not None:
                leaving = self._onward[position] * weights[layer.owner[layer.target]]
                by_source = sparse.coo_array((leaving, (layer.source, place)), shape=(len(tangent), len(factors)))
                cross += tangent.T @ (by_source @ slopes)
                carried = self._probabilities[layer.factor] * scale
                moved += layer.into_targets(carried, layer.source, len(tangent)) @ tangent
            tangent = moved
            if following[position] < layer.n_stretches:
                ending = slice(following[position], layer.n_stretches)
                scores[ending] = (layer.sum_by_stretch @ tangent)[ending]
        return scores, cross
