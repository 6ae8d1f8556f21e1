"""Verdicts, standard errors, intervals, summaries and pictures: the methods that estimators and `Fit` both have."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, FilePath, Params
from emkit.errors import FitWarning, InferenceError, InputError
from emkit.estimator import plotting
from emkit.estimator.view import HasFit
from emkit.fitting import FitResult, warn
from emkit.inference import wald
from emkit.inference.analysis import Interval, Quantity, normal_quantile, wald_quantile
from emkit.inference.bootstrap import refits
from emkit.inference.information import Information
from emkit.inference.observed_information import METHODS
from emkit.inference.verdict import Diagnosis
from emkit.parameters import as_numbers
from emkit.presentation.summary import Summary
lazy from emkit.estimator import reporting
lazy from emkit.presentation.plots.canvas import Canvas

_BOOTSTRAPS = ("bootstrap", "parametric_bootstrap")


def _with_labels[**P, T](method: Callable[Concatenate[HasFit, P], T]) -> Callable[Concatenate[HasFit, P], T]:
    """A refusal then calls the entries as the summary does."""

    @wraps(method)
    def labelling(self: HasFit, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(self, *args, **kwargs)
        except InferenceError as refusal:
            refusal.args = (self._view.labelled(str(refusal)),)
            raise

    return labelling


def diagnose(self: HasFit) -> Diagnosis:
    """Say what kind of point the fit ended at.

    Returns
    -------
    Diagnosis
        Its `verdict`, the `reason` in words, `advice`, and any `cautions`: reasons to doubt the groups even so.
    """
    diagnosis = self._result.diagnose()
    return replace(diagnosis, reason=self._view.labelled(diagnosis.reason), cautions=self._result.cautions())


def information(self: HasFit, method: str = "auto") -> Information:
    """Compute the observed, complete and missing information.

    Parameters
    ----------
    method : {"auto", "oakes", "louis", "sem", "hessian"}
        By differences of the score, Louis' formula, the Jacobian of the EM map, or differences of the log-likelihood.
        "auto" is "louis" if the model has it in closed form, or else the first if it has a gradient or Q, or the last.

    Returns
    -------
    Information
    """
    self._result.require_likelihood()
    return self._result.attached().information(method)


@_with_labels
def standard_errors(
    self: HasFit,
    method: str = "auto",
    *,
    of: Callable[[Params], Any] | None = None,
    n_resamples: int = 200,
    random_state: Any = None,
) -> Any:
    """Compute the standard errors of the parameters, or of a function of them.

    Parameters
    ----------
    method : str
        Any that `information` takes, "sandwich", "bootstrap" or "parametric_bootstrap".
    of : function, optional
        From the parameters to a number or an array.
    n_resamples : int
        For the bootstraps.
    random_state : int or generator, optional

    Returns
    -------
    dict or array
        Shaped like the parameters, with NaN for entries that are fixed or on the boundary, or like the value of `of`.

    Raises
    ------
    InferenceError
        If the verdict is degenerate, saddle or not_identified.
    """
    settings.choice("method", method, ("auto", *METHODS, "sandwich", *_BOOTSTRAPS))
    result = self._result
    view = self._view
    if method in _BOOTSTRAPS:
        fits = _refits(self, method, n_resamples, random_state)
        if of is not None:
            return np.std([of(view.public(fit)) for fit in fits], axis=0, ddof=1)
        return view.shaped({name: draws.std(axis=0, ddof=1) for name, draws in _by_entry(self, fits).items()})
    if of is None:
        errors = view.shaped(result.standard_errors(method).values)
    else:
        errors = result.attached().error_of(lambda params: of(view.public(params)), result.covariance_root(method))
    _warn_if_unconverged(result)
    return errors


@_with_labels
def conf_int(
    self: HasFit,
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
        The first two are symmetric on the log or logit scale where there is a constraint. The last two are percentiles.
    of, n_resamples, random_state
        As in `standard_errors`.

    Returns
    -------
    dict or pair
        A (lower, upper) pair for each parameter, or one for the value of `of`.
    """
    view = self._view
    if of is not None:
        return interval_of(self, lambda params: of(view.public(params)), level, method, n_resamples, random_state)
    result = self._result
    if _interval_method(result, method, level) in _BOOTSTRAPS:
        draws = _by_entry(self, _refits(self, method, n_resamples, random_state))
        ends = {name: _percentiles(values, level) for name, values in draws.items()}
    elif method == "profile":
        ends = result.attached().profile(level)
    else:
        errors = result.standard_errors("sandwich" if method == "sandwich" else "auto")
        ends = errors.wald(self._fitted.space, self._fitted.params, wald_quantile(level, result.design_dof))
        _warn_if_unconverged(result)
    lower = view.shaped({name: pair.lower for name, pair in ends.items()})
    upper = view.shaped({name: pair.upper for name, pair in ends.items()})
    return {name: Interval(lower[name], upper[name]) for name in lower}


