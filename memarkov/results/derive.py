"""Errors and intervals for any function of a fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.arguments import check_alpha
from memarkov.numerics.arrays import dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.reference import half_width
from memarkov.report.alerts import progress
from memarkov.results.fitted import Fitted
from memarkov.results.resampling import describe_stability

_STEP = 1e-4
MAX_DELTA_VALUES = 20_000


@dataclass(frozen=True, repr=False)
class Derived:
    """A derived quantity. `estimate`, `std_error`, `lower` and `upper` have the shape that the function gave.

    `method` says how they were found, and `failures` counts the replicates that gave no value. After a bootstrap
    of a model with classes, `stability` says how well each recurs in the resamples, from 0 to 1.
    """

    estimate: Any
    std_error: Any
    lower: Any
    upper: Any
    method: str
    alpha: float
    failures: int = 0
    stability: pd.Series | None = None

    def summary_frame(self) -> pd.DataFrame:
        """A row for each value: estimate, standard error and interval."""
        parts = {"estimate": self.estimate, "std_error": self.std_error, "lower": self.lower, "upper": self.upper}
        index = None
        if isinstance(self.estimate, pd.DataFrame):
            rows, columns = self.estimate.index, self.estimate.columns
            picks = np.divmod(np.arange(self.estimate.size), len(columns))
            levels = [
                side.get_level_values(i)[pick]
                for side, pick in zip((rows, columns), picks, strict=True)
                for i in range(side.nlevels)
            ]
            codes, labels = zip(*map(pd.factorize, levels), strict=True)
            index = pd.MultiIndex(labels, codes, names=[*rows.names, *columns.names])
        elif isinstance(self.estimate, pd.Series):
            index = self.estimate.index
        return pd.DataFrame({name: np.ravel(values) for name, values in parts.items()}, index)

    def conf_int(self) -> pd.DataFrame:
        """The two ends of each interval."""
        return self.summary_frame()[["lower", "upper"]]

    def _heading(self) -> str:
        return f"{100 * (1 - self.alpha):g}% intervals, {self.method}" + f"; {self.failures} replicates failed" * bool(
            self.failures
        )

    def __repr__(self) -> str:
        text = f"{self._heading()}\n{self.summary_frame()}"
        return text if self.stability is None else f"{text}\n{describe_stability(self.stability)}"

    def _repr_html_(self) -> str:
        text = f"<p>{self._heading()}</p>{self.summary_frame()._repr_html_()}"
        return text if self.stability is None else f"{text}<p>{describe_stability(self.stability)}</p>"


class Quantity:
    """A user's function of the results, as a flat function of the coordinates."""

    def __init__(self, results: Fitted, function: Callable[[Any], Any], alpha: float) -> None:
        self.results, self.function, self.alpha = results, function, check_alpha(alpha)
        value = function(results._moved(results._x))
        self.template = pd.Series(value) if isinstance(value, Mapping) else value
        self.estimate = self._flat(self.template)

    @staticmethod
    def _flat(value: Any) -> Array:
        try:
            return np.asarray(list(value.values()) if isinstance(value, Mapping) else value, dtype=float).ravel()
        except (TypeError, ValueError) as error:
            raise TypeError(
                "The function must return a number, an array, a Series, a DataFrame or a dict of numbers."
            ) from error

    def __call__(self, x: Array) -> Array:
        return self._flat(self.function(self.results._moved(x)))

    def where_defined(self, x: Array) -> Array | None:
        try:
            value = self(x)
        except ValueError:
            return None
        return value if value.shape == self.estimate.shape else None

    def toward(self, point: Callable[[float], Array]) -> Array:
        """The value at `point(1)`, or as near to it as the function is defined."""
        nearest = self.results.model._nearest_valid
        for x in (point(1.0), nearest(point(1.0))):
            if (value := self.where_defined(x)) is not None:
                return value
        low, high, best = 0.0, 1.0, self.estimate
        for _ in range(12):
            value = self.where_defined(nearest(point(middle := (low + high) / 2)))
            low, high, best = (low, middle, best) if value is None else (middle, high, value)
        return best

    def shaped(self, values: Array) -> Any:
        if isinstance(self.template, pd.DataFrame):
            return pd.DataFrame(values.reshape(self.template.shape), self.template.index, self.template.columns)
        if isinstance(self.template, pd.Series):
            return pd.Series(values, self.template.index, name=self.template.name)
        return values.reshape(np.shape(self.template)) if np.ndim(self.template) else float(values[0])

    def derived(self, parts: Array, method: str, failures: int = 0, stability: pd.Series | None = None) -> Derived:
        """From the rows estimate, error, lower and upper."""
        parts[1:, ~np.isfinite(parts[0])] = np.nan
        estimate, error, lower, upper = map(self.shaped, parts)
        return Derived(estimate, error, lower, upper, method, self.alpha, failures, stability)


