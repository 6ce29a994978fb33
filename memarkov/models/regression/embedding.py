"""Where a smaller model lies among a regression's coefficients."""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.base.interface import ModelInterface
from memarkov.data.sequences import distinct
from memarkov.models.regression.base import AnyRegression, RegressionModel
from memarkov.models.regression.equations import FIRST_STATE, Equation
from memarkov.models.regression.likelihood import CovariateRows
from memarkov.numerics.arrays import divide
from memarkov.numerics.rank import triangle

_TOLERANCE = 1e-6


class _Wanted(NamedTuple):
    """The smaller model's design for one origin's observations, and the slopes of its coefficients.

    `slopes` is predictors by design columns by parameters, and `parameters` numbers those among all the model's.
    Without `rows` the design is an intercept.
    """

    rows: CovariateRows | None
    slopes: Array
    parameters: Array


def embed(small: AnyRegression | None, large: AnyRegression) -> Array | None:
    """The directions, large's coordinates by small's parameters, in which it moves. None if it is not nested.

    A plain chain is given as None. Both must allow the same moves.
    """
    size = 0 if small is None else len(small.layout)
    wanted = {}
    for origin, (_, theirs) in large.equations.items():
        if small is None or origin not in small.equations:
            count = len(theirs.destinations) - 1
            wanted[origin] = _Wanted(None, np.eye(count)[:, None], size + np.arange(count))
            size += count
            continue
        block, ours = small.equations[origin]
        if (slopes := _against_reference(ours, theirs, small.link)) is None:
            return None
        wanted[origin] = _Wanted(_same_observations(small, large, origin), slopes, block.entries)
    tangent = np.zeros((len(large.layout), size))
    for block in large.blocks:
        parts = [_linear_system(large, equation, wanted[equation.origin], size) for equation in block.equations]
        system, target = (np.vstack(matrices) for matrices in zip(*parts, strict=True))
        scale = divide(np.ones(1), np.linalg.norm(system, axis=0))
        solution = scale[:, None] * np.linalg.lstsq(system * scale, target, rcond=1e-10)[0]
        missed = np.linalg.norm(system @ solution - target, axis=0)
        if (missed > _TOLERANCE * np.linalg.norm(target, axis=0)).any():
            return None
        tangent[block.entries] = solution
    # First-state probabilities are free in both.
    return np.hstack([tangent, np.eye(len(tangent))[:, large.layout.space.bounded]])


def _against_reference(ours: Equation, theirs: Equation, link: str) -> Array | None:
    """The slopes of our coefficients, as predictors of their destinations. Only a logit can change its reference."""
    slopes = ours.mapping.reshape(len(ours.destinations) - 1, -1, ours.mapping.shape[1])
    if np.array_equal(ours.destinations, theirs.destinations):
        return slopes
    if link != "logit":
        return None
    with_reference = np.concatenate([slopes, np.zeros_like(slopes[:1])])
    reordered = with_reference[[list(ours.destinations).index(state) for state in theirs.destinations]]
    return reordered[:-1] - reordered[-1]


def _same_observations(small: AnyRegression, large: AnyRegression, origin: int) -> CovariateRows:
    """The small model's design at the large one's observations."""
    transitions = large.likelihood.transitions
    if origin == FIRST_STATE or (transitions.units is not None and small.likelihood.transitions.units is not None):
        if not np.array_equal(small.panel.sequences.codes, large.panel.sequences.codes):
            raise ValueError("The two regressions hold their units in different orders. Fit both to one panel.")
        return small.likelihood.observed[origin].rows
    # A Dask frame is merged into the distinct values of each model's own variables.
    if not set(small.design.variables) <= transitions.columns.keys():
        raise ValueError("On a Dask frame, the full formula must use every variable of the restricted one.")
    own = transitions.take(np.flatnonzero(transitions.origin == origin))
    values = small.design.evaluate({variable: own.columns[variable] for variable in small.design.variables})
    return CovariateRows.of(small.design, values, len(own.origin))


def _linear_system(large: AnyRegression, equation: Equation, wanted: _Wanted, size: int) -> tuple[Array, Array]:
    """Matrices A and B such that A J = B, if the large model's coefficients J give the wanted predictors."""
    theirs = large.likelihood.observed[equation.origin].rows
    if wanted.rows is None:
        both = np.vstack([theirs.design, np.ones(theirs.design.shape[1])])
    else:
        their_row, our_row = (rows.spread(np.arange(rows.design.shape[1])) for rows in (theirs, wanted.rows))
        example = distinct(their_row * wanted.rows.design.shape[1] + our_row)[0]
        both = np.vstack([theirs.design[:, their_row[example]], wanted.rows.design[:, our_row[example]]])
    upper = triangle(both)
    width = len(theirs.design)
    system = upper[:, :width] @ equation.mapping.reshape(len(wanted.slopes), width, -1)
    target = np.zeros((*system.shape[:2], size))
    target[:, :, wanted.parameters] = upper[:, width:] @ wanted.slopes
    return system.reshape(-1, system.shape[2]), target.reshape(-1, size)


def nests(large: AnyRegression, small: ModelInterface) -> bool:
    """Whether the large model can reproduce any predictors of the small one, on the observed transitions."""
    if small.is_plain_chain:
        return embed(None, large) is not None
    if not isinstance(small, RegressionModel) or small.panel.states != large.panel.states:
        return False
    links = {small.link, large.link}
    if (len(links) > 1 and links != {"log", "neglog"}) or not small.equations.keys() <= large.equations.keys():
        return False
    destinations = [(ours.destinations, large.equations[a][1].destinations) for a, (_, ours) in small.equations.items()]
    if all(len(ours) == len(theirs) for ours, theirs in destinations):
        return embed(small, large) is not None
    # The small model forbids more moves, so its predictors are only limits of the large one's.
    same_reference = all(ours[-1] == theirs[-1] for ours, theirs in destinations)
    return same_reference and set(small.design.term_names) <= set(large.design.term_names)
