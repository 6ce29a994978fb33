"""One independent piece of a posterior: a block's coefficients, in all the data or in one group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.likelihood.links import Log
from memarkov.models.bayes.exact import MAX_COUNT, ExactPosterior
from memarkov.models.bayes.priors import BlockPrior
from memarkov.models.regression.equations import Block
from memarkov.models.regression.likelihood import Table, TablesObjective
from memarkov.models.regression.region import Region
from memarkov.models.regression.solver import plain_start
from memarkov.numerics.arrays import blocks, gram
from memarkov.numerics.constrained import maximize_constrained
from memarkov.numerics.monte_carlo import LogDensity, Proposal, Sample, adapt, importance_sample, integrate
from memarkov.numerics.rank import upper_factor, whiten


@dataclass(frozen=True, eq=False)
class Target:
    """The prior times the likelihood of `tables`, on the valid `region`. Its coefficients lie at `entries` of x."""

    entries: Array
    block: Block
    tables: list[Table]
    region: Region | None
    prior: BlockPrior

    @cached_property
    def truncates(self) -> bool:
        """Whether the region cuts into the prior, which then needs renormalising."""
        if self.region is None:
            return False
        mappings, design = self.region.mappings, self.region.design
        one_sided = all(len(mapping) == 1 and (mapping[0].T @ design <= 0).all() for mapping in mappings)
        return not (self.prior.positive and one_sided and design.any(axis=0).all())

    def exact(self) -> ExactPosterior | None:
        """The closed form, if this is the paper's case of one group and two destinations."""
        if not (self.prior.positive and isinstance(self.block.link, Log) and len(self.tables) == 1) or self.truncates:
            return None
        (table,) = self.tables
        if table.counts.shape != (2, 1) or table.counts[1, 0] > MAX_COUNT:
            return None
        return ExactPosterior(
            round(table.counts[0, 0]),
            round(table.counts[1, 0]),
            -table.design[:, 0] @ table.mapping,
            1 / self.prior.scale,
        )

    def without_data(self) -> "Target":
        return replace(self, tables=[])

    def shifted(self, h: Array) -> "Target":
        return replace(self, prior=self.prior.shifted(h))

    @cached_property
    def cost(self) -> float:
        rows = (
            self.region.design.shape[1] * sum(map(len, self.region.mappings)) if self.region and self.truncates else 0
        )
        return sum(table.counts.size for table in self.tables) + rows

    def log_density(self, theta: Array) -> Array:
        logs = self.prior.log_density(theta)
        for part in blocks(len(theta), int(min(self.cost, 8_192)), budget=1 << 17):
            if self.region and self.truncates:
                logs[part] = np.where(self.region.slack(theta[part]).min(axis=1) > 0, logs[part], -np.inf)
            for table in self.tables:
                for rows in table.chunks():
                    logs[part] += self.block.link.values(table.eta(theta[part], rows), table.counts[:, rows])
        return logs

    @cached_property
    def _inside(self) -> Array:
        prior = self.prior
        guess = np.linalg.solve(prior.standardise, prior.location)
        if prior.positive:
            reach = [
                np.abs(t.mapping).reshape(-1, len(t.design), len(guess)).max(axis=0).T @ np.abs(t.design).max(axis=1)
                for t in self.tables
            ]
            guess = 1 / (1 / prior.scale + sum(reach))
        elif self.tables and self.region is not None:
            guess = plain_start(self.block, self.tables)
        return guess if self.region is None else self.region.find_inside(guess, prior.positive)

    def _approximation(self) -> tuple[Array, Array]:
        """A centre and a root of a covariance: the Laplace approximation, with a barrier to keep off the edges."""
        objective = _Penalised(self, self._inside)
        v = maximize_constrained(objective, None, np.zeros(len(self._inside)), 200).x
        values, vectors = np.linalg.eigh(-objective.derivatives(v)[2])
        return objective.theta(v), objective.transform @ vectors / np.sqrt(np.maximum(values, 1e-14 * values.max()))

    def _integrand(self) -> tuple[LogDensity, Proposal, Callable[[Array], Array]]:
        """The density in the variables that are sampled, a first proposal, and the map to the coefficients."""
        centre, root = self._approximation()
        softness = 0.4 * np.minimum(np.linalg.norm(root, axis=1), centre)

        def natural(points: Array) -> Array:
            return softness * np.logaddexp(0, points) if self.prior.positive else points

        def log_density(points: Array) -> Array:
            jacobian = (points - np.logaddexp(0, points) + np.log(softness)).sum(axis=1) if self.prior.positive else 0
            return self.log_density(natural(points)) + jacobian

        if self.prior.positive:
            # A softplus removes the wall at zero, and leaves the scale linear away from it.
            centre = centre / softness + np.log(-np.expm1(-centre / softness))
            root = root / (softness * special.expit(centre))[:, None]
        upper = upper_factor(root.T)
        return log_density, Proposal(centre, upper.T * np.sign(upper.diagonal())), natural

    def sample(self, rng: np.random.Generator, precision: float) -> Sample:
        """A sample that has passed the accuracy checks."""
        return integrate(*self._integrand(), self.cost, precision, rng)

    def quick_sample(self, rng: np.random.Generator, size: int) -> Sample:
        """An unchecked sample with about this many effective points."""
        log_density, proposal, natural = self._integrand()
        proposal, efficiency = adapt(log_density, proposal, rng)
        if efficiency < 0.03:
            return integrate(log_density, proposal, natural, self.cost, 1.0, rng)
        rough = importance_sample(log_density, proposal, int(0.7 * size / efficiency), rng)
        return Sample(natural(rough.points), rough.log_weights, rough.method)


