"""The paper's equations 8 to 12 for one group and two states, without their alternating sums.

The likelihood is U^a (1 - U)^b with U = exp(-z @ beta), a product of independent Beta(rate / z, 1) variables. Since
1 - UV = (1 - U) + U (1 - V), each variable in turn takes some of the b moves, and all terms are positive.

A stage holds log K[k] for k from 0 to b. K[k] is the mean of U^a (1 - U)^k for the product U of the variables so far,
times C(a + k, k). One more variable, with s = rate / z, turns K into

    K'[k] = sum over j <= k of K[j] s / (s + a + j) R[j] / R[k],    R[k] = product over 0 < i <= k of 1 + s / (a + i),

in which the earlier variables took j of the k moves.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from memarkov.aliases import Array

# A stage has an entry for each move to the reference. With more moves than this, the posterior is simulated instead.
CLOSED_FORM_UP_TO = 5_000_000


@dataclass(frozen=True)
class ExactPosterior:
    """The posterior of the coefficients under independent exponential priors.

    Attributes
    ----------
    a : int
        The number of modelled moves.
    b : int
        The number of moves to the reference.
    z : array (coefficients,)
        The group's covariates, none negative.
    rates : array (coefficients,)
        The rates of the priors.
    """

    a: int
    b: int
    z: Array
    rates: Array

    @cached_property
    def _used(self) -> Array:
        """The coefficients that the likelihood depends on. The others keep their priors."""
        return np.flatnonzero(self.z)

    def _terms(self, stage: Array, m: int) -> tuple[Array, Array]:
        """For the variable of coefficient m, the logs of K[j] s / (s + a + j) R[j], and of R."""
        s = self.rates[m] / self.z[m]
        a_plus_j = self.a + np.arange(self.b + 1.0)
        log_products = np.append(0, np.log1p(s / a_plus_j[1:]).cumsum())
        return stage - np.log1p(a_plus_j / s) + log_products, log_products

    def _next_stage(self, stage: Array, m: int) -> Array:
        log_terms, log_products = self._terms(stage, m)
        return np.logaddexp.accumulate(log_terms) - log_products

    @cached_property
    def _stages(self) -> list[Array]:
        """The stage before any variable, when no move can have been taken, and the stage after each."""
        stages = [np.append(0, np.full(self.b, -np.inf))]
        for m in self._used:
            stages.append(self._next_stage(stages[-1], m))
        return stages

    @property
    def log_marginal(self) -> float:
        """The log of the prior mean of the likelihood, which is K[b] / C(a + b, b)."""
        last_stage = self._stages[-1]
        return float(last_stage[self.b] + special.betaln(self.a + 1, self.b + 1) + np.log1p(self.a + self.b))

    @cached_property
    def _repeated(self) -> list[Array]:
        """For each used coefficient, the last stage with its variable included once more.

        An exponential density times (rate * beta) is the density of a sum of two such variables. So a posterior moment
        is a ratio of marginal likelihoods, with a variable repeated for each factor.
        """
        return [self._next_stage(self._stages[-1], m) for m in self._used]

    def _log_ratio(self, stage: Array) -> float:
        """The log of the marginal likelihood that `stage` gives, over the true one."""
        return stage[self.b] - self._stages[-1][self.b]

    @cached_property
    def mean(self) -> Array:
        """An array (coefficients,)."""
        mean = 1 / self.rates
        mean[self._used] *= np.exp([self._log_ratio(stage) for stage in self._repeated])
        return mean

    @property
    def covariance(self) -> Array:
        """An array (coefficients, coefficients)."""
        covariance = np.diag(self.rates**-2.0)
        for m, with_m_repeated in zip(self._used, self._repeated, strict=True):
            for n in self._used[self._used >= m]:
                ratio = np.exp(self._log_ratio(self._next_stage(with_m_repeated, n)))
                second_moment = ratio / (self.rates[m] * self.rates[n])
                if m == n:
                    # The density times (rate * beta) ** 2 is twice that of a sum of three.
                    second_moment *= 2
                covariance[m, n] = second_moment - self.mean[m] * self.mean[n]
                covariance[n, m] = covariance[m, n]
        return covariance

    @property
    def mean_probability(self) -> float:
        """The posterior mean of U, which is the probability of one more modelled move."""
        with_one_more = replace(self, a=self.a + 1)
        return float(np.exp(with_one_more.log_marginal - self.log_marginal))

    def draws(self, size: int, rng: np.random.Generator) -> Array:
        """Independent draws (size, coefficients).

        From the last variable to the first, it draws how many moves j of the remaining k the earlier ones took.
        Given that, the variable is Beta(a + s + j, k - j + 1).
        """
        draws = rng.standard_exponential((size, len(self.z))) / self.rates
        remaining = np.full(size, self.b)
        stages_before = self._stages[:-1]
        for m, stage in zip(self._used[::-1], stages_before[::-1], strict=True):
            log_terms, _ = self._terms(stage, m)
            log_cumulative = np.logaddexp.accumulate(log_terms)
            # Minus an exponential is the log of a uniform.
            taken_before = np.searchsorted(log_cumulative, log_cumulative[remaining] - rng.standard_exponential(size))
            # The variable is G / (G + H) for two gammas. G may have a tiny shape, so it is drawn in logs.
            shape = self.a + self.rates[m] / self.z[m] + taken_before
            log_g = np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(size) / shape
            log_h = np.log(rng.standard_gamma(remaining - taken_before + 1.0))
            draws[:, m] = np.logaddexp(0, log_h - log_g) / self.z[m]
            remaining = taken_before
        return draws
