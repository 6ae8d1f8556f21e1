"""The estimators as `emkit` exports them: with scikit-learn's base classes, for cloning, tags and display.

They are written without those, as importing scikit-learn would double the time of a small `emkit fit`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sklearn import base

from emkit import persistence, registry
from emkit.arrays import FilePath
from emkit.families import Family

_TRANSFORMER = base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin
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

    members = {"__doc__": plain.__doc__, "__module__": "emkit", "__sklearn_tags__": tags}
    if base.TransformerMixin in mixins:  # set_output wraps only the methods that a class has in its own right.
        members |= {"transform": plain.transform, "fit_transform": plain.fit_transform}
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
