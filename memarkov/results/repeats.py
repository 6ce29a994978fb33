"""Work that a function in `derive` would repeat at each value of the parameters, found again by its arguments."""

import inspect
from collections.abc import Callable
from numbers import Number
from types import FunctionType, ModuleType
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.panel import Panel

T = TypeVar("T")

_PLAIN = (Number, str, np.generic, pd.Timestamp, pd.Period, range, type(None))
_UNCHANGING = (Panel, ModuleType, np.ufunc)
# Containers and functions are followed this deep, which also ends the search in one that refers to itself.
_DEEPEST = 8


class Repeats(Generic[T]):
    """What was prepared at the `centre`, the estimate, for use at the points around it.

    Arguments are told apart by what they hold, since a function may build its tables anew each time, or change one
    in place between two calls.
    """

    def __init__(self, centre: Array) -> None:
        self._centre = centre
        self._kept: list[tuple[Callable[[UserValue], bool], T]] = []

    def find(self, x: Array, arguments: UserValue, prepare: Callable[[], T]) -> T | None:
        """What `prepare` gave at the centre for the same arguments. None if `x` is elsewhere and they are new."""
        for is_same, prepared in self._kept:
            if is_same(arguments):
                return prepared
        if not np.array_equal(x, self._centre):
            return None
        prepared = prepare()
        self._kept.append((_recogniser(arguments, _DEEPEST), prepared))
        return prepared


def _recogniser(value: UserValue, depth: int) -> Callable[[UserValue], bool]:
    """A test for being as `value` is now. It fails for whatever cannot be compared."""
    kind = type(value)
    if isinstance(value, _UNCHANGING):
        return lambda other: other is value
    if isinstance(value, _PLAIN):
        return lambda other: type(other) is kind and bool(other is value or other == value)
    if isinstance(value, np.ndarray):
        array = value.copy()
        return lambda other: type(other) is kind and np.array_equal(other, array)
    if isinstance(value, pd.DataFrame | pd.Series):
        table = value.copy()
        return lambda other: type(other) is kind and other.index.names == table.index.names and table.equals(other)
    if kind.__module__.startswith("polars") and hasattr(value, "equals"):
        clone = value.clone()
        return lambda other: type(other) is kind and clone.equals(other)
    if not depth or not isinstance(value, dict | list | tuple | FunctionType):
        return lambda other: False
    tests = [_recogniser(part, depth - 1) for part in _parts(value)]
    code = getattr(value, "__code__", None)

    def is_same(other: UserValue) -> bool:
        if type(other) is not kind or getattr(other, "__code__", None) is not code:
            return False
        parts = _parts(other)
        return len(parts) == len(tests) and all(test(part) for test, part in zip(tests, parts, strict=True))

    return is_same


def _parts(value: UserValue) -> list[UserValue]:
    """What a container holds, or the values that a function reads."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, FunctionType):
        names = inspect.getclosurevars(value)
        return [value.__defaults__, value.__kwdefaults__, names.nonlocals, names.globals]
    return list(value)
