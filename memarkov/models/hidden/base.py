"""A hidden chain's options, coordinates and likelihood."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, Label, UserValue
from memarkov.arguments import check_size, reproducible, whole_number
from memarkov.base.model import PanelModel, Predicts, ResultsT
from memarkov.data.design.lessons import Lessons
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline
from memarkov.likelihood.emissions import error_pairs, read_misclassified
from memarkov.likelihood.layout import LayoutBuilder
from memarkov.likelihood.structure import Structure, declare_structure
from memarkov.models.hidden.covariates import TransitionFormula
from memarkov.models.hidden.dimension import n_determined, n_parameters
from memarkov.models.hidden.likelihood import HiddenLikelihood
from memarkov.models.hidden.slots import HiddenSlots, Tables
from memarkov.numerics.arrays import safe_log
from memarkov.report.text import listing


class TooManyStatesError(ValueError):
    """The sequences cannot tell this many hidden states apart."""


class HiddenForm(PanelModel[ResultsT]):
    """The part of a hidden chain that needs no search.

    Attributes
    ----------
    chain : Structure
        That of the hidden states, which `absorbing=` and `forbidden=` describe. `structure` is that of the seen ones.
    can_show : bool array (hidden, seen)
    misclassified : list of pairs, or None if the hidden states are free
    n_free : int
        The number of free hidden states. They come first, and each absorbing state then has one of its own.
    never_left : bool array (seen,)
        The states that end every sequence that reaches them, but from which free hidden states lead on.
    slots : HiddenSlots
    transitions : TransitionFormula or None
    whitener : array (columns, columns)
        With covariates, a basis of one move's coefficients in which the design's columns are orthonormal.
    """

    formula_option = "transitions"
    takes_sets = True
    works_without_data = True

    likelihood: HiddenLikelihood
    transitions: TransitionFormula | None

    def __init__(
        self,
        panel: Panel,
        n_hidden: int | None = None,
        *,
        transitions: str | None = None,
        misclassified: Sequence[tuple[Label, Label]] | None = None,
        conditional: bool = False,
        absorbing: Sequence[Label] | None = None,
        forbidden: Sequence[tuple[Label, Label]] | None = None,
        gaps: str = "exact",
        exact_entry: Sequence[Label] | None = None,
        followed_until: UserValue = None,
        missing: str | None = None,
        advance: Mapping[Hashable, float] | None = None,
        namespace: Mapping[str, UserValue] | None = None,
    ) -> None:
        if (n_hidden is None) == (misclassified is None):
            raise ValueError(
                "Give one of n_hidden, the number of free hidden states, and misclassified=, the errors with which the "
                "panel's own states are seen. HiddenMarkovChain.select chooses a number."
            )
        if transitions is None and (missing is not None or advance):
            raise ValueError("missing= and advance= are about the covariates in transitions=, and there are none.")
        self.misclassified = None if misclassified is None else error_pairs(misclassified)
        self.n_free = 0 if n_hidden is None else whole_number(n_hidden, "n_hidden")
        super().__init__(
            panel,
            conditional=conditional,
            absorbing=absorbing,
            forbidden=forbidden,
            gaps=gaps,
            exact_entry=exact_entry,
            followed_until=followed_until,
        )
        self.options |= {
            "n_hidden": self.n_free or None,
            "transitions": transitions,
            "misclassified": self.misclassified,
            "missing": missing,
            "advance": {},
            "namespace": None,
        }
        self.transitions = None
        if transitions is not None:
            steps = self.timeline.panel if panel.has_data else self.panel
            formula = TransitionFormula(transitions, steps, self.structure.absorbing, missing, advance, namespace)
            self._set_formula(formula)
        self._lay_out()
        if panel.has_data:
            self._check_identified()
            self._check_work()
            self._check_possible()

    def _own_structure(self) -> Structure:
        """Sets `chain` and `can_show` too. Of the seen states, only those that nobody can be seen to leave absorb."""
        declared = self._declared
        n_seen = len(declared.states)
        if self.misclassified is not None:
            self.chain = declared
            self.can_show = read_misclassified(declared, self.misclassified)
        else:
            self._check_free()
            of_absorbing = np.eye(n_seen, dtype=bool)[declared.absorbing]
            self.can_show = np.vstack([np.tile(~declared.absorbing, (self.n_free, 1)), of_absorbing])
            hidden = list(range(len(self.can_show)))
            self.chain = declare_structure(hidden, hidden[self.n_free :], [])
        can_follow = self.can_show.T @ self.chain.allowed @ self.can_show
        stays = np.eye(n_seen, dtype=bool)
        is_final = (can_follow == stays).all(axis=1)
        self._declared = replace(declared, allowed=stays | ~is_final[:, None], known=is_final)
        seen = super()._own_structure()
        known = self.learn("hidden known", lambda: self.chain.known | self.can_show @ (seen.known & seen.occurs))
        self.chain = replace(self.chain, known=known, occurs=np.ones_like(known))
        self.never_left = np.zeros(n_seen, dtype=bool)
        if self.misclassified is not None:
            return replace(seen, known=seen.known | (known @ self.can_show))
        self.never_left = self.learn("never left", lambda: seen.occurs & ~seen.known)
        return replace(seen, known=np.ones(n_seen, dtype=bool))

    def _check_free(self) -> None:
        declared = self._declared
        if len(self.panel.states) < 2:
            raise ValueError("The panel has only one state, so there is nothing for hidden states to explain.")
        if self.n_free > limits.HIDDEN_STATES:
            raise ValueError(f"n_hidden is {self.n_free:,}, and the limit is {limits.HIDDEN_STATES}. Use fewer states.")
        if declared.absorbing.all():
            raise ValueError("Every state is absorbing, so there is nothing for hidden states to explain.")
        if not declared.allowed[~declared.absorbing].all():
            raise ValueError(
                "forbidden= names moves between the panel's states, and free hidden states are none of those. "
                "Drop it, or give misclassified= in place of n_hidden."
            )

    def _set_formula(self, formula: TransitionFormula) -> None:
        self.transitions = formula
        self.options |= {"advance": dict(formula.motions.advance), "namespace": formula.design.namespace}
        if self.recalled is None:
            formula.learn()
        else:
            formula.recall(self.recalled)
        self._mean_row = self.learn("mean row", lambda: formula.fitted_rows.design.mean(axis=1))
        self.whitener = self.learn("whitener", formula.whitener)

    def _lay_out(self) -> None:
        n_hidden, n_seen = self.can_show.shape
        columns = None if self.transitions is None else self.transitions.design.names
        check_size(n_hidden * (n_hidden * len(columns or "1") + 2 * n_seen), "Use fewer hidden states or terms.")
        can_open = None
        if self.conditional and self.misclassified is None:
            can_open = self.can_show.T & (self.panel.first_shares > 0)[:, None]
        elif self.conditional:
            can_open = np.eye(n_seen, dtype=bool)
        builder = LayoutBuilder()
        self.slots = HiddenSlots.lay_out(builder, self.chain, self.structure.names, self.can_show, can_open, columns)
        self.set_layout(builder.build())

    def _check_identified(self) -> None:
        """Refuse what no data of this length could identify. A summary names whatever else these data leave open."""
        n_seen = int(self.structure.occurs.sum())
        length = int(self.timeline.panel.sequences.n_observed().max())
        if self.timeline.has_sets:
            length = self.timeline.panel.max_length
        # States that nobody is seen in add parameters, but those are simply zero.
        allowed = self.slots.allowed
        allowed = allowed._replace(emissions=allowed.emissions[:, self.structure.occurs])
        needed = n_parameters(allowed)
        n_first = int(np.count_nonzero(self.panel.first_shares)) if self.conditional else n_seen
        available = n_first * n_seen ** min(length - 1, 64) - (n_first if self.conditional else 1)
        if self.n_free > 1 and self.transitions is None and needed <= available:
            # Units that are seen at different steps may together say as much as complete ones.
            available = n_determined(allowed, self.n_free, self.timeline.panel.max_length, self.conditional)
        if self.misclassified is not None:
            if length < 3 and needed > available:
                raise TooManyStatesError(
                    "No unit is seen three times, so errors cannot be told from true moves. List fewer pairs in "
                    "misclassified=, or rule out moves with forbidden=."
                )
        elif self.n_free > 1 and length < 3:
            raise TooManyStatesError("Hidden states cannot be identified unless some units are seen three times.")
        elif needed > available:
            raise TooManyStatesError(
                f"{self.n_free} hidden states cannot be identified from {length} observations of {n_seen} state(s): "
                f"they need {needed} parameters, and such sequences carry only {available}. Use fewer hidden states."
            )

    def _check_work(self) -> None:
        work = self.likelihood.forward.work * self.slots.n_hidden
        if work > limits.HIDDEN_WORK:
            raise ValueError(
                f"The distinct sequences' steps, times the hidden states, times the parameters, come to {work:,}, and "
                f"the limit is {limits.HIDDEN_WORK:,}. Use fewer hidden states or terms, or a sample of the units."
            )

    def _check_possible(self) -> None:
        """Refuse a unit that no path of allowed moves and errors explains."""
        if self.n_free or self.chain.moves.all():
            return
        is_impossible = np.isinf(self.likelihood.logpmf(self.start())) & (self.panel.unit_weights > 0)
        if is_impossible.any():
            first = " With conditional=True its first state is taken as true." if self.conditional else ""
            raise ValueError(
                f"{self.panel.name_unit(is_impossible.argmax())} has a sequence that absorbing= and forbidden= rule "
                f"out, even with the errors in misclassified=.{first} Correct the data, or allow more errors or moves."
            )

    @property
    def n_hidden(self) -> int:
        """The number of hidden states, with those of the absorbing states."""
        return self.slots.n_hidden

    def notes_on_endings(self) -> list[str]:
        """What to say of states that look like deaths, but are not declared so."""
        if not self.never_left.any():
            return []
        return [
            f"Nobody is seen after {listing(np.array(self.structure.names)[self.never_left])}, but free hidden states "
            "lead on from there. If nobody can leave, declare it with absorbing=."
        ]

    def hidden_index(self, name: str) -> pd.Index:
        """The hidden states as a pandas index."""
        if self.misclassified is None:
            return pd.RangeIndex(self.n_hidden, name=name)
        return self.panel.state_index(name)

    @property
    def covariate_names(self) -> list[Hashable]:
        return [] if self.transitions is None else self.transitions.names

    def follows_calendar(self) -> bool:
        return self.transitions is not None and self.transitions.follows_calendar()

    def lessons(self) -> Lessons:
        lessons = super().lessons()
        if self.transitions is not None:
            self.transitions.add_to(lessons)
        return lessons

    def likelihood_on(self, panel: Panel) -> HiddenLikelihood:
        return self.likelihood_along(self.timeline_for(panel))

    def likelihood_for(self, panel: Panel) -> HiddenLikelihood:
        return self.likelihood if panel is self.panel else self.likelihood_on(panel)

    def likelihood_along(self, timeline: Timeline) -> HiddenLikelihood:
        formula = self.transitions
        covariates = None
        if formula is not None:
            covariates = (*formula.moves_of(timeline.panel), self._mean_row)
        return HiddenLikelihood(timeline, self.slots, self.conditional, covariates)

    def constant_log_odds(self, weights: Array) -> Array:
        """The coefficients (..., columns) that come closest to giving some weights (...) whatever the covariates."""
        constant = self.whitener @ (self.whitener.T @ self._mean_row)
        return np.where(weights > 0, safe_log(weights), 0)[..., None] * constant

    def point_of(self, tables: Tables) -> Array:
        """The coordinates of some tables of probabilities, in which no covariate has an effect."""
        if self.transitions is not None:
            tables = tables._replace(moves=self.constant_log_odds(tables.moves))
        return self.layout.space.normalise(self.slots.point(tables))

    def start(self) -> Array:
        n_hidden, n_seen = self.can_show.shape
        rng = reproducible(None)
        nearest = np.linspace(0, n_seen - 1, n_hidden).round().astype(int)
        emissions = 2 * np.eye(n_seen)[nearest] + rng.uniform(0.5, 1.5, self.can_show.shape) / n_seen
        moves = 2 * np.eye(n_hidden) + rng.uniform(0.5, 1.5, (n_hidden, n_hidden)) / n_hidden
        return self.point_of(Tables(np.ones(self.slots.tables.opening.shape), moves, emissions))


AnyHidden = HiddenForm[Predicts]
