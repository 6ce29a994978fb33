"""The start of a scenario that puts a clock at a value: all the living who were observed just before it."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.lookup import is_time, spell_lengths
from memarkov.data.design.motion import Moving
from memarkov.data.design.plans import Plan, is_dated
from memarkov.data.design.rows import distinct_rows
from memarkov.data.design.scenarios import is_path, is_single
from memarkov.data.design.tracks import Anchors
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.data.read.times import read_times
from memarkov.data.states import GAP
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.starters import Starters
from memarkov.numerics.arrays import divide, last_marked
from memarkov.population.openings import Openings
from memarkov.population.remarks import STANDARDISED, Remark
from memarkov.report.text import count

# The shares behind censored labels are iterated until they change by less than this.
_SETTLED = 1e-12
_MOST_ITERATIONS = 10_000


def _as_observed(plan: Plan, name: Hashable, seen: Anchors) -> Array:
    """A clock's own values (members,), as ticks if they are dates."""
    if is_dated(seen.panel, name):
        return seen.panel.ticks(seen.units, seen.elapsed).astype(float)
    track = replace(plan, at={}, advance={}, follows_rows=True).track(name, seen)
    return np.asarray(track.grid(np.arange(seen.size), np.zeros(1, dtype=np.int64)), dtype=float)


def _shown(panel: Panel, name: Hashable, value: float) -> str:
    if panel.clock is None or not is_dated(panel, name):
        return f"{value:g}"
    time = plain(pd.Index(panel.clock.times(np.array([value], dtype=np.int64)))[0])
    return str(time).removesuffix(" 00:00:00")


def standardised(model: AnyRegression, plan: Plan) -> Starters | None:
    """Those starters, or None if the scenario sets no clock."""
    clock = set_clock(model, plan)
    if clock is None:
        return None
    name, wanted, size = clock
    when = _shown(model.panel, name, wanted)
    model.panel.require_data(f"finding who was observed at {name} = {when}", "Give start=, a state or shares.")
    panel = model.timeline.panel
    if not is_time(panel, name):
        panel.require_units(f"Without start=, finding who was observed at {name} = {when}")
    seen = _visits_of_the_living(model)
    values = _as_observed(plan, name, seen)
    if np.isnan(values).all():
        raise ValueError(f"Nobody outside the absorbing states was observed at any {name!r}. Give start=.")

    nearest = values[np.nanargmin(np.abs(values - wanted))]
    is_reached = abs(nearest - wanted) < size / 2
    centre = wanted if is_reached else nearest
    near = np.flatnonzero((values >= centre - size / 2) & (values < centre + size / 2))
    chosen = seen.take(near[np.unique(seen.units[near], return_index=True)[1]])
    number = count(round(panel.copies[chosen.units].sum()))
    text = (
        f"{STANDARDISED}: whatever else at= sets, the start is that of all {number} units that were observed at "
        f"{name} = {_shown(panel, name, centre)}, outside any absorbing state."
    )
    if not is_reached:
        text += f" Nobody was observed at {when}, just before the first step. Give start= to choose another."
    durations = None if model.designs.formula.duration is None else _spells(chosen)
    return Starters(
        chosen, _openings(model, chosen), durations, remarks=[Remark(text, not is_reached)], key=(name, centre)
    )


def set_clock(model: AnyRegression, plan: Plan) -> tuple[Hashable, float, float] | None:
    """The clock that the scenario puts at a value, its value one step earlier, and the size of its step."""
    panel = model.panel
    names = [variable.name for variable in model.designs.formula.covariates if variable.name in plan.at]
    # Of an age and a date, the age says more about the states.
    for name in sorted(names, key=lambda name: is_time(panel, name) and name == panel.time_name):
        value = plan.at[name]
        if is_path(value) and not isinstance(value, pd.DataFrame) and len(value):
            value = value[0]
        if is_dated(panel, name) and is_single(value):
            value = read_times(pd.Series([value]), name, panel.clock).ticks[0]
        rate = plan.rate(panel, name) or plan.motion(panel, name).rate
        if rate and isinstance(value, Real) and np.isfinite(float(value)) and _tells_time(plan, panel, name):
            return name, float(value) - rate, abs(rate)
    return None


def _tells_time(plan: Plan, panel: Panel, name: Hashable) -> bool:
    """An age does, even one that was recorded only at entry. Unemployment does not, though a scenario advances it."""
    return plan.motion(panel, name).kind is Moving.CONSTANT or replace(plan, advance={}).drifts(panel, name)


def _visits_of_the_living(model: AnyRegression) -> Anchors:
    """The visits that end a run as long as a history, and that do not show an absorbing state."""
    timeline = model.timeline
    sequences = timeline.panel.sequences
    everywhere = Anchors(timeline.panel, sequences.owners(), sequences.elapsed())
    is_visit = timeline.visits()
    is_usable = is_visit & (everywhere.elapsed >= model.order - 1)
    for back in range(1, model.order):
        is_usable &= np.roll(is_visit, back)
    may_be_living = timeline.sets @ ~model.structure.absorbing
    has_weight = timeline.panel.unit_weights[everywhere.units] > 0
    return everywhere.take(np.flatnonzero(is_usable & may_be_living[timeline.symbols] & has_weight))


def _openings(model: AnyRegression, anchors: Anchors) -> Openings:
    """The histories in which the members are. Those with a censored label are shared out as in Turnbull's estimate."""
    timeline = model.timeline
    structure = model.structure
    positions = timeline.panel.sequences.starts[anchors.units] + anchors.elapsed
    symbols = timeline.symbols[positions[:, None] - np.arange(model.order)[::-1]]
    example, kind = distinct_rows([symbols], anchors.size)
    sets = timeline.sets[symbols[example]] & ~structure.absorbing
    # Where this visit cannot tell two states apart, they keep the proportion that they have in the whole panel.
    usual = model.panel.counts.observations + 0.5
    shares = usual
    is_possible = sets[:, 0]
    for step in range(1, model.order):
        moves = structure.allowed[np.arange(len(shares)) % len(usual)]
        shares = (shares[:, None] * moves * usual).ravel()
        is_possible = (is_possible[:, :, None] & sets[:, None, step]).reshape(len(sets), -1)
    weights = np.bincount(kind, timeline.panel.unit_weights[anchors.units])
    for _ in range(_MOST_ITERATIONS):
        table = divide(is_possible * shares, (is_possible @ shares)[:, None])
        previous = shares
        shares = weights @ table / weights.sum()
        if np.abs(shares - previous).max() < _SETTLED:
            break
    return Openings(table, kind)


def _spells(anchors: Anchors) -> Array:
    """How long each member has been in its state. Through a gap, a unit is taken to stay as it was last seen."""
    sequences = anchors.panel.sequences
    last_seen = last_marked(sequences.codes != GAP)
    lengths = spell_lengths(replace(sequences, codes=sequences.codes[last_seen]))
    return lengths[sequences.starts[anchors.units] + anchors.elapsed]
