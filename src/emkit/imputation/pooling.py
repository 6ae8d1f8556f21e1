"""`emkit.pool`: Rubin's rules, with the degrees of freedom of Barnard and Rubin."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy import stats

from emkit.arrays import Array
from emkit.errors import InputError
from emkit.inference.analysis import normal_quantile
from emkit.parameters import as_numbers
from emkit.presentation.text import aligned
lazy from emkit.estimator import Estimator


@dataclass(frozen=True, repr=False)
class Pooled:
    """The estimates of one analysis, pooled over completed copies of its data.

    Each attribute has the shape of one copy's estimates. If those have names, it is a pandas Series.

    Attributes
    ----------
    params_
        The mean of the estimates.
    within_, between_
        The mean of their variances, and the variance among them.
    m : int
        The number of copies.
    complete_df : float
        The degrees of freedom that the analysis would have had with no gaps.
    """

    params_: Any
    within_: Any
    between_: Any
    m: int
    complete_df: float

    @property
    def _added(self) -> Any:
        """The share of the total variance that the gaps add."""
        added = (1 + 1 / self.m) * self.between_
        return added / (self.within_ + added + 1e-300)

    @property
    def df_(self) -> Any:
        """The degrees of freedom of each estimate's t distribution."""
        inverse = self._added**2 / (self.m - 1)
        with np.errstate(divide="ignore"):
            if math.isfinite(df := self.complete_df):
                inverse = inverse + (df + 3) / ((df + 1) * df * (1 - self._added))
            return 1 / inverse

    @property
    def fraction_missing_(self) -> Any:
        """The share of the information on each estimate that the gaps have cost."""
        return self._added + (1 - self._added) * 2 / (self.df_ + 3)

    def standard_errors(self) -> Any:
        """Compute the root of the total variance, within and between the copies.

        Returns
        -------
        Shaped like `params_`
        """
        return np.sqrt(self.within_ + (1 + 1 / self.m) * self.between_)

    def conf_int(self, level: float = 0.95) -> tuple[Any, Any]:
        """Compute confidence intervals.

        Parameters
        ----------
        level : float

        Returns
        -------
        lower, upper : shaped like `params_`
        """
        normal_quantile(level)
        margin = stats.t.ppf((1 + level) / 2, self.df_) * self.standard_errors()
        return self.params_ - margin, self.params_ + margin

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the estimates with their errors, tests against zero and intervals.

        Parameters
        ----------
        level : float
            Of the intervals.

        Returns
        -------
        pandas.DataFrame
        """
        with np.errstate(all="ignore"):
            t = self.params_ / self.standard_errors()
        lower, upper = self.conf_int(level)
        columns = {
            "estimate": self.params_, "std_err": self.standard_errors(), "df": self.df_, "t": t,
            "p": 2 * stats.t.sf(np.abs(t), self.df_), "lower": lower, "upper": upper,
            "fraction_missing": self.fraction_missing_,
        }  # fmt: skip
        names = self.params_.index if isinstance(self.params_, pd.Series) else None
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, names)

    def __repr__(self) -> str:
        table = self.summary()
        lines = [[str(name), *(f"{value:.4g}" for value in values)] for name, values in table.iterrows()]
        return "\n".join([f"Pooled over {self.m} imputations", *aligned([["", *table.columns], *lines])])


class _Estimates(NamedTuple):
    values: Any
    variances: Any
    df: float = math.inf


def pool(estimates: Sequence[Any], variances: Sequence[Any] | None = None, *, df: float | None = None) -> Pooled:
    """Combine the analyses of completed copies by Rubin's rules.

    Parameters
    ----------
    estimates : list
        For each copy: a number, an array, a Series or a dict of numbers. Or a fit, of statsmodels or of emkit.
    variances : list, optional
        Unless fits are given: for each copy, the squared standard errors or the covariance matrix.
    df : float, optional
        The degrees of freedom with no gaps, such as n - 1 for a mean. By default those of fits that use the t, and
        otherwise infinity.

    Returns
    -------
    Pooled

    References
    ----------
    Barnard, J. and Rubin, D. B. (1999). Small-sample degrees of freedom with multiple imputation. Biometrika, 86,
    948-955.

    Examples
    --------
    >>> import emkit as em
    >>> pooled = em.pool([1.0, 2.0, 3.0], [0.5, 0.5, 0.5])
    >>> float(pooled.params_), round(float(pooled.standard_errors()), 3)
    (2.0, 1.354)
    """
    given = _per_copy(estimates, "estimates")
    if variances is None:
        copies = [_of_fit(fit, given[0]) for fit in given]
    elif len(own := _per_copy(variances, "variances")) == len(given):
        copies = list(map(_Estimates, given, own, strict=True))
    else:
        raise InputError(f"There are estimates for {len(given)} copies, but variances for {len(own)}.")
    df = min(copy.df for copy in copies) if df is None else df
    if not (isinstance(df, int | float | np.number) and df > 0):
        raise InputError(f"df must be a positive number, but is {df!r}.")
    names = _names(copies[0].values)
    values, squares = zip(*(_numbers(copy, names, i) for i, copy in enumerate(copies)), strict=True)
    if len(shapes := {own.shape for own in values}) > 1:
        raise InputError(f"The copies' estimates differ in shape: {sorted(shapes)}.")
    moments = np.mean(values, axis=0), np.mean(squares, axis=0), np.var(values, axis=0, ddof=1)
    mean, within, between = (own if names is None else pd.Series(own, names) for own in moments)
    return Pooled(mean, within, between, len(copies), float(df))


def _per_copy(given: Any, name: str) -> list[Any]:
    if isinstance(given, pd.DataFrame):
        given = [row for _, row in given.iterrows()]
    copies = list(given) if np.iterable(given) and not isinstance(given, Mapping | str) else []
    if len(copies) < 2:
        raise InputError(f"{name} must be a list with an entry for each of at least two copies.")
    return copies


def _names(values: Any) -> list[Any] | None:
    return list(values.keys()) if isinstance(values, Mapping | pd.Series) else None


def _numbers(copy: _Estimates, names: list[Any] | None, i: int) -> tuple[Array, Array]:
    """The estimates and their variances, in the order of the first copy's names."""
    own = _names(copy.values)
    if set(own or ()) != set(names or ()):
        odd = sorted(set(own or ()) ^ set(names or ()), key=str)[0]
        raise InputError(f"Only one of copies 0 and {i} has an estimate of {odd!r}. Fit the same model to each.")
    values = as_numbers(copy.values if own is None else [copy.values[name] for name in own], "estimates")
    variances = copy.variances
    if own is not None and set(_names(variances) or ()) == set(own):
        variances = [variances[name] for name in own]
    elif own is not None and isinstance(variances, pd.DataFrame) and set(variances.index) == set(own):
        variances = variances.loc[own, own]
    variances = as_numbers(variances, "variances")
    if values.ndim == 1 and variances.shape == 2 * values.shape:
        variances = variances.diagonal()
    if variances.shape != values.shape or (variances < 0).any():
        raise InputError(f"The variances of copy {i} must be at least 0, in its estimates' shape {values.shape}.")
    order = ... if own is None or names is None else [own.index(name) for name in names]
    return values[order], variances[order]


