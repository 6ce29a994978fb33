"""Robust errors for a regression on a Dask frame, from a second pass over its partitions."""

from functools import partial

import pandas as pd

from memarkov.data.design.sources import read_transitions
from memarkov.data.design.transitions import Transitions
from memarkov.data.panel import Panel
from memarkov.data.read.partitions import Source
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.evidence import FittedEquation, Sums, add, sums_over_draws
from memarkov.models.regression.likelihood import CovariateRows, RegressionLikelihood, observe_moves
from memarkov.variance.draws import Draws


def sums_over_partitions(families: list[list[FittedEquation]], likelihood: RegressionLikelihood, panel: Panel) -> Sums:
    """The fit merged the units away, so each partition reads its own again and sums over them."""
    assert isinstance(panel.source, Source)
    merged = likelihood.transitions
    job = partial(_partition_sums, families, merged, likelihood.rows)
    return add(panel.source.map(job, [variable.name for variable in merged.columns]))


def _keys(transitions: Transitions) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([transitions.origin, transitions.destination, *transitions.columns.values()])


def _partition_sums(
    families: list[list[FittedEquation]], merged: Transitions, rows: CovariateRows, panel: Panel
) -> Sums:
    transitions = read_transitions(panel, list(merged.columns))
    # A formula cannot be sent to a worker, so each move looks up the design row that the fit gave it.
    found = _keys(merged).get_indexer(_keys(transitions))
    if (found < 0).any():
        raise ValueError("The Dask frame gave other rows when it was read again. Persist it, and fit again.")
    own_rows = CovariateRows(rows.design, found if rows.index is None else rows.index[found])
    destinations = {e.origin: e.destinations for family in families for e in family if e.origin != FIRST_STATE}
    observed = observe_moves(destinations, len(panel.states), transitions, own_rows)
    return sums_over_draws(families, observed, Draws(panel))
