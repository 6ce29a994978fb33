"""What results hold apart from their model. A saved file keeps all of it, so it shows a fit without refitting."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, UserValue
from memarkov.base.interface import ModelInterface
from memarkov.data.elapsed import elapsed_times
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.data.timeline import Timeline
from memarkov.likelihood.layout import Layout
from memarkov.numerics.arrays import Matrix, bounds_of, ranges, scramble
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum
from memarkov.results.readings import describe_reading
from memarkov.variance.draws import ErrorModel


def bic_size(panel: Panel) -> float:
    """BIC's sample size: the larger of the number of sequences and their mean number of moves.

    A move across a gap counts once. On one sequence or a count table this is the number of moves.
    """
    return float(max(panel.n_sequences, panel.n_moves / panel.n_sequences))


@dataclass(frozen=True)
class Facts:
    """What was fitted to what.

    Attributes
    ----------
    model, state : str
        The names of the model's class and of the state column.
    nobs : int
    counts : {"sequences", "transitions"}
        What `nobs` counts.
    bic_size : float
    df_model : int or NaN
    conditional : bool
    weighted : bool
        Whether there are sampling or move weights.
    """

    model: str
    state: str
    nobs: int
    counts: str
    bic_size: float
    df_model: float
    conditional: bool
    weighted: bool

    @classmethod
    def of(cls, model: ModelInterface) -> "Facts":
        """The facts of a model on its own panel."""
        panel = model.panel
        return cls(
            model=type(model).__name__,
            state=str(panel.state_name),
            nobs=panel.nobs,
            counts="transitions" if panel.counts_transitions else "sequences",
            bic_size=bic_size(panel),
            df_model=model.df_model,
            conditional=model.conditional,
            weighted=panel.is_weighted,
        )


@dataclass(frozen=True)
class Fingerprint:
    """What `compare` checks. `hash` is equal for the same observations in any order, layout or weighting.

    `left_out` and `reading`, which is as in `describe_reading`, tell the user why two hashes differ.
    """

    hash: float
    left_out: dict[str, int]
    reading: str = ""

    @classmethod
    def of(cls, model: ModelInterface) -> "Fingerprint":
        """The fingerprint of the observations that a model's likelihood uses."""
        left_out, used = model.coverage()
        timeline = model.timeline
        if timeline.panel.is_continuous and used is None and not model.has_densities:
            timeline = _on_a_grid(timeline) or timeline
        value = _hash_observations(model.panel, timeline, used, _time_keys(timeline, model.has_densities))
        if used is None:
            # A Dask frame keeps no positions, so there only the numbers left out tell fits apart.
            value += sum(left_out.values())
        return cls(value, model.panel.left_out | left_out, describe_reading(model))


def _on_a_grid(timeline: Timeline) -> Timeline | None:
    """Visits at whole times as a discrete model reads them, so that the two can be compared. None for other times."""
    panel = timeline.panel
    times = elapsed_times(panel)
    if (times % 1).any() or times.max() > 2**53:
        return None
    steps = times.astype(np.int64)
    steps //= max(np.gcd.reduce(steps), 1)
    lengths = steps[panel.sequences.bounds[1:] - 1] + 1
    if lengths.sum(dtype=float) > limits.UNOBSERVED_STEPS_PER_ROW * len(steps):
        return None
    bounds = bounds_of(lengths)
    codes, symbols = np.full((2, bounds[-1]), GAP, dtype=np.int16)
    positions = bounds[panel.sequences.owners()] + steps
    codes[positions] = panel.sequences.codes
    symbols[positions] = timeline.symbols
    sequences = replace(panel.sequences, codes=codes, bounds=bounds)
    return Timeline(replace(panel, sequences=sequences, clock=None, timetable=None), symbols, timeline.sets, None)


def _time_keys(timeline: Timeline, has_densities: bool) -> Array | None:
    """A hash (units,) of the times, unless the steps tell them and only probabilities are at stake."""
    panel = timeline.panel
    if not (panel.is_continuous or has_densities):
        return None
    # Single precision drops the rounding that another origin of time would leave.
    bits = elapsed_times(panel).astype(np.float32).view(np.uint32)
    keys = np.add.reduceat(scramble(bits), panel.sequences.starts)
    return keys + np.uint64(has_densities) + np.uint64(panel.has_exact_times)


