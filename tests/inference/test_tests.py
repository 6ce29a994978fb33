import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows, simulate_rows, with_gaps

FRAME = long_frame(with_gaps(mixed_rows(900, 5, 3), 0.1))
MATRIX = np.array([[0.7, 0.3], [0.4, 0.6]])


def one_chain(size, length, seed):
    return simulate_rows(np.tile(MATRIX, (size, 1, 1)), length, np.random.default_rng(seed))


@pytest.mark.parametrize("form", ["pearson", "lr"])
@pytest.mark.parametrize(
    ("test", "context"),
    [
        (mm.order_test, "before"),
        (mm.stationarity_test, "t"),
        (lambda p, **o: mm.homogeneity_test(p, ["g", "z"], cov_type="nonrobust", **o), "both"),
    ],
)
def test_assumption_tests_match_contingency_tables(test, context, form):
    pairs = adjacent_pairs(
        FRAME.assign(before=FRAME.groupby("id")["y"].shift(2), both=FRAME["g"] + FRAME["z"].astype(str))
    )
    tables = [pd.crosstab(part[context], part["y"]) for _, part in pairs.groupby("origin")]
    theirs = [
        stats.chi2_contingency(table, correction=False, lambda_=1 if form == "pearson" else 0) for table in tables
    ]
    ours = test(long_panel(FRAME), statistic=form)
    assert (ours.statistic, ours.df) == pytest.approx((sum(t.statistic for t in theirs), sum(t.dof for t in theirs)))
    assert ours.pvalue == pytest.approx(stats.chi2.sf(ours.statistic, ours.df)) and "Null hypothesis" in str(ours)


def test_sparse_counts_get_a_monte_carlo_p_value():
    frame = pd.DataFrame({"g": list("aabb"), "from": 0, "to": [0, 1, 0, 1], "n": [6, 1, 2, 5]})
    test = mm.homogeneity_test(mm.Panel.from_counts(frame, origin="from", destination="to", count="n"), "g")
    assert "Monte Carlo" in test.method and test.df == 1
    assert test.pvalue == pytest.approx(stats.fisher_exact([[6, 1], [2, 5]]).pvalue, abs=0.01)


def test_one_long_sequence():
    rows = one_chain(100, 2000, 0)
    assert (
        stats.kstest([mm.stationarity_test(mm.Panel.from_sequences([row])).pvalue for row in rows], "uniform").pvalue
        > 0.01
    )
    steady = rows[0].tolist()
    assert mm.stationarity_test(mm.Panel.from_sequences([steady + [0, 1] * 100])).pvalue < 1e-6


def test_a_given_matrix():
    panel = mm.Panel.from_wide(one_chain(200, 6, 1))
    counts, test = panel.transition_counts().to_numpy(), mm.matrix_test(panel, pd.DataFrame(MATRIX).iloc[::-1])
    assert (test.statistic, test.df) == (
        pytest.approx(stats.chisquare(counts, MATRIX * counts.sum(axis=1)[:, None], axis=1).statistic.sum()),
        2,
    )
    assert mm.matrix_test(panel, np.eye(2)).pvalue == 0
    with pytest.raises(ValueError, match="sum to 1"):
        mm.matrix_test(panel, MATRIX.T)


@pytest.mark.parametrize(("size", "n", "gaps"), [(40, 3, 0.1), (3000, 2, 0)])
def test_exchangeability_holds_its_level_on_mixtures(size, n, gaps):
    panels = (mm.Panel.from_wide(with_gaps(mixed_rows(size, 7, n, seed), gaps, seed)) for seed in range(100))
    assert (
        stats.kstest(
            [mm.exchangeability_test(panel, nrep=49, rng=i).pvalue - 0.01 for i, panel in enumerate(panels)], "uniform"
        ).pvalue
        > 0.01
    )


@pytest.mark.parametrize("cause", ["second-order dependence", "a trend over time"])
def test_exchangeability_has_power(cause):
    rng, rows = np.random.default_rng(0), one_chain(300, 10, 0)
    for t in range(2, 10):
        rows[:, t] = rng.random(300) < 0.15 + 0.3 * rows[:, t - 1] + (
            0.3 * rows[:, t - 2] if "order" in cause else 0.04 * t
        )
    test = mm.exchangeability_test(mm.Panel.from_wide(rows))
    assert test.pvalue < 0.01 and test.table["z"].idxmax() == cause


def test_extendibility():
    law = mm.ExchangeableDistribution.from_cov(5, {(2, 0): -0.025, (0, 2): -0.025}, m10=0.5, m01=0.5, q1=0.5)
    panel = law.sample(4000, rng=0)
    assert mm.extendibility_test(panel, nrep=39).pvalue == 1 / 40
    assert mm.extendibility_test(mm.Panel.from_wide(mixed_rows(4000, 5)), nrep=39).pvalue > 0.05
    table, derived = mm.extendibility_table(panel), mm.extendibility_table(mm.SaturatedME(panel).fit())
    assert table["violated"].all() and (np.abs(table["estimate"] - law.stay_excess()) < 3 * table["std_error"]).all()
    assert_allclose(table[["estimate", "std_error"]], derived[["estimate", "std_error"]], rtol=1e-5)


