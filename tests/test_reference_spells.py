"""Real spells, dated changes, visits and a published matrix, each straight from its file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import memarkov as mm


@pytest.fixture(scope="module")
def lives(read_reference):
    return mm.Panel.from_spells(read_reference("bfspell"), "states", unit="id", start="begin", end="end")


@pytest.fixture(scope="module")
def events(read_reference):
    frame = read_reference("rating_events")
    return frame.assign(Date=pd.to_datetime(frame["Date"], format="%d-%m-%Y"))


@pytest.fixture(scope="module")
def ratings(events):
    return mm.Panel.from_spells(events, "Rating", unit="CustomerId", start="Date", until="2005-12-30", step="M")


def test_bfspell(lives, read_reference):
    assert len(lives.to_long()) == 320
    assert lives.transition_counts().loc["P", ["P", "L"]].tolist() == [148, 7]
    assert lives.spells().to_numpy().tolist() == read_reference("bfspell").to_numpy().tolist()


def test_rating_events(ratings):
    assert ratings.transition_counts().to_numpy().sum() == 100_786
    year = mm.MarkovChain(ratings).fit().transition_matrix(steps=12)
    assert year.loc["AAA", "AAA"] == pytest.approx(0.92986, abs=1e-5)
    assert year.loc["CCC+", "D"] == pytest.approx(0.05868, abs=1e-5)


def test_rating_events_at_their_exact_times(events):
    panel = mm.Panel.from_spells(events, "Rating", unit="CustomerId", start="Date", until="2005-12-30")
    kept = events.drop_duplicates(["CustomerId", "Date"], keep="last").sort_values(["CustomerId", "Date"])
    ends = kept.groupby("CustomerId")["Date"].shift(-1).fillna(pd.Timestamp("2005-12-30"))
    spells = panel.spells()
    found = (spells["end"] - spells["start"]).dt.days.groupby(spells["Rating"]).sum()
    assert found.to_dict() == (ends - kept["Date"]).dt.days.groupby(kept["Rating"]).sum().to_dict()


@pytest.mark.parametrize("name", ["lives", "ratings"])
def test_a_regression_on_a_constant_is_the_chain(name, request):
    panel = request.getfixturevalue(name)
    chain = mm.MarkovChain(panel).fit()
    with pytest.warns(PerfectSeparationWarning, match="never seen"):
        regression = mm.RegressionTPM(panel, "1").fit()
    assert regression.llf == pytest.approx(chain.llf, abs=1e-6)
    assert_allclose(regression.transition_matrix(), chain.transition_matrix(), atol=1e-8)


def test_cav_has_the_successive_states_of_the_msm_manual(read_reference):
    panel = mm.Panel.from_long(read_reference("cav"), "state", unit="PTNUM", time="years", continuous=True)
    assert panel.transition_counts().to_numpy()[:3].tolist() == [
        [1367, 204, 44, 148],
        [46, 134, 54, 48],
        [4, 13, 107, 55],
    ]


def test_ratings_matrix(read_reference):
    chain = mm.MarkovChain.from_matrix(read_reference("ratings_matrix"))
    matrix = chain.transition_matrix().to_numpy()
    rates = chain.generator().to_numpy()
    assert np.count_nonzero(rates < 0) == 7 and not rates[-1].any()
    # That is the distance that zeroing the logarithm's negative rates gives.
    assert np.abs(linalg.expm(rates) - matrix).sum() < 0.002736
    month = chain.transition_matrix(steps=1 / 12).to_numpy()
    assert month.min() == 0
    assert np.abs(np.linalg.matrix_power(month, 12) - matrix).sum() < 0.002736
