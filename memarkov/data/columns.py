"""Values that belong to units: weights, clusters and groups."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.frames import EmptyDataError, factorize, get_column, plain
from memarkov.data.states import GAP, check_labels
from memarkov.report.text import listing

if TYPE_CHECKING:
    from memarkov.data.panel import Panel

_WIDEST_RANGE = 1e11
# The name of the row numbers that stand for a table's index in a saved fit.
SAVED_ROWS = "memarkov saved row"


def per_unit(panel: "Panel", given: Any, role: str) -> pd.Series:
    """One value for each unit, none missing, from a column name, a Series, a dict or an array."""
    panel.require_units(role)
    covariates = panel.covariates
    if isinstance(given, str | int):
        if given == panel.unit_name and given not in covariates.frame.columns:
            return pd.Series(panel.units.to_flat_index())
        if given in panel.units.names and given not in covariates.frame.columns:
            return pd.Series(panel.units.get_level_values(given))
        values = _constant_within_units(panel, get_column(covariates.frame, given, role), f"{role} ({given!r})")
        role = f"{role} ({given!r})"
    elif isinstance(given, dict):
        values = pd.Series(given).reindex(panel.units)
    elif isinstance(given, pd.Series):
        values = _align(panel, given, role)
    elif np.ndim(given) != 1:
        raise ValueError(f"{role} takes a column name or one value per unit.")
    elif len(given) == covariates.n_supplied and not covariates.per_unit:
        if covariates.interleaved:
            raise ValueError(
                f"The rows are not grouped by unit, so the order of the values in {role} is unclear. "
                "Pass a column name, or a Series indexed by unit."
            )
        values = pd.Series(given) if covariates.rank is None else pd.Series(given).iloc[covariates.rank]
    elif len(given) == len(covariates.frame):
        values = _constant_within_units(panel, pd.Series(given), role)
    else:
        raise ValueError(f"{role} has {len(given):,} values for {covariates.n_supplied:,} units.")
    if len(missing := np.flatnonzero(values.isna())):
        raise ValueError(
            f"{role} is missing for unit {plain(panel.units[missing[0]])!r}. Fill it in, or drop the unit."
        )
    return values.reset_index(drop=True)


def _align(panel: "Panel", values: pd.Series, role: str) -> pd.Series:
    """A Series belongs to the units or to the table's rows, by its index. If it fits both, they must agree."""
    frame = panel.covariates.frame
    index = values.index
    unit_names = panel.units.names if panel.units.nlevels > 1 else [panel.unit_name]
    same_rows = index.equals(frame.index)
    if index.has_duplicates and not same_rows:
        raise ValueError(f"The index of {role} repeats {index[index.duplicated()][0]}. Give one value per unit.")
    if index.is_unique and set(index.names) == set(unit_names):
        return (values.reorder_levels(unit_names) if index.nlevels > 1 else values).reindex(panel.units)
    if frame.index.name == SAVED_ROWS:
        raise ValueError(
            f"A saved fit does not keep the table's index, so {role} cannot be matched to its rows. Give a dict by "
            f"unit, or a Series whose index is named {listing(map(repr, unit_names))}."
        )
    by_unit = None
    if index.is_unique and index.nlevels == panel.units.nlevels:
        by_unit = values.reindex(panel.units).reset_index(drop=True)
    if not same_rows:
        if not (frame.index.is_unique and index.nlevels == frame.index.nlevels and frame.index.isin(index).all()):
            return pd.Series(np.full(len(panel.units), np.nan)) if by_unit is None else by_unit
        values = values.reindex(frame.index)
    by_row = _constant_within_units(panel, values, role)
    is_column = values.name in frame.columns and values.equals(frame[values.name])
    has_spare_rows = len(index) == len(frame) > panel.covariates.n_supplied
    if is_column or has_spare_rows or by_unit is None or by_unit.isna().any() or by_unit.equals(by_row):
        return by_row
    raise ValueError(
        f"The index of {role} could be the units or the rows. Name it {listing(map(repr, unit_names))} if it is the "
        "units, or pass a column name."
    )


def _constant_within_units(panel: "Panel", column: pd.Series, role: str) -> pd.Series:
    covariates, sequences = panel.covariates, panel.sequences
    if covariates.per_unit:
        return covariates.lookup(column, np.arange(len(sequences)))
    if (unit := first_varying_unit(panel, column, missing_differs=True)) is not None:
        raise ValueError(
            f"{role} varies, or is partly missing, within unit {plain(panel.units[unit])!r}. "
            "It must be one value per unit."
        )
    return covariates.lookup(column, sequences.starts)


