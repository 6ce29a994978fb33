"""How many of a hidden chain's parameters the distribution of short sequences can determine.

Counting the possible sequences is not enough. Three observations of three states have 26 free probabilities, and still
determine only 22 of the 23 parameters of four hidden states. So this takes the rank of the Jacobian at a random point,
which is its rank almost everywhere.
"""

import numpy as np

from memarkov.aliases import Array
from memarkov.arguments import reproducible
from memarkov.models.hidden.slots import Tables

# With more parameters than this, the rank would take longer than the fit.
_MOST_PARAMETERS = 1_000
_SMALLEST_SINGULAR_VALUE = 1e-11


def n_parameters(allowed: Tables) -> int:
    """The number of free probabilities under some masks."""
    return sum(int(np.maximum(table.sum(axis=1) - 1, 0).sum()) for table in allowed)


def n_determined(allowed: Tables, n_free: int, length: int, conditional: bool) -> int:
    """How many of those the sequences of some length determine. The first `n_free` hidden states are free."""
    size = n_parameters(allowed)
    # Twice as many steps as hidden states show all that any length does.
    length = min(length, 2 * n_free + 2)
    if size > _MOST_PARAMETERS or _is_long_enough(allowed, n_free, length, conditional):
        return size
    jacobian = _jacobian(allowed, length, conditional, 2 * size)
    singular_values = np.linalg.svd(jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True), compute_uv=False)
    return int(np.count_nonzero(singular_values > _SMALLEST_SINGULAR_VALUE * singular_values[0]))


def _is_long_enough(allowed: Tables, n_free: int, length: int, conditional: bool) -> bool:
    """Whether, around some step, the past and the future can each take as many forms as there are free states."""
    n_seen = int(allowed.emissions[0].sum())
    n_first = int(allowed.opening[:, 0].sum()) if conditional else n_seen
    forms = [min(n_first * n_seen ** (step - 1), n_seen ** (length - 1 - step)) for step in range(1, length - 1)]
    return max(forms, default=1) >= n_free


def _phases(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Random complex numbers of modulus 1. Products of these stay far better conditioned than those of chances."""
    return np.exp(2j * np.pi * rng.random(shape))


def _random_table(mask: Array, rng: np.random.Generator) -> Array:
    """A table whose rows sum to 1 over a mask."""
    sizes = np.maximum(mask.sum(axis=1, keepdims=True), 1)
    table = mask * _phases(mask.shape, rng) / np.sqrt(sizes)
    return np.asarray(table + mask * (1 - table.sum(axis=1, keepdims=True)) / sizes)


def _jacobian(allowed: Tables, length: int, conditional: bool, n_rows: int) -> Array:
    """The slopes (rows, entries) of random combinations of the sequences' probabilities, within the simplices.

    Each combination weighs a sequence by a product of one random number for each step and seen state.
    """
    rng = reproducible(None)
    opening, moves, emissions = (_random_table(mask, rng) for mask in allowed)
    of_openings = _phases((n_rows, len(opening)), rng)
    evidence = _phases((length, n_rows, emissions.shape[1]), rng)
    shows = evidence @ emissions.T
    if conditional:
        evidence[0] = 0
        shows[0] = 1
    alphas = [of_openings @ opening]
    betas = [np.ones(shows[0].shape)]
    for step in range(1, length):
        alphas.append((alphas[-1] * shows[step - 1]) @ moves)
        betas.insert(0, (betas[0] * shows[-step]) @ moves.T)
    alpha = np.array(alphas)
    beta = np.array(betas)
    slopes = Tables(
        np.einsum("ro,rh->roh", of_openings, shows[0] * beta[0]),
        np.einsum("trg,trh->rgh", (alpha * shows)[:-1], (shows * beta)[1:]),
        np.einsum("trh,trs->rhs", alpha * beta, evidence),
    )
    columns = []
    for slope, mask in zip(slopes, allowed, strict=True):
        of_first = slope[:, np.arange(len(mask)), mask.argmax(axis=1)]
        columns.append((slope - of_first[..., None])[:, mask])
    return np.hstack(columns)
