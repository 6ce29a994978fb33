"""The search for a hidden chain's best fit: EM finds the basins, and Newton's method finishes on all the data."""

from dataclasses import replace

import numpy as np
from scipy.linalg import fractional_matrix_power
from scipy.optimize import linear_sum_assignment

from memarkov.aliases import Array
from memarkov.data.sequences import distinct
from memarkov.estimation.search import Effort, Search
from memarkov.likelihood.layout import ONE
from memarkov.models.hidden.base import AnyHidden
from memarkov.models.hidden.em import BatchedEM
from memarkov.models.hidden.explorer import Explorer
from memarkov.models.hidden.slots import Tables, packed
from memarkov.numerics.arrays import Matrix, divide
from memarkov.numerics.newton import Objective, Optimum

# Enough steps to tell the basins apart: this many, or this many for each probability if that is more.
_SAMPLE = 25_000
_SAMPLE_PER_PROBABILITY = 400
# Newton's method climbs from at most so many of EM's solutions.
_MOST_CLIMBS = 4
# One that is this close to the leader's log-likelihood always gets a climb.
_WITHIN_REACH = 1.0
# The error in the root of a matrix, and the difference of two log-likelihoods that are one.
_ROUNDING = 1e-10
_TIE = 1e-6


def basis_of(model: AnyHidden) -> Array:
    """A basis of the coordinates in which covariates of any scale, however correlated, are as easy as standard ones."""
    basis = np.eye(len(model.layout))
    if model.transitions is not None:
        slots = model.slots.tables.moves
        of_moves = slots[slots[..., 0] > ONE]
        basis[of_moves[:, :, None], of_moves[:, None]] = model.whitener
    return basis


class _InBasis:
    """An objective as a function of u, where x is `basis @ u`."""

    def __init__(self, objective: Objective, basis: Array) -> None:
        self._objective = objective
        self._basis = basis

    def value(self, x: Array) -> float:
        return self._objective.value(self._basis @ x)

    def derivatives(self, x: Array) -> tuple[float, Array, Matrix]:
        value, gradient, hessian = self._objective.derivatives(self._basis @ x)
        return value, gradient @ self._basis, self._basis.T @ hessian @ self._basis


