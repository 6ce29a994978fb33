"""A panel's columns and moves wherever its table is: in memory, in Dask partitions, or merged in a saved file."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import pandas as pd

from memarkov.aliases import UserValue
from memarkov.data.design.filling import UnknownMotionError
from memarkov.data.design.lookup import ELAPSED, follows_the_states, is_duration, is_time
from memarkov.data.design.merging import as_given, count_lost, lost_positions, merge_parts, merge_units
from memarkov.data.design.motion import Trace, motion_of, trace_motion
from memarkov.data.design.moves import MoveRules, read_moves
from memarkov.data.design.transitions import Counting, Transitions
from memarkov.data.design.variables import DURATION, Kind, Variable, names_of
from memarkov.data.follow_up import LAST_VISIT, ExactEntry
from memarkov.data.panel import Panel
from memarkov.data.read.partitions import Source
from memarkov.data.timeline import Timeline, build_timeline
from memarkov.report.text import listing

T = TypeVar("T")


def column_names(panel: Panel) -> dict[Hashable, Kind]:
    """What a formula may use: the table's columns, `elapsed` and `duration`."""
    source = panel.source
    if isinstance(source, Transitions):
        kinds = {variable.name: Kind.of(column.dtype) for variable, column in source.columns.items()}
        if DURATION in kinds and is_duration(panel, DURATION):
            kinds[DURATION] = Kind.DURATION
    else:
        frame = source.data if isinstance(source, Source) else panel.covariates.frame
        kinds = {name: Kind.of(dtype) for name, dtype in frame.dtypes.items()}
        if not panel.is_count_table:
            kinds.setdefault(panel.state_name, Kind.STATE)
            for name in (panel.unit_name, panel.time_name, ELAPSED):
                kinds.setdefault(name, Kind.OTHER)
            kinds.setdefault(DURATION, Kind.DURATION)
    # A Dask frame lists the state column among the others.
    if source is not None and panel.state_name in kinds:
        kinds[panel.state_name] = Kind.STATE
    return kinds


def table_columns(panel: Panel, variables: Sequence[Variable]) -> list[Hashable]:
    """The columns of the user's table that some variables read, other than the state and the time."""
    names = names_of(variables)
    return [name for name in names if not is_time(panel, name) and not follows_the_states(panel, name)]


def read_transitions(timeline: Timeline, rules: MoveRules, exact: ExactEntry | None = None) -> Transitions:
    """The moves that a regression fits.

    Parameters
    ----------
    timeline : Timeline
    rules : MoveRules
        Each variable is read from the row of a move's destination.
    exact : ExactEntry, optional
        That of the timeline. The partitions of a Dask frame build their own timelines with it.

    Returns
    -------
    Transitions
        In order of origin. Equal moves from a Dask frame are merged.
    """
    source = timeline.panel.source
    if source is None:
        return read_moves(timeline, rules)
    if isinstance(source, Transitions):
        return _saved_moves(source, timeline, rules)
    return _count_frame(timeline, rules, exact)


def map_timelines(
    function: Callable[[MoveRules, Timeline], T], panel: Panel, rules: MoveRules, exact: ExactEntry | None
) -> list[T]:
    """Apply `function` to timelines in memory that together hold each unit of a Dask frame once.

    Parameters
    ----------
    function : callable
        It is sent to the workers. It gets the rules too, in a form that holds no data.
    panel : Panel
        The one that was read from the frame.
    rules : MoveRules
    exact : ExactEntry or None
    """
    assert isinstance(panel.source, Source)
    if rules.motions is not None:
        rules = replace(rules, motions=rules.motions.detached())
    job = partial(_on_timeline, partial(function, rules), exact)
    names = table_columns(panel, rules.variables)
    if not names:
        # The distinct sequences and their entry times say all that the formula asks, so the frame is not read.
        return [job(replace(panel, has_units=True, source=None))]
    return panel.source.map(job, names)


