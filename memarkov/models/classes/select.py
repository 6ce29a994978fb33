"""The table over the number of classes."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.base.model import Predicts
from memarkov.estimation.search import Effort
from memarkov.likelihood.layout import read, write
from memarkov.models.classes.base import ClassMixture
from memarkov.models.classes.results import MixtureResults
from memarkov.numerics.arrays import Seed
from memarkov.report.alerts import progress
from memarkov.selection.cross_validation import held_out_scores
from memarkov.selection.outcome import Selection, check_criterion
from memarkov.variance.draws import read_error_model

FitT = TypeVar("FitT", bound=MixtureResults[ClassMixture[Predicts]])


def with_extra_class(model: ClassMixture[Predicts], smaller: ClassMixture[Predicts], x: Array) -> Array:
    """A point of `model` with the likelihood that `x` has with one class fewer: class 0 is cut in half."""
    source = np.append(np.arange(smaller.slots.n_classes), 0)
    halves = source == 0
    shares = read(x, smaller.slots.shares)[source]
    openings = read(x, smaller.slots.chains.opening)[source]
    point = np.zeros(len(model.layout))
    design = model.membership_design(model.panel)
    if design is not None:
        # Halving the reference doubles the others' odds, through whichever columns make a constant.
        constant = np.linalg.lstsq(design, np.ones(len(design)), rcond=None)[0]
        point[model.slots.odds[:-1]] = x[smaller.slots.odds] + np.log(2) * constant
    elif model.slots.shares_follow_first:
        openings[halves] /= 2
    else:
        shares[halves] /= 2
    write(point, model.slots.shares, shares)
    write(point, model.slots.chains.opening, openings)
    write(point, model.slots.chains.matrix, read(x, smaller.slots.chains.matrix)[source])
    return point


def select_classes(
    models: Sequence[ClassMixture[FitT]], criterion: str, folds: int | None, rng: Seed, notes: list[str]
) -> Selection[FitT]:
    """Fit models of 1, 2, 3, ... classes, each no worse than the one before, and choose by a criterion."""
    panel = models[0].panel
    check_criterion(criterion, ("bic", "aic", "icl", "log_score"), panel)
    if criterion == "log_score":
        folds = folds or 5
    generator = reproducible(rng)
    errors = read_error_model(panel, None, None)
    seed_of_folds = int(generator.integers(1 << 31))
    fits: dict[int, FitT] = {}
    rows = {}
    for size, model in enumerate(progress(models, "Numbers of classes"), start=1):
        floors: tuple[Array, ...] = ()
        if size > 1:
            floors = (with_extra_class(model, fits[size - 1].model, fits[size - 1].point),)
        fit = model.results_from(model.maximize(model.panel.weights, Effort(generator, floors=floors)), errors)
        fits[size] = fit
        rows[size] = _row(fit)
        if folds:
            rows[size]["log_score"] = held_out_scores(model, folds, seed_of_folds).log_score
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("n_components")
    return Selection(fits[_best_size(table[criterion])], table, criterion, "every number of classes", fits, notes)


def _row(fit: MixtureResults[ClassMixture[Predicts]]) -> dict[str, float]:
    return {
        "llf": fit.llf,
        "df_model": fit.df_model,
        "aic": fit.aic,
        "bic": fit.bic_for(),
        "icl": fit.icl,
        "entropy": fit.entropy,
        "smallest_share": fit.shares.min(skipna=False),
        "converged": fit.converged,
    }


def _best_size(values: pd.Series) -> int:
    if values.name != "log_score":
        return values.idxmin()
    if not np.isfinite(values).any():
        raise ValueError("Every fit gives some held-out sequence no chance, so log scores cannot rank them. Use 'bic'.")
    return values.idxmax()
