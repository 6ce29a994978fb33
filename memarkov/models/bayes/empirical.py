"""Hyperparameters by maximum marginal likelihood."""

import numpy as np
from scipy import optimize

from memarkov.aliases import Array
from memarkov.models.bayes.priors import BlockPrior
from memarkov.models.bayes.target import Target
from memarkov.numerics.arrays import softmax
from memarkov.numerics.monte_carlo import AccuracyError, Sample
from memarkov.report.alerts import progress

# How far a log scale may fall from its start. At this limit the coefficient is in effect zero.
VANISHED = -16.0
_LARGEST = 9.0


def maximize_marginal(targets: list[Target], rng: np.random.Generator) -> Array:
    """The shift h of the priors' hyperparameters that makes the data most probable."""
    h = np.zeros(targets[0].prior.scale_map.shape[1])
    if all(target.exact() for target in targets):
        for block in dict.fromkeys(target.block for target in targets):
            own = [target for target in targets if target.block is block]
            used = own[0].prior.scale_map.any(axis=0)
            h[used] = _exact_optimum(own, own[0].prior.scale_map[:, used].argmax(axis=1))
        return h
    quiet = 0
    for _ in progress(range(60), "Empirical Bayes"):
        here = [target.shifted(h) for target in targets]
        # A truncated prior's normalising constant is the marginal likelihood of no data, with a minus sign.
        signed = [(1, t) for t in here] + [(-1, t.without_data()) for t in here if t.truncates]
        size = 8_000 if len(signed) <= 8 else 2_000
        samples = [(sign, target.prior, target.quick_sample(rng, size)) for sign, target in signed]
        # A step chosen on a sample gains from its noise, so the other half of the sample judges it.
        step = _Reweighted(samples, 0).best_step(h)
        gain = _Reweighted(samples, 1).evaluate(step)[0]
        h, quiet = h + step * (gain > 0), quiet + 1 if gain < max(0.01, 0.002 * len(h)) else 0
        if quiet == 3:
            return h
    raise AccuracyError("The hyperparameters did not settle in 60 rounds. Use fit_bayes with a prior of your choice.")


def _exact_optimum(targets: list[Target], owner: Array) -> Array:
    """The optimum over the prior means, in which zero (an infinite rate) is an ordinary bound.

    `owner` numbers the rate that each coefficient takes.
    """
    exact = [posterior for target in targets if (posterior := target.exact())]
    reach = np.max([posterior.z for posterior in exact], axis=0)
    leaders = np.unique(owner, return_index=True)[1]
    reach, start = np.where(reach > 0, reach, 1)[leaders], targets[0].prior.scale[leaders]

    def loss(means: Array) -> tuple[float, Array]:
        rates = (reach / means)[owner]
        fits = [type(posterior)(posterior.a, posterior.b, posterior.z, rates) for posterior in exact]
        return -sum(fit.log_marginal for fit in fits), -np.bincount(
            owner, np.sum([rates * fit.mean - 1 for fit in fits], axis=0)
        ) / means

    bounds = np.column_stack([start * reach * np.exp(VANISHED), np.full(len(start), np.exp(_LARGEST))])
    guesses = [
        np.full(len(start), 0.5),
        np.where(np.arange(len(start)) == 0, 1.5, 0.02),
        np.where(np.arange(len(start)) == 0, 0.02, 1.0),
    ]
    options = {"ftol": 1e-14, "gtol": 1e-7, "maxiter": 2_000}
    best = min(
        (optimize.minimize(loss, guess.clip(*bounds.T), jac=True, bounds=bounds, options=options) for guess in guesses),
        key=lambda fit: fit.fun,
    )
    if np.abs((best.x - (best.x - best.jac).clip(*bounds.T)) * best.x).max() > 1e-2:
        raise AccuracyError(
            "The rates did not reach a maximum of the marginal likelihood. Use fit_bayes with rates of your choice."
        )
    return np.log(best.x / reach / start)


class _Reweighted:
    """The marginal likelihood near the current priors, from posterior samples reweighted by the change in prior."""

    def __init__(self, samples: list[tuple[int, BlockPrior, Sample]], half: int) -> None:
        self.parts = []
        for sign, prior, sample in samples:
            points, weights = np.array_split(sample.flat, 2)[half], np.array_split(sample.weights, 2)[half]
            points, weights = points[weights > 0], weights[weights > 0] / weights.sum()
            self.parts.append((sign, prior, points, np.log(weights) - prior.log_density(points)))

    def evaluate(self, step: Array) -> tuple[float, Array, float]:
        """The gain, its gradient, and the smallest effective sample behind it."""
        gain, gradient, least = 0.0, np.zeros(len(step)), np.inf
        for sign, prior, points, logs in self.parts:
            moved = prior.shifted(step)
            weights, total = softmax(logs + moved.log_density(points), 0)
            gain, gradient = (gain + sign * float(total), gradient + sign * moved.hyper_gradient(points, weights))
            least = min(least, 1 / (weights @ weights))
        return gain, gradient, least

    def best_step(self, h: Array) -> Array:
        """The best step that the samples can vouch for."""
        bounds = np.column_stack([np.maximum(VANISHED - h, -1.0), np.minimum(_LARGEST - h, 0.7)])

        def loss(step: Array) -> tuple[float, Array]:
            gain, gradient, _ = self.evaluate(step)
            return -gain, -gradient

        step = optimize.minimize(
            loss, np.zeros(len(h)), jac=True, bounds=bounds, options={"maxiter": 15, "ftol": 1e-5}
        ).x
        while self.evaluate(step)[2] < 150:
            step = 0.7 * step
        return step
