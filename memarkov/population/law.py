"""A population that follows one exchangeable law up to a fixed length, as in the additive and saturated models."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel import Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.exchangeable.redraw import redraw
from memarkov.likelihood.rows import Likelihood
from memarkov.numerics.arrays import blocks, bounds_of, divide
from memarkov.population.base import Population, Source
from memarkov.population.ensemble import UnknownRowError
from memarkov.population.walks import Cast, draw_within


@dataclass(frozen=True)
class Horizon:
    """How far a model's law reaches.

    Attributes
    ----------
    model_name : str
    length : int
    remedy : str
        What to do about a longer need.
    two_point_likelihoods : dict
        By horizon, the likelihood of sequences that are seen only at their ends. `derive` asks for it many times.
    """

    model_name: str
    length: int
    remedy: str
    two_point_likelihoods: dict[int, Likelihood] = field(default_factory=dict)

    def check(self, length: int) -> None:
        """Refuse a length that the law does not reach."""
        if length > self.length:
            raise ValueError(
                f"This {self.model_name} is a distribution only up to length {self.length}, and this needs {length}. "
                f"{self.remedy}"
            )


class LawPopulation(Population):
    """A subclass gives the distribution of the first state, and of the cells at the horizon."""

    def __init__(self, model: Source, x: Array, horizon: Horizon) -> None:
        super().__init__(model, x)
        self.horizon = horizon

    @abstractmethod
    def initial(self) -> Array:
        """The distribution of the first state."""

    @abstractmethod
    def cell_law(self) -> tuple[Array, Array]:
        """The cells, as rows of first-state indicators and move counts, and their chances given the first state."""

    def ensemble(self) -> NoReturn:
        raise ValueError(
            f"{self.horizon.model_name} describes sequences only up to length {self.horizon.length}, so it has no long "
            "run and no stationary distribution. Use occupancy(), or fit a mixture of chains."
        )

    def _two_point_likelihood(self, steps: int) -> Likelihood:
        """Of every sequence that is seen only at step 0 and at one later step, by that step, first and last state."""
        known = self.horizon.two_point_likelihoods
        if steps not in known:
            n = self.n_states
            later, first, last = np.indices((steps, n, n)).reshape(3, -1)
            bounds = bounds_of(later + 2)
            codes = np.full(bounds[-1], GAP, dtype=np.int16)
            codes[bounds[:-1]] = first
            codes[bounds[1:] - 1] = last
            panel = Panel.from_codes(Sequences(codes, bounds, n), self.model.panel.states)
            known[steps] = self.model.likelihood_on(panel)
        return known[steps]

    def _given_start(self, steps: int) -> Array:
        """The distribution of the state at each step, (steps + 1, first states, states)."""
        self.horizon.check(steps + 1)
        structure = self.model.structure
        if steps > 1 and not structure.known.all():
            raise UnknownRowError
        at_start = np.eye(self.n_states)[None]
        if steps == 0:
            return at_start
        joint = np.exp(self._two_point_likelihood(steps).logpmf(self.x)).reshape(steps, self.n_states, -1)
        later = divide(joint, joint.sum(axis=2, keepdims=True), np.nan)
        return np.concatenate([at_start, structure.masked(later)])

    def matrix(self, steps: int) -> Array:
        return self._given_start(steps)[-1]

    def occupancy(self, steps: int, start: Array | None) -> Array:
        initial = self.initial() if start is None else start
        occurs = initial > 0
        table = initial[occurs] @ self._given_start(steps)[:, occurs]
        if np.isnan(table).any():
            raise ValueError("The fit says nothing of units that start in that state.")
        return table

    def draw(self, cast: Cast, rng: np.random.Generator) -> Array:
        """Each unit gets a cell, and then one of the cell's sequences, which are equally likely."""
        n = self.n_states
        lengths = cast.positions.lengths
        self.horizon.check(lengths.max())
        cells, chances = self.cell_law()
        is_first, counts = np.split(cells, [n], axis=1)
        first = cast.first_states(self.initial(), rng)
        chosen = draw_within(is_first.T * chances, first, rng)
        parts = []
        for block in blocks(len(first), n * n + self.horizon.length, budget=1 << 22):
            rows = redraw(first[block], counts[chosen[block]].reshape(-1, n, n), rng).T
            parts.append(rows[np.arange(self.horizon.length) < lengths[block, None]])
        return np.concatenate(parts)
