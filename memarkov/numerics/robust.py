"""A sandwich covariance that holds where few independent draws inform a direction.

A draw is a unit or a cluster. Everything here is in whitened directions, in which the model's own covariance is
the identity. Each direction's sandwich is corrected for its bias, and then averaged with a working covariance in
which any two moves of one draw have the same correlation. The fewer draws inform a direction, the more it leans on
the working covariance, whose one correlation can be learned from other directions.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from memarkov.numerics.arrays import Array, Matrix, dense, divide, scale_rows
from memarkov.numerics.covariance import Covariance, Noise

# The degrees of freedom at which a sandwich gets half the weight: a tenth of the draws, within these limits.
_HALF_TRUST = (1.0, 30.0)
# A direction with less residual than this is fitted exactly, and says nothing about the spread between draws.
_EXACT = 1e-6
_MAX_CORRELATION = 0.99
# The scores of a larger family are not spread over all of its directions, so they count as this many.
_MAX_SPREAD = 10
TUNE = {"power": 0.5, "share": 10, "top": 30.0, "slope": 2}


@dataclass(frozen=True)
class Evidence:
    """What the draws say about the covariance along the r columns of `root`.

    Attributes
    ----------
    root : matrix, coordinates by r
        A root of the model's own covariance.
    meat : matrix, r by r
        The sum over draws of the outer product of the score.
    apart, together : matrices, r by r
        What `meat` would be if a draw's moves were independent, and if they were perfectly correlated.
    leverage : array of r
        The sum of the squares of the draws' shares in the information: 1 / n for n equal draws.
    df : array of r
        The degrees of freedom of each diagonal entry of `meat`.
    family : array of r
        Ascending labels. The directions of a family, such as one origin's, share a working correlation.
    n_draws : float
        The effective number of draws in the whole panel.
    """

    root: Matrix
    meat: Matrix
    apart: Matrix
    together: Matrix
    leverage: Array
    df: Array
    family: Array
    n_draws: float


class Moments(NamedTuple):
    """Sums over draws for one family, each a square matrix. Those of separate sets of draws add up.

    With s a draw's score and A its working information, `information` sums A, `leverage` sums A A and `fourth` sums
    (s's) s s'. `apart` and `together` are as in `Evidence`.
    """

    information: Array
    leverage: Array
    apart: Array
    together: Array
    fourth: Array


class Blend(NamedTuple):
    """The covariance, and each direction's noise as 1 / sqrt(df): from its own sandwich, and from the correlation."""

    covariance: Matrix
    own: Array
    shared: Array


def degrees_of_freedom(leverage: Array, unevenness: float) -> Array:
    """One less than the effective number of draws, and fewer still if their weights are uneven."""
    return divide(np.clip(1 - leverage, 0, 1), leverage * unevenness)


def from_moments(root: Matrix, meat: Array, families: list[Moments], n_draws: float, unevenness: float) -> Evidence:
    """The evidence along each family's own axes, which part its well-informed directions from the others."""
    sizes = [len(family.information) for family in families]
    rotations, apart, together, leverage, df = [], [], [], [], []
    for family, (start, stop) in zip(families, pairwise(np.cumsum([0, *sizes])), strict=True):
        # The working information is the expected one, whose total is not quite the observed identity.
        scale = _inverse_root(family.information)
        shares = scale @ scale @ family.leverage @ scale @ scale
        # Normal scores give 1 / n here. Rare moves give more, as only the draws that made one count.
        design_effect = max(meat[start:stop, start:stop].diagonal().mean(), _EXACT)
        tails = family.fourth / design_effect**2 / (min(stop - start, _MAX_SPREAD) + 2)
        axes = np.linalg.eigh(shares + tails)[1]
        rotations.append(axes)
        apart.append(axes.T @ scale @ family.apart @ scale @ axes)
        together.append(axes.T @ scale @ family.together @ scale @ axes)
        leverage.append((axes * (shares @ axes)).sum(axis=0))
        by_tails = divide(np.ones(1), (axes * (tails @ axes)).sum(axis=0).clip(min=0), np.inf)
        df.append(np.minimum(degrees_of_freedom(leverage[-1], unevenness), by_tails))
    rotation = linalg.block_diag(*rotations)
    return Evidence(
        root=root @ rotation,
        meat=rotation.T @ meat @ rotation,
        apart=linalg.block_diag(*apart),
        together=linalg.block_diag(*together),
        leverage=np.concatenate(leverage),
        df=np.concatenate(df),
        family=np.repeat(np.arange(len(sizes)), sizes),
        n_draws=n_draws,
    )


def _inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors / np.sqrt(np.maximum(values, _EXACT))) @ vectors.T


