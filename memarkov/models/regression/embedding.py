"""Where a smaller model lies among a regression's coefficients."""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.base.interface import ModelInterface
from memarkov.data.design.lookup import follows_the_states, is_time
from memarkov.data.design.plans import Plan
from memarkov.data.design.rows import distinct_columns, select_rows
from memarkov.data.design.tracks import Anchors
from memarkov.data.sequences import distinct
from memarkov.models.regression.base import AnyRegression, RegressionModel
from memarkov.models.regression.equations import FIRST_STATE, Block, Equation
from memarkov.models.regression.observations import CovariateRows
from memarkov.numerics.arrays import divide
from memarkov.numerics.rank import triangle

# The large model reproduces a predictor if it misses it by less than this share of its size.
_TOLERANCE = 1e-6


class _Wanted(NamedTuple):
    """The small model's predictors for one origin's observations, as a function of its parameters.

    Attributes
    ----------
    designs : array (columns, rows)
        The large model's columns and then the small one's, at each pair of their rows that some case has.
    slopes : array (predictors, columns, own parameters)
        Those of its coefficients.
    parameters : int array (own parameters,)
        Their numbers among all of the small model's.
    """

    designs: Array
    slopes: Array
    parameters: Array


def nests(large: AnyRegression, small: ModelInterface) -> bool:
    """Whether the large model can reproduce any predictors of the small one, on the observed transitions."""
    if small.is_plain_chain:
        return embed(small, large) is not None
    if not isinstance(small, RegressionModel) or small.panel.states != large.panel.states:
        return False
    links_agree = small.link == large.link or {small.link, large.link} == {"log", "neglog"}
    if not links_agree or not small.equations.keys() <= large.equations.keys():
        return False
    if not _fill_alike(small, large):
        return False
    same_moves = True
    same_references = True
    for origin, (_, small_equation) in small.equations.items():
        _, large_equation = large.equations[origin]
        if small_equation.n_predictors != large_equation.n_predictors:
            same_moves = False
        if small_equation.destinations[-1] != large_equation.destinations[-1]:
            same_references = False
    if same_moves:
        return embed(small, large) is not None
    # The small model forbids more moves, so its predictors are only limits of the large one's.
    has_the_terms = set(small.design.term_names) <= set(large.design.term_names)
    is_as_free = set(small.design.nonproportional_terms) <= set(large.design.nonproportional_terms)
    return same_references and has_the_terms and is_as_free


def _fill_alike(small: AnyRegression, large: AnyRegression) -> bool:
    """Whether the covariates that the small model fills in get the same values in the large one."""
    ours = small.rules.motions
    theirs = large.rules.motions
    if ours is None or theirs is None:
        return True
    filled = small.likelihood.transitions.losses.filled.keys() & large.likelihood.transitions.losses.filled.keys()
    return all(ours.describe(name) == theirs.describe(name) for name in filled)


def embed(small: ModelInterface, large: AnyRegression) -> Array | None:
    """The directions in which the small model moves among the large one's coordinates.

    Parameters
    ----------
    small : model
        A regression or a plain chain, which allows the same moves as `large`.
    large : RegressionModel

    Returns
    -------
    array (large's coordinates, directions), or None if the small model is not nested
        The directions span those of the small model. Some may be zero.
    """
    wanted = _wanted_predictors(small, large)
    if wanted is None:
        return None
    by_origin, n_parameters = wanted
    tangent = np.zeros((len(large.layout), n_parameters))
    for block in large.blocks:
        slopes = _reproduce(block, by_origin, n_parameters)
        if slopes is None:
            return None
        tangent[block.entries] = slopes
    # First-state probabilities are free in both.
    first_state = np.eye(len(large.layout))[:, large.layout.space.bounded]
    return np.hstack([tangent, first_state])


def _wanted_predictors(small: ModelInterface, large: AnyRegression) -> tuple[dict[int, _Wanted], int] | None:
    """What the small model wants of each of the large one's equations, and the number of its parameters."""
    wanted = {}
    n_parameters = 0
    regression = None
    if not small.is_plain_chain:
        assert isinstance(small, RegressionModel)
        regression = small
        n_parameters = len(small.layout)
        if not _opening_is_free(small, large):
            return None
    for origin, (_, large_equation) in large.equations.items():
        if regression is not None and origin in regression.equations:
            block, small_equation = regression.equations[origin]
            slopes = _against_reference(small_equation, large_equation, regression.link)
            if slopes is None:
                return None
            wanted[origin] = _Wanted(_both_designs(regression, large, origin), slopes, block.entries)
        else:
            # Free probabilities are an intercept for each predictor. Those count as further parameters.
            count = large_equation.n_predictors
            design = _own_rows(large, origin).design
            with_intercept = np.vstack([design, np.ones(design.shape[1])])
            wanted[origin] = _Wanted(with_intercept, np.eye(count)[:, None], n_parameters + np.arange(count))
            n_parameters += count
    return wanted, n_parameters


