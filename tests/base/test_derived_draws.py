"""The draws that `derive` keeps."""

import numpy as np
import pandas as pd

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

PANEL = long_panel(long_frame(mixed_rows(60, 4)))


def test_a_posterior_keeps_labelled_draws():
    fit = mm.RegressionTPM(PANEL, "1").fit_bayes()
    derived = fit.derive(lambda r: r.transition_matrix(), nrep=50)
    leaving = 1 / (1 + np.exp(-fit.draws["b[0,1,Intercept]"][:50]))
    np.testing.assert_allclose(derived.draws[0, 1], leaving)
    pd.testing.assert_series_equal(derived.draws.mean(), derived.summary_frame()["estimate"], check_names=False)
    single = fit.derive(lambda r: r.transition_matrix().loc[0, 1], nrep=50)
    pd.testing.assert_series_equal(single.draws, derived.draws[0, 1], check_names=False)


def test_a_bootstrap_keeps_the_resamples_that_gave_a_value():
    fit = mm.MarkovChain(PANEL).fit()
    resamples = fit.bootstrap(20, rng=0).draws["p[0,1]"]

    def unless_highest(results):
        if results.params["p[0,1]"] == resamples.max():
            raise ValueError
        return {"leaving": results.params["p[0,1]"]}

    derived = fit.derive(unless_highest, method="bootstrap", nrep=20, rng=0)
    pd.testing.assert_series_equal(derived.draws["leaving"], resamples[resamples < resamples.max()], check_names=False)
    assert derived.failures == 20 - len(derived.draws) > 0
    assert fit.derive(unless_highest).draws is None