class HiddenSearch:
    """One search, under some weights of the units."""

    def __init__(self, model: AnyHidden, weights: Array | None, effort: Effort) -> None:
        self._model = model
        self._weights = weights
        self._rng = effort.rng
        self._objective = model.objective_with(weights)
        self._basis = basis_of(model)
        self._inverse = np.linalg.inv(self._basis)
        effort = replace(effort, floors=tuple(self._inverse @ floor for floor in effort.floors))
        self._search = Search(_InBasis(self._objective, self._basis), model.layout, effort)

    def climb(self, x: Array) -> None:
        """Run Newton's method from some coordinates."""
        self._search.climb(self._inverse @ x)

    def finish(self) -> Optimum:
        """The best optimum."""
        optimum = self._search.finish()
        return replace(optimum, x=self._basis @ optimum.x)

    def _em(self, n_steps: float) -> BatchedEM:
        likelihood = self._model.likelihood
        return BatchedEM(likelihood, likelihood.objective(self._weights).weights, n_steps, self._rng)

    def _explorer(self) -> tuple[BatchedEM, Explorer]:
        model = self._model
        em = self._em(max(_SAMPLE, _SAMPLE_PER_PROBABILITY * int(packed(model.slots.allowed).sum())))
        return em, Explorer(em, model.panel.counts.all_moves, model.n_free, self._rng)

    def explore_again(self) -> None:
        """After a climb from the estimate of which these data are a resample: a short search for a higher peak."""
        em, explorer = self._explorer()
        explorer.start(2 * self._model.n_hidden)
        leader = Tables(*(stack[0] for stack in em.tables(explorer.points)))
        self._search.climb_if_higher(self._inverse @ self._model.point_of(leader))

    def explore(self, n_starts: int | None) -> None:
        """Climb from the best that EM finds."""
        model = self._model
        em, explorer = self._explorer()
        explorer.explore(n_starts)
        points, values, n_best = explorer.solutions()
        self._search.report = {"starts": explorer.starts, "moves": explorer.moves}
        self._search.report |= {"finished": len(explorer.points), "best_found": n_best}
        is_close = values > values[0] - len(model.layout) * em.scale
        points = points[is_close][:_MOST_CLIMBS]
        if model.transitions is not None and explorer.without_phases is not None:
            points = np.vstack([points[: _MOST_CLIMBS // 2], explorer.without_phases])
        if em.is_sample:
            em = self._em(np.inf)
            points, _ = em.run(points, 6)
        self._finish([model.point_of(Tables(*tables)) for tables in zip(*em.tables(points), strict=True)])

    def _finish(self, solutions: list[Array]) -> None:
        """Climb from the leader, and from those so close behind that they may overtake it."""
        space = self._model.layout.space
        # EM cuts long sequences into parts, so its own values may rank these wrongly.
        values = np.array([self._objective.value(x) for x in solutions])
        unfinished = np.inf
        # Solutions of one value are one solution.
        places, _ = distinct(-values.round(3))
        for place in places:
            x = solutions[place]
            value = values[place]
            if value < values.max() - 3 * unfinished - _WITHIN_REACH and self._search.best.converged:
                break
            # Vanishing probabilities are first put on the boundary, if that costs little.
            trimmed = space.normalise(np.where(space.bounded & (x < 1e-5), 0, x))
            if np.count_nonzero(trimmed) < np.count_nonzero(x) and self._objective.value(trimmed) > value - 0.01:
                x = trimmed
            self.climb(x)
            unfinished = min(unfinished, max(self._search.best.value - value, 0))


def in_order(model: AnyHidden, x: Array) -> Array:
    """`x` with its hidden states in their usual order.

    Free ones rise in the mean position of what they show. Where `misclassified=` allows so many errors that true states
    could trade names, each gets the name that it shows most.
    """
    emissions = model.slots.read(x).emissions
    if model.misclassified is None:
        positions = (emissions @ np.arange(emissions.shape[1])).round(8)
        positions[model.n_free :] = np.inf
        source = np.argsort(positions, kind="stable")
    else:
        _, source = linear_sum_assignment(emissions.T, maximize=True)
    return model.slots.renumbered(x, source)


def lasting(model: AnyHidden, weights: Array | None, x: Array) -> Array:
    """`x`, or a point that fits as well and whose hidden states do not go round in cycles between the visits.

    Where all visits are a multiple of g steps apart, the data see only the g-th power of the transition matrix. Its
    roots then tie, and this takes the principal one if that is a transition matrix.
    """
    timeline = model.timeline
    stride = int(np.gcd.reduce(timeline.panel.sequences.elapsed()[timeline.visits()]))
    if stride < 2 or model.transitions is not None:
        return x
    tables = model.slots.read(x)
    root = fractional_matrix_power(np.linalg.matrix_power(tables.moves, stride), 1 / stride)
    if not np.isfinite(root).all() or np.allclose(root, tables.moves, atol=_ROUNDING):
        return x
    other = model.point_of(tables._replace(moves=np.where(root.real > _ROUNDING, root.real, 0)))
    objective = model.objective_with(weights)
    return other if objective.value(other) > objective.value(x) - _TIE else x


def agreement(model: AnyHidden, weights: Array | None, x: Array, other: Array) -> Array:
    """Jaccard's index of each hidden state under `x` with each under `other`: its steps in both over either."""
    likelihood = model.likelihood
    step_weights = likelihood.step_weights(weights)
    ours = likelihood.posterior(x)
    theirs = likelihood.posterior(other)
    both = np.array([step_weights @ np.minimum(own[:, None], theirs) for own in ours.T])
    either = np.add.outer(step_weights @ ours, step_weights @ theirs) - both
    return divide(both, either, np.nan)
