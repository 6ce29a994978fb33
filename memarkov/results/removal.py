"""What stands for a model once its data are removed."""

from types import SimpleNamespace
from typing import NoReturn


class RemovedModel:
    """It has the names that statsmodels' tables read, and refuses the rest."""

    def __init__(self, state: str, param_names: list[str]) -> None:
        self.endog_names = state
        self.exog_names = param_names
        self.data = SimpleNamespace(param_names=param_names)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            # Python's own protocols probe for these.
            raise AttributeError(name)
        raise ValueError("The data were removed from these results. Only estimates, Wald tests and summaries remain.")


def removed_model(model_name: str, state: str, param_names: list[str]) -> RemovedModel:
    """A `RemovedModel` under the model's own class name, by which `summary_col` looks in its `info_dict`."""
    return type(model_name, (RemovedModel,), {})(state, param_names)
