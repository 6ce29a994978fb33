"""The additive model's coordinates, likelihood, maximum and covariance."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from memarkov import limits
from memarkov.aliases import Array, Label
from memarkov.arguments import whole_number
from memarkov.base.interface import ModelInterface, Nesting
from memarkov.base.model import PanelModel, ResultsT
from memarkov.data.panel import Panel
from memarkov.estimation.search import Effort, joined
from memarkov.exchangeable.cells import binary_cells
from memarkov.likelihood.layout import ONE, LayoutBuilder, read, write
from memarkov.models.additive.likelihood import AdditiveLikelihood
from memarkov.models.additive.optimum import best_fit
from memarkov.models.additive.parts import Part
from memarkov.models.additive.problem import PartData, Problem
from memarkov.models.additive.ratios import COVS, MEANS, is_inside
from memarkov.models.additive.terms import read_terms
from memarkov.models.chain import MarkovChain
from memarkov.numerics.covariance import Covariance, combine, of_proportions
from memarkov.numerics.newton import Optimum
from memarkov.population.law import Horizon
from memarkov.report.text import listing
from memarkov.variance.flat import with_undetermined

# An expected number of moves that counts as none.
_NEVER = 1e-7


class AdditiveModel(PanelModel[ResultsT]):
    """A plain binary chain plus the interactions of some terms, in one part for all units or one for each start.

    Attributes
    ----------
    terms : list of tuples
        (k, r), or (start, k, r) with `by_start`.
    by_start : bool
    length : int
        The length up to which a fit is a distribution.
    initial_slots : slots (states,)
    parts : list of Part
    """

    likelihood: AdditiveLikelihood

    def __init__(
        self,
        panel: Panel,
        *,
        terms: Iterable[Sequence[int]] | None = None,
        max_order: int | None = None,
        by_start: bool = False,
        length: int | None = None,
        conditional: bool = False,
        absorbing: Sequence[Label] | None = None,
        forbidden: Sequence[tuple[Label, Label]] | None = None,
        gaps: str = "exact",
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        if len(panel.states) != 2:
            raise ValueError(
                f"AdditiveME needs exactly two states, and this panel has {len(panel.states)}: {listing(panel.states)}."
            )
        self.by_start = bool(by_start)
        self.length = self.panel.max_length
        if length is not None:
            self.length = whole_number(length, "length", self.panel.max_length)
        if self.length > limits.BINARY_LAW_LENGTH:
            raise ValueError(
                f"AdditiveME is limited to sequences of length {limits.BINARY_LAW_LENGTH}, not {self.length:,}. "
                "Use a mixture."
            )
        self.horizon = Horizon(type(self).__name__, self.length, "Fit it with length= set to what you need.")
        self.terms = read_terms(terms, max_order, self.by_start, self.panel, self.structure)
        self.options |= {"terms": self.terms, "by_start": by_start, "length": length}

        builder = LayoutBuilder()
        self.initial_slots = np.full(2, ONE) if self.conditional else self.structure.initial_slots(builder)
        starts: Sequence[int | None] = [None]
        if self.by_start:
            starts = np.flatnonzero(self.panel.first_shares).tolist()
        self.parts = [Part(builder, self.structure, start, self.terms, self.length) for start in starts]
        self.set_layout(builder.build())

    def likelihood_on(self, panel: Panel) -> AdditiveLikelihood:
        if panel is not self.panel:
            self.horizon.check(panel.sequences.lengths.max())
        return AdditiveLikelihood(panel.sequences, self.structure.moves, self.parts, self.initial_slots)

    @property
    def is_exchangeable(self) -> bool:
        return True

    @property
    def is_regular_law(self) -> bool:
        return True

    @property
    def is_plain_chain(self) -> bool:
        return not self.terms and not self.by_start

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        if smaller.is_plain_chain:
            return Nesting.INTERIOR
        if not isinstance(smaller, AdditiveModel) or smaller.length != self.length:
            return None
        needed = set(smaller.terms)
        if smaller.by_start and not self.by_start:
            return None
        if self.by_start and not smaller.by_start:
            needed = {(*part.prefix, *term) for term in smaller.terms for part in self.parts}
        return Nesting.INTERIOR if needed <= set(self.terms) else None

    # The fit. The parts are separate problems, and the first state is a third.

    def part_data(self, weights: Array | None, means: Iterable[Array] | None = None) -> list[PartData]:
        """Each part under some unit weights, with the given means (origins,) or else those of its plain chain."""
        if means is None:
            means = self._chain_means(weights)
        by_pattern = self.likelihood.patterns.weigh(weights)
        free = np.asarray(self.structure.moves.all(axis=1))
        return [
            PartData(piece.part, piece.likelihood, by_pattern[piece.patterns], own_means, free)
            for piece, own_means in zip(self.likelihood.pieces, means, strict=True)
        ]

    def _chain_means(self, weights: Array | None) -> Iterator[Array]:
        """For each part, the staying probabilities of the plain chain."""
        plain = MarkovChain(
            self.panel, conditional=True, absorbing=self.options["absorbing"], forbidden=self.options["forbidden"]
        )
        effort = Effort(maxiter=100)
        for part in self.parts:
            own_weights = weights
            if self.by_start:
                (start,) = part.starts
                own_weights = np.where(self.panel.sequences.first == start, 1.0 if weights is None else weights, 0.0)
            optimum = plain.maximize(own_weights, effort)
            yield read(optimum.x, plain.chain.matrix).diagonal()

    def point_of(self, moments: Iterable[Array], weights: Array | None) -> Array:
        """The coordinates with these moments for each part, and the shares of first states under the unit weights."""
        x = np.zeros(len(self.layout))
        first = self.panel.sequences.counts(weights).first
        write(x, self.initial_slots, first / first.sum())
        for part, own in zip(self.parts, moments, strict=True):
            part.write(x, own)
        return x

    def start(self) -> Array:
        """The plain chain of each part."""
        weights = self.panel.weights
        moments = [data.part.orders.chain_moments(data.means) for data in self.part_data(weights)]
        return self.point_of(moments, weights)

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        optima = []
        for data in self.part_data(weights):
            own_start = None if start is None else data.part.read(start)
            optima.append(best_fit(data, own_start, effort.maxiter))
        x = self.point_of([optimum.x for optimum in optima], weights)
        return joined(x, self.objective_with(weights).value(x), optima)

    def nearest_valid(self, x: Array) -> Array:
        """The Cov shrink toward the plain chain until no cell is negative."""
        x = x.copy()
        for part in self.parts:
            moments = part.read(x)
            means = moments[MEANS]
            moments[COVS] = np.where(part.orders.within(is_inside(means)), moments[COVS], 0)
            lowest = part.full_cells(means).ratios.values(moments, part.orders).min()
            write(x, part.covs, moments[COVS] / (1 - min(lowest, 0)))
        return x

    # The errors.

    def undetermined(self, x: Array, weights: Array | None) -> Array:
        """In each part, the row of a state that none of its units moved from, and every Cov that involves it."""
        by_pattern = self.likelihood.patterns.weigh(weights)
        mask = np.zeros(len(x), dtype=bool)
        for part, patterns, likelihood in self.likelihood.pieces:
            n_moves = likelihood.expected_moves(part.read(x), part.orders, by_pattern[patterns])
            mask |= part.describing(n_moves <= _NEVER, len(x))
        return mask

    def _problems_at(self, x: Array) -> list[Problem]:
        """Each part's problem, in which the means that are 0 or 1 at `x` are held."""
        means = [part.read(x)[MEANS] for part in self.parts]
        return [Problem.of(data.off_the_poles()) for data in self.part_data(self.panel.weights, means)]

    def covariance(self, x: Array) -> Covariance:
        blocks = []
        if not self.conditional:
            blocks.append((self.initial_slots, of_proportions(self.panel.counts.first)))
        for part, problem in zip(self.parts, self._problems_at(x), strict=True):
            jacobian = part.jacobian(len(x))
            entries = np.flatnonzero(jacobian.any(axis=1))
            blocks.append((entries, problem.covariance(part.read(x), jacobian[entries])))
        undetermined = self.undetermined(x, self.panel.weights)
        return with_undetermined(combine(len(x), blocks), self.layout.space, x, undetermined)

    def binding_cells(self, x: Array) -> list[tuple[int, ...]]:
        """The cells whose constraint holds the estimate `x` in place, as (first, n00, n01, n10, n11)."""
        cells = binary_cells(self.length)
        binding = []
        for part, problem in zip(self.parts, self._problems_at(x), strict=True):
            moments = part.read(x)
            rows = part.full_cells(moments[MEANS]).rows
            for row in rows[problem.lagrangian(moments).cells]:
                binding.append((int(cells.first[row]), *cells.moves[row].ravel().tolist()))
        return binding
