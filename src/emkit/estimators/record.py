"""What is kept of a fit, with or without its data."""

import math
import sys
import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.data.threads import serial_blas
from emkit.engine.loop import Result
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem
from emkit.engine.stopping import StopReason
from emkit.errors import FitWarning, InferenceError, NoFitError
from emkit.estimators.observations import Observations
from emkit.inference.analysis import Analysis, Errors
from emkit.inference.verdict import NO_LIKELIHOOD, Diagnosis


@dataclass
class Record:
    log_likelihood: float
    history: Array
    stop_reason: StopReason
    n_passes: int
    n_starts: int
    n_best: int
    n: float | None
    """The number of observations, if the model knows it."""
    finding: Diagnosis | None
    """What the cheap checks found wrong."""
    weight_type: str = "frequency"
    """Or "sampling", or "auto" for weights that are not whole numbers and whose kind was not declared."""
    notes: list[str] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    errors: Errors | None = None
    analysis: Analysis | None = None
    """It holds the data, so it is neither saved nor pickled."""
    refusal: str = "This needs the data, which a saved or pickled model does not hold. Call attach(X) first."
    """What to say when there is no analysis."""
    why_no_errors: str = ""
    """If standard errors were tried and do not exist. The data would not help then."""

    variational: bool = False
    """If so, `history` is of a lower bound, and the log-likelihood is NaN."""

    observed: Observations | None = None
    """The data as they came, for plots."""

    selection: Any = None
    """The one that chose this fit."""

    source: str = ""
    unused: dict[str, str] = field(default_factory=dict)
    """The name of the file that the data came from, and its columns that were not used, each with the reason."""

    @classmethod
    def of(cls, problem: Problem, result: Result, finding: Diagnosis | None, n_passes: int) -> "Record":
        n = problem.n if problem.model.defines("n_observations") else None
        facts = result.history, result.stop_reason, n_passes, result.n_starts, result.n_best, n
        variational = problem.model.variational
        analysis = Analysis(problem, result, finding)
        log_likelihood = math.nan if variational else result.state.log_likelihood
        return cls(log_likelihood, *facts, finding, analysis=analysis, variational=variational)

    def attached(self) -> Analysis:
        if self.analysis is None:
            raise InferenceError(self.refusal)
        return self.analysis

    def require_likelihood(self) -> None:
        """With weights whose meaning is known."""
        if self.variational:
            raise InferenceError(NO_LIKELIHOOD)
        require_declared(self.weight_type)
        self.require_whole_pass()

    def require_whole_pass(self) -> None:
        if self.stop_reason is StopReason.ONLINE:
            raise NoFitError(f"{self.stop_reason.explanation} {self.stop_reason.advice}")

    def diagnose(self) -> Diagnosis:
        if self.diagnosis is None:
            if self.finding is not None and self.finding.verdict != "boundary":
                return self.finding
            with self._serial():
                self.diagnosis = self.attached().diagnosis
        return self.diagnosis

    def covariance_root(self, method: str) -> Array:
        self.require_likelihood()
        sampling = self.weight_type == "sampling"
        if sampling and method not in ("auto", "sandwich"):
            raise InferenceError(f"Sampling weights need sandwich or bootstrap errors, not method={method!r}.")
        if known := self.diagnosis or self.finding:
            known.require_errors()
        if self.analysis is None and self.why_no_errors:
            raise InferenceError(self.why_no_errors)
        with self._serial():
            return self.attached().covariance_root("sandwich" if sampling else method, 1 + sampling)

    def _serial(self) -> AbstractContextManager[None]:
        """A user's own model keeps its BLAS threads."""
        data = self.attached().problem.data
        return serial_blas(data.values.size if isinstance(data, Rows) else 0)

    def standard_errors(self, method: str = "auto") -> Errors:
        if method == "auto" and self.errors is not None:
            return self.errors
        root = self.covariance_root(method)
        errors = self.attached().errors(root)
        if method == "auto":
            self.errors = errors
        return errors

    def infer_if_cheap(self, most_work: float) -> str | None:
        """Get the verdict and the errors unless they take more multiplications than this. If not, say why."""
        if self.errors is None and self.analysis is not None and not (self.analysis.has_examined or self.variational):
            problem = self.analysis.problem
            size = problem.space.size
            if (
                isinstance(problem.model, PartitionedModel)
                and size
                * (
                    2 * problem.model.work_per_pass(problem.data) * problem.n_rows / len(problem.data)
                    + 1e7
                    + 30 * size**2
                )
                > most_work
            ):
                return (
                    f"Standard errors would take {2 * size:,} passes over the data. "
                    "Call standard_errors() to get them, and the full verdict."
                )
        try:
            self.diagnose()
            self.standard_errors()
        except InferenceError as refusal:
            if self.analysis is not None:
                self.why_no_errors = str(refusal)
            return self.why_no_errors or str(refusal)
        return None

    def detached(self) -> "Record":
        self.infer_if_cheap(1e10)
        return replace(self, analysis=None, observed=None, selection=None)

    def warn(self, stopped_on_purpose: bool) -> None:
        if self.finding is None or (self.finding.verdict == "not_converged" and stopped_on_purpose):
            return
        category: type[Warning] = FitWarning
        if self.stop_reason is not StopReason.CONVERGED and "sklearn" in sys.modules:
            from emkit.estimators.convergence import ConvergenceWarning

            category = ConvergenceWarning
        warn(f"The fit's verdict is {self.finding}", category)


def require_declared(weight_type: str) -> None:
    if weight_type == "auto":
        raise InferenceError(
            "Some sample_weight are not whole numbers, so standard errors and criteria depend on what they mean. "
            "Fit with weight_type='frequency' if they count rows, or weight_type='sampling' for survey weights."
        )


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called emkit."""
    package = str(Path(__file__).parents[1])
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)
