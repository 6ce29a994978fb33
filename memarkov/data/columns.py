"""Values that belong to units: weights, clusters and groups."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from memarkov.data.frames import EmptyDataError, factorize, get_column, plain
from memarkov.data.states import GAP, check_labels
from memarkov.numerics.arrays import Array

if TYPE_CHECKING:
    from memarkov.data.panel import Panel

_WIDEST_RANGE = 1e11


def per_unit(panel: "Panel", given: Any, role: str) -> pd.Series:
    """One value for each unit, none missing, from a column name, a Series, a dict or an array."""
    panel.require_units(role)
    covariates = panel.covariates
    given = pd.Series(given).rename_axis([panel.unit_name]) if isinstance(given, dict) else given
    if isinstance(given, str | int):
        if given == panel.unit_name and given not in covariates.frame.columns:
            return pd.Series(panel.units.to_flat_index())
        values = _constant_within_units(panel, get_column(covariates.frame, given, role), f"{role} ({given!r})")
        role = f"{role} ({given!r})"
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
    """A Series may be indexed by unit or like the table. If it could be either, they must agree."""
    frame, index = panel.covariates.frame, values.index
    same_rows = index.equals(frame.index)
    if index.has_duplicates and not same_rows:
        raise ValueError(f"The index of {role} repeats {index[index.duplicated()][0]}, so it cannot be aligned.")
    if index.name == panel.unit_name and index.is_unique:
        return values.reindex(panel.units)
    if not same_rows and not (frame.index.is_unique and frame.index.isin(index).all()):
        return values.reindex(panel.units)
    by_row = _constant_within_units(panel, values if same_rows else values.reindex(frame.index), role)
    surely_rows = len(index) == len(frame) and (
        values.name in frame.columns or len(frame) > panel.covariates.n_supplied
    )
    if not surely_rows and index.is_unique and panel.units.isin(index).all():
        by_unit = values.reindex(panel.units).reset_index(drop=True)
        if not by_unit.equals(by_row.astype(by_unit.dtype)):
            raise ValueError(
                f"The index of {role} could be the units or the rows. Name it {panel.unit_name!r} if it is the units, "
                "or pass a column name."
            )
    return by_row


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
    """Each unit's group as a code, and the groups' labels."""
    codes, labels = factorize(per_unit(panel, given, role))
    if codes.min() < 0:
        raise ValueError(f"{role} is blank for unit {plain(panel.units[codes.argmin()])!r}.")
    if len(labels) <= 1000 and not pd.api.types.is_numeric_dtype(labels.dtype):
        check_labels(list(labels), role, "pass numeric codes instead")
    return codes, labels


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
    both = np.asarray((1 if frequencies is None else frequencies) * (1 if sampling is None else sampling))
    if not both.any():
        raise EmptyDataError("Every unit has weight zero, so there is nothing to fit.")
    if both.ndim and both.sum() > _WIDEST_RANGE * both[both > 0].min():
        lightest = plain(panel.units[np.where(both > 0, both, np.inf).argmin()])
        raise ValueError(
            f"Unit {lightest!r} has under 1/{_WIDEST_RANGE:.0e} of the total weight, too little to compute with. "
            "Give it weight zero."
        )
    return None if frequencies is None else frequencies.round(), sampling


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
