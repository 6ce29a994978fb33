"""The panel and options from which a saved fit's model is built again, cut down to what that model reads."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from memarkov.aliases import Label, UserValue
from memarkov.base.interface import ModelInterface
from memarkov.data.columns import SAVED_ROWS
from memarkov.data.design.transitions import Transitions
from memarkov.data.design.variables import Columns, Variable
from memarkov.data.new_data import Weighting
from memarkov.data.panel import Panel
from memarkov.results.findings import Recipe
from memarkov.results.saving.namespace import names_used


def recipe_of(model: ModelInterface) -> Recipe:
    """A model's recipe, without the columns and rows that it does not read, which may be large or private."""
    covariates = model.panel.covariates
    # A file has the weights anyway, and their columns say where to find those of other tables.
    weighting = Weighting.of(model.panel)
    read = [*model.columns_read, *(weighting.frequencies or []), *(weighting.weights or [])]
    needed = [name for name in covariates.frame.columns if name in read]
    outside = covariates.outside
    if outside is not None:
        outside = outside.where(outside.elapsed < model.timeline.panel.sequences.lengths[outside.units])
    timetable = model.panel.timetable
    if timetable is not None:
        timetable = timetable.take(np.arange(len(timetable.lengths)), model.timeline.panel.sequences.lengths)
    covariates = replace(covariates, frame=covariates.frame[needed], outside=outside)
    panel = replace(model.panel, source=model.saved_source(), covariates=covariates, timetable=timetable)
    return Recipe(panel, model.options)


def saved_recipe(recipe: Recipe, gives_the_fit: Callable[[Recipe], bool]) -> Recipe:
    """A recipe as a file holds it. `gives_the_fit` says whether a reduced recipe still has the same likelihood."""
    panel = recipe.panel
    if panel.is_count_table:
        # The rows of a count table are no units, so their labels are only the table's index.
        panel = replace(panel, units=pd.RangeIndex(len(panel.units)))
    panel = replace(panel, covariates=replace(panel.covariates, frame=_saved_frame(panel)))
    for name in _with_unused_labels(panel):
        reduced = _without_unused_labels(panel, name)
        # A formula can read a label that no row has, as `grade >= "C"` and `grade.cat.codes` do.
        if gives_the_fit(replace(recipe, panel=reduced)):
            panel = reduced
    return with_names_used(replace(recipe, panel=panel))


def with_names_used(recipe: Recipe) -> Recipe:
    """A recipe whose namespace has only what its formulas read."""
    options = dict(recipe.options)
    if options.get("namespace") is not None:
        formulas = " ".join(option for option in options.values() if isinstance(option, str))
        options["namespace"] = names_used(options["namespace"], formulas)
    return Recipe(recipe.panel, options)


def with_names(saved: Recipe, namespace: Mapping[str, UserValue]) -> Recipe:
    """A recipe from a file, with the names in the user's `namespace` over those that were saved."""
    options = dict(saved.options)
    if options.get("namespace") is not None:
        options["namespace"] = options["namespace"] | dict(namespace)
    if isinstance(options.get("followed_until"), pd.Series) and saved.panel.has_data:
        # A file keeps no index with a column, and these times are in the order of the units.
        options["followed_until"] = options["followed_until"].set_axis(saved.panel.units)
    return Recipe(saved.panel, options)


def _saved_frame(panel: Panel) -> pd.DataFrame:
    """The covariates without the table's index, and without the values in rows that the panel left out."""
    covariates = panel.covariates
    frame = covariates.frame
    # A wide table's index may be the unit ids, which the file holds anyway.
    index = panel.units
    if not frame.index.equals(panel.units):
        index = pd.RangeIndex(len(frame), name=SAVED_ROWS)
    if covariates.rows is not None:
        used = covariates.rows[covariates.rows >= 0]
        if covariates.outside is not None:
            used = np.append(used, covariates.outside.values)
        # Such rows become copies of a used one. That keeps the dtypes, and each row's place in the user's table.
        source = np.full(len(frame), used.max(initial=0))
        source[used] = used
        frame = frame.iloc[source]
    # The index of the columns may have a name, or categories for columns that were dropped.
    names = pd.Index(list(frame.columns), dtype=object, tupleize_cols=False)
    return frame.set_axis(index).set_axis(names, axis=1)


def _with_unused_labels(panel: Panel) -> list[Hashable]:
    """The categorical covariates that declare a label which none of their rows has."""
    names = list(panel.covariates.frame.columns)
    if isinstance(panel.source, Transitions):
        names += [variable.name for variable in panel.source.columns if variable.name != panel.state_name]
    return [name for name in dict.fromkeys(names) if _unused_labels(panel, name)]


def _unused_labels(panel: Panel, name: Hashable) -> set[Label]:
    source = panel.source
    if isinstance(source, Transitions):
        # The moves of a Dask frame have a column for each lag of a covariate, in the pairs and in the gaps.
        tables = [source.columns] if source.gaps is None else [source.columns, source.gaps.columns]
        columns = [column for table in tables for variable, column in table.items() if variable.name == name]
    else:
        columns = [panel.covariates.frame[name]]
    declared = set()
    used = set()
    for column in columns:
        if column.dtype == "category":
            declared.update(column.cat.categories)
            used.update(column.dropna().unique())
    return declared - used


def _without_unused_labels(panel: Panel, name: Hashable) -> Panel:
    if not isinstance(panel.source, Transitions):
        frame = panel.covariates.frame.copy(deep=False)
        frame[name] = frame[name].cat.remove_unused_categories()
        return replace(panel, covariates=replace(panel.covariates, frame=frame))
    unused = _unused_labels(panel, name)

    def reduced(columns: Columns) -> dict[Variable, pd.Series]:
        changed = dict(columns)
        for variable, column in columns.items():
            if variable.name == name and column.dtype == "category":
                kept = [label for label in column.cat.categories if label not in unused]
                changed[variable] = column.cat.set_categories(kept)
        return changed

    return replace(panel, source=panel.source.with_columns(reduced))
