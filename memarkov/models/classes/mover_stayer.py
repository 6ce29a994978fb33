"""The mover-stayer model."""

from collections.abc import Sequence

import numpy as np

from memarkov.aliases import Label, UserValue
from memarkov.arguments import check_size
from memarkov.base.interface import ModelInterface, Nesting
from memarkov.data.panel import Panel
from memarkov.models.classes.results import MixtureResults
from memarkov.models.classes.searched import SearchedMixture
from memarkov.models.classes.slots import ClassRules


class MoverStayer(SearchedMixture[MixtureResults["MoverStayer"]]):
    """Two classes: "stayer", who never leave their first state, and "mover", who follow one chain.

    Each class has its own distribution of the first state. In a conditional fit, the parameters are the
    shares of stayers among those who start in each state.

    Parameters
    ----------
    panel : Panel
    conditional, absorbing, forbidden, gaps, exact_entry, followed_until
        As in `MarkovChain`. Those who start in an absorbing state count as movers, since the two classes
        are the same there.

    Examples
    --------
    >>> import memarkov as mm
    >>> panel = mm.Panel.from_long(mm.datasets.load_union(), "union", unit="nr", time="year")
    >>> mm.MoverStayer(panel).fit().shares.index.tolist()
    ['mover', 'stayer']
    """

    results_class = MixtureResults
    takes_sets = True
    works_without_data = True

    def __init__(
        self,
        panel: Panel,
        *,
        conditional: bool = False,
        absorbing: Sequence[Label] | None = None,
        forbidden: Sequence[tuple[Label, Label]] | None = None,
        gaps: str = "exact",
        exact_entry: Sequence[Label] | None = None,
        followed_until: UserValue = None,
    ) -> None:
        super().__init__(
            panel,
            conditional=conditional,
            absorbing=absorbing,
            forbidden=forbidden,
            gaps=gaps,
            exact_entry=exact_entry,
            followed_until=followed_until,
        )
        if panel.has_data and self.timeline.panel.max_length < 3:
            raise ValueError("Stayers can be told from movers only in sequences of three or more states.")
        moves = self.structure.moves
        n = len(panel.states)
        check_size(n * n, "Merge rare states.")
        can_stay = moves.diagonal() & (moves.sum(axis=1) > 1)
        if not can_stay.any():
            raise ValueError("No state allows both staying and leaving, so there are no stayers to estimate.")
        self._lay_out([ClassRules("mover"), ClassRules("stayer", moves=np.eye(n, dtype=bool), starts=can_stay)])

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        return Nesting.BOUNDARY if smaller.is_plain_chain or isinstance(smaller, MoverStayer) else None
