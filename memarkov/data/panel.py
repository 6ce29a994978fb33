"""The panel: sequences of states with their labels, times, weights and covariates."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from memarkov.data import partitions
from memarkov.data.audit import audit
from memarkov.data.clock import Clock
from memarkov.data.columns import unit_weights
from memarkov.data.covariates import Covariates
from memarkov.data.readers import read_counts, read_long, read_sequences, read_wide
from memarkov.data.sequences import Sequences, distinct
from memarkov.data.states import GAP, recode
from memarkov.numerics.arrays import Array, ranges, scramble
from memarkov.report import Summary, count, listing


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Many short sequences of states.

    Build one with `from_long`, `from_wide`, `from_sequences` or `from_counts`. A sequence runs from its
    first observed state to its last, and the unobserved steps between are gaps.

    Attributes
    ----------
    states : list
        The state labels, in the order of every output.
    units : pandas.Index
        The unit ids, in order of first appearance.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_sequences([["a", "a", "b"], ["b", None, "a"]])
    >>> panel
    <Panel: 2 sequences of length 3, 2 states (a, b), with gaps>
    """

    sequences: Sequences
    states: list[Any]
    units: pd.Index
    entry: Array
    covariates: Covariates
    clock: Clock | None = None
    state_name: Hashable = "state"
    unit_name: Hashable = "unit"
    time_name: Hashable = "time"
    frequencies: Array | None = None
    sampling_weights: Array | None = None
    is_count_table: bool = False
    left_out: dict[str, int] = field(default_factory=dict)
    # For a Dask frame: the `partitions.Source`, or in a saved regression the transitions that were read from it.
    source: Any = None
    has_units: bool = True

    @classmethod
    def from_long(
        cls,
        data: Any,
        state: Hashable,
        *,
        unit: Hashable,
        time: Hashable = None,
        step: Any = None,
        states: Sequence[Any] | None = None,
        freq_weights: Any = None,
        weights: Any = None,
    ) -> "Panel":
        """A panel from a table with one row per unit and time.

        Parameters
        ----------
        data : DataFrame
            A pandas, Polars or Dask frame, or an Arrow table. Its other columns stay available to formulas.
        state, unit : str
            Column names. `unit=None` takes the whole table as one sequence.
        time : str, optional
            A column of numbers, dates, periods or ordered categories. None takes each row as one step.
        step : number or str, optional
            The length of one step, such as 2, "7D" or "M". By default, the longest that fits the times.
        states : list, optional
            Fixes the states and their order. Otherwise a categorical's order holds, or they are sorted.
        freq_weights, weights : str, Series or array, optional
            Frequency weights (a unit stands for that many identical units) and sampling weights: a column
            name, a Series indexed by unit or like `data`, or one value per unit in order of appearance.
        """
        if partitions.is_partitioned(data):
            options = {"state": state, "unit": unit, "time": time, "step": step, "states": states}
            return partitions.reduce(cls, data, options | {"freq_weights": freq_weights, "weights": weights})
        return cls(**read_long(data, state, unit, time, step, states))._weighted(freq_weights, weights, states)

    @classmethod
    def from_wide(
        cls,
        data: Any,
        columns: Iterable[Hashable] | None = None,
        *,
        times: Any = None,
        step: Any = None,
        unit: Hashable = None,
        states: Sequence[Any] | None = None,
        freq_weights: Any = None,
        weights: Any = None,
    ) -> "Panel":
        """A panel from a table or 2-D array with one row per unit.

        Parameters
        ----------
        data : DataFrame or array
            Columns other than the waves stay available to formulas.
        columns : list, optional
            The waves, in time order. By default, every column that is not the unit or a weight.
        times : list, optional
            The time of each wave. It is required if the column labels count up unevenly.
        unit : str, optional
            The column of unit ids. By default they are the index.
        step, states, freq_weights, weights
            As in `from_long`.
        """
        fields = read_wide(data, columns, times, step, unit, states, [freq_weights, weights])
        return cls(**fields)._weighted(freq_weights, weights, states)

    @classmethod
    def from_sequences(
        cls, sequences: Any, *, states: Sequence[Any] | None = None, freq_weights: Any = None, weights: Any = None
    ) -> "Panel":
        """A panel from lists of labels, of any lengths, with None or NaN for a missing state.

        Parameters
        ----------
        sequences : list of lists
            A dict or Series of lists names the units too.
        states, freq_weights, weights
            As in `from_long`.
        """
        if isinstance(sequences, pd.DataFrame) or getattr(sequences, "ndim", 1) == 2:
            return cls.from_wide(sequences, states=states, freq_weights=freq_weights, weights=weights)
        return cls(**read_sequences(sequences, states))._weighted(freq_weights, weights, states)

    @classmethod
    def from_counts(
        cls, data: Any, *, origin: Hashable, destination: Hashable, count: Hashable, states: Sequence[Any] | None = None
    ) -> "Panel":
        """A panel from a tidy table of transition counts, for `MarkovChain` and `RegressionTPM`.

        Parameters
        ----------
        data : DataFrame
            One row per origin, destination and combination of covariates.
        origin, destination, count : str
            Column names.
        states : list, optional
            As in `from_long`.
        """
        panel = cls(**read_counts(data, origin, destination, count, states))
        return panel._weighted(count, None, panel.states)

    @classmethod
    def from_codes(cls, sequences: Sequences, states: list[Any]) -> "Panel":
        """A panel of sequences that are already coded, with no times or covariates."""
        units = pd.RangeIndex(len(sequences))
        return cls(sequences, states, units, np.zeros(len(units), dtype=np.int64), Covariates.none(len(units)))

    def _weighted(self, freq_weights: Any, weights: Any, declared: Sequence[Any] | None) -> "Panel":
        frequencies, sampling = unit_weights(self, freq_weights, weights)
        panel = replace(self, frequencies=frequencies, sampling_weights=sampling)
        if frequencies is None or frequencies.all() or declared is not None:
            return panel
        # A unit of frequency zero is no unit, so it must not add a state.
        codes, every = self.sequences.codes, np.arange(len(self.states))
        real = np.isin(every, codes[np.repeat(frequencies > 0, self.sequences.lengths)]) | ~np.isin(every, codes)
        if real.all():
            return panel
        kept = np.flatnonzero(np.logical_and.reduceat(np.append(real, True)[codes], self.sequences.starts))
        dropped = {"units of frequency zero in states that no other has": len(self.units) - len(kept)}
        panel = replace(panel.take(kept), left_out=self.left_out | dropped)
        return panel.with_states([label for label, seen in zip(self.states, real, strict=True) if seen])

    @cached_property
    def weights(self) -> Array | None:
        """Each unit's weight in the likelihood, or None if all are 1. Sampling weights average 1."""
        if self.sampling_weights is None:
            return self.frequencies
        copies = self.copies * (self.sampling_weights > 0)
        weights = copies * (self.sampling_weights / self.sampling_weights.max())
        return weights * (copies.sum() / weights.sum())

    @property
    def copies(self) -> Array:
        """How many units each stands for."""
        return np.ones(len(self.sequences)) if self.frequencies is None else self.frequencies

    @property
    def unit_weights(self) -> Array:
        """`weights`, spelt out even when all are 1."""
        return self.copies if self.weights is None else self.weights

    @cached_property
    def n_sequences(self) -> int:
        """The number of sequences, frequency weights counted."""
        return len(self.sequences) if self.frequencies is None else round(self.frequencies.sum())

    @property
    def counts_transitions(self) -> bool:
        """Whether `nobs` counts transitions: for a count table or one single sequence."""
        return self.is_count_table or self.n_sequences == 1

    @property
    def nobs(self) -> int:
        """The number of sequences; for a count table or one single sequence, the number of transitions."""
        if self.counts_transitions:
            return round(self.totals[len(self.states) :].sum())
        return self.n_sequences

    @cached_property
    def totals(self) -> Array:
        """The weighted count of each of `sequences.events`."""
        return self.sequences.totals(self.weights)

    @cached_property
    def max_length(self) -> int:
        """The steps from first to last observation, both counted, of the longest sequence with any weight."""
        lengths = self.sequences.lengths
        return int((lengths if self.weights is None else lengths[self.weights > 0]).max())

    def transition_counts(self) -> pd.DataFrame:
        """The weighted counts of one-step moves, origins by destinations. Moves across gaps are not in it."""
        n = len(self.states)
        counts = self.totals[n : n + n * n].reshape(n, n)
        counts = counts.round().astype(np.int64) if self.sampling_weights is None else counts.copy()
        return pd.DataFrame(counts, self.state_index("from"), self.state_index("to"))

    def state_index(self, name: Hashable = None) -> pd.Index:
        """The states as a pandas index."""
        return self._state_index.rename(name)

    @cached_property
    def _state_index(self) -> pd.Index:
        return pd.Index(self.states, tupleize_cols=False)

    @property
    def step(self) -> float:
        """One step, in the units of `entry`."""
        return (self.clock and self.clock.step) or 1

    def ticks(self, units: Array, elapsed: Array) -> Array:
        """The times, as numbers, at some steps after each unit's first observation."""
        return self.entry[units] + elapsed * self.step

    def to_long(self) -> pd.DataFrame:
        """A frame with a row for each observed state: unit, time, state and the other columns.

        Weights are in the columns `freq_weights` and `weights`, with an underscore added if that name is taken.
        """
        self.require_units("to_long")
        positions = np.flatnonzero(self.sequences.codes != GAP)
        units = self.sequences.owners()[positions]
        columns = {
            self.unit_name: self.units.to_flat_index()[units],
            self.time_name: (self.clock or Clock()).times(self.ticks(units, positions - self.sequences.starts[units])),
            self.state_name: self.state_index()[self.sequences.codes[positions]],
        }
        index = units if self.covariates.per_unit else positions
        for name, column in self.covariates.frame.items():
            columns.setdefault(name, self.covariates.lookup(column, index))
        for name, values in (("freq_weights", self.frequencies), ("weights", self.sampling_weights)):
            if values is not None:
                columns[f"{name}_" if name in columns else name] = values[units]
        return pd.DataFrame(columns)

    def summary(self) -> Summary:
        """The audit of the data: units, lengths, states, gaps, dropout, unseen moves, anything left out."""
        return audit(self)

    def require_units(self, purpose: str) -> None:
        """Refuse `purpose` if the units have been merged away."""
        if not self.has_units:
            raise ValueError(
                f"{purpose} needs per-unit data, and a panel from a Dask frame keeps only pattern counts. "
                "Build a panel from a pandas frame of the units that you need."
            )

    def take(self, units: Array, lengths: Array | None = None) -> "Panel":
        """The units at some positions of `units`, repeats allowed, optionally cut to `lengths`."""
        sequences = self.sequences.take(units, lengths)
        return replace(
            self,
            sequences=sequences,
            units=self.units[units],
            entry=self.entry[units],
            covariates=self.covariates.take(units, ranges(self.sequences.starts[units], sequences.lengths)),
            frequencies=None if self.frequencies is None else self.frequencies[units],
            sampling_weights=None if self.sampling_weights is None else self.sampling_weights[units],
        )

    def truncated(self) -> "Panel":
        """The panel with each unit ended at its first gap."""
        sequences = self.sequences
        if not sequences.has_gaps:
            return self
        gaps = np.append(np.flatnonzero(sequences.codes == GAP), len(sequences.codes))
        lengths = np.minimum(gaps[np.searchsorted(gaps, sequences.starts)] - sequences.starts, sequences.lengths)
        seen = np.add.reduceat(sequences.codes != GAP, sequences.starts, dtype=np.int64)
        lost = {"observations after a gap": round(self.copies @ (seen - lengths))}
        return replace(self.take(np.arange(len(sequences)), lengths), left_out=self.left_out | lost)

    def collapsed(self) -> "Panel":
        """One unit for each distinct sequence, entry time and sampling weight, with its frequency."""
        keys = self.sequences.keys + scramble(~self.entry.astype(float).view(np.uint64))
        if self.sampling_weights is not None:
            keys = scramble(keys) + self.sampling_weights.view(np.uint64)
        example, index = distinct(keys)
        frequencies = np.bincount(index, self.frequencies).astype(float)
        return replace(self.take(example), frequencies=frequencies, covariates=Covariates.none(len(example)))

    def with_states(self, states: Sequence[Any]) -> "Panel":
        """The same sequences over another list of states, which must include all that occur."""
        states = list(states)
        if states == self.states:
            return self
        position = {label: code for code, label in enumerate(states)}
        occurs = np.bincount(self.sequences.codes + 1, minlength=len(self.states) + 1)[1:] > 0
        if unknown := [
            label for label, seen in zip(self.states, occurs, strict=True) if seen and label not in position
        ]:
            raise ValueError(f"The states {listing(map(repr, unknown))} are not among {listing(map(repr, states))}.")
        codes = recode(self.sequences.codes, [position.get(label, GAP) for label in self.states])
        return replace(self, states=states, sequences=Sequences(codes, self.sequences.bounds, len(states)))

    def __repr__(self) -> str:
        states = f"{len(self.states)} states ({listing(self.states, 6)})"
        if self.is_count_table:
            return f"<Panel: a table of {count(self.nobs)} transitions, {states}>"
        low, high = self.sequences.lengths.min(), self.sequences.lengths.max()
        length = f"{low}" if low == high else f"{low} to {high}"
        notes = [", with gaps"] * self.sequences.has_gaps + [", weighted"] * (self.sampling_weights is not None)
        notes += [f", step {self.clock.describe()}"] if self.clock and self.clock.step else []
        plural = "s" * (self.n_sequences != 1)
        return f"<Panel: {count(self.n_sequences)} sequence{plural} of length {length}, {states}{''.join(notes)}>"
