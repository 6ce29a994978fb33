"""The outcome of a test, and Monte Carlo p-values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from memarkov.aliases import Array
from memarkov.arguments import reproducible, whole_number
from memarkov.base.model import PanelModel
from memarkov.data.panel import Panel
from memarkov.numerics.arrays import Seed
from memarkov.numerics.reference import DesignEffects
from memarkov.report.alerts import progress
from memarkov.report.summary import Summarised, Summary, Table

# After this many replicates as extreme as the data, the p-value is known well enough.
_ENOUGH = 20


@dataclass(frozen=True, repr=False)
class HypothesisTest(Summarised):
    """A test's `statistic` and `pvalue`, with `df` if it has any. `table` holds its details, where there are some."""

    name: str
    hypothesis: str
    statistic: float
    pvalue: float
    df: int | None
    method: str
    table: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()

    def summary(self) -> Summary:
        """The hypothesis, the statistic and how the p-value was found."""
        facts = [
            ("Statistic", f"{self.statistic:.4f}"),
            ("p-value", f"{self.pvalue:.4g}" if self.pvalue else "< 1e-300"),
        ]
        facts += [] if self.df is None else [("Degrees of freedom", str(self.df))]
        tables = [Table.from_frame(self.table)] if self.table is not None and len(self.table) <= 12 else []
        return Summary(
            self.name, facts, tables, [f"Null hypothesis: {self.hypothesis}.", f"Method: {self.method}.", *self.notes]
        )


class ChiSquared(NamedTuple):
    """A p-value, the statistic that would give it if the model held, and the words for any correction."""

    pvalue: float
    corrected: float
    correction: str

    @property
    def method(self) -> str:
        return f"chi-squared{self.correction}"


def chi_squared(statistic: float, df: int, effects: DesignEffects | None) -> ChiSquared:
    """Judge a statistic that is chi-squared if the model holds.

    Parameters
    ----------
    statistic : float
    df : int
    effects : DesignEffects or None
        Those of the tested directions, or None to take the model as right.
    """
    if effects is None:
        return ChiSquared(float(special.chdtrc(df, statistic)), statistic, "")
    # Directions in which an estimate is infinite or on a boundary have no error, and are taken to be like the rest.
    test = effects.stretched(df).rao_scott(statistic)
    if test.pvalue > 1e-300:
        corrected = float(special.chdtri(df, test.pvalue))
    else:
        # A p-value that has underflowed cannot be inverted.
        corrected = statistic / (effects.bartlett * effects.mean)
    words = f", with Rao and Scott's correction for a design effect of {effects.mean:.2f}"
    if round(effects.bartlett, 2) > 1:
        words += f" and a Bartlett factor of {effects.bartlett:.2f}"
    return ChiSquared(test.pvalue, corrected, f"{words}, by {test}")


def is_sparse(expected: Array) -> bool:
    """Cochran's rule for when the chi-squared approximation fails."""
    return bool(expected.min(initial=np.inf) < 1 or (expected < 5).sum() > 0.2 * expected.size)


def refuse_sampling_weights(panel: Panel, instead: str) -> None:
    if panel.sampling_weights is not None:
        raise ValueError(f"With sampling weights this test would not hold its level, so it is withheld. {instead}")


def maximum(model: PanelModel, panel: Panel, rng: np.random.Generator) -> Any:
    """The results of the same model on a simulated panel, without warnings."""
    refit = model.clone(panel)
    optimum = refit._maximize(refit.panel.weights, None, rng, 300)
    return refit.results_class(refit._sized(optimum.x), optimum.x, optimum)


def parametric_bootstrap(
    null: Any, observed: float, statistic: Callable[[Panel, np.random.Generator], float], nrep: int, rng: Seed
) -> tuple[float, str]:
    """The p-value from panels simulated under a fit, and its description.

    It stops early once clearly not small, which leaves the p-value valid (Besag and Clifford).
    """
    random, done, extreme, failed = reproducible(rng), 0, 0, 0
    for _ in progress(range(whole_number(nrep, "nrep")), "Parametric bootstrap"):
        panel = null.simulate(rng=random)
        try:
            value = statistic(panel, random)
        except ValueError:
            if (failed := failed + 1) > max(10, done):
                raise
            continue
        done, extreme = done + 1, extreme + (value >= observed - 1e-6)
        if extreme == _ENOUGH:
            break
    pvalue = extreme / done if extreme == _ENOUGH else (extreme + 1) / (done + 1)
    return (pvalue, f"parametric bootstrap, {done} replicates" + f" ({failed} more could not be fitted)" * bool(failed))
