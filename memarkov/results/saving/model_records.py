"""The part of format version 2 from which a model is built again, with its data or without. See `records`."""

from typing import Literal, NotRequired, TypedDict

import numpy as np
from scipy import sparse

from memarkov.aliases import Label, UserValue
from memarkov.results.saving.data_records import ClockRecord, MotionRecord, PanelRecord, ReadingRecord, VariableRecord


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


# The model without its data.


class ColumnRecord(TypedDict):
    """A column that the model reads, and what it held."""

    name: Label
    kind: Literal["category", "integer", "other"]


class HeadingRecord(TypedDict):
    """How the table was laid out, as in `PanelRecord`, and a few totals."""

    states: list[Label]
    ordered_states: bool
    state_name: Label
    unit_name: Label
    time_name: Label
    clock: ClockRecord | None
    reading: ReadingRecord | None
    is_count_table: bool
    per_unit: bool
    columns: list[ColumnRecord]
    # The columns that held the weights, and the option `move_weights=`. Each is null if there were no such weights.
    frequency_columns: list[Label] | None
    weight_columns: list[Label] | None
    move_weights: str | None
    nobs: int
    # One 64-bit sum over all the sequences, in hexadecimal.
    checksum: str
    first_shares: np.ndarray
    # The tick at which the units were first observed. Null unless there were several, and it is the same for all.
    entry: float | None


class InputRecord(TypedDict):
    """The dtype in which an expression sees a column. A "category" lists only the labels that the expression needs."""

    dtype: str
    labels: NotRequired[list[Label]]
    ordered: NotRequired[bool]


class TransformRecord(TypedDict):
    """What one call of a patsy transform learned: some of count, sum, mean, squares, degree, knots and constraints."""

    kind: Literal["center", "standardize", "bs", "cr", "cc", "te"]
    values: dict[str, np.ndarray]


class ProbeRecord(TypedDict):
    """An expression's values on some made-up rows."""

    variables: list[VariableRecord]
    values: np.ndarray


class FactorRecord(TypedDict):
    """What one expression learned. Its uses of columns and of transforms are in the order written."""

    name: str
    # Empty for a column that enters as it is.
    inputs: list[InputRecord]
    transforms: list[TransformRecord]
    # Null if it gives numbers, which have `width` columns.
    levels: list[Label] | None
    width: int
    # Whether the first of those is left out, as it is of a spline whose columns sum to the intercept.
    drops_first: bool
    # The matrices (levels, columns) of a contrast that the user chose, the narrowest first.
    contrasts: list[np.ndarray]
    # Null unless it calls a function that the file may not hold.
    probe: ProbeRecord | None


class FormulaRecord(TypedDict):
    """A formula's distinct expressions in the order written, and the names of its columns."""

    factors: list[FactorRecord]
    names: list[str]


class LessonsRecord(TypedDict):
    """What was learned from the units, apart from the estimates."""

    # Every model has the masks (states,) "known", of the rows that it estimates, and "occurs". A chain has the mask
    # "histories" of its rows. A regression has its "openings" as in `OpeningsRecord`, the directions "null" (k, any)
    # that move no predictor, and the number of "unidentified" ones. Where they apply, results add the mask
    # "undetermined" (k,), one "flat direction" (k,), the "edge points" (3, constraints, k) for an alpha of 0.1, 0.05
    # and 0.01, the "own root" of the model's covariance beside robust errors, and the design rows (columns, groups)
    # of a posterior's "groups".
    arrays: dict[str, np.ndarray | sparse.sparray]
    # By the option that holds each.
    formulas: dict[str, FormulaRecord]
    motions: list[MotionRecord]
    # The two ends of each number in a formula for the moves, and the states that occurred at each lag.
    extents: list[VariableRecord]


class OutlineRecord(TypedDict):
    """What the model is built from once its data are removed. The options are as in `RecipeRecord`."""

    heading: HeadingRecord
    lessons: LessonsRecord
    options: dict[str, UserValue]
    namespace: NamespaceRecord | None
