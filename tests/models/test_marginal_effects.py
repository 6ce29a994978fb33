import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import interpolate, special

import memarkov as mm
from tests.support import adjacent_pairs, long_frame, mixed_rows

UNION = mm.datasets.load_union()
RNG = np.random.default_rng(2)
FRAME = long_frame(mixed_rows(300)).assign(
    n=RNG.integers(8, size=1800),
    income=np.exp(RNG.normal(8, 3, 1800)) * (RNG.random(1800) < 0.7),
    size=np.exp(RNG.normal(0, 5, 1800)),
    w=RNG.choice(["a", "b", "c"], 1800),
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(1000, size=1800), unit="D"),
)
THREE = FRAME.assign(y=mixed_rows(300, n=3).ravel())


def fit(formula, frame=FRAME, **options):
    return mm.RegressionTPM.from_formula(f"y ~ {formula}", frame, unit="id", time="t", **options).fit()


def entering(results, **options):
    """The effects on the move from 0 to 1."""
    return results.marginal_effects(**options).estimate.xs(0, level="from").xs(1, level="to")


def is_high(values):
    return 1.0 * (values > 4)


def dummies(values):
    return np.column_stack([values > 2, values > 4]).astype(float)


def softened(values):
    return np.tanh(np.asarray(values, dtype=float))


def with_bonus(values):
    return values + 3 * (values > 0)


