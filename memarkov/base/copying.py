"""Copies of models and results."""

from typing import Any, Self


class SharesOnCopy:
    """Nothing that these objects hold is changed in place, so a copy shares it and is not rebuilt as a pickle is."""

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()
