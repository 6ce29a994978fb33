"""The group of each trial: its time, or its value in some columns."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from memarkov import limits
from memarkov.aliases import Array, UserValue
from memarkov.data.design.lookup import is_duration, is_time, read_columns, time_values
from memarkov.data.design.variables import Variable
from memarkov.data.frames import factorize, get_column, is_text
from memarkov.data.panel import Panel
from memarkov.data.states import sort_labels
from memarkov.inference.backtesting.trials import Trials
from memarkov.numerics.arrays import last_marked

_LAGGED = re.compile(r"lag\(\s*(.+?)\s*\)")


class Groups(NamedTuple):
    """Each trial's group, (trials,); the groups' labels, with a column for each name; and what a summary says."""

    codes: Array
    labels: pd.DataFrame
    notes: list[str]


class _Column(NamedTuple):
    codes: Array
    labels: pd.Index
    note: str = ""


def find_groups(panel: Panel, trials: Trials, by: UserValue) -> Groups:
    """The groups that `by` names, in ascending order. `panel` is that of the trials' timeline."""
    if by is None and panel.is_count_table:
        return Groups(np.zeros(len(trials), dtype=np.int64), pd.DataFrame({"group": ["all"]}), [])
    if by is None:
        by = panel.time_name
    names = by if isinstance(by, list) else [by]
    if not names or not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
        raise ValueError("by= takes the name of a column, or a list of different names. Put the groups in the table.")
    columns = [_column(panel, trials, name) for name in names]
    combined = np.ravel_multi_index([column.codes for column in columns], [len(column.labels) for column in columns])
    codes, used = pd.factorize(np.asarray(combined), sort=True)
    places = np.unravel_index(used, [len(column.labels) for column in columns])
    labels = {name: column.labels[own] for name, column, own in zip(names, columns, places, strict=True)}
    return Groups(codes, pd.DataFrame(labels), [column.note for column in columns if column.note])


def _column(panel: Panel, trials: Trials, name: Hashable) -> _Column:
    frame = panel.covariates.frame
    if is_time(panel, name):
        return _times(panel, trials, name)
    match = _LAGGED.fullmatch(name) if isinstance(name, str) and name not in frame.columns else None
    if match:
        name = match[1]
    if name == panel.state_name:
        raise ValueError("by= cannot be the state: the table is by origin and destination already.")
    if is_duration(panel, name) or (name == panel.unit_name and name not in frame.columns):
        (values,) = read_columns(panel, [Variable(name)], trials.positions).values()
        return _Column(*_with_blanks(*pd.factorize(values.convert_dtypes(), sort=True)))

    column = get_column(frame, name, "by=")
    of_row, labels = _sorted_codes(column, name)
    covariates = panel.covariates
    # An absent row is -1, which picks the blank that is added here.
    of_row = np.append(of_row, -1)
    if covariates.per_unit:
        return _Column(*_with_blanks(of_row[covariates.rows_at(trials.units)], labels))
    of_position = of_row[covariates.rows_at(np.arange(len(panel.sequences.codes)))]
    closing = of_position[trials.positions]
    if not match and closing.min() >= 0:
        return _Column(closing, labels)
    # Which rows have a value may depend on the outcome, as when deaths have rows and the living miss visits.
    # The value before the step cannot.
    earlier = _last_before(of_position, panel, trials)
    note = ""
    if not match and ((closing >= 0) & (closing != earlier)).any():
        note = f"{name!r} varies and is unknown at some steps, so each move has its last value before the move."
    return _Column(*_with_blanks(earlier, labels), note)


def _times(panel: Panel, trials: Trials, name: Hashable) -> _Column:
    elapsed = trials.positions - panel.sequences.starts[trials.units]
    steps = panel.calendar_steps(trials.units, elapsed) if name == panel.time_name else elapsed
    codes, distinct_steps = pd.factorize(steps, sort=True)
    example = np.empty(len(distinct_steps), dtype=np.int64)
    example[codes] = np.arange(len(codes))
    return _Column(codes, pd.Index(time_values(panel, name, trials.units[example], elapsed[example])))


def _sorted_codes(column: pd.Series, name: Hashable) -> tuple[Array, pd.Index]:
    codes, labels = factorize(column)
    if pd.api.types.is_float_dtype(labels.dtype) and len(labels) > limits.COVARIATE_GROUPS:
        raise ValueError(
            f"by= names {name!r}, which has {len(labels):,} distinct values. Make a column of bands, as with pd.qcut."
        )
    if isinstance(column.dtype, pd.CategoricalDtype):
        order = np.argsort(column.dtype.categories.get_indexer(labels))
    elif is_text(labels):
        order = labels.get_indexer(pd.Index(sort_labels(list(labels)), dtype=object, tupleize_cols=False))
    else:
        order = labels.argsort()
    return np.append(np.argsort(order), -1)[codes], labels[order]


def _last_before(of_position: Array, panel: Panel, trials: Trials) -> Array:
    """The last code that is not blank before each trial in its unit, or -1."""
    latest = last_marked(of_position >= 0)[trials.positions - 1]
    return np.where(latest >= panel.sequences.starts[trials.units], of_position[latest], -1)


def _with_blanks(codes: Array, labels: pd.Index) -> tuple[Array, pd.Index]:
    """The blanks, if there are any, as a last group."""
    if codes.min() >= 0:
        return codes, labels
    return np.where(codes < 0, len(labels), codes), pd.Index([*labels, "(blank)"], dtype=object, tupleize_cols=False)
