"""The regression with normal unit effects."""

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from memarkov.base.interface import ModelInterface, Nesting
from memarkov.models.mixed.base import MixedModel
from memarkov.models.mixed.results import MixedResults
from memarkov.numerics.newton import Optimum
from memarkov.report.alerts import warn
from memarkov.variance.draws import ErrorModel


class MixedTPM(MixedModel[MixedResults["MixedTPM"]]):
    """A `RegressionTPM` in which each unit also has lasting effects that are not observed.

    A unit's effects shift the predictors of all its moves. They are normal, around means that depend on its first
    state (Wooldridge 2005). What is left of the contrast between origins is then the effect of the state itself, which
    `state_dependence()` gives.

    Parameters
    ----------
    panel : Panel
    formula : str
        As in `RegressionTPM`.
    factors : int, optional
        The number of independent ways in which units differ, at most 3. By default it is the number of states that
        can be entered, less one, or 1 for the ordinal link. Fewer can pass differences off as state dependence.
    by_origin : bool
        Give each move its own effect. By default an effect that draws a unit into a state also holds it there.
    first_state : bool
        Let the effects depend on the first state. Without that, state dependence is overstated, unless the process
        began when the panel did. If most units' first moves are left out, as under `lag(x, 2)`, the state before each
        unit's first fitted move takes its place.
    link : {"logit", "probit", "ordinal"}
    reference, pooled, nonproportional, thresholds, initial, conditional, absorbing, forbidden, gaps
        As in `RegressionTPM`.
    exact_entry, followed_until, missing, advance, namespace
        As in `RegressionTPM`.

    Examples
    --------
    >>> import memarkov as mm
    >>> data = mm.datasets.load_union()
    >>> options = {"pooled": "married", "reference": 0, "conditional": True}
    >>> round(mm.MixedTPM.from_formula("union ~ 1", data, unit="nr", time="year", **options).fit().llf, 3)
    -1299.468
    """

    results_class = MixedResults

    def nests(self, smaller: ModelInterface) -> Nesting | None:
        if not isinstance(smaller, MixedTPM):
            return Nesting.BOUNDARY if self.regression.nests(smaller) else None
        is_as_free = all(
            self.options[name] >= smaller.options[name] for name in ("factors", "by_origin", "first_state")
        )
        # Without covariates two links give the same chains, but not the same differences between units.
        has_the_link = self.regression.link == smaller.regression.link
        if not (is_as_free and has_the_link and self.regression.nests(smaller.regression)):
            return None
        return Nesting.INTERIOR if self.options["factors"] == smaller.options["factors"] else Nesting.BOUNDARY

    def results_from(self, optimum: Optimum, errors: ErrorModel) -> MixedResults["MixedTPM"]:
        self.check_design()
        if optimum.details.get("quadrature_settled", True):
            return super().results_from(optimum, errors)
        warn(
            "MixedTPM's quadrature did not settle, so this is not known to be a maximum. The effects are spread "
            "very widely, as they are when many units never move. Try MoverStayer or FiniteMarkovMixture.",
            ConvergenceWarning,
        )
        return self.results_class(self, optimum.x, optimum, errors)
