"""A Bartlett-type factor for tests on moves, where few units inform what is tested.

A unit's number of moves from an origin is itself an outcome: one that happens to stay is at risk again. A group's
residual S = sum(s) is therefore correlated with its number at risk N = sum(n). Expanding 1 / N about its mean gives

    E[S^2 / N] = E[S^2] / E[N] * (1 + 2 r^2 / m)

to first order in 1 / m, if s^2 grows in proportion to n. Here m is the group's effective number of units, and r is
sum(s n) / sqrt(sum(s^2) sum(n^2)). Pearson's statistic is a sum of such ratios, and the likelihood ratio is near it.
Where s^2 grows otherwise there is also a term in third moments, which is left out: it is noisy and has no bound.

A group's own sandwich is too large by the same term, which so cancels. A group too small to trust borrows the design
effect of larger ones, and only the part of its term that they lack is left to correct.
"""

import numpy as np

from memarkov.aliases import Array
from memarkov.numerics.arrays import assemble, divide, row_sums
from memarkov.numerics.robust import trust_to_df
from memarkov.variance.evidence import Tallies, within_rows


def factor(tested: Array, trust: Array, family: Array, n_draws: float, squared_correlation: float) -> float:
    """The factor by which a statistic's mean exceeds the sum of its design effects.

    It is 1 + 2 r^2 mean((1 - trust) (1 / m - 1 / M)) over the tested directions, and at least 1. M is the m of the
    directions that the family's working correlation was learned from.

    Parameters
    ----------
    tested : array (directions,)
        Weights: how much of each direction the hypothesis constrains.
    trust, family : arrays (directions,)
        As in `Noise`.
    n_draws : float
        The effective number of draws in the whole panel.
    squared_correlation : float
        r^2, as `squared_risk_correlation` gives it.
    """
    df = trust_to_df(trust, n_draws)
    leverage = 1 / (df + 1)
    # A direction counts toward the working correlation by its degrees of freedom. With none, nothing is borrowed.
    lenders_leverage = divide(np.bincount(family, df * leverage), np.bincount(family, df), 1.0)
    uncancelled = (1 - trust) * (leverage - lenders_leverage[family])
    return 1 + 2 * squared_correlation * max(float(np.average(uncancelled, weights=tested)), 0.0)


def squared_risk_correlation(tallies: Tallies, n_states: int) -> float:
    """r^2 between the draws' Pearson residuals under one chain and their numbers at risk.

    Each origin's is |sum(s n)|^2 / (sum(|s|^2) sum(n^2)), and they are averaged by their numbers of moves.

    Parameters
    ----------
    tallies : Tallies
        For the cells of a table of origins by groups by destinations. The groups are pooled.
    n_states : int
    """
    n_cells = len(tallies.total)
    cells = np.arange(n_cells)
    origin, _, destination = np.unravel_index(cells, (n_states, n_cells // n_states**2, n_states))
    to_moves = assemble(np.ones(n_cells), cells, origin * n_states + destination, (n_cells, n_states**2))
    pooled = tallies.mapped(to_moves)
    counts = pooled.total.reshape(n_states, n_states)
    at_risk = counts.sum(axis=1)
    chances = divide(counts, at_risk[:, None])

    # Sums over draws, by origin and destination, of a count times itself and times its origin's number at risk.
    count_squares = pooled.products.diagonal().reshape(n_states, n_states)
    count_by_risk = row_sums(within_rows(pooled.products, np.repeat(np.arange(n_states), n_states)))
    count_by_risk = count_by_risk.reshape(n_states, n_states)
    risk_squares = count_by_risk.sum(axis=1)

    # The residual of a count c is (c - n p) / sqrt(p).
    residual_by_risk = divide(count_by_risk - chances * risk_squares[:, None], np.sqrt(chances))
    residual_squares = divide(count_squares, chances).sum(axis=1) - risk_squares
    # Where all draws have the same shares, the residuals are rounding error.
    residual_squares[residual_squares < 1e-9 * risk_squares] = 0
    by_origin = divide((residual_by_risk**2).sum(axis=1), residual_squares * risk_squares)
    return float(np.average(by_origin, weights=at_risk))