@pytest.mark.parametrize("term", ["I(educ > 12)", "C(exper // 5)", "pd.cut(educ, [0, 11, 12, 20])", "I(year >= 1984)"])
def test_a_step_in_the_union_panel_is_a_difference_of_shares(term):
    frame = UNION[UNION["exper"] < 15]
    results = mm.RegressionTPM.from_formula(f"union ~ {term}", frame, unit="nr", time="year").fit()
    pairs = adjacent_pairs(frame, "union", "nr").query("origin == 0")
    levels = eval(term, {"I": np.asarray, "C": np.asarray, "pd": pd}, dict(pairs.items()))
    shares = pairs["union"].groupby(levels, observed=True).mean()
    effects = entering(results)
    assert effects.index.tolist() == [f"{term}[{level}]" for level in shares.index[1:]]
    assert_allclose(effects, shares.iloc[1:] - shares.iloc[0], atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "ready", "columns"),
    [
        ("np.sign(x)", "C(a)", lambda f: {"a": np.sign(f.x)}),
        ("np.where(n > 4, 1, 0) + x", "C(a) + x", lambda f: {"a": f.n > 4}),
        ("is_high(n) * x", "a * x", lambda f: {"a": f.n > 4}),
        ("dummies(n)", "C(a)", lambda f: {"a": np.digitize(f.n, [3, 5])}),
        ("I(n % 2)", "a", lambda f: {"a": f.n % 2 == 1}),
        ("I(n & 1)", "a", lambda f: {"a": f.n % 2 == 1}),
        ("np.floor(n / 3) + I(np.floor(n / 3) ** 2)", "C(a)", lambda f: {"a": f.n // 3}),
        ("n + I(n > 4)", "n + a", lambda f: {"a": f.n > 4}),
        ("I(n > 2) + I(n > 4)", "a + b", lambda f: {"a": f.n > 2, "b": f.n > 4}),
        ("I((n > 4) & (x > 0))", "a", lambda f: {"a": (f.n > 4) & (f.x > 0)}),
        ("I(n > 4) + I((n > 4) * x)", "a + I(a * x)", lambda f: {"a": f.n > 4}),
        ("I(n > 4) + I(x > 0) + I((n > 4) & (x > 0))", "a * b", lambda f: {"a": f.n > 4, "b": f.x > 0}),
        ("I(n * (n > 4))", "I(n * a)", lambda f: {"a": f.n > 4}),
        ("I(lag(x) > 0)", "a", lambda f: {"a": f.groupby("id").x.shift() > 0}),
        ("I(w == 'a')", "a", lambda f: {"a": f.w == "a"}),
        ("C(day.dt.year)", "C(a)", lambda f: {"a": f.day.dt.year}),
        ("np.round(x, 2)", "a", lambda f: {"a": f.x.round(2)}),
        ("with_bonus(x)", "a", lambda f: {"a": with_bonus(f.x)}),
    ],
)
def test_a_step_counts_as_a_ready_made_column(formula, ready, columns):
    ours = fit(formula).marginal_effects().summary_frame()
    theirs = fit(ready, FRAME.assign(**columns(FRAME))).marginal_effects().summary_frame()
    assert_allclose(ours, theirs, atol=1e-7)


def test_a_numeric_step_is_compared_between_its_values():
    results = fit("np.floor(n / 3) + x")
    low, middle, high = (results.transition_matrix({"n": n}).loc[0, 1] for n in (0, 3, 6))
    effects = entering(results)
    assert_allclose(effects[["np.floor(n / 3)[1]", "np.floor(n / 3)[2]"]], [middle - low, high - low])


def test_a_category_changes_in_every_term_that_uses_it():
    for formula in ("w.map({'a': 1, 'b': 2, 'c': 4})", "w + I((w == 'a') * x)"):
        results = fit(formula)
        a, b, c = (results.transition_matrix({"w": w}).loc[0, 1] for w in "abc")
        assert_allclose(entering(results)[["w[b]", "w[c]"]], [b - a, c - a])


@pytest.mark.parametrize(
    ("term", "variable", "derivative"),
    [
        ("np.log1p(income)", "income", lambda f: 1 / (1 + f.income)),
        ("np.log(income + 0.001)", "income", lambda f: 1 / (f.income + 0.001)),
        ("np.arcsinh(income)", "income", lambda f: 1 / np.hypot(1, f.income)),
        ("np.log(size)", "size", lambda f: 1 / f["size"]),
        ("I(size ** 0.1)", "size", lambda f: 0.1 * f["size"] ** -0.9),
        ("np.sqrt(n + 0.01)", "n", lambda f: 0.5 / np.sqrt(f.n + 0.01)),
        ("I(n ** 1.5)", "n", lambda f: 1.5 * np.sqrt(f.n)),
        ("softened(x)", "x", lambda f: 1 / np.cosh(f.x) ** 2),
        ("np.log1p(income):x", "income", lambda f: f.x / (1 + f.income)),
        ("np.log1p(lag(income))", "lag(income, 1)", lambda f: 1 / (1 + f.before)),
        ("np.abs(x)", "x", lambda f: np.sign(f.x)),
        # At a kink the two sides count alike.
        ("np.maximum(n - 4, 0)", "n", lambda f: np.heaviside(f.n - 4, 0.5)),
        ("I((n - 4) * (n > 4))", "n", lambda f: np.heaviside(f.n - 4, 0.5)),
    ],
)
def test_a_slope_is_the_derivative_by_hand(term, variable, derivative):
    frame = FRAME.assign(before=FRAME.groupby("id")["income"].shift())
    pairs = adjacent_pairs(frame).query("origin == 0")
    theirs = smf.logit("y ~ " + term.replace("lag(income)", "before"), pairs).fit(disp=0)
    p, design = theirs.predict(), theirs.model.exog
    pull = (p * (1 - p) * derivative(pairs)).to_numpy()
    gradient = theirs.params.iloc[1] * (pull * (1 - 2 * p)) @ design / len(p) + [0, pull.mean()]
    ours = mm.RegressionTPM.from_formula(f"y ~ {term}", FRAME, unit="id", time="t").fit(cov_type="nonrobust")
    effects = ours.marginal_effects().summary_frame()
    assert len(effects) == 4 * (1 + (":" in term))
    assert effects.loc[(variable, 0, 1), "estimate"] == pytest.approx(theirs.params.iloc[1] * pull.mean(), rel=1e-6)
    error = np.sqrt(gradient @ theirs.cov_params() @ gradient)
    assert effects.loc[(variable, 0, 1), "std_error"] == pytest.approx(error, rel=1e-6)


def test_a_spline_has_its_own_derivative_up_to_the_ends_of_its_range():
    results = fit("bs(n, knots=[3])")
    n = adjacent_pairs(FRAME).query("origin == 0")["n"]
    intercept, *coefficients = results.params.filter(like="b[0,1,")
    spline = interpolate.BSpline([0] * 4 + [3] + [7] * 4, [0, *coefficients], 3)
    p = 1 / (1 + np.exp(-intercept - spline(n)))
    assert entering(results)["n"] == pytest.approx(np.mean(p * (1 - p) * spline(n, 1)), rel=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "weight"},
        {"freq_weights": "z"},
        {"link": "log"},
        {"link": "neglog", "reference": 2},
        {"link": "ordinal", "thresholds": "shared"},
        {"pooled": "I(x * z)", "reference": 0},
    ],
    ids=lambda options: str(next(iter(options.items()))),
)
def test_effects_follow_the_fitted_matrices(options):
    results = fit("x + I(x ** 2) + I(n > 4) + x:g", THREE.assign(weight=1 + THREE["id"] % 4), **options)
    at = {"g": "b", "x": lambda x: x / 2}
    effects = results.marginal_effects(at).estimate

    def matrix(**changes):
        return results.transition_matrix(at | changes).to_numpy().ravel()

    slope = (matrix(x=lambda x: x / 2 + 1e-5) - matrix(x=lambda x: x / 2 - 1e-5)) / 2e-5
    assert_allclose(effects["x"], slope, atol=1e-8)
    assert_allclose(effects["I(n > 4)[True]"], matrix(n=7) - matrix(n=0), atol=1e-12)


def test_a_slope_at_one_value_beyond_the_data():
    results = fit("np.log1p(n)")
    p = results.transition_matrix({"n": 20}).loc[0, 1]
    expected = p * (1 - p) * results.params["b[0,1,np.log1p(n)]"] / 21
    assert entering(results, at={"n": 20})["n"] == pytest.approx(expected, rel=1e-8)


def test_a_slope_outside_the_valid_region_is_refused():
    results = fit("x", link="log")
    with pytest.raises(ValueError, match="valid region"):
        results.marginal_effects({"x": 1e4 * np.sign(results.params["b[0,1,x]"])})


