"""ContinuousTimeChain beside R's msm, on irregular visits: 4 states, 8 rates and 2 continuous covariates.

    OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 python -m benchmarks.continuous [--units 20000] [--without-msm]

Our time is that of the whole default fit from the frame, with its search and its robust errors. msm's is that of its
search alone, from its own crude rates and without errors. Both are processor seconds.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import memarkov as mm
from benchmarks import data
from benchmarks.timing import environment

RATES = np.array([[0, 0.25, 0.05, 0.02], [0.2, 0, 0.25, 0.04], [0, 0.15, 0, 0.1], [0, 0, 0, 0]])
MSM = """
suppressMessages(library(msm))
visits <- read.csv(commandArgs(TRUE)[1])
q <- rbind(c(0, 1, 1, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), c(0, 0, 0, 0))
seconds <- system.time(fit <- suppressWarnings(msm(
    I_y ~ t, subject = id, data = transform(visits, I_y = y + 1), qmatrix = q, gen.inits = TRUE, covariates = ~ x + z,
    hessian = FALSE, control = list(fnscale = nrow(visits), maxit = 10000)
)))
cat(sprintf("%.6f", -fit$minus2loglik / 2), seconds[["user.self"]] + seconds[["sys.self"]])
"""


def visits(size, length=8, seed=0):
    """Jumps drawn one by one, seen at irregular times. `x` is the unit's own, and `z` changes at every visit."""
    rng = np.random.default_rng(seed)
    slopes = rng.normal(0, 0.25, (2, 4, 4))
    x = rng.normal(size=size)
    z = rng.normal(size=(size, length))
    gaps = rng.uniform(0.3, 1.7, (size, length))
    rows = np.empty((size, length), dtype=np.int64)
    state = rng.integers(3, size=size)
    for visit in range(length):
        rows[:, visit] = state
        left = gaps[:, visit].copy()
        moving = np.flatnonzero(state < 3)
        while len(moving):
            own = state[moving]
            rates = RATES[own] * np.exp(x[moving, None] * slopes[0, own] + z[moving, visit, None] * slopes[1, own])
            left[moving] -= rng.exponential(1 / rates.sum(axis=1))
            jumps = left[moving] > 0
            moving = moving[jumps]
            state[moving] = data.step(rates[jumps] / rates[jumps].sum(axis=1, keepdims=True), rng)
            moving = moving[state[moving] < 3]
    return data.long(rows, x=np.repeat(x, length), z=z.ravel()).assign(t=(gaps.cumsum(axis=1) - gaps).ravel())


def ours(frame):
    start = time.process_time()
    allowed = np.argwhere(RATES).tolist()
    model = mm.ContinuousTimeChain.from_formula(
        "y ~ x + z", frame, unit="id", time="t", allowed=allowed, conditional=True
    )
    fit = model.fit()
    assert fit.converged and fit.bse.notna().all()
    return fit.llf, time.process_time() - start


def in_msm(frame):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "visits.csv"
        frame.to_csv(path, index=False)
        script = path.with_name("fit.R")
        script.write_text(MSM)
        printed = subprocess.run(["Rscript", script, path], capture_output=True, text=True, check=True).stdout
    return tuple(map(float, printed.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=20_000)
    parser.add_argument("--without-msm", action="store_true")
    arguments = parser.parse_args()
    frame = visits(arguments.units)
    rows = {"memarkov": min((ours(frame) for _ in range(3)), key=lambda run: run[1])}
    if not arguments.without_msm:
        rows["msm"] = in_msm(frame)
    table = pd.DataFrame(rows, ["llf", "seconds"]).T
    print(environment())
    print(table.assign(ratio=table["seconds"] / table.loc["memarkov", "seconds"]).round(3).to_string())


if __name__ == "__main__":
    main()
