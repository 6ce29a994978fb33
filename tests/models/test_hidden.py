"""Hidden chains against sums over every path, and against what they were simulated from."""

import io
import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special

import memarkov as mm
from memarkov.models.hidden.select import with_extra_state
from tests.support import long_frame, long_panel, numeric_gradient, simulate_rows

MATRIX = np.array([[0.85, 0.15], [0.2, 0.8]])
EMISSIONS = np.array([[0.75, 0.2, 0.05], [0.1, 0.2, 0.7]])
ILLNESS = np.array([[0.8, 0.13, 0.07], [0, 0.8, 0.2], [0, 0, 1]])
ERRORS = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
PAIRS = [(0, 1), (1, 0)]
DEATHS = {"misclassified": PAIRS, "forbidden": [(1, 0)], "exact_entry": [2], "followed_until": 4}


def shown(hidden, emissions, rng):
    return (rng.random((*hidden.shape, 1)) > emissions.cumsum(axis=1)[hidden][..., :-1]).sum(axis=-1)


def drawn(size, length, matrix=MATRIX, emissions=EMISSIONS, initial=(0.6, 0.4), seed=0):
    rng = np.random.default_rng(seed)
    return shown(simulate_rows(np.tile(matrix, (size, 1, 1)), length, rng, initial), emissions, rng)


@cache
def table(kind, size=30):
    """Five waves with missed visits, and a label that says 0 or 1. The dead have no later rows."""
    rows = drawn(size, 5) if kind == "free" else drawn(size, 5, ILLNESS, ERRORS, [0.7, 0.3, 0])
    frame = long_frame(rows).assign(age=lambda f: 40 + f["id"] % 7 + f["t"])
    luck = np.where((frame["t"] == 0) | ((frame["y"] == 2) & (kind != "free")), 1, frame["x"] % 0.1 * 10)
    if kind != "free":
        frame = frame[(frame["y"] == 2).groupby(frame["id"]).cumsum() <= 1]
    luck = luck[frame.index]
    return frame.assign(y=frame["y"].astype(object).mask((luck < 0.3) & (frame["y"] < 2), "low"))[luck > 0.15]


def panel_of(frame, **options):
    return long_panel(frame, censored={"low": [0, 1]}, states=[0, 1, 2], **options)


CASES = {
    "free": ("free", {"n_hidden": 2}),
    "free, conditional": ("free", {"n_hidden": 2, "conditional": True}),
    "covariates": ("free", {"n_hidden": 2, "transitions": "age + x", "missing": "previous"}),
    "free, absorbing": ("deaths", {"n_hidden": 2, "absorbing": [2], "conditional": True}),
    "free, exact entry": ("deaths", {"n_hidden": 2, "exact_entry": [2], "followed_until": 4, "transitions": "age"}),
    "misclassified": ("deaths", {"misclassified": PAIRS, "absorbing": [2]}),
    "exact entry, conditional": ("deaths", {**DEATHS, "conditional": True, "forbidden": []}),
    "exact entry, covariates": ("deaths", {**DEATHS, "transitions": "age"}),
}
every_case = pytest.mark.parametrize("case", CASES)


@cache
def anywhere(case):
    """Results at a point that is no estimate."""
    kind, options = CASES[case]
    model = mm.HiddenMarkovChain(panel_of(table(kind)), **options)
    params = pd.Series(model.start_params, model.exog_names)
    noise = np.random.default_rng(1).uniform(-1, 1, len(params))
    return model.fix(params + np.where(params.index.str.endswith("age]"), 0.02, 0.03) * noise)


