"""Covariance on the directions in which an estimate is free to move."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, dense, row_sums
from memarkov.numerics.noise import Noise

# An eigenvalue of the information, scaled to a unit diagonal, below which the likelihood counts as flat.
_FLAT = 1e-8
_SPLIT_ABOVE = 16


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix as `root @ root.T`, and the directions that it leaves out.

    The columns of `flat` are directions that the data do not determine. Those of `edges` lead inward from
    active constraints other than a probability at zero. `pinned` marks entries that cannot move. Without `noise`
    the matrix is taken as known.
    """

    root: Matrix
    flat: Matrix
    pinned: Array
    edges: Array
    noise: Noise | None = None

    @classmethod
    def unknown(cls, size: int) -> "Covariance":
        """For entries that have no sampling distribution."""
        return cls(np.zeros((size, 0)), np.ones((size, 1)), np.zeros(size, dtype=bool), np.zeros((size, 0)))

    @property
    def unidentified(self) -> Array:
        return row_sums(abs(self.flat)) > 0

    @property
    def errors(self) -> Array:
        """Standard errors, NaN where an entry is pinned or not identified."""
        return np.where(self.pinned | self.unidentified, np.nan, np.sqrt(row_sums(self.root * self.root)))

    def degrees_of_freedom(self, spread: Matrix) -> Array:
        """As in `Noise`, and infinite if there is none."""
        if self.noise is None:
            return np.full(spread.shape[0], np.inf)
        return self.noise.degrees_of_freedom(spread)

    def sandwich(self, meat: Array) -> "Covariance":
        """The plain sandwich, given the sum of the outer products of `score @ root`."""
        values, vectors = np.linalg.eigh(meat)
        return replace(self, root=self.root @ (vectors * np.sqrt(np.maximum(values, 0))))


def invert(basis: Matrix, information: Matrix) -> Covariance:
    """Invert the information about the coefficients of the columns of `basis`, block by block."""
    size = information.shape[0]
    if size > _SPLIT_ABOVE:
        count, labels = connected_components(sparse.csr_array(information), directed=False)
    else:
        count, labels = 1, np.zeros(size, dtype=np.int64)
    order = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[order], np.arange(count + 1))
    information, basis = information[order][:, order], basis[:, order]
    parts = [_invert_block(dense(information[start:stop, start:stop])) for start, stop in pairwise(bounds)]

    def join(blocks: list[Array]) -> Matrix:
        return (
            sparse.block_diag(list(map(sparse.coo_array, blocks)))
            if sparse.issparse(basis)
            else linalg.block_diag(*blocks)
        )

    root, flat, scale = (join(list(blocks)) for blocks in zip(*parts, strict=True))
    if sparse.issparse(basis):
        root, flat, scale = sparse.csr_array(root), sparse.csr_array(flat), sparse.csr_array(scale)
    reach = row_sums(abs(basis) @ scale)
    return Covariance(basis @ root, significant(basis @ flat, reach), reach == 0, np.zeros((len(reach), 0)))


def _invert_block(information: Array) -> tuple[Array, Array, Array]:
    """The inverse's root, the null vectors, and each coefficient's own scale as a column."""
    if not len(information):
        return information, information, np.zeros((0, 1))
    informed = information.diagonal() > 1e-7
    scale = np.where(informed, information.diagonal(), 1.0) ** -0.5
    scaled = information * np.outer(scale * informed, scale * informed)
    factor, failed = linalg.lapack.dpotrf(scaled)
    if not failed:
        root = linalg.lapack.dtrtri(factor)[0]
        if (root * root).sum() < 1 / _FLAT:
            return root * scale[:, None], root[:, :0], scale[:, None]
    values, vectors = np.linalg.eigh(scaled)
    vectors = vectors * scale[:, None]
    curved = values > _FLAT
    return vectors[:, curved] / np.sqrt(values[curved]), vectors[:, ~curved], scale[:, None]


def significant(directions: Matrix, scale: Array) -> Array:
    """Directions without the entries that are rounding noise on each row's own `scale`."""
    directions = dense(directions)
    return np.where(np.abs(directions) > 1e-5 * scale[:, None], directions, 0.0)


def under_constraints(transform: Array, information: Array, normals: Array, flat: Array) -> Covariance:
    """The covariance of `transform @ u`, given that u stays on the constraints with these normals.

    The orthonormal columns of `flat` are directions of u known to be undetermined.
    """
    scale = np.linalg.norm(transform, axis=1)
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    held = np.vstack([normals, flat.T])
    free = linalg.null_space(held, 1e-7) if len(held) else np.eye(len(information))
    basis = transform @ free
    # Only whole rows are cleared. A small entry beside large ones still matters, as the columns of a design cancel.
    basis[~significant(basis, 1e-3 * scale).any(axis=1)] = 0
    inner = invert(basis, free.T @ information @ free)
    flat = np.hstack([inner.flat, significant(transform @ flat, scale)])
    edges = transform @ np.linalg.pinv(normals, 1e-7) if len(normals) else inner.edges
    return Covariance(inner.root, flat, inner.pinned & ~flat.any(axis=1), edges)


def of_proportions(counts: Array) -> Covariance:
    """The covariance of the proportions of a multinomial sample."""
    p = counts / counts.sum()
    root = (np.eye(len(p)) - p[:, None]) * np.sqrt(p / counts.sum())
    values, vectors = np.linalg.eigh(root.T @ root)
    none = np.zeros((len(p), 0))
    return Covariance(root @ vectors[:, len(values) - (p > 0).sum() + 1 :], none, (p == 0) | (p == 1), none)


def combine(size: int, parts: list[tuple[Array, Covariance]]) -> Covariance:
    """The covariance of independent parts, each given with the entries that it occupies."""

    def stack(name: str) -> Array:
        matrices = [dense(getattr(part, name)) for _, part in parts]
        whole = np.zeros((size, sum(matrix.shape[1] for matrix in matrices)))
        start = 0
        for (entries, _), matrix in zip(parts, matrices, strict=True):
            whole[entries, start : start + matrix.shape[1]] = matrix
            start += matrix.shape[1]
        return whole

    pinned = np.ones(size, dtype=bool)
    for entries, part in parts:
        pinned[entries] &= part.pinned
    return Covariance(stack("root"), stack("flat"), pinned, stack("edges"))
