"""Everything that can be inferred from one fit, computed when it is first asked for and then kept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from emkit.arrays import Array, Params
from emkit.engine.abilities import RunningOff
from emkit.engine.differences import Function
from emkit.engine.escapes import escaped
from emkit.engine.loop import Result
from emkit.engine.problem import Problem
from emkit.errors import InferenceError, InputError
from emkit.inference import observed_information, verdict
from emkit.inference.examination import Examination, ascent_from
from emkit.inference.information import Information
from emkit.inference.local_likelihood import LocalLikelihood
from emkit.inference.profile import profile_limits
from emkit.inference.sampling import Sampling
from emkit.inference.verdict import Diagnosis
from emkit.parameters import Space
from emkit.parameters.space import entry_name
from emkit.protocols import supports

Quantity = Callable[[Params], Any]


class Interval(NamedTuple):
    lower: Any
    upper: Any


def normal_quantile(level: float) -> float:
    if not 0.5 <= level < 1:
        raise InputError(f"level is the share that an interval should cover, such as 0.95, but is {level}.")
    return NormalDist().inv_cdf((1 + level) / 2)


def wald_quantile(level: float, design_dof: int | None) -> float:
    """Student's, if the variance comes from the clusters of a survey."""
    quantile = normal_quantile(level)
    return quantile if design_dof is None else float(stdtrit(design_dof, (1 + level) / 2))


@dataclass(frozen=True)
class Errors:
    """Standard errors by entry. They are NaN for an entry that is fixed or on the boundary."""

    values: Params
    on_boundary: Params

    def wald(self, space: Space, params: Params, quantile: float) -> dict[str, Interval]:
        ends = {
            name: c.interval(np.asarray(params[name]), quantile * np.asarray(self.values[name]))
            for name, c in space.constraints.items()
        }
        return {name: Interval(lower[()], upper[()]) for name, (lower, upper) in ends.items()}


def stopping_finding(result: Result) -> Diagnosis | None:
    return None if result.converged else Diagnosis("not_converged", result.explanation, result.stop_reason.advice)


def quick_finding(problem: Problem, result: Result) -> Diagnosis | None:
    """What is wrong with a fit, by the checks that are cheap enough for every fit."""
    model = problem.model
    state = result.state
    if collapse := model.collapse(state.params, state.stats, problem.data):
        return verdict.degenerate(collapse, model.remedy)
    if not result.converged or (model.variational and model.trusted):
        return stopping_finding(result)
    signs = list(model.nudges(state.params, state.stats, problem.data))
    for sign, start in signs:
        if ascent := ascent_from(problem, state, sign, [start]):
            return ascent.diagnosis()
    if signs:
        return verdict.not_identified(signs[0][0])
    names = [
        entry_name(name, marked.shape, int(entry))
        for name, marked in escaped(problem, state).items()
        for entry in np.flatnonzero(marked & problem.space.constraints[name].distinct)
    ]
    return verdict.at_infinity(names) if names else None


