"""Covariates in gaps and in blank cells: what is filled in, what is left out, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import memarkov as mm
from tests.models.brute_force import as_long, duration_of, simulate
from tests.support import adjacent_pairs, mixed_rows, with_gaps

SIZE = 300
LENGTH = 7
RNG = np.random.default_rng(0)
ENTRY = RNG.integers(3, size=(SIZE, 1))
STEPS = np.arange(LENGTH)
# The rows of missed visits are there, with every covariate.
WHOLE = as_long(
    np.column_stack([mixed_rows(SIZE, LENGTH)[:, 0], with_gaps(mixed_rows(SIZE, LENGTH)[:, 1:], 0.25)]),
    t=ENTRY + STEPS,
    number=RNG.normal(size=(SIZE, 1)),
    text=RNG.choice(["a", "b", "c"], (SIZE, 1)),
    flag=RNG.random((SIZE, 1)) < 0.5,
    age=RNG.integers(20, 40, (SIZE, 1)) + STEPS,
    years=(RNG.uniform(20, 40, (SIZE, 1)) + STEPS / 12).astype(np.float32),
    term=RNG.integers(10, 14, (SIZE, 1)) - STEPS,
    rate=RNG.normal(size=LENGTH + 2)[ENTRY + STEPS],
    season=np.array(["wet", "dry", "cold"])[(ENTRY + STEPS) % 3],
    free=RNG.normal(size=(SIZE, LENGTH)),
)
VISITS = WHOLE.dropna()
FILLED = ["number", "text", "flag", "age", "years", "term", "rate", "season"]


def fit(formula, frame, **options):
    return mm.RegressionTPM.from_formula(f"y ~ {formula}", frame, unit="id", time="t", **options).fit()


@pytest.mark.parametrize("formula", [*FILLED, "C(term // 4)", "lag(age)", "lag(rate) + text:I(age ** 2)"])
def test_absent_rows_give_the_fit_of_the_whole_table(formula):
    filled = fit(formula, VISITS.sample(frac=1, random_state=0))
    whole = fit(formula, WHOLE)
    assert filled.llf == pytest.approx(whole.llf, abs=1e-5)
    assert "Filled in" in str(filled.summary())
    assert "Filled in" not in str(whole.summary())
    assert len(mm.compare([filled, mm.MarkovChain.from_formula("y ~ 1", VISITS, unit="id", time="t").fit()])) == 2


@pytest.mark.parametrize("name", FILLED)
@pytest.mark.parametrize("nullable", [False, True])
def test_blank_cells_give_the_fit_of_the_whole_table(name, nullable):
    # Each unit keeps its value on one visit, which need not be its first.
    is_kept = VISITS.sample(frac=1, random_state=1).groupby("id").cumcount().reindex(VISITS.index) == 0
    is_blank = ~is_kept & (np.random.default_rng(2).random(len(VISITS)) < 0.3)
    column = VISITS[name].convert_dtypes() if nullable else VISITS[name]
    frame = VISITS.assign(**{name: column.mask(is_blank)})
    before = frame.copy()
    assert fit(name, frame).llf == pytest.approx(fit(name, WHOLE).llf, abs=1e-5)
    pd.testing.assert_frame_equal(frame, before)


def test_the_summary_says_what_was_filled_in_and_left_out():
    spans = VISITS.groupby("id")["t"]
    n_unseen = (spans.max() - spans.min() + 1).sum() - len(VISITS)
    n_gaps = (spans.diff() > 1).sum()
    text = " ".join(str(fit("number + age + rate", VISITS).summary()).split())
    assert f"number at {n_unseen} steps (the unit's value); age at {n_unseen} steps (moving on by 1 a step)" in text
    assert f"rate at {n_unseen} steps (the value that all units share at that time)" in text
    assert f"Left out: {n_gaps} transitions with a missing covariate" in str(fit("free", VISITS).summary())


def test_a_free_covariate_uses_its_own_row_or_else_leaves_the_move_out():
    assert not fit("free", WHOLE).fingerprint.left_out
    assert fit("free", VISITS).llf == pytest.approx(fit("free", VISITS, gaps="pairs").llf)
    with pytest.raises(ValueError, match="missing='previous'"):
        mm.compare([fit("free", VISITS), fit("1", VISITS)])


def test_previous_carries_the_last_value():
    by_hand = WHOLE.assign(free=WHOLE["free"].mask(WHOLE["y"].isna()).groupby(WHOLE["id"]).ffill())
    for formula in ("free", "lag(free)"):
        assert fit(formula, VISITS, missing="previous").llf == pytest.approx(fit(formula, by_hand).llf)


def test_advance_moves_an_age_that_is_no_exact_clock():
    reported = WHOLE["age"] + (np.random.default_rng(3).random(len(WHOLE)) < 0.2)
    born = (reported - WHOLE["t"]).mask(WHOLE["y"].isna()).groupby(WHOLE["id"]).ffill()
    frame = WHOLE.assign(age=reported).dropna()
    assert fit("age", frame).fingerprint.left_out
    assert fit("age", frame, advance={"age": 1}).llf == pytest.approx(
        fit("age", WHOLE.assign(age=born + WHOLE["t"])).llf
    )
    assert fit("free", VISITS, advance={"free": 0}).llf == pytest.approx(fit("free", VISITS, missing="previous").llf)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"advance": {"agee": 1}}, "advance= names 'agee'"),
        ({"advance": {"age": "1"}}, "must be the number"),
        ({"advance": {"text": 1}}, "must hold numbers"),
        ({"missing": "last"}, "missing= must be"),
        ({"gaps": "pairs", "exact_entry": [1], "followed_until": 9}, "gaps='pairs' cannot"),
    ],
)
def test_bad_options_are_named(options, message):
    frame = VISITS.assign(y=VISITS.groupby("id")["y"].cummax())
    with pytest.raises(ValueError, match=message):
        fit("age + text", frame, **options)


def test_new_data_are_filled_by_the_motions_of_the_fitted_data():
    results = fit("age + rate", VISITS)
    unit = VISITS.groupby("id")["t"].diff().idxmax()
    alone = VISITS[VISITS["id"] == VISITS.loc[unit, "id"]]
    assert_allclose(results.logpmf(alone), results.logpmf().loc[alone["id"].iloc[:1]])


def lives(size, hazard, length, rng):
    """Rows of 0 and 1 that end at a death, 2."""
    matrix = np.array([[0.8 - hazard, 0.2, hazard], [0.3, 0.7 - hazard, hazard], [0, 0, 1]])
    rows = simulate(lambda so_far: matrix[so_far[:, -1]], rng.integers(2, size=size), length, rng).astype(float)
    return np.where((rows == 2).cumsum(axis=1) > 1, np.nan, rows)


def missed_visits(rng, size=4000):
    rows = lives(size, 0.01, 29, rng)
    is_missed = (rng.random(rows.shape) < 0.25) & (rows != 2)
    is_missed[:, 0] = False
    return as_long(np.where(is_missed, np.nan, rows), x=rng.normal(size=rows.shape)).dropna()


def test_deaths_that_are_always_recorded_do_not_inflate_mortality():
    frame = missed_visits(np.random.default_rng(0))

    def dead(results):
        return results.occupancy(28).loc[28, 2]

    assert dead(fit("1", frame, gaps="pairs", absorbing=[2])) == pytest.approx(0.313, abs=0.02)
    assert dead(fit("1", frame, exact_entry=[2], followed_until=28)) == pytest.approx(1 - 0.99**28, abs=0.015)
    chain = mm.MarkovChain.from_formula("y ~ 1", frame, unit="id", time="t", absorbing=[2]).fit()
    either_step = fit("1", frame, absorbing=[2])
    assert dead(either_step) == pytest.approx(dead(chain), abs=1e-6)
    assert "any step of the gap" in " ".join(str(either_step.summary()).split())


def test_a_loss_of_survivors_is_refused():
    frame = missed_visits(np.random.default_rng(0), size=2000)
    options = {"exact_entry": [2], "followed_until": 28}
    with pytest.raises(ValueError, match=r"moves lack 'x'.*not like the rest.*missing='previous'.*missing='drop'"):
        fit("x", frame, **options)
    with pytest.raises(ValueError, match="not like the rest"):
        mm.RegressionTPM.from_formula("y ~ x", frame, unit="id", time="t", **options).fit_bayes()
    assert fit("x", frame, missing="drop", **options).transition_matrix().loc[0, 2] > 0.012
    assert fit("x", frame, missing="previous", **options).transition_matrix().loc[0, 2] == pytest.approx(
        0.01, abs=0.001
    )


def test_a_constant_covariate_that_is_blank_on_death_rows_loses_no_death():
    rng = np.random.default_rng(0)
    frame = as_long(lives(1500, 0.07, 11, rng), z=rng.normal(size=(1500, 1))).dropna()
    blank = frame.assign(z=frame["z"].mask((frame["y"] == 2) & (rng.random(len(frame)) < 0.5)))
    results = fit("z", blank, absorbing=[2])
    assert results.llf == pytest.approx(fit("z", frame, absorbing=[2]).llf)
    assert results.occupancy(10).loc[10, 2] == pytest.approx(0.516, abs=0.03)


@pytest.mark.parametrize("options", [{}, {"absorbing": [2]}, {"absorbing": [2], "gaps": "pairs"}])
@pytest.mark.parametrize("size", [25, 1000])
def test_a_varying_covariate_that_is_blank_on_every_death_row_is_refused(options, size):
    rng = np.random.default_rng(0)
    rows = lives(size, 0.03, 11, rng)
    frame = as_long(rows, x=np.where(rows == 2, np.nan, rng.normal(size=rows.shape))).dropna(subset="y")
    with pytest.raises(ValueError, match=r"lack 'x'.*-> 2 .*lag\(x\).*missing='previous'"):
        fit("x", frame, **options)
    assert not fit("lag(x)", frame, **options).fingerprint.left_out
    assert not fit("x", frame, missing="previous", **options).fingerprint.left_out


def test_rows_after_death_need_no_covariates():
    rng = np.random.default_rng(0)
    rows = lives(400, 0.05, 8, rng)
    x = np.where(np.isnan(rows), np.nan, rng.normal(size=rows.shape))
    going_on = as_long(np.nan_to_num(rows, nan=2), x=x)
    for formula in ("x", "x + duration", "x + lag(y, 2)"):
        results = fit(formula, going_on, absorbing=[2])
        assert not results.fingerprint.left_out
        assert results.llf == pytest.approx(fit(formula, as_long(rows, x=x), absorbing=[2]).llf)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(("size", "hazard", "share"), [(30, 0.03, 0.3), (200, 0.002, 0.05), (200, 0.03, 0.7)])
def test_harmless_losses_are_left_out_and_counted(size, hazard, share):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        rows = lives(size, hazard, 8, rng)
        x = np.where(rng.random(rows.shape) < share, np.nan, rng.normal(size=rows.shape))
        frame = as_long(rows, x=x, z=rng.integers(2, size=(size, 1))).dropna(subset="y")
        left_out = fit("x + z", frame, absorbing=[2], states=[0, 1, 2]).fingerprint.left_out
        assert left_out == {"transitions with a missing covariate": frame.query("t > 0")["x"].isna().sum()}


def union_with_missed_years(seed, always_recorded=()):
    frame = mm.datasets.load_union().rename(columns={"nr": "id", "year": "t", "union": "y"})
    is_seen = np.random.default_rng(seed).random(len(frame)) > 0.25
    return frame[is_seen | frame["y"].isin(always_recorded)]


@pytest.mark.parametrize("seed", range(5))
def test_waves_missed_at_random_are_no_selective_loss_where_units_differ(seed):
    frame = union_with_missed_years(seed)
    assert fit("married", frame).llf == pytest.approx(fit("married", frame, gaps="pairs").llf)


def test_a_state_that_is_always_recorded_is_a_selective_loss_though_units_leave_it():
    with pytest.raises(ValueError, match=r"not like the rest.*0 -> 1"):
        fit("married", union_with_missed_years(0, always_recorded=[1]))


def test_selective_blanks_are_refused_beside_waves_missed_at_random():
    frame = union_with_missed_years(0)
    joins = frame.groupby("id")["y"].diff().eq(1) & (frame["id"] % 2 == 0)
    with pytest.raises(ValueError, match=r"not like the rest.*0 -> 1"):
        fit("married", frame.assign(married=frame["married"].mask(joins)))


def test_moves_lost_only_to_a_lag_before_entry_are_exempt():
    # Everybody's first move is unlike the later ones.
    rows = mixed_rows(2000, 4)
    rows[:, 0] = 1 - rows[:, 1]
    rng = np.random.default_rng(0)
    x = np.where(rng.random(rows.shape) < 0.05, np.nan, rng.normal(size=rows.shape))
    left_out = fit("lag(x, 2)", as_long(rows, x=x)).fingerprint.left_out
    assert left_out["transitions whose lagged covariate precedes entry"] == 2000


def spells(size, length, rng):
    """Spells that are less likely to end the longer they have lasted, and each position's duration."""

    def next_row(so_far):
        durations = np.array([duration_of(path) for path in so_far.tolist()])
        leaves = special.expit(-0.3 - 0.8 * np.log(durations))
        return np.where(so_far[:, -1:] == np.arange(2), 1 - leaves[:, None], leaves[:, None])

    return simulate(next_row, rng.integers(2, size=size), length, rng)


