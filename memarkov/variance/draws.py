"""The sampling design behind standard errors: independent units, clusters, weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from memarkov.aliases import Array
from memarkov.data.columns import unit_groups
from memarkov.data.panel import Panel
from memarkov.numerics.arrays import Matrix, blocks, dense, divide, gram, sum_by

_OPTIONS = {"nonrobust": set(), "robust": {"use_correction"}, "cluster": {"groups", "use_correction"}}


@dataclass(frozen=True)
class ErrorModel:
    """A `cov_type`, each unit's cluster if it is "cluster", and whether few draws are corrected for."""

    kind: str = "nonrobust"
    clusters: Array | None = None
    corrected: bool = True


@dataclass(frozen=True, eq=False)
class Draws:
    """The independent draws of a panel: its clusters, or else its units, of which one of frequency f is f draws."""

    panel: Panel
    clusters: Array | None = None

    @cached_property
    def of_unit(self) -> Array:
        """Each unit's draw."""
        return np.arange(len(self.panel.sequences)) if self.clusters is None else self.clusters

    @cached_property
    def repeats(self) -> Array:
        """How often each draw occurs."""
        return self.panel.copies if self.clusters is None else np.ones(self.clusters.max() + 1)

    @cached_property
    def weight(self) -> Array:
        """Each unit's weight within one occurrence of its draw."""
        return divide(self.panel.unit_weights, self.repeats[self.of_unit])

    @cached_property
    def squared_weight(self) -> Array:
        """Each unit's squared sampling weight, summed over its copies."""
        return divide(self.panel.unit_weights**2, self.panel.copies)

    @cached_property
    def _power_sums(self) -> tuple[float, float, float]:
        if self.clusters is None and self.panel.sampling_weights is None:
            return (float(self.panel.n_sequences),) * 3
        totals = np.bincount(self.of_unit, self.weight)
        squares = totals * totals
        return float(self.repeats @ totals), float(self.repeats @ squares), float(self.repeats @ squares**2)

    @property
    def effective_number(self) -> float:
        """Kish's: the number of equally weighted draws that give as precise a mean."""
        first, second, _ = self._power_sums
        return first**2 / second

    @property
    def unevenness(self) -> float:
        """How many times fewer draws count toward a variance than toward a mean, as it squares their weights."""
        _, second, fourth = self._power_sums
        return self.effective_number * fourth / second**2

    def merge(self, rows: Matrix, index: Array, powers: tuple[int, ...] = (2,)) -> tuple[Matrix, ...]:
        """The distinct draws' sums of their units' `rows[index]`, and then their weights in sums of each power."""
        if self.clusters is None:
            return rows, *(np.bincount(index, self.repeats * self.weight**k, minlength=rows.shape[0]) for k in powers)
        return sum_by(rows[index], self.clusters, len(self.repeats), self.weight), *(self.repeats for _ in powers)

    def along(
        self, scores: tuple[Matrix, Array], directions: Matrix, powers: tuple[int, ...] = (2,)
    ) -> Iterator[tuple[Array, ...]]:
        """What `merge` gives for the scores, along `directions` and a block of draws at a time."""
        rows, *weights = self.merge(*scores, powers)
        used = np.flatnonzero(weights[0])
        for block in blocks(len(used), directions.shape[1], budget=1 << 22):
            yield dense(rows[used[block]] @ directions), *(own[used[block]] for own in weights)

    def meat(self, scores: tuple[Matrix, Array], directions: Matrix) -> Array:
        """The sum over draws of the outer product of the weighted score, along `directions`."""
        meat = np.zeros((directions.shape[1],) * 2)
        for rows, weights in self.along(scores, directions):
            meat += gram(rows, weights)
        return meat

    def require_spread(self, trust: Array) -> None:
        """Refuse clusters whose sandwich has no `trust` in any direction. The errors would be the model's own."""
        if self.clusters is not None and not trust.any():
            raise ValueError(
                "Each cluster has parameters of its own, so the spread between clusters cannot be told from their "
                "effects. Use smaller clusters, or the default errors, which are clustered by unit."
            )

    def resample(self, rng: np.random.Generator) -> Array:
        """Unit weights for one bootstrap sample of the draws."""
        present = self.repeats * (np.bincount(self.of_unit, self.weight) > 0)
        return self.weight * rng.multinomial(round(present.sum()), present / present.sum())[self.of_unit]


def _default_kind(panel: Panel) -> str:
    """Errors allow for differences between units, wherever there are units to compare."""
    if panel.sampling_weights is None and panel.counts_transitions:
        return "nonrobust"
    return "robust"


def read_error_model(panel: Panel, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> ErrorModel:
    """The user's choice of errors, checked against the panel."""
    kind = _default_kind(panel) if cov_type is None else cov_type
    if kind not in _OPTIONS:
        raise ValueError(f"cov_type must be 'nonrobust', 'robust' (by unit) or 'cluster', not {cov_type!r}.")
    options = dict(cov_kwds or {})
    if unknown := options.keys() - _OPTIONS[kind]:
        raise TypeError(f"cov_type={kind!r} takes no {sorted(unknown)[0]!r} in cov_kwds.")
    if kind == "nonrobust":
        if panel.sampling_weights is not None:
            raise ValueError("With sampling weights, nonrobust errors have no meaning. Use 'robust' or 'cluster'.")
        return ErrorModel(kind)
    if panel.copies @ (panel.unit_weights > 0) < 2:
        raise ValueError("Robust errors compare units, and this panel is one single sequence.")
    corrected = bool(options.get("use_correction", True))
    if kind == "robust":
        return ErrorModel(kind, None, corrected)
    if "groups" not in options:
        raise ValueError("cov_type='cluster' needs cov_kwds={'groups': a column name, or one value per unit}.")
    clusters = unit_groups(panel, options["groups"], "groups")[0]
    if np.count_nonzero(np.bincount(clusters, panel.unit_weights)) < 2:
        raise ValueError("Clustered errors need at least two groups.")
    return ErrorModel(kind, clusters, corrected)


def method_note(errors: ErrorModel, degrees: Array) -> str:
    """How the errors were found, given the degrees of freedom of those that there are."""
    if errors.kind == "nonrobust":
        return "The errors are the model's own, which allow for no differences between units but those that it has."
    draws = "units" if errors.kind == "robust" else "clusters"
    opening = "The errors are clustered by unit" if errors.kind == "robust" else "The errors are clustered by group"
    if not errors.corrected:
        return f"{opening}, by the plain sandwich, which needs many {draws}."
    notes = []
    if np.isfinite(degrees).any():
        notes.append(
            f"{opening}: a bias-corrected sandwich, which leans on the model's errors times a design effect where few "
            f"{draws} inform an estimate. Tests and intervals use Student's t, with at least {degrees.min():,.0f} "
            "degree(s) of freedom (df_inference)."
        )
    if np.isinf(degrees).any():
        notes.append(
            f"No two {draws} inform the same parameter of the moves, so those errors are the model's own. They "
            f"describe these {draws} alone, and no population."
        )
    return " ".join(notes)
