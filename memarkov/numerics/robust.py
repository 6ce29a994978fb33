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

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, assemble, dense, divide, row_sums, scale_rows, sum_by
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.noise import Noise

# The degrees of freedom at which a sandwich gets half the weight: a tenth of the draws, within these limits.
_HALF_TRUST = (1.0, 30.0)
# A direction with less residual than this is fitted exactly, and says nothing about the spread between draws.
_EXACT = 1e-6
_MAX_CORRELATION = 0.99
# One draw's variance beyond the model's is not just the working one. This noise for it holds a rare dummy's level.
_SCATTER = 0.6
# A negative correlation may take away at most this share of a variance.
_MAX_REDUCTION = 0.5
# The scores of a larger family are not spread over all of its directions, so they count as this many.
_MAX_SPREAD = 10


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
    move_leverage : array of r
        The same for single moves, or a typical value for the family, or 0 if that is not known.
    df : array of r
        The degrees of freedom of each diagonal entry of `meat`.
    family : array of r
        Ascending labels. The directions of a family, such as one origin's, share a working correlation.
    cohort : array of r
        As in `Noise`.
    n_draws : float
        The effective number of draws in the whole panel.
    """

    root: Matrix
    meat: Matrix
    apart: Matrix
    together: Matrix
    leverage: Array
    move_leverage: Array
    df: Array
    family: Array
    cohort: Array
    n_draws: float


class Moments(NamedTuple):
    """Sums over draws for one family, mostly square matrices. Those of separate sets of draws add up.

    With s a draw's score and A its working information, `information` sums A, `leverage` sums A A and `fourth` sums
    (s's) s s'. `apart` is as in `Evidence`, and `residuals` counts the moves' free residuals.
    """

    information: Array
    leverage: Array
    apart: Array
    fourth: Array
    residuals: float


class Blend(NamedTuple):
    """The covariance, and each direction's trust and noise, as in `Noise`."""

    covariance: Matrix
    trust: Array
    own: Array
    shared: Array


def degrees_of_freedom(leverage: Array, unevenness: float, tails: Array | float = 0.0) -> Array:
    """One less than the effective number of draws, and fewer if their weights are uneven or their `tails` heavy."""
    by_design = divide(np.clip(1 - leverage, 0, 1), leverage * unevenness)
    return divide(by_design, np.maximum(by_design * tails, 1))


def tail_weight(fourth: Array, meat: Array) -> Array:
    """A matrix that is about 1 / n for n normal scores. Rare moves give more, as only the draws that made one count."""
    design_effect = max(meat.diagonal().mean(), _EXACT)
    return fourth / design_effect**2 / (min(len(meat), _MAX_SPREAD) + 2)


def from_moments(
    root: Matrix, meat: Array, together: Array, families: list[Moments], n_draws: float, unevenness: float
) -> Evidence:
    """The evidence along each family's own axes, which part its well-informed directions from the others."""
    sizes = [len(family.information) for family in families]
    rotations, scales, apart, leverage, df = [], [], [], [], []
    for family, (start, stop) in zip(families, pairwise(np.cumsum([0, *sizes])), strict=True):
        # The working information is the expected one, whose total is not quite the observed identity.
        scale = _inverse_root(family.information)
        shares = scale @ scale @ family.leverage @ scale @ scale
        tails = tail_weight(family.fourth, meat[start:stop, start:stop])
        axes = np.linalg.eigh(shares + tails)[1]
        rotations.append(axes)
        apart.append(axes.T @ scale @ family.apart @ scale @ axes)
        scales.append(scale @ axes)
        leverage.append((axes * (shares @ axes)).sum(axis=0))
        df.append(degrees_of_freedom(leverage[-1], unevenness, (axes * (tails @ axes)).sum(axis=0)))
    rotation = linalg.block_diag(*rotations)
    scaling = linalg.block_diag(*scales)
    return Evidence(
        root=root @ rotation,
        meat=rotation.T @ meat @ rotation,
        apart=linalg.block_diag(*apart),
        together=scaling.T @ together @ scaling,
        leverage=np.concatenate(leverage),
        move_leverage=np.repeat(np.divide(sizes, [family.residuals for family in families]), sizes),
        df=np.concatenate(df),
        family=np.repeat(np.arange(len(sizes)), sizes),
        cohort=np.arange(len(meat)),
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
    half = np.clip(n_draws / 10, *_HALF_TRUST)
    return df**2 / (df**2 + half**2)


def _noise(df: Array) -> Array:
    return divide(np.ones(1), np.sqrt(df))


def _by_family(matrix: Matrix, family: Array, weights: Array) -> Matrix:
    """Directions by families: the sums along each row, with every entry weighted by its row and its column."""
    in_family = assemble(weights, np.arange(len(family)), family, (len(family), family.max() + 1))
    return scale_rows(matrix @ in_family, weights)


def _slopes(products: Array, squares: Array, df: Array, labels: Array, n_draws: float) -> tuple[Array, Array]:
    """For each label, the least-squares slope from its directions' sums, and the slope's degrees of freedom."""
    total = np.bincount(labels, squares)
    slope_df = divide(total**2, np.bincount(labels, divide(squares**2, df)))
    return divide(np.bincount(labels, products), total), np.minimum(slope_df, n_draws - 1)


def _least_correlations(evidence: Evidence, reach: Array) -> Array:
    """How negative each family's correlation may be, so that the covariance keeps a dominant diagonal.

    `reach` is each direction's absolute sum of `together - apart` within its family.
    """
    family = evidence.family
    margin = 2 * evidence.apart.diagonal() - row_sums(abs(evidence.apart))
    most = np.ones(family.max() + 1)
    np.maximum.at(most, family, divide(reach, margin.clip(min=0), np.inf))
    return -_MAX_REDUCTION / most


def _working_covariance(evidence: Evidence, meat: Matrix, df: Array) -> tuple[Matrix, Array]:
    """The covariance if any two moves of a draw have their families' correlation, and the noise in that correlation.

    Each correlation is the least-squares slope of `meat - apart` on `together - apart`, in which a direction counts
    by its degrees of freedom. A family that few draws inform leans on the slope of all families.
    """
    family = evidence.family
    pairs = evidence.together - evidence.apart
    products = _by_family(pairs * (meat - evidence.apart), family, np.sqrt(df))
    squares = _by_family(pairs * pairs, family, np.sqrt(df))
    reach = _by_family(abs(pairs), family, np.ones(len(df)))
    own_reach = reach[np.arange(len(df)), family]
    own_products = products[np.arange(len(df)), family]
    own_squares = squares[np.arange(len(df)), family]
    # Without two moves in a draw, `pairs` is rounding error.
    own_squares[own_squares < _EXACT**2 * df] = 0
    own, own_df = _slopes(own_products, own_squares, df, family, evidence.n_draws)
    pooled, pooled_df = _slopes(own_products, own_squares, df, np.zeros_like(family), evidence.n_draws)
    trust = _trust(own_df, evidence.n_draws)
    within = trust * own + (1 - trust) * pooled
    within = within.clip(_least_correlations(evidence, own_reach), _MAX_CORRELATION)
    noise = trust * _noise(own_df) + (1 - trust) * _noise(pooled_df)
    pairs_span_families = reach.sum() > own_reach.sum() * (1 + 1e-12)
    if not pairs_span_families:
        return evidence.apart + scale_rows(pairs, within[family]), noise[family]
    products, squares = (dense(sum_by(sums, family, len(own), np.ones(len(df)))) for sums in (products, squares))
    correlations = _valid(within, divide(products, squares))
    entries = sparse.coo_array(pairs)
    values = entries.data * correlations[family[entries.row], family[entries.col]]
    return evidence.apart + assemble(values, entries.row, entries.col, pairs.shape), noise[family]


def _valid(within: Array, between: Array) -> Array:
    """The correlations within families on the diagonal, and off it those between, shrunk until units can have them."""
    scale = np.sqrt(within.clip(min=0))
    relative = divide(between, np.outer(scale, scale)).clip(-1, 1)
    np.fill_diagonal(relative, 0)
    relative /= max(-np.linalg.eigvalsh(relative)[0], 1)
    return np.diag(within) + relative * np.outer(scale, scale)


def blend(evidence: Evidence) -> Blend:
    """The corrected sandwich, leaning on the working covariance as far as each direction needs."""
    residual = 1 - evidence.leverage
    informed = residual > _EXACT
    df = np.where(informed, evidence.df, 0)
    # Fitting takes a share `leverage` out of the scores' spread.
    meat = _scaled(evidence.meat, np.where(informed, residual, np.inf) ** -0.5)
    # The model's own information, against which the correlation is measured, has lost the single moves' share.
    lost = np.minimum(evidence.move_leverage, evidence.leverage).clip(max=1)
    working, correlation_noise = _working_covariance(evidence, _scaled(meat, np.sqrt(1 - lost)), df)
    trust = _trust(df, evidence.n_draws)
    covariance = _scaled(meat, np.sqrt(trust)) + _scaled(working, np.sqrt(1 - trust))
    # The correlation, and so its noise, matters only where a draw has several moves.
    exposed = np.abs(divide(evidence.together.diagonal(), evidence.apart.diagonal()) - 1).clip(max=1)
    beyond_model = (1 - divide(evidence.apart.diagonal(), working.diagonal())).clip(min=0)
    own = np.hypot(trust * _noise(df), (1 - trust) * _SCATTER * beyond_model * _noise(df + 1))
    return Blend(covariance, trust, own, (1 - trust) * exposed * correlation_noise)


def _root_and_inverse(matrix: Array) -> tuple[Array, Array]:
    # The ridge lets a direction with no variance at all through.
    ridge = 1e-12 * max(matrix.diagonal().max(), 1) * np.eye(len(matrix))
    root = np.linalg.cholesky(matrix + ridge)
    return root, linalg.lapack.dtrtri(root, lower=True)[0]


def robust_covariance(model_based: Covariance, evidence: Evidence) -> Covariance:
    """The blended covariance with its noise. If the meat is sparse, the families are taken as uncorrelated."""
    covariance, trust, own, shared = blend(evidence)
    if sparse.issparse(evidence.meat):
        covariance = sparse.csr_array(covariance)
        bounds = np.flatnonzero(np.diff(evidence.family, prepend=-1, append=-1))
        parts = [_root_and_inverse(dense(covariance[start:stop, start:stop])) for start, stop in pairwise(bounds)]
        root, inverse = (sparse.csr_array(sparse.block_diag(blocks)) for blocks in zip(*parts, strict=True))
    else:
        root, inverse = _root_and_inverse(dense(covariance))
    noise = Noise(
        to_model=inverse,
        design_effects=covariance.diagonal().copy(),
        trust=trust,
        own=own,
        cohort=evidence.cohort,
        shared=shared,
        family=evidence.family,
        max_df=evidence.n_draws - 1,
    )
    return replace(model_based, root=evidence.root @ root, noise=noise)
