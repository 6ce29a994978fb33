"""What a population has to say about an answer, which results pass on to the user."""

from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.frames import plain
from memarkov.data.panel import Panel
from memarkov.report.text import count

# How the remark on a standardised start begins.
STANDARDISED = "Standardised"


class Remark(NamedTuple):
    """A sentence that is printed under the table. A warning is issued as well."""

    text: str
    is_warning: bool = False


def left_out(panel: Panel, units: Array, reason: str) -> list[Remark]:
    """The warning, if any is due, that some `units` are not in an average or a total, because they have a `reason`."""
    units = np.unique(units)
    if not len(units):
        return []
    number = count(round(panel.copies[units].sum()))
    example = f", such as {plain(panel.units[units[0]])!r}" if panel.has_units else ""
    return [Remark(f"Left out: {number} unit(s) with {reason}{example}.", is_warning=True)]


UNITS_ALIKE = Remark(
    "This model has no unobserved differences between units, so any that exist are counted as state dependence. "
    "MixedTPM allows for them."
)
