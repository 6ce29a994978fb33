import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm
from memarkov.likelihood.links import LINKS
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows

FRAME = long_frame(mixed_rows(200))
PAIRS = adjacent_pairs(FRAME)


def probit(formula, frame=FRAME, **options):
    return mm.RegressionTPM(long_panel(frame), formula, link="probit", conditional=True, **options)


def stock(formula, pairs, **options):
    return smf.probit(formula, pairs).fit(disp=False, tol=1e-12, **options)


@pytest.mark.parametrize("reference", [None, 0])
def test_each_origin_matches_statsmodels(reference):
    fit = probit("g + x", reference=reference).fit(cov_type="nonrobust")
    effects = fit.marginal_effects().summary_frame()
    llf = 0
    for origin, pairs in PAIRS.groupby("origin"):
        modelled = 1 - int(origin) if reference is None else 1
        theirs = stock("hit ~ g + x", pairs.assign(hit=(pairs["y"] == modelled).astype(int)))
        labels = [f"b[{origin:.0f},{modelled},{name}]" for name in theirs.params.index]
        assert_allclose(fit.params[labels], theirs.params, atol=1e-8)
        assert_allclose(fit.bse[labels], theirs.bse, rtol=1e-7)
        llf += theirs.llf
        margins = theirs.get_margeff(dummy=True)
        ours = effects.xs((origin, modelled), level=["from", "to"]).loc[["g[b]", "x"]]
        assert_allclose(ours["estimate"], margins.margeff, rtol=1e-6)
        assert_allclose(ours["std_error"], margins.margeff_se, rtol=1e-4)
    assert fit.llf == pytest.approx(llf, abs=1e-8)


def test_pooled_terms_and_the_plain_sandwich_match_statsmodels():
    fit = probit("1", pooled="x", reference=0).fit(cov_kwds={"use_correction": False})
    clusters = {"groups": PAIRS["id"], "use_correction": False}
    theirs = stock("y ~ 0 + C(origin) + x", PAIRS, cov_type="cluster", cov_kwds=clusters)
    assert_allclose(fit.params, theirs.params, atol=1e-8)
    assert_allclose(fit.bse, theirs.bse, rtol=1e-6)
    assert_allclose(fit.model.fit().bse, theirs.bse, rtol=0.05)


def test_derivatives_keep_their_digits_far_in_the_tails():
    eta = np.array([[-1e8, -1e4, -201, -199, -40, 40, 1e8]])
    counts = np.array([np.ones(7), np.zeros(7)])
    value, gradient, information = LINKS["probit"].derivatives(eta, counts)
    t = -eta[0, :5]
    assert value == pytest.approx(stats.norm.logcdf(eta).sum())
    # The asymptotic series of the normal hazard, and its derivative.
    assert_allclose(gradient[0, :5], t + 1 / t - 2 / t**3 + 10 / t**5, rtol=1e-10)
    assert_allclose(information[0, :5], 1 - 1 / t**2 + 6 / t**4 - 50 / t**6, rtol=1e-10)
    assert_allclose([gradient[0, 5:], information[0, 5:]], 0, atol=1e-300)


def test_separation_is_named_and_leaves_the_other_errors():
    frame = FRAME.copy()
    in_b = frame["g"] == "b"
    frame.loc[in_b, "y"] = frame[in_b].groupby("id")["y"].cummax()
    with pytest.warns(PerfectSeparationWarning, match="1 -> 0 where g = b"):
        fit = probit("g + x", frame).fit(cov_type="nonrobust")
    assert fit.bse.index[fit.bse.isna()].tolist() == ["b[1,0,g[T.b]]"]
    theirs = stock("I(1 - y) ~ x", adjacent_pairs(frame).query("origin == 1 and g == 'a'"))
    assert_allclose(fit.bse[["b[1,0,Intercept]", "b[1,0,x]"]], theirs.bse, rtol=1e-5)


def test_nesting_does_not_depend_on_the_reference_but_does_on_the_link():
    full = probit("x + z").fit()
    same, other = (mm.lr_test(probit("x", reference=reference).fit(), full) for reference in (None, 0))
    assert same.df == 2
    assert same.pvalue == pytest.approx(other.pvalue)
    assert mm.lr_test(mm.MarkovChain(full.model.panel, conditional=True).fit(), full).df == 4
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(mm.RegressionTPM(full.model.panel, "x", conditional=True).fit(), full)


def test_the_posterior_matches_quadrature():
    posterior = probit("1").fit_bayes()
    left = PAIRS.query("origin == 0")["y"]
    grid = np.linspace(-3, 3, 6001)
    logs = left.sum() * stats.norm.logcdf(grid) + (1 - left).sum() * stats.norm.logsf(grid) - grid**2 / 50
    mean = np.average(grid, weights=np.exp(logs - logs.max()))
    assert posterior.params["b[0,1,Intercept]"] == pytest.approx(mean, abs=1e-3)
    assert "restricted" not in str(posterior.summary())


def test_more_states_need_two_destinations_from_each():
    with pytest.raises(ValueError, match="two destinations, and there are more from 0, 1, 2"):
        probit("x", long_frame(mixed_rows(50, n=3)))
    frame = long_frame(FRAME["y"].to_numpy().reshape(200, -1).cumsum(axis=1).clip(max=2))
    fit = probit("1", frame, absorbing=[2], forbidden=[(0, 2), (1, 0)]).fit()
    assert fit.llf == pytest.approx(mm.MarkovChain(fit.model.panel, conditional=True).fit().llf)


@pytest.mark.parametrize("method", ["odds_ratios", "risk_ratios"])
def test_ratios_are_refused(method):
    with pytest.raises(ValueError, match="marginal_effects"):
        getattr(probit("x").fit(), method)()
