"""A *part* is the units that share means and terms: all under Ind.Ass. 1, or else those with one first state."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.exchangeable.cells import binary_cells
from memarkov.likelihood.layout import LayoutBuilder, mask_of, read, selection, write
from memarkov.likelihood.structure import Structure
from memarkov.models.additive.ratios import COVS, MEANS, Orders, Ratios, chain_matrix
from memarkov.models.additive.terms import Term, term_name
from memarkov.numerics.arrays import dense


class FullCells(NamedTuple):
    """Cells of the model's full length, none of which may be negative: their places in `binary_cells`, and ratios."""

    rows: Array
    ratios: Ratios


class Part:
    """One part's terms, and where its moments lie in the coordinates.

    Parameters
    ----------
    builder : LayoutBuilder
        The part takes its slots from it.
    structure : Structure
    start : int or None
        The first state of its units, or None for both.
    terms : list of tuples
        The model's, from which the part picks its own.
    length : int
        The length up to which its law must be a distribution.

    Attributes
    ----------
    starts : list of int
        The first states that it covers.
    prefix : tuple
        What comes before (k, r) in each of its terms.
    orders : Orders
    top_order : int
        The greatest k or r.
    matrix : slots (origins, destinations)
    covs : slots (terms,)
    moments : slots (moments,)
    """

    def __init__(
        self, builder: LayoutBuilder, structure: Structure, start: int | None, terms: list[Term], length: int
    ) -> None:
        self.length = length
        self.prefix: tuple[int, ...]
        if start is None:
            self.starts = [0, 1]
            self.prefix = ()
            self.matrix = structure.matrix_slots(builder)
        else:
            self.starts = [start]
            self.prefix = (start,)
            self.matrix = structure.matrix_slots(builder, f"{start},")
            terms = [term for term in terms if term[0] == start]
        self.covs = builder.real([f"cov{term_name(term)}" for term in terms])
        self.moments = np.append(self.matrix.diagonal(), self.covs)
        pairs = np.array([(k, r) for *_, k, r in terms], dtype=np.int64).reshape(-1, 2)
        self.orders = Orders(*pairs.T)
        self.top_order = int(pairs.max(initial=0))
        self._full_cells: dict[bytes, FullCells] = {}

    @cached_property
    def _leaving(self) -> Array:
        """The slots (origins,) of the probabilities of leaving."""
        return np.fliplr(self.matrix).diagonal()

    def read(self, x: Array) -> Array:
        """The moments at the coordinates `x`."""
        return read(x, self.moments)

    def write(self, x: Array, moments: Array) -> None:
        """Put the moments into `x`, in place."""
        write(x, self.matrix, chain_matrix(moments[MEANS]))
        write(x, self.covs, moments[COVS])

    def jacobian(self, size: int) -> Array:
        """The derivative of `size` coordinates in the moments, (coordinates, moments)."""
        jacobian = dense(selection(self.moments, size)).T
        # The probability of leaving falls as that of staying rises.
        jacobian[:, MEANS] -= dense(selection(self._leaving, size)).T
        return jacobian

    def describing(self, origins: Array, size: int) -> Array:
        """The mask of the coordinates that describe moves from the states in the mask `origins`."""
        slots = np.append(self.matrix[origins], self.covs[~self.orders.within(~origins)])
        return mask_of(slots, size)

    def rows_in(self, mask: Array) -> Array:
        """For each origin, whether a mask of the coordinates holds its row of the matrix."""
        return np.asarray(read(mask, self.matrix, (False, False)).any(axis=1))

    def full_cells(self, means: Array) -> FullCells:
        """The part's cells of the full length, without those that a mean of 0 or 1 rules out."""
        never_made = chain_matrix(means) == 0
        key = never_made.tobytes()
        if key not in self._full_cells:
            cells = binary_cells(self.length)
            is_ruled_out = cells.moves[:, never_made].any(axis=1)
            rows = np.flatnonzero(np.isin(cells.first, self.starts) & ~is_ruled_out)
            self._full_cells[key] = FullCells(rows, Ratios(cells.moves[rows], self.top_order))
        return self._full_cells[key]