def _scaled(matrix: Matrix, factors: Array) -> Matrix:
    """A symmetric matrix with its rows and columns multiplied by `factors`."""
    return scale_rows(scale_rows(matrix, factors).T, factors)


def _trust(df: Array, n_draws: float) -> Array:
    """The weight that an estimate with these degrees of freedom gets against a steadier one."""
    half = np.clip(n_draws / TUNE["share"], _HALF_TRUST[0], TUNE["top"])
    return df**TUNE["slope"] / (df**TUNE["slope"] + half**TUNE["slope"])


def _noise(df: Array) -> Array:
    return divide(np.ones(1), np.sqrt(df))


def _correlations(evidence: Evidence, meat: Matrix, df: Array) -> tuple[Array, Array]:
    """For each direction, its family's correlation between two moves of a draw, and the noise in that.

    It is the least-squares slope of `meat - apart` on `together - apart`, with each direction weighted by its
    degrees of freedom. A family that few draws inform leans on the slope of all families.
    """
    pairs = evidence.together - evidence.apart
    weight = np.sqrt(df)
    products = weight * ((pairs * (meat - evidence.apart)) @ weight)
    squares = weight * ((pairs * pairs) @ weight)
    # Without two moves in a draw, `pairs` is rounding error.
    squares[squares < _EXACT**2 * df] = 0

    def slopes(labels: Array) -> tuple[Array, Array]:
        total = np.bincount(labels, squares)
        slope = divide(np.bincount(labels, products), total)
        slope_df = divide(total**2, np.bincount(labels, divide(squares**2, df)))
        return slope[labels], np.minimum(slope_df, evidence.n_draws - 1)[labels]

    own, own_df = slopes(evidence.family)
    pooled, pooled_df = slopes(np.zeros_like(evidence.family))
    trust = _trust(own_df, evidence.n_draws)
    correlation = trust * own + (1 - trust) * pooled
    noise = trust * _noise(own_df) + (1 - trust) * _noise(pooled_df)
    return correlation.clip(0, _MAX_CORRELATION), noise


def blend(evidence: Evidence) -> Blend:
    """The corrected sandwich, leaning on the working covariance as far as each direction needs."""
    residual = 1 - evidence.leverage
    informed = residual > _EXACT
    df = np.where(informed, evidence.df, 0)
    # Fitting takes a share `leverage` out of the scores' spread.
    meat = _scaled(evidence.meat, np.where(informed, residual, np.inf) ** -TUNE["power"])
    correlation, correlation_noise = _correlations(evidence, meat, df)
    pairs = evidence.together - evidence.apart
    working = evidence.apart + _scaled(pairs, np.sqrt(correlation))
    trust = _trust(df, evidence.n_draws)
    covariance = _scaled(meat, np.sqrt(trust)) + _scaled(working, np.sqrt(1 - trust))
    # The correlation, and so its noise, matters only where a draw has several moves.
    exposed = divide(np.abs(pairs.diagonal()), evidence.apart.diagonal()).clip(max=1)
    return Blend(covariance, trust * _noise(df), (1 - trust) * exposed * correlation_noise)


def _root_and_inverse(matrix: Array) -> tuple[Array, Array]:
    # The ridge lets a direction with no variance at all through.
    ridge = 1e-12 * max(matrix.diagonal().max(), 1) * np.eye(len(matrix))
    root = np.linalg.cholesky(matrix + ridge)
    return root, linalg.lapack.dtrtri(root, lower=True)[0]


def robust_covariance(model_based: Covariance, evidence: Evidence) -> Covariance:
    """The blended covariance with its noise. If the meat is sparse, the families are taken as uncorrelated."""
    covariance, own, shared = blend(evidence)
    if sparse.issparse(evidence.meat):
        covariance = sparse.csr_array(covariance)
        bounds = np.flatnonzero(np.diff(evidence.family, prepend=-1, append=-1))
        parts = [_root_and_inverse(dense(covariance[start:stop, start:stop])) for start, stop in pairwise(bounds)]
        root, inverse = (sparse.csr_array(sparse.block_diag(blocks)) for blocks in zip(*parts, strict=True))
    else:
        root, inverse = _root_and_inverse(dense(covariance))
    return replace(model_based, root=evidence.root @ root, noise=Noise(inverse, covariance.diagonal().copy(), own, shared))
