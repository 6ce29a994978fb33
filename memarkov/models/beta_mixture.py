"""The mixture in which every unit has its own matrix, with beta or Dirichlet rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from memarkov.base.checks import check_alpha, check_size
from memarkov.base.ensemble import Ensemble, power, rows_of, walk
from memarkov.base.layout import ONE, ZERO, LayoutBuilder, with_constants
from memarkov.base.model import PanelModel, Scenario
from memarkov.base.results import MAX_STATES_IN_SUMMARY, PanelResults
from memarkov.data.completions import share_out
from memarkov.data.frames import product_index
from memarkov.data.panel import Panel
from memarkov.models import dirichlet
from memarkov.models.beta_likelihood import BetaLikelihood
from memarkov.models.products import log_products
from memarkov.numerics.arrays import Array, blocks, dense, divide
from memarkov.numerics.newton import Optimum, maximize_on_simplices

_FORECAST_DRAWS = 2_000


class BetaResults(PanelResults, kind="beta mixture"):
    """The results of a `MatrixBetaMixture`."""

    model: "MatrixBetaMixture"

    @property
    def dispersion(self) -> pd.Series:
        """For each origin, the correlation of two moves of one unit: 1 / (1 + the sum of the row's `alpha`)."""
        values = np.where(self.model.dispersion_slots[:, 1] >= 0, self.model._rows(self._x)[1], np.nan)
        return pd.Series(values, self._origins(), name="dispersion")

    @property
    def alpha(self) -> pd.DataFrame:
        """The Dirichlet parameters, infinite at zero dispersion.

        With two states, the paper's alpha for a row is its diagonal entry, and its beta is the other.
        """
        mean, dispersion = self.model._rows(self._x)[0], self.dispersion.to_numpy()[:, None]
        return self._by_origin(np.where(mean > 0, divide(mean * (1 - dispersion), dispersion, np.inf), 0 * dispersion))

    def _limit(self, x: Array, at: Scenario) -> Array:
        mean, dispersion = self.model._rows(x)
        if len(mean) == 2 and mean.min() > 0 and (dispersion > 1e-3).all() and (dispersion < 1).all():
            return dirichlet.binary_stationary(mean, dispersion)
        return super()._limit(x, at)

    def spell_lengths(self, at: Scenario = None) -> pd.Series:
        """The mean length of an unbroken stay. It is infinite if the row's leaving `alpha` sum to 1 or less."""
        self._checked(at)
        mean, dispersion = self.model._rows(self._x)
        margin = (1 - dispersion) * (1 - mean.diagonal()) - dispersion
        lengths = np.where(margin > 0, divide(1 - 2 * dispersion, margin), np.where(mean.diagonal() > 0, np.inf, 1))
        return pd.Series(np.where(self.model.structure.known, lengths, np.nan), self._origins(), name="mean spell")

    def mean_first_passage(self, at: Scenario = None) -> pd.DataFrame:
        """The mean steps to first reach each state, or to return to it. Two states only, unless nobody differs."""
        mean, dispersion = self.model._rows(self._x)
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
        shares, posterior, index = self.model._posterior(self._x, panel)
        n, tails = len(panel.states), (check_alpha(alpha) / 2, 1 - alpha / 2)
        a, b = (
            part.reshape(len(posterior), -1) for part in (posterior, posterior.sum(axis=2, keepdims=True) - posterior)
        )
        mean = shares @ (a / (a + b))
        columns = {"mean": mean} | {
            name: _mixed_quantile(shares, a, b, q) for name, q in zip(("lower", "upper"), tails, strict=True)
        }
        known = np.repeat(self.model.structure.known, n) & (mean.sum(axis=1, keepdims=True) > 0)
        rows = product_index([panel.units, panel.states, panel.states], [panel.unit_name, "from", "to"])
        return pd.DataFrame(
            {name: np.where(known, values, np.nan)[index].ravel() for name, values in columns.items()}, rows
        )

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
        return [
            "A row's dispersion is the correlation of two moves of one unit from that state. "
            "At 0, all units share the row."
        ]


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


class MatrixBetaMixture(PanelModel):
    """Each unit follows its own chain, whose rows are independent beta or Dirichlet draws.

    The parameters are the mean matrix and, for each row, a dispersion from 0 (one chain for all) to 1.

    Parameters
    ----------
    panel : Panel
    conditional, absorbing, forbidden, gaps
        As in `MarkovChain`.

    Examples
    --------
    >>> import memarkov as mm
    >>> fit = mm.MatrixBetaMixture.from_formula("union ~ 1", mm.datasets.load_union(), unit="nr", time="year").fit()
    >>> round(fit.llf, 3)
    -1632.395
    """

    results_class = BetaResults
    _likelihood: BetaLikelihood

    def __init__(
        self,
        panel: Panel,
        *,
        conditional: bool = False,
        absorbing: Sequence[Any] | None = None,
        forbidden: Sequence[tuple[Any, Any]] | None = None,
        gaps: str = "exact",
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        if self.panel.max_length < 3:
            raise ValueError("Dispersion shows only in sequences of three or more states. Use MarkovChain.")
        structure, builder = self.structure, LayoutBuilder()
        check_size(int(structure.moves.sum()), "Merge rare states.")
        self.initial_slots = np.full(len(panel.states), ONE) if self.conditional else structure.initial_slots(builder)
        self.matrix_slots = structure.matrix_slots(builder)
        self.dispersion_slots = np.array(
            [
                builder.simplex([f"1 - dispersion[{name}]", f"dispersion[{name}]"]) if moves.sum() > 1 else [ONE, ZERO]
                for name, moves in zip(structure.names, structure.moves, strict=True)
            ]
        )
        self._set_layout(builder.build())
        self._likelihood = self._likelihood_of(self.panel)

    def _likelihood_of(self, panel: Panel) -> BetaLikelihood:
        return BetaLikelihood(
            panel.sequences, self.structure.moves, self.initial_slots, self.matrix_slots, self.dispersion_slots
        )

    def _rows(self, x: Array) -> tuple[Array, Array]:
        """The mean matrix and the dispersions."""
        table = with_constants(x)
        return table[self.matrix_slots], table[self.dispersion_slots[:, 1]]

    def _start(self, dispersion: float = 0.1) -> Array:
        n, x = len(self.panel.states), np.zeros(len(self.layout) + 2)
        x[np.append(self.initial_slots, self.matrix_slots)] = (
            self.panel.totals[: n + n * n] + 0.1 * self.panel.sequences.has_gaps
        )
        x[self.dispersion_slots] = 1 - dispersion, dispersion
        return self.layout.space.normalise(x[:-2])

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        objective, space = self._objective_with(weights), self.layout.space
        best = maximize_on_simplices(objective, space, self._start() if start is None else start, maxiter)
        if start is None:
            # A row can peak both at zero dispersion and far from it. The rows barely interact, so try each alone.
            dispersion = self._rows(best.x)[1]
            for a in np.flatnonzero(self.dispersion_slots[:, 1] >= 0):
                for other in (0.0, 0.3, 0.7, 1.0):
                    row, x = (np.append(self.matrix_slots[a], self.dispersion_slots[a]), np.append(best.x, [0, 0]))
                    x[row] = with_constants(self._start(other) if other == 0 else best.x)[row]
                    x[self.dispersion_slots[a]] = 1 - other, other
                    if other != dispersion[a] and objective.value(x[:-2]) > best.value + 1e-8:
                        best = maximize_on_simplices(objective, space, x[:-2], maxiter)
        # A row with one destination says nothing of its dispersion.
        x = np.append(best.x, [0, 0])
        x[self.dispersion_slots[self._rows(best.x)[0].max(axis=1) == 1]] = 1, 0
        return replace(best, x=x[:-2])

    def _initial(self, x: Array) -> Array:
        return self._first_shares if self.conditional else with_constants(x)[self.initial_slots]

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        weights, matrices = dirichlet.quadrature(*self._rows(x))
        return Ensemble(weights, np.tile(self._initial(x), (len(weights), 1)), self.structure.masked(matrices))

    def _matrix(self, x: Array, steps: int, at: Scenario) -> Array:
        return self.structure.masked(self._rows(x)[0]) if steps == 1 else super()._matrix(x, steps, at)

    def _draw(
        self, x: Array, source: Panel, bounds: Array, first: Array | None, at: Scenario, rng: np.random.Generator
    ) -> Array:
        alpha, n, parts = dirichlet.concentrations(*self._rows(x)), len(source.states), []
        first = rng.choice(n, len(bounds) - 1, p=self._initial(x)) if first is None else first
        for block in blocks(len(first), n * n, budget=1 << 21):
            own = self.structure.masked(
                dirichlet.draw_rows(np.broadcast_to(alpha, (block.stop - block.start, n, n)), rng)
            )
            inner = bounds[block.start : block.stop + 1] - bounds[block.start]
            parts.append(walk(inner, first[block, None], n, rows_of(own, np.arange(len(own))), rng))
        return np.concatenate(parts)

    def _posterior(self, x: Array, panel: Panel) -> tuple[Any, Array, Array]:
        """Each pattern's posterior over completions, their Dirichlet parameters, and each unit's pattern."""
        likelihood, n = (self._likelihood if panel is self.panel else self._likelihood_of(panel), len(panel.states))
        cells = dense(likelihood.completions.cells)[:, n:].reshape(-1, n, n)
        if likelihood.paths is None:
            shares = sparse.eye_array(len(cells), format="csr")
        else:
            shares = share_out(likelihood.paths, log_products(likelihood.patterns.counts, likelihood.factors(x)))[1]
        return shares, dirichlet.concentrations(*self._rows(x)) + cells, panel.sequences.patterns.index

    def _forecast(self, x: Array, panel: Panel, steps: int, at: Scenario) -> Array:
        """Exact where the sum over the steps between is small, and otherwise by drawing each unit's matrix."""
        shares, posterior, index = self._posterior(x, panel)
        n, last = len(panel.states), np.zeros(shares.shape[0], dtype=np.int64)
        last[index] = panel.sequences.last
        owner = np.repeat(np.arange(len(last)), np.diff(shares.indptr))
        table = np.empty((len(owner), n))
        exact = float(n) ** steps <= 5_000
        if n == 2 and not exact:
            return super()._forecast(x, panel, steps, at)
        rng, unknown = np.random.default_rng(0), np.where(self.structure.known, 1.0, np.nan)
        for block in blocks(len(owner), n**steps if exact else _FORECAST_DRAWS * n * n, budget=1 << 20):
            alpha, state = posterior[shares.indices[block]], last[owner[block]]
            if exact:
                table[block] = dirichlet.urn_forecast(alpha * unknown[:, None], state, steps)
            else:
                own = self.structure.masked(dirichlet.draw_rows(np.repeat(alpha, _FORECAST_DRAWS, axis=0), rng))
                table[block] = (
                    power(own, steps).reshape(len(alpha), -1, n, n).mean(axis=1)[np.arange(len(alpha)), state]
                )
        mixed = (
            sparse.csr_array((shares.data, np.arange(len(owner)), shares.indptr), shape=(len(last), len(owner))) @ table
        )
        return np.where(mixed.sum(axis=1, keepdims=True) > 0, mixed, np.nan)[index]
