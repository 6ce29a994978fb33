"""How each covariate moves from step to step, as learned from the fitted data."""

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.covariates import take_rows
from memarkov.data.design.lookup import tidy
from memarkov.data.frames import get_column
from memarkov.data.marks import Marks
from memarkov.data.panel import Panel
from memarkov.data.sequences import distinct

# A clock may be off by this share of one step's rise, which covers single precision, and months as rounded years.
_CLOCK_SLACK = 0.02
# So many rows are compared before all of them are.
_GLANCE = 4_096
# A covariate that rises with time may fall in this share of its changes, as reported ages do.
_RARE_FALLS = 0.1


class Moving(enum.Enum):
    """The ways in which a covariate moves."""

    CONSTANT = enum.auto()
    CLOCK = enum.auto()
    SHARED = enum.auto()
    FREE = enum.auto()


@dataclass(frozen=True, eq=False)
class Motion:
    """How one covariate moves.

    Attributes
    ----------
    kind : Moving
    rate : float
        For a clock, its rise in one step.
    by_time : Series, optional
        For a covariate that all units share, its value at each tick that has one.
    rises : bool
        For a free covariate, whether it rises with time in most units, as an age that is no exact clock does.
    """

    kind: Moving
    rate: float = 0.0
    by_time: pd.Series | None = None
    rises: bool = False


class KnownValues:
    """A column's values at the positions of a panel, and the positions that have one."""

    def __init__(self, panel: Panel, name: Hashable) -> None:
        self.panel = panel
        self.column = tidy(get_column(panel.covariates.frame, name, "a covariate"))
        has_value = self.column.notna().to_numpy()
        rows = panel.covariates.rows
        if rows is not None:
            # An absent row is -1, which reads the entry that is added.
            has_value = np.append(has_value, False)[rows]
        self.known = np.flatnonzero(has_value)

    def at(self, positions: Array) -> pd.Series:
        return self.panel.covariates.lookup(self.column, positions)

    def nearest(self, units: Array, elapsed: Array, either_side: bool) -> tuple[pd.Series, Array]:
        """The unit's last value up to each step, and how many steps earlier that is. Both are missing if it has none.

        With `either_side`, a unit that has none takes its next value.
        """
        marks = self._marks()
        if marks is None:
            return self.at(np.full(len(units), -1)), np.full(len(units), np.nan)
        before = marks.last_up_to(units, elapsed)
        source = np.where((before >= 0) & (marks.units[before] == units), before, -1)
        if either_side:
            after = np.minimum(before + 1, len(marks.units) - 1)
            source = np.where((source < 0) & (marks.units[after] == units), after, source)
        is_found = source >= 0
        values = take_rows(self.column, np.where(is_found, marks.values[source], -1))
        return values, np.where(is_found, elapsed - marks.elapsed[source], np.nan)

    def _marks(self) -> Marks | None:
        """Every row that has a value. One before the unit's first state counts too, such as that of a screening."""
        sequences = self.panel.sequences
        covariates = self.panel.covariates
        units = sequences.owners()[self.known]
        inside = Marks(units, self.known - sequences.starts[units], covariates.rows_at(self.known))
        earlier = covariates.earlier
        if earlier is not None:
            earlier = earlier.where(self.column.notna().to_numpy()[earlier.values])
        if earlier is not None:
            return Marks.joined([earlier, inside])
        return inside if len(units) else None


def comparable_times(panel: Panel, units: Array, elapsed: Array) -> Array:
    """Ticks that are equal where the times are, whatever the rounding in fractional steps."""
    ticks = panel.ticks(units, elapsed)
    if ticks.dtype.kind == "f":
        return ticks.round(9)
    return ticks


class _Rises(NamedTuple):
    """How a number rises from each of a unit's values to its next.

    Attributes
    ----------
    total, total_steps : float
        The sums of all the rises, and of the steps that they took.
    largest : float
        The greatest absolute value of the number.
    extremes, steps : arrays
        The least and the greatest rise over each number of steps, and that number.
    tallies : array (4,)
        How many intervals rise and how many fall, and how many units end higher than they began and how many do not.
    """

    total: float
    total_steps: float
    largest: float
    extremes: Array
    steps: Array
    tallies: Array


class Trace(NamedTuple):
    """What some units show of a covariate's motion. It is small, so each partition of a Dask frame can return one.

    Attributes
    ----------
    n_values : float
        With frequency weights counted.
    changes : bool
        Whether it changes within some unit.
    rises : _Rises or None
        None unless all its values are finite numbers.
    by_time : Series or None
        Its value at each tick, or None if two units differ at some time.
    """

    n_values: float
    changes: bool
    rises: _Rises | None
    by_time: pd.Series | None


