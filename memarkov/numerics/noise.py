"""How well a robust covariance is itself known. Noise is measured as 1 / sqrt(degrees of freedom)."""

from dataclasses import dataclass

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, assemble, divide, row_sums


def noise_to_df(noise: Array | float, most: Array | float) -> Array:
    """Degrees of freedom from 1 to `most`, or infinite for a variance that was not estimated at all."""
    df = divide(np.ones(()), np.square(noise), np.inf)
    return np.where(np.isinf(df), df, np.maximum(np.minimum(df, most), 1))


@dataclass(frozen=True)
class Noise:
    """The noise in a robust covariance with r directions.

    Attributes
    ----------
    to_model : matrix, r by r
        `root @ to_model` is a root of the model's own covariance. The arrays describe the columns of that root.
    design_effects : array of r
        The robust variance along each column.
    trust : array of r
        The weight that its own sandwich has in that.
    own : array of r
        Its noise from the draws that inform it.
    cohort : array of r
        Labels from 0. Columns that the same draws inform have one label, and their `own` noise is not independent.
    shared : array of r
        Its noise from the working correlation.
    family : array of r
        Labels from 0. Columns with one label use the same working correlation.
    max_df : float
        The degrees of freedom of a quantity that every draw informs.
    """

    to_model: Matrix
    design_effects: Array
    trust: Array
    own: Array
    cohort: Array
    shared: Array
    family: Array
    max_df: float

    def degrees_of_freedom(self, spread: Matrix) -> Array:
        """Satterthwaite's, for the error of each quantity whose slopes along the robust root are a row of `spread`."""
        slopes = spread @ self.to_model
        variances = slopes * slopes
        columns = np.arange(len(self.own))
        by_cohort = variances @ assemble(self.own, columns, self.cohort, (len(columns), self.cohort.max() + 1))
        own = np.sqrt(row_sums(by_cohort * by_cohort))
        return noise_to_df(divide(own + variances @ self.shared, row_sums(variances)), self.max_df)

    def of_subspace(self, basis: Array) -> tuple[float, Array]:
        """The own noise, and each family's shared noise, for each of some orthonormal rows in the model's root."""
        used = np.flatnonzero(basis.any(axis=0))
        projection = basis[:, used].T @ basis[:, used]
        together = self.cohort[used, None] == self.cohort[used]
        own = self.own[used] @ (projection**2 * together) @ self.own[used]
        shared = np.bincount(self.family[used], projection.diagonal() * self.shared[used])
        return np.sqrt(own / len(basis)), shared / len(basis)
