"""Fitting, stepping through and checking a model of the user's own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import fixed_parameters
from emkit.engine.abilities import RandomStarts
from emkit.engine.loop import MAX_ITER, Iteration, Result, Settings, Steps, begin, exhaust, finish, iterations
from emkit.engine.model import Model
from emkit.engine.monte_carlo import SampledRun
from emkit.engine.problem import Problem
from emkit.engine.search import SearchBudget, search
from emkit.engine.stopping import StopReason
from emkit.errors import FitWarning, InferenceError, InputError, NoFitError
from emkit.estimators import settings
from emkit.estimators.inferences import Inferences
from emkit.estimators.record import Record, warn
from emkit.estimators.refusals import refusing
from emkit.inference.analysis import Analysis, quick_finding
from emkit.inference.checking import Check, check_model
from emkit.parameters import Constraint, Real, Space
from emkit.parameters.space import as_numbers
from emkit.protocols import supports

_MOST_EXAMINED = 20  # Parameters. Without Q, their curvature takes about 2p² passes.
_IN_THE_DATA = (
    "emkit does not know the rows of your own model, so it cannot apply {0}. "
    "Use data that hold the {0}, and apply them in e_step."
)


class Fit(Inferences):
    """The result of `emkit.fit`."""

    def __init__(self, problem: Problem, result: Result) -> None:
        self.model = problem.model
        self._problem = problem
        self._result = result
        n_passes = problem.n_passes
        self._kept = Record.of(problem, result, quick_finding(problem, result), n_passes)
        self.objective: float = result.state.objective
        """The log-likelihood plus the log-prior."""
        self.history: Array = result.history.copy()
        """The objective at the start and after each iteration."""
        self.stop_reason: StopReason = result.stop_reason
        """Why the final run ended."""
        self.converged: bool = result.converged
        """Whether the iterations reached their limit."""
        self.n_iter: int = len(result.history) - 1
        """The iterations of the final run."""
        self.n_passes: int = n_passes
        """Calls of the E-step, including those of the search."""
        self.n_parameters: int = problem.space.size
        """The number of free parameters."""
        self.n_starts: int = result.n_starts
        """How many starts and moves were tried."""
        self.n_best: int = result.n_best
        """How many of the `n_starts` runs reached this optimum."""

    @property
    def log_likelihood(self) -> float:
        """At `params`, without any prior."""
        if self.model.variational:
            raise NoFitError("A variational fit has a lower_bound, and no log-likelihood.")
        return self._result.state.log_likelihood

    @property
    def lower_bound(self) -> float:
        """For a variational model: what its E-step returned at `params`."""
        if not self.model.variational:
            raise NoFitError("This fit has an exact log_likelihood. Only a variational model has a lower_bound.")
        return self._result.state.log_likelihood

    lower_bound_ = lower_bound

    @property
    def params(self) -> Params:
        """A dict of the estimates."""
        return self._public(self._result.state.params)

    @property
    def stats(self) -> Any:
        """What the E-step returned at `params`."""
        return self._result.state.stats

    @property
    def _record(self) -> Record:
        return self._kept

    @property
    def _estimate(self) -> tuple[Space, Params]:
        return self._problem.space, self._result.state.params

    def _title(self) -> str:
        return f"{type(self.model).__name__}, fitted by {'variational ' * self.model.variational}EM"

    def save(self, path: Any) -> NoReturn:
        """Refused: the model is code."""
        raise InputError(
            "A model file holds no code, so it cannot hold a model of your own. "
            "Use numpy.savez(path, **fit.params), and pass the values as start= to go on from them."
        )

    def __repr__(self) -> str:
        name = type(self.model).__name__
        measure = "lower_bound" if self.model.variational else "log_likelihood"
        return f"Fit({name}, {measure}={getattr(self, measure):.6f}, stop_reason='{self.stop_reason}')"


def _set_up(
    model: Model, data: Any, start: Any, fixed: Any, rng: np.random.Generator, *, complete: bool
) -> tuple[Problem, Params]:
    """The problem, and as much of a start as is known. A `complete` one is filled up from `initial`."""
    if not isinstance(model, Model):
        raise InputError(f"The model must be an instance of a subclass of emkit.Model, but is {model!r}.")
    if hasattr(type(data), "chunks_of"):
        raise InputError(
            "emkit does not know the rows of your own model, so it cannot stream them from a scan. "
            "Use the files' paths as the data, and add up the statistics over them in e_step."
        )
    if not isinstance(start, Mapping | None):
        raise InputError(f"start must be a dict of parameters, but is a {type(start).__name__}.")
    drawn = dict(model.initial(data, rng)) if supports(model, RandomStarts) else {}
    example = drawn | dict(fixed if isinstance(fixed, Mapping) else {}) | dict(start or {})
    constraints = {}
    for name, constraint in (model.parameters or dict.fromkeys(example, Real())).items():
        if not isinstance(constraint, Constraint):
            raise InputError(f"parameters[{name!r}] must be a constraint such as emkit.Real(), but is {constraint!r}.")
        constraints[name] = constraint.shaped_like(as_numbers(example.get(name, 0), f"start[{name!r}]"))
    space = Space(constraints).holding(fixed)
    known = {name: c.fixed for name, c in space.constraints.items() if not c.free.any()}
    given = space.read_valid((drawn if complete else {}) | known | dict(start or {}), "start")
    if not constraints or (complete and len(given) < len(constraints)):
        raise InputError(
            f"start needs a value for {[name for name in constraints if name not in given] or 'each parameter'}."
        )
    return Problem(model, data, space), given


def _settings(max_iter: Any, tol: Any, accelerate: Any, callback: Any = None) -> Settings:
    return Settings(
        settings.whole("max_iter", max_iter, 0),
        settings.amount_or_auto("tol", tol),
        settings.switch("accelerate", accelerate),
        callback,
    )


def _polished(problem: Problem, result: Result) -> Result:
    return fixed_parameters.polished(problem, result) if problem.held_by_engine and not problem.numerical else result


def _off_saddles(problem: Problem, result: Result, rules: Settings) -> Result:
    """The search's short runs can miss a slow way up, which the examination behind the verdict finds."""
    while result.converged and problem.space.size <= _MOST_EXAMINED:
        try:
            ascent = Analysis(problem, result, None).examination.ascent
        except InferenceError:
            break
        if ascent is None:
            break
        onward = _polished(problem, finish(begin(problem, ascent.params), rules))
        end = onward.state
        if end.objective <= result.state.objective or problem.model.collapse(end.params, end.stats, problem.data):
            break
        result = replace(onward, n_starts=result.n_starts + 1)
    return result


