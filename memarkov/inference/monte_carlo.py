"""P-values from panels that are simulated under a fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.arguments import reproducible, whole_number
from memarkov.base.model import AnyModel
from memarkov.data.panel import Panel
from memarkov.estimation.search import Effort
from memarkov.numerics.arrays import Seed
from memarkov.report.alerts import progress
from memarkov.results.fitted import AnyFit
from memarkov.results.likelihood import AnyResults, PanelResults

REPLICATES = 199
# After this many replicates as extreme as the data, the p-value is known well enough.
_ENOUGH = 20


class Simulated(NamedTuple):
    """A p-value, and the words for how it was found."""

    pvalue: float
    method: str


def maximum(model: AnyModel, panel: Panel, rng: np.random.Generator) -> AnyResults:
    """The results of the same model on a simulated panel, without warnings."""
    refit = model.clone(panel)
    optimum = refit.maximize(refit.panel.weights, Effort(rng))
    results = refit.results_class(refit.sized_for(optimum.x), optimum.x, optimum)
    assert isinstance(results, PanelResults)
    return results


def parametric_bootstrap(
    null: AnyFit, observed: float, statistic: Callable[[Panel, np.random.Generator], float], nrep: int, rng: Seed
) -> Simulated:
    """The share of simulated panels whose statistic is at least the one observed.

    It stops early once that is clearly not small, which leaves the p-value valid (Besag and Clifford).
    """
    _check_follow_up(null.model)
    random = reproducible(rng)
    done = 0
    extreme = 0
    failed = 0
    for _ in progress(range(whole_number(nrep, "nrep")), "Parametric bootstrap"):
        panel = null.simulate(rng=random)
        try:
            value = statistic(panel, random)
        except ValueError:
            failed += 1
            if failed > max(10, done):
                raise
            continue
        done += 1
        if value >= observed - 1e-6:
            extreme += 1
        if extreme == _ENOUGH:
            break
    pvalue = extreme / done if extreme == _ENOUGH else (extreme + 1) / (done + 1)
    method = f"parametric bootstrap, {done} replicates"
    if failed:
        method += f" ({failed} more could not be fitted)"
    return Simulated(pvalue, method)


def _check_follow_up(model: AnyModel) -> None:
    """Refuse a `followed_until` that would not give a time for every simulated unit."""
    exact = model.exact_entry
    if exact is None or exact.ends_at_last_visit:
        return
    if np.isnan(exact.last_steps(model.panel)).any():
        raise ValueError(
            "This test needs a parametric bootstrap, in which any unit may survive, and followed_until= is blank for "
            "some. Give each the time up to which it would have been followed."
        )
    if isinstance(exact.followed_until, pd.Series) and model.panel.frequencies is not None:
        raise ValueError(
            "This test needs a parametric bootstrap, which gives each copy of a unit an id of its own. Put the times "
            "in a column of the table, and name it in followed_until=."
        )