def _hash_observations(panel: Panel, timeline: Timeline, used: Array | None, time_keys: Array | None) -> float:
    """A weighted sum of one pseudo-random number for each unit's timeline, and for the moves that are `used`."""
    sequences = timeline.panel.sequences
    n = len(panel.states)
    # Ranking the labels that occur makes the hash the same under any `states=`.
    matters = panel.occurs(panel.weights)
    if panel.censored is not None:
        matters = matters | panel.censored.possible_states()
    order = sorted(np.flatnonzero(matters), key=lambda code: str(panel.states[code]))
    rank = np.full(n + 1, GAP, dtype=np.int16)
    rank[order] = np.arange(len(order))
    if not np.array_equal(rank[:n], np.arange(n)):
        sequences = replace(sequences, codes=rank[sequences.codes])
    keys = sequences.keys
    if time_keys is not None:
        keys = keys + time_keys
    if timeline.has_sets:
        set_keys = (timeline.sets[:, order] * scramble(np.arange(len(order)))).sum(axis=1)
        terms = scramble(scramble(sequences.elapsed()) + set_keys[timeline.symbols])
        keys = keys + np.add.reduceat(terms, sequences.starts)
    if used is not None:
        is_unused = np.ones(len(sequences.codes), dtype=bool)
        is_unused[used] = False
        is_unused[sequences.starts] = False
        keys = keys + np.add.reduceat(scramble(~ranges(0, sequences.lengths)) * is_unused, sequences.starts)
    numbers = _centred(keys)
    step_weights = timeline.panel.step_weights
    if step_weights is not None:
        # The weights are factors and no keys, so that rounding in their scale changes the sum by no more than rounding.
        of_steps = _centred(np.repeat(keys, sequences.lengths) + scramble(sequences.elapsed()))
        numbers += np.add.reduceat(of_steps * (step_weights - 1), sequences.starts)
    return float(panel.unit_weights @ numbers)


def _centred(keys: Array) -> Array:
    """A pseudo-random number between -0.5 and 0.5 for each key."""
    return scramble(keys) / 2.0**64 - 0.5


@dataclass(frozen=True)
class Details:
    """The parts of a summary that need the model.

    Attributes
    ----------
    facts : list of (name, text)
    tables : list of (caption, DataFrame)
    notes : list of str
    redactions : dict
        For a note that quotes the data, what it says once they are removed.
    """

    facts: list[tuple[str, str]]
    tables: list[tuple[str, pd.DataFrame]]
    notes: list[str]
    redactions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Maximum:
    """What is particular to a maximum likelihood fit.

    Attributes
    ----------
    optimum : Optimum, optional
        None if the parameters were fixed.
    errors : ErrorModel
    covariance : Covariance
    design_effect : float
    zero_costs : array (2, coordinates)
    term_positions : dict
        The positions in `params` of each formula term's coefficients.
    """

    optimum: Optimum | None
    errors: ErrorModel
    covariance: Covariance
    design_effect: float
    zero_costs: Array
    term_positions: dict[str, Array]


@dataclass(frozen=True)
class PriorChoice:
    """The prior of a Bayesian fit.

    Attributes
    ----------
    family : {"NormalPrior", "ExponentialPrior"}
    by_group, empirical : bool
    hyperparameters : Series
    scales : (slopes', intercepts'), optional
        For a normal prior.
    """

    family: str
    by_group: bool
    empirical: bool
    hyperparameters: pd.Series
    scales: tuple[float, float] | None


@dataclass(frozen=True)
class Posterior:
    """What is particular to a Bayesian fit.

    Attributes
    ----------
    prior : PriorChoice
    covariance : sparse matrix (coordinates, coordinates)
    draws : array (draws, coordinates)
    mc_errors : array (coordinates,)
    log_marginal, log_marginal_error : float
    method : str
        How it was integrated, or "exact".
    effective_size : float
    group_probabilities : array (origins, groups), optional
        The exact posterior mean probability of each group's modelled move, where there is a closed form.
    """

    prior: PriorChoice
    covariance: Matrix
    draws: Array
    mc_errors: Array
    log_marginal: float
    log_marginal_error: float
    method: str
    effective_size: float
    group_probabilities: Array | None


@dataclass(frozen=True)
class Recipe:
    """The panel and keyword arguments from which a model is built again. Without data, it is an `Outline`."""

    panel: Panel
    options: dict[str, UserValue]


@dataclass(frozen=True)
class Snapshot:
    """All of some results, as they are handed to a file and back. It has either a `maximum` or a `posterior`.

    If there is no `recipe`, `refusal` may say why.
    """

    kind: str
    point: Array
    layout: Layout
    llf: float
    facts: Facts
    fingerprint: Fingerprint
    details: Details
    recipe: Recipe | None = None
    maximum: Maximum | None = None
    posterior: Posterior | None = None
    refusal: str | None = None

    def without_units(self) -> "Snapshot":
        """The same, less whatever describes a unit."""
        notes = [self.details.redactions.get(note, note) for note in self.details.notes]
        maximum = self.maximum
        if maximum is not None:
            maximum = replace(maximum, errors=replace(maximum.errors, clusters=None))
        return replace(self, details=replace(self.details, notes=notes, redactions={}), recipe=None, maximum=maximum)
