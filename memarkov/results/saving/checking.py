"""Refusing records that are not as the format says. They would otherwise fail obscurely when they are used."""

from functools import cache
from types import UnionType
from typing import Literal, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from memarkov.aliases import UserValue
from memarkov.results.saving.records import ResultsRecord


def checked(content: object) -> ResultsRecord:
    """The content of a file, once it is known to have the keys and types in `records`, and shapes that agree."""
    _check(content, ResultsRecord, "content")
    record = cast(ResultsRecord, content)
    layout = record["layout"]
    by_coordinate = [record["point"], layout["group"], layout["dependent"]]
    if record["maximum"] is not None:
        by_coordinate.append(record["maximum"]["covariance"]["pinned"])
    if record["posterior"] is not None:
        by_coordinate.append(record["posterior"]["mc_errors"])
    if any(array.shape != (len(layout["names"]),) for array in by_coordinate):
        raise ValueError("The estimates do not match their names.")
    return record


def _check(value: UserValue, annotation: object, path: str) -> None:
    """Raise unless a value is what an annotation says. `path` tells the user where it is."""
    if annotation is UserValue:
        return
    form = get_origin(annotation)
    parts = get_args(annotation)
    if form in (Union, UnionType):
        if value is None and type(None) in parts:
            return
        # Apart from None, the choices of a union are one annotation or else plain classes.
        choices = tuple(part for part in parts if part is not type(None))
        _check(value, choices[0] if len(choices) == 1 else choices, path)
    elif form is Literal:
        if value not in parts:
            raise ValueError(f"{path} cannot be {value!r}.")
    elif form is list:
        _check(value, list, path)
        for item in value:
            _check(item, parts[0], path)
    elif form is dict:
        _check(value, dict, path)
        for key, item in value.items():
            _check(item, parts[1], f"{path}.{key}")
    elif is_typeddict(annotation):
        _check_record(value, cast(type, annotation), path)
    else:
        _check_class(value, cast(type, annotation), path)


def _check_record(value: UserValue, record: type, path: str) -> None:
    _check(value, dict, path)
    annotations = _annotations(record)
    for key in sorted(vars(record)["__required_keys__"]):
        if key not in value:
            raise ValueError(f"{path} lacks {key!r}.")
    for key, item in value.items():
        if key not in annotations:
            raise ValueError(f"{path} has an unknown key {key!r}.")
        _check(item, annotations[key], f"{path}.{key}")


def _check_class(value: object, wanted: type | tuple[type, ...], path: str) -> None:
    if wanted in (bool, int, float):
        # Python takes 1 for True and 3.0 for 3, so a sound fit may hold either.
        wanted = (int, float, np.number, np.bool_)
    if not isinstance(value, wanted):
        raise TypeError(f"{path} cannot be a {type(value).__name__}.")


@cache
def _annotations(record: type) -> dict[str, object]:
    return get_type_hints(record)