class Paths:
    """Every hidden path of one unit with its joint probability, from the names of the parameters alone."""

    def __init__(self, case, unit, ahead=0):
        kind, options = CASES[case]
        fit = anywhere(case)
        self.values = fit.summary_frame()["estimate"]
        self.n = 2 if kind == "free" else 3
        self.options = options
        rows = table(kind).query("id == @unit").set_index("t")
        last = rows.index.max()
        if "exact_entry" in options and rows["y"].iloc[-1] != 2 and not ahead:
            last = 4
        self.rows = rows.reindex(range(last + 1 + ahead))
        self.rows["age"] = rows["age"].iloc[0] + self.rows.index
        self.rows["x"] = self.rows["x"].ffill()
        self.emissions = np.array([[self.entry("e", h, s, h == s) for s in range(3)] for h in range(self.n)])
        matrices = [self.matrix(t) for t in self.rows.index[1:]]
        shows = [self.emissions @ self.mask(y, t <= last) for t, y in self.rows["y"].items()]
        first = self.rows["y"][0]
        opening = [self.values.get(f"initial[{h}]") for h in range(self.n)]
        if options.get("conditional"):
            opening = [self.entry("initial", first, h, first == h) for h in range(self.n)]
            shows[0] = np.ones(self.n)
        self.paths = np.array(list(product(range(self.n), repeat=len(self.rows))))
        self.joint = np.array(opening)[self.paths[:, 0]]
        for t, show in enumerate(shows):
            self.joint *= show[self.paths[:, t]] * (matrices[t - 1][self.paths[:, t - 1], self.paths[:, t]] if t else 1)

    def entry(self, name, row, column, if_fixed):
        is_free = self.values.index.str.startswith(f"{name}[{row},").any()
        return self.values.get(f"{name}[{row},{column}]", 0) if is_free else float(if_fixed)

    def mask(self, label, is_followed):
        if pd.isna(label):
            return np.array([1, 1, not ("exact_entry" in self.options and is_followed)])
        return np.array([1, 1, 0]) if label == "low" else np.eye(3)[label]

    def matrix(self, t):
        if "transitions" not in self.options:
            return np.array([[self.entry("p", a, b, a == b) for b in range(self.n)] for a in range(self.n)])
        logits = np.where(np.eye(self.n), 0, -np.inf)
        covariates = {"Intercept": 1, "age": self.rows["age"][t], "x": self.rows["x"][t]}
        for a, b in product(range(self.n), repeat=2):
            if f"b[{a},{b},Intercept]" in self.values:
                logits[a, b] = sum(self.values.get(f"b[{a},{b},{name}]", 0) * v for name, v in covariates.items())
        return special.softmax(logits, axis=1)

    def marginals(self):
        return np.array([np.bincount(states, self.joint, self.n) for states in self.paths.T]) / self.joint.sum()


@every_case
def test_likelihoods_posteriors_and_paths_are_those_of_enumeration(case):
    fit = anywhere(case)
    logs, posterior, path = fit.logpmf(), fit.posterior(), fit.decode()
    for unit in range(0, 30, 3):
        paths = Paths(case, unit)
        assert logs[unit] == pytest.approx(np.log(paths.joint.sum()), abs=1e-10)
        assert_allclose(posterior.loc[unit], paths.marginals(), atol=1e-10)
        assert_array_equal(path.loc[unit], paths.paths[paths.joint.argmax()])
    some = table(CASES[case][0]).query("id >= 20")
    pd.testing.assert_frame_equal(fit.posterior(some), posterior.loc[20:])
    pd.testing.assert_series_equal(fit.decode(some), path.loc[20:])


@every_case
@pytest.mark.filterwarnings("ignore:'age' reaches")
def test_forecasts_start_from_the_filtered_state(case):
    fit = anywhere(case)
    advance = {"x": 0} if case == "covariates" else None
    seen, hidden = (fit.forecast(steps=2, advance=advance, hidden=flag) for flag in (False, True))
    for unit in (1, 2, 5):
        paths = Paths(case, unit, ahead=2)
        assert_allclose(hidden.loc[unit], paths.marginals()[-2:], atol=1e-10)
        assert_allclose(seen.loc[unit], paths.marginals()[-2:] @ paths.emissions, atol=1e-10)
    assert (hidden.columns.name, seen.columns.name) == ("hidden", "state")
    totals = fit.forecast_totals(steps=2, advance=advance, hidden=True)
    assert_allclose(totals, hidden.groupby("step").sum())


