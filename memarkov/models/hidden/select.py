"""The table over the number of hidden states."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.estimation.search import Effort
from memarkov.models.hidden.base import AnyHidden, HiddenForm
from memarkov.models.hidden.results import HiddenResults
from memarkov.models.hidden.slots import Tables
from memarkov.report.alerts import progress
from memarkov.selection.cross_validation import held_out_scores
from memarkov.selection.outcome import Selection, check_criterion
from memarkov.variance.draws import read_error_model

FitT = TypeVar("FitT", bound=HiddenResults[AnyHidden])


def with_extra_state(model: AnyHidden, smaller: AnyHidden, x: Array) -> Array:
    """A point of `model` with the likelihood that `x` has with one hidden state fewer: state 0 is cut in half."""
    source = np.append(0, np.arange(smaller.n_hidden))
    shares = np.where(source == 0, 0.5, 1)
    opening, moves, emissions = smaller.slots.read(x).renumbered(source)
    moves = moves * shares if model.transitions is None else moves + model.constant_log_odds(shares)
    return model.slots.point(Tables(opening * shares, moves, emissions))


def select_states(
    models: Sequence[HiddenForm[FitT]], criterion: str, folds: int | None, effort: Effort, notes: list[str]
) -> Selection[FitT]:
    """Fit models of 1, 2, 3, ... hidden states, each no worse than the one before, and choose by a criterion."""
    panel = models[0].panel
    check_criterion(criterion, ("bic", "aic", "log_score"), panel)
    if criterion == "log_score":
        folds = folds or 5
    errors = read_error_model(panel, None, None)
    seed_of_folds = int(effort.rng.integers(1 << 31))
    fits: dict[int, FitT] = {}
    rows = {}
    for size, model in enumerate(progress(models, "Numbers of hidden states"), start=1):
        floors: tuple[Array, ...] = ()
        if size > 1:
            floors = (with_extra_state(model, fits[size - 1].model, fits[size - 1].point),)
        fit = model.results_from(model.maximize(model.panel.weights, replace(effort, floors=floors)), errors)
        fits[size] = fit
        rows[size] = {"llf": fit.llf, "df_model": fit.df_model, "aic": fit.aic, "bic": fit.bic_for()}
        rows[size] |= {"smallest_share": fit.smallest_share, "converged": fit.converged}
        if folds:
            rows[size]["log_score"] = held_out_scores(model, folds, seed_of_folds).log_score
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("n_hidden")
    losses = -table[criterion] if criterion == "log_score" else table[criterion]
    if not np.isfinite(losses).any():
        raise ValueError("Every fit gives some held-out sequence no chance, so log scores cannot rank them. Use 'bic'.")
    return Selection(fits[losses.idxmin()], table, criterion, "every number of hidden states", fits, notes)