class Analysis:
    def __init__(
        self, problem: Problem, result: Result, finding: Diagnosis | None, sampling: Sampling | None = None
    ) -> None:
        self.problem = problem
        self.sampling = sampling
        self.result = result
        self.finding = finding
        self.state = result.state
        self._observed: dict[str, Array] = {}

    def check_data_unchanged(self) -> None:
        objective = self.problem.evaluate(self.state.params).objective
        unchanged = abs(objective - self.state.objective) <= 1e4 * self.problem.rounding(objective)
        if not (self.problem.sampled or unchanged):
            raise InferenceError("The data have been changed since the fit. Fit again, or pass a copy to fit.")

    @cached_property
    def likelihood(self) -> LocalLikelihood:
        return LocalLikelihood(self.problem, self.state)

    def _method(self, method: str) -> str:
        if method != "auto" and method not in observed_information.METHODS:
            raise InputError(f"method must be one of {['auto', *observed_information.METHODS]}, but is {method!r}.")
        if method in ("auto", "sem") and not self.likelihood.has_q:
            return "hessian"  # The EM map then supplies the complete information rather than the observed.
        if method != "auto":
            return method
        return "louis" if self.likelihood.closed_forms else "oakes"

    def observed(self, method: str = "auto") -> Array:
        if (route := self._method(method)) not in self._observed:
            self.check_data_unchanged()
            compute = observed_information.METHODS[route]
            self._observed[route] = compute(self.likelihood) if self.likelihood.size else np.empty((0, 0))
        return self._observed[route]

    def information(self, method: str) -> Information:
        information = Information(self.likelihood, self.observed(method), self._method(method))
        if method == "sem":
            _ = information.complete  # Refuse now, if the M-step is not exact.
        return information

    @property
    def has_examined(self) -> bool:
        return bool(self._observed)

    @cached_property
    def examination(self) -> Examination:
        return Examination(self.likelihood, self.observed())

    @cached_property
    def diagnosis(self) -> Diagnosis:
        if self.finding is not None and self.finding.verdict != "boundary":
            return self.finding
        model = self.problem.model
        if self.finding is not None and supports(model, RunningOff) and model.has_run_off(self.state.params):
            return self.finding
        if not self.problem.model.smooth:
            return self.finding or Diagnosis("maximum", "No row is better placed in another component.")
        if self.problem.model.variational and self.problem.model.trusted:
            return self.finding or Diagnosis("maximum", "No step raises the lower bound.")
        examined = self.examination.diagnosis()
        if self.problem.model.variational:
            examined = replace(examined, reason=verdict.of_a_bound(examined.reason))
        return self.finding if self.finding is not None and self.finding.rank <= examined.rank else examined

    def covariance_root(self, method: str, weight_power: int = 1) -> Array:
        """R, such that R R' is the covariance of the estimate in local coordinates."""
        self.diagnosis.require_errors()
        if self.examination.flat.any():
            raise InferenceError(
                f"The likelihood does not curve down in every direction here. The verdict is {self.diagnosis}"
            )
        root = self.examination.covariance_root()
        if method == "sandwich":
            self.check_data_unchanged()
            filling = root.T @ self._score_variance(weight_power) @ root
            values, axes = np.linalg.eigh(filling)
            return root @ axes * np.sqrt(np.maximum(values, 0))
        if method == "auto" and not self.examination.at_limit.any():
            return root
        if method == "sem":
            self.information(method)
        values, axes = np.linalg.eigh(root.T @ self.observed(method) @ root)
        if (values <= 0).any():
            raise InferenceError(
                f"The information by method={method!r} is not positive definite, though the default's is."
            )
        return root @ axes / np.sqrt(values)

    def _score_variance(self, weight_power: int) -> Array:
        if self.sampling is None or not self.likelihood.size:
            return observed_information.row_score_products(self.likelihood, weight_power)
        blocks = observed_information.unit_scores(self.likelihood, self.problem.data)
        return self.sampling.variance(scores * weights for scores, weights in blocks)

    @cached_property
    def design_effect(self) -> float:
        """The variance of the score over that in a simple random sample, as a mean over all directions.

        The information is taken as the scores' outer products, which exist even for a fit that has too many classes.
        """
        if self.sampling is None or not self.problem.model.smooth or not self.likelihood.size:
            return 1.0
        simple = observed_information.row_score_products(self.likelihood, 1)
        units = 1 / np.sqrt(simple.diagonal() + 1e-300)
        values, axes = np.linalg.eigh(simple * np.outer(units, units))
        kept = values > 1e-9
        whitening = units[:, None] * axes[:, kept] / np.sqrt(values[kept])
        return float(np.trace(whitening.T @ self._score_variance(2) @ whitening) / kept.sum())

    def errors(self, root: Array) -> Errors:
        space = self.problem.space
        on_boundary = self.examination.on_boundary
        if self.problem.model.reported is None:
            errors = self.likelihood.coordinates.spread(root)
        else:
            errors = self.error_of(self._reported, root)
        errors = np.where(space.free & ~on_boundary & (errors > 0), errors, np.nan)
        return Errors(space.unflatten(errors), space.unflatten(on_boundary))

    def _reported(self, params: Params) -> Array:
        assert self.problem.model.reported is not None
        return self.problem.space.flatten(self.problem.model.reported(params, self.state.params))

    def _slopes(self, quantity: Quantity, z: Array, root: Array) -> Array:
        """The derivative of a quantity along each column of `root` (first axis)."""
        at = self.likelihood.coordinates.params
        return np.array([np.subtract(quantity(at(z + step)), quantity(at(z - step))) / 2e-3 for step in 1e-3 * root.T])

    def root_of(self, quantity: Quantity, root: Array) -> Array:
        """That of the covariance of a quantity's entries, by the delta method."""
        return self._slopes(quantity, self.likelihood.zero, root).reshape(root.shape[1], -1).T

    def error_of(self, quantity: Quantity, root: Array) -> Any:
        """By the delta method."""
        return np.linalg.norm(self._slopes(quantity, self.likelihood.zero, root), axis=0)

    def profile_of(self, quantity: Quantity, level: float) -> Interval:
        root = self.covariance_root("auto")
        at = self.likelihood.coordinates.params
        to_coordinates = np.linalg.pinv(root.T, rcond=1e-300)

        def limits(j: int) -> tuple[float, float]:
            def one(params: Params) -> float:
                return float(np.ravel(quantity(params))[j])

            return self._profile(lambda z: one(at(z)), lambda z: to_coordinates @ self._slopes(one, z, root), level)

        errors = self.error_of(quantity, root)
        ends = np.array([limits(j) if error > 0 else (np.nan, np.nan) for j, error in enumerate(np.ravel(errors))])
        return Interval(*(end.reshape(np.shape(errors))[()] for end in ends.T))

    def profile(self, level: float) -> dict[str, Interval]:
        reported = self.problem.model.reported is not None
        ends = self.profile_of(self._reported, level) if reported else self._profile_of_entries(level)
        lower, upper = map(self.problem.space.unflatten, ends)
        return {name: Interval(lower[name], upper[name]) for name in lower}

    def _profile_of_entries(self, level: float) -> Interval:
        space = self.problem.space
        coordinates = self.likelihood.coordinates
        errors = space.flatten(self.errors(self.covariance_root("auto")).values)
        values = space.flatten(self.state.params)
        done: dict[tuple[float, ...], tuple[float, float]] = {}

        def limits(entry: int) -> tuple[float, float]:
            # Entries that are one and the same, by symmetry or sharing, have the same derivative.
            one_hot = space.unflatten((np.arange(len(values)) == entry).astype(float))
            gradient = partial(coordinates.pullback, gradient=one_hot)
            key = (values[entry], *gradient(self.likelihood.zero).tolist())
            if key not in done:
                done[key] = self._profile(lambda z: space.flatten(coordinates.params(z))[entry], gradient, level)
            return done[key]

        return Interval(*np.array([limits(j) if error > 0 else (np.nan, np.nan) for j, error in enumerate(errors)]).T)

    def _profile(self, function: Function, gradient: Callable[[Array], Array], level: float) -> tuple[float, float]:
        if self.problem.sampled:
            raise InferenceError("A profile likelihood needs an exact e_step.")
        root = self.examination.covariance_root()
        return profile_limits(self.likelihood, root, function, gradient, normal_quantile(level))
