"""Cross-validation by unit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.arguments import require_panel, whole_number
from memarkov.base.model import MODELS, PanelModel
from memarkov.data.panel import AFTER_A_GAP, Panel
from memarkov.data.sequences import Sequences
from memarkov.data.states import GAP
from memarkov.numerics.arrays import Seed, bounds_of, divide, ranges, safe_log
from memarkov.report.alerts import progress, warn
from memarkov.report.text import listing
from memarkov.results.fitted import Fitted


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """`log_score` is the mean held-out log-probability of a unit's whole sequence, and higher is better.

    It is minus infinity if any held-out sequence had no chance under the fit to the others; `impossible`
    counts those units. `scores` holds each unit's own. `by_chain` counts, by kind, the observations that the
    model leaves out, and that a plain chain scored in its place.
    """

    log_score: float
    std_error: float
    scores: pd.Series
    impossible: int
    folds: int
    by_chain: dict[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        detail = (
            f"{self.impossible} held-out unit(s) had no chance"
            if self.impossible
            else f"standard error {self.std_error:.4f}"
        )
        text = f"log score {self.log_score:.4f} per unit, {detail}, {self.folds} folds"
        if self.by_chain:
            text += f"; a plain chain scores {listing(f'{n:,} {kind}' for kind, n in self.by_chain.items())}"
        return f"<CrossValidation: {text}>"


class _Remainder:
    """The observations that a model's likelihood leaves out, scored by a first-order chain.

    Every observation lowers a log score, so without this a model would gain by leaving some out.
    """

    def __init__(self, model: PanelModel) -> None:
        self.panel = model.panel
        self.first_states = model.conditional
        left_out, used = model._left_out()
        self.counts = {kind: n for kind, n in left_out.items() if n}
        if self.first_states:
            self.counts["first states"] = self.panel.n_sequences
        self.chain = None
        if used is not None:
            self.units, moves = _unused_moves(self.panel.sequences, used)
            structure = {name: model.options[name] for name in ("absorbing", "forbidden")}
            self.chain = MODELS["MarkovChain"](self.panel, conditional=True, **structure)
            self.moves = self.chain._likelihood_of(Panel.from_codes(moves, self.panel.states))

    def logs(self, weights: Array, rng: np.random.Generator) -> Array:
        """Each unit's log-probability of these observations, under the fit with these unit weights."""
        logs = np.zeros(len(weights))
        if self.first_states:
            first = self.panel.sequences.first
            logs += safe_log(np.bincount(first, weights) / weights.sum())[first]
        if self.chain is not None:
            x = self.chain._maximize(weights, None, rng, 300).x
            logs += np.bincount(self.units, self.moves.logpmf(x), minlength=len(logs))
        return logs


def _unused_moves(sequences: Sequences, used: Array) -> tuple[Array, Sequences]:
    """The moves that arrive at no position in `used`: their units, and each as a sequence with its gap."""
    unused = sequences.codes != GAP
    seen = np.flatnonzero(unused)
    unused[used] = False
    unused[sequences.starts] = False
    arrivals = np.flatnonzero(unused[seen])
    starts = seen[arrivals - 1]
    lengths = seen[arrivals] - starts + 1
    moves = Sequences(sequences.codes[ranges(starts, lengths)], bounds_of(lengths), sequences.n_states)
    return sequences.owner(starts), moves


def cross_validate(fit: Any, *, folds: int = 5, rng: Seed = None) -> CrossValidation:
    """The held-out log score of a model, with whole units assigned to folds.

    Every model is scored on every observation of the panel, so that scores can be compared. What a model leaves
    out is scored by a first-order chain that is fitted to the same units: the first states of a conditional
    fit, and the moves that a regression cannot use.

    Parameters
    ----------
    fit : PanelResults or a panel model
        It is fitted afresh, with its own search, to the units outside each fold.
    folds : int
    rng : Generator or int, optional
        The same value, or none, gives every model the same folds.

    Returns
    -------
    CrossValidation

    Raises
    ------
    ValueError
        If `gaps="truncate"` has cut observations from the model's panel.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> round(mm.cross_validate(mm.MarkovChain(panel)).log_score, 1)
    -3.2
    """
    if not isinstance(fit, PanelModel | Fitted):
        raise TypeError(f"cross_validate takes one model or one fit, not a {type(fit).__name__}.")
    model = fit if isinstance(fit, PanelModel) else fit.model
    lost = model.panel.left_out.get(AFTER_A_GAP)
    if lost and model.options.get("gaps") == "truncate":
        raise ValueError(
            f"gaps='truncate' leaves out {lost:,} observations after a gap, so this model would beat others by "
            "scoring fewer moves. Drop the option, or build every model that you compare on panel.truncated() "
            "without it."
        )
    return held_out_scores(model, folds, rng)


def held_out_scores(model: PanelModel, folds: int, rng: Seed) -> CrossValidation:
    """The log score on the observations that the model's panel still holds."""
    panel = model.panel
    generator = np.random.default_rng(0 if rng is None else rng)
    require_panel(panel, "cross_validate")
    if model._needs_units:
        panel.require_units("cross_validate")
    if whole_number(folds, "folds", 2) > panel.n_sequences:
        raise ValueError(f"There are {folds} folds for {panel.n_sequences} sequence(s).")
    # Dealing the copies of a unit out in turn treats a frequency weight as repeated rows.
    order = generator.permutation(len(panel.units))
    dealt = np.empty(len(order))
    dealt[order] = panel.copies[order].cumsum()
    total = np.zeros(len(order))
    each = divide(panel.unit_weights, panel.copies)
    remainder = _Remainder(model)
    for fold in progress(range(folds), "Cross-validation"):
        held = (dealt + fold) // folds - (dealt - panel.copies + fold) // folds
        training = each * (panel.copies - held)
        optimum = model._maximize(training, None, generator, 300)
        if not optimum.converged:
            warn(f"The fit without fold {fold + 1} did not converge, so the log score may be too low.")
        logs = model._sized(optimum.x)._likelihood.logpmf(optimum.x) + remainder.logs(training, generator)
        total += held * np.where(held > 0, logs, 0)
    scores, weights = divide(total, panel.copies, np.nan), panel.unit_weights / panel.unit_weights.sum()
    used = weights > 0
    impossible = round(panel.copies[used & ~np.isfinite(scores)].sum())
    mean = -np.inf if impossible else float(weights[used] @ scores[used])
    error = (
        np.nan if impossible else float(np.sqrt((weights[used] ** 2 / panel.copies[used]) @ (scores[used] - mean) ** 2))
    )
    by_unit = pd.Series(scores, panel.units, name="log score")
    return CrossValidation(mean, error, by_unit, impossible, folds, remainder.counts)
