"""Rao and Scott's design effects for likelihood-ratio tests, and for tests on tables of moves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from memarkov import limits
from memarkov.aliases import Array
from memarkov.inference import bartlett
from memarkov.models.regression.embedding import embed
from memarkov.models.regression_tpm import RegressionTPM
from memarkov.numerics.arrays import Matrix, assemble, blocks, dense, divide, gram, row_sums, scale_rows
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.noise import Noise
from memarkov.numerics.reference import DesignEffects, standardise
from memarkov.numerics.robust import Blend, Evidence, blend
from memarkov.results.likelihood import AnyResults
from memarkov.variance.draws import Draws
from memarkov.variance.evidence import Multinomials, Tallies, from_counts, together_across_rows
from memarkov.variance.moves import Moves


def of_nested_fits(restricted: AnyResults, full: AnyResults) -> DesignEffects:
    """The design effects of the directions that the full fit adds.

    Parameters
    ----------
    restricted, full : results
        The full fit has a robust covariance with its noise.
    """
    covariance = full.uncertainty.covariance
    noise = covariance.noise
    assert noise is not None
    small = restricted.model
    large = full.model
    if isinstance(large, RegressionTPM):
        tangent = embed(small, large)
        assert tangent is not None
        spread = _beside_tangent(tangent, covariance, noise)
        if len(spread):
            return _of_regression(spread, noise, full.uncertainty.draws())
        # With separation in every tested direction, the best guide is a covariate that is constant within units.
        return _of_columns(np.array([noise.design_effects.argmax()]), noise)
    has_scores = small.panel.has_units or not small.needs_units
    if has_scores and not sparse.issparse(noise.to_model):
        spread = _beside_scores(restricted, full, covariance, noise)
        if len(spread):
            return DesignEffects.along(spread, noise)
    return _of_columns(np.arange(len(noise.own)), noise)


def _of_regression(spread: Array, noise: Noise, draws: Draws) -> DesignEffects:
    """Those of a regression's constraints, given as in `DesignEffects.along`, with their Bartlett factor."""
    panel = draws.panel
    one_group = np.zeros(len(panel.sequences), dtype=np.int64)
    tallies = Moves.of(panel).tally(one_group, 1, draws)
    correlation = bartlett.squared_risk_correlation(tallies, len(panel.states))
    tested = ((spread @ noise.to_model) ** 2).sum(axis=0)
    factor = bartlett.factor(tested, noise.trust, noise.family, draws.effective_number, correlation)
    return DesignEffects.along(spread, noise)._replace(bartlett=factor)


def _of_columns(columns: Array, noise: Noise) -> DesignEffects:
    """Those of some columns of the model's root, which stand in for tested directions that cannot be found."""
    ratios = noise.design_effects[columns]
    return DesignEffects(
        size=len(ratios),
        total=ratios.sum(),
        squares=float(ratios @ ratios),
        own=noise.own[columns].mean(),
        shared=noise.shared[columns].mean(keepdims=True),
        max_df=noise.max_df,
    )


def _beside_tangent(tangent: Array, covariance: Covariance, noise: Noise) -> Array:
    """The robust spread of the estimable contrasts that are constant along the columns of `tangent`."""
    root = dense(covariance.root)
    flat = dense(covariance.flat)
    # In units of their own errors, the coefficients do not depend on the covariates' units.
    errors = np.linalg.norm(np.hstack([root, flat]), axis=1)
    scale = divide(np.ones(1), errors, 1.0)[:, None]
    excluded = np.hstack([tangent, flat]) * scale
    excluded *= divide(np.ones(1), np.linalg.norm(excluded, axis=0))
    contrasts = linalg.null_space(excluded.T, 1e-7).T
    spread = contrasts @ (root * scale)
    return standardise(spread, noise) @ spread


def _beside_scores(restricted: AnyResults, full: AnyResults, covariance: Covariance, noise: Noise) -> Array:
    """The same for any models. Under the null, the restricted scores are the full ones times the tangent."""
    small = restricted.model
    panel = full.model.panel
    small_rows, small_index = small.likelihood_on(panel.with_states(small.panel.states)).scores(restricted.point)
    large_rows, large_index = full.model.likelihood.scores(full.point)
    small_root = restricted.uncertainty.model_based.root
    large_root = dense(covariance.root) @ noise.to_model
    n_small = small_root.shape[1]
    n_large = large_root.shape[1]
    products = np.zeros((n_large + n_small, n_large + n_small))
    for units in blocks(len(small_index), len(products), budget=1 << 22):
        large_scores = dense(large_rows[large_index[units]] @ large_root)
        small_scores = dense(small_rows[small_index[units]] @ small_root)
        products += gram(np.hstack([large_scores, small_scores]), panel.unit_weights[units])
    # The regression of the restricted scores on the full ones. The ridge lets there be fewer units than directions.
    tangent = np.linalg.solve(products[:n_large, :n_large] + 1e-8 * np.eye(n_large), products[:n_large, n_large:])
    left, _, _ = np.linalg.svd(tangent)
    tested = left[:, n_small:]
    return np.linalg.solve(noise.to_model.T, tested).T


class _OriginDirections(NamedTuple):
    """The directions in which the groups' moves from one origin can differ, group by group.

    Attributes
    ----------
    slopes : matrix (cells, directions)
        The score of one count in each of the origin's cells.
    pooled : matrix (directions, free destinations)
        The orthonormal combinations in which all groups move together.
    factors : array (directions, destinations)
        The slopes in each destination's Pearson residual.
    group : array (directions,)
    """

    slopes: Matrix
    pooled: Matrix
    factors: Array
    group: Array


