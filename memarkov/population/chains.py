"""A population of one chain, or of a few classes of chains."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.timeline import Timeline
from memarkov.likelihood.chain import ChainSlots
from memarkov.likelihood.layout import ONE, read
from memarkov.numerics.arrays import divide, softmax
from memarkov.population.base import Population, Source
from memarkov.population.ensemble import Ensemble, powers
from memarkov.population.outlook import Outlook
from memarkov.population.remarks import UNITS_ALIKE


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

    def placed_rows(self) -> Array:
        if len(self.shares) > 1:
            return super().placed_rows()
        self.remarks.append(UNITS_ALIKE)
        n = self.n_states
        order = self.model.order
        if order == 1:
            return self.matrix(1)
        # Each unit keeps the states before its last, which are averaged as often as they were seen before a move.
        panel = self.model.panel
        sequences = panel.sequences
        owners = sequences.owners()
        windows = sequences.histories_at(owners, sequences.elapsed(), order + 1)
        earlier = np.bincount(windows[windows >= 0] // n**2, panel.unit_weights[owners[windows >= 0]], n ** (order - 1))
        rows = self.matrix(1).reshape(-1, n, n)[earlier > 0]
        return np.asarray(np.tensordot(earlier[earlier > 0], rows, 1) / earlier.sum())

    def ahead(self, horizons: range) -> Array:
        """The state at each horizon after each class and history, (classes * histories, horizons, states)."""
        return np.stack(list(powers(self.matrices(), horizons)), axis=2).reshape(-1, len(horizons), self.n_states)

    def _first_state_slots(self) -> Array | None:
        return self.chains.opening if self.model.order == 1 else None

    def _joint_logs(self, timeline: Timeline) -> Array:
        """The log-probability of each class together with each unit's timeline, (classes, units)."""
        return self.model.likelihood_along(timeline).logpmf(self._given_any_start())[None]

    def _outlook_from_sets(self, timeline: Timeline, horizons: range) -> Outlook:
        """A first-order forecast, averaged over each unit's class and its last state."""
        last_sets = timeline.last_sets()
        logs = np.full((len(self.shares), self.n_states, len(last_sets)), -np.inf)
        for state in np.flatnonzero(last_sets.any(axis=0)).tolist():
            units = np.flatnonzero(last_sets[:, state])
            logs[:, state, units] = self._joint_logs(timeline.take(units).extended(0, state))
        shares, _ = softmax(logs.reshape(-1, len(last_sets)), axis=0)
        return Outlook.mixed(self.ahead(horizons), shares.T)
