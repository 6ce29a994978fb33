"""The bootstrap of clusters."""

import copy
import pickle
from functools import cache, partial

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, simulate_rows

BY_SCHOOL = {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}


@cache
def schools():
    """Sixty schools of ten pupils. Each school has its own matrix."""
    rng = np.random.default_rng(0)
    leaving = rng.uniform(0.05, 0.6, (60, 2, 1))
    matrices = np.where(np.eye(2, dtype=bool), 1 - leaving, leaving)
    frame = long_frame(simulate_rows(np.repeat(matrices, 10, axis=0), 8, rng))
    frame["school"] = frame["id"] // 10
    return frame


def three_schools(**weights):
    """Only school 0 starts in state 0, and so on, so that the shares of the first state say who was drawn."""
    school = np.repeat([0, 1, 2], [10, 17, 31])
    rng = np.random.default_rng(0)
    rows = np.column_stack([school, rng.integers(3, size=(len(school), 9))])
    frame = long_frame(rows)
    frame["school"] = school[frame["id"]]
    frame["w"] = 1 + frame["id"] % 4
    return long_panel(frame, **weights), frame.query("t == 0")


@pytest.mark.parametrize("weights", [{}, {"weights": "w"}, {"freq_weights": "w"}])
def test_whole_clusters_are_drawn_with_equal_chances(weights):
    panel, units = three_schools(**weights)
    totals = np.bincount(units["school"], units["w"] if weights else None)
    # Every way to draw three schools from three.
    ways = np.array([(a, b, 3 - a - b) for a in range(4) for b in range(4 - a)])
    possible_shares = ways * totals / (ways @ totals)[:, None]

    draws = mm.MarkovChain(panel).fit(**BY_SCHOOL).bootstrap(300, rng=0).draws
    shares = draws[["initial[1]", "initial[2]"]].to_numpy()
    distances = np.abs(shares[:, None] - possible_shares[:, 1:]).max(axis=2)
    assert len(draws) == 300
    assert distances.min(axis=1).max() < 1e-12
    drawn = ways[distances.argmin(axis=1)]
    # The number of times that a school is drawn is binomial, with a mean of 1 and a variance of 2/3.
    assert_allclose(drawn.mean(axis=0), 1, atol=0.15)
    assert_allclose(drawn.var(axis=0), 2 / 3, atol=0.15)


def test_the_spread_is_that_of_statsmodels_clustered_errors_and_exceeds_that_by_unit():
    pairs = adjacent_pairs(schools())
    pairs["left"] = (pairs["y"] != pairs["origin"]).astype(float)
    shares_leaving = smf.ols("left ~ 0 + C(origin)", pairs)
    model = mm.MarkovChain(long_panel(schools()), conditional=True)
    by_school = model.fit(**BY_SCHOOL).bootstrap(400, rng=0).std
    by_unit = model.fit().bootstrap(400, rng=0).std
    for spread, groups in ((by_school, "school"), (by_unit, "id")):
        theirs = shares_leaving.fit(cov_type="cluster", cov_kwds={"groups": pairs[groups]})
        assert_allclose(spread[["p[0,1]", "p[1,0]"]], theirs.bse, rtol=0.1)
    assert (by_school > 1.5 * by_unit).all()


@pytest.mark.parametrize("build", [mm.MatrixBetaMixture, partial(mm.RegressionTPM, formula="x")])
def test_the_spread_of_other_models_matches_their_clustered_errors(build):
    model = build(long_panel(schools()))
    clustered = model.fit(**BY_SCHOOL)
    result = clustered.bootstrap(100, rng=0)
    differs = clustered.bse > 1.5 * model.fit().bse
    assert result.failures == 0
    assert differs.sum() >= 2
    assert_allclose(result.std[differs], clustered.bse[differs], rtol=0.2)


def test_derive_resamples_the_same_clusters():
    fit = mm.MarkovChain(long_panel(schools())).fit(**BY_SCHOOL)
    derived = fit.derive(lambda results: results.params, method="bootstrap", nrep=30, rng=1)
    assert_allclose(derived.std_error, fit.bootstrap(30, rng=1).std)


def test_a_bootstrap_can_be_copied_and_pickled():
    result = mm.MarkovChain(long_panel(schools())).fit(**BY_SCHOOL).bootstrap(3, rng=0)
    for other in (copy.copy(result), pickle.loads(pickle.dumps(result))):
        assert other.draws.equals(result.draws)
        assert other.failures == result.failures