@every_case
def test_derivatives_match_finite_differences(case):
    fit = anywhere(case)
    model, point = fit.model, fit.params.to_numpy()
    hessian = model.hessian(point)
    assert_allclose(model.score_obs(point), numeric_gradient(model.loglikeobs, point).T, rtol=1e-5, atol=1e-6)
    assert_allclose(hessian, numeric_gradient(model.score, point), rtol=1e-5, atol=1e-7 * np.abs(hessian).max())


@every_case
@pytest.mark.filterwarnings("ignore:'age' reaches")
def test_simulation_follows_occupancy(case):
    fit = anywhere(case)
    at = {"x": 0.5} if case == "covariates" else None
    for start in (None, 1):
        rows = fit.simulate(10_000, 4, start=start, at=at, rng=0).to_long()["y"].to_numpy().reshape(-1, 4)
        shares = (rows[..., None] == np.arange(3)).mean(axis=0)
        assert_allclose(fit.occupancy(3, start=start, at=at), shares, atol=0.02)
    hidden = fit.occupancy(3, start=1, at=at, hidden=True)
    assert_allclose(hidden.loc[3], fit.transition_matrix(at, steps=3).loc[1])
    assert_allclose(fit.expected_time(3, start=1, at=at, hidden=True), hidden[1:].sum())
    assert fit.first_passage(0, 3, start=1, at=at)[1] == pytest.approx(hidden.loc[1, 0])
    assert len(fit.model.clone(fit.simulate(rng=0)).panel.units) == 30


def test_one_long_sequence():
    (row,) = drawn(1, 3_000)
    fit = mm.HiddenMarkovChain(mm.Panel.from_sequences([row]), 2).fit()
    logs = [np.log(fit.initial_distribution().clip(1e-300).to_numpy())]
    moves, shows = np.log(fit.transition_matrix().to_numpy()), np.log(fit.emission_matrix().to_numpy()).T[row]
    best, rest = logs[0] + shows[0], [np.zeros(2)]
    for t in range(1, len(row)):
        logs.append(np.logaddexp.reduce((logs[-1] + shows[t - 1])[:, None] + moves, axis=0))
        best = (best[:, None] + moves).max(axis=0) + shows[t]
        rest.append(np.logaddexp.reduce(moves + shows[-t] + rest[-1], axis=1))
    assert fit.converged and fit.cov_type == "nonrobust"
    assert fit.llf == pytest.approx(np.logaddexp.reduce(logs[-1] + shows[-1]))
    assert_allclose(fit.posterior(), special.softmax(logs + shows + rest[::-1], axis=1), atol=1e-9)
    path = fit.decode().to_numpy()
    reached = logs[0][path[0]] + moves[path[:-1], path[1:]].sum() + shows[np.arange(len(row)), path].sum()
    assert reached == pytest.approx(best.max())
    expected = (special.softmax(logs, axis=1) @ fit.emission_matrix().to_numpy())[1:]
    assert_allclose(mm.backtest(fit, by="unit").totals["expected"], (np.eye(3)[row[:-1]].T @ expected).ravel())
    assert_allclose(fit.transition_matrix(), MATRIX, atol=0.06)


@cache
def survey():
    """Hidden moves that depend on an income in dollars."""
    rng = np.random.default_rng(2)
    income = rng.normal(50_000, 10_000, 600)
    leaving = special.expit(np.outer(income - 50_000, [1e-4, 0]) - 1.5)
    matrices = np.stack([[1 - leaving[:, 0], leaving[:, 0]], [leaving[:, 1], 1 - leaving[:, 1]]]).transpose(2, 0, 1)
    frame = long_frame(shown(simulate_rows(matrices, 6, rng), EMISSIONS, rng))
    return frame.assign(income=np.repeat(income, 6))