def _against_reference(small: Equation, large: Equation, link: str) -> Array | None:
    """The slopes of the small equation's coefficients, as predictors of the large one's destinations.

    Only a logit or a probit can change its reference. For another link that would need to, the result is None.
    """
    slopes = small.mapping_by_predictor
    if np.array_equal(small.destinations, large.destinations):
        return slopes
    if link not in ("logit", "probit"):
        return None
    with_reference = np.concatenate([slopes, np.zeros_like(slopes[:1])])
    small_destinations = small.destinations.tolist()
    order = [small_destinations.index(state) for state in large.destinations]
    reordered = with_reference[order]
    return reordered[:-1] - reordered[-1]


def _own_rows(model: AnyRegression, origin: int) -> CovariateRows:
    if origin >= 0:
        return model.likelihood.rows_from(origin)
    if origin == FIRST_STATE:
        return model.likelihood.observed[origin].rows
    return CovariateRows.constant(1)


def _both_designs(small: AnyRegression, large: AnyRegression, origin: int) -> Array:
    """The `designs` of `_Wanted`."""
    ours = small.likelihood
    theirs = large.likelihood
    if origin < FIRST_STATE:
        return np.ones((2, 1))
    both_have_units = ours.transitions.units is not None and theirs.transitions.units is not None
    has_same_pairs = both_have_units and len(ours.transitions.origin) == len(theirs.transitions.origin)
    has_the_variables = set(small.design.variables) <= theirs.cases.columns.keys()
    if origin == FIRST_STATE or (has_same_pairs and (theirs.unseen is None or not has_the_variables)):
        if not np.array_equal(small.panel.sequences.codes, large.panel.sequences.codes):
            raise ValueError("The two regressions hold their units in different orders. Fit both to one panel.")
        return _side_by_side(theirs.observed[origin].rows, ours.observed[origin].rows)
    # Gaps, and a Dask frame, are merged into the distinct values of each model's own variables.
    if not has_the_variables:
        raise ValueError("Here the full formula must use every variable of the restricted one.")
    own = theirs.cases.from_origin(origin)
    columns = select_rows({v: theirs.cases.columns[v] for v in small.design.variables}, np.arange(own.start, own.stop))
    small_rows = CovariateRows.of(small.design, small.design.evaluate(columns), own.stop - own.start)
    return _side_by_side(theirs.rows_from(origin), small_rows)


def _opening_is_free(small: AnyRegression, large: AnyRegression) -> bool:
    """Whether the small model treats all units alike in the moves that the large one's opening takes in."""
    if not large.rules.sums_gaps:
        return True
    if small.order > large.order:
        return False
    panel = small.timeline.panel
    covariates = [variable for variable in small.design.variables if not follows_the_states(panel, variable.name)]
    for step in range(small.order, large.order):
        if not panel.has_units and not all(is_time(panel, variable.name) for variable in covariates):
            return False
        units = np.flatnonzero(panel.sequences.lengths > step)
        anchors = Anchors(panel, units, np.full(len(units), step))
        plan = Plan(small.motions, (), {}, {}, follows_rows=True)
        members = np.arange(len(units))
        columns = {v: plan.track(v.name, anchors).grid(members, np.array([-v.lag])) for v in covariates}
        example, _ = distinct_columns(columns, len(units))
        if len(example) > 1:
            return False
    return True


def _reproduce(block: Block, wanted: dict[int, _Wanted], n_parameters: int) -> Array | None:
    """The slopes (block's parameters, small's parameters) that give the wanted predictors, or None if none do."""
    lefts = []
    rights = []
    for equation in block.equations:
        left, right = _linear_system(equation, wanted[equation.origin], n_parameters)
        lefts.append(left)
        rights.append(right)
    left = np.vstack(lefts)
    right = np.vstack(rights)
    # With columns of equal length, the rank does not depend on the covariates' units.
    scale = divide(np.ones(1), np.linalg.norm(left, axis=0))
    scaled_solution, *_ = np.linalg.lstsq(left * scale, right, rcond=1e-10)
    solution = scale[:, None] * scaled_solution
    missed = np.linalg.norm(left @ solution - right, axis=0)
    if (missed > _TOLERANCE * np.linalg.norm(right, axis=0)).any():
        return None
    return solution


def _linear_system(equation: Equation, wanted: _Wanted, n_parameters: int) -> tuple[Array, Array]:
    """Matrices A and B such that A J = B, if the slopes J of the large block's parameters give the wanted predictors.

    The triangle of the two designs side by side stands for all their rows, so the system is small.
    """
    upper = triangle(wanted.designs)
    large_columns, small_columns = np.hsplit(upper, [equation.mapping_by_predictor.shape[1]])
    left = large_columns @ equation.mapping_by_predictor
    right = np.zeros((equation.n_predictors, len(upper), n_parameters))
    right[:, :, wanted.parameters] = small_columns @ wanted.slopes
    return left.reshape(-1, left.shape[-1]), right.reshape(-1, n_parameters)


def _side_by_side(large: CovariateRows, small: CovariateRows) -> Array:
    """The columns of both designs, at each pair of their rows that some observation has."""
    large_row = large.row_of_each()
    small_row = small.row_of_each()
    example, _ = distinct(large_row * small.n_rows + small_row)
    return np.vstack([large.design[:, large_row[example]], small.design[:, small_row[example]]])
