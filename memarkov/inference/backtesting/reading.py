"""The data of a backtest, read as the fitted data were."""

from dataclasses import replace

from memarkov.aliases import UserData, UserValue
from memarkov.arguments import require_panel
from memarkov.base.model import AnyModel
from memarkov.data.follow_up import read_followed_until
from memarkov.data.new_data import aligned_with, needs_reading, read_alike
from memarkov.data.outline import weighting_of
from memarkov.data.panel import Panel
from memarkov.data.timeline import Timeline, build_timeline


def read_panel(model: AnyModel, data: UserData) -> Panel:
    """A table or a panel in the model's states, or for None the fitted panel. A table gets the fit's weights."""
    fitted = model.panel
    panel = fitted if data is None else data
    if needs_reading(fitted, panel):
        panel = read_alike(fitted, data)
        panel.require_units("backtest")
        panel = weighting_of(fitted).applied_to(panel)
    require_panel(panel, None if model.takes_count_tables else type(model).__name__)
    panel.require_units("backtest")
    if panel is fitted:
        return fitted
    return aligned_with(fitted, panel, model.options["gaps"], model.covariate_names)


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
