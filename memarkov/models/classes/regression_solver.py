"""The search and the covariance for a mixture of regressions.

Both work on *whitened* coordinates, which have the model's own slots. In them, a unit step in a coefficient moves the
predictors by about 1, whatever the units and correlations of the covariates.
"""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences
from memarkov.estimation.class_search import explore_with
from memarkov.estimation.search import Search
from memarkov.likelihood.chain import count_chain
from memarkov.likelihood.component import Component
from memarkov.likelihood.layout import ONE, Layout
from memarkov.likelihood.mixture import Mixture
from memarkov.likelihood.rows import Weighted
from memarkov.models.classes.regression_em import Counted, RegressionEM, count_cells
from memarkov.models.classes.slots import ClassSlots
from memarkov.models.latent.base import whitened_covariance
from memarkov.models.latent.terms import Opened, PlainTerms
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.models.regression.equations import Block
from memarkov.numerics.arrays import dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.rank import triangle, whiten

# The search explores on enough units for this many cells, or for this many to each coordinate if that is more.
_SAMPLED_CELLS = 40_000
_UNITS_PER_COORDINATE = 12


def _whitening(root: Array, is_common: Array) -> tuple[Array, Array]:
    """The transform for one block, in which common coefficients stay common, and a mask of its null directions."""
    own = np.flatnonzero(~is_common)
    common = np.flatnonzero(is_common)
    transform = np.zeros((len(is_common), len(is_common)))
    is_null = np.zeros(len(is_common), dtype=bool)
    # What the classes' own coefficients can do of the common ones' work is taken out of those.
    overlap = np.zeros((len(own), len(common)))
    for entries in (own, common):
        if not len(entries):
            continue
        columns = root[:, entries] if entries is own else root[:, common] - root[:, own] @ overlap
        sizes = np.linalg.norm(root[:, entries], axis=0)
        spanning, null = whiten(columns * (np.linalg.norm(columns, axis=0) > 1e-9 * sizes))
        transform[np.ix_(entries, entries)] = np.hstack([spanning, null])
        is_null[entries[spanning.shape[1] :]] = True
        if entries is own:
            overlap = spanning @ (columns @ spanning).T @ root[:, common]
    transform[np.ix_(own, common)] = -overlap @ transform[np.ix_(common, common)]
    return transform, is_null


def _inverted(transform: Array) -> Array:
    # The rows of a transform are on the scales of the covariates, which may be far apart.
    scale = np.abs(transform).max(axis=1)
    return np.linalg.inv(transform / scale[:, None]) / scale


class ClassSolver:
    """The fitted units of a mixture of regressions, in whitened coordinates.

    Parameters
    ----------
    moves : UnitMoves
        The distinct units, in terms of the regression's coordinates.
    first : int array (distinct units,)
    design : array (distinct units, columns) or None
        That of the class shares.
    blocks : list of Block
    slots : ClassSlots
    layout : Layout

    Attributes
    ----------
    transform, inverse : arrays (coordinates, coordinates)
        `x = transform @ whitened`.
    of_class : array (variables, variables)
        The part of `inverse` that acts on one class's coefficients.
    terms : PlainTerms
        A function of those whitened coefficients.
    is_null : bool array (variables,)
        Those that move no predictor.
    """

    def __init__(
        self,
        moves: UnitMoves,
        first: Array,
        design: Array | None,
        blocks: list[Block],
        slots: ClassSlots,
        layout: Layout,
    ) -> None:
        self._first = first
        self._blocks = blocks
        self._slots = slots
        self._layout = layout
        self._coefficients = slots.chains.matrix[:, 0]
        self._is_common = (self._coefficients == self._coefficients[0]).all(axis=0) & (slots.n_classes > 1)

        moves = moves.well_conditioned()
        root = moves.root()
        to_coefficients = np.zeros((root.shape[1], root.shape[1]))
        self.is_null = np.zeros(root.shape[1], dtype=bool)
        for block in blocks:
            entries = block.entries
            own, self.is_null[entries] = _whitening(root[:, entries], self._is_common[entries])
            to_coefficients[np.ix_(entries, entries)] = own
        self.of_class = _inverted(to_coefficients)
        self._moves = moves.in_terms_of(to_coefficients * ~self.is_null)
        self.terms = PlainTerms(self._moves)

        self.transform = np.eye(len(layout))
        self.inverse = np.eye(len(layout))
        for entries in self._coefficients:
            self.transform[np.ix_(entries, entries)] = to_coefficients
            self.inverse[np.ix_(entries, entries)] = self.of_class
        if design is not None:
            to_odds, _ = whiten(triangle(design.T) / np.sqrt(len(design)))
            design = design @ to_odds
            for entries in slots.odds:
                self.transform[np.ix_(entries, entries)] = to_odds
                self.inverse[np.ix_(entries, entries)] = _inverted(to_odds)
        n_states = slots.chains.opening.shape[1]
        self.mixture: Mixture[Component] = Mixture(
            Opened(self.terms, first, n_states), slots.chains.table, slots.prior(design)
        )

    def explore(self, search: Search, weights: Array, pooled: Array, estimate: Array | None = None) -> None:
        """Give a search its starts, under `weights` (distinct units,). `pooled` has the regression's own estimate."""
        variables = self.of_class @ pooled
        cells = dict(
            zip((own.equation.origin for own in self._moves.origins), count_cells(self._moves, variables), strict=True)
        )
        by_block = [[cells[equation.origin] for equation in block.equations] for block in self._blocks]
        counted = Counted(by_block, self._coefficients, self._is_common, variables)

        opening = self._slots.chains.opening
        n_states = opening.shape[1]
        without_moves = np.hstack([opening, np.full((len(opening), n_states**2), ONE)])

        def build(units: Array, own_weights: Array) -> RegressionEM:
            firsts, index = count_chain(Sequences(self._first[units], np.arange(len(units) + 1), n_states))
            mixture = Mixture(firsts.take(index), without_moves, self.mixture.prior.take(units))
            return RegressionEM(Weighted(mixture, own_weights), self._layout, counted.take(units))

        size = max(int(_SAMPLED_CELLS / self._moves.sizes.mean()), _UNITS_PER_COORDINATE * len(self._layout))
        explore_with(search, build, weights, size, estimate, confirms=False)

    def covariance(self, x: Array, weights: Array) -> Covariance:
        """That of the coordinates at a maximum under `weights` (distinct units,)."""
        space = self._layout.space
        point = self.inverse @ x
        basis = dense(space.directions(x, ~space.bounded | (x > 0)))
        hessian = dense(Weighted(self.mixture, weights).derivatives(point)[2])
        of_one = self._moves.raising_each_predictor()
        ways = np.zeros((len(x), len(self._coefficients), of_one.shape[1]))
        for member, entries in enumerate(self._coefficients):
            ways[entries, member] = of_one
        no_normals = np.zeros((0, basis.shape[1]))
        covariance = whitened_covariance(
            self.transform @ basis,
            point @ basis,
            -basis.T @ hessian @ basis,
            no_normals,
            basis.T @ ways.reshape(len(x), -1),
        )
        return replace(covariance, pinned=covariance.pinned & space.bounded)
