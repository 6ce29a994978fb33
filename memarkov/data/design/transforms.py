"""What patsy's stateful transforms learned, as plain arrays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from patsy import mgcv_cubic_splines, splines, state

from memarkov.aliases import Array, UserValue

TransformKind = Literal["center", "standardize", "bs", "cr", "cc", "te"]

# Each class's public name, and the attribute behind each thing that it needs in order to transform.
_CUBIC = {"knots": "_all_knots", "constraints": "_constraints"}
_KNOWN: dict[type, tuple[TransformKind, dict[str, str]]] = {
    state.Center: ("center", {"sum": "_sum", "count": "_count"}),
    state.Standardize: ("standardize", {"count": "current_n", "mean": "current_mean", "squares": "current_M2"}),
    splines.BS: ("bs", {"knots": "_all_knots", "degree": "_degree"}),
    mgcv_cubic_splines.CR: ("cr", _CUBIC),
    mgcv_cubic_splines.CC: ("cc", _CUBIC),
    mgcv_cubic_splines.TE: ("te", {"constraints": "_constraints"}),
}
_WHOLE_NUMBERS = ("count", "degree")


@dataclass(frozen=True, eq=False)
class TransformLesson:
    """One call of a transform in a formula, and its learned values by name."""

    kind: TransformKind
    values: dict[str, Array]

    @classmethod
    def of(cls, transform: UserValue, expression: str) -> "TransformLesson":
        """The lesson of a transform that has learned. `expression` names it in an error."""
        if type(transform) not in _KNOWN:
            raise ValueError(
                f"{expression} has a stateful transform of your own, and what that remembers may be rows of the data. "
                "Compute it as a column first, or write it as a plain function."
            )
        kind, attributes = _KNOWN[type(transform)]
        learned = {name: getattr(transform, attribute) for name, attribute in attributes.items()}
        # patsy sums in extended precision, whose bytes differ between machines.
        return cls(kind, {name: np.array(value, dtype=float) for name, value in learned.items() if value is not None})

    def teach(self, transform: UserValue) -> None:
        """Put the values into a new transform of the same kind."""
        kind, attributes = _KNOWN.get(type(transform), (None, {}))
        if kind != self.kind:
            raise ValueError(f"The formula was fitted with patsy's {self.kind}(), and here that name means another.")
        for name, value in self.values.items():
            setattr(transform, attributes[name], int(value) if name in _WHOLE_NUMBERS else value)
