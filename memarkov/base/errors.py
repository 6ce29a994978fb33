"""The sampling design behind standard errors: independent units, clusters, weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from memarkov.data.columns import unit_groups
from memarkov.data.panel import Panel
from memarkov.numerics.arrays import Array, Matrix, blocks, dense, divide, gram, sum_by


@dataclass(frozen=True)
class ErrorModel:
    """A `cov_type`, with each unit's cluster and the small-sample factor if it is "cluster"."""

    kind: str = "nonrobust"
    clusters: Array | None = None
    correction: float = 1.0

    def meat(self, panel: Panel, scores: tuple[Matrix, Array], directions: Matrix) -> Array:
        """The sum over independent draws of the outer product of the weighted score, along `directions`."""
        rows, index = scores
        if self.clusters is None:
            # A unit of frequency f is f independent draws, each with 1/f of its weight.
            weights = np.bincount(index, divide(panel.unit_weights**2, panel.copies), minlength=rows.shape[0])
        else:
            rows = sum_by(rows[index], self.clusters, self.clusters.max() + 1, panel.unit_weights)
            weights = np.full(rows.shape[0], self.correction)
        meat = np.zeros((directions.shape[1],) * 2)
        used = np.flatnonzero(weights)
        for block in blocks(len(used), directions.shape[1], budget=1 << 22):
            meat += gram(dense(rows[used[block]] @ directions), weights[used[block]])
        return meat

    def resample(self, panel: Panel, rng: np.random.Generator) -> Array:
        """Unit weights for one bootstrap sample of whole units, or of whole clusters."""
        copies = panel.copies * (panel.unit_weights > 0)
        if self.clusters is not None:
            present = np.bincount(self.clusters, copies) > 0
            return panel.unit_weights * rng.multinomial(present.sum(), present / present.sum())[self.clusters]
        return divide(panel.unit_weights, copies) * rng.multinomial(round(copies.sum()), copies / copies.sum())


def read_error_model(panel: Panel, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> ErrorModel:
    weighted = panel.sampling_weights is not None
    kind = ("robust" if weighted else "nonrobust") if cov_type is None else cov_type
    if kind not in ("nonrobust", "robust", "cluster"):
        raise ValueError(f"cov_type must be 'nonrobust', 'robust' (by unit) or 'cluster', not {cov_type!r}.")
    options = dict(cov_kwds or {})
    if unknown := options.keys() - ({"groups", "use_correction"} if kind == "cluster" else set()):
        raise TypeError(f"cov_type={kind!r} takes no {sorted(unknown)[0]!r} in cov_kwds.")
    if kind == "nonrobust" and weighted:
        raise ValueError("With sampling weights, nonrobust errors have no meaning. Use 'robust' or 'cluster'.")
    if kind != "nonrobust" and panel.n_sequences < 2:
        raise ValueError("Robust errors compare units, and this panel is one single sequence.")
    if kind != "cluster":
        return ErrorModel(kind)
    if "groups" not in options:
        raise ValueError("cov_type='cluster' needs cov_kwds={'groups': a column name, or one value per unit}.")
    clusters = unit_groups(panel, options["groups"], "groups")[0]
    if (n_clusters := int((np.bincount(clusters, panel.unit_weights) > 0).sum())) < 2:
        raise ValueError("Clustered errors need at least two groups.")
    # The factor is 1 when every unit is its own cluster, so that this agrees with "robust".
    n_units = panel.copies @ (panel.unit_weights > 0)
    factor = n_clusters / (n_clusters - 1) * (n_units - 1) / n_units
    return ErrorModel(kind, clusters, float(factor) if options.get("use_correction", True) else 1.0)
