"""A regression's moves, kept unit by unit, since a unit's class or effect acts on all of its moves together."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.data.design.rows import distinct_rows, row_keys
from memarkov.models.regression.equations import FIRST_STATE, Equation
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.models.regression.observations import Observed
from memarkov.models.regression.paths import Paths
from memarkov.numerics.arrays import Sparse, bounds_of, ranges, scramble
from memarkov.numerics.rank import orthogonalised, triangle


@dataclass(frozen=True, eq=False)
class OriginMoves:
    """The moves that were seen from one origin. A unit's moves at one row of the design make one *entry*.

    Attributes
    ----------
    equation : Equation
        Its mapping gives the coefficients of these columns, and then of the units' own columns and of their effects.
    design, site_design : arrays (columns, rows) and (columns, sites)
        The second is for the origin's sites inside the gaps.
    row : int array (entries,)
    counts : array (destinations, entries)
    bounds : int array (units + 1,)
        Unit i has the entries `bounds[i]:bounds[i + 1]`.
    """

    equation: Equation
    design: Array
    site_design: Array
    row: Array
    counts: Array
    bounds: Array

    @classmethod
    def of(cls, equation: Equation, seen: Observed, site_design: Array, n_units: int) -> "OriginMoves":
        """From an equation's observations. One that it rules out is left out."""
        assert seen.units is not None
        n_outcomes = len(equation.destinations)
        row = seen.rows.row_of_each()
        keys, example, entry = np.unique(seen.units * np.int64(seen.rows.n_rows) + row, True, True)
        cells = seen.outcome.astype(np.int64) * len(keys) + entry
        counts = np.bincount(cells, minlength=(n_outcomes + 1) * len(keys)).reshape(n_outcomes + 1, -1)
        bounds = bounds_of(np.bincount(seen.units[example], minlength=n_units))
        return cls(
            equation,
            np.ascontiguousarray(seen.rows.design),
            site_design,
            row[example],
            counts[:-1].astype(float),
            bounds,
        )

    @cached_property
    def unit(self) -> Array:
        """Each entry's unit."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    @cached_property
    def by_unit(self) -> Sparse:
        """The matrix (units, entries) that sums each unit's entries."""
        size = len(self.row)
        return sparse.csr_array((np.ones(size), np.arange(size), self.bounds), shape=(len(self.bounds) - 1, size))

    def add_up(self, weights: Array, values: Array) -> Array:
        """Each unit's sum (units, any) of `values` (entries, any) under `weights` (entries,)."""
        weighted = copy.copy(self.by_unit)
        weighted.data = weights
        return np.asarray(weighted @ values)

    def design_with(self, columns: Array) -> Array:
        """The design (columns, entries) of the entries, followed by their units' own `columns` (any, units)."""
        design = np.empty((len(self.design) + len(columns), len(self.row)))
        self.design.take(self.row, axis=1, out=design[: len(self.design)], mode="clip")
        columns.take(self.unit, axis=1, out=design[len(self.design) :], mode="clip")
        return design

    def take(self, units: Array) -> "OriginMoves":
        """The moves of some units."""
        lengths = self.bounds[units + 1] - self.bounds[units]
        entries = ranges(self.bounds[units], lengths)
        return replace(self, row=self.row[entries], counts=self.counts.take(entries, axis=1), bounds=bounds_of(lengths))

    def only(self, is_kept: Array) -> "OriginMoves":
        """A logit's moves as if they could only go to some destinations: a mask, which must keep the reference."""
        equation = self.equation
        mapping = equation.mapping_by_predictor[is_kept[:-1]].reshape(-1, equation.mapping.shape[1])
        equation = replace(equation, destinations=equation.destinations[is_kept], mapping=mapping)
        return replace(self, equation=equation, counts=self.counts[is_kept])

    def well_conditioned(self) -> "OriginMoves":
        """The same, with columns whose products keep their digits, which those of a year and its square do not."""
        new = orthogonalised(triangle(np.hstack([self.design, self.site_design])))
        if new is None:
            return self
        basis, to_new_coefficients = new
        own, others = np.split(self.equation.mapping_by_predictor, [len(self.design)], axis=1)
        mapping = np.concatenate([to_new_coefficients @ own, others], axis=1)
        equation = replace(self.equation, mapping=mapping.reshape(-1, mapping.shape[-1]))
        return replace(self, equation=equation, design=basis.T @ self.design, site_design=basis.T @ self.site_design)


