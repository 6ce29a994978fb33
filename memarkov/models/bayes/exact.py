"""The paper's equations 8 to 12 for one group and two states, without their alternating sums.

The likelihood is U^a (1 - U)^b with U = exp(-z b), a product of independent Beta(rate / z, 1) variables. Since
1 - UV = (1 - U) + U (1 - V), each variable in turn takes some of the b moves, and all terms are positive.
K[k] is the probability that the variables so far took k moves, times C(a + k, k).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from memarkov.aliases import Array

MAX_COUNT = 5_000_000


@dataclass(frozen=True)
class ExactPosterior:
    """For `a` modelled moves, `b` moves to the reference, covariates `z` >= 0, and prior rates."""

    a: int
    b: int
    z: Array
    rates: Array

    @cached_property
    def _used(self) -> Array:
        return np.flatnonzero(self.z)

    def _terms(self, logs: Array, m: int) -> tuple[Array, Array]:
        """The log-terms of one more variable's recursion, and the log of its running product."""
        shape, k = self.rates[m] / self.z[m], self.a + np.arange(self.b + 1.0)
        product = np.append(0, np.log1p(shape / k[1:]).cumsum())
        return logs - np.log1p(k / shape) + product, product

    def _with(self, logs: Array, m: int) -> Array:
        terms, product = self._terms(logs, m)
        return np.logaddexp.accumulate(terms) - product

    @cached_property
    def _stages(self) -> list[Array]:
        stages = [np.append(0, np.full(self.b, -np.inf))]
        for m in self._used:
            stages.append(self._with(stages[-1], m))
        return stages

    @property
    def log_marginal(self) -> float:
        return float(self._stages[-1][-1] + special.betaln(self.a + 1, self.b + 1) + np.log1p(self.a + self.b))

    @cached_property
    def _repeated(self) -> list[Array]:
        """b times its exponential density is the density of a sum of two, so a moment repeats a variable."""
        return [self._with(self._stages[-1], m) for m in self._used]

    @cached_property
    def mean(self) -> Array:
        mean = 1 / self.rates
        mean[self._used] *= np.exp([logs[-1] - self._stages[-1][-1] for logs in self._repeated])
        return mean

    @property
    def covariance(self) -> Array:
        covariance = np.diag(self.rates**-2.0)
        for m, once in zip(self._used, self._repeated, strict=True):
            for n in self._used[self._used >= m]:
                second = (
                    (1 + (m == n))
                    * np.exp(self._with(once, n)[-1] - self._stages[-1][-1])
                    / (self.rates[m] * self.rates[n])
                )
                covariance[m, n] = covariance[n, m] = second - self.mean[m] * self.mean[n]
        return covariance

    @property
    def mean_probability(self) -> float:
        return float(np.exp(ExactPosterior(self.a + 1, self.b, self.z, self.rates).log_marginal - self.log_marginal))

    def draws(self, size: int, rng: np.random.Generator) -> Array:
        """Independent draws: how many moves each variable took, last first, and then each variable."""
        draws, taken = rng.standard_exponential((size, len(self.z))) / self.rates, np.full(size, self.b)
        for m, logs in zip(self._used[::-1], self._stages[-2::-1], strict=True):
            cumulative = np.logaddexp.accumulate(self._terms(logs, m)[0])
            before = np.searchsorted(cumulative, cumulative[taken] - rng.standard_exponential(size))
            shape = self.a + self.rates[m] / self.z[m] + before
            log_gamma = np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(size) / shape
            draws[:, m], taken = (
                np.logaddexp(0, np.log(rng.standard_gamma(taken - before + 1.0)) - log_gamma) / self.z[m],
                before,
            )
        return draws