def test_goodness_of_fit(union):
    panel = mm.Panel.from_wide(mixed_rows(20_000, 4))
    chain, saturated = mm.MarkovChain(panel).fit(), mm.SaturatedME(panel).fit()
    test = mm.goodness_of_fit(chain)
    assert (test.statistic, test.df, test.method) == (
        pytest.approx(2 * (saturated.llf - chain.llf)),
        10,
        "deviance, chi-squared",
    )
    assert stats.power_divergence(test.table["observed"], test.table["expected"], lambda_=0).statistic == pytest.approx(
        test.statistic
    )
    assert mm.goodness_of_fit(mm.FiniteMarkovMixture(panel, 2).fit()).pvalue > 0.01
    for fit in (mm.MarkovChain(union).fit(), mm.RegressionTPM(union, "married").fit()):
        sparse = mm.goodness_of_fit(fit, nrep=19)
        assert sparse.pvalue == 1 / 20 and sparse.table["expected"].sum() == pytest.approx(545)
    assert mm.goodness_of_fit(mm.MarkovChain(mm.Panel.from_wide(with_gaps(one_chain(100, 5, 0)))).fit()).pvalue > 0.05


def test_likelihood_ratios(union):
    chain, two = mm.MarkovChain(union).fit(), mm.FiniteMarkovMixture(union, 2).fit()
    married = mm.RegressionTPM(union, "married").fit()
    pooled = mm.RegressionTPM(union, pooled="married", reference=0).fit()
    interior = [
        (chain, mm.MarkovChain(union, order=2).fit()),
        (chain, married),
        (pooled, married),
        (two, mm.FiniteMarkovMixture(union, 2, membership="educ").fit()),
    ]
    for small, large in [*interior, (mm.AdditiveME(union).fit(), mm.AdditiveME(union, by_start=True).fit())]:
        statistic, df = 2 * (large.llf - small.llf), large.df_model - small.df_model
        own = mm.lr_test(small, large.model.fit(cov_type="nonrobust"))
        assert own.pvalue == pytest.approx(stats.chi2.sf(statistic, df))
        default = mm.lr_test(small, large)
        assert (default.statistic, default.df) == (pytest.approx(statistic), df) and "Rao and Scott" in default.method
    for large in (two, mm.MatrixBetaMixture(union).fit(), mm.MoverStayer(union).fit()):
        test = mm.lr_test(chain, large, nrep=19)
        assert (test.pvalue, test.df) == (1 / 20, None) and "bootstrap" in test.method
    for small, large in ((married, chain), (married, mm.RegressionTPM(union, "educ + black").fit()), (married, two)):
        with pytest.raises(ValueError, match="not nested"):
            mm.lr_test(small, large)


def test_the_comparison_table(union, union_frame):
    chain = mm.MarkovChain(union).fit()
    table = mm.compare([chain, mm.MatrixBetaMixture(union).fit(), mm.MarkovChain(union, order=2).fit()])
    assert table.index.tolist() == ["MarkovChain 1", "MatrixBetaMixture", "MarkovChain 2"] and table[
        "bic_weight"
    ].sum() == pytest.approx(1)
    changed = union_frame.assign(union=union_frame["union"].where(union_frame.index != 9, 1 - union_frame["union"]))
    others = {
        "conditional=": mm.MarkovChain(union, conditional=True),
        "different data": mm.MarkovChain.from_formula("union", union_frame[8:], unit="nr"),
        "different observations": mm.MarkovChain.from_formula("union", changed, unit="nr"),
        "precedes entry": mm.RegressionTPM(union, "lag(lwage, 2)"),
    }
    for cause, model in others.items():
        with pytest.raises(ValueError, match=cause):
            mm.compare([chain, model.fit()])


def test_stationarity_of_one_sequence_matches_enumeration():
    seen = np.array([0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1])
    rows = (np.arange(2**12)[:, None] >> np.arange(13)[::-1]) & 1
    moves = np.eye(4)[2 * rows[:, :-1] + rows[:, 1:]]
    tables = moves.reshape(-1, 2, 6, 2, 2).sum(axis=2)
    own = (rows == seen).all(axis=1).argmax()
    alike = (tables.sum(axis=1) == tables[own].sum(axis=0)).all(axis=(1, 2))
    whole = tables[own].sum(axis=0)
    expected = tables.sum(axis=3, keepdims=True) * whole / whole.sum(axis=1, keepdims=True)
    pearson = ((tables - expected) ** 2 / expected.clip(min=1e-9)).sum(axis=(1, 2, 3))
    test = mm.stationarity_test(mm.Panel.from_sequences([seen]), periods=2, nrep=9_999)
    assert test.statistic == pytest.approx(pearson[own])
    assert test.pvalue == pytest.approx((pearson[alike] >= pearson[own] - 1e-9).mean(), abs=0.015)
