"""Transition kernels: from parameters to the matrix of each step.

A step's *context* is a number that stands for whatever its matrix depends on, such as a row of covariates. Each history
has its own row of `width` parameters, and slots tie those that rows share.

The steps lie along the last axis of every array, where arithmetic on them is fastest. The first axis holds the
*members* of a stack of parameters.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import Link


class Moves(ABC):
    """The matrices M of some steps, as operators, with their derivatives.

    Below, `alpha` weighs the histories before a step and `beta` those after it. Both are (members, histories, steps).

    Parameters
    ----------
    matrices : array (members, histories, states, steps)
        With one step only, they serve for all.
    """

    def __init__(self, matrices: Array) -> None:
        self.matrices = matrices
        n_members, _, n_states, n_steps = matrices.shape
        # The oldest state of a history is the leading digit of its number. A move drops that, and appends a state.
        self._by_oldest = matrices.reshape(n_members, n_states, -1, n_states, n_steps)
        self._is_shared = n_steps == 1

    def forward(self, rows: Array) -> Array:
        """Weights (members, histories, ..., steps), one step on."""
        n_members, n_states, n_rests = self._by_oldest.shape[:3]
        if self._is_shared:
            flat = rows.reshape(n_members, n_states, n_rests, -1).swapaxes(1, 2)
            return (self._by_oldest[..., 0].transpose(0, 2, 3, 1) @ flat).reshape(rows.shape)
        split = rows.reshape(n_members, n_states, n_rests, -1, rows.shape[-1])
        return np.einsum("morxt,morst->mrsxt", split, self._by_oldest).reshape(rows.shape)

    def backward(self, beta: Array) -> Array:
        """M beta."""
        split = self._by_state(beta)
        if self._is_shared:
            return (self._by_oldest[..., 0].swapaxes(1, 2) @ split).swapaxes(1, 2).reshape(beta.shape)
        return np.einsum("morst,mrst->mort", self._by_oldest, split).reshape(beta.shape)

    def _by_state(self, beta: Array) -> Array:
        return beta.reshape(len(beta), -1, self.matrices.shape[2], beta.shape[-1])

    def following(self, beta: Array) -> Array:
        """The beta that follows each move, (members, histories, states, steps)."""
        split = self._by_state(beta)[:, None]
        repeated = np.broadcast_to(split, (*self._by_oldest.shape[:-1], beta.shape[-1]))
        return repeated.reshape(*self.matrices.shape[:-1], -1)

    @abstractmethod
    def curvature(self, alpha: Array, beta: Array) -> Array:
        """For a stack of one: the sum over the steps of alpha d2M beta, (histories, width, width)."""

    @abstractmethod
    def slopes(self, beta: Array) -> Array:
        """The slopes of each entry of M beta in its row's parameters, (members, histories, width, steps)."""

    def gradient(self, alpha: Array, beta: Array) -> Array:
        """The sum over the steps of alpha dM beta, (members, histories, width)."""
        return (self.slopes(beta) @ alpha[..., None])[..., 0]

    @abstractmethod
    def add_inflow(self, into: Array, alpha: Array) -> None:
        """For a stack of one: add alpha dM to an array (oldest state, rest of the history, states, width, steps)."""


class Kernel(ABC):
    """Matrices of histories by next states."""

    n_histories: int
    n_states: int
    width: int

    @abstractmethod
    def at(self, theta: Array, contexts: Array) -> Moves:
        """The moves at a stack `theta`, (members, histories, width), in some `contexts`, (steps,)."""


class TableKernel(Kernel):
    """One matrix for every step, whose entries are the parameters."""

    def __init__(self, n_histories: int, n_states: int) -> None:
        self.n_histories = n_histories
        self.n_states = n_states
        self.width = n_states

    def at(self, theta: Array, contexts: Array) -> Moves:
        return _TableMoves(theta[..., None])


class _TableMoves(Moves):
    def curvature(self, alpha: Array, beta: Array) -> Array:
        _, n_histories, n_states, _ = self.matrices.shape
        return np.zeros((n_histories, n_states, n_states))

    def slopes(self, beta: Array) -> Array:
        return self.following(beta)

    def gradient(self, alpha: Array, beta: Array) -> Array:
        by_rest = alpha.reshape(*self._by_oldest.shape[:3], -1).swapaxes(1, 2)
        sums = by_rest @ self._by_state(beta).swapaxes(2, 3)
        return sums.swapaxes(1, 2).reshape(self.matrices.shape[:-1])

    def add_inflow(self, into: Array, alpha: Array) -> None:
        own_entries = np.einsum("orsst->orst", into)
        own_entries += alpha.reshape(*into.shape[:2], 1, -1)


class LinkKernel(Kernel):
    """Matrices that depend on covariates through a link. A context is a row of the design.

    A history's parameters are its coefficients, by predictor and then by design column. One with fewer destinations
    than there are states leaves the last of them unused.

    Parameters
    ----------
    link : Link
    design : array (columns, contexts)
    destinations : list of int arrays
        For each history, the states that can follow, in the link's order.
    n_states : int
    """

    def __init__(self, link: Link, design: Array, destinations: list[Array], n_states: int) -> None:
        self.link = link
        self.design = design
        self.destinations = destinations
        self.n_histories = len(destinations)
        self.n_states = n_states
        self.width = (n_states - 1) * len(design)

    def at(self, theta: Array, contexts: Array) -> Moves:
        return _LinkMoves(self, theta, self.design.take(contexts, axis=1))


