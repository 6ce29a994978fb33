"""Priors for regression coefficients, and their form on one block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from memarkov.aliases import Array


@dataclass(frozen=True)
class NormalPrior:
    """Independent normal priors with mean zero that do not depend on the covariates' units.

    Parameters
    ----------
    scale : float
        The standard deviation of a slope's effect over two standard deviations of its column, or between the
        two values of an indicator.
    intercept_scale : float
        The standard deviation of each intercept, with the columns centred.
    """

    scale: float = 2.5
    intercept_scale: float = 5.0

    def __post_init__(self) -> None:
        if not (0 < self.scale < np.inf and 0 < self.intercept_scale < np.inf):
            raise ValueError("The scales of a NormalPrior must be positive and finite.")


@dataclass(frozen=True)
class ExponentialPrior:
    """Alamuti and Meshkani's independent exponential priors, which force every coefficient above zero.

    Parameters
    ----------
    rate : float, list or dict
        One rate; one for each column of the design, or for each coefficient; or a dict or Series keyed by
        column or coefficient name.
    """

    rate: Any = 1.0

    def __post_init__(self) -> None:
        values = np.asarray(
            list(dict(self.rate).values()) if isinstance(self.rate, Mapping | pd.Series) else self.rate, dtype=float
        )
        if not (values.size and np.isfinite(values).all() and (values > 0).all()):
            raise ValueError(f"The rates of an ExponentialPrior must be positive and finite, not {self.rate!r}.")

    def rates(self, names: list[str], columns: Array, column_names: list[str]) -> Array:
        """A rate for each of the named coefficients, which act on these columns of the design."""
        if isinstance(self.rate, Mapping | pd.Series):
            given = dict(self.rate)
            if unknown := given.keys() - {*names, *column_names}:
                raise ValueError(
                    f"rate names {sorted(unknown)[0]!r}, which is no coefficient or column. "
                    f"The columns are {column_names}."
                )
            rates = np.array(
                [given.get(name, given.get(column_names[c], np.nan)) for name, c in zip(names, columns, strict=True)]
            )
            if np.isnan(rates).any():
                raise ValueError(f"rate has no entry for {names[np.isnan(rates).argmax()]}.")
            return rates
        rates = np.asarray(self.rate, dtype=float).ravel()
        if len(rates) not in (1, len(names), len(column_names)):
            raise ValueError(
                f"rate has {len(rates)} entries, for {len(column_names)} columns and {len(names)} coefficients."
            )
        return rates[columns] if len(rates) == len(column_names) != len(names) else np.broadcast_to(rates, len(names))


Prior: TypeAlias = NormalPrior | ExponentialPrior


@dataclass(frozen=True)
class BlockPrior:
    """Independent priors on `standardise @ theta`: normal, or exponential with these scales as means.

    Empirical Bayes moves the log scales by `scale_map @ h` and the locations by `location_map @ h`.
    """

    positive: bool
    standardise: Array
    location: Array
    scale: Array
    scale_map: Array
    location_map: Array

    def shifted(self, h: Array) -> "BlockPrior":
        return replace(
            self, scale=self.scale * np.exp(self.scale_map @ h), location=self.location + self.location_map @ h
        )

    def _z(self, theta: Array) -> Array:
        return (theta @ self.standardise.T - self.location) / self.scale

    def log_density(self, theta: Array) -> Array:
        z, constant = self._z(theta), np.linalg.slogdet(self.standardise)[1] - np.log(self.scale).sum()
        if self.positive:
            return np.where(z.min(axis=-1) > 0, constant - z.sum(axis=-1), -np.inf)
        return constant - ((z**2).sum(axis=-1) + z.shape[-1] * np.log(2 * np.pi)) / 2

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        rows = self.standardise / self.scale[:, None]
        return (-rows.sum(axis=0), np.zeros(rows.shape)) if self.positive else (-self._z(theta) @ rows, -rows.T @ rows)

    def hyper_gradient(self, theta: Array, weights: Array) -> Array:
        """The weighted mean of the gradient of the log-density in h."""
        z = self._z(theta)
        if self.positive:
            return (weights @ z - 1) @ self.scale_map
        return (weights @ z**2 - 1) @ self.scale_map + (weights @ z / self.scale) @ self.location_map
