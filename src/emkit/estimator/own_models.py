"""Fitting, stepping through and checking a model of the user's own."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from emkit import progress, settings
from emkit.arrays import Array, Params
from emkit.data.out_of_core.scan import Scan
from emkit.encoding import Encoding
from emkit.engine import Model, Problem, SearchBudget, StopReason
from emkit.engine.abilities import ExactExpectation, RandomStarts, SampledExpectation
from emkit.engine.loop import MAX_ITER, Iteration, Steps, begin, iterations
from emkit.engine.monte_carlo import SampledRun
from emkit.errors import FitWarning, InputError, NoFitError
from emkit.estimator import inferences
from emkit.estimator.refusals import refusing
from emkit.estimator.stopping import Callback, loop_settings
from emkit.estimator.view import View
from emkit.fitting import FitOptions, FitResult, Fitted, run_em, warn
from emkit.inference.checking import Check, check_model
from emkit.parameters import Constraint, Real, Space, as_numbers
from emkit.protocols import supports

_IN_THE_DATA = (
    "emkit does not know the rows of your own model, so it cannot apply {0}. "
    "Use data that hold the {0}, and apply them in e_step."
)


class _View(View):
    def title(self) -> str:
        return f"{type(self.model).__name__}, fitted by {'variational EM' if self.model.variational else 'EM'}"

    def observed(self, X: Any, given: dict[str, Any]) -> None:
        """emkit does not know the rows of a user's own model."""


class Fit:
    """The result of `emkit.fit`.

    Attributes
    ----------
    model : Model
    objective : float
        The log-likelihood plus the log-prior.
    history : array
        The objective at the start and after each iteration.
    stop_reason : StopReason
        Why the final run ended.
    converged : bool
        Whether the iterations reached their limit.
    n_iter : int
        The iterations of the final run.
    n_passes : int
        Calls of the E-step, including those of the search.
    n_parameters : int
        The number of free parameters.
    n_starts, n_best : int
        How many starts and moves were tried, and how many of them reached this optimum.
    """

    def __init__(self, problem: Problem, result: FitResult) -> None:
        self._result = result
        self._state = result.attached().state
        self._fitted = Fitted(
            {}, Encoding(names=None, n_features=0), problem.model, problem.space, result.params, result
        )
        self.model = problem.model
        self.objective = self._state.objective
        self.history: Array = result.history.copy()
        self.stop_reason = result.stop_reason
        self.converged = result.stop_reason is StopReason.CONVERGED
        self.n_iter = len(result.history) - 1
        self.n_passes = result.n_passes
        self.n_parameters = problem.space.size
        self.n_starts = result.n_starts
        self.n_best = result.n_best

    diagnose = inferences.diagnose
    information = inferences.information
    standard_errors = inferences.standard_errors
    conf_int = inferences.conf_int
    wald_test = inferences.wald_test
    summary = inferences.summary
    plot = inferences.plot
    report = inferences.report

    @property
    def _view(self) -> View:
        return _View(self)

    @property
    def log_likelihood(self) -> float:
        """At `params`, without any prior."""
        if self.model.variational:
            raise NoFitError("A variational fit has a lower_bound, and no log-likelihood.")
        return self._state.log_likelihood

    @property
    def lower_bound(self) -> float:
        """For a variational model: what its E-step returned at `params`."""
        if not self.model.variational:
            raise NoFitError("This fit has an exact log_likelihood. Only a variational model has a lower_bound.")
        return self._state.log_likelihood

    lower_bound_ = lower_bound

    @property
    def params(self) -> Params:
        """A dict of the estimates."""
        return self._view.public(self._state.params)

    @property
    def stats(self) -> Any:
        """What the E-step returned at `params`."""
        return self._state.stats

    def save(self, path: Any) -> NoReturn:
        """Refuse, as the model is code.

        Parameters
        ----------
        path : str or path

        Raises
        ------
        InputError
            It says how to keep the parameters instead.
        """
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
    if isinstance(data, Scan):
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
    callback: Callback | None = None,
    random_state: Any = None,
) -> Fit:
    """Fit a model by EM.

    Parameters
    ----------
    model : Model
    data : object
        Whatever the model's methods take.
    start : dict, optional
        A complete start means one run from there. Whatever it leaves out comes from the model's `initial`.
    fixed : dict, optional
        Shaped like the parameters, with NaN for a free entry.
    n_init : "auto" or int
        The number of starts, of which the best is returned.
    max_iter : int
    tol : "auto" or float
        A bound on the gain and the relative change that are projected to remain.
    accelerate : bool
        With False, each iteration is one textbook EM step.
    callback : function, optional
        It is shown each iteration of the final run, and stops it by returning True.
    random_state : int or generator, optional

    Returns
    -------
    Fit
    """
    rng = settings.generator(random_state)
    rules = loop_settings({"max_iter": max_iter, "tol": tol, "accelerate": accelerate}, callback)
    problem, given = _set_up(model, data, start, fixed, rng, complete=supports(model, SampledExpectation))
    with progress.task("Fitting"):
        result = run_em(problem, FitOptions(rules, SearchBudget(settings.starts(n_init)), rng), given)
    result.warn(rules.stops_on_purpose(result.stop_reason))
    return Fit(problem, result)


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
    """Take the iterations of one run one by one, until it converges.

    Parameters
    ----------
    model, data, start, fixed, max_iter, tol, accelerate, random_state
        As in `emkit.fit`. By default these are textbook EM steps.

    Returns
    -------
    iterator of Iteration
        Each has `iteration`, `params`, `stats`, `log_likelihood` and `objective`.
    """
    rng = settings.generator(random_state)
    rules = loop_settings({"max_iter": max_iter, "tol": tol, "accelerate": accelerate})
    problem, given = _set_up(model, data, start, fixed, rng, complete=True)
    params = problem.space.impose(given)
    if problem.sampled:
        return _warning_at_end(SampledRun(problem, params, rng).iterations(rules))
    return _warning_at_end(iterations(begin(problem, params), rules))


def _warning_at_end(steps: Steps) -> Iterator[Iteration]:
    reason, detail = yield from steps
    if reason not in (StopReason.CONVERGED, StopReason.MAX_ITER):
        warn(f"{reason.explanation} {detail} {reason.advice}", FitWarning)


def check(model: Model, data: Any, start: Mapping[str, Any] | None = None, *, random_state: Any = 0) -> Check:
    """Look for mistakes in a model's derivation.

    Parameters
    ----------
    model, data, start, random_state
        As in `emkit.fit`. Small data are enough.

    Returns
    -------
    Check
        It has `ok`, and `findings` that name the step at fault.
    """
    problem, given = _set_up(model, data, start, None, settings.generator(random_state), complete=True)
    if not supports(model, ExactExpectation):
        raise InputError("check needs an exact e_step, if only for a small data set, to compare the steps with.")
    return check_model(problem, problem.space.impose(given))
