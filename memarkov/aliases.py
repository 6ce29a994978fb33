"""Names for the values that users hand us, whose types we do not control. Only this module may say `Any`."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A state, a unit's id, a time, or one value of a covariate.
Label: TypeAlias = Any
# A pandas, Polars or Dask frame, an Arrow table or an array, or a column of one.
UserData: TypeAlias = Any
# An argument that users may give in several forms, or an object of theirs such as a function in a formula.
UserValue: TypeAlias = Any
# The covariate values in `at=`.
Scenario: TypeAlias = Mapping[Hashable, UserValue] | None
# The rise in one step of some covariates, in `advance=`.
Advance: TypeAlias = Mapping[Hashable, float] | None
# A state or a history, or a distribution over those as a dict or a Series.
Start: TypeAlias = Any
