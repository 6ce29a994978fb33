"""The fitted units of a mixture of regressions, in whitened coordinates, and the covariance of its estimate.

Whitened coordinates have the model's own slots. In them, a unit step in a coefficient moves the predictors by about 1,
whatever the units and correlations of the covariates.
"""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.component import Component
from memarkov.likelihood.layout import Layout
from memarkov.likelihood.mixture import Mixture
from memarkov.likelihood.rows import Weighted
from memarkov.models.classes.slots import ClassSlots
from memarkov.models.latent.base import whitened_covariance
from memarkov.models.latent.terms import Opened, PlainTerms
from memarkov.models.latent.unit_moves import UnitMoves
from memarkov.models.regression.equations import Block
from memarkov.numerics.arrays import dense
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.rank import triangle, whiten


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
    coefficients : slots (classes, variables)
    moves, terms : UnitMoves and PlainTerms
        In terms of those whitened coefficients.
    is_common, is_null : bool arrays (variables,)
        Those that the classes share, and those that move no predictor.
    mixture : Mixture
        A function of the whitened coordinates.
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
        self.first = first
        self.blocks = blocks
        self.layout = layout
        self.coefficients = slots.chains.matrix[:, 0]
        self.is_common = (self.coefficients == self.coefficients[0]).all(axis=0) & (slots.n_classes > 1)

        moves = moves.well_conditioned()
        root = moves.root()
        to_coefficients = np.zeros((root.shape[1], root.shape[1]))
        self.is_null = np.zeros(root.shape[1], dtype=bool)
        for block in blocks:
            entries = block.entries
            own, self.is_null[entries] = _whitening(root[:, entries], self.is_common[entries])
            to_coefficients[np.ix_(entries, entries)] = own
        self.of_class = _inverted(to_coefficients)
        self.moves = moves.in_terms_of(to_coefficients * ~self.is_null)
        self.terms = PlainTerms(self.moves)

        self.transform = np.eye(len(layout))
        self.inverse = np.eye(len(layout))
        for entries in self.coefficients:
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

    def covariance(self, x: Array, weights: Array) -> Covariance:
        """That of the coordinates at a maximum under `weights` (distinct units,)."""
        space = self.layout.space
        point = self.inverse @ x
        basis = dense(space.directions(x, ~space.bounded | (x > 0)))
        hessian = dense(Weighted(self.mixture, weights).derivatives(point)[2])
        of_one = self.moves.raising_each_predictor()
        ways = np.zeros((len(x), len(self.coefficients), of_one.shape[1]))
        for member, entries in enumerate(self.coefficients):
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
