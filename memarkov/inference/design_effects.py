"""Rao and Scott's design effects for likelihood-ratio tests, and for tests on tables of moves."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from memarkov.aliases import Array
from memarkov.models.regression.embedding import embed
from memarkov.models.regression_tpm import RegressionTPM
from memarkov.numerics.arrays import Matrix, assemble, blocks, dense, divide, gram, row_sums, scale_rows
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.noise import Noise
from memarkov.numerics.reference import DesignEffects, standardise
from memarkov.numerics.robust import blend
from memarkov.results.likelihood import PanelResults
from memarkov.variance.draws import Draws
from memarkov.variance.evidence import MAX_JOINT_ENTRIES, Multinomials, Tallies, from_counts, together_across_rows


def of_nested_fits(restricted: PanelResults, full: PanelResults) -> DesignEffects:
    """The design effects of the directions that the full fit adds, from its robust covariance."""
    covariance = full.uncertainty.covariance
    noise = covariance.noise
    assert noise is not None
    small, large = restricted.model, full.model
    spread = np.zeros((0, len(noise.own)))
    if isinstance(large, RegressionTPM):
        spread = _beside_tangent(embed(None if small.is_plain_chain else small, large), covariance, noise)
    elif not sparse.issparse(noise.to_model) and (small.panel.has_units or not small.needs_units):
        spread = _beside_scores(restricted, full, covariance, noise)
    if len(spread):
        return DesignEffects.along(spread, noise)
    ratios = noise.design_effects
    # With separation in every tested direction, the best guide is a covariate that is constant within units.
    typical = [ratios.argmax()] if isinstance(large, RegressionTPM) else slice(None)
    ratios, own, shared = ratios[typical], noise.own[typical], noise.shared[typical]
    return DesignEffects(
        len(ratios), ratios.sum(), float(ratios @ ratios), own.mean(), shared.mean(keepdims=True), noise.max_df
    )


def _beside_tangent(tangent: Array | None, covariance: Covariance, noise: Noise) -> Array:
    """The robust spread of the estimable contrasts that are constant along the columns of `tangent`."""
    assert tangent is not None
    root, flat = dense(covariance.root), dense(covariance.flat)
    # In units of their own errors, the coefficients do not depend on the covariates' units.
    scale = divide(np.ones(1), np.linalg.norm(np.hstack([root, flat]), axis=1), 1.0)[:, None]
    excluded = np.hstack([tangent, flat]) * scale
    excluded *= divide(np.ones(1), np.linalg.norm(excluded, axis=0))
    spread = linalg.null_space(excluded.T, 1e-7).T @ (root * scale)
    return standardise(spread, noise) @ spread


def _beside_scores(restricted: PanelResults, full: PanelResults, covariance: Covariance, noise: Noise) -> Array:
    """The same for any models. Under the null, the restricted scores are the full ones times the tangent."""
    small, panel = restricted.model, full.model.panel
    our_rows, our_index = small.likelihood_on(panel.with_states(small.panel.states)).scores(restricted.point)
    their_rows, their_index = full.model.likelihood.scores(full.point)
    our_root = restricted.uncertainty.model_based.root
    their_root = dense(covariance.root) @ noise.to_model
    size = their_root.shape[1]
    products = np.zeros((size + our_root.shape[1],) * 2)
    for units in blocks(len(our_index), len(products), budget=1 << 22):
        scores = [dense(their_rows[their_index[units]] @ their_root), dense(our_rows[our_index[units]] @ our_root)]
        products += gram(np.hstack(scores), panel.unit_weights[units])
    tangent = np.linalg.solve(products[:size, :size] + 1e-8 * np.eye(size), products[:size, size:])
    tested = np.linalg.svd(tangent)[0][:, our_root.shape[1] :]
    return np.linalg.solve(noise.to_model.T, tested).T


def of_groups(counts: Array, tallies: Tallies, draws: Draws) -> DesignEffects | None:
    """The design effects of the differences between groups' transition matrices, or of one group's own matrix.

    There are none if no origin shows two destinations.

    Parameters
    ----------
    counts : array, origins by groups by destinations
    tallies : Tallies
        For the cells of `counts`.
    """
    n_states, n_groups, _ = counts.shape
    slopes, pooled, factors, rows = [], [], [], []
    for origin, table in enumerate(counts):
        own_slopes, own_pooled, own_factors = _residual_directions(table)
        slopes.append(own_slopes)
        pooled.append(own_pooled)
        factors.append(own_factors)
        groups = np.flatnonzero(table.any(axis=1))
        rows.append(np.repeat(origin * n_groups + groups, own_pooled.shape[1]))
    row_of_direction = np.concatenate(rows)
    if not len(row_of_direction):
        return None
    row_of_cell = np.repeat(np.arange(n_states * n_groups), n_states)
    directions = _block_diagonal(slopes)
    data = Multinomials(tallies, directions, row_of_cell, row_of_direction)
    joint = len(row_of_direction) ** 2 / n_groups <= MAX_JOINT_ENTRIES
    evidence = from_counts(data, directions, row_of_direction // n_groups, draws, joint)
    if joint:
        evidence = replace(evidence, together=together_across_rows(data, np.vstack(factors)))
    covariance, trust, own, shared = blend(evidence)
    draws.require_spread(trust)
    # The test is of every direction but those in which all groups move together.
    common = _block_diagonal(pooled) if n_groups > 1 else np.zeros((len(own), 0))
    across = covariance @ common
    within = common.T @ across
    count = common.shape[0] - common.shape[1]
    total = covariance.diagonal().sum() - within.diagonal().sum()
    squares = (covariance * covariance).sum() - 2 * (across * across).sum() + (within * within).sum()
    shares = 1 - row_sums(common * common)
    own_noise = np.linalg.norm(shares * own) / np.sqrt(count)
    shared_noise = np.bincount(evidence.family, shares * shared) / count
    return DesignEffects(count, total, squares, own_noise, shared_noise, evidence.n_draws - 1)


def _block_diagonal(parts: list[Matrix]) -> Matrix:
    whole = sparse.block_diag(parts, format="coo")
    return assemble(whole.data, whole.row, whole.col, whole.shape)


def _residual_directions(table: Array) -> tuple[Matrix, Matrix, Array]:
    """The groups' directions for one origin, whose counts are groups by destinations.

    It returns their slopes in each cell's count, their pooled combinations, and their slopes in each destination's
    Pearson residual. They are whitened by the pooled probabilities, as Pearson's statistic is, so that a group with
    an empty cell keeps all its directions. A count's slope is centred on its own group's probabilities, so that a
    true difference between groups does not pass for spread between units.
    """
    at_risk = table.sum(axis=1)
    groups = np.flatnonzero(at_risk)
    root_chances = np.sqrt(divide(table.sum(axis=0), at_risk.sum()))
    seen = root_chances > 0
    basis = np.zeros((len(seen), max(seen.sum() - 1, 0)))
    if basis.size:
        basis[seen] = scale_rows(linalg.null_space(root_chances[None, seen]), 1 / root_chances[seen])
    means = table[groups] @ basis / at_risk[groups, None]
    slopes = (basis - means[:, None]) / np.sqrt(at_risk[groups, None, None])
    group, destination, direction = np.indices(slopes.shape).reshape(3, -1)
    places = (groups[group] * len(seen) + destination, group * basis.shape[1] + direction)
    by_cell = sparse.coo_array((slopes.ravel(), places), shape=(table.size, means.size))
    shares = np.sqrt(divide(at_risk[groups], at_risk.sum()))
    group, direction = np.indices(means.shape).reshape(2, -1)
    pooled = sparse.coo_array((shares[group], (np.arange(means.size), direction)), shape=(means.size, basis.shape[1]))
    factors = (basis.T * root_chances) / np.sqrt(at_risk[groups, None, None])
    return by_cell, pooled, factors.reshape(-1, len(seen))
