"""The panel: sequences of states with their labels, times, weights and covariates."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.audit import audit
from memarkov.data.clock import Clock
from memarkov.data.columns import check_weights, unit_weights
from memarkov.data.covariates import Covariates
from memarkov.data.frames import EmptyDataError, as_frame
from memarkov.data.read import partitions, readers
from memarkov.data.read.tables import check_no_counts, check_no_margin, square_as_tidy
from memarkov.data.sequences import EventCounts, Sequences, distinct
from memarkov.data.states import GAP, recode
from memarkov.numerics.arrays import ranges, scramble
from memarkov.report.summary import Summary
from memarkov.report.text import count, listing

AFTER_A_GAP = "observations after a gap"


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Many short sequences of states.

    Build one with `from_long`, `from_wide`, `from_sequences` or `from_counts`. A sequence runs from its
    first observed state to its last, and the unobserved steps between are gaps.

    Attributes
    ----------
    states : list
        The state labels, in the order of every output.
    ordered_states : bool
        Whether that order means something. It does for numbers, ordered categories and `states=`, but not for
        sorted text.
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
    ordered_states: bool = True
    # The layout of the table and the reader's options, by which `new_data.read_alike` reads other tables.
    reading: dict[str, Any] | None = None

    @classmethod
    def from_long(
        cls,
        data: Any,
        state: Hashable,
        *,
        unit: Hashable | list[Hashable],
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
        state : str
            The column of states.
        unit : str, list of str or None
            The column of unit ids, or several that together identify a unit. None takes the table as one sequence.
        time : str, optional
            A column of numbers, dates, periods or ordered categories. None takes each row as one step.
        step : number or str, optional
            The length of one step, such as 2 or "4h", or a calendar period such as "W", "M" or "Y". By default,
            the longest that fits the times.
        states : list, optional
            Fixes the states and their order. Otherwise a categorical's order holds, or they are sorted.
        freq_weights, weights : str, Series or array, optional
            Frequency weights (a unit stands for that many identical units) and sampling weights: a column
            name, a Series indexed by unit or like `data`, or one value per unit in order of appearance.
        """
        if partitions.is_partitioned(data):
            panel = partitions.reduce(cls, data, state, unit, time, step, states, (freq_weights, weights))
        else:
            panel = cls(**readers.read_long(data, state, unit, time, step, states)).with_weights(freq_weights, weights)
        return panel._checked(states)

    @classmethod
    def from_wide(
        cls,
        data: Any,
        columns: Iterable[Hashable] | None = None,
        *,
        times: Any = None,
        step: Any = None,
        unit: Hashable | list[Hashable] = None,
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
        unit : str or list of str, optional
            The column or columns of unit ids. By default they are the index.
        step, states, freq_weights, weights
            As in `from_long`.
        """
        fields = readers.read_wide(data, columns, times, step, unit, states, [freq_weights, weights])
        return cls(**fields).with_weights(freq_weights, weights)._checked(states)

    @classmethod
    def from_sequences(
        cls, sequences: Any, *, states: Sequence[Any] | None = None, freq_weights: Any = None, weights: Any = None
    ) -> "Panel":
        """A panel from lists of labels, of any lengths, with None or NaN for a missing state.

        Parameters
        ----------
        sequences : list of lists
            A dict or Series of lists names the units too. A table is read by `from_wide`.
        states, freq_weights, weights
            As in `from_long`.
        """
        if hasattr(type(sequences), "columns") or getattr(sequences, "ndim", 1) == 2:
            return cls.from_wide(sequences, states=states, freq_weights=freq_weights, weights=weights)
        return cls(**readers.read_sequences(sequences, states)).with_weights(freq_weights, weights)._checked(states)

    @classmethod
    def from_counts(
        cls,
        data: Any,
        *,
        origin: Hashable = None,
        destination: Hashable = None,
        count: Hashable = None,
        states: Sequence[Any] | None = None,
    ) -> "Panel":
        """A panel from a table of transition counts, for `MarkovChain` and `RegressionTPM`.

        Parameters
        ----------
        data : DataFrame or array
            A square table of origins by destinations, or a tidy one with a row per origin, destination and
            combination of covariates.
        origin, destination, count : str, optional
            The columns of a tidy table. Without `count`, each row is one move, and a table that looks aggregated is
            refused. `count=False` says that it is not.
        states : list, optional
            As in `from_long`. It also names the rows and columns of an array.
        """
        frame = as_frame(data)
        is_square = origin is None and destination is None and count is None
        if is_square:
            frame = square_as_tidy(frame, states)
            origin, destination, count = frame.columns
        elif origin is None or destination is None:
            raise ValueError("Give both origin= and destination= for a tidy table, or no column name for a square one.")
        elif count is None:
            check_no_counts(frame, origin, destination)
        elif count is False:
            count = None
        fields = readers.read_counts(frame, origin, destination, count, states)
        fields["reading"]["is_square"] = is_square
        panel = cls(**fields).with_weights(count, None)
        if states is None and count is not None:
            check_no_margin(panel.transition_counts().to_numpy(), panel.states)
        return panel._checked(panel.states)

    @classmethod
    def from_codes(cls, sequences: Sequences, states: list[Any]) -> "Panel":
        """A panel of sequences that are already coded, with no times or covariates."""
        units = pd.RangeIndex(len(sequences))
        return cls(sequences, states, units, np.zeros(len(units), dtype=np.int64), Covariates.none(len(units)))

    def with_weights(self, freq_weights: Any, weights: Any) -> "Panel":
        """The panel with these weights, given as in `from_long`."""
        frequencies, sampling = unit_weights(self, freq_weights, weights)
        return replace(self, frequencies=frequencies, sampling_weights=sampling)

    def _checked(self, declared: Sequence[Any] | None) -> "Panel":
        """The whole panel, once it is read."""
        if self.frequencies is None and self.sampling_weights is None:
            return self
        check_weights(self)
        if self.frequencies is None or self.frequencies.all() or declared is not None:
            return self
        # A unit of frequency zero is no unit, so it must not add a state.
        is_real = self.occurs(self.frequencies) | ~self.occurs()
        return self if is_real.all() else self._within(is_real)

    def _within(self, is_kept: Array) -> "Panel":
        """The panel with only some of its states, and without the units that visit the others."""
        sequences = self.sequences
        kept = np.flatnonzero(np.logical_and.reduceat(np.append(is_kept, True)[sequences.codes], sequences.starts))
        if not len(kept):
            raise EmptyDataError("Every unit has weight zero, so there is nothing to fit.")
        dropped = {"units of frequency zero in states that no other has": len(self.units) - len(kept)}
        source = self.source and self.source.edited(partial(Panel._within, is_kept=is_kept))
        panel = replace(self.take(kept), left_out=self.left_out | dropped, source=source)
        return panel.with_states([self.states[code] for code in np.flatnonzero(is_kept)])

    def occurs(self, weights: Array | None = None) -> Array:
        """For each state, whether any unit is observed in it. With `weights`, those of weight zero do not count."""
        n = len(self.states)
        totals = self.sequences.totals(weights)
        after_gaps = np.bincount(self.sequences.events.gaps[:, 2], totals[n + n * n :], minlength=n)
        return totals[: n + n * n].reshape(n + 1, n).sum(axis=0) + after_gaps > 0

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
    def counts(self) -> EventCounts:
        """The weighted counts of first states and moves."""
        return self.sequences.counts(self.weights)

    @cached_property
    def first_shares(self) -> Array:
        """The sample's distribution of first states, which a conditional fit takes as given."""
        return self.counts.first / self.counts.first.sum()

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
        if self.units.nlevels > 1 and self.reading and self.reading.get("unit"):
            columns = {name: self.units.get_level_values(name)[units] for name in self.units.names}
        else:
            columns = {self.unit_name: self.units.to_flat_index()[units]}
        ticks = self.ticks(units, positions - self.sequences.starts[units])
        columns[self.time_name] = (self.clock or Clock()).times(ticks)
        columns[self.state_name] = self.state_index()[self.sequences.codes[positions]]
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
        lost = {AFTER_A_GAP: round(self.copies @ (seen - lengths))}
        if self.source is not None and not isinstance(self.source, partitions.Source):
            raise ValueError("A saved fit keeps only the counts of a Dask frame. Read the frame again to truncate it.")
        # A regression goes back to a Dask frame for its covariates, and must find the same moves there.
        source = self.source and self.source.edited(Panel.truncated)
        return replace(self.take(np.arange(len(sequences)), lengths), left_out=self.left_out | lost, source=source)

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
