"""The evidence behind a regression's robust errors: sums over draws, which add up over a Dask frame's partitions."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from memarkov.aliases import Array
from memarkov.likelihood.linear import kron_gram
from memarkov.likelihood.links import pairs
from memarkov.models.regression.by_draw import Batch, ByDraw, first_states_by_draw
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.families import Family, FittedEquation
from memarkov.numerics.arrays import Sparse, blocks, ranges
from memarkov.numerics.robust import Moments
from memarkov.variance.draws import Draws

# A draw with less than this share of the information in all directions together is taken to spread it evenly.
_LIGHT = 0.01
# An outcome less likely than this is on a boundary, along which the estimate does not move.
_IMPOSSIBLE = 1e-9
# The draws are taken in runs whose temporaries have about this many elements.
_CHUNK = 1 << 20
# Past this many directions, the working correlation between origins would cost more than the fit, and is left at 0.
_CORRELATE_FAMILIES_UP_TO = 600


class Sums(NamedTuple):
    """`meat` and `together` (directions, directions) as in `Evidence`, and the moments of each family."""

    meat: Array
    together: Array
    families: list[Moments]


def sums_over_draws(families: list[Family], moves: dict[int, list[ByDraw]], draws: Draws) -> Sums:
    """The sums for one panel in memory, a run of draws at a time.

    Parameters
    ----------
    families : list of Family
    moves : dict
        The observations of each origin. Those of a first state without covariates may be left out.
    draws : Draws
    """
    leading = families[0][0]
    if leading.origin == FIRST_STATE and FIRST_STATE not in moves:
        moves = moves | {FIRST_STATE: [first_states_by_draw(leading.destinations, draws)]}

    n_draws = len(draws.repeats)
    family_sizes = [family[0].n_directions for family in families]
    n_directions = sum(family_sizes)
    moves_per_draw = sum(len(own) for kinds in moves.values() for own in kinds) / n_draws
    elements_per_draw = int(n_directions + moves_per_draw * max(family_sizes))
    # Each run ends in square matrices, which must not outweigh its draws.
    budget = max(_CHUNK, 2 * n_directions**2)

    total = None
    for run in blocks(n_draws, elements_per_draw, budget):
        # The last run's chunks live until these are built. If they were freed first, the allocator would return
        # their memory to the system and fetch it again, which slows a large fit by about 15%.
        by_family = [_chunks(family, moves, draws, run) for family in families]
        part = _sums(by_family, draws, draws.repeats[run])
        total = part if total is None else add_sums([total, part])
    assert total is not None
    return total


def add_sums(parts: list[Sums]) -> Sums:
    """The sums over all the draws of several parts."""
    meat = np.sum([part.meat for part in parts], axis=0)
    together = np.sum([part.together for part in parts], axis=0)
    families = []
    for moments_by_part in zip(*(part.families for part in parts), strict=True):
        totals = [np.sum(field_by_part, axis=0) for field_by_part in zip(*moments_by_part, strict=True)]
        families.append(Moments(*totals))
    return Sums(meat, together, families)


class _Chunk:
    """An equation's observations in a run of draws, on the distinct design rows that they use.

    An observation's information is the sum over destinations of the outer product of its factors times its design
    row. Its score is the sum of the same vectors, each times that destination's Pearson residual. A destination's
    factor is the gradient of its log-probability in the predictors, times the square root of that probability.

    Attributes
    ----------
    units, chance, weight : arrays (observations,)
        Each observation's unit, its chance as in `Batch`, and the weight that it has with that within its draw.
    """

    def __init__(self, equation: FittedEquation, batch: Batch, draws: Draws, run: slice) -> None:
        self.equation = equation
        self.units = batch.unit
        self.chance = batch.chance
        self._term_weight = draws.weight[self.units] * batch.move_weight
        self.weight = self._term_weight * batch.chance
        self._batch = batch
        self._n_draws = run.stop - run.start
        self._draw_bounds = np.searchsorted(batch.draw, np.arange(run.start, run.stop + 1))
        self._row = batch.row

        raw_design = batch.design
        self._n_rows = raw_design.shape[1]
        self._design = equation.transform @ raw_design
        # A sparse matrix multiplies this layout without a copy.
        self._design_by_row = np.ascontiguousarray(self._design.T)

        eta = equation.coefficients @ raw_design
        probabilities = equation.link.probabilities(eta)
        probabilities = np.where(probabilities > _IMPOSSIBLE, probabilities, 0)
        # Both are arrays (destinations, predictors, rows).
        self._outcome_scores = equation.link.outcome_scores(eta)
        self._factors = self._outcome_scores * np.sqrt(probabilities)[:, None]
        # That of one move at each row, as an array (pairs of predictors, rows).
        k, j = pairs(equation.n_predictors)
        self._row_information = np.einsum("dkr,djr->kjr", self._factors, self._factors)[k, j]

    def by_draw(self, values: Array) -> Sparse:
        """A sparse matrix (draws, rows) with one of `values` (observations,) for each observation."""
        return sparse.csr_array((values, self._row, self._draw_bounds), shape=(self._n_draws, self._n_rows))

    def _summed(self, vectors: Array) -> Array:
        """Each draw's weighted sum (draws, directions) of `vectors` (predictors, observations) times design rows."""
        by_predictor = [self.by_draw(self._term_weight * values) @ self._design_by_row for values in vectors]
        return np.hstack(by_predictor) @ self.equation.slopes

    def scores(self) -> Array:
        """An array (draws, directions)."""
        batch = self._batch
        if batch.outcome is None:
            assert batch.gradient is not None
            return self._summed(batch.gradient)
        # Only a unit of weight zero can have an outcome that the equation rules out, so any other will do for it.
        outcome = np.minimum(batch.outcome, len(self.equation.destinations) - 1)
        return self._summed(self._outcome_scores[outcome, :, self._row].T)

    def factor_sums(self, state: int) -> Array:
        """The scores that the draws would have, if every move had a residual of 1 for going to this state."""
        destinations = self.equation.destinations.tolist()
        if state not in destinations:
            return np.zeros((self._n_draws, self.equation.n_directions))
        factors = self._factors[destinations.index(state)]
        return self._summed(factors[:, self._row] * self.chance)

    def exposure(self, unit_weights: Array, power: int = 1) -> Array:
        """The observations' chances, times these weights of their units and a power of their move weights."""
        return unit_weights[self.units] * (self.chance * self._batch.move_weight**power)

    def information(self, unit_weights: Array, power: int = 1) -> Array:
        """The sum (directions, directions) of the observations' informations, each times its `exposure`."""
        row_weights = np.bincount(self._row, self.exposure(unit_weights, power), minlength=self._n_rows)
        by_coefficient = kron_gram(self._design, self._row_information * row_weights, self.equation.n_predictors)
        return self.equation.slopes.T @ by_coefficient @ self.equation.slopes

    def leverages(self) -> Array:
        """The trace (draws,) of each draw's information."""
        slopes = self.equation.slopes_by_predictor
        by_row = np.zeros(self._n_rows)
        for information, k, j in zip(self._row_information, *pairs(len(slopes)), strict=True):
            # The covariance of predictors k and j at each row.
            covariance = np.einsum("cr,cr->r", slopes[k] @ slopes[j].T @ self._design, self._design)
            # A pair off the diagonal stands for its mirror image too.
            copies = 1 if k == j else 2
            by_row += information * covariance * copies
        return self.by_draw(self.weight) @ by_row

    def whitened_factors(self, rows: Array) -> Array:
        """The factors of some rows along the directions, as an array (rows, destinations, directions)."""
        predictor_slopes = self._design_by_row[rows] @ self.equation.slopes_by_predictor
        factors = np.moveaxis(self._factors[:, :, rows], -1, 0)
        return factors @ predictor_slopes.swapaxes(0, 1)


