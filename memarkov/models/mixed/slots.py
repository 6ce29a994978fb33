"""Where the parameters of the unit effects lie, and which predictors they shift.

A unit has one *effect* for each destination but a base, or under `by_origin` for each move. Its effects are

    terms @ (its baseline's columns) + loadings @ (its standard normal factors).

The *baseline* is its first state, unless most units' first moves are left out. Then it is the state before its first
fitted move, since that is the state which the likelihood takes as given.
"""

from dataclasses import dataclass, replace

import numpy as np

from memarkov import limits
from memarkov.aliases import Array, Label
from memarkov.arguments import whole_number
from memarkov.likelihood.layout import ZERO, LayoutBuilder, selection, write
from memarkov.models.regression.base import AnyRegression
from memarkov.models.regression.equations import FIRST_STATE, Equation
from memarkov.numerics.arrays import dense
from memarkov.numerics.rank import upper_factor


def default_factors(regression: AnyRegression, n_effects: int) -> int:
    """As many factors as let every destination draw units in its own way."""
    if regression.link == "ordinal":
        return 1
    structure = regression.structure
    is_change = ~np.eye(len(structure.states), dtype=bool)
    n_entered = int(((structure.moves & is_change).any(axis=0) & structure.occurs).sum())
    return min(max(n_entered - 1, 1), n_effects)


def count_factors(regression: AnyRegression, factors: int | None, n_effects: int) -> int:
    """The number of factors: the user's, or else the default."""
    if factors is not None:
        factors = whole_number(factors, "factors")
        if factors > min(limits.UNIT_FACTORS, n_effects):
            raise ValueError(
                f"factors={factors} is too many. The limit is {limits.UNIT_FACTORS}, and each unit has only "
                f"{n_effects} effect(s) for the factors to move."
            )
        return factors
    factors = default_factors(regression, n_effects)
    if factors > limits.UNIT_FACTORS:
        raise ValueError(
            f"{factors + 1} states can be entered, so units can differ in {factors} ways, and the limit is "
            f"{limits.UNIT_FACTORS} factors. Choose factors=, knowing that too few can pass differences between units "
            "off as state dependence. Or merge states, or use FiniteMarkovMixture(transitions=)."
        )
    return factors


def effect_shifts(regression: AnyRegression, by_origin: bool) -> tuple[dict[str, Label], dict[int, Array]]:
    """The effects' labels by name, and for each equation how far each moves its predictors, (predictors, effects)."""
    names = regression.structure.names
    n = len(names)
    equations = {origin: equation for origin, (_, equation) in regression.equations.items()}
    moves = [equation for origin, equation in equations.items() if origin >= 0]
    is_ordinal = regression.link == "ordinal"
    # How much each effect favours each destination from each origin. Under the ordinal link, it favours later ones.
    favours = []
    labels: dict[str, Label] = {}
    states = regression.structure.states
    for origins in ([equation] for equation in moves) if by_origin else [moves]:
        is_own = np.isin(np.arange(n), [equation.origin for equation in origins])[:, None]
        own = [("later", "later", np.arange(n))]
        if not is_ordinal:
            own = [(names[b], states[b], np.arange(n) == b) for b in _loading_destinations(regression, origins)]
        origin = origins[0].origin
        for name, label, by_destination in own:
            favours.append(is_own * by_destination)
            labels |= {f"{names[origin]},{name}": (states[origin], label)} if by_origin else {name: label}
    table = np.stack(favours, axis=-1).astype(float)

    shifts = {}
    for origin, equation in equations.items():
        # The last digit of an opening origin is its last state.
        favoured = table[abs(origin) % n, equation.destinations]
        if origin == FIRST_STATE:
            shifts[origin] = np.zeros_like(favoured[:-1])
        elif is_ordinal and origin >= 0:
            shifts[origin] = -np.sign(favoured[1:] - favoured[:-1])
        else:
            shifts[origin] = favoured[:-1] - favoured[-1]
    return labels, shifts


def _loading_destinations(regression: AnyRegression, equations: list[Equation]) -> list[int]:
    """The destinations of some equations, less a base: their reference if they share one, and else the first."""
    occurs = regression.structure.occurs
    destinations = sorted(
        {state for equation in equations for state in equation.destinations.tolist() if occurs[state]}
    )
    references = {int(equation.destinations[-1]) for equation in equations}
    base = references.pop() if len(references) == 1 else None
    if base not in destinations:
        base = next(state for state in [*(equation.origin for equation in equations), *destinations] if occurs[state])
    return [state for state in destinations if state != base]


