"""The result of a fit, with or without its data."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from emkit import progress
from emkit.arrays import Array, Params
from emkit.data import Rows, serial_blas
from emkit.engine import PartitionedModel, StopReason
from emkit.errors import DataWarning, FitWarning, InferenceError, NoFitError
from emkit.fitting.abilities import as_ready_made
from emkit.inference.analysis import Analysis, Errors
from emkit.inference.verdict import NO_LIKELIHOOD, Diagnosis
lazy from emkit.fitting.convergence import ConvergenceWarning

_PATIENT = 6e10  # Multiplications that a summary may spend unasked: a few seconds.
_BEFORE_SAVING = 1e10


@dataclass
class Inference:
    """A result's cache of what is worked out on demand. Only `FitResult` writes to it."""

    analysis: Analysis | None = None
    """It holds the data, so it is neither saved nor pickled."""
    refusal: str = "This needs the data, which a saved or pickled model does not hold. Call attach(X) first."
    """What to say when there is no analysis."""
    diagnosis: Diagnosis | None = None
    cautions: tuple[str, ...] | None = None
    errors: Errors | None = None
    why_no_errors: str = ""
    """If standard errors were tried and do not exist. The data would not help then."""


@dataclass(frozen=True, kw_only=True)
class FitResult:
    params: Params
    log_likelihood: float
    history: Array
    stop_reason: StopReason
    n: float | None
    """The number of observations, if the model knows it."""
    n_informative: float | None = None
    """The n of BIC, where that differs: it counts groups, and no blank rows."""
    n_passes: int
    n_starts: int = 1
    n_best: int = 1
    finding: Diagnosis | None
    """What the cheap checks found wrong."""
    weight_type: str = "frequency"
    """Or "sampling", or "auto" for weights that are not whole numbers and whose kind was not declared."""
    design_dof: int | None = None
    """Under a survey design: the clusters less the strata."""
    notes: Sequence[str] = ()
    gaps: Mapping[str | int, int] = field(default_factory=dict)
    """The number of missing cells in each column that has any."""
    variational: bool
    """If so, `history` is of a lower bound, and the log-likelihood is NaN."""
    inference: Inference

    @property
    def n_of_bic(self) -> float:
        return self.n_informative or self.n or 0.0

    @property
    def degenerate(self) -> bool:
        return self.finding is not None and self.finding.verdict == "degenerate"

    @property
    def has_data(self) -> bool:
        return self.inference.analysis is not None

    def attached(self) -> Analysis:
        if self.inference.analysis is None:
            raise InferenceError(self.inference.refusal)
        return self.inference.analysis

    def with_analysis(self, analysis: Analysis | None) -> Self:
        return replace(self, inference=replace(self.inference, analysis=analysis))

    def detached(self) -> Self:
        """Without the data, but with whatever was cheap to learn from them."""
        self.infer_if_cheap(_BEFORE_SAVING)
        self.cautions()
        return self.with_analysis(None)

    def without_information(self, refusal: str, why_maximum: str) -> Self:
        """For a model that has no standard errors: the cheap checks have the last word."""
        diagnosis = self.finding or Diagnosis("maximum", why_maximum)
        return replace(self, inference=Inference(refusal=refusal, diagnosis=diagnosis))

    def require_likelihood(self) -> None:
        """With weights whose meaning is known."""
        if self.variational:
            raise InferenceError(NO_LIKELIHOOD)
        require_declared(self.weight_type)
        self.require_whole_pass()

    def require_whole_pass(self) -> None:
        if self.stop_reason is StopReason.ONLINE:
            raise NoFitError(f"{self.stop_reason.explanation} {self.stop_reason.advice}")

    @property
    def known_diagnosis(self) -> Diagnosis | None:
        return self.inference.diagnosis or self.finding

    def diagnose(self) -> Diagnosis:
        if self.inference.diagnosis is None:
            if self.finding is not None and self.finding.verdict != "boundary":
                return self.finding
            with self._examining():
                self.inference.diagnosis = self.attached().diagnosis
        return self.inference.diagnosis

    def cautions(self) -> tuple[str, ...]:
        """None are given for a fit that is not to be used at all, or for a start that was only evaluated."""
        cache = self.inference
        if cache.cautions is None and cache.analysis is not None:
            problem = cache.analysis.problem
            usable = len(self.history) > 1 and not self.degenerate
            with self._examining():
                own = as_ready_made(problem.model).cautions(problem, cache.analysis.state) if usable else ()
                cache.cautions = (*own, *self._seldom_reached()) if usable else ()
        return cache.cautions or ()

    def _seldom_reached(self) -> Iterator[str]:
        if self.n_starts >= 8 and self.n_best <= max(1, self.n_starts // 50):
            yield (
                f"Only {self.n_best} of {self.n_starts} runs reached this optimum, "
                "so another seed may find other groups, or a better fit."
            )

    def covariance_root(self, method: str) -> Array:
        self.require_likelihood()
        sampling = self.weight_type == "sampling"
        if sampling and method not in ("auto", "sandwich"):
            raise InferenceError(f"Sampling weights need sandwich or bootstrap errors, not method={method!r}.")
        if self.known_diagnosis:
            self.known_diagnosis.require_errors()
        if not self.has_data and self.inference.why_no_errors:
            raise InferenceError(self.inference.why_no_errors)
        with self._examining():
            return self.attached().covariance_root("sandwich" if sampling else method, 2 if sampling else 1)

    @contextmanager
    def _examining(self) -> Iterator[None]:
        """A user's own model keeps its BLAS threads."""
        data = self.attached().problem.data
        with progress.task("Examining the fit"), serial_blas(data.values.size if isinstance(data, Rows) else 0):
            yield

    def standard_errors(self, method: str = "auto") -> Errors:
        if method == "auto" and self.inference.errors is not None:
            return self.inference.errors
        root = self.covariance_root(method)
        errors = self.attached().errors(root)
        if method == "auto":
            self.inference.errors = errors
        return errors

    def infer_if_cheap(self, most_work: float = _PATIENT) -> str | None:
        """Get the verdict and the errors unless they take more multiplications than this. If not, say why."""
        cache = self.inference
        begun = cache.errors is not None or self.variational
        if cache.analysis and not (begun or cache.analysis.has_examined) and _takes_more(cache.analysis, most_work):
            return (
                f"Standard errors for {cache.analysis.problem.space.size:,} parameters would take a while. "
                "Call standard_errors() to get them, and the full verdict."
            )
        try:
            self.diagnose()
            self.standard_errors()
        except InferenceError as refusal:
            if self.has_data:
                cache.why_no_errors = str(refusal)
            return cache.why_no_errors or str(refusal)
        return None

    def warn(self, stopped_on_purpose: bool, labelled: Callable[[str], str] = str) -> None:
        """`labelled` puts the user's names for the entries into a message."""
        for note in self.notes:
            warn(note, DataWarning)
        if self.finding is None or (self.finding.verdict == "not_converged" and stopped_on_purpose):
            return
        category: type[Warning] = FitWarning
        is_unusable = self.stop_reason is not StopReason.CONVERGED or self.finding.verdict == "degenerate"
        if is_unusable and "sklearn" in sys.modules:
            category = ConvergenceWarning
        warn(labelled(f"The fit's verdict is {self.finding}"), category)


def _takes_more(analysis: Analysis, most_work: float) -> bool:
    """Whether the observed information takes more multiplications than this, for a model that knows its own."""
    problem = analysis.problem
    if not isinstance(problem.model, PartitionedModel):
        return False
    size = problem.space.size
    per_pass = problem.model.work_per_pass(problem.data) * problem.n_rows / len(problem.data)
    if size * (2 * per_pass + 1e7 + 30 * size**2) <= most_work:
        return False
    in_closed_form = (20 + size / 4) * per_pass + 4 * size**3
    return in_closed_form > most_work or not (problem.model.smooth and analysis.likelihood.closed_forms)


def require_declared(weight_type: str) -> None:
    if weight_type == "auto":
        raise InferenceError(
            "Some weights are not whole numbers, so standard errors and criteria depend on what they mean. "
            "Fit with weight_type='frequency' if they count rows, or weight_type='sampling' for survey weights. "
            "The command takes --weight-type frequency or --weight-type sampling."
        )


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called emkit."""
    package = str(Path(__file__).parents[1])
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
