"""The mixture in which every unit has its own matrix, with beta or Dirichlet rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from memarkov.aliases import Array, Scenario
from memarkov.arguments import check_size
from memarkov.base.model import PanelModel
from memarkov.data.panel import Panel
from memarkov.likelihood.completions import share_out
from memarkov.likelihood.layout import ONE, ZERO, LayoutBuilder, with_constants
from memarkov.likelihood.products import log_products
from memarkov.models.beta import dirichlet
from memarkov.models.beta.likelihood import BetaLikelihood
from memarkov.models.beta.results import BetaResults
from memarkov.models.undetermined import with_undetermined
from memarkov.numerics.arrays import blocks, dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Objective, Optimum, maximize_on_simplices
from memarkov.population.ensemble import Ensemble, power, rows_of, walk

_FORECAST_DRAWS = 2_000
# An expected number of units that counts as none.
_NOBODY = 1e-8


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
        objective = self._objective_with(weights)
        best = maximize_on_simplices(objective, self.layout.space, self._start() if start is None else start, maxiter)
        return self._tidied(self._try_other_peaks(objective, best, maxiter) if start is None else best)

    def _try_other_peaks(self, objective: Objective, best: Optimum, maxiter: int) -> Optimum:
        """A row can peak both at zero dispersion and far from it. The rows barely interact, so try each alone."""
        dispersion = self._rows(best.x)[1]
        pooled = self._start()
        for a in np.flatnonzero(self.dispersion_slots[:, 1] >= 0):
            row = self._coordinates(self.matrix_slots[a])
            for other in (0.0, 0.3, 0.7, 1.0):
                x = self._with_dispersion(np.where(row, pooled, best.x) if other == 0 else best.x, a, other)
                if other != dispersion[a] and objective.value(x) > best.value + 1e-8:
                    best = maximize_on_simplices(objective, self.layout.space, x, maxiter)
        return best

    def _tidied(self, best: Optimum) -> Optimum:
        """With one destination the dispersion changes nothing, and at 0 it costs nothing to integrate over."""
        return replace(best, x=self._with_dispersion(best.x, self._rows(best.x)[0].max(axis=1) == 1, 0))

    def _with_dispersion(self, x: Array, origins: Any, value: float) -> Array:
        table = with_constants(x)
        table[self.dispersion_slots[origins]] = 1 - value, value
        return table[:-2]

    def _coordinates(self, slots: Array) -> Array:
        """The mask of the coordinates in some slots."""
        mask = np.zeros(len(self.layout) + 2, dtype=bool)
        mask[slots] = True
        return mask[:-2]

    def _unseen_dispersions(self, x: Array, weights: Array | None) -> Array:
        """By origin: whether the row has a dispersion, on which the likelihood does not depend."""
        repeated = self._likelihood.units_moving(x, weights, times=2) > _NOBODY
        one_destination = self._rows(x)[0].max(axis=1) == 1
        return (self.dispersion_slots[:, 1] >= 0) & (one_destination | ~repeated)

    def _covariance(self, x: Array) -> Covariance:
        unseen = self._coordinates(self.dispersion_slots[self._unseen_dispersions(x, self.panel.weights)])
        return with_undetermined(super()._covariance(x), self.layout.space, x, unseen)

    def _refit(self, weights: Array, x: Array, rng: np.random.Generator) -> Optimum:
        objective = self._objective_with(weights)
        nearest = maximize_on_simplices(objective, self.layout.space, x)
        optimum = self._tidied(self._try_other_peaks(objective, nearest, 300))
        never_left = self._likelihood.units_moving(optimum.x, weights, times=1) <= _NOBODY
        undetermined = self._coordinates(self.matrix_slots[never_left])
        undetermined |= self._coordinates(self.dispersion_slots[self._unseen_dispersions(optimum.x, weights)])
        return replace(optimum, details={"undetermined": undetermined}) if undetermined.any() else optimum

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
        finite = dirichlet.finite_law(*self._rows(x))
        rng, unknown = np.random.default_rng(0), np.where(self.structure.known, 1.0, np.nan)
        for block in blocks(len(owner), n**steps if exact else _FORECAST_DRAWS * n * n, budget=1 << 20):
            alpha, state = posterior[shares.indices[block]], last[owner[block]]
            if exact:
                table[block] = dirichlet.urn_forecast(alpha * unknown[:, None], state, steps)
            elif finite is not None:
                origin, matrices = finite
                chances = alpha[:, origin] / alpha[:, origin].sum(axis=1, keepdims=True)
                ahead = power(self.structure.masked(matrices), steps)[:, state].swapaxes(0, 1)
                table[block] = np.where(chances[..., None] > 0, chances[..., None] * ahead, 0).sum(axis=1)
            else:
                own = self.structure.masked(dirichlet.draw_rows(np.repeat(alpha, _FORECAST_DRAWS, axis=0), rng))
                table[block] = (
                    power(own, steps).reshape(len(alpha), -1, n, n).mean(axis=1)[np.arange(len(alpha)), state]
                )
        mixed = (
            sparse.csr_array((shares.data, np.arange(len(owner)), shares.indptr), shape=(len(last), len(owner))) @ table
        )
        return np.where(mixed.sum(axis=1, keepdims=True) > 0, mixed, np.nan)[index]
