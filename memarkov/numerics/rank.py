"""Rank and conditioning of design matrices, which here are columns by rows."""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import blocks, divide

_DEPENDENT = 1e-9


def upper_factor(matrix: Array) -> Array:
    """The R of a QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def triangle(design: Array) -> Array:
    """A square R with R'R equal to the Gram matrix of the columns, at the accuracy of the design itself."""
    gram = design @ design.T
    scale = np.sqrt(gram.diagonal())
    if scale.all() and np.linalg.eigvalsh(gram / scale / scale[:, None])[0] > 1e-5:
        return np.linalg.cholesky(gram).T
    # Forming the Gram matrix has lost the digits that tell dependent from nearly dependent.
    upper = np.zeros((len(design), len(design)))
    for rows in blocks(design.shape[1], len(design), budget=1 << 18):
        upper = upper_factor(np.vstack([upper, design[:, rows].T]))
    return upper


def whiten(upper: Array) -> tuple[Array, Array]:
    """W such that `upper @ W` has orthonormal columns, and the directions that `upper` sends to zero."""
    scale = divide(np.ones(1), np.linalg.norm(upper, axis=0), 1.0)
    _, sizes, vectors = np.linalg.svd(upper * scale, full_matrices=len(upper) < len(scale))
    rank = int((sizes > _DEPENDENT).sum())
    null = np.where(np.abs(vectors[rank:]) > 1e-6, vectors[rank:], 0)
    return (vectors[:rank] * scale).T / sizes[:rank], (null * scale).T


def check_rank(design: Array, names: list[str], role: str) -> None:
    """Refuse dependent columns, by name."""
    null = whiten(triangle(design))[1]
    if null.size:
        involved = ", ".join(name for name, row in zip(names, null, strict=True) if row.any())
        raise ValueError(f"The columns of {role} are collinear: {involved}. Drop {null.shape[1]} of them.")