def test_duration_without_gaps_is_a_column_made_by_hand():
    rows = spells(200, 8, np.random.default_rng(0))
    by_hand = [[duration_of(path[:t]) for t in range(8)] for path in rows.tolist()]
    frame = as_long(rows, so_far=np.array(by_hand))
    results = fit("np.log(duration)", frame)
    logit = smf.logit("y ~ np.log(so_far)", adjacent_pairs(frame).query("origin == 0")).fit(disp=0)
    assert_allclose(results.params.filter(like="b[0"), logit.params, atol=1e-7)
    assert "first observation counts from there" in " ".join(str(results.summary()).split())


def test_duration_across_gaps_is_estimated_without_bias():
    rows = spells(4000, 10, np.random.default_rng(0))
    frame = as_long(np.column_stack([rows[:, 0], with_gaps(rows[:, 1:], 0.3)])).dropna()
    for gaps in ("exact", "pairs"):
        results = fit("np.log(duration)", frame, conditional=True, gaps=gaps)
        assert (np.abs(results.params - [-0.3, -0.8] * 2) < 3 * results.bse).all()


def test_a_column_or_a_given_constant_called_duration_wins():
    assert fit("duration", WHOLE.assign(duration=WHOLE["free"])).llf == pytest.approx(fit("free", WHOLE).llf)
    assert fit("I(free / duration)", WHOLE, namespace={"duration": 12}).llf == pytest.approx(fit("free", WHOLE).llf)
    duration = 12  # noqa: F841
    with pytest.raises(ValueError, match="your own variable"):
        mm.RegressionTPM.from_formula("y ~ I(free / duration)", WHOLE, unit="id", time="t")
    with pytest.raises(ValueError, match="takes no lag"):
        fit("lag(duration)", WHOLE)
    with pytest.raises(ValueError, match="cannot use lag"):
        fit("1", WHOLE, initial="duration")


