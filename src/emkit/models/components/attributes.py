"""Methods and attributes that several estimators with components have. Each class names those that it takes."""

from functools import partial
from typing import Any

from emkit.arrays import Array
from emkit.inference import criteria


def icl(self: Any, X: Any = None, sample_weight: Any = None, **given: Any) -> float:
    """Compute BIC plus twice the entropy of the posterior, which favours components that do not overlap.

    Parameters
    ----------
    X, sample_weight, **given
        As in `aic`.

    Returns
    -------
    float
        Smaller is better.
    """
    given["sample_weight"] = sample_weight
    log_likelihood, n = self._totals(X, given)
    entropy = self._own_or_new(X, given).total(partial(self._fitted.model.entropy, self._fitted.params))
    return criteria.bic(log_likelihood, self._size_in_criteria(X, given), n) + 2 * entropy


def profile(self: Any) -> Any:
    """Tabulate what each component's rows are like.

    Returns
    -------
    pandas.DataFrame
        A column for each component, which begins with its weight.
    """
    return self._view.profile()


def weights(self: Any) -> Array:
    """Of the components. Under a gate, each one's share of the rows of the fit."""
    return self._view.weights()


def label_names(self: Any) -> list[Any] | None:
    """If `labels` were names: that of each component, in order."""
    return self._fitted.encoding.label_names


def family(self: Any) -> dict[str | int, str]:
    """The name of each column's family."""
    return self._view.families()


def columns(self: Any) -> dict[str, list[str | int]]:
    """For each parameter but the weights, the columns or predictors that it is for, in order."""
    return self._view.columns_by_parameter()


def levels(self: Any) -> dict[str | int, list[Any]]:
    """The categories of each categorical column, in the order of `probabilities`."""
    return self._fitted.encoding.levels()


def means(self: Any) -> Array:
    """Components x columns, for a family that has means among its parameters."""
    if "means" not in self._fitted.params:
        raise AttributeError(f"This model's parameters are {list(self.params_)}.")
    return self._fitted.params["means"].copy()
