"""The exchangeability test on panels whose units enter at different times."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows


def late_entrants(seed, size=400, length=6, cohorts=30, shock=0.0):
    """Units that differ, the more so by cohort. In one calendar period, state 1 is more likely by `shock`."""
    rng = np.random.default_rng(seed)
    entry = rng.integers(cohorts, size=size)
    join = rng.beta(2, 6, size) * (0.5 + entry / cohorts)
    stay = rng.beta(5, 3, size)
    times = entry[:, None] + np.arange(length)
    rows = rng.integers(2, size=(size, length))
    for t in range(1, length):
        chance = np.where(rows[:, t - 1] == 1, stay, join) + shock * (times[:, t] == cohorts // 2 + 2)
        rows[:, t] = rng.random(size) < chance
    return long_frame(rows).assign(t=times.ravel())


@pytest.mark.parametrize(
    "clock",
    [
        lambda frame: frame["t"],
        lambda frame: 2000 + frame["t"] / 12,
        lambda frame: pd.period_range("2001-01", periods=40, freq="M")[frame["t"]],
        lambda frame: pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * frame["t"] + frame["id"] % 5, unit="D"),
    ],
)
def test_a_shock_in_one_calendar_period_is_found(clock):
    frame = late_entrants(0, shock=0.6)
    test = mm.exchangeability_test(long_panel(frame.assign(t=clock(frame))), nrep=199)
    assert test.pvalue == 1 / 200 and test.table["z"].idxmax() == "a shock in one calendar period"
    assert test.table["z"].equals(mm.exchangeability_test(long_panel(frame), nrep=199).table["z"])


@pytest.mark.parametrize("design", [{"size": 60}, {"size": 800, "length": 5, "cohorts": 3}])
def test_the_level_holds_when_cohorts_differ(design):
    tests = [mm.exchangeability_test(long_panel(late_entrants(i, **design)), nrep=49, rng=i) for i in range(60)]
    assert all(len(test.table) == 6 for test in tests)
    assert stats.kstest([test.pvalue - 0.01 for test in tests], "uniform").pvalue > 0.01


def test_units_that_enter_together_have_one_time_scale():
    frame = long_frame(mixed_rows(100))
    early, late = (mm.exchangeability_test(long_panel(frame.assign(t=frame["t"] + year))) for year in (0, 1990))
    assert early.table.equals(late.table) and len(early.table) == 3
