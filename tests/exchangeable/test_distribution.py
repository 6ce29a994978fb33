from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import memarkov as mm
from memarkov import ExchangeableDistribution as Law
from tests.support import all_rows, move_counts

EXAMPLE = {"000": 3, "001": 5, "010": 2, "011": 6, "100": 6, "101": 2, "110": 6, "111": 2}


def cell_of(row):
    return (row[0], *move_counts(np.array(row), 2).ravel())


def example():
    return Law.from_panel(
        mm.Panel.from_sequences([list(map(int, word)) for word in EXAMPLE], freq_weights=list(EXAMPLE.values()))
    )


def random_law(length, seed):
    return Law(length, np.random.default_rng(seed).dirichlet(np.ones(length * (length - 1) + 2)))


def mixture(length, seed):
    """A mixture of three chains with a common first state, by enumeration, with its weights and stays."""
    rng, w = np.random.default_rng(seed), Counter()
    shares, stays = rng.dirichlet(np.ones(3)), rng.random((3, 2))
    for row in all_rows(2, length):
        cell = cell_of(row)
        w[cell] += (
            (0.7, 0.3)[row[0]]
            * shares
            @ (np.column_stack([stays[:, 0], 1 - stays[:, 0], 1 - stays[:, 1], stays[:, 1]]) ** cell[1:]).prod(axis=1)
        )
    return Law(length, w), shares, stays


def test_example_1_exactly():
    law = example()
    assert law.satisfies_ind_ass_1() and not law.satisfies_ind_ass_2()
    assert law.moments().to_dict() == {(1, 0): 1 / 2, (0, 1): 1 / 2, (2, 0): 3 / 16, (1, 1): 1 / 8, (0, 2): 1 / 8}
    assert law.cov().to_dict() == {(2, 0): -1 / 16, (1, 1): -1 / 8, (0, 2): -1 / 8}
    assert "moment estimate" in law.cov().name and not law.even_cov()["holds"].any()
    assert law.stay_excess().tolist() == [-1 / 16, -1 / 8]


@pytest.mark.parametrize("length", range(1, 10))
def test_cells_and_whittle_counts(length):
    assert random_law(length, 0).cells["sequences"].to_dict() == Counter(map(cell_of, all_rows(2, length)))


@pytest.mark.parametrize(("length", "seed"), list(product(range(2, 9), range(2))))
def test_p_w_runs_and_marginals_against_enumeration(length, seed):
    law, rows = random_law(length, seed), all_rows(2, length)
    chances = law.p[list(map(cell_of, rows))].to_numpy()

    def chance_of(start):
        return chances[(rows[:, : len(start)] == start).all(axis=1)].sum()

    for (i, k, r), value in law.runs.items():
        assert value == pytest.approx(
            chance_of(([0] * (k + 1) + [1] * (r + 1) if i == 0 else [1] * (r + 1) + [0] * (k + 1))[:length])
        )
    shorter = law.marginal(length // 2)
    assert_allclose(
        [shorter.p[cell_of(row)] for row in all_rows(2, length // 2)],
        [chance_of(row) for row in all_rows(2, length // 2)],
    )
    for again in (Law.from_p(length, law.p), Law.from_runs(length, law.runs), Law(length, law.w.to_dict())):
        assert_allclose(again.w, law.w, atol=1e-12)
    if length > 2:
        assert not law.satisfies_ind_ass_1()
        with pytest.raises(ValueError, match=r"Ind\.Ass\. 1"):
            law.cov()


@pytest.mark.parametrize(("length", "seed"), list(product(range(2, 9), range(2))))
def test_m_and_cov_are_the_moments_of_a_mixing_law(length, seed):
    law, shares, stays = mixture(length, seed)
    m, cov, means = law.moments(), law.cov(), shares @ stays
    assert_allclose(m, [shares @ (stays**pair).prod(axis=1) for pair in m.index], atol=1e-12)
    assert_allclose(cov, [shares @ ((stays - means) ** pair).prod(axis=1) for pair in cov.index], atol=1e-12)
    for again in (Law.from_moments(length, m, q1=0.3), Law.from_cov(length, cov, m10=means[0], m01=means[1], q1=0.3)):
        assert_allclose(again.w, law.w, atol=1e-11)
    assert (law.stay_excess() >= 0).all() and law.extends_to(length + 15)


def test_a_law_of_one_state_needs_no_moments():
    assert Law.from_moments(1, {}, q1=0.25).w.tolist() == [0.75, 0.25]


def test_fits_give_their_laws_and_moments(union):
    beta, additive = mm.MatrixBetaMixture(union).fit(), mm.AdditiveME(union, max_order=3).fit()
    assert beta.distribution().satisfies_ind_ass_2() and not additive.distribution().satisfies_ind_ass_2()
    for fit in (
        beta,
        additive,
        mm.FiniteMarkovMixture(union, 3, shared_initial=True).fit(),
        mm.MarkovChain(union).fit(),
    ):
        assert_allclose(fit.central_moments(7)[1], fit.distribution().cov(), atol=1e-10)
    by_first = mm.FiniteMarkovMixture(union, 3).fit()
    assert by_first.central_moments().loc[(2, 0), 0] == pytest.approx(by_first.distribution().stay_excess()[0, 2])
    assert_allclose(mm.SaturatedME(union).fit().distribution().w, Law.from_panel(union).w)
    assert_allclose(mm.RegressionTPM(union).fit().distribution().w, mm.MarkovChain(union).fit().distribution().w)
    assert mm.RegressionTPM(union, "educ").fit().distribution(10).extends_to(20)


@pytest.mark.parametrize("seed", range(4))
def test_extension_against_a_programme_over_all_sequences(seed):
    law, rows = random_law(5, seed), all_rows(2, 9)
    long_cells, short_cells = (
        pd.get_dummies(pd.Series(map(cell_of, part))).astype(float) for part in (rows, rows[:, :5])
    )
    spread = (short_cells.T @ (long_cells / long_cells.sum())).loc[list(law.w.index)].to_numpy()
    size, slack = spread.shape[1], np.eye(len(spread))
    equations = np.vstack([np.hstack([spread, slack, -slack]), np.arange(size + 44) < size])
    distance = optimize.linprog(np.arange(size + 44) >= size, A_eq=equations, b_eq=[*law.w, 1]).fun / 2
    assert distance > 1e-3 and law.extends_to(9).distance == pytest.approx(distance) and not law.extends_to(9)
    extendible = random_law(8, seed).marginal(4)
    assert_allclose(extendible.extends_to(8).nearest.marginal(4).w, extendible.w, atol=1e-8)
    assert extendible.extends_to(8)


def test_example_1_extends_although_it_is_no_mixture():
    """Each of its sequences can go on as the only one of its cell: 0000, 0011, 0101, 0111 and their mirror images."""
    assert example().extends_to(40) and (example().stay_excess() < 0).all()


def test_samples_follow_the_law():
    law = random_law(5, 0)
    assert_allclose(Law.from_panel(law.sample(100_000, rng=0)).w, law.w, atol=0.004)


def test_what_is_no_distribution():
    for build in (
        lambda: Law(2, [0.5] * 4),
        lambda: Law(2, [1.5, -0.5, 0, 0]),
        lambda: Law.from_cov(4, {(2, 0): 0.3}, m10=0.5, m01=0.5, q1=0.5),
    ):
        with pytest.raises(ValueError, match="no distribution"):
            build()
