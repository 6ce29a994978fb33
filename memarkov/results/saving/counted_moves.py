"""The moves that a regression counted in a Dask frame as a record, and back."""

from collections.abc import Hashable
from typing import Literal

import pandas as pd

from memarkov.data.design.motion import Motion, Moving
from memarkov.data.design.transitions import Counting, Gaps, Losses, Transitions
from memarkov.data.design.variables import Columns, Variable
from memarkov.results.saving.data_records import (
    CountedMovesRecord,
    CountingRecord,
    FilledRecord,
    GapsRecord,
    MotionRecord,
    OpeningsRecord,
    VariableRecord,
)

_KIND_NAMES: dict[Moving, Literal["constant", "clock", "shared", "free"]] = {
    Moving.CONSTANT: "constant",
    Moving.CLOCK: "clock",
    Moving.SHARED: "shared",
    Moving.FREE: "free",
}
_KINDS = {name: kind for kind, name in _KIND_NAMES.items()}


def counted_moves_record(moves: object) -> CountedMovesRecord | None:
    """The record of a saved panel's `source`."""
    if moves is None:
        return None
    assert isinstance(moves, Transitions)
    return CountedMovesRecord(
        origin=moves.origin,
        destination=moves.destination,
        counts=moves.counts,
        variables=variable_records(moves.columns),
        left_out=moves.left_out,
        openings=_openings_record(moves.openings),
        gaps=_gaps_record(moves.gaps),
        filled=[FilledRecord(name=name, steps=steps) for name, steps in moves.losses.filled.items()],
        unknown=moves.losses.unknown,
        lost=moves.losses.positions,
        counting=_counting_record(moves.counting),
    )


def counted_moves_from(record: CountedMovesRecord | None) -> Transitions | None:
    """The `source` of a saved panel."""
    if record is None:
        return None
    filled = {saved["name"]: saved["steps"] for saved in record["filled"]}
    return Transitions(
        origin=record["origin"],
        destination=record["destination"],
        counts=record["counts"],
        columns=columns_from(record["variables"]),
        left_out=record["left_out"],
        openings=_openings_from(record["openings"]),
        gaps=_gaps_from(record["gaps"]),
        losses=Losses(filled, record["unknown"], record["lost"]),
        counting=_counting_from(record["counting"]),
    )


def variable_records(columns: Columns) -> list[VariableRecord]:
    """The records of some columns."""
    return [VariableRecord(name=name, lag=lag, values=column) for (name, lag), column in columns.items()]


def columns_from(records: list[VariableRecord]) -> dict[Variable, pd.Series]:
    """The columns of some records."""
    return {Variable(name=record["name"], lag=record["lag"]): record["values"] for record in records}


def _openings_record(openings: Transitions | None) -> OpeningsRecord | None:
    if openings is None:
        return None
    return OpeningsRecord(origin=openings.origin, destination=openings.destination, counts=openings.counts)


def _openings_from(record: OpeningsRecord | None) -> Transitions | None:
    if record is None:
        return None
    return Transitions(record["origin"], record["destination"], columns={}, left_out={}, counts=record["counts"])


def _gaps_record(gaps: Gaps | None) -> GapsRecord | None:
    if gaps is None:
        return None
    return GapsRecord(
        past=gaps.past,
        duration=gaps.duration,
        counts=gaps.counts,
        bounds=gaps.bounds,
        symbols=gaps.symbols,
        sets=gaps.sets,
        variables=variable_records(gaps.columns),
    )


def _gaps_from(record: GapsRecord | None) -> Gaps | None:
    if record is None:
        return None
    return Gaps(
        past=record["past"],
        duration=record["duration"],
        counts=record["counts"],
        bounds=record["bounds"],
        symbols=record["symbols"],
        sets=record["sets"],
        columns=columns_from(record["variables"]),
    )


def _counting_record(counting: Counting | None) -> CountingRecord | None:
    if counting is None:
        return None
    motions = [motion_record(name, motion) for name, motion in counting.motions.items()]
    return CountingRecord(motions=motions, conditions=counting.conditions)


def _counting_from(record: CountingRecord | None) -> Counting | None:
    if record is None:
        return None
    return Counting({saved["name"]: motion_from(saved) for saved in record["motions"]}, record["conditions"])


def motion_record(name: Hashable, motion: Motion) -> MotionRecord:
    """The record of how a covariate moves."""
    record = MotionRecord(name=name, kind=_KIND_NAMES[motion.kind], rate=motion.rate, ticks=None, values=None)
    if motion.rises:
        record["kind"] = "rising"
    values = motion.by_time
    if values is None:
        return record
    if values.dtype == "category":
        # A label that no row has may be private.
        values = values.cat.remove_unused_categories()
    record["ticks"] = values.index.to_numpy()
    record["values"] = values
    return record


def motion_from(record: MotionRecord) -> Motion:
    """The motion of a record."""
    if record["kind"] == "rising":
        return Motion(Moving.FREE, rises=True)
    by_time = record["values"]
    if by_time is not None:
        by_time = by_time.set_axis(pd.Index(record["ticks"]))
    return Motion(_KINDS[record["kind"]], record["rate"], by_time)
