"""EM for many starts at once, on a sample of the sequences and without their covariates. It only finds the basins."""

from dataclasses import replace

import numpy as np

from memarkov.aliases import Array
from memarkov.data.sequences import Sequences, distinct
from memarkov.likelihood.forward import Forward
from memarkov.likelihood.kernels import EmittingKernel, TableKernel
from memarkov.likelihood.stretches import Stretches
from memarkov.models.hidden.likelihood import HiddenLikelihood
from memarkov.models.hidden.slots import Tables, packed, unpacked
from memarkov.numerics.arrays import blocks, bounds_of, ranges

# A longer sequence is cut into parts of this many steps, which are taken as independent.
_LONGEST = 100
# The starts that go through a pass together hold about this many probabilities of a hidden state at one step.
_BLOCK_ENTRIES = 1 << 15
# No probability falls below this, since EM could never raise a zero.
_LEAST = 1e-7
# A stretched step changes no probability by a factor of more than exp(this).
_LONGEST_STRIDE = 3.0


class BatchedEM:
    """Points are stacks (starts, parameters), as from `packed`.

    Parameters
    ----------
    likelihood : HiddenLikelihood
    weights : array (rows,)
        Those of its distinct sequences.
    n_steps : float
        About how many steps the sample may have.
    rng : Generator

    Attributes
    ----------
    allowed : Tables
    is_sample : bool
    n_steps : int
        Those of the sample.
    scale : float
        The weight for which one sequence of the sample stands. Differences of log-likelihood grow with it.
    """

    def __init__(self, likelihood: HiddenLikelihood, weights: Array, n_steps: float, rng: np.random.Generator) -> None:
        slots = likelihood.slots
        self.allowed = slots.allowed
        sets = likelihood.kernel.sets
        whole = likelihood.forward.stretches
        parts, weights = _in_parts(replace(whole, contexts=whole.contexts % len(sets)), weights)
        if slots.has_covariates or len(parts) > len(whole):
            parts, weights = _merged(parts, weights)
        chance = _chances(weights, parts.n_steps, n_steps)
        kept = np.flatnonzero(rng.random(len(parts)) < chance)
        self.is_sample = len(kept) < np.count_nonzero(weights)
        self.n_steps = int(parts.n_steps[kept].sum())
        self.weights = weights[kept] / chance[kept]
        self.scale = float(np.quantile(self.weights, 0.1)) if self.is_sample else 1.0
        kernel = EmittingKernel(TableKernel(slots.n_hidden, slots.n_hidden), sets)
        self._forward = Forward(kernel, parts.take(kept), piece=_LONGEST)

        self._mask = packed(self.allowed)
        # Forbidden moves can put two states' chances further apart than single precision reaches.
        self._dtype = np.float32 if self.allowed.moves.all() else np.float64
        n_hidden, n_seen = self.allowed.emissions.shape
        self._group_sizes = np.array([n_hidden] * len(self.allowed.opening) + [n_hidden, n_seen] * n_hidden)
        self._group_starts = bounds_of(self._group_sizes)[:-1]

    def tables(self, points: Array) -> Tables:
        """The stack of their tables."""
        return unpacked(points, self.allowed)

    def normalised(self, counts: Array) -> Array:
        """The points whose rows are in proportion to these counts, or even where there are none."""
        shares = self._shares(np.nan_to_num(counts, posinf=0) * self._mask)
        return self._shares(np.maximum(shares, _LEAST) * self._mask)

    def _shares(self, counts: Array) -> Array:
        totals = np.add.reduceat(counts, self._group_starts, axis=1)
        return counts / np.repeat(totals + 1e-300, self._group_sizes, axis=1)

    def expect(self, points: Array) -> tuple[Array, Array]:
        """The log-likelihood (starts,) of each point, and how often it is expected to have used each probability."""
        values = np.empty(len(points))
        uses = np.empty(points.shape)
        for block in blocks(len(points), len(self.weights) * len(self.allowed.moves), _BLOCK_ENTRIES):
            with np.errstate(over="ignore", invalid="ignore"):
                logs, gradient = self._forward.logs_and_gradient(points[block].astype(self._dtype), self.weights)
            values[block] = np.maximum(logs, -1e6) @ self.weights
            uses[block] = points[block] * gradient
        return values, uses

    def run(self, points: Array, n_steps: int) -> tuple[Array, Array]:
        """The points after some steps, and the log-likelihoods that they are sure to reach.

        A step is stretched for as long as that gains, as in Salakhutdinov and Roweis's adaptive overrelaxation.
        """
        stretch = np.ones((len(points), 1))
        reached = np.full(len(points), -np.inf)
        safe = points
        for _ in range(n_steps):
            values, uses = self.expect(points)
            has_gained = (values >= reached)[:, None]
            reached = np.maximum(values, reached)
            safe = np.where(has_gained, self.normalised(uses), safe)
            stride = (stretch - 1) * np.log((safe + 1e-300) / (points + 1e-300))
            further = self.normalised(safe * np.exp(np.clip(stride, -_LONGEST_STRIDE, _LONGEST_STRIDE)))
            points = np.where(has_gained, further, safe)
            stretch = np.where(has_gained, stretch * 1.6, np.maximum(stretch / 4, 1))
        return safe, reached


def _in_parts(stretches: Stretches, weights: Array) -> tuple[Stretches, Array]:
    """The stretches cut into parts, of which all but the first may start anywhere, and the parts' weights."""
    n_parts = -(-stretches.n_steps // _LONGEST)
    owner = np.repeat(np.arange(len(stretches)), n_parts)
    rank = ranges(0, n_parts)
    bounds = np.append(stretches.bounds[owner] + rank * _LONGEST, stretches.bounds[-1])
    opening = None if stretches.opening is None else stretches.opening[owner]
    parts = replace(stretches, first=stretches.first[owner], opens=rank == 0, bounds=bounds, opening=opening)
    return parts, weights[owner]


def _merged(stretches: Stretches, weights: Array) -> tuple[Stretches, Array]:
    """The distinct stretches, and their weights."""
    keys = Sequences(stretches.contexts, stretches.bounds, stretches.contexts.max() + 1).keys
    opening = 0 if stretches.opening is None else stretches.opening
    example, index = distinct(keys + ((1 + opening) * stretches.opens).astype(np.uint64))
    return stretches.take(example), np.bincount(index, weights)


def _chances(weights: Array, lengths: Array, n_steps: float) -> Array:
    """The chance of keeping each sequence, in proportion to its weight, so that about so many steps are kept."""
    has_weight = weights > 0
    if lengths @ has_weight < 1.5 * n_steps:
        return has_weight.astype(float)
    chance = weights / (weights @ lengths) * n_steps
    # Heavy sequences are kept for certain, and leave the rest of their chance to the others.
    for _ in range(3):
        chance = np.minimum(chance * n_steps / (chance.clip(max=1) @ lengths), 1)
    return chance
