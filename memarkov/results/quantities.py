"""What a fitted model says: matrices, forecasts, long-run behaviour and simulated panels."""

from memarkov.results.asking import ModelT
from memarkov.results.dependence import Dependence
from memarkov.results.forecasts import Forecasts
from memarkov.results.long_run import LongRun
from memarkov.results.over_time import OverTime
from memarkov.results.simulation import Simulation


class Quantities(OverTime[ModelT], LongRun[ModelT], Dependence[ModelT], Forecasts[ModelT], Simulation[ModelT]):
    """The methods that all results share. Each checks its arguments, asks the model's population, and adds labels.

    `at` is a dict of covariate values for a model that has covariates. Those left out are averaged over the
    sample. A table by origin describes a random member of the population who is placed in that state.
    """
