"""The results of models with latent classes."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from memarkov.aliases import Array, Scenario
from memarkov.arguments import whole_number
from memarkov.data.frames import product_index
from memarkov.data.sequences import distinct
from memarkov.data.states import GAP
from memarkov.likelihood.layout import with_constants
from memarkov.models.classes.classes import ClassMixture
from memarkov.models.undetermined import BlankingResults
from memarkov.numerics.arrays import divide
from memarkov.report.text import listing, number
from memarkov.results import derive
from memarkov.results.fitted import with_errors
from memarkov.results.likelihood import MAX_STATES_IN_SUMMARY


class MixtureResults(BlankingResults, kind="finite mixture"):
    """The results of a finite mixture or a mover-stayer model."""

    model: ClassMixture

    @property
    def _informed_rows(self) -> Array:
        """Classes by origins: whether the class has an estimate of that row."""
        return np.asarray(self._informed) & self.model.structure.known

    def _moved(self, x: Array) -> Any:
        if not np.isnan(x).any():
            return super()._moved(x)
        moved = self._moved_with_stand_ins(x, self.model._pooled())
        moved._informed = ~np.isnan(self.model.slots.matrices(with_constants(x)[self.model.slots.tables])[..., 0])
        return moved

    @property
    def _fitted_shares(self) -> Array:
        """The shares at the point that the search reached, whether or not the data determine them."""
        return self.model._joint(self._x, None).sum(axis=1)

    def _class_index(self) -> pd.Index:
        return pd.Index(self.model.class_labels, name="class")

    def _class_number(self, component: Any) -> int:
        if component not in self.model.class_labels:
            raise ValueError(
                f"component= must be one of {listing(map(repr, self.model.class_labels))}, not {component!r}."
            )
        return self.model.class_labels.index(component)

    @property
    def shares(self) -> pd.Series:
        """The share of the population in each class."""
        return self.class_shares()

    def class_shares(self, at: Scenario = None) -> pd.Series:
        """The share of each class, at given membership covariates or averaged over the sample."""
        at = self._checked(at)
        shares = self._evaluate(lambda x: self.model._joint(x, at).sum(axis=1))
        return pd.Series(shares, self._class_index(), name="share")

    def _profile(self, x: Array) -> Array:
        """For each class, its share and then its distribution of the first state."""
        joint = self.model._joint(x, None)
        shares = joint.sum(axis=1, keepdims=True)
        return np.hstack([shares, divide(joint, shares, np.nan)])

    @property
    def initial_distributions(self) -> pd.DataFrame:
        """The distribution of the first state in each class."""
        table = self._evaluate(self._profile)[:, 1:]
        return pd.DataFrame(table, self._class_index(), self.model.panel.state_index("first"))

    def transition_matrix(self, at: Scenario = None, *, steps: int = 1, component: Any = None) -> pd.DataFrame:
        """The probabilities of each state `steps` on: the mean of the classes' own, or those of one `component`.

        A class's row is NaN if none of its members is expected to have left that state, and the mean is then
        over the other classes.
        """
        if component is None:
            return super().transition_matrix(at, steps=steps)
        at = self._checked(at)
        steps = whole_number(steps, "steps")
        h = self._class_number(component)
        return self._by_origin(self._evaluate(lambda x: self._ensemble(x, at).member(h).matrix(steps)))

    def occupancy(self, steps: int, *, start: Any = None, at: Scenario = None, component: Any = None) -> pd.DataFrame:
        """The share in each state at each step: of the population, or of one `component`."""
        table = super().occupancy(steps, start=start, at=at)
        if component is None:
            return table
        h = self._class_number(component)
        history = self._history(start)

        def of_class(x: Array) -> Array:
            member = self._ensemble(x, at).member(h)
            shares = (member if history is None else member.starting_in(history)).occupancy(steps)
            # An empty class starts nowhere.
            return shares if shares.any() else np.full(shares.shape, np.nan)

        table[:] = self._evaluate(of_class)
        return table

    def posterior(self, panel: Any = None) -> pd.DataFrame:
        """Each unit's class probabilities given its history, in `panel` or in the fitted data."""
        panel = self._new_panel(panel)
        return pd.DataFrame(self._evaluate(lambda x: self.model._posterior(x, panel)), panel.units, self._class_index())

    def classify(self, panel: Any = None) -> pd.Series:
        """Each unit's most probable class, missing if no class can produce its history or the data cannot say."""
        posterior = self.posterior(panel)
        known = np.nan_to_num(posterior.to_numpy())
        undetermined = 1 - known.sum(axis=1)
        codes = np.where(known.max(axis=1) > undetermined, known.argmax(axis=1), -1)
        return pd.Series(pd.Categorical.from_codes(codes, self.model.class_labels), posterior.index, name="class")

    def unit_matrices(self, panel: Any = None) -> pd.DataFrame:
        """Each unit's posterior `mean` transition probabilities, with rows (unit, from, to)."""
        panel = self._new_panel(panel)
        means = self._evaluate(lambda x: np.tensordot(self.model._posterior(x, panel), self.model._matrices(x), 1))
        rows = product_index([panel.units, panel.states, panel.states], [panel.unit_name, "from", "to"])
        return pd.DataFrame({"mean": means.ravel()}, rows)

    def typical_sequences(self, n: int = 3) -> pd.DataFrame:
        """For each class, the `n` distinct sequences of its members that are most typical of it.

        They rank by the probability of each observed state under the class's chain (a geometric mean), times
        the posterior probability of the class.
        """
        panel, likelihood, rows = self.model.panel, self.model._likelihood, []
        sequences, labels = panel.sequences, np.array([*panel.states, None], dtype=object)
        example, index = distinct(sequences.keys)
        copies, pattern = np.bincount(index, panel.copies), likelihood.index[example]
        seen = np.add.reduceat(sequences.codes != GAP, sequences.starts, dtype=np.int64)[example]
        posterior, logs = (likelihood.posterior(self._x)[0][:, pattern], likelihood.joint_logs(self._x)[:, pattern])
        for h, (label, share) in enumerate(zip(self.model.class_labels, self._fitted_shares, strict=True)):
            members = np.flatnonzero((posterior.argmax(axis=0) == h) & (posterior[h] > 0) & (copies > 0))
            score = np.exp((logs[h, members] - np.log(max(share, 1e-300))) / seen[members]) * posterior[h, members]
            for i in members[np.argsort(-score, kind="stable")[: whole_number(n, "n")]]:
                codes = sequences.codes[sequences.bounds[example[i]] : sequences.bounds[example[i] + 1]]
                rows.append((label, labels[codes].tolist(), round(copies[i]), posterior[h, i]))
        return pd.DataFrame(rows, columns=["class", "sequence", "units", "posterior"]).set_index("class")

    @cached_property
    def _class_entropy(self) -> float:
        objective = self.model._objective

        def total(x: Array) -> Array:
            return special.entr(objective.likelihood.posterior(x)[0]).sum(axis=0) @ objective.weights

        return float(self._evaluate(total))

    @property
    def entropy(self) -> float:
        """Relative entropy: 1 when every unit's class is certain, 0 when the data say nothing of it."""
        most = self.model._objective.weights.sum() * np.log(self.model.slots.n_classes)
        return float(1 - self._class_entropy / most) if most else np.nan

    @property
    def icl(self) -> float:
        """The integrated completed likelihood criterion: BIC plus twice the entropy of the classification."""
        return self._bic + 2 * self._class_entropy

    def _terms(self) -> dict[str, Array]:
        design, slots = getattr(self.model, "membership", None), self.model.slots.membership
        columns = design.term_columns if design and slots.size else {}
        return {term: np.searchsorted(self._layout.free, slots[:, where].ravel()) for term, where in columns.items()}

    def _extra_facts(self) -> list[tuple[str, str]]:
        classes = self.model.slots.n_classes
        return [("Classes", str(classes)), *([("Entropy", number(self.entropy, 3))] if classes > 1 else [])]

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        model, n = self.model, len(self.model.panel.states)
        shown = n * (n <= MAX_STATES_IN_SUMMARY)

        def profile(results: Any) -> Array:
            return self._profile(results._x)[:, : 1 + shown]

        index, columns = (
            self._class_index(),
            pd.Index(["share", *(f"first: {state}" for state in model.panel.states[:shown])]),
        )
        if model.conditional or model.slots.membership.size:
            quantity = derive.Quantity(self, profile, 0.05)
            errors = derive.delta_errors(quantity, self._covariance)[0]
            errors = quantity.shaped(np.where(errors > 0, errors, np.nan))
            classes = with_errors(self._evaluate(self._profile)[:, : 1 + shown], errors, index, columns)
        else:
            classes = self._slot_table(model.slots.tables[:, : 1 + shown], index, columns)
        tables = [("Classes (standard errors)", classes)]
        for h, slots in enumerate(model.slots.matrices(model.slots.tables) if shown else []):
            if (slots >= 0).any():
                table = self._slot_table(slots, self._origins(), model.panel.state_index(), self._informed_rows[h])
                tables.append((f"Class {model.class_labels[h]}: transition matrix, origins by destinations", table))
        return tables

    def _notes(self) -> list[str]:
        notes, found, labels = [], self.mle_retvals, self.model.class_labels
        if "starts" in found and len(labels) > 1:
            runs = (
                f"{found['starts'] + found['moves']} runs ({found['starts']} from random starts, the rest from "
                "merge-and-resplit moves)"
            )
            notes.append(f"The best value was found in {found['best_found']} of {runs}.")
            if found["best_found"] == 1:
                notes[-1] += " A better one may exist: try a large n_starts."
        empty = self._fitted_shares * self.nobs < 1e-3
        if empty.any():
            notes.append(f"Empty class(es): {listing(np.array(labels)[empty])}. Fewer classes fit as well.")
        matrices = self.model._matrices(self._x)
        for g, h in combinations(np.flatnonzero(~empty), 2):
            both = self._informed_rows[g] & self._informed_rows[h]
            if both.any() and np.abs(matrices[g] - matrices[h])[both].max() < 1e-3:
                notes.append(
                    f"Classes {labels[g]} and {labels[h]} coincide: they have the same transition matrix. "
                    "Fewer classes fit as well."
                )
        return notes
