"""Which models nest in which, and whether on a boundary."""

from typing import Any

import numpy as np

from memarkov.models.additive.model import AdditiveME
from memarkov.models.beta.model import MatrixBetaMixture
from memarkov.models.chain import MarkovChain
from memarkov.models.classes.model import FiniteMarkovMixture
from memarkov.models.classes.mover_stayer import MoverStayer
from memarkov.models.classes.nonparametric import NonparametricMixture
from memarkov.models.regression.embedding import embed
from memarkov.models.regression.model import RegressionTPM
from memarkov.models.saturated import SaturatedME

INTERIOR, BOUNDARY = "interior", "boundary"


def is_plain_chain(model: Any) -> bool:
    if isinstance(model, RegressionTPM):
        free_rows = not model.design.is_pooled.any() and model.options["thresholds"] != "shared"
        return model.design.names == ["Intercept"] and free_rows and not model._columns
    if isinstance(model, AdditiveME):
        return not model.terms and not model.by_start
    return model.order == 1 if isinstance(model, MarkovChain) else getattr(model, "n_components", 0) == 1


def nesting(small: Any, large: Any) -> str | None:
    """Where the small model lies in the large one, or None if it does not."""
    order = [large.panel.states.index(state) for state in small.panel.states if state in large.panel.states]
    if len(order) != len(large.panel.states) or len(order) != len(small.panel.states):
        return None
    ours, theirs = small.structure.allowed, large.structure.allowed[np.ix_(order, order)]
    where = None if (ours & ~theirs).any() else _family_nesting(small, large)
    return BOUNDARY if where and (ours != theirs).any() else where


def _family_nesting(small: Any, large: Any) -> str | None:
    chain = is_plain_chain(small)
    mixture = isinstance(small, FiniteMarkovMixture | MatrixBetaMixture | MoverStayer) and not small._columns
    match large:
        case MarkovChain():
            return INTERIOR if chain or (isinstance(small, MarkovChain) and small.order <= large.order) else None
        case RegressionTPM():
            return INTERIOR if _regression_nests(small, large) else None
        case AdditiveME():
            return INTERIOR if chain or (isinstance(small, AdditiveME) and _terms_nest(small, large)) else None
        case SaturatedME():
            regular = chain or isinstance(small, AdditiveME) or (mixture and not isinstance(small, MoverStayer))
            return (
                INTERIOR
                if regular
                else BOUNDARY
                if small._is_exchangeable and small.order == 1 and not small._columns
                else None
            )
        case NonparametricMixture():
            return BOUNDARY if chain or mixture else None
        case FiniteMarkovMixture() if isinstance(small, FiniteMarkovMixture) and not chain:
            terms = [set(m.membership.term_names) if m.membership else {"Intercept"} for m in (small, large)]
            nested = (
                small.n_components <= large.n_components
                and small.shared_initial >= large.shared_initial
                and terms[0] <= terms[1]
            )
            return None if not nested else INTERIOR if small.n_components == large.n_components else BOUNDARY
        case FiniteMarkovMixture() if isinstance(small, MoverStayer):
            return BOUNDARY if large.n_components > 1 and not large.shared_initial else None
    return BOUNDARY if chain or type(small) is type(large) else None


def _terms_nest(small: AdditiveME, large: AdditiveME) -> bool:
    terms = (
        [(*start, *term) for term in small.terms for start in large.starts]
        if large.by_start > small.by_start
        else small.terms
    )
    return small.by_start <= large.by_start and set(terms) <= set(large.terms) and small.length == large.length


def _regression_nests(small: Any, large: RegressionTPM) -> bool:
    """Whether the large model can reproduce any predictors of the small one, on the observed transitions."""
    if is_plain_chain(small):
        return embed(None, large) is not None
    if not isinstance(small, RegressionTPM) or small.panel.states != large.panel.states:
        return False
    links = {small.link, large.link}
    if (len(links) > 1 and links != {"log", "neglog"}) or not small._equations.keys() <= large._equations.keys():
        return False
    destinations = [
        (ours.destinations, large._equations[a][1].destinations) for a, (_, ours) in small._equations.items()
    ]
    if all(len(ours) == len(theirs) for ours, theirs in destinations):
        return embed(small, large) is not None
    # The small model forbids more moves, so its predictors are only limits of the large one's.
    same_reference = all(ours[-1] == theirs[-1] for ours, theirs in destinations)
    return same_reference and set(small.design.term_names) <= set(large.design.term_names)
