"""The beta mixture's coordinates, likelihood and search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memarkov.aliases import Array, Label
from memarkov.arguments import check_size
from memarkov.base.interface import ModelInterface, Nesting, Refit
from memarkov.base.model import PanelModel, ResultsT
from memarkov.data.panel import Panel
from memarkov.estimation.search import Effort, Search
from memarkov.likelihood.layout import ONE, ZERO, LayoutBuilder, mask_of, write
from memarkov.models.beta.likelihood import BetaLikelihood, BetaSlots
from memarkov.numerics.newton import Optimum

# An expected number of units that counts as none.
_NOBODY = 1e-8


class BetaModel(PanelModel[ResultsT]):
    """Each unit has its own matrix, whose rows are independent Dirichlet draws."""

    works_without_data = True
    likelihood: BetaLikelihood

    def __init__(
        self,
        panel: Panel,
        *,
        conditional: bool = False,
        absorbing: Sequence[Label] | None = None,
        forbidden: Sequence[tuple[Label, Label]] | None = None,
        gaps: str = "exact",
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        if panel.has_data and self.panel.max_length < 3:
            raise ValueError("Dispersion shows only in sequences of three or more states. Use MarkovChain.")
        structure = self.structure
        check_size(int(structure.moves.sum()), "Merge rare states.")
        n = len(structure.states)
        builder = LayoutBuilder()
        initial = np.full(n, ONE) if self.conditional else structure.initial_slots(builder)
        matrix = structure.matrix_slots(builder)
        rest = np.full(n, ONE)
        dispersion = np.full(n, ZERO)
        for origin in np.flatnonzero(structure.moves.sum(axis=1) > 1):
            name = f"dispersion[{structure.names[origin]}]"
            rest[origin], dispersion[origin] = builder.simplex([f"1 - {name}", name])
        self.slots = BetaSlots(initial, matrix, dispersion, rest)
        self.set_layout(builder.build())
        if panel.has_data:
            # A panel with too many ways to fill its gaps is refused now, and not by `fit`.
            self.likelihood = self.likelihood_on(self.panel)

    def likelihood_on(self, panel: Panel) -> BetaLikelihood:
        return BetaLikelihood(panel.sequences, self.structure.moves, self.slots)

    @property
    def is_exchangeable(self) -> bool:
        return True

    @property
    def mixes_chains(self) -> bool:
        return True

    @property
    def is_regular_law(self) -> bool:
        return True

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        return Nesting.BOUNDARY if smaller.is_plain_chain or isinstance(smaller, BetaModel) else None

    def start(self) -> Array:
        """The pooled chain, with a little dispersion."""
        counts = self.panel.counts
        # With gaps, a move that was never seen directly may still be needed.
        smoothing = 0.1 if self.panel.sequences.has_gaps else 0.0
        x = np.zeros(len(self.layout))
        write(x, self.slots.initial, counts.first + smoothing)
        write(x, self.slots.matrix, counts.moves + smoothing)
        return self.layout.space.normalise(self.slots.with_dispersion(x, slice(None), 0.1))

    def explore(self, search: Search) -> None:
        search.climb(self.start())
        self._try_other_peaks(search)

    def _try_other_peaks(self, search: Search) -> None:
        """A row can peak both at zero dispersion and far from it. The rows barely interact, so try each alone."""
        _, reached = self.slots.rows(search.best.x)
        pooled = self.start()
        for origin in np.flatnonzero(self.slots.dispersion >= 0).tolist():
            is_in_row = mask_of(self.slots.matrix[origin], len(pooled))
            for dispersion in (0.0, 0.3, 0.7, 1.0):
                if dispersion == reached[origin]:
                    continue
                x = search.best.x
                if dispersion == 0:
                    x = np.where(is_in_row, pooled, x)
                search.climb_if_higher(self.slots.with_dispersion(x, origin, dispersion))

    def _has_one_destination(self, x: Array) -> Array:
        mean, _ = self.slots.rows(x)
        return mean.max(axis=1) == 1

    def _tidied(self, optimum: Optimum) -> Optimum:
        """With one destination the dispersion changes nothing, and at 0 it costs nothing to integrate over."""
        return replace(optimum, x=self.slots.with_dispersion(optimum.x, self._has_one_destination(optimum.x), 0))

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        return self._tidied(super().maximize(weights, effort, start))

    def refit(self, weights: Array, x: Array, effort: Effort) -> Refit:
        search = Search(self.objective_with(weights), self.layout, effort)
        search.climb(x)
        self._try_other_peaks(search)
        optimum = self._tidied(search.finish())
        return Refit(replace(optimum, undetermined=self.undetermined(optimum.x, weights)))

    def undetermined(self, x: Array, weights: Array | None) -> Array:
        """A row that nobody left, and the dispersion of one that nobody left twice or that has one destination."""
        once, twice = self.likelihood.units_moving(x, weights)
        is_unseen = (twice <= _NOBODY) | self._has_one_destination(x)
        slots = np.append(self.slots.matrix[once <= _NOBODY], self.slots.of_dispersions(is_unseen))
        return mask_of(slots, len(x))
