"""The finite mixture of Markov chains."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment

from memarkov.aliases import Array, Label, Scenario, UserValue
from memarkov.arguments import check_size, whole_number
from memarkov.base.interface import ModelInterface, Nesting
from memarkov.data.design.formulas import Design
from memarkov.data.design.lessons import Lessons
from memarkov.data.design.lookup import unit_columns
from memarkov.data.design.samples import Sample
from memarkov.data.design.scenarios import unit_scenario
from memarkov.data.design.sources import column_names
from memarkov.data.design.variables import Columns
from memarkov.data.panel import Panel
from memarkov.estimation.em import ClassObjective
from memarkov.likelihood.completions import walks
from memarkov.likelihood.events import ChainEvents
from memarkov.models.classes.mover_stayer import MoverStayer
from memarkov.models.classes.results import MixtureResults
from memarkov.models.classes.searched import SearchedMixture, agreement
from memarkov.models.classes.select import select_classes
from memarkov.models.classes.slots import ClassRules
from memarkov.numerics.arrays import Seed
from memarkov.numerics.rank import check_rank
from memarkov.selection.outcome import Selection


class TooManyClassesError(ValueError):
    """The sequences cannot tell this many classes apart."""


class Membership:
    """A formula for the class shares, as it was learned from a panel.

    Parameters
    ----------
    formula : Design
    panel : Panel
    first_states : dict
        By code, the name of each first state that gets a column after the formula's.
    recalled : Lessons or None
        What the model had learned, if the panel's data were removed.
    """

    def __init__(self, formula: Design, panel: Panel, first_states: dict[int, str], recalled: Lessons | None) -> None:
        self.formula = formula
        self._panel = panel
        self._first_states = np.array(list(first_states), dtype=np.int64)
        if recalled is None:
            formula.learn(self._covariates(), panel.frequencies)
        else:
            recalled.formulas["membership"].teach(formula)
        self.columns = formula.names + [f"first[{name}]" for name in first_states.values()]
        self._own = None
        if panel.has_data:
            self._own = self._build(panel, None, panel.sequences.first)
            check_rank(self._own[panel.unit_weights > 0].T, self.columns, "membership=")

    def _covariates(self) -> Columns:
        return unit_columns(self._panel, self.formula.variables, "membership=", constant=True)

    def add_to(self, lessons: Lessons) -> None:
        """Keep what the formula learned."""
        lessons.add_formula("membership", self.formula, Sample.by_unit(self._panel, self._covariates()))

    def _build(self, panel: Panel, at: Scenario, first: Array) -> Array:
        columns = unit_scenario(panel, self.formula.variables, at or {}, "membership=", constant=True)
        design = self.formula.matrix(self.formula.evaluate(columns), len(panel.units)).T
        return np.hstack([design, first[:, None] == self._first_states])

    def design(self, panel: Panel, at: Scenario, first: Array | None) -> Array:
        """(units, columns). `first` replaces the units' first states."""
        if self._own is not None and panel is self._panel and not at and first is None:
            return self._own
        return self._build(panel, at, panel.sequences.first if first is None else first)


