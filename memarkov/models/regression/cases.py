"""Every occasion on which a regression's formula is evaluated: the pairs, and the sites inside the gaps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from memarkov.aliases import Array
from memarkov.data.design.lookup import follows_the_states
from memarkov.data.design.rows import select_rows
from memarkov.data.design.transitions import Transitions, rows_from, stacked_columns
from memarkov.data.design.variables import Variable
from memarkov.data.panel import Panel
from memarkov.data.states import GAP
from memarkov.models.regression.paths import Paths, find_paths


@dataclass(frozen=True, eq=False)
class Cases:
    """The cases in order of origin. Within each origin its pairs come first, and then its sites.

    Attributes
    ----------
    transitions : Transitions
    paths : Paths or None
    origin : int array (cases,)
    columns : dict of Series (cases,)
    order : int array (cases,) or None
        Each one's place among the pairs followed by the sites. None if there are no paths.
    """

    transitions: Transitions
    paths: Paths | None
    origin: Array
    columns: dict[Variable, pd.Series]
    order: Array | None = None

    @classmethod
    def of(cls, panel: Panel, transitions: Transitions, moves: Array) -> "Cases":
        """The cases of a panel's transitions, given the `moves` (origins, destinations) that are possible."""
        if transitions.gaps is None:
            return cls(transitions, None, transitions.origin, transitions.columns)
        paths = find_paths(transitions.gaps, moves)
        sites = _with_covariates(paths)
        origin = np.concatenate([transitions.origin, paths.sites.origin[sites]]).astype(np.int16)
        order = np.argsort(origin, kind="stable")
        columns = stacked_columns([transitions.columns, paths.columns(panel, list(transitions.columns), sites)])
        return cls(transitions, paths, origin[order], select_rows(columns, order), order)

    def __len__(self) -> int:
        return len(self.origin)

    def from_origin(self, origin: int) -> slice:
        """The cases of one origin."""
        return rows_from(self.origin, origin)

    def sites_from(self, origin: int) -> slice:
        """The cases of one origin that are sites."""
        stop = self.from_origin(origin).stop
        if self.paths is None:
            return slice(stop, stop)
        sites = self.paths.sites_from(origin)
        return slice(stop - (sites.stop - sites.start), stop)

    def pairs_from(self, origin: int) -> slice:
        """The cases of one origin that are pairs."""
        return slice(self.from_origin(origin).start, self.sites_from(origin).start)

    def joined(self, of_pairs: Array | None, of_sites: Array) -> Array:
        """A value for each case, from those of the pairs (None for ones) and those of all the paths' sites."""
        assert self.paths is not None
        if of_pairs is None:
            of_pairs = np.ones(len(self.transitions.origin))
        return np.concatenate([of_pairs, of_sites[_with_covariates(self.paths)]])[self.order]

    def copies(self, panel: Panel) -> Array | None:
        """How often a transform such as `center` counts each case: every step once. None means once each."""
        transitions = self.transitions
        of_pairs = transitions.weigh(panel.frequencies)
        if self.paths is None or transitions.gaps is None:
            return of_pairs
        of_sites = self.paths.steps_counted(transitions.gaps.weigh(panel.frequencies))
        if any(follows_the_states(panel, variable.name) for variable in self.columns):
            # The sites of one step then differ, and each one's values must be learned.
            of_sites = np.maximum(of_sites, 1)
        return self.joined(of_pairs, of_sites)


def _with_covariates(paths: Paths) -> slice:
    """The sites whose origin is a state. Those of the opening moves come before them."""
    return slice(int(np.searchsorted(paths.sites.origin, 0)), paths.n_sites)


def states_left(transitions: Transitions, weights: Array | None, n_states: int) -> Array:
    """A mask of the states that some unit with weight is, or by a censored label may be, at risk of leaving."""
    gaps = transitions.gaps
    # A gap may pass through a state whose seen moves all have a move weight of zero, and then needs its row.
    weigh = Transitions.weigh_terms if gaps is None else Transitions.weigh
    departures = np.bincount(transitions.origin, weigh(transitions, weights), minlength=n_states).astype(float)
    openings = transitions.openings
    if openings is not None:
        # The last digit of an opening origin is its last state.
        departures += np.bincount(-openings.origin % n_states, weigh(openings, weights), minlength=n_states)
    if gaps is None:
        return departures > 0
    gap_weights = gaps.weigh(weights)
    departures += np.bincount(gaps.past[:, -1], gap_weights, minlength=n_states)
    is_left = gaps.symbols != GAP
    is_left[gaps.bounds[1:] - 1] = False
    if gap_weights is not None:
        is_left &= np.repeat(gap_weights > 0, gaps.lengths)
    return np.asarray((departures > 0) | gaps.sets[np.unique(gaps.symbols[is_left])].any(axis=0))


def opening_origins(cases: Cases) -> list[int]:
    """The `opening_origin`s from which some unit moves, or may have, the shortest first."""
    found = [np.zeros(0, dtype=np.int64)]
    if cases.transitions.openings is not None:
        found.append(cases.transitions.openings.origin)
    if cases.paths is not None:
        found.append(cases.paths.sites.origin[: _with_covariates(cases.paths).start])
    return np.unique(np.concatenate(found))[::-1].tolist()
