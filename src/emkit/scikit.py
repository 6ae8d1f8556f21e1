"""The estimators as `emkit` exports them: with scikit-learn's base classes, for cloning, tags and display.

They are written without those, as importing scikit-learn would double the time of a small `emkit fit`.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from sklearn import base

from emkit import persistence, registry
from emkit.arrays import FilePath
from emkit.data.cells.missing import MissingSetting
from emkit.estimator.stopping import Background
from emkit.families import Family
lazy from emkit.models import clustering
lazy from emkit.selection import Selection

_TRANSFORMER = base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin
_PORTED = ("GaussianMixture", "BayesianGaussianMixture", "KMeans", "FactorAnalysis")
_MIXINS = {
    "density": (base.DensityMixin,),
    "regressor": (base.RegressorMixin,),
    "transformer": _TRANSFORMER,
    "clusterer": (*_TRANSFORMER, base.ClusterMixin),
}


@cache
def exported(name: str) -> Any:
    plain = registry.estimator_class(name)
    mixins = _MIXINS[plain.spec.scikit_role]

    def tags(self: Any) -> Any:
        found = super(subclass, self).__sklearn_tags__()
        for tag in plain.spec.scikit_tags:
            setattr(found.input_tags, tag, True)
        return found

    def clone(self: Any) -> Any:
        """A model that serves as a prior stays fitted."""
        twin = base.BaseEstimator.__sklearn_clone__(self)
        backgrounds = {key: own for key, own in self.get_params().items() if isinstance(own, Background)}
        return twin.set_params(**backgrounds)

    members = {"__doc__": plain.__doc__, "__module__": "emkit", "__sklearn_tags__": tags, "__sklearn_clone__": clone}
    if base.TransformerMixin in mixins:  # set_output wraps only the methods that a class has in its own right.
        members |= {"transform": plain.transform, "fit_transform": plain.fit_transform}
    if name in _PORTED:  # scikit-learn's own take no groups, so under metadata routing those are a splitter's alone.
        for method in ("fit", "score"):
            if "groups" in inspect.signature(getattr(plain, method)).parameters:
                members[f"_{name}__metadata_request__{method}"] = {"groups": False}
    subclass: Any = type(name, (plain, *mixins, base.BaseEstimator), members)
    return subclass


def load(path: FilePath, *, families: Sequence[Family] = ()) -> Any:
    """Open a model that was written by `save`.

    Parameters
    ----------
    path : str or path
    families : list of Family
        Any families of your own that the model uses. A file holds no code, so they are matched by name.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.
    """
    return persistence.load(path, exported, families)


def cluster(
    X: Any,
    *,
    n_components: Sequence[int] | int | None = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    missing_values: MissingSetting = None,
    criterion: str = "auto",
    random_state: Any = None,
    n_jobs: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Selection:
    """Find the groups in a table, with no settings to choose. It is what `emkit fit FILE` does.

    Each column gets the family that suits its values. Identifiers are left out, and so is text if there are
    measurements. Then it chooses the number of components and the covariance structure, and adds noise if a few
    rows stray.

    Parameters
    ----------
    X : array, data frame or stream
    n_components : int or sequence of int, optional
        The numbers to choose among. By default 1 to 9, and more if the best is the largest.
    sample_weight : array, optional
        As in the estimators' `fit`.
    criterion, progress
        As in `select`.
    weight_type, missing_values, random_state, n_jobs
        As in the estimators.

    Returns
    -------
    Selection
        Its `best_estimator_` is a `GaussianMixture` or a `Mixture`, with `clusters_` and `predict_cluster`.

    Examples
    --------
    >>> import numpy as np
    >>> import emkit as em
    >>> X = np.random.default_rng(0).normal(size=(60, 2)) + 8 * (np.arange(60)[:, None] % 2)
    >>> model = em.cluster(X, random_state=0).best_estimator_
    >>> model.predict_cluster(X[:4]).tolist()
    [0, 1, 0, 1]
    """
    known = {
        "weight_type": weight_type,
        "missing_values": missing_values,
        "random_state": random_state,
        "n_jobs": n_jobs,
    }
    return clustering.cluster(X, exported, known, sample_weight, n_components, criterion, progress)
