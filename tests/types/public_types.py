"""What a user's type checker sees. `make lint` runs mypy on this, where an ignore that is not needed is an error."""

from typing import assert_type

import memarkov as mm
from memarkov.models.chain import ChainResults


def fits_have_their_own_types(panel: mm.Panel) -> None:
    assert_type(mm.MarkovChain(panel).fit(), ChainResults)
    assert_type(mm.MarkovChain(panel).fit().model, mm.MarkovChain)
    assert_type(mm.MatrixBetaMixture(panel).fit(), mm.BetaResults[mm.MatrixBetaMixture])
    assert_type(mm.MoverStayer(panel).fix([]), mm.MixtureResults[mm.MoverStayer])
    assert_type(mm.RegressionTPM(panel).fit(), mm.RegressionResults[mm.RegressionTPM])
    assert_type(mm.RegressionTPM(panel).fit_bayes(), mm.BayesResults[mm.RegressionTPM])
    assert_type(mm.FiniteMarkovMixture.select(panel, max_components=2).best.icl, float)
    mm.compare([mm.MarkovChain(panel).fit(), mm.AdditiveME(panel).fit(), mm.RegressionTPM(panel).fit()])
    mm.lr_test(mm.MarkovChain(panel).fit(), mm.FiniteMarkovMixture(panel, 2).fit())
    mm.RegressionTPM(panel).fit().f_test("b = 0")


def mistakes_are_rejected(panel: mm.Panel) -> None:
    mm.MarkovChain(panel).fit().no_such_thing()  # type: ignore[attr-defined]
    mm.MarkovChain(panel).no_such_thing()  # type: ignore[attr-defined]
    mm.MarkovChain(panel).fit().odds_ratios()  # type: ignore[attr-defined]
    mm.RegressionTPM(panel).fit_bayes().wald_test("b = 0")  # type: ignore[attr-defined]
    mm.MarkovChain(panel).fit().derive(lambda results: results.no_such_thing())  # type: ignore[attr-defined]
