"""Parts of a step, and rates, from the labelled one-step matrix of a first-order chain."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.numerics.chains import reachable
from memarkov.numerics.roots import Approximation, fractional_power, nearest_generator
from memarkov.report.alerts import warn
from memarkov.report.noted import noted
from memarkov.report.text import listing

# A miss of more than this in one probability gets a warning beside its note.
_FAR_OFF = 0.01
# A direction that shrinks to this in one step would look the same under any faster rates.
_FORGOTTEN = 1e-6


def over_fraction(one_step: pd.DataFrame, steps: float, allowed: Array) -> pd.DataFrame:
    """The matrix of a number of steps that is not whole. `allowed` (origins, destinations) masks the possible moves."""
    return _labelled(one_step, allowed, "root", lambda matrix, moves: fractional_power(matrix, steps, moves))


def rates_of(one_step: pd.DataFrame, allowed: Array) -> pd.DataFrame:
    """The generator, with `allowed` as in `over_fraction`."""
    rates = _labelled(one_step, allowed, "generator", nearest_generator)
    slowest_decay = np.exp(np.linalg.eigvals(np.nan_to_num(rates.to_numpy())).real.min())
    if slowest_decay > _FORGOTTEN:
        return rates
    note = "Some moves are so fast that one step hides their rates. Any faster ones would fit as well."
    warn(note)
    return noted(rates, [*rates.attrs.get("notes", []), note])


def _labelled(
    one_step: pd.DataFrame, allowed: Array, kind: str, find: Callable[[Array, Array], Approximation]
) -> pd.DataFrame:
    """What `find` makes of the rows that lead to no unknown one, with its distance in `attrs` and in a note."""
    matrix = one_step.to_numpy()
    is_unknown = np.isnan(matrix).any(axis=1)
    is_usable = ~(reachable(np.nan_to_num(matrix)) & is_unknown).any(axis=1)
    unknown = listing(map(repr, one_step.index[is_unknown]))
    remedy = "If nobody can leave there, declare that with absorbing=."
    if not is_usable.any():
        raise ValueError(f"A {kind} needs the row of {unknown}, which is not known. {remedy}")
    among_usable = np.ix_(is_usable, is_usable)
    found = find(matrix[among_usable], allowed[among_usable])
    values = np.full(matrix.shape, np.nan)
    values[is_usable] = 0
    values[among_usable] += found.matrix
    notes = []
    if is_unknown.any():
        notes.append(f"The row of {unknown} is not known, and so neither are those that lead there. {remedy}")
    distance = 0.0
    if not found.is_exact:
        distance = found.distance
        notes.append(_inexact_note(kind, found, one_step.index[is_usable].tolist()))
    table = noted(pd.DataFrame(values, one_step.index, one_step.columns), notes)
    table.attrs["distance"] = distance
    return table


def _inexact_note(kind: str, found: Approximation, states: list[object]) -> str:
    """The sentence on how far off a root or generator is. If that is far, it is also a warning."""
    misses = np.abs(found.errors)
    origin, destination = np.unravel_index(misses.argmax(), misses.shape)
    note = (
        f"No exact and valid {kind} was found, so this comes from the nearest one. Over one step, its distance from "
        f"the matrix is {found.distance:.3g} summed over the entries, and at most {misses.max():.2g} in one "
        f"({states[origin]} -> {states[destination]})."
    )
    if misses.max() > _FAR_OFF:
        warn(note)
    return note
