"""Covariance on the directions in which an estimate is free to move."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, dense, row_sums
from memarkov.numerics.noise import Noise

# An eigenvalue of the information, scaled to a unit diagonal, below which the likelihood counts as flat.
_FLAT = 1e-8
# Less information than this about a coefficient is rounding, which scaling to a unit diagonal would magnify.
_UNINFORMED = 1e-7
# Up to this many coefficients, inverting the whole information costs less than looking for its blocks.
_SPLIT_ABOVE = 16
# Constraints whose unit normals have a relative singular value below this repeat one another.
_REDUNDANT = 1e-7


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix as `root @ root.T`, and the directions that it leaves out.

    Attributes
    ----------
    root : matrix (entries, directions)
    flat : matrix (entries, any)
        Directions that the data do not determine.
    pinned : mask (entries,)
        The entries that cannot move.
    edges : array (entries, any)
        Directions that lead inward from active constraints other than a probability at zero.
    noise : Noise or None
        How well the matrix is itself known. Without it the matrix is taken as exact.
    """

    root: Matrix
    flat: Matrix
    pinned: Array
    edges: Array
    noise: Noise | None = None

    @classmethod
    def unknown(cls, size: int) -> "Covariance":
        """For entries that have no sampling distribution."""
        return cls(
            root=_no_directions(size),
            flat=np.ones((size, 1)),
            pinned=np.zeros(size, dtype=bool),
            edges=_no_directions(size),
        )

    @property
    def unidentified(self) -> Array:
        """A mask of the entries that change along some flat direction."""
        return row_sums(abs(self.flat)) > 0

    @property
    def errors(self) -> Array:
        """Standard errors, NaN where an entry is pinned or not identified."""
        variances = row_sums(self.root * self.root)
        return np.where(self.pinned | self.unidentified, np.nan, np.sqrt(variances))

    def degrees_of_freedom(self, spread: Matrix) -> Array:
        """The degrees of freedom of the errors of some quantities.

        Parameters
        ----------
        spread : matrix (quantities, directions)
            Their slopes along the columns of `root`.

        Returns
        -------
        array (quantities,)
            As in `Noise`, and infinite if there is none.
        """
        if self.noise is None:
            return np.full(spread.shape[0], np.inf)
        return self.noise.degrees_of_freedom(spread)

    def sandwich(self, meat: Array) -> "Covariance":
        """The plain sandwich, `root @ meat @ root.T`.

        Parameters
        ----------
        meat : array (directions, directions)
            The sum of the outer products of `score @ root`.
        """
        values, vectors = np.linalg.eigh(meat)
        meat_root = vectors * np.sqrt(np.maximum(values, 0))
        return replace(self, root=self.root @ meat_root)


def _no_directions(size: int) -> Array:
    return np.zeros((size, 0))


def invert(basis: Matrix, information: Matrix) -> Covariance:
    """The covariance of `basis @ u`, which is `basis @ inverse(information) @ basis.T` where that exists.

    Independent blocks of the information are inverted one by one, so a large sparse model stays sparse.

    Parameters
    ----------
    basis : matrix (entries, coefficients)
    information : matrix (coefficients, coefficients)
        The information about u. If it is singular, the result has flat directions.
    """
    order, bounds = _independent_blocks(information)
    information = information[order][:, order]
    basis = basis[:, order]
    parts = [_invert_block(dense(information[start:stop, start:stop])) for start, stop in pairwise(bounds)]

    as_sparse = sparse.issparse(basis)
    root = _block_diagonal([part.root for part in parts], as_sparse)
    flat = _block_diagonal([part.flat for part in parts], as_sparse)
    scale = _block_diagonal([part.scale for part in parts], as_sparse)
    # How far each entry could move if every coefficient moved by its own scale.
    reach = row_sums(abs(basis) @ scale)
    return Covariance(
        root=basis @ root, flat=significant(basis @ flat, reach), pinned=reach == 0, edges=_no_directions(len(reach))
    )


def _independent_blocks(information: Matrix) -> tuple[Array, Array]:
    """An order of the coefficients in which the information is block diagonal, and the bounds of the blocks."""
    size = information.shape[0]
    if size <= _SPLIT_ABOVE:
        return np.arange(size), np.array([0, size])
    n_blocks, labels = connected_components(sparse.csr_array(information), directed=False)
    order = np.argsort(labels, kind="stable")
    return order, np.searchsorted(labels[order], np.arange(n_blocks + 1))


def _block_diagonal(blocks: Sequence[Array], as_sparse: bool) -> Matrix:
    if as_sparse:
        return sparse.csr_array(sparse.block_diag([sparse.coo_array(block) for block in blocks]))
    return linalg.block_diag(*blocks)


