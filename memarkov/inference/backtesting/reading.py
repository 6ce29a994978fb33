"""The data of a backtest, read as the fitted data were."""

from collections.abc import Hashable
from dataclasses import replace

from memarkov.aliases import UserData, UserValue
from memarkov.arguments import require_panel
from memarkov.base.model import AnyModel
from memarkov.data.follow_up import read_followed_until
from memarkov.data.new_data import Weighting, aligned_with, needs_reading, read_alike
from memarkov.data.outline import Outline
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline, build_timeline
from memarkov.data.weights import with_move_weights


def read_panel(model: AnyModel, data: UserData) -> Panel:
    """A table or a panel in the model's states, or for None the fitted panel. A table gets the fit's weights."""
    fitted = model.panel
    panel = fitted if data is None else data
    if needs_reading(fitted, panel):
        panel = _weighted_alike(fitted, read_alike(fitted, data))
    require_panel(panel, None if model.takes_count_tables else type(model).__name__)
    panel.require_units("backtest")
    if panel is fitted:
        return fitted
    return aligned_with(fitted, panel, model.options["gaps"])


def _weighted_alike(fitted: Panel, panel: Panel) -> Panel:
    panel.require_units("backtest")
    weighting = fitted.heading.weighting if isinstance(fitted, Outline) else Weighting.of(fitted)
    frequencies = _column_of(weighting.frequencies, panel, "counts or frequency weights")
    weights = _column_of(weighting.weights, panel, "sampling weights")
    if frequencies is not None or weights is not None:
        panel = panel.with_weights(frequencies, weights)
    if weighting.moves is not None:
        panel = with_move_weights(panel, weighting.moves)
    return panel


def _column_of(names: list[Hashable] | None, panel: Panel, kind: str) -> Hashable:
    """The one column that this table has of those which held the fitted units' weights, or None without weights."""
    if names is None:
        return None
    found = [name for name in names if name in panel.covariates.frame.columns]
    if len(found) != 1:
        raise ValueError(
            f"The fit has {kind}, and it is not clear which column of this table holds them. Read the table into a "
            "Panel, with its weights or without, and pass that."
        )
    return found[0]


def read_timeline(model: AnyModel, panel: Panel, followed_until: UserValue) -> Timeline:
    """What is known of the panel's states. `followed_until` replaces the model's own, unless it is None."""
    # Move weights only weigh the comparison, so they suit any model.
    model.check_panel(replace(panel, move_weights=None))
    exact = model.exact_entry
    if followed_until is not None:
        if exact is None:
            raise ValueError("followed_until= is for a model with exact_entry=, and this one has none.")
        exact = replace(exact, followed_until=read_followed_until(panel, followed_until))
    return build_timeline(panel, exact)


def is_fitted_panel(model: AnyModel, panel: Panel) -> bool:
    """Whether a panel has the fitted sequences, in whatever order."""
    if panel is model.panel:
        return True
    return panel.nobs == model.nobs and panel.checksum == model.panel.checksum