def test_a_loss_at_one_small_site_is_refused():
    rng = np.random.default_rng(0)
    rows = lives(4000, 0.03, 9, rng)
    site = np.arange(4000)[:, None] % 12
    x = np.where((rows == 2) & (site == 0) & (rng.random(rows.shape) < 0.8), np.nan, rng.normal(size=rows.shape))
    frame = as_long(rows, x=x, site=site).dropna(subset="y")
    with pytest.raises(ValueError, match="-> 2 where site == 0 would be"):
        fit("C(site) + x", frame, absorbing=[2])


def test_lost_gaps_under_exact_entry_are_refused_in_a_small_trial_too():
    for seed in range(4):
        with pytest.raises(ValueError, match="not like the rest"):
            fit("x", missed_visits(np.random.default_rng(seed), size=100), exact_entry=[2], followed_until=28)


@pytest.mark.parametrize("missing", [None, "drop"])
def test_cross_validation_does_not_reward_a_selective_loss(missing):
    rng = np.random.default_rng(0)
    rows = lives(1000, 0.03, 9, rng)
    x = np.where((rows == 2) & (rng.random(rows.shape) < 0.75), np.nan, rng.normal(size=rows.shape))
    panel = mm.Panel.from_long(as_long(rows, x=x), "y", unit="id", time="t")
    with pytest.raises(ValueError, match="not like the rest"):
        mm.cross_validate(mm.RegressionTPM(panel, "x", absorbing=[2], missing=missing))


