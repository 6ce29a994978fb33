"""The forecasts of a book's units, and a sample of the units that shows how their totals change with the parameters."""

import math
from collections.abc import Iterator
from itertools import repeat

import numpy as np
from scipy import sparse

from memarkov.aliases import Array
from memarkov.models.regression.cohorts import Book
from memarkov.models.regression.courses import Block, Courses
from memarkov.models.regression.rows import Rows
from memarkov.numerics.calibrated import calibrated_sample
from memarkov.population.ensemble import UnknownRowError
from memarkov.population.forward import follow
from memarkov.population.outlook import Outlook, in_total

SAMPLED_UNITS = 2_000
# A book with no more distinct courses than this is always summed in full.
FEW_COURSES = 2 * SAMPLED_UNITS
# The sample is matched to the book's forecasts at so many steps, which lie closer together at the start.
_MATCHED_STEPS = 5


def matrices_along(rows: Rows, courses: Courses, block: Block, chosen: Array | None = None) -> Iterator[Array]:
    """The matrices (..., histories, states, layers, courses) of each step, for a block or some `chosen` from it."""
    width = len(rows.model.structure.states) ** (rows.model.order + 1) * math.prod(rows.x.shape[:-1])
    if chosen is not None:
        width *= math.ceil(len(chosen) / (block.courses.stop - block.courses.start))
    for design in courses.designs(block, width):
        matrices = rows.matrices(design if chosen is None else design[..., chosen])
        if courses.counts_spells:
            yield matrices
        elif courses.is_fixed(block):
            yield from repeat(matrices, courses.n_steps)
        else:
            yield from (matrices[..., step : step + 1, :] for step in range(matrices.shape[-2]))


def outlooks(rows: Rows, book: Book, horizons: range) -> Iterator[Outlook]:
    """The forecasts of a book: first those of the absorbed, and then a part for each block of courses."""
    return (part for part, _ in _parts(rows, book, horizons))


def _parts(rows: Rows, book: Book, horizons: range) -> Iterator[tuple[Outlook, Block | None]]:
    nodes = book.nodes
    chances = nodes.chances(rows.x, rows.predictors)
    n = len(rows.model.structure.states)
    n_histories = n**rows.model.order

    def part(table: Array, own: Array, kinds: Array) -> Outlook:
        is_possible = chances[own] > 0
        return Outlook(table, nodes.units[own[is_possible]], kinds[is_possible], chances[own[is_possible]])

    stays = np.repeat(np.eye(n)[:, None], len(horizons), axis=1)
    yield part(stays, book.absorbed, nodes.history[book.absorbed] % n), None
    courses = book.courses
    if courses is None:
        return
    for block in courses.blocks(n_histories * n):
        opening = np.eye(n_histories)[:, book.history[block.courses]]
        table = np.empty((len(horizons), n, opening.shape[1]))
        path = matrices_along(rows, courses, block)
        for step, shares in enumerate(follow(opening[:, None], path, courses.n_new_layers), start=1):
            if step in horizons:
                table[step - horizons[0]] = shares.reshape(-1, *table.shape[1:]).sum(axis=0)
        own = slice(*np.searchsorted(book.course, [block.courses.start, block.courses.stop]))
        yield part(np.moveaxis(table, -1, 0), book.followed[own], book.course[own] - block.courses.start), block


class SampledBook:
    """A large book's totals: exact at one value of the parameters, and moved from there as a sample's move.

    The slope of a unit's forecast in a coefficient is the column of its design times a smooth function of its risks.
    So the sample is weighted to match the book in all the products of a column of the design with a forecast.

    Parameters
    ----------
    book : Book
        It must have courses.
    horizons : range
    weights : array (units,)
    """

    def __init__(self, book: Book, horizons: range, weights: Array) -> None:
        self._book = book
        self._horizons = horizons
        self._weights = weights
        self._designs: list[Array] = []
        self._forecasts: list[Array] = []
        self._entries: list[tuple[Array, Array, Array]] = []

    def survey(self, rows: Rows) -> Iterator[Outlook]:
        """The `outlooks` of the whole book, of which it notes what `choose` needs."""
        book = self._book
        steps = np.unique(np.geomspace(1, len(self._horizons), _MATCHED_STEPS).round().astype(int)) - 1
        for part, block in _parts(rows, book, self._horizons):
            if block is not None and book.courses is not None:
                design = next(book.courses.designs(block, part.table.shape[2] ** (rows.model.order + 1)))
                history = book.history[block.courses] % design.shape[1]
                self._designs.append(design[:, history, 0, np.arange(len(history))].T)
                self._forecasts.append(part.table[:, steps].reshape(len(history), -1))
                self._entries.append((part.shares, part.units, part.kinds + block.courses.start))
            yield part

    def choose(self, rows: Rows, totals: Array) -> None:
        """Draw the sample, after the survey at these `rows` has given these `totals` (horizons, states)."""
        shares, units, courses = map(np.concatenate, zip(*self._entries, strict=True))
        designs = np.nan_to_num(np.concatenate(self._designs), copy=False)
        forecasts = np.nan_to_num(np.concatenate(self._forecasts), copy=False)
        self._entries = []
        self._designs = []
        self._forecasts = []
        # The slope of a probability levels off as it nears 1, which the squares can follow.
        forecasts = np.hstack([forecasts, forecasts**2])
        of_units = sparse.csr_array((shares, (units, courses)), shape=(len(self._weights), len(designs)))
        chosen, weights = calibrated_sample(self._weights, of_units @ designs, of_units @ forecasts, SAMPLED_UNITS)
        self._is_positive = bool((self._weights >= 0).all())
        self._book = self._book.of_units(chosen)
        self._weights = np.bincount(chosen, weights, len(self._weights))
        self._totals = totals
        self._at_centre = self._of_sample(rows)

    def _of_sample(self, rows: Rows) -> Array:
        return in_total(outlooks(rows, self._book, self._horizons), self._weights, self._totals.shape)[0]

    def totals(self, rows: Rows) -> Array:
        """The totals (horizons, states) at any parameters."""
        totals = self._totals + (self._of_sample(rows) - self._at_centre)
        if np.isnan(totals).any():
            raise UnknownRowError
        return np.maximum(totals, 0) if self._is_positive else totals