def of_groups(counts: Array, tallies: Tallies, draws: Draws) -> DesignEffects | None:
    """The design effects of the differences between groups' transition matrices, or of one group's own matrix.

    Parameters
    ----------
    counts : array (origins, groups, destinations)
    tallies : Tallies
        For the cells of `counts`.
    draws : Draws

    Returns
    -------
    DesignEffects or None
        There are none if no origin shows two destinations.
    """
    n_states, n_groups, _ = counts.shape
    by_origin = [_origin_directions(table) for table in counts]
    # A row is one group's moves from one origin.
    row_of_direction = np.concatenate([origin * n_groups + own.group for origin, own in enumerate(by_origin)])
    n_directions = len(row_of_direction)
    if not n_directions:
        return None
    row_of_cell = np.repeat(np.arange(n_states * n_groups), n_states)
    origin_of_direction = row_of_direction // n_groups
    slopes = _block_diagonal([own.slopes for own in by_origin])
    data = Multinomials(tallies, slopes, row_of_cell, row_of_direction)
    joint = n_directions**2 / n_groups <= limits.JOINT_COVARIANCE_ENTRIES
    evidence = from_counts(data, slopes, origin_of_direction, draws, joint)
    # The information is that of the pooled probabilities, so all of an origin's moves share in fitting it.
    moves_from_origin = counts.sum(axis=(1, 2))
    evidence = replace(evidence, move_leverage=1 / moves_from_origin[origin_of_direction])
    if joint:
        factors = np.vstack([own.factors for own in by_origin])
        evidence = replace(evidence, together=together_across_rows(data, factors))
    blended = blend(evidence)
    draws.require_spread(blended.trust)
    # Groups are compared in every direction but those in which they all move together.
    untested = np.zeros((n_directions, 0))
    if n_groups > 1:
        untested = _block_diagonal([own.pooled for own in by_origin])
    correlation = bartlett.squared_risk_correlation(tallies, n_states)
    return _beside_columns(untested, blended, evidence, correlation)


def _beside_columns(untested: Matrix, blended: Blend, evidence: Evidence, squared_correlation: float) -> DesignEffects:
    """The design effects of the directions that are orthogonal to the orthonormal columns of `untested`.

    With V the covariance and P the projection on those directions, they need the traces of P V and of P V P V. These
    are expanded so that P, which is dense, is never formed.
    """
    covariance = blended.covariance
    across = covariance @ untested
    within = untested.T @ across
    count = untested.shape[0] - untested.shape[1]
    tested_shares = 1 - row_sums(untested * untested)
    return DesignEffects(
        size=count,
        total=covariance.diagonal().sum() - within.diagonal().sum(),
        squares=(covariance * covariance).sum() - 2 * (across * across).sum() + (within * within).sum(),
        own=np.linalg.norm(tested_shares * blended.own) / np.sqrt(count),
        shared=np.bincount(evidence.family, tested_shares * blended.shared) / count,
        max_df=evidence.n_draws - 1,
        bartlett=bartlett.factor(tested_shares, blended.trust, evidence.family, evidence.n_draws, squared_correlation),
    )


def _block_diagonal(parts: list[Matrix]) -> Matrix:
    whole = sparse.block_diag(parts, format="coo")
    return assemble(whole.data, whole.row, whole.col, whole.shape)


def _origin_directions(table: Array) -> _OriginDirections:
    """The directions for one origin, whose counts are groups by destinations.

    They are whitened by the pooled probabilities, as Pearson's statistic is, so that a group with an empty cell keeps
    all its directions. A count's slope is centred on its own group's probabilities, so that a true difference between
    groups does not pass for spread between units.
    """
    n_destinations = table.shape[1]
    groups = np.flatnonzero(table.any(axis=1))
    at_risk = table[groups].sum(axis=1)
    root_chances = np.sqrt(divide(table.sum(axis=0), at_risk.sum()))
    seen = root_chances > 0
    n_free = max(seen.sum() - 1, 0)
    n_directions = len(groups) * n_free

    # Destinations by free directions: scores of one move that have mean 0 and variance 1 under the pooled chances.
    basis = np.zeros((n_destinations, n_free))
    if n_free:
        basis[seen] = scale_rows(linalg.null_space(root_chances[None, seen]), 1 / root_chances[seen])
    means = table[groups] @ basis / at_risk[:, None]
    root_at_risk = np.sqrt(at_risk)[:, None, None]

    slopes = (basis - means[:, None]) / root_at_risk
    group, destination, free = np.indices(slopes.shape).reshape(3, -1)
    cell = groups[group] * n_destinations + destination
    direction = group * n_free + free
    by_cell = sparse.coo_array((slopes.ravel(), (cell, direction)), shape=(table.size, n_directions))

    root_shares = np.sqrt(divide(at_risk, at_risk.sum()))
    group, free = np.indices(means.shape).reshape(2, -1)
    pooled = sparse.coo_array((root_shares[group], (np.arange(n_directions), free)), shape=(n_directions, n_free))

    factors = (basis.T * root_chances) / root_at_risk
    return _OriginDirections(by_cell, pooled, factors.reshape(-1, n_destinations), groups[group])