def test_a_rate_that_the_table_contradicts_is_named():
    with pytest.warns(match=r"by 1 a step, but in the table it does so by 0.0833"):
        fit("years", VISITS, advance={"years": 1})
    with pytest.raises(ValueError, match=r"I\(number \+ 1 \* elapsed\)"):
        fit("number", VISITS, advance={"number": 1})
    wide = mm.Panel.from_wide(pd.DataFrame(mixed_rows(50, 4)).assign(age=np.arange(50)), range(4))
    with pytest.raises(ValueError, match="never changes within a unit"):
        mm.RegressionTPM(wide, "age", advance={"age": 1}).fit()
    baseline_only = VISITS.assign(age=VISITS["age"].mask(VISITS["id"].duplicated()))
    assert fit("age", baseline_only, advance={"age": 1}).llf == pytest.approx(fit("age", WHOLE).llf)


def test_the_summary_names_a_covariate_that_one_typing_error_has_freed():
    repeated = VISITS.index[VISITS["id"].duplicated()][0]
    for name, advice in (("number", "constant in all but 1 unit(s)"), ("age", "advance={'age': 1}")):
        frame = VISITS.copy()
        frame.loc[repeated, name] += 1
        text = " ".join(str(fit(name, frame).summary()).split())
        assert f"whose moves are left out: {name}." in text
        assert advice in text


