"""What is left of results once their data are removed."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NoReturn

_SEPARATION = (
    "Separation: some moves are never seen at some covariate values, which were removed with the data. "
    "Some coefficients are therefore infinite and have no errors; the others keep theirs."
)


class RemovedModel:
    """Stands for a model whose data are gone. It has the names that statsmodels' tables read, and refuses the rest."""

    def __init__(self, state: str, param_names: list[str]) -> None:
        self.endog_names = state
        self.exog_names = param_names
        self.data = SimpleNamespace(param_names=param_names)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            # Python's own protocols probe for these.
            raise AttributeError(name)
        raise ValueError("The data were removed from these results. Only estimates, Wald tests and summaries remain.")


def removed_model(model_name: str, state: str, param_names: list[str]) -> Any:
    """A `RemovedModel` under the model's own class name, by which `summary_col` looks in its `info_dict`."""
    return type(model_name, (RemovedModel,), {})(state, param_names)


def without_units(values: dict[str, Any]) -> dict[str, Any]:
    """The saved values of results, by attribute name, less whatever describes a unit."""
    values = dict(values)
    if "_errors" in values:
        values["_errors"] = replace(values["_errors"], clusters=None)
    details = values["_details"]
    values["_details"] = details | {"notes": [_without_covariate_values(note) for note in details["notes"]]}
    return values


def _without_covariate_values(note: str) -> str:
    """A note of separation quotes the values that mark out some rows, which may be those of a single unit."""
    if note.startswith("Separation") and " where " in note:
        return _SEPARATION
    return note
