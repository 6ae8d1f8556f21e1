"""Standard errors, intervals, information and verdicts, as methods of anything that has been fitted."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.stopping import StopReason
from emkit.errors import FitWarning, InferenceError
from emkit.estimators import limits, settings
from emkit.estimators.record import Record, warn
from emkit.inference import criteria
from emkit.inference.analysis import Interval, Quantity, normal_quantile
from emkit.inference.bootstrap import refits
from emkit.inference.information import Information
from emkit.inference.observed_information import METHODS
from emkit.inference.verdict import Diagnosis
from emkit.parameters import Space
from emkit.presentation.summary import Entry, Summary

_BOOTSTRAPS = ("bootstrap", "parametric_bootstrap")
_MOST_ENTRIES = 200
_PATIENT = 6e10  # Multiplications that a summary may spend unasked: a few seconds.


def _percentiles(draws: Array, level: float) -> Interval:
    return Interval(*np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0))


class Inferences(ABC):
    @property
    @abstractmethod
    def _record(self) -> Record: ...

    @property
    @abstractmethod
    def _estimate(self) -> tuple[Space, Params]:
        """The parameters as the engine has them."""

    @abstractmethod
    def _title(self) -> str: ...

    @property
    def _size(self) -> int:
        return self._estimate[0].size

    def _public(self, params: Params) -> Params:
        """The parameters as users see them."""
        return {name: value.copy() for name, value in params.items()}

    def _shaped(self, values: Params) -> Params:
        """A number for each entry, laid out like the public parameters."""
        return {name: value.copy() for name, value in values.items()}

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        """What stands in brackets after a parameter's name, or None to leave the entry out."""
        return ", ".join(map(str, index))

    def diagnose(self) -> Diagnosis:
        """What kind of point the fit ended at: its `verdict`, the `reason` in words, and `advice`."""
        return self._record.diagnose()

    def information(self, method: str = "auto") -> Information:
        """The observed, complete and missing information.

        `method` is "oakes" (differences of the score), "louis", "sem" (the Jacobian of the EM map) or
        "hessian" (differences of the log-likelihood). The default is the first if the model has a gradient
        or Q, and otherwise the last.
        """
        self._record.require_likelihood()
        return self._record.attached().information(method)

    def standard_errors(
        self,
        method: str = "auto",
        *,
        of: Callable[[Params], Any] | None = None,
        n_resamples: int = 200,
        random_state: Any = None,
    ) -> Any:
        """A dict shaped like the parameters, with NaN for entries that are fixed or on the boundary.

        `method` is any that `information` takes, "sandwich", "bootstrap" or "parametric_bootstrap".
        With `of`, a function of the parameters, the result is the standard error of its value.
        Raises InferenceError if the verdict is degenerate, saddle or not_identified.
        """
        settings.choice("method", method, ("auto", *METHODS, "sandwich", *_BOOTSTRAPS))
        if method in _BOOTSTRAPS and of is not None:
            return np.std(
                [of(self._public(fit)) for fit in self._refits(method, n_resamples, random_state)],
                axis=0,
                ddof=1,
            )
        if method in _BOOTSTRAPS:
            draws = self._resampled_entries(method, n_resamples, random_state)
            return self._shaped({name: values.std(axis=0, ddof=1) for name, values in draws.items()})
        record = self._record
        if of is None:
            errors = self._shaped(record.standard_errors(method).values)
        else:
            errors = record.attached().error_of(lambda params: of(self._public(params)), record.covariance_root(method))
        self._warn_if_unconverged()
        return errors

    def conf_int(
        self,
        level: float = 0.95,
        method: str = "wald",
        *,
        of: Callable[[Params], Any] | None = None,
        n_resamples: int = 1000,
        random_state: Any = None,
    ) -> Any:
        """A dict with a (lower, upper) pair for each parameter; with `of`, one pair for that function's value.

        `method` is "wald" (symmetric on the log or logit scale where there is a constraint), "sandwich"
        (the same, with sandwich errors), "profile", "bootstrap" or "parametric_bootstrap" (percentiles).
        """
        if of is not None:
            return self._interval_of(lambda params: of(self._public(params)), level, method, n_resamples, random_state)
        record = self._record
        space, estimate = self._estimate
        if self._interval_method(method, level) in _BOOTSTRAPS:
            draws = self._resampled_entries(method, n_resamples, random_state)
            ends = {name: _percentiles(values, level) for name, values in draws.items()}
        elif method == "profile":
            ends = record.attached().profile(level)
        else:
            ends = record.standard_errors("sandwich" if method == "sandwich" else "auto").wald(space, estimate, level)
            self._warn_if_unconverged()
        return self._shaped_intervals(ends)

    def _interval_method(self, method: str, level: float) -> str:
        normal_quantile(level)
        self._record.require_likelihood()
        if method == "profile" and self._record.weight_type == "sampling":
            raise InferenceError(
                "Under sampling weights the likelihood ratio is not chi-squared. Use method='wald' or 'bootstrap'."
            )
        return settings.choice("method", method, ("wald", "sandwich", "profile", *_BOOTSTRAPS))

    def _interval_of(
        self, quantity: Quantity, level: float, method: str, n_resamples: int, random_state: Any
    ) -> Interval:
        record = self._record
        if self._interval_method(method, level) in _BOOTSTRAPS:
            return _percentiles(
                np.array([quantity(fit) for fit in self._refits(method, n_resamples, random_state)]), level
            )
        if method == "profile":
            return record.attached().profile_of(quantity, level)
        error = record.attached().error_of(
            quantity, record.covariance_root("sandwich" if method == "sandwich" else "auto")
        )
        self._warn_if_unconverged()
        value = np.asarray(quantity(self._estimate[1]))
        margin = normal_quantile(level) * error
        return Interval(value - margin, value + margin)

    def _shaped_intervals(self, ends: dict[str, Interval]) -> dict[str, Interval]:
        lower, upper = (self._shaped({name: pair[side] for name, pair in ends.items()}) for side in (0, 1))
        return {name: Interval(lower[name], upper[name]) for name in lower}

    def _warn_if_unconverged(self) -> None:
        record = self._record
        if len(record.history) > 1 and record.diagnose().verdict == "not_converged":
            warn(
                f"These errors are for a point that is not the maximum. {record.diagnose().reason}",
                FitWarning,
            )

    def _refits(self, method: str, n_resamples: int, random_state: Any) -> list[Params]:
        record = self._record
        record.require_likelihood()
        n_resamples = limits.count("n_resamples", n_resamples, self._estimate[0].n_entries, 2, limits.MOST_RESAMPLES)
        record.attached().check_data_unchanged()
        if diagnosis := self._inferred_if_cheap()[0]:
            diagnosis.require_errors()
        rng = settings.generator(random_state)
        return refits(record.attached().problem, self._estimate[1], method != "bootstrap", n_resamples, rng)

    def _resampled_entries(self, method: str, n_resamples: int, random_state: Any) -> Params:
        fits = self._refits(method, n_resamples, random_state)
        constraints = self._estimate[0].constraints
        return {name: np.where(c.free, [fit[name] for fit in fits], np.nan) for name, c in constraints.items()}

    def _inferred_if_cheap(self) -> tuple[Diagnosis | None, bool]:
        """The verdict as far as it is known, and whether there are standard errors."""
        record = self._record
        record.infer_if_cheap(_PATIENT)
        return record.diagnosis or record.finding, record.errors is not None

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates with their errors and intervals, and the verdict. Print it, or show it in a notebook."""
        record = self._record
        refusal = record.infer_if_cheap(_PATIENT)
        diagnosis = record.diagnosis or record.finding
        notes = [f"Verdict: {diagnosis}"] if diagnosis else []
        if refusal and not (diagnosis and str(diagnosis) in refusal):
            notes.append(refusal)
        entries: list[Entry] = []
        n_entries = 0
        for name, constraint in self._estimate[0].constraints.items():
            n_entries += (n_own := int(constraint.distinct.sum()))
            if n_entries > _MOST_ENTRIES and entries:
                notes.append(f"The {n_own:,} entries of {name} are too many to show.")
            else:
                entries += self._entries(name, level)
        return Summary(self._title(), list(self._facts()), entries, notes + record.notes, level)

    def plot(self, X: Any = None, *, kind: str = "auto", columns: Any = None, ax: Any = None, **given: Any) -> Any:
        """Draw the model over X, or else over the data of the fit. Returns Matplotlib axes, or an array of them.

        `kind` is "trace" for the convergence or, as suits the model, "histogram", "ellipses", "pairs", "profile",
        "states", "band", "words" or "loadings". Other keywords, such as `y` or `groups`, go with X.
        """
        from emkit.estimators import plotting

        return plotting.draw(plotting.Canvas(ax), self, X, kind, columns, given)

    def report(self, path: str | os.PathLike[str], X: Any = None, **given: Any) -> None:
        """Write the fit as one HTML file that can be read offline. X is needed only if the model has been loaded."""
        from emkit.estimators import reporting

        reporting.write(self, path, X, given)

    def _facts(self) -> Iterator[tuple[str, str]]:
        record = self._record
        size = self._size
        if record.n is not None:
            yield "Observations", f"{record.n:,.10g}"
        yield "Parameters", f"{size:,}"
        yield "Converged", "yes" if record.stop_reason is StopReason.CONVERGED else "no"
        yield "Iterations", f"{len(record.history) - 1:,}"
        if record.variational:
            yield "Lower bound", f"{record.history[-1]:.4f}"
        if np.isfinite(record.log_likelihood):
            yield "Log-likelihood", f"{record.log_likelihood:.4f}"
        if record.n is not None and record.weight_type == "frequency" and np.isfinite(record.log_likelihood):
            yield "AIC", f"{criteria.aic(record.log_likelihood, size):.3f}"
            yield "BIC", f"{criteria.bic(record.log_likelihood, size, record.n):.3f}"
        if record.n_starts > 1:
            yield "Best reached by", f"{record.n_best} of {record.n_starts} runs"

    def _entries(self, name: str, level: float) -> Iterator[Entry]:
        space, params = self._estimate
        errors = self._record.errors
        constraint = space.constraints[name]
        value = np.asarray(params[name])
        unknown = np.full(constraint.shape, np.nan)
        error = unknown if errors is None else np.asarray(errors.values[name])
        on_boundary = np.asarray(np.zeros(constraint.shape, bool) if errors is None else errors.on_boundary[name])
        columns = value, error, *map(np.asarray, constraint.interval(value, normal_quantile(level) * error))
        signed = constraint.signed
        free = constraint.free
        for index in map(tuple, np.argwhere(constraint.distinct)):
            if (where := self._entry_label(name, tuple(map(int, index)))) is None:
                continue
            mark = "fixed" if not free[index] else "boundary" if on_boundary[index] else ""
            estimate, own_error, lower, upper = (float(column[index]) for column in columns)
            yield Entry(
                f"{name}[{where}]" if where else name,
                estimate,
                own_error,
                lower,
                upper,
                bool(signed[index]),
                mark,
            )
