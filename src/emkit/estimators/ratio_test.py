"""The bootstrap likelihood-ratio test, for where the chi-squared law fails, as for k against k + 1 components."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.engine.search import SearchBudget
from emkit.errors import FitError, InferenceError, InputError
from emkit.estimators import limits, settings
from emkit.estimators.component_results import ComponentEstimator
from emkit.estimators.elsewhere import observe
from emkit.estimators.observations import Observations
from emkit.estimators.record import require_declared
from emkit.estimators.sequences import given_structure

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
    y: Any = None,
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
    n_resamples = settings.whole("n_resamples", n_resamples, 1, limits.MOST_RESAMPLES)
    rng = settings.generator(random_state)
    models = null, alternative
    both = [observe(model, X, given_structure(model, y, sample_weight, None, lengths, groups)) for model in models]
    require_declared((observed := both[0]).weight_type)
    observed.require_held("The bootstrap test")

    def compare(data: list[Observations]) -> tuple[Any, Any, float]:
        pairs = zip(models, data, strict=True)
        small, large = (model._with(random_state=rng)._fit(own, SearchBudget(share=_SHARE)) for model, own in pairs)
        collapsed = (finding := large._record.finding) is not None and finding.verdict == "degenerate"
        return small, large, 0.0 if collapsed else max(2 * (large.log_likelihood_ - small.log_likelihood_), 0.0)

    small, large, statistic = compare(both)
    large._require_comparable(both[1], small._fitted)
    if large.n_parameters_ <= small.n_parameters_:
        raise InputError(
            "The alternative must have more parameters than the null, "
            f"but has {large.n_parameters_} against {small.n_parameters_}."
        )
    if (finding := small._record.finding) is not None and finding.verdict == "degenerate":
        raise FitError(f"The null model has no usable fit. {finding.reason}")
    if not observed.rows.frequencies:
        raise InferenceError("Under sampling weights the likelihood ratio cannot be bootstrapped from the model.")

    conditional = bool(small._fitted.layout.design or large._fitted.layout.design)
    if conditional and (observed.rows.weights is not None or small._fitted.layout.computed_response):
        raise InferenceError("With covariates, the test needs rows without weights, and a response that is a column.")

    def resampled() -> list[Observations]:
        fitted = small._fitted
        drawn = fitted.model.simulate(fitted.params, fitted.rows(observed.table, observed.rows), rng)
        table = fitted.layout.table_of(drawn, fitted.names, fitted.n_features)
        if conditional:
            modelled = [fitted.names[j] for j in fitted.layout.schema.positions]
            return [replace(own, table=_with_columns(own.table, table.of_columns(modelled))) for own in both]
        own = null._annotated(table, None, None, fitted.settings)
        return [replace(own, rows=Rows(table.values, sequence_starts=drawn.sequence_starts))] * 2

    null_statistics = np.array([compare(resampled())[2] for _ in range(n_resamples)])
    return RatioTest(
        statistic, float(1 + np.sum(null_statistics >= statistic - 1e-8)) / (n_resamples + 1), null_statistics
    )


def _with_columns(table: Table, new: Table) -> Table:
    assert table.names is not None
    others = [name for name in table.names if name not in new.keys]
    return (table.of_columns(others).beside(new) if others else new).of_columns(table.names)
