"""The evidence behind a regression's robust errors: sums over draws, which add up over a Dask frame's partitions."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from memarkov.aliases import Array
from memarkov.likelihood.links import LINKS, Link, pairs
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.likelihood import CovariateRows, Observed, RegressionLikelihood, kron_gram
from memarkov.numerics.arrays import Matrix, blocks, ranges
from memarkov.numerics.robust import Moments
from memarkov.variance.draws import Draws

# A draw with less than this share of the information in all directions together is taken to spread it evenly.
_LIGHT = 0.01
# An outcome less likely than this is on a boundary, along which the estimate does not move.
_IMPOSSIBLE = 1e-9
_CHUNK = 1 << 20
# Past this many parameters, the working correlation between origins would cost more than the fit, and is left at 0.
_MAX_ACROSS = 600


@dataclass(frozen=True)
class FittedEquation:
    """An equation's `coefficients`, predictors by design columns, and how they move along its family's directions.

    `slopes` is (predictors x columns) by directions, for the columns of `transform @ design`. Those are well
    conditioned, whereas a product of raw columns, such as a year and its square, would lose most of its digits.
    """

    origin: int
    destinations: Array
    link: Link
    coefficients: Array
    transform: Array
    slopes: Array

    @classmethod
    def of(cls, origin: int, destinations: Array, link: Link, coefficients: Array, slopes: Array) -> "FittedEquation":
        """From the slopes of the coefficients themselves."""
        predictors, width = coefficients.shape
        by_column = slopes.reshape(predictors, width, -1).transpose(0, 2, 1)
        orthonormal, transform = np.linalg.qr(by_column.reshape(-1, width))
        slopes = orthonormal.reshape(predictors, slopes.shape[1], -1).transpose(0, 2, 1)
        return cls(origin, destinations, link, coefficients, transform, slopes.reshape(-1, slopes.shape[2]))


class Sums(NamedTuple):
    """`meat` and `together` as in `Evidence`, and the moments of each family."""

    meat: Array
    together: Array
    families: list[Moments]


def fitted_families(
    likelihood: RegressionLikelihood, x: Array, root: Array
) -> tuple[Array, list[list[FittedEquation]]]:
    """The root with its columns in order of family, and each family's equations. A family is a block."""
    families, order = [], []
    initial = likelihood.initial
    if (initial >= 0).any() and root[initial].any():
        seen = np.flatnonzero(x[initial] > 0)
        order.append(np.flatnonzero(root[initial].any(axis=0)))
        # The shares of the first states are a logit without covariates.
        shares = x[initial[seen], None]
        slopes = root[np.ix_(initial[seen], order[-1])] / shares
        odds = np.log(shares[:-1] / shares[-1])
        families.append([FittedEquation.of(FIRST_STATE, seen, LINKS["logit"], odds, slopes[:-1] - slopes[-1])])
    for block in likelihood.blocks:
        if not root[block.entries].any():
            continue
        order.append(np.flatnonzero(root[block.entries].any(axis=0)))
        theta, slopes = x[block.entries], root[np.ix_(block.entries, order[-1])]
        families.append(
            [
                FittedEquation.of(e.origin, e.destinations, block.link, e.coefficients(theta), e.mapping @ slopes)
                for e in block.equations
            ]
        )
    return root[:, np.concatenate(order)], families


class _Moves(NamedTuple):
    """An equation's observations in order of draw: each one's draw, unit, row of the design and outcome."""

    draw: Array
    unit: Array
    row: Array | None
    outcome: Array
    design: Array

    @classmethod
    def of(cls, seen: Observed, draws: Draws) -> "_Moves":
        assert seen.units is not None
        if draws.clusters is None:
            return cls(seen.units, seen.units, seen.rows.index, seen.outcome, seen.rows.design)
        order = np.argsort(draws.clusters[seen.units], kind="stable")
        units = seen.units[order]
        rows = order if seen.rows.index is None else seen.rows.index[order]
        return cls(draws.clusters[units], units, rows, seen.outcome[order], seen.rows.design)


