"""The saturated Markov-exchangeable model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy import sparse

from memarkov.aliases import Array, Label, Scenario
from memarkov.arguments import check_size
from memarkov.base.interface import ModelInterface, Nesting
from memarkov.base.model import PanelModel
from memarkov.data.panel import Panel
from memarkov.estimation.search import Effort
from memarkov.exchangeable.distribution import ExchangeableDistribution
from memarkov.likelihood.cells import all_cells
from memarkov.likelihood.completions import complete
from memarkov.likelihood.component import Component, Derivatives
from memarkov.likelihood.layout import ZERO, LayoutBuilder, read, selection
from memarkov.likelihood.products import Completed, FactorDerivatives, Products
from memarkov.likelihood.rows import RowLikelihood
from memarkov.numerics.arrays import Matrix, dense, divide, safe_log
from memarkov.numerics.newton import Optimum
from memarkov.population.law import Horizon, LawPopulation
from memarkov.results.likelihood import PanelResults

_EM_STEPS = 30


@dataclass(frozen=True, eq=False)
class _OneSequence(Component):
    """For each cell, the probability of one of its sequences: the cell's own over their number."""

    slots: Array
    sizes: Array

    def logs(self, theta: Array) -> Array:
        return safe_log(read(theta, self.slots) / self.sizes)

    def derivatives(self, theta: Array) -> Derivatives:
        return FactorDerivatives(read(theta, self.slots), selection(self.slots, len(theta)))


class SaturatedResults(PanelResults["SaturatedME"], kind="saturated"):
    """The results of a `SaturatedME`."""

    # Most cells may be empty, and the summary counts them.
    _lists_boundaries = False

    def _flat_directions(self) -> Matrix | None:
        # For complete sequences, the estimates are observed proportions.
        return None if self.model.is_complete else super()._flat_directions()

    def distribution(self, length: int | None = None, *, at: Scenario = None) -> ExchangeableDistribution:
        """The fitted law of binary sequences. Its m and Cov are moment estimates."""
        law = super().distribution(at=at)
        law.empirical = True
        return law if length is None else law.marginal(length)

    def _extra_facts(self) -> list[tuple[str, str]]:
        return [("Cells", f"{len(self.point):,}"), ("Cells at zero", f"{np.count_nonzero(self.point == 0):,}")]

    def _notes(self) -> list[str]:
        return [
            "w[first state, move counts by origin and destination] is a cell's probability. "
            "One at zero has no standard error."
        ]


class SaturatedME(PanelModel[SaturatedResults]):
    """A free probability for every cell: the most general Markov-exchangeable law (Di Cecco's equation 14).

    With gaps or unequal lengths it is the law at the greatest length, of which each unit shows a part.

    Parameters
    ----------
    panel : Panel
    conditional, absorbing, forbidden, gaps
        As in `MarkovChain`.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> mm.SaturatedME(panel).fit().df_model
    57
    """

    results_class = SaturatedResults
    likelihood: RowLikelihood[Component]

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
        self.length = self.panel.max_length
        remedy = "For a binary law, distribution().extends_to(length) finds an extension if there is one."
        self.horizon = Horizon(type(self).__name__, self.length, remedy)
        self.cells = all_cells(self.structure.moves, self.length)
        sequences = self.panel.sequences
        self.is_complete = not sequences.has_gaps and sequences.lengths.min() >= self.length
        if not self.is_complete:
            remedy = "With gaps or unequal lengths each cell is one: merge states or shorten the sequences."
            check_size(len(self.cells), remedy)
        self._lay_out()

    def _lay_out(self) -> None:
        first = self.cells.first
        names = [f"w[{self.structure.names[a]},{label}]" for a, label in zip(first, self.cells.labels, strict=True)]
        groups = [np.arange(len(first))]
        if self.conditional:
            groups = [np.flatnonzero(first == a) for a in np.flatnonzero(self.panel.first_shares)]
        builder = LayoutBuilder()
        self.slots = np.full(len(names), ZERO)
        for group in groups:
            self.slots[group] = builder.simplex([names[i] for i in group.tolist()])
        self.set_layout(builder.build())

    def likelihood_on(self, panel: Panel) -> RowLikelihood[Component]:
        sequences = panel.sequences
        if panel is not self.panel:
            self.horizon.check(sequences.lengths.max())
        completions = complete(sequences, self.structure.moves, self.length)
        # One more factor, of zero, stands for every cell that the structure rules out.
        factors = _OneSequence(np.append(self.slots, ZERO), np.append(self.cells.whittle, 1))
        cell = self.cells.locate(dense(completions.cells))
        cell[cell < 0] = len(self.cells)
        counts = sparse.csr_array(
            (np.ones(len(cell)), cell, np.arange(len(cell) + 1)), (len(cell), len(self.cells) + 1)
        )
        component: Component = Products(counts, factors)
        if completions.paths is not None:
            component = Completed(completions.paths, component)
        return RowLikelihood(component, sequences.patterns.index)

    def population(self, x: Array, at: Scenario = None) -> "SaturatedPopulation":
        return SaturatedPopulation(self, x, self.horizon)

    @property
    def is_exchangeable(self) -> bool:
        return True

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        if smaller.is_plain_chain or smaller.is_regular_law:
            return Nesting.INTERIOR
        return Nesting.BOUNDARY if smaller.is_exchangeable else None

    def start(self) -> Array:
        return self.layout.space.normalise(np.ones(len(self.layout)))

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        """The observed proportions. With gaps, EM shares the units out among cells and Newton finishes.

        The likelihood is concave, so a start has no use.
        """
        objective = self.likelihood.objective(weights)
        space = self.layout.space
        x = self.start()
        for _ in range(1 if self.is_complete else _EM_STEPS):
            counts = objective.uses(x)
            # A first state that a resample lacks has no proportions, and any will do.
            x = space.normalise(np.where(space.sums(counts) == 0, 1.0, counts))
        if self.is_complete:
            return Optimum(x, objective.value(x))
        return super().maximize(weights, effort, x)


class SaturatedPopulation(LawPopulation):
    """The law whose cells' probabilities are the coordinates."""

    model: SaturatedME

    def cell_probabilities(self) -> Array:
        """The share of the population in each of the model's cells."""
        model = self.model
        probabilities = read(self.x, model.slots)
        if model.conditional:
            probabilities *= model.panel.first_shares[model.cells.first]
        return probabilities

    def initial(self) -> Array:
        return np.bincount(self.model.cells.first, self.cell_probabilities(), minlength=self.n_states)

    def cell_law(self) -> tuple[Array, Array]:
        cells = self.model.cells
        return cells.table, divide(self.cell_probabilities(), self.initial()[cells.first])

    def central_moments(self, k: Array, r: Array) -> NoReturn:
        raise ValueError("A saturated law has Cov only as moment estimates: use distribution().cov().")
