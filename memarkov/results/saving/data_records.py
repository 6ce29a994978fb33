"""The part of format version 2 that holds a panel. See `records`."""

from typing import Literal, NotRequired, Required, TypedDict

import numpy as np
import pandas as pd

from memarkov.aliases import Label, UserValue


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
    # The rows before a unit's first state, and those after its last as far as the model follows it.
    outside: MarksRecord | None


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
    # Present in continuous time: whether the times are those of visits, or of the changes themselves.
    timing: NotRequired[Literal["visits", "changes"]]


class TimetableRecord(TypedDict):
    """Unit i has rows at the times `ticks[bounds[i]:bounds[i + 1]]`, from its first state on."""

    ticks: np.ndarray
    bounds: np.ndarray


class ReadingRecord(TypedDict, total=False):
    """How the table was read, so that new data are read alike. Only the keys of its layout are present."""

    layout: Required[Literal["long", "wide", "spells", "sequences", "counts"]]
    # Present if `censored=` was given.
    censored: list[MeaningRecord]
    # Long and wide tables, and spells.
    unit: list[Label] | None
    # Long tables.
    time: Label
    # Wide tables.
    times: pd.Series | None
    columns: list[str]
    all_but: list[str] | None
    # Spells.
    start: Label
    end: Label
    until: UserValue
    names_steps: bool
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
    # Present in continuous time.
    timetable: NotRequired[TimetableRecord]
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
