"""The starts that Gaussian mixtures take, in emkit's way or in scikit-learn's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Params
from emkit.data import Rows
from emkit.encoding import FamilyEncoding, Observations
from emkit.engine.search import STARTS, SearchBudget
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.families import Family
from emkit.families.gaussian import Gaussian
from emkit.models.components.estimation import FittedComponents, start_from_labels
from emkit.models.factors import shapes as factor_shapes
from emkit.models.gaussian import shapes
from emkit.models.gaussian.pearson import moment_solutions
from emkit.models.mixture.assembly import join_noise


def by_method(budget: SearchBudget, init_params: Any) -> SearchBudget:
    method = settings.choice("init_params", init_params, ("auto", *STARTS))
    return replace(budget, method=None if method == "auto" else method)


def internal(given: Any, family: Family, encoding: FamilyEncoding, setting: str) -> Params:
    """Some parameters, from the shapes that users give to the family's."""
    if isinstance(family, Gaussian):
        return shapes.internal(given, family, encoding.redundancy, setting)
    return factor_shapes.internal(given, encoding.redundancy, setting)


def read(fitted: FittedComponents, given: Mapping[str, Any], setting: str, project: bool = False) -> Params:
    model = fitted.model
    params = internal(given, model.family, fitted.encoding, setting)
    if "covariances" in params and isinstance(model.family, Gaussian):
        params["covariances"] = shapes.in_structure(params["covariances"], model.family, setting, project)
    return fitted.space.read_valid(join_noise(params, model.n_components, model.noisy, setting), setting)


def start(
    estimator: Estimator,
    fitted: FittedComponents,
    rows: Rows,
    observed: Observations,
    inits: Mapping[str, Any],
    read: Callable[..., Params] = read,
) -> Params:
    """`inits` are what scikit-learn's settings give, such as `means_init`."""
    given = estimator.start
    if isinstance(given, str):
        settings.choice("start, as a word,", given, ("moments",))
        if (fitted.model.n_components, rows.values.shape[1]) != (2, 1):
            raise InputError("start='moments' is for two components of one column.")
        known = rows[~np.isnan(rows.points[:, 0])]
        return read(fitted, moment_solutions(known.points[:, 0], known.weight_of_each)[0], "start", project=True)
    if inits and given is not None:
        raise InputError(f"Give either start or {next(iter(inits))}_init, not both.")
    setting = " or ".join(f"{name}_init" for name in inits) or "start"
    params = read(fitted, given if isinstance(given, Mapping) else inits, setting)
    if "means" in params:
        return fitted.model.completed(params, rows)
    return params or start_from_labels(fitted, rows, observed)
