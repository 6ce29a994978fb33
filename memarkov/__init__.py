"""Likelihood inference on panels of state sequences: Markov chains, their mixtures, and transition regression."""

from memarkov import datasets, graphics
from memarkov.data.panel import Panel
from memarkov.exchangeable.distribution import ExchangeableDistribution
from memarkov.inference.assumptions import homogeneity_test, matrix_test, order_test, stationarity_test
from memarkov.inference.backtesting.outcome import Backtest
from memarkov.inference.backtesting.run import backtest
from memarkov.inference.compare import compare, posterior_odds
from memarkov.inference.exchangeability import exchangeability_test
from memarkov.inference.extendibility import extendibility_table, extendibility_test
from memarkov.inference.hypothesis import HypothesisTest
from memarkov.inference.nested import lr_test
from memarkov.inference.proportionality import proportionality_test
from memarkov.inference.saturation import cell_table, goodness_of_fit
from memarkov.models.additive.model import AdditiveME
from memarkov.models.bayes.priors import ExponentialPrior, NormalPrior
from memarkov.models.bayes.results import BayesResults
from memarkov.models.beta.model import MatrixBetaMixture
from memarkov.models.beta.results import BetaResults
from memarkov.models.chain import MarkovChain
from memarkov.models.classes.finite import FiniteMarkovMixture
from memarkov.models.classes.mover_stayer import MoverStayer
from memarkov.models.classes.nonparametric import NonparametricMixture, NonparametricResults
from memarkov.models.classes.regression import RegressionMixture
from memarkov.models.classes.regression_results import RegressionMixtureResults
from memarkov.models.classes.results import MixtureResults
from memarkov.models.continuous.model import ContinuousTimeChain
from memarkov.models.continuous.results import ContinuousTimeResults
from memarkov.models.hidden.model import HiddenMarkovChain
from memarkov.models.hidden.results import HiddenResults
from memarkov.models.mixed.model import MixedTPM
from memarkov.models.mixed.results import MixedResults
from memarkov.models.regression.results import RegressionResults
from memarkov.models.regression_tpm import RegressionTPM
from memarkov.models.saturated import SaturatedME
from memarkov.results.derive import Derived
from memarkov.results.fitted import load
from memarkov.results.likelihood import PanelResults
from memarkov.selection.cross_validation import CrossValidation, cross_validate
from memarkov.selection.outcome import Selection
from memarkov.version import VERSION as __version__

__all__ = [
    "AdditiveME",
    "Backtest",
    "BayesResults",
    "BetaResults",
    "ContinuousTimeChain",
    "ContinuousTimeResults",
    "CrossValidation",
    "Derived",
    "ExchangeableDistribution",
    "ExponentialPrior",
    "FiniteMarkovMixture",
    "HiddenMarkovChain",
    "HiddenResults",
    "HypothesisTest",
    "MarkovChain",
    "MatrixBetaMixture",
    "MixedResults",
    "MixedTPM",
    "MixtureResults",
    "MoverStayer",
    "NonparametricMixture",
    "NonparametricResults",
    "NormalPrior",
    "Panel",
    "PanelResults",
    "RegressionMixture",
    "RegressionMixtureResults",
    "RegressionResults",
    "RegressionTPM",
    "SaturatedME",
    "Selection",
    "__version__",
    "backtest",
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
    "proportionality_test",
    "stationarity_test",
]
