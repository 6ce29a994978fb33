"""The regression likelihood, on each origin's distinct covariate rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.formulas import Design
from memarkov.data.design.rows import distinct_rows
from memarkov.data.design.transitions import Transitions
from memarkov.likelihood.layout import read, selection
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import Link
from memarkov.models.regression.equations import Block, Equation
from memarkov.numerics.arrays import Matrix, blocks, dense, divide, safe_log, sum_by, weighted_sum

_GLANCE = 4_096


@dataclass(frozen=True)
class CovariateRows:
    """A design (columns by rows) and the row of each observation, or None if each has its own."""

    design: Array
    index: Array | None

    @classmethod
    def of(cls, formula: Design, values: list[Array], size: int, always_merge: bool = False) -> "CovariateRows":
        """Rows are merged if a glance shows that enough of them repeat."""

        def distinct_share(rows: slice) -> float:
            glance = [value[rows] for value in values]
            return len(distinct_rows(glance, len(glance[0]))[0]) / len(glance[0])

        # Rows far apart repeat if the covariates are discrete, and neighbours do if they are constant within units.
        spread, neighbours = slice(0, size, size // _GLANCE + 1), slice(_GLANCE // 4)
        may_skip = size > _GLANCE and values and not always_merge
        if may_skip and distinct_share(spread) > 0.98 and distinct_share(neighbours) > 0.6:
            return cls(formula.matrix(values, size), None)
        example, index = distinct_rows(values, size)
        return cls(formula.matrix([value[example] for value in values], len(example)), index)

    def part(self, observations: slice) -> "CovariateRows":
        """The rows that some of the observations use."""
        if self.index is None:
            return CovariateRows(self.design[:, observations], None)
        used = np.bincount(self.index[observations], minlength=self.design.shape[1]) > 0
        return CovariateRows(
            self.design[:, used],
            self.index[observations] if used.all() else (np.cumsum(used) - 1)[self.index[observations]],
        )

    def weigh(self, weights: Array | None) -> Array:
        if self.index is None:
            return np.ones(self.design.shape[1]) if weights is None else weights
        return np.bincount(self.index, weights, minlength=self.design.shape[1]).astype(float)

    def spread(self, values: Array) -> Array:
        """Values for the rows (last axis) as values for the observations."""
        return values if self.index is None else values[..., self.index]


@dataclass(frozen=True)
class Observed:
    """One equation's observations: their rows, and the position of each outcome among its destinations."""

    rows: CovariateRows
    outcome: Array
    units: Array | None
    merged_counts: Array | None = None

    def weights(self, unit_weights: Array | None) -> Array | None:
        return self.merged_counts if self.units is None or unit_weights is None else unit_weights[self.units]

    def counts(self, n_outcomes: int, unit_weights: Array | None) -> Array:
        """Outcomes by rows."""
        weights, size = self.weights(unit_weights), self.rows.design.shape[1]
        if self.rows.index is None:
            chosen = self.outcome == np.arange(n_outcomes, dtype=self.outcome.dtype)[:, None]
            return chosen if weights is None else chosen * weights
        cells = self.outcome.astype(np.int64) * size + self.rows.index
        return np.bincount(cells, weights, minlength=(n_outcomes + 1) * size).reshape(-1, size)[:-1].astype(float)


def observe(
    destinations: Array,
    n_states: int,
    rows: CovariateRows,
    outcomes: Array,
    units: Array | None,
    counts: Array | None = None,
) -> Observed:
    """An outcome that the equation rules out gets the position after its last destination."""
    position = np.full(n_states, len(destinations), dtype=np.int16)
    position[destinations] = np.arange(len(destinations))
    return Observed(rows, position.take(outcomes), units, counts)


def observe_moves(
    destinations: dict[int, Array], n_states: int, transitions: Transitions, rows: CovariateRows
) -> dict[int, Observed]:
    """The observations of each origin that has `destinations`."""
    bounds = np.searchsorted(transitions.origin, np.arange(n_states + 1, dtype=np.int16))
    observed = {}
    for origin, possible in destinations.items():
        own = slice(bounds[origin], bounds[origin + 1])
        extras = (None if values is None else values[own] for values in (transitions.units, transitions.counts))
        observed[origin] = observe(possible, n_states, rows.part(own), transitions.destination[own], *extras)
    return observed


