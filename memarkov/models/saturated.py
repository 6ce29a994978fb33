"""The saturated Markov-exchangeable model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov.aliases import Array
from memarkov.arguments import check_size
from memarkov.data.panel import Panel
from memarkov.data.sequences import Patterns, Sequences
from memarkov.exchangeable.redraw import redraw
from memarkov.likelihood.completions import cell_keys, complete, walks
from memarkov.likelihood.layout import ZERO, LayoutBuilder, selection, with_constants
from memarkov.likelihood.products import FactorDerivatives, ProductLikelihood
from memarkov.models.undetermined import BlankingResults
from memarkov.numerics.arrays import Matrix, dense, divide, safe_log
from memarkov.numerics.newton import Optimum
from memarkov.population.law import LawModel

MAX_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Cells:
    """Every possible cell of one length: first-state indicators and move counts, and the sequences in each."""

    table: Array
    whittle: Array
    n_states: int

    @cached_property
    def first(self) -> Array:
        return self.table[:, : self.n_states].argmax(axis=1)

    @cached_property
    def keys(self) -> pd.Index:
        return pd.Index(cell_keys(self.table, self.n_states))

    @cached_property
    def labels(self) -> list[str]:
        return [",".join(map(str, counts)) for counts in self.table[:, self.n_states :].tolist()]

    @cached_property
    def examples(self) -> Sequences:
        n = self.n_states
        return Sequences.from_rows(
            redraw(self.first, self.table[:, n:].reshape(-1, n, n), np.random.default_rng(0)).T, n
        )


@lru_cache(maxsize=4)
def _all_cells(moves: tuple[tuple[bool, ...], ...], length: int) -> Cells:
    n, tables, counts = len(moves), list[Array](), list[Array]()
    for start in range(n):
        room = MAX_CELLS - sum(map(len, counts))
        found = (w for w, _ in zip(walks(np.array(moves), start, n * room), range(length), strict=False))
        reached = 0
        for last in found:
            if len(last.last) > room / (n - start) * 2:
                break
            reached += 1
        if reached < length or len(last.last) > room or length > 1000:
            raise ValueError(
                f"Sequences of length {length} in {n} states have more than the limit of {MAX_CELLS:,} cells, far "
                "too many for a saturated model. Merge states or shorten the sequences."
            )
        order = np.lexsort(last.counts.T[::-1])
        tables.append(np.hstack([np.tile(np.arange(n) == start, (len(order), 1)), last.counts[order]]))
        counts.append(last.paths[order])
    return Cells(np.vstack(tables), np.concatenate(counts), n)


class _SaturatedLikelihood(ProductLikelihood):
    """A complete sequence has one factor, its cell's probability over the cell's size. The last factor is zero."""

    def __init__(self, sequences: Sequences, model: "SaturatedME") -> None:
        self._completions = complete(sequences, model.structure.moves, model.length)
        self.slots, self.sizes = np.append(model.slots, ZERO), np.append(model.cells.whittle, 1)
        where = model.cells.keys.get_indexer(cell_keys(dense(self._completions.cells), sequences.n_states)) % len(
            self.slots
        )
        counts = sparse.csr_array(
            (np.ones(len(where)), where, np.arange(len(where) + 1)), shape=(len(where), len(self.slots))
        )
        self._patterns = Patterns(counts, sequences.patterns.index)

    @property
    def patterns(self) -> Patterns:
        return self._patterns

    @property
    def paths(self) -> Matrix | None:
        return self._completions.paths

    def log_factors(self, x: Array) -> Array:
        return safe_log(with_constants(x)[self.slots] / self.sizes)

    def factor_derivatives(self, x: Array) -> FactorDerivatives:
        return FactorDerivatives(
            with_constants(x)[self.slots], selection(self.slots, len(x)), log_scale=-np.log(self.sizes)
        )


class SaturatedResults(BlankingResults, kind="saturated"):
    """The results of a `SaturatedME`."""

    model: "SaturatedME"

    def _flat_directions(self) -> Matrix | None:
        # For complete sequences, the estimates are observed proportions.
        return None if self.model._likelihood.paths is None else super()._flat_directions()

    def distribution(self, length: int | None = None, *, at: Any = None) -> Any:
        """The fitted law of binary sequences. Its m and Cov are moment estimates."""
        law = super().distribution(at=at)
        law.empirical = True
        return law if length is None else law.marginal(length)

    def _extra_facts(self) -> list[tuple[str, str]]:
        return [("Cells", f"{len(self._x):,}"), ("Cells at zero", f"{int((self._x == 0).sum()):,}")]

    def _boundary_notes(self) -> list[str]:
        return [note for note in super()._boundary_notes() if note.startswith("Not")]

    def _notes(self) -> list[str]:
        return [
            "w[first state, move counts by origin and destination] is a cell's probability. "
            "One at zero has no standard error."
        ]


class SaturatedME(LawModel):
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
    _likelihood: _SaturatedLikelihood
    _longer = "For a binary law, distribution().extends_to(length) finds an extension if there is one."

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
        self.length = self.panel.max_length
        self.cells = cells = _all_cells(tuple(map(tuple, self.structure.moves.tolist())), self.length)
        if self.panel.sequences.has_gaps or self.panel.sequences.lengths.min() < self.length:
            check_size(
                len(cells.first),
                "With gaps or unequal lengths each cell is one: merge states or shorten the sequences.",
            )
        names = np.array(
            [f"w[{self.structure.names[a]},{label}]" for a, label in zip(cells.first, cells.labels, strict=True)],
            dtype=object,
        )
        builder, self.slots = LayoutBuilder(), np.full(len(names), ZERO)
        for group in (
            [cells.first == a for a in np.flatnonzero(self._first_shares)] if self.conditional else [cells.first >= 0]
        ):
            self.slots[group] = builder.simplex(list(names[group]))
        self._set_layout(builder.build())

    def _likelihood_of(self, panel: Panel) -> _SaturatedLikelihood:
        if panel is not self.panel:
            self._check_length(panel.sequences.lengths.max())
        return _SaturatedLikelihood(panel.sequences, self)

    def _start(self) -> Array:
        return self.layout.space.normalise(np.ones(len(self.layout)))

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        """The observed proportions. With gaps, EM shares the units out among cells and Newton finishes."""
        objective, space, likelihood = self._objective_with(weights), self.layout.space, self._likelihood
        x, free = self._start(), np.flatnonzero(self.slots >= 0)
        for _ in range(1 if likelihood.paths is None else 30):
            counts = likelihood.expected_totals(x, weights)[free]
            x = space.normalise(counts + (space.sums(counts) == 0))
        return (
            Optimum(x, objective.value(x)) if likelihood.paths is None else super()._maximize(weights, x, rng, maxiter)
        )

    def _cell_probabilities(self, x: Array) -> Array:
        return with_constants(x)[self.slots] * (self._first_shares[self.cells.first] if self.conditional else 1)

    def _initial(self, x: Array) -> Array:
        return np.bincount(self.cells.first, self._cell_probabilities(x), minlength=len(self.panel.states))

    def _cell_law(self, x: Array) -> tuple[Array, Array]:
        return self.cells.table, divide(self._cell_probabilities(x), self._initial(x)[self.cells.first])
