"""Where a backtest gets its predictions."""

from memarkov.data.timeline import Timeline
from memarkov.models.chain_predictive import ChainPredictive, ClassPredictive
from memarkov.population.base import Population
from memarkov.population.chains import ChainPopulation
from memarkov.population.law import LawPopulation
from memarkov.population.predictive import LikelihoodRatios, Predicting, Predictive


def predictive_of(population: Population, timeline: Timeline) -> Predictive:
    """A population's own predictions, or else those that follow from its chains or from its likelihood."""
    if isinstance(population, Predicting):
        return population.predictive(timeline)
    model = population.model
    if isinstance(population, LawPopulation):
        return LikelihoodRatios(population, timeline, timeline.panel.sequences.elapsed() < population.horizon.length)
    if isinstance(population, ChainPopulation):
        if len(population.shares) == 1:
            return ChainPredictive(population, timeline)
        if not model.covariate_names:
            return ClassPredictive(population, timeline)
    if model.covariate_names or timeline.has_sets or timeline.panel.is_continuous:
        raise ValueError(
            f"A backtest needs the probability of each step given those before, and a {type(model).__name__} does not "
            "give that for these data. Use cross_validate, or set predict() against what happened."
        )
    return LikelihoodRatios(population, timeline)
