"""Errors and intervals for any function of a fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, UserValue
from memarkov.numerics.arrays import Matrix, dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Simplices
from memarkov.numerics.reference import half_width
from memarkov.report.alerts import progress
from memarkov.report.noted import note_lines, noted, notes_html, notes_of
from memarkov.results.resampling import describe_stability

# The step of a central difference, in standard errors.
_STEP = 1e-4
# Of more values than this, those that change fastest in nearly the same direction share the ends of one step.
_MANY_VALUES = 50
# Such a step is within this angle of a value's own, and moves it as far to within this share.
_SHARED_ANGLE = 0.04
_SHARED_SHORTFALL = 0.002


@dataclass(frozen=True, repr=False)
class Derived:
    """A derived quantity. `estimate`, `std_error`, `lower` and `upper` have the shape that the function gave.

    `method` says how they were found, and `failures` counts the replicates that gave no value. After a bootstrap
    of a model with classes, `stability` says how well each recurs in the resamples, from 0 to 1.

    For a posterior or a bootstrap, `draws` has a row for each replicate that gave a value, and a column for each row of
    `summary_frame`. For a single number it is a Series. The delta method has none.
    """

    estimate: UserValue
    std_error: UserValue
    lower: UserValue
    upper: UserValue
    method: str
    alpha: float
    failures: int = 0
    stability: pd.Series | None = None
    draws: UserValue = None

    def summary_frame(self) -> pd.DataFrame:
        """A row for each value: estimate, standard error and interval."""
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in Spread._fields}, _labels_of(self.estimate))

    def conf_int(self) -> pd.DataFrame:
        """The two ends of each interval."""
        return self.summary_frame()[["lower", "upper"]]

    def _heading(self) -> str:
        heading = f"{100 * (1 - self.alpha):g}% intervals, {self.method}"
        if self.failures:
            heading += f"; {self.failures} replicates failed"
        return heading

    def __repr__(self) -> str:
        lines = [self._heading(), str(self.summary_frame()), *note_lines(self.estimate)]
        if self.stability is not None:
            lines.append(describe_stability(self.stability))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        table = self.summary_frame()._repr_html_()
        text = f"<p>{self._heading()}</p>{table}{notes_html(self.estimate)}"
        if self.stability is not None:
            text += f"<p>{describe_stability(self.stability)}</p>"
        return text


def _labels_of(value: UserValue) -> pd.Index | None:
    """A label for each entry of a flattened value, or None if it has no labels."""
    if isinstance(value, pd.DataFrame):
        return _cells_of(value)
    if isinstance(value, pd.Series):
        return value.index
    return None


def _cells_of(table: pd.DataFrame) -> pd.MultiIndex:
    """A label for each cell, row by row. Unlike `stack`, this sorts nothing, and takes labels of mixed types."""
    rows, columns = np.divmod(np.arange(table.size), len(table.columns))
    levels = [table.index.get_level_values(i)[rows] for i in range(table.index.nlevels)]
    levels += [table.columns.get_level_values(i)[columns] for i in range(table.columns.nlevels)]
    codes, labels = zip(*map(pd.factorize, levels), strict=True)
    return pd.MultiIndex(labels, codes, names=[*table.index.names, *table.columns.names])


class Spread(NamedTuple):
    """The values of a quantity with their uncertainty, each as a flat array."""

    estimate: Array
    std_error: Array
    lower: Array
    upper: Array


class Replicates(NamedTuple):
    """The `values` (replicates, values) of those that gave any, their `numbers` among all, and how many gave none."""

    values: Array
    numbers: list[int]
    failures: int


def flatten(value: UserValue) -> Array:
    """What a user's function returned, as a flat array."""
    if isinstance(value, Mapping):
        value = list(value.values())
    try:
        return np.asarray(value, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise TypeError(
            "The function must return a number, an array, a Series, a DataFrame or a dict of numbers."
        ) from error


class Quantity:
    """A function of the coordinates, flattened, with its value at the estimate.

    Parameters
    ----------
    function : callable
    x : array
        The estimate.
    space : Simplices
    nearest_valid : callable
        The model's, for the way back from a point that breaks a constraint.
    """

    def __init__(
        self,
        function: Callable[[Array], UserValue],
        x: Array,
        space: Simplices,
        nearest_valid: Callable[[Array], Array],
    ) -> None:
        self._function = function
        self._nearest_valid = nearest_valid
        self.x = x
        self.space = space
        value = function(x)
        self._template = pd.Series(value) if isinstance(value, Mapping) else value
        self.estimate = flatten(self._template)

    def where_defined(self, x: Array) -> Array | None:
        """The value, or None where the function refuses or changes its shape."""
        try:
            value = flatten(self._function(x))
        except ValueError:
            return None
        return value if value.shape == self.estimate.shape else None

    def toward(self, path: Callable[[float], Array]) -> Array:
        """The value at `path(1)`, or as near to it as the function is defined. `path(0)` is the estimate."""
        end = path(1.0)
        value = self.where_defined(end)
        if value is None:
            value = self.where_defined(self._nearest_valid(end))
        if value is not None:
            return value
        low = 0.0
        high = 1.0
        best = self.estimate
        for _ in range(12):
            middle = (low + high) / 2
            value = self.where_defined(self._nearest_valid(path(middle)))
            if value is None:
                high = middle
            else:
                low = middle
                best = value
        return best

    def along(self, step: Array, distance: float) -> Array:
        """The point at some distance along a step, with probabilities moving on the log-ratio scale."""
        return self.space.follow(self.x, distance * step)

    def shaped(self, values: Array) -> UserValue:
        """Flat values in the form that the function gave."""
        template = self._template
        if isinstance(template, pd.DataFrame):
            return pd.DataFrame(values.reshape(template.shape), template.index, template.columns)
        if isinstance(template, pd.Series):
            return pd.Series(values, template.index, name=template.name)
        if np.ndim(template):
            return values.reshape(np.shape(template))
        return float(values[0])

    def derived(
        self,
        spread: Spread,
        method: str,
        alpha: float,
        replicates: Replicates | None = None,
        stability: pd.Series | None = None,
    ) -> Derived:
        """The outcome for the user. A value that is not finite has no error and no interval."""
        is_finite = np.isfinite(spread.estimate)
        error, lower, upper = (self.shaped(np.where(is_finite, part, np.nan)) for part in spread[1:])
        estimate = noted(self.shaped(spread.estimate.copy()), notes_of(self._template))
        if replicates is None:
            return Derived(estimate, error, lower, upper, method, alpha)
        # Where the estimate is blank, the replicates show only a stand-in.
        values = np.where(np.isnan(spread.estimate), np.nan, replicates.values)
        draws = pd.DataFrame(values, pd.Index(replicates.numbers, name="draw"), _labels_of(estimate))
        labelled = draws if np.ndim(estimate) else draws[0].rename(None)
        return Derived(estimate, error, lower, upper, method, alpha, replicates.failures, stability, labelled)


def slopes_along(quantity: Quantity, directions: Matrix) -> Array:
    """Central differences along each column, (values, columns)."""
    slopes = np.zeros((len(quantity.estimate), directions.shape[1]))
    for j in progress(range(directions.shape[1]), "Delta method"):
        direction = dense(directions[:, [j]])[:, 0]
        ends = [quantity.where_defined(quantity.along(direction, distance)) for distance in (_STEP, -_STEP)]
        # At the edge of the function's domain, the difference is one-sided.
        n_defined = sum(end is not None for end in ends)
        ahead, behind = (quantity.estimate if end is None else end for end in ends)
        with np.errstate(invalid="ignore"):
            slopes[:, j] = (ahead - behind) / (n_defined * _STEP or np.nan)
    return slopes


def delta_errors(quantity: Quantity, covariance: Covariance) -> tuple[Array, Array]:
    """Standard errors, NaN for what the data do not determine, and the slopes along the covariance's root."""
    slopes = slopes_along(quantity, covariance.root)
    errors = np.linalg.norm(slopes, axis=1)
    errors[errors < 1e-10 * np.abs(quantity.estimate)] = 0
    flat = dense(covariance.flat)
    sizes = np.abs(flat).max(axis=0, initial=0)
    drift = np.abs(slopes_along(quantity, flat[:, sizes > 0] / sizes[sizes > 0])).max(axis=1, initial=0)
    is_undetermined = drift > 1e-3 * np.maximum(errors, 1e-2)
    return np.where(is_undetermined, np.nan, errors), slopes


def delta_method(quantity: Quantity, covariance: Covariance, alpha: float) -> Spread:
    """Estimates, errors and intervals.

    Each end is the function's own value, t errors away along the direction in which it changes fastest,
    with probabilities moving on the logit scale. So an interval never leaves the function's range.
    """
    if len(quantity.estimate) > limits.DELTA_METHOD_VALUES:
        raise ValueError(
            f"The delta method is limited to {limits.DELTA_METHOD_VALUES:,} values. "
            "Select some, or use method='bootstrap'."
        )
    errors, slopes = delta_errors(quantity, covariance)
    reach = half_width(covariance.degrees_of_freedom(slopes), alpha)
    # The two ends, and the estimate, which the interval must hold even if the function turns.
    ends = np.tile(np.where(np.isnan(errors), np.nan, quantity.estimate), (3, 1))
    varying = np.flatnonzero(np.isfinite(errors) & (errors > 0))
    directions = slopes[varying] / errors[varying, None]
    for leader, group in progress(_groups(directions, reach[varying]), "Intervals"):
        step = reach[varying[leader]] * (covariance.root @ directions[leader])
        own = varying[group]
        ends[0, own] = quantity.toward(partial(quantity.along, -step))[own]
        ends[1, own] = quantity.toward(partial(quantity.along, step))[own]
    return Spread(quantity.estimate, errors, ends.min(axis=0), ends.max(axis=0))


def _groups(directions: Array, reach: Array) -> list[tuple[int, Array]]:
    """Values whose step will do for others, each with all those for which it does.

    Neighbours on a curve move together, so a long curve needs few steps. `directions` (values, columns) have length 1.
    """
    if len(reach) <= _MANY_VALUES:
        return [(i, np.array([i])) for i in range(len(reach))]
    is_open = np.ones(len(reach), dtype=bool)

    def served_by(leader: int) -> Array:
        # One coordinate rules out most of the values, at far less cost than their angles.
        sizes = np.abs(directions[:, np.abs(directions[leader]).argmax()])
        near = np.flatnonzero(is_open & (np.abs(sizes - sizes[leader]) <= _SHARED_ANGLE))
        cosines = np.abs(directions[near] @ directions[leader])
        moves_as_far = np.abs(cosines * reach[leader] - reach[near]) <= _SHARED_SHORTFALL * reach[near]
        return near[(near == leader) | (moves_as_far & (cosines >= np.cos(_SHARED_ANGLE)))]

    groups = []
    for first in range(len(reach)):
        while is_open[first]:
            # The last of its neighbours also serves those that lie as far again along the curve.
            leader = int(served_by(first)[-1])
            group = served_by(leader)
            is_open[group] = False
            groups.append((leader, group))
    return groups


def _between(start: Array, end: Array, share: float) -> Array:
    return start + share * (end - start)


def widen_at_boundary(quantity: Quantity, spread: Spread, edges: Iterable[Array]) -> Spread:
    """Add to each interval how far the value moves when an estimate on a boundary comes off it.

    A value that only the boundary holds in place has an interval but no standard error.
    """
    estimate, errors, _, _ = spread
    least = estimate
    most = estimate
    for edge in progress(edges, "Boundaries"):
        value = quantity.toward(partial(_between, quantity.x, edge))
        least = np.fmin(least, value)
        most = np.fmax(most, value)
    with np.errstate(invalid="ignore"):
        is_held = (errors < 1e-5 * (most - least)) & (most > least)
    return widened(spread._replace(std_error=np.where(is_held, np.nan, errors)), least, most)


def widened(spread: Spread, least: Array, most: Array) -> Spread:
    """The spread with an independent move added to each end."""
    estimate, errors, lower, upper = spread
    with np.errstate(invalid="ignore"):
        low = estimate - np.hypot(estimate - lower, estimate - least)
        high = estimate + np.hypot(upper - estimate, most - estimate)
    # Two moves that each stay within [0, 1] must not add up to leave it.
    low = np.where((np.minimum(lower, least) >= 0) & (low < 0), 0, low)
    high = np.where((np.maximum(upper, most) <= 1 + 1e-12) & (high > 1), 1, high)
    return Spread(estimate, errors, low, high)


def from_draws(quantity: Quantity, points: Iterable[Array | None], tail: float) -> tuple[Spread, Replicates]:
    """The mean, the deviation and the interval that leaves a share `tail` on each side, and the values themselves."""
    values = [None if x is None else quantity.where_defined(x) for x in points]
    frame = pd.DataFrame([value for value in values if value is not None])
    if len(frame) < max(len(values) / 2, 2):
        raise ValueError(
            f"Only {len(frame)} of {len(values)} replicates gave a value, which is too few for an interval."
        )
    with np.errstate(invalid="ignore"):
        lower, upper = frame.quantile([tail, 1 - tail], interpolation="nearest").to_numpy()
        spread = Spread(frame.mean().to_numpy(), frame.std().to_numpy(), lower, upper)
    numbers = [number for number, value in enumerate(values) if value is not None]
    return spread, Replicates(frame.to_numpy(), numbers, len(values) - len(frame))
