"""How each covariate moves from step to step, and so what it is at a step for which the table has no value."""

import enum
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.lookup import tidy
from memarkov.data.frames import get_column
from memarkov.data.panel import Panel
from memarkov.report.text import listing

# A clock may be off by this share of its values, which covers single precision.
_CLOCK_ROUNDING = 1e-6
# But it may not be off by more than this share of one step's rise.
_CLOCK_SLACK = 0.01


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
    """

    kind: Moving
    rate: float = 0.0
    by_time: pd.Series | None = None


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

    def neighbours(self, units: Array, elapsed: Array) -> tuple[Array, Array]:
        """The unit's last position with a value up to each step, and its first one after. Each is -1 if none."""
        sequences = self.panel.sequences
        starts = sequences.starts[units]
        stops = sequences.bounds[units + 1]
        positions = np.clip(starts + elapsed, starts - 1, stops - 1)
        padded = np.concatenate([[-1], self.known, [-1]])
        place = np.searchsorted(self.known, positions, side="right")
        before = padded[place]
        after = padded[place + 1]
        return np.where(before >= starts, before, -1), np.where(after < stops, after, -1)


def _times(panel: Panel, units: Array, elapsed: Array) -> Array:
    """Ticks that are equal where the times are, whatever the rounding in fractional steps."""
    ticks = panel.ticks(units, elapsed)
    if ticks.dtype.kind == "f":
        return ticks.round(9)
    return ticks


def learn_motion(panel: Panel, name: Hashable) -> Motion:
    """How a column of the panel's table moves. Units of frequency zero are no units, and do not count."""
    if panel.covariates.per_unit:
        return Motion(Moving.CONSTANT)
    found = _Values(panel, name)
    positions = found.known
    units = panel.sequences.owners()[positions]
    if panel.frequencies is not None:
        is_counted = panel.frequencies[units] > 0
        positions = positions[is_counted]
        units = units[is_counted]
    values = found.at(positions)
    is_number = values.dtype.kind in "if"
    codes = values.to_numpy() if is_number else pd.factorize(values)[0]

    follows = np.flatnonzero(units[1:] == units[:-1]) + 1
    if np.array_equal(codes[follows], codes[follows - 1]):
        return Motion(Moving.CONSTANT)
    if is_number:
        rate = _clock_rate(codes, positions, follows)
        if rate:
            return Motion(Moving.CLOCK, rate)

    times = _times(panel, units, positions - panel.sequences.starts[units])
    time_of_row, distinct_times = pd.factorize(times)
    example = np.empty(len(distinct_times), dtype=np.int64)
    example[time_of_row] = np.arange(len(times))
    # Where nearly every row has a time of its own, their agreement shows nothing.
    times_repeat = 2 * len(distinct_times) <= panel.copies[units].sum()
    if times_repeat and np.array_equal(codes, codes[example][time_of_row]):
        return Motion(Moving.SHARED, by_time=values.iloc[example].set_axis(distinct_times))
    return Motion(Moving.FREE)


def _clock_rate(values: Array, positions: Array, follows: Array) -> float:
    """The rise in one step if it is the same everywhere, and otherwise 0. Each row in `follows` ends an interval."""
    if not np.isfinite(values).all():
        return 0.0
    rises = values[follows] - values[follows - 1]
    steps = positions[follows] - positions[follows - 1]
    rate = float(rises.sum() / steps.sum())
    allowed = min(_CLOCK_ROUNDING * np.abs(values).max(), _CLOCK_SLACK * abs(rate))
    if np.abs(rises - rate * steps).max() > allowed:
        return 0.0
    return rate


class Motions:
    """The motions of the fitted data's covariates. Each is learned when it is first needed, and serves any data.

    Parameters
    ----------
    panel : Panel
        The fitted one.
    advance : dict
        The rise in one step of the covariates that the user says are clocks.
    carries : bool
        Whether a value that stays unknown is the unit's last one.
    """

    def __init__(self, panel: Panel, advance: Mapping[Hashable, float], carries: bool) -> None:
        self.carries = carries
        self._panel = panel
        self._learned: dict[Hashable, Motion] = {}
        for name, rate in advance.items():
            self._learned[name] = Motion(Moving.CLOCK, float(rate)) if rate else Motion(Moving.CONSTANT)

    def __getitem__(self, name: Hashable) -> Motion:
        if name not in self._learned:
            self._learned[name] = learn_motion(self._panel, name)
        return self._learned[name]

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
        found = _Values(panel, name)
        starts = panel.sequences.starts[units]
        before, after = found.neighbours(units, elapsed)
        if motion.kind in (Moving.CONSTANT, Moving.CLOCK):
            source = np.where(before >= 0, before, after)
            values = found.at(source)
            if motion.kind is Moving.CLOCK:
                values = _moved_on(values, name, motion.rate, starts + elapsed - source)
            return values

        is_own = (before == starts + elapsed) & (before >= 0)
        values = found.at(np.where(is_own, before, -1))
        if motion.by_time is not None:
            values = _or_else(values, motion.by_time.reindex(_times(panel, units, elapsed)))
        if self.carries:
            # Past the end of the sequence lies the future, into which nothing is carried unasked.
            is_inside = elapsed < panel.sequences.lengths[units]
            values = _or_else(values, found.at(np.where(is_inside, before, -1)))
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
    if values.dtype.kind not in "if":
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
    """The option `advance=`, which may name only these columns of the table."""
    if advance is None:
        return {}
    if not isinstance(advance, Mapping):
        raise TypeError(f"advance= takes a dict such as {{'age': 1}}, not {advance!r}.")
    for name, rate in advance.items():
        if name not in columns:
            known = listing(map(repr, columns)) or "none"
            raise ValueError(f"advance= names {name!r}, but of the table's covariates the formula uses {known}.")
        if not isinstance(rate, Real) or not np.isfinite(float(rate)):
            raise ValueError(f"advance[{name!r}] must be the number by which it moves on in a step, not {rate!r}.")
    return {name: float(rate) for name, rate in advance.items()}
