"""A hidden chain's speed beside hmmlearn's, and how often its search succeeds.

python -m benchmarks.hidden speed [hmmlearn's steps]     # fewer than 150 steps are scaled up
python -m benchmarks.hidden seeds FOLDER                 # a folder with mvad.csv and biofam.csv, from TraMineR
python -m benchmarks.hidden shapes
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import memarkov as mm
from benchmarks.timing import environment

MATRIX = np.array([[0.85, 0.1, 0.05], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])
EMISSIONS = np.array([[0.6, 0.2, 0.1, 0.05, 0.05], [0.1, 0.15, 0.5, 0.15, 0.1], [0.05, 0.05, 0.1, 0.2, 0.6]])
PEER_STEPS = 150


def draw(size: int, length: int, rng: np.random.Generator, effect: float = 0) -> pd.DataFrame:
    """A long table from three hidden states that show five, drawn without the package. `x` acts on leaving."""
    x = rng.normal(size=(size, length))
    hidden = np.empty((size, length), dtype=int)
    hidden[:, 0] = rng.choice(3, size, p=[0.5, 0.3, 0.2])
    for t in range(1, length):
        rows = MATRIX[hidden[:, t - 1]] * np.exp(effect * x[:, [t]] * (np.arange(3) != hidden[:, [t - 1]]))
        hidden[:, t] = (rng.random((size, 1)) * rows.sum(axis=1, keepdims=True) > rows.cumsum(axis=1)).sum(axis=1)
    seen = (rng.random((size, length, 1)) > EMISSIONS.cumsum(axis=1)[hidden][..., :-1]).sum(axis=2)
    unit, step = np.indices(seen.shape)
    return pd.DataFrame({"id": unit.ravel(), "t": step.ravel(), "y": seen.ravel(), "x": x.ravel()})


def timed(function):
    """What a function returns, and the processor seconds that it took."""
    start = time.process_time()
    result = function()
    return result, time.process_time() - start


def whole_fit(frame: pd.DataFrame, formula: str = "1"):
    """The default fit from the frame, with its errors."""
    fit = mm.HiddenMarkovChain.from_formula(f"y ~ {formula}", frame, unit="id", time="t", n_hidden=3).fit()
    fit.conf_int()
    return fit


def speed(n_steps: str = str(PEER_STEPS)) -> None:
    """50,000 sequences of 12, against one start of hmmlearn."""
    from hmmlearn.hmm import CategoricalHMM

    frame = draw(50_000, 12, np.random.default_rng(0))
    fit, ours = min((timed(lambda: whole_fit(frame)) for _ in range(3)), key=lambda run: run[1])
    print(f"memarkov: {ours:.2f} s, log-likelihood {fit.llf:.2f}, converged {fit.converged}")
    peer = CategoricalHMM(3, n_iter=int(n_steps), tol=1e-6, random_state=0)
    _, theirs = timed(lambda: peer.fit(frame[["y"]].to_numpy(), np.full(50_000, 12)))
    print(f"hmmlearn: {theirs:.1f} s for {peer.monitor_.iter} steps, log-likelihood {peer.monitor_.history[-1]:.2f}")
    print(f"{theirs / peer.monitor_.iter * PEER_STEPS / ours:.0f} times as fast as {PEER_STEPS} steps")


def seeds(folder: str) -> None:
    """How often the default search reaches the best value that is known."""
    cases = [("mvad", "Sep.93", "Jun.99", 4, -20823.817793), ("biofam", "a15", "a30", 5, -13876.414937)]
    for name, first, last, n_hidden, best in cases:
        panel = mm.Panel.from_wide(pd.read_csv(Path(folder) / f"{name}.csv").loc[:, first:last])
        model = mm.HiddenMarkovChain(panel, n_hidden)
        values, seconds = timed(lambda model=model: [model.fit(rng=seed).llf for seed in range(10)])
        print(f"{name}: {sum(value > best - 0.01 for value in values)} of 10 seeds, {seconds / 10:.1f} s each")


def shapes() -> None:
    """The time of a fit, of the posterior and of the best paths, on panels of several shapes."""
    cases = [(500, 8, "1"), (5_000, 12, "1"), (5_000, 12, "x"), (50_000, 12, "x"), (200, 500, "1"), (1, 100_000, "1")]
    for size, length, formula in cases:
        frame = draw(size, length, np.random.default_rng(0), effect=0.5 * (formula == "x"))
        fit, seconds = timed(lambda frame=frame, formula=formula: whole_fit(frame, formula))
        print(
            f"{size:,} x {length:,}, ~ {formula}: fit {seconds:.2f} s, posterior {timed(fit.posterior)[1]:.2f} s, "
            f"decode {timed(fit.decode)[1]:.2f} s"
        )


if __name__ == "__main__":
    print(environment())
    {"speed": speed, "seeds": seeds, "shapes": shapes}[sys.argv[1]](*sys.argv[2:])
