"""Robust errors for a regression on a Dask frame, from a second pass over its partitions."""

from dataclasses import replace
from functools import partial

import pandas as pd

from memarkov.data.design.moves import MoveRules
from memarkov.data.design.sources import read_transitions
from memarkov.data.design.transitions import Transitions
from memarkov.data.panel import Panel
from memarkov.data.read.partitions import Source
from memarkov.data.timeline import build_timeline
from memarkov.models.regression.by_draw import seen_by_draw
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.models.regression.evidence import Sums, add_sums, sums_over_draws
from memarkov.models.regression.families import Family
from memarkov.models.regression.likelihood import RegressionLikelihood
from memarkov.models.regression.observations import CovariateRows, observe_moves
from memarkov.variance.draws import Draws


def sums_over_partitions(
    families: list[Family], likelihood: RegressionLikelihood, panel: Panel, rules: MoveRules
) -> Sums:
    """What `sums_over_draws` gives for a panel in memory.

    The fit merged the units away, so each partition reads its own again and sums over them.
    """
    assert isinstance(panel.source, Source)
    merged = likelihood.transitions
    job = partial(_partition_sums, families, replace(rules, sums_gaps=False, motions=None), merged, likelihood.rows)
    names = [variable.name for variable in merged.columns]
    return add_sums(panel.source.map(job, names))


def _keys(transitions: Transitions) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([transitions.origin, transitions.destination, *transitions.columns.values()])


def _partition_sums(
    families: list[Family], rules: MoveRules, merged: Transitions, merged_rows: CovariateRows, partition: Panel
) -> Sums:
    transitions = read_transitions(build_timeline(partition), rules)
    # A formula cannot be sent to a worker, so each move looks up the design row that the fit gave it.
    place_in_merged = _keys(merged).get_indexer(_keys(transitions))
    if (place_in_merged < 0).any():
        raise ValueError("The Dask frame gave other rows when it was read again. Persist it, and fit again.")
    rows = CovariateRows(merged_rows.design, merged_rows.row_of_each()[place_in_merged])
    destinations = {}
    for family in families:
        for equation in family:
            if equation.origin != FIRST_STATE:
                destinations[equation.origin] = equation.destinations
    observed = observe_moves(
        destinations, len(partition.states), transitions, lambda origin: rows.part(transitions.from_origin(origin))
    )
    draws = Draws(partition)
    return sums_over_draws(families, seen_by_draw(observed, draws), draws)
