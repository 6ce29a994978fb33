"""The sampling design behind standard errors: independent units, clusters, weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array, UserValue
from memarkov.data.columns import unit_groups
from memarkov.data.panel import Panel
from memarkov.numerics.arrays import Matrix, blocks, dense, divide, gram, sum_by

# The keys of `cov_kwds` that each `cov_type` takes.
_OPTIONS = {"nonrobust": set(), "robust": {"use_correction"}, "cluster": {"groups", "use_correction"}}


@dataclass(frozen=True)
class ErrorModel:
    """A `cov_type`, each unit's cluster if it is "cluster", and whether few draws are corrected for."""

    kind: str = "nonrobust"
    clusters: Array | None = None
    corrected: bool = True


class _PowerSums(NamedTuple):
    """The sums over draws of powers of their total weights."""

    first: float
    second: float
    fourth: float


@dataclass(frozen=True, eq=False)
class Draws:
    """The independent draws of a panel: its clusters, or else its units, of which one of frequency f is f draws."""

    panel: Panel
    clusters: Array | None = None

    @cached_property
    def of_unit(self) -> Array:
        """Each unit's draw."""
        if self.clusters is None:
            return np.arange(len(self.panel.sequences))
        return self.clusters

    @cached_property
    def repeats(self) -> Array:
        """How often each draw occurs."""
        if self.clusters is None:
            return self.panel.copies
        return np.ones(self.clusters.max() + 1)

    @cached_property
    def weight(self) -> Array:
        """Each unit's weight within one occurrence of its draw."""
        return divide(self.panel.unit_weights, self.repeats[self.of_unit])

    @cached_property
    def squared_weight(self) -> Array:
        """Each unit's squared sampling weight, summed over its copies."""
        return divide(self.panel.unit_weights**2, self.panel.copies)

    @cached_property
    def _power_sums(self) -> _PowerSums:
        if self.clusters is None and self.panel.sampling_weights is None:
            count = float(self.panel.n_sequences)
            return _PowerSums(count, count, count)
        totals = np.bincount(self.of_unit, self.weight)
        squares = totals * totals
        return _PowerSums(
            first=float(self.repeats @ totals),
            second=float(self.repeats @ squares),
            fourth=float(self.repeats @ squares**2),
        )

    @property
    def effective_number(self) -> float:
        """Kish's: the number of equally weighted draws that give as precise a mean."""
        sums = self._power_sums
        return sums.first**2 / sums.second

    @property
    def unevenness(self) -> float:
        """How many times fewer draws count toward a variance than toward a mean, as it squares their weights."""
        sums = self._power_sums
        return self.effective_number * sums.fourth / sums.second**2

    def merge(self, rows: Matrix, index: Array, powers: tuple[int, ...] = (2,)) -> tuple[Matrix, ...]:
        """Sum the units' rows within each draw.

        Parameters
        ----------
        rows : matrix (distinct rows, columns)
        index : array (units,)
            Each unit's row.
        powers : tuple of int
            The powers of the merged rows that the caller will sum over draws.

        Returns
        -------
        merged : matrix (distinct draws, columns)
        *weights : arrays (distinct draws,)
            For each power, the weights of the merged rows in such a sum.
        """
        if self.clusters is None:
            # Units with the same row stay merged, and their sampling weights go into the row's weight.
            weights = [np.bincount(index, self.repeats * self.weight**k, minlength=rows.shape[0]) for k in powers]
            return rows, *weights
        merged = sum_by(rows[index], self.clusters, len(self.repeats), self.weight)
        weights = [self.repeats for _ in powers]
        return merged, *weights

    def along(
        self, scores: tuple[Matrix, Array], directions: Matrix, powers: tuple[int, ...] = (2,)
    ) -> Iterator[tuple[Array, ...]]:
        """What `merge` gives for the scores, along some directions and a block of draws at a time.

        Parameters
        ----------
        scores : tuple
            The `rows` and `index` of `merge`.
        directions : matrix (coordinates, r)
        powers : tuple of int
        """
        rows, *weights = self.merge(*scores, powers)
        used = np.flatnonzero(weights[0])
        for block in blocks(len(used), directions.shape[1], budget=1 << 22):
            chosen = used[block]
            chosen_weights = [of_power[chosen] for of_power in weights]
            yield dense(rows[chosen] @ directions), *chosen_weights

    def meat(self, scores: tuple[Matrix, Array], directions: Matrix) -> Array:
        """The sum over draws of the outer product of the weighted score, r by r. The arguments are as in `along`."""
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
        has_weight = np.bincount(self.of_unit, self.weight) > 0
        present = np.where(has_weight, self.repeats, 0)
        times_drawn = rng.multinomial(round(present.sum()), present / present.sum())
        return self.weight * times_drawn[self.of_unit]


def _default_kind(panel: Panel) -> str:
    """Errors allow for differences between units, wherever there are units to compare."""
    if panel.sampling_weights is None and panel.counts_transitions:
        return "nonrobust"
    return "robust"


def read_error_model(panel: Panel, cov_type: str | None, cov_kwds: Mapping[str, UserValue] | None) -> ErrorModel:
    """The user's choice of errors, checked against the panel.

    Parameters
    ----------
    panel : Panel
    cov_type, cov_kwds
        As in a model's `fit`.
    """
    kind = cov_type
    if kind is None:
        kind = _default_kind(panel)
    if kind not in _OPTIONS:
        raise ValueError(f"cov_type must be 'nonrobust', 'robust' (by unit) or 'cluster', not {cov_type!r}.")
    options = dict(cov_kwds or {})
    unknown = options.keys() - _OPTIONS[kind]
    if unknown:
        raise TypeError(f"cov_type={kind!r} takes no {sorted(unknown)[0]!r} in cov_kwds.")
    if kind == "nonrobust":
        if panel.sampling_weights is not None:
            raise ValueError("With sampling weights, nonrobust errors have no meaning. Use 'robust' or 'cluster'.")
        return ErrorModel(kind)
    n_weighted_units = panel.copies @ (panel.unit_weights > 0)
    if n_weighted_units < 2:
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
    if errors.kind == "robust":
        draws = "units"
        opening = "The errors are clustered by unit"
    else:
        draws = "clusters"
        opening = "The errors are clustered by group"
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
