"""How the parameters make each origin's coefficients, and which origins share parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from memarkov.aliases import Array
from memarkov.data.design.formulas import Design
from memarkov.likelihood.layout import LayoutBuilder
from memarkov.likelihood.links import LINKS, Link
from memarkov.likelihood.structure import Structure

FIRST_STATE = -1


@dataclass(frozen=True, eq=False)
class Equation:
    """One origin's model. `mapping @ theta` lists its coefficients by predictor, then by design column."""

    origin: int
    destinations: Array
    mapping: Array

    def coefficients(self, theta: Array) -> Array:
        """Predictors by columns, for one vector of the block's parameters or a stack."""
        return (theta @ self.mapping.T).reshape(*theta.shape[:-1], len(self.destinations) - 1, -1)


@dataclass(frozen=True, eq=False)
class Block:
    """Equations that share parameters. Blocks are fitted apart. `columns` gives each entry's design column."""

    entries: Array
    columns: Array
    equations: list[Equation]
    link: Link


# For each origin: its destinations, and (predictor, design column, coordinate, sign) for each coefficient's parts.
_Spec = dict[int, tuple[Array, list[tuple[Any, Any, Any, float]]]]


def _blocks(spec: _Spec, width: int, link: Link, joined: bool) -> list[Block]:
    blocks = []
    for origins in [list(spec)] if joined and spec else [[origin] for origin in spec]:
        parts = np.array([part for origin in origins for part in spec[origin][1]])
        entries, example = np.unique(parts[:, 2].astype(np.int64), return_index=True)
        equations = []
        for origin in origins:
            destinations, own = spec[origin]
            mapping = np.zeros(((len(destinations) - 1) * width, len(entries)))
            for k, column, entry, sign in own:
                mapping[k * width + column, np.searchsorted(entries, entry)] = sign
            equations.append(Equation(origin, destinations, mapping))
        blocks.append(Block(entries, parts[example, 1].astype(np.int64), equations, link))
    return blocks


def modelled_origins(structure: Structure) -> list[int]:
    return np.flatnonzero(structure.moves.sum(axis=1) > 1).tolist()


def nominal_blocks(
    builder: LayoutBuilder, structure: Structure, design: Design, link: str, reference: int | None
) -> list[Block]:
    """A predictor for each destination but the reference."""
    names, sign, spec = structure.names, -1.0 if link == "neglog" else 1.0, _Spec()
    own, pooled = np.flatnonzero(~design.is_pooled), np.flatnonzero(design.is_pooled)
    if len(pooled) and reference is None:
        raise ValueError(
            "pooled= gives each destination one coefficient from every origin, so all origins need the same reference. "
            f"Pass reference=, such as reference={structure.states[0]!r}."
        )
    for a in modelled_origins(structure):
        allowed = np.flatnonzero(structure.moves[a])
        base = a if reference is None else reference
        if base not in allowed and len(pooled):
            raise ValueError(
                "With pooled=, the reference must be possible from every origin, and it is not from "
                f"{structure.states[a]!r}."
            )
        base = base if base in allowed else a if a in allowed else int(allowed[0])
        spec[a] = np.append(allowed[allowed != base], base), []
        for k, b in enumerate(spec[a][0][:-1]):
            entries = builder.real([f"b[{names[a]},{names[b]},{design.names[c]}]" for c in own])
            spec[a][1].extend((k, c, entry, sign) for c, entry in zip(own, entries, strict=True))
    for b in sorted({b for destinations, _ in spec.values() for b in destinations[:-1]}):
        entries = builder.real([f"pooled[{names[b]},{design.names[c]}]" for c in pooled])
        for destinations, parts in spec.values():
            parts += [
                (k, c, entry, sign)
                for k in np.flatnonzero(destinations[:-1] == b)
                for c, entry in zip(pooled, entries, strict=True)
            ]
    return _blocks(spec, len(design.names), LINKS[link], joined=bool(len(pooled)))


def ordinal_blocks(builder: LayoutBuilder, structure: Structure, design: Design, shared: bool) -> list[Block]:
    """P(destination <= k) = logistic(threshold[k] - shift[origin] - x b), so a positive b favours later states."""
    if "Intercept" not in design.names or design.is_pooled[0]:
        raise ValueError("The thresholds of the ordinal link are its intercepts. Do not remove or pool the intercept.")
    names, origins, spec = structure.names, modelled_origins(structure), _Spec()
    own, pooled = np.flatnonzero(~design.is_pooled)[1:], np.flatnonzero(design.is_pooled)
    if shared and not structure.moves[origins].all():
        raise ValueError(
            "Shared thresholds give every destination a chance, so they allow absorbing= but not forbidden=."
        )
    common = builder.real([f"threshold[{name}]" for name in names[:-1] * (shared and bool(origins))])
    for a in origins:
        destinations = np.flatnonzero(structure.moves[a])
        thresholds = (
            common if shared else builder.real([f"threshold[{names[a]},{names[b]}]" for b in destinations[:-1]])
        )
        shift = builder.real([f"shift[{names[a]}]"] * (shared and a != origins[0]))
        slopes = [
            *zip(own, builder.real([f"b[{names[a]},{design.names[c]}]" for c in own]), strict=True),
            *((0, entry) for entry in shift),
        ]
        spec[a] = destinations, [(k, 0, entry, 1.0) for k, entry in enumerate(thresholds)]
        spec[a][1].extend((k, c, entry, -1.0) for k in range(len(thresholds)) for c, entry in slopes)
    entries = builder.real([f"pooled[{design.names[c]}]" for c in pooled if origins])
    for destinations, parts in spec.values():
        parts += [
            (k, c, entry, -1.0) for k in range(len(destinations) - 1) for c, entry in zip(pooled, entries, strict=True)
        ]
    return _blocks(spec, len(design.names), LINKS["ordinal"], joined=shared or bool(len(pooled)))


def first_state_block(builder: LayoutBuilder, structure: Structure, design: Any) -> Block:
    """A multinomial logit against the first of the states."""
    n, parts = len(structure.states), []
    for k, name in enumerate(structure.names[1:]):
        entries = builder.real([f"initial[{name},{column}]" for column in design.names])
        parts += [(k, c, entry, 1.0) for c, entry in enumerate(entries)]
    return _blocks({FIRST_STATE: (np.roll(np.arange(n), -1), parts)}, len(design.names), LINKS["logit"], joined=True)[0]
