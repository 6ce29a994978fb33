"""What results of every kind hold: a model, an estimate, the facts of the fit, and how to save them."""

import io
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.base.copying import SharesOnCopy
from memarkov.base.model import MODELS, PanelModel
from memarkov.data.audit import left_out_note
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.likelihood.layout import Layout
from memarkov.numerics.arrays import ranges, scramble
from memarkov.report.summary import Summarised, Summary, Table
from memarkov.report.text import count
from memarkov.results.quantities import Quantities
from memarkov.results.removal import removed_model, without_units
from memarkov.saving import files as saving
from memarkov.saving.recipe import Recipe, live_recipe, recipe_of, saved_recipe
from memarkov.selection.outcome import bic_size

_KINDS: dict[str, type["Fitted"]] = {}
# The keys that each of these saved dicts must have.
_KEYS = {
    "_facts": {"model", "state", "nobs", "bic_size", "counts", "df_model", "conditional", "weighted"},
    "_fingerprint": {"left_out", "hash"},
    "_details": {"facts", "tables", "notes"},
}


class Fitted(SharesOnCopy, Quantities, Summarised):
    """The base of likelihood and Bayesian results.

    Whatever `_saved` names is computed at most once and goes in the file, so that a loaded fit shows its
    estimates and summary even if its model cannot be rebuilt.
    """

    _saved: ClassVar[tuple[str, ...]] = ("_x", "_layout", "_facts", "_fingerprint", "_details", "llf")
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """`kind` is the name that a saved file gives this class."""
        if kind is not None:
            cls._kind, _KINDS[kind] = kind, cls

    def __init__(self, model: PanelModel, x: Array) -> None:
        self._model: PanelModel | None = model
        self._recipe: Recipe | None = None
        self._x, self._layout = x, model.layout

    @property
    def model(self) -> PanelModel:
        """The model that was fitted. Once the data are removed, it has only its names."""
        if self._model is None:
            if self._recipe is None:
                return removed_model(self._facts["model"], self._facts["state"], list(self._layout.param_names))
            self._model = self._rebuilt(self._recipe)
        return self._model

    def _rebuilt(self, recipe: Recipe) -> PanelModel:
        """The model of a recipe, checked against the saved fit."""
        name = self._facts["model"]
        if name not in MODELS:
            raise ValueError(f"These are the results of a {name}. Define or import that class first.")
        model = self._prepared(MODELS[name](recipe["panel"], **recipe["options"]))
        if model.layout.names != self._layout.names or not np.isclose(model._value(self._x), self.llf, rtol=1e-7):
            raise ValueError(
                "The saved formula no longer gives the saved fit. Pass its own functions: load(file, namespace={...})."
            )
        return model

    def _follows_from(self, recipe: Recipe) -> bool:
        try:
            self._rebuilt(recipe)
        except ValueError:
            return False
        return True

    def _prepared(self, model: PanelModel) -> PanelModel:
        """A rebuilt model in the form that these results hold."""
        return model._sized(self._x)

    def _moved(self, x: Array) -> Any:
        """Plain results at another point, for derived quantities."""
        model = self.model._sized(x)
        moved = model.results_class(model, x)
        if model is self.model:
            moved._informed = self._informed
        return moved

    @cached_property
    def _facts(self) -> dict[str, Any]:
        model, panel = self.model, self.model.panel
        return {
            "model": type(model).__name__,
            "state": str(panel.state_name),
            "nobs": panel.nobs,
            "bic_size": bic_size(panel),
            "counts": "transitions" if panel.counts_transitions else "sequences",
            "df_model": model.df_model,
            "conditional": model.conditional,
            "weighted": panel.sampling_weights is not None,
        }

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        """What `compare` checks: equal for the same observations in any order, layout or weighting."""
        left_out, used = self.model._left_out()
        # A Dask frame keeps no positions, so there only the numbers left out tell fits apart.
        value = _hash_observations(self.model.panel, used) + (sum(left_out.values()) if used is None else 0)
        return {"left_out": self.model.panel.left_out | left_out, "hash": value}

    @property
    def nobs(self) -> int:
        """The number of sequences; for a count table or one single sequence, the number of transitions."""
        return self._facts["nobs"]

    @cached_property
    def llf(self) -> float:
        """The log-probability of the sequences, with no multinomial coefficient."""
        return self.model._value(self._x)

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values[self._layout.free], self._layout.param_names)

    @property
    def params(self) -> pd.Series:
        """The free parameters."""
        return self._series(self._x)

    def _extra_facts(self) -> list[tuple[str, str]]:
        return []

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        return []

    def _notes(self) -> list[str]:
        return []

    @cached_property
    def _details(self) -> dict[str, Any]:
        """The parts of the summary that need the model."""
        panel = self.model.panel
        facts = [("States", str(len(panel.states))), *([("Time step", panel.clock.describe())] if panel.clock else [])]
        notes = [*self._notes(), *self.model.structure.notes(panel.sequences.has_gaps)]
        if note := left_out_note(replace(panel, left_out=panel.left_out | self.model._left_out()[0])):
            notes.append(note)
        return {"facts": facts + self._extra_facts(), "tables": self._tables(), "notes": notes}

    def _summary(
        self, title: str, facts: list[tuple[str, str]], table: pd.DataFrame | None, notes: list[str]
    ) -> Summary:
        known = self._facts
        head = [
            ("State", known["state"]),
            (f"No. {known['counts']}", count(known["nobs"])),
            *self._details["facts"],
            ("First state", "given" if known["conditional"] else "modelled"),
        ]
        tables = [] if table is None or table.empty else [Table.from_frame(table)]
        tables += [Table.from_frame(frame, caption) for caption, frame in self._details["tables"]]
        return Summary(title, head + facts, tables, notes + self._details["notes"])

    def _saved_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._saved}

    def _content(self, remove_data: bool) -> dict[str, Any]:
        values = self._saved_values()
        if remove_data or (self._model is None and self._recipe is None):
            recipe = None
            values = without_units(values)
        else:
            recipe = saved_recipe(self._recipe or recipe_of(self.model), self._follows_from)
        values = {name.lstrip("_"): value for name, value in values.items()}
        return {"kind": self._kind, "recipe": recipe, "values": values}

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write the results to a path or binary file, as plain data with a format version.

        The file holds the sequences, unit ids, weights and the columns that the formulas use. With
        `remove_data` it holds none of them, and opens with estimates, Wald tests and summaries only.
        If saving to a path fails, a file that was there is left as it was.
        """
        saving.write(self._content(remove_data), fname)

    @classmethod
    def load(cls, fname: Any, *, namespace: dict[str, Any] | None = None) -> Any:
        """Open saved results.

        A formula is Python code, so open only files that you trust. Your own functions in it are not saved:
        define them again, or pass them in `namespace`.
        """
        content = saving.read(fname)
        namespace = dict(namespace or {})
        with saving.explaining_damage():
            results = object.__new__(_KINDS[content["kind"]])
            vars(results).update({name: content["values"][name.lstrip("_")] for name in results._saved})
            results._check_loaded()
            results._model = None
            results._recipe = None if content["recipe"] is None else live_recipe(content["recipe"], namespace)
        return results

    def _check_loaded(self) -> None:
        """Refuse values of the wrong shape now, which would otherwise fail obscurely when they are used."""
        if not isinstance(self._layout, Layout) or self._x.shape != (len(self._layout),):
            raise ValueError("The estimates do not match their names.")
        if not isinstance(self.llf, int | float):
            raise ValueError("The log-likelihood is no number.")
        for name, keys in _KEYS.items():
            missing = keys - getattr(self, name).keys()
            if missing:
                raise KeyError(min(missing))

    def remove_data(self) -> None:
        """Let go of the data. Estimates, Wald tests, summaries and `compare` still work."""
        kept = without_units(self._saved_values())
        # Any other private attribute is a cache, which may describe units.
        kept |= {name: value for name, value in vars(self).items() if not name.startswith("_")}
        self.__dict__ = kept
        self._model = None
        self._recipe = None

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (io.BytesIO(saving.to_bytes(self._content(False))),)


def load(fname: Any, *, namespace: dict[str, Any] | None = None) -> Any:
    """Open results written by `results.save`.

    Parameters
    ----------
    fname : path or binary file
        A saved formula is Python code, so open only files that you trust.
    namespace : dict, optional
        Functions of your own that the formula calls, which are not saved.
    """
    return Fitted.load(fname, namespace=namespace)


def with_errors(values: Array, errors: Array, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """A table of text, "estimate (error)", with no brackets where there is no error."""
    cells = [
        [
            "" if np.isnan(v) else f"{v:.4f}" + (" " * 9 if np.isnan(e) else f" ({e:.4f})")
            for v, e in zip(*rows, strict=True)
        ]
        for rows in zip(values, errors, strict=True)
    ]
    return pd.DataFrame(cells, index, columns, dtype=object)


def _hash_observations(panel: Panel, used: Array | None) -> float:
    """A weighted sum of one pseudo-random number for each unit's sequence, and for the moves that are `used`."""
    sequences, n = panel.sequences, len(panel.states)
    occurs = np.bincount(sequences.events.gaps[:, 2], panel.totals[n + n * n :], minlength=n)
    occurs = occurs + panel.totals[: n + n * n].reshape(n + 1, n).sum(axis=0) > 0
    # Ranking the labels that occur makes the hash the same under any `states=`.
    rank = np.full(n + 1, GAP, dtype=np.int16)
    order = sorted(np.flatnonzero(occurs), key=lambda code: str(panel.states[code]))
    rank[order] = np.arange(len(order))
    if not np.array_equal(rank[:n], np.arange(n)):
        sequences = replace(sequences, codes=rank[sequences.codes])
    keys = sequences.keys
    if used is not None:
        unused = np.ones(len(sequences.codes), dtype=bool)
        unused[used] = unused[sequences.starts] = False
        keys = keys + np.add.reduceat(scramble(~ranges(0, sequences.lengths)) * unused, sequences.starts)
    return float(panel.unit_weights @ (scramble(keys) / 2.0**64 - 0.5))
