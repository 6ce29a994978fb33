"""The values that one covariate takes as some units move on from a starting point.

Step 0 is that point, step 1 is the first step ahead, and the steps below 0 are what a lag reaches back to. A track
computes values only where it is asked, so a long horizon of many units never has to be in memory at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.clock import DATED, Clock
from memarkov.data.design.filling import Motions
from memarkov.data.design.lookup import tidy, time_values
from memarkov.data.panel import Panel


class Anchors(NamedTuple):
    """The starting points of some *members*. Several members may be the same unit.

    Attributes
    ----------
    panel : Panel
    units : int array (members,)
    elapsed : int array (members,)
        The steps from the unit's first observation to step 0.
    """

    panel: Panel
    units: Array
    elapsed: Array

    @property
    def size(self) -> int:
        return len(self.units)

    def take(self, members: Array) -> "Anchors":
        """Some of the members."""
        return Anchors(self.panel, self.units[members], self.elapsed[members])


class Track(ABC):
    """One covariate, for some members."""

    @abstractmethod
    def at(self, members: Array, steps: Array) -> pd.Series:
        """The values (rows,) at pairs of `members` and `steps` (rows,). They are missing where they are unknown."""

    @abstractmethod
    def keys(self, steps: Array) -> list[Array]:
        """Arrays (members,) or (members, width) that agree only for members with the same values at all `steps`."""

    def is_fixed(self, steps: Array) -> bool:
        """Whether each member is sure to have one value at all these steps."""
        return False

    def grid(self, members: Array, steps: Array) -> pd.Series:
        """The values (steps * members,) of all the members at each step in turn."""
        return self.at(np.tile(members, len(steps)), np.repeat(steps, len(members)))


def _as_key(values: pd.Series) -> Array:
    if values.dtype.kind in "if":
        return values.to_numpy()
    return pd.factorize(values)[0]


def _take(values: pd.Series, rows: Array) -> pd.Series:
    return pd.Series(values.array.take(rows), dtype=values.dtype, copy=False)


def _replaced(values: pd.Series, is_replaced: Array, others: pd.Series) -> pd.Series:
    """The values, with one of `others` in turn wherever the mask is set."""
    if values.dtype.kind in "if" and others.dtype.kind in "if":
        mixed = values.to_numpy().astype(np.result_type(values.dtype, others.dtype))
        mixed[is_replaced] = others.to_numpy()
        return pd.Series(mixed)
    # As objects, the two can be mixed whatever their dtypes.
    mixed = values.astype(object).to_numpy(copy=True)
    mixed[is_replaced] = others.astype(object).to_numpy()
    return tidy(pd.Series(mixed, dtype=object))


@dataclass(frozen=True, eq=False)
class Linear(Track):
    """Values (members,) at one `step`, which move on by `rate` in each. With a rate of 0 they need not be numbers."""

    values: pd.Series
    rate: float = 0
    step: int = 0

    def at(self, members: Array, steps: Array) -> pd.Series:
        if not self.rate:
            return _take(self.values, members)
        own = self.values.to_numpy()[members]
        if float(self.rate).is_integer():
            return pd.Series(own + int(self.rate) * (steps - self.step))
        # Three steps of 0.1 should give the same level as a row that says 0.3.
        return pd.Series((own + self.rate * (steps - self.step)).round(10))

    def keys(self, steps: Array) -> list[Array]:
        return [_as_key(self.values)]

    def is_fixed(self, steps: Array) -> bool:
        return not self.rate


@dataclass(frozen=True, eq=False)
class Listed(Track):
    """Values for a run of steps, as from `Track.grid`. The first also stands for the steps before the run.

    Attributes
    ----------
    values : Series (steps * width,)
    width : int
        The number of members, or 1 if all have the same values.
    first_step : int
    """

    values: pd.Series
    width: int = 1
    first_step: int = 1

    def at(self, members: Array, steps: Array) -> pd.Series:
        return _take(self.values, np.maximum(steps - self.first_step, 0) * self.width + members % self.width)

    def keys(self, steps: Array) -> list[Array]:
        if self.width == 1:
            return []
        return [_as_key(self.values).reshape(-1, self.width).T]


@dataclass(frozen=True, eq=False)
class Recorded(Track):
    """A column of a long table, with the values that a fit fills in where the table has none."""

    anchors: Anchors
    name: Hashable
    motions: Motions

    def at(self, members: Array, steps: Array) -> pd.Series:
        panel, units, elapsed = self.anchors
        return self.motions.values(panel, self.name, units[members], elapsed[members] + steps)

    def keys(self, steps: Array) -> list[Array]:
        panel, units, elapsed = self.anchors
        # Once the rows have run out, one value tells all the later ones.
        first_without_row = (panel.sequences.lengths[units] - elapsed).max(initial=0)
        telling = steps[steps <= max(first_without_row, steps[0])]
        return [_as_key(self.grid(np.arange(len(units)), telling)).reshape(len(telling), -1).T]


@dataclass(frozen=True, eq=False)
class Times(Track):
    """The panel's own time."""

    anchors: Anchors

    def at(self, members: Array, steps: Array) -> pd.Series:
        panel, units, elapsed = self.anchors
        return time_values(panel, panel.time_name, units[members], elapsed[members] + steps)

    def keys(self, steps: Array) -> list[Array]:
        panel, units, elapsed = self.anchors
        return [panel.ticks(units, elapsed)]


