"""How the parameters make each origin's coefficients, and which origins share parameters.

An origin with m + 1 destinations has m linear predictors, each with a coefficient for every column of the design.
Those coefficients are linear in `theta`, the parameters of the origin's block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.formulas import Design
from memarkov.data.design.transitions import opening_states
from memarkov.likelihood.layout import LayoutBuilder
from memarkov.likelihood.links import LINKS, Link, Ordinal
from memarkov.likelihood.structure import Structure
from memarkov.report.text import listing

# The origin of the equation that models the first state.
FIRST_STATE = -1
# The column of a design that has an intercept.
INTERCEPT = 0


@dataclass(frozen=True, eq=False)
class Equation:
    """One origin's model.

    Attributes
    ----------
    origin : int
        A state, `FIRST_STATE`, or an `opening_origin`. The last two are negative.
    destinations : int array (predictors + 1,)
        The states that can follow. The last is the reference, which has no predictor.
    mapping : array (predictors * columns, parameters)
        `mapping @ theta` lists the coefficients by predictor, and within that by design column.
    link : Link
    """

    origin: int
    destinations: Array
    mapping: Array
    link: Link

    @property
    def n_predictors(self) -> int:
        return len(self.destinations) - 1

    @property
    def mapping_by_predictor(self) -> Array:
        """The mapping as an array (predictors, columns, parameters)."""
        return self.mapping.reshape(self.n_predictors, -1, self.mapping.shape[1])

    def coefficients(self, theta: Array) -> Array:
        """An array (..., predictors, columns), from the block's parameters (..., parameters)."""
        flat = theta @ self.mapping.T
        return flat.reshape(*theta.shape[:-1], self.n_predictors, -1)


@dataclass(frozen=True, eq=False)
class Block:
    """Equations that share parameters. Different blocks share none, so only gaps keep them from being fitted apart.

    Attributes
    ----------
    entries : int array (parameters,)
        Where the block's parameters lie among the model's coordinates: `theta = x[entries]`.
    columns : int array (parameters,)
        The design column on which each parameter acts.
    equations : list of Equation
    """

    entries: Array
    columns: Array
    equations: list[Equation]

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        """Several blocks as one, with their parameters in turn."""
        entries = np.concatenate([block.entries for block in blocks])
        equations = []
        for block in blocks:
            to_own = block.entries[:, None] == entries
            equations += [replace(equation, mapping=equation.mapping @ to_own) for equation in block.equations]
        return cls(entries, np.concatenate([block.columns for block in blocks]), equations)

    @property
    def moves(self) -> list[Equation]:
        """The equations that follow the formula. The others model a unit's first states, as logits."""
        return [equation for equation in self.equations if equation.origin >= 0]

    @property
    def link(self) -> Link:
        """That of the moves, if it has any."""
        return (self.moves or self.equations)[0].link

    @property
    def threshold_steps(self) -> Array:
        """For the ordinal link: each threshold's mapping less the next one's, an array (steps, columns, parameters)."""
        mappings = [equation.mapping_by_predictor for equation in self.moves]
        return np.vstack([own[:-1] - own[1:] for own in mappings])

    @cached_property
    def can_cross(self) -> bool:
        """Whether the covariates can put an origin's thresholds out of order."""
        if not isinstance(self.link, Ordinal):
            return False
        return bool(self.threshold_steps[:, INTERCEPT + 1 :].any())


class _Contribution(NamedTuple):
    """The coefficient of one `predictor` on one design `column` includes `sign * x[entry]`."""

    predictor: int
    column: int
    entry: int
    sign: float


class _Draft(NamedTuple):
    """An equation whose coefficients are still being put together, in terms of the model's coordinates."""

    origin: int
    destinations: Array
    contributions: list[_Contribution]

    @property
    def predictors(self) -> range:
        return range(len(self.destinations) - 1)

    def add(self, predictor: int, columns: Array, entries: Array, sign: float) -> None:
        """Let each of `entries` act on one predictor, through the matching one of `columns`."""
        for column, entry in zip(columns.tolist(), entries.tolist(), strict=True):
            self.contributions.append(_Contribution(predictor, column, entry, sign))


