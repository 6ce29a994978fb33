"""Bringing an older file up to the current format, as plain data. No live object is built and no formula is run.

Version 1 wrote the fields of that release's classes, so this module is also the record of what those were.
"""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from memarkov.aliases import Array, UserValue
from memarkov.data.design.factors import FORMAT_1
from memarkov.results.saving import data_records, model_records, records
from memarkov.results.saving.encoding import Json, decode
from memarkov.results.saving.namespace import MODULES
from memarkov.results.saving.term_names import names_a_group, terms_from_names

# A record of version 1. It holds whatever the user's file does, and is checked only once it is migrated.
Old: TypeAlias = Mapping[str, UserValue]

_RECORD_TAGS = {"panel", "sequences", "covariates", "transitions", "clock", "layout", "optimum", "covariance", "errors"}
_MICROSECONDS_A_DAY = 86_400_000_000
_SEPARATION_WITHOUT_VALUES = (
    "Separation: some moves are never seen at some covariate values, which were removed with the data. "
    "Some coefficients are therefore infinite and have no errors; the others keep theirs."
)


def current_content(data: Json, arrays: Mapping[str, Array], version: int) -> object:
    """The content of a file of some format `version`, decoded, and with the records that the current format has."""
    if version == 1:
        return _results(decode(_with_current_tags(data), arrays))
    return decode(data, arrays)


def _with_current_tags(data: Json) -> Json:
    """In version 1 every object had one key, its tag, with no "$". Each record was inside a tag of its own."""
    if isinstance(data, list):
        return [_with_current_tags(item) for item in data]
    if not isinstance(data, dict):
        return data
    (tag,) = data
    content = data[tag]
    if tag in _RECORD_TAGS and isinstance(content, dict):
        return {key: _with_current_tags(item) for key, item in content.items()}
    return {f"${tag}": _with_current_tags(content)}


# The fit.


def _results(old: Old) -> records.ResultsRecord:
    values = old["values"]
    is_bayesian = old["kind"] == "posterior"
    is_regression = is_bayesian or old["kind"] == "regression"
    return records.ResultsRecord(
        kind=_kind(old),
        point=values["x"],
        layout=values["layout"],
        llf=values["llf"],
        # A saved fit keeps its BIC, which version 1 computed on nobs.
        facts=values["facts"] | {"bic_size": values["facts"]["nobs"]},
        fingerprint=values["fingerprint"] | {"reading": ""},
        summary=_summary(values["details"]),
        maximum=None if is_bayesian else _maximum(values),
        posterior=_posterior(values) if is_bayesian else None,
        recipe=_recipe(old["recipe"], is_regression),
    )


def _kind(old: Old) -> str:
    """Version 1 saved a posterior's `plug_in()` as a regression with fixed parameters.

    That is what it is, unless each group has its own coefficients, which only their names show.
    """
    values = old["values"]
    is_fixed_regression = old["kind"] == "regression" and values["optimum"] is None
    if is_fixed_regression and any(names_a_group(name) for name in values["layout"]["names"]):
        return "plug-in"
    return old["kind"]


def _summary(old: Old) -> records.SummaryRecord:
    return records.SummaryRecord(
        lines=[records.LineRecord(name=name, text=text) for name, text in old["facts"]],
        tables=[records.TableRecord(caption=caption, frame=frame) for caption, frame in old["tables"]],
        notes=[_note(text) for text in old["notes"]],
    )


def _note(text: str) -> records.NoteRecord:
    """Only its wording shows that a note quotes covariate values, which may be those of a single unit."""
    if text.startswith("Separation") and " where " in text:
        return records.NoteRecord(text=text, redacted=_SEPARATION_WITHOUT_VALUES)
    return records.NoteRecord(text=text, redacted=None)


def _maximum(values: Old) -> records.MaximumRecord:
    layout = values["layout"]
    param_names = [layout["names"][position] for position in np.flatnonzero(~layout["dependent"])]
    errors = values["errors"]
    return records.MaximumRecord(
        optimum=_optimum(values["optimum"]),
        # Version 1 had only the plain sandwich. Its factor for few clusters is in the saved covariance.
        errors=records.ErrorsRecord(cov_type=errors["kind"], clusters=errors["clusters"], corrected=False),
        covariance=values["covariance"] | {"noise": None},
        design_effect=values["design_effect"],
        zero_costs=values["zero_costs"],
        term_positions=terms_from_names(param_names, values["facts"]["conditional"]),
    )


def _optimum(old: Old | None) -> records.OptimumRecord | None:
    if old is None:
        return None
    report = dict(old["details"])
    undetermined = report.pop("undetermined", None)
    return records.OptimumRecord(
        point=old["x"],
        value=old["value"],
        converged=old["converged"],
        iterations=old["iterations"],
        residual=old["residual"],
        report=report,
        undetermined=undetermined,
    )


def _posterior(values: Old) -> records.PosteriorRecord:
    old = values["posterior"]
    return records.PosteriorRecord(
        prior=_prior(old),
        covariance=values["cov"],
        draws=values["draws"],
        mc_errors=values["mc_errors"],
        log_marginal=old["log_marginal_likelihood"],
        log_marginal_error=old["log_marginal_error"],
        method=old["method"],
        effective_size=old["effective_size"],
        group_probabilities=old["group_probabilities"],
    )