@dataclass(frozen=True, eq=False)
class EffectSlots:
    """The coordinates that follow the regression's.

    Attributes
    ----------
    names, labels : lists
        The effects as they appear in the parameters' names, and in tables.
    shifts : dict
        As from `effect_shifts`.
    first_columns : array (columns, states)
        The columns of a unit with each baseline.
    terms : slots (effects, columns)
    loadings : slots (effects, factors)
        They are zero above the diagonal, since a rotation of the factors changes nothing.
    """

    names: list[str]
    labels: list[Label]
    shifts: dict[int, Array]
    first_columns: Array
    terms: Array
    loadings: Array

    @classmethod
    def lay_out(
        cls,
        builder: LayoutBuilder,
        regression: AnyRegression,
        factors: int | None,
        by_origin: bool,
        first_state: bool,
        baseline_shares: Array,
    ) -> "EffectSlots":
        """Add the effects' parameters to a builder that has the regression's. `baseline_shares` is (states,)."""
        by_name, shifts = effect_shifts(regression, by_origin)
        names = list(by_name)
        n_factors = count_factors(regression, factors, len(names))
        structure = regression.structure
        # Whoever starts in a state without a choice, and stays there, says nothing of its term.
        shares = baseline_shares * (structure.moves.sum(axis=1) > structure.moves.diagonal())
        later = np.flatnonzero(shares)[1:] if first_state else np.zeros(0, dtype=np.int64)
        is_own = later[:, None] == np.arange(len(shares))
        # A state in which no fitted unit started gets the mean of the terms.
        first_columns = np.where(shares > 0, is_own, shares[later, None] / shares.sum())

        terms = np.zeros((len(names), len(later)), dtype=np.int64)
        for effect, name in enumerate(names):
            terms[effect] = builder.real([f"first_state[{name},{structure.names[state]}]" for state in later])
        loadings = np.full((len(names), n_factors), ZERO)
        for effect, name in enumerate(names):
            labels = [f"loading[{name},{factor + 1}]" for factor in range(min(effect + 1, n_factors))]
            loadings[effect, : len(labels)] = builder.real([f"sd[{name}]"] if len(names) == 1 else labels)
        return cls(names, list(by_name.values()), shifts, first_columns, terms, loadings)

    @property
    def n_factors(self) -> int:
        return self.loadings.shape[1]

    def means(self, x: Array) -> Array:
        """The mean effects (effects, states) of the units with each baseline."""
        return x[self.terms] @ self.first_columns

    def spread(self, loadings: Array) -> Array:
        """How far each factor of some loadings moves the predictors, or the difference of two, at most: (factors,)."""
        widest = np.zeros(self.n_factors)
        for shifts in self.shifts.values():
            moved = np.vstack([shifts @ loadings, np.zeros(self.n_factors)])
            widest = np.maximum(widest, np.ptp(moved, axis=0))
        return widest

    def with_loadings(self, x: Array, loadings: Array) -> Array:
        """`x` with the law that any `loadings` (effects, up to so many factors) give.

        None is then negative on the diagonal, and the factors that are not needed come last.
        """
        lower = np.zeros(self.loadings.shape)
        if loadings.size:
            upper = upper_factor(loadings.T)
            lower[:, : len(upper)] = upper.T * np.where(upper.diagonal() < 0, -1, 1)
        x = x.copy()
        write(x, self.loadings, lower)
        return x

    def extended(self, equation: Equation, entries: Array, size: int) -> Equation:
        """An equation whose block has these `entries`, in all `size` coordinates and with the effects' columns."""
        of_design = equation.mapping_by_predictor @ dense(selection(entries, size))
        slots = np.hstack([self.terms, self.loadings])
        by_effect = dense(selection(slots.ravel(), size)).reshape(*slots.shape, size)
        of_effects = np.tensordot(self.shifts[equation.origin], by_effect, 1)
        return replace(equation, mapping=np.concatenate([of_design, of_effects], axis=1).reshape(-1, size))
