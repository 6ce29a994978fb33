"""What every model must do."""

import copy
import io
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel, GenericLikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col

import memarkov as mm
from tests.support import (
    HIDDEN,
    LAWS,
    MODELS,
    REGRESSIONS,
    all_rows,
    every_sequence,
    long_frame,
    long_panel,
    mixed_rows,
    names,
    numeric_gradient,
    scenario,
    with_gaps,
)

LENGTH = 5
every_model = pytest.mark.parametrize("name", names())
parametric = pytest.mark.parametrize("name", names("nonparametric"))


@cache
def data(n, gaps=False):
    rows = mixed_rows(1500, LENGTH, n)
    return long_frame(with_gaps(rows) if gaps else rows)


@cache
def fitted(name, conditional=False, gaps=False):
    n, build = MODELS[name]
    return build(long_panel(data(n, gaps)), conditional=conditional).fit()


@every_model
@pytest.mark.parametrize("conditional", [False, True])
def test_probabilities_sum_to_one(name, conditional):
    fit, n = fitted(name, conditional), MODELS[name][0]
    assert fit.converged
    for length in (1, 3, LENGTH):
        total = np.exp(fit.logpmf(every_sequence(n, length, z=1, g="b"))).sum()
        assert total == pytest.approx(n if conditional else 1, abs=1e-9)


@every_model
@pytest.mark.parametrize("gaps", [False, True])
def test_the_likelihood_is_the_sum_over_units(name, gaps):
    fit = fitted(name, gaps=gaps)
    model = fit.model
    assert isinstance(model, GenericLikelihoodModel) and isinstance(fit, GenericLikelihoodModelResults)
    for value in (
        fit.logpmf().sum(),
        fit.logpmf(long_panel(data(MODELS[name][0], gaps))).sum(),
        model.loglike(fit.params),
    ):
        assert value == pytest.approx(fit.llf, abs=1e-7)
    assert model.loglikeobs(fit.params).sum() == pytest.approx(-model.nloglike(fit.params))
    assert fit.nobs == 1500


@parametric
@pytest.mark.parametrize(("conditional", "gaps"), [(False, False), (False, True), (True, True)])
def test_derivatives_match_finite_differences(name, conditional, gaps):
    fit = fitted(name, conditional, gaps)
    model = fit.model
    point = 0.7 * fit.params.to_numpy() + 0.3 * model.start_params
    score, hessian = model.score(point), model.hessian(point)
    assert_allclose(score, numeric_gradient(model.loglike, point), rtol=1e-5, atol=1e-4)
    assert_allclose(hessian, numeric_gradient(model.score, point), rtol=1e-5, atol=1e-7 * np.abs(hessian).max())
    assert_allclose(model.score_obs(point), numeric_gradient(model.loglikeobs, point).T, rtol=1e-4, atol=1e-6)
    assert_allclose(model.information(point), -hessian)


@parametric
def test_counting_and_covariance(name):
    fit = fitted(name)
    k = len(fit.params)
    assert (fit.df_model, fit.df_resid) == (k, 1500 - k)
    assert (fit.aic, fit.bic) == pytest.approx((-2 * fit.llf + 2 * k, -2 * fit.llf + k * np.log(1500)))
    assert fit.params.index.is_unique and list(fit.params.index) == fit.model.exog_names
    if fit.bse.notna().all():
        covariance = np.linalg.inv(-fit.model.hessian(fit.params))
        assert_allclose(fit.model.fit(cov_type="nonrobust").cov_params(), covariance, rtol=1e-6, atol=1e-12)
        assert np.abs(fit.model.score(fit.params) * fit.bse).max() < 1e-5
        scores = fit.model.score_obs(fit.params)
        assert_allclose(
            fit.model.fit(cov_type="robust", cov_kwds={"use_correction": False}).cov_params(),
            covariance @ scores.T @ scores @ covariance,
            rtol=1e-5,
            atol=1e-12,
        )
        assert_allclose(fit.covjac, np.linalg.inv(scores.T @ scores), rtol=1e-5, atol=1e-12)


