"""Wald's intervals and tests, with the coefficients' allowance for few groups, and what a fit keeps for them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.estimator import inferences
from emkit.inference.analysis import Interval, normal_quantile
from emkit.inference.wald import WaldTest
from emkit.models.mixed import findings
from emkit.models.mixed.assembly import FittedMixed
from emkit.models.mixed.likelihoods.subjects import visits_of
from emkit.models.mixed.profiles import FromInside
from emkit.models.mixed.small_samples import MOST_DOF, Satterthwaite, StudentT

_LAW = ("dof", "inflation")


def concluded(fitted: FittedMixed) -> FittedMixed:
    """With the number of groups, and the law of each coefficient."""
    result = fitted.result
    assert result is not None
    problem = result.attached().problem
    visits = visits_of(problem.data)
    n_subjects = result.n_of_bic if result.weight_type == "frequency" else problem.total(_count_subjects)
    counts = [float(len(np.unique(own[visits.observed]))) for own in visits.levels] or [n_subjects]
    family = fitted.model.family
    if not result.degenerate:
        names = (factor.name for factor in family.design.factors)
        findings.require_digits(family, fitted.params, dict(zip(names, counts, strict=True)))
    law = _satterthwaite(fitted).of_coefficients()._asdict() if _is_adjusted(fitted) else dict.fromkeys(_LAW)
    if problem.full_data and fitted.observed and not visits.observed.all():  # A stream counts missed visits too.
        n = fitted.observed.weight_unit * problem.total(fitted.model.n_observations)
        result = replace(result, n=n, n_informative=result.n_of_bic)
    n_groups = [int(count) if count % 1 == 0 else count for count in counts]
    return replace(fitted, result=result, facts={**fitted.facts, "n_groups": n_groups, **law})


def _count_subjects(subjects: Rows) -> float:
    return float(np.count_nonzero(subjects.weight_of_each * subjects.informative))


def restored(fitted: FittedMixed, saved: Mapping[str, Any]) -> FittedMixed:
    facts = {"n_groups": list(saved["n_groups"]), **dict.fromkeys(_LAW)}
    if np.array(facts["n_groups"], float).shape != (len(fitted.encoding.parsed.groupings),):
        raise ValueError("n_groups and the formula differ")
    if saved["dof"] is not None:
        law = {name: np.array(saved[name], float).reshape(fitted.params["coefficients"].shape) for name in _LAW}
        if not all(((own >= 1) & (own <= MOST_DOF)).all() for own in law.values()):
            raise ValueError("the coefficients' degrees of freedom are out of range")
        facts |= law
    return replace(fitted, facts={**fitted.facts, **facts})


def _is_adjusted(fitted: FittedMixed) -> bool:
    """Sampling weights have sandwich errors, and their design's own degrees of freedom."""
    assert fitted.result is not None
    return fitted.result.weight_type == "frequency" and not fitted.result.degenerate


def _satterthwaite(fitted: FittedMixed) -> Satterthwaite:
    assert fitted.result is not None
    return Satterthwaite(fitted.model, fitted.result.attached().problem, fitted.params)


def law_of_coefficients(fitted: FittedMixed) -> StudentT | None:
    return None if fitted.facts["dof"] is None else StudentT(*(fitted.facts[name] for name in _LAW))


def _gradients(estimator: Any, of: Callable[[Params], Any]) -> Array:
    """Of a function's entries, in the free directions of the coefficients."""
    params = estimator.params_
    coefficients = params["coefficients"]
    model = estimator._fitted.model
    steps = 1e-5 * np.linalg.solve(model.family.linear.to_standard, model.free_coefficients)

    def moved(step: Array) -> Array:
        return np.asarray(of(params | {"coefficients": coefficients + step}), float)

    return np.stack([(moved(step) - moved(-step)) / 2e-5 for step in np.moveaxis(steps, -1, 0)], axis=-1)


def _for_profiles(estimator: Any) -> Any:
    fitted = estimator._fitted
    family = fitted.model.family
    result = estimator._result
    if result.degenerate or not any(findings.singularities(family, fitted.params)):
        return estimator
    twin = copy.copy(estimator)
    twin._state = replace(fitted, result=result.with_analysis(FromInside(result.attached(), family)))
    return twin


def conf_int(
    self: Any,
    level: float = 0.95,
    method: str = "wald",
    *,
    of: Callable[[Params], Any] | None = None,
    n_resamples: int = 1000,
    random_state: Any = None,
) -> Any:
    """Compute confidence intervals for the parameters, or for a function of them.

    Parameters
    ----------
    level : float
    method : {"wald", "sandwich", "profile", "bootstrap", "parametric_bootstrap"}
        As for every model. For the coefficients, "wald" allows for few groups: it takes Student's t on Satterthwaite's
        degrees of freedom, and makes up for the variance that maximum likelihood lacks.
    of, n_resamples, random_state
        As in `standard_errors`.

    Returns
    -------
    dict or pair
        A (lower, upper) pair for each parameter, or one for the value of `of`.
    """
    own = _for_profiles(self) if method == "profile" else self
    found = inferences.conf_int(own, level, method, of=of, n_resamples=n_resamples, random_state=random_state)
    if method != "wald" or (law := law_of_coefficients(self._fitted)) is None:
        return found

    def widened(interval: Interval, law: StudentT) -> Interval:
        extra = (interval.upper - interval.lower) / 2 * (law.quantiles(level) / normal_quantile(level) - 1)
        return Interval(interval.lower - extra, interval.upper + extra)

    if of is None:
        return found | {"coefficients": widened(found["coefficients"], law)}
    return widened(found, _satterthwaite(self._fitted).law(_gradients(self, of)))


def wald_test(
    self: Any,
    of: Callable[[Params], Any],
    value: Any = 0.0,
    method: str = "auto",
    *,
    n_resamples: int = 200,
    random_state: Any = None,
) -> WaldTest:
    """Test that a function of the parameters has a given value.

    Parameters
    ----------
    of : function
        From the parameters to a number or an array. Entries that follow from the others cost no degree of freedom.
    value : number or array
        What the null hypothesis says that it is.
    method, n_resamples, random_state
        As in `standard_errors`. By default, the p-value for coefficients is that of an F test, as in `conf_int`.

    Returns
    -------
    WaldTest
        The `statistic`, its `dof` and its `p_value`.
    """
    test = inferences.wald_test(self, of, value, method, n_resamples=n_resamples, random_state=random_state)
    if method != "auto" or law_of_coefficients(self._fitted) is None:
        return test
    gradients = _gradients(self, of)
    if not gradients.any():
        return test
    found = _satterthwaite(self._fitted)
    return found.law(found.independent(gradients.reshape(-1, gradients.shape[-1]))).joint(test)