@_with_labels
def wald_test(
    self: HasFit,
    of: Callable[[Params], Any],
    value: Any = 0.0,
    method: str = "auto",
    *,
    n_resamples: int = 200,
    random_state: Any = None,
) -> wald.WaldTest:
    """Test that a function of the parameters has a given value.

    Parameters
    ----------
    of : function
        From the parameters to a number or an array. Entries that follow from the others cost no degree of freedom.
    value : number or array
        What the null hypothesis says that it is.
    method, n_resamples, random_state
        As in `standard_errors`.

    Returns
    -------
    WaldTest
        The `statistic`, its `dof` and its `p_value`.
    """
    settings.choice("method", method, ("auto", *METHODS, "sandwich", *_BOOTSTRAPS))
    result = self._result

    def quantity(params: Params) -> Array:
        return np.ravel(of(self._view.public(params)))

    differences = differences_from(value, of, self._view.public(self._fitted.params))
    if method in _BOOTSTRAPS:
        draws = np.array(list(map(quantity, _refits(self, method, n_resamples, random_state))))
        root = (draws - draws.mean(axis=0)).T / np.sqrt(len(draws) - 1)
    else:
        root = result.covariance_root(method)
        root = result.attached().root_of(quantity, root)
        _warn_if_unconverged(result)
    return wald.wald_test(differences, root, result.design_dof)


def differences_from(value: Any, of: Callable[[Params], Any], params: Params) -> Array:
    """What a null hypothesis says is zero."""
    if not callable(of):
        raise InputError(f"of must be a function of the parameters, such as lambda p: p['weights'][0], but is {of!r}.")
    estimate = as_numbers(of(params), "The value of `of`")
    null = as_numbers(value, "value")
    if null.ndim and null.shape != estimate.shape:
        raise InputError(f"value must be a number or have the shape {estimate.shape}, but has shape {null.shape}.")
    return np.ravel(estimate - null)


def summary(self: HasFit, level: float = 0.95) -> Summary:
    """Summarise the fit: the groups side by side, the verdict, and the estimates with their errors and intervals.

    Parameters
    ----------
    level : float
        Of the intervals.

    Returns
    -------
    Summary
        Print it or its `brief()`, or show it in a notebook. Its tables `groups` and `estimates` have `to_frame`,
        `to_markdown` and `to_latex`.
    """
    return self._view.summary(level)


def plot(self: HasFit, X: Any = None, *, kind: str = "auto", columns: Any = None, ax: Any = None, **given: Any) -> Any:
    """Draw the model over its data.

    Parameters
    ----------
    X : array or data frame, optional
        By default, the data of the fit.
    kind : str
        "trace" for the convergence or, as suits the model, "histogram", "ellipses", "pairs", "profile", "states",
        "band", "words", "loadings", "samples" or "latent".
    columns : list of names or positions, optional
    ax : Matplotlib axes or an array of them, optional
    **given
        What goes with X, such as `y` or `groups`.

    Returns
    -------
    Matplotlib axes, or an array of them
    """
    return plotting.draw(plotting.Request(Canvas(ax), self._view, X, columns, given), kind)


def report(self: HasFit, path: FilePath, X: Any = None, **given: Any) -> None:
    """Write the fit as one HTML file that can be read offline.

    Parameters
    ----------
    path : str or path
    X : array or data frame, optional
        Needed only if the model has been loaded.
    **given
        What goes with X, such as `y` or `groups`.
    """
    reporting.write(self._view, path, X, given)


def interval_of(
    owner: HasFit, quantity: Quantity, level: float, method: str, n_resamples: int, random_state: Any
) -> Interval:
    """For a function of the model's own parameters."""
    result = owner._result
    if _interval_method(result, method, level) in _BOOTSTRAPS:
        fits = _refits(owner, method, n_resamples, random_state)
        return _percentiles(np.array(list(map(quantity, fits))), level)
    if method == "profile":
        return result.attached().profile_of(quantity, level)
    error = result.attached().error_of(quantity, result.covariance_root("sandwich" if method == "sandwich" else "auto"))
    _warn_if_unconverged(result)
    value = np.asarray(quantity(owner._fitted.params))
    margin = wald_quantile(level, result.design_dof) * error
    return Interval(value - margin, value + margin)


def _percentiles(draws: Array, level: float) -> Interval:
    return Interval(*np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0))


def _interval_method(result: FitResult, method: str, level: float) -> str:
    normal_quantile(level)
    result.require_likelihood()
    if method == "profile" and result.weight_type == "sampling":
        raise InferenceError(
            "Under sampling weights the likelihood ratio is not chi-squared. Use method='wald' or 'bootstrap'."
        )
    return settings.choice("method", method, ("wald", "sandwich", "profile", *_BOOTSTRAPS))


def _warn_if_unconverged(result: FitResult) -> None:
    if len(result.history) > 1 and result.diagnose().verdict == "not_converged":
        warn(f"These errors are for a point that is not the maximum. {result.diagnose().reason}", FitWarning)


def _refits(owner: HasFit, method: str, n_resamples: int, random_state: Any) -> list[Params]:
    result = owner._result
    result.require_likelihood()
    n_resamples = limits.count("n_resamples", n_resamples, owner._fitted.space.n_entries, 2, limits.MOST_RESAMPLES)
    result.attached().check_data_unchanged()
    result.infer_if_cheap()
    if result.known_diagnosis:
        result.known_diagnosis.require_errors()
    rng = settings.generator(random_state)
    analysis = result.attached()
    return refits(analysis.problem, owner._fitted.params, method != "bootstrap", n_resamples, rng, analysis.sampling)


def _by_entry(owner: HasFit, fits: list[Params]) -> Params:
    constraints = owner._fitted.space.constraints
    return {name: np.where(c.free, [fit[name] for fit in fits], np.nan) for name, c in constraints.items()}
