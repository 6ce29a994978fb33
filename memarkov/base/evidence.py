"""The evidence behind robust errors, from a model's scores alone or from its counts of moves."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from memarkov.base.errors import Draws
from memarkov.numerics.arrays import Array, Matrix, assemble, blocks, dense, diagonal, divide, gram
from memarkov.numerics.robust import Evidence, degrees_of_freedom, tail_weight

# Past this many entries in the meat, the rows of a transition matrix are taken as uncorrelated.
MAX_JOINT_ENTRIES = 3_000**2


def from_scores(scores: tuple[Matrix, Array], root: Matrix, draws: Draws) -> Evidence:
    """For a model that has no separate moves to count, such as a mixture.

    Every draw is taken to inform all directions in proportion to its weight, and the scores show where that is not
    so. The working covariance is a multiple of the model's own.
    """
    size = root.shape[1]
    rows, second_weights, fourth_weights = draws.merge(*scores, powers=(2, 4))
    meat, fourth = np.zeros((2, size, size))
    used = np.flatnonzero(second_weights)
    for block in blocks(len(used), size, budget=1 << 22):
        whitened = dense(rows[used[block]] @ root)
        meat += gram(whitened, second_weights[used[block]])
        fourth += gram(whitened, fourth_weights[used[block]] * np.einsum("ij,ij->i", whitened, whitened))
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


class Multinomials(NamedTuple):
    """Counts in cells that make up multinomial rows, and whitened directions that each lie in one row.

    Attributes
    ----------
    counts, pattern : matrix of patterns by cells, and array of units
        Each unit's counts are `counts[pattern]`.
    slopes : matrix, cells by directions
        The score of one count in each cell.
    row_of_cell, row_of_direction : arrays
    """

    counts: Matrix
    pattern: Array
    slopes: Matrix
    row_of_cell: Array
    row_of_direction: Array

    def at_risk(self) -> Matrix:
        """Patterns by rows: the total count in each."""
        cells = np.arange(len(self.row_of_cell))
        shape = (len(cells), self.row_of_cell.max() + 1)
        return self.counts @ assemble(np.ones(len(cells)), cells, self.row_of_cell, shape)


def from_counts(data: Multinomials, root: Matrix, family: Array, draws: Draws, joint: bool) -> Evidence:
    """For multinomial rows, in each of which a draw's share of the information is its share of the counts.

    Unless `joint`, the meat leaves out the products of different rows.
    """
    at_risk = data.at_risk()

    def over_units(weights: Array) -> Array:
        return (np.bincount(data.pattern, weights, minlength=at_risk.shape[0]) @ at_risk)[data.row_of_direction]

    total = over_units(draws.panel.unit_weights)
    apart = divide(over_units(draws.squared_weight), total)
    draw_at_risk, weights = draws.merge(at_risk, data.pattern)
    together = divide((weights @ (draw_at_risk * draw_at_risk))[data.row_of_direction], total)
    leverage = divide(together, total)
    products = gram(*draws.merge(data.counts, data.pattern))
    if not joint:
        products = _within_rows(products, data.row_of_cell)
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


def together_across_rows(data: Multinomials, factors: Array, draws: Draws) -> Matrix:
    """`Evidence.together` for moves from any two rows, given the directions' slopes in each destination's residual."""
    pairs = gram(*draws.merge(data.at_risk(), data.pattern))
    pairs = sparse.coo_array(pairs[data.row_of_direction][:, data.row_of_direction])
    overlap = np.zeros(pairs.nnz)
    for slopes in factors.T:
        overlap += slopes[pairs.row] * slopes[pairs.col]
    return assemble(pairs.data * overlap, pairs.row, pairs.col, pairs.shape)


def _within_rows(products: Matrix, row_of_cell: Array) -> Matrix:
    entries = sparse.coo_array(products)
    kept = row_of_cell[entries.row] == row_of_cell[entries.col]
    return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), shape=entries.shape)