@dataclass(frozen=True, eq=False)
class UnitMoves:
    """All that is known of some units after their first states.

    Attributes
    ----------
    origins : list of OriginMoves
    paths : Paths or None
    stretch, gap_bounds : int arrays (gaps,) and (units + 1,)
        The distinct stretches of the paths that each unit has, in runs as the entries are.
    columns : array (columns, units)
        Each unit's own columns, which extend the design of all its moves.
    is_impossible : bool array (units,)
    """

    origins: list[OriginMoves]
    paths: Paths | None
    stretch: Array
    gap_bounds: Array
    columns: Array
    is_impossible: Array

    @classmethod
    def of(cls, likelihood: RegressionLikelihood, equations: Sequence[Equation], columns: Array) -> "UnitMoves":
        """The moves of a likelihood's units, under `equations` that are as in `OriginMoves`."""
        n_units = len(likelihood.first)
        unseen = likelihood.unseen
        origins = []
        for equation in equations:
            seen = likelihood.observed[equation.origin]
            site_design = seen.rows.design[:, :0]
            if unseen is not None and equation.origin != FIRST_STATE:
                site_design = unseen.designs[equation.origin]
            origins.append(OriginMoves.of(equation, seen, site_design, n_units))
        is_impossible = np.zeros(n_units, dtype=bool)
        is_impossible[likelihood.impossible] = True

        paths = None
        stretch = np.zeros(0, dtype=np.int64)
        owner = stretch
        gaps = likelihood.transitions.gaps
        if unseen is not None and gaps is not None and gaps.units is not None:
            paths = unseen.paths
            stretch = paths.index[np.argsort(gaps.units, kind="stable")]
            owner = gaps.units
        return cls(origins, paths, stretch, bounds_of(np.bincount(owner, minlength=n_units)), columns, is_impossible)

    def __len__(self) -> int:
        return len(self.is_impossible)

    @cached_property
    def gap_unit(self) -> Array:
        """Each gap's unit."""
        return np.repeat(np.arange(len(self)), np.diff(self.gap_bounds))

    @cached_property
    def sizes(self) -> Array:
        """Roughly the number of probabilities (units,) in each one's likelihood."""
        sizes = np.ones(len(self), dtype=np.int64)
        for moves in self.origins:
            sizes += np.diff(moves.bounds) * len(moves.counts)
        if self.paths is not None:
            per_step = self.paths.n_edges // len(self.paths.gaps.symbols) + 1
            steps = np.bincount(self.gap_unit, self.paths.gaps.lengths[self.stretch], len(self))
            sizes += per_step * steps.astype(np.int64)
        return sizes

    def take(self, units: Array) -> "UnitMoves":
        """Some of the units."""
        n_gaps = self.gap_bounds[units + 1] - self.gap_bounds[units]
        return UnitMoves(
            origins=[moves.take(units) for moves in self.origins],
            paths=self.paths,
            stretch=self.stretch[ranges(self.gap_bounds[units], n_gaps)],
            gap_bounds=bounds_of(n_gaps),
            columns=self.columns[:, units],
            is_impossible=self.is_impossible[units],
        )

    def merged(self, beside: Sequence[Array] = ()) -> tuple["UnitMoves", Array, Array]:
        """The distinct units, an example of each, and each unit's place among them. Arrays `beside` also tell apart."""
        keys = _sums(scramble(self.stretch), self.gap_bounds)
        for number, moves in enumerate(self.origins, start=1):
            keys += scramble(_sums(row_keys([moves.row, moves.counts.T], len(moves.row)), moves.bounds) + number)
        example, index = distinct_rows([keys, self.columns.T, self.is_impossible, *beside], len(self))
        if len(example) == len(self):
            return self, np.arange(len(self)), np.arange(len(self))
        return self.take(example), example, index

    def _root(self, moves: OriginMoves) -> Array:
        """A matrix (any, parameters) whose square sums those of an origin's predictors, with the effects at zero."""
        design = moves.design_with(self.columns)
        if self.paths is not None and moves.site_design.size:
            _, site, stretch = self.paths.apart(np.sort(self.stretch))
            sites = self.paths.sites_from(moves.equation.origin)
            is_own = (site >= sites.start) & (site < sites.stop)
            unit = self.gap_unit[np.argsort(self.stretch, kind="stable")[stretch[is_own]]]
            at_sites = np.vstack([moves.site_design[:, site[is_own] - sites.start], self.columns[:, unit]])
            design = np.hstack([design, at_sites])
        upper = triangle(design) / np.sqrt(max(design.shape[1], 1))
        mapping = moves.equation.mapping_by_predictor
        return (upper @ mapping[:, : len(design)]).reshape(-1, mapping.shape[-1])

    def root(self) -> Array:
        """A matrix (any, parameters) whose square sums each predictor's mean square, with the effects at zero."""
        return np.vstack([self._root(moves) for moves in self.origins])

    def raising_each_predictor(self) -> Array:
        """The slopes (parameters, predictors) of each predictor's mean over the rows of its design."""
        slopes = []
        for moves in self.origins:
            mean = np.hstack([moves.design, moves.site_design]).sum(axis=1)
            slopes.append(mean @ moves.equation.mapping_by_predictor[:, : len(mean)])
        return np.vstack(slopes).T

    def _with(self, change: Callable[[OriginMoves], OriginMoves]) -> "UnitMoves":
        return replace(self, origins=[change(moves) for moves in self.origins])

    def well_conditioned(self) -> "UnitMoves":
        """As in `OriginMoves`."""
        return self._with(OriginMoves.well_conditioned)

    def in_terms_of(self, transform: Array) -> "UnitMoves":
        """The same in new parameters, with old = `transform @ new`."""

        def change(moves: OriginMoves) -> OriginMoves:
            return replace(moves, equation=replace(moves.equation, mapping=moves.equation.mapping @ transform))

        return self._with(change)


def _sums(keys: Array, bounds: Array) -> Array:
    """The sum of each run of some keys, which may be empty."""
    totals = np.append(np.uint64(0), np.cumsum(keys))
    return np.diff(totals[bounds])
