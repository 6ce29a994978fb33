import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, long_panel, mixed_rows

FRAME = long_frame(mixed_rows(300, n=3))


def ordinal(formula="1", frame=FRAME, weights=None, **options):
    return mm.RegressionTPM(long_panel(frame, weights=weights), formula, link="ordinal", conditional=True, **options)


def narrowing():
    """The middle state has no chance once x is above 1."""
    frame = long_frame(mixed_rows(120, n=3))
    frame["x"] = frame["x"].clip(-1.5, 1.5)
    frame.loc[(frame["y"] == 1) & (frame["x"] > 0), "y"] = 2
    return frame


def banded():
    """No move skips a state."""
    steps = np.random.default_rng(0).integers(-1, 2, (300, 6))
    steps[:, 0] = np.arange(300) % 4
    for t in range(1, 6):
        steps[:, t] = (steps[:, t - 1] + steps[:, t]).clip(0, 3)
    return long_frame(steps), [(a, b) for a in range(4) for b in range(4) if abs(a - b) > 1]


def predictors(params, origin, cuts, rows):
    """Each threshold's predictor, from the documented meaning of the names."""
    etas = []
    for k in cuts:
        eta = params.get(f"threshold[{origin},{k}]", 0) + params.get(f"threshold[{k}]", 0)
        eta -= params.get(f"shift[{origin}]", 0)
        for term in "xz":
            labels = [f"b[{origin},{term}]", f"b[{origin},>{k},{term}]", f"pooled[{term}]", f"pooled[>{k},{term}]"]
            eta = eta - sum(params.get(label, 0) for label in labels) * rows[term]
        etas.append(eta)
    return np.array(etas)


def by_scipy(names, frame, forbidden=()):
    pairs = adjacent_pairs(frame)
    states = sorted(frame["y"].unique())
    allowed = {a: [b for b in states if (a, b) not in forbidden] for a in states}
    moves = {a: {name: column.to_numpy() for name, column in own.items()} for a, own in pairs.groupby("origin")}
    ends = {"x": pairs["x"].agg(["min", "max"]).to_numpy(), "z": 0}

    def loss(values):
        total = 0
        for a, rows in moves.items():
            below = special.expit(predictors(dict(zip(names, values, strict=True)), int(a), allowed[a][:-1], rows))
            chances = np.diff(below, axis=0, prepend=0, append=1)
            total -= np.log(chances.clip(1e-12)[np.searchsorted(allowed[a], rows["y"]), range(len(rows["y"]))]).sum()
        return total / len(pairs)

    def widths(values):
        params = dict(zip(names, values, strict=True))
        return np.concatenate([np.diff(predictors(params, a, allowed[a][:-1], ends), axis=0) for a in states], None)

    start = [int(name[-2]) - 0.5 if name.startswith("threshold") else 0 for name in names]
    best = optimize.minimize(loss, start, method="SLSQP", constraints={"type": "ineq", "fun": widths}, tol=1e-13)
    return best.x, -best.fun * len(pairs)


@pytest.mark.parametrize("thresholds", ["by_origin", "shared"])
@pytest.mark.parametrize("pooled", [None, "x"])
@pytest.mark.parametrize("on_boundary", [False, True])
def test_the_fit_matches_scipy(thresholds, pooled, on_boundary):
    frame = narrowing() if on_boundary else FRAME
    fit = ordinal("z", frame, nonproportional="x", pooled=pooled, thresholds=thresholds).fit()
    params, llf = by_scipy(fit.params.index, frame)
    assert fit.converged
    assert fit.llf == pytest.approx(llf, abs=1e-6)
    assert_allclose(fit.params, params, atol=1e-4)
    if not on_boundary:
        assert fit.wald_test_terms().table.loc["x", "df_constraint"] == (2 if pooled else 6)
    notes = " ".join(str(fit.summary()).split())
    assert ("cumulative probabilities meet" in notes) == on_boundary


def test_pooled_coefficients_go_by_threshold_where_moves_are_forbidden():
    frame, forbidden = banded()
    fit = ordinal("1", frame, nonproportional="x", pooled="x", forbidden=forbidden).fit()
    assert fit.odds_ratios().index.tolist() == ["pooled[>0,x]", "pooled[>1,x]", "pooled[>2,x]"]
    params, _ = by_scipy(fit.params.index, frame, forbidden)
    assert_allclose(fit.params, params, atol=1e-4)


def test_one_binary_covariate_gives_the_multinomial_logit():
    fit = ordinal(nonproportional=["g"]).fit(cov_type="nonrobust")
    logit = mm.RegressionTPM(fit.model.panel, "g", conditional=True).fit(cov_type="nonrobust")
    assert fit.llf == pytest.approx(logit.llf)
    ours, theirs = (each.marginal_effects().summary_frame()[["estimate", "std_error"]] for each in (fit, logit))
    assert_allclose(ours, theirs, rtol=1e-6)
    pairs = adjacent_pairs(FRAME).query("origin == 2")
    table = pd.crosstab(pairs["g"], pairs["y"] > 1).to_numpy()
    ratio = table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0])
    assert fit.odds_ratios().loc["b[2,>1,g[T.b]]", "odds_ratio"] == pytest.approx(ratio)


def test_slopes_are_the_derivatives_of_the_matrix():
    fit = ordinal("z", nonproportional="x").fit()
    up, down = (fit.transition_matrix({"x": lambda x, h=h: x + h}) for h in (1e-5, -1e-5))
    assert_allclose(fit.marginal_effects().estimate.loc["x"].to_numpy().reshape(3, 3), (up - down) / 2e-5, atol=1e-8)


