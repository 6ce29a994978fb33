"""The table over the number of classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.likelihood.layout import with_constants
from memarkov.models.classes.searched import SearchedMixture
from memarkov.numerics.arrays import Seed
from memarkov.report.alerts import progress
from memarkov.selection.cross_validation import held_out_scores
from memarkov.selection.outcome import Selection, check_criterion
from memarkov.variance.draws import read_error_model


def with_extra_class(model: SearchedMixture, smaller: SearchedMixture, x: Array) -> Array:
    """A point of `model` with the same likelihood as `x` has in `smaller`: class 0 is cut into equal parts."""
    extra = model.slots.n_classes - smaller.slots.n_classes
    tables = with_constants(x)[smaller.slots.tables][[*range(smaller.slots.n_classes), *[0] * extra]]
    parts = np.r_[0, smaller.slots.n_classes : model.slots.n_classes]
    point = np.zeros(len(model.layout) + 2)
    if model.slots.membership.size:
        design: Any = model._membership_design(model.panel)
        constant = np.linalg.lstsq(design, np.ones(len(design)), rcond=None)[0]
        point[model.slots.membership[: smaller.slots.n_classes - 1]] = (
            x[smaller.slots.membership] + np.log(len(parts)) * constant
        )
    else:
        tables[parts, slice(1, 1 + model.slots.n_states) if model._shares_follow_first else slice(0, 1)] /= len(parts)
    point[model.slots.tables] = tables
    return point[:-2]


def select_classes(
    models: Sequence[SearchedMixture], criterion: str, folds: int | None, rng: Seed, notes: list[str]
) -> Selection:
    panel = models[0].panel
    check_criterion(criterion, ("bic", "aic", "icl", "log_score"), panel)
    folds = folds or (5 if criterion == "log_score" else None)
    generator, errors = np.random.default_rng(0 if rng is None else rng), read_error_model(panel, None, None)
    fits, rows, split = dict[int, Any](), {}, generator.integers(1 << 31)
    for size, model in enumerate(progress(models, "Numbers of classes"), start=1):
        seeds = [with_extra_class(model, models[size - 2], fits[size - 1]._x)] if size > 1 else []
        fit = fits[size] = model._results(model._search(model.panel.weights, generator, 300, seeds=seeds), errors)
        rows[size] = {"llf": fit.llf, "df_model": fit.df_model, "aic": fit.aic, "bic": fit._bic, "icl": fit.icl}
        rows[size] |= {"entropy": fit.entropy, "smallest_share": fit.shares.min(skipna=False)}
        rows[size]["converged"] = fit.converged
        if folds:
            rows[size]["log_score"] = held_out_scores(model, folds, int(split)).log_score
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("n_components")
    if criterion == "log_score" and not np.isfinite(table[criterion]).any():
        raise ValueError("Every fit gives some held-out sequence no chance, so log scores cannot rank them. Use 'bic'.")
    best = table[criterion].idxmax() if criterion == "log_score" else table[criterion].idxmin()
    return Selection(fits[best], table, criterion, "every number of classes", fits, notes)