def _chunks(family: Family, moves: dict[int, list[ByDraw]], draws: Draws, run: slice) -> list[_Chunk]:
    return [_Chunk(equation, own.during(run), draws, run) for equation in family for own in moves[equation.origin]]


def _sums(by_family: list[list[_Chunk]], draws: Draws, repeats: Array) -> Sums:
    """The sums over one run of draws, each of which counts `repeats` (draws,) times."""
    scores = [_family_scores(chunks) for chunks in by_family]
    meat = _outer_products(np.hstack(scores), repeats)
    together = np.zeros(meat.shape)
    for state in range(len(draws.panel.states)):
        sums = [_family_factor_sums(chunks, state) for chunks in by_family]
        if len(meat) <= _CORRELATE_FAMILIES_UP_TO:
            together += _outer_products(np.hstack(sums), repeats)
        else:
            together += linalg.block_diag(*(_outer_products(own, repeats) for own in sums))
    moments = [_moments(chunks, own, draws, repeats) for chunks, own in zip(by_family, scores, strict=True)]
    return Sums(meat, together, moments)


def _family_scores(chunks: list[_Chunk]) -> Array:
    return reduce(np.add, (chunk.scores() for chunk in chunks))


def _family_factor_sums(chunks: list[_Chunk], state: int) -> Array:
    return reduce(np.add, (chunk.factor_sums(state) for chunk in chunks))


