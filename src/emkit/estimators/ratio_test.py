"""The bootstrap likelihood-ratio test, for where the chi-squared law fails, as for k against k + 1 components."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.engine.search import Effort
from emkit.errors import FitError, InferenceError, InputError
from emkit.estimators import settings
from emkit.estimators.component_base import ComponentEstimator
from emkit.estimators.observations import Observations
from emkit.estimators.record import require_declared
from emkit.estimators.sequences import given_sequences

_SHARE = 0.3  # Of the usual search. The data and the resamples get the same, or the test would favour one of them.


@dataclass(frozen=True)
class RatioTest:
    statistic: float
    """Twice the gain in log-likelihood."""
    p_value: float
    null_statistics: Array = field(repr=False)


def likelihood_ratio_test(
    null: Any,
    alternative: Any,
    X: Any,
    *,
    sample_weight: Any = None,
    lengths: Any = None,
    groups: Any = None,
    n_resamples: int = 199,
    random_state: Any = None,
) -> RatioTest:
    """Fit two estimators to X, and to `n_resamples` data sets drawn from the fit of the first, which is the simpler."""
    if not (isinstance(null, ComponentEstimator) and isinstance(alternative, ComponentEstimator)):
        raise InputError(
            "The test needs two of emkit's mixture estimators, such as GaussianMixture(1) and GaussianMixture(2)."
        )
    n_resamples, rng = settings.whole("n_resamples", n_resamples, 1), settings.generator(random_state)
    observed = null._observe(X, sample_weight, None, **given_sequences(null, lengths, groups))
    require_declared(observed.weight_type)

    def compare(data: Observations) -> tuple[Any, Any, float]:
        small, large = (model._with(random_state=rng)._fit(data, Effort(share=_SHARE)) for model in (null, alternative))
        collapsed = (finding := large._record.finding) is not None and finding.verdict == "degenerate"
        return small, large, 0.0 if collapsed else max(2 * (large.log_likelihood_ - small.log_likelihood_), 0.0)

    small, large, statistic = compare(observed)
    large._require_comparable(observed, small._fitted)
    if large.n_parameters_ <= small.n_parameters_:
        raise InputError(
            "The alternative must have more parameters than the null, "
            f"but has {large.n_parameters_} against {small.n_parameters_}."
        )
    if (finding := small._record.finding) is not None and finding.verdict == "degenerate":
        raise FitError(f"The null model has no usable fit. {finding.reason}")
    if not observed.rows.frequencies:
        raise InferenceError("Under sampling weights the likelihood ratio cannot be bootstrapped from the model.")

    def resampled() -> Observations:
        fitted = small._fitted
        drawn = fitted.model.simulate(fitted.params, fitted.rows(observed.table, observed.rows), rng)
        table = fitted.layout.table_of(drawn, fitted.names, fitted.n_features)
        return replace(
            null._annotated(table, None, None, fitted.settings), rows=Rows(table.values, restarts=drawn.restarts)
        )

    null_statistics = np.array([compare(resampled())[2] for _ in range(n_resamples)])
    return RatioTest(
        statistic, float(1 + np.sum(null_statistics >= statistic - 1e-8)) / (n_resamples + 1), null_statistics
    )
