"""The results of the beta mixture."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse.csgraph import shortest_path

from memarkov.aliases import Array, Scenario
from memarkov.arguments import check_alpha
from memarkov.data.frames import product_index
from memarkov.data.panel import Panel
from memarkov.likelihood.layout import with_constants
from memarkov.models.beta import dirichlet
from memarkov.models.undetermined import BlankingResults
from memarkov.numerics.arrays import Matrix, Seed, divide
from memarkov.report.text import listing
from memarkov.results import boundary
from memarkov.results.likelihood import MAX_STATES_IN_SUMMARY

if TYPE_CHECKING:
    from memarkov.models.beta.model import MatrixBetaMixture


class BetaResults(BlankingResults, kind="beta mixture"):
    """The results of a `MatrixBetaMixture`.

    A row's dispersion shows only in units that move from that state twice, and only if the row has more than one
    destination. Otherwise it is NaN, and so is every value that depends on it.
    """

    model: "MatrixBetaMixture"

    @cached_property
    def _unseen(self) -> Array:
        """By origin: whether the data say nothing of the row's dispersion."""
        if self._optimum is None:
            return np.zeros(len(self.model.panel.states), dtype=bool)
        return self.model._unseen_dispersions(self._x, self.model.panel.weights)

    @cached_property
    def _unknown(self) -> Array:
        """The origins whose unseen dispersion can matter: those with more than one destination."""
        return np.flatnonzero(self._unseen & (self.model._rows(self._x)[0].max(axis=1) < 1))

    @cached_property
    def _zero_costs(self) -> Array:
        # With few units, the loss from a dispersion soon levels off.
        costs = super()._zero_costs
        slots = self.model.dispersion_slots[:, 1]
        return boundary.matched_costs(self.model, self._x, costs, slots[slots >= 0])

    def _flat_directions(self) -> Matrix | None:
        # Without gaps, only an unseen dispersion can be flat.
        return super()._flat_directions() if self.model.panel.sequences.has_gaps else None

    def _evaluate(self, function: Callable[[Array], Array]) -> Array:
        """A value depends on a dispersion if it differs between 0 and 1. With the others at 0, both are exact."""
        value = self._evaluate_at(self._point, function)
        if not len(self._unknown):
            return value
        chain = self.model._with_dispersion(self._x, slice(None), 0)
        without = function(chain)
        for origin in self._unknown:
            fully = function(self.model._with_dispersion(chain, origin, 1))
            value = np.where(np.isclose(fully, without, rtol=1e-8, atol=1e-11, equal_nan=True), value, np.nan)
        return value

    @property
    def _point(self) -> Array:
        """The estimate with its unseen dispersions at 0, where they add no error of integration."""
        return self.model._with_dispersion(self._x, self._unseen, 0)

    def _moved(self, x: Array) -> Any:
        missing = np.isnan(with_constants(x)[self.model.dispersion_slots[:, 1]])
        moved = self._moved_with_stand_ins(self.model._with_dispersion(x, missing, 0), self._x)
        moved._unseen = self._unseen | missing
        # Near the estimate a blank would only narrow an interval, so only a refit leaves any.
        moved._unknown = np.intersect1d(moved._unknown, np.flatnonzero(missing))
        return moved

    @property
    def dispersion(self) -> pd.Series:
        """For each origin, the correlation of two moves of one unit: 1 / (1 + the sum of the row's `alpha`)."""
        values = self._evaluate_at(self._x, lambda x: self.model._rows(x)[1])
        shown = (self.model.dispersion_slots[:, 1] >= 0) & ~self._unseen
        return pd.Series(np.where(shown, values, np.nan), self._origins(), name="dispersion")

    @property
    def alpha(self) -> pd.DataFrame:
        """The Dirichlet parameters, infinite at zero dispersion.

        With two states, the paper's alpha for a row is its diagonal entry, and its beta is the other.
        """
        mean = self._evaluate_at(self._x, lambda x: self.model._rows(x)[0])
        dispersion = self.dispersion.to_numpy()[:, None]
        alpha = np.where(mean > 0, divide(mean * (1 - dispersion), dispersion, np.inf), 0)
        return self._by_origin(np.where(np.isnan(mean + dispersion), np.nan, alpha))

    def _limit(self, x: Array, at: Scenario) -> Array:
        mean, dispersion = self.model._rows(x)
        if len(mean) == 2 and mean.min() > 0 and (dispersion > 1e-3).all() and (dispersion < 1).all():
            return dirichlet.binary_stationary(mean, dispersion)
        return super()._limit(x, at)

    def spell_lengths(self, at: Scenario = None) -> pd.Series:
        """The mean length of an unbroken stay. It is infinite if the row's leaving `alpha` sum to 1 or less."""
        self._checked(at)
        lengths = self._evaluate(lambda x: dirichlet.mean_spells(*self.model._rows(x)))
        return pd.Series(np.where(self.model.structure.known, lengths, np.nan), self._origins(), name="mean spell")

    def mean_first_passage(self, at: Scenario = None) -> pd.DataFrame:
        """The mean steps to first reach each state, or to return to it. Two states only, unless nobody differs."""
        mean, dispersion = self.model._rows(self._point)
        if not dispersion.any():
            return super().mean_first_passage(at)
        if len(mean) > 2:
            raise ValueError(
                "Under Dirichlet rows a mean passage time is often infinite and has no stable estimate. "
                "Use first_passage()."
            )
        spells, leave = self.spell_lengths(at).to_numpy(), 1 - mean.diagonal()
        back = 1 + leave * np.where(leave > 0, spells[::-1], 0) + 0 * self.transition_matrix().to_numpy()[:, 0]
        return self._by_origin(np.array([[back[0], spells[0]], [spells[1], back[1]]]))

    def unit_matrices(self, panel: Any = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Each unit's own transition probabilities given its history: posterior `mean`, `lower` and `upper`.

        The rows are (unit, from, to). The intervals take the fitted mixing law as known.
        """
        panel = self._new_panel(panel)
        tails = (check_alpha(alpha) / 2, 1 - alpha / 2)
        known = np.repeat(self.model.structure.known, len(panel.states))

        def by_pattern(x: Array) -> Array:
            shares, posterior, _ = self.model._posterior(x, panel)
            a = posterior.reshape(len(posterior), -1)
            b = (posterior.sum(axis=2, keepdims=True) - posterior).reshape(a.shape)
            mean = shares @ (a / (a + b))
            columns = [mean, *(_mixed_quantile(shares, a, b, tail) for tail in tails)]
            return np.where(known & (mean.sum(axis=1, keepdims=True) > 0), columns, np.nan)

        values = self._evaluate(by_pattern)[:, panel.sequences.patterns.index]
        rows = product_index([panel.units, panel.states, panel.states], [panel.unit_name, "from", "to"])
        return pd.DataFrame(values.reshape(3, -1).T, rows, ["mean", "lower", "upper"])

    def simulate(
        self,
        n_units: int | None = None,
        length: int | None = None,
        *,
        start: Any = None,
        at: Scenario = None,
        rng: Seed = None,
    ) -> Panel:
        """A panel drawn from the fit, as for any model. It is refused if it would need a dispersion that is NaN."""
        drawn = super().simulate(n_units, length, start=start, at=at, rng=rng)
        if not len(self._unknown):
            return drawn
        possible = self.model._rows(self._x)[0] > 0
        distance = shortest_path(possible.astype(float), unweighted=True)
        starts = self.model._initial(self._x) > 0 if start is None else drawn.sequences.first[:1]
        for origin in self._unknown:
            # The shortest sequence that arrives, leaves, comes back and leaves again.
            shortest = distance[starts, origin].min() + distance[possible[origin], origin].min() + 3
            if drawn.max_length >= shortest:
                name = self.model.structure.names[origin]
                raise ValueError(
                    f"Sequences of {shortest:.0f} or more states depend on dispersion[{name}], which the data do not "
                    f"determine: no unit moved twice from {name}. Simulate shorter ones, merge that state with "
                    "another, or choose a value with model.fix()."
                )
        return drawn

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        model = self.model
        if len(model.panel.states) > MAX_STATES_IN_SUMMARY:
            return []
        slots = np.column_stack([model.matrix_slots, model.dispersion_slots[:, 1]])
        table = self._slot_table(
            slots, self._origins(), pd.Index([*model.panel.states, "dispersion"]), model.structure.known
        )
        return [
            ("Mean transition matrix (standard errors), origins by destinations", table),
            ("Dirichlet parameters", self.alpha),
        ]

    def _notes(self) -> list[str]:
        notes = [
            "A row's dispersion is the correlation of two moves of one unit from that state. "
            "At 0, all units share the row."
        ]
        if len(self._unknown):
            names = listing(self.model.structure.names[origin] for origin in self._unknown)
            notes.append(f"No unit moved twice from {names}, so whatever depends on the dispersion there is blank.")
        return notes


def _mixed_quantile(shares: Any, a: Array, b: Array, level: float) -> Array:
    """Quantiles of mixtures of Beta(a, b): exact for one component, and by bisection for several."""
    pairs, which = np.unique(a + 1j * b, return_inverse=True)
    single = np.where(pairs.real * pairs.imag > 0, special.betaincinv(pairs.real, pairs.imag, level), pairs.real > 0)
    result = shares @ single[which.reshape(a.shape)]
    mixed = np.flatnonzero(np.diff(shares.indptr) > 1)
    if len(mixed):
        part = shares[mixed]
        owner, a, b = np.repeat(np.arange(len(mixed)), np.diff(part.indptr)), a[part.indices], b[part.indices]
        low, width = np.zeros((len(mixed), a.shape[1])), 1.0
        for _ in range(24):
            width /= 2
            below = np.where(a * b > 0, special.betainc(a, b, low[owner] + width), a == 0)
            low += width * (np.add.reduceat(below * part.data[:, None], part.indptr[:-1]) < level)
        result[mixed] = np.where(result[mixed] % 1 == 0, result[mixed], low + width / 2)
    return result
