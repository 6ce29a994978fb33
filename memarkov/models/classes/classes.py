"""What models with latent classes share: the finite, mover-stayer and nonparametric mixtures."""

from typing import Any

import numpy as np

from memarkov.aliases import Array, Scenario
from memarkov.base.model import PanelModel
from memarkov.data.panel import Panel
from memarkov.likelihood.layout import ONE, LayoutBuilder, with_constants
from memarkov.likelihood.mixture import ClassSlots, MixtureLikelihood, MixtureObjective
from memarkov.models.undetermined import with_undetermined
from memarkov.numerics.arrays import divide
from memarkov.numerics.covariance import Covariance
from memarkov.population.ensemble import Ensemble, power


class ClassMixture(PanelModel):
    """Each unit follows the chain of one of several classes."""

    slots: ClassSlots
    class_labels: list[Any]
    _likelihood: MixtureLikelihood
    _objective: MixtureObjective

    def _lay_out(
        self,
        labels: list[Any],
        shared_initial: bool = False,
        moves: list[Any] | None = None,
        starts: Array | None = None,
        odds: list[str] | None = None,
    ) -> None:
        """`moves` and `starts` may restrict the classes. `odds` names the columns of a membership design."""
        structure, builder, n, d = self.structure, LayoutBuilder(), len(self.panel.states), len(labels)
        starts = np.ones((d, n), dtype=bool) if starts is None else starts
        tables = np.full((d, 1 + n + n * n), ONE)
        membership = np.array(
            [builder.real([f"membership[{label},{name}]" for name in odds or []]) for label in labels[1:]],
            dtype=np.int64,
        )
        if odds is None and self.conditional and not shared_initial:
            for a in np.flatnonzero(self._first_shares):
                tables[:, 1 + a] = builder.simplex(
                    [f"share[{label},{structure.names[a]}]" for label in labels], starts[:, a]
                )
        elif odds is None:
            tables[:, 0] = builder.simplex([f"share[{label}]" for label in labels])
        if shared_initial and not self.conditional:
            tables[:, 1 : 1 + n] = structure.initial_slots(builder)
        for h, label in enumerate(labels):
            if not shared_initial and not self.conditional:
                tables[h, 1 : 1 + n] = structure.initial_slots(builder, f"{label},", starts[h])
            tables[h, 1 + n :] = structure.matrix_slots(builder, f"{label},", moves[h] if moves else None).ravel()
        self.class_labels, self.slots = (labels, ClassSlots(tables, membership.reshape(d - 1, len(odds or [])), n))
        self._shares_follow_first = self.conditional and not shared_initial
        self._set_layout(builder.build())

    def _membership_design(self, panel: Panel, at: Scenario = None, first: Array | None = None) -> Array | None:
        """Units by columns, for a model whose class shares depend on covariates."""
        return None

    def _likelihood_of(self, panel: Panel) -> MixtureLikelihood:
        return MixtureLikelihood.of(panel.sequences, self.slots, self._membership_design(panel))

    def _start(self) -> Array:
        n, space = len(self.panel.states), self.layout.space
        x = np.zeros(len(self.layout) + 2)
        x[self.slots.tables] = np.append(1, self.panel.totals[: n + n * n] + 0.5)
        return space.normalise(x[:-2] * np.random.default_rng(0).uniform(0.5, 1.5, len(self.layout)))

    def _joint(self, x: Array, at: Scenario) -> Array:
        """The population's distribution of class and first state."""
        tables, n = with_constants(x)[self.slots.tables], len(self.panel.states)
        joint = tables[:, :1] * tables[:, 1 : 1 + n]
        if (design := self._membership_design(self.panel, at)) is None:
            return joint * self._first_shares if self.conditional else joint
        priors = np.exp(self.slots.log_priors(x, design)) * (self.panel.unit_weights / self.panel.unit_weights.sum())
        if self.conditional:
            return np.array([np.bincount(self.panel.sequences.first, prior, minlength=n) for prior in priors])
        return joint * priors.sum(axis=1, keepdims=True)

    def _matrices(self, x: Array) -> Array:
        return self.structure.masked(self.slots.matrices(with_constants(x)[self.slots.tables]))

    def _ensemble(self, x: Array, at: Scenario) -> Ensemble:
        joint = self._joint(x, at)
        shares = joint.sum(axis=1)
        return Ensemble(shares, divide(joint, shares[:, None]), self._matrices(x))

    def _informed_rows(self, x: Array) -> Array:
        departures = self._objective.likelihood.departures(x, self._objective.weights)
        return (departures > 1e-7) | (self.slots.matrices(self.slots.tables) < 0).all(axis=-1)

    def _unused(self, x: Array, objective: MixtureObjective) -> Array:
        """The coordinates of the rows that no member of a class is expected to have used."""
        free, space = self.slots.tables >= 0, self.layout.space
        uses = objective.likelihood.uses(x, objective.weights)
        by_coordinate = np.bincount(self.slots.tables[free], uses[free], minlength=len(x))
        return space.bounded & (space.sums(by_coordinate) <= 1e-7)

    def _covariance(self, x: Array) -> Covariance:
        return with_undetermined(super()._covariance(x), self.layout.space, x, self._unused(x, self._objective))

    def _pooled(self) -> Array:
        """The point at which every class is the pooled chain."""
        n, x = len(self.panel.states), np.zeros(len(self.layout) + 2)
        x[self.slots.tables] = np.append(1, self.panel.totals[: n + n * n] + 1e-3 * self.panel.sequences.has_gaps)
        return self.layout.space.normalise(x[:-2])

    def _posterior(self, x: Array, panel: Panel) -> Array:
        """Units by classes, NaN for a unit that no class can produce."""
        likelihood = self._likelihood if panel is self.panel else self._likelihood_of(panel)
        posterior, logs = likelihood.posterior(x)
        return np.where(np.isinf(logs), np.nan, posterior).T[likelihood.index]

    def _forecast(self, x: Array, panel: Panel, steps: int, at: Scenario) -> Array:
        if at:
            raise ValueError("Class membership uses each unit's own covariates, so at= has no place in predict.")
        last, table = panel.sequences.last, np.zeros((len(panel.units), len(panel.states)))
        for share, matrix in zip(self._posterior(x, panel).T[..., None], power(self._matrices(x), steps), strict=True):
            table += np.where(share == 0, 0, share * matrix[last])
        return table
