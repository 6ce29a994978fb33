"""Whether the moves that lack a covariate are like the rest, so that leaving them out does no harm.

The formula's known terms are fitted with and without those moves. If the loss is harmless, both fits estimate the same
mean probability of each move, and the one with all the moves does so more precisely, as in Hausman's test.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.data.design.lookup import follows_the_states
from memarkov.data.design.transitions import MISSING_COVARIATE, Transitions
from memarkov.data.design.variables import Variable
from memarkov.estimation.search import Effort
from memarkov.models.regression.base import AnyRegression
from memarkov.numerics.arrays import dense, divide, gram
from memarkov.report.text import listing

# A loss is refused if it changes some move's probability by this share of itself, beyond chance at this level.
_MATERIAL = 0.1
_LEVEL = 0.01
# A direction that keeps less than this share of its information is not estimated from the moves that are kept.
_NO_INFORMATION = 1e-6
# A probability that falls below this share of itself has lost all its moves.
_EMPTIED = 1e-4


class _Means(NamedTuple):
    """The mean probability (moves,) of each move that has an equation, and its slopes (moves, coordinates)."""

    values: Array
    slopes: Array


def check_losses(model: AnyRegression) -> None:
    """Refuse a model whose estimates would be biased by the moves that it leaves out for want of a covariate."""
    transitions = model.likelihood.transitions
    n_lost = transitions.left_out.get(MISSING_COVARIATE)
    if not n_lost:
        return
    if isinstance(model.panel.source, Transitions):
        # A saved fit on a Dask frame does not have the lost moves. They were checked when it was made.
        return
    unknown = transitions.losses.unknown
    whole, kept = _known_models(model)
    effort = Effort()
    whole_x = whole.maximize(whole.panel.weights, effort).x
    kept_x = kept.maximize(kept.panel.weights, effort, whole_x).x
    with_all = _means(whole, whole_x)
    without = _means(whole, kept_x).values

    chances = _chance_of_change(whole, kept, whole_x, with_all.slopes)
    chances = np.minimum(chances, _chance_of_none(whole, kept, with_all, without))
    change = np.abs(divide(without - with_all.values, with_all.values))
    is_biased = (change > _MATERIAL) & (chances < _LEVEL / len(chances))
    if not is_biased.any():
        return
    worst = int(np.argmax(change * is_biased))
    origin, destination = (model.panel.states[code] for code in _moves(kept)[worst])
    raise ValueError(
        f"{n_lost:,} moves lack {listing(map(repr, unknown))}, in a blank cell or inside a gap, and they are not like "
        f"the rest: without them, the probability of {origin!r} -> {destination!r} would be {without[worst]:.3g} and "
        f"not {with_all.values[worst]:.3g}. {_remedies(model, unknown[0])}"
    )


def _remedies(model: AnyRegression, name: Hashable) -> str:
    remedies = []
    if Variable(name) in model.design.variables:
        remedies.append(f"If its value before each move is known, write lag({name}).")
    if model.options["missing"] != "previous":
        remedies.append("missing='previous' carries the last value forward.")
    remedies.append(
        f"If it rises by 1 each step, pass advance={{{name!r}: 1}}, and if it is made from an age or the time, compute "
        "it in the formula, as in I(age ** 2). missing='drop' leaves the moves out all the same."
    )
    return " ".join(remedies)


def _known_models(model: AnyRegression) -> tuple[AnyRegression, AnyRegression]:
    """The model of the known terms on all the moves, and on those that `model` keeps."""
    transitions = model.likelihood.transitions
    unknown = transitions.losses.unknown
    terms = []
    for term in model.design.term_names:
        variables = model.design.variables_of([term])
        if variables and not any(variable.name in unknown for variable in variables):
            terms.append(term)
    options = dict(model.options)
    options["formula"] = " + ".join(["1", *terms])
    options["initial"] = None
    read = {variable.name for variable in model.design.variables_of(terms)}
    options["advance"] = {name: rate for name, rate in options["advance"].items() if name in read}
    options["pooled"] = [term for term in model.design.pooled_terms if term in terms] or None
    options["nonproportional"] = [term for term in model.design.nonproportional_terms if term in terms] or None
    whole = type(model)(model.panel, **options)

    # The moves whose lag precedes entry are exempt, so neither model has them.
    panel = model.panel
    lags = [v.lag for v in model.design.variables if v.name in unknown and not follows_the_states(panel, v.name)]
    rules = replace(model.rules, variables=whole.design.variables, order=whole.order, first_step=max([*lags, 1]))
    if rules.first_step > 1:
        whole = whole.with_rules(rules)
    lacking = [variable for variable in model.design.variables if variable.name in unknown]
    return whole, whole.with_rules(replace(rules, variables=[*rules.variables, *lacking]))


def _moves(model: AnyRegression) -> list[tuple[int, int]]:
    """The origin and destination of each move that has an equation."""
    equations = [equation for block in model.blocks for equation in block.moves]
    return [(equation.origin, destination) for equation in equations for destination in equation.destinations.tolist()]


def _exposure(model: AnyRegression, origin: int) -> Array:
    """The number of moves at risk at each of the rows of one origin."""
    likelihood = model.likelihood
    exposure = model.exposure
    if exposure is not None:
        exposure = exposure[likelihood.cases.from_origin(origin)]
    return likelihood.rows_from(origin).weigh(exposure)


def _means(model: AnyRegression, x: Array) -> _Means:
    """Over the model's own cases. An origin that has none gets zeros."""
    values = []
    slopes = []
    for block in model.blocks:
        for equation in block.moves:
            design = model.likelihood.rows_from(equation.origin).design
            exposure = _exposure(model, equation.origin)
            shares = divide(exposure, exposure.sum())
            eta = equation.coefficients(x[block.entries]) @ design
            values.append(equation.link.probabilities(eta) @ shares)
            by_coefficient = equation.link.weighted_jacobian(eta, design * shares)
            own = np.zeros((len(equation.destinations), len(x)))
            own[:, block.entries] = by_coefficient.reshape(len(own), -1) @ equation.mapping
            slopes.append(own)
    return _Means(np.concatenate(values), np.vstack(slopes))


