"""The likelihood of a hidden chain: the forward pass, with a step for each position of the distinct sequences."""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import distinct
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.likelihood.component import Placed
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import EmittingKernel
from memarkov.likelihood.layout import read
from memarkov.likelihood.rows import RowLikelihood
from memarkov.likelihood.stretches import Stretches
from memarkov.models.hidden.covariates import Steps
from memarkov.models.hidden.slots import HiddenSlots
from memarkov.models.regression.observations import CovariateRows
from memarkov.numerics.arrays import bounds_of, ranges, safe_log, scramble


class HiddenLikelihood(RowLikelihood[Placed]):
    """With D[t] the diagonal of the chances that each hidden state shows what is known at step t, a unit has

        p = opening D[0] P[1] D[1] ... P[T] D[T] 1.

    In a conditional fit the first state picks the opening instead, and D[0] is left out.

    Parameters
    ----------
    timeline : Timeline
    slots : HiddenSlots
    conditional : bool
    covariates : (Steps, CovariateRows, array (columns,)), optional
        The moves that have covariates, their design, and the row that stands in at any other step.

    Attributes
    ----------
    forward : Forward
    kernel : EmittingKernel
    lacking : int array
        The positions from which a move with an unknown covariate starts.
    is_incomplete : bool array (units,)
        Whether a unit has such a move.
    """

    def __init__(
        self,
        timeline: Timeline,
        slots: HiddenSlots,
        conditional: bool,
        covariates: tuple[Steps, CovariateRows, Array] | None,
    ) -> None:
        self.timeline = timeline
        self.slots = slots
        sequences = timeline.panel.sequences
        n_symbols = len(timeline.sets)
        contexts = timeline.symbols.astype(np.int64) % n_symbols
        keys = timeline.as_sequences().keys
        design = None
        self.lacking = np.zeros(0, dtype=np.int64)
        if covariates is not None:
            steps, rows, stand_in = covariates
            design = np.column_stack([stand_in, rows.design])
            contexts[steps.origins] += (1 + rows.row_of_each()) * n_symbols
            terms = scramble(scramble(sequences.elapsed()) + contexts.astype(np.uint64))
            keys = np.add.reduceat(terms, sequences.starts)
            self.lacking = steps.lacking
        self.is_incomplete = np.bincount(sequences.owner(self.lacking), minlength=len(sequences)) > 0

        example, index = distinct(keys)
        lengths = sequences.lengths[example]
        everywhere = np.ones((len(example), slots.n_hidden), dtype=bool)
        contexts = contexts[ranges(sequences.starts[example], lengths)]
        stretches = Stretches(everywhere, everywhere[:, 0], None, contexts, bounds_of(lengths))
        if conditional:
            first = sequences.first[example]
            contexts[stretches.bounds[:-1]] += GAP % n_symbols - first
            stretches = replace(stretches, opening=first, n_openings=sequences.n_states)
        self.kernel = EmittingKernel(slots.kernel(design), timeline.sets)
        self.forward = Forward(self.kernel, stretches)
        super().__init__(Placed(self.forward, slots.of_forward), index)

    def logpmf(self, x: Array) -> Array:
        return np.where(self.is_incomplete, np.nan, super().logpmf(x))

    def theta(self, x: Array) -> Array:
        """The parameters of `forward`."""
        return read(x, self.slots.of_forward)

    def posterior(self, x: Array) -> Array:
        """The hidden state at each step of `forward`, given all of its sequence, (steps, hidden)."""
        return self.forward.posterior(self.theta(x))

    def moves_from(self, visits: Array, x: Array) -> Array:
        """The moves (origins, destinations) that are expected from some visits (steps, hidden)."""
        contexts = self.forward.stretches.contexts // len(self.kernel.sets)
        matrices = self.kernel.inner.at(read(x, self.slots.of_moves)[None], contexts).matrices[0]
        return np.einsum("th,hst->hs", visits, matrices)

    def steps_of_positions(self) -> Array:
        """The step of `forward` that each position of the timeline is."""
        return ranges(self.forward.stretches.bounds[self.index], self.timeline.panel.sequences.lengths)

    def step_weights(self, weights: Array | None) -> Array:
        """The weight of each step of `forward`, under some weights of the units."""
        return np.repeat(self.objective(weights).weights, self.forward.stretches.n_steps)

    def best_paths(self, theta: Array) -> Array:
        """The hidden state at each step of `forward` on its stretch's likeliest path, by Viterbi's algorithm."""
        stretches = self.forward.stretches
        n_hidden = self.slots.n_hidden
        openings, rows = np.split(theta, [stretches.n_openings * n_hidden])
        moves, emissions = np.split(rows.reshape(n_hidden, -1), [self.kernel.inner.width], axis=1)
        contexts, symbols = np.divmod(stretches.contexts, len(self.kernel.sets))
        shows = safe_log(self.kernel.sets @ emissions.T)
        distinct_contexts = np.arange(contexts.max() + 1)
        matrices = np.moveaxis(safe_log(self.kernel.inner.at(moves[None], distinct_contexts).matrices[0]), -1, 0)

        # With the longest first, those still going are always the first few.
        by_length = np.argsort(-stretches.n_steps, kind="stable")
        starts = stretches.bounds[by_length]
        n_going = np.searchsorted(-stretches.n_steps[by_length], -np.arange(stretches.n_steps.max()))
        opening = np.zeros_like(starts) if stretches.opening is None else stretches.opening[by_length]
        best = safe_log(openings.reshape(-1, n_hidden))[opening] + shows[symbols[starts]]
        came_from = np.zeros((len(symbols), n_hidden), dtype=np.int16)
        for step, size in enumerate(n_going[1:].tolist(), start=1):
            positions = starts[:size] + step
            paths = best[:size, :, None] + matrices[contexts[positions - 1]]
            came_from[positions] = paths.argmax(axis=1)
            best[:size] = paths.max(axis=1) + shows[symbols[positions]]

        path = np.empty(len(symbols), dtype=np.int64)
        state = best.argmax(axis=1)
        for step, size in reversed(list(enumerate(n_going.tolist()))):
            positions = starts[:size] + step
            path[positions] = state[:size]
            state[:size] = came_from[positions, state[:size]]
        return path
