"""A population of one chain, or of a few classes of chains."""

import numpy as np

from memarkov.aliases import Array
from memarkov.likelihood.chain import ChainSlots
from memarkov.likelihood.layout import ONE, read
from memarkov.numerics.arrays import divide
from memarkov.population.base import Population, Source
from memarkov.population.ensemble import Ensemble


class ChainPopulation(Population):
    """Chains whose probabilities are coordinates.

    Parameters
    ----------
    model : PanelModel
    x : array
    chains : ChainSlots
        One chain, or a stack of them.
    shares : slots (classes,), optional
        For a stack.
    """

    def __init__(self, model: Source, x: Array, chains: ChainSlots, shares: Array | None = None) -> None:
        super().__init__(model, x)
        if shares is None:
            chains = ChainSlots(chains.opening[None], chains.matrix[None], chains.known)
            shares = np.array([ONE])
        self.chains = chains
        self.shares = shares

    def joint(self) -> Array:
        """The distribution of class and opening history, (classes, histories)."""
        joint = read(self.x, self.shares)[:, None] * read(self.x, self.chains.opening)
        if self.model.conditional:
            joint *= np.repeat(self.model.panel.first_shares, joint.shape[1] // self.n_states)
        return joint

    def class_shares(self) -> Array:
        """Each class's share of the population, (classes,)."""
        return self.joint().sum(axis=1)

    def matrices(self) -> Array:
        """Each class's matrix, (classes, histories, states), with NaN in the rows that are not known."""
        return np.where(self.chains.known[:, None], read(self.x, self.chains.matrix), np.nan)

    def informed(self) -> Array | None:
        """Whether each class has an estimate of each row, (classes, histories), or None if all have."""
        if self.undetermined is None:
            return None
        is_open = read(self.undetermined, self.chains.matrix, (False, False))
        return np.asarray(~is_open.any(axis=-1))

    def ensemble(self) -> Ensemble:
        joint = self.joint()
        shares = joint.sum(axis=1)
        return Ensemble(shares, divide(joint, shares[:, None]), self.matrices(), self.informed())
