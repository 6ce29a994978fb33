"""Writes the files beside it. It needs a release that saves format 1: `python write.py`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import memarkov as mm


def scale(values):
    return values / 10


def table():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(60), 5)
    frame = pd.DataFrame({"id": ids, "t": np.tile(np.arange(5), 60), "y": rng.choice(["in", "out"], 300)})
    frame["n"] = rng.integers(8, size=300)
    frame["z"] = rng.integers(8, size=60)[ids]
    frame["g"] = rng.choice(["a", "b", "c"], 60)[ids]
    frame["k"] = pd.Categorical(rng.choice([1, 2, 4], 300))
    frame["blank"] = pd.Categorical(rng.choice(["p", "q"], 300), ["q", "p", " "])
    return frame


def fits():
    import dask.dataframe as dd

    frame = table()
    panel = mm.Panel.from_long(frame, "y", unit="id", time="t")
    scores = "g.map({'a': 1, 'b': 2, 'c': 4})"
    yield "operators", mm.RegressionTPM(panel, "I(n ^ 2) + (1 | id) + z**2 + I(n > 1 & z)").fit()
    yield "scale", mm.RegressionTPM(panel, "scale(n)", initial="scale(z)").fit()
    yield "labels", mm.RegressionTPM(panel, f"{scores} + I(k) + blank + lag(y, 2).map({{'in': 5, 'out': 1}})").fit()
    yield "pooled", mm.RegressionTPM(panel, "1", pooled=f"{scores} + I(n ^ 2)", reference="in").fit()
    yield "membership", mm.FiniteMarkovMixture(panel, 2, membership=f"{scores} + scale(z ^ 2)").fit(rng=0)
    hours = pd.date_range("2021-03-28", periods=5, freq="h", tz="Europe/Berlin")
    yield (
        "hours",
        mm.RegressionTPM.from_formula("y ~ t.dt.hour", frame.assign(t=hours[frame["t"]]), unit="id", time="t").fit(),
    )
    partitioned = dd.from_pandas(frame[["id", "t", "y", "g"]], npartitions=1)
    yield "dask", mm.RegressionTPM.from_formula(f"y ~ {scores}", partitioned, unit="id", time="t").fit()


if __name__ == "__main__":
    folder = Path(__file__).parent
    values = {}
    for name, fit in fits():
        fit.save(folder / f"{name}.npz")
        at = {
            column: value
            for column, value in {"g": "c", "n": 3, "z": 5, "k": 4}.items()
            if column in fit.model._columns
        }
        values[name] = {
            "params": fit.params.to_dict(),
            "llf": fit.llf,
            "matrix": fit.transition_matrix().to_numpy().tolist(),
            "at": at,
            "matrix_at": fit.transition_matrix(at).to_numpy().tolist(),
        }
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items()]
    (folder / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
