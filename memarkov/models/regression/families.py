"""A fitted regression in the form that its robust errors need: plain arrays, which can be sent to a worker.

The directions are the columns of a root of the model's own covariance. Each moves one of the likelihood's parts, or
the shares of the first state. The directions that move the same one make a family, as in `Evidence`.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.links import LINKS, Link
from memarkov.models.regression.equations import FIRST_STATE, Block
from memarkov.models.regression.likelihood import RegressionLikelihood


@dataclass(frozen=True)
class FittedEquation:
    """An equation's coefficients, and how they move along its family's directions.

    Attributes
    ----------
    origin, destinations
        As in `Equation`.
    link : Link
    coefficients : array (predictors, columns)
    transform : array (new columns, columns)
        The columns of `transform @ design` are well conditioned, whereas a product of raw columns, such as a year and
        its square, would lose most of its digits.
    slopes : array (predictors * new columns, directions)
        Those of the coefficients of the new columns.
    """

    origin: int
    destinations: Array
    link: Link
    coefficients: Array
    transform: Array
    slopes: Array

    @classmethod
    def of(cls, origin: int, destinations: Array, link: Link, coefficients: Array, slopes: Array) -> "FittedEquation":
        """From the `slopes` (predictors * columns, directions) of the coefficients themselves."""
        n_predictors, n_columns = coefficients.shape
        n_directions = slopes.shape[1]
        columns_last = slopes.reshape(n_predictors, n_columns, n_directions).swapaxes(1, 2)
        orthonormal, transform = np.linalg.qr(columns_last.reshape(-1, n_columns))
        directions_last = orthonormal.reshape(n_predictors, n_directions, -1).swapaxes(1, 2)
        return cls(origin, destinations, link, coefficients, transform, directions_last.reshape(-1, n_directions))

    @property
    def n_predictors(self) -> int:
        return len(self.coefficients)

    @property
    def n_directions(self) -> int:
        return self.slopes.shape[1]

    @property
    def slopes_by_predictor(self) -> Array:
        """The slopes as an array (predictors, new columns, directions)."""
        return self.slopes.reshape(self.n_predictors, -1, self.n_directions)


# The equations that one family of directions moves.
Family: TypeAlias = list[FittedEquation]


def fitted_families(likelihood: RegressionLikelihood, x: Array, root: Array) -> tuple[Array, list[Family]]:
    """Sort the directions into families.

    Parameters
    ----------
    likelihood : RegressionLikelihood
    x : array (coordinates,)
        The estimate.
    root : array (coordinates, directions)

    Returns
    -------
    root : array (coordinates, directions)
        With its columns in order of family.
    families : list of Family
    """
    families = []
    order = []
    initial = likelihood.initial
    if (initial >= 0).any():
        directions = np.flatnonzero(root[initial].any(axis=0))
        if len(directions):
            order.append(directions)
            families.append([_first_shares_as_logit(x[initial], root[np.ix_(initial, directions)])])
    for block in likelihood.parts:
        directions = np.flatnonzero(root[block.entries].any(axis=0))
        if len(directions):
            order.append(directions)
            families.append(_family_of(block, x[block.entries], root[np.ix_(block.entries, directions)]))
    return root[:, np.concatenate(order)], families


def _first_shares_as_logit(shares: Array, slopes: Array) -> FittedEquation:
    """The shares (states,) of the first state, with their slopes (states, directions), as a logit on an intercept."""
    seen = np.flatnonzero(shares > 0)
    column = shares[seen, None]
    log_odds = np.log(column[:-1] / column[-1])
    log_slopes = slopes[seen] / column
    return FittedEquation.of(FIRST_STATE, seen, LINKS["logit"], log_odds, log_slopes[:-1] - log_slopes[-1])


def _family_of(block: Block, theta: Array, theta_slopes: Array) -> Family:
    family = []
    for equation in block.equations:
        coefficients = equation.coefficients(theta)
        slopes = equation.mapping @ theta_slopes
        family.append(FittedEquation.of(equation.origin, equation.destinations, equation.link, coefficients, slopes))
    return family
