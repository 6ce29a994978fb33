"""Likelihood inference on panels of state sequences."""

from memarkov import datasets
from memarkov.base.fitted import load
from memarkov.data.panel import Panel
from memarkov.models.beta_mixture import MatrixBetaMixture
from memarkov.models.chain import MarkovChain
from memarkov.exchangeable.distribution import ExchangeableDistribution
from memarkov.models.finite_mixture.model import FiniteMarkovMixture
from memarkov.models.mover_stayer import MoverStayer
from memarkov.models.additive.model import AdditiveME
from memarkov.models.saturated import SaturatedME
from memarkov.models.nonparametric import NonparametricMixture
