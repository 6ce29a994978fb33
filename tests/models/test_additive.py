from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import memarkov as mm
from tests.support import every_sequence, long_frame, long_panel, mixed_rows, with_gaps


def panel_of(rows, frequencies=None):
    return mm.Panel.from_sequences([list(map(int, row)) for row in rows.split()], freq_weights=frequencies)


def test_the_papers_term_sets_and_criteria():
    panel = mm.Panel.from_wide(mixed_rows(5657, 12))
    first = [t for t in product(range(4), repeat=2) if sum(t) >= 2 and t != (2, 2)] + [(4, 0), (0, 4), (4, 2), (2, 4)]
    second = [(2, 0), (0, 2), (2, 1), (1, 2), (4, 0), (0, 1, 1), (0, 3, 1), (0, 1, 3), (0, 0, 4)]
    third = [*second, (1, 3, 0), (1, 0, 3), (1, 1, 1), (0, 2, 3)]
    models = [
        mm.AdditiveME(panel, terms=first),
        *(mm.AdditiveME(panel, terms=terms, by_start=True) for terms in (second, third)),
    ]
    fits = [model.fit() for model in (*models, mm.SaturatedME(panel))]
    assert [fit.df_model for fit in fits] == [19, 19, 23, 133]
    assert fits[0].bic + 2 * fits[0].llf + 2 * 38635.9 == pytest.approx(77435.9, abs=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_a_general_optimiser_does_no_better(seed):
    rows = mixed_rows(25, 6, seed=seed)
    fit = mm.AdditiveME(mm.Panel.from_wide(rows), max_order=3, conditional=True).fit()
    terms, counts = fit.model.terms, np.bincount(rows @ 2 ** np.arange(6)[::-1], minlength=64)
    moves = [np.bincount(2 * np.array(row[:-1]) + row[1:], minlength=4) for row in product((0, 1), repeat=6)]

    def chances(u):
        """Equation 11, by expanding each sequence's probability around the two means."""
        line = np.polynomial.Polynomial
        left, right = (
            [np.pad((line([m, 1]) ** n[i] * line([1 - m, -1]) ** n[j]).coef, (0, 4)) for n in moves]
            for m, i, j in ((u[0], 0, 1), (u[1], 3, 2))
        )
        return np.array(
            [
                a[0] * b[0] + sum(c * a[k] * b[r] for c, (k, r) in zip(u[2:], terms, strict=True))
                for a, b in zip(left, right, strict=True)
            ]
        )

    found = np.append(1 - fit.params[:2], fit.params[2:])
    assert fit.converged and chances(found).min() > -1e-12
    assert counts[counts > 0] @ np.log(chances(found)[counts > 0]) == pytest.approx(fit.llf)
    if seed < 2:
        other = optimize.minimize(
            lambda u: -counts @ np.log(np.maximum(chances(u), 1e-12)) / 25,
            0.9 * found,
            method="SLSQP",
            constraints={"type": "ineq", "fun": chances},
            tol=1e-9,
        )
        assert -25 * other.fun == pytest.approx(fit.llf, abs=1e-3)


def test_a_longer_fit_is_a_distribution_at_that_length(union):
    usual, longer = mm.AdditiveME(union, max_order=4).fit(), mm.AdditiveME(union, max_order=4, length=12).fit()
    assert longer.converged and longer.llf < usual.llf and "On a boundary" in str(longer.summary())
    assert np.exp(longer.logpmf(every_sequence(2, 12))).sum() == pytest.approx(1)
    assert (longer.predict(steps=4).to_numpy() >= 0).all()
    for call in (
        usual.predict,
        lambda: usual.simulate(10, 9),
        lambda: usual.occupancy(8),
        lambda: usual.distribution(9),
    ):
        with pytest.raises(ValueError, match="length="):
            call()
    with pytest.raises(ValueError, match="do not define a distribution"):
        longer.model.fix(usual.params)


@pytest.mark.parametrize(
    "options",
    [
        {"max_order": 8},
        {"max_order": 7, "by_start": True},
        {"terms": [(1, 0)]},
        {"terms": [(0, 2, 0)]},
        {"terms": [(2, 0), (2, 0)]},
        {"terms": [(2, 0)], "max_order": 2},
        {"length": 5},
    ],
)
def test_terms_that_cannot_be_fitted(options, union):
    with pytest.raises(ValueError, match=r"term|identified|length"):
        mm.AdditiveME(union, **options)


@pytest.mark.parametrize(
    ("options", "criterion"), [({"max_order": 3}, "aic"), ({"max_order": 2, "by_start": True}, "bic")]
)
def test_the_search_agrees_with_trying_every_subset(options, criterion, union):
    terms, by_start = mm.AdditiveME(union, **options).terms, "by_start" in options
    subsets = (subset for size in range(len(terms) + 1) for subset in combinations(terms, size))
    values = sorted(
        getattr(mm.AdditiveME(union, terms=subset, by_start=by_start).fit(), criterion) for subset in subsets
    )
    search = mm.AdditiveME.select(union, criterion=criterion, **options)
    assert search.table[criterion].tolist() == pytest.approx(values[:10])
    assert (
        "exhaustive" in search.method
        and "ignore the search" in str(search)
        and "ignore the search" in str(search.best.summary())
    )


def test_moves_find_what_the_exhaustive_search_finds(union, monkeypatch):
    exhaustive = mm.AdditiveME.select(union, max_order=4)
    monkeypatch.setattr("memarkov.models.additive.search._EXHAUSTIVE_UP_TO", 0)
    stepwise = mm.AdditiveME.select(union, max_order=4)
    assert "swap" in stepwise.method and stepwise.best.bic == pytest.approx(exhaustive.best.bic)


@pytest.mark.parametrize(
    ("rows", "slsqp"),
    [
        ("100100 000000 000010 110111 100000 110000", -18.2472),
        ("00000110 01100000 00000110", -10.9385),
        ("01001 11111 111", -5.5587),
        ("000 100 001 100 000 100", -6.0684),
    ],
)
def test_small_samples_with_rival_peaks(rows, slsqp):
    """The values are the best of several starts of SLSQP on a likelihood written from the paper."""
    fit = mm.AdditiveME(panel_of(rows)).fit()
    assert fit.converged and fit.llf > slsqp - 1e-4
    assert fit.distribution().w.sum() == pytest.approx(1)


def test_separate_starts_do_no_worse_on_a_few_heavy_patterns():
    panel = mm.Panel.from_sequences([[1, 0, 1, 0, 1, 0, 1], [0, 1, 1, 1, 0, 0, 0]], freq_weights=[2, 1_000])
    assert mm.AdditiveME(panel, by_start=True).fit().llf > mm.AdditiveME(panel).fit().llf


@pytest.mark.parametrize("gaps", [False, True])
def test_a_row_that_one_start_never_uses_comes_from_the_other(gaps):
    rows = np.maximum.accumulate(np.random.default_rng(0).random((200, 5)) < 0.2, axis=1).astype(int)
    if gaps:
        rows = with_gaps(rows)
    fit = mm.AdditiveME(mm.Panel.from_wide(rows), by_start=True, absorbing=[1]).fit()
    leaving = fit.params["p[0,0,1]"]
    assert_allclose(fit.transition_matrix(), [[1 - leaving, leaving], [0, 1]])
    assert fit.central_moments(2).loc[(2, 0)].isna().tolist() == [False, True]
    for options in ({}, {"method": "bootstrap", "nrep": 5, "rng": 0}):
        derived = fit.derive(lambda results: results.transition_matrix().loc[0, 1], **options)
        assert derived.std_error > 0
        assert derived.lower < leaving < derived.upper


def test_a_row_that_a_resample_never_uses_is_blank_there():
    # Of those who start in 1, only one unit ever moves from 0.
    panel = panel_of("0000 0001 0011 0110 0100 1111 1110 1001", [20, 10, 10, 10, 10, 20, 10, 1])
    fit = mm.AdditiveME(panel, terms=[], by_start=True).fit()
    draws = fit.bootstrap(12, rng=0).draws
    is_blank = draws["p[1,0,1]"].isna()
    assert 0 < is_blank.sum() < len(draws)
    assert draws.drop(columns="p[1,0,1]").notna().all(axis=None)

    refit = np.where([name.startswith("p[1,0,") for name in fit.layout.names], np.nan, fit.point)
    assert fit.at_point(refit).transition_matrix().loc[0, 1] == pytest.approx(fit.params["p[0,0,1]"])
    assert np.isnan(fit.at_point(refit).transition_matrix(steps=2).loc[1, 1])


def test_what_differs_between_maximisers_is_blank():
    # After a move from 0 to 1, nobody is seen to move more than once.
    panel = panel_of("0000 0001 0011 0010 011 010", [30, 10, 6, 4, 7, 5])
    model = mm.AdditiveME(panel, terms=[(0, 2)], conditional=True)
    fit = model.fit()
    other = model.fix(fit.params + np.array([0, 0, 0.01]))
    assert other.llf == pytest.approx(fit.llf)
    assert np.isnan(fit.central_moments(2).loc[(0, 2), 0])
    assert np.isnan(fit.occupancy(3).iloc[3]).all()
    assert_allclose(fit.occupancy(2), other.occupancy(2))
    assert_allclose(fit.transition_matrix(), other.transition_matrix())


def test_a_mean_that_no_cell_keeps_from_passing_one():
    """For one start alone, all cells can be positive at a mean above 1, so only its own bound stops it."""
    rng = np.random.default_rng(8)
    frame = long_frame(with_gaps(mixed_rows(160, 5, seed=8), 0.08, 8), 8)
    frame = frame[(rng.random(len(frame)) > 0.05) & ((frame["id"] < 150) | (frame["t"] == 2))]
    fit = mm.AdditiveME(long_panel(frame), by_start=True).fit()
    assert fit.converged
    assert fit.params["p[0,1,0]"] < 1e-7
    assert fit.bse.index[fit.bse.isna()].tolist() == ["p[0,1,0]"]
    assert "no standard error: p[0,1,0]" in str(fit.summary())
    assert fit.distribution().w.sum() == pytest.approx(1)


def test_a_corner_of_opposite_constraints_is_not_taken_for_flat():
    panel = long_panel(long_frame(with_gaps(mixed_rows(12, 5, seed=1))))
    fit = mm.AdditiveME(panel, by_start=True).fit()
    assert fit.params["p[0,1,0]"] < 1e-7
    assert fit.transition_matrix().notna().all(axis=None)
