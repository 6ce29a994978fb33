"""From a model and a prior to a posterior, piece by independent piece."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from memarkov import limits
from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.models.bayes.empirical import VANISHED, maximize_marginal
from memarkov.models.bayes.groups import Groups
from memarkov.models.bayes.priors import BlockPrior, ExponentialPrior, NormalPrior, Prior
from memarkov.models.bayes.target import Target
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.coefficients import Coefficients
from memarkov.models.regression.equations import FIRST_STATE, Block
from memarkov.models.regression.likelihood import CovariateRows, Table
from memarkov.models.regression.region import Region
from memarkov.numerics.arrays import Seed
from memarkov.numerics.monte_carlo import Sample
from memarkov.report.alerts import progress
from memarkov.results.findings import Posterior, PriorChoice


def fit_posterior(
    model: AnyRegression, prior: Prior | None, by_group: bool, empirical: bool, rng: Seed
) -> tuple[Coefficients, Array, Posterior]:
    prior = NormalPrior() if prior is None else prior
    if not isinstance(prior, NormalPrior | ExponentialPrior):
        raise TypeError(f"prior must be NormalPrior() or ExponentialPrior(rate), with the brackets, not {prior!r}.")
    if model.panel.sampling_weights is not None:
        raise ValueError(
            "Sampling weights give a pseudo-likelihood, whose posterior would overstate precision. Use fit()."
        )
    if (size := max((len(block.entries) for block in model.blocks), default=0)) > limits.JOINT_POSTERIOR_COEFFICIENTS:
        raise ValueError(
            f"{size} coefficients depend on one another here, and a posterior is limited to {limits.JOINT_POSTERIOR_COEFFICIENTS}."
        )
    generator = reproducible(rng)
    groups = Groups(model) if by_group else None
    priors, hyper = _block_priors(model, groups, prior, empirical)
    targets = [target for block in model.blocks for target in _targets(model, groups, block, priors[block])]
    shift = np.zeros(len(hyper))
    if empirical and (tuned := [t for t in targets if t.block.equations[0].origin != FIRST_STATE]):
        shift = maximize_marginal(tuned, generator)
        targets = [target.shifted(shift) for target in targets]
    is_scale = np.array([not name.startswith("mean ") for name in hyper.index])
    if isinstance(prior, ExponentialPrior):
        shift = np.concatenate(
            [priors[b].scale_map @ shift for b in model.blocks if b.equations[0].origin != FIRST_STATE]
        )
        hyper = (hyper / np.exp(shift)).where(shift > VANISHED + 1e-3, np.inf)
    else:
        hyper = pd.Series(np.where(is_scale, hyper * np.exp(shift), hyper + shift), hyper.index)
    scales = (prior.scale, prior.intercept_scale) if isinstance(prior, NormalPrior) else None
    choice = PriorChoice(type(prior).__name__, bool(by_group), empirical, hyper, scales)
    return _assemble(model, groups, targets, choice, generator)


def _standardiser(block: Block, rows: CovariateRows, weights: Array | None, intercept: bool) -> Array:
    """The map to slopes per two standard deviations, or per range of an indicator, and intercepts at the mean."""
    design, shares = rows.design, rows.weigh(weights) / rows.weigh(weights).sum()
    design, shares = design[:, shares > 0], shares[shares > 0]
    mean, low, high = design @ shares, design.min(axis=1), design.max(axis=1)
    two_valued = ((design == low[:, None]) | (design == high[:, None])).all(axis=1)
    spread = np.where(two_valued, high - low, 2 * np.sqrt((design - mean[:, None]) ** 2 @ shares))
    matrix = np.diag(np.where(spread > 0, spread, np.where(high != 0, np.abs(high), 1))[block.columns])
    if intercept:
        mappings = np.vstack(
            [equation.mapping.reshape(-1, len(design), len(block.entries)) for equation in block.equations]
        )
        own = block.columns == 0
        matrix[own] = np.linalg.lstsq(mappings[:, 0, own], mean @ mappings, rcond=None)[0]
    return matrix


def _rate_owners(groups: Groups | None, blocks: list[Block]) -> Array:
    """For each coefficient, the one whose rate it takes, which is usually itself.

    A rate fitted to one group alone cannot shrink it. So within a predictor, the coefficients of columns that
    act in a single group each, such as a segment's indicators, share one rate.
    """
    owners, start = [], 0
    for block in blocks:
        own = np.arange(len(block.entries))
        if groups is not None:
            single = ((groups.design != 0).sum(axis=1) == 1)[block.columns]
            acts = np.vstack([e.mapping.reshape(-1, len(groups.design), len(own)).any(axis=1) for e in block.equations])
            _, leader, family = np.unique(np.vstack([acts, single]), axis=1, return_index=True, return_inverse=True)
            own = np.where(single, leader[family.ravel()], own)
        owners.append(start + own)
        start += len(own)
    return np.concatenate(owners)


def _block_priors(
    model: AnyRegression, groups: Groups | None, prior: Prior, empirical: bool
) -> tuple[dict[Block, BlockPrior], pd.Series]:
    """Each block's prior, and the values of the hyperparameters that empirical Bayes may move."""
    likelihood, design, by_group = model.likelihood, model.design, groups is not None
    moves = [block for block in model.blocks if block.equations[0].origin != FIRST_STATE]
    if not moves:
        raise ValueError("No origin has a choice of destinations, so there are no coefficients.")
    entries, columns = np.concatenate([b.entries for b in moves]), np.concatenate([b.columns for b in moves])
    names, is_intercept = ([model.layout.names[i] for i in entries], np.array(design.names)[columns] == "Intercept")
    if isinstance(prior, ExponentialPrior):
        rates, owner = (
            prior.rates(names, columns, design.names),
            _rate_owners(groups, moves) if empirical else np.arange(len(names)),
        )
        hyper = pd.Series(rates[owner], names)
        scales, scale_map, location_map = (
            1 / hyper.to_numpy(),
            np.eye(len(names))[owner],
            np.zeros((len(names), len(names))),
        )
    else:
        scales, centred = np.where(is_intercept, prior.intercept_scale, prior.scale), is_intercept & by_group
        hyper = pd.Series(
            [1.0] + [0.0] * centred.sum(), ["scale factor", *(f"mean {name}" for name in np.array(names)[centred])]
        )
        scaled = ~is_intercept | by_group | is_intercept.all()
        scale_map = np.column_stack([scaled, np.zeros((len(names), centred.sum()))])
        location_map = np.column_stack([np.zeros(len(names)), np.eye(len(names))[:, centred]])
    priors, weights = {}, likelihood.transitions.weigh(model.panel.weights)
    for block in model.blocks:
        size = len(block.entries)
        if block in moves:
            own, positive = np.searchsorted(entries, block.entries), isinstance(prior, ExponentialPrior)
            matrix = (
                np.eye(size)
                if positive
                else _standardiser(block, likelihood.rows, weights, design.names[0] == "Intercept")
            )
            priors[block] = BlockPrior(positive, matrix, np.zeros(size), scales[own], scale_map[own], location_map[own])
        else:
            assert model.initial_design is not None
            normal, intercept = (
                prior if isinstance(prior, NormalPrior) else NormalPrior(),
                model.initial_design.names[0] == "Intercept",
            )
            matrix = _standardiser(block, likelihood.observed[FIRST_STATE].rows, model.panel.weights, intercept)
            scale, unmoved = (
                np.where((block.columns == 0) & intercept, normal.intercept_scale, normal.scale),
                np.zeros((size, len(hyper))),
            )
            priors[block] = BlockPrior(False, matrix, np.zeros(size), scale, unmoved, unmoved)
    return priors, hyper


