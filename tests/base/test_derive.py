import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows


def test_a_proportion_gets_its_logit_interval(union):
    fit = mm.MarkovChain(union).fit(cov_type="nonrobust")
    table = fit.derive(lambda r: r.transition_matrix()).summary_frame()
    assert_allclose(table.loc[(0, 1)], fit.summary_frame().loc["p[0,1]"], rtol=1e-6)
    counts = union.transition_counts().loc[0]
    odds = counts[1] / counts[0] * np.exp(np.array([-1, 1]) * stats.norm.isf(0.025) * np.sqrt((1 / counts).sum()))
    assert_allclose(table.loc[(0, 1), ["lower", "upper"]], odds / (1 + odds), rtol=1e-6)


def test_a_zero_count_gets_clopper_and_pearsons_bound():
    fit = mm.MarkovChain(mm.Panel.from_sequences([list("AAAAB"), list("BBACA"), list("CAAAB"), list("CCBBB")])).fit()
    bound = stats.binomtest(0, 4).proportion_ci().high
    assert fit.conf_int().loc["p[B,C]"].tolist() == pytest.approx([0, bound])
    for method in ("delta", "bootstrap"):
        zero = fit.derive(lambda r: r.transition_matrix().loc["B", "C"], method=method, nrep=50, rng=0)
        assert (zero.lower, zero.upper) == pytest.approx((0, bound)) and np.isnan(zero.std_error)
    ends = fit.derive(lambda r: r.occupancy(4)).conf_int()
    assert ((ends >= 0) & (ends <= 1)).all(axis=None)
    assert fit.bse.isna().sum() == 1 and "p[B,C] = 0" in str(fit.summary())
    with pytest.raises(ValueError, match="on a boundary"):
        fit.t_test("p[B,C] = 0.1")


@pytest.mark.parametrize(
    "build",
    [mm.MatrixBetaMixture, mm.AdditiveME, lambda p: mm.FiniteMarkovMixture(p, 2), lambda p: mm.RegressionTPM(p, "z")],
)
def test_delta_and_bootstrap_agree(build):
    fit = build(long_panel(long_frame(mixed_rows(1500)))).fit(cov_type="robust")

    def quantities(results):
        time = results.expected_time(4)
        return {"difference": time[1] - time[0], "ratio": time[1] / time[0]}

    delta, resampled = fit.derive(quantities), fit.derive(quantities, method="bootstrap", nrep=200, rng=0)
    assert_allclose(resampled.std_error, delta.std_error, rtol=0.2)
    assert_allclose(resampled.conf_int(), delta.conf_int(), atol=0.6 * delta.std_error.max())


def test_cross_validation_by_hand():
    rows = mixed_rows(12, 30)
    scores = mm.cross_validate(mm.MarkovChain(mm.Panel.from_wide(rows)), folds=12).scores
    by_hand = [
        mm.MarkovChain(mm.Panel.from_wide(np.delete(rows, i, axis=0))).fit().logpmf(mm.Panel.from_wide(rows[[i]]))[0]
        for i in range(12)
    ]
    assert_allclose(scores, by_hand)
    assert mm.cross_validate(mm.MarkovChain(mm.Panel.from_sequences([[0, 0], [0, 0], [0, 1]])), folds=3).impossible == 1
