"""What a backtest left out, and what its summary says of how it was made."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.states import GAP
from memarkov.inference.backtesting.scoring import Scoring
from memarkov.report.text import count, listing

_MISSING_COVARIATE = "moves with an unknown covariate"
_BEYOND_LENGTH = "moves beyond the length that the model describes"
_NO_ESTIMATE = "moves whose probability the fit does not determine"


def count_moves(scoring: Scoring, among: Array) -> int:
    """The moves that end at a mask of the trials. A step that has no visit ends none, unless it is a unit's last."""
    timeline = scoring.timeline
    ends_move = (timeline.visits() | timeline.ends_of_moves())[scoring.trials.positions]
    return round(scoring.trials.copies[among & ends_move].sum())


def left_out(scoring: Scoring) -> dict[str, int]:
    """The number of moves that have no prediction, by reason."""
    if scoring.is_scored.all():
        return {}
    has_covariates = bool(scoring.estimate.results.model.covariate_names)
    counts = {
        _MISSING_COVARIATE if has_covariates else _BEYOND_LENGTH: count_moves(scoring, ~scoring.has_row),
        _NO_ESTIMATE: count_moves(scoring, scoring.has_row & ~scoring.is_scored),
    }
    return {reason: number for reason, number in counts.items() if number}


def selection_warning(scoring: Scoring) -> str:
    """A sentence if the moves that lack a covariate end in absorbing states more or less often than the rest."""
    model = scoring.estimate.results.model
    trials = scoring.trials
    absorbing = model.structure.absorbing | ~model.structure.known
    is_lost = ~scoring.has_row
    if not model.covariate_names or not absorbing.any() or not is_lost.any():
        return ""
    # A lag that precedes entry loses the same moves whatever their outcome.
    is_lost &= trials.positions - scoring.timeline.panel.sequences.starts[trials.units] >= scoring.longest_lag
    # `GAP` picks the last entry.
    ends_there = np.append(absorbing, False)[trials.destination]
    n_lost = trials.copies @ is_lost
    n_all = n_lost + trials.copies @ scoring.is_scored
    lost_entries = trials.copies @ (is_lost & ends_there)
    rate = (lost_entries + trials.copies @ (scoring.is_scored & ends_there)) / n_all
    variance = n_lost * (1 - n_lost / n_all) * rate * (1 - rate)
    if (lost_entries - n_lost * rate) ** 2 <= 9 * variance:
        return ""
    return (
        f"Of the {_MISSING_COVARIATE}, {count(lost_entries)} end in "
        f"{listing(np.array(model.structure.names)[absorbing])}, where {n_lost * rate:,.1f} would if they were like "
        "the rest. Leaving them out may bias the comparison. Fill the covariate in, or fit with missing='previous'."
    )


def range_note(scoring: Scoring, sign: int, alpha: float) -> str:
    """What the ranges cover. `sign` is as in `law_of`."""
    note = f"If the model is right, each actual count lies from lower to upper with probability {1 - alpha:.4g}. "
    estimate = scoring.estimate
    if sign > 0:
        return note + "That allows for chance in these data and for the error of the fit."
    if sign < 0:
        return (
            note + "These are the fitted data, which lie closer to the fit than others would, and it allows for that."
        )
    if estimate.is_exact:
        return note + "The parameters were given, so they are taken as exact."
    if estimate.is_own:
        return note + "These are the fitted data, so the ranges and the test err on the safe side."
    return note + "But this fit has no standard errors, so the ranges leave out its own error, and are too narrow."


def reading_notes(scoring: Scoring) -> list[str]:
    """How gaps, sets of states and weights were read."""
    trials = scoring.trials
    structure = scoring.estimate.results.model.structure
    panel = scoring.timeline.panel
    names = np.array(structure.names)
    notes = []
    is_across = ~trials.is_single_step & scoring.is_scored
    n_across = count_moves(scoring, is_across)
    if n_across:
        notes.append(
            f"{n_across:,} moves span several steps. Each starts from the last known state, and is in the group of "
            "the step at which it ends."
        )
    for stage in trials.stages:
        if not stage.states.all():
            notes.append(
                f"Some steps show only that a unit was in one of {listing(names[stage.states])}. So a move to "
                f"{listing(names[stage.compared])} is at risk only where more is known, given that it ends among those."
            )
    if trials.has_overlaps:
        notes.append("Some censored labels overlap. Their union stands for them, so the comparison is approximate.")
    entered = np.unique(trials.destination[is_across & (trials.destination != GAP)])
    at_visits = entered[((structure.absorbing | ~structure.known) & ~structure.exact_entry)[entered]]
    if len(at_visits):
        notes.append(
            f"Gaps that end in {listing(names[at_visits])} are read as the fit read them, as visits that would have "
            "been made anyway. If such entries are recorded when they happen, fit with exact_entry=."
        )
    if panel.sampling_weights is not None:
        notes.append("The counts are weighted by the sampling weights, scaled to a mean of 1.")
    if panel.move_weights is not None:
        notes.append(
            f"The counts are sums of {panel.move_weights.describe()}. The ranges take it that a move's weight does not "
            "depend on where it ends."
        )
    return notes
