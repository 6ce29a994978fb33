"""From one of Di Cecco's parameterisations of a binary law to another, on plain arrays.

Throughout, k counts the stays in state 0 and r those in state 1. `p` has the probability of one sequence in each
cell. In a mixture of chains, m[k, r] = E[p00^k p11^r], and Cov[k, r] is the same moment about the two means.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from memarkov.aliases import Array
from memarkov.exchangeable.cells import BinaryCells, Expansion, binary_cells


class SimplePaths(NamedTuple):
    """The probabilities that a sequence begins with at most one switch.

    Attributes
    ----------
    runs : array (first states, k, r)
        The paper's w[i, k, r]: start in i and switch once. Where the stays in i fill the whole length, it is the
        probability of never switching.
    stays : array (first states, length)
        Start in i and stay so many times. With no stay, it is the probability of starting in i.
    """

    runs: Array
    stays: Array


def marginals(cells: BinaryCells, p: Array) -> Iterator[tuple[BinaryCells, Array]]:
    """The cells and p at each length, from the full one down (equation 3)."""
    yield cells, p
    while cells.length > 1:
        p = cells.shortening @ p
        cells = binary_cells(cells.length - 1)
        yield cells, p


def simple_paths(cells: BinaryCells, p: Array) -> SimplePaths:
    """The `SimplePaths` of a law, from its p of shape (cells,) (equation 4)."""
    runs = np.zeros((2, cells.length, cells.length))
    stays = np.zeros((2, cells.length))
    first = np.arange(2)
    for shorter, shorter_p in marginals(cells, p):
        k = np.arange(shorter.length - 1)
        r = k[::-1]
        runs[:, k, r] = shorter_p[shorter.locate(first[:, None], switches=1, n00=k)]
        stays[:, shorter.length - 1] = shorter_p[shorter.locate(first, switches=0, n00=0)]
    runs[0, -1, 0] = stays[0, -1]
    runs[1, 0, -1] = stays[1, -1]
    return SimplePaths(runs, stays)


def p_from_runs(cells: BinaryCells, runs: Array) -> Array:
    """Equation 5.

    Parameters
    ----------
    cells : BinaryCells
    runs : array (first states, k, r)
        As in `SimplePaths`.

    Returns
    -------
    array (cells,)
    """
    p = np.empty(len(cells))
    p[cells.locate(first=0, switches=0, n00=0)] = runs[0, -1, 0]
    p[cells.locate(first=1, switches=0, n00=0)] = runs[1, 0, -1]
    for first in (0, 1):
        differences = runs[first]
        for switches in range(1, cells.length):
            k = np.arange(cells.length - switches)
            r = k[::-1]
            p[cells.locate(first, switches, k)] = differences[k, r]
            # To leave a state is not to stay once more. So each further switch is one more difference, along
            # the stays in the state that it leaves.
            current_state = (first + switches) % 2
            differences = -np.diff(differences, axis=current_state)
    return p


def moments_from_paths(paths: SimplePaths) -> Array:
    """m[k, r], by the recursion of equation 8: m[k + 1, r] = m[k, r] - w[0, k, r] / P(first state is 0).

    Returns
    -------
    array (length, length)
        Only the entries with k + r < length have a meaning.
    """
    q0, q1 = paths.stays[:, 0]
    if q0 == 0 or q1 == 0:
        raise ValueError("m and Cov need both first states to be possible.")
    moments_of_p11 = paths.stays[1] / q1
    runs_with_fewer_stays = np.zeros_like(paths.runs[0])
    runs_with_fewer_stays[1:] = paths.runs[0, :-1].cumsum(axis=0)
    return moments_of_p11 - runs_with_fewer_stays / q0


def runs_from_moments(moments: Array, q1: float, i: Array, k: Array, r: Array) -> Array:
    """Equations 6 and 7: w[0, k, r] = (1 - q1) (m[k, r] - m[k + 1, r]), and likewise from state 1.

    Parameters
    ----------
    moments : array (length, length)
    q1 : float
        The probability that the first state is 1.
    i, k, r : arrays (runs,)
        The runs that are wanted.

    Returns
    -------
    array (runs,)
    """
    # The border only keeps the index in range for the two runs that never switch.
    bordered = np.pad(moments, (0, 1))
    one_more_stay = np.where(i == 0, bordered[k + 1, r], bordered[k, r + 1])
    has_switch = k + r < len(moments) - 1
    given_first = moments[k, r] - np.where(has_switch, one_more_stay, 0)
    return np.where(i == 0, 1 - q1, q1) * given_first


def cov_from_moments(moments: Array) -> Array:
    """Cov[k, r], by the binomial theorem in each of the two probabilities (equation 10).

    Parameters
    ----------
    moments : array (length, length)

    Returns
    -------
    array (length, length)
        Only the entries with k + r < length have a meaning.
    """
    length = len(moments)
    if length == 1:
        # There is no move, and so no mean.
        return moments
    orders = np.arange(length)
    known = np.where(orders[:, None] + orders < length, moments, 0)
    return _centring(moments[1, 0], length) @ known @ _centring(moments[0, 1], length).T


def _centring(mean: float, length: int) -> Array:
    """Row k has the coefficient of each power of x in (x - mean)^k."""
    k = np.arange(length)[:, None]
    power = np.arange(length)
    return np.rint(special.comb(k, power)) * (-mean) ** np.maximum(k - power, 0)


def p_from_cov(cells: BinaryCells, cov: Array, k: Array, r: Array, *, m10: float, m01: float, q1: float) -> Array:
    """Equation 11, in the form that `Expansion` describes.

    Parameters
    ----------
    cells : BinaryCells
    cov, k, r : arrays (terms,)
        The Cov[k, r] that are not zero, Cov[0, 0] = 1 among them.
    m10, m01 : float
        The mean probabilities of staying in 0 and of staying in 1.
    q1 : float
        The probability that the first state is 1.

    Returns
    -------
    array (cells,)
    """
    initial = [1 - q1, q1]
    matrix = [[m10, 1 - m10], [1 - m01, m01]]
    event_probabilities = np.append(initial, matrix).astype(float)
    under_chain = (event_probabilities**cells.table).prod(axis=1)
    expansion_0 = Expansion(cells.n00, cells.n01, k.max())
    expansion_1 = Expansion(cells.n11, cells.n10, r.max())
    coefficients = expansion_0(m10)[k] * expansion_1(m01)[r]
    return under_chain * (cov @ coefficients)
