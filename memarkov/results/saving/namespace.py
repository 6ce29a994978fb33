"""The outside names of a formula, as a file holds them.

An entry is ("value", a constant) or ("library", a key of `MODULES`, a member's name or None for the module).
"""

import math
import re
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy import integrate, interpolate, linalg, ndimage, optimize, special, stats

from memarkov.results.saving.encoding import encode

Entry = tuple[Any, ...]

# A file chooses among these, so that opening it imports nothing. statsmodels loads them all in any case.
_NUMPY = (np, np.linalg, np.ma, np.polynomial)
_SCIPY = (scipy, special, stats, integrate, interpolate, linalg, ndimage, optimize)
MODULES: dict[str, ModuleType] = {module.__name__: module for module in (math, pd, *_NUMPY, *_SCIPY)}


def saved_names(namespace: dict[str, Any], formulas: str) -> dict[str, Entry]:
    """An entry for each name that the text `formulas` uses, unless it is the user's own function or object."""
    entries = {}
    for name, value in namespace.items():
        # For each use of the name, the key that follows it, as in settings["knots"], or "" if none does.
        keys = re.findall(rf"""\b{re.escape(name)}\b(?:\[['"](\w+)['"]\])?""", formulas)
        # A name that is no identifier is a marker of how the formula is to be read.
        if not keys and name.isidentifier():
            continue
        if isinstance(value, dict) and keys and all(keys):
            value = {key: item for key, item in value.items() if key in keys}
        entry = _entry(value)
        if entry is not None:
            entries[name] = entry
    return entries


def _entry(value: Any) -> Entry | None:
    if callable(value) or isinstance(value, ModuleType):
        return _library_entry(value)
    try:
        encode(value, [])
    except TypeError:
        return None
    return "value", value


def _library_entry(value: Any) -> Entry | None:
    for key, module in MODULES.items():
        if value is module:
            return "library", key, None
        for member, candidate in vars(module).items():
            if value is candidate and not member.startswith("_"):
                return "library", key, member
    return None


def live_names(entries: dict[str, Entry]) -> dict[str, Any]:
    """What the entries stand for. A name that is not found is left to the user, as their own functions are."""
    names = {}
    for name, entry in entries.items():
        if entry[0] == "value":
            names[name] = entry[1]
            continue
        _, key, member = entry
        if key not in MODULES:
            continue
        # Unlike getattr, vars cannot set off the lazy imports of NumPy and SciPy.
        members = vars(MODULES[key])
        if member is None:
            names[name] = MODULES[key]
        elif member in members:
            names[name] = members[member]
    return names