class _Chunk:
    """An equation's observations in a run of n draws, on the distinct design rows that they use.

    An observation's information is the sum over destinations of the outer product of its `factors` times its design
    row. Its score is the sum of the same vectors, each times that destination's Pearson residual.
    """

    def __init__(self, equation: FittedEquation, moves: _Moves, draws: Draws, run: slice) -> None:
        own = slice(*np.searchsorted(moves.draw, [run.start, run.stop]))
        if moves.row is None:
            self.row = np.arange(own.stop - own.start)
            design = moves.design[:, own]
        else:
            self.row, used = pd.factorize(moves.row[own])
            design = moves.design[:, used]
        self.design = equation.transform @ design
        self.equation = equation
        self.units = moves.unit[own]
        self.weight = draws.weight[self.units]
        self.bounds = np.searchsorted(moves.draw[own], np.arange(run.start, run.stop + 1))
        self._by_row = np.ascontiguousarray(self.design.T)
        eta = equation.coefficients @ design
        chances = equation.link.probabilities(eta)
        # Destinations by predictors by rows.
        self._scores = equation.link.outcome_scores(eta)
        self.factors = self._scores * np.sqrt(np.where(chances > _IMPOSSIBLE, chances, 0))[:, None]
        # Only a unit of weight zero can have an outcome that the equation rules out.
        self._outcome = np.minimum(moves.outcome[own], len(chances) - 1)
        first, second = pairs(len(eta))
        self._information = np.einsum("dkr,djr->kjr", self.factors, self.factors)[first, second]

    def by_draw(self, values: Array) -> Matrix:
        """Draws by rows: one value for each observation."""
        return sparse.csr_array((values, self.row, self.bounds), shape=(len(self.bounds) - 1, len(self._by_row)))

    def _summed(self, by_predictor: Array) -> Array:
        """Draws by directions: the sum of the observations' weighted vectors, given as predictors by observations."""
        sums = [self.by_draw(self.weight * values) @ self._by_row for values in by_predictor]
        return np.hstack(sums) @ self.equation.slopes

    def scores(self) -> Array:
        return self._summed(self._scores[self._outcome, :, self.row].T)

    def factor_sums(self, state: int) -> Array:
        """The scores that the draws would have, if every move had a residual of 1 for going to this state."""
        place = np.flatnonzero(self.equation.destinations == state)
        if not len(place):
            return np.zeros((len(self.bounds) - 1, self.equation.slopes.shape[1]))
        return self._summed(self.factors[place[0]][:, self.row])

    def information(self, unit_weights: Array) -> Array:
        weights = np.bincount(self.row, unit_weights[self.units], minlength=len(self._by_row))
        whole = kron_gram(self.design, self._information * weights, self.factors.shape[1])
        return self.equation.slopes.T @ whole @ self.equation.slopes

    def leverages(self) -> Array:
        """The trace of each draw's information."""
        width, predictors = len(self.design), self.factors.shape[1]
        slopes = self.equation.slopes.reshape(predictors, width, -1)
        by_row = np.zeros(len(self._by_row))
        for information, k, j in zip(self._information, *pairs(predictors), strict=True):
            spread = np.einsum("cr,cr->r", slopes[k] @ slopes[j].T @ self.design, self.design)
            by_row += information * spread * (1 if k == j else 2)
        return self.by_draw(self.weight) @ by_row

    def whitened_factors(self, rows: Array) -> Array:
        """Rows by destinations by directions."""
        width, predictors = len(self.design), self.factors.shape[1]
        along = self._by_row[rows] @ self.equation.slopes.reshape(predictors, width, -1)
        return self.factors[:, :, rows].transpose(2, 0, 1) @ along.transpose(1, 0, 2)


def _squared_informations(chunks: list[_Chunk], chosen: Array, repeats: Array) -> Array:
    """The sum over the `chosen` draws of the square of their information."""
    size = chunks[0].equation.slopes.shape[1]
    factors, owners = [], []
    for chunk in chunks:
        exposure = chunk.by_draw(chunk.weight)[chosen]
        exposure.sum_duplicates()
        exposure = exposure.tocoo()
        whitened = chunk.whitened_factors(exposure.col) * np.sqrt(exposure.data)[:, None, None]
        factors.append(whitened.reshape(-1, size))
        owners.append(np.repeat(exposure.row, whitened.shape[1]))
    owner = np.concatenate(owners)
    stacked = np.vstack(factors)[np.argsort(owner, kind="stable")]
    counts = np.bincount(owner, minlength=len(chosen))
    starts = counts.cumsum() - counts
    total = np.zeros((size, size))
    # A draw's information is F'F. Draws whose F have as many rows are squared together.
    for count in np.unique(counts):
        same = np.flatnonzero(counts == count)
        factor = stacked[ranges(starts[same], counts[same])].reshape(len(same), count, size)
        turned = factor.transpose(0, 2, 1)
        product = (factor @ turned) @ factor if count < size else factor @ (turned @ factor)
        product *= repeats[chosen[same], None, None]
        total += factor.reshape(-1, size).T @ product.reshape(-1, size)
    return total


