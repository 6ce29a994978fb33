"""A panel's outline, with what its model learned, as records and back."""

from typing import Literal

import numpy as np
import pandas as pd

from memarkov.data.design.coding import Coding
from memarkov.data.design.lessons import FactorLesson, FormulaLesson, Lessons, Probe
from memarkov.data.design.transforms import TransformLesson
from memarkov.data.design.variables import Dtype, Kind, holds_times
from memarkov.data.new_data import Weighting
from memarkov.data.outline import Heading
from memarkov.results.saving.counted_moves import columns_from, motion_from, motion_record, variable_records
from memarkov.results.saving.model_records import (
    ColumnRecord,
    FactorRecord,
    FormulaRecord,
    HeadingRecord,
    InputRecord,
    LessonsRecord,
    ProbeRecord,
    TransformRecord,
)
from memarkov.results.saving.panels import clock_from, clock_record, reading_from, reading_record

_KIND_NAMES: dict[Kind, Literal["category", "integer", "other"]] = {
    Kind.CATEGORY: "category",
    Kind.INTEGER: "integer",
    Kind.OTHER: "other",
}
_KINDS = {name: kind for kind, name in _KIND_NAMES.items()}


def heading_record(heading: Heading) -> HeadingRecord:
    """The record of a heading."""
    return HeadingRecord(
        states=heading.states,
        ordered_states=heading.ordered_states,
        state_name=heading.state_name,
        unit_name=heading.unit_name,
        time_name=heading.time_name,
        clock=clock_record(heading.clock),
        reading=reading_record(heading.reading),
        is_count_table=heading.is_count_table,
        per_unit=heading.per_unit,
        columns=[ColumnRecord(name=name, kind=_KIND_NAMES[kind]) for name, kind in heading.columns.items()],
        frequency_columns=heading.weighting.frequencies,
        weight_columns=heading.weighting.weights,
        move_weights=heading.weighting.moves,
        nobs=heading.nobs,
        checksum=f"{heading.checksum:x}",
        first_shares=heading.first_shares,
        entry=heading.entry,
    )


def heading_from(record: HeadingRecord) -> Heading:
    """The heading of a record."""
    return Heading(
        states=record["states"],
        ordered_states=record["ordered_states"],
        state_name=record["state_name"],
        unit_name=record["unit_name"],
        time_name=record["time_name"],
        clock=clock_from(record["clock"]),
        reading=reading_from(record["reading"]),
        is_count_table=record["is_count_table"],
        per_unit=record["per_unit"],
        columns={column["name"]: _KINDS[column["kind"]] for column in record["columns"]},
        weighting=Weighting(record["frequency_columns"], record["weight_columns"], record["move_weights"]),
        nobs=record["nobs"],
        checksum=int(record["checksum"], 16),
        first_shares=record["first_shares"],
        entry=record["entry"],
    )


def lessons_record(lessons: Lessons) -> LessonsRecord:
    """The record of some lessons."""
    return LessonsRecord(
        arrays=lessons.arrays,
        formulas={option: _formula_record(formula) for option, formula in lessons.formulas.items()},
        motions=[motion_record(name, motion) for name, motion in lessons.motions.items()],
        extents=variable_records(lessons.extents),
    )


def lessons_from(record: LessonsRecord) -> Lessons:
    """The lessons of a record. No formula is run."""
    return Lessons(
        arrays=record["arrays"],
        formulas={option: _formula_from(formula) for option, formula in record["formulas"].items()},
        motions={saved["name"]: motion_from(saved) for saved in record["motions"]},
        extents=columns_from(record["extents"]),
    )


def _formula_record(formula: FormulaLesson) -> FormulaRecord:
    return FormulaRecord(factors=[_factor_record(factor) for factor in formula.factors], names=formula.names)


def _formula_from(record: FormulaRecord) -> FormulaLesson:
    return FormulaLesson(factors=[_factor_from(factor) for factor in record["factors"]], names=record["names"])


def _factor_record(factor: FactorLesson) -> FactorRecord:
    probe = None
    if factor.probe is not None:
        probe = ProbeRecord(variables=variable_records(factor.probe.columns), values=factor.probe.values)
    return FactorRecord(
        name=factor.name,
        inputs=[_input_record(dtype) for dtype in factor.dtypes],
        transforms=[TransformRecord(kind=own.kind, values=own.values) for own in factor.transforms],
        levels=factor.levels,
        width=factor.coding.width,
        drops_first=factor.coding.drops_first,
        contrasts=factor.coding.contrasts,
        probe=probe,
    )


def _factor_from(record: FactorRecord) -> FactorLesson:
    probe = None
    if record["probe"] is not None:
        probe = Probe(columns=columns_from(record["probe"]["variables"]), values=record["probe"]["values"])
    return FactorLesson(
        name=record["name"],
        dtypes=[_input_from(saved) for saved in record["inputs"]],
        transforms=[TransformLesson(kind=saved["kind"], values=saved["values"]) for saved in record["transforms"]],
        levels=record["levels"],
        coding=Coding(width=record["width"], drops_first=record["drops_first"], contrasts=record["contrasts"]),
        probe=probe,
    )


def _input_record(dtype: Dtype) -> InputRecord:
    if isinstance(dtype, pd.CategoricalDtype):
        return InputRecord(dtype="category", labels=dtype.categories.tolist(), ordered=bool(dtype.ordered))
    if holds_times(dtype) or (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
        return InputRecord(dtype=str(dtype))
    # Anything else is passed to an expression as it comes.
    return InputRecord(dtype="object")


def _input_from(record: InputRecord) -> Dtype:
    name = record["dtype"]
    if name == "category":
        return pd.CategoricalDtype(pd.Index(record["labels"], tupleize_cols=False), record["ordered"])
    # pandas' own reader of dtypes would try those that other packages register.
    if name.startswith("period["):
        return pd.PeriodDtype(name)
    if name.startswith("datetime64[") and "," in name:
        return pd.DatetimeTZDtype.construct_from_string(name)
    return np.dtype(name)
