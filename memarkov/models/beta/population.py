"""The units of a beta mixture."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.base.model import Predicts
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline
from memarkov.likelihood.layout import read
from memarkov.models.beta import dirichlet
from memarkov.models.beta.base import BetaModel
from memarkov.models.beta.predictive import UrnPredictive
from memarkov.numerics.arrays import Sparse, blocks, dense, row_sums
from memarkov.population.base import Population
from memarkov.population.ensemble import Ensemble, powers
from memarkov.population.outlook import Outlook
from memarkov.population.predictive import Predictive
from memarkov.population.walks import Cast, rows_of, walk

# A forecast sums over up to this many paths, and past that draws this many matrices for each unit.
_EXACT_PATHS = 5_000
_FORECAST_DRAWS = 2_000


class BetaPopulation(Population):
    """Its chains are the nodes of a quadrature, and closed forms are used where there are some."""

    model: BetaModel[Predicts]

    def __init__(self, model: BetaModel[Predicts], x: Array) -> None:
        super().__init__(model, x)
        self.mean, self.dispersion = model.slots.rows(x)

    def predictive(self, timeline: Timeline) -> Predictive:
        """The predictions of each step, for a backtest."""
        return UrnPredictive(self, self.model.slots, timeline)

    def initial(self) -> Array:
        """The distribution of the first state."""
        if self.model.conditional:
            return self.model.panel.first_shares
        return read(self.x, self.model.slots.initial)

    def ensemble(self) -> Ensemble:
        weights, matrices = dirichlet.quadrature(self.mean, self.dispersion)
        return Ensemble(weights, np.tile(self.initial(), (len(weights), 1)), self.model.structure.masked(matrices))

    def matrix(self, steps: int) -> Array:
        if steps == 1:
            return self.model.structure.masked(self.mean)
        return super().matrix(steps)

    def placed_rows(self) -> Array:
        raise ValueError(
            "The beta mixture takes a unit's rows as independent: that it tends to stay in a state says nothing of how "
            "readily it enters. So lasting preferences show as state dependence, of 0.2 to 0.4 where there is none. "
            "Use MixedTPM."
        )

    def limit(self) -> Array:
        is_spread_out = self.mean.min() > 0 and ((self.dispersion > 1e-3) & (self.dispersion < 1)).all()
        if self.n_states == 2 and is_spread_out:
            return dirichlet.binary_stationary(self.mean, self.dispersion)
        return super().limit()

    def spell_lengths(self) -> Array:
        return np.where(self.model.structure.known, dirichlet.mean_spells(self.mean, self.dispersion), np.nan)

    def draw(self, cast: Cast, rng: np.random.Generator) -> Array:
        n = self.n_states
        alpha = dirichlet.concentrations(self.mean, self.dispersion)
        first = cast.first_states(self.initial(), rng)
        bounds = cast.positions.bounds
        parts = []
        for block in blocks(len(first), n * n, budget=1 << 21):
            size = block.stop - block.start
            own = self.model.structure.masked(dirichlet.draw_rows(np.broadcast_to(alpha, (size, n, n)), rng))
            own_bounds = bounds[block.start : block.stop + 1] - bounds[block.start]
            parts.append(walk(own_bounds, first[block, None], n, rows_of(own, np.arange(size)), rng))
        return np.concatenate(parts)

    def posterior(self, panel: Panel) -> tuple[Sparse, Array]:
        """What the sequences of a panel say of their units' matrices.

        Returns
        -------
        shares : sparse matrix (patterns, cells)
            The probability of each completion of each of `panel.sequences.patterns`.
        alpha : array (cells, origins, destinations)
            The Dirichlet parameters given each completion.
        """
        model = self.model
        likelihood = model.likelihood if panel is model.panel else model.likelihood_on(panel)
        n = self.n_states
        moves = dense(likelihood.completions.cells)[:, n:].reshape(-1, n, n)
        return likelihood.cells_given_patterns(self.x), dirichlet.concentrations(self.mean, self.dispersion) + moves

    def _first_state_slots(self) -> Array:
        return self.model.slots.initial

    def outlook(self, panel: Panel, horizons: range) -> Iterable[Outlook]:
        n = self.n_states
        n_exact = sum(steps * np.log(n) <= np.log(_EXACT_PATHS) for steps in horizons)
        if n == 2 and n_exact < len(horizons):
            return super().outlook(panel, horizons)
        shares, alpha = BetaPopulation(self.model, self._given_any_start()).posterior(panel)
        index = panel.sequences.patterns.index
        last = np.zeros(shares.shape[0], dtype=np.int64)
        last[index] = panel.sequences.last

        # One forecast for each completion of each pattern, which are the stored entries of `shares`.
        state = np.repeat(last, np.diff(shares.indptr))
        table = np.empty((len(state), len(horizons), n))
        for place, steps in enumerate(horizons[:n_exact]):
            for block in blocks(len(state), n**steps, budget=1 << 20):
                own = self.model.structure.masked(alpha[shares.indices[block]])
                table[block, place] = dirichlet.urn_forecast(own, state[block], steps)
        if n_exact < len(horizons):
            rng = reproducible(None)
            for block in blocks(len(state), _FORECAST_DRAWS * n * n, budget=1 << 20):
                far = self._far_ahead(alpha[shares.indices[block]], state[block], horizons[n_exact:], rng)
                table[block, n_exact:] = np.stack(list(far), axis=1)
        by_entry = sparse.csr_array((shares.data, np.arange(len(state)), shares.indptr), (len(last), len(state)))
        mixed = (by_entry @ table.reshape(len(state), -1)).reshape(-1, *table.shape[1:])
        is_possible = row_sums(by_entry) > 0
        return [Outlook.certain(mixed, np.where(is_possible[index], index, -1))]

    def _far_ahead(self, alpha: Array, state: Array, horizons: range, rng: np.random.Generator) -> Iterator[Array]:
        """The state at each horizon under these posteriors: exact if few matrices are possible, else by drawing."""
        masked = self.model.structure.masked
        finite = dirichlet.finite_law(self.mean, self.dispersion)
        if finite is not None:
            origin, matrices = finite
            chances = (alpha[:, origin] / alpha[:, origin].sum(axis=1, keepdims=True))[..., None]
            for ahead in powers(masked(matrices), horizons):
                yield np.where(chances > 0, chances * ahead[:, state].swapaxes(0, 1), 0).sum(axis=1)
            return
        drawn = masked(dirichlet.draw_rows(np.repeat(alpha, _FORECAST_DRAWS, axis=0), rng))
        for ahead in powers(drawn, horizons):
            by_draw = ahead.reshape(len(alpha), _FORECAST_DRAWS, self.n_states, -1)
            yield by_draw[np.arange(len(alpha)), :, state].mean(axis=1)
