"""What a covariate is at a step for which the table has no value, given how it moves."""

from collections.abc import Hashable, Mapping
from numbers import Real

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.lookup import tidy
from memarkov.data.design.motion import KnownValues, Motion, Moving, comparable_times, learn_motion
from memarkov.data.frames import get_column
from memarkov.data.panel import Panel
from memarkov.report.text import listing


class UnknownMotionError(ValueError):
    """A motion is needed that has not been learned, and the table is not at hand."""


class Motions:
    """The motions of the fitted data's covariates. Each is learned when it is first needed, and serves any data.

    Those of a Dask frame are learned while its moves are read, and come in through `adopt`.

    Parameters
    ----------
    panel : Panel or None
        The fitted one.
    advance : dict
        The rise in one step of the covariates that the user says are clocks.
    carries : bool
        Whether a value that stays unknown is the unit's last one.

    Attributes
    ----------
    learned : dict
        The motions that are known so far, by name.
    """

    def __init__(self, panel: Panel | None, advance: Mapping[Hashable, float], carries: bool) -> None:
        self.advance = advance
        self.carries = carries
        self._panel = panel
        self.learned: dict[Hashable, Motion] = {}
        for name, rate in advance.items():
            self.learned[name] = Motion(Moving.CLOCK, float(rate)) if rate else Motion(Moving.CONSTANT)

    def __getitem__(self, name: Hashable) -> Motion:
        if name not in self.learned:
            if self._panel is None or self._panel.source is not None:
                raise UnknownMotionError(f"This fit does not know how {name!r} moves. Fit to the Dask frame again.")
            self.learned[name] = learn_motion(self._panel, name)
        return self.learned[name]

    def adopt(self, motions: Mapping[Hashable, Motion]) -> None:
        """Take in motions that were learned elsewhere. Those that are known already stay."""
        self.learned = dict(motions) | self.learned

    def detached(self) -> "Motions":
        """The motions that are known so far, without the panel, so that they can be sent to a worker."""
        other = Motions(None, self.advance, self.carries)
        other.adopt(self.learned)
        return other

    def values(self, panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series:
        """A column of a long table at some steps: from the step's own row, or else by its motion.

        Parameters
        ----------
        panel : Panel
        name : hashable
        units, elapsed : int arrays (rows,)
            Each row's unit, and its steps since that unit's first observation. They may lie outside its sequence.

        Returns
        -------
        Series (rows,)
            Missing where it stays unknown.
        """
        motion = self[name]
        own = _from_own_rows(panel, name, units, elapsed)
        if own is not None:
            return own
        found = KnownValues(panel, name)
        if motion.kind in (Moving.CONSTANT, Moving.CLOCK):
            values, steps_back = found.nearest(units, elapsed, either_side=True)
            if motion.kind is Moving.CLOCK:
                values = _moved_on(values, name, motion.rate, steps_back)
            return values

        last, steps_back = found.nearest(units, elapsed, either_side=False)
        values = last.where(steps_back == 0)
        if motion.by_time is not None:
            values = _or_else(values, motion.by_time.reindex(comparable_times(panel, units, elapsed)))
        if self.carries:
            # Past the end of the sequence lies the future, into which nothing is carried unasked.
            values = _or_else(values, last.where(elapsed < panel.sequences.lengths[units]))
        return values

    def describe(self, name: Hashable) -> str:
        """Where the values that were filled in for a covariate come from."""
        motion = self[name]
        if motion.kind is Moving.CONSTANT:
            return "the unit's value"
        if motion.kind is Moving.CLOCK:
            return f"moving on by {motion.rate:g} a step"
        sources = []
        if motion.kind is Moving.SHARED:
            sources.append("the value that all units share at that time")
        if self.carries:
            sources.append("the unit's last value")
        return ", or else ".join(sources)


def _moved_on(values: pd.Series, name: Hashable, rate: float, steps: Array) -> pd.Series:
    if values.isna().all():
        # A partition without any value cannot tell that the column holds numbers.
        return pd.Series(np.full(len(values), np.nan))
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name!r} moves on by {rate:g} a step, so it must hold numbers.")
    moved = values.to_numpy(dtype=float) + rate * steps
    # Three steps of 0.1 should give the same level as a row that says 0.3.
    return pd.Series(np.where(steps == 0, moved, moved.round(10)))


def _or_else(values: pd.Series, others: pd.Series) -> pd.Series:
    """The values, with `others` where they are missing."""
    others = others.reset_index(drop=True)
    if values.dtype == others.dtype:
        return values.where(values.notna(), others)
    # As objects, the two can be mixed whatever their dtypes.
    return tidy(values.astype(object).where(values.notna(), others.astype(object)))


def check_advance(advance: Mapping[Hashable, float] | None, columns: list[Hashable]) -> dict[Hashable, float]:
    """The option `advance=`, which may name only these columns."""
    if advance is None:
        return {}
    if not isinstance(advance, Mapping):
        raise TypeError(f"advance= takes a dict such as {{'age': 1}}, not {advance!r}.")
    for name, rate in advance.items():
        if name not in columns:
            known = listing(map(repr, columns)) or "none"
            raise ValueError(f"advance= names {name!r}, but the covariates that it can move are: {known}.")
        if not isinstance(rate, Real) or not np.isfinite(float(rate)):
            raise ValueError(f"advance[{name!r}] must be the number by which it moves on in a step, not {rate!r}.")
    return {name: float(rate) for name, rate in advance.items()}


def _from_own_rows(panel: Panel, name: Hashable, units: Array, elapsed: Array) -> pd.Series | None:
    """A column at some steps if each has a row with a value, which spares a search through the whole panel."""
    sequences = panel.sequences
    if not ((elapsed >= 0) & (elapsed < sequences.lengths[units])).all():
        return None
    column = tidy(get_column(panel.covariates.frame, name, "a covariate"))
    values = panel.covariates.lookup(column, sequences.starts[units] + elapsed)
    return None if values.hasnans else values
