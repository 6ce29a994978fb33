"""The evidence behind robust errors, from a model's scores alone or from its counts of moves."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.numerics.arrays import Matrix, assemble, blocks, diagonal, divide, gram
from memarkov.numerics.robust import Evidence, degrees_of_freedom, tail_weight
from memarkov.variance.draws import Draws

# Past this many entries in the meat, the rows of a transition matrix are taken as uncorrelated.
MAX_JOINT_ENTRIES = 3_000**2
# Up to this many cells, a dense table of each unit's counts is quicker than a sparse one.
_MAX_DENSE_CELLS = 150


def from_scores(scores: tuple[Matrix, Array], root: Matrix, draws: Draws) -> Evidence:
    """For a model that has no separate moves to count, such as a mixture.

    Every draw is taken to inform all directions in proportion to its weight, and the scores show where that is not
    so. The working covariance is a multiple of the model's own.
    """
    size = root.shape[1]
    meat, fourth = np.zeros((2, size, size))
    for rows, second_weights, fourth_weights in draws.along(scores, root, powers=(2, 4)):
        meat += gram(rows, second_weights)
        fourth += gram(rows, fourth_weights * np.einsum("ij,ij->i", rows, rows))
    tails, axes = np.linalg.eigh(tail_weight(fourth, meat))
    apart = draws.squared_weight.sum() / draws.panel.unit_weights.sum()
    observations = np.bincount(draws.of_unit, draws.weight * draws.panel.sequences.lengths)
    together = draws.repeats @ observations**2 / (draws.repeats @ observations)
    leverage = np.full(size, 1 / draws.effective_number)
    return Evidence(
        root=root @ axes,
        meat=axes.T @ meat @ axes,
        apart=diagonal(np.full(size, apart)),
        together=diagonal(np.full(size, together)),
        leverage=leverage,
        move_leverage=np.zeros(size),
        df=degrees_of_freedom(leverage, draws.unevenness, tails),
        family=np.zeros(size, dtype=np.int64),
        cohort=np.zeros(size, dtype=np.int64),
        n_draws=draws.effective_number,
    )


class Tallies(NamedTuple):
    """Sums over draws of their counts in some cells.

    `total` weighs each unit by its weight, and `squared` by that weight's square. `products` is cells by cells, and
    sums the outer product of each draw's weighted counts.
    """

    total: Array
    squared: Array
    products: Matrix

    def mapped(self, mapping: Matrix) -> "Tallies":
        """The tallies of `counts @ mapping`."""
        return Tallies(self.total @ mapping, self.squared @ mapping, mapping.T @ self.products @ mapping)


def tally_cells(cells: Array, bounds: Array, size: int, draws: Draws) -> Tallies:
    """Unit i has a count in each of `cells[bounds[i]:bounds[i + 1]]`, but for those that are `size`."""
    n_units = len(bounds) - 1
    weights = np.array([draws.panel.unit_weights, draws.squared_weight])
    if size > _MAX_DENSE_CELLS or draws.clusters is not None:
        entries = (np.ones(len(cells)), cells.astype(np.int64), bounds)
        counts = sparse.csr_array(entries, shape=(n_units, size + 1))[:, :size]
        return Tallies(weights[0] @ counts, weights[1] @ counts, gram(*draws.merge(counts, np.arange(n_units))))
    sums, products = np.zeros((2, size + 1)), np.zeros((size + 1, size + 1))
    lengths = np.diff(bounds)
    for units in blocks(n_units, size + len(cells) // n_units):
        places = np.repeat(np.arange(units.stop - units.start) * (size + 1), lengths[units])
        places += cells[bounds[units.start] : bounds[units.stop]]
        counts = np.bincount(places, minlength=(units.stop - units.start) * (size + 1)).reshape(-1, size + 1)
        counts = counts.astype(float)
        sums += weights[:, units] @ counts
        products += counts.T @ counts if draws.panel.weights is None else gram(counts, weights[1, units])
    return Tallies(sums[0, :size], sums[1, :size], products[:size, :size])


@dataclass(frozen=True)
class Multinomials:
    """Cells that make up multinomial rows, and whitened directions that each lie in one row.

    `slopes` is cells by directions: the score of one count in each cell.
    """

    tallies: Tallies
    slopes: Matrix
    row_of_cell: Array
    row_of_direction: Array

    @cached_property
    def at_risk(self) -> Tallies:
        """The tallies of the rows' total counts."""
        cells = np.arange(len(self.row_of_cell))
        shape = (len(cells), self.row_of_cell.max() + 1)
        return self.tallies.mapped(assemble(np.ones(len(cells)), cells, self.row_of_cell, shape))


def from_counts(data: Multinomials, root: Matrix, family: Array, draws: Draws, joint: bool) -> Evidence:
    """For multinomial rows, in each of which a draw's share of the information is its share of the counts.

    Unless `joint`, the meat leaves out the products of different rows.
    """
    total = data.at_risk.total[data.row_of_direction]
    apart = divide(data.at_risk.squared[data.row_of_direction], total)
    together = divide(data.at_risk.products.diagonal()[data.row_of_direction], total)
    leverage = divide(together, total)
    products = data.tallies.products if joint else _within_rows(data.tallies.products, data.row_of_cell)
    return Evidence(
        root=root,
        meat=data.slopes.T @ products @ data.slopes,
        apart=diagonal(apart),
        together=diagonal(together),
        leverage=leverage,
        move_leverage=divide(apart, total),
        df=degrees_of_freedom(leverage, draws.unevenness),
        family=family,
        cohort=data.row_of_direction,
        n_draws=draws.effective_number,
    )


def together_across_rows(data: Multinomials, factors: Array) -> Matrix:
    """`Evidence.together` for moves from any two rows, given the directions' slopes in each destination's residual."""
    pairs = sparse.coo_array(data.at_risk.products[data.row_of_direction][:, data.row_of_direction])
    overlap = np.zeros(pairs.nnz)
    for slopes in factors.T:
        overlap += slopes[pairs.row] * slopes[pairs.col]
    return assemble(pairs.data * overlap, pairs.row, pairs.col, pairs.shape)


def _within_rows(products: Matrix, row_of_cell: Array) -> Matrix:
    entries = sparse.coo_array(products)
    kept = row_of_cell[entries.row] == row_of_cell[entries.col]
    return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), shape=entries.shape)
