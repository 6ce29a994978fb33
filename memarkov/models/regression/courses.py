"""The distinct ways in which some units pass through a formula's design, a block of them at a time."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.absorption import closed_states
from memarkov.data.design.lookup import is_time
from memarkov.data.design.motion import Moving
from memarkov.data.design.plans import Plan
from memarkov.data.design.rows import distinct_rows
from memarkov.data.design.scenarios import given_track, is_path
from memarkov.data.design.tracks import Anchors, Track
from memarkov.data.design.variables import Columns, Variable, names_of
from memarkov.data.frames import plain
from memarkov.data.states import GAP
from memarkov.data.timeline import shortened
from memarkov.models.regression.step_formula import StepFormula
from memarkov.numerics.arrays import blocks
from memarkov.population.remarks import Remark

# A block has at most about this many values of a covariate, and this many entries in the matrices of one step.
_BLOCK_VALUES = 1 << 20
_STEP_ENTRIES = 1 << 17
# The blocks are kept for the next value of the parameters if the courses have at most this many steps in all.
_KEPT_STEPS = 1 << 20
# An average does without at most this share of the population for want of a covariate that varies freely.
_MOST_LEFT_OUT = 0.1


class Survey:
    """The tracks of a formula's covariates for some members, and what they do over some steps.

    Parameters
    ----------
    formula : StepFormula
    plan : Plan
    anchors : Anchors
    steps : int array
        A run of the steps ahead.
    weights : array (members,), optional
        Given if the members are to be averaged over.

    Attributes
    ----------
    tracks : dict of Track
        By name.
    kinds : dict of int arrays (members,)
        For each variable, a number that members share if they have the same values.
    is_complete : bool array (members,)
    lacking : list
        The covariates that some members lack.
    remarks : list of Remark
    """

    def __init__(
        self, formula: StepFormula, plan: Plan, anchors: Anchors, steps: Array, weights: Array | None = None
    ) -> None:
        self.formula = formula
        self.steps = steps
        self._plan = plan
        self._anchors = anchors
        names = names_of(formula.covariates)
        self.tracks: dict[Hashable, Track] = {name: plan.track(name, anchors) for name in names}
        self.kinds: dict[Variable, Array] = {}
        self.is_complete = np.ones(anchors.size, dtype=bool)
        self.lacking: list[Hashable] = []
        self.remarks: list[Remark] = []
        # If the horizon ends within the opening, the formula never acts.
        if len(steps):
            for variable in formula.covariates:
                self._survey(variable, weights)
        for name in names:
            if plan.is_calendar(anchors.panel, name) and plan.horizon:
                self.remarks += _off_path(name, anchors.panel.time_name, plan.steps_on_path(name, anchors))

    def steps_of(self, variables: Sequence[Variable]) -> Array:
        """The steps at which some variables must be evaluated: one will do if none of them moves."""
        is_fixed = all(self.tracks[name].is_fixed(self.steps - lag) for name, lag in variables)
        return self.steps[:1] if is_fixed else self.steps

    def _survey(self, variable: Variable, weights: Array | None) -> None:
        name, lag = variable
        track = self.tracks[name]
        steps = self.steps_of([variable]) - lag
        example, kind = distinct_rows(track.keys(steps), self._anchors.size)
        self.kinds[variable] = kind
        # For each kind, the place among the steps of its first and last missing value.
        first = np.full(len(example), -1)
        last = np.full(len(example), -1)
        ends = []
        for part in blocks(len(example), len(steps), budget=_BLOCK_VALUES):
            values = track.grid(example[part], steps)
            if values.dtype.kind in "if" and values.notna().any():
                ends += [values.min(), values.max()]
            if values.hasnans:
                is_missing = values.isna().to_numpy().reshape(len(steps), -1)
                first[part] = np.where(is_missing.any(axis=0), is_missing.argmax(axis=0), -1)
                last[part] = len(steps) - 1 - is_missing[::-1].argmax(axis=0)
        lacks = first[kind] >= 0
        if lacks.any():
            self._check_lack(name, lacks, lacks & (steps[last[kind]] > 0), steps[first[kind]], weights)
            self.is_complete &= ~lacks
            self.lacking.append(name)
        is_constant = self._plan.motion(self._anchors.panel, name).kind is Moving.CONSTANT
        if ends and (len(steps) > 1 or not is_constant):
            self.remarks += beyond_range(self.formula, name, min(ends), max(ends))

    def _check_lack(self, name: Hashable, lacks: Array, lacks_ahead: Array, step: Array, weights: Array | None) -> None:
        """Refuse a covariate that the scenario had to give. Otherwise the members who lack it are left out."""
        plan = self._plan
        panel = self._anchors.panel
        kind = plan.motion(panel, name).kind
        is_by_time = plan.is_calendar(panel, name) or (kind is Moving.SHARED and name not in plan.advance)
        if is_by_time or is_time(panel, name):
            refused = lacks_ahead
        elif kind is not Moving.FREE or name in plan.advance:
            return
        elif weights is None:
            refused = lacks_ahead
        else:
            # To leave out those whose rows stop at death would be to average over the survivors.
            last = panel.sequences.last[self._anchors.units]
            is_absorbed = (last != GAP) & closed_states(shortened(panel))[last]
            refused = lacks & (is_absorbed | (weights[lacks].sum() > _MOST_LEFT_OUT * weights.sum()))
        if not refused.any():
            return
        member = refused.argmax()
        unit = plain(panel.units[self._anchors.units[member]])
        by_time = f"a Series indexed by {panel.time_name!r}, " if is_by_time else ""
        raise ValueError(
            f"{name!r} varies in time, and is never carried forward unasked: it is unknown for unit {unit!r} at step "
            f"{step[member]}. Give at={{{name!r}: ...}} with a value, a list by step, {by_time}a Series by unit, or a "
            f"frame of units by steps. Or advance={{{name!r}: 0}} holds each unit's own value, and 1 adds 1 a step."
        )


def _off_path(name: Hashable, time_name: Hashable, is_on_path: Array) -> list[Remark]:
    """What must be said if a path by time lacks some of the (steps, calendars) that the members pass."""
    if is_on_path.all():
        return []
    text = f"The path of {name!r} lacks some times of the horizon. Those have the fitted data's values."
    if is_on_path.any(axis=0).all():
        return [Remark(text)]
    text += f" Some units never reach it. To start them all at one date, give at[{time_name!r}] for the first step."
    return [Remark(text, is_warning=True)]


def beyond_range(formula: StepFormula, name: Hashable, low: float, high: float) -> list[Remark]:
    """A warning if a variable's path, from `low` to `high`, leaves the values that were fitted."""
    if name not in formula.ranges:
        return []
    least, most = formula.ranges[name]
    slack = 1e-6 * (most - least)
    if low >= least - slack and high <= most + slack:
        return []
    reached = high if high > most + slack else low
    text = (
        f"{name!r} reaches {reached:g}, outside the range {least:g} to {most:g} that was fitted. "
        "There the result rests on the shape of the formula alone."
    )
    return [Remark(text, is_warning=True)]


