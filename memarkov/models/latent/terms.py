"""Each unit's log-likelihood given its effects, at several values of those, with exact derivatives.

A predictor is linear in the columns of the design, the unit's own columns, and its effects. The values of the effects,
the *nodes*, are an array (factors, units, nodes). A model without effects has no factors and one node.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from memarkov.aliases import Array
from memarkov.likelihood.component import ALL_ROWS, Component, Derivatives
from memarkov.likelihood.linear import from_pairs, kron_gram
from memarkov.likelihood.products import inverse
from memarkov.models.latent.unit_moves import OriginMoves, UnitMoves
from memarkov.models.regression.equations import Block
from memarkov.models.regression.unseen import Unseen
from memarkov.numerics.arrays import Sparse, dense, safe_log, sum_by

_LEAST_PROBABILITY = 1e-60


class _Seen:
    """The moves that were seen from one origin."""

    def __init__(self, moves: OriginMoves, columns: Array) -> None:
        self.moves = moves
        self.equation = moves.equation
        self.design = moves.design_with(columns)

    def predictors(self, theta: Array, nodes: Array) -> Array:
        """(predictors, entries, nodes)."""
        return _predictors(self.equation.coefficients(theta), self.design, nodes, self.moves.unit)

    def logs(self, theta: Array, nodes: Array) -> Array:
        """(units, nodes)."""
        return self.equation.link.summed_values(self.predictors(theta, nodes), self.moves.counts, self.moves.add_up)

    @cached_property
    def _times_design(self) -> Sparse:
        """The matrix (columns * units, entries) that sums each unit's entries, times each column."""
        n_columns, n_entries = self.design.shape
        n_units = len(self.moves.bounds) - 1
        rows = self.moves.unit[:, None] + n_units * np.arange(n_columns)
        entries = (self.design.T.ravel(), rows.ravel(), n_columns * np.arange(n_entries + 1))
        return sparse.csc_array(entries, shape=(n_columns * n_units, n_entries))

    def scores(self, gradient: Array, nodes: Array) -> Array:
        """The slopes (coefficients, units * nodes), from those in the predictors (predictors, entries, nodes)."""
        n_columns = len(self.design)
        scores = np.empty((len(gradient), n_columns + len(nodes), *nodes.shape[1:]))
        for own, slopes in zip(scores, gradient, strict=True):
            own[:n_columns] = (self._times_design @ slopes).reshape(n_columns, *nodes.shape[1:])
            if len(nodes):
                np.multiply(nodes, self.moves.by_unit @ slopes, out=own[n_columns:])
        return scores.reshape(len(self.equation.mapping), -1)

    def information(self, by_entry: Array, nodes: Array, weights: Array) -> Array:
        """That of the parameters under `weights` (units, nodes), from the predictors' (pairs, entries, nodes)."""
        unit = self.moves.unit
        n_predictors = self.equation.n_predictors
        mapping = self.equation.mapping
        if not len(nodes):
            return mapping.T @ kron_gram(self.design, by_entry[..., 0] * weights[unit, 0], n_predictors) @ mapping
        n_columns = len(self.design)
        width = n_columns + len(nodes)
        weighted_nodes = nodes * weights
        with_ones = np.concatenate([weights[None], weighted_nodes]).take(unit, axis=1)
        moments = np.einsum("pek,aek->pae", by_entry, with_ones)
        by_pair = np.empty((len(by_entry), width, width))
        by_pair[:, :n_columns, :n_columns] = (moments[:, :1] * self.design) @ self.design.T
        by_pair[:, n_columns:, :n_columns] = moments[:, 1:] @ self.design.T
        by_pair[:, :n_columns, n_columns:] = by_pair[:, n_columns:, :n_columns].swapaxes(1, 2)
        flat_nodes = nodes.reshape(len(nodes), -1)
        for block, own in zip(by_pair, by_entry, strict=True):
            by_node = weighted_nodes * (self.moves.by_unit @ own)
            block[n_columns:, n_columns:] = by_node.reshape(flat_nodes.shape) @ flat_nodes.T
        return mapping.T @ from_pairs(by_pair, n_predictors) @ mapping


