"""Other tables, read as a panel's own was."""

from collections.abc import Hashable

import pandas as pd

from memarkov.aliases import UserData
from memarkov.data.frames import as_frame
from memarkov.data.panel import Panel
from memarkov.data.panel_data import Reading
from memarkov.data.read.square import square_as_tidy
from memarkov.data.read.wave_labels import label_form


def read_alike(panel: Panel, data: UserData) -> Panel:
    """Data with the layout, columns, states, censored labels and step of `panel`, and without weights."""
    reading = panel.reading
    if reading is None:
        # A simulated panel, or one from an older file, has only the names of its columns.
        time = panel.time_name if panel.clock else None
        reading = Reading(layout="long", unit=[panel.unit_name], time=time)
    states = panel.states
    censored = reading.get("censored")
    if censored is None and panel.censored is not None:
        censored = panel.censored.meanings(states)
    match reading["layout"]:
        case "long":
            return Panel.from_long(
                data,
                panel.state_name,
                unit=reading["unit"],
                time=reading["time"],
                step=panel.clock,
                states=states,
                censored=censored,
            )
        case "wide":
            frame = as_frame(data)
            waves = _waves(frame, reading)
            # As an array, the times are taken in order, and are not looked up by the labels of the waves.
            times = None if reading["times"] is None else reading["times"].array
            return Panel.from_wide(
                frame, waves, times=times, unit=reading["unit"], step=panel.clock, states=states, censored=censored
            )
        case "counts":
            frame = as_frame(data)
            origin = reading["origin"]
            destination = reading["destination"]
            if reading.get("is_square") and destination not in frame.columns:
                frame = square_as_tidy(frame, states)
            return Panel.from_counts(frame, origin=origin, destination=destination, count=False, states=states)
    return Panel.from_sequences(data, states=states, censored=censored)


def _waves(frame: pd.DataFrame, reading: Reading) -> list[Hashable]:
    """The waves that were read before or, if those were known by the form of their labels, all of that form."""
    label_of = {str(label): label for label in frame.columns}
    fitted = reading["columns"]
    others = reading["all_but"]
    form = label_form(fitted[0])
    if others is not None and "#" in form:
        alike = [text for text in label_of if label_form(text) == form and text not in others]
        if alike and set(alike) != set(fitted):
            return [label_of[text] for text in alike]
    return [label_of.get(text, text) for text in fitted]
