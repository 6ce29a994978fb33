"""The plain Markov chain, of any order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.arguments import check_size, whole_number
from memarkov.base.model import PanelModel
from memarkov.data.panel import Panel
from memarkov.data.sequences import Patterns, Sequences
from memarkov.likelihood.layout import ONE, ZERO, LayoutBuilder, selection, with_constants
from memarkov.likelihood.powers import FirstOrderGaps
from memarkov.likelihood.products import FactorDerivatives, ProductLikelihood
from memarkov.models.hidden import HiddenSums
from memarkov.models.histories import history_events
from memarkov.models.undetermined import BlankingResults, with_undetermined
from memarkov.numerics.arrays import Matrix, dense, divide, safe_log, scale_rows, tally
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum
from memarkov.numerics.robust import Evidence
from memarkov.population.ensemble import Ensemble, power
from memarkov.results.likelihood import MAX_STATES_IN_SUMMARY
from memarkov.variance.chains import chain_evidence
from memarkov.variance.draws import Draws
from memarkov.variance.evidence import Tallies, tally_cells

MAX_HISTORIES, MAX_ENTRIES = 5_000, 100_000


class ChainLikelihood(ProductLikelihood):
    """The factors are the entries of the table, and then the probabilities of the `hidden` stretches."""

    slots: Array

    def __init__(self, sequences: Sequences, order: int) -> None:
        self.sequences, self.order = sequences, order
        self.width = sequences.n_states**order * (sequences.n_states + 1)
        self.hidden: HiddenSums
        if order == 1:
            self.hidden = FirstOrderGaps(sequences)
        else:
            self._ids, self.hidden = history_events(sequences, order)

    @cached_property
    def patterns(self) -> Patterns:
        if self.order == 1:
            return self.sequences.patterns
        return self.sequences.count_events(self._ids, self.width + len(self.hidden))

    def totals(self, weights: Array | None) -> Array:
        if self.order == 1:
            return self.sequences.totals(weights)
        return (
            tally(self._ids, self.width + len(self.hidden) + 1)[:-1] * 1.0
            if weights is None
            else super().totals(weights)
        )

    def log_factors(self, x: Array) -> Array:
        table = with_constants(x)[self.slots]
        logs = safe_log(table)
        return np.append(logs, self.hidden.logs(table)) if len(self.hidden) else logs

    def factor_derivatives(self, x: Array) -> FactorDerivatives:
        table, select = with_constants(x)[self.slots], selection(self.slots, len(x))
        if not len(self.hidden):
            return FactorDerivatives(table, select)
        hidden = self.hidden.derivatives(table, free=self.slots >= 0)
        return FactorDerivatives(
            np.append(table, hidden.values),
            np.vstack([dense(select), hidden.jacobian @ select]),
            lambda weights: select.T @ hidden.curvature(weights[self.width :]) @ select,
            np.append(np.zeros(self.width), hidden.log_scale),
        )

    def tallies(self, x: Array, draws: Draws) -> Tallies:
        """How often the draws used each coordinate, or across a gap are expected to have."""
        ids = self.sequences.events.ids if self.order == 1 else self._ids
        factors = tally_cells(ids, self.sequences.bounds, self.width + len(self.hidden), draws)
        # The slope of a factor's logarithm in a probability's is the number of times that the factor uses it.
        return factors.mapped(scale_rows(self.factor_derivatives(x).log_jacobian.T, x).T)

    def expected_counts(self, table: Array, totals: Array) -> Array:
        """How often each entry of the table was used, the hidden stretches shared out."""
        if not len(self.hidden):
            return totals
        hidden = self.hidden.derivatives(table)
        return totals[: self.width] + table * (divide(totals[self.width :], hidden.values) @ hidden.jacobian)


class ChainResults(BlankingResults, kind="chain"):
    """The results of a `MarkovChain`."""

    model: "MarkovChain"

    def _flat_directions(self) -> Matrix | None:
        # Without unseen states, the estimates are observed proportions.
        return super()._flat_directions() if len(self.model._likelihood.hidden) else None

    def _extra_facts(self) -> list[tuple[str, str]]:
        return [("Order", str(self.model.order))]

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        model: Any = self.model
        if len(model.panel.states) > MAX_STATES_IN_SUMMARY or len(model.known) > 100:
            return []
        known = model.known if self._informed is None else model.known & self._informed[0]
        table = self._slot_table(model.matrix_slots, self._origins(), model.panel.state_index(), known)
        return [("Transition matrix (standard errors), origins by destinations", table)]

    def _notes(self) -> list[str]:
        model: Any = self.model
        unseen = int((~model.known).sum()) * (model.order > 1)
        return [f"Nobody was at risk of leaving {unseen:,} of the histories, whose rows are not estimated."] * bool(
            unseen
        )


class MarkovChain(PanelModel):
    """One homogeneous Markov chain for every unit.

    Parameters
    ----------
    panel : Panel
    order : int
        How many past states the next depends on. The first `order` states get a free joint distribution.
    conditional : bool
        Take the first state as given.
    absorbing : list of states, optional
    forbidden : list of (origin, destination), optional
        Moves that cannot happen. They are not charged as parameters.
    gaps : {"exact", "truncate"}
        Sum over the unseen states, or end each unit at its first gap.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_sequences([["A", "A"], ["B", "B"], ["A", "B"]])
    >>> mm.MarkovChain(panel).fit().transition_matrix()
    to      A    B
    from
    A     0.5  0.5
    B     0.0  1.0
    """

    results_class = ChainResults
    _takes_count_tables = True
    _likelihood: ChainLikelihood

    def __init__(
        self,
        panel: Panel,
        *,
        order: int = 1,
        conditional: bool = False,
        absorbing: Sequence[Any] | None = None,
        forbidden: Sequence[tuple[Any, Any]] | None = None,
        gaps: str = "exact",
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        self.order = self.options["order"] = whole_number(order, "order")
        n = len(panel.states)
        if order >= self.panel.max_length:
            raise ValueError(
                f"order={order} needs sequences of more than {order} states, and the longest has "
                f"{self.panel.max_length}."
            )
        if order > 64 or n**self.order > MAX_HISTORIES or n ** (self.order + 1) > MAX_ENTRIES:
            raise ValueError(
                f"order={order} with {n} states is past the limits of {MAX_HISTORIES:,} histories and {MAX_ENTRIES:,} "
                "transition probabilities. Lower the order, or merge states."
            )
        self._likelihood = likelihood = ChainLikelihood(self.panel.sequences, self.order)
        if len(likelihood.hidden):
            check_size(likelihood.width, "Merge states, lower the order, or pass gaps='truncate'.")
        self._totals = self.panel.totals if order == 1 else likelihood.totals(self.panel.weights)
        self._lay_out()
        likelihood.slots = self.slots

    def _lay_out(self) -> None:
        structure, n = self.structure, len(self.panel.states)
        histories = np.array(list(product(range(n), repeat=self.order)))
        labels = [",".join(structure.names[state] for state in history) for history in histories]
        possible = structure.moves[histories[:, :-1], histories[:, 1:]].all(axis=1)
        moves = structure.moves[histories[:, -1]]
        self.known = structure.known[histories[:, -1]]
        if self.order > 1:
            used = self._likelihood.expected_counts(
                np.append(possible, moves / moves.sum(axis=1, keepdims=True)), self._totals
            )
            self.known = self.known & (
                (used[len(histories) :].reshape(-1, n).sum(axis=1) > 0) | (moves.sum(axis=1) == 1)
            )
        builder, names = LayoutBuilder(), [f"initial[{label}]" for label in labels]
        if not self.conditional:
            opening = builder.simplex(names, possible)
        else:
            first, fallback = histories[:, 0], ONE if self.order == 1 else ZERO
            parts = [
                builder.simplex([name for name, h in zip(names, first, strict=True) if h == a], possible[first == a])
                if self._first_shares[a] > 0
                else np.full(len(histories) // n, fallback)
                for a in range(n)
            ]
            opening = np.concatenate(parts)
        moves = np.where(self.known[:, None], moves, np.arange(n) == histories[:, -1:])
        self.matrix_slots = np.array(
            [
                builder.simplex([f"p[{label},{name}]" for name in structure.names], allowed, history[-1])
                for label, allowed, history in zip(labels, moves, histories, strict=True)
            ]
        )
        self.slots = np.append(opening, self.matrix_slots)
        self._set_layout(builder.build())

    def _likelihood_of(self, panel: Panel) -> ChainLikelihood:
        likelihood = ChainLikelihood(panel.sequences, self.order)
        likelihood.slots = self.slots
        return likelihood

    def _by_coordinate(self, counts: Array) -> Array:
        free = self.slots >= 0
        return np.bincount(self.slots[free], counts[: len(free)][free], minlength=len(self.layout))

    def _start(self) -> Array:
        return self.layout.space.normalise(self._by_coordinate(self._totals) + 0.1)

    def _maximize(self, weights: Array | None, start: Array | None, rng: np.random.Generator, maxiter: int) -> Optimum:
        likelihood, space = self._likelihood, self.layout.space
        totals = self._totals if weights is self.panel.weights else likelihood.totals(weights)
        counts, hidden = self._by_coordinate(totals), totals[likelihood.width :].sum()
        if not hidden:
            empty = space.sums(counts) == 0
            x = divide(counts + empty, space.sums(counts + empty))
            return Optimum(
                x, self._objective_with(weights).value(x), details={"undetermined": empty} if empty.any() else {}
            )
        # Only gaps make the likelihood multimodal, and only where a row has few moves that were seen directly.
        thin = start is None and ((space.sums(counts) < 30).any() or hidden > counts.sum() / 4)
        starts = [start] + [
            space.normalise(counts + 0.1 + rng.exponential(3, len(counts)))
            for _ in range(5 * thin * (len(counts) < 200))
        ]
        maximize = super()._maximize
        return max((maximize(weights, point, rng, maxiter) for point in starts), key=lambda o: round(o.value, 7))

    def _evidence(self, x: Array, root: Matrix, draws: Draws) -> Evidence:
        return chain_evidence(x, self.layout.group, self._likelihood.tallies(x, draws), root, draws)

    def _unused(self, x: Array, totals: Array) -> Array:
        """The coordinates of the rows that nobody is expected to have used, even inside a gap."""
        used = self._likelihood.expected_counts(with_constants(x)[self.slots], totals)
        return self.layout.space.sums(self._by_coordinate(used)) <= 1e-8

    def _covariance(self, x: Array) -> Covariance:
        covariance = super()._covariance(x)
        if not len(self._likelihood.hidden):
            return covariance
        return with_undetermined(covariance, self.layout.space, x, self._unused(x, self._totals))

    def _refit(self, weights: Array, x: Array, rng: np.random.Generator) -> Optimum:
        optimum = super()._refit(weights, x, rng)
        if len(self._likelihood.hidden) and (unused := self._unused(optimum.x, self._likelihood.totals(weights))).any():
            return replace(optimum, details={"undetermined": unused})
        return optimum

    def _informed_rows(self, x: Array) -> Array | None:
        if self.order == 1 or not len(self._likelihood.hidden):
            return None
        used = self._likelihood.expected_counts(with_constants(x)[self.slots], self._totals)
        return (
            (used[len(self.known) :].reshape(self.matrix_slots.shape).sum(axis=1) > 1e-8)
            | (self.matrix_slots < 0).all(axis=1)
        )[None]

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        table = with_constants(x)
        initial = table[self.slots[: len(self.known)]]
        if self.conditional:
            initial = initial * np.repeat(self._first_shares, len(initial) // len(self._first_shares))
        return Ensemble(
            np.ones(1), initial[None], np.where(self.known[:, None], table[self.matrix_slots], np.nan)[None]
        )

    def _occupancy(self, x: Array, steps: int, start: int | None, at: Scenario) -> Array:
        if start is not None or self.order == 1:
            return super()._occupancy(x, steps, start, at)
        ensemble = self._ensemble(x, at)
        return np.vstack([*ensemble.opening_shares(), ensemble.occupancy(max(steps - self.order + 1, 0))])[: steps + 1]

    def _forecast(self, x: Array, panel: Panel, steps: int, at: Scenario) -> Array:
        sequences, ahead = panel.sequences, power(self._ensemble(x, at).matrices, steps)[0]
        if self.order == 1:
            return ahead[sequences.last]
        positions, histories = sequences.windows(self.order)
        history = np.full(len(sequences.codes), -1)
        history[positions] = histories
        history = history[sequences.bounds[1:] - 1]
        table = ahead[history]
        if len(unsettled := np.flatnonzero(history < 0)):
            table[unsettled] = super()._forecast(x, panel.take(unsettled), steps, at)
        return table

    def _logpmf(self, x: Array, panel: Panel) -> Array:
        logs = super()._logpmf(x, panel)
        if self.order > 1 and panel is not self.panel:
            positions, moves = panel.sequences.windows(self.order + 1)
            unknown = panel.sequences.owner(positions[~self.known[moves // len(panel.states)]])
            # A sequence that is impossible before it reaches an unknown row is still impossible.
            table = with_constants(x)[self.slots]
            table[len(self.known) :][np.repeat(~self.known, len(panel.states))] = 1 / len(panel.states)
            likelihood = ChainLikelihood(panel.sequences, self.order)
            likelihood.slots = np.arange(len(table))
            logs[unknown] = np.where(np.isinf(likelihood.logpmf(table)[unknown]), -np.inf, np.nan)
            if self.conditional:
                logs[self._first_shares[panel.sequences.first] == 0] = np.nan
        return logs
