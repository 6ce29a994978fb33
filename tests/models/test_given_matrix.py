"""Chains from a given matrix, parts of a step, and generators."""

import io
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows

STATES = ["good", "bad", "lost"]
MATRIX = np.array([[0.9, 0.1, 0], [0.2, 0.6, 0.2], [0, 0, 1]])
FRAME = pd.DataFrame(MATRIX, STATES, STATES)
from_matrix = mm.MarkovChain.from_matrix


def csv(text):
    return pd.read_csv(io.StringIO(text.replace(" / ", "\n")))


@pytest.mark.parametrize(
    "matrix",
    [
        FRAME,
        FRAME[STATES[::-1]],
        100 * FRAME,
        FRAME * np.array([[0.999], [1.001], [1]]),
        FRAME.iloc[:2],
        FRAME.reset_index(drop=True),
        FRAME.reset_index(drop=True).iloc[:2],
        FRAME.astype("Float64"),
        FRAME.to_dict("index"),
        pl.DataFrame({"from": STATES} | FRAME.to_dict("list")),
        csv(FRAME.to_csv()),
        csv("from,good,bad,lost, / good,90%,10%,-, / bad,20%,60%,20%, / ,,,,"),
        csv("from,good,bad,lost / good,90,10, / bad,20,60,20"),
    ],
)
def test_a_matrix_is_read_as_it_is_published(matrix):
    table = from_matrix(matrix).transition_matrix()
    assert table.index.tolist() == table.columns.tolist() == STATES
    assert_allclose(table, MATRIX, atol=1e-15)


def test_states_name_an_array_and_order_a_frame():
    assert_allclose(from_matrix(MATRIX[:2], states=STATES).transition_matrix().loc[STATES, STATES], MATRIX)
    assert_allclose(from_matrix(FRAME, states=STATES[::-1]).transition_matrix(), MATRIX[::-1, ::-1])
    assert_allclose(from_matrix(pd.DataFrame(MATRIX)[[2, 0, 1]]).transition_matrix(), MATRIX)
    numbered = from_matrix(csv(",2,1 / 1,0.1,0.9 / 2,0.7,0.3")).transition_matrix()
    assert numbered.loc[1, 2] == 0.1
    assert_allclose(from_matrix(np.full((3, 3), 0.33)).transition_matrix(), 1 / 3)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (FRAME.T, {}, "transpose"),
        (FRAME * np.array([[1], [0.95], [1]]), {}, "row of 'bad' sums to 0.95"),
        (FRAME * np.array([[100], [1], [100]]), {}, "row of 'bad' sums to 1, and not to 100"),
        (FRAME * np.array([[1], [1], [0]]), {}, "absorbing="),
        (FRAME.assign(total=1.0), {}, "drop any totals"),
        ([[40, 7], [3, 12]], {}, "from_counts"),
        (FRAME - np.eye(3), {}, "expm"),
        (FRAME.rename(columns={"bad": "Bad"}), {}, "Spell them alike"),
        (FRAME.rename(columns={"bad": "good"}), {}, "each state once"),
        (FRAME.rename(index={"bad": "good"}), {}, "each state once"),
        (FRAME * np.nan, {}, "no numbers"),
        ([0.5, 0.5], {}, "2 by 1"),
        (pd.DataFrame(), {}, "0 by 0"),
        (FRAME, {"states": ["good", "bad"]}, "just the states"),
        (FRAME, {"forbidden": [("good", "bad")]}, "rules out"),
        (FRAME, {"absorbing": "bad"}, "rules out"),
    ],
)
def test_what_is_no_transition_matrix_is_refused(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        from_matrix(matrix, **options)


def test_a_given_matrix_has_the_quantities_of_a_fit_to_it():
    rows = mixed_rows(60, 5, 3)
    panel = mm.Panel.from_sequences(rows)
    fit = mm.MarkovChain(panel, conditional=True).fit()
    given = from_matrix(fit.transition_matrix())
    file = io.BytesIO()
    given.save(file)
    for results in (given, mm.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(given))):
        for ask in (
            lambda r: r.stationary_distribution(),
            lambda r: r.mean_first_passage(),
            lambda r: r.spell_lengths(),
            lambda r: r.first_passage(2, 3),
            lambda r: r.expected_time(4, start={0: 0.5, 1: 0.5}),
            lambda r: r.forecast(panel, steps=2),
            lambda r: r.logpmf(panel),
            lambda r: r.simulate(5, 4, start=1, rng=0).to_long()["state"].iloc[::4],
        ):
            assert_allclose(ask(results), ask(fit))
        assert str(results.summary()) == str(given.summary())
    simulated = from_matrix(FRAME).simulate(4_000, 3, rng=0)
    assert_allclose(mm.MarkovChain(simulated).fit().transition_matrix(), MATRIX, atol=0.03)


