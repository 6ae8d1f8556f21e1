"""Finding the mistakes in a user's derivation."""

import copy
import math
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import ExactLikelihood, Gradient, Maximization, PriorGradient, QFunction, SampledExpectation
from emkit.engine.differences import slope, slope_steps
from emkit.engine.e_steps import SampledEStep, exact_e_step
from emkit.engine.loop import Settings, finish
from emkit.engine.numerical.generalized import LocalQ, has_q, in_coordinates
from emkit.engine.problem import BrokenConstraintError, Problem, State
from emkit.engine.run import EMRun
from emkit.inference.verdict import of_a_bound
from emkit.parameters import Coordinates
from emkit.protocols import supports

_N_STEPS = 100
_N_DRAWS = 1000
_N_REPLICATES = 20
_ZERO_SCORE = 1e-4  # In units of one over the standard error.
_E_STEP_WRONG = "so the statistics or the log-likelihood are wrong."
_Q_WOULD_TELL = "or the E-step is wrong; a q method would tell which."


class Finding(NamedTuple):
    step: str
    """The method at fault, or the likeliest."""
    message: str

    def __str__(self) -> str:
        return f"{self.step}: {self.message}"


@dataclass(frozen=True)
class Check:
    """What `emkit.check` found. It is true if the model has no mistake.

    Parameters
    ----------
    findings : list of Finding
        The mistakes, each with the method at fault.
    passed : list of str
        What was checked and found right.
    """

    findings: list[Finding]
    passed: list[str]
    """What was checked and found right."""

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        head = "No mistake found." if self.ok else "The model has a mistake."
        return "\n".join([head, *(f"  FAILED {f}" for f in self.findings), *(f"  passed {p}" for p in self.passed)])

    __repr__ = __str__


def check_model(problem: Problem, start: Params) -> Check:
    model = problem.model
    problem = problem.on(problem.data, exact_e_step(model))
    if finding := _repeatable(problem, start):
        return Check([finding], [])
    ascent = _ascent(problem, problem.evaluate(start))
    checks = {
        "the E-step is finite and repeatable, and leaves the data alone": None,
        "every step keeps the constraints and raises the objective": ascent,
    }
    if has_q(model):
        checks["the gradient of Q is the score"] = _fisher_identity(problem, problem.evaluate(start))
    if supports(model, SampledExpectation):
        checks["the sampled E-step agrees with the exact one"] = None if ascent else _sampler(model, problem, start)
    checks["the score is zero at the limit"] = _limit(problem, start, ascent.step if ascent else _m_step(problem))
    if model.variational:
        checks = {claim: f and Finding(f.step, of_a_bound(f.message)) for claim, f in checks.items()}
        if supports(model, ExactLikelihood):
            checks["the bound stays under the exact log-likelihood"] = _under_the_likelihood(model, problem, start)
    return Check([f for f in checks.values() if f], [claim for claim, f in checks.items() if not f])


