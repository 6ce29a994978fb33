"""Rows of exp(tQ) for many lengths t, of which large families may share one Q.

With s its largest total rate and R = I + Q / s, exp(tQ) is the mean of R^k over a Poisson k with mean st. So a family
shares the powers of R and their derivatives, and a member costs only its Poisson weights.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.numerics import exponential
from memarkov.numerics.arrays import blocks, bounds_of, safe_log
from memarkov.numerics.exponential import Graph, Slopes

# A smaller family gains nothing by sharing.
_LEAST_FAMILY = 256
# Past so many terms for each rate, or so many derivatives of the powers in all, squaring is better.
_TERMS_PER_RATE = 30
_MOST_DERIVATIVES = 10_000_000
# A smaller chance counts as none, so that no sum of them has too few digits to be inverted.
_LEAST_CHANCE = 1e-290


class Passages:
    """Each passage is row `origins` of exp(`lengths` Q), where Q is its one of `kinds`. All three are (passages,)."""

    def __init__(self, graph: Graph, kinds: Array, lengths: Array, origins: Array) -> None:
        self._graph = graph
        self._kinds = kinds
        self._lengths = lengths
        self._origins = origins
        sizes = np.bincount(kinds)
        large = np.flatnonzero(sizes >= _LEAST_FAMILY)
        members = np.flatnonzero(sizes[kinds] >= _LEAST_FAMILY)
        members = members[np.lexsort((lengths[members], origins[members], kinds[members]))]
        self._families = dict(zip(large.tolist(), np.split(members, bounds_of(sizes[large])[1:]), strict=False))

    def _divided(self, rates: Array) -> tuple[list["_Family"], Array, Array]:
        """The families that can share under these rates, and the other passages with their rates times lengths."""
        graph = self._graph
        most_terms = min(_TERMS_PER_RATE * len(graph), _MOST_DERIVATIVES / len(graph) / graph.n_states**2)
        families = []
        is_alone = np.ones(len(self._kinds), dtype=bool)
        for kind, members in self._families.items():
            family = _Family(graph, rates[:, kind], members, self._lengths[members], self._origins[members])
            if family.n_terms <= most_terms:
                families.append(family)
                is_alone[members] = False
        alone = np.flatnonzero(is_alone)
        scaled = rates.take(self._kinds[alone], axis=1)
        scaled *= self._lengths[alone]
        return families, alone, scaled

    def rows(self, rates: Array) -> Array:
        """The rows (passages, states), given the rates (moves, kinds)."""
        families, alone, scaled = self._divided(rates)
        found = np.empty((len(self._kinds), self._graph.n_states))
        found[alone] = exponential.rows(self._graph, scaled, self._origins[alone]).T
        for family in families:
            found[family.members] = family.mean_of(family.powers())
        found[found < _LEAST_CHANCE] = 0
        return found

    def gradients(self, rates: Array, weights: Array) -> Array:
        """The derivatives (moves, passages) in the log rates of each row's sum under `weights` (passages, states)."""
        families, alone, scaled = self._divided(rates)
        found = np.empty((len(self._graph), len(self._kinds)))
        found[:, alone] = exponential.gradients(self._graph, scaled, self._origins[alone], weights[alone].T)
        for family in families:
            own = weights[family.members]
            found[:, family.members] = np.einsum("psm,ms->pm", family.slopes(own).first, own)
        return found

    def slopes(self, rates: Array, weights: Array) -> Iterator[Slopes]:
        """The rows' derivatives, given `weights` (passages, states). A family has one sum of second derivatives."""
        families, alone, scaled = self._divided(rates)
        for block in exponential.row_slopes(self._graph, scaled, self._origins[alone], weights[alone].T):
            yield block._replace(chosen=alone[block.chosen])
        for family in families:
            yield family.slopes(weights[family.members])


class _Family:
    """Passages with the same `rates` (moves,), in order of origin and then of length."""

    def __init__(self, graph: Graph, rates: Array, members: Array, lengths: Array, origins: Array) -> None:
        size = (graph.leaves @ rates).max() or 1.0
        self.members = members
        self._graph = graph
        self._chances = rates / size
        self._step = np.eye(graph.n_states) + graph.generators(self._chances[:, None])[..., 0]
        # Rounding must not leave the fastest state a negative chance to stay.
        np.maximum(self._step, 0, out=self._step)
        self._means = size * lengths
        self._origins = origins
        self.n_terms = self._terms_for(self._means.max())

    def _terms_for(self, mean: float) -> int:
        # This bounds the Poisson tail by 1e-12, and a state that is several moves away begins that much later.
        return int(mean + 7.5 * np.sqrt(mean)) + 9 + self._graph.n_states

    def _weights(self) -> Iterator[tuple[int, slice, Array]]:
        """Blocks of members with one origin, and their Poisson weights (block, terms)."""
        bounds = np.searchsorted(self._origins, np.arange(self._graph.n_states + 1))
        for origin in np.unique(self._origins).tolist():
            for block in blocks(bounds[origin + 1] - bounds[origin], self.n_terms, budget=1 << 18):
                own = slice(bounds[origin] + block.start, bounds[origin] + block.stop)
                means = self._means[own, None]
                terms = np.arange(self._terms_for(means.max()))
                logs = terms * np.maximum(safe_log(means), -1e4) - means - special.gammaln(terms + 1)
                yield origin, own, np.exp(logs)

    def powers(self) -> Array:
        """(terms, origins, states)."""
        powers = [np.eye(len(self._step))]
        for _ in range(self.n_terms - 1):
            powers.append(powers[-1] @ self._step)
        return np.array(powers)

    def mean_of(self, by_term: Array) -> Array:
        """Each member's Poisson mean (members, width) of its origin's row of an array (terms, origins, width)."""
        means = np.empty((len(self.members), by_term.shape[-1]))
        for origin, own, weights in self._weights():
            means[own] = weights @ by_term[: weights.shape[1], origin]
        return means

    def slopes(self, weights: Array) -> Slopes:
        graph = self._graph
        n = graph.n_states
        change = graph.change * self._chances[:, None]
        powers = self.powers()
        # The derivatives of the powers, (terms, origins, moves, states).
        tangents = np.zeros((self.n_terms, n, len(graph), n))
        for term in range(1, self.n_terms):
            tangents[term] = tangents[term - 1] @ self._step + powers[term - 1][:, graph.origin, None] * change
        first = self.mean_of(tangents.reshape(self.n_terms, n, -1)).reshape(-1, len(graph), n)

        # The weight on each power, directly and through the higher ones.
        pull = np.zeros(powers.shape)
        for origin, own, chances in self._weights():
            pull[: chances.shape[1], origin] += chances.T @ weights[own]
        for term in range(self.n_terms - 2, 0, -1):
            pull[term] += pull[term + 1] @ self._step.T
        gains = (pull[1:] @ change.T).reshape(-1, len(graph))
        half = np.empty((len(graph), len(graph)))
        for origin, moves in graph.by_origin:
            half[moves] = gains[:, moves].T @ tangents[:-1, :, :, origin].reshape(gains.shape)
        second = half + half.T + np.diag(np.einsum("mps,ms->p", first, weights))
        return Slopes(self.members, np.moveaxis(first, 0, -1), second[..., None])