def _on_timeline(function: Callable[[Timeline], T], exact: ExactEntry | None, partition: Panel) -> T:
    if exact is not None and (exact.last_steps(partition)[partition.unit_weights > 0] < 0).all():
        # That all units enter after follow-up has ended is a mistake in a whole table, but not in one partition.
        exact = replace(exact, followed_until=LAST_VISIT)
    return function(build_timeline(partition, exact))


class _Part(NamedTuple):
    """What a partition returns.

    Attributes
    ----------
    traces : dict
        Those of the covariates whose motions are not known yet.
    moves : Transitions or None
        Merged. None if they cannot be read without one of those motions.
    lost : Series or None
        From `count_lost`.
    """

    traces: dict[Hashable, Trace]
    moves: Transitions | None = None
    lost: pd.Series | None = None


def _count_frame(timeline: Timeline, rules: MoveRules, exact: ExactEntry | None) -> Transitions:
    """Merge the moves within each partition, and then across them."""
    panel = timeline.panel
    if panel.sampling_weights is not None:
        panel.require_units("A regression with sampling weights")
    parts = map_timelines(_count_partition, panel, rules, exact)
    learned = {}
    if rules.motions is not None:
        rules.motions.adopt({name: motion_of([part.traces[name] for part in parts]) for name in parts[0].traces})
        learned = dict(rules.motions.learned)
    if any(part.moves is None for part in parts):
        parts = map_timelines(_count_partition, panel, rules, exact)
    merged = merge_parts([part.moves for part in parts if part.moves is not None], timeline.sets)
    # These columns are saved in place of the table, so they must show the types that it had.
    merged = as_given(merged, column_names(panel))
    losses = replace(merged.losses, positions=lost_positions(panel, [part.lost for part in parts]))
    return replace(merged, losses=losses, counting=Counting(learned, _conditions(timeline, rules)))


def _count_partition(rules: MoveRules, timeline: Timeline) -> _Part:
    partition = timeline.panel
    traces = {}
    if rules.motions is not None:
        # Forecasts need the motions even if no value is missing, and by then the frame may be gone.
        for name in table_columns(partition, rules.variables):
            if name in partition.covariates.frame.columns and name not in rules.motions.learned:
                traces[name] = trace_motion(partition, name)
    try:
        moves = read_moves(timeline, rules)
    except UnknownMotionError:
        return _Part(traces)
    assert moves.losses.positions is not None
    return _Part(traces, merge_units(moves, partition.frequencies), count_lost(partition, moves.losses.positions))


def _conditions(timeline: Timeline, rules: MoveRules) -> dict[str, UserValue]:
    """As in `Counting`. Each is named as a message names it."""
    panel = timeline.panel
    motions = rules.motions
    return {
        "gaps=": rules.sums_gaps,
        "lags of the state": rules.order,
        "use of duration": any(is_duration(panel, variable.name) for variable in rules.variables),
        "absorbing=": rules.absorbing.tolist(),
        "exact_entry=": timeline.sets[len(panel.states) : -1].tolist(),
        "followed_until=": len(panel.sequences.codes),
        "missing=": motions is not None and motions.carries,
        "advance=": {} if motions is None else dict(motions.advance),
    }


def _saved_moves(saved: Transitions, timeline: Timeline, rules: MoveRules) -> Transitions:
    """The moves of a saved fit, for a model that would have counted the frame as that fit did."""
    conditions = _conditions(timeline, rules)
    differing = []
    if saved.counting is not None:
        differing = [name for name, value in saved.counting.conditions.items() if conditions.get(name) != value]
        if rules.motions is not None:
            rules.motions.adopt(saved.counting.motions)
    elif rules.sums_gaps and (timeline.panel.sequences.has_gaps or rules.order > 1):
        differing = ["gaps="]
    if differing:
        raise ValueError(
            "A saved regression keeps only the moves that it counted in its Dask frame, and this model differs from "
            f"it in {listing(differing)}. Read the frame again."
        )
    return saved.with_columns(lambda columns: {v: columns[v] for v in rules.variables if v in columns})