def _under_the_likelihood(model: ExactLikelihood, problem: Problem, start: Params) -> Finding | None:
    state = problem.evaluate(start)
    for n_done in range(_N_STEPS // 4):
        exact = model.exact_log_likelihood(problem.guarded(state.params), problem.data)
        if (excess := state.log_likelihood - exact) > 1e-8 * (1 + abs(exact)):
            return Finding("e_step", f"After {n_done} steps its bound is {excess:.3g} above the exact log-likelihood.")
        try:
            state = problem.evaluate(problem.update(state))
        except BrokenConstraintError:
            break
    return None


def _m_step(problem: Problem) -> str:
    """The method that the M-step comes from."""
    return "q" if problem.numerical else "m_step" if supports(problem.model, Maximization) else "conditional_steps"


def _fingerprint(data: Any) -> bytes | None:
    try:
        return pickle.dumps(data)
    except pickle.PicklingError, TypeError, AttributeError:
        return None


def _repeatable(problem: Problem, start: Params) -> Finding | None:
    if _fingerprint(problem.data) is not None:
        problem = problem.on(copy.deepcopy(problem.data))
    first = problem.evaluate(start).objective
    if not math.isfinite(first):
        return Finding("e_step", f"The objective at the start is {first}.")
    if abs(problem.evaluate(start).objective - first) > 1e3 * problem.rounding(first):
        causes = "It changes the data, or it draws random numbers and should be a sampled_e_step."
        return Finding("e_step", f"Two calls at the same parameters differ. {causes}")
    return None


def _ascent(problem: Problem, state: State) -> Finding | None:
    model = problem.model
    for n_done in range(_N_STEPS):
        params = state.params
        slack = 1e4 * problem.rounding(state.objective)
        # Collected again, since a step may write to those it is given.
        stats = problem.evaluate(params).stats if supports(model, QFunction) else None
        for step in problem.steps:
            name = getattr(step, "__name__", _m_step(problem))
            try:
                before = params
                params = problem.apply(step, params, state.stats)
            except BrokenConstraintError as broken:
                return Finding(name, f"It breaks a constraint at step {n_done + 1}: {broken}.")
            if supports(model, QFunction):
                old, new = (model.q(at, stats) + model.log_prior(at) for at in (before, params))
                if not new >= old - slack - 1e-11 * abs(old):
                    return Finding(name, f"It does not raise Q: at step {n_done + 1}, Q falls by {old - new:.3g}.")
        before_step = state.objective
        state = problem.evaluate(params)
        if not state.objective >= before_step - slack:
            fall = f"The objective falls at step {n_done + 1}, from {before_step:.10g} to {state.objective:.10g}."
            if supports(model, QFunction):
                return Finding("e_step", f"{fall} The M-step raised Q, {_E_STEP_WRONG}")
            return Finding(_m_step(problem), f"{fall} Either it does not raise Q, {_Q_WOULD_TELL}")
    return None


def _sampler(model: SampledExpectation, problem: Problem, start: Params) -> Finding | None:
    space = problem.space

    def image(seed: int) -> Array:
        sampled = problem.on(problem.data, SampledEStep(model, _N_DRAWS, seed))
        return space.flatten(sampled.update(sampled.evaluate(start)))

    exact = space.flatten(problem.update(problem.evaluate(start)))
    images = np.array([image(seed) for seed in range(_N_REPLICATES)])
    allowed = 6 * images.std(axis=0, ddof=1) / math.sqrt(_N_REPLICATES) + 1e-6 * space.scale(start)
    for name, differs in space.unflatten(np.abs(images.mean(axis=0) - exact) > allowed).items():
        if differs.any():
            return Finding("sampled_e_step", f"It leads to another {name} than e_step does, beyond its noise.")
    return None


def _numerical_score(problem: Problem, coordinates: Coordinates) -> tuple[Array, Array]:
    """The score from the objective alone, and a rough standard error for each coordinate."""
    height = in_coordinates(lambda params: problem.evaluate(params).objective, coordinates)
    steps, bend = slope_steps(height, coordinates)
    errors = steps / math.sqrt(bend)
    return slope(height, 0 * steps, steps), np.where(coordinates.logarithmic, np.minimum(errors, 1), errors)


def _fisher_identity(problem: Problem, state: State) -> Finding | None:
    model = problem.model
    coordinates = Coordinates(problem.space, state.params)
    q = LocalQ(model, coordinates, state.stats)
    zero = np.zeros(coordinates.size)
    score, errors = _numerical_score(problem, coordinates)

    def mismatch(one: Array, other: Array) -> str | None:
        excess = np.abs(one - other) * errors - 1e-4 * (1 + np.abs(other) * errors)
        return coordinates.names[int(excess.argmax())] if not (excess <= 0).all() else None

    if supports(model, PriorGradient):
        of_prior = slope(in_coordinates(model.log_prior, coordinates), zero, coordinates.rounded(1e-4 * errors))
        if name := mismatch(coordinates.pullback(zero, model.prior_gradient(state.params)), of_prior):
            return Finding("prior_gradient", f"In {name} it is not the derivative of log_prior.")
    of_q = slope(q.height(state.stats), zero, q.steps_and_bend[0]) if supports(model, QFunction) else None
    if of_q is not None and supports(model, Gradient) and (name := mismatch(q.slope(zero, state.stats), of_q)):
        return Finding("gradient", f"In {name} it is not the derivative of q.")
    if name := mismatch(q.slope(zero, state.stats), score):
        causes = "The statistics or the log-likelihood are wrong, or else Q is."
        return Finding("e_step", f"In {name}, the slope of Q is not that of the log-likelihood. {causes}")
    return None


def _limit(problem: Problem, start: Params, suspect: str) -> Finding | None:
    # Near a wrong limit the objective may well fall, so only the constraints may end this run.
    heedless = problem.on(problem.data)
    heedless.must_ascend = False
    with np.errstate(all="ignore"):
        result = finish(EMRun(heedless, start), Settings())
    if not result.converged:
        return Finding(suspect, f"The iterations reach no limit. {result.explanation}")
    coordinates = Coordinates(problem.space, result.state.params)
    score, errors = _numerical_score(problem, coordinates)
    if (np.abs(score * errors) < _ZERO_SCORE).all():
        return None
    worst = int(np.abs(score * errors).argmax())
    found = f"At the limit the score in {coordinates.names[worst]} is not zero, so the limit is no maximum."
    if not has_q(problem.model):
        return Finding(suspect, f"{found} Either the M-step does not maximise Q, {_Q_WOULD_TELL}")
    stats = problem.evaluate(result.state.params).stats
    in_q = LocalQ(problem.model, coordinates, stats).slope(np.zeros(coordinates.size), stats)
    if (np.abs(in_q * errors) < _ZERO_SCORE).all():
        return Finding("e_step", f"{found} The M-step does maximise Q, {_E_STEP_WRONG}")
    return Finding(suspect, f"{found} The M-step does not maximise Q.")
