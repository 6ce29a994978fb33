"""The units of a beta mixture."""

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.base.model import Predicts
from memarkov.data.panel import Panel
from memarkov.likelihood.layout import read
from memarkov.models.beta import dirichlet
from memarkov.models.beta.base import BetaModel
from memarkov.numerics.arrays import Sparse, blocks, dense
from memarkov.population.base import Population
from memarkov.population.ensemble import Ensemble, power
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

    def forecast(self, panel: Panel, steps: int) -> Array:
        n = self.n_states
        is_exact = float(n) ** steps <= _EXACT_PATHS
        if n == 2 and not is_exact:
            return super().forecast(panel, steps)
        shares, alpha = self.posterior(panel)
        index = panel.sequences.patterns.index
        last = np.zeros(shares.shape[0], dtype=np.int64)
        last[index] = panel.sequences.last

        # One forecast for each completion of each pattern, which are the stored entries of `shares`.
        state = np.repeat(last, np.diff(shares.indptr))
        table = np.empty((len(state), n))
        rng = reproducible(None)
        for block in blocks(len(state), n**steps if is_exact else _FORECAST_DRAWS * n * n, budget=1 << 20):
            own = alpha[shares.indices[block]]
            if is_exact:
                table[block] = dirichlet.urn_forecast(self.model.structure.masked(own), state[block], steps)
            else:
                table[block] = self._far_ahead(own, state[block], steps, rng)
        by_entry = sparse.csr_array((shares.data, np.arange(len(state)), shares.indptr), (len(last), len(state)))
        mixed = by_entry @ table
        return np.where(mixed.sum(axis=1, keepdims=True) > 0, mixed, np.nan)[index]

    def _far_ahead(self, alpha: Array, state: Array, steps: int, rng: np.random.Generator) -> Array:
        """The state `steps` on for units with these posteriors: exact if few matrices are possible, else by drawing."""
        masked = self.model.structure.masked
        finite = dirichlet.finite_law(self.mean, self.dispersion)
        if finite is not None:
            origin, matrices = finite
            chances = (alpha[:, origin] / alpha[:, origin].sum(axis=1, keepdims=True))[..., None]
            ahead = power(masked(matrices), steps)[:, state].swapaxes(0, 1)
            return np.where(chances > 0, chances * ahead, 0).sum(axis=1)
        drawn = masked(dirichlet.draw_rows(np.repeat(alpha, _FORECAST_DRAWS, axis=0), rng))
        ahead = power(drawn, steps).reshape(len(alpha), _FORECAST_DRAWS, self.n_states, -1).mean(axis=1)
        return ahead[np.arange(len(alpha)), state]
