"""The choice of terms: a search in each part, and then full fits of the best combinations."""

from collections.abc import Callable
from itertools import product
from typing import TypeVar

import numpy as np
import pandas as pd

from memarkov.base.model import Predicts
from memarkov.estimation.search import Effort, better
from memarkov.models.additive.base import AdditiveModel
from memarkov.models.additive.results import AdditiveResults
from memarkov.models.additive.search import KEPT, Subset, TermSearch
from memarkov.models.additive.terms import term_name
from memarkov.report.alerts import progress
from memarkov.results.findings import bic_size
from memarkov.selection.outcome import Selection
from memarkov.variance.draws import ErrorModel, read_error_model

# The search climbs only from neighbouring fits, so this many of its best also get a search of their own.
_CONTENDERS = 3

FitT = TypeVar("FitT", bound=AdditiveResults[AdditiveModel[Predicts]])
# One subset for each part, with the search that found it.
_Choice = tuple[tuple[TermSearch, Subset], ...]


def select_terms(
    whole: AdditiveModel[FitT], build: Callable[..., AdditiveModel[FitT]], criterion: str, rng: np.random.Generator
) -> Selection[FitT]:
    """The best subsets of a model's terms.

    Parameters
    ----------
    whole : AdditiveModel
        The model with every candidate term.
    build : callable
        Gives the same model with other `terms=`, or with the default ones.
    criterion : {"bic", "aic"}
    rng : Generator
    """
    errors = read_error_model(whole.panel, None, None)
    if criterion == "bic":
        penalty = np.log(bic_size(whole.panel))
    elif whole.panel.sampling_weights is None:
        penalty = 2.0
    else:
        penalty = 2 * build().fit().uncertainty.design_effect

    with progress(None, "Sets of terms") as bar:
        searches = [TermSearch(data.opened(), penalty, bar.update) for data in whole.part_data(whole.panel.weights)]
        were_exhaustive = [search.run(rng) for search in searches]

    effort = Effort(rng, maxiter=200)
    fits = []
    for rank, choice in enumerate(_best_choices(searches)):
        fits.append(_full_fit(build, choice, effort, errors, is_contender=rank < _CONTENDERS))
    fits.sort(key=lambda fit: fit.bic_for() if criterion == "bic" else fit.aic)

    if all(were_exhaustive):
        how = "exhaustive, by branch and bound"
    else:
        how = "forward, backward and swap moves from several starts, so a better set may exist"
    n_fits = sum(len(search.fits) for search in searches)
    return Selection(fits[0], _table(fits), criterion, f"{how} ({n_fits:,} fits)", dict(enumerate(fits, start=1)))


def _best_choices(searches: list[TermSearch]) -> list[_Choice]:
    """The leading choices of one subset for each part, whose criteria add."""

    def total(choice: _Choice) -> float:
        return sum(search.criterion(subset) for search, subset in choice)

    by_part = []
    for search in searches:
        by_part.append([(search, subset) for subset in search.leaders()])
    return sorted(product(*by_part), key=total)[:KEPT]


def _full_fit(
    build: Callable[..., AdditiveModel[FitT]], choice: _Choice, effort: Effort, errors: ErrorModel, is_contender: bool
) -> FitT:
    terms = []
    for search, subset in choice:
        terms += search.terms(subset)
    model = build(terms=terms)
    weights = model.panel.weights
    start = model.point_of([search.moments(subset) for search, subset in choice], weights)
    optimum = model.maximize(weights, effort, start)
    if is_contender:
        optimum = better(optimum, model.maximize(weights, effort))
    return model.results_from(optimum, errors)


def _table(fits: list[FitT]) -> pd.DataFrame:
    rows = []
    for fit in fits:
        terms = " ".join(map(term_name, fit.model.terms))
        rows.append({"terms": terms, "llf": fit.llf, "df_model": fit.df_model, "aic": fit.aic, "bic": fit.bic_for()})
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="rank"))
