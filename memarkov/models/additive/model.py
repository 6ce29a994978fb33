"""The additive model for binary Markov-exchangeable sequences."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, Scenario
from memarkov.arguments import reproducible, whole_number
from memarkov.base.interface import ModelInterface, Nesting
from memarkov.base.model import PanelModel
from memarkov.data.panel import Panel
from memarkov.estimation.search import Effort, better, joined
from memarkov.exchangeable.cells import binary_cells
from memarkov.likelihood.layout import ONE, LayoutBuilder, read, selection, write
from memarkov.models.additive.likelihood import AdditiveLikelihood, Ratios
from memarkov.models.additive.optimum import best_fit
from memarkov.models.additive.problem import PartData, Problem
from memarkov.models.additive.search import TermSearch, best_combinations
from memarkov.models.additive.terms import read_terms
from memarkov.models.chain import MarkovChain
from memarkov.numerics.arrays import Seed, dense
from memarkov.numerics.covariance import Covariance, combine, of_proportions
from memarkov.numerics.newton import Optimum
from memarkov.population.law import Horizon, LawPopulation
from memarkov.report.alerts import progress
from memarkov.report.text import listing
from memarkov.results.findings import bic_size
from memarkov.results.likelihood import PanelResults
from memarkov.selection.outcome import Selection, check_criterion
from memarkov.variance.draws import read_error_model


class AdditiveResults(PanelResults["AdditiveME"], kind="additive"):
    """The results of an `AdditiveME`."""

    def _flat_directions(self) -> None:
        # A step along one could leave the constraints, where the law has negative cells.
        return None

    def _extra_facts(self) -> list[tuple[str, str]]:
        return [("Ind.Ass. 1", "no" if self.model.by_start else "yes"), ("Valid to length", str(self.model.length))]

    def _notes(self) -> list[str]:
        notes = [
            "1 - p[0,1] is the paper's m10 and 1 - p[1,0] its m01. In cov[k,r], k counts moves from the first state "
            "listed and r from the second."
        ]
        if self.model.by_start:
            notes[0] += " Each name begins with the state in which its units start."
        if self.optimum is not None and (cells := self.model.binding_cells(self.point)):
            notes.append(
                f"On a boundary: the constraint p >= 0 binds for {len(cells)} cell(s), (first, n00, n01, n10, n11) = "
                f"{listing(cells, 4)}. The errors are conditional on this."
            )
        return notes


class AdditiveME(PanelModel[AdditiveResults]):
    """Di Cecco's additive model: a plain binary chain, plus the interactions Cov[k, r] of chosen terms.

    It includes laws that no mixture of chains gives. The fit is constrained to be a distribution up to `length`.

    Parameters
    ----------
    panel : Panel
        With two states. 0 and 1 below mean the first and the second of `panel.states`.
    terms : list of (k, r), optional
        The interactions of k moves from state 0 and r from state 1. With `by_start`, a term may be
        (start, k, r), and a pair applies to both starts.
    max_order : int, optional
        Every term with 2 <= k + r <= max_order. With neither argument it is 2.
    by_start : bool
        Drop Ind.Ass. 1: each first state gets its own means and terms.
    length : int, optional
        Make the fit valid up to this length, for forecasts. By default, that of the longest sequence.
    conditional, absorbing, forbidden, gaps
        As in `MarkovChain`.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> round(mm.AdditiveME(panel, max_order=3).fit().llf, 3)
    -1611.351
    """

    results_class = AdditiveResults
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
        absorbing: Sequence[Any] | None = None,
        forbidden: Sequence[tuple[Any, Any]] | None = None,
        gaps: str = "exact",
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        if len(panel.states) != 2:
            raise ValueError(
                f"AdditiveME needs exactly two states, and this panel has {len(panel.states)}: {listing(panel.states)}."
            )
        self.by_start, observed = bool(by_start), self.panel.max_length
        self.length = observed if length is None else whole_number(length, "length", observed)
        if self.length > limits.BINARY_LAW_LENGTH:
            raise ValueError(
                f"AdditiveME is limited to sequences of length {limits.BINARY_LAW_LENGTH}, not {self.length:,}. Use a mixture."
            )
        self.horizon = Horizon(type(self).__name__, self.length, "Fit it with length= set to what you need.")
        self.starts = [[int(a)] for a in np.flatnonzero(self.panel.first_shares)] if self.by_start else [[0, 1]]
        self.terms = read_terms(terms, max_order, self.by_start, self.panel, self.structure)
        self.options |= {"terms": self.terms, "by_start": by_start, "length": length}
        self._lay_out()

    def _lay_out(self) -> None:
        builder, structure = LayoutBuilder(), self.structure
        self.initial_slots = np.full(2, ONE) if self.conditional else structure.initial_slots(builder)
        self.matrix_slots, self.slots, self.orders = [], [], []
        for states in self.starts:
            own = [term for term in self.terms if not self.by_start or term[0] == states[0]]
            self.matrix_slots.append(structure.matrix_slots(builder, f"{states[0]}," * self.by_start))
            cov = builder.real([f"cov[{','.join(map(str, term))}]" for term in own])
            self.slots.append(np.append(self.matrix_slots[-1].diagonal(), cov))
            self.orders.append(np.array([term[-2:] for term in own], dtype=np.int64).reshape(-1, 2).T)
        self._top_order = max((max(term[-2:]) for term in self.terms), default=0)
        self.set_layout(builder.build())

    def likelihood_on(self, panel: Panel) -> AdditiveLikelihood:
        if panel is not self.panel:
            self.horizon.check(panel.sequences.lengths.max())
        return AdditiveLikelihood.of(
            panel.sequences,
            self.structure.moves,
            self.starts,
            self.slots,
            self.orders,
            self.initial_slots,
            self._top_order,
        )

    @cached_property
    def _limit_cache(self) -> dict[tuple[Any, ...], tuple[Array, Ratios]]:
        return {}

    def limit_cells(self, part: int, means: Array) -> tuple[Array, Ratios]:
        """The cells of the full length that a part's means leave possible, and their ratios."""
        ruled_out = (means[0] == 0, means[0] == 1, means[1] == 1, means[1] == 0)
        if (key := (part, *ruled_out)) not in self._limit_cache:
            cells = binary_cells(self.length)
            rows = np.flatnonzero(
                np.isin(cells.first, self.starts[part]) & ~cells.table[:, 2:][:, list(ruled_out)].any(axis=1)
            )
            self._limit_cache[key] = rows, Ratios(cells.table[rows, 2:], self._top_order)
        return self._limit_cache[key]

    def _limit_ratios(self, part: int, means: Array) -> Ratios:
        return self.limit_cells(part, means)[1]

    def _part_data(self, weights: Array | None, means: Iterable[Array]) -> list[PartData]:
        by_pattern, free = self.likelihood.weigh(weights), np.asarray(self.structure.moves.all(axis=1))
        pairs = enumerate(zip(self.likelihood.parts, means, strict=True))
        return [
            PartData(part, by_pattern[part.patterns], own, free, partial(self._limit_ratios, i))
            for i, (part, own) in pairs
        ]

    def _chain_means(self, weights: Array | None) -> list[Array]:
        """For each part, the staying probabilities of the plain chain."""
        panel, effort, means = self.panel, Effort(maxiter=100), []
        chain = MarkovChain(
            panel, conditional=True, absorbing=self.options["absorbing"], forbidden=self.options["forbidden"]
        )
        for states in self.starts:
            own = (
                (panel.sequences.first == states[0]) * (1.0 if weights is None else weights)
                if self.by_start
                else weights
            )
            means.append(read(chain.maximize(own, effort).x, chain.chain.matrix).diagonal())
        return means

    def _assemble(self, weights: Array | None, parts: Iterable[Array]) -> Array:
        x = np.zeros(len(self.layout))
        first = self.panel.sequences.counts(weights).first
        write(x, self.initial_slots, first / first.sum())
        for u, slots, matrix in zip(parts, self.slots, self.matrix_slots, strict=True):
            write(x, slots, u)
            write(x, matrix[[0, 1], [1, 0]], 1 - u[:2])
        return x

    def start(self) -> Array:
        means = self._chain_means(self.panel.weights)
        return self._assemble(
            self.panel.weights,
            (np.pad(own, (0, orders.shape[1])) for own, orders in zip(means, self.orders, strict=True)),
        )

    def maximize(self, weights: Array | None, effort: Effort, start: Array | None = None) -> Optimum:
        optima = []
        for data, orders, slots in zip(
            self._part_data(weights, self._chain_means(weights)), self.orders, self.slots, strict=True
        ):
            optima.append(best_fit(data, orders, None if start is None else read(start, slots), effort.maxiter))
        x = self._assemble(weights, (optimum.x for optimum in optima))
        return joined(x, self.objective_with(weights).value(x), optima)

    def _problems_at(self, x: Array) -> list[tuple[Problem, Array]]:
        points = [read(x, slots) for slots in self.slots]
        parts = self._part_data(self.panel.weights, (u[:2] for u in points))
        return [(Problem(data, orders), u) for data, orders, u in zip(parts, self.orders, points, strict=True)]

    def covariance(self, x: Array) -> Covariance:
        parts = [] if self.conditional else [(self.initial_slots, of_proportions(self.panel.totals[:2]))]
        for (problem, u), slots, matrix in zip(self._problems_at(x), self.slots, self.matrix_slots, strict=True):
            # The probability of leaving falls as that of staying rises.
            spread = dense(selection(slots, len(x))) - np.pad(
                dense(selection(matrix[[0, 1], [1, 0]], len(x))), ((0, len(u) - 2), (0, 0))
            )
            entries = np.flatnonzero(spread.any(axis=0))
            parts.append((entries, problem.covariance(u, spread[:, entries].T)))
        return combine(len(x), parts)

    def binding_cells(self, x: Array) -> list[tuple[int, ...]]:
        table = binary_cells(self.length).table[:, 1:]
        problems = enumerate(self._problems_at(x))
        return [
            tuple(cell)
            for i, (problem, u) in problems
            for cell in table[self.limit_cells(i, u[:2])[0][problem.lagrangian(u)[2]]].tolist()
        ]

    def nearest_valid(self, x: Array) -> Array:
        x = x.copy()
        for part, (slots, orders) in enumerate(zip(self.slots, self.orders, strict=True)):
            u = read(x, slots)
            u[2:] *= ((orders == 0) | ((u[:2] > 0) & (u[:2] < 1))[:, None]).all(axis=0)
            x[slots[2:]] = u[2:] / (1 - min(self.limit_cells(part, u[:2])[1].values(u, orders).min(), 0))
        return x

    def population(self, x: Array, at: Scenario = None) -> "AdditivePopulation":
        return AdditivePopulation(self, x, self.horizon)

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
        if not isinstance(smaller, AdditiveME) or smaller.length != self.length or smaller.by_start > self.by_start:
            return None
        terms = smaller.terms
        if self.by_start and not smaller.by_start:
            terms = [(*start, *term) for term in terms for start in self.starts]
        return Nesting.INTERIOR if set(terms) <= set(self.terms) else None

    @classmethod
    def select(
        cls,
        panel: Panel,
        *,
        max_order: int,
        by_start: bool = False,
        criterion: str = "bic",
        rng: Seed = None,
        **options: Any,
    ) -> Selection[AdditiveResults]:
        """Search the sets of terms up to `max_order` for the best by BIC or AIC.

        With at most 12 candidate terms (for each first state, if `by_start`) the search is exhaustive.
        Otherwise it adds, drops and swaps terms from several starts.

        Parameters
        ----------
        panel : Panel
        max_order : int
        by_start : bool
        criterion : {"bic", "aic"}
        rng : Generator or int, optional
        **options
            The model's own, such as `length`.

        Returns
        -------
        Selection
            `.best` is a results object, and `.table` lists it and the runners-up.
        """
        whole = cls(panel, max_order=max_order, by_start=by_start, **options)
        check_criterion(criterion, ("bic", "aic"), panel)
        weights, errors = whole.panel.weights, read_error_model(whole.panel, None, None)
        generator = reproducible(rng)
        design_effect = (
            1.0
            if panel.sampling_weights is None
            else cls(panel, by_start=by_start, **options).fit().uncertainty.design_effect
        )
        penalty = np.log(bic_size(whole.panel)) if criterion == "bic" else 2 * design_effect
        with progress(None, "Sets of terms") as bar:
            parts = zip(whole._part_data(weights, whole._chain_means(weights)), whole.orders, strict=True)
            searches = [TermSearch(data.opened(), orders, penalty, bar) for data, orders in parts]
            exhaustive = all([search.run(generator) for search in searches])  # noqa: C419
        fits = []
        for rank, choice in enumerate(best_combinations(searches)):
            picks = list(zip(whole.starts, searches, choice, strict=True))
            terms = [
                (*states * by_start, *search.terms[:, i].tolist())
                for states, search, subset in picks
                for i in sorted(subset)
            ]
            model = cls(panel, terms=terms, by_start=by_start, **options)
            start = model._assemble(weights, (search.estimate(subset) for _, search, subset in picks))
            optimum = model.maximize(weights, Effort(generator, 200), start)
            if rank < 3:
                # The search climbs from neighbouring fits. The contenders also get a search of their own.
                optimum = better(optimum, model.maximize(weights, Effort(generator, 200)))
            fits.append(model.results_from(optimum, errors))
        fits.sort(key=lambda fit: fit.bic_for() if criterion == "bic" else fit.aic)
        rows = [
            (" ".join(f"[{','.join(map(str, t))}]" for t in f.model.terms), f.llf, f.df_model, f.aic, f.bic_for())
            for f in fits
        ]
        table = pd.DataFrame(
            rows, pd.RangeIndex(1, len(rows) + 1, name="rank"), ["terms", "llf", "df_model", "aic", "bic"]
        )
        how = (
            "exhaustive, by branch and bound"
            if exhaustive
            else "forward, backward and swap moves from several starts, so a better set may exist"
        )
        method = f"{how} ({sum(len(search.fits) for search in searches):,} fits)"
        return Selection(fits[0], table, criterion, method, dict(enumerate(fits, start=1)))


