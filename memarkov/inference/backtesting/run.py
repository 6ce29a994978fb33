"""The backtest itself."""

from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, UserData, UserValue
from memarkov.arguments import check_alpha
from memarkov.data.audit import left_out_note
from memarkov.data.design.lookup import ELAPSED, is_time
from memarkov.data.earlier_states import with_earlier_states
from memarkov.inference.backtesting import notes
from memarkov.inference.backtesting.fit_error import Estimate, FitError
from memarkov.inference.backtesting.groups import find_groups
from memarkov.inference.backtesting.judging import TESTED_COUNT, law_of, overall_test
from memarkov.inference.backtesting.outcome import Backtest
from memarkov.inference.backtesting.reading import is_fitted_panel, read_panel, read_timeline
from memarkov.inference.backtesting.scoring import Scoring, with_totals
from memarkov.inference.backtesting.tally import Moments
from memarkov.inference.backtesting.trials import find_trials
from memarkov.inference.hypothesis import HypothesisTest
from memarkov.numerics.arrays import divide
from memarkov.report.alerts import warn
from memarkov.report.text import listing
from memarkov.results.fitted import AnyFit, Fitted

_COLUMNS = ("origin", "destination", "at_risk", "actual", "expected", "lower", "upper", "ratio", "pvalue")


def backtest(
    results: AnyFit,
    data: UserData = None,
    *,
    by: UserValue = None,
    alpha: float = 0.05,
    followed_until: UserValue = None,
) -> Backtest:
    """Actual against expected moves, on other data or on the fitted data.

    A move's expected count is the sum, over the moves observed from its origin, of its probability given all that
    was known of the unit before. So this checks any model, at any length and with any covariates.

    Parameters
    ----------
    results : results of any model
    data : table or Panel, optional
        A table is read as the fitted one was. By default, the fitted data.
    by : str or list of str, optional
        The columns that group the moves, by default the time. As in a formula, a move takes the value in the row
        where it ends, and "lag(name)" gives that in the row where it starts. "elapsed" and "duration" work too.
    alpha : float
        0.05 gives ranges that hold 95% of the actual counts if the model is right.
    followed_until : optional
        For a model with `exact_entry`, the end of follow-up in these data. By default it is the model's.

    Returns
    -------
    Backtest

    Examples
    --------
    >>> import memarkov as mm
    >>> df = mm.datasets.load_union()
    >>> fit = mm.MarkovChain.from_formula("union ~ 1", df[df["year"] <= 1984], unit="nr", time="year").fit()
    >>> check = mm.backtest(fit, df[df["year"] >= 1984])
    >>> check.totals[["origin", "destination", "actual", "expected"]].round(1)
       origin  destination  actual  expected
    0       0            0  1162.0    1139.0
    1       0            1    99.0     122.0
    2       1            0    93.0     108.0
    3       1            1   281.0     266.0
    """
    if not isinstance(results, Fitted):
        raise TypeError(f"backtest takes the results of a fit first, not a {type(results).__name__}.")
    check_alpha(alpha)
    model = results.model
    panel = read_panel(model, data)
    joined = with_earlier_states(model.panel, panel, model.structure.absorbing, model.covariate_names)
    joined.warn_if_cut()
    if results.population().reads_whole_history:
        # As for a formula that counts steps, the fitted units get their past.
        joined = with_earlier_states(model.panel, panel, model.structure.absorbing, [ELAPSED])
    timeline = read_timeline(model, joined.panel, followed_until)
    trials = find_trials(timeline, model.structure.absorbing, joined.n_earlier)
    if not len(trials):
        raise ValueError(
            "These data have no move to compare. Each unit needs two observations, so keep the last time of the "
            "fitted data as the first of the later data."
        )
    groups = find_groups(timeline.panel, trials, by)
    n = len(panel.states)
    _check_groups(groups.labels, n)
    estimate = Estimate(results, is_fitted_panel(model, panel))
    scoring = Scoring(estimate, timeline, trials, groups.codes * n + trials.origin, len(groups.labels) * n)
    left_out = notes.left_out(scoring)
    if not scoring.is_scored.any():
        raise ValueError(f"No move has a prediction. {left_out_note(replace(panel, left_out=left_out))}")

    by_cell = scoring.tally.moments(scoring.table)
    error = estimate.error_of(scoring.expected_at(by_cell.expected), scoring.n_cells)
    moments = Moments(*(with_totals(values, n) for values in by_cell))
    moments = moments._replace(expected=np.clip(moments.expected + error.shift, 0, moments.at_risk))
    sign = _sign_of_error(scoring)
    table, totals = _tables(scoring, groups.labels, moments, error, sign, alpha)
    test, test_note = _test(scoring, moments, error, sign)

    selection = notes.selection_warning(scoring)
    if selection:
        warn(selection)
    left_out = panel.left_out | left_out
    sentences = [notes.range_note(scoring, sign, alpha), test_note, _unexpected_note(totals), *groups.notes]
    sentences += [*notes.reading_notes(scoring), left_out_note(replace(panel, left_out=left_out)), selection]
    names = list(groups.labels.columns)
    return Backtest(
        table=table,
        totals=totals,
        test=test,
        left_out=left_out,
        by=names,
        is_by_time=len(names) == 1 and is_time(panel, names[0]),
        states=list(panel.states),
        alpha=alpha,
        model=results.facts.model,
        n_moves=notes.count_moves(scoring, scoring.is_scored),
        notes=tuple(sentence for sentence in sentences if sentence),
    )


