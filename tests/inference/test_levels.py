"""Default tests hold their level where units differ, or few inform a contrast. The full study is in benchmarks."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, simulate_rows

MATRIX = np.array([[0.7, 0.3], [0.4, 0.6]])


def rows_of_units_that_differ(size, length, spread, rng):
    shifts = rng.normal(0, spread, (size, 1, 1)) * [0, 1]
    return simulate_rows(special.softmax(np.log(MATRIX) + shifts, axis=2), length, rng)


def with_groups(rows, groups, **options):
    return long_panel(long_frame(rows)[["id", "t", "y"]].assign(g=np.repeat(groups, rows.shape[1])), **options)


def three_tests(panel, **errors):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Separation|The tests of")
        fit = mm.RegressionTPM(panel, "C(g)").fit(**errors)
        wald = fit.wald_test_terms().table.loc["C(g)", "pvalue"]
    homogeneity = mm.homogeneity_test(panel, "g", nrep=0, **errors)
    return wald, homogeneity.pvalue, mm.lr_test(mm.MarkovChain(panel).fit(), fit).pvalue


def assert_uniform(pvalues):
    for column in np.transpose(pvalues):
        assert stats.kstest(column, "uniform").pvalue > 0.005
        assert stats.binomtest(int((column <= 0.05).sum()), len(column), 0.05).pvalue > 0.005


def test_a_coin_flip_for_each_man_is_not_significant(union_frame):
    rng, rows = np.random.default_rng(0), union_frame["union"].to_numpy().reshape(545, 8)
    assert_uniform([three_tests(with_groups(rows, rng.integers(2, size=545))) for _ in range(200)])


@pytest.mark.parametrize(("spread", "errors"), [(0, {"cov_type": "robust"}), (1, {})])
def test_fifty_regions(spread, errors):
    rng, regions = np.random.default_rng(0), np.arange(1_000) % 50
    panels = (with_groups(rows_of_units_that_differ(1_000, 10, spread, rng), regions) for _ in range(20))
    assert_uniform([three_tests(panel, **errors) for panel in panels])


@pytest.mark.parametrize(("spread", "errors"), [(0, {"cov_type": "robust"}), (0.8, {})])
def test_a_dummy_that_three_units_hold(spread, errors):
    rng, holders = np.random.default_rng(0), np.arange(500) < 3
    panels = (with_groups(rows_of_units_that_differ(500, 30, spread, rng), holders) for _ in range(80))
    assert_uniform([three_tests(panel, **errors) for panel in panels])


@pytest.mark.parametrize("size", [2, 3, 5, 10])
def test_intervals_cover_with_few_weighted_units(size):
    rng, covered = np.random.default_rng(size), []
    for _ in range(150):
        panel = mm.Panel.from_wide(rows_of_units_that_differ(size, 50, 0, rng), weights=rng.uniform(1, 3, size))
        ends = mm.MarkovChain(panel).fit().conf_int().loc[["p[0,1]", "p[1,0]"]]
        covered += [ends.iloc[0, 0] <= 0.3 <= ends.iloc[0, 1], ends.iloc[1, 0] <= 0.4 <= ends.iloc[1, 1]]
    assert np.mean(covered) >= 0.92


def test_tests_of_a_covariate_that_clusters_share():
    rng, pvalues = np.random.default_rng(0), []
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(400) // 10}}
    for _ in range(60):
        shifts = np.repeat(rng.normal(0, 0.5, 40), 10)[:, None, None] * [0, 1]
        rows = simulate_rows(special.softmax(np.log(MATRIX) + shifts, axis=2), 6, rng)
        pvalues.append(three_tests(with_groups(rows, np.arange(400) // 10 % 2), **errors))
    assert_uniform(pvalues)


def test_a_given_matrix_when_units_differ():
    rng = np.random.default_rng(0)
    truth = mm.MarkovChain(mm.Panel.from_wide(rows_of_units_that_differ(200_000, 15, 1, rng))).fit().transition_matrix()
    panels = (mm.Panel.from_wide(rows_of_units_that_differ(100, 15, 1, rng)) for _ in range(150))
    assert_uniform([[mm.matrix_test(panel, truth).pvalue] for panel in panels])


def test_the_three_tests_agree_on_many_units():
    rng = np.random.default_rng(3)
    panel = with_groups(rows_of_units_that_differ(20_000, 8, 1, rng), rng.integers(4, size=20_000))
    _, homogeneity, ratio = three_tests(panel)
    assert homogeneity == pytest.approx(ratio, rel=0.02)
    # Rao and Scott's test, from the two covariances of the tested coefficients.
    fit = mm.RegressionTPM(panel, "C(g)").fit()
    tested = fit.params.filter(like="C(g)").index
    effects = np.linalg.solve(fit.normalized_cov_params.loc[tested, tested], fit.covjhj.loc[tested, tested])
    df = effects.trace() ** 2 / (effects @ effects).trace()
    statistic = 2 * (fit.llf - mm.MarkovChain(panel).fit().llf)
    assert ratio == pytest.approx(stats.chi2.sf(statistic / effects.trace() * df, df), rel=2e-3)


def test_a_likelihood_ratio_takes_the_design_effect_of_what_it_tests():
    frame = long_frame(rows_of_units_that_differ(4_000, 15, 1.2, np.random.default_rng(0)))
    panel = long_panel(frame.assign(dollars=1e6 * frame["z"] + 3e7))
    for restricted, full, term in [("z", "z + x", "x"), ("x", "x + dollars", "dollars"), ("I(2 * z)", "g + z", "g")]:
        small, large = (mm.RegressionTPM(panel, formula).fit() for formula in (restricted, full))
        tested = large.params.filter(regex=rf"{term}(\[T.b\])?]").index
        effects = np.linalg.solve(large.normalized_cov_params.loc[tested, tested], large.covjhj.loc[tested, tested])
        assert f"design effect of {effects.trace() / 2:.2f}" in mm.lr_test(small, large).method


def test_a_mixtures_likelihood_ratio_agrees_with_its_wald_test_under_clusters():
    rows = mixed_rows(1_500, 8)
    # Neighbours after this sort are alike, so a covariate that they share has a large design effect.
    rows = rows[np.argsort((np.diff(rows) != 0).sum(axis=1), kind="stable")]
    clusters = np.arange(1_500) // 10
    panel = with_groups(rows, np.random.default_rng(0).normal(size=150)[clusters])
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    full = mm.FiniteMarkovMixture(panel, 2, membership="g").fit(**errors)
    wald = full.wald_test_terms().table.loc["g", "pvalue"]
    assert_allclose(mm.lr_test(mm.FiniteMarkovMixture(panel, 2).fit(), full).pvalue, wald, atol=0.02)
    with pytest.raises(ValueError, match="takes the units as independent"):
        mm.lr_test(mm.MarkovChain(panel).fit(), full)
