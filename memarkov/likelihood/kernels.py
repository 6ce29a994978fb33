"""Transition kernels: from parameters to the matrix of each step.

A step's *context* is a number that stands for whatever its matrix depends on, such as a row of covariates. Each history
has its own row of `width` parameters, and slots tie those that rows share.
"""

from abc import ABC, abstractmethod

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import Link


class Kernel(ABC):
    """Matrices of histories by next states, with their first and second derivatives.

    `theta` is always a stack, (members, histories, width), and `contexts` is (steps,). A result may have length 1 along
    any axis on which it does not depend.
    """

    n_histories: int
    n_states: int
    width: int

    @abstractmethod
    def matrices(self, theta: Array, contexts: Array) -> Array:
        """The probabilities, (steps, members, histories, states)."""

    @abstractmethod
    def jacobian(self, theta: Array, contexts: Array) -> Array:
        """The slopes of each probability in its row's parameters, (steps, members, histories, states, width)."""

    @abstractmethod
    def curvature(self, theta: Array, contexts: Array, weights: Array) -> Array:
        """For a stack of one: the sum of the Hessians, (histories, width, width), by weights like `matrices`."""

    def pull_back(self, theta: Array, contexts: Array, weights: Array) -> Array:
        """The slopes of each row's sum under weights like `matrices`, (steps, members, histories, width)."""
        return np.einsum("...s,...sw->...w", weights, self.jacobian(theta, contexts))


class TableKernel(Kernel):
    """One matrix for every step, whose entries are the parameters."""

    def __init__(self, n_histories: int, n_states: int) -> None:
        self.n_histories = n_histories
        self.n_states = n_states
        self.width = n_states

    def matrices(self, theta: Array, contexts: Array) -> Array:
        return theta[None]

    def jacobian(self, theta: Array, contexts: Array) -> Array:
        return np.eye(self.n_states)[None, None, None]

    def curvature(self, theta: Array, contexts: Array, weights: Array) -> Array:
        return np.zeros((1, self.width, self.width))

    def pull_back(self, theta: Array, contexts: Array, weights: Array) -> Array:
        return weights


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
        self._with_choice = [history for history, own in enumerate(destinations) if len(own) > 1]

    def _predictors(self, theta: Array, history: int, design: Array) -> Array:
        """(members, predictors, steps)."""
        coefficients = theta[:, history].reshape(len(theta), -1, len(design))
        return coefficients[:, : len(self.destinations[history]) - 1] @ design

    def matrices(self, theta: Array, contexts: Array) -> Array:
        design = self.design[:, contexts]
        matrices = np.zeros((len(contexts), len(theta), self.n_histories, self.n_states))
        for history, destinations in enumerate(self.destinations):
            if len(destinations) == 1:
                matrices[:, :, history, destinations] = 1
                continue
            probabilities = self.link.probabilities(self._predictors(theta, history, design))
            matrices[:, :, history, destinations] = probabilities.transpose(2, 0, 1)
        # Outside a link's valid region some probability is negative. Such a step must have no chance at all.
        matrices[(matrices < 0).any(axis=(2, 3))] = 0
        return matrices

    def jacobian(self, theta: Array, contexts: Array) -> Array:
        design = self.design[:, contexts]
        jacobian = np.zeros((len(contexts), len(theta), self.n_histories, self.n_states, self.width))
        for history in self._with_choice:
            destinations = self.destinations[history]
            used = (len(destinations) - 1) * len(design)
            for member, eta in enumerate(self._predictors(theta, history, design)):
                slopes = np.einsum("dkt,ct->tdkc", self.link.jacobian(eta), design)
                jacobian[:, member, history, destinations, :used] = slopes.reshape(len(contexts), -1, used)
        return jacobian

    def curvature(self, theta: Array, contexts: Array, weights: Array) -> Array:
        design = self.design[:, contexts]
        curvature = np.zeros((self.n_histories, self.width, self.width))
        for history in self._with_choice:
            (eta,) = self._predictors(theta, history, design)
            by_step = self.link.weighted_curvature(eta, weights[:, 0, history, self.destinations[history]].T)
            used = len(eta) * len(design)
            curvature[history, :used, :used] = kron_gram(design, by_step, len(eta))
        return curvature
