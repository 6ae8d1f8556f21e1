"""What `partial_fit` goes on from, and the result of one of its steps.

A poor start is never forgotten. So the first rows are kept, and fitted with the whole search each time that they have
doubled. Only after that do the steps begin.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.engine import StopReason
from emkit.fitting.result import FitResult, Inference
from emkit.inference.verdict import Diagnosis


@dataclass(frozen=True)
class Online:
    stats: Any
    """Scaled to all the rows so far."""
    n_seen: float
    n_first: float
    kept: Any = None
    """The rows so far, while they are few."""
    n_searched: int = 0
    unit: float = 1.0
    """What every batch's weights are divided by, as those of the first rows were."""


def step_result(
    earlier: FitResult | None,
    params: Params,
    n_seen: float,
    per_row: float,
    variational: bool,
    gaps: Mapping[str | int, int] | None = None,
) -> FitResult:
    """Its history has the objective of the latest batch alone, scaled to all the rows."""
    reason = StopReason.ONLINE
    return FitResult(
        params=params,
        log_likelihood=np.nan,
        history=np.array([n_seen * per_row]),
        stop_reason=reason,
        n=n_seen,
        n_passes=earlier.n_passes + 1 if earlier else 1,
        finding=Diagnosis("not_converged", reason.explanation, reason.advice),
        gaps=Counter(earlier.gaps if earlier else {}) + Counter(gaps),
        variational=variational,
        inference=Inference(refusal=f"{reason.explanation} {reason.advice}"),
    )
