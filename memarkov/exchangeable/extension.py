"""The linear programme that extends a binary law to a greater length."""

import numpy as np
from scipy import optimize, sparse

from memarkov import limits
from memarkov.aliases import Array
from memarkov.exchangeable.cells import BinaryCells, binary_cells

# The solver drops entries below 1e-9, so the matrix is scaled up by this and the right side by its square.
_SCALE = 1e3


def nearest_extension(cells: BinaryCells, w: Array, length: int) -> tuple[float, Array]:
    """The longer law whose start is nearest to a given law.

    Let A hold the probability of each short cell given each long one. The programme minimises the sum of
    `under + over`, subject to A x + under - over = w and sum(x) = sum(w), with no unknown negative.

    Parameters
    ----------
    cells : BinaryCells
    w : array (cells,)
        The probability of each cell.
    length : int
        The length to extend to.

    Returns
    -------
    distance : float
        The total variation distance between A x and w.
    x : array (longer cells,)
        The probability of each cell at that length.
    """
    longer = binary_cells(length)
    n_entries = len(cells) * len(longer)
    if n_entries > limits.EXTENSION_PROGRAMME_ENTRIES:
        raise ValueError(
            f"The programme would have {n_entries:,} entries, and the limit is {limits.EXTENSION_PROGRAMME_ENTRIES:,}."
        )
    # Read from the right: from w to p at the greater length, down one step at a time, and from p back to w.
    given_longer = sparse.diags_array(cells.whittle)
    for step in range(cells.length + 1, length + 1):
        given_longer = given_longer @ binary_cells(step).shortening
    given_longer = given_longer @ sparse.diags_array(_SCALE / longer.whittle)

    slack = sparse.eye_array(len(cells))
    n_slacks = 2 * len(cells)
    matches_w = sparse.hstack([given_longer, slack, -slack])
    matches_total = np.append(np.full(len(longer), _SCALE), np.zeros(n_slacks))
    equations = sparse.vstack([matches_w, matches_total[None]])
    right_side = _SCALE**2 * np.append(w, w.sum())
    cost = np.append(np.zeros(len(longer)), np.ones(n_slacks))
    solution = optimize.linprog(cost, A_eq=equations, b_eq=right_side, method="highs")
    if not solution.success:
        raise RuntimeError(f"The linear programme was not solved: {solution.message}")

    x = np.maximum(solution.x[: len(longer)], 0)
    distance = max(solution.fun, 0) / (2 * _SCALE**2)
    return distance, x / x.sum()