@dataclass(frozen=True, eq=False)
class Dates(Track):
    """Times that are not numbers, which move on as their `ticks` do."""

    ticks: Linear
    clock: Clock

    def at(self, members: Array, steps: Array) -> pd.Series:
        return pd.Series(self.clock.times(self.ticks.at(members, steps).to_numpy()))

    def keys(self, steps: Array) -> list[Array]:
        return self.ticks.keys(steps)


@dataclass(frozen=True, eq=False)
class Calendar(Track):
    """Values by calendar time. Of several `paths`, Series indexed by time, the first that has a value gives it."""

    times: Track
    clock: Clock
    paths: list[pd.Series]

    def at(self, members: Array, steps: Array) -> pd.Series:
        times = pd.Index(self.times.at(members, steps))
        first, *others = self.paths
        values = self._looked_up(first, times)
        for path in others:
            is_missing = values.isna().to_numpy()
            values = _replaced(values, is_missing, self._looked_up(path, times[is_missing]))
        return values

    def _looked_up(self, path: pd.Series, times: pd.Index) -> pd.Series:
        index = path.index
        if self.clock.kind in DATED and index.inferred_type in ("string", "date"):
            index = pd.to_datetime(index)
        frequency = self._frequency(index)
        if frequency is not None:
            index = _as_periods(index, frequency)
            times = _as_periods(times, frequency)
        elif index.dtype.kind == "f" or times.dtype.kind == "f":
            index = pd.Index(np.round(index.to_numpy(dtype=float), 9))
            times = pd.Index(np.round(times.to_numpy(dtype=float), 9))
        if index.has_duplicates:
            raise ValueError(f"A path by time has several values for {index[index.duplicated()][0]}. Give one a step.")
        return tidy(path.set_axis(index).reindex(times).reset_index(drop=True))

    def _frequency(self, index: pd.Index) -> str | None:
        """The periods within which any day stands for the same time, if there are such."""
        has_dates = self.clock.kind in DATED or self.clock.kind == "period"
        if isinstance(index, pd.PeriodIndex) and has_dates:
            return str(index.freqstr)
        if isinstance(index, pd.DatetimeIndex) and self.clock.kind == "period":
            return str(pd.PeriodIndex([], freq=self.clock.detail).freqstr)
        if isinstance(index, pd.DatetimeIndex) and self.clock.kind == "month":
            return "M"
        return None

    def keys(self, steps: Array) -> list[Array]:
        return self.times.keys(steps)


def _as_periods(times: pd.Index, frequency: str) -> pd.PeriodIndex:
    if isinstance(times, pd.PeriodIndex):
        return times.asfreq(frequency)
    return pd.DatetimeIndex(times).tz_localize(None).to_period(frequency)


@dataclass(frozen=True, eq=False)
class Spliced(Track):
    """One track from step 1 on, and another before. Unless `is_strict`, the first stands in for an unknown past."""

    ahead: Track
    past: Track
    is_strict: bool = True

    def at(self, members: Array, steps: Array) -> pd.Series:
        values = self.ahead.at(members, steps)
        is_past = steps <= 0
        if not is_past.any():
            return values
        earlier = self.past.at(members[is_past], steps[is_past])
        if not self.is_strict:
            is_past[is_past] = earlier.notna().to_numpy()
            earlier = earlier.dropna()
        return _replaced(values, is_past, earlier)

    def keys(self, steps: Array) -> list[Array]:
        if steps[0] > 0:
            return self.ahead.keys(steps)
        return self.ahead.keys(steps) + self.past.keys(steps[steps <= 0])

    def is_fixed(self, steps: Array) -> bool:
        return bool(steps[0] > 0) and self.ahead.is_fixed(steps)
