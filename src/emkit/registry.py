"""Every kind of model. The exports, `load` and the command line read this table, and import a kind only to use it."""

from importlib import import_module
from typing import Any, NamedTuple


class Kind(NamedTuple):
    module: str
    """Where its estimator is."""
    command: str
    """Its name in `emkit fit --model`. Of kinds that share one, the first that takes all the flags is used."""


MODELS = {
    "GaussianMixture": Kind("emkit.models.gaussian.estimator", "mixture"),
    "Mixture": Kind("emkit.models.mixture.estimator", "mixture"),
    "MixtureOfExperts": Kind("emkit.models.experts.estimator", "experts"),
    "MixedModel": Kind("emkit.models.mixed.estimator", "mixed"),
    "HMM": Kind("emkit.models.hmm.estimator", "hmm"),
    "StateSpace": Kind("emkit.models.state_space.estimator", "state-space"),
    "StructuralSeries": Kind("emkit.models.state_space.estimator", "structural"),
    "DynamicFactors": Kind("emkit.models.state_space.estimator", "dynamic-factors"),
    "BayesianGaussianMixture": Kind("emkit.models.bayesian.estimator", "bayesian"),
    "FactorAnalysis": Kind("emkit.models.factors.estimator", "factors"),
    "TopicModel": Kind("emkit.models.topics.estimator", "topics"),
    "KMeans": Kind("emkit.models.kmeans.estimator", "kmeans"),
    "VariationalAutoencoder": Kind("emkit.models.neural.estimator", "autoencoder"),
    "Diffusion": Kind("emkit.models.neural.estimator", "diffusion"),
}


def commands() -> list[str]:
    return list(dict.fromkeys(kind.command for kind in MODELS.values()))


def estimator_class(name: str) -> Any:
    """Without scikit-learn's base classes."""
    return getattr(import_module(MODELS[name].module), name)