def test_an_infinite_slope_is_withheld_with_the_reason():
    results = fit("np.sqrt(n) + x")
    with pytest.warns(UserWarning, match="effect of n is NaN"):
        effects = results.marginal_effects().summary_frame()
    assert effects.loc["n"].isna().all(axis=None)
    assert effects.loc["x"].notna().all(axis=None)
    p = results.transition_matrix({"n": 4, "x": 0}).loc[0, 1]
    expected = p * (1 - p) * results.params["b[0,1,np.sqrt(n)]"] / 4
    assert entering(results, at={"n": 4, "x": 0})["n"] == pytest.approx(expected)


def test_a_level_at_which_the_formula_is_undefined_is_withheld():
    with pytest.warns(UserWarning, match=r"effect of \(income > 0\) is NaN"):
        effects = entering(fit("np.where(income > 0, np.log(income), 0)"))
    assert effects.isna().to_dict() == {"(income > 0)[True]": True, "income": False}


def test_posterior_effects_are_means_over_the_draws():
    posterior = fit("np.log1p(income) + I(n > 4)").model.fit_bayes()
    pairs = adjacent_pairs(FRAME).query("origin == 0")
    intercept, step, slope = posterior.draws.filter(like="b[0,1,").to_numpy()[:50].T[:, :, None]
    rest = intercept + slope * np.log1p(pairs["income"].to_numpy())
    low, high = 1 / (1 + np.exp(-rest)), 1 / (1 + np.exp(-rest - step))
    p = np.where(pairs["n"] > 4, high, low)
    by_hand = [np.mean(high - low), np.mean(p * (1 - p) * slope / (1 + pairs["income"].to_numpy()))]
    assert_allclose(entering(posterior, nrep=50)[["I(n > 4)[True]", "income"]], by_hand, rtol=1e-7)


def test_groups_with_their_own_coefficients_are_compared_with_the_first():
    posterior = fit("z").model.fit_bayes(by_group=True)
    means = [
        posterior.derive(lambda r, z=z: r.transition_matrix({"z": z}).loc[0, 1], nrep=20).estimate for z in range(3)
    ]
    assert_allclose(entering(posterior, nrep=20)[["z[1]", "z[2]"]], np.subtract(means[1:], means[0]))


@pytest.mark.parametrize("width", [200, 20, 2, 0.5])
def test_a_curve_that_levels_off_has_a_slope_in_its_tails(width):
    formula = f"union ~ expit((hours - 2000) / {width})"
    options = {"unit": "nr", "time": "year", "namespace": {"expit": special.expit}}
    results = mm.RegressionTPM.from_formula(formula, UNION, **options).fit()
    curve = special.expit((adjacent_pairs(UNION, "union", "nr").query("origin == 0")["hours"] - 2000) / width)
    intercept, slope = results.params.filter(like="b[0,1,")
    chance = special.expit(intercept + slope * curve)
    by_hand = (chance * (1 - chance) * slope * curve * (1 - curve) / width).mean()
    assert entering(results)["hours"] == pytest.approx(by_hand, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("n.astype(int)", "n"),
        ("np.round(n) * x", "n * x"),
        ("n + I(n.astype(int) ** 2)", "n + I(n ** 2)"),
        ("C(n.astype(int))", "C(n)"),
        ("I(n.astype(int) & 1)", "I(n % 2)"),
    ],
)
def test_a_term_that_equals_its_variable_has_its_effect(formula, plain):
    frame = FRAME.assign(n=FRAME["n"].astype(float))
    assert_allclose(entering(fit(formula, frame)), entering(fit(plain, frame)), rtol=1e-6)


@pytest.mark.parametrize(("link", "method"), [("logit", "odds_ratios"), ("neglog", "risk_ratios")])
def test_ratios_need_no_data(link, method):
    results = fit("z", link=link)
    before = getattr(results, method)()
    results.remove_data()
    pd.testing.assert_frame_equal(getattr(results, method)(), before)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("link", ["logit", "probit", "log"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_nothing_shows_the_stand_in_for_an_infinite_coefficient(link, has_gaps):
    frame = FRAME.assign(z=1 * (FRAME["id"] % 3 == 0))
    marked = frame["z"] == 1
    frame.loc[marked, "y"] = frame[marked].groupby("id")["y"].cummin()
    if has_gaps:
        frame = frame[(frame["t"] != 3) | (frame["id"] % 2 == 0)]
    results = fit("z", frame, link=link)
    assert np.isnan(entering(results)["z"])
    assert np.isfinite(results.marginal_effects().estimate["z", 1, 0])
    assert np.isnan(results.transition_ratio(0, 1, at={"z": 0}, versus={"z": 1}).estimate)
    assert results.spell_lengths({"z": 1}).isna().tolist() == [True, False]
    assert np.isnan(results.mean_first_passage({"z": 1}).loc[0, 1])
    assert_allclose(results.transition_matrix({"z": 1}).loc[0], [1, 0], atol=1e-8)
    by_level = entering(fit("C(z)", frame, link=link))["z[1]"]
    assert by_level == pytest.approx(-results.transition_matrix({"z": 0}).loc[0, 1])
