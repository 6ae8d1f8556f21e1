"""The estimators that `emkit` exports: each with scikit-learn's base classes, for cloning, tags and display."""

import os

from sklearn.base import BaseEstimator, DensityMixin

from emkit.estimators import gaussian_mixture, persistence
from emkit.estimators.estimator import Estimator


class GaussianMixture(gaussian_mixture.GaussianMixture, DensityMixin, BaseEstimator):
    __doc__ = gaussian_mixture.GaussianMixture.__doc__


def load(path: str | os.PathLike[str]) -> Estimator:
    """Open a model that was written by `save`."""
    return persistence.load(path, [GaussianMixture])
