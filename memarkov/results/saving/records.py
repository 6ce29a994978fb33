"""Format version 2: every key that a saved file has. `encoding` says how the values are written.

These records name no live class, so those can be renamed or regrouped freely. Once a format is released, any change
here needs a new version and a step in `migration`.

In the shapes, k is the number of coordinates: the parameters, and the probability of each group that they leave out.
"""

from typing import Literal, NotRequired, Required, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse

from memarkov.aliases import Label, UserValue

# The data.


class SequencesRecord(TypedDict):
    """Unit i has the states `codes[bounds[i]:bounds[i + 1]]`, one to a step, with -1 for a gap."""

    codes: np.ndarray
    bounds: np.ndarray
    n_states: int


class MarksRecord(TypedDict):
    """A value at some steps: the unit's position, and the steps since its first state, which may pass its last."""

    units: np.ndarray
    elapsed: np.ndarray
    values: np.ndarray


class CensoredRecord(TypedDict):
    """The censored observations, whose values are positions in `labels`. `sets` is a mask (labels, states)."""

    labels: list[Label]
    sets: np.ndarray
    marks: MarksRecord


class MeaningRecord(TypedDict):
    """One entry of `censored=`."""

    label: Label
    states: list[Label]


class MoveWeightsRecord(TypedDict):
    """For each code, the weight of the move that ends there; and the column that it came from."""

    column: Label
    is_lagged: bool
    values: np.ndarray


class CovariatesRecord(TypedDict):
    """The columns that the formulas read."""

    frame: pd.DataFrame
    # The row of each unit if `per_unit`, or else of each code, with -1 for none. Null if they are in that order.
    rows: np.ndarray | None
    per_unit: bool
    # How many units the input had, and the place of each among those. Null if none was left out.
    n_supplied: int
    rank: np.ndarray | None
    # Whether the units' rows were mixed, and the ids not ascending.
    interleaved: bool
    # The rows after a unit's last state, as far as the model follows it.
    later: MarksRecord | None


class PeriodsRecord(TypedDict):
    """Calendar periods, in ticks: their length, the start of one, and the place in each that stands for it."""

    length: int
    start: int
    place: int | None


class ClockRecord(TypedDict):
    """How ticks stand for times."""

    kind: str
    step: float | None
    # The day for the kind "month", the frequency for "period", and the list of categories for "category".
    detail: UserValue
    zone: str | None
    utc: bool
    periods: PeriodsRecord | None


class ReadingRecord(TypedDict, total=False):
    """How the table was read, so that new data are read alike. Only the keys of its layout are present."""

    layout: Required[Literal["long", "wide", "sequences", "counts"]]
    # Present if `censored=` was given.
    censored: list[MeaningRecord]
    # Long and wide tables.
    unit: list[Label] | None
    # Long tables.
    time: Label
    # Wide tables.
    times: pd.Series | None
    columns: list[str]
    all_but: list[str] | None
    # Count tables.
    origin: Label
    destination: Label
    is_square: bool


class VariableRecord(TypedDict):
    """A column `lag` steps back, with a value for each counted move."""

    name: Label
    lag: int
    values: pd.Series


class OpeningsRecord(TypedDict):
    """The distinct moves before a whole history. An origin of k first states is -(states ** k + those as digits)."""

    origin: np.ndarray
    destination: np.ndarray
    counts: np.ndarray | None


class GapsRecord(TypedDict):
    """The distinct stretches that are summed over. Stretch i has the steps `bounds[i]:bounds[i + 1]`."""

    # For each stretch: the states before it, oldest first, and the steps so far in the last of those.
    past: np.ndarray
    duration: np.ndarray
    counts: np.ndarray | None
    bounds: np.ndarray
    # For each step: the row of `sets`, a mask (symbols, states), that says where it may end; and its covariates.
    symbols: np.ndarray
    sets: np.ndarray
    variables: list[VariableRecord]


class FilledRecord(TypedDict):
    """The number of steps at which a covariate was filled in."""

    name: Label
    steps: int


class MotionRecord(TypedDict):
    """How a covariate moves: a clock has a `rate`, and a shared one has `values` at some `ticks`."""

    name: Label
    kind: Literal["constant", "clock", "shared", "free", "rising"]
    rate: float
    ticks: np.ndarray | None
    values: pd.Series | None


class CountingRecord(TypedDict):
    """How the moves were counted. A model that does not meet the `conditions` cannot use them."""

    motions: list[MotionRecord]
    conditions: dict[str, UserValue]


class CountedMovesRecord(TypedDict):
    """What a regression keeps of a Dask frame: each distinct move with its covariates, and how often it occurs."""

    origin: np.ndarray
    destination: np.ndarray
    counts: np.ndarray | None
    variables: list[VariableRecord]
    left_out: dict[str, int]
    openings: OpeningsRecord | None
    gaps: GapsRecord | None
    filled: list[FilledRecord]
    # The covariates that stayed unknown at some step.
    unknown: list[Label]
    # The positions at which the moves in `left_out` end. Null if units with one sequence differ in that.
    lost: np.ndarray | None
    # Null for the pairs of format 1.
    counting: CountingRecord | None


class PanelRecord(TypedDict):
    """The sequences, and all that goes with them. The arrays have an entry for each unit."""

    sequences: SequencesRecord
    states: list[Label]
    ordered_states: bool
    units: pd.Index
    # False if identical units were merged while a Dask frame was read.
    has_units: bool
    is_count_table: bool
    # The tick of each unit's first observation.
    entry: np.ndarray
    clock: ClockRecord | None
    state_name: Label
    unit_name: Label
    time_name: Label
    frequencies: np.ndarray | None
    sampling_weights: np.ndarray | None
    censored: CensoredRecord | None
    move_weights: MoveWeightsRecord | None
    covariates: CovariatesRecord
    counted_moves: CountedMovesRecord | None
    reading: ReadingRecord | None
    # How much of the input is not here, by reason.
    left_out: dict[str, int]


# The model.


class LibraryRecord(TypedDict):
    """A key of `namespace.MODULES`, and the name of a function in it or null for the module itself."""

    module: str
    member: str | None


class NamespaceRecord(TypedDict):
    """The outside names of the formulas. A constant whose name is no identifier marks how they are to be read."""

    constants: dict[str, UserValue]
    library: dict[str, LibraryRecord]


class RecipeRecord(TypedDict):
    """What the model is built from. The options are its public keyword arguments, but for `namespace`."""

    panel: PanelRecord
    options: dict[str, UserValue]
    namespace: NamespaceRecord | None


# The fit.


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
