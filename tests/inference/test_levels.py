"""Default tests hold their level where units differ, or few inform a contrast. The full study is in benchmarks."""

import re
import warnings

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import memarkov as mm
from memarkov.inference import bartlett
from memarkov.variance.draws import Draws
from memarkov.variance.moves import Moves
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


def reported(test, what):
    return float(re.search(rf"{what} of (\d+\.\d+)", test.method)[1])


def residuals_and_risks(rows, n_states):
    """Each unit's Pearson residuals under one chain, by origin and destination, and its moves from each origin."""
    counts = np.eye(n_states**2)[n_states * rows[:, :-1] + rows[:, 1:]].sum(axis=1).reshape(-1, n_states, n_states)
    risks = counts.sum(axis=2, keepdims=True)
    chances = counts.sum(axis=0) / risks.sum(axis=0)
    return (counts - risks * chances) / np.sqrt(chances), risks


@pytest.mark.parametrize("n_states", [2, 3, 13])
@pytest.mark.parametrize("per_cluster", [None, 4])
def test_the_correlation_of_residuals_and_risks_matches_its_definition(n_states, per_cluster):
    rows = mixed_rows(400, 30, n_states)
    residuals, risks = residuals_and_risks(rows, n_states)
    clusters = None
    if per_cluster:
        clusters = np.arange(400) // per_cluster
        residuals = residuals.reshape(-1, per_cluster, n_states, n_states).sum(axis=1)
        risks = risks.reshape(-1, per_cluster, n_states, 1).sum(axis=1)
    products = ((residuals * risks).sum(axis=0) ** 2).sum(axis=1)
    by_origin = products / (residuals**2).sum(axis=(0, 2)) / (risks**2).sum(axis=(0, 2))
    panel = mm.Panel.from_wide(rows)
    tallies = Moves.of(panel).tally(np.arange(400) % 3, 3, Draws(panel, clusters))
    expected = np.average(by_origin, weights=risks.sum(axis=(0, 2)))
    assert bartlett.squared_risk_correlation(tallies, n_states) == pytest.approx(expected)


def test_the_bartlett_factor_of_three_units_against_its_formula_and_a_simulation():
    rows = rows_of_units_that_differ(300_000, 12, 1, np.random.default_rng(0))
    residuals, risks = residuals_and_risks(rows, 2)
    test = mm.homogeneity_test(with_groups(rows[:20_000], np.arange(20_000) < 3), "g", nrep=0)
    # The reference F has a mean of about 1 + 2 / df itself, and the statistic is divided by the rest.
    df_denom = float(re.search(r"F\(.*, (.*)\)", test.method).group(1))
    factor = reported(test, "factor") * (1 + 2 / df_denom)
    # The group has no trust, and the others no leverage, so the factor is 1 + 2 r^2 / m.
    products = ((residuals * risks).sum(axis=0) ** 2).sum(axis=1)
    squared_correlation = products / (residuals**2).sum(axis=(0, 2)) / (risks**2).sum(axis=(0, 2))
    leverage = (risks[:3] ** 2).sum(axis=0) / risks[:3].sum(axis=0) ** 2
    assert factor == pytest.approx(1 + 2 * squared_correlation.mean() * leverage.mean(), abs=0.01)

    # Pearson's statistic over its design effects, in 100,000 such groups.
    pairs = risks * (risks - 1)
    correlation = ((residuals**2).sum(axis=2, keepdims=True) - risks).sum(axis=0) / pairs.sum(axis=0)
    group_risks = risks.reshape(-1, 3, 2, 1).sum(axis=1).clip(min=1)
    pearson = (residuals.reshape(-1, 3, 2, 2).sum(axis=1) ** 2 / group_risks).sum(axis=(1, 2))
    effects = (1 + correlation * pairs.reshape(-1, 3, 2, 1).sum(axis=1) / group_risks).sum(axis=(1, 2))
    excess = (pearson / effects).mean() - 1
    # The factor is of first order in 1 / 3, so it accounts for most of the excess and not for all.
    assert factor - 1 == pytest.approx(excess, rel=1 / 3)


def test_only_a_group_that_borrows_its_design_effect_gets_a_bartlett_factor():
    rows = rows_of_units_that_differ(600, 12, 1, np.random.default_rng(0))
    rare = with_groups(rows, np.arange(600) < 3)
    ratio = mm.lr_test(mm.MarkovChain(rare).fit(), mm.RegressionTPM(rare, "g").fit())
    homogeneity = mm.homogeneity_test(rare, "g", statistic="lr", nrep=0)
    assert reported(ratio, "factor") == reported(homogeneity, "factor") > 1.05
    df_num, df_denom = map(float, re.search(r"F\((.*), (.*)\)", ratio.method).groups())
    scale = ratio.df * reported(ratio, "design effect") * reported(ratio, "factor")
    assert ratio.pvalue == pytest.approx(stats.f.sf(ratio.statistic / scale, df_num, df_denom), rel=0.02)
    assert "Bartlett" not in mm.homogeneity_test(rare, "g", cov_type="nonrobust").method
    assert "Bartlett" not in mm.homogeneity_test(with_groups(rows, np.arange(600) % 30), "g").method


def test_a_dask_frame_gets_the_same_bartlett_factor():
    frame = long_frame(rows_of_units_that_differ(300, 12, 1, np.random.default_rng(0))).assign(g=lambda f: f["id"] < 3)
    tests = []
    for panel in (long_panel(frame), long_panel(dd.from_pandas(frame, npartitions=3))):
        tests.append(mm.lr_test(mm.MarkovChain(panel).fit(), mm.RegressionTPM(panel, "g").fit()))
    assert "Bartlett" in tests[0].method and tests[1].pvalue == pytest.approx(tests[0].pvalue)


def test_many_small_groups_of_alike_units_have_no_design_effect():
    # Every other state is 0, so each unit is at risk four times whatever it does, and the sandwich is unbiased.
    rows = np.zeros((30_000, 8), dtype=int)
    rows[:, 1::2] = np.random.default_rng(0).integers(1, 3, size=(30_000, 4))
    test = mm.homogeneity_test(with_groups(rows, np.arange(30_000) % 6_000), "g", nrep=0)
    assert reported(test, "design effect") == pytest.approx(1, abs=0.015) and test.pvalue > 0.01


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