class _Penalised:
    """The log-posterior plus logarithmic barriers, in variables that whiten the design and the prior together."""

    def __init__(self, target: Target, start: Array) -> None:
        self.target, self.start, prior = target, start, target.prior
        self.region = target.region if target.truncates else None
        rows = [prior.standardise / (start if prior.positive else prior.scale)[:, None]]
        for table in target.tables:
            few = table.design[:, :: table.design.shape[1] // 500 + 1]
            upper = upper_factor(few.T) / np.sqrt(few.shape[1])
            rows.append((upper @ table.mapping.reshape(-1, len(few), len(start))).reshape(-1, len(start)))
        self.transform = whiten(np.vstack(rows))[0]
        self.likelihood = TablesObjective(target.tables, target.block.link)

    def theta(self, v: Array) -> Array:
        return self.start + self.transform @ v

    def _barrier_weight(self, slack: Array) -> float:
        return min(1.0, len(self.start) / len(slack))

    def value(self, v: Array) -> float:
        theta, prior = self.theta(v), self.target.prior
        slack = np.ones(1) if self.region is None else self.region.slack(theta)
        if slack.min() <= 0 or (prior.positive and theta.min() <= 0):
            return -np.inf
        barriers = self._barrier_weight(slack) * np.log(slack).sum() + (np.log(theta).sum() if prior.positive else 0)
        return float(self.likelihood.value(theta) + prior.log_density(theta) + barriers)

    def derivatives(self, v: Array) -> tuple[float, Array, Array]:
        theta, prior = self.theta(v), self.target.prior
        (_, gradient, hessian), (slope, bend) = self.likelihood.derivatives(theta), prior.derivatives(theta)
        gradient, hessian = gradient + slope, hessian + bend
        if prior.positive:
            gradient, hessian = gradient + 1 / theta, hessian - np.diag(theta**-2.0)
        if self.region is not None:
            slack, normals = self.region.slack(theta), self.region.normals(theta)
            pull = self._barrier_weight(slack) / slack
            gradient = gradient + pull @ normals
            hessian = hessian - gram(normals, pull / slack) + self.region.curvature(theta, np.arange(len(slack)), pull)
        return self.value(v), gradient @ self.transform, self.transform.T @ hessian @ self.transform