def _slopes(quantity: Quantity, directions: Any) -> Array:
    """Central differences along each column, values by columns."""
    x, space = quantity.results._x, quantity.results._layout.space
    slopes = np.zeros((len(quantity.estimate), directions.shape[1]))
    for j in progress(range(directions.shape[1]), "Delta method"):
        step = _STEP * dense(directions[:, [j]])[:, 0]
        # At the edge of the function's domain, the difference is one-sided.
        ahead, behind = (quantity.where_defined(space.follow(x, sign * step)) for sign in (1, -1))
        width = _STEP * ((ahead is not None) + (behind is not None)) or np.nan
        with np.errstate(invalid="ignore"):
            slopes[:, j] = np.subtract(*(quantity.estimate if end is None else end for end in (ahead, behind))) / width
    return slopes


def delta_errors(quantity: Quantity, covariance: Covariance) -> tuple[Array, Array]:
    """Standard errors, NaN for what the data do not determine, and the slopes along the covariance's root."""
    slopes = _slopes(quantity, covariance.root)
    errors = np.linalg.norm(slopes, axis=1)
    errors[errors < 1e-10 * np.abs(quantity.estimate)] = 0
    flat = dense(covariance.flat)
    flat = flat[:, np.abs(flat).max(axis=0, initial=0) > 0]
    drift = np.abs(_slopes(quantity, flat / np.abs(flat).max(axis=0, initial=0))).max(axis=1, initial=0)
    return np.where(drift > 1e-3 * np.maximum(errors, 1e-2), np.nan, errors), slopes


def delta_method(quantity: Quantity, covariance: Covariance) -> Array:
    """Estimates, errors and intervals.

    Each end is the function's own value, t errors away along the direction in which it changes fastest,
    with probabilities moving on the logit scale. So an interval never leaves the function's range.
    """
    if len(quantity.estimate) > MAX_DELTA_VALUES:
        raise ValueError(
            f"The delta method is limited to {MAX_DELTA_VALUES:,} values. Select some, or use method='bootstrap'."
        )
    errors, slopes = delta_errors(quantity, covariance)
    x, space = quantity.results._x, quantity.results._layout.space
    reach = half_width(covariance.degrees_of_freedom(slopes), quantity.alpha)
    ends = np.tile(np.where(np.isnan(errors), np.nan, quantity.estimate), (3, 1))
    for i in progress(np.flatnonzero(np.isfinite(errors) & (errors > 0)), "Intervals"):
        for side, sign in enumerate((-reach[i], reach[i])):
            step = sign * (covariance.root @ slopes[i]) / errors[i]
            ends[side, i] = quantity.toward(lambda t, step=step: space.follow(x, t * step))[i]  # type: ignore[misc]
    return np.array([quantity.estimate, errors, ends.min(axis=0), ends.max(axis=0)])


def widen_at_boundary(quantity: Quantity, parts: Array, edges: Iterable[Array]) -> Array:
    """Add to each interval how far the value moves when an estimate on a boundary comes off it.

    A value that only the boundary holds in place has an interval but no standard error.
    """
    x, (estimate, errors, lower, upper) = quantity.results._x, parts
    least, most = estimate.copy(), estimate.copy()
    for edge in progress(edges, "Boundaries"):
        value = quantity.toward(lambda t, edge=edge: x + t * (edge - x))  # type: ignore[misc]
        least, most = np.fmin(least, value), np.fmax(most, value)
    with np.errstate(invalid="ignore"):
        low = estimate - np.hypot(estimate - lower, estimate - least)
        high = estimate + np.hypot(upper - estimate, most - estimate)
        # Two moves that each stay within [0, 1] must not add up to leave it.
        low = np.where((np.minimum(lower, least) >= 0) & (low < 0), 0, low)
        high = np.where((np.maximum(upper, most) <= 1 + 1e-12) & (high > 1), 1, high)
        return np.array(
            [estimate, np.where((errors < 1e-5 * (most - least)) & (most > least), np.nan, errors), low, high]
        )


def from_draws(quantity: Quantity, points: Iterable[Array | None], tail: float) -> tuple[Array, int]:
    """The mean, the spread and the interval that leaves a share `tail` on each side, and how many gave no value."""
    values = [None if x is None else quantity.where_defined(x) for x in points]
    frame = pd.DataFrame([value for value in values if value is not None])
    if len(frame) < max(len(values) / 2, 2):
        raise ValueError(
            f"Only {len(frame)} of {len(values)} replicates gave a value, which is too few for an interval."
        )
    tails = [tail, 1 - tail]
    with np.errstate(invalid="ignore"):
        rows = [frame.mean(), frame.std(), *frame.quantile(tails, interpolation="nearest").to_numpy()]
    return np.array(rows), len(values) - len(frame)