def _check_groups(labels: pd.DataFrame, n_states: int) -> None:
    taken = [name for name in labels.columns if name in _COLUMNS]
    if taken:
        raise ValueError(f"The table of a backtest has a column {taken[0]!r} of its own. Rename the one in by=.")
    if len(labels) * n_states**2 > limits.TEST_TABLE_CELLS:
        raise ValueError(
            f"{len(labels):,} groups would give over {limits.TEST_TABLE_CELLS:,} rows, which is the limit. Give by= a "
            "column with fewer values."
        )


def _sign_of_error(scoring: Scoring) -> int:
    """1 if the fit's error adds to chance, -1 if the fit has absorbed some of the chance, and 0 for neither."""
    estimate = scoring.estimate
    if not estimate.has_errors:
        return 0
    if not estimate.is_own:
        return 1
    # How much a weighted fit absorbs does not follow from its information.
    panel = scoring.timeline.panel
    if estimate.results.facts.weighted or panel.sampling_weights is not None or panel.move_weights is not None:
        return 0
    return -1


def _tables(
    scoring: Scoring, labels: pd.DataFrame, moments: Moments, error: FitError, sign: int, alpha: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table by group, and that of the totals."""
    structure = scoring.estimate.results.model.structure
    n = len(structure.states)
    is_possible = np.tile(structure.allowed, (len(labels) + 1, 1))
    is_shown: Array = (moments.at_risk > 0) & (is_possible | (moments.expected > 0) | (moments.actual > 0))
    law = law_of(moments, error, sign)
    law = type(law)(*(values[is_shown] for values in law))
    shown = Moments(*(values[is_shown] for values in moments))
    lower, upper = law.interval(alpha)
    cell, destination = np.nonzero(is_shown)
    group, origin = np.divmod(cell, n)
    states = scoring.timeline.panel.state_index()
    columns = [
        states[origin],
        states[destination],
        shown.at_risk,
        shown.actual,
        shown.expected,
        np.clip(lower, 0, shown.expected),
        np.clip(upper, shown.expected, shown.at_risk),
        divide(shown.actual, shown.expected, np.nan),
        law.pvalues(shown.actual),
    ]
    frame = pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)))
    is_total = group == len(labels)
    table = pd.concat([labels.iloc[group[~is_total]].reset_index(drop=True), frame[~is_total]], axis=1)
    return table, frame[is_total].reset_index(drop=True)


def _test(scoring: Scoring, moments: Moments, error: FitError, sign: int) -> tuple[HypothesisTest | None, str]:
    """The overall test, and what the summary says of it."""
    estimate = scoring.estimate
    if not (estimate.has_errors or estimate.is_exact or estimate.is_own):
        return None, "There is no overall test, which would take the error of the fit for a fault of the model."
    if error.slopes is None:
        return None, "There is no overall test, because the groups and parameters are too many."
    overall = overall_test(moments, scoring.tally.covariances(scoring.table), error, sign)
    if overall is None:
        return None, "There is no overall test, because the counts are too small or the fit reproduces them."
    note = f"The test is of all groups and moves at once, but for those expected fewer than about {TESTED_COUNT} times."
    hypothesis = "each move has the probability that the model gives it"
    test = HypothesisTest(
        "Backtest", hypothesis, overall.statistic, overall.pvalue, overall.df, "chi-squared", notes=(note,)
    )
    return test, note


def _unexpected_note(totals: pd.DataFrame) -> str:
    unexpected = totals[(totals["expected"] == 0) & (totals["actual"] > 0)]
    if unexpected.empty:
        return ""
    moves = [f"{row.origin} -> {row.destination}" for row in unexpected.itertuples()]
    return f"These moves were made, though the fit gives them no chance: {listing(moves)}."