def test_a_given_matrix_claims_nothing_that_needs_data():
    given = from_matrix(100 * FRAME.iloc[:2])
    text = " ".join(str(given.summary()).split())
    assert "percentages" in text and "for want of a row: lost" in text
    assert not [word for word in ("Log-lik", "AIC", "BIC", "No. ", "std err", "nan", "Converged") if word in text]
    assert np.isnan([given.llf, given.aic, given.bic, *given.bse]).all()
    fit = mm.MarkovChain(given.simulate(50, 4, rng=0), conditional=True, absorbing="lost").fit()
    for call in (
        lambda: mm.compare([given, fit]),
        lambda: mm.lr_test(given, fit),
        lambda: mm.goodness_of_fit(given),
        lambda: given.derive(lambda r: r.spell_lengths()),
        given.predict,
        given.simulate,
    ):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(ValueError, match="Give start="):
        given.expected_time(3)


def random_generator(n, seed):
    rates = np.random.default_rng(seed).exponential(0.3 / n, (n, n))
    return rates - np.diag(rates.sum(axis=1))


CYCLE = np.roll(np.eye(3), 1, axis=1)


@pytest.mark.parametrize(
    "rates",
    [
        random_generator(6, 0),
        # Complex eigenvalues, a defective matrix, and no moves at all.
        CYCLE - np.eye(3),
        np.array([[-1.0, 1, 0], [0, -1, 1], [0, 0, 0]]),
        np.zeros((2, 2)),
    ],
)
def test_an_embeddable_matrix_gives_its_own_rates_and_roots(rates):
    chain = from_matrix(linalg.expm(rates))
    assert_allclose(chain.generator(), rates, atol=1e-10)
    assert chain.generator().attrs == {"distance": 0}
    for steps in (1 / 12, Fraction(2, 3), 2.5, np.pi, 3.0, 1e-6):
        assert_allclose(chain.transition_matrix(steps=steps), linalg.expm(float(steps) * rates), atol=1e-10)


