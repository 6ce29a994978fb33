"""The units of a model with latent classes."""

from typing import Protocol

import numpy as np

from memarkov.aliases import Array, Scenario
from memarkov.data.design.lookup import read_columns
from memarkov.data.design.rows import complete_rows
from memarkov.data.design.variables import Variable
from memarkov.data.follow_up import ExactEntry
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline
from memarkov.likelihood.chain import Chain
from memarkov.likelihood.layout import read
from memarkov.likelihood.mixture import Mixture
from memarkov.likelihood.rows import RowLikelihood
from memarkov.models.chain_predictive import ChainPredictive, ClassPredictive
from memarkov.models.classes.slots import ClassSlots
from memarkov.numerics.arrays import draw_categories, safe_log, softmax
from memarkov.population.base import Source
from memarkov.population.chains import ChainPopulation
from memarkov.population.ensemble import Ensemble
from memarkov.population.outlook import Outlook
from memarkov.population.predictive import Predictive
from memarkov.population.walks import Cast, draw_within, rows_of, walk


class ClassSource(Source, Protocol):
    """What the population needs to know of a model with classes."""

    slots: ClassSlots
    exact_entry: ExactEntry | None
    likelihood: RowLikelihood[Mixture[Chain]]

    def likelihood_on(self, panel: Panel) -> RowLikelihood[Mixture[Chain]]:
        """The likelihood of some sequences."""

    def likelihood_along(self, timeline: Timeline) -> RowLikelihood[Mixture[Chain]]:
        """The likelihood of just what a timeline says."""

    def membership_design(self, panel: Panel, at: Scenario = None, first: Array | None = None) -> Array | None:
        """(units, columns), if the class shares depend on covariates."""


class ClassPopulation(ChainPopulation):
    """Classes of chains, whose shares may depend on covariates."""

    model: ClassSource

    def __init__(self, model: ClassSource, x: Array, at: Scenario) -> None:
        super().__init__(model, x, model.slots.chains, model.slots.shares)
        self.at = at

    def _priors(self, design: Array) -> Array:
        """(classes, units)."""
        return np.exp(self.model.slots.prior(design).logs(self.x))

    def joint(self) -> Array:
        panel = self.model.panel.representatives
        design = self.model.membership_design(panel, self.at)
        if design is None:
            return super().joint()
        members = self._priors(design) * (panel.unit_weights / panel.unit_weights.sum())
        if self.model.conditional:
            return np.array([np.bincount(panel.sequences.first, own, minlength=self.n_states) for own in members])
        return members.sum(axis=1, keepdims=True) * read(self.x, self.chains.opening)

    def class_matrix(self, member: int, steps: int) -> Array:
        """One class's matrix of some steps, (states, states). It does not depend on who belongs to the class."""
        everywhere = np.full(self.chains.opening.shape, 1 / self.n_states)
        classes = Ensemble(np.ones(len(everywhere)), everywhere, self.matrices(), self.informed())
        return classes.member(member).matrix(steps)

    def posterior(self, panel: Panel) -> Array:
        """Each unit's class probabilities, (units, classes), NaN for a unit that no class can produce."""
        model = self.model
        likelihood = model.likelihood if panel is model.panel else model.likelihood_on(panel)
        posterior, logs = likelihood.component.posterior(self.x)
        return np.where(np.isinf(logs), np.nan, posterior).T[likelihood.index]

    def _joint_logs(self, timeline: Timeline) -> Array:
        return self._logs_given_start(self.model.likelihood_along(timeline), timeline.panel.sequences.first)

    def _logs_given_start(self, likelihood: RowLikelihood[Mixture[Chain]], first: Array) -> Array:
        """A first state in which no fitted unit started says nothing of the class, so the overall shares apply."""
        logs = likelihood.component.joint_logs(self._given_any_start())[:, likelihood.index]
        if self.model.slots.shares_follow_first:
            logs[:, self.model.panel.first_shares[first] == 0] += safe_log(self.class_shares())[:, None]
        return logs

    def outlook(self, panel: Panel, horizons: range) -> list[Outlook]:
        if self.at:
            raise ValueError("Class membership uses each unit's own covariates, so at= has no place in a forecast.")
        variables = [Variable(name) for name in self.model.covariate_names]
        has_all = complete_rows(read_columns(panel, variables, panel.sequences.starts), len(panel.units))
        if has_all.all():
            return [self._outlook_of(panel, horizons)]
        units = np.flatnonzero(has_all)
        return [self._outlook_of(panel.take(units), horizons).among(units)] if len(units) else []

    def _outlook_of(self, panel: Panel, horizons: range) -> Outlook:
        model = self.model
        if panel.censored is not None or model.exact_entry is not None:
            return self._outlook_from_sets(model.timeline_of(panel, follow_up=False), horizons)
        likelihood = model.likelihood if panel is model.panel else model.likelihood_on(panel)
        shares, _ = softmax(self._logs_given_start(likelihood, panel.sequences.first), axis=0)
        units, classes = np.nonzero(shares.T > 0)
        kinds = classes * self.n_states + panel.sequences.last[units]
        return Outlook(self.ahead(horizons), units, kinds, shares[classes, units])

    def predictive(self, timeline: Timeline) -> Predictive:
        """The predictions of each step, for a backtest."""
        if len(self.shares) == 1:
            return ChainPredictive(self, timeline)
        design = self.model.membership_design(timeline.panel)
        return ClassPredictive(self, timeline, None if design is None else self.model.slots.prior(design).logs)

    def draw(self, cast: Cast, rng: np.random.Generator) -> Array:
        design = self.model.membership_design(cast.units, self.at, cast.first)
        if design is None:
            return super().draw(cast, rng)
        priors = self._priors(design).T
        openings = read(self.x, self.chains.opening)
        if cast.first is None:
            member = draw_categories(priors, rng)
            first = draw_within(openings, member, rng)
        else:
            first = cast.first
            member = draw_categories(priors * openings.T[first], rng)
        return walk(cast.positions.bounds, first[:, None], self.n_states, rows_of(self.matrices(), member), rng)