class _InverseBlock(NamedTuple):
    """The inverse's root, the null vectors, and each coefficient's own scale as one column."""

    root: Array
    flat: Array
    scale: Array


def _invert_block(information: Array) -> _InverseBlock:
    size = len(information)
    if size == 0:
        return _InverseBlock(_no_directions(0), _no_directions(0), np.zeros((0, 1)))
    informed = information.diagonal() > _UNINFORMED
    scale = np.where(informed, information.diagonal(), 1.0) ** -0.5
    informed_scale = np.where(informed, scale, 0.0)
    scaled = information * np.outer(informed_scale, informed_scale)
    scale_column = scale[:, None]

    factor, failed = linalg.lapack.dpotrf(scaled)
    if not failed:
        root, _ = linalg.lapack.dtrtri(factor)
        # The trace of the inverse bounds its largest eigenvalue, so this rules out flat directions cheaply.
        if (root * root).sum() < 1 / _FLAT:
            return _InverseBlock(root * scale_column, _no_directions(size), scale_column)

    values, vectors = np.linalg.eigh(scaled)
    vectors = vectors * scale_column
    curved = values > _FLAT
    return _InverseBlock(vectors[:, curved] / np.sqrt(values[curved]), vectors[:, ~curved], scale_column)


def significant(directions: Matrix, scale: Array) -> Array:
    """Directions (entries, any), with zero for what is only rounding on each entry's own `scale` (entries,)."""
    directions = dense(directions)
    return np.where(np.abs(directions) > 1e-5 * scale[:, None], directions, 0.0)


def under_constraints(transform: Array, information: Array, normals: Array, flat: Array) -> Covariance:
    """The covariance of `transform @ u`, given that u stays on some constraints.

    With Z a basis of the directions along the constraints, that of u is Z inverse(Z' information Z) Z'.

    Parameters
    ----------
    transform : array (entries, variables)
    information : array (variables, variables)
        The information about u, with the curvature of the constraints included.
    normals : array (constraints, variables)
        The gradients of the active constraints, which point inward.
    flat : array (variables, any)
        Orthonormal directions of u that are known to be undetermined.
    """
    scale = np.linalg.norm(transform, axis=1)
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    held = np.vstack([normals, flat.T])
    free = linalg.null_space(held, _REDUNDANT) if len(held) else np.eye(len(information))
    basis = transform @ free
    # Only whole rows are cleared. A small entry beside large ones still matters, as the columns of a design cancel.
    can_move = significant(basis, 1e-3 * scale).any(axis=1)
    basis[~can_move] = 0
    inner = invert(basis, free.T @ information @ free)

    all_flat = np.hstack([inner.flat, significant(transform @ flat, scale)])
    pinned = inner.pinned & ~all_flat.any(axis=1)
    edges = inner.edges
    if len(normals):
        # Each column leaves one constraint and stays on the others.
        edges = transform @ np.linalg.pinv(normals, _REDUNDANT)
    return Covariance(inner.root, all_flat, pinned, edges)


def of_proportions(counts: Array) -> Covariance:
    """The covariance (diag(p) - p p') / n of the proportions p of a multinomial sample with these counts."""
    total = counts.sum()
    p = counts / total
    square_root = (np.eye(len(p)) - p[:, None]) * np.sqrt(p / total)
    # That root has more columns than its rank. The eigenvalues ascend, so the last vectors span it.
    rank = np.count_nonzero(p > 0) - 1
    _, vectors = np.linalg.eigh(square_root.T @ square_root)
    root = square_root @ vectors[:, len(p) - rank :]
    return Covariance(root, flat=_no_directions(len(p)), pinned=(p == 0) | (p == 1), edges=_no_directions(len(p)))


def combine(size: int, parts: list[tuple[Array, Covariance]]) -> Covariance:
    """The covariance of a vector made of independent parts.

    Parameters
    ----------
    size : int
        The length of the vector. An entry in no part is pinned.
    parts : list of (array, Covariance)
        The entries that each part occupies, and its covariance.
    """
    pinned = np.ones(size, dtype=bool)
    for entries, part in parts:
        pinned[entries] &= part.pinned
    return Covariance(
        root=_side_by_side(size, [(entries, part.root) for entries, part in parts]),
        flat=_side_by_side(size, [(entries, part.flat) for entries, part in parts]),
        pinned=pinned,
        edges=_side_by_side(size, [(entries, part.edges) for entries, part in parts]),
    )


def _side_by_side(size: int, parts: list[tuple[Array, Matrix]]) -> Array:
    """The columns of all the matrices, each placed in its own rows of `size`."""
    n_columns = sum(matrix.shape[1] for _, matrix in parts)
    whole = np.zeros((size, n_columns))
    start = 0
    for rows, matrix in parts:
        stop = start + matrix.shape[1]
        whole[rows, start:stop] = dense(matrix)
        start = stop
    return whole
