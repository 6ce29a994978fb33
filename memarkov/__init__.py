"""Likelihood inference on panels of state sequences: Markov chains, their mixtures, and transition regression."""

from memarkov import datasets, graphics
from memarkov._version import VERSION as __version__
from memarkov.base.derive import Derived
from memarkov.base.fitted import load
from memarkov.base.results import PanelResults
from memarkov.base.selection import Selection
from memarkov.base.validation import CrossValidation, cross_validate
from memarkov.data.panel import Panel
from memarkov.exchangeable.distribution import ExchangeableDistribution
from memarkov.inference.assumptions import homogeneity_test, matrix_test, order_test, stationarity_test
from memarkov.inference.compare import compare, posterior_odds
from memarkov.inference.exchangeability import exchangeability_test
from memarkov.inference.hypothesis import HypothesisTest
from memarkov.inference.nested import lr_test
from memarkov.inference.saturation import cell_table, extendibility_table, extendibility_test, goodness_of_fit
from memarkov.models.additive.model import AdditiveME
from memarkov.models.beta_mixture import MatrixBetaMixture
from memarkov.models.beta_results import BetaResults
from memarkov.models.chain import MarkovChain
from memarkov.models.finite_mixture.model import FiniteMarkovMixture
from memarkov.models.finite_mixture.results import MixtureResults
from memarkov.models.mover_stayer import MoverStayer
from memarkov.models.nonparametric import NonparametricMixture, NonparametricResults
from memarkov.models.regression.bayes.priors import ExponentialPrior, NormalPrior
from memarkov.models.regression.bayes.results import BayesResults
from memarkov.models.regression.model import RegressionTPM
from memarkov.models.regression.results import RegressionResults
from memarkov.models.saturated import SaturatedME

__all__ = [
    "AdditiveME",
    "BayesResults",
    "BetaResults",
    "CrossValidation",
    "Derived",
    "ExchangeableDistribution",
    "ExponentialPrior",
    "FiniteMarkovMixture",
    "HypothesisTest",
    "MarkovChain",
    "MatrixBetaMixture",
    "MixtureResults",
    "MoverStayer",
    "NonparametricMixture",
    "NonparametricResults",
    "NormalPrior",
    "Panel",
    "PanelResults",
    "RegressionResults",
    "RegressionTPM",
    "SaturatedME",
    "Selection",
    "__version__",
    "cell_table",
    "compare",
    "cross_validate",
    "datasets",
    "exchangeability_test",
    "extendibility_table",
    "extendibility_test",
    "goodness_of_fit",
    "graphics",
    "homogeneity_test",
    "load",
    "lr_test",
    "matrix_test",
    "order_test",
    "posterior_odds",
    "stationarity_test",
]
