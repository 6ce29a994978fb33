"""How the files in this folder were made: `python -m tests.base.format_2.write`. Between them they have every key."""

import json
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import memarkov as mm
from tests.support import long_frame, long_panel, mixed_rows, with_gaps

FOLDER = Path(__file__).parent
SCENARIOS = {"no_data": {"x": 0.3, "z": 1, "g": "a", "era": 1, "t": 3}}


def fits():
    frame = long_frame(mixed_rows(40, 5))
    frame["x"] = frame["x"].round(2)
    frame["w"] = 1 + frame["id"] % 3
    days = pd.to_timedelta(7 * frame["t"] + frame["id"] % 3, unit="D")
    dated = frame.assign(t=pd.Timestamp("2021-01-04", tz="Europe/Berlin") + days)
    weekly = long_panel(dated, step="W-SUN", weights="w")
    separated = frame.assign(y=frame["y"].where(frame["z"] < 2, frame.groupby("id")["y"].cummin()))
    wide = pd.DataFrame(with_gaps(mixed_rows(40, 5)), columns=list("abcde")).assign(w=2)
    students = mm.datasets.load_students()
    with_holes = frame.assign(era=1 * (frame["t"] > 2))[frame.index % 11 != 7]
    partitioned = dd.from_pandas(with_holes[["id", "t", "y", "g", "era"]], npartitions=1)

    regression = mm.RegressionTPM(weekly, "np.abs(x - middle) + C(g)", namespace={"middle": 0.5})
    yield "regression", regression.fit(cov_type="cluster", cov_kwds={"groups": np.arange(40) % 20})
    yield "separated", mm.RegressionTPM(long_panel(separated), "C(z)").fit()
    yield "dask", mm.RegressionTPM(long_panel(partitioned), "g + era + lag(y, 2)").fit()
    yield "wide", mm.MarkovChain(mm.Panel.from_wide(wide, list("abcde"), times=range(5), freq_weights="w")).fit()
    yield "counts", mm.MarkovChain(mm.Panel.from_counts(students, origin="from", destination="to", count="count")).fit()
    yield "sequences", mm.FiniteMarkovMixture(mm.Panel.from_sequences(mixed_rows(40, 5).tolist()), 2).fit()
    unsure = frame.assign(y=(frame["y"] + 2 * (frame["z"] > 1) * (frame["t"] == 4)).clip(upper=2))
    unsure.loc[(frame["id"] % 4 == 0) & (frame["t"] > 2), "y"] = 9
    yield "censored", mm.MarkovChain(long_panel(unsure, censored={9: [0, 1]}), exact_entry=[2], followed_until=6).fit()
    by_move = mm.RegressionTPM(long_panel(frame.assign(w=1 + frame["t"] % 2), move_weights="lag(w)"), "x")
    yield "by_move", by_move.fit(cov_type="cluster", cov_kwds={"groups": "t"})
    posterior = mm.RegressionTPM(long_panel(frame), "g").fit_empirical_bayes(by_group=True)
    # A few draws keep the file small.
    object.__setattr__(posterior._posterior, "draws", posterior._posterior.draws[:20])
    yield "posterior", posterior
    yield "plug_in", posterior.plug_in()
    formula = "center(x) + np.sqrt(z) + I(g == 'a'):C(era, Sum) + sqrt(t)"
    eras = frame.assign(era=1 * (frame["t"] > 2), g=frame["g"].astype("category"))
    bare = mm.RegressionTPM(long_panel(eras), formula, namespace={"sqrt": np.sqrt}).fit()
    bare.remove_data()
    yield "no_data", bare
    bare = mm.SaturatedME(long_panel(frame)).fit()
    bare.remove_data()
    yield "no_model", bare
    changes = dated.drop(columns="w").assign(t=dated["t"].dt.tz_localize(None))
    spells = mm.Panel.from_spells(changes, "y", unit="id", start="t", until=pd.Timestamp("2021-02-20"), step="W")
    yield "spells", mm.MarkovChain(spells).fit()
    visits = long_panel(frame.assign(t=frame["t"] + frame["z"] * frame["t"] ** 2 / 16), continuous=True)
    yield "visits", mm.ContinuousTimeChain(visits).fit()
    larger = long_panel(long_frame(mixed_rows(80, 5)).assign(x=lambda table: table["x"].round(1)))
    yield "unit_effects", mm.MixedTPM(larger, "x").fit()
    yield "class_regressions", mm.FiniteMarkovMixture(larger, 2, common="x").fit()
    yield "hidden", mm.HiddenMarkovChain(larger, 2, transitions="x").fit()
    yield "matrix", mm.MarkovChain.from_matrix([[90, 10]])
    yield "from_version_1", mm.load(FOLDER.parent / "format_1_formulas" / "operators.npz")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = []
    for name, fit in fits():
        fit.save(FOLDER / f"{name}.npz")
        numbers = {"params": fit.params.to_dict(), "bse": fit.bse.tolist(), "llf": fit.llf}
        if name != "no_model":
            numbers["matrix"] = fit.transition_matrix(SCENARIOS.get(name)).to_numpy().tolist()
        lines.append(f'"{name}": {json.dumps(numbers)}')
    (FOLDER / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
