"""The refusal of whatever needs units that were removed."""

from collections.abc import Hashable, Sequence

from memarkov.report.text import listing


class DataRemovedError(ValueError):
    """Something needs the fitted units, and the results no longer hold them. It is given the end of a sentence."""

    def __str__(self) -> str:
        return f"The data were removed from these results, and {self.args[0]}"


def left_out_of_at(names: Sequence[Hashable]) -> DataRemovedError:
    """The error for covariates over whose fitted values an answer would average."""
    return DataRemovedError(
        f"this needs the fitted units' own values of {listing(map(repr, names))}. State every covariate in at=, as in "
        f"at={{{names[0]!r}: ...}}, with one value if the formula lags it. Or pass a table of units to forecast()."
    )