def _prior(old: Old) -> records.PriorRecord:
    scales = None
    if "scales" in old:
        slopes, intercepts = old["scales"]
        scales = records.ScalesRecord(slopes=slopes, intercepts=intercepts)
    # They were a frame with one column.
    hyperparameters = old["hyperparameters"].squeeze("columns")
    return records.PriorRecord(
        family=old["prior"],
        by_group=old["by_group"],
        empirical=old["empirical"],
        hyperparameter_names=hyperparameters.index,
        hyperparameters=hyperparameters.to_numpy(dtype=float),
        scales=scales,
    )


# The model.


def _recipe(old: Old | None, is_regression: bool) -> model_records.RecipeRecord | None:
    """The panel and options from which today's code builds the model that was saved."""
    if old is None:
        return None
    options = dict(old["options"])
    if is_regression:
        # A regression left out the moves across a gap, and those that lack a covariate.
        options["missing"] = "drop"
        if options["gaps"] != "truncate":
            options["gaps"] = "pairs"
    panel = _panel(old["panel"])
    names = options.pop("namespace", None)
    if names is None:
        return model_records.RecipeRecord(panel=panel, options=options, namespace=None)
    panel["covariates"]["frame"] = _without_blank_levels(panel["covariates"]["frame"])
    return model_records.RecipeRecord(panel=panel, options=options, namespace=_namespace(names))


def _namespace(entries: Old) -> model_records.NamespaceRecord:
    """An entry was ("value", constant) or ("import", module, member).

    A formula of version 1 may hold `x ^ 2` or `(1 | g)`, which were Python's operators. In it `scale` was patsy's
    even if the user had another, and `g.map({...})` on text gave dummies. A marker among the constants asks for that
    reading, and is saved again with the fit.
    """
    record = model_records.NamespaceRecord(constants={FORMAT_1: True}, library={})
    for name, (kind, *content) in entries.items():
        if kind == "value":
            (record["constants"][name],) = content
        else:
            record["library"][name] = _public_home(*content)
    return record


def _public_home(module: str, member: str | None) -> model_records.LibraryRecord:
    """Version 1 named the private module that defines a function. Version 2 names the public one above it."""
    while member is not None and module not in MODULES and "." in module:
        module, _, _ = module.rpartition(".")
    return model_records.LibraryRecord(module=module, member=member)


# The data.


def _panel(old: Old) -> data_records.PanelRecord:
    return data_records.PanelRecord(
        sequences=old["sequences"],
        states=old["states"],
        # Version 1 took any order of the states as meant.
        ordered_states=True,
        units=old["units"],
        has_units=old["has_units"],
        is_count_table=old["is_count_table"],
        entry=old["entry"],
        clock=_clock(old["clock"], old["entry"]),
        state_name=old["state_name"],
        unit_name=old["unit_name"],
        time_name=old["time_name"],
        frequencies=old["frequencies"],
        sampling_weights=old["sampling_weights"],
        censored=None,
        move_weights=None,
        covariates=_covariates(old),
        counted_moves=_counted_moves(old["source"]),
        reading=None,
        left_out=old["left_out"],
    )


def _covariates(panel: Old) -> data_records.CovariatesRecord:
    """In version 1 `duration` could only be a column. A panel from a Dask frame now says so by a blank one."""
    covariates = panel["covariates"] | {"outside": None}
    source = panel["source"]
    is_covariate = "duration" not in (panel["state_name"], panel["unit_name"], panel["time_name"])
    if source is not None and is_covariate and any(name == "duration" for name, _ in source["columns"]):
        covariates["frame"] = covariates["frame"].assign(duration=np.nan)
    return covariates


def _clock(old: Old | None, entry: Array) -> data_records.ClockRecord | None:
    """Version 1 read times with a zone in UTC, unless all had one time of day. New data must be read so too."""
    if old is None:
        return None
    utc = False
    if old["kind"] == "instant":
        steps_are_days = old["step"] is None or old["step"] % _MICROSECONDS_A_DAY == 0
        has_one_time_of_day = np.ptp(entry % _MICROSECONDS_A_DAY) == 0
        utc = not (steps_are_days and has_one_time_of_day)
    return data_records.ClockRecord(
        kind=old["kind"], step=old["step"], detail=old["detail"], zone=None, utc=utc, periods=None
    )


def _counted_moves(old: Old | None) -> data_records.CountedMovesRecord | None:
    if old is None:
        return None
    variables = [
        data_records.VariableRecord(name=name, lag=lag, values=column) for (name, lag), column in old["columns"].items()
    ]
    return data_records.CountedMovesRecord(
        origin=old["origin"],
        destination=old["destination"],
        counts=old["counts"],
        variables=variables,
        left_out=old["left_out"],
        openings=None,
        gaps=None,
        filled=[],
        unknown=[],
        lost=None,
        counting=None,
    )


def _without_blank_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Version 1 removed blank labels in this way, which can also sort the others and so decide the first level."""
    frame = frame.copy(deep=False)
    for name in frame.select_dtypes("category"):
        blanks = [label for label in frame[name].cat.categories if not str(label).strip()]
        frame[name] = frame[name].cat.remove_categories(blanks)
    return frame
