"""What a regression's summary says of the data that it used, filled in and summed over."""

from collections.abc import Hashable

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.drift import drift_of, power_of
from memarkov.data.design.lookup import is_duration
from memarkov.data.design.motion import Moving
from memarkov.data.design.transitions import Gaps, Transitions
from memarkov.data.design.variables import names_of
from memarkov.data.states import GAP
from memarkov.models.regression.base import AnyRegression
from memarkov.report.text import count, listing

# A covariate that changes in at most this share of the units is nearly constant.
_FEW_UNITS = 0.05
# One that changes in more than this share is nearly a clock, if its rate is this many times the spread of the units'.
_MOST_UNITS = 0.9
_STEADY = 4


def facts(model: AnyRegression) -> list[tuple[str, str]]:
    """The number of moves from one visit to the next that are used, and of the unseen steps among them."""
    transitions = model.likelihood.transitions
    frequencies = model.panel.frequencies
    n_used = _number(transitions, frequencies)
    if transitions.openings is not None:
        n_used += _number(transitions.openings, frequencies)
    gaps = transitions.gaps
    if gaps is None:
        return [("Transitions used", count(n_used))]
    copies = gaps.weigh(frequencies)
    if copies is None:
        copies = np.ones(len(gaps))
    is_state = (gaps.symbols != GAP) & (gaps.symbols < len(model.panel.states))
    n_states_seen = copies @ _by_stretch(gaps, is_state)
    # A stretch that ends without a state is a move too: to a censored label, or to the end of follow-up.
    n_used += n_states_seen + copies @ ~is_state[gaps.bounds[1:] - 1]
    return [("Transitions used", count(n_used)), ("Unseen steps", count(copies @ gaps.lengths - n_states_seen))]


def _number(moves: Transitions, frequencies: Array | None) -> float:
    copies = moves.weigh(frequencies)
    if copies is None:
        return len(moves.origin)
    return float(copies.sum())


def _by_stretch(gaps: Gaps, values: Array) -> Array:
    return np.add.reduceat(values, gaps.bounds[:-1], dtype=np.int64)


def notes(model: AnyRegression) -> list[str]:
    """Sentences on the gaps, the covariates that were filled in, the opening moves and `duration`."""
    transitions = model.likelihood.transitions
    found = []
    if transitions.gaps is not None:
        found.append("The likelihood sums over the unseen states, which are taken to be missing at random.")
    motions = model.rules.motions
    if motions is not None and transitions.losses.filled:
        parts = [
            f"{name} at {count(n)} steps ({motions.describe(name)})" for name, n in transitions.losses.filled.items()
        ]
        found.append(f"Filled in: {'; '.join(parts)}.")
    if transitions.losses.unknown:
        names = transitions.losses.unknown
        found.append(
            f"Unknown at some steps, whose moves are left out: {listing(names)}. {near_miss(model, names[0])}".strip()
        )
    if transitions.openings is not None:
        found.append(
            "Until a unit has a whole history, its moves are free of the formula: opening[..., b] is the log-odds of "
            "going to b after those first states, against staying."
        )
    if any(is_duration(model.panel, variable.name) for variable in model.design.variables):
        found.append(_duration_note(model))
    return found


def near_miss(model: AnyRegression, name: Hashable) -> str:
    """A sentence on the `advance=` that would fill in a covariate which is nearly constant or nearly a clock, or ""."""
    panel = model.timeline.panel
    motions = model.rules.motions
    if panel.source is not None or motions is None or motions[name].kind is not Moving.FREE:
        return ""
    drift = drift_of(panel, name)
    if 0 < drift.n_changing <= _FEW_UNITS * drift.n_units:
        return (
            f"{name} is constant in all but {count(drift.n_changing)} unit(s). Correct those, or hold it with "
            f"advance={{{name!r}: 0}}."
        )
    for other in names_of(model.design.variables):
        if other != name and (power := power_of(panel, name, other)):
            return f"{name} is made from {other}, so write I({other} ** {power}) in the formula in its place."
    if drift.n_changing > _MOST_UNITS * drift.n_units and abs(drift.rate) > _STEADY * drift.error * drift.n_units**0.5:
        return f"{name} is nearly a clock. If it is one, pass advance={{{name!r}: {drift.rate:.2g}}}."
    return ""


def _duration_note(model: AnyRegression) -> str:
    note = (
        "duration is the number of steps so far in the origin state. A spell that is under way at a unit's first "
        "observation counts from there, so its duration is too short if it began earlier."
    )
    if not model.timeline.panel.sequences.has_gaps:
        return note
    if model.rules.sums_gaps:
        note += " After a gap, the likelihood sums over the steps at which the spell may have begun."
        if model.likelihood.transitions.losses.unknown:
            note += " If a gap lacks a covariate, the moves are left out until a new spell is seen to begin."
        return note
    return f"{note} After a gap it is unknown, and the moves are left out until a new spell is seen to begin."
