"""Refits on resampled units."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from memarkov.base.checks import whole_number
from memarkov.base.errors import Draws, ErrorModel
from memarkov.base.model import PanelModel
from memarkov.numerics.arrays import Array, Seed
from memarkov.numerics.newton import Optimum
from memarkov.report import progress


class Bootstrap(tuple[Any, ...]):
    """The mean, the standard deviation and the draws of the parameters, as statsmodels returns them.

    They are also the attributes `mean`, `std` and `draws`. `failures` counts the refits that did not converge,
    which are left out. A draw is NaN where a resample does not determine the parameter.
    """

    mean: pd.Series
    std: pd.Series
    draws: pd.DataFrame
    failures: int

    def __new__(cls, draws: pd.DataFrame, failures: int) -> "Bootstrap":
        self = super().__new__(cls, (draws.mean(), draws.std(), draws))
        (self.mean, self.std, self.draws), self.failures = self, failures
        return self

    def __repr__(self) -> str:
        table = pd.DataFrame({"mean": self.mean, "std": self.std, "draws": self.draws.count()})
        return f"Bootstrap of whole units: {len(self.draws)} refits, {self.failures} failed\n{table}"


def refits(model: PanelModel, x: Array, errors: ErrorModel, nrep: int, rng: Seed) -> Iterator[Optimum]:
    """Optima for resampled units or clusters, each started from `x`."""
    generator, panel = np.random.default_rng(rng), model.panel
    if panel.n_sequences < 2:
        raise ValueError(
            "The bootstrap resamples whole units, and this panel is one single sequence. Use the delta method."
        )
    if errors.clusters is None and not model._needs_units:
        model = model._on(panel.collapsed())
    else:
        panel.require_units("The bootstrap")
    draws = Draws(model.panel, errors.clusters)
    for _ in progress(range(whole_number(nrep, "nrep", 2)), "Bootstrap"):
        yield model._refit(draws.resample(generator), x, generator)