@parametric
def test_wald_tests_read_every_name(name):
    fit = fitted(name)
    for label in fit.bse.dropna().index:
        test = fit.t_test(f"{label} = 0.01")
        assert np.ravel(test.tvalue)[0] == pytest.approx((fit.params[label] - 0.01) / fit.bse[label])
    assert fit.wald_test(f"{label} = 0").statistic == pytest.approx(fit.tvalues[label] ** 2)
    assert fit.f_test(f"{label} = 0").fvalue == pytest.approx(fit.tvalues[label] ** 2)
    ends = fit.conf_int()
    assert ((ends[0] <= fit.params) & (fit.params <= ends[1]))[fit.bse.notna()].all()


@every_model
def test_a_saved_fit_gives_the_same_numbers(name, tmp_path):
    fit = fitted(name, gaps=True)
    fit.save(tmp_path / "fit")
    for other in (type(fit).load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert type(other) is type(fit) and str(other.summary()) == str(fit.summary())
        for get in (lambda r: r.params, lambda r: r.conf_int(), lambda r: r.logpmf(), lambda r: r.transition_matrix()):
            assert get(other).equals(get(fit))
        assert other.simulate(50, 4, rng=1).to_long().equals(fit.simulate(50, 4, rng=1).to_long())
    assert b"memarkov." not in np.load(tmp_path / "fit")["header"].tobytes()


@every_model
def test_prediction_is_conditional_probability(name):
    fit, n = fitted(name), MODELS[name][0]
    joint = np.exp(fit.logpmf(every_sequence(n, 5, z=1, g="b")).to_numpy()).reshape(n**3, n, n)
    past = every_sequence(n, 3, z=1, g="b")
    for steps, axis in ((1, 2), (2, 1)):
        assert_allclose(
            fit.predict(past, steps=steps), joint.sum(axis=axis) / joint.sum(axis=(1, 2))[:, None], atol=1e-9
        )


@every_model
def test_simulation_and_occupancy_follow_the_likelihood(name):
    fit, n, size = fitted(name), MODELS[name][0], 60_000
    chances = np.exp(fit.logpmf(every_sequence(n, 4, z=1, g="b")).to_numpy())
    drawn = fit.simulate(size, 4, at=scenario(fit), rng=3).to_long()["y"].to_numpy().reshape(size, 4)
    counts = np.bincount(drawn @ n ** np.arange(4)[::-1], minlength=n**4)
    assert np.abs((counts - size * chances) / np.sqrt(size * chances + 1)).max() < 4.5
    exact = [np.bincount(states, chances) for states in all_rows(n, 4).T]
    assert_allclose(fit.occupancy(3, at=scenario(fit)), exact, atol=2e-3 if name == "dirichlet" else 1e-9)
    assert fit.expected_time(3, at=scenario(fit)).sum() == pytest.approx(3)


@every_model
def test_the_default_simulation_keeps_the_design(name):
    fit = fitted(name, gaps=True)
    original, drawn = fit.model.panel.to_long(), fit.simulate(rng=0)
    assert drawn.to_long().drop(columns="y").equals(original.drop(columns="y"))
    assert fit.model.clone(drawn).fit().converged


@every_model
def test_long_run(name):
    fit = fitted(name)
    assert_allclose(fit.transition_matrix().sum(axis=1), 1)
    if name in LAWS:
        with pytest.raises(ValueError, match="no long run"):
            fit.stationary_distribution()
        with pytest.raises(ValueError, match="only up to length 5"):
            fit.predict()
    else:
        assert fit.stationary_distribution().sum() == pytest.approx(1)


@parametric
def test_the_bootstrap_agrees_with_the_sandwich(name):
    fit = fitted(name)
    _, spread, draws = result = fit.bootstrap(60, rng=0)
    assert len(draws) + result.failures == 60 and result.failures <= 1
    assert 0.75 < (spread / fit.bsejhj).median() < 1.3


@every_model
def test_every_inherited_member_works_or_refuses_clearly(name):
    fit = copy.copy(fitted(name))
    point, first = fit.params, fit.params.index[0]
    needs = {
        "t_test": [first],
        "f_test": [first],
        "wald_test": [first],
        "save": [io.BytesIO()],
        "bootstrap": [3],
        "t_test_pairwise": ["z"],
    }
    members = [
        (fit, member, needs.get(member, []))
        for member in dir(GenericLikelihoodModelResults)
        if member not in ("load", "remove_data")
    ]
    members += [
        (fit.model, m, [] if m in ("fit", "initialize") else [point])
        for m in dir(GenericLikelihoodModel)
        if m != "from_formula"
    ]
    worked = set()
    for owner, member, arguments in members:
        if not member.startswith("_"):
            try:
                value = getattr(owner, member)
                worked.add(member)
                value(*arguments) if callable(value) else None
            except (NotImplementedError, ValueError) as error:
                assert len(str(error)) > 30, member
                worked.discard(member)
    assert worked >= {
        "aic",
        "bse",
        "conf_int",
        "cov_params",
        "fit",
        "hessian",
        "llf",
        "save",
        "score",
        "summary",
        "pvalues",
    }


@parametric
def test_results_outlive_their_data(name):
    fit, file = copy.copy(fitted(name)), io.BytesIO()
    before = str(fit.summary())
    assert "0." in str(summary_col([fit]))
    fit.save(file, remove_data=True)
    fit.remove_data()
    for bare in (fit, mm.load(io.BytesIO(file.getvalue()))):
        assert str(bare.summary()) == before and len(mm.compare([bare, fitted(name)])) == 2
        with pytest.raises(ValueError, match="data were removed"):
            bare.logpmf()


@every_model
def test_options_are_checked_and_the_fit_is_quiet(name, capsys):
    n, build = MODELS[name]
    frame = data(n).copy()
    model = build(long_panel(frame))
    assert model.fit().llf == fitted(name).llf and capsys.readouterr() == ("", "")
    pd.testing.assert_frame_equal(frame, data(n))
    for misspelt in (lambda: build(model.panel, conditionl=True), lambda: model.fit(covtype="robust")):
        with pytest.raises(TypeError):
            misspelt()


@pytest.mark.parametrize("name", names("nonparametric", "saturated", "chain", "second order"))
def test_a_fit_that_is_cut_short_says_so(name):
    model = fitted(name).model
    with pytest.warns(Warning, match="optimality conditions"):
        assert not model.fit(model.start_params, maxiter=1).converged


@pytest.mark.parametrize("conditional", [False, True])
def test_nested_models_agree(conditional):
    panel, options = long_panel(data(2)), {"conditional": conditional}
    chain = mm.MarkovChain(panel, **options).fit()
    same = [mm.FiniteMarkovMixture(panel, 1, **options), mm.AdditiveME(panel, terms=[], **options)]
    same += [mm.RegressionTPM(panel, link=link, **options) for link in ("logit", "log", "neglog", "ordinal")]
    for fit in (model.fit() for model in same):
        assert (fit.llf, fit.df_model) == pytest.approx((chain.llf, chain.df_model), abs=1e-8)
        assert_allclose(fit.transition_matrix(), chain.transition_matrix(), atol=1e-8)
    order = [chain, *(fitted(name, conditional) for name in ("beta", "nonparametric", "saturated"))]
    assert (np.diff([fit.llf for fit in order]) > 0).all()
    assert fitted("finite", conditional).llf < fitted("nonparametric", conditional).llf
    assert fitted("additive", conditional).llf < fitted("saturated", conditional).llf


@pytest.mark.parametrize(
    "name", names("shared initial", "membership", "class regression", "second order", "nonparametric", *HIDDEN)
)
def test_conditioning_removes_the_first_state(name):
    counts = data(MODELS[name][0]).query("t == 0")["y"].value_counts()
    assert fitted(name).llf - fitted(name, True).llf == pytest.approx((counts * np.log(counts / 1500)).sum(), abs=1e-6)
    assert fitted(name).df_model - fitted(name, True).df_model == len(counts) - 1


@pytest.mark.parametrize("name", names(*REGRESSIONS, "chain"))
def test_count_tables_are_refused(name, students):
    with pytest.raises(ValueError, match=r"count table|more than 2 states"):
        MODELS[name][1](students)
