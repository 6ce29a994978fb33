"""Format version 2: every key that a saved file has. `encoding` says how the values are written.

This module has the records of the fit. Those of its model are in `model_records`, and of its data in `data_records`.

These records name no live class, so those can be renamed or regrouped freely. Once a format is released, any change
here needs a new version and a step in `migration`.

In the shapes, k is the number of coordinates: the parameters, and the probability of each group that they leave out.
"""

from typing import Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov.results.saving.model_records import OutlineRecord, RecipeRecord


class LayoutRecord(TypedDict):
    """What each of the k coordinates is."""

    names: list[str]
    # The coordinates of one group are probabilities that sum to 1. Group -1 is unrestricted.
    group: np.ndarray
    # The one coordinate of each group that is no parameter.
    dependent: np.ndarray


class FactsRecord(TypedDict):
    """What was fitted to what."""

    # The model's public name, and the state column's.
    model: str
    state: str
    nobs: int
    counts: Literal["sequences", "transitions"]
    bic_size: float
    df_model: float
    conditional: bool
    weighted: bool


class FingerprintRecord(TypedDict):
    """Equal for fits that use the same observations."""

    hash: float
    left_out: dict[str, int]
    # The words for its censored states and exact entry, which are empty without them.
    reading: str


class LineRecord(TypedDict):
    """One line at the head of a summary."""

    name: str
    text: str


class TableRecord(TypedDict):
    """One table of a summary."""

    caption: str
    frame: pd.DataFrame


class NoteRecord(TypedDict):
    """One note of a summary, and if it quotes the data, what it says once they are removed."""

    text: str
    redacted: str | None


class SummaryRecord(TypedDict):
    """The parts of the summary that would need the model."""

    lines: list[LineRecord]
    tables: list[TableRecord]
    notes: list[NoteRecord]


class OptimumRecord(TypedDict):
    """Where the search ended."""

    point: np.ndarray
    value: float
    converged: bool
    iterations: int
    residual: float
    # What the search adds to `mle_retvals`.
    report: dict[str, float]
    # A mask (k,) of the coordinates that the data leave open.
    undetermined: np.ndarray | None


class ErrorsRecord(TypedDict):
    """The kind of standard errors, each unit's cluster number, and whether few units were corrected for."""

    cov_type: str
    clusters: np.ndarray | None
    corrected: bool
    # Only for groups that vary within units: their name. The clusters are then those of the timeline's positions.
    moves_by: NotRequired[str]


class NoiseRecord(TypedDict):
    """How well a robust covariance is known. The arrays have an entry for each column of its root."""

    to_model: np.ndarray | sparse.sparray
    design_effects: np.ndarray
    trust: np.ndarray
    own: np.ndarray
    cohort: np.ndarray
    shared: np.ndarray
    family: np.ndarray
    max_df: float


class CovarianceRecord(TypedDict):
    """The covariance `root @ root.T`. Each matrix has k rows."""

    root: np.ndarray | sparse.sparray
    # The directions that the data do not determine, and a mask of the coordinates that cannot move.
    flat: np.ndarray | sparse.sparray
    pinned: np.ndarray
    # The directions that lead inward from active constraints.
    edges: np.ndarray
    noise: NoiseRecord | None


class MaximumRecord(TypedDict):
    """What is particular to a likelihood fit. The optimum is null if the parameters were fixed."""

    optimum: OptimumRecord | None
    errors: ErrorsRecord
    covariance: CovarianceRecord
    design_effect: float
    # An array (2, k), from which the limits of probabilities at zero come.
    zero_costs: np.ndarray
    # The positions among the parameters of each formula term's coefficients.
    term_positions: dict[str, np.ndarray]


class ScalesRecord(TypedDict):
    """The scales of a normal prior."""

    slopes: float
    intercepts: float


class PriorRecord(TypedDict):
    """The prior. Its family is the public name of its class."""

    family: str
    by_group: bool
    empirical: bool
    hyperparameter_names: pd.Index
    hyperparameters: np.ndarray
    scales: ScalesRecord | None


class PosteriorRecord(TypedDict):
    """What is particular to a Bayesian fit."""

    prior: PriorRecord
    # The shapes are (k, k), (draws, k) and (k,).
    covariance: np.ndarray | sparse.sparray
    draws: np.ndarray
    mc_errors: np.ndarray
    log_marginal: float
    log_marginal_error: float
    method: str
    effective_size: float
    # An array (origins, groups), where the posterior has a closed form.
    group_probabilities: np.ndarray | None


class ResultsRecord(TypedDict):
    """The `content` of a file. It has either a maximum or a posterior, and no recipe if the data were removed."""

    # What a class of results declares as its `kind`.
    kind: str
    point: np.ndarray
    layout: LayoutRecord
    llf: float
    facts: FactsRecord
    fingerprint: FingerprintRecord
    summary: SummaryRecord
    maximum: MaximumRecord | None
    posterior: PosteriorRecord | None
    recipe: RecipeRecord | None
    # Without the data: the model, or else why there is none. Neither is there if format 1 removed them.
    outline: NotRequired[OutlineRecord]
    refusal: NotRequired[str]
