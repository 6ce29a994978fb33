"""How each covariate moves from step to step, and so what it is at a step for which the table has no value."""

import enum
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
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
from memarkov.report.text import listing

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


class _Values:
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


def _from_own_rows(panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series | None:
    """A column at some steps if each has a row with a value, which spares a search through the whole panel."""
    sequences = panel.sequences
    if not ((elapsed >= 0) & (elapsed < sequences.lengths[units])).all():
        return None
    column = tidy(get_column(panel.covariates.frame, name, "a covariate"))
    values = panel.covariates.lookup(column, sequences.starts[units] + elapsed)
    return None if values.hasnans else values


def _times(panel: Panel, units: Array, elapsed: Array) -> Array:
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
    found = _Values(panel, name)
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
        by_time = _by_time(values.iloc[rows], _times(panel, units[rows], elapsed))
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


class UnknownMotionError(ValueError):
    """A motion is needed that has not been learned, and the table is not at hand."""


class Motions:
    """The motions of the fitted data's covariates. Each is learned when it is first needed, and serves any data.

    Those of a Dask frame are learned while its moves are read, and come in through `adopt`.

    Parameters
    ----------
    panel : Panel or None
        The fitted one.
    advance : dict
        The rise in one step of the covariates that the user says are clocks.
    carries : bool
        Whether a value that stays unknown is the unit's last one.

    Attributes
    ----------
    learned : dict
        The motions that are known so far, by name.
    """

    def __init__(self, panel: Panel | None, advance: Mapping[Hashable, float], carries: bool) -> None:
        self.advance = advance
        self.carries = carries
        self._panel = panel
        self.learned: dict[Hashable, Motion] = {}
        for name, rate in advance.items():
            self.learned[name] = Motion(Moving.CLOCK, float(rate)) if rate else Motion(Moving.CONSTANT)

    def __getitem__(self, name: Hashable) -> Motion:
        if name not in self.learned:
            if self._panel is None or self._panel.source is not None:
                raise UnknownMotionError(f"This fit does not know how {name!r} moves. Fit to the Dask frame again.")
            self.learned[name] = learn_motion(self._panel, name)
        return self.learned[name]

    def adopt(self, motions: Mapping[Hashable, Motion]) -> None:
        """Take in motions that were learned elsewhere. Those that are known already stay."""
        self.learned = dict(motions) | self.learned

    def detached(self) -> "Motions":
        """The motions that are known so far, without the panel, so that they can be sent to a worker."""
        other = Motions(None, self.advance, self.carries)
        other.adopt(self.learned)
        return other

    def values(self, panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series:
        """A column of a long table at some steps: from the step's own row, or else by its motion.

        Parameters
        ----------
        panel : Panel
        name : hashable
        units, elapsed : int arrays (rows,)
            Each row's unit, and its steps since that unit's first observation. They may lie outside its sequence.

        Returns
        -------
        Series (rows,)
            Missing where it stays unknown.
        """
        motion = self[name]
        own = _from_own_rows(panel, name, units, elapsed)
        if own is not None:
            return own
        found = _Values(panel, name)
        if motion.kind in (Moving.CONSTANT, Moving.CLOCK):
            values, steps_back = found.nearest(units, elapsed, either_side=True)
            if motion.kind is Moving.CLOCK:
                values = _moved_on(values, name, motion.rate, steps_back)
            return values

        last, steps_back = found.nearest(units, elapsed, either_side=False)
        values = last.where(steps_back == 0)
        if motion.by_time is not None:
            values = _or_else(values, motion.by_time.reindex(_times(panel, units, elapsed)))
        if self.carries:
            # Past the end of the sequence lies the future, into which nothing is carried unasked.
            values = _or_else(values, last.where(elapsed < panel.sequences.lengths[units]))
        return values

    def describe(self, name: Hashable) -> str:
        """Where the values that were filled in for a covariate come from."""
        motion = self[name]
        if motion.kind is Moving.CONSTANT:
            return "the unit's value"
        if motion.kind is Moving.CLOCK:
            return f"moving on by {motion.rate:g} a step"
        sources = []
        if motion.kind is Moving.SHARED:
            sources.append("the value that all units share at that time")
        if self.carries:
            sources.append("the unit's last value")
        return ", or else ".join(sources)


def _moved_on(values: pd.Series, name: Hashable, rate: float, steps: Array) -> pd.Series:
    if values.isna().all():
        # A partition without any value cannot tell that the column holds numbers.
        return pd.Series(np.full(len(values), np.nan))
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name!r} moves on by {rate:g} a step, so it must hold numbers.")
    moved = values.to_numpy(dtype=float) + rate * steps
    # Three steps of 0.1 should give the same level as a row that says 0.3.
    return pd.Series(np.where(steps == 0, moved, moved.round(10)))


def _or_else(values: pd.Series, others: pd.Series) -> pd.Series:
    """The values, with `others` where they are missing."""
    others = others.reset_index(drop=True)
    if values.dtype == others.dtype:
        return values.where(values.notna(), others)
    # As objects, the two can be mixed whatever their dtypes.
    return tidy(values.astype(object).where(values.notna(), others.astype(object)))


def check_advance(advance: Mapping[Hashable, float] | None, columns: list[Hashable]) -> dict[Hashable, float]:
    """The option `advance=`, which may name only these columns."""
    if advance is None:
        return {}
    if not isinstance(advance, Mapping):
        raise TypeError(f"advance= takes a dict such as {{'age': 1}}, not {advance!r}.")
    for name, rate in advance.items():
        if name not in columns:
            known = listing(map(repr, columns)) or "none"
            raise ValueError(f"advance= names {name!r}, but the covariates that it can move are: {known}.")
        if not isinstance(rate, Real) or not np.isfinite(float(rate)):
            raise ValueError(f"advance[{name!r}] must be the number by which it moves on in a step, not {rate!r}.")
    return {name: float(rate) for name, rate in advance.items()}
