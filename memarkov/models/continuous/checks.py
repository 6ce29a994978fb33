"""What a chain in continuous time refuses, each with its cause and remedy."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from memarkov.aliases import Array, Label, UserValue
from memarkov.data.design.formulas import Design
from memarkov.data.design.lookup import follows_the_states
from memarkov.data.design.motion import Motion, Moving
from memarkov.data.design.variables import Columns
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.likelihood.intervals import Intervals
from memarkov.likelihood.structure import Structure
from memarkov.numerics.exponential import Graph
from memarkov.report.alerts import warn
from memarkov.report.text import listing

# A stated rate that misses the observed one by more than this share of itself is a mistake.
_WRONG_RATE = 0.25


def move_pairs(allowed: UserValue) -> list[tuple[Label, Label]]:
    """The option `allowed=` as a list of (origin, destination) pairs, which a model can keep and save."""
    wanted = "allowed= takes a list of (origin, destination) pairs, such as [(1, 2), (2, 3)]"
    if isinstance(allowed, str | dict) or hasattr(allowed, "columns") or not np.iterable(allowed):
        raise ValueError(f"{wanted}, not a {type(allowed).__name__}.")
    pairs = []
    for pair in allowed:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(f"{wanted}, and {pair!r} is not one.")
        pairs.append((plain(pair[0]), plain(pair[1])))
    return pairs


def with_only(declared: Structure, pairs: list[tuple[Label, Label]]) -> Structure:
    """The structure in which these are the only moves."""
    allowed = np.diag(declared.allowed.diagonal())
    for pair in pairs:
        origin, destination = (declared.code(state, "allowed=") for state in pair)
        if origin == destination:
            raise ValueError(f"allowed= lists {pair!r}, which is no move. Staying is always possible, so leave it out.")
        if not declared.allowed[origin, destination]:
            raise ValueError(
                f"allowed= lists {pair!r}, which absorbing=, forbidden= or exact_entry= rules out. Drop one of the two."
            )
        allowed[origin, destination] = True
    return replace(declared, allowed=allowed, known=allowed.sum(axis=1) == 1)


def check_staying(declared: Structure) -> None:
    """No state is forbidden to last."""
    can_stay = declared.allowed.diagonal()
    if not can_stay.all():
        state = declared.states[can_stay.argmin()]
        raise ValueError(f"forbidden= lists {(state, state)!r}, but in continuous time every state lasts for a while.")


def check_any_moves(graph: Graph) -> None:
    """There is a rate to estimate."""
    if not len(graph):
        raise ValueError("No move is possible, so there is no rate to estimate. Check the states, and allowed=.")


def check_terms(panel: Panel, design: Design, pooled_over: str) -> None:
    """The formula reads only the row at which an interval starts."""
    for variable in design.variables:
        if variable.lag or follows_the_states(panel, variable.name):
            raise ValueError(
                f"The formula uses {variable.label}, but in continuous time a rate depends only on the present state, "
                "and on the covariates of the last row. Make a column of what was known at each row, or use "
                "RegressionTPM on a grid."
            )
    if pooled_over not in ("origins", "moves"):
        raise ValueError(f"pooled_over= must be 'origins' or 'moves', not {pooled_over!r}.")
    if pooled_over == "moves" and not design.pooled_terms:
        raise ValueError("pooled_over= says which moves share the terms in pooled=, and there are none.")


def check_stated_rate(name: Hashable, rate: float, learned: Motion) -> None:
    """Object to a rate in `advance=` that the table's own values contradict, since those come first."""
    if rate and learned.kind is Moving.CONSTANT:
        raise ValueError(
            f"advance= says that {name!r} moves on, but in the table it never changes within a unit. If it is the "
            f"value at each unit's first observation, write I({name} + {rate:g} * elapsed) in the formula instead."
        )
    if rate and learned.rate and abs(learned.rate - rate) > _WRONG_RATE * abs(rate):
        warn(
            f"advance= says that {name!r} moves on by {rate:g} in a unit of time, but in the table it does so by "
            f"{learned.rate:.3g} on average."
        )


def check_any_interval(is_counted: Array, columns: Columns) -> None:
    """Some interval has all its covariates. `is_counted` marks those of the units that have weight."""
    if is_counted.any():
        return
    blank = [variable.name for variable, column in columns.items() if column.hasnans]
    if blank:
        raise ValueError(
            f"Every interval lacks a value of {listing(map(repr, blank))} in the row at which it starts. Fill it in, "
            "or pass missing='previous' to carry the last value forward."
        )
    raise ValueError("Nobody is followed in a state that can be left, so there is no rate to estimate.")


def check_histories(panel: Panel, intervals: Intervals, structure: Structure) -> None:
    """Refuse a unit for which no path of allowed moves passes through all its rows. `panel` is the timeline's."""
    stuck = intervals.first_impossible(panel.unit_weights > 0)
    if stuck is None:
        return
    unit = int(intervals.units[stuck])
    earlier, later = intervals.positions[stuck - 1 : stuck + 1] - panel.sequences.starts[unit]
    before, after = (
        " or ".join(repr(structure.states[code]) for code in np.flatnonzero(intervals.sets[symbol]))
        for symbol in intervals.symbol[stuck - 1 : stuck + 1]
    )
    raise ValueError(
        f"{panel.name_unit(unit)} is in {before} at {panel.time_at(unit, earlier)} and in {after} at "
        f"{panel.time_at(unit, later)}, which allowed=, absorbing=, forbidden= or exact_entry= rules out. Correct the "
        "data, allow the move, or say in misclassified= that a state can be recorded wrongly."
    )