@cache
def survey_fit(formula="income"):
    return mm.HiddenMarkovChain.from_formula(f"y ~ {formula}", survey(), unit="id", time="t", n_hidden=2).fit()


def test_covariates_of_any_scale_are_recovered_and_tested():
    fit, plain = survey_fit(), survey_fit("1")
    truth = {"b[0,1,income]": 1e-4, "b[1,0,income]": 0, "e[0,1]": 0.2, "e[0,2]": 0.05, "e[1,2]": 0.7}
    assert all(abs(fit.params[name] - value) < 3 * fit.bse[name] for name, value in truth.items())
    standard = survey_fit("standardize(income)")
    assert fit.llf == pytest.approx(standard.llf, abs=1e-7)
    assert fit.tvalues["b[0,1,income]"] == pytest.approx(standard.tvalues["b[0,1,standardize(income)]"], rel=1e-4)
    test = mm.lr_test(plain, fit)
    assert test.df == 2 and test.pvalue < 1e-4 and fit.wald_test_terms().table.loc["income", "pvalue"] < 1e-4
    eta = fit.params["b[0,1,Intercept]"] + 6e4 * fit.params["b[0,1,income]"]
    matrix = fit.transition_matrix({"income": 6e4})
    assert matrix.loc[0, 1] == pytest.approx(special.expit(eta))
    shares = fit.stationary_distribution({"income": 6e4}, hidden=True)
    assert_allclose(shares @ matrix, shares)
    assert_allclose(fit.stationary_distribution({"income": 6e4}), shares @ fit.emission_matrix())
    # Each fitted move counts by the chance that it starts from the origin.
    origins = fit.posterior()[0].drop(5, level="t").groupby("id").sum()
    own = special.expit(fit.params["b[0,1,Intercept]"] + survey()["income"][::6] * fit.params["b[0,1,income]"])
    assert fit.transition_matrix().loc[0, 1] == pytest.approx(np.average(own, weights=origins))


def test_a_fit_with_covariates_is_saved_with_its_data_or_without():
    fit, file = survey_fit(), io.BytesIO()
    fit.save(file, remove_data=True)
    some = survey().query("id < 5")
    for other in (mm.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(fit))):
        assert str(other.summary()) == str(fit.summary())
        for get in (
            lambda r: r.posterior(some),
            lambda r: r.predict(some),
            lambda r: r.occupancy(2, at={"income": 4e4}),
        ):
            assert_allclose(get(other), get(fit))


def test_a_backtest_gives_fitted_units_their_past():
    frame = survey()
    fit = mm.HiddenMarkovChain(long_panel(frame.query("t <= 3")), 2, transitions="income").fit()
    check = mm.backtest(fit, frame.query("t >= 3")).table.query("t == 4")
    expected = fit.predict().groupby(frame.query("t == 3")["y"].to_numpy()).sum()
    assert_allclose(check["expected"], expected.to_numpy().ravel(), rtol=0.01)
    assert "earlier rows" in str(fit.predict(frame.query("t >= 3")))


