"""The covariates and move weights that a simulated unit has after the real one was absorbed."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.filling import Motions
from memarkov.data.design.lookup import tidy
from memarkov.data.design.motion import Motion, Moving
from memarkov.data.marks import Marks
from memarkov.data.panel import Panel
from memarkov.population.loans import Unlikeness


def with_later_rows(panel: Panel, longer: Panel, donors: Marks, advance: Mapping[Hashable, float]) -> Panel:
    """`longer`, with rows where a unit follows another's schedule.

    A covariate moves as it does in a gap, and one that moves freely takes the value of that other unit.

    Parameters
    ----------
    panel : Panel
        The real units.
    longer : Panel
        The same, lengthened.
    donors : Marks
        At each step from a unit's absorption on, the unit whose schedule it follows, or -1 for none.
    advance : dict
        The rise in one step of the covariates that the user says are clocks.
    """
    longer = _with_last_move_weights(longer, donors)
    covariates = longer.covariates
    frame = covariates.frame
    if covariates.per_unit or not len(frame.columns):
        return longer
    own_rows = longer.rows_at(donors.units, donors.elapsed)
    donor_rows = np.where(donors.values < 0, -1, panel.rows_at(donors.values, donors.elapsed))
    sources = _Sources(panel, donors, own_rows, donor_rows)
    motions = Motions(panel, advance, carries=False)
    columns = [sources.extended(column, _motion(motions, frame, name)) for name, column in frame.items()]
    rows = covariates.rows_at(np.arange(len(longer.sequences.codes))).astype(np.int64)
    rows[longer.sequences.starts[donors.units] + donors.elapsed] = len(frame) + np.arange(len(own_rows))
    return replace(longer, covariates=replace(covariates, frame=pd.concat(columns, axis=1), rows=rows))


def unlikeness_in(panel: Panel, names: Sequence[Hashable], advance: Mapping[Hashable, float]) -> Unlikeness | None:
    """The distance between units in the latest values of those covariates that move freely, or None if none does.

    The dead are often those with a lasting risk, so any survivor's values would make their simulated lives too safe.
    """
    frame = panel.covariates.frame
    motions = Motions(panel, advance, carries=False)
    free = [name for name in names if name in frame.columns and motions[name].kind is Moving.FREE]
    if not free:
        return None
    sequences = panel.sequences
    positions = np.arange(len(sequences.codes))
    columns = pd.DataFrame({name: panel.covariates.lookup(tidy(frame[name]), positions) for name in free})
    latest = pd.get_dummies(columns.groupby(sequences.owners()).ffill()).astype(float)
    scores = ((latest - latest.mean()) / latest.std()).fillna(0).to_numpy()

    def at(units: Array, steps: Array) -> Array:
        return scores[sequences.starts[units] + np.clip(steps, 0, sequences.lengths[units] - 1)]

    return lambda steps, units, others: np.square(at(units, steps) - at(others, steps)).sum(axis=1)


def _with_last_move_weights(longer: Panel, donors: Marks) -> Panel:
    """Each later step gets the weight of the move by which the real unit was absorbed."""
    if longer.move_weights is None:
        return longer
    starts = longer.sequences.starts[donors.units]
    # A unit's first mark is at its absorption.
    absorbed_at = donors.elapsed[np.searchsorted(donors.units, donors.units)]
    values = longer.move_weights.values.copy()
    last = np.nan_to_num(values[starts + absorbed_at])
    values[starts + donors.elapsed] = last
    values[starts] = last
    return replace(longer, move_weights=replace(longer.move_weights, values=values))


def _motion(motions: Motions, frame: pd.DataFrame, name: Hashable) -> Motion:
    # The table may hold columns that no formula could read: one whose name repeats, or one of lists.
    if isinstance(frame[name], pd.DataFrame):
        return Motion(Moving.FREE)
    try:
        return motions[name]
    except TypeError:
        return Motion(Moving.FREE)


class _Sources:
    """The rows of the table from which some new `steps` take their values."""

    def __init__(self, panel: Panel, steps: Marks, own_rows: Array, donor_rows: Array) -> None:
        self._panel = panel
        self._steps = steps
        self._own_rows = own_rows
        self._donor_rows = donor_rows
        self._rows = panel.covariates.rows_at(np.arange(len(panel.sequences.codes)))

    def extended(self, column: pd.Series, motion: Motion) -> pd.Series:
        """The column, followed by its value at each step."""
        # An absent row is -1, which picks the last entry.
        has_value = np.append(column.notna().to_numpy(), False)
        steps = self._steps
        rises = np.zeros(len(steps.units))
        if motion.kind is Moving.FREE:
            rows = self._donor_rows
        elif motion.kind is Moving.SHARED:
            rows = self._at_same_time(has_value)
        else:
            starts = self._panel.sequences.starts
            known = np.where(has_value[self._rows], np.arange(len(self._rows)), -1)
            last = np.maximum.reduceat(known, starts)[steps.units]
            rows = np.where(last < 0, -1, self._rows[last])
            rises = motion.rate * (starts[steps.units] + steps.elapsed - last)
        is_own = has_value[self._own_rows]
        column = column.reset_index(drop=True)
        values = column.reindex(np.where(is_own, self._own_rows, rows))
        if motion.kind is Moving.CLOCK and pd.api.types.is_numeric_dtype(values):
            rises = np.where(is_own, 0, rises).round(10)
            values = values + (rises.astype(np.int64) if float(motion.rate).is_integer() else rises)
        return pd.concat([column, values], ignore_index=True)

    def _at_same_time(self, has_value: Array) -> Array:
        panel = self._panel
        sequences = panel.sequences
        positions = np.flatnonzero(has_value[self._rows])
        times = panel.ticks(sequences.owners()[positions], sequences.elapsed()[positions])
        distinct_times, example = np.unique(times.round(9), return_index=True)
        wanted = panel.ticks(self._steps.units, self._steps.elapsed).round(9)
        return np.append(self._rows[positions[example]], -1)[pd.Index(distinct_times).get_indexer(pd.Index(wanted))]
