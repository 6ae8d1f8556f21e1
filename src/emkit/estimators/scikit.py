"""The estimators that `emkit` exports: each with scikit-learn's base classes, for cloning, tags and display."""

import os
from collections.abc import Sequence
from typing import Any

from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    DensityMixin,
    RegressorMixin,
    TransformerMixin,
)

from emkit.estimators import (
    bayesian_mixture,
    experts,
    factor_analysis,
    gaussian_mixture,
    hmm,
    kmeans,
    mixture,
    persistence,
    topics,
)
from emkit.estimators.estimator import Estimator
from emkit.families import Family


class _Density(DensityMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class HMM(hmm.HMM, _Density):
    __doc__ = hmm.HMM.__doc__


class Mixture(mixture.Mixture, _Density):
    __doc__ = mixture.Mixture.__doc__


class GaussianMixture(gaussian_mixture.GaussianMixture, _Density):
    __doc__ = gaussian_mixture.GaussianMixture.__doc__


class MixtureOfExperts(experts.MixtureOfExperts, RegressorMixin, BaseEstimator):
    __doc__ = experts.MixtureOfExperts.__doc__


class KMeans(kmeans.KMeans, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    __doc__ = kmeans.KMeans.__doc__

    # set_output wraps only the methods that a class has in its own right.
    transform = kmeans.KMeans.transform
    fit_transform = kmeans.KMeans.fit_transform

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


class BayesianGaussianMixture(bayesian_mixture.BayesianGaussianMixture, _Density):
    __doc__ = bayesian_mixture.BayesianGaussianMixture.__doc__
    _plain = GaussianMixture


class _Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class FactorAnalysis(factor_analysis.FactorAnalysis, _Decomposition):
    __doc__ = factor_analysis.FactorAnalysis.__doc__
    transform = factor_analysis.FactorAnalysis.transform
    fit_transform = factor_analysis.FactorAnalysis.fit_transform

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class TopicModel(topics.TopicModel, _Decomposition):
    __doc__ = topics.TopicModel.__doc__
    transform = topics.TopicModel.transform
    fit_transform = topics.TopicModel.fit_transform

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


def load(path: str | os.PathLike[str], *, families: Sequence[Family] = ()) -> Estimator:
    """Open a model that was written by `save`. A file holds no code, so `families` of your own are given again."""
    return persistence.load(path, globals().__getitem__, families)