def _predictors(coefficients: Array, design: Array, nodes: Array, unit: Array) -> Array:
    """(predictors, rows, nodes), for a design (columns, rows) whose rows belong to these units."""
    of_design, loadings = np.hsplit(coefficients, [len(design)])
    if not len(nodes):
        return (of_design @ design)[..., None]
    shifts = loadings @ nodes.reshape(len(nodes), -1)
    eta = shifts.reshape(-1, *nodes.shape[1:]).take(unit, axis=1)
    eta += (of_design @ design)[..., None]
    return eta


class FlooredUnseen(Unseen):
    """Gaps in which no allowed move is quite impossible. At a far node, a probit's tail is too small to divide by."""

    def table(self, probabilities: Mapping[int, Array], stack: tuple[int, ...] = ()) -> Array:
        floored = {origin: np.maximum(own, _LEAST_PROBABILITY) for origin, own in probabilities.items()}
        return super().table(floored, stack)


class OwnGaps:
    """Some units' gaps, `copies` times over, with a site for every node.

    Attributes
    ----------
    order : int array (gaps,)
        The gaps in the order of these paths, in which the copies of each are neighbours.
    """

    def __init__(self, moves: UnitMoves, copies: int = 1) -> None:
        assert moves.paths is not None
        self.order = np.argsort(moves.stretch, kind="stable")
        self._unit = moves.gap_unit[self.order]
        self._n_units = len(moves)
        self.paths, site, stretch = moves.paths.apart(np.repeat(moves.stretch[self.order], copies))
        equations = [own.equation for own in moves.origins]
        size = equations[0].mapping.shape[1]
        self._block = Block(np.arange(size), np.zeros(size, dtype=np.int64), equations)
        self._designs = {}
        self._owners = {}
        for own in moves.origins:
            origin = own.equation.origin
            sites = self.paths.sites_from(origin)
            gap, copy = np.divmod(stretch[sites], copies)
            design = own.site_design[:, site[sites] - moves.paths.sites_from(origin).start]
            self._designs[origin] = np.vstack([design, moves.columns[:, self._unit[gap]]])
            self._owners[origin] = (self._unit[gap], copy)

    def table(self, theta: Array, nodes: Array) -> Array:
        """The factors (sites + 1, states, nodes) of one copy."""
        probabilities = {}
        for equation in self._block.equations:
            unit, _ = self._owners[equation.origin]
            eta = _predictors(equation.coefficients(theta), self._designs[equation.origin], nodes, unit)
            flat = equation.link.probabilities(eta.reshape(len(eta), -1))
            probabilities[equation.origin] = flat.reshape(len(flat), *eta.shape[1:]).transpose(2, 0, 1)
        return FlooredUnseen(self.paths, self._block, self._designs).table(probabilities, nodes.shape[2:])

    def _by_unit(self, values: Array) -> Array:
        sums = sum_by(values.reshape(len(self._unit), -1), self._unit, self._n_units, np.ones(len(self._unit)))
        return np.asarray(sums)

    def logs(self, theta: Array, nodes: Array) -> Array:
        """(units, nodes), from one copy."""
        return self._by_unit(self.paths.logs(self.table(theta, nodes)))

    def derivatives(self, theta: Array, nodes: Array, weights: Array) -> "Slopes":
        """From a copy for each node."""
        designs = {}
        for origin, (unit, copy) in self._owners.items():
            designs[origin] = np.vstack([self._designs[origin], nodes[:, unit, copy]])
        posterior = FlooredUnseen(self.paths, self._block, designs).objective(weights[self._unit].ravel()).at(theta)
        scores = self._by_unit(posterior.scores_and_cross[0]).reshape(-1, len(theta))
        return Slopes(scores.T, posterior.derivatives().hessian)


class Slopes(NamedTuple):
    """The scores (parameters, units * nodes), and the weighted sum of the Hessians."""

    scores: Array
    hessian: Array