def _block(drafts: list[_Draft], n_columns: int, link: Link) -> Block:
    column_of = {part.entry: part.column for draft in drafts for part in draft.contributions}
    entries = sorted(column_of)
    position_of = {entry: position for position, entry in enumerate(entries)}
    equations = []
    for draft in drafts:
        mapping = np.zeros((len(draft.predictors), n_columns, len(entries)))
        for part in draft.contributions:
            mapping[part.predictor, part.column, position_of[part.entry]] = part.sign
        equations.append(Equation(draft.origin, draft.destinations, mapping.reshape(-1, len(entries)), link))
    columns = [column_of[entry] for entry in entries]
    return Block(np.array(entries, dtype=np.int64), np.array(columns, dtype=np.int64), equations)


def _blocks(drafts: list[_Draft], design: Design, link: Link, share_parameters: bool) -> list[Block]:
    """One block for all the origins if they share parameters, and otherwise one for each."""
    n_columns = len(design.names)
    if share_parameters and drafts:
        return [_block(drafts, n_columns, link)]
    return [_block([draft], n_columns, link) for draft in drafts]


def _origins_with_a_choice(structure: Structure) -> list[int]:
    return np.flatnonzero(structure.moves.sum(axis=1) > 1).tolist()


def nominal_blocks(
    builder: LayoutBuilder, structure: Structure, design: Design, link: str, reference: int | None
) -> list[Block]:
    """The blocks of the moves, with a predictor z b for each destination but the reference.

    Parameters
    ----------
    builder : LayoutBuilder
        The parameters are added to it: each origin's own, and then the pooled ones.
    structure : Structure
    design : Design
    link : {"logit", "probit", "log", "neglog"}
        Under "neglog" the predictor is -z b.
    reference : int or None
        None means staying put.
    """
    names = structure.names
    sign = -1.0 if link == "neglog" else 1.0
    own_columns = np.flatnonzero(~design.is_pooled)
    pooled_columns = np.flatnonzero(design.is_pooled)
    has_pooled = len(pooled_columns) > 0
    if link == "probit":
        _check_two_destinations(structure)
    if has_pooled:
        _check_common_reference(structure, reference)

    drafts = []
    for origin in _origins_with_a_choice(structure):
        draft = _Draft(origin, _reference_last(structure, origin, reference), [])
        for predictor, destination in enumerate(draft.destinations[:-1]):
            labels = [f"b[{names[origin]},{names[destination]},{design.names[column]}]" for column in own_columns]
            draft.add(predictor, own_columns, builder.real(labels), sign)
        drafts.append(draft)

    if has_pooled:
        modelled = {destination for draft in drafts for destination in draft.destinations[:-1]}
        for destination in sorted(modelled):
            entries = builder.real([f"pooled[{names[destination]},{design.names[c]}]" for c in pooled_columns])
            for draft in drafts:
                for predictor in np.flatnonzero(draft.destinations[:-1] == destination).tolist():
                    draft.add(predictor, pooled_columns, entries, sign)
    return _blocks(drafts, design, LINKS[link], share_parameters=has_pooled)


def _check_two_destinations(structure: Structure) -> None:
    too_many = np.flatnonzero(structure.moves.sum(axis=1) > 2)
    if len(too_many):
        origins = listing(repr(structure.states[origin]) for origin in too_many)
        raise ValueError(
            f"The probit link is for two destinations, and there are more from {origins}. Use link='logit', or "
            "link='ordinal' for ordered states, or list the moves that cannot happen in forbidden=."
        )


def _check_common_reference(structure: Structure, reference: int | None) -> None:
    if reference is None:
        raise ValueError(
            "pooled= gives each destination one coefficient from every origin, so all origins need the same reference. "
            f"Pass reference=, such as reference={structure.states[0]!r}."
        )
    for origin in _origins_with_a_choice(structure):
        if not structure.moves[origin, reference]:
            raise ValueError(
                "With pooled=, the reference must be possible from every origin, and it is not from "
                f"{structure.states[origin]!r}."
            )


def _reference_last(structure: Structure, origin: int, reference: int | None) -> Array:
    """An origin's destinations. A reference that is forbidden gives way to staying put, or else to the first."""
    allowed = np.flatnonzero(structure.moves[origin])
    if reference is not None and reference in allowed:
        last = reference
    elif origin in allowed:
        last = origin
    else:
        last = int(allowed[0])
    return np.append(allowed[allowed != last], last)


