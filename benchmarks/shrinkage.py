"""Does empirical Bayes beat maximum likelihood on thin groups, as Alamuti and Meshkani claim?

    python -m benchmarks.shrinkage

Twelve segments have transition probabilities drawn from one beta law. Half have 4 moves from each origin and
half have 100. The table gives the mean squared error of the estimated probabilities.
"""

import warnings

import numpy as np
import pandas as pd

import memarkov as mm

SIZES = np.repeat([4, 100], 6)


def errors(rng):
    truth = rng.beta(6, 14, (len(SIZES), 2))
    moved = rng.binomial(SIZES[:, None], truth)
    index = pd.MultiIndex.from_product([range(len(SIZES)), [0, 1], [0, 1]], names=["segment", "from", "to"])
    frame = pd.DataFrame({"n": np.stack([moved, SIZES[:, None] - moved], axis=2).ravel()}, index).reset_index()
    panel = mm.Panel.from_counts(frame, origin="from", destination="to", count="n")
    paper, logit = (mm.RegressionTPM(panel, "C(segment)", link=link, reference=1) for link in ("neglog", "logit"))
    fits = {
        "maximum likelihood": logit.fit(),
        "empirical Bayes, exponential prior": paper.fit_empirical_bayes(mm.ExponentialPrior(), by_group=True),
        "empirical Bayes, normal prior, joint": logit.fit_empirical_bayes(),
    }
    squared = {
        name: (fit.transition_matrices()[0].to_numpy().reshape(-1, 2) - truth) ** 2 for name, fit in fits.items()
    }
    return pd.DataFrame(
        {
            name: {"thin": values[SIZES < 10].mean(), "thick": values[SIZES > 10].mean()}
            for name, values in squared.items()
        }
    ).T


def main(replicates=100):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    print((sum(errors(rng) for _ in range(replicates)) / replicates).round(4))


if __name__ == "__main__":
    main()