class _LinkMoves(Moves):
    def __init__(self, kernel: LinkKernel, theta: Array, design: Array) -> None:
        self._kernel = kernel
        self._design = design
        # For each history that has a choice, (members, predictors, steps).
        self._predictors = {}
        matrices = np.zeros((len(theta), kernel.n_histories, kernel.n_states, design.shape[1]))
        for history, destinations in enumerate(kernel.destinations):
            if len(destinations) == 1:
                matrices[:, history, destinations] = 1
                continue
            coefficients = theta[:, history].reshape(len(theta), -1, len(design))
            self._predictors[history] = coefficients[:, : len(destinations) - 1] @ design
            matrices[:, history, destinations] = kernel.link.probabilities(self._predictors[history])
        if matrices.min(initial=0) < 0:
            # Outside a link's valid region some probability is negative. Such a step must have no chance at all.
            matrices *= (matrices >= 0).all(axis=(1, 2), keepdims=True)
        super().__init__(matrices)

    @cached_property
    def _in_predictors(self) -> Array:
        """The slopes of each probability, (members, histories, states, predictors, steps)."""
        n_members, n_histories, n_states, n_steps = self.matrices.shape
        slopes = np.zeros((n_members, n_histories, n_states, n_states - 1, n_steps))
        for history, stack in self._predictors.items():
            for member, eta in enumerate(stack):
                slopes[member, history, self._kernel.destinations[history], : len(eta)] = self._kernel.link.jacobian(
                    eta
                )
        return slopes

    def _in_coefficients(self, slopes: Array) -> Array:
        """From slopes (..., predictors, steps) to slopes (..., width, steps)."""
        by_column = slopes[..., None, :] * self._design
        return by_column.reshape(*slopes.shape[:-2], self._kernel.width, slopes.shape[-1])

    def slopes(self, beta: Array) -> Array:
        return self._in_coefficients(np.einsum("mhst,mhskt->mhkt", self.following(beta), self._in_predictors))

    def add_inflow(self, into: Array, alpha: Array) -> None:
        into += self._in_coefficients(alpha[0, :, None, None] * self._in_predictors[0]).reshape(into.shape)

    def curvature(self, alpha: Array, beta: Array) -> Array:
        kernel = self._kernel
        flows = alpha[0, :, None] * self.following(beta)[0]
        curvature = np.zeros((kernel.n_histories, kernel.width, kernel.width))
        for history, (eta,) in self._predictors.items():
            by_step = kernel.link.weighted_curvature(eta, flows[history, kernel.destinations[history]])
            used = len(eta) * len(self._design)
            curvature[history, :used, :used] = kron_gram(self._design, by_step, len(eta))
        return curvature


class EmittingKernel(Kernel):
    """A first-order kernel between hidden states, each of which shows something before it moves.

    A step's matrix is diag(e) M, where e is the chance that each hidden state gives the step's symbol. So a sequence
    has a step for each position, and its last move, which nothing follows, sums to 1. A state's parameters are those of
    its moves and then its emissions. A context is `inner * len(sets) + symbol`, for the inner kernel's own context.

    Parameters
    ----------
    inner : Kernel
    sets : bool array (symbols, seen states)
        As in a timeline.
    """

    def __init__(self, inner: Kernel, sets: Array) -> None:
        self.inner = inner
        self.sets = sets
        self.n_histories = inner.n_histories
        self.n_states = inner.n_states
        self.width = inner.width + sets.shape[1]

    def at(self, theta: Array, contexts: Array) -> Moves:
        inner_contexts, symbols = np.divmod(contexts, len(self.sets))
        split = self.inner.width
        seen = self.sets.T.astype(theta.dtype).take(symbols, axis=1)
        return _EmittingMoves(self.inner.at(theta[..., :split], inner_contexts), theta[..., split:], seen)


class _EmittingMoves(Moves):
    """`matrices` are those of the moves alone."""

    def __init__(self, inner: Moves, emissions: Array, seen: Array) -> None:
        super().__init__(inner.matrices)
        self._inner = inner
        self._seen = seen
        n_members, n_hidden, n_seen = emissions.shape
        self._chances = (emissions.reshape(-1, n_seen) @ seen).reshape(n_members, n_hidden, -1)

    def forward(self, rows: Array) -> Array:
        by_row = rows.reshape(*self._chances.shape[:2], -1, rows.shape[-1])
        return self._inner.forward(by_row * self._chances[:, :, None]).reshape(rows.shape)

    def backward(self, beta: Array) -> Array:
        return self._inner.backward(beta) * self._chances

    def slopes(self, beta: Array) -> Array:
        of_moves = self._inner.slopes(beta) * self._chances[:, :, None]
        of_emissions = self._inner.backward(beta)[:, :, None] * self._seen
        return np.concatenate([of_moves, of_emissions], axis=2)

    def gradient(self, alpha: Array, beta: Array) -> Array:
        of_moves = self._inner.gradient(alpha * self._chances, beta)
        through = (alpha * self._inner.backward(beta)).reshape(-1, alpha.shape[-1])
        of_emissions = (through @ self._seen.T).reshape(*alpha.shape[:2], -1)
        return np.concatenate([of_moves, of_emissions], axis=2)

    def add_inflow(self, into: Array, alpha: Array) -> None:
        split = into.shape[3] - len(self._seen)
        self._inner.add_inflow(into[:, :, :, :split], alpha * self._chances)
        into[:, 0, :, split:] += (alpha[0, :, None] * self.matrices[0])[:, :, None] * self._seen

    def curvature(self, alpha: Array, beta: Array) -> Array:
        mixed = (alpha[0, :, None] * self._inner.slopes(beta)[0]) @ self._seen.T
        n_hidden, split, n_seen = mixed.shape
        curvature = np.zeros((n_hidden, split + n_seen, split + n_seen))
        curvature[:, :split, :split] = self._inner.curvature(alpha * self._chances, beta)
        curvature[:, :split, split:] = mixed
        curvature[:, split:, :split] = mixed.swapaxes(1, 2)
        return curvature