def first_varying_unit(panel: "Panel", column: pd.Series, missing_differs: bool) -> int | None:
    """A unit whose observed rows do not all have the same value of a column of the frame."""
    if panel.covariates.per_unit:
        return None
    sequences = panel.sequences
    positions = np.flatnonzero(sequences.codes != GAP)
    values = panel.covariates.lookup(column, positions)
    missing = values.isna().to_numpy()
    numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf" and not missing.any()
    codes, owners = values.to_numpy() if numeric else pd.factorize(values)[0], sequences.owners()[positions]
    if not missing_differs:
        codes, owners = codes[~missing], owners[~missing]
    changes = np.flatnonzero((codes[1:] != codes[:-1]) & (owners[1:] == owners[:-1]))
    return int(owners[changes[0]]) if len(changes) else None


def unit_groups(panel: "Panel", given: Any, role: str) -> tuple[Array, pd.Index]:
    """Each unit's group as a code, and the groups' labels. Several columns give a group for each combination."""
    if _names_columns(panel, given):
        parts = [unit_groups(panel, name, role) for name in given]
        if len(parts) == 1:
            return parts[0]
        codes, combinations = pd.MultiIndex.from_arrays([labels[codes] for codes, labels in parts]).factorize()
        return codes, combinations.to_flat_index()
    codes, labels = factorize(per_unit(panel, given, role))
    if codes.min() < 0:
        raise ValueError(f"{role} is blank for unit {plain(panel.units[codes.argmin()])!r}.")
    if len(labels) <= 1000 and not pd.api.types.is_numeric_dtype(labels.dtype):
        check_labels(list(labels), role, "pass numeric codes instead")
    return codes, labels


def _names_columns(panel: "Panel", given: Any) -> bool:
    """Whether a list holds the names of columns, perhaps misspelt, and not a label for each unit or row."""
    if not isinstance(given, list | tuple) or not given or not all(isinstance(name, str) for name in given):
        return False
    covariates = panel.covariates
    known = {*covariates.frame.columns, *panel.units.names, panel.unit_name}
    if len(given) in (covariates.n_supplied, len(covariates.frame)):
        return len(set(given)) == len(given) and known.issuperset(given)
    return given[0] in known


def unit_weights(panel: "Panel", freq_weights: Any, weights: Any) -> tuple[Array | None, Array | None]:
    """Checked frequency and sampling weights."""
    role = "count=" if panel.is_count_table else "freq_weights="
    frequencies = None if freq_weights is None else _read_weights(panel, freq_weights, role)
    if frequencies is not None and len(broken := np.flatnonzero(np.abs(frequencies - frequencies.round()) > 1e-9)):
        raise ValueError(
            f"{role} is {frequencies[broken[0]]} for {panel.unit_name} {plain(panel.units[broken[0]])!r}, but must be "
            "a whole number. For sampling weights, use weights= on unit-level data."
        )
    sampling = None if weights is None else _read_weights(panel, weights, "weights=")
    return None if frequencies is None else frequencies.round(), sampling


def check_weights(panel: "Panel") -> None:
    """Refuse weights that leave nothing to fit, or a probability too small to tell from zero."""
    weights = panel.copies if panel.sampling_weights is None else panel.copies * panel.sampling_weights
    if not weights.any():
        raise EmptyDataError("Every unit has weight zero, so there is nothing to fit.")
    least = weights.sum() / panel.copies.sum() / _WIDEST_RANGE
    is_light = (weights > 0) & (weights < least)
    if not is_light.any():
        return
    # A light unit does no harm if heavier ones share its first state and its moves.
    sequences = panel.sequences
    is_rare = np.append(sequences.totals(weights) < least, False)[sequences.events.ids]
    if len(lost := np.flatnonzero(is_light & np.logical_or.reduceat(is_rare, sequences.starts))):
        raise ValueError(
            f"Unit {plain(panel.units[lost[0]])!r} has under 1/{_WIDEST_RANGE:.0e} of the mean weight, and a first "
            "state or move that no heavier unit has. That is too little to compute with: give it weight zero."
        )


def _read_weights(panel: "Panel", given: Any, role: str) -> Array:
    values = per_unit(panel, given, role)
    numbers = pd.to_numeric(values.astype(object) if values.dtype == "category" else values, errors="coerce")
    numbers = np.array(numbers.to_numpy(dtype=float, na_value=np.nan))
    if len(broken := np.flatnonzero(~(np.isfinite(numbers) & (numbers >= 0)))):
        raise ValueError(
            f"{role} is {plain(values.iloc[broken[0]])!r} for unit {plain(panel.units[broken[0]])!r}, but must be a "
            "finite number that is not negative."
        )
    return numbers