class FiniteMarkovMixture(SearchedMixture[MixtureResults["FiniteMarkovMixture"]]):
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
    absorbing, forbidden, gaps, exact_entry, followed_until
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
    formula_option = "membership"
    takes_sets = True
    works_without_data = True

    def __init__(
        self,
        panel: Panel,
        n_components: int,
        *,
        shared_initial: bool = False,
        membership: str | None = None,
        conditional: bool = False,
        absorbing: Sequence[Label] | None = None,
        forbidden: Sequence[tuple[Label, Label]] | None = None,
        gaps: str = "exact",
        exact_entry: Sequence[Label] | None = None,
        followed_until: UserValue = None,
        namespace: Mapping[str, UserValue] | None = None,
    ) -> None:
        super().__init__(
            panel,
            conditional=conditional,
            absorbing=absorbing,
            forbidden=forbidden,
            gaps=gaps,
            exact_entry=exact_entry,
            followed_until=followed_until,
        )
        self.n_components = whole_number(n_components, "n_components")
        self.shared_initial = bool(shared_initial)
        n = len(panel.states)
        check_size(self.n_components * (n + 1) * n, "Use fewer classes, or merge rare states.")
        self.options |= {
            "n_components": self.n_components,
            "shared_initial": shared_initial,
            "membership": membership,
            "namespace": None,
        }
        self.membership = None
        columns = []
        if membership is not None:
            formula = Design(membership, column_names(panel), namespace=namespace)
            self.options["namespace"] = formula.namespace
            self.membership = Membership(formula, self.panel, self._first_state_columns(), self.recalled)
            columns = self.membership.columns
        self._lay_out([ClassRules(label) for label in range(self.n_components)], self.shared_initial, columns)
        if self.n_components > 1 and panel.has_data:
            self._check_parameters()
            self._check_patterns()

    def _first_state_columns(self) -> dict[int, str]:
        """In a conditional fit the shares also depend on the first state, with the lowest as the reference."""
        if not self.conditional or self.shared_initial:
            return {}
        codes = np.flatnonzero(self.panel.first_shares)[1:].tolist()
        return {code: self.structure.names[code] for code in codes}

    def _check_parameters(self) -> None:
        """Refuse more parameters than the law of the longest sequences has."""
        n = len(self.panel.states)
        length = self.timeline.panel.max_length
        moves = self.structure.moves
        starts = np.flatnonzero(self.panel.first_shares).tolist() if self.conditional else list(range(n))
        sets_of_shares = 1 if self.shared_initial else len(starts)
        needed = self.n_components * int(moves.sum() - n) + (self.n_components - 1) * sets_of_shares
        available = 0
        for start in starts:
            for cells in islice(walks(moves, start, n * n * (needed + 2)), length):
                if len(cells.last) > needed:
                    return
            available += len(cells.last) - 1
        if n == 2 and self.shared_initial:
            # The two first states then share their moments.
            available = min(available, length * (length + 1) // 2 - 1)
        if needed > available:
            raise TooManyClassesError(
                f"{self.n_components} classes cannot be identified from sequences of length {length}: "
                f"they need {needed} parameters for the shares and moves, and such sequences carry only {available}. "
                "Use fewer classes."
            )

    def _check_patterns(self) -> None:
        found = np.count_nonzero(ChainEvents(self.timeline, 1).patterns.weigh(self.panel.weights))
        if self.n_components > found:
            raise TooManyClassesError(
                f"{self.n_components} classes cannot be identified from {found} distinct pattern(s). Use fewer classes."
            )

    def membership_design(self, panel: Panel, at: Scenario = None, first: Array | None = None) -> Array | None:
        return self.membership.design(panel, at, first) if self.membership else None

    def lessons(self) -> Lessons:
        lessons = super().lessons()
        if self.membership:
            self.membership.add_to(lessons)
        return lessons

    def membership_terms(self) -> dict[str, slice]:
        return self.membership.formula.term_columns if self.membership else {}

    @property
    def covariate_names(self) -> list[Hashable]:
        if self.membership is None:
            return []
        return [variable.name for variable in self.membership.formula.variables]

    @property
    def is_plain_chain(self) -> bool:
        return self.n_components == 1

    @property
    def is_regular_law(self) -> bool:
        return self.is_exchangeable

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        if smaller.is_plain_chain:
            return Nesting.BOUNDARY
        if isinstance(smaller, MoverStayer):
            has_room_for_stayers = self.n_components > 1 and not self.shared_initial
            return Nesting.BOUNDARY if has_room_for_stayers else None
        if not isinstance(smaller, FiniteMarkovMixture) or smaller.n_components > self.n_components:
            return None
        if self.shared_initial and not smaller.shared_initial:
            return None
        ours, theirs = (set(model.membership_terms()) or {"Intercept"} for model in (self, smaller))
        if not theirs <= ours:
            return None
        return Nesting.INTERIOR if smaller.n_components == self.n_components else Nesting.BOUNDARY

    def _without_empty_classes(self, x: Array) -> Array:
        # An empty class ties with a copy of another, and rounding would choose between them. The copy shows that
        # the data do not determine the shares. Log-odds never empty a class.
        if self.membership is not None:
            return x
        shares = self.population(x).class_shares()
        largest = int(shares.argmax())
        for empty in np.flatnonzero(shares == 0).tolist():
            x = self.slots.split(x, largest, empty)
        return x

    def _ordered(self, x: Array) -> Array:
        shares = self.population(x).class_shares()
        return self.slots.permuted(x, np.argsort(-shares, kind="stable"))

    def _matched(self, x: Array, reference: Array, objective: ClassObjective) -> Array:
        overlap = np.nan_to_num(agreement(objective, reference, x))
        _, order = linear_sum_assignment(overlap, maximize=True)
        return self.slots.permuted(x, order)

    @classmethod
    def select(
        cls,
        panel: Panel,
        *,
        max_components: int,
        criterion: str = "bic",
        folds: int | None = None,
        rng: Seed = None,
        **options: UserValue,
    ) -> Selection[MixtureResults["FiniteMarkovMixture"]]:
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
        models = []
        notes = []
        for size in range(1, whole_number(max_components, "max_components") + 1):
            try:
                models.append(cls(panel, size, **options))
            except TooManyClassesError as error:
                notes.append(f"The table stops at {size - 1}. {error}")
                break
        return select_classes(models, criterion, folds, rng, notes)
