"""The outside names of a formula. Constants are saved by value, and the functions of some libraries by name."""

import math
import re
from collections.abc import Mapping
from types import ModuleType

import numpy as np
import pandas as pd
import scipy
from scipy import integrate, interpolate, linalg, ndimage, optimize, special, stats

from memarkov.aliases import UserValue
from memarkov.results.saving.encoding import encode
from memarkov.results.saving.model_records import LibraryRecord, NamespaceRecord

# A file chooses among these, so that opening it imports nothing. statsmodels loads them all in any case.
_NUMPY = (np, np.linalg, np.ma, np.polynomial)
_SCIPY = (scipy, special, stats, integrate, interpolate, linalg, ndimage, optimize)
MODULES: dict[str, ModuleType] = {module.__name__: module for module in (math, pd, *_NUMPY, *_SCIPY)}


def names_used(namespace: Mapping[str, UserValue], formulas: str) -> dict[str, UserValue]:
    """The names that the text `formulas` uses. A dict that it reads only by literal keys is cut down to those."""
    used = {}
    for name, value in namespace.items():
        # For each use of the name, the key that follows it, as in settings["knots"], or "" if none does.
        keys = re.findall(rf"""\b{re.escape(name)}\b(?:\[['"](\w+)['"]\])?""", formulas)
        # A name that is no identifier is a marker of how the formula is to be read.
        if not keys and name.isidentifier():
            continue
        if isinstance(value, dict) and keys and all(keys):
            value = {key: item for key, item in value.items() if key in keys}
        used[name] = value
    return used


def namespace_record(namespace: Mapping[str, UserValue]) -> NamespaceRecord:
    """The record of some names. It leaves out the user's own functions and objects."""
    record = NamespaceRecord(constants={}, library={})
    for name, value in namespace.items():
        if callable(value) or isinstance(value, ModuleType):
            home = _library_record(value)
            if home is not None:
                record["library"][name] = home
        elif _is_plain_data(value):
            record["constants"][name] = value
    return record


def namespace_from(record: NamespaceRecord) -> dict[str, UserValue]:
    """What the saved names stand for. A name that is not found is left to the user, as their own functions are."""
    names = dict(record["constants"])
    for name, home in record["library"].items():
        module = MODULES.get(home["module"])
        if module is None:
            continue
        # Unlike getattr, vars cannot set off the lazy imports of NumPy and SciPy.
        members = vars(module)
        if home["member"] is None:
            names[name] = module
        elif home["member"] in members:
            names[name] = members[home["member"]]
    return names


def _is_plain_data(value: object) -> bool:
    try:
        encode(value, [])
    except TypeError:
        return False
    return True


def _library_record(value: object) -> LibraryRecord | None:
    for key, module in MODULES.items():
        if value is module:
            return LibraryRecord(module=key, member=None)
        for member, candidate in vars(module).items():
            if value is candidate and not member.startswith("_"):
                return LibraryRecord(module=key, member=member)
    return None
