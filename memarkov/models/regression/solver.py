"""Maximum likelihood for one block, with its rank, its boundary and any separation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.linear import kron_gram
from memarkov.models.regression.equations import Block
from memarkov.models.regression.likelihood import Table, TablesObjective
from memarkov.models.regression.region import Region
from memarkov.numerics.constrained import active_set, maximize_constrained, restore
from memarkov.numerics.covariance import Covariance, under_constraints
from memarkov.numerics.newton import Optimum, tolerance
from memarkov.numerics.rank import triangle, whiten

_WARM_START_ABOVE, _THINNING = 20_000, 16
_MAX_EDGES = 60


def plain_start(block: Block, tables: list[Table]) -> Array:
    """Parameters that come nearest to each origin's overall shares, through the intercepts if there are any."""
    rows, targets = [], []
    for table in tables:
        shares, few = table.counts.sum(axis=1) + 0.5, table.design[:, :: table.design.shape[1] // 200 + 1]
        constant = (
            np.eye(len(few))[0] if (few[0] == 1).all() else np.linalg.lstsq(few.T, np.ones(few.shape[1]), rcond=None)[0]
        )
        rows.append(table.mapping)
        targets.append(np.outer(block.link.start(shares / shares.sum()), constant).ravel())
    return np.linalg.lstsq(np.vstack(rows), np.concatenate(targets), rcond=None)[0]


@dataclass(frozen=True)
class Separation:
    """Directions of v along which the likelihood rises for ever, and for each table the cells that they empty."""

    directions: Array
    cells: list[Array]


class BlockSolver:
    """Works in v, where theta = transform @ v and a unit step in v moves the predictors by about 1.

    The last `n_null` entries of v do not move any predictor in the data.
    """

    def __init__(self, block: Block, tables: list[Table], all_rows: Array) -> None:
        self.block, self.raw, self._all_rows = block, tables, all_rows
        self._kept = [None if table.counts.dtype == bool else table.counts.any(axis=0) for table in tables]
        tables = [
            t if kept is None or kept.all() else Table(t.design[:, kept], t.counts[:, kept], t.mapping)
            for t, kept in zip(tables, self._kept, strict=True)
        ]
        uppers = [triangle(table.design) / np.sqrt(max(table.design.shape[1], 1)) for table in tables]
        stacked = [
            (upper @ t.mapping.reshape(-1, len(upper), len(block.entries))).reshape(-1, len(block.entries))
            for upper, t in zip(uppers, tables, strict=True)
        ]
        spanning, self.null = whiten(np.vstack(stacked))
        self.transform, self.n_null = np.hstack([spanning, self.null]), self.null.shape[1]
        conditioned = [_conditioned(table, upper, self.transform) for table, upper in zip(tables, uppers, strict=True)]
        self.objective = TablesObjective([table for table in conditioned if table.design.shape[1]], block.link)

    @property
    def rank(self) -> int:
        return len(self.transform) - self.n_null

    def v(self, theta: Array) -> Array:
        scale = np.abs(self.transform).max(axis=1)
        return np.linalg.solve(self.transform / scale[:, None], theta / scale)

    @cached_property
    def start(self) -> Array:
        region, guess = Region.of(self.block, self._all_rows), plain_start(self.block, self.raw)
        return self.v(guess if region is None else region.find_inside(guess))

    @cached_property
    def region(self) -> Region | None:
        region = Region.of(self.block, self._all_rows)
        return region and region.in_terms_of(self.transform, self.start)

    def maximize(self, theta: Array | None, maxiter: int) -> Optimum:
        """The optimum, in v."""
        start = self.start
        if theta is not None:
            # Step back from a boundary, or from infinity, where another sample may not want to be.
            given = self.v(theta)
            start = (
                given
                if self.region is None and np.abs(given).max() < 8
                else start + (given - start) * 4 / max(np.abs(given).max(), 4.4)
            )
        return self._climb(self.objective, start, maxiter, theta is None)

    def _climb(self, objective: TablesObjective, start: Array, maxiter: int, warm_up: bool) -> Optimum:
        if warm_up and objective.n_rows > _WARM_START_ABOVE:
            thinned = [table.thinned(_THINNING if table.design.shape[1] > 2_000 else 1) for table in objective.tables]
            if sum(table.design.shape[1] for table in thinned) < objective.n_rows / 2:
                rough = self._climb(TablesObjective(thinned, objective.link), start, 12, True)
                if rough.converged:
                    start = rough.x if self.region is None else 0.998 * rough.x + 0.002 * self.start
        if self.region is None:
            return maximize_constrained(objective, None, start, maxiter)
        # Few rows can bind, so solve on some, and add any others that the solution breaks.
        rows, iterations = np.union1d(self.region.outermost, self._tightest(self.region.slack(start))), 0
        while True:
            optimum = maximize_constrained(objective, self.region.on(rows), start, maxiter)
            slack, iterations = self.region.slack(optimum.x), iterations + optimum.iterations
            if slack.min() > -1e-12 or np.isin(self._tightest(slack), rows).all():
                return replace(optimum, iterations=iterations)
            rows, start = (
                np.union1d(rows, self._tightest(slack)),
                0.99 * restore(self.region, optimum.x, slack) + 0.01 * self.start,
            )

    def _tightest(self, slack: Array) -> Array:
        assert self.region is not None
        least = slack.reshape(len(self.region.mappings), -1).min(axis=0)
        return np.argpartition(least, 256)[:256] if len(least) > 256 else np.arange(len(least))

    def separation(self, v: Array) -> Separation:
        """Cells with no count whose fitted count has vanished, and the directions that only they would hold."""
        value, _, hessian = self.objective.derivatives(v)
        link, tables, rank = self.block.link, self.objective.tables, self.rank
        if not rank or np.linalg.eigvalsh(-hessian[:rank, :rank])[0] > 1e-6 * self.objective.n_rows + 1e-3:
            return Separation(np.zeros((len(v), 0)), [])
        information, least = np.zeros((rank, rank)), 1e3 * tolerance(value)
        for table in tables:
            for rows in table.chunks():
                counts = table.counts[:, rows]
                alive = (counts > 0) | (link.probabilities(table.eta(v, rows)) * counts.sum(axis=0) > least)
                own = kron_gram(table.design[:, rows], link.finite_directions(1.0 * alive), len(counts) - 1)
                information += table.mapping[:, :rank].T @ own @ table.mapping[:, :rank] / table.design.shape[1]
        values, vectors = np.linalg.eigh(information)
        directions = np.pad(vectors[:, values < 1e-11], ((0, self.n_null), (0, 0)))
        # A cell is emptied by these directions if it vanishes at v, but not once they are taken out of v.
        theta, finite = self.transform @ v, self.transform @ (v - directions @ (directions.T @ v))
        cells = []
        for table in self.raw:
            now, without = (link.probabilities(table.eta(point)) for point in (theta, finite))
            size = table.counts.sum(axis=0)
            cells.append((table.counts == 0) & (size > 0) & (now * size <= least) & (np.abs(without) > 10 * now))
        return Separation(directions, cells)

    def binding(self, v: Array) -> tuple[Array, Array]:
        """The normals of the constraints that bind, and the Hessian of the Lagrangian."""
        _, gradient, hessian = self.objective.derivatives(v)
        if self.region is None:
            return np.zeros((0, len(v))), hessian
        region = self.region.on(self._tightest(self.region.slack(v)))
        normals = region.normals(v)
        rows, multipliers = active_set(region.slack(v), normals, gradient)
        return normals[rows], hessian + region.curvature(v, rows, multipliers)

    def covariance(self, v: Array) -> Covariance:
        (normals, hessian), separation = self.binding(v), self.separation(v)
        flat = np.hstack([separation.directions, np.eye(len(v))[:, self.rank :]])
        covariance = under_constraints(self.transform, -hessian, normals, flat)
        if not separation.directions.size:
            return covariance
        return replace(covariance, edges=np.hstack([covariance.edges, self._ways_back(v, separation)]))

    def _ways_back(self, v: Array, separation: Separation) -> Array:
        """For each emptied cell, the direction among those of the separation in which its probability grows fastest."""
        link, flat, found = self.block.link, self.transform @ separation.directions, []
        for table, cells in zip(self.raw, separation.cells, strict=True):
            outcome, row = (part[:: cells.sum() // _MAX_EDGES + 1] for part in np.nonzero(cells))
            design = table.design[:, row]
            eta = replace(table, design=design).eta(self.transform @ v)
            by_eta = link.derivatives(eta, 1.0 * (outcome == np.arange(len(cells))[:, None]))[1]
            found.append((by_eta[:, None] * design).reshape(len(table.mapping), -1).T @ table.mapping @ flat)
        slopes = np.vstack(found)
        slopes = slopes[np.linalg.norm(slopes, axis=1) > 0]
        return flat @ np.unique((slopes / np.linalg.norm(slopes, axis=1, keepdims=True)).round(8), axis=0).T


def _conditioned(table: Table, upper: Array, transform: Array) -> Table:
    """The table in terms of v. A design whose columns are nearly dependent is replaced by orthogonal ones."""
    mapping, sizes = table.mapping @ transform, np.linalg.norm(upper, axis=0)
    if not sizes.any() or (sizes.all() and np.linalg.cond(upper / sizes) < 300):
        return replace(table, mapping=mapping)
    basis = whiten(upper)[0]
    coefficients = (upper @ basis).T @ upper @ mapping.reshape(-1, len(upper), len(transform))
    return Table(basis.T @ table.design, table.counts, coefficients.reshape(-1, len(transform)))