def given_durations(formula: StepFormula, plan: Plan, anchors: Anchors, own: Array) -> Array:
    """The length of each member's spell at the first step ahead: what the scenario makes of its `own` (members,)."""
    if formula.duration is None or formula.duration.name not in plan.at:
        return own
    name = formula.duration.name
    value = plan.at[name]
    if is_path(value) or plan.is_calendar(anchors.panel, name):
        raise ValueError(
            f"{name} follows from the states, so it takes no path. Give its value at the first step ahead: one number, "
            "or a Series by unit."
        )
    if callable(value):
        given = np.asarray(value(pd.Series(own)))
    else:
        given = given_track(anchors.panel, anchors.units, name, value, None).values.to_numpy()
    if given.dtype.kind not in "if" or not (np.isfinite(given) & (given >= 1) & (given == np.round(given))).all():
        raise ValueError(f"at[{name!r}] counts the steps so far in a state, so it must be a whole number of 1 or more.")
    return given.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Block:
    """Some of the courses.

    Attributes
    ----------
    courses : slice
    tables : list
        As from `StepFormula.table`, for each factor.
    kinds : list of int arrays (courses,)
        For each factor, each course's row of the table at the first step.
    strides : list of int
        By how many rows that moves in a step.
    """

    courses: slice
    tables: list[Array | Columns]
    kinds: list[Array]
    strides: list[int]


