"""Fit 200 million rows of Parquet on a local cluster of two workers, and report the peak memory.

    python -m benchmarks.beyond_memory [MILLIONS OF ROWS]

The files are cut so that units span them. Memory is the summed resident size of this process and the workers.
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import memarkov as mm
from benchmarks import data

UNITS, LENGTH = 200_000, 10


def write(folder, files):
    carried = pd.DataFrame()
    for number in range(files):
        frame = data.mixture(UNITS, LENGTH, 2, 2).assign(id=lambda f, n=number: f["id"] + n * UNITS)
        frame = pd.concat([carried, frame.assign(g=np.random.default_rng(number).integers(3, size=len(frame)))])
        cut = len(frame) - 3 * (number < files - 1)
        frame[:cut].to_parquet(Path(folder, f"{number:04}.parquet"), index=False)
        carried = frame[cut:]


def watch(sizes, finished):
    while not finished.wait(0.05):
        sizes.append(
            sum(process.memory_info().rss for process in [psutil.Process(), *psutil.Process().children(recursive=True)])
        )


def main(millions=200):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, files := int(millions) * 10**6 // (UNITS * LENGTH))
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster,
            Client(cluster),
        ):
            sizes, finished, start = [], threading.Event(), time.perf_counter()
            (watcher := threading.Thread(target=watch, args=(sizes, finished), daemon=True)).start()
            panel = mm.Panel.from_long(dd.read_parquet(folder), "y", unit="id", time="t")
            print(f"{panel} in {time.perf_counter() - start:.1f} s")
            assert panel.nobs == files * UNITS
            models = [
                mm.MarkovChain,
                mm.MatrixBetaMixture,
                lambda p: mm.FiniteMarkovMixture(p, 2),
                mm.AdditiveME,
                lambda p: mm.RegressionTPM(p, "C(g)"),
            ]
            print(mm.compare([build(panel).fit() for build in models])[["llf", "df_model", "converged"]])
            finished.set()
            watcher.join()
            print(f"{time.perf_counter() - start:.1f} s in all, peak memory {max(sizes) / 1e9:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
