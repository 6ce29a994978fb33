"""The time since a unit was first observed."""

import numpy as np

from memarkov.aliases import Array
from memarkov.data.panel_data import PanelData


def elapsed_times(panel: PanelData) -> Array:
    """That of each position, on the scale of `visit_times`."""
    sequences = panel.sequences
    return panel.visit_times - np.repeat(panel.visit_times[sequences.starts], sequences.lengths)