def ordinal_blocks(builder: LayoutBuilder, structure: Structure, design: Design, shared: bool) -> list[Block]:
    """The blocks of the moves, with P(destination <= k) = logistic(threshold[k] - shift[origin] - z b).

    So a positive b favours later states. A nonproportional column has a b for each threshold k.

    Parameters
    ----------
    builder : LayoutBuilder
        The parameters are added to it.
    structure : Structure
    design : Design
    shared : bool
        Whether there is one set of thresholds, which each origin but the first shifts. Otherwise each origin has its
        own thresholds and no shift.
    """
    if "Intercept" not in design.names or design.is_pooled[INTERCEPT]:
        raise ValueError("The thresholds of the ordinal link are its intercepts. Do not remove or pool the intercept.")
    origins = _origins_with_a_choice(structure)
    if shared and not structure.moves[origins].all():
        raise ValueError(
            "Shared thresholds give every destination a chance, so they allow absorbing= but not forbidden=."
        )
    if not origins:
        return []
    names = structure.names
    own_columns = np.flatnonzero(~design.is_pooled)
    slope_columns = own_columns[own_columns != INTERCEPT]
    pooled_columns = np.flatnonzero(design.is_pooled)

    if shared:
        thresholds = builder.real([f"threshold[{name}]" for name in names[:-1]])
    drafts = []
    for origin in origins:
        draft = _Draft(origin, np.flatnonzero(structure.moves[origin]), [])
        if not shared:
            thresholds = builder.real([f"threshold[{names[origin]},{names[b]}]" for b in draft.destinations[:-1]])
        for predictor, entry in enumerate(thresholds.tolist()):
            draft.contributions.append(_Contribution(predictor, INTERCEPT, entry, 1.0))
        if shared and origin != origins[0]:
            _subtract_from_thresholds(draft, np.array([INTERCEPT]), builder.real([f"shift[{names[origin]}]"]))
        _add_ordinal_slopes(builder, [draft], f"b[{names[origin]},", slope_columns, design, names)
        drafts.append(draft)

    _add_ordinal_slopes(builder, drafts, "pooled[", pooled_columns, design, names)
    return _blocks(drafts, design, LINKS["ordinal"], share_parameters=shared or len(pooled_columns) > 0)


def _add_ordinal_slopes(
    builder: LayoutBuilder, drafts: list[_Draft], opening: str, columns: Array, design: Design, state_names: list[str]
) -> None:
    """Add the slopes of some `columns`, which all of `drafts` share. Their names begin with `opening`."""
    # Origins may have different destinations, so a threshold is known by the state below it and not by its position.
    states_below = sorted({state for draft in drafts for state in draft.destinations[:-1].tolist()})
    for column in columns[:, None]:
        name = design.names[column.item()]
        if not design.is_nonproportional[column.item()]:
            entry = builder.real([f"{opening}{name}]"])
            for draft in drafts:
                _subtract_from_thresholds(draft, column, entry)
            continue
        for state in states_below:
            entry = builder.real([f"{opening}>{state_names[state]},{name}]"])
            for draft in drafts:
                for predictor in np.flatnonzero(draft.destinations[:-1] == state).tolist():
                    draft.add(predictor, column, entry, -1.0)


def _subtract_from_thresholds(draft: _Draft, columns: Array, entries: Array) -> None:
    for predictor in draft.predictors:
        draft.add(predictor, columns, entries, -1.0)


def first_state_block(builder: LayoutBuilder, structure: Structure, design: Design) -> Block:
    """A multinomial logit for the first state, against the first of the states. It adds its parameters to `builder`."""
    states = np.arange(len(structure.states))
    columns = np.arange(len(design.names))
    draft = _Draft(FIRST_STATE, np.append(states[1:], states[0]), [])
    for predictor, state in enumerate(structure.names[1:]):
        entries = builder.real([f"initial[{state},{name}]" for name in design.names])
        draft.add(predictor, columns, entries, 1.0)
    return _block([draft], len(columns), LINKS["logit"])


def opening_blocks(builder: LayoutBuilder, structure: Structure, origins: list[int]) -> list[Block]:
    """For some `opening_origin`s, the free log-odds of each next state against staying. It adds them to `builder`.

    With the first state's, they give the opening history a free joint distribution.
    """
    names = structure.names
    blocks = []
    for origin in origins:
        states = opening_states(origin, len(names))
        draft = _Draft(origin, _reference_last(structure, states[-1], None), [])
        so_far = ",".join(names[state] for state in states)
        for predictor, destination in enumerate(draft.destinations[:-1]):
            draft.add(predictor, np.array([INTERCEPT]), builder.real([f"opening[{so_far},{names[destination]}]"]), 1.0)
        if draft.contributions:
            blocks.append(_block([draft], 1, LINKS["logit"]))
    return blocks