class Terms:
    """The log-likelihoods of some units."""

    def __init__(self, moves: UnitMoves) -> None:
        self.moves = moves
        self._seen = [_Seen(own, moves.columns) for own in moves.origins if len(own.row)]

    @cached_property
    def _gaps(self) -> OwnGaps | None:
        return OwnGaps(self.moves) if len(self.moves.stretch) else None

    def logs(self, theta: Array, nodes: Array) -> Array:
        """(units, nodes)."""
        logs = np.zeros(nodes.shape[1:])
        for seen in self._seen:
            logs += seen.logs(theta, nodes)
        if self._gaps is not None:
            logs += self._gaps.logs(theta, nodes)
        logs[self.moves.is_impossible] = -np.inf
        return logs

    def slopes(self, theta: Array, nodes: Array, weights: Array) -> Slopes:
        """The derivatives, with `weights` (units, nodes) for the Hessian."""
        scores = np.zeros((len(theta), weights.size))
        hessian = np.zeros((len(theta), len(theta)))
        for seen in self._seen:
            eta = seen.predictors(theta, nodes)
            gradient, information = seen.equation.link.node_derivatives(eta, seen.moves.counts[..., None])
            used = np.flatnonzero(seen.equation.mapping.any(axis=0))
            scores[used] += seen.equation.mapping[:, used].T @ seen.scores(gradient, nodes)
            hessian -= seen.information(information, nodes, weights)
        if self._gaps is not None:
            gaps = self._gaps if weights.shape[1] == 1 else OwnGaps(self.moves, weights.shape[1])
            of_gaps = gaps.derivatives(theta, nodes, weights)
            scores += of_gaps.scores
            hessian += of_gaps.hessian
        return Slopes(scores, hessian)


class PlainTerms(Component):
    """Units without effects, as a component whose rows they are."""

    def __init__(self, moves: UnitMoves) -> None:
        self.terms = Terms(moves)
        self._nodes = np.zeros((0, len(moves), 1))

    def logs(self, theta: Array) -> Array:
        return self.terms.logs(theta, self._nodes)[:, 0]

    def derivatives(self, theta: Array) -> Derivatives:
        n_units = self._nodes.shape[1]
        return OnePass(lambda weights: self.terms.slopes(theta, self._nodes, weights[:, None]), len(theta), n_units)


class OnePass(Derivatives):
    """Derivatives whose scores come with the Hessian under some weights (rows,). Asking for that first saves a pass."""

    def __init__(self, slopes: Callable[[Array], Slopes], size: int, n_rows: int) -> None:
        self.size = size
        self._slopes = slopes
        self._weights = np.zeros(n_rows)
        self._last: Slopes | None = None

    def scores(self, rows: slice = ALL_ROWS) -> Array:
        if self._last is None:
            self._last = self._slopes(self._weights)
        return self._last.scores.T[rows]

    def gradient(self, weights: Array) -> Array:
        self.hessian(weights)
        return weights @ self.scores()

    def hessian(self, weights: Array) -> Array:
        if self._last is None or not np.array_equal(weights, self._weights):
            self._last = self._slopes(weights)
            self._weights = weights
        return self._last.hessian


class Opened(Component):
    """Units with their first states. The probability of each of those comes before the parameters of the moves."""

    def __init__(self, moves: Component, first: Array, n_states: int) -> None:
        self.moves = moves
        self.first = first
        self._n = n_states

    def logs(self, theta: Array) -> Array:
        return safe_log(theta[: self._n])[self.first] + self.moves.logs(theta[self._n :])

    def derivatives(self, theta: Array) -> Derivatives:
        of_first = (self.first[:, None] == np.arange(self._n)) * inverse(theta[: self._n])
        return _OpenedDerivatives(of_first, self.moves.derivatives(theta[self._n :]))


class _OpenedDerivatives(Derivatives):
    def __init__(self, of_first: Array, of_moves: Derivatives) -> None:
        self.size = of_first.shape[1] + of_moves.size
        self._of_first = of_first
        self._of_moves = of_moves

    def scores(self, rows: slice = ALL_ROWS) -> Array:
        return np.hstack([self._of_first[rows], dense(self._of_moves.scores(rows))])

    def gradient(self, weights: Array) -> Array:
        return np.append(weights @ self._of_first, self._of_moves.gradient(weights))

    def hessian(self, weights: Array) -> Array:
        return linalg.block_diag(-np.diag(weights @ self._of_first**2), dense(self._of_moves.hessian(weights)))