class Courses:
    """Members with the same covariates throughout, and the same spell at the start, share a course.

    Parameters
    ----------
    survey : Survey
    members : int array
        Those to follow, who must be complete.
    durations : int array (layers, members)
        The lengths of the spells that are under way, at the first of the steps.
    counts_spells : bool
        Whether those lengths go on rising. Otherwise there is one layer, whose length is held.
    beside : list of arrays (members,)
        Whatever else tells courses apart.

    Attributes
    ----------
    example : int array (courses,)
        A place in `members`.
    index : int array (members,)
    n_new_layers : int
        As in `follow`.
    remarks : list of Remark
    """

    def __init__(
        self, survey: Survey, members: Array, durations: Array, counts_spells: bool, beside: Sequence[Array] = ()
    ) -> None:
        self._survey = survey
        formula = survey.formula
        self._formula = formula
        self.n_steps = len(survey.steps)
        self.counts_spells = counts_spells
        keys = [*(kind[members] for kind in survey.kinds.values()), *beside]
        self.remarks = list(survey.remarks)
        if formula.duration is not None and self.n_steps:
            keys.append(durations.T)
            longest = durations.max() + self.n_steps - 1 if counts_spells else durations.max()
            self.remarks += beyond_range(formula, formula.duration.name, durations.min(), longest)
        self.example, self.index = distinct_rows(keys, len(members))
        self._members = members[self.example]
        self._durations = durations[:, self.example]
        self.n_new_layers = formula.telling_durations(self.n_steps - 1) if counts_spells else 0
        self._lengths = self._spell_lengths()
        self._kept: dict[int, list[Block]] = {}

    def _spell_lengths(self) -> Array:
        """Every length that a spell may have along the courses, in order. The formula may refuse any other."""
        under_way = np.unique(self._durations)
        if not self.counts_spells:
            return under_way
        begun_since = np.arange(1, min(self.n_steps - 1, self.n_new_layers) + 1)
        return np.union1d(under_way[:, None] + np.arange(self.n_steps), begun_since)

    def __len__(self) -> int:
        return len(self.example)

    def take(self, courses: Array) -> "Courses":
        """Some of the courses, each as its own only member."""
        other = copy.copy(self)
        vars(other).update(_members=self._members[courses], _durations=self._durations[:, courses], _kept={})
        other.example = np.arange(len(courses))
        other.index = other.example
        return other

    def blocks(self, width: int) -> Iterator[Block]:
        """The courses in blocks, for a caller that needs `width` numbers for each layer of each."""
        if not self.n_steps:
            return iter([])
        if width in self._kept:
            return iter(self._kept[width])
        n_layers = len(self._durations) + self.n_new_layers
        size = min(_BLOCK_VALUES // self.n_steps, _STEP_ENTRIES // (width * n_layers))
        built = map(self._block, blocks(len(self), budget=size))
        if len(self) * self.n_steps > _KEPT_STEPS:
            return built
        self._kept[width] = list(built)
        return iter(self._kept[width])

    def _block(self, courses: slice) -> Block:
        survey = self._survey
        members = self._members[courses]
        block = Block(courses, [], [], [])
        for number, factor in enumerate(self._formula.design.factors):
            # Each factor is evaluated on its own distinct values, which are often far fewer than the courses.
            variables = [variable for variable in factor.variables.values() if variable in survey.kinds]
            example, kind = distinct_rows([survey.kinds[v][members] for v in variables], len(members))
            steps = survey.steps_of(variables)
            columns = {v: survey.tracks[v.name].grid(members[example], steps - v.lag) for v in variables}
            if number in self._formula.of_duration_alone:
                columns = dict.fromkeys(factor.variables.values(), pd.Series(self._lengths))
            block.tables.append(self._formula.table(factor, columns))
            block.kinds.append(kind.astype(np.int64))
            block.strides.append(len(example) if len(steps) > 1 else 0)
        return block

    def is_fixed(self, block: Block) -> bool:
        """Whether every step has the same design."""
        return not self.counts_spells and not any(block.strides)

    def designs(self, block: Block, width: int) -> Iterator[Array]:
        """The designs (columns, histories, layers, courses) of each step. Each is overwritten by the next.

        Unless it `counts_spells`, the third axis holds a run of steps instead, so that few courses need few passes.
        """
        formula = self._formula
        size = block.courses.stop - block.courses.start
        under_way = self._durations[None, :, block.courses]
        moving = [number for number, stride in enumerate(block.strides) if stride]
        if self.counts_spells:
            moving += [
                n for n, factor in enumerate(formula.design.factors) if formula.duration in factor.variables.values()
            ]
        n_steps = 1 if self.is_fixed(block) else self.n_steps
        design = np.empty(0)
        for run in blocks(n_steps, size * width, budget=1 if self.counts_spells else _STEP_ENTRIES):
            steps = np.arange(run.start, run.stop)[None, :, None]
            durations = under_way
            if self.counts_spells:
                lengths = np.arange(min(run.start, self.n_new_layers), 0, -1)
                begun_since = np.broadcast_to(lengths[None, :, None], (1, len(lengths), size))
                durations = np.concatenate([under_way + run.start, begun_since], axis=1)
            rows = []
            for kind, stride in zip(block.kinds, block.strides, strict=True):
                rows.append(kind + stride * steps if stride else kind[None, None])
            for number in formula.of_duration_alone:
                rows[number] = np.searchsorted(self._lengths, durations)
            shape = (len(formula.design.names), len(formula.histories), max(steps.size, durations.shape[1]), size)
            changed = moving if design.shape == shape else None
            if changed is None:
                design = np.empty(shape)
            yield formula.at(block.tables, rows, (formula.histories[:, None, None], durations), design, changed)