@pytest.mark.parametrize(
    ("matrix", "degree"), [([[0.2, 0.8], [0.8, 0.2]], 3), (CYCLE, 2), ([[0.3, 0.7], [0.3, 0.7]], 12)]
)
def test_exact_roots_are_found_with_negative_and_zero_eigenvalues(matrix, degree):
    root = from_matrix(matrix).transition_matrix(steps=1 / degree)
    assert root.attrs["distance"] == 0 and root.min().min() >= 0
    assert_allclose(np.linalg.matrix_power(root, degree), matrix, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Some moves are so fast")
@pytest.mark.parametrize(
    "matrix", [[[0, 1], [1, 0]], [[0.2, 0.8], [0.8, 0.2]], [[0, 1, 0], [0, 0, 1], [0, 0, 1]], MATRIX]
)
def test_without_an_exact_answer_the_result_is_valid_and_says_how_far_off_it_is(matrix):
    chain = from_matrix(matrix)
    with pytest.warns(UserWarning, match="No exact and valid generator"):
        rates = chain.generator()
    assert (rates.to_numpy()[~np.eye(len(rates), dtype=bool)] >= 0).all()
    assert_allclose(rates.sum(axis=1), 0, atol=1e-12)
    assert rates.attrs["distance"] == pytest.approx(np.abs(linalg.expm(rates) - matrix).sum())
    with pytest.warns(UserWarning, match="No exact and valid root"):
        root = chain.transition_matrix(steps=1 / 12)
    assert root.min().min() >= 0
    assert_allclose(root.sum(axis=1), 1)
    assert root.attrs["distance"] == pytest.approx(np.abs(np.linalg.matrix_power(root, 12) - matrix).sum())
    assert f"{root.attrs['distance']:.3g}" in repr(root)


def test_rates_that_the_matrix_does_not_determine_are_named():
    with pytest.warns(UserWarning, match="so fast"):
        from_matrix([[0.3, 0.7], [0.3, 0.7]]).generator()


@pytest.mark.filterwarnings("ignore:No exact")
def test_the_nearest_generator_beats_zeroing_and_is_close_to_a_direct_search():
    is_free = ~np.eye(3, dtype=bool) & [[True], [True], [False]]

    def distance(values):
        rates = np.zeros((3, 3))
        rates[is_free] = np.abs(values)
        return np.abs(linalg.expm(rates - np.diag(rates.sum(axis=1))) - MATRIX).sum()

    zeroed = linalg.logm(MATRIX)[is_free].clip(0)
    least = optimize.minimize(distance, zeroed, method="Nelder-Mead").fun
    found = from_matrix(MATRIX).generator().attrs["distance"]
    assert found < distance(zeroed)
    assert found < 1.1 * least


@pytest.mark.filterwarnings("ignore:No exact")
def test_absorbing_states_closed_classes_and_forbidden_moves_hold_within_a_step():
    matrix = np.array([[0.5, 0.3, 0.2, 0], [0, 0.1, 0.9, 0], [0, 0.8, 0.2, 0], [0, 0, 0, 1]])
    chain = from_matrix(matrix)
    for table in (chain.transition_matrix(steps=0.25), chain.transition_matrix(steps=1.2345678)):
        assert not table.to_numpy()[matrix == 0].any()
    # Without the declaration, the best square root goes round this cycle backwards.
    chain = from_matrix(CYCLE, forbidden=[(0, 2), (1, 0), (2, 1)])
    for table in (chain.transition_matrix(steps=0.5), chain.generator()):
        assert not table.to_numpy()[CYCLE.T == 1].any()


def test_an_unknown_row_leaves_blank_the_rows_that_lead_to_it():
    matrix = linalg.block_diag([[0.9, 0.1], [0.2, 0.8]], [[0.9, 0.1], [np.nan, np.nan]])
    matrix[3] = np.nan
    rates = from_matrix(matrix).generator()
    assert rates.isna().all(axis=1).tolist() == [False, False, True, True]
    assert_allclose(rates.iloc[:2, :2], linalg.logm(matrix[:2, :2]))
    assert from_matrix(matrix, absorbing=[3]).generator().loc[2, 3] == pytest.approx(-np.log(0.9))
    with pytest.raises(ValueError, match=r"row of 'dead'.*absorbing="):
        mm.MarkovChain(mm.Panel.from_sequences([["a", "a", "dead"]])).fit().transition_matrix(steps=0.5)


def test_a_fitted_chain_has_rates_with_intervals(union):
    fit = mm.MarkovChain(union).fit()

    def by_formula(results):
        matrix = results.transition_matrix().to_numpy()
        leaving = matrix[0, 1] + matrix[1, 0]
        return -np.log(1 - leaving) * matrix[0, 1] / leaving

    found = fit.derive(lambda results: results.generator().loc[0, 1])
    assert_allclose(found.summary_frame(), fit.derive(by_formula).summary_frame(), rtol=1e-6)


def test_only_a_first_order_chain_has_parts_of_a_step():
    panel = long_panel(long_frame(mixed_rows(60, 5)))
    second = mm.MarkovChain(panel, order=2).fit()
    for call in (second.generator, lambda: second.transition_matrix(steps=0.5)):
        with pytest.raises(ValueError, match="order 2"):
            call()
    for model in (mm.RegressionTPM(panel, "z"), mm.MoverStayer(panel)):
        with pytest.raises(ValueError, match="whole"):
            model.fit().transition_matrix(steps=0.5)
    for steps in (0, -0.5, np.nan, np.inf, True, "1"):
        with pytest.raises(ValueError, match="positive number"):
            from_matrix(FRAME).transition_matrix(steps=steps)
