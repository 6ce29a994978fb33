"""A panel as a record, and back. Each live object has one function for either direction."""

from memarkov.data.censoring import Censored
from memarkov.data.clock import Clock
from memarkov.data.covariates import Covariates
from memarkov.data.marks import Marks
from memarkov.data.move_weights import MoveWeights
from memarkov.data.panel import Panel
from memarkov.data.panel_data import Reading
from memarkov.data.sequences import Sequences
from memarkov.data.timetable import Timetable
from memarkov.results.saving.counted_moves import counted_moves_from, counted_moves_record
from memarkov.results.saving.data_records import (
    CensoredRecord,
    ClockRecord,
    CovariatesRecord,
    MarksRecord,
    MeaningRecord,
    MoveWeightsRecord,
    PanelRecord,
    PeriodsRecord,
    ReadingRecord,
    SequencesRecord,
    TimetableRecord,
)


def panel_record(panel: Panel) -> PanelRecord:
    """The record of a panel that `recipe` has cut down, and which so holds no Dask frame."""
    record = PanelRecord(
        sequences=_sequences_record(panel.sequences),
        states=list(panel.states),
        ordered_states=panel.ordered_states,
        units=panel.units,
        has_units=panel.has_units,
        is_count_table=panel.is_count_table,
        entry=panel.entry,
        clock=clock_record(panel.clock),
        state_name=panel.state_name,
        unit_name=panel.unit_name,
        time_name=panel.time_name,
        frequencies=panel.frequencies,
        sampling_weights=panel.sampling_weights,
        censored=_censored_record(panel.censored),
        move_weights=_move_weights_record(panel.move_weights),
        covariates=_covariates_record(panel.covariates),
        counted_moves=counted_moves_record(panel.source),
        reading=reading_record(panel.reading),
        left_out=panel.left_out,
    )
    if panel.timetable is not None:
        record["timetable"] = TimetableRecord(ticks=panel.timetable.ticks, bounds=panel.timetable.bounds)
    return record


def panel_from(record: PanelRecord) -> Panel:
    """The panel of a record."""
    return Panel(
        sequences=_sequences_from(record["sequences"]),
        states=record["states"],
        ordered_states=record["ordered_states"],
        units=record["units"],
        has_units=record["has_units"],
        is_count_table=record["is_count_table"],
        entry=record["entry"],
        clock=clock_from(record["clock"]),
        timetable=_timetable_from(record.get("timetable")),
        state_name=record["state_name"],
        unit_name=record["unit_name"],
        time_name=record["time_name"],
        frequencies=record["frequencies"],
        sampling_weights=record["sampling_weights"],
        censored=_censored_from(record["censored"]),
        move_weights=_move_weights_from(record["move_weights"]),
        covariates=_covariates_from(record["covariates"]),
        source=counted_moves_from(record["counted_moves"]),
        reading=reading_from(record["reading"]),
        left_out=record["left_out"],
    )


def _sequences_record(sequences: Sequences) -> SequencesRecord:
    return SequencesRecord(codes=sequences.codes, bounds=sequences.bounds, n_states=sequences.n_states)


def _sequences_from(record: SequencesRecord) -> Sequences:
    return Sequences(codes=record["codes"], bounds=record["bounds"], n_states=record["n_states"])


def _timetable_from(record: TimetableRecord | None) -> Timetable | None:
    if record is None:
        return None
    return Timetable(ticks=record["ticks"], bounds=record["bounds"])


def _marks_record(marks: Marks) -> MarksRecord:
    return MarksRecord(units=marks.units, elapsed=marks.elapsed, values=marks.values)


def _marks_from(record: MarksRecord) -> Marks:
    return Marks(units=record["units"], elapsed=record["elapsed"], values=record["values"])


def _censored_record(censored: Censored | None) -> CensoredRecord | None:
    if censored is None:
        return None
    return CensoredRecord(labels=censored.labels, sets=censored.sets, marks=_marks_record(censored.marks))


def _censored_from(record: CensoredRecord | None) -> Censored | None:
    if record is None:
        return None
    return Censored(labels=record["labels"], sets=record["sets"], marks=_marks_from(record["marks"]))


def _move_weights_record(weights: MoveWeights | None) -> MoveWeightsRecord | None:
    if weights is None:
        return None
    return MoveWeightsRecord(column=weights.column, is_lagged=weights.is_lagged, values=weights.values)