@dataclass(frozen=True)
class Table:
    """An equation's design and counts, with the map from the variables being optimised to its coefficients."""

    design: Array
    counts: Array
    mapping: Array

    def chunks(self) -> list[slice]:
        m, width = len(self.counts) - 1, len(self.design)
        return list(blocks(self.design.shape[1], m * (m + 1) // 2 + width, budget=1 << 16 if width < 20 else 1 << 18))

    def eta(self, v: Array, rows: slice = slice(None)) -> Array:
        eta = (v @ self.mapping.T).reshape(-1, len(self.design)) @ self.design[:, rows]
        return eta.reshape(*v.shape[:-1], len(self.counts) - 1, -1)

    def thinned(self, step: int) -> "Table":
        return replace(
            self, design=np.ascontiguousarray(self.design[:, ::step]), counts=self.counts[:, ::step] * float(step)
        )


class TablesObjective:
    """The log-likelihood of some tables. It remembers its last derivatives, which are often asked for again."""

    def __init__(self, tables: list[Table], link: Link) -> None:
        self.tables, self.link = tables, link
        self.n_rows = sum(table.design.shape[1] for table in tables)
        self._last: tuple[Array, tuple[float, Array, Array]] | None = None

    def value(self, v: Array) -> float:
        if self.n_rows > 5_000:
            # On large data nearly every trial point is accepted, so its derivatives would come next anyway.
            return self.derivatives(v)[0]
        return sum(float(self.link.values(table.eta(v), table.counts)) for table in self.tables)

    def derivatives(self, v: Array) -> tuple[float, Array, Array]:
        # A point that went to the coefficients and back differs by rounding alone.
        if (last := self._last) is None or not np.abs(last[0] - v).sum() <= 1e-14 * np.abs(v).sum():
            value, gradient, hessian = 0.0, np.zeros(len(v)), np.zeros((len(v), len(v)))
            for table in self.tables:
                m, coefficients = len(table.counts) - 1, (table.mapping @ v).reshape(-1, len(table.design))
                slope, information = np.zeros(coefficients.shape), np.zeros((coefficients.size,) * 2)
                for rows in table.chunks():
                    design = table.design[:, rows]
                    part, by_eta, weights = self.link.derivatives(
                        coefficients @ design, table.counts[:, rows].astype(float, copy=False)
                    )
                    value, slope, information = (
                        value + part,
                        slope + by_eta @ design.T,
                        information + kron_gram(design, weights, m),
                    )
                gradient += slope.ravel() @ table.mapping
                hessian -= table.mapping.T @ information @ table.mapping
            last = self._last = v.copy(), (value, gradient, hessian)
        return last[1]


@dataclass(frozen=True, eq=False)
class RegressionLikelihood:
    """`observed` follows the blocks' equations. `initial` holds the slots of a first state without covariates."""

    blocks: list[Block]
    observed: dict[int, Observed]
    rows: CovariateRows
    transitions: Transitions
    initial: Array
    first: Array
    impossible: Array

    def tables(self, block: Block, weights: Array | None) -> list[Table]:
        data = [(equation, self.observed[equation.origin]) for equation in block.equations]
        return [Table(seen.rows.design, seen.counts(len(e.destinations), weights), e.mapping) for e, seen in data]

    def first_counts(self, weights: Array | None) -> Array:
        return np.bincount(self.first, weights, minlength=len(self.initial)).astype(float)

    def objective(self, weights: Array | None) -> "RegressionObjective":
        return RegressionObjective(self, weights)

    def _units(self, seen: Observed) -> Array:
        if seen.units is None:
            raise ValueError("This needs per-unit data, and a regression on a Dask frame keeps only transition counts.")
        return seen.units

    def logpmf(self, x: Array, eta: Callable[[Array, Block, Equation, Array], Array] | None = None) -> Array:
        logs = safe_log(read(x, self.initial))[self.first]
        for block in self.blocks:
            for equation in block.equations:
                seen = self.observed[equation.origin]
                design = seen.rows.design
                predictors = (
                    equation.coefficients(x[block.entries]) @ design if eta is None else eta(x, block, equation, design)
                )
                check_valid(block.link.probabilities(predictors))
                table = np.vstack([block.link.log_probabilities(predictors), np.full(design.shape[1], -np.inf)])
                own = table[seen.outcome, seen.rows.spread(np.arange(design.shape[1]))]
                logs += np.bincount(self._units(seen), own, minlength=len(logs))
        logs[self.impossible] = -np.inf
        return logs

    def scores(self, x: Array) -> tuple[Matrix, Array]:
        scores = dense(selection(self.initial, len(x)) * divide(np.ones(1), x))[self.first]
        for block in self.blocks:
            for equation in block.equations:
                seen, m = self.observed[equation.origin], len(equation.destinations) - 1
                units, index = self._units(seen), seen.rows.spread(np.arange(seen.rows.design.shape[1]))
                coefficients, used = equation.coefficients(x[block.entries]), equation.mapping.any(axis=0)
                for part in blocks(len(units), len(equation.mapping), budget=1 << 19):
                    design, low = seen.rows.design[:, index[part]], units[part].min()
                    by_eta = block.link.derivatives(
                        coefficients @ design, 1.0 * (seen.outcome[part] == np.arange(m + 1)[:, None])
                    )[1]
                    terms = (by_eta.T[:, :, None] * design.T[:, None]).reshape(design.shape[1], -1)
                    sums = sum_by(terms, units[part] - low, units[part].max() - low + 1, np.ones(len(terms)))
                    scores[low : low + len(sums), block.entries[used]] += sums @ equation.mapping[:, used]
        return scores, np.arange(len(scores))


def check_valid(probabilities: Array) -> Array:
    """The probabilities, refused if any is clearly negative."""
    if (least := np.nanmin(probabilities, initial=0)) < -1e-7:
        raise ValueError(
            f"At these covariate values the fitted probabilities sum to {1 - least:.4g}, which is outside the valid "
            "region of this link. Stay within the range of the fitted data, or use link='logit'."
        )
    return np.clip(probabilities, 0, 1)


@dataclass(frozen=True)
class RegressionObjective:
    likelihood: RegressionLikelihood
    weights: Array | None

    @cached_property
    def _parts(self) -> list[tuple[Array, TablesObjective]]:
        return [
            (block.entries, TablesObjective(self.likelihood.tables(block, self.weights), block.link))
            for block in self.likelihood.blocks
        ]

    @cached_property
    def _first(self) -> Array:
        return self.likelihood.first_counts(self.weights)

    def first_value(self, x: Array) -> float:
        return weighted_sum(self._first, safe_log(read(x, self.likelihood.initial)))

    def value(self, x: Array) -> float:
        return self.first_value(x) + sum(part.value(x[entries]) for entries, part in self._parts)

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        value, gradient = (self.first_value(x), divide(self._first @ selection(self.likelihood.initial, len(x)), x))
        hessian = np.diag(-divide(gradient, x))
        for entries, part in self._parts:
            own, gradient[entries], hessian[np.ix_(entries, entries)] = part.derivatives(x[entries])
            value += own
        return value, gradient, hessian