@refusing(sample_weight=_IN_THE_DATA.format("weights"), labels=_IN_THE_DATA.format("labels"))
def fit(
    model: Model,
    data: Any,
    start: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    n_init: int | str = "auto",
    max_iter: int = MAX_ITER,
    tol: float | str = "auto",
    accelerate: bool = True,
    callback: Callable[[Iteration], object] | None = None,
    random_state: Any = None,
) -> Fit:
    """Fit a model by EM.

    A complete `start` means one run from there. Whatever it leaves out comes from the model's `initial`,
    and the best of `n_init` starts is returned. `fixed` is shaped like the parameters, with NaN for a free
    entry. `tol` bounds the gain and the relative change that are projected to remain. `callback` is shown
    each iteration of the final run, and stops it by returning True.
    """
    rng = settings.generator(random_state)
    rules = _settings(max_iter, tol, accelerate, callback)
    sampled = isinstance(model, Model) and model.defines("sampled_e_step")
    problem, given = _set_up(model, data, start, fixed, rng, complete=sampled)
    if sampled:
        run = SampledRun(problem, problem.space.impose(given), rng)
        ending = exhaust(run.iterations(rules), callback)
        result = Result(run.state, np.array(run.history), *ending)
    else:
        budget = SearchBudget(settings.starts(n_init))
        result = _polished(problem, search(problem, rules, budget, given, rng))
        if len(given) < len(problem.space.constraints):
            result = _off_saddles(problem, result, rules)
    fitted = Fit(problem, result)
    fitted._record.warn(stopped_on_purpose=rules.stops_on_purpose(result.stop_reason))
    return fitted


def iterate(
    model: Model,
    data: Any,
    start: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    max_iter: int = MAX_ITER,
    tol: float | str = "auto",
    accelerate: bool = False,
    random_state: Any = None,
) -> Iterator[Iteration]:
    """Yield the state after each iteration, until it converges. By default these are textbook EM steps."""
    rng = settings.generator(random_state)
    rules = _settings(max_iter, tol, accelerate)
    problem, given = _set_up(model, data, start, fixed, rng, complete=True)
    params = problem.space.impose(given)
    if model.defines("sampled_e_step"):
        return _warning_at_end(SampledRun(problem, params, rng).iterations(rules))
    return _warning_at_end(iterations(begin(problem, params), rules))


def _warning_at_end(steps: Steps) -> Iterator[Iteration]:
    reason, detail = yield from steps
    if reason not in (StopReason.CONVERGED, StopReason.MAX_ITER):
        warn(f"{reason.explanation} {detail} {reason.advice}", FitWarning)


def check(model: Model, data: Any, start: Mapping[str, Any] | None = None, *, random_state: Any = 0) -> Check:
    """Look for mistakes in a derivation. The result has `ok`, and `findings` that name the step at fault."""
    problem, given = _set_up(model, data, start, None, settings.generator(random_state), complete=True)
    if model.defines("sampled_e_step") and not model.defines("e_step"):
        raise InputError("check needs an exact e_step, if only for a small data set, to compare the steps with.")
    return check_model(problem, problem.space.impose(given))