def test_crossing_is_impossible_in_the_data_and_an_error_beyond():
    frame = narrowing()
    fit = ordinal("1", frame, nonproportional="x + z").fit()
    least = min(fit.transition_matrix({"x": x, "z": z}).min(axis=None) for x in (-1.5, 1.5) for z in (0, 2))
    assert least == pytest.approx(0, abs=1e-8)
    far = {"x": 3.0, "z": 1}
    calls = [
        lambda: fit.transition_matrix(far),
        lambda: fit.predict(at=far),
        lambda: fit.marginal_effects(far),
        lambda: fit.logpmf(long_panel(frame.assign(**far))),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="cumulative probabilities cross"):
            call()


def test_a_posterior_does_not_cross_and_is_near_the_fit():
    model = ordinal("1", narrowing(), nonproportional="x", pooled="x", thresholds="shared")
    posterior = model.fit_bayes()
    assert (np.abs(posterior.params - model.fit().params) < posterior.bse).all()
    # Any draw that crossed would be an error here.
    assert 0 < posterior.transition_matrix({"x": 1.5}).loc[0, 1] < 0.02


@pytest.mark.parametrize("link", ["logit", "log"])
def test_other_links_refuse_it(link):
    with pytest.raises(ValueError, match="belongs to link='ordinal'"):
        mm.RegressionTPM(long_panel(FRAME), link=link, nonproportional="x")


@pytest.mark.parametrize(
    "errors", [{}, {"cov_type": "nonrobust"}, {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(300) // 10}}]
)
def test_the_test_is_the_likelihood_ratio_under_the_fits_errors(errors):
    fit = ordinal("x + g", pooled="z", nonproportional="g").fit(**errors)
    test = mm.proportionality_test(fit)
    rows = {"x + z": (test.statistic, test.df, test.pvalue), "x": test.table.loc["x"], "z": test.table.loc["z"]}
    for terms, row in rows.items():
        ratio = mm.lr_test(fit, ordinal("x + g", pooled="z", nonproportional=f"g + {terms}").fit(**errors))
        assert_allclose(row, [ratio.statistic, ratio.df, ratio.pvalue], rtol=1e-6)
    assert test.table["df"].tolist() == [3, 1]


@pytest.mark.parametrize("thresholds", ["by_origin", "shared"])
def test_sampling_weights_give_a_wald_test(thresholds):
    options = {"frame": FRAME.assign(w=1 + FRAME["id"] % 4), "weights": "w", "pooled": "x", "thresholds": thresholds}
    test = mm.proportionality_test(ordinal("z", **options).fit())
    equalities = ["pooled[>0,x] = pooled[>1,x]", *(f"b[{a},>0,z] = b[{a},>1,z]" for a in range(3))]
    wald = ordinal(nonproportional="z + x", **options).fit().wald_test(", ".join(equalities))
    assert_allclose([test.statistic, test.df, test.pvalue], [wald.statistic, 4, wald.pvalue], rtol=1e-6)


def test_a_boundary_is_noted_and_withholds_the_wald_test():
    frame = narrowing().assign(w=lambda f: 1 + f["id"] % 4)
    test = mm.proportionality_test(ordinal("x", frame).fit())
    assert test.pvalue < 1e-10
    assert "on a boundary" in test.notes[0]
    with pytest.raises(ValueError, match="Wald test, which has no meaning"):
        mm.proportionality_test(ordinal("x", frame, weights="w").fit())


def test_moves_that_are_never_seen_give_no_degrees_of_freedom():
    frame, forbidden = banded()
    with pytest.warns(PerfectSeparationWarning):
        undeclared = mm.proportionality_test(ordinal("x", frame).fit(cov_type="nonrobust"))
    declared = mm.proportionality_test(ordinal("x", frame, forbidden=forbidden).fit(cov_type="nonrobust"))
    assert undeclared.df == declared.df == 2
    assert undeclared.pvalue == pytest.approx(stats.chi2.sf(declared.statistic, 2))


def test_terms_may_be_spelt_otherwise_after_loading():
    fit = ordinal("x * z + I(x ** 2)", thresholds="shared").fit()
    file = io.BytesIO()
    fit.save(file)
    file.seek(0)
    test = mm.proportionality_test(mm.load(file), ["z:x", "I(x**2)"])
    assert test.table.index.tolist() == ["x:z", "I(x ** 2)"]
    assert test.pvalue == pytest.approx(mm.proportionality_test(fit, "x:z + I(x ** 2)").pvalue)


def test_what_cannot_be_tested_is_refused():
    fit = ordinal("x").fit()
    cases = [
        (fit, "z", "among the fit's proportional terms, x"),
        (fit.model.fix(fit.params), None, "were fixed"),
        (ordinal(nonproportional="x").fit(), None, "no proportional term"),
        (ordinal("x", long_frame(mixed_rows(50))).fit(), None, "at least three states"),
        (mm.RegressionTPM(fit.model.panel, "x").fit(), None, "Only link='ordinal'"),
    ]
    for results, terms, message in cases:
        with pytest.raises(ValueError, match=message):
            mm.proportionality_test(results, terms)
    with pytest.raises(TypeError, match="takes the results"):
        mm.proportionality_test(mm.MarkovChain(fit.model.panel).fit())
    fit.remove_data()
    with pytest.raises(ValueError, match="removed"):
        mm.proportionality_test(fit)