def _of_fit(fit: Any, first: Any) -> _Estimates:
    if hasattr(fit, "params") and hasattr(fit, "bse"):  # As statsmodels names them.
        params = fit.params.unstack() if isinstance(fit.params, pd.DataFrame) else fit.params
        errors = fit.bse.unstack() if isinstance(fit.bse, pd.DataFrame) else fit.bse
        return _Estimates(params, errors**2, fit.df_resid if getattr(fit, "use_t", False) else math.inf)
    if not (isinstance(fit, Estimator) and type(fit) is type(first)):
        raise InputError(f"Give variances too, or fits of one kind from statsmodels or emkit, not {fit!r:.60}.")
    return _of_estimator(fit, first)


def _of_estimator(fit: Estimator, first: Estimator) -> _Estimates:
    """Its components are matched to those of the first fit, as their order is arbitrary."""
    fitted = fit._fitted
    reference = first._fitted.params
    if {name: own.shape for name, own in fitted.params.items()} != {name: own.shape for name, own in reference.items()}:
        raise InputError("The fits have different parameters. Fit the same model to each copy.")
    space = fitted.space
    params = fitted.model.align(fitted.params, reference)
    errors = fit._result.standard_errors().values
    if not np.array_equal(space.flatten(params), space.flatten(fitted.params)):
        root = fit._result.covariance_root("auto")
        moved = fit._result.attached().error_of(lambda own: space.flatten(fitted.model.align(own, reference)), root)
        errors = space.unflatten(np.where(moved > 0, moved, np.nan))
    values = {}
    variances = []
    for name, constraint in space.constraints.items():
        for label, index in fit._view.labelled_entries(name):
            if constraint.free[index]:
                values[label] = np.asarray(params[name])[index]
                variances.append(np.asarray(errors[name])[index] ** 2)
    return _Estimates(values, variances)