def _targets(model: AnyRegression, groups: Groups | None, block: Block, prior: BlockPrior) -> list[Target]:
    likelihood = model.likelihood
    tables = likelihood.tables(block, model.panel.weights)
    if groups is None or block.equations[0].origin == FIRST_STATE:
        return [Target(block.entries, block, tables, Region.of(block, likelihood.rows.design), prior)]
    counts = [
        np.array([np.bincount(groups.locate(t.design), row, minlength=len(groups)) for row in t.counts]) for t in tables
    ]
    targets = []
    for g in range(len(groups)):
        row = groups.design[:, [g]]
        own = [
            Table(row, table_counts[:, [g]], table.mapping) for table, table_counts in zip(tables, counts, strict=True)
        ]
        targets.append(Target(groups.entries(block, g), block, own, Region.of(block, row), prior))
    return targets


def _assemble(
    model: AnyRegression, groups: Groups | None, targets: list[Target], prior: PriorChoice, rng: np.random.Generator
) -> tuple[Coefficients, Array, Posterior]:
    coefficients = groups or Coefficients(model.layout)
    size, slots = len(coefficients.layout), model.initial_slots
    n_draws = int(np.clip(400_000 // size, 2_000, 20_000))
    mean, errors, draws = np.zeros(size), np.zeros(size), np.empty((n_draws, size))
    covariances, samples, exact_rows, log_marginal = [], list[Sample](), [], 0.0
    if (slots >= 0).any():
        # A uniform prior on the first state's probabilities is conjugate.
        alpha = model.likelihood.first_counts(model.panel.weights) + 1
        mean[slots], draws[:, slots] = alpha / alpha.sum(), rng.dirichlet(alpha, n_draws)
        covariances.append((slots, (np.diag(mean[slots]) - np.outer(mean[slots], mean[slots])) / (alpha.sum() + 1)))
        log_marginal += special.gammaln(alpha).sum() - special.gammaln(alpha.sum()) + special.gammaln(len(alpha))
    precision, variance = 0.002 if len(targets) <= 8 else 0.02, 0.0
    for target in progress(targets, "Posterior"):
        posterior: Any = target.exact()
        if posterior is not None:
            log_marginal += posterior.log_marginal
            exact_rows.append(posterior.mean_probability)
        else:
            samples.append(posterior := target.sample(rng, precision))
            errors[target.entries] = posterior.mean_errors
            for sign, sample in [
                (1, posterior),
                *([(-1, target.without_data().sample(rng, 2 * precision))] if target.truncates else []),
            ]:
                log_marginal, variance = (
                    log_marginal + sign * sample.log_integral,
                    variance + sample.log_integral_error**2,
                )
        mean[target.entries], draws[:, target.entries] = posterior.mean, posterior.draws(n_draws, rng)
        covariances.append((target.entries, posterior.covariance))
    order = np.argsort(np.concatenate([entries for entries, _ in covariances]))
    covariance = sparse.block_diag([sparse.coo_array(matrix) for _, matrix in covariances], "csr")[order][:, order]
    summary = Posterior(
        prior=prior,
        covariance=covariance,
        draws=draws,
        mc_errors=errors,
        log_marginal=float(log_marginal),
        log_marginal_error=float(np.sqrt(variance)),
        method=", ".join(sorted({sample.method for sample in samples})) or "exact",
        effective_size=min((sample.effective_size for sample in samples), default=np.inf),
        group_probabilities=np.reshape(exact_rows, (-1, len(groups))) if groups and not samples else None,
    )
    return coefficients, mean, summary
