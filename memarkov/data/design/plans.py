"""The one description of how covariates move: a scenario, laid over the motions that a fit learned."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.clock import Clock
from memarkov.data.design.filling import Motions
from memarkov.data.design.lookup import is_duration, is_time, read_columns
from memarkov.data.design.motion import Motion, Moving
from memarkov.data.design.rows import distinct_rows
from memarkov.data.design.scenarios import given_track, is_by_time, is_path, transformed
from memarkov.data.design.tracks import Anchors, Calendar, Dates, Linear, Listed, Recorded, Spliced, Times, Track
from memarkov.data.design.variables import Variable
from memarkov.data.panel import Panel
from memarkov.data.read.times import read_times

# A shared covariate that rises at each of at least so many times is taken for a function of time, such as its square.
_TELLING_TIMES = 6


@dataclass(frozen=True, eq=False)
class Plan:
    """What each covariate does along a horizon.

    Attributes
    ----------
    motions : Motions
    declared : collection
        The covariates in the model's own `advance=`. Unlike a clock that was learned, their rows may be irregular.
    at, advance : dict
        The scenario.
    horizon : int
        The number of steps ahead.
    longest_lag : int
    is_personal : bool
        Whether the members are units at their last visits, whose past no scenario changes.
    follows_rows : bool
        Whether to read every covariate that the scenario leaves alone exactly as the likelihood does.
    """

    motions: Motions
    declared: Collection[Hashable]
    at: Mapping[Hashable, UserValue]
    advance: Mapping[Hashable, float]
    horizon: int = 1
    longest_lag: int = 0
    is_personal: bool = False
    follows_rows: bool = False

    def motion(self, panel: Panel, name: Hashable) -> Motion:
        """How a variable moves when the scenario leaves it alone."""
        if is_duration(panel, name):
            return Motion(Moving.CLOCK, 1)
        if is_time(panel, name):
            return Motion(Moving.CLOCK, panel.step if name == panel.time_name else 1)
        if name == panel.unit_name:
            return Motion(Moving.CONSTANT)
        return self.motions[name]

    def rate(self, panel: Panel, name: Hashable) -> float:
        """By how much a variable moves on in a step: 0 for all but the clocks."""
        if name in self.advance:
            return self.advance[name]
        return self.motion(panel, name).rate

    def drifts(self, panel: Panel, name: Hashable) -> bool:
        """Whether a variable moves with time, and has not been told to stay."""
        if name in self.advance:
            return bool(self.advance[name])
        motion = self.motion(panel, name)
        return bool(motion.rate) or motion.rises or _always_rises(motion.by_time)

    def reads_own(self, name: Hashable) -> bool:
        """Whether the units' own values of a variable are needed: the scenario leaves it out, or transforms it."""
        return name not in self.at or callable(self.at[name])

    def is_calendar(self, panel: Panel, name: Hashable) -> bool:
        """Whether the scenario gives a covariate by calendar time."""
        value = self.at.get(name)
        if not isinstance(value, pd.Series | dict):
            return False
        return is_by_time(panel, value, self.motion(panel, name).kind is Moving.SHARED)

    def held(self) -> "Plan":
        """The plan of one step, in which all that `at` gives stays where it is."""
        held = {name: 0.0 for name, value in self.at.items() if not callable(value) and not is_path(value)}
        return replace(self, advance=held | dict(self.advance), horizon=1)

    def track(self, name: Hashable, anchors: Anchors) -> Track:
        """The values of a covariate for some members."""
        if name not in self.at:
            return self._own(name, anchors)
        panel = anchors.panel
        value = self.at[name]
        if callable(value):
            return self._transformed(name, anchors)
        is_calendar = self.is_calendar(panel, name)
        if (is_calendar or is_path(value)) and name in self.advance:
            raise ValueError(f"at[{name!r}] is a whole path, so advance= has nothing to move. Give one of the two.")
        if is_calendar:
            self._require_reached(name, anchors)
            return self._after_past(self._by_time(name, anchors, [pd.Series(value)]), name, anchors)
        given = given_track(panel, anchors.units, name, value, self.horizon)
        if isinstance(given, Listed):
            return self._after_past(given, name, anchors)
        if is_dated(panel, name) and name not in self.advance:
            ticks, _, clock = read_times(given.values, name, panel.clock)
            return Dates(Linear(pd.Series(ticks), panel.step, given.step), clock)
        given = self._moving_on(given, name, panel)
        if self.is_personal and not given.rate:
            return self._after_past(given, name, anchors)
        return given

    def steps_on_path(self, name: Hashable, anchors: Anchors) -> Array:
        """Whether the path by time in `at` has a value, (steps ahead, the members' distinct calendars)."""
        path = self._by_time(name, anchors, [pd.Series(self.at[name])], falls_back=False)
        steps = np.arange(1, self.horizon + 1)
        example, _ = distinct_rows(path.keys(steps), anchors.size)
        return path.grid(example, steps).notna().to_numpy().reshape(len(steps), -1)

    def _require_reached(self, name: Hashable, anchors: Anchors) -> None:
        """The fitted values stand in where a path by time has none, which must not hide a path that does nothing."""
        index = pd.Series(self.at[name]).index
        time_name = anchors.panel.time_name
        if index.name is None and isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(self.horizon)):
            raise ValueError(
                f"at[{name!r}] could be by step or by time. Give a list by step, or name its index {time_name!r}."
            )
        if self.horizon and not self.steps_on_path(name, anchors).any():
            begins = "last visit" if self.is_personal else "first observation"
            raise ValueError(
                f"at[{name!r}] is a path by {time_name!r}, but none of its times is among the {self.horizon} step(s) "
                f"ahead, which begin at each unit's {begins}. Give a list by step, or date the first step "
                f"with at[{time_name!r}]."
            )

    def _moving_on(self, track: Linear, name: Hashable, panel: Panel) -> Linear:
        rate = self.rate(panel, name)
        if not rate:
            if self.horizon > 1 and self.drifts(panel, name):
                raise ValueError(
                    f"{name!r} rises with time in most units, but not by a fixed amount, so one value in at= does not "
                    f"say what it is over {self.horizon} steps. Pass advance={{{name!r}: 1}} with its rise in a step, "
                    "or 0 to hold it, or give a list with a value for each step."
                )
            return track
        if is_dated(panel, name):
            raise ValueError(
                f"{name!r} moves on by the panel's own step, so advance= can only hold it, with 0. For other times, "
                f"give at[{name!r}] as a list with the time of each step."
            )
        if track.values.isna().all():
            # A column without any value cannot tell that it holds numbers.
            return track
        if track.values.dtype.kind not in "if":
            raise ValueError(f"{name!r} moves on by {rate:g} a step, so it must hold numbers.")
        return replace(track, rate=rate)

    def _after_past(self, ahead: Track, name: Hashable, anchors: Anchors) -> Track:
        """A scenario's values, with those of the data before them."""
        panel = anchors.panel
        if is_time(panel, name):
            return Spliced(ahead, self._time(name, anchors))
        if not self.is_personal and self.sets_time(panel) and self.motion(panel, name).kind is Moving.SHARED:
            # The members have left their own dates.
            return Spliced(ahead, self._by_time(name, anchors, []), is_strict=False)
        if panel.has_units and (self.is_personal or name in panel.covariates.frame.columns):
            return Spliced(ahead, self._recorded(name, anchors), self.is_personal)
        return ahead

    def _transformed(self, name: Hashable, anchors: Anchors) -> Track:
        # The function sees all the values at once, since it may centre or rank them.
        own = self._own(name, anchors)
        members = np.arange(anchors.size)
        steps = np.arange(-self.longest_lag, self.horizon + 1)
        if self.motion(anchors.panel, name).kind is Moving.CONSTANT and own.is_fixed(steps[steps > 0]):
            return Linear(transformed(self.at[name], own.grid(members, steps[-1:])))
        changed = Listed(transformed(self.at[name], own.grid(members, steps)), anchors.size, int(steps[0]))
        return Spliced(changed, own) if self.is_personal else changed

    def _time(self, name: Hashable, anchors: Anchors) -> Track:
        if name == anchors.panel.time_name:
            return Times(anchors)
        return Linear(pd.Series(anchors.elapsed), 1)

    def _recorded(self, name: Hashable, anchors: Anchors) -> Track:
        panel = anchors.panel
        if not panel.covariates.per_unit and name != panel.unit_name:
            return Recorded(anchors, name, self.motions)
        variable = Variable(name)
        return Linear(read_columns(panel, [variable], panel.sequences.starts[anchors.units])[variable])

    def _own(self, name: Hashable, anchors: Anchors) -> Track:
        """The values of a covariate for which `at` gives none."""
        panel = anchors.panel
        if is_time(panel, name):
            times = self._time(name, anchors)
            return self._from_now(name, anchors, times, times) if name in self.advance else times
        panel.require_units("Averaging over covariates that at= leaves out")
        recorded = self._recorded(name, anchors)
        if name in self.advance and isinstance(recorded, Recorded):
            # A blank at step 0 is filled from the unit's other rows, by the same rise.
            as_told = replace(recorded, motions=Motions(None, self.advance, carries=False))
            return self._from_now(name, anchors, as_told, recorded)
        if name in self.advance:
            return self._from_now(name, anchors, recorded, recorded)
        return self._by_motion(name, anchors, recorded)

    def _by_motion(self, name: Hashable, anchors: Anchors, recorded: Track) -> Track:
        kind = self.motion(anchors.panel, name).kind
        if kind is Moving.SHARED and self.sets_time(anchors.panel):
            return self._by_time(name, anchors, [])
        if self.follows_rows:
            return recorded
        if kind is Moving.SHARED:
            return Spliced(self._by_time(name, anchors, []), recorded)
        if kind is Moving.FREE and self.is_personal:
            return Spliced(Linear(pd.Series(np.full(anchors.size, np.nan))), recorded)
        has_irregular_rows = name in self.declared and isinstance(recorded, Recorded) and not self.is_personal
        if kind is Moving.FREE or has_irregular_rows:
            return recorded
        return self._from_now(name, anchors, recorded, recorded)

    def _from_now(self, name: Hashable, anchors: Anchors, now: Track, past: Track) -> Track:
        """A constant or a clock, from its value at step 0 in the track `now`."""
        values = now.grid(np.arange(anchors.size), np.zeros(1, dtype=np.int64))
        return Spliced(self._moving_on(Linear(values), name, anchors.panel), past)

    def sets_time(self, panel: Panel) -> bool:
        """Whether the scenario has a calendar of its own, which the shared covariates then follow."""
        name = panel.time_name
        return is_time(panel, name) and (name in self.at or name in self.advance)

    def _by_time(self, name: Hashable, anchors: Anchors, paths: list[pd.Series], falls_back: bool = True) -> Track:
        """Some paths by calendar time, and where they have no value, the one that the fitted units shared."""
        panel = anchors.panel
        clock = panel.clock or Clock()
        if name == panel.time_name:
            raise ValueError(f"at[{name!r}] is the time itself, so it cannot be indexed by time. Give a list.")
        shared = self.motion(panel, name).by_time
        if shared is not None and falls_back:
            paths = [*paths, shared.set_axis(pd.Index(clock.times(shared.index.to_numpy())))]
        times = self.track(panel.time_name, anchors) if self.sets_time(panel) else Times(anchors)
        return Calendar(times, clock, paths)


def is_dated(panel: Panel, name: Hashable) -> bool:
    """Whether a name stands for the panel's time, and that holds dates, periods or anything else but numbers."""
    return is_time(panel, name) and name == panel.time_name and (panel.clock or Clock()).kind != "number"


def _always_rises(by_time: pd.Series | None) -> bool:
    if by_time is None or len(by_time) < _TELLING_TIMES or by_time.dtype.kind not in "if":
        return False
    return bool((np.diff(by_time.sort_index().to_numpy()) > 0).all())