class AdditivePopulation(LawPopulation):
    """The plain chain's law, times each cell's ratio."""

    model: AdditiveME

    def initial(self) -> Array:
        if self.model.conditional:
            return self.model.panel.first_shares
        return read(self.x, self.model.initial_slots)

    def matrix(self, steps: int) -> Array:
        if steps > 1:
            return super().matrix(steps)
        shares = np.array([self.initial()[states].sum() for states in self.model.starts])
        matrices = read(self.x, np.array(self.model.matrix_slots))
        return self.model.structure.masked(np.tensordot(shares / shares.sum(), matrices, 1))

    def cell_law(self) -> tuple[Array, Array]:
        cells = binary_cells(self.model.length)
        chances = np.zeros(len(cells))
        for part, (slots, orders) in enumerate(zip(self.model.slots, self.model.orders, strict=True)):
            rows, ratios = self.model.limit_cells(part, (u := read(self.x, slots))[:2])
            chances[rows] = np.exp(ratios.chain_logs(u)) * np.maximum(ratios.values(u, orders), 0)
        return cells.table, chances * cells.whittle

    def central_moments(self, k: Array, r: Array) -> Array:
        moments = np.full((len(k), 2), np.nan)
        for states, slots, orders in zip(self.model.starts, self.model.slots, self.model.orders, strict=True):
            fitted = ((k[:, None] == orders[0]) & (r[:, None] == orders[1])) @ self.x[slots[2:]]
            moments[:, states] = np.where(k + r < self.model.length, fitted, np.nan)[:, None]
        return moments
