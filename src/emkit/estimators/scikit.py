"""The estimators that `emkit` exports: each with scikit-learn's base classes, for cloning, tags and display."""

import os

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, DensityMixin, TransformerMixin

from emkit.estimators import gaussian_mixture, kmeans, persistence
from emkit.estimators.estimator import Estimator


class GaussianMixture(gaussian_mixture.GaussianMixture, DensityMixin, BaseEstimator):
    __doc__ = gaussian_mixture.GaussianMixture.__doc__


class KMeans(kmeans.KMeans, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    __doc__ = kmeans.KMeans.__doc__

    # set_output wraps only the methods that a class has in its own right.
    transform, fit_transform = kmeans.KMeans.transform, kmeans.KMeans.fit_transform

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


def load(path: str | os.PathLike[str]) -> Estimator:
    """Open a model that was written by `save`."""
    return persistence.load(path, [GaussianMixture, KMeans])
