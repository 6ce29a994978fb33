"""P-values from panels that are simulated under a fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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
