"""The bootstrap likelihood-ratio test, for where the chi-squared law fails, as for k against k + 1 components."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emkit import limits, progress, settings
from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.encoding import Observations
from emkit.engine import SearchBudget
from emkit.errors import FitError, InferenceError, InputError
from emkit.estimator import Estimator
from emkit.fitting import FitResult, require_declared

_SHARE = 0.3  # Of the usual search. The data and the resamples get the same, or the test would favour one of them.
_TOLERANCE = 1e-3  # In a resample's log-likelihood.
_MOST_CELLS = 200_000  # Of the resamples that are held at a time.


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
    time: Any = None,
    n_resamples: int = 199,
    random_state: Any = None,
) -> RatioTest:
    """Test one model against a larger one, by the parametric bootstrap of the likelihood ratio.

    Parameters
    ----------
    null, alternative : estimator
        The first is the simpler. Both are fitted to X, and to each data set that is drawn from the fit of the first.
    X, y, sample_weight, lengths, groups, time
        As in their `fit`.
    n_resamples : int
    random_state : int or generator, optional

    Returns
    -------
    RatioTest
        The `statistic`, its `p_value`, and the `null_statistics`.
    """
    models: tuple[Any, Any] = null, alternative
    if not all(isinstance(model, Estimator) and model.spec.objective == "likelihood" for model in models):
        raise InputError(
            "The test needs two of emkit's mixture estimators, such as GaussianMixture(1) and GaussianMixture(2)."
        )
    n_resamples = settings.whole("n_resamples", n_resamples, 1, limits.MOST_RESAMPLES)
    rng = settings.generator(random_state)
    given = {"y": y, "sample_weight": sample_weight, "lengths": lengths, "groups": groups, "time": time}
    return bootstrap_test(models, [model._observe(X, given) for model in models], n_resamples, rng)


def bootstrap_test(
    models: tuple[Any, Any], both: list[Observations], n_resamples: int, rng: np.random.Generator
) -> RatioTest:
    """The same, of the data as each model has read them."""
    require_declared((observed := both[0]).weight_type)
    observed.require_held("The bootstrap test")

    budget = SearchBudget(share=_SHARE, width=8)  # The resamples fill the passes.
    small, large = (model._with(random_state=rng)._fit(own, budget) for model, own in zip(models, both, strict=True))
    statistic = _statistic(small._result, large._result)
    fitted = small._fitted
    fitted.require_comparable(large._fitted)
    if large.n_parameters_ <= small.n_parameters_:
        raise InputError(
            "The alternative must have more parameters than the null, "
            f"but has {large.n_parameters_} against {small.n_parameters_}."
        )
    if fitted.result.degenerate:
        raise FitError(f"The null model has no usable fit. {fitted.result.finding.reason}")
    if not observed.rows.frequencies:
        raise InferenceError("Under sampling weights the likelihood ratio cannot be bootstrapped from the model.")

    encoding = fitted.encoding
    conditional = bool(encoding.design or large._fitted.encoding.design)
    if conditional and (observed.rows.weights is not None or encoding.computed_response):
        raise InferenceError("With covariates, the test needs rows without weights, and a response that is a column.")

    like = fitted.rows(observed.table, observed.rows)

    def resampled() -> list[Observations]:
        drawn = fitted.model.simulate(fitted.params, like, rng)
        table = encoding.table_of(drawn)
        if conditional:
            modelled = table.of_columns([encoding.names[j] for j in encoding.modelled_positions])
            return [replace(own, table=_with_columns(own.table, modelled)) for own in both]
        return [Observations(table, Rows(table.values, sequence_starts=drawn.sequence_starts))] * 2

    null_statistics = np.empty(n_resamples)
    at_once = int(np.clip(_MOST_CELLS / (like.n * like.values.shape[1]), 1, 48))
    with progress.task("Testing", n_resamples) as task:
        for first in range(0, n_resamples, at_once):
            resamples = zip(*(resampled() for _ in range(min(at_once, n_resamples - first))), strict=True)
            pairs = zip((small, large), resamples, strict=True)
            results = [model._refits(own, budget, rng, _TOLERANCE) for model, own in pairs]
            null_statistics[first : first + at_once] = list(map(_statistic, *results, strict=True))
            task.n_done += len(results[0])
    p_value = float(1 + np.sum(null_statistics >= statistic - 1e-8)) / (n_resamples + 1)
    return RatioTest(statistic, p_value, null_statistics)


def _statistic(small: FitResult, large: FitResult) -> float:
    return 0.0 if large.degenerate else max(2 * (large.log_likelihood - small.log_likelihood), 0.0)


def _with_columns(table: Table, new: Table) -> Table:
    assert table.names is not None
    others = [name for name in table.names if name not in new.keys]
    return (table.of_columns(others).beside(new) if others else new).of_columns(table.names)
