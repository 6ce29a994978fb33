"""Cross-validation by unit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from memarkov.base.checks import require_panel, whole_number
from memarkov.base.model import PanelModel
from memarkov.numerics.arrays import Seed, divide
from memarkov.report import progress, warn


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """`log_score` is the mean held-out log-probability of a unit's sequence, and higher is better.

    It is minus infinity if any held-out sequence had no chance under the fit to the others; `impossible`
    counts those units. `scores` holds each unit's own.
    """

    log_score: float
    std_error: float
    scores: pd.Series
    impossible: int
    folds: int

    def __repr__(self) -> str:
        detail = (
            f"{self.impossible} held-out unit(s) had no chance"
            if self.impossible
            else f"standard error {self.std_error:.4f}"
        )
        return f"<CrossValidation: log score {self.log_score:.4f} per unit, {detail}, {self.folds} folds>"


def cross_validate(fit: Any, *, folds: int = 5, rng: Seed = None) -> CrossValidation:
    """The held-out log score of a model, with whole units assigned to folds.

    Parameters
    ----------
    fit : PanelResults or a panel model
        It is fitted afresh, with its own search, to the units outside each fold.
    folds : int
    rng : Generator or int, optional
        The same value, or none, gives every model the same folds.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> round(mm.cross_validate(mm.MarkovChain(panel)).log_score, 1)
    -3.2
    """
    model = fit if isinstance(fit, PanelModel) else fit.model
    panel, generator = model.panel, np.random.default_rng(0 if rng is None else rng)
    require_panel(panel, "cross_validate")
    if model._needs_units:
        panel.require_units("cross_validate")
    if whole_number(folds, "folds", 2) > panel.n_sequences:
        raise ValueError(f"There are {folds} folds for {panel.n_sequences} sequence(s).")
    # Dealing the copies of a unit out in turn treats a frequency weight as repeated rows.
    order = generator.permutation(len(panel.units))
    dealt = np.empty(len(order))
    dealt[order] = panel.copies[order].cumsum()
    total = np.zeros(len(order))
    each = divide(panel.unit_weights, panel.copies)
    for fold in progress(range(folds), "Cross-validation"):
        held = (dealt + fold) // folds - (dealt - panel.copies + fold) // folds
        optimum = model._maximize(each * (panel.copies - held), None, generator, 300)
        if not optimum.converged:
            warn(f"The fit without fold {fold + 1} did not converge, so the log score may be too low.")
        logs = np.where(held > 0, model._sized(optimum.x)._likelihood.logpmf(optimum.x), 0)
        total += held * logs
    scores, weights = divide(total, panel.copies, np.nan), panel.unit_weights / panel.unit_weights.sum()
    used = weights > 0
    impossible = round(panel.copies[used & ~np.isfinite(scores)].sum())
    mean = -np.inf if impossible else float(weights[used] @ scores[used])
    error = (
        np.nan if impossible else float(np.sqrt((weights[used] ** 2 / panel.copies[used]) @ (scores[used] - mean) ** 2))
    )
    return CrossValidation(mean, error, pd.Series(scores, panel.units, name="log score"), impossible, folds)