def trace_motion(panel: Panel, name: Hashable) -> Trace:
    """The trace of a column of a long table. Units of frequency zero are no units, and do not count."""
    found = KnownValues(panel, name)
    positions = found.known
    units = panel.sequences.owners()[positions]
    n_values = float(len(positions))
    if panel.frequencies is not None:
        is_counted = panel.frequencies[units] > 0
        positions = positions[is_counted]
        units = units[is_counted]
        n_values = float(panel.frequencies[units].sum())
    values = found.at(positions)
    codes = _comparable(values)
    follows = units[1:] == units[:-1]
    changes = bool((follows & (codes[1:] != codes[:-1])).any())
    rises = None
    if values.dtype.kind in "iuf" and np.isfinite(codes).all():
        rises = _rises(codes, positions, follows)
    # Most covariates are not shared, and the first few rows show it.
    for rows in (slice(_GLANCE), slice(None)):
        elapsed = positions[rows] - panel.sequences.starts[units[rows]]
        by_time = _by_time(values.iloc[rows], comparable_times(panel, units[rows], elapsed))
        if by_time is None:
            break
    return Trace(n_values, changes, rises, by_time)


def _comparable(values: pd.Series) -> Array:
    """Numbers that are equal where the values are."""
    if values.dtype.kind in "iu":
        # A fall would wrap round in unsigned or narrow integers.
        return values.to_numpy(np.int64)
    if values.dtype.kind == "f":
        return values.to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy()
    return pd.factorize(values)[0]


def _rises(values: Array, positions: Array, follows: Array) -> _Rises:
    """`follows` marks the intervals from one value to the next that lie within a unit."""
    rises = np.diff(values)
    steps = np.diff(positions)
    # Most intervals are single steps, which are quicker to take together.
    single = rises[follows & (steps == 1)]
    longer = np.flatnonzero(follows & (steps > 1))
    lengths, length_of = np.unique(steps[longer], return_inverse=True)
    least = np.full(len(lengths), np.inf)
    greatest = -least
    np.minimum.at(least, length_of, rises[longer].astype(float))
    np.maximum.at(greatest, length_of, rises[longer].astype(float))
    if len(single):
        lengths = np.append(lengths, 1)
        least = np.append(least, single.min())
        greatest = np.append(greatest, single.max())
    # A unit's values begin where `follows` turns true, and end where it turns false.
    edges = np.diff(follows, prepend=False, append=False).nonzero()[0]
    ends_higher = values[edges[1::2]] > values[edges[::2]]
    kinds = (follows & (rises > 0), follows & (rises < 0), ends_higher, ~ends_higher)
    return _Rises(
        total=single.sum() + rises[longer].sum(),
        total_steps=len(single) + steps[longer].sum(),
        largest=np.abs(values).max(initial=0),
        extremes=np.append(least, greatest),
        steps=np.tile(lengths, 2),
        tallies=np.array([np.count_nonzero(mask) for mask in kinds]),
    )


def _by_time(values: pd.Series, times: Array) -> pd.Series | None:
    """The value at each distinct time, in order of time, or None if some time has two."""
    codes = _comparable(values)
    example, time_of_row = distinct(times)
    if not np.array_equal(codes, codes[example][time_of_row]):
        return None
    return values.iloc[example].set_axis(times[example])


def motion_of(traces: Sequence[Trace]) -> Motion:
    """How a covariate moves, from the traces of some sets of units that together hold each unit once."""
    traces = [trace for trace in traces if trace.n_values]
    if not any(trace.changes for trace in traces):
        return Motion(Moving.CONSTANT)
    rises = [trace.rises for trace in traces if trace.rises is not None]
    free = Motion(Moving.FREE)
    if len(rises) == len(traces):
        free = Motion(Moving.FREE, rises=_rises_with_time(rises))
        rate = _clock_rate(rises)
        if rate:
            return Motion(Moving.CLOCK, rate)

    pieces = [trace.by_time for trace in traces if trace.by_time is not None]
    if len(pieces) < len(traces):
        return free
    joined = pd.concat(pieces)
    by_time = _by_time(tidy(joined), joined.index.to_numpy())
    # Where nearly every row has a time of its own, their agreement shows nothing.
    if by_time is None or 2 * len(by_time) > sum(trace.n_values for trace in traces):
        return free
    return Motion(Moving.SHARED, by_time=by_time)


def _rises_with_time(parts: Sequence[_Rises]) -> bool:
    n_rises, n_falls, n_higher, n_others = np.sum([part.tallies for part in parts], axis=0)
    # An indicator of an event that most units come to, such as a marriage, is no measure of time.
    is_indicator = max(part.largest for part in parts) == 1 and sum(part.total for part in parts) == n_rises - n_falls
    return bool(n_higher > n_others and n_falls < _RARE_FALLS * (n_rises + n_falls) and not is_indicator)


def _clock_rate(parts: Sequence[_Rises]) -> float:
    """The rise in one step if it is the same everywhere, and otherwise 0."""
    rate = float(sum(part.total for part in parts) / sum(part.total_steps for part in parts))
    allowed = _CLOCK_SLACK * abs(rate)
    if any((np.abs(part.extremes - rate * part.steps) > allowed).any() for part in parts):
        return 0.0
    return rate


def learn_motion(panel: Panel, name: Hashable) -> Motion:
    """How a column moves, for a panel whose table is in memory."""
    if panel.covariates.per_unit:
        return Motion(Moving.CONSTANT)
    return motion_of([trace_motion(panel, name)])