def test_the_number_of_states_is_chosen_and_is_a_boundary():
    panel = long_panel(long_frame(drawn(500, 5)))
    choice = mm.HiddenMarkovChain.select(panel, max_hidden=3)
    counts = np.bincount(panel.sequences.codes)
    assert choice.best is choice.fits[2] and choice.table["llf"].is_monotonic_increasing
    assert choice.table["llf"][1] == pytest.approx(counts @ np.log(counts / counts.sum()))
    test = mm.lr_test(choice.fits[1], choice.fits[2], nrep=4, rng=0)
    assert test.df is None and test.pvalue == pytest.approx(1 / 5)
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(choice.fits[2], mm.MarkovChain(panel).fit())
    binary = mm.Panel.from_wide(drawn(300, 3) // 2)
    assert "stops at 2" in str(mm.HiddenMarkovChain.select(binary, max_hidden=4).summary())


@pytest.mark.parametrize("formula", [None, "income"])
def test_a_state_is_added_without_changing_the_likelihood(formula):
    fit = survey_fit(formula or "1")
    larger = mm.HiddenMarkovChain(fit.model.panel, 3, transitions=formula)
    assert larger.objective.value(with_extra_state(larger, fit.model, fit.point)) == pytest.approx(fit.llf)


def test_hidden_states_keep_their_order():
    fit = survey_fit("1")
    model = fit.model
    swapped = model.layout.series(model.slots.renumbered(fit.point, np.array([1, 0])))
    assert model.loglike(swapped) == pytest.approx(fit.llf) and not np.allclose(swapped, fit.params)
    for other in (model.fit(swapped), model.fit(rng=5), model.fit(n_starts=3)):
        assert_allclose(other.params, fit.params, atol=1e-5)
    bootstrap = fit.bootstrap(8, rng=0)
    assert (bootstrap.std < 2.5 * fit.bse).all() and (bootstrap.stability > 0.8).all()


def test_free_states_beside_an_absorbing_one():
    # Death comes first among the seen states, and last among the hidden ones.
    rows = (drawn(3_000, 6, ILLNESS, ERRORS, [0.7, 0.3, 0]) + 1) % 3
    frame = long_frame(rows)
    panel = long_panel(frame[(frame["y"] == 0).groupby(frame["id"]).cumsum() <= 1])
    choice = mm.HiddenMarkovChain.select(panel, max_hidden=2, n_starts=6, absorbing=[0])
    fit = choice.best
    assert fit.converged and fit.mle_retvals["starts"] == 6
    assert_allclose(fit.transition_matrix(), ILLNESS, atol=0.02)
    assert_allclose(fit.emission_matrix()[[1, 2, 0]], ERRORS, atol=0.03)
    assert "Hidden state 2 is the absorbing state 0" in str(fit.summary())
    assert_array_equal(np.isclose(fit.predict()[0], 1), rows[:, -1] == 0)
    smaller = choice.fits[1]
    larger = with_extra_state(fit.model, smaller.model, smaller.point)
    assert fit.model.objective.value(larger) == pytest.approx(smaller.llf)

    undeclared = mm.HiddenMarkovChain(panel, 2).fit()
    for answer in (undeclared.summary(), undeclared.predict(), undeclared.occupancy(2)):
        assert "Nobody is seen after 0" in str(answer)
    assert fit.model.nests(undeclared.model) is None


@pytest.mark.parametrize("seed", range(3))
def test_states_that_are_seen_at_every_other_step_do_not_alternate(seed):
    rows = drawn(2_000, 7, seed=seed).astype(float)
    rows[:, 1::2] = np.nan
    fit = mm.HiddenMarkovChain(mm.Panel.from_wide(rows), 2).fit()
    biennial = mm.HiddenMarkovChain(mm.Panel.from_wide(rows[:, ::2]), 2).fit()
    assert fit.converged and fit.llf == pytest.approx(biennial.llf)
    assert_allclose(fit.transition_matrix(), linalg.sqrtm(biennial.transition_matrix().to_numpy()), atol=1e-4)


def test_states_that_the_data_do_not_identify_are_named():
    # All the sequences of three, equally often: every observation is a coin's toss.
    panel = mm.Panel.from_wide(np.array(list(product(range(2), repeat=3)) * 20))
    fit = mm.HiddenMarkovChain(panel, 2).fit()
    assert fit.llf == pytest.approx(-480 * np.log(2))
    assert "do not identify 2 hidden states" in " ".join(str(fit.summary()).split())
    assert fit.transition_matrix().isna().any(axis=None) and fit.bse.isna().any()
    assert_allclose(fit.predict(), 0.5, atol=1e-4)


def test_units_that_the_fit_cannot_explain_get_no_number():
    fit = anywhere("exact entry, covariates")
    new = pd.DataFrame({"id": [0, 0, 0, 1, 1, 2, 2], "t": [0, 1, 2, 0, 1, 0, 1], "y": [0, 2, 0, 0, 1, 0, 1]})
    new["age"] = [41, 42, 43, np.nan, np.nan, 41, 42]
    for values in (fit.posterior(new)[0], fit.decode(new), fit.predict(new)[0]):
        assert values.isna().groupby("id").all().tolist() == [True, True, False]
    assert_array_equal(fit.logpmf(new)[:2], [-np.inf, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one of"),
        ({"n_hidden": 2, "misclassified": PAIRS}, "Give one of"),
        ({"n_hidden": 0}, "whole number"),
        ({"n_hidden": 31}, "limit"),
        ({"n_hidden": 16}, "cannot be identified"),
        ({"n_hidden": 2, "absorbing": [2]}, "absorbing= rules out"),
        ({"n_hidden": 2, "absorbing": [0, 1, 2]}, "Every state is absorbing"),
        ({"n_hidden": 2, "forbidden": [(0, 2)]}, "give misclassified="),
        ({"n_hidden": 2, "transitions": "lag(y, 2)"}, "follows from the seen states"),
        ({"n_hidden": 2, "transitions": "duration"}, "follows from the seen states"),
        ({"n_hidden": 2, "transitions": "x"}, "lack a value of 'x'"),
        ({"n_hidden": 2, "transitions": "x", "missing": "drop"}, "cannot leave out"),
        ({"n_hidden": 2, "transitions": "z + I(2 * z)"}, "collinear"),
        ({"n_hidden": 2, "advance": {"age": 1}}, "there are none"),
        ({"misclassified": PAIRS, "absorbing": [2]}, "absorbing="),
        ({"misclassified": [(0, 1)], "forbidden": [(2, 0), (2, 1), (1, 0)], "absorbing": [1]}, "rules? out"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mm.HiddenMarkovChain(panel_of(table("free")), **options)


def every_sequence(n_seen, length):
    return mm.Panel.from_wide(np.array(list(product(range(n_seen), repeat=length))))


@pytest.mark.parametrize(
    ("n_seen", "length", "conditional", "most", "rank"),
    [(3, 3, False, 3, 22), (2, 5, False, 4, 25), (2, 4, True, 2, 11), (4, 3, True, 4, 46)],
)
def test_states_that_only_seem_to_fit_in_the_sequences_are_refused(n_seen, length, conditional, most, rank):
    panel = every_sequence(n_seen, length)
    assert mm.HiddenMarkovChain(panel, most, conditional=conditional).n_hidden == most
    with pytest.raises(ValueError, match=f"carry only {rank}"):
        mm.HiddenMarkovChain(panel, most + 1, conditional=conditional)


def test_the_rank_in_a_refusal_is_that_of_the_probabilities():
    model = mm.HiddenMarkovChain(every_sequence(3, 5), 4)
    noise = np.random.default_rng(0).uniform(0.2, 1, len(model.layout))
    point = model.layout.series(model.layout.space.normalise(model.start() * noise)).to_numpy()
    short = every_sequence(3, 3)
    slopes = numeric_gradient(lambda params: np.asarray(model.fix(params).logpmf(short)), point)
    assert len(point) == 23 and np.linalg.matrix_rank(slopes, 1e-6) == 22


def test_more_parameters_than_observations_are_named():
    assert "do not identify 4" in str(mm.HiddenMarkovChain(mm.Panel.from_wide(drawn(3, 5)), 4).fit().summary())


def test_two_waves_are_too_few():
    panel = mm.Panel.from_wide(drawn(100, 2))
    for options in ({"n_hidden": 2}, {"misclassified": PAIRS}):
        with pytest.raises(ValueError, match="three times"):
            mm.HiddenMarkovChain(panel, **options)
