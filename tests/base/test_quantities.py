"""Each quantity against a long simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import memarkov as mm
from tests.support import LAWS, MODELS, long_frame, long_panel, mixed_rows, names, scenario, simulate_rows

SIZE = 20_000
# Models in which the first state says nothing of the chain, so that starting there is being placed there.
PLACED = ["chain", "beta", "dirichlet", "shared initial", "logit", "log", "ordinal"]


def fit_of(name):
    n, build = MODELS[name]
    return build(long_panel(long_frame(mixed_rows(1500, 6, n)))).fit()


def paths(fit, length, **options):
    return fit.simulate(SIZE, length, at=scenario(fit), rng=0, **options).sequences.codes.reshape(SIZE, length)


@pytest.mark.parametrize("name", names(*LAWS))
def test_shares_over_time_and_in_the_long_run(name):
    fit = fit_of(name)
    drawn, at = paths(fit, 150), scenario(fit)
    shares = (drawn[..., None] == np.arange(MODELS[name][0])).mean(axis=0)
    assert_allclose(fit.occupancy(149, at=at), shares, atol=0.016)
    assert_allclose(fit.expected_time(20, at=at), shares[1:21].sum(axis=0), atol=0.2)
    assert_allclose(fit.stationary_distribution(at), shares[100:].mean(axis=0), atol=0.015)


@pytest.mark.parametrize("name", [*PLACED, *LAWS])
def test_steps_spells_and_passage(name):
    fit = fit_of(name)
    drawn, at = paths(fit, 6 if name in LAWS else 250, start=0), scenario(fit)
    assert_allclose(fit.transition_matrix(at, steps=4).loc[0], np.bincount(drawn[:, 4]) / SIZE, atol=0.012)
    if name in LAWS:
        return
    assert_allclose(
        fit.first_passage(1, 10, at=at)[0], np.maximum.accumulate(drawn[:, 1:11] == 1, axis=1).mean(axis=0), atol=0.012
    )
    if name not in ("beta", "dirichlet"):
        assert fit.spell_lengths(at)[0] == pytest.approx((drawn != 0).argmax(axis=1).mean(), rel=0.03)
        assert_allclose(
            fit.mean_first_passage(at).loc[0, :1],
            [1 + (drawn[:, 1:] == b).argmax(axis=1).mean() for b in (0, 1)],
            rtol=0.04,
        )


def test_beta_spells_and_long_run_against_draws_of_the_matrix(union):
    fit, rng = mm.MatrixBetaMixture(union).fix([0.3, 0.4, 0.6, 0.1, 0.15]), np.random.default_rng(0)
    leave = np.array([rng.beta(*fit.alpha.to_numpy()[a, [1 - a, a]], 10**6) for a in (0, 1)])
    assert_allclose(fit.spell_lengths(), (1 / leave).mean(axis=1), rtol=0.005)
    assert_allclose(
        fit.mean_first_passage().loc[0], [(1 + leave[0] / leave[1]).mean(), (1 / leave[0]).mean()], rtol=0.005
    )
    assert fit.stationary_distribution()[1] == pytest.approx((leave[0] / leave.sum(axis=0)).mean(), abs=5e-4)
    assert np.isinf(mm.MatrixBetaMixture(union).fit().spell_lengths()).all()


def test_second_order_spells_and_passage():
    fit = fit_of("second order")
    drawn = paths(fit, 150)
    drawn = drawn[(drawn[:, 0] == 1) & (drawn[:, 1] == 0), 1:]
    assert fit.spell_lengths()[1, 0] == pytest.approx((drawn == 1).argmax(axis=1).mean(), rel=0.06)
    assert fit.mean_first_passage().loc[(1, 0), 1] == pytest.approx(fit.spell_lengths()[1, 0])


@pytest.mark.parametrize("name", ["chain", "dirichlet", "shared initial", "logit"])
def test_absorption_and_classes(name):
    rng = np.random.default_rng(0)
    kinds = np.array(
        [[[0.5, 0.3, end, 0.2 - end], [0.3, 0.5, 0.1, 0.1], [0, 0, 1, 0], [0, 0, 0, 1]] for end in (0.02, 0.18)]
    )
    rows = simulate_rows(kinds[rng.integers(2, size=3000)], 8, rng, [0.5, 0.5, 0, 0])
    fit = MODELS[name][1](long_panel(long_frame(rows)), absorbing=[2, 3]).fit()
    assert_allclose(
        fit.absorption_probabilities(scenario(fit)).loc[0],
        np.bincount(paths(fit, 200, start=0)[:, -1], minlength=4)[2:] / SIZE,
        atol=0.012,
    )
    assert fit.communicating_classes().to_numpy().tolist() == [[[0, 1], False, 1], [[2], True, 1], [[3], True, 1]]


def test_dirichlet_forecasts_far_ahead():
    fit = fit_of("dirichlet")
    drawn = fit.simulate(200_000, 12, rng=0).sequences.codes.reshape(-1, 12)
    later = drawn[(drawn[:, :3] == 0).all(axis=1), 11]
    assert_allclose(
        fit.predict(mm.Panel.from_sequences([[0, 0, 0]]), steps=9).iloc[0], np.bincount(later) / len(later), atol=0.03
    )


def test_new_data_must_match_the_fit(union, union_frame):
    fit = mm.MarkovChain(union).fit()
    assert fit.predict(union_frame[union_frame["nr"] == 13]).equals(fit.predict().loc[[13]])
    with pytest.raises(ValueError, match="not among"):
        fit.logpmf(mm.Panel.from_sequences([[0, 2]]))
    with pytest.raises(ValueError, match="steps of 1 and this panel of 2"):
        fit.logpmf(mm.Panel.from_long(union_frame[union_frame["year"] % 2 == 0], "union", unit="nr", time="year"))
