"""The finite mixture of Markov chains."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from memarkov.aliases import Array, Scenario
from memarkov.arguments import check_size, whole_number
from memarkov.data.design.formulas import Design
from memarkov.data.design.lookup import unit_columns
from memarkov.data.design.scenarios import unit_scenario
from memarkov.data.design.sources import column_names
from memarkov.data.panel import Panel
from memarkov.likelihood.completions import walks
from memarkov.likelihood.layout import with_constants
from memarkov.likelihood.mixture import MixtureObjective
from memarkov.models.classes.results import MixtureResults
from memarkov.models.classes.searched import SearchedMixture
from memarkov.models.classes.select import select_classes
from memarkov.numerics.arrays import Seed, draw_categories
from memarkov.numerics.rank import check_rank
from memarkov.population.ensemble import draw_within, rows_of, walk
from memarkov.selection.outcome import Selection


class TooManyClassesError(ValueError):
    """The sequences cannot tell this many classes apart."""


class FiniteMarkovMixture(SearchedMixture):
    """Each unit follows the chain of one of several latent classes, numbered from 0 by falling share.

    Parameters
    ----------
    panel : Panel
    n_components : int
        The number of classes.
    shared_initial : bool
        One distribution of the first state for all classes: 3d parameters for two states, not 4d - 1.
    membership : str, optional
        A formula for the class shares, as log-odds against class 0, in covariates that are constant in a unit.
    conditional : bool
        Take the first state as given. Unless `shared_initial`, the class shares then depend on it.
    absorbing, forbidden, gaps
        As in `MarkovChain`.
    namespace : dict, optional
        Functions and constants for the formula, beyond those visible to the caller.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> round(mm.FiniteMarkovMixture(panel, 3).fit().llf, 2)
    -1597.34
    """

    results_class = MixtureResults
    _formula_option = "membership"

    def __init__(
        self,
        panel: Panel,
        n_components: int,
        *,
        shared_initial: bool = False,
        membership: str | None = None,
        conditional: bool = False,
        absorbing: Sequence[Any] | None = None,
        forbidden: Sequence[tuple[Any, Any]] | None = None,
        gaps: str = "exact",
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(panel, conditional=conditional, absorbing=absorbing, forbidden=forbidden, gaps=gaps)
        self.n_components, self.shared_initial = (whole_number(n_components, "n_components"), bool(shared_initial))
        check_size(
            self.n_components * (len(panel.states) + 1) * len(panel.states), "Use fewer classes, or merge rare states."
        )
        self.membership = None if membership is None else Design(membership, column_names(panel), namespace=namespace)
        self.options |= {"n_components": self.n_components, "shared_initial": shared_initial, "membership": membership}
        self.options["namespace"] = self.membership and self.membership.namespace
        self._lay_out(list(range(self.n_components)), self.shared_initial, odds=self._learn_membership())
        self._check_identified()

    def _learn_membership(self) -> list[str] | None:
        """The names of the columns on which the class shares depend."""
        if self.membership is None:
            return None
        self._own_design: tuple[Panel, Array] | None = None
        self.membership.learn(
            unit_columns(self.panel, self.membership.variables, "membership=", constant=True), self.panel.frequencies
        )
        by_first = self.conditional and not self.shared_initial
        self._first_columns = np.flatnonzero(self._first_shares)[1:] if by_first else np.zeros(0, dtype=np.int64)
        names = self.membership.names + [f"first[{self.structure.names[a]}]" for a in self._first_columns]
        design = self._membership_design(self.panel)
        assert design is not None
        check_rank(design[self.panel.unit_weights > 0].T, names, "membership=")
        self._own_design = self.panel, design
        return names

    def _membership_design(self, panel: Panel, at: Scenario = None, first: Array | None = None) -> Array | None:
        if self.membership is None:
            return None
        if self._own_design and panel is self._own_design[0] and not at and first is None:
            return self._own_design[1]
        columns = unit_scenario(panel, self.membership.variables, at or {}, "membership=", constant=True)
        design = self.membership.matrix(self.membership.evaluate(columns), len(panel.units)).T
        return np.hstack([design, (panel.sequences.first if first is None else first)[:, None] == self._first_columns])

    @property
    def _columns(self) -> list[Hashable]:
        return [variable.name for variable in self.membership.variables] if self.membership else []

    def _check_identified(self) -> None:
        """Refuse more parameters than the law of the longest sequences has, or more classes than patterns."""
        d, n, length = self.n_components, len(self.panel.states), self.panel.max_length
        if d == 1:
            return
        rows = int((self.structure.moves.sum(axis=1) - 1).sum())
        starts = np.flatnonzero(self._first_shares) if self.conditional else np.arange(n)
        needed = d * rows + (d - 1) * (1 if self.shared_initial else len(starts))
        available = 0
        for start in starts.tolist():
            for table in islice(walks(self.structure.moves, start, n * n * (needed + 2)), length):
                if len(table.last) > needed:
                    return self._check_patterns()
            available += len(table.last) - 1
        if n == 2 and self.shared_initial:
            available = min(available, length * (length + 1) // 2 - 1)
        if needed > available:
            raise TooManyClassesError(
                f"{d} classes cannot be identified from sequences of length {length}: "
                f"they need {needed} parameters for the shares and moves, and such sequences carry only {available}. "
                "Use fewer classes."
            )
        self._check_patterns()

    def _check_patterns(self) -> None:
        if self.n_components > (found := int((self.panel.sequences.patterns.weigh(self.panel.weights) > 0).sum())):
            raise TooManyClassesError(
                f"{self.n_components} classes cannot be identified from {found} distinct pattern(s). Use fewer classes."
            )

    def _ordered(self, x: Array) -> Array:
        return self.slots.permuted(x, np.argsort(-self._joint(x, None).sum(axis=1), kind="stable"))

    def _matched(self, x: Array, reference: Array, objective: MixtureObjective) -> Array:
        agreement = np.nan_to_num(objective.agreement(reference, x))
        return self.slots.permuted(x, linear_sum_assignment(agreement, maximize=True)[1])

    def _draw(
        self, x: Array, source: Panel, bounds: Array, first: Array | None, at: Scenario, rng: np.random.Generator
    ) -> Array:
        if (design := self._membership_design(source, at, first)) is None:
            return super()._draw(x, source, bounds, first, at, rng)
        n, matrices = len(source.states), self._matrices(x)
        priors, initial = (
            np.exp(self.slots.log_priors(x, design)).T,
            with_constants(x)[self.slots.tables[:, 1 : 1 + n]],
        )
        member = draw_categories(priors if first is None else priors * initial.T[first], rng)
        first = draw_within(initial, member, rng) if first is None else first
        return walk(bounds, first[:, None], n, rows_of(matrices, member), rng)

    @classmethod
    def select(
        cls,
        panel: Panel,
        *,
        max_components: int,
        criterion: str = "bic",
        folds: int | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> Selection:
        """Fit 1 to `max_components` classes and tabulate them. The log-likelihood never falls as classes are added.

        Parameters
        ----------
        panel : Panel
        max_components : int
            The table stops sooner if more classes cannot be identified.
        criterion : {"bic", "aic", "icl", "log_score"}
        folds : int, optional
            Add the held-out log score per unit, from this many folds.
        rng : Generator or int, optional
        **options
            The model's own, such as `membership`.

        Returns
        -------
        Selection
            `.best` is a results object, `.table` a frame, and `.fits` holds every fit.
        """
        models, notes = [], []
        for size in range(1, whole_number(max_components, "max_components") + 1):
            try:
                models.append(cls(panel, size, **options))
            except TooManyClassesError as error:
                notes.append(f"The table stops at {size - 1}. {error}")
                break
        return select_classes(models, criterion, folds, rng, notes)
