"""Other tables, read as a panel's own was."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from memarkov.data.frames import as_frame
from memarkov.data.panel import Panel
from memarkov.data.read.readers import Fields, read_counts
from memarkov.data.read.tables import square_as_tidy
from memarkov.data.time_text import label_form


def read_alike(panel: Panel, data: Any) -> Panel:
    """Data with the layout, columns, states and step of `panel`, and without weights."""
    reading = panel.reading
    if reading is None:
        # A simulated panel, or one from an older file, has only the names of its columns.
        reading = {"layout": "long", "unit": panel.unit_name, "time": panel.time_name if panel.clock else None}
    options: dict[str, Any] = {"unit": reading.get("unit"), "step": panel.clock, "states": panel.states}
    match reading["layout"]:
        case "long":
            return Panel.from_long(data, panel.state_name, time=reading["time"], **options)
        case "wide":
            frame = as_frame(data)
            times = None if reading["times"] is None else reading["times"].array
            return Panel.from_wide(frame, _waves(frame, reading), times=times, **options)
        case "counts":
            frame = as_frame(data)
            if reading.get("is_square") and reading["destination"] not in frame.columns:
                frame = square_as_tidy(frame, panel.states)
            return Panel(**read_counts(frame, reading["origin"], reading["destination"], None, panel.states))
    return Panel.from_sequences(data, states=panel.states)


def _waves(frame: pd.DataFrame, reading: Fields) -> list[Hashable]:
    """The waves that were read before or, if those were known by the form of their labels, all of that form."""
    labels = {str(label): label for label in frame.columns}
    form = label_form(reading["columns"][0])
    if reading["all_but"] is not None and "#" in form:
        alike = [text for text in labels if label_form(text) == form and text not in reading["all_but"]]
        if alike and set(alike) != set(reading["columns"]):
            return [labels[text] for text in alike]
    return [labels.get(text, text) for text in reading["columns"]]