def _moments(chunks: list[_Chunk], scores: Array, draws: Draws, repeats: Array) -> Moments:
    size = scores.shape[1]
    information = np.sum([chunk.information(draws.panel.unit_weights) for chunk in chunks], axis=0)
    apart = information
    if draws.panel.sampling_weights is not None:
        apart = np.sum([chunk.information(draws.squared_weight) for chunk in chunks], axis=0)
    leverages = np.sum([chunk.leverages() for chunk in chunks], axis=0)
    light = leverages < _LIGHT
    leverage = np.eye(size) * (repeats[light] @ leverages[light] ** 2) / size**2
    if not light.all():
        leverage += _squared_informations(chunks, np.flatnonzero(~light), repeats)
    fourth = _squared(scores, repeats * np.einsum("ij,ij->i", scores, scores))
    residuals = sum(draws.panel.unit_weights[chunk.units].sum() * chunk.factors.shape[1] for chunk in chunks)
    return Moments(information, leverage, apart, fourth, residuals)


def _squared(rows: Array, repeats: Array) -> Array:
    """The sum of the outer products of the rows. In this form, NumPy computes only one triangle."""
    scaled = rows * np.sqrt(repeats)[:, None]
    return scaled.T @ scaled


def _sums(by_family: list[list[_Chunk]], draws: Draws, repeats: Array) -> Sums:
    scores = [reduce(np.add, (chunk.scores() for chunk in chunks)) for chunks in by_family]
    meat = _squared(np.hstack(scores), repeats)
    together = np.zeros(meat.shape)
    for state in range(len(draws.panel.states)):
        sums = [reduce(np.add, (chunk.factor_sums(state) for chunk in chunks)) for chunks in by_family]
        if len(meat) <= _MAX_ACROSS:
            together += _squared(np.hstack(sums), repeats)
        else:
            together += linalg.block_diag(*(_squared(own, repeats) for own in sums))
    moments = [_moments(chunks, own, draws, repeats) for chunks, own in zip(by_family, scores, strict=True)]
    return Sums(meat, together, moments)


def add(parts: list[Sums]) -> Sums:
    """The sums over all the draws of several parts."""
    by_family = zip(*(part.families for part in parts), strict=True)
    families = [Moments(*(np.sum(terms, axis=0) for terms in zip(*moments, strict=True))) for moments in by_family]
    meat = np.sum([part.meat for part in parts], axis=0)
    return Sums(meat, np.sum([part.together for part in parts], axis=0), families)


def sums_over_draws(families: list[list[FittedEquation]], observed: dict[int, Observed], draws: Draws) -> Sums:
    """The sums for one panel in memory, a run of draws at a time."""
    moves = {origin: _Moves.of(seen, draws) for origin, seen in observed.items()}
    for equation in families[0]:
        if equation.origin not in moves:
            moves[FIRST_STATE] = _Moves.of(_first_states(equation, draws), draws)
    sizes = [family[0].slopes.shape[1] for family in families]
    moves_per_draw = sum(len(own.draw) for own in moves.values()) / len(draws.repeats)
    total = None
    width = int(sum(sizes) + moves_per_draw * max(sizes))
    # Each run ends in square matrices, which must not outweigh its draws.
    for run in blocks(len(draws.repeats), width, max(_CHUNK, 2 * sum(sizes) ** 2)):
        by_family = [[_Chunk(e, moves[e.origin], draws, run) for e in family] for family in families]
        part = _sums(by_family, draws, draws.repeats[run])
        total = part if total is None else add([total, part])
    assert total is not None
    return total


def _first_states(equation: FittedEquation, draws: Draws) -> Observed:
    first = draws.panel.sequences.first
    rows = CovariateRows(np.ones((1, 1)), np.zeros(len(first), dtype=np.int64))
    return Observed(rows, np.searchsorted(equation.destinations, first), np.arange(len(first)))
