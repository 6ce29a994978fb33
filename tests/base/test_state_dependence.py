"""Every model gives state dependence as it is defined, or says why it cannot."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from tests.models.brute_force import as_long
from tests.models.latent_support import differing_units
from tests.support import adjacent_pairs, long_panel
from tests.test_contract import fitted


def test_a_chain_with_deaths_and_weights_against_the_counts():
    table = differing_units(4, deaths=True).eval("w = 1 + id % 3")
    pairs = adjacent_pairs(table)
    counts = pd.crosstab(pairs["origin"], pairs["y"], pairs["w"], aggfunc="sum").to_numpy()[:3, :]
    expected = []
    for state in range(3):
        others = np.delete(counts, state, axis=0)
        expected.append(counts[state, state] / counts[state].sum() - others[:, state].sum() / others.sum())
    found = mm.MarkovChain(long_panel(table, weights="w"), absorbing=[3]).fit().state_dependence()
    assert_allclose(found, [*expected, np.nan])
    assert "counted as state dependence" in found.attrs["notes"][0]


def test_a_regression_places_all_the_fitted_moves_in_each_origin():
    table = differing_units(2)
    fit = mm.RegressionTPM(long_panel(table), "age + lag(y, 2)", reference=0).fit()
    moves = table.assign(before=table.groupby("id")["y"].shift(2)).dropna()
    design = np.column_stack([np.ones(len(moves)), moves["before"], moves["age"]])
    names = ["Intercept", "lag(y, 2)[T.1]", "age"]
    chances = [special.expit(design @ fit.params[[f"b[{a},1,{name}]" for name in names]]).mean() for a in (0, 1)]
    assert_allclose(fit.state_dependence(), chances[1] - chances[0])


def test_a_second_order_chain_is_that_regression():
    panel = long_panel(differing_units(3))
    chain = mm.MarkovChain(panel, order=2).fit()
    assert_allclose(chain.state_dependence(), mm.RegressionTPM(panel, "lag(y, 2)").fit().state_dependence(), atol=1e-8)


def test_classes_and_a_posterior():
    fit = fitted("finite")
    by_class = [np.trace(fit.transition_matrix(component=k)) - 1 for k in range(2)]
    assert_allclose(fit.state_dependence(), fit.shares @ by_class)
    file = io.BytesIO()
    fit.save(file, remove_data=True)
    assert_allclose(mm.load(io.BytesIO(file.getvalue())).state_dependence(), fit.shares @ by_class)
    model = mm.RegressionTPM(long_panel(differing_units(2)), "z")
    posterior = model.fit_bayes().derive(lambda r: r.state_dependence()).summary_frame()
    assert_allclose(
        posterior, model.fit(cov_type="nonrobust").derive(lambda r: r.state_dependence()).summary_frame(), atol=0.01
    )


@pytest.mark.parametrize(
    ("build", "note"),
    [
        (lambda panel: mm.MixedTPM(panel, first_state=False), "independent of the first state"),
        (lambda panel: mm.MixedTPM(panel, factors=1), "can differ in 2 ways"),
        (lambda panel: mm.FiniteMarkovMixture(panel, 2), "within the 2 classes"),
        (lambda panel: mm.FiniteMarkovMixture(panel, 1, common="z"), "no unobserved differences"),
    ],
)
def test_it_says_what_it_assumes(build, note):
    assert note in build(long_panel(differing_units(3))).fit().state_dependence().attrs["notes"][0]


@pytest.mark.parametrize("options", [{}, {"common": "z"}])
def test_it_names_a_class_that_is_seldom_in_a_state(options):
    rng = np.random.default_rng(0)
    rows = rng.random((500, 12)) < np.repeat([0.01, 0.5], [300, 200])[:, None]
    table = as_long(rows.astype(int), z=rng.integers(2, size=(500, 1)))
    notes = mm.FiniteMarkovMixture(long_panel(table), 2, **options).fit().state_dependence().attrs["notes"]
    assert "seldom seen: class 0 in 1." in notes[0]


def test_a_given_matrix_has_it_only_where_the_origins_need_no_weights():
    assert_allclose(mm.MarkovChain.from_matrix([[0.5, 0.5], [0.2, 0.8]]).state_dependence(), 0.3)
    with pytest.raises(ValueError, match="a matrix alone"):
        mm.MarkovChain.from_matrix(0.1 + 0.7 * np.eye(3)).state_dependence()


def test_one_origin_has_none_to_compare():
    found = mm.MarkovChain(long_panel(differing_units(2, deaths=True)), absorbing=[1]).fit().state_dependence()
    assert found.isna().all() and "no other origin" in found.attrs["notes"][-1]


@pytest.mark.parametrize("name", ["beta", "mover-stayer", "nonparametric", "additive", "saturated"])
def test_it_is_withheld_where_it_would_rest_on_an_assumption(name):
    with pytest.raises(ValueError, match="MixedTPM"):
        fitted(name).state_dependence()
