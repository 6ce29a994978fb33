"""The one mixture: a component whose rows each belong to one of several classes.

    p(row) = sum over classes k of prior(k | row) p(row | theta[k])

The classes share one component, and differ by their slots. So they can tie parameters, or fix some, as stayers do.
"""

from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.component import ALL_ROWS, Component, Derivatives, Stack
from memarkov.likelihood.layout import read, selection
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import Logit
from memarkov.likelihood.products import inverse
from memarkov.numerics.arrays import Matrix, blocks, safe_log, softmax

C = TypeVar("C", bound=Component, covariant=True)


class Prior(ABC):
    """The probability of each class for each row, before its sequence is seen.

    Attributes
    ----------
    slots : slots (classes, parameters)
        The coordinates on which each class's prior depends.
    """

    slots: Array

    @abstractmethod
    def logs(self, x: Array) -> Array:
        """(..., classes, rows), or with a last axis of 1 if the rows are alike. `x` may be a stack."""

    @abstractmethod
    def stack(self, x: Array) -> Stack:
        """The derivatives of each class's prior in its `slots`. Its scores may have a last axis of 1."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """The prior of some of the rows."""


class Shares(Prior):
    """The same share of each class for every row, from slots (classes,)."""

    def __init__(self, slots: Array) -> None:
        self.slots = slots[:, None]

    def logs(self, x: Array) -> Array:
        return safe_log(read(x, self.slots))

    def stack(self, x: Array) -> Stack:
        return _ShareStack(read(x, self.slots))

    def take(self, rows: Array) -> Self:
        return self


class _ShareStack(Stack):
    def __init__(self, shares: Array) -> None:
        self._shares = shares
        self._inverses = inverse(shares)

    @property
    def logs(self) -> Array:
        return safe_log(self._shares)

    def scores(self, rows: slice) -> Array:
        return self._inverses[:, :, None]

    def gradients(self, weights: Array) -> Array:
        return weights.sum(axis=1, keepdims=True) * self._inverses

    def hessians(self, weights: Array) -> Array:
        return -(self.gradients(weights) * self._inverses)[:, :, None]


class LogitShares(Prior):
    """Shares that depend on covariates, as a multinomial logit against class 0.

    Parameters
    ----------
    coefficients : slots (classes - 1, columns)
    design : array (columns, rows)
    """

    link = Logit()

    def __init__(self, coefficients: Array, design: Array) -> None:
        self.coefficients = coefficients
        self.design = design
        self.slots = np.tile(coefficients.ravel(), (len(coefficients) + 1, 1))
        # The link has its reference last.
        self.outcome_of_class = np.roll(np.arange(len(coefficients) + 1), 1)

    def predictors(self, x: Array) -> Array:
        """The log-odds against class 0, (..., classes - 1, rows)."""
        return read(x, self.coefficients) @ self.design

    def logs(self, x: Array) -> Array:
        return self.link.log_probabilities(self.predictors(x))[..., self.outcome_of_class, :]

    def stack(self, x: Array) -> Stack:
        return _LogitStack(self, x)

    def take(self, rows: Array) -> Self:
        return type(self)(self.coefficients, self.design[:, rows])


class _LogitStack(Stack):
    def __init__(self, prior: LogitShares, x: Array) -> None:
        self._prior = prior
        self._x = x
        self._eta = prior.predictors(x)
        # (classes, predictors, rows)
        self._slopes = prior.link.outcome_scores(self._eta)[prior.outcome_of_class]

    @property
    def logs(self) -> Array:
        return self._prior.logs(self._x)

    def scores(self, rows: slice) -> Array:
        design = self._prior.design[:, rows]
        scores = self._slopes[:, :, None, rows] * design
        return scores.reshape(*self._prior.slots.shape, design.shape[1])

    def gradients(self, weights: Array) -> Array:
        by_column = (self._slopes * weights[:, None]) @ self._prior.design.T
        return by_column.reshape(self._prior.slots.shape)

    def hessians(self, weights: Array) -> Array:
        # Every class has the same Hessian, in the same slots, so the first takes the weights of all.
        information = self._prior.link.derivatives(self._eta, weights)[2]
        n_classes, size = self._prior.slots.shape
        hessians = np.zeros((n_classes, size, size))
        hessians[0] = -kron_gram(self._prior.design, information, len(self._eta))
        return hessians


class Mixture(Component, Generic[C]):
    """A mixture over any component, as a function of a model's coordinates.

    Parameters
    ----------
    component : Component
    slots : slots (classes, the component's parameters)
    prior : Prior
    """

    def __init__(self, component: C, slots: Array, prior: Prior) -> None:
        self.component = component
        self.slots = slots
        self.prior = prior

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.slots)

    def joint_logs(self, x: Array) -> Array:
        """The log-probability of each class together with each row, (classes, rows)."""
        return self.component.stack(read(x, self.slots)).logs + self.prior.logs(x)

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """The probability of each class given each row, (classes, rows), and each row's log-probability."""
        return softmax(self.joint_logs(x), axis=0)

    def logs(self, theta: Array) -> Array:
        return self.posterior(theta)[1]

    def derivatives(self, theta: Array) -> Derivatives:
        select = selection(np.hstack([self.prior.slots, self.slots]).ravel(), len(theta))
        return _MixtureDerivatives(self.prior.stack(theta), self.component.stack(read(theta, self.slots)), select)


class _MixtureDerivatives(Derivatives):
    """Works in each class's own parameters, those of its prior and then of its component, which `select` places."""

    def __init__(self, prior: Stack, component: Stack, select: Matrix) -> None:
        self.size = select.shape[1]
        self._prior = prior
        self._component = component
        self._select = select
        self._posterior = softmax(prior.logs + component.logs, axis=0)[0]
        self._n_classes, self._n_rows = self._posterior.shape

    def _blocks(self, rows: slice = ALL_ROWS) -> list[slice]:
        """Runs of rows whose scores fit in the cache, yet are long enough for matrix products to be efficient."""
        start, stop, _ = rows.indices(self._n_rows)
        size = self._select.shape[0]
        within = blocks(stop - start, size, budget=max(1 << 17, 512 * size))
        return [slice(start + block.start, start + block.stop) for block in within]

    def _joint_scores(self, rows: slice) -> Array:
        """The score of each class together with each row, (classes, own parameters, rows)."""
        of_prior = self._prior.scores(rows)
        of_component = self._component.scores(rows)
        split = of_prior.shape[1]
        scores = np.empty((self._n_classes, split + of_component.shape[1], of_component.shape[2]))
        scores[:, :split] = of_prior
        scores[:, split:] = of_component
        return scores

    def _placed(self, matrix: Array) -> Array:
        return self._select.T @ (self._select.T @ matrix).T

    def scores(self, rows: slice = ALL_ROWS) -> Array:
        parts = [np.zeros((0, self.size))]
        for block in self._blocks(rows):
            expected = self._joint_scores(block) * self._posterior[:, None, block]
            parts.append(expected.reshape(self._select.shape[0], -1).T @ self._select)
        return np.vstack(parts)

    def gradient(self, weights: Array) -> Array:
        members = self._posterior * weights
        gradients = np.hstack([self._prior.gradients(members), self._component.gradients(members)])
        return gradients.ravel() @ self._select

    def _expected_hessians(self, members: Array) -> Array:
        """Each class's Hessian of its joint log-probability, (classes, own parameters, own parameters)."""
        of_prior = self._prior.hessians(members)
        of_component = self._component.hessians(members)
        split = of_prior.shape[1]
        size = split + of_component.shape[1]
        hessians = np.zeros((self._n_classes, size, size))
        hessians[:, :split, :split] = of_prior
        hessians[:, split:, split:] = of_component
        return hessians

    def hessian(self, weights: Array) -> Array:
        """The curvature less the spread, as in the base class, but with both from one pass over the scores."""
        members = self._posterior * weights
        curvature = self._expected_hessians(members)
        n_classes, size, _ = curvature.shape
        hessian = np.zeros((n_classes * size,) * 2)
        for block in self._blocks():
            scores = self._joint_scores(block)
            scores *= np.sqrt(members[:, None, block])
            curvature += scores @ scores.swapaxes(1, 2)
            scores *= np.sqrt(self._posterior[:, None, block])
            expected = scores.reshape(n_classes * size, -1)
            hessian -= expected @ expected.T
        by_class = hessian.reshape(n_classes, size, n_classes, size)
        by_class[np.arange(n_classes), :, np.arange(n_classes)] += curvature
        return self._placed(hessian)