def _move_weights_from(record: MoveWeightsRecord | None) -> MoveWeights | None:
    if record is None:
        return None
    return MoveWeights(column=record["column"], is_lagged=record["is_lagged"], values=record["values"])


def clock_record(clock: Clock | None) -> ClockRecord | None:
    """The record of a clock."""
    if clock is None:
        return None
    periods = None
    if clock.periods is not None:
        length, start, place = clock.periods
        periods = PeriodsRecord(length=length, start=start, place=place)
    record = ClockRecord(
        kind=clock.kind, step=clock.step, detail=clock.detail, zone=clock.zone, utc=clock.utc, periods=periods
    )
    if clock.timing != "steps":
        record["timing"] = clock.timing
    return record


def clock_from(record: ClockRecord | None) -> Clock | None:
    """The clock of a record."""
    if record is None:
        return None
    periods = None
    if record["periods"] is not None:
        periods = (record["periods"]["length"], record["periods"]["start"], record["periods"]["place"])
    return Clock(
        kind=record["kind"],
        step=record["step"],
        detail=record["detail"],
        zone=record["zone"],
        utc=record["utc"],
        periods=periods,
        timing=record.get("timing", "steps"),
    )


def _covariates_record(covariates: Covariates) -> CovariatesRecord:
    return CovariatesRecord(
        frame=covariates.frame,
        rows=covariates.rows,
        per_unit=covariates.per_unit,
        n_supplied=covariates.n_supplied,
        rank=covariates.rank,
        interleaved=covariates.interleaved,
        outside=None if covariates.outside is None else _marks_record(covariates.outside),
    )


def _covariates_from(record: CovariatesRecord) -> Covariates:
    return Covariates(
        frame=record["frame"],
        rows=record["rows"],
        per_unit=record["per_unit"],
        n_supplied=record["n_supplied"],
        rank=record["rank"],
        interleaved=record["interleaved"],
        outside=None if record["outside"] is None else _marks_from(record["outside"]),
    )


def reading_record(reading: Reading | None) -> ReadingRecord | None:
    """The record of how a table was read."""
    if reading is None:
        return None
    record = _layout_record(reading)
    if "censored" in reading:
        meanings = reading["censored"].items()
        record["censored"] = [MeaningRecord(label=label, states=states) for label, states in meanings]
    return record


def _layout_record(reading: Reading) -> ReadingRecord:
    match reading["layout"]:
        case "long":
            return ReadingRecord(layout="long", unit=reading["unit"], time=reading["time"])
        case "wide":
            return ReadingRecord(
                layout="wide",
                unit=reading["unit"],
                times=reading["times"],
                columns=reading["columns"],
                all_but=reading["all_but"],
            )
        case "spells":
            return ReadingRecord(
                layout="spells",
                unit=reading["unit"],
                start=reading["start"],
                end=reading["end"],
                until=reading["until"],
                names_steps=reading["names_steps"],
            )
        case "counts":
            return ReadingRecord(
                layout="counts",
                origin=reading["origin"],
                destination=reading["destination"],
                is_square=reading["is_square"],
            )
        case "sequences":
            return ReadingRecord(layout="sequences")


def reading_from(record: ReadingRecord | None) -> Reading | None:
    """The reading of a record."""
    if record is None:
        return None
    reading = _layout_from(record)
    if "censored" in record:
        reading["censored"] = {meaning["label"]: meaning["states"] for meaning in record["censored"]}
    return reading


def _layout_from(record: ReadingRecord) -> Reading:
    match record["layout"]:
        case "long":
            return Reading(layout="long", unit=record["unit"], time=record["time"])
        case "wide":
            return Reading(
                layout="wide",
                unit=record["unit"],
                times=record["times"],
                columns=record["columns"],
                all_but=record["all_but"],
            )
        case "spells":
            return Reading(
                layout="spells",
                unit=record["unit"],
                start=record["start"],
                end=record["end"],
                until=record["until"],
                names_steps=record["names_steps"],
            )
        case "counts":
            return Reading(
                layout="counts",
                origin=record["origin"],
                destination=record["destination"],
                is_square=record["is_square"],
            )
        case "sequences":
            return Reading(layout="sequences")
