"""What the additive and saturated models share: each is one exchangeable law, valid up to a fixed length."""

from functools import cached_property
from typing import Any

import numpy as np

from memarkov.aliases import Array, Scenario
from memarkov.base.model import Likelihood, PanelModel
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.exchangeable.redraw import redraw
from memarkov.numerics.arrays import blocks, bounds_of, divide
from memarkov.population.ensemble import Ensemble, UnknownRowError, draw_within


class LawModel(PanelModel):
    """A subclass sets `length` and gives the probability of each cell at that length."""

    length: int
    _longer = ""

    def _cell_law(self, x: Array) -> tuple[Array, Array]:
        """The cells (first-state indicators and move counts), and their probabilities given the first state."""
        raise NotImplementedError

    def _initial(self, x: Array) -> Array:
        raise NotImplementedError

    def _check_length(self, length: int) -> None:
        if length > self.length:
            raise ValueError(
                f"This {type(self).__name__} is a distribution only up to length {self.length}, and this needs "
                f"{length}. {self._longer}"
            )

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        raise ValueError(
            f"{type(self).__name__} describes sequences only up to length {self.length}, so it has no long run and no "
            "stationary distribution. Use occupancy(), or fit a mixture of chains."
        )

    @cached_property
    def _two_point_likelihoods(self) -> dict[int, Likelihood]:
        return {}

    def _given_start(self, x: Array, steps: int) -> Array:
        """P(state at step t | first state), from the likelihood of sequences seen only at those two steps."""
        self._check_length(steps + 1)
        n = len(self.panel.states)
        if not self.structure.known.all() and steps > 1:
            raise UnknownRowError
        if steps and steps not in self._two_point_likelihoods:
            bounds = bounds_of(np.repeat(np.arange(2, steps + 2), n * n))
            codes = np.full(bounds[-1], GAP, dtype=np.int16)
            codes[bounds[:-1]], codes[bounds[1:] - 1] = np.divmod(np.arange(steps * n * n) % (n * n), n)
            self._two_point_likelihoods[steps] = self._likelihood_of(
                Panel.from_codes(Sequences(codes, bounds, n), self.panel.states)
            )
        joint = (
            np.exp(self._two_point_likelihoods[steps].logpmf(x)).reshape(steps, n, n) if steps else np.zeros((0, n, n))
        )
        return np.concatenate(
            [np.eye(n)[None], self.structure.masked(divide(joint, joint.sum(axis=2, keepdims=True), np.nan))]
        )

    def _matrix(self, x: Array, steps: int, at: Scenario) -> Array:
        return self._given_start(x, steps)[-1]

    def _occupancy(self, x: Array, steps: int, start: int | None, at: Scenario) -> Array:
        initial = self._initial(x) if start is None else np.eye(len(self.panel.states))[start]
        table = initial[initial > 0] @ self._given_start(x, steps)[:, initial > 0]
        if np.isnan(table).any():
            raise ValueError("The fit says nothing of units that start in that state.")
        return table

    def _draw(
        self, x: Array, source: Panel, bounds: Array, first: Array | None, at: Scenario, rng: np.random.Generator
    ) -> Array:
        lengths, n = np.diff(bounds), len(source.states)
        self._check_length(lengths.max())
        cells, chances = self._cell_law(x)
        first = rng.choice(n, len(lengths), p=self._initial(x)) if first is None else first
        chosen, parts = draw_within(cells[:, :n].T * chances, first, rng), []
        for block in blocks(len(first), n * n + self.length, budget=1 << 22):
            rows = redraw(first[block], cells[chosen[block], n:].reshape(-1, n, n), rng).T
            parts.append(rows[np.arange(self.length) < lengths[block, None]])
        return np.concatenate(parts)

    def _central_moments(self, x: Array, k: Array, r: Array, at: Scenario) -> Any:
        raise ValueError("A saturated law has Cov only as moment estimates: use distribution().cov().")
