"""Refits on resampled units."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from memarkov.aliases import Array
from memarkov.arguments import whole_number
from memarkov.base.model import PanelModel
from memarkov.numerics.arrays import Seed
from memarkov.numerics.newton import Optimum
from memarkov.report.alerts import progress
from memarkov.report.text import number
from memarkov.variance.draws import Draws, ErrorModel


class Bootstrap(tuple[Any, ...]):
    """The mean, the standard deviation and the draws of the parameters, as statsmodels returns them.

    They are also the attributes `mean`, `std` and `draws`. `failures` counts the refits that did not converge,
    which are left out. A draw is NaN where a resample does not determine the parameter. For a model with
    classes, `stability` says how well each recurs in the resamples, from 0 to 1. Otherwise it is None.
    """

    mean: pd.Series
    std: pd.Series
    draws: pd.DataFrame
    failures: int
    stability: pd.Series | None

    def __new__(cls, draws: pd.DataFrame, failures: int, stability: pd.Series | None = None) -> "Bootstrap":
        self = super().__new__(cls, (draws.mean(), draws.std(), draws))
        self.mean, self.std, self.draws = self
        self.failures = failures
        self.stability = stability
        return self

    def __repr__(self) -> str:
        table = pd.DataFrame({"mean": self.mean, "std": self.std, "draws": self.draws.count()})
        text = f"Bootstrap of whole units: {len(self.draws)} refits, {self.failures} failed\n{table}"
        return text if self.stability is None else f"{text}\n{describe_stability(self.stability)}"


def describe_stability(stability: pd.Series) -> str:
    values = ", ".join(f"{label}: {number(value, 2) or 'empty'}" for label, value in stability.items())
    return f"Stability of the classes (1 if every resample finds the same members): {values}"


class Refits:
    """Optima for resampled units or clusters, made one at a time. `x` is the estimate."""

    def __init__(self, model: PanelModel, x: Array, errors: ErrorModel, nrep: int, rng: Seed) -> None:
        panel = model.panel
        if panel.n_sequences < 2:
            raise ValueError(
                "The bootstrap resamples whole units, and this panel is one single sequence. Use the delta method."
            )
        if errors.clusters is None and not model._needs_units:
            model = model._on(panel.collapsed())
        else:
            panel.require_units("The bootstrap")
        self.model = model
        self.x = x
        self.draws = Draws(model.panel, errors.clusters)
        self.nrep = whole_number(nrep, "nrep", 2)
        self.generator = np.random.default_rng(rng)
        self._agreements: list[pd.Series] = []

    def __iter__(self) -> Iterator[Optimum]:
        for _ in progress(range(self.nrep), "Bootstrap"):
            weights = self.draws.resample(self.generator)
            refit = self.model._refit(weights, self.x, self.generator)
            if refit.converged and "agreement" in refit.details:
                self._agreements.append(refit.details["agreement"])
            yield refit

    def tail(self, alpha: float) -> float:
        """The percentile at which an interval ends, moved outward so that a mean gets Student's interval."""
        n = max(self.draws.effective_number, 2)
        return float(special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, alpha / 2)))

    @property
    def stability(self) -> pd.Series | None:
        """Each class's mean agreement with its match in the refits so far, if the model reports one."""
        return pd.DataFrame(self._agreements).mean().rename("stability") if self._agreements else None