def _outer_products(rows: Array, weights: Array) -> Array:
    """The weighted sum of the outer products of the rows. In this form, NumPy computes only one triangle."""
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def _moments(chunks: list[_Chunk], scores: Array, draws: Draws, repeats: Array) -> Moments:
    """One family's moments over a run of draws, whose `scores` are an array (draws, directions)."""
    unit_weights = draws.panel.unit_weights
    n_directions = scores.shape[1]
    information = np.sum([chunk.information(unit_weights) for chunk in chunks], axis=0)
    apart = information
    if draws.panel.is_weighted:
        apart = np.sum([chunk.information(draws.squared_weight, power=2) for chunk in chunks], axis=0)

    leverages = np.sum([chunk.leverages() for chunk in chunks], axis=0)
    is_light = leverages < _LIGHT
    # A light draw's information is taken to be its leverage / n_directions times the identity.
    leverage = np.eye(n_directions) * (repeats[is_light] @ leverages[is_light] ** 2) / n_directions**2
    if not is_light.all():
        leverage += _squared_informations(chunks, np.flatnonzero(~is_light), repeats)

    squared_lengths = np.einsum("ij,ij->i", scores, scores)
    fourth = _outer_products(scores, repeats * squared_lengths)
    residuals = sum(chunk.exposure(unit_weights).sum() * chunk.equation.n_predictors for chunk in chunks)
    return Moments(information, leverage, apart, fourth, residuals)


def _squared_informations(chunks: list[_Chunk], chosen: Array, repeats: Array) -> Array:
    """The sum (directions, directions) over the `chosen` draws of the square of their information."""
    stacked, heights = _information_roots(chunks, chosen)
    n_directions = stacked.shape[1]
    starts = heights.cumsum() - heights
    total = np.zeros((n_directions, n_directions))
    # The square is F'FF'F. Draws whose F have as many rows are squared together.
    for height in np.unique(heights):
        same = np.flatnonzero(heights == height)
        roots = stacked[ranges(starts[same], heights[same])].reshape(len(same), height, n_directions)
        transposed = roots.swapaxes(1, 2)
        # Of FF' and F'F, form the smaller.
        product = (roots @ transposed) @ roots if height < n_directions else roots @ (transposed @ roots)
        product *= repeats[chosen[same], None, None]
        total += roots.reshape(-1, n_directions).T @ product.reshape(-1, n_directions)
    return total


def _information_roots(chunks: list[_Chunk], chosen: Array) -> tuple[Array, Array]:
    """For each chosen draw, a matrix F such that its information is F'F.

    Returns
    -------
    stacked : array (heights.sum(), directions)
        Those matrices, one above the other.
    heights : int array (chosen,)
    """
    n_directions = chunks[0].equation.n_directions
    factors = []
    owners = []
    for chunk in chunks:
        # The total weight that each draw has at each design row.
        exposure = chunk.by_draw(chunk.weight)[chosen]
        exposure.sum_duplicates()
        exposure = exposure.tocoo()
        weighted = chunk.whitened_factors(exposure.col) * np.sqrt(exposure.data)[:, None, None]
        factors.append(weighted.reshape(-1, n_directions))
        owners.append(np.repeat(exposure.row, len(chunk.equation.destinations)))
    owner = np.concatenate(owners)
    stacked = np.vstack(factors)[np.argsort(owner, kind="stable")]
    return stacked, np.bincount(owner, minlength=len(chosen))
