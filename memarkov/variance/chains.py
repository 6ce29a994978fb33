"""The evidence behind a chain's robust errors."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from memarkov import limits
from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, dense, divide, gram, scale_rows
from memarkov.numerics.robust import Evidence
from memarkov.variance.draws import Draws
from memarkov.variance.evidence import Multinomials, Tallies, from_counts


def chain_evidence(x: Array, row: Array, tallies: Tallies, root: Matrix, draws: Draws) -> Evidence:
    """The evidence for a chain's probabilities. Each row of its matrix is a family.

    Parameters
    ----------
    x, row : arrays (probabilities,)
        The estimates, and the row that each is in.
    tallies : Tallies
        Of how often each probability was used.
    root : matrix (probabilities, r)
        A root of the model's own covariance.
    draws : Draws
    """
    information = divide(tallies.total, x * x)
    if draws.panel.sequences.has_gaps:
        # Gaps couple the rows, so the columns of the root mix them.
        root = _one_row_each(root, information, row)
    squares = root * root
    # A direction lies in one row, so the mean row number of its entries is that row.
    mean_row = divide((information * row) @ squares, information @ squares)
    row_of_direction = np.rint(mean_row).astype(np.int64)
    order = np.argsort(row_of_direction, kind="stable")
    root = root[:, order]
    row_of_direction = row_of_direction[order]
    slopes = scale_rows(root, divide(np.ones(1), x))
    data = Multinomials(tallies, slopes, row, row_of_direction)
    joint = root.shape[1] ** 2 <= limits.JOINT_COVARIANCE_ENTRIES
    evidence = from_counts(data, root, row_of_direction, draws, joint)
    # `robust_covariance` tells from the meat's type whether rows may be correlated.
    if joint:
        return replace(evidence, meat=dense(evidence.meat))
    return replace(evidence, meat=sparse.csr_array(evidence.meat))


def _one_row_each(root: Matrix, information: Array, row: Array) -> Array:
    """The root, turned so that each of its columns lies in one row as nearly as it can.

    The nearest orthonormal columns to it span every row's own directions. Weighing each row by its number then
    gives a matrix whose eigenvectors part the rows.
    """
    root = dense(root)
    left, _, right = np.linalg.svd(root * np.sqrt(information)[:, None], full_matrices=False)
    _, rotation = np.linalg.eigh(gram(left @ right, row))
    return root @ rotation
