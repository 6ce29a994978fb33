"""Class mixtures of a given size, which are fitted by the search."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.arguments import whole_number
from memarkov.estimation.class_search import search, search_again
from memarkov.likelihood.mixture import MixtureObjective
from memarkov.models.classes.classes import ClassMixture
from memarkov.numerics.arrays import Seed
from memarkov.numerics.newton import Optimum
from memarkov.variance.draws import read_error_model


class SearchedMixture(ClassMixture):
    """A class mixture whose `fit` searches for the best of many optima."""

    def fit(
        self,
        start_params: Any = None,
        *,
        n_starts: int | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        maxiter: int = 300,
        rng: Seed = None,
        disp: bool = False,
    ) -> Any:
        """Search for the best fit, with an effort that adapts to the problem.

        Parameters
        ----------
        n_starts : int, optional
            The size of the first batch of random starts. Raise it to check a hard problem.
        start_params, cov_type, cov_kwds, maxiter, rng, disp
            As in `MarkovChain.fit`.
        """
        if n_starts is None:
            return super().fit(start_params, cov_type=cov_type, cov_kwds=cov_kwds, maxiter=maxiter, rng=rng)
        if start_params is not None:
            raise ValueError("Give start_params or n_starts, not both.")
        errors, generator = (
            read_error_model(self.panel, cov_type, cov_kwds),
            np.random.default_rng(0 if rng is None else rng),
        )
        return self._results(
            self._search(self.panel.weights, generator, maxiter, whole_number(n_starts, "n_starts")), errors
        )

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        if start is None:
            return self._search(weights, rng, maxiter)
        return self._tidied(super()._maximize(weights, start, rng, maxiter), weights, maxiter)

    def _search(
        self,
        weights: Array | None,
        rng: np.random.Generator,
        maxiter: int,
        n_starts: int | None = None,
        seeds: list[Array] | None = None,
    ) -> Optimum:
        objective: Any = self._objective_with(weights)
        return self._tidied(search(objective, self.layout, rng, maxiter, n_starts, seeds or []), weights, maxiter)

    def _tidied(self, optimum: Optimum, weights: Array | None, maxiter: int) -> Optimum:
        """Give the rows that a class never leaves the pooled values, and order the classes."""
        objective: Any = self._objective_with(weights)
        slots, space = self.slots.matrices(self.slots.tables), self.layout.space
        idle = (objective.likelihood.departures(optimum.x, objective.weights) <= 1e-7)[..., None] & (slots >= 0)
        if idle.any():
            x = optimum.x.copy()
            x[slots[idle]] = self._pooled()[slots[idle]]
            again = super()._maximize(weights, space.normalise(x), np.random.default_rng(0), maxiter)
            optimum = replace(again, iterations=optimum.iterations + again.iterations, details=optimum.details)
        return replace(optimum, x=self._ordered(optimum.x))

    def _ordered(self, x: Array) -> Array:
        return x

    def _matched(self, x: Array, reference: Array, objective: MixtureObjective) -> Array:
        """`x` with its classes renamed after those of `reference`, if they can trade places."""
        return x

    def _refit(self, weights: Array, x: Array, rng: np.random.Generator) -> Optimum:
        """A resample may peak far from the estimate. Climbing from there alone would hide that, so this searches."""
        objective: Any = self._objective_with(weights)
        optimum = search_again(objective, self.layout, rng, x)
        point = self._matched(optimum.x, x, objective)
        labels = pd.Index(self.class_labels, name="class")
        details: dict[str, Any] = {"undetermined": self._unused(point, objective)}
        if len(labels) > 1:
            details["agreement"] = pd.Series(objective.agreement(x, point).diagonal(), labels)
        return replace(optimum, x=point, details=details)