def _chance_of_change(whole: AnyRegression, kept: AnyRegression, x: Array, mean_slopes: Array) -> Array:
    """The two-sided p-value of each change, by the larger of the model's own variance and that between units.

    It judges the first Newton step from the fit `x` to all the moves, which unlike a refit is steady in sparse data.
    """
    root = dense(whole.covariance(x).root)
    _, gradient, hessian = kept.objective.derivatives(x)
    # Along the columns of the root, the information of all the moves is the identity.
    shares, axes = np.linalg.eigh(-root.T @ dense(hessian) @ root)
    is_informed = shares > _NO_INFORMATION
    root = root @ axes[:, is_informed]
    shares = shares[is_informed]
    slopes = mean_slopes @ root
    changes = slopes @ (gradient @ root / shares)
    variances = slopes**2 @ np.maximum(1 / shares - 1, 0)

    panel = whole.panel
    if panel.has_units and not panel.counts_transitions:
        of_whole, _ = whole.likelihood.scores(x)
        of_kept, _ = kept.likelihood.scores(x)
        influence = (dense(of_kept) @ root / shares - dense(of_whole) @ root) @ slopes.T
        between_units = gram(influence, divide(panel.unit_weights**2, panel.copies)).diagonal()
        variances = np.maximum(variances, between_units)
    ratios = divide(np.abs(changes), np.sqrt(variances))
    return np.asarray(2 * special.ndtr(-ratios))


def _chance_of_none(whole: AnyRegression, kept: AnyRegression, with_all: _Means, without: Array) -> Array:
    """For a move of which none is kept, the chance that all were among those lost. A few are too few for a z-test."""
    origins = [origin for origin, _ in _moves(kept)]
    n_all = np.array([_exposure(whole, origin).sum() for origin in origins])
    n_kept = np.array([_exposure(kept, origin).sum() for origin in origins])
    lost_share = (1 - divide(n_kept, n_all)).clip(0, 1)
    chances = lost_share ** (n_all * with_all.values)
    return np.where(without < _EMPTIED * with_all.values, chances, 1)
