"""Results that leave blank whatever the data do not determine.

Along a flat direction of the likelihood an optimiser stays where it started. A value that changes along such a
direction shows that start, and is no estimate.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.data.panel import Panel
from memarkov.exchangeable.distribution import BlankValueError, ExchangeableDistribution
from memarkov.numerics.arrays import Matrix, dense, divide
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Simplices
from memarkov.results.likelihood import PanelResults

# A value is blank if it moves by more than this while an undetermined parameter moves by 1.
_MATERIAL = 1e-3


def with_undetermined(covariance: Covariance, space: Simplices, x: Array, groups: Array) -> Covariance:
    """Mark whole groups of probabilities as flat. The Hessian alone misses those that happen to rest at zero."""
    if not groups.any():
        return covariance
    flat = np.hstack([dense(covariance.flat), dense(space.directions(x, groups))])
    return replace(covariance, flat=flat, pinned=covariance.pinned & ~groups)


class BlankingResults(PanelResults):
    """Tables and forecasts are NaN where they depend on a direction in which the likelihood is flat."""

    def _flat_directions(self) -> Matrix | None:
        """Coordinates by directions. A model may say None where it has none, which saves the Hessian."""
        return self._model_based.flat

    @cached_property
    def _flat_direction(self) -> Array | None:
        """One direction that mixes all the flat ones. Parameters that the user fixed have none."""
        return _mixed(self._flat_directions()) if self.converged else None

    def _evaluate(self, function: Callable[[Array], Array]) -> Array:
        return self._evaluate_at(self._x, function)

    def _evaluate_at(self, x: Array, function: Callable[[Array], Array]) -> Array:
        value = function(x)
        if (direction := self._flat_direction) is None:
            return value
        space = self._layout.space
        # The step must be small beside every probability that it moves.
        relative = np.abs(divide(direction, x))[space.bounded].max(initial=1)
        step = max(1e-4 / relative, 1e-9)
        ahead = function(space.follow(x, step * direction))
        behind = function(space.follow(x, -step * direction))
        with np.errstate(invalid="ignore"):
            moves = np.abs(ahead - behind) / (2 * step) > _MATERIAL * np.maximum(np.abs(value), 1)
        return np.where(moves, np.nan, value)

    def _moved_with_stand_ins(self, x: Array, stand_ins: Array) -> Any:
        """Results at a refit, whose resample did not determine the coordinates that are NaN."""
        missing = np.isnan(x)
        if not missing.any():
            return super()._moved(x)
        x = np.where(missing, stand_ins, x)
        moved = super()._moved(x)
        moved._flat_direction = _mixed(self._layout.space.directions(x, missing))
        return moved

    def _logpmf(self, panel: Panel) -> Array:
        if panel is self.model.panel:
            return super()._logpmf(panel)
        return self._evaluate(lambda x: self.model._logpmf(x, panel))

    def distribution(self, length: int | None = None, *, at: Scenario = None) -> ExchangeableDistribution:
        """The fitted law of binary sequences of one length, by default the longest observed."""
        try:
            return super().distribution(length, at=at)
        except BlankValueError:
            raise ValueError(
                "The law of sequences of this length depends on parameters that the data do not determine. "
                "summary() lists them. Ask for a shorter length, or simplify the model."
            ) from None

    def _slot_table(self, slots: Array, index: pd.Index, columns: pd.Index, known: Array | bool = True) -> pd.DataFrame:
        table = super()._slot_table(slots, index, columns, known)
        if self._optimum is None:
            return table
        return table.mask(np.append(self._covariance.unidentified, [False, False])[slots], "")


def _mixed(directions: Matrix | None) -> Array | None:
    if directions is None:
        return None
    columns = dense(directions)
    sizes = np.abs(columns).max(axis=0, initial=0)
    if not sizes.any():
        return None
    # Unequal weights keep the effects of two directions from cancelling.
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(sizes))
    return columns @ divide(weights, sizes)
