"""Copies of models and results."""

from typing import TypeVar

T = TypeVar("T")


def shared_copy(original: T, memo: object = None) -> T:
    """Nothing that a model or results hold is changed in place, so a copy shares it. A pickle would rebuild it."""
    other = object.__new__(type(original))
    vars(other).update(vars(original))
    return other
