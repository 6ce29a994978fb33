"""How long does a model without its data take to give a loan book's default curves, and are they right?

    python -m benchmarks.loan_book [--loans 200000]

Loans move monthly among current, late, default and prepaid, by their age, score and grade and by unemployment. A
regression is fitted to three years of the tape and saved without it. A new process loads that file, and forecasts the
loans that are still open for 60 months under three paths of unemployment. Each curve is compared with a calculation
from the coefficients in plain NumPy.
"""

import argparse
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import memarkov as mm
from benchmarks.timing import environment

STATES = ["current", "late", "default", "prepaid"]
OPEN = STATES[:2]
FORMULA = "state ~ np.log1p(age) + I((score - 700) / 50) + grade + unemployment"
COLUMNS = ["Intercept", "np.log1p(age)", "I((score - 700) / 50)", "grade[T.B]", "grade[T.C]", "unemployment"]
# The log-odds of each move against staying, on those columns.
TRUTH = {
    ("current", "late"): [-5.6, 0.20, -0.50, 0.3, 0.6, 0.15],
    ("current", "prepaid"): [-5.2, 0.35, 0.15, -0.1, -0.2, -0.05],
    ("late", "current"): [0.2, -0.05, 0.20, -0.1, -0.2, -0.08],
    ("late", "default"): [-2.2, 0.05, -0.20, 0.2, 0.3, 0.12],
}
FORBIDDEN = [("current", "default"), ("late", "prepaid")]
MONTHS = pd.date_range("2021-01-01", periods=36, freq="MS", name="month")
UNEMPLOYMENT = 5.5 + 2.5 * np.sin(np.arange(len(MONTHS)) / 6)
HORIZON = 60
AHEAD = pd.date_range(MONTHS[-1], periods=HORIZON + 1, freq="MS", name="month")[1:]
RECESSION = np.exp(-(((np.arange(HORIZON) - 18) / 12) ** 2))
SCENARIOS = {"base": np.full(HORIZON, 4.5), "adverse": 4.5 + 3 * RECESSION, "severe": 4.5 + 6 * RECESSION}


def matrices(coefficients, age, score, grade, unemployment):
    """Each loan's matrix (loans, origins, destinations) for one month."""
    columns = np.broadcast_arrays(1, np.log1p(age), (score - 700) / 50, grade == "B", grade == "C", unemployment)
    design = np.column_stack(columns)
    odds = np.tile(np.where(np.eye(len(STATES)), 0, -np.inf), (len(age), 1, 1))
    for (origin, destination), values in coefficients.items():
        odds[:, STATES.index(origin), STATES.index(destination)] = design @ values
    return special.softmax(odds, axis=2)


def simulate_tape(n_loans, rng):
    """A row for each loan and month, from its first month to the one in which it closes."""
    first_month = rng.integers(len(MONTHS) - 1, size=n_loans)
    first_age = rng.integers(48, size=n_loans)
    score = rng.normal(700, 50, n_loans).round()
    grade = rng.choice(["A", "B", "C"], n_loans)
    balance = rng.lognormal(12, 0.5, n_loans).round()
    state = np.zeros(n_loans, dtype=int)
    parts = []
    for month, unemployment in enumerate(UNEMPLOYMENT):
        age = first_age + month - first_month
        is_open = state < len(OPEN)
        moving = np.flatnonzero(is_open & (first_month < month))
        chances = matrices(TRUTH, age[moving], score[moving], grade[moving], unemployment)
        below = chances[np.arange(len(moving)), state[moving]].cumsum(axis=1)
        state[moving] = (rng.random((len(moving), 1)) > below[:, :-1]).sum(axis=1)
        seen = np.flatnonzero(is_open & (first_month <= month))
        columns = {"loan": seen, "month": MONTHS[month], "state": pd.Categorical.from_codes(state[seen], STATES)}
        columns |= {"age": age[seen], "score": score[seen], "grade": grade[seen], "balance": balance[seen]}
        parts.append(pd.DataFrame(columns).assign(unemployment=unemployment))
    return pd.concat(parts, ignore_index=True)


def by_hand(params, book, path):
    """The balance that has defaulted by each month."""
    coefficients = {(a, b): [params[f"b[{a},{b},{column}]"] for column in COLUMNS] for a, b in TRUTH}
    age, score, grade = (book[name].to_numpy() for name in ("age", "score", "grade"))
    shares = np.eye(len(STATES))[book["state"].cat.codes]
    curve = []
    for step, unemployment in enumerate(path, start=1):
        shares = np.einsum("la,lab->lb", shares, matrices(coefficients, age + step, score, grade, unemployment))
        curve.append(book["balance"] @ shares[:, STATES.index("default")])
    return np.array(curve)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def score_book(file, book):
    """What the new process does: the seconds for each call, and the curve of each scenario."""
    # Five years on, the loans are older than any that was fitted.
    warnings.filterwarnings("ignore", ".*outside the range")
    seconds = {}
    scorer, seconds["`load`"] = timed(mm.load, file)
    one_loan = {"age": 1, "score": 640, "grade": "C", "unemployment": SCENARIOS["severe"]}
    _, seconds["One stated loan, by `first_passage`"] = timed(scorer.first_passage, "default", HORIZON, at=one_loan)
    curves = {}
    for name, path in SCENARIOS.items():
        at = {"unemployment": pd.Series(path, AHEAD)}
        totals, took = timed(scorer.forecast_totals, book, steps=HORIZON, at=at, weights="balance")
        seconds[f"The book's curve, {name}"] = took
        curves[name] = totals["default"].to_numpy()
    _, seconds["Every loan's curve, by `forecast`"] = timed(scorer.forecast, book, steps=HORIZON, at=at)
    return seconds, curves


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loans", type=int, default=200_000)
    n_loans = parser.parse_args().loans
    tape = simulate_tape(n_loans, np.random.default_rng(0))
    book = tape[(tape["month"] == MONTHS[-1]) & tape["state"].isin(OPEN)]

    def fit_tape():
        options = {"absorbing": STATES[2:], "forbidden": FORBIDDEN, "conditional": True}
        return mm.RegressionTPM.from_formula(FORMULA, tape, unit="loan", time="month", **options).fit()

    seconds = {}
    fit, seconds["Read the tape and fit"] = timed(fit_tape)
    _, seconds["Robust errors"] = timed(lambda: fit.bse)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        file = Path(folder) / "scorer.npz"
        _, seconds["`save` without the data"] = timed(fit.save, file, remove_data=True)
        size = file.stat().st_size
        scoring, curves = pool.submit(score_book, file, book).result()

    print(environment())
    print(f"{n_loans:,} loans in {len(tape):,} rows, of which {len(book):,} are open. The file has {size:,} bytes.\n")
    print("| Call | Seconds |\n|---|---|")
    for name, took in (seconds | scoring).items():
        print(f"| {name} | {took:.2f} |")
    print(
        "\n| Scenario | Balance in default after 60 months | Largest relative difference from by hand |\n|---|---|---|"
    )
    for name, curve in curves.items():
        difference = np.abs(curve / by_hand(fit.params, book, SCENARIOS[name]) - 1).max()
        print(f"| {name} | {curve[-1] / book['balance'].sum():.1%} | {difference:.0e} |")


if __name__ == "__main__":
    main()