def test_fits_that_fill_a_covariate_differently_are_not_nested():
    frame = VISITS.assign(age=VISITS["age"] + (np.random.default_rng(3).random(len(VISITS)) < 0.2))
    small = fit("age", frame, advance={"age": 1})
    assert mm.lr_test(small, fit("age + number", frame, advance={"age": 1})).df == 2
    with pytest.raises(ValueError, match="not nested"):
        mm.lr_test(small, fit("age + number", frame, missing="previous"))


def test_a_formula_cannot_replace_blanks():
    with pytest.raises(ValueError, match="as a column first"):
        fit("np.nan_to_num(free)", VISITS)


@pytest.mark.parametrize("options", [{}, {"exact_entry": [1], "followed_until": 10}])
def test_a_row_before_the_first_state_lends_its_covariates(options):
    whole = VISITS.assign(y=VISITS.groupby("id")["y"].cummax()) if options else VISITS
    screening = whole.drop_duplicates("id").assign(y=np.nan, t=lambda d: d["t"] - 2, age=lambda d: d["age"] - 2)
    frame = pd.concat([screening, whole.assign(number=np.nan, age=np.nan)])
    options = options | {"advance": {"age": 1}}
    results = fit("number + age", frame, **options)
    assert results.llf == pytest.approx(fit("number + age", whole, **options).llf)
    assert_allclose(pickle.loads(pickle.dumps(results)).logpmf(), results.logpmf())


@pytest.mark.parametrize(
    "age", [WHOLE["age"].astype("uint64"), (200 - WHOLE["age"]).astype("uint8"), (WHOLE["age"] / 12).round(3)]
)
def test_unsigned_and_rounded_ages_and_terms_are_clocks(age):
    assert fit("age", WHOLE.assign(age=age).dropna()).llf == pytest.approx(fit("age", WHOLE).llf, abs=0.01)


def test_a_constant_that_is_blank_at_entry_serves_the_first_state_and_the_classes():
    is_first = ~VISITS["id"].duplicated() & VISITS["id"].duplicated(keep="last") & (VISITS["id"] % 2 == 0)
    blank = VISITS.assign(text=VISITS["text"].mask(is_first), free=VISITS["free"].mask(is_first))
    assert fit("1", blank, initial="text").llf == pytest.approx(fit("1", VISITS, initial="text").llf)
    models = [
        mm.FiniteMarkovMixture.from_formula("y ~ text", table, unit="id", time="t", n_components=2)
        for table in (blank, VISITS)
    ]
    assert models[0].loglike(models[1].start_params) == pytest.approx(models[1].loglike(models[1].start_params))
    with pytest.raises(ValueError, match="'free', which is missing"):
        fit("1", blank, initial="free")


@pytest.mark.parametrize("visits", [[0, 1, 2, 4, 6], [0, 3, 6]])
def test_whole_units_that_lack_a_constant_lose_their_deaths_too(visits):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        n_deaths = (rng.random((60, LENGTH)) < 0.04 * (STEPS > 0)).cumsum(axis=1).clip(0, 1).cumsum(axis=1)
        is_recorded = (n_deaths == 1) | ((n_deaths == 0) & np.isin(STEPS, visits))
        age = np.where(rng.random((60, 1)) < 0.3, np.nan, rng.normal(size=(60, 1)))
        frame = as_long(np.where(is_recorded, n_deaths, np.nan), age=age).dropna(subset="y")
        options = {"exact_entry": [1], "followed_until": 6, "step": 1}
        assert fit("age", frame, **options).llf == pytest.approx(fit("age", frame.dropna(), **options).llf)
